import pytest
from support.crashes import SCENARIOS, check_scenario


@pytest.mark.parametrize("name", SCENARIOS)
def test_a_run_that_is_killed_again_and_again_ends_as_an_unbroken_one(name, tmp_path, service):
    assert check_scenario(name, tmp_path, service, seed=7, kills=3) >= 1

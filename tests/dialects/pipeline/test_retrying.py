"""`fanfold runs retry` gives what the fixed flow would have given at once."""

import pytest
from support import cli
from support.pipelines import FAIL_ON_TWO, GATHER, SPLIT, flow_file, run

BY_KEY = {"unarchive": {"format": "json_map"}}


def scatter(*steps):
    return {"branch": {"processors": [SPLIT, *steps, GATHER], "result_map": 'root = {"all": this}'}}


@pytest.mark.parametrize(
    ("processors", "given", "expected"),
    [
        (lambda step: [BY_KEY, step, {"mapping": "root = [this, @archive_key]"}], '{"b": 2}', '[2,"b"]'),
        (lambda step: [scatter(step)], "[1,2,3]", '{"all":[1,2,3]}'),
        (lambda step: [scatter(), {"mapping": "root = this.all.1"}, step], "[1,2,3]", "2"),
        (lambda step: [{"try": [SPLIT, step, GATHER]}], "[1,2,3]", "[1,2,3]"),
    ],
)
def test_a_retry_after_the_flow_is_fixed(tmp_path, processors, given, expected):
    output = {"file": {"path": "out"}}
    run(tmp_path, *processors(FAIL_ON_TWO), stdin=given, output=output)
    assert (tmp_path / "out").read_text() == ""
    flow_file(tmp_path, *processors({"mapping": "root = this"}), output=output)
    assert cli.fanfold("runs", "retry", "last", cwd=tmp_path).returncode == 0
    assert (tmp_path / "out").read_text() == expected + "\n"

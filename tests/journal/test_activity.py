import pytest

from fanfold.journal.activity import EXECUTIONS_KEPT, CallTimes, Execution, latest_executions
from fanfold.journal.state import RunState
from fanfold.runtime.tally import Counts


@pytest.mark.parametrize("share", [0.01, 0.5, 0.95, 1])
def test_a_quantile_is_at_most_a_tenth_too_high(share):
    times = CallTimes()
    for first in (1, 2):
        times.add([milliseconds / 1000 for milliseconds in range(first, 1001, 2)][::-1])
    assert share <= times.quantile(share) <= min(1.1 * share, 1)
    assert (sum(times.buckets.values()), times.seconds) == (1000, pytest.approx(500.5))


def test_a_call_may_take_no_time():
    (times := CallTimes()).add([0.0, 0.0])
    assert times.quantile(0.5) == 0


def test_only_the_latest_executions_are_kept_and_each_once():
    running = [Execution("retry", started, "") for started in range(EXECUTIONS_KEPT + 5)]
    kept = latest_executions([*running, Execution("retry", 7, "", "succeeded")])
    assert [each.started for each in kept] == [*range(5, EXECUTIONS_KEPT + 5)] and kept[2].status == "succeeded"


def test_an_execution_leaves_pending_the_successes_that_were_not_written():
    state = RunState(
        id="1", flow="flow.yaml", dialect="pipeline", version="", started=0, folder="", request={}, seed=""
    )
    state.counts, state.unwritten = Counts(succeeded=14, pending=127), 10
    execution = state.begin_execution("run")
    state.note_progress(execution)
    assert execution.counts == Counts(succeeded=4, pending=137)

"""A buffer that gathers takes in each message once, though its queue delivers it again after a crash."""

import sys

import pytest
from support.cli import wait_until

from fanfold import runs

pytestmark = pytest.mark.xdist_group("queues")
NEVER_ACKNOWLEDGES = """
from fanfold.connectors.queues import source
source._Acknowledger.expect = lambda *_: None
from fanfold.__main__ import main
main()
"""
SPLIT = [{"unarchive": {"format": "json_array"}}]


def counts():
    return next(((run.pending, run.dropped) for run in runs.history()), None)


@pytest.mark.parametrize("kind", ["nats_jetstream", "redis_streams"])
def test_a_redelivery_does_not_enter_a_group_twice(flows, new_queue, started, kind):
    queue = new_queue(kind)
    flow = {
        "input": queue.input(**queue.quick_recovery) | {"processors": SPLIT},
        "buffer": {"group": {"key": "all", "size": "5"}},
        "pipeline": {"processors": [{"archive": {"format": "json_array"}}]},
    }
    queue.put([b"[1, 1]", b"[1, 1]"])
    crashing = started("run", flows.write(flow), command=[sys.executable, "-c", NEVER_ACKNOWLEDGES])
    wait_until(lambda: counts() == (4, 0))
    crashing.kill()
    crashing.wait()
    with flows.running(flow):
        wait_until(lambda: counts() == (4, 4) or flows.results())
        queue.put([b"[2]"])
        assert flows.wait_for(1) == [[1, 1, 1, 1, 2]]

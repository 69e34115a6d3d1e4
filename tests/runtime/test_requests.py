"""Requests that end in the same turn of the event loop share a write, and each still gets its own answer."""

import asyncio

import pytest
from support.plans import plan_of

from fanfold.base.errors import Abort, ItemError
from fanfold.compiler.program import CompiledEntry, Compiler
from fanfold.plan.build import call
from fanfold.plan.nodes import BODY, Drop, If, Set, Slot
from fanfold.runtime.committer import Committer
from fanfold.runtime.driver import Driver
from fanfold.runtime.ports import BodySink, Records
from fanfold.runtime.session import RunOptions, Session
from fanfold.runtime.tally import Counts, Tally


class Picky(BodySink):
    def __init__(self):
        self.writes = []

    def write_bodies(self, bodies):
        if "disk full" in bodies:
            raise Abort("disk full")
        self.writes.append(bodies)
        return [(at, ItemError("cannot be written", kind="output")) for at, body in enumerate(bodies) if body == "bad"]


def driver_of(*steps):
    plan, sink, session = plan_of(*steps), Picky(), Session(RunOptions())
    tally = session.tally = Tally()
    return Driver(CompiledEntry(Compiler(plan), plan.entries[0]), Committer(sink, session), session), sink, tally


def answers(*requests, steps=()):
    driver, sink, tally = driver_of(*steps)

    async def together():
        return await asyncio.gather(*(driver.request(Records(bodies)) for bodies in requests), return_exceptions=True)

    return asyncio.run(together()), sink.writes, tally.counts


def test_a_body_that_is_refused_fails_only_its_own_request():
    receipts, writes, counts = answers([1, 2], [3, "bad"], [4])
    assert [receipt.error is not None for receipt in receipts] == [False, True, False]
    assert (writes, counts) == ([[1, 2, 3, "bad", 4]], Counts(succeeded=4, failed=1))


@pytest.mark.parametrize("requests", [([1], ["disk full"]), (["disk full"], [1])])
def test_no_request_is_acknowledged_if_the_shared_write_fails(requests):
    receipts, _, counts = answers(*requests)
    assert all(isinstance(receipt, Abort) for receipt in receipts)
    assert counts == Counts(failed=2)


def test_requests_that_run_in_one_block_each_get_their_own_outcome():
    steps = (
        If(call(lambda body: body is None, Slot(BODY)), (Drop(),)),
        Set(BODY, call(lambda body: body or 1 // body, Slot(BODY))),
    )
    receipts, writes, counts = answers([1], [None], [0], [2], ["bad"], [None], [0], [3], steps=steps)
    good, dropped, failed = (1, 0, False), (0, 0, False), (0, 1, True)
    outcomes = [(receipt.succeeded, receipt.failed, receipt.error is not None) for receipt in receipts]
    assert outcomes == [good, dropped, failed, good, failed, dropped, failed, good]
    assert (writes, counts) == ([[1, 2, "bad", 3]], Counts(succeeded=3, failed=3, dropped=2))


def test_a_request_is_withdrawn_if_it_is_cancelled_before_it_runs_and_answered_if_after():
    async def cancelling():
        tasks = []
        driver, sink, tally = driver_of(Set(None, call(lambda: asyncio.get_running_loop().call_soon(tasks[1].cancel))))
        tasks += [asyncio.create_task(driver.request(Records([body]))) for body in (1, 2)]
        await asyncio.sleep(0)
        tasks[0].cancel()
        assert (await tasks[1]).succeeded == 1 and tasks[0].cancelled()
        assert (sink.writes, tally.counts) == ([[2]], Counts(succeeded=1, failed=1))

    asyncio.run(cancelling())

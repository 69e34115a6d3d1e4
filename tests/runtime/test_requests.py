"""Requests that end in the same turn of the event loop share a write, and each still gets its own answer."""

import asyncio

import pytest
from support.plans import plan_of

from fanfold.base.errors import Abort, ItemError
from fanfold.compiler.program import CompiledEntry, Compiler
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


def answers(*requests):
    plan, sink, session = plan_of(), Picky(), Session(RunOptions())
    tally = session.tally = Tally()
    driver = Driver(CompiledEntry(Compiler(plan), plan.entries[0]), Committer(sink, session), session)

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

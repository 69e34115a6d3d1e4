import asyncio
from math import inf
from types import SimpleNamespace

from fanfold.connectors.schedules import ScheduledRecord, ScheduleSource
from fanfold.testing import FakeClock


def at(name, *times):
    return ScheduledRecord(name, {}, lambda moment: next((time for time in times if time > moment), inf))


def test_records_due_together_run_in_turn_and_one_due_meanwhile_is_skipped(caplog):
    clock, ran = FakeClock(), []
    began = clock.now()

    async def push(records):
        ran.append((*records.bodies, round(clock.now() - began)))
        done = asyncio.Event()
        clock.call_later(15, done.set)
        await done.wait()

    feed = SimpleNamespace(session=SimpleNamespace(clock=clock), push=push, drain=lambda: asyncio.sleep(0))
    source = ScheduleSource([at("a", -5, 100, 120, 140), at("b", 100, 200)], lambda: clock.now() - began)
    asyncio.run(source.run(feed, None))
    assert ran == [("a", 100), ("b", 115), ("a", 140), ("b", 200)]
    assert caplog.messages == ["skipped the run at 1970-01-01T00:02:00Z, since the one before had not ended"]

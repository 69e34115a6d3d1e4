"""Under any schedule of completions, failures, deadlines and cancellations, each item settles once, in order."""

import asyncio

from hypothesis import given, settings
from hypothesis import strategies as st
from support.plans import flow_of

from fanfold import RunError
from fanfold.base.errors import ItemError
from fanfold.plan.build import attribute, call, element
from fanfold.plan.nodes import BODY, Const, Drop, Effect, If, Policy, Set, Slot, Split
from fanfold.runtime.fake_clock import FakeClock
from fanfold.runtime.ordered import Channel, in_order
from fanfold.runtime.pool import WorkerPool, slot_released

schedules = st.lists(st.tuples(st.integers(0, 6), st.sampled_from(["ok", "ok", "fail", "drop"])), max_size=12)
sizes = st.integers(1, 5)


class World:
    """Plays a schedule of (seconds, fate), and notes what happened."""

    def __init__(self):
        self.clock = FakeClock()
        self.started, self.finished = [], []
        self.open = self.most_open = 0

    async def perform(self, _, item):
        self.started.append(item["id"])
        self.open += 1
        self.most_open = max(self.most_open, self.open)
        try:
            await self.clock.sleep(item["seconds"])
        finally:
            self.open -= 1
        self.finished.append(item["id"])
        if item["fate"] == "fail":
            raise ItemError("failed")
        return item

    def split(self, *inner, **policy):
        steps = inner or (
            Effect(BODY, self.perform, Slot(BODY), "call"),
            If(call(str.__eq__, element(Slot(BODY), "fate"), Const("drop")), (Drop(),)),
            Set(BODY, element(Slot(BODY), "id")),
        )
        name = "outer" if inner else "inner"
        split = Split(name, Slot(BODY), BODY, None, steps, Slot(BODY), f"#{name}", Policy(**policy))
        return split, Set(BODY, attribute(Slot(f"#{name}"), "values"))

    def run(self, steps, body, timeout=None):
        async def main():
            try:
                return await flow_of(*steps, clock=self.clock).arun(body, timeout=timeout)
            except RunError as error:
                return error
            finally:
                assert asyncio.all_tasks() == {asyncio.current_task()}
                assert self.open == 0
                assert len(self.started) == len(set(self.started))

        return asyncio.run(main())


def items_of(schedule, prefix=0):
    return [{"id": prefix + at, "seconds": seconds, "fate": fate} for at, (seconds, fate) in enumerate(schedule)]


def with_fate(items, fate):
    return [item["id"] for item in items if item["fate"] == fate]


@given(schedules, sizes)
def test_results_and_failures_keep_their_items(schedule, size):
    world, items = World(), items_of(schedule)
    result = world.run(world.split(concurrency=size, failures="record"), items)
    assert result.value == with_fate(items, "ok")
    assert [(failure.path[1], failure.item["id"]) for failure in result.failures] == [
        (index, index) for index in with_fate(items, "fail")
    ]
    assert world.started == list(range(len(items)))
    assert world.most_open <= size


@given(schedules, sizes, st.integers(0, 12))
def test_a_deadline_accounts_for_every_item_once(schedule, size, timeout):
    world, items = World(), items_of(schedule)
    result = world.run(world.split(concurrency=size, failures="record", timeout=timeout + 0.5), items)
    done = [item for item in items if item["id"] in world.finished]
    assert result.value == with_fate(done, "ok")
    timed_out = [failure.path[1] for failure in result.failures if failure.kind == "timeout"]
    assert timed_out == [item["id"] for item in items if item not in done]
    assert world.clock.now() <= timeout + 0.5


@given(schedules, sizes)
def test_stop_reports_the_first_failure_in_time(schedule, size):
    world, items = World(), items_of(schedule)
    outcome = world.run(world.split(concurrency=size, stop=True), items)
    failed = [index for index in world.finished if items[index]["fate"] == "fail"]
    assert isinstance(outcome, RunError) == bool(with_fate(items, "fail"))
    assert not failed or outcome.failure.path == (0, failed[0])


@given(schedules, sizes, st.integers(1, 3))
def test_a_failure_limit_does_not_depend_on_timing(schedule, size, limit):
    world, items = World(), items_of(schedule)
    outcome = world.run(world.split(concurrency=size, failures="record", max_failures=limit), items)
    failing = with_fate(items, "fail")
    if len(failing) >= limit:
        assert outcome.failure.path == (0, failing[limit - 1])
    else:
        assert outcome.value == with_fate(items, "ok")


@settings(max_examples=60)
@given(st.lists(schedules, max_size=4), sizes, sizes, st.none() | st.integers(0, 10))
def test_nested_splits_share_nothing_and_leave_nothing_when_cancelled(nested, outer, inner, timeout):
    world, groups = World(), [items_of(schedule, 100 * at) for at, schedule in enumerate(nested)]
    steps = world.split(*world.split(concurrency=inner, failures="record"), concurrency=outer)
    outcome = world.run(steps, groups, timeout=None if timeout is None else timeout + 0.5)
    if isinstance(outcome, RunError):
        assert (outcome.failure.kind, world.clock.now()) == ("timeout", timeout + 0.5)
    else:
        assert outcome.value == [with_fate(items, "ok") for items in groups]


def test_one_slow_item_does_not_stall_those_behind_it():
    world = World()
    world.run(world.split(concurrency=2), items_of([(500, "ok")] + [(1, "ok")] * 400))
    assert world.clock.now() == 500


def test_an_item_that_backs_off_lends_its_place():
    clock, released = FakeClock(), []

    async def work(index, _):
        with slot_released():
            await clock.sleep(10)
        await clock.sleep(1)

    async def main():
        async with WorkerPool(work, lambda index, _: released.append(index), 2, elastic=True) as pool:
            await pool.feed(range(20))

    asyncio.run(main())
    assert (released, clock.now()) == (list(range(20)), 11)


def test_a_slow_consumer_slows_the_input():
    taken = []

    def endless():
        while True:
            taken.append(len(taken))
            yield taken[-1]

    async def work(_, number):
        return number

    async def main():
        lots = Channel(lambda channel: in_order(work, endless(), 8, channel), 16)
        first = await anext(lots)
        for _ in range(200):
            await asyncio.sleep(0)
        await lots.aclose()
        assert first[0] == 0
        assert asyncio.all_tasks() == {asyncio.current_task()}

    asyncio.run(main())
    assert len(taken) < 50

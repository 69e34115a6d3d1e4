"""The splits of a flow share their workers, which must never leave a call's cap unused."""

import asyncio

import pytest

import fanfold

CAP = 64


def orders(*sizes):
    return [{"items": [{"parts": [0, 1, 2]}] * size} for size in sizes]


def waiting_for_all(count):
    """Gives a function whose calls return only once that many are open."""
    opened, full = [], asyncio.Event()

    async def call(item):
        opened.append(item)
        if len(opened) == count:
            full.set()
        await full.wait()
        return 1

    return call


@pytest.mark.parametrize("sizes", [[200], [1] * 200, [10] * 20, [1, 1, 200]])
@pytest.mark.parametrize("is_gathered", [False, True])
def test_nested_splits_fill_the_cap(sizes, is_gathered):
    flow = fanfold.read(orders(*sizes)).split("items").split("parts").call(waiting_for_all(CAP), timeout=60)
    assert sum(flow.gather(sum).gather(sum) if is_gathered else flow) == 3 * sum(sizes)


def test_a_split_takes_over_the_workers_of_those_that_have_ended():
    last = waiting_for_all(CAP)

    async def call(item, order):
        return await (last(item) if order["is_last"] else asyncio.sleep(0, 1))

    records = [{"is_last": number == 99, "items": [0] * (100 if number == 99 else 5)} for number in range(100)]
    assert list(fanfold.read(records).split("items").call(call, timeout=60).gather(sum)) == [5] * 99 + [100]


def test_each_call_has_its_own_cap_filled():
    both = waiting_for_all(2 * CAP)

    async def first(number):
        return number if number < CAP else await both(number)

    async def second(number):
        return await both(number)

    records = [list(range(CAP)), list(range(CAP, 2 * CAP))]
    flow = fanfold.read(records).split().call(first, timeout=60).call(second, timeout=60).gather(len)
    assert list(flow) == [CAP, CAP]


def test_items_are_not_started_only_to_queue():
    tasks = []

    async def call(item):
        await asyncio.sleep(0)
        tasks.append(len(asyncio.all_tasks()))

    assert len(list(fanfold.read(orders(*[30] * 100)).split("items").call(call).gather())) == 100
    assert max(tasks) < 3 * CAP

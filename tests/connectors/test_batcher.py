import asyncio

import pytest

from fanfold.base.errors import ItemError
from fanfold.connectors.batcher import Batcher, BatchPolicy, RequestBatcher
from fanfold.runtime.fake_clock import FakeClock


@pytest.mark.parametrize(
    ("policy", "batches"),
    [
        (BatchPolicy(count=2), [["a", "bb", "c"], ["dddd", "e"]]),
        (BatchPolicy(byte_size=4), [["a", "bb", "c"], ["dddd"], ["e"]]),
        (BatchPolicy(check=lambda entry, batch, index: entry in ("a", "bb")), [["a"], ["bb", "c"], ["dddd", "e"]]),
        (BatchPolicy(period=2.5), [["a", "bb", "c", "dddd"], ["e"]]),
    ],
)
def test_the_first_limit_closes_a_batch_and_entries_that_came_together_stay_so(policy, batches):
    clock, sent = FakeClock(), []

    async def send(entries, owners):
        sent.append(entries)
        assert all(entry in owner for entry, owner in zip(entries, owners, strict=True))

    async def main():
        batcher = Batcher(policy, clock, send)
        for entries in (["a"], ["bb", "c"], ["dddd"], ["e"]):
            await batcher.add(entries, entries)
            await clock.sleep(1)
        await batcher.flush()
        await batcher.aclose()

    asyncio.run(main())
    assert sent == batches


def test_requests_that_arrive_meanwhile_leave_together_and_get_their_own_outcomes():
    clock, sent = FakeClock(), []

    async def perform(requests):
        sent.append(requests)
        await clock.sleep(10)
        return [ItemError("refused") if request == 4 else -request for request in requests]

    async def main():
        batcher = RequestBatcher(perform, 3)
        first = batcher.submit([0])
        await clock.sleep(1)
        withdrawn, pair = batcher.submit([1]), batcher.submit([2, 3])
        withdrawn.cancel()
        refusal, last = await asyncio.gather(batcher.ask(4), batcher.ask(5), return_exceptions=True)
        return await first, await pair, str(refusal), last

    assert asyncio.run(main()) == ([0], [-2, -3], "refused", -5)
    assert sent == [[0], [2, 3], [4, 5]]


def test_closing_cancels_the_requests_that_are_open_and_those_that_wait():
    async def main():
        batcher = RequestBatcher(lambda _: asyncio.Event().wait(), 1)
        futures = [batcher.submit([number]) for number in range(3)]
        await asyncio.sleep(0)
        await batcher.aclose()
        return [future.cancelled() for future in futures]

    assert asyncio.run(main()) == [True] * 3

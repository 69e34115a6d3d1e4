"""Gathers entries into batches, which are sent one at a time and in order."""

from __future__ import annotations

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from itertools import compress, groupby
from typing import Any, Generic, TypeVar

from msgspec import Struct

from fanfold.base.errors import Abort, ItemError
from fanfold.runtime.clock import Clock, Timer
from fanfold.runtime.meters import BatchMeter
from fanfold.runtime.owned import OwnedTasks, fail_quietly

T = TypeVar("T")
Owner = TypeVar("Owner")
BatchFuture = asyncio.Future[Sequence[Any]]


class BatchPolicy(Struct, frozen=True):
    """The first limit that is reached closes the batch. 0 is no limit. Entries that came together stay together."""

    count: int = 0
    byte_size: int = 0
    period: float = 0
    """Seconds from the first entry."""
    check: Callable[[Any, list[Any], int], Any] | None = None
    """Is given an entry, its batch and its index there. True closes the batch, with that entry in it."""
    size_of: Callable[[Any], int] = len
    """Gives an entry's bytes."""
    meter: BatchMeter | None = None


class Batcher(Generic[T, Owner]):
    """Collects entries until the policy closes a batch. `send` gets the batch, and the owner that awaits each entry."""

    def __init__(
        self,
        policy: BatchPolicy,
        clock: Clock,
        send: Callable[[list[T], list[Owner]], Awaitable[None]],
        on_error: Callable[[BaseException], None] = lambda _: None,
    ) -> None:
        """`on_error` is told if `send` fails while no caller waits for it."""
        self._policy, self._clock, self._send, self._on_error = policy, clock, send, on_error
        self._entries: list[T] = []
        self._owners: list[Owner] = []
        self._bytes = 0
        self._closed: deque[tuple[list[T], list[Owner]]] = deque()
        self._turn = asyncio.Lock()
        self._timer: Timer | None = None
        self._tasks = OwnedTasks()

    @property
    def is_open(self) -> bool:
        return bool(self._entries)

    async def add(self, entries: Sequence[T], owner: Owner) -> None:
        """If these entries fill the batch, this returns once it has been sent."""
        if self._take(entries, owner):
            await self._send_closed()

    async def flush(self) -> None:
        self._close()
        await self._send_closed()

    def give_up(self) -> list[Owner]:
        """Forgets the open batch, and gives its owners."""
        self._stop_timer()
        owners, self._entries, self._owners, self._bytes = self._owners, [], [], 0
        return owners

    async def aclose(self) -> None:
        self._stop_timer()
        await self._tasks.aclose()

    def _take(self, entries: Sequence[T], owner: Owner) -> bool:
        """Tells whether that closed the batch."""
        policy, batch, passed = self._policy, self._entries, False
        if policy.byte_size:
            self._bytes += sum(map(policy.size_of, entries))
        if policy.check is None:
            batch += entries
        else:
            for entry in entries:
                batch.append(entry)
                passed = bool(policy.check(entry, batch, len(batch) - 1)) or passed
        self._owners += [owner] * len(entries)
        is_full = 0 < policy.count <= len(batch)
        if passed or is_full or 0 < policy.byte_size <= self._bytes:
            if policy.meter is not None:
                policy.meter.note_batch("count" if is_full else "check" if passed else "size")
            self._close()
            return True
        if policy.period and self._timer is None:
            self._timer = self._clock.call_later(policy.period, lambda: self._tasks.start(self._flush_unattended()))
        return False

    def _close(self) -> None:
        self._stop_timer()
        if self._entries:
            self._closed.append((self._entries, self._owners))
            self._entries, self._owners, self._bytes = [], [], 0

    async def _send_closed(self) -> None:
        async with self._turn:
            while self._closed:
                await self._send(*self._closed.popleft())

    async def _flush_unattended(self) -> None:
        if self._policy.meter is not None and self._entries:
            self._policy.meter.note_batch("period")
        try:
            await self.flush()
        except (Abort, Exception) as error:
            self._on_error(error)

    def _stop_timer(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
            self._timer = None


class RequestBatcher(Batcher[T, BatchFuture]):
    """Batches without waiting: the requests that arrive while one batch is being sent make up the next."""

    def __init__(self, perform: Callable[[list[T]], Awaitable[Sequence[Any]]], most: int) -> None:
        """`perform` gives an outcome for each request. An ItemError that it raises is the outcome of them all."""
        super().__init__(BatchPolicy(most), Clock(), self._answer)
        self._perform = perform
        self._sender: asyncio.Task[None] | None = None

    def submit(self, requests: Sequence[T]) -> BatchFuture:
        """Takes one request or more. A caller who cancels the future withdraws them, and disturbs no other caller."""
        outcomes: BatchFuture = asyncio.get_running_loop().create_future()
        self._take(requests, outcomes)
        if self._sender is None or self._sender.done():
            self._sender = self._tasks.start(self._send_all())
        return outcomes

    async def ask(self, request: T) -> Any:
        (outcome,) = await self.submit([request])
        if isinstance(outcome, ItemError):
            raise ItemError(outcome.message, kind=outcome.kind)  # Each recorded failure has an error of its own.
        return outcome

    async def aclose(self) -> None:
        self._close()
        while self._closed:
            for future in self._closed.pop()[1]:
                future.cancel()
        await super().aclose()

    async def _send_all(self) -> None:
        while self._entries or self._closed:
            await self.flush()

    async def _answer(self, requests: list[T], owners: list[BatchFuture]) -> None:
        wanted = [not future.cancelled() for future in owners]
        shares = [(future, len(list(run))) for future, run in groupby(compress(owners, wanted))]
        try:
            if shares:
                _hand_out(await self._outcomes(list(compress(requests, wanted))), shares)
        except (Abort, Exception) as error:
            for future, _ in shares:
                fail_quietly(future, error)
        finally:
            for future, _ in shares:
                future.cancel()

    async def _outcomes(self, requests: list[T]) -> Sequence[Any]:
        try:
            return await self._perform(requests)
        except ItemError as error:
            return [error] * len(requests)


def _hand_out(outcomes: Sequence[Any], shares: list[tuple[BatchFuture, int]]) -> None:
    start = 0
    for future, count in shares:
        if not future.done():
            future.set_result(outcomes[start : start + count])
        start += count

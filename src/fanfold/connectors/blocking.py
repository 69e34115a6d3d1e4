"""Calls to client libraries that block: in threads, within a service's limits, and in groups where that pays."""

from __future__ import annotations

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, Generic, TypeVar

from fanfold.base.errors import Abort, ItemError
from fanfold.base.secrets import mask
from fanfold.connectors.threads import Threads
from fanfold.runtime.limiters import limiters_of
from fanfold.runtime.owned import cancel_all, fail_quietly
from fanfold.runtime.session import Session

T = TypeVar("T")


class Service:
    """Runs the calls to one service, to which `--concurrency` and `--rate` apply."""

    def __init__(self, session: Session, name: str, most_open: int | None = None) -> None:
        self._limiters, self._name, self._threads = limiters_of(session), mask(name), Threads()
        self._slots = asyncio.Semaphore(most_open or self._limiters.cap)

    async def run(self, function: Callable[..., T], *arguments: Any) -> T:
        async with self._slots:
            service_limiter = self._limiters[self._name]
            await service_limiter.enter()
            try:
                result: T = await self._threads.call(function, *arguments)
            finally:
                service_limiter.leave()
        return result

    async def aclose(self) -> None:
        await self._threads.aclose()


class Convoy(Generic[T]):
    """Requests that arrive while a group is under way leave together as the next, in the order of their arrival."""

    def __init__(self, carry: Callable[[list[T]], Awaitable[Sequence[Any]]], most: int) -> None:
        """`carry` gives an outcome for each request. An ItemError that it raises is the outcome of them all."""
        self._carry, self._most = carry, most
        self._waiting: deque[tuple[Sequence[T], asyncio.Future[Sequence[Any]]]] = deque()
        self._driver: asyncio.Task[None] | None = None

    def send(self, requests: Sequence[T]) -> asyncio.Future[Sequence[Any]]:
        outcomes: asyncio.Future[Sequence[Any]] = asyncio.get_running_loop().create_future()
        self._waiting.append((requests, outcomes))
        if self._driver is None or self._driver.done():
            self._driver = asyncio.create_task(self._drive())
        return outcomes

    async def ask(self, request: T) -> Any:
        (outcome,) = await self.send([request])
        if isinstance(outcome, ItemError):
            raise ItemError(outcome.message, kind=outcome.kind)  # Each failure on record has an error of its own.
        return outcome

    async def aclose(self) -> None:
        while self._waiting:
            self._waiting.pop()[1].cancel()
        if self._driver is not None:
            await cancel_all([self._driver])

    async def _drive(self) -> None:
        while lots := self._next_group():
            try:
                _hand_out(lots, await self._outcomes([request for requests, _ in lots for request in requests]))
            except (Abort, Exception) as error:
                for _, future in lots:
                    fail_quietly(future, error)
            finally:
                for _, future in lots:
                    future.cancel()

    async def _outcomes(self, requests: list[T]) -> Sequence[Any]:
        try:
            return await self._carry(requests)
        except ItemError as error:
            return [error] * len(requests)

    def _next_group(self) -> list[tuple[Sequence[T], asyncio.Future[Sequence[Any]]]]:
        lots, size = [], 0
        while self._waiting and size < self._most:
            if not (lot := self._waiting.popleft())[1].cancelled():
                lots.append(lot)
                size += len(lot[0])
        return lots


def _hand_out(lots: list[tuple[Sequence[T], asyncio.Future[Sequence[Any]]]], outcomes: Sequence[Any]) -> None:
    start = 0
    for requests, future in lots:
        if not future.done():
            future.set_result(outcomes[start : start + len(requests)])
        start += len(requests)

"""Runs calls to blocking client libraries in threads, within the limits of their service."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from typing import Any, TypeVar

from fanfold.base.secrets import mask
from fanfold.connectors.threads import Threads
from fanfold.runtime.limiters import limiters_of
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

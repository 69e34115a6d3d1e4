"""Threads for the user's blocking functions.

They are daemons, unlike those of `ThreadPoolExecutor`, so that a call that hangs cannot keep the process alive.
"""

from __future__ import annotations

import asyncio
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from contextvars import Context, copy_context
from queue import SimpleQueue
from typing import Any

_GRACE_SECONDS = 0.5
_Ending = tuple[Any, BaseException | None]
_Job = tuple[asyncio.Future[_Ending], Context, Callable[..., Any], tuple[Any, ...]]


class Threads:
    """Starts a thread whenever none is free, so calls that follow one another stay in the same one."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._jobs = SimpleQueue[_Job | None]()
        self._started = self._busy = 0
        self._all_free = asyncio.Event()
        self._endings = deque[tuple[asyncio.Future[_Ending], _Ending]]()
        self._is_woken = False
        """Whether the loop is yet to take the endings. Those that come meanwhile share one wake-up."""

    async def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """A thread cannot be cancelled: a call that has begun runs on, and its result is dropped."""
        if self._busy == self._started:
            threading.Thread(target=self._serve, name="fanfold-call", daemon=True).start()
            self._started += 1
        self._busy += 1
        ended: asyncio.Future[_Ending] = self._loop.create_future()
        self._jobs.put((ended, copy_context(), function, arguments))
        value, error = await ended
        if isinstance(error, StopIteration):  # No coroutine may raise it.
            raise RuntimeError("the function raised StopIteration") from error
        if error is not None:
            raise error
        return value

    async def aclose(self) -> None:
        """Calls under way get a moment to end."""
        for _ in range(self._started):
            self._jobs.put(None)
        if self._busy:
            self._all_free.clear()
            with suppress(TimeoutError):
                await asyncio.wait_for(self._all_free.wait(), _GRACE_SECONDS)

    def _serve(self) -> None:
        while job := self._jobs.get():
            self._run(*job)

    def _run(self, ended: asyncio.Future[_Ending], context: Context, function: Any, arguments: Any) -> None:
        try:
            ending: _Ending = None if ended.cancelled() else context.run(function, *arguments), None
        except BaseException as error:
            ending = None, error
        self._endings.append((ended, ending))
        if not self._is_woken:
            self._is_woken = True
            with suppress(RuntimeError):  # The loop has closed.
                self._loop.call_soon_threadsafe(self._take_endings)

    def _take_endings(self) -> None:
        self._is_woken = False
        while self._endings:
            ended, ending = self._endings.popleft()
            self._busy -= 1
            if not ended.cancelled():
                ended.set_result(ending)
        if not self._busy:
            self._all_free.set()

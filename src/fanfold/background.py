"""The event loop on which blocking calls run flows that wait, so that all their threads share connections."""

from __future__ import annotations

import asyncio
import os
import sys
import threading
from collections.abc import AsyncGenerator, Coroutine, Iterator
from typing import Any, TypeVar

T = TypeVar("T")

_lock = threading.Lock()
_loops: dict[int, asyncio.AbstractEventLoop] = {}
"""By process, since a fork does not inherit the thread."""


def new_event_loop() -> asyncio.AbstractEventLoop:
    if os.name == "nt":
        return asyncio.new_event_loop()
    import uvloop

    return uvloop.new_event_loop()


def background_loop() -> asyncio.AbstractEventLoop:
    with _lock:
        if os.getpid() not in _loops:
            loop = _loops[os.getpid()] = new_event_loop()
            threading.Thread(target=loop.run_forever, name="fanfold", daemon=True).start()
        return _loops[os.getpid()]


def wait_for(coroutine: Coroutine[Any, Any, T]) -> T:
    """Runs a coroutine in the background. If the caller is interrupted, it is cancelled."""
    future = asyncio.run_coroutine_threadsafe(coroutine, background_loop())
    try:
        return future.result()
    finally:
        future.cancel()


def iterate(stream: AsyncGenerator[T]) -> Iterator[T]:
    """Takes from a stream that runs in the background."""

    async def take() -> list[T]:
        return [value] if (value := await anext(stream, None)) is not None else []

    try:
        while taken := wait_for(take()):
            yield taken[0]
    finally:
        if not sys.is_finalizing():
            wait_for(stream.aclose())

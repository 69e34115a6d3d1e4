"""Runs a scanner over bytes that arrive on the event loop. A scanner pulls, so it gets a thread."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from queue import SimpleQueue

from fanfold.connectors.files import Scanner
from fanfold.runtime.ports import Records


async def scan_arriving(scanner: Scanner, chunks: AsyncIterator[bytes], name: str) -> AsyncGenerator[Records]:
    loop, hungry, passed = asyncio.get_running_loop(), asyncio.Event(), SimpleQueue[bytes | None]()

    def pull() -> bytes | None:
        loop.call_soon_threadsafe(hungry.set)
        return passed.get()

    def on_scanned(done: asyncio.Future[Records | None]) -> None:
        hungry.set()
        if not done.cancelled():
            done.exception()  # Once the reader has gone, nobody wants to hear that the bytes broke off.

    def scan() -> Iterator[Records]:
        yield from scanner.read(iter(pull, None), name)  # A generator, since even `read` may pull.

    blocks = scan()
    try:
        while True:
            scanning = loop.run_in_executor(None, next, blocks, None)
            scanning.add_done_callback(on_scanned)
            while True:
                await hungry.wait()
                hungry.clear()
                if scanning.done():
                    break
                passed.put(await anext(chunks, None))
            if (block := scanning.result()) is None:
                return
            block.cursor = None
            yield block
    finally:
        passed.put(None)  # Frees the thread.

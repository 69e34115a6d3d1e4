"""Defines the sources that read records from a user's generator."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncGenerator, AsyncIterable, Callable
from contextlib import aclosing, nullcontext
from inspect import isawaitable
from typing import Any

from fanfold.base.errors import Abort, Interrupted, ItemError
from fanfold.connectors.files.opening import aside
from fanfold.connectors.python_errors import described
from fanfold.connectors.threads import Threads
from fanfold.runtime.ports import Feed, Receipt, Records, Source

_END: Any = object()


class PythonSource(Source):
    needs_loop = True
    _grace_seconds = 0
    """How long the generator may go on once the run stops."""

    def __init__(
        self, name: str, start: Callable[[], Any], as_body: Callable[[Any], Any], resumable: bool, endless: bool
    ) -> None:
        """`start` gives an iterable, plain or async. A resume reads it from the start, and skips what is committed."""
        self._name, self._start, self._as_body = name, start, as_body
        self.resumable, self.endless = resumable, endless
        self._stopped = False
        self._waiting: asyncio.Timeout | None = None

    async def run(self, feed: Feed, cursor: Any) -> None:
        async with aclosing(Threads()) as thread, aclosing(self._records(thread)) as records:
            await self._pass_on(records, feed)
        if self._stopped and not self.endless:
            raise Interrupted

    async def _pass_on(self, records: AsyncGenerator[Any], feed: Feed) -> None:
        while not self._stopped and (record := await self._next(records)) is not _END:
            await feed.push(self._block(record))

    def stop(self) -> None:
        if self._waiting is not None and not self._stopped:
            self._waiting.reschedule(asyncio.get_running_loop().time() + self._grace_seconds)
        self._stopped = True

    async def _next(self, records: AsyncGenerator[Any]) -> Any:
        try:
            async with asyncio.timeout(self._grace_seconds if self._stopped else None) as self._waiting:
                return await anext(records, _END)
        except Exception as error:
            if self._stopped:
                return _END
            raise Abort(f"the input `{self._name}` raised {described(error)}") from error
        finally:
            self._waiting = None

    async def _records(self, thread: Threads) -> AsyncGenerator[Any]:
        """A plain generator stays in one thread from its start to its end, as a database cursor must."""
        given = await thread.call(self._start)
        given = await given if isawaitable(given) else given
        if isinstance(given, AsyncIterable):
            async with aclosing(given) if isinstance(given, AsyncGenerator) else nullcontext():
                async for record in given:
                    yield record
            return
        iterator = await thread.call(iter, given)
        while (record := await thread.call(next, iterator, _END)) is not _END:
            try:
                yield record
            except GeneratorExit:
                await thread.call(getattr(iterator, "close", list))
                raise

    def _block(self, record: Any) -> Records:
        try:
            return Records([self._as_body(record)])
        except ItemError as error:
            return Records([repr(record)], error=ItemError(error.message, kind="input"))


class PythonQueue(PythonSource):
    """Reads lists of records from a generator.

    The generator is resumed only when the whole list is committed, so it can then acknowledge the records.
    """

    consumes = True
    _grace_seconds = 1

    async def _pass_on(self, records: AsyncGenerator[Any], feed: Feed) -> None:
        fsyncs, receipts = feed.session.fsyncs.watch(), list[Receipt]()
        while (batch := await self._next(records)) is not _END and not self._stopped:
            if not isinstance(batch, list | tuple):
                raise Abort(f"the input `{self._name}` acknowledges, so it must yield lists of records")
            for block in map(self._block, batch):
                block.acknowledge = receipts.append
                await feed.push(block)
            await feed.drain()
            if any(receipt.error for receipt in receipts) and not feed.session.recorder.keeps_failures:
                raise Abort(f"a record of `{self._name}` failed and no journal keeps it, so it is not acknowledged")
            receipts.clear()
            await aside(fsyncs.sync)

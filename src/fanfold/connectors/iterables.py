"""Defines the source that reads records from the user's own collection, iterator or data frame."""

from __future__ import annotations

from collections.abc import AsyncIterable, Collection, Iterable, Iterator
from itertools import islice
from time import monotonic
from typing import Any

import msgspec

from fanfold.base.errors import Abort, UsageError
from fanfold.connectors.python_errors import described
from fanfold.formats.library_values import is_frame, rows_of
from fanfold.formats.python_values import digest, is_plain
from fanfold.runtime.clock import is_loop_running
from fanfold.runtime.ordered import Elements, chunks_in
from fanfold.runtime.ports import Feed, Records, Source

_IN_A_BLOCK = 256
_SLOW_SECONDS = 0.002
"""Records that have been pulled do not wait longer than this for an iterator to fill their block."""


class InputRaised(Abort):
    """Its `__cause__` is what the user's iterator raised."""


class CollectionSource(Source):
    """Reads a collection or a data frame. A resume is refused unless that has the same elements again."""

    resumable = True

    def __init__(self, values: Any) -> None:
        self._values, self._taken = values, 0

    def _blocks(self, start: int) -> Iterator[list[Any]]:
        values = self._values
        if is_frame(values):
            rows = getattr(values, "iloc", values)
            return (rows_of(rows[at : at + _IN_A_BLOCK]) for at in range(start, len(values), _IN_A_BLOCK))
        rest = islice(values, start, None)
        return iter(lambda: list(islice(rest, _IN_A_BLOCK)), [])

    def snapshot(self) -> str:
        from xxhash import xxh3_128

        if type(self._values) is range:
            return repr(self._values)
        seen = xxh3_128()
        for block in self._blocks(0):
            seen.update(_as_bytes(block))
        return seen.hexdigest()

    def restore(self, snapshot: Any) -> None:
        if snapshot != self.snapshot():
            raise UsageError("the flow's input has other elements than the run began with, so it cannot be resumed")

    def check(self) -> None:
        try:
            next(self._blocks(0), None)
        except ValueError as error:
            raise UsageError(f"cannot read the input: {error}") from None

    def share_read(self) -> float:
        return min(1, self._taken / max(len(self._values), 1))

    async def run(self, feed: Feed, cursor: Any) -> None:
        self._taken = cursor or 0
        for block in self._blocks(self._taken):
            start, self._taken = self._taken, self._taken + len(block)
            await feed.push(Records(block, cursor=start))


def _as_bytes(block: list[Any]) -> bytes:
    try:
        return msgspec.msgpack.encode(block) if is_plain(block) else digest(block, lenient=True)
    except (TypeError, OverflowError, UnicodeError):
        return digest(block, lenient=True)


class IteratorSource(Source):
    """Pulls records from an iterable, plain or async, that can be read only once. It pulls in the run's thread.

    A caller who runs the job in another thread replaces its `values` by the chunks that it pulls from them.
    """

    def __init__(self, values: Elements) -> None:
        self.values, self.needs_loop = values, isinstance(values, AsyncIterable)

    async def run(self, feed: Feed, cursor: Any) -> None:
        chunks = chunks_in(self.values)
        try:
            while (chunk := await _next_chunk(chunks)) is not None:
                await _push_all(iter(chunk), feed)
        finally:
            await chunks.aclose()


async def _next_chunk(chunks: AsyncIterable[Iterable[Any]]) -> Iterable[Any] | None:
    try:
        return await anext(aiter(chunks), None)
    except Exception as error:
        raise _raised(error) from error


async def _push_all(values: Iterator[Any], feed: Feed) -> None:
    block: list[Any] = []
    due = monotonic() + _SLOW_SECONDS
    try:
        for value in values:
            block.append(value)
            if len(block) == _IN_A_BLOCK or monotonic() > due:
                full, block = block, []
                if len(full) < _IN_A_BLOCK and is_loop_running():
                    await feed.session.sleep(0)  # Timers and replies have waited while the iterator blocked.
                await _push(full, feed)
                due = monotonic() + _SLOW_SECONDS
    except Exception as error:
        await _push(block, feed)
        raise _raised(error) from error
    await _push(block, feed)


async def _push(block: list[Any], feed: Feed) -> None:
    if block:
        await feed.push(Records(block))


def _raised(error: Exception) -> InputRaised:
    return InputRaised(f"the input raised {described(error)}")


def is_collection(values: object) -> bool:
    return is_frame(values) or (isinstance(values, Collection) and not isinstance(values, Iterator))

"""Sources that read files, standard input, or values that are already at hand."""

from __future__ import annotations

import io
import os
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from fanfold.base.errors import Abort, ItemError, UsageError
from fanfold.connectors.files.opening import (
    STANDARD_STREAM,
    Chunks,
    Input,
    aside,
    expand,
    is_object,
    is_plain_file,
    is_url,
    open_path,
    read_chunks,
    reason,
)
from fanfold.connectors.files.scanners import Scanner
from fanfold.connectors.files.unsynced import unsynced_in
from fanfold.runtime.log import log
from fanfold.runtime.ports import Feed, Receipt, Records, Source

if TYPE_CHECKING:
    from fanfold.connectors.files.objects import Access, Store, Stored

_VALUES_IN_A_BLOCK = 256


class FileSource(Source):
    """Reads files and objects in turn. A cursor is a file's index, an offset in it and the line there."""

    def __init__(
        self,
        paths: Sequence[str],
        scanner: Scanner,
        *,
        metadata: Callable[[str, float], dict[str, Any]] | None = None,
        delete_on_finish: bool = False,
    ) -> None:
        """`metadata` is given each file's path and time of modification."""
        self._patterns, self._scanner, self._metadata, self.deletes = paths, scanner, metadata, delete_on_finish
        self._downloads: dict[str, io.FileIO] = {}
        self._objects: dict[str, Stored] = {}
        self._access: Access | None = None
        self._reading: tuple[int, io.FileIO | int] | None = None

    @cached_property
    def paths(self) -> list[str]:
        """Globs are expanded once, so that files which the run writes are not read."""
        found = (self._matching(pattern) if is_object(pattern) else expand([pattern]) for pattern in self._patterns)
        return list(dict.fromkeys(path for paths in found for path in paths))

    def _matching(self, pattern: str) -> list[str]:
        try:
            found = self._store(pattern).matching(pattern)
        except OSError as error:
            raise UsageError(f"cannot read {pattern}: {reason(error)}") from None
        if not found:
            raise UsageError(f"no object matches {pattern}")
        self._objects |= found
        return list(found)

    def _store(self, url: str) -> Store:
        from fanfold.connectors.files.objects import store_for

        return store_for(url, self._access)

    @property
    def resumable(self) -> bool:  # type: ignore[override]
        return not self.deletes and all(path in self._objects or is_plain_file(path) for path in self.paths)

    @property
    def consumes(self) -> bool:  # type: ignore[override]
        return self.deletes

    def objects(self) -> Sequence[tuple[str, int, str]]:
        return [(url, found.size, found.version) for url in self.paths if (found := self._objects.get(url))]

    def files(self) -> Sequence[str]:
        return list(filter(is_plain_file, self.paths))

    @cached_property
    def _sizes(self) -> list[int] | None:
        return list(map(os.path.getsize, self.paths)) if all(map(is_plain_file, self.paths)) else None

    def share_read(self) -> float | None:
        try:
            if self._reading is None or not (sizes := self._sizes):
                return None
            index, file = self._reading
            offset = file if isinstance(file, int) else sizes[index] if file.closed else file.tell()
            return min(1, (sum(sizes[:index]) + offset) / max(sum(sizes), 1))
        except (OSError, ValueError):  # It was deleted or closed just now.
            return None

    def note_read(self, index: int, offset: int) -> None:
        """Other processes have read this far."""
        self._reading = index, offset

    def check(self) -> None:
        for path in (path for path in self.paths if path not in self._objects):
            try:
                if is_url(path):
                    self._downloads[path] = self._downloads.get(path) or open_path(path, "rb")
                elif is_plain_file(path) or os.path.isdir(path) or not os.path.exists(path):  # A pipe opens only once.
                    open_path(path, "rb").close()
            except (OSError, ValueError) as error:
                raise UsageError(f"cannot read {_name(path)}: {reason(error)}") from None

    async def run(self, feed: Feed, cursor: Any) -> None:
        first, offset, line = cursor or (0, 0, 1)
        if self.deletes:
            unsynced_in(feed.session).watch()
        for index, path in enumerate(self.paths[first:], first):
            try:
                await self._read(feed, index, path, offset, line)
            except MemoryError as error:
                raise Abort(f"{_name(path)}: {reason(error)}") from None
            offset, line = 0, 1

    async def _read(self, feed: Feed, index: int, path: str, offset: int, line: int) -> None:
        over: list[bool] = []
        receipts: list[Receipt] = []
        blocks = self._blocks(feed, index, path, offset, line, lambda: feed.session.stopping or bool(over))
        try:
            while block := await aside(next, blocks, None):
                if self.deletes:
                    block.acknowledge = lambda receipt: receipts.append(receipt) if receipt.failed else None
                await feed.push(block)
        finally:
            over.append(True)  # Frees a thread that still waits for a pipe.
        if self.deletes and (path in self._objects or is_plain_file(path)):
            await feed.drain()
            await aside(unsynced_in(feed.session).sync)
            remove = self._store(path).delete if path in self._objects else os.remove
            await _delete(remove, path, safe=not receipts or feed.session.recorder.keeps_failures)

    def _blocks(
        self, feed: Feed, index: int, path: str, offset: int, line: int, stopped: Callable[[], bool]
    ) -> Iterator[Records]:
        def reopen(offset: int) -> Chunks:
            if path in self._objects:
                return self._store(path).chunks(path, self._objects[path], stopped, offset)
            file = self._downloads.pop(path) if path in self._downloads else open_path(path, "rb")
            self._reading = index, file
            return read_chunks(file, stopped, offset)

        try:
            size, modified = self._size_and_time(path)
            source = Input(_name(path), reopen(offset), offset, line, feed.streamed_paths)
            source = source if size is None else replace(source, reopen=reopen, size=size)
            metadata = self._metadata(path, modified) if self._metadata else {}
            start: tuple[int, int] | None = (offset, line)
            for block in self._scanner.scan(source):
                position, start = start or block.cursor, None
                block.cursor = [index, *position] if position else None
                block.metadata = _with(metadata, block.metadata)
                yield block
        except (ItemError, OSError) as error:
            raise Abort(f"{_name(path)}: {reason(error)}") from None

    def _size_and_time(self, path: str) -> tuple[int | None, float]:
        if found := self._objects.get(path):
            return found.size, found.modified
        status = os.stat(path) if is_plain_file(path) else None
        return (status.st_size, status.st_mtime) if status else (None, 0)


def _name(path: str) -> str:
    """A URL's query may hold a signature, and is left out."""
    return "standard input" if path == STANDARD_STREAM else path.partition("?")[0] if is_url(path) else path


def _with(shared: dict[str, Any], own: Any) -> dict[str, Any]:
    return {**shared, **own} if own else shared


async def _delete(remove: Callable[[str], None], path: str, *, safe: bool) -> None:
    if not safe:
        log("warning", f"{path} is kept: some of its items failed, and no journal holds them")
        return
    try:
        await aside(remove, path)
    except OSError as error:
        raise Abort(f"cannot delete {path}: {reason(error)}") from None


class ValuesSource(Source):
    """Bodies that the caller has already."""

    resumable = True

    def __init__(self, values: Sequence[Any]) -> None:
        self._values, self._taken = values, 0

    def share_read(self) -> float:
        return min(1, self._taken / max(len(self._values), 1))

    async def run(self, feed: Feed, cursor: Any) -> None:
        for start in range(cursor or 0, len(self._values), _VALUES_IN_A_BLOCK):
            self._taken = start + _VALUES_IN_A_BLOCK
            await feed.push(Records(list(self._values[start : start + _VALUES_IN_A_BLOCK]), cursor=start))

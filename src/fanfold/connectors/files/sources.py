"""Defines the sources that read files, standard input, or values in memory."""

from __future__ import annotations

import io
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from copy import copy
from functools import cached_property
from typing import TYPE_CHECKING, Any

from msgspec import convert, to_builtins
from msgspec.structs import replace

from fanfold.base.credentials import as_recorded_path
from fanfold.base.errors import Abort, ItemError, UsageError
from fanfold.connectors.files.deleting import FailureWatch
from fanfold.connectors.files.marks import (
    InputMark,
    PathTemplate,
    exact_version,
    fits_any,
    has_only_grown,
    mark_file,
    pattern_of,
)
from fanfold.connectors.files.names import suffix_of
from fanfold.connectors.files.opening import (
    STANDARD_STREAM,
    ByteChunks,
    ByteInput,
    Divider,
    NothingMatches,
    aside,
    bytes_left_in_standard_input,
    expand,
    first_bytes,
    is_object,
    is_plain_file,
    is_url,
    open_path,
    read_chunks,
    reason,
    status_of_plain_file,
)
from fanfold.connectors.files.scanners import Scanner
from fanfold.runtime.log import log
from fanfold.runtime.ports import Feed, Receipt, Records, Source

if TYPE_CHECKING:
    from fanfold.connectors.files.objects import ObjectInfo, ObjectReader, ObjectStore, S3Access
    from fanfold.runtime.session import Session

_VALUES_IN_A_BLOCK = 256


class FileSource(Source):
    """Reads files and objects in turn. A cursor is a file's index, an offset in it and the line there.

    A source that deletes commits a cursor past a file before it deletes the file. That cursor ends in the version to
    be deleted, so a resume can finish the deletion. It has no cursors within a file: a resume reads the file from its
    start, and so sees again whether a failure needs it.
    """

    divider: Divider | None = None

    def __init__(
        self,
        paths: Sequence[str],
        scanner: Scanner,
        *,
        metadata: Callable[[str, float], dict[str, Any]] | None = None,
        delete_on_finish: bool = False,
        repeats: bool = False,
    ) -> None:
        """`metadata` is given each file's path and time of modification. With `repeats`, a file may come twice."""
        self.patterns, self._scanner, self._metadata, self.deletes = paths, scanner, metadata, delete_on_finish
        self._repeats = repeats
        self._downloads: dict[str, io.FileIO] = {}
        self._objects: dict[str, ObjectInfo] = {}
        self._access: S3Access | None = None
        self._reading: tuple[int, io.FileIO | int] | None = None
        self._outputs: list[re.Pattern[str]] = []
        self._standard_input_bytes: int | None = None
        self._restored = False
        self._gone: set[str] = set()
        """The files that the run began with and that a resume no longer finds."""

    @cached_property
    def paths(self) -> list[str]:
        """Globs are expanded once, so that files which the run writes are not read."""
        paths = [path for pattern in self.patterns for path in self._matching(pattern)]
        return paths if self._repeats else list(dict.fromkeys(paths))

    def _matching(self, pattern: str) -> list[str]:
        if not is_object(pattern):
            return expand([pattern])
        try:
            found = self._store(pattern).matching(pattern)
        except OSError as error:
            failure = NothingMatches if isinstance(error, FileNotFoundError) else UsageError
            raise failure(f"cannot read {pattern}: {reason(error)}") from None
        if not found:
            raise NothingMatches(f"no object matches {pattern}")
        self._objects |= found
        return list(found)

    def present(self) -> dict[str, tuple[int, str]]:
        """Looks anew, and gives the size and the version of each file that matches now."""
        found, self._objects = {}, {}
        for pattern in self.patterns:
            with suppress(NothingMatches):
                for path in self._matching(pattern):
                    if info := self._objects.get(path):
                        found[path] = info.size, info.version
                    elif status := status_of_plain_file(path):
                        found[path] = status.st_size, str(status.st_mtime_ns)
        return found

    def only(self, path: str) -> FileSource:
        """A source for one of the files that are `present`."""
        one = copy(self)
        one.paths = [path]
        return one

    def _store(self, url: str) -> ObjectStore:
        from fanfold.connectors.files.objects import store_for

        return store_for(url, self._access)

    def _reader(self, session: Session, url: str, offset: int, stopped: Callable[[], bool]) -> ObjectReader:
        from fanfold.connectors.files.objects import ObjectReader

        return ObjectReader(session, self._store(url), url, self._objects[url], offset, stopped)

    @property
    def resumable(self) -> bool:  # type: ignore[override]
        return all(path in self._objects or path in self._gone or is_plain_file(path) for path in self.paths)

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
            index, offset = self.read_up_to()
            return min(1, (sum(sizes[:index]) + (sizes[index] if offset is None else offset)) / max(sum(sizes), 1))
        except (OSError, ValueError):  # It was deleted or closed just now.
            return None

    def read_up_to(self) -> tuple[int, int | None]:
        """The index of the file that is being read, and how many of its stored bytes have been: None for all."""
        index, file = self._reading or (0, 0)
        return index, file if isinstance(file, int) else None if file.closed else file.tell()

    def note_read(self, index: int, offset: int) -> None:
        """Other processes, or a scanner that opens the file itself, have read this far."""
        self._reading = index, offset

    def expect_outputs(self, templates: Iterable[PathTemplate]) -> None:
        """A file that one of these computed paths can name is read only as far as it went when the run began."""
        self._outputs = list(map(pattern_of, templates))

    @cached_property
    def _marks(self) -> list[InputMark]:
        return list(map(self._mark, self.paths))

    def _mark(self, path: str) -> InputMark:
        if found := self._objects.get(path):
            return InputMark(as_recorded_path(path), found.size, found.version)
        if is_plain_file(path):
            return mark_file(path, may_be_written=fits_any(path, self._outputs))
        return InputMark(as_recorded_path(_name(path)))

    def snapshot(self) -> Any:
        """Gives plain data that says which files it reads, and how they were when the run began."""
        return to_builtins(self._marks)

    def restore(self, snapshot: Any) -> None:
        """Makes it read the files of the snapshot and no others. Raises UsageError if one has changed.

        A file that the run itself may have deleted or written to is judged only when its turn comes.
        """
        present: dict[str, str] = {}
        for pattern in self.patterns:
            with suppress(NothingMatches):
                present |= {as_recorded_path(path): path for path in self._matching(pattern)}
        self._marks = convert(snapshot, list[InputMark])
        self.paths = [present.get(mark.path, mark.path) for mark in self._marks]
        there = {path for path in present.values() if path in self._objects or is_plain_file(path)}
        self._gone, self._restored = set(self.paths) - there, True
        for path, mark in zip(self.paths, self._marks, strict=True):
            if not self.deletes and (path in self._gone or (mark.tail is None and not self._is_unchanged(path, mark))):
                raise changed_input(path)
        if new := sorted(path for path in there.difference(self.paths) if not fits_any(path, self._outputs)):
            log("info", f"{len(new):,} files, such as {new[0]}, were not there when the run began, and are not read")

    def _is_unchanged(self, path: str, mark: InputMark) -> bool:
        now = self._mark(path)
        return (now.size, now.version) == (mark.size, mark.version)

    def check_name(self) -> None:
        for path in self.paths:
            self._scanner.check(_name(path))

    def check(self) -> None:
        self.check_name()
        for path in (path for path in self.paths if path not in self._objects and path not in self._gone):
            try:
                if is_url(path):
                    self._downloads[path] = self._downloads.get(path) or open_path(path, "rb")
                elif is_plain_file(path) or os.path.isdir(path) or not os.path.exists(path):  # A pipe opens only once.
                    open_path(path, "rb").close()
            except (OSError, ValueError) as error:
                glob = os.path.join(path, "**", f"*{suffix_of(os.path.normpath(path))}")
                hint = f"; name its files with a glob such as '{glob}'" if os.path.isdir(path) else ""
                raise UsageError(f"cannot read {_name(path)}: {reason(error)}{hint}") from None
        if self._outputs:  # How far each file goes must be known before anything is written.
            self._standard_input_bytes = bytes_left_in_standard_input()
            self.snapshot()

    async def run(self, feed: Feed, cursor: Any) -> None:
        first, offset, line, *undeleted = cursor or (0, 0, 1)
        if self.deletes:
            feed.session.fsyncs.watch()
        if undeleted:
            await self._delete(feed.session, self.paths[first - 1], undeleted[0])
        if self.deletes and self._restored and first < len(self.paths) and not self._may_carry_on_in(first):
            raise changed_input(self.paths[first])
        for index, path in enumerate(self.paths[first:], first):
            try:
                if self.deletes:
                    await self._consume(feed, index, path, resumed=cursor is not None and index == first)
                else:
                    await self._read(feed, index, path, offset, line)
            except (MemoryError, OSError) as error:
                raise Abort(f"{_name(path)}: {reason(error)}") from None
            offset, line = 0, 1

    async def _read(self, feed: Feed, index: int, path: str, offset: int, line: int) -> None:
        over: list[bool] = []
        blocks = self._blocks(feed, index, path, offset, line, lambda: feed.session.stopping or bool(over))
        try:
            while block := await aside(next, blocks, None):
                await feed.push(block)
        finally:
            over.append(True)  # Frees a thread that still waits for a pipe.

    async def _consume(self, feed: Feed, index: int, path: str, *, resumed: bool) -> None:
        """Reads a file, and deletes it unless it has changed or a failure needs it."""
        if path in self._gone:
            log("warning", f"{path} has gone since the run began, and is not read")
            return
        await feed.drain()
        version, watch = self._version_to_be_read(index), FailureWatch(feed.session, resumed=resumed)
        await self._read(feed, index, path, 0, 1)
        await feed.drain()
        if version is not None and (needed := watch.why_needed()):
            log("warning", f"{path} is kept: {needed}")
            version = None
        await aside(feed.session.fsyncs.sync)
        committed: list[Receipt] = []
        cursor = [index + 1, 0, 1] if version is None else [index + 1, 0, 1, version]
        await feed.push(Records([], cursor=cursor, acknowledge=committed.append))
        await feed.drain()
        if version is not None and committed:
            await self._delete(feed.session, path, version)

    def _may_carry_on_in(self, index: int) -> bool:
        """The journal may hold this file's records or their calls, and knows them only by their positions."""
        path, mark = self.paths[index], self._marks[index]
        return path not in self._gone and (mark.tail is not None or self._is_unchanged(path, mark))

    def _version_to_be_read(self, index: int) -> str | None:
        """Gives None for what cannot be deleted: a pipe, or a file of which only the start will be read."""
        path = self.paths[index]
        if found := self._objects.get(path):
            return found.version
        version = exact_version(path) if is_plain_file(path) else None
        if version is not None and self._limit(index) not in (None, os.path.getsize(path)):
            log("warning", f"{path} is kept: it has grown since the run began")
            return None
        return version

    async def _delete(self, session: Session, path: str, version: str) -> None:
        try:
            now = await aside(self._delete_version, session, path, version)
        except OSError as error:
            raise Abort(f"cannot delete {path}: {reason(error)}") from None
        if now not in (None, version):
            log("warning", f"{path} is kept: it has changed since it was read")

    def _delete_version(self, session: Session, path: str, version: str) -> str | None:
        """Gives the version that was there, which is deleted only if it is the one named."""
        if path in self._gone:
            return None
        if path not in self._objects:
            if (now := exact_version(path)) == version:
                os.remove(path)
            return now
        from fanfold.connectors.files.objects import through_outage

        store = self._store(path)
        return through_outage(session, store, lambda: store.delete(path, version))

    def _limit(self, index: int) -> int | None:
        """Gives how many bytes of the file are not the run's own output, or None if that is all of them."""
        if not self._outputs:
            return None
        if self.paths[index] == STANDARD_STREAM:
            return self._standard_input_bytes
        mark = self._marks[index]
        if mark.tail is not None and not has_only_grown(mark):
            raise OSError("it was replaced before it was read, and the run's output can have that path")
        return None if mark.tail is None else mark.size

    def _blocks(
        self, feed: Feed, index: int, path: str, offset: int, line: int, stopped: Callable[[], bool]
    ) -> Iterator[Records]:
        def reopen(offset: int) -> ByteChunks:
            if path in self._objects:
                return self._reader(feed.session, path, offset, stopped).chunks()
            file = self._downloads.pop(path) if path in self._downloads else open_path(path, "rb")
            self._reading = index, file
            chunks = read_chunks(file, stopped, offset)
            return chunks if limit is None else first_bytes(chunks, limit - offset)

        def note_share(share: float) -> None:
            self.note_read(index, int(share * (size or 0)))

        try:
            limit = self._limit(index)
            size, modified = self._size_and_time(path)
            charset = getattr(self._downloads.get(path), "charset", None)
            source = ByteInput(_name(path), reopen(offset), offset, line, feed.streamed_paths, charset=charset)
            source = replace(source, get_specialiser=getattr(feed, "specialiser", None))
            if size is not None:
                source = replace(source, reopen=reopen, size=limit or size, note_share=note_share, divider=self.divider)
            metadata = self._metadata(path, modified) if self._metadata else {}
            start: tuple[int, int] | None = (offset, line)
            for block in self._scanner.scan(source):
                position, start = start or (None if self.deletes else block.cursor), None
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


def changed_input(path: str) -> UsageError:
    name = path if is_object(path) else os.path.abspath(path)
    hint = "put it back as it was, or start a new run"
    return UsageError(f"the input {name} has changed or gone since the run began, so it cannot be resumed; {hint}")


class ValuesSource(Source):
    """A source of the bodies that a Python caller passes in."""

    resumable = True

    def __init__(self, values: Sequence[Any]) -> None:
        self._values, self._taken = values, 0

    def share_read(self) -> float:
        return min(1, self._taken / max(len(self._values), 1))

    async def run(self, feed: Feed, cursor: Any) -> None:
        for start in range(cursor or 0, len(self._values), _VALUES_IN_A_BLOCK):
            self._taken = start + _VALUES_IN_A_BLOCK
            await feed.push(Records(list(self._values[start : start + _VALUES_IN_A_BLOCK]), cursor=start))

"""Keeps the files that a run appends to in step with its journal.

A file's position is its length, with a checksum of its end. A checkpoint pairs the positions with the input's cursor,
and a resume cuts off what was written after it. Each write is announced in a log beside the journal first, so that a
resume can tell the run's own bytes from another writer's, which it never cuts.
"""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from typing import Any
from zlib import crc32

import msgspec
from msgspec import Struct

from fanfold.base.errors import UsageError
from fanfold.runtime.session import Session
from fanfold.runtime.state import State

STATE_NAME = "output files"
WRITE_LOG = "-writes"
"""Follows a run's path in the name of its log of writes."""
RENAME = "rename"
_CHECKED_BYTES = 256
_SECTOR_BYTES = 512
"""A kill or a full disk can cut a write short, at a multiple of this in the file."""


class Position(Struct, array_like=True, frozen=True):
    """Says how far an output file has been written. The order of its fields is part of the stored format."""

    length: int
    tail_size: int = 0
    tail_checksum: int = 0
    modified: int | None = None
    """The file's time of modification, in nanoseconds."""
    rewrites: int = 0
    details: Any = None
    """What the file's encoding must know to carry on, such as a table's columns."""
    own_until: int | None = None
    """If there is no log of writes: the latest time of modification at which what follows is the run's own."""


ByteRange = tuple[int, int, int]
"""The start, end and checksum of a result in its file."""


class _Write(Struct, array_like=True, frozen=True):
    path: str
    rewrites: int
    start: int
    size: int
    head_checksum: int
    torn_checksum: int | None = None
    """Of as much of its head as lies in the sector where it starts."""


class OutputPositions(State):
    """The journalled state of a run's output files.

    Its entries are `file PATH`, `result PATH NAME` for results that a retry may replace, and RENAME.
    """

    is_checkpointed = True

    def __init__(self, session: Session) -> None:
        self._recorder = session.recorder
        self._entries: dict[str, Any] = {}
        self._unchecked: dict[str, dict[str, Any]] = defaultdict(dict)
        """The changes since the last checkpoint, by path."""
        self._ready: dict[str, Any] = {}
        self._log: int | None = None
        self._is_logged = False

    def of(self, path: str) -> Position | None:
        found: Position | None = self._entries.get(f"file {path}")
        return found

    def paths(self) -> list[str]:
        return [key.removeprefix("file ") for key in self._entries if key.startswith("file ")]

    def move(self, path: str, position: Position | None) -> None:
        self._set(path, f"file {path}", position)

    def results_in(self, path: str) -> dict[str, list[ByteRange]]:
        prefix = f"result {path}\0"
        return {key.removeprefix(prefix): ranges for key, ranges in self._entries.items() if key.startswith(prefix)}

    def versions_of(self, path: str, name: str) -> list[ByteRange]:
        """Where a result was first written, and then each that is to replace it."""
        found: list[ByteRange] = self._entries.get(f"result {path}\0{name}", [])
        return found

    def note_result(self, path: str, name: str, versions: list[ByteRange]) -> None:
        self._set(path, f"result {path}\0{name}", versions)

    def is_checked(self, path: str) -> bool:
        """Whether all of the file belongs to items that the next commit holds."""
        return path not in self._unchecked

    def announce(self, path: str, rewrites: int, start: int, data: bytes | memoryview) -> None:
        """Called before each write."""
        if self.recorded and self._recorder.replayable and self._recorder.prefix is not None:
            if self._log is None:
                self._log = os.open(self._recorder.prefix + WRITE_LOG, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
            head = data[:_CHECKED_BYTES]
            write = _Write(path, rewrites, start, len(data), crc32(head), crc32(head[: -start % _SECTOR_BYTES]))
            os.write(self._log, _encode([_as_stored(write.path), *msgspec.structs.astuple(write)[1:]]) + b"\n")
            self._is_logged = True

    def replace_file(self, path: str, temporary: str, target: str) -> None:
        """Swaps in the temporary file, which the positions describe by now. After any crash, the two still agree."""
        self._set(path, RENAME, [temporary, target])
        self.checkpoint(path)
        self._recorder.commit(durable=True)
        os.replace(temporary, target)
        self._set(path, RENAME, None)
        self.checkpoint(path)

    def _set(self, path: str, key: str, value: Any) -> None:
        if value is None:
            self._entries.pop(key, None)
        else:
            self._entries[key] = value
        if self.recorded:
            self._unchecked[path][key] = value

    async def aclose(self) -> None:
        if self._log is not None:
            os.close(self._log)
        self._log = None

    # As the journal sees it.

    def __len__(self) -> int:
        return len(self._entries)

    def checkpoint(self, path: str | None = None) -> None:
        for each in list(self._unchecked) if path is None else [path]:
            self._ready |= self._unchecked.pop(each, {})

    def changes(self) -> dict[Any, Any]:
        ready, self._ready = self._ready, {}
        return ready

    def committed(self) -> None:
        if self._is_logged and not (self._unchecked or self._ready) and self._recorder.prefix is not None:
            with suppress(OSError):
                os.truncate(self._recorder.prefix + WRITE_LOG, 0)
            self._is_logged = False

    def restore(self, entries: dict[Any, Any]) -> None:
        self._entries = {key: Position(*value) if key.startswith("file ") else value for key, value in entries.items()}

    # After a stop.

    def recover(self, *, may_have_grown: bool, may_have_changed: bool = False) -> None:
        """Cuts off what the run wrote after its last commit, once it is certain that nothing else would be lost.

        If the files `may_have_changed`, as when they are rotated, one that has is taken as it is.
        """
        self.finish_rename()
        writes: dict[str, list[_Write]] = defaultdict(list)
        for write in self._logged_writes():
            last = self.of(write.path) or Position(0)
            if write.rewrites == last.rewrites and write.start >= last.length:
                writes[write.path].append(write)
        paths = dict.fromkeys([*self.paths(), *writes])
        cuts: dict[str, int | None] = {}
        for path in paths:
            try:
                cuts[path] = _own_end(path, self.of(path), writes[path], may_have_grown=may_have_grown)
            except UsageError:
                if not may_have_changed:
                    raise
                self._adopt(path)
        for path, length in cuts.items():
            if length is not None:
                os.truncate(path, length)
            if (position := self.of(path)) is not None:
                self.move(path, msgspec.structs.replace(position, modified=None, own_until=None))
        self.checkpoint()
        self._is_logged = True

    def adopt_files(self) -> None:
        """Takes the files as they are now. A server's may have been rotated, and its lines are all final."""
        self.finish_rename()
        retried = {write.path for write in self._logged_writes()}
        for path in (path for path in self.paths() if path not in retried):
            self._adopt(path)

    def _adopt(self, path: str) -> None:
        was, size = self.of(path) or Position(0), os.path.getsize(path) if os.path.isfile(path) else 0
        self.move(path, Position(size, rewrites=was.rewrites, details=was.details if size >= was.length else None))

    def forget(self, path: str) -> None:
        self.move(path, None)
        self.checkpoint(path)

    def finish_rename(self) -> None:
        if (rename := self._entries.get(RENAME)) is not None:
            with suppress(FileNotFoundError):
                os.replace(*rename)
            self._set(rename[1], RENAME, None)
            self.checkpoint()

    def _logged_writes(self) -> Iterator[_Write]:
        with suppress(FileNotFoundError), open(f"{self._recorder.prefix}{WRITE_LOG}", "rb") as log:
            for line in log:
                with suppress(msgspec.DecodeError):  # A crash has cut it short, so its write never began.
                    write = msgspec.json.decode(line, type=_Write)
                    yield msgspec.structs.replace(write, path=os.fsdecode(write.path.encode("latin-1")))


_encode = msgspec.json.Encoder().encode


def _as_stored(path: str) -> str:
    """A file's name need not be valid UTF-8."""
    return os.fsencode(path).decode("latin-1")


def positions_in(session: Session) -> OutputPositions:
    return session.resource(OutputPositions, lambda: session.recorder.attach(STATE_NAME, OutputPositions(session)))


def after(position: Position, data: bytes | memoryview, status: os.stat_result, details: Any) -> Position:
    """The position of a file whose last bytes these are."""
    tail = data[-_CHECKED_BYTES:]
    return Position(status.st_size, len(tail), crc32(tail), status.st_mtime_ns, position.rewrites, details)


def checksum(path: str, start: int, end: int) -> int:
    with open(path, "rb") as file:
        file.seek(start)
        return crc32(file.read(end - start))


def _own_end(path: str, position: Position | None, writes: list[_Write], *, may_have_grown: bool) -> int | None:
    """The length to cut a file back to, if any. Raises UsageError if it is not as the run left it."""
    try:
        status = os.stat(path)
    except FileNotFoundError:
        if position is not None and position.length:
            raise UsageError(f"the output {path} is gone, with the results that the run had written") from None
        return None
    changed = UsageError(f"the output {path} has changed since the run stopped")
    if position is not None and not _is_intact(path, position, status, is_untouched=not writes):
        raise changed
    start = writes[0].start if writes else position.length if position else status.st_size
    if status.st_size <= start:
        return None
    if position is not None and status.st_mtime_ns <= (position.own_until or 0):
        return start
    own = _own_bytes(path, writes, status.st_size)
    if start + own == status.st_size:
        return start
    if may_have_grown and not own:
        return None
    raise UsageError(f"{changed}: what follows byte {start + own:,} is not the run's own; move it to another file")


def _is_intact(path: str, position: Position, status: os.stat_result, *, is_untouched: bool) -> bool:
    if status.st_size < position.length:
        return False
    if is_untouched and status.st_size == position.length and position.modified not in (None, status.st_mtime_ns):
        return False
    return checksum(path, position.length - position.tail_size, position.length) == position.tail_checksum


def _own_bytes(path: str, writes: list[_Write], size: int) -> int:
    """How many bytes from the first of these writes on are theirs. The last may have been cut short."""
    start = end = writes[0].start if writes else 0
    for write in writes:
        if write.start < end:  # An earlier resume has cut the file back.
            end = write.start
        head_end = end + min(write.size, _CHECKED_BYTES)
        expected = write.torn_checksum if size < head_end else write.head_checksum
        if write.start == end and checksum(path, end, head_end) == expected:
            end = min(end + write.size, size)
    return end - start

"""Appends to an output file. Every file sink writes through this, so that the journal knows the file's position."""

from __future__ import annotations

import io
import os
import stat
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Any
from zlib import crc32

from msgspec.structs import replace

from fanfold.base.errors import Abort, UsageError
from fanfold.connectors.files.opening import STANDARD_STREAM
from fanfold.connectors.files.positions import ByteRange, Position, after, checksum, positions_in
from fanfold.connectors.files.writing import draft_of, open_output, write_all
from fanfold.runtime.log import log
from fanfold.runtime.session import Session

Transcode = Callable[[Iterator[bytes], bool], Iterable[bytes]]
"""Is given the bytes of whole results and whether they began the file, and gives what is to stand for them."""


class AppendedFile:
    """An output file that is written without a buffer, so that it ends on a whole result. Its methods raise OSError."""

    def __init__(self, session: Session, path: str, *, exclusive: bool = False, keeps_position: bool = True) -> None:
        """No other run may write to one that is `exclusive`. A server keeps no positions of its countless files."""
        self.is_shared = session.recorder.is_beside and (session.recorder.has_own_output or not exclusive)
        """The run's server or consumer is writing to it too, so it is only ever added to."""
        self._keeps_position, exclusive = keeps_position and not self.is_shared, exclusive and not self.is_shared
        self.path, self._session, self._exclusive = path, session, exclusive
        self._key, self._positions = os.path.abspath(path), positions_in(session)
        self._open()

    def _open(self) -> None:
        self._file = open_output(self.path, "ab")
        self._identity = status = os.fstat(self._file.fileno())
        self.is_plain = stat.S_ISREG(status.st_mode) and self.path != STANDARD_STREAM
        self._synced_as = "/dev/stdout" if self.path == STANDARD_STREAM else self.path
        self._is_new = True
        if self._exclusive and self.is_plain and not _lock(self._file):
            self._file.close()
            raise UsageError(f"another run is writing {self.path}")

    @property
    def position(self) -> Position | None:
        return self._positions.of(self._key) if self.is_plain else None

    @property
    def size(self) -> int:
        return os.fstat(self._file.fileno()).st_size if self.is_plain else 0

    def empty(self) -> None:
        if self.is_plain and not self.is_shared:
            self._file.truncate(0)
            self._positions.move(self._key, Position(0))

    def append(self, data: bytes | memoryview, details: Any = None) -> int:
        """Gives the offset at which the data starts."""
        start = 0
        if self.is_plain and self._keeps_position:
            start, position = self.check(), self.position or Position(0)
            self._positions.announce(self._key, position.rewrites, start, data)
            write_all(self._file, data)
            self._positions.move(self._key, after(position, data, os.fstat(self._file.fileno()), details))
        else:
            write_all(self._file, data)
        if stat.S_ISREG(self._identity.st_mode):
            self._session.fsyncs.note(self._synced_as, is_new=self._is_new and self.is_plain)
            self._is_new = False
        return start

    def check(self) -> int:
        """Gives the file's size. If it is no longer the file that was written, only a run that never ends goes on."""
        position = self.position
        with suppress(FileNotFoundError):
            status = os.stat(self.path)
            if os.path.samestat(status, self._identity) and status.st_size >= (position.length if position else 0):
                return status.st_size
        if self._session.finite:
            raise Abort(f"the output {self.path} was removed or cut short, with the results that the run had written")
        self.close()
        self._positions.move(self._key, None)
        self._open()
        return self.size

    def checkpoint(self) -> None:
        """What has been written belongs to a call that the next commit holds."""
        self._positions.checkpoint(self._key)

    def name_result(self, name: str, start: int, data: bytes | memoryview) -> None:
        """Notes where a result is. If one had that name before, `rewrite` puts this one in its place."""
        if self.is_plain:
            versions = self._positions.versions_of(self._key, name)
            if versions and checksum(self.path, *versions[0][:2]) != versions[0][2]:
                log("warning", f"a result has moved in {self.path}, so the one that replaces it is added at the end")
                versions = []
            self._positions.note_result(self._key, name, [*versions, (start, start + len(data), crc32(data))])

    @property
    def has_replacements(self) -> bool:
        return self.is_plain and any(len(found) > 1 for found in self._positions.results_in(self._key).values())

    @property
    def can_rewrite(self) -> bool:
        return self.is_plain and not self.is_shared and self._positions.is_checked(self._key)

    def rewrite(self, head: bytes, convert: Transcode, details: Any) -> None:
        """Writes the file again, with each replacement in the place of its result, and swaps it in atomically."""
        results, path = self._positions.results_in(self._key), os.path.realpath(self.path)
        results = {name: found for name, found in results.items() if checksum(path, *found[0][:2]) == found[0][2]}
        temporary = draft_of(path)
        with open(path, "rb") as old, open(temporary, "w+b") as new:
            new.write(head)
            moved = {}
            for name, start, end in _pieces(results, self.check()):
                first = new.tell()
                new.writelines(convert(_read(old, start, end), start == 0))
                moved[name] = first, new.tell()
            new.flush()
            os.fsync(new.fileno())
            os.chmod(temporary, os.stat(path).st_mode)
            tail = b"".join(_read(new, max(new.tell() - 256, 0), new.tell()))
        position = self.position or Position(0)
        self._positions.move(
            self._key, after(replace(position, rewrites=position.rewrites + 1), tail, os.stat(temporary), details)
        )
        for name in results:
            self._positions.note_result(self._key, name, [(*moved[name], checksum(temporary, *moved[name]))])
        self._positions.replace_file(self._key, temporary, path)
        self.close()
        self._open()

    def close(self) -> None:
        self._file.close()


def _pieces(results: dict[str, list[ByteRange]], size: int) -> Iterator[tuple[str | None, int, int]]:
    """The ranges of the old file that make up the new one, each with its name if it is a named result."""
    cuts = [(*version[:2], name, at == 0) for name, found in results.items() for at, version in enumerate(found)]
    reached = 0
    for start, end, name, is_first in sorted(cuts):
        if start > reached:
            yield None, reached, start
        if is_first:
            yield name, *results[name][-1][:2]
        reached = end
    if size > reached:
        yield None, reached, size


def _read(file: io.BufferedIOBase, start: int, end: int) -> Iterator[bytes]:
    file.seek(start)
    while start < end and (data := file.read(min(end - start, 1 << 20))):
        start += len(data)
        yield data


def _lock(file: io.FileIO) -> bool:
    """Has the file until it is closed. It waits a moment, for the workers of a run that was killed."""
    with suppress(ImportError, OSError):  # Not every system has such locks.
        import fcntl

        for _ in range(20):
            with suppress(BlockingIOError):
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                return True
            time.sleep(0.1)
        return False
    return True

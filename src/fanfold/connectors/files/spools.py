"""Keeps the rows of a Parquet file or a workbook on disk, in step with the journal, until the file can be written."""

from __future__ import annotations

import os
import pickle
from collections.abc import Iterator
from contextlib import closing, suppress
from typing import IO, Any

import msgspec

from fanfold.connectors.files.appending import AppendedFile
from fanfold.connectors.files.positions import positions_in
from fanfold.formats.tables import ColumnBlock
from fanfold.runtime.session import Session

_LENGTH_BYTES = 8
_JOINED_BYTES = 128 * 1024
"""Small blocks are joined up to this size, since each costs its writer a call for each column."""

Piece = tuple[str | None, ColumnBlock]
"""Some rows, with the name of their result if a retry may replace it."""


class Spool:
    """A file of compressed blocks that are encrypted as the journal is. Its methods raise OSError.

    It is opened for each write, so a run can have any number of them.
    """

    def __init__(self, session: Session, path: str, details: Any) -> None:
        """`details` are stored with its position, for whoever finds it after a stop."""
        self.path, self._session, self._details = path, session, details
        self._positions, self._cipher = positions_in(session), session.recorder.cipher
        self.latest: dict[str, int] = {}
        """The offset of the last version of each named result."""
        position = self._positions.of(path)
        self.size = position.length if position else 0
        if os.path.exists(path) and os.path.getsize(path) > self.size:  # No commit holds what follows.
            os.truncate(path, self.size)

    def append(self, block: ColumnBlock, name: str | None) -> None:
        from lz4 import block as lz4

        frame = self._cipher.seal(lz4.compress(pickle.dumps((name, block), pickle.HIGHEST_PROTOCOL)))
        with closing(AppendedFile(self._session, self.path)) as file:
            offset = file.append(len(frame).to_bytes(_LENGTH_BYTES) + frame, self._details)
        self.size = offset + _LENGTH_BYTES + len(frame)
        if name is not None:
            self.latest[name] = offset

    def pieces(self) -> Iterator[Piece]:
        held: list[ColumnBlock] = []
        held_bytes = 0
        for offset, content in self._frames():
            name, block = pickle.loads(content)
            is_plain = name is None and block.schema is None
            if held and (not is_plain or held_bytes > _JOINED_BYTES):
                yield None, ColumnBlock.joined(held)
                held, held_bytes = [], 0
            if is_plain:
                held_bytes += len(content)
                held.append(block)
                continue
            if name is not None:
                self.latest[name] = max(offset, self.latest.get(name, 0))
            yield name, block
        if held:
            yield None, ColumnBlock.joined(held)

    def last_version(self, name: str) -> ColumnBlock:
        with open(self.path, "rb") as file:
            file.seek(self.latest[name])
            block: ColumnBlock = pickle.loads(self._read(file))[1]
        return block

    def _frames(self) -> Iterator[tuple[int, bytes]]:
        if self.size:
            with open(self.path, "rb") as file:
                while (offset := file.tell()) < self.size:
                    yield offset, self._read(file)

    def _read(self, file: IO[bytes]) -> bytes:
        from lz4 import block as lz4

        frame = file.read(min(int.from_bytes(file.read(_LENGTH_BYTES)), self.size))
        try:
            content: bytes = lz4.decompress(self._cipher.unseal(frame))
        except (msgspec.DecodeError, lz4.LZ4BlockError):
            raise OSError(f"the rows that wait in {self.path} are damaged") from None
        return content

    def forget(self) -> None:
        """The next commit says that it holds nothing."""
        self._positions.forget(self.path)
        self.size, self.latest = 0, {}

    def remove(self) -> None:
        with suppress(OSError):
            os.remove(self.path)

"""The sink for a file or standard output, whatever its encoding and its compression."""

from __future__ import annotations

import os
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any

from fanfold.base.errors import Abort
from fanfold.connectors.files.appending import AppendedFile
from fanfold.connectors.files.encodings import LINES, BodyEncoder, Codec, Refusals, encode_each
from fanfold.connectors.files.formats import as_named, is_table_file
from fanfold.connectors.files.opening import STANDARD_STREAM, ByteInput, open_path, read_chunks
from fanfold.connectors.files.table_files import TableFile, refusing, table_files
from fanfold.connectors.files.writing import replace_file, write_error, writing
from fanfold.formats.compression import compress
from fanfold.formats.json import BodyFormat, KeyOrder
from fanfold.runtime.meters import OutputMeter
from fanfold.runtime.ports import BodySink
from fanfold.runtime.session import Session

_REWRITE_SHARE = 0.1
"""Of a run's time, at most so much goes into writing a file again for a wider header before the run ends."""


class FileSink(BodySink):
    """Writes to a file, which is created with its folders."""

    def __init__(
        self, path: str, encoding: BodyEncoder, *, compression: str | None = None, replaces: bool = False
    ) -> None:
        """With `compression`, each write is a member of its own, so that the file can be cut between writes.

        If it `replaces` the file, that happens only once the input has proved readable. Otherwise it appends.
        """
        self.path, self.encoding, self._compression, self._replaces = path, encoding, compression, replaces
        self.session: Session | None = None
        self.meter: OutputMeter | None = None
        self._file: AppendedFile | None = None
        self._begun = False
        self._next_rewrite = 0.0

    def files(self) -> Sequence[str]:
        return () if self.path == STANDARD_STREAM else (self.path,)

    @property
    def only_appends(self) -> bool:
        """Writing is `encode`, which depends on nothing that came before, and then `write_encoded`."""
        return not (self._replaces_each_time or self.encoding.has_header)

    @property
    def key_order(self) -> KeyOrder | None:
        return self.encoding.bodies.key_order if self.only_appends and type(self.encoding) is BodyEncoder else None

    @property
    def _replaces_each_time(self) -> bool:
        return self.encoding.codec.replace and self.path != STANDARD_STREAM

    async def open(self, session: Session) -> None:
        self.session = session
        if not self._replaces_each_time:
            with writing(self.path):
                self._opened()

    def begin(self) -> None:
        if self._begun or self._replaces_each_time:
            return
        self._begun = True
        with writing(self.path):
            file = self._opened()
            if self._replaces and file.position is None:
                file.empty()
            if not file.size:
                self._append(self._packed(b"") if file.is_plain else b"")  # An empty file is not valid gzip.
            elif self.encoding.has_header:
                content = read_chunks(open_path(self.path, "rb"), lambda: False)
                self.encoding.carry_on(file.position and file.position.details, self._unpacked(content))
            elif (
                self.encoding.codec == LINES
                and not self._compression
                and not file.is_shared
                and _ends_in_mid_line(self.path)
            ):
                self._append(b"\n")  # Or the next record would be lost in what a crash left of one.

    def write_bodies(self, bodies: list[Any]) -> Refusals:
        if self.meter is None:
            return self._write(bodies, None)
        began, refused = time.perf_counter_ns(), self._write(bodies, None)
        self.note_written(began, len(bodies), refused)
        return refused

    def note_written(self, began: int, count: int, refused: Refusals) -> None:
        if self.meter is not None:
            self.meter.note_write(began, 1, count - len(refused), len(refused))

    def write_replaceable(self, body: Any, name: str) -> Refusals:
        return self._write([body], name)

    def _write(self, bodies: list[Any], name: str | None) -> Refusals:
        if self._replaces_each_time:
            return self._replace(bodies)
        self.begin()
        is_first = self.encoding.has_header and not self.encoding.details
        data, refused = self.encode(bodies)
        if self.encoding.header_is_stale:
            self._update_header(is_first=is_first)
        self.write_encoded(data, {} if name is None or refused else {name: (0, len(data))})
        return refused

    def encode(self, bodies: list[Any]) -> tuple[bytes, Refusals]:
        data, refused = self.encoding.encode(bodies)
        return self._packed(data), refused

    def write_encoded(self, data: bytes | memoryview, named: dict[str, tuple[int, int]]) -> None:
        """`named` says where in the data each result is that a retry may replace."""
        self.begin()
        try:  # A server comes here for every request, and `writing` would add a microsecond.
            offset = self._append(data)
            for name, (start, end) in named.items():
                self._opened().name_result(name, offset + start, data[start:end])
        except OSError as error:
            raise write_error(self.path, error) from None

    async def aclose(self) -> None:
        file, self._begun = self._file, False
        if file is None:
            return
        with writing(self.path):
            try:
                if file.is_plain and self.session is not None and self.session.finite:
                    file.check()
                if file.can_rewrite and (self.encoding.header_is_stale or file.has_replacements):
                    self._rewrite()
            finally:
                self._file = None
                file.close()

    def _opened(self) -> AppendedFile:
        if self._file is None:
            assert self.session is not None
            self._file = AppendedFile(self.session, self.path, exclusive=self._replaces)
        return self._file

    def _append(self, data: bytes | memoryview) -> int:
        return self._opened().append(data, self.encoding.details) if data else 0

    def _replace(self, bodies: list[Any]) -> Refusals:
        parts, refused = encode_each(bodies, lambda body: as_named(self.path, self.encoding.frame(body)))
        if parts:
            with writing(self.path):
                replace_file(self.path, parts[-1:])
            assert self.session is not None
            self.session.fsyncs.note(self.path, is_new=True)
        return refused

    def _update_header(self, *, is_first: bool) -> None:
        """A file that is not written again now has rows that are longer than its header until it is."""
        file = self._opened()
        with writing(self.path):
            if file.is_shared:
                raise Abort(f"cannot add a column to {self.path} while its run is writing it; give --output")
            if is_first:
                self._append(self._packed(self.encoding.header()))
            elif not file.is_plain:
                raise Abort(f"cannot add a column to {self.path}, which is not a file")
            elif file.can_rewrite and (began := time.monotonic()) >= self._next_rewrite:
                self._rewrite()
                self._next_rewrite = began + (time.monotonic() - began) / _REWRITE_SHARE

    def _rewrite(self) -> None:
        def converted(content: Iterator[bytes], starts_file: bool) -> Iterable[bytes]:
            if not self.encoding.has_header:
                return content
            return map(self._packed, self.encoding.converted(self._unpacked(content), starts_file))

        header = self.encoding.header()
        self._opened().rewrite(header and self._packed(header), converted, self.encoding.details)

    def _packed(self, data: bytes) -> bytes:
        return compress(self._compression, data) if self._compression else data

    def _unpacked(self, content: Iterator[bytes]) -> Iterator[bytes]:
        return ByteInput(self.path, content).decompressed(self._compression).chunks if self._compression else content


class TableFileSink(FileSink):
    """Writes to a Parquet file or a workbook, which appears whole when the run ends or stops."""

    checks_values = True

    def __init__(self, path: str, bodies: BodyFormat, *, replaces: bool = False) -> None:
        super().__init__(path, BodyEncoder(bodies), replaces=replaces)

    @property
    def only_appends(self) -> bool:
        return False

    async def open(self, session: Session) -> None:
        self.session = session
        self._table()

    def begin(self) -> None:
        self._table().begin()

    def _write(self, bodies: list[Any], name: str | None) -> Refusals:
        return self._table().add(bodies, name)

    def check_body(self, body: Any) -> None:
        if self.session is not None and self.session.tally is not None:  # Only a job's own process has the file.
            self._table().check(body)

    def _table(self) -> TableFile:
        assert self.session is not None
        with refusing(self.path):
            return table_files(self.session).at(self.path, replaces=self._replaces)

    async def aclose(self) -> None:
        if self.session is not None:
            table_files(self.session).publish(self.path)


def _ends_in_mid_line(path: str) -> bool:
    with suppress(OSError), open_path(path, "rb") as file:
        file.seek(-1, os.SEEK_END)
        return file.read(1) != b"\n"
    return False


def file_sink(path: str, bodies: BodyFormat, codec: Codec = LINES) -> FileSink:
    """A flow's own output, which appends."""
    return TableFileSink(path, bodies) if takes_rows(path, codec) else FileSink(path, BodyEncoder(bodies, codec))


def appender(session: Session, path: str, bodies: BodyFormat, codec: Codec = LINES) -> FileSink:
    """The session's one sink for this file, for `BlockResult.append`. It opens the file when it first writes."""

    def make() -> FileSink:
        sink = file_sink(path, bodies, codec)
        sink.session = session
        return sink

    keep = session.resource if session.finite or not takes_rows(path, codec) else session.local
    return keep((FileSink, os.path.normpath(path), bodies, codec), make)


def takes_rows(path: str, codec: Codec) -> bool:
    """Where the name implies Parquet or a workbook, each line is a row of that."""
    return is_table_file(path) and codec == LINES

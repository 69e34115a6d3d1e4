"""What `--input` reads and `--output` writes: the format and the compression that a file's name implies."""

from __future__ import annotations

import codecs
import io
import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any

from fanfold.base.errors import ItemError, UsageError
from fanfold.connectors.files.opening import Chunks, Input, is_object, is_plain_file, is_url
from fanfold.connectors.files.scanners import JsonDocuments, Lines, Scanner
from fanfold.connectors.files.sinks import FileSink, open_output, writing
from fanfold.connectors.files.sources import FileSource
from fanfold.formats.compression import compress, split_suffix
from fanfold.formats.json import BodyFormat
from fanfold.runtime.ports import BodySink, Records

if TYPE_CHECKING:
    from fanfold.runtime.session import Session

INPUT_FORMATS = ("json", "jsonl", "csv", "tsv", "lines")
_FORMAT_OF_SUFFIX = {".jsonl": "jsonl", ".ndjson": "jsonl", ".csv": "csv", ".tsv": "tsv"}
_DELIMITERS = {"csv": ",", "tsv": "\t"}
_NOT_UTF8 = {
    b"\xff\xfe": "it is UTF-16; use --encoding utf-16",
    b"\xfe\xff": "it is UTF-16; use --encoding utf-16",
    b"PK\x03\x04": "it is a zip archive or a workbook; unpack it, or save the sheet as CSV",
}


def _format_of(path: str) -> str:
    return _FORMAT_OF_SUFFIX.get(os.path.splitext(split_suffix(path)[0])[1].lower(), "json")


def input_source(
    paths: Sequence[str], format: str | None, encoding: str | None, accept: Callable[[Any], Any]
) -> FileSource:
    """What `--input` reads, each file in its own format. `accept` makes a body of a line of text."""
    if format is not None and format not in INPUT_FORMATS:
        raise UsageError(f"unknown format `{format}`; use one of {', '.join(INPUT_FORMATS)}")
    try:
        "".encode(encoding or "utf-8")
    except (LookupError, ValueError):
        raise UsageError(f"unknown encoding `{encoding}`; common ones are utf-8, utf-16 and cp1252") from None
    return FileSource(paths, _ByName(format, encoding, accept), repeats=True)


class _ByName(Scanner, frozen=True):
    format: str | None
    encoding: str | None
    accept: Callable[[Any], Any]

    def scan(self, source: Input) -> Iterator[Records]:
        source = self._in_utf8(source.decompressed(split_suffix(source.name)[1]))
        format = self.format or _format_of(source.name)
        if format in _DELIMITERS:
            from fanfold.connectors.files.sheets import scan_sheet

            return scan_sheet(source, _DELIMITERS[format])
        if format == "lines":
            return Lines(convert=lambda line: self.accept(line.decode())).scan(source)
        return JsonDocuments(lines=format == "jsonl").scan(source)

    def _in_utf8(self, source: Input) -> Input:
        if self.encoding is not None and codecs.lookup(self.encoding).name != "utf-8":
            return source.through(partial(_recode, self.encoding))
        found, source = source.peek([] if source.offset else _NOT_UTF8)
        if found:
            raise ItemError(_NOT_UTF8[found], kind="input")
        return source


def _recode(encoding: str, chunks: Chunks) -> Chunks:
    try:
        yield from map(str.encode, codecs.iterdecode(chunks, encoding))
    except UnicodeError as error:
        raise ItemError(f"it is not {encoding}: {getattr(error, 'reason', error)}", kind="input") from None


class OutputFile(FileSink):
    """Replaces a file. If its name asks for compression, each block is a member, so it can be cut between blocks."""

    def __init__(self, path: str, bodies: BodyFormat) -> None:
        super().__init__(path, bodies)
        self._algorithm = split_suffix(path)[1]

    async def open(self, session: Session) -> None:
        self.within(session)._close()
        with writing(self.path):
            self._open(emptied=not self.recorder.continues)
        if is_plain_file(self.path) and not os.path.getsize(self.path):
            self._append(b"")  # An empty file is not valid gzip.

    def _open(self, *, emptied: bool = False) -> io.FileIO:
        self._file = open_output(self.path, "ab")
        if is_plain_file(self.path):
            if not _claim(self._file):
                self._close()
                raise UsageError(f"another run is writing {self.path}")
            if emptied:
                self._file.truncate(0)
            self.recorder.track(self.path)
        return self._file

    def _packed(self, data: bytes) -> bytes:
        return compress(self._algorithm, data) if self._algorithm else data

    def _append(self, data: bytes) -> None:
        self.write_encoded(self._packed(data))


def _claim(file: io.FileIO) -> bool:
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


def output_sink(path: str, bodies: BodyFormat) -> BodySink:
    """What `--output` writes: lines, or a table if the name says so."""
    if is_url(path) or os.path.isdir(path) or not path:
        raise UsageError(f"--output takes the path of a file, or - for standard output; `{path}` is not one")
    if is_object(path):
        from fanfold.connectors.files.staged_uploads import ObjectFile

        return ObjectFile(path, bodies, lambda draft: _output_file(draft, bodies), appends=False)
    return _output_file(path, bodies)


def _output_file(path: str, bodies: BodyFormat) -> OutputFile:
    if (format := _format_of(path)) in _DELIMITERS:
        from fanfold.connectors.files.tables import TableFile

        return TableFile(path, bodies, _DELIMITERS[format])
    return OutputFile(path, bodies)

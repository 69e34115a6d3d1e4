"""Chooses the source for `--input` and the sink for `--output`, from the format that a file's name implies."""

from __future__ import annotations

import codecs
import os
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

from fanfold.base.errors import ItemError, UsageError
from fanfold.connectors.files.encodings import BodyEncoder
from fanfold.connectors.files.opening import ByteChunks, ByteInput, is_object, is_url
from fanfold.connectors.files.scanners import JsonDocuments, Lines, Scanner
from fanfold.connectors.files.sinks import FileSink
from fanfold.connectors.files.sources import FileSource
from fanfold.formats.compression import split_suffix
from fanfold.formats.json import BodyFormat
from fanfold.runtime.ports import BodySink, Records

INPUT_FORMATS = ("json", "jsonl", "csv", "tsv", "lines")
_FORMAT_OF_SUFFIX = {".jsonl": "jsonl", ".ndjson": "jsonl", ".csv": "csv", ".tsv": "tsv"}
_UNSUPPORTED_SUFFIXES = {
    *(
        ".parquet",
        ".pq",
        ".avro",
        ".orc",
        ".arrow",
        ".feather",
        ".ipc",
        ".msgpack",
        ".bson",
        ".cbor",
        ".pkl",
        ".pickle",
    ),
    *(".xlsx", ".xlsm", ".xlsb", ".xls", ".ods", ".numbers", ".docx", ".pdf", ".sqlite", ".sqlite3", ".duckdb", ".db"),
    *(".xml", ".html", ".htm", ".yaml", ".yml", ".toml"),
    *(".zip", ".tar", ".tgz", ".7z", ".rar", ".bz2", ".xz", ".lz4", ".br", ".snappy"),
}
_DELIMITERS = {"csv": ",", "tsv": "\t"}
_NOT_UTF8 = {
    b"\xff\xfe": "it is UTF-16; use --encoding utf-16",
    b"\xfe\xff": "it is UTF-16; use --encoding utf-16",
    b"PK\x03\x04": "it is a zip archive or a workbook; unpack it, or save the sheet as CSV",
}


def _suffix_of(path: str) -> str:
    return os.path.splitext(split_suffix(path)[0])[1].lower()


def _format_of(path: str) -> str:
    return _FORMAT_OF_SUFFIX.get(_suffix_of(path), "json")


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

    def check(self, name: str) -> None:
        if self.format is None and (suffix := _suffix_of(name)) in _UNSUPPORTED_SUFFIXES:
            hint = "convert it to JSON or CSV, or if it is text, say how to read it with --format"
            raise UsageError(f"cannot read {name}: --input does not read {suffix} files; {hint}")

    def scan(self, source: ByteInput) -> Iterator[Records]:
        source = self._in_utf8(source.decompressed(split_suffix(source.name)[1]))
        format = self.format or _format_of(source.name)
        if format in _DELIMITERS:
            from fanfold.connectors.files.sheets import scan_sheet

            return scan_sheet(source, _DELIMITERS[format])
        if format == "lines":
            return Lines(convert=lambda line: self.accept(line.decode())).scan(source)
        return JsonDocuments(lines=format == "jsonl").scan(source)

    def _in_utf8(self, source: ByteInput) -> ByteInput:
        if self.encoding is not None and codecs.lookup(self.encoding).name != "utf-8":
            return source.through(partial(_recode, self.encoding))
        found, source = source.peek([] if source.offset else _NOT_UTF8)
        if found:
            raise ItemError(_NOT_UTF8[found], kind="input")
        return source


def _recode(encoding: str, chunks: ByteChunks) -> ByteChunks:
    try:
        yield from map(str.encode, codecs.iterdecode(chunks, encoding))
    except UnicodeError as error:
        raise ItemError(f"it is not {encoding}: {getattr(error, 'reason', error)}", kind="input") from None


def output_sink(path: str, bodies: BodyFormat) -> BodySink:
    """What `--output` writes: lines, or a table if the name says so."""
    if is_url(path) or os.path.isdir(path) or not path:
        raise UsageError(f"--output takes the path of a file, or - for standard output; `{path}` is not one")
    if (suffix := _suffix_of(path)) in _UNSUPPORTED_SUFFIXES:
        hint = "name it .jsonl, .csv or .tsv, or if the flow makes that format itself, redirect `--output -`"
        raise UsageError(f"cannot write {path}: --output does not write {suffix} files; {hint}")
    if is_object(path):
        from fanfold.connectors.files.staged_uploads import ObjectFile

        return ObjectFile(path, bodies, lambda staged: _output_file(staged, bodies, replaces=False), appends=False)
    return _output_file(path, bodies, replaces=True)


def _output_file(path: str, bodies: BodyFormat, *, replaces: bool) -> FileSink:
    encoding = BodyEncoder(bodies)
    if (format := _format_of(path)) in _DELIMITERS:
        from fanfold.connectors.files.tables import TableEncoder

        encoding = TableEncoder(bodies, _DELIMITERS[format])
    return FileSink(path, encoding, compression=split_suffix(path)[1], replaces=replaces)

"""Chooses the source for `--input` and the sink for `--output`, from the format that a file's name implies."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from fanfold.base.errors import ItemError, UsageError
from fanfold.connectors.files.encodings import BodyEncoder
from fanfold.connectors.files.names import UNSUPPORTED_SUFFIXES, suffix_of
from fanfold.connectors.files.opening import ByteInput, is_object, is_url
from fanfold.connectors.files.scanners import JsonDocuments, Lines, Scanner
from fanfold.connectors.files.sinks import FileSink
from fanfold.connectors.files.sources import FileSource
from fanfold.formats.compression import split_suffix
from fanfold.formats.csv import SheetOptions
from fanfold.formats.json import BodyFormat
from fanfold.formats.text import is_encoding
from fanfold.runtime.ports import BodySink, Records

INPUT_FORMATS = ("json", "jsonl", "csv", "tsv", "lines", "xml")
_FORMAT_OF_SUFFIX = {".json": "json", ".jsonl": "jsonl", ".ndjson": "jsonl", ".csv": "csv", ".tsv": "tsv"}
_DELIMITERS = {"csv": ",", "tsv": "\t"}
_NOT_TEXT = {
    b"PK\x03\x04": "it is a zip archive or a workbook; unpack it, or save the sheet as CSV",
    b"\xd0\xcf\x11\xe0": "it is a workbook; save the sheet as CSV",
    b"PAR1\x15": "it is Parquet; convert it to JSON or CSV",
}


def input_source(
    paths: Sequence[str],
    format: str | None,
    encoding: str | None,
    accept: Callable[[Any], Any],
    sheet: SheetOptions | None = None,
    *,
    record: str | None = None,
) -> FileSource:
    """What `--input` reads, each file in its own format. `accept` makes a body of a line of text."""
    if format is not None and format not in INPUT_FORMATS:
        raise UsageError(f"unknown format `{format}`; use one of {', '.join(INPUT_FORMATS)}")
    if encoding is not None and not is_encoding(encoding):
        raise UsageError(f"unknown encoding `{encoding}`; common ones are utf-8, utf-16 and cp1252")
    return FileSource(paths, _ByName(format, encoding, accept, sheet or SheetOptions(), record), repeats=True)


class _ByName(Scanner, frozen=True):
    format: str | None
    encoding: str | None
    accept: Callable[[Any], Any]
    sheet: SheetOptions
    record: str | None

    def _is_xml(self, name: str) -> bool:
        if self.format is not None:
            return self.format == "xml"
        suffix = suffix_of(name)
        is_unknown = suffix not in _FORMAT_OF_SUFFIX and suffix not in UNSUPPORTED_SUFFIXES
        return suffix == ".xml" or (self.record is not None and is_unknown)

    def check(self, name: str) -> None:
        if self._is_xml(name):
            from fanfold.connectors.files.xml_records import check_record_path

            check_record_path(name, self.record)
        elif self.format is None and (suffix := suffix_of(name)) in UNSUPPORTED_SUFFIXES:
            hint = "convert it to JSON or CSV, or if it is text, say how to read it with --format"
            raise UsageError(f"cannot read {name}: --input does not read {suffix} files; {hint}")

    def scan(self, source: ByteInput) -> Iterator[Records]:
        source = source.decompressed(split_suffix(source.name)[1])
        found, source = source.peek([] if source.offset else _NOT_TEXT)
        if found:
            raise ItemError(_NOT_TEXT[found], kind="input")
        if self.record is not None and self._is_xml(source.name):
            from fanfold.connectors.files.xml_records import scan_xml

            return scan_xml(source, self.record, self.encoding)
        source = source.as_utf8(self.encoding)
        otherwise = "json" if self.sheet == SheetOptions() else "csv"
        format = self.format or _FORMAT_OF_SUFFIX.get(suffix_of(source.name), otherwise)
        if format in _DELIMITERS:
            from fanfold.connectors.files.sheets import scan_sheet

            return scan_sheet(source, _DELIMITERS[format], self.sheet, is_csv=self.format == "csv")
        if format == "lines":
            return Lines(convert=lambda line: self.accept(line.decode())).scan(source)
        return JsonDocuments(lines=format == "jsonl").scan(source)


def output_sink(path: str, bodies: BodyFormat) -> BodySink:
    """What `--output` writes: lines, or a table if the name says so."""
    if is_url(path) or os.path.isdir(path) or not path:
        raise UsageError(f"--output takes the path of a file, or - for standard output; `{path}` is not one")
    if (suffix := suffix_of(path)) in UNSUPPORTED_SUFFIXES:
        hint = "name it .jsonl, .csv or .tsv, or if the flow makes that format itself, redirect `--output -`"
        raise UsageError(f"cannot write {path}: --output does not write {suffix} files; {hint}")
    if is_object(path):
        from fanfold.connectors.files.staged_uploads import ObjectFile

        return ObjectFile(path, bodies, lambda staged: _output_file(staged, bodies, replaces=False), appends=False)
    return _output_file(path, bodies, replaces=True)


def _output_file(path: str, bodies: BodyFormat, *, replaces: bool) -> FileSink:
    encoding = BodyEncoder(bodies)
    if (format := _FORMAT_OF_SUFFIX.get(suffix_of(path))) in _DELIMITERS:
        from fanfold.connectors.files.tables import TableEncoder

        encoding = TableEncoder(bodies, _DELIMITERS[format])
    return FileSink(path, encoding, compression=split_suffix(path)[1], replaces=replaces)

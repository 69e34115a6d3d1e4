"""Chooses the source for `--input` and the sink for `--output`, from the format that a file's name implies."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from fanfold.base.errors import UsageError
from fanfold.connectors.files.encodings import BodyEncoder
from fanfold.connectors.files.formats import DELIMITERS, FORMATS, ByFormat, format_of, is_table_file, require_format
from fanfold.connectors.files.names import UNSUPPORTED_SUFFIXES, suffix_of
from fanfold.connectors.files.opening import is_object, is_url
from fanfold.connectors.files.sinks import FileSink, TableFileSink
from fanfold.connectors.files.sources import FileSource
from fanfold.formats.compression import split_suffix
from fanfold.formats.csv import SheetOptions
from fanfold.formats.json import BodyFormat
from fanfold.formats.text import is_encoding
from fanfold.runtime.ports import BodySink

INPUT_FORMATS = tuple(FORMATS)
READING_OPTIONS = ("format", "encoding", "record", *SheetOptions.__struct_fields__)


def input_source(
    paths: Sequence[str],
    format: str | None,
    encoding: str | None,
    accept: Callable[[Any], Any],
    sheet: SheetOptions | None = None,
    *,
    record: str | None = None,
    keeps_nan: bool = False,
) -> FileSource:
    """What `--input` reads, each file in its own format. `accept` makes a body of a line of text."""
    if format is not None and format not in INPUT_FORMATS:
        raise UsageError(f"unknown format `{format}`; use one of {', '.join(INPUT_FORMATS)}")
    if encoding is not None and not is_encoding(encoding):
        raise UsageError(f"unknown encoding `{encoding}`; common ones are utf-8, utf-16 and cp1252")
    return FileSource(
        paths, ByFormat(format, encoding, accept, sheet or SheetOptions(), record, keeps_nan), repeats=True
    )


def output_sink(path: str, bodies: BodyFormat, *, apostrophes: bool = True) -> BodySink:
    """What `--output` writes: lines, or a table if the name says so. `apostrophes` keep formulas out of CSV."""
    if is_url(path) or os.path.isdir(path) or not path:
        raise UsageError(f"--output takes the path of a file, or - for standard output; `{path}` is not one")
    if is_table_file(path):
        require_format(format_of(path) or "")
    elif (suffix := suffix_of(path)) in UNSUPPORTED_SUFFIXES:
        kind = path[path.lower().rindex(suffix) :]
        hint = "name it .jsonl, .csv, .parquet or .xlsx, or if the flow makes that format itself, redirect `--output -`"
        raise UsageError(f"cannot write {path}: --output does not write {kind} files; {hint}")
    sink_for = partial(_output_file, bodies=bodies, apostrophes=apostrophes)
    if is_object(path):
        from fanfold.connectors.files.staged_uploads import ObjectFile

        return ObjectFile(path, bodies, partial(sink_for, replaces=False), appends=False)
    return sink_for(path, replaces=True)


def _output_file(path: str, bodies: BodyFormat, *, replaces: bool, apostrophes: bool) -> FileSink:
    if is_table_file(path):
        return TableFileSink(path, bodies, replaces=replaces)
    encoding = BodyEncoder(bodies)
    if (format := format_of(path)) in DELIMITERS:
        from fanfold.connectors.files.tables import TableEncoder

        encoding = TableEncoder(bodies, DELIMITERS[format], apostrophes=apostrophes)
    return FileSink(path, encoding, compression=split_suffix(path)[1], replaces=replaces)

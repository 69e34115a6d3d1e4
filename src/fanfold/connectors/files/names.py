"""Tells which formats the name of a file rules out."""

from __future__ import annotations

import os

from fanfold.formats.compression import split_suffix

BINARY_SUFFIXES = frozenset(
    {".parquet", ".pq", ".avro", ".orc", ".arrow", ".feather", ".msgpack", ".bson", ".cbor", ".pkl", ".pickle"}
    | {".xlsx", ".xlsm", ".xlsb", ".xls", ".ods", ".numbers", ".docx", ".pdf", ".sqlite", ".sqlite3", ".duckdb"}
    | {".zip", ".7z", ".rar"}
)
"""Such a file is never lines of text."""
UNSUPPORTED_SUFFIXES = (
    BINARY_SUFFIXES
    | {".xml", ".html", ".htm", ".yaml", ".yml", ".toml", ".db"}
    | {".tar", ".tgz", ".bz2", ".xz", ".lz4", ".br", ".snappy"}
)
"""`--input` and `--output` have none of these formats, though a flow may make or parse some itself."""


def suffix_of(path: str) -> str:
    """`a.CSV.gz` gives `.csv`."""
    return os.path.splitext(split_suffix(path)[0])[1].lower()

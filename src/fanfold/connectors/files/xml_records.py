"""Reads the elements of an XML document as records, for `--record`."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, groupby, islice

from msgspec.structs import replace

from fanfold.base.diagnostics import suggestion
from fanfold.base.errors import Abort, ItemError, UsageError
from fanfold.connectors.files.opening import ByteInput, is_plain_file, open_path, read_chunks
from fanfold.connectors.files.unreadable import unreadable
from fanfold.formats.text import marked_encoding
from fanfold.formats.xml import BadElement, ElementPath, ElementReader, is_along, local_name
from fanfold.formats.xml_text import HEAD_BYTES, declared_encoding
from fanfold.runtime.log import log
from fanfold.runtime.ports import Records

_SAMPLED_CHUNKS = 4
_MOST_PATHS_SHOWN = 3


def check_record_path(name: str, record: str | None) -> None:
    """Raises UsageError unless the option names a path. The message has one from the start of the file."""
    if record is not None and all(re.fullmatch(r"\*|[^\W\d][\w.-]*", step) for step in _steps(record)):
        return
    reader = ElementReader(())
    if is_plain_file(name):
        with suppress(ItemError, Abort, OSError):
            source = ByteInput(name, read_chunks(open_path(name, "rb"), bool)).decompressed()
            list(reader.read(islice(_decoded(source, None).chunks, _SAMPLED_CHUNKS)))
    example = next(iter(_likely_paths(reader.paths_seen)), "catalog/book")
    problem = "say which elements are its records" if record is None else f"`{record}` is not a path of names"
    raise UsageError(f"cannot read {name}: {problem}; give their path from the root, such as --record {example}")


def scan_xml(source: ByteInput, record: str, encoding: str | None) -> Iterator[Records]:
    reader = ElementReader(path := _steps(record))
    for values in reader.read(_decoded(source, encoding).chunks):
        for is_bad, run in groupby(values, lambda value: type(value) is BadElement):
            if is_bad:
                yield from (unreadable(bad.text, f"{source.name}, line {bad.line:,}", bad.cause) for bad in run)
            else:
                yield Records(list(run))
    if not reader.name:
        yield from _nothing_found(source.name, path, reader.paths_seen)


def _steps(record: str) -> ElementPath:
    return tuple(map(local_name, record.removeprefix("/").removesuffix("/").split("/")))


def _decoded(source: ByteInput, encoding: str | None) -> ByteInput:
    """A byte order mark names the encoding, else the option, else the server, else the document."""
    head = b""
    while b">" not in head and len(head) < HEAD_BYTES and (chunk := next(source.chunks, b"")):
        head += chunk
    source = replace(source, chunks=chain([head] if head else [], source.chunks))
    return source.as_utf8(marked_encoding(head) or encoding or source.charset or declared_encoding(head))


def _nothing_found(name: str, path: ElementPath, seen: dict[ElementPath, int]) -> Iterator[Records]:
    """An export may well be empty. One that has other elements where the records should be fails, as a bad row does."""
    written = "/".join(path)
    if all(len(found) < len(path) and is_along(found, path) for found in seen):
        log("warning", f"{name} is empty: it has no element at {written}")
        return
    same_name = ["/".join(found) for found in seen if found[-1] == path[-1]]
    hint = suggestion(written, map("/".join, seen)) if not same_name else None
    paths = (same_name or _likely_paths(seen))[:_MOST_PATHS_SHOWN]
    yield unreadable("", name, f"no element matches --record {written}; {hint or 'it has ' + ', '.join(paths)}")


def _likely_paths(seen: dict[ElementPath, int]) -> list[str]:
    """Those that repeat come first, then those near the root."""
    ranked = sorted(seen, key=lambda path: (seen[path] == 1, len(path) == 1, len(path), -seen[path]))
    return list(map("/".join, ranked))

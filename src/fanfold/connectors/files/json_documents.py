"""JSON documents one after another: JSON Lines, indented documents, or one that is huge."""

from __future__ import annotations

from collections.abc import Iterator

from fanfold.base import limits
from fanfold.base.errors import ItemError
from fanfold.connectors.files.documents import LargeDocuments
from fanfold.connectors.files.opening import Input
from fanfold.connectors.files.scanners import unreadable
from fanfold.formats.json import parse_json
from fanfold.formats.json_stream import BrokenJson, JsonStream, is_truncated
from fanfold.runtime.ports import Records


def scan_documents(source: Input, *, by_lines: bool) -> Iterator[Records]:
    stream, large = JsonStream(source.chunks, source.offset, source.line), LargeDocuments(source)
    by_lines = by_lines or source.line > 1
    while stream.peek():
        line = stream.line
        cursor = source.cursor(stream.offset, line)
        try:
            huge = not stream.fits(limits.STREAMED_BYTES) and large.can_stream()
            block = None if huge else Records(stream.documents(), cursor=cursor)
        except BrokenJson as error:
            block = _bad_line(source, stream, error, by_lines)
        if block is None:
            yield from large.stream(stream, cursor, alone=False)
        else:
            yield block
        by_lines = by_lines or (block is not None and 0 < stream.line - line <= len(block.bodies))


def _bad_line(source: Input, stream: JsonStream, error: BrokenJson, by_lines: bool) -> Records:
    """Fails the line alone. Within an indented document there is no telling where the next one starts."""
    number, offset = stream.line, stream.offset
    lines = stream.lines_ahead(1 if by_lines else 5)
    if lines[0].strip() in (b"{", b"[") or not (by_lines or any(map(_is_document, lines[1:]))):
        raise ItemError(f"{error}, in the document that starts on line {number:,}{_cure(lines[0])}", kind="input")
    line = stream.take_line()
    if not line.endswith(b"\n") and is_truncated(line):
        raise ItemError(f"the JSON is truncated at byte {offset + len(line):,}, on line {number:,}", kind="input")
    line = line.rstrip(b"\r\n")
    return unreadable(line, f"{source.name}, line {number:,}", _fault(line) or error)


def _cure(first_line: bytes) -> str:
    return "" if first_line.startswith((b"{", b"[")) else "; if this is not JSON, say what it is with --format"


def _is_document(line: bytes) -> bool:
    return line.startswith((b"{", b"[")) and _fault(line) is None


def _fault(line: bytes) -> ItemError | None:
    try:
        parse_json(line)
    except ItemError as error:
        return error
    return None

"""Reads a sequence of JSON documents: JSON Lines, indented documents, or a single huge one."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

from fanfold.base import limits
from fanfold.base.errors import ItemError
from fanfold.connectors.files.documents import LargeDocuments
from fanfold.connectors.files.opening import ByteInput
from fanfold.connectors.files.unreadable import unreadable
from fanfold.formats.json import decoder_for, parse_json, parse_leniently
from fanfold.formats.json_stream import BrokenJson, JsonStream, is_truncated
from fanfold.runtime.ports import Records


def scan_documents(source: ByteInput, *, by_lines: bool) -> Iterator[Records]:
    stream, large = JsonStream(source.chunks, source.offset, source.line, source.name), LargeDocuments(source)
    line_each = by_lines or source.line > 1
    while stream.peek():
        line = stream.line
        cursor = source.cursor(stream.offset, line)
        try:
            huge = not stream.fits(limits.STREAMED_BYTES) and large.can_stream()
            block = None if huge else _sound_documents(source, stream, cursor)
        except BrokenJson as error:
            block = _with_bad_values(source, stream, error, by_lines)
            if block is None and not by_lines:
                _require_lines(stream, error, line_each)
            block = block or _bad_line(source, stream, error)
        if block is None:
            yield from large.stream(stream, cursor, alone=False)
        else:
            yield block
        line_each = line_each or (block is not None and 0 < stream.line - line <= len(block.bodies))


def _sound_documents(source: ByteInput, stream: JsonStream, cursor: Any) -> Records:
    block = Records([], cursor=cursor)

    def decoder(text: bytes) -> Callable[[bytes], Any]:
        block.specialised = specialiser.for_text(text) if (specialiser := source.specialiser) else None
        return block.specialised.decode if block.specialised else decoder_for(text)

    block.bodies = stream.documents(decoder)
    return block


def _with_bad_values(source: ByteInput, stream: JsonStream, error: BrokenJson, by_lines: bool) -> Records | None:
    """A document whose structure is sound. It fails alone, unless the flow can split it and fail only some elements."""
    number, offset = stream.line, stream.offset
    if (text := stream.take_text(one_line=by_lines)) is None:
        return None
    cursor = source.cursor(offset, number)
    if source.paths.splits:
        return Records([parse_leniently(text, offset, source.name)], cursor=cursor)
    return unreadable(text, f"{source.name}, line {number:,}", _parse_error(text) or error, cursor)


def _require_lines(stream: JsonStream, error: BrokenJson, line_each: bool) -> None:
    """Within an indented document there is no telling where the next one starts, so an error there ends the run."""
    lines = stream.lines_ahead(1 if line_each else 5)
    if lines[0].strip() in (b"{", b"[") or not (line_each or any(map(_is_document, lines[1:]))):
        raise ItemError(f"{error}, in the document that starts on line {stream.line:,}{_hint(lines[0])}", kind="input")


def _bad_line(source: ByteInput, stream: JsonStream, error: BrokenJson) -> Records:
    number, offset = stream.line, stream.offset
    line = stream.take_line()
    if not line.endswith(b"\n") and is_truncated(line):
        raise ItemError(f"the JSON is truncated at byte {stream.offset:,}, on line {number:,}", kind="input")
    line = line.rstrip(b"\r\n")
    return unreadable(
        line, f"{source.name}, line {number:,}", _parse_error(line) or error, source.cursor(offset, number)
    )


def _hint(first_line: bytes) -> str:
    return "" if first_line.startswith((b"{", b"[")) else "; if this is not JSON, say what it is with --format"


def _is_document(line: bytes) -> bool:
    return line.startswith((b"{", b"[")) and _parse_error(line) is None


def _parse_error(line: bytes) -> ItemError | None:
    try:
        parse_json(line)
    except ItemError as error:
        return error
    return None

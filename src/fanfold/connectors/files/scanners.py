"""Scanners cut a stream of bytes into blocks of records.

A record that cannot be read fails alone. A scanner raises ItemError only if it cannot go on.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from io import BytesIO
from itertools import chain, repeat
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from fanfold.base import limits
from fanfold.base.errors import Abort, ItemError, UsageError
from fanfold.connectors.files.names import BINARY_SUFFIXES, suffix_of
from fanfold.connectors.files.opening import ByteChunks, ByteInput, check_record_size, hold
from fanfold.connectors.files.unreadable import unreadable
from fanfold.formats.bad_values import BadValue, bad_value_in, existing
from fanfold.formats.csv import CsvOptions
from fanfold.formats.json import fits_floats, parse_json, parse_leniently
from fanfold.formats.text import MARKS
from fanfold.formats.xml_text import declaring_utf8
from fanfold.runtime.ports import Records

Convert = Callable[[bytes], Any]
"""Makes a body of raw bytes. An ItemError or a ValueError fails that record alone."""

_LONG_LINE_BYTES = 200


class Scanner(Struct, frozen=True):
    """The base of every scanner. A subclass holds its settings as fields, and defines `scan`."""

    def scan(self, source: ByteInput) -> Iterator[Records]:
        """A block's cursor, if it has one, is the offset and line at which `scan` can start again."""
        raise NotImplementedError

    def check(self, name: str) -> None:
        """Raises UsageError if the name shows, before the run begins, that this input cannot be read."""

    def read(self, chunks: Iterable[bytes], name: str) -> Iterator[Records]:
        """Scans bytes that do not come from a file."""
        return self.scan(ByteInput(name, filter(None, chunks)))


class _OfText(Scanner, frozen=True):
    def check(self, name: str) -> None:
        if (suffix := suffix_of(name)) in BINARY_SUFFIXES:
            raise UsageError(f"cannot read {name}: the flow reads it as text, which a {suffix} file is not")


def _expects_json(source: ByteInput, convert: Convert | None) -> bool:
    return convert is parse_json or (convert is None and source.is_only_parsed)


def _as_text(source: ByteInput, convert: Convert | None) -> ByteInput:
    """Compressed bytes could only fail where JSON is expected, so there they need not be declared."""
    return (source.decompressed() if _expects_json(source, convert) else source).as_utf8()


def _refuse_truncated(text: bytes, offset: int) -> None:
    from fanfold.formats.json_stream import is_truncated

    if is_truncated(text):
        raise ItemError(f"the JSON is truncated at byte {offset + len(text):,}", kind="input")


class _LongRecords:
    """Records too long for a block: each streams if it is JSON that the flow only splits, and is held if not."""

    def __init__(self, source: ByteInput, convert: Convert | None) -> None:
        from fanfold.connectors.files.documents import LargeDocuments

        self._documents = LargeDocuments(source)
        self._may_be_json = convert in (None, parse_json)

    def streams(self, head: bytes) -> bool:
        return self._may_be_json and head.lstrip()[:1] in (b"{", b"[") and self._documents.can_stream()

    def stream(self, chunks: Iterable[bytes], offset: int, cursor: Any) -> Iterator[Records]:
        from fanfold.formats.json_stream import JsonStream

        return self._documents.stream(JsonStream(chunks, offset, name=self._documents.source.name), cursor, alone=True)


class ToTheEnd(Scanner, frozen=True):
    """The whole input is one record."""

    convert: Convert | None = None
    is_text: Callable[[], bool] = bool
    """Tells whether the flow reads a raw record as text. If it does not, every byte is kept."""

    def scan(self, source: ByteInput) -> Iterator[Records]:
        is_text = self.convert is not None or source.is_only_parsed or self.is_text()
        mark, source = source.peek(MARKS if is_text else ())
        is_converted = is_text and bool(mark or source.charset)
        source, head = _as_text(source, self.convert) if is_text else source, BytesIO()
        is_long = any(head.write(chunk) and head.tell() > limits.STREAMED_BYTES for chunk in source.chunks)
        content = head.getvalue()
        if is_long:
            chunks, long = chain([content], source.chunks), _LongRecords(source, self.convert)
            if long.streams(content):
                yield from long.stream(chunks, source.offset, None)
                return
            check_record_size(source.size or 0, "the file, which is one record,")
            content = hold(chunks, "the input, which is one record,")
        if _expects_json(source, self.convert):
            _refuse_truncated(content, source.offset)
        try:
            records = Records([self._body(declaring_utf8(content) if is_converted else content, source)])
        except (ItemError, ValueError) as error:
            records = unreadable(content, source.name, error)
        yield records

    def _body(self, content: bytes, source: ByteInput) -> Any:
        if self.convert is parse_json and source.paths.splits:
            return parse_leniently(content, source.offset, source.name)
        return self.convert(content) if self.convert else content


class Lines(_OfText, frozen=True):
    """A record for each line, without its end."""

    delimiter: bytes = b"\n"
    max_bytes: int | None = None
    omit_empty: bool = False
    omit_blank: bool = False
    """Lines of white space are left out too, as they are anyway if the flow reads only fields of JSON."""
    convert: Convert | None = None

    def scan(self, source: ByteInput) -> Iterator[Records]:
        return _as_text(source, self.convert).divided(self._scan_text)

    def _scan_text(self, source: ByteInput) -> Iterator[Records]:
        offset, number, rest, long = source.offset, source.line, b"", None
        chunks = _Returnable(source.chunks)
        for chunk in chunks:
            lines = _split(data := rest + chunk, self.delimiter)
            rest = lines.pop()
            if lines:
                search = specialiser.fits_floats if (specialiser := source.specialiser) else fits_floats
                is_plain = self.convert is None and source.paths.parses and search(data)
                for records in self._blocks(source, lines, offset, number, b"\r" in data):
                    records.fits_floats = is_plain
                    yield records
                offset, number = offset + len(data) - len(rest), number + len(lines)
            if len(rest) > min(limits.STREAMED_BYTES, self.max_bytes or limits.STREAMED_BYTES):
                long = long or _LongRecords(source, self.convert)
                line = _LongLine(rest, chunks, self.delimiter)
                yield from self._long_line(source, long, line, offset, number)
                offset, number, rest = offset + line.size, number + 1, b""
        if rest:
            yield from self._last_line(source, rest, offset, number)

    def _long_line(
        self, source: ByteInput, long: _LongRecords, line: _LongLine, offset: int, number: int
    ) -> Iterator[Records]:
        if self.max_bytes is None and long.streams(line.head):
            return long.stream(line, offset, source.cursor(offset, number))
        held = hold(line, f"line {number:,}", self.max_bytes and self.max_bytes + 1)  # One more for a carriage return.
        if line.is_last:
            return self._last_line(source, held, offset, number)
        return self._blocks(source, [held], offset, number, True)

    def _last_line(self, source: ByteInput, line: bytes, offset: int, number: int) -> Iterator[Records]:
        if self.omit_blank or _expects_json(source, self.convert):
            _refuse_truncated(line, offset)
        return self._blocks(source, [line], offset, number, True)

    def _blocks(
        self, source: ByteInput, lines: list[bytes], offset: int, first: int, has_cr: bool
    ) -> Iterator[Records]:
        if has_cr and self.delimiter == b"\n":
            lines = [line.removesuffix(b"\r") for line in lines]
        if self.max_bytes is not None and max(map(len, lines)) > self.max_bytes:
            sound = next(at for at, line in enumerate(lines) if len(line) > self.max_bytes)
            yield from self._blocks(source, lines[:sound], offset, first, False) if sound else ()
            check_record_size(len(lines[sound]), f"line {first + sound:,}", self.max_bytes)
        keep: Callable[[bytes], Any] | None = len if self.omit_empty else None
        if self.omit_blank or _expects_json(source, self.convert):
            keep = bytes.strip
        bodies = list(filter(keep, lines)) if keep else lines
        try:
            bodies = list(map(self.convert, bodies)) if self.convert else bodies
        except (ItemError, ValueError):
            numbered = [(number, line) for number, line in enumerate(lines, first) if not keep or keep(line)]
            yield from self._singly(source.name, numbered, source.cursor(offset, first))
        else:
            yield from [Records(bodies, cursor=source.cursor(offset, first))] if bodies else ()

    def _singly(self, name: str, numbered: list[tuple[int, bytes]], cursor: Any) -> Iterator[Records]:
        assert self.convert is not None
        for number, line in numbered:
            try:
                records = Records([self.convert(line)])
            except (ItemError, ValueError) as error:
                records = unreadable(line, f"{name}, line {number:,}", error)
            records.cursor, cursor = cursor, None
            yield records


def _split(data: bytes, delimiter: bytes) -> list[bytes]:
    """`split` looks at each byte in turn. Where lines are long, a file's search for their ends is twice as fast."""
    if delimiter != b"\n" or data.find(b"\n", 0, _LONG_LINE_BYTES) >= 0:
        return data.split(delimiter)
    return list(map(bytes.removesuffix, BytesIO(data), repeat(b"\n"))) + [b""] * data.endswith(b"\n")


class _Returnable:
    """Chunks, of which one can be put back."""

    def __init__(self, chunks: ByteChunks) -> None:
        self._chunks, self.returned = chunks, b""

    def __iter__(self) -> ByteChunks:
        return self

    def __next__(self) -> bytes:
        chunk, self.returned = self.returned, b""
        return chunk or next(self._chunks)


class _LongLine:
    """The chunks of one line. What follows its end is put back."""

    def __init__(self, head: bytes, chunks: _Returnable, delimiter: bytes) -> None:
        self.head, self._chunks, self._delimiter = head, chunks, delimiter
        self.size, self.is_last = len(head), False

    def __iter__(self) -> ByteChunks:
        data = self.head
        for chunk in self._chunks:
            safe = max(0, len(data) - len(self._delimiter) + 1)  # The rest may be the start of a delimiter.
            yield data[:safe]
            data, found, self._chunks.returned = (data[safe:] + chunk).partition(self._delimiter)
            self.size += len(chunk) - len(self._chunks.returned)
            if found:
                break
            yield data[: (safe := max(0, len(data) - len(self._delimiter) + 1))]
            data = data[safe:]
        else:
            self.is_last = True
        yield data


class JsonDocuments(_OfText, frozen=True):
    """Parsed values, on any number of lines each. Where each has a line to itself, a bad one fails alone."""

    lines: bool = False
    """The input is known to be JSON Lines."""

    def scan(self, source: ByteInput) -> Iterator[Records]:
        from fanfold.connectors.files.json_documents import scan_documents

        return _as_text(source, parse_json).divided(partial(scan_documents, by_lines=self.lines))


class JsonArray(Scanner, frozen=True):
    """A parsed record for each element of an array that is the whole document."""

    def scan(self, source: ByteInput) -> Iterator[Records]:
        from fanfold.formats.json_stream import JsonStream

        source = _as_text(source, parse_json)
        stream = JsonStream(source.chunks, source.offset, name=source.name)
        while stream.peek():
            for elements in stream.chunks():
                yield from _without_bad_values(elements, source.paths.splits) if existing else [Records(elements)]


def _without_bad_values(elements: list[Any], splits: bool) -> Iterator[Records]:
    """An element with a bad value fails alone, unless the flow splits it further."""
    start = 0
    for at, element in enumerate(elements):
        bad = element if type(element) is BadValue else None if splits else bad_value_in(element)
        if bad is not None:
            yield from [Records(elements[start:at])] if at > start else ()
            yield Records([element], error=bad.error())
            start = at + 1
    yield from [Records(elements[start:])] if start < len(elements) else ()


class CsvRows(CsvOptions, _OfText, frozen=True):
    """An object of text for each row, or without a header an array."""

    def scan(self, source: ByteInput) -> Iterator[Records]:
        from fanfold.connectors.files.sheets import scan_rows

        return scan_rows(source, self)


class InBatches(Scanner, frozen=True):
    """The records of another scanner, which enter the flow so many at a time."""

    of: Scanner
    size: int

    def check(self, name: str) -> None:
        self.of.check(name)

    def scan(self, source: ByteInput) -> Iterator[Records]:
        if self.size <= 1:
            return self.of.scan(source)
        return _in_batches(self.of.scan(replace(source, divider=None, get_specialiser=None)), self.size)


def _in_batches(blocks: Iterator[Records], size: int) -> Iterator[Records]:
    held: list[Any] = []
    metadata: Any = {}
    for block in blocks:
        if block.error is not None:
            yield block
            continue
        held += block.bodies
        metadata = block.metadata
        whole = len(held) - len(held) % size
        yield from (Records(held[at : at + size], metadata, one_batch=True) for at in range(0, whole, size))
        del held[:whole]
    if held:
        yield Records(held, metadata, one_batch=True)


class Chunker(Scanner, frozen=True):
    """Records of this many bytes. The last may be short."""

    size: int

    def scan(self, source: ByteInput) -> Iterator[Records]:
        held = bytearray()
        for chunk in source.chunks:
            held += chunk
            check_record_size(min(len(held), self.size), "a chunk")
            if whole := len(held) - len(held) % self.size:
                yield Records([bytes(held[at : at + self.size]) for at in range(0, whole, self.size)])
                del held[:whole]
        if held:
            yield Records([bytes(held)])


class Matches(Scanner, frozen=True):
    """A record starts wherever the pattern matches."""

    pattern: Any
    """Compiled, for bytes."""

    def scan(self, source: ByteInput) -> Iterator[Records]:
        held, searched = b"", 0
        for chunk in chain(source.as_utf8().chunks, [b""]):
            held += chunk
            if chunk and searched > limits.STREAMED_BYTES and len(held) < 2 * searched:
                continue
            cuts = [0, *(found.start() for found in self.pattern.finditer(held) if 0 < found.start() < len(held))]
            if len(cuts) > 1:
                yield Records([held[start:end] for start, end in zip(cuts, cuts[1:], strict=False)])  # noqa: RUF007
            held = held[cuts[-1] :]
            check_record_size(searched := len(held), "the text between two matches")
        if held:
            yield Records([held])


class TarEntries(Scanner, frozen=True):
    """A record for each entry, with its name in the metadata `tar_name`."""

    def scan(self, source: ByteInput) -> Iterator[Records]:
        from fanfold.formats.archives import read_tar

        return (Records([content], {"tar_name": name}) for name, content in read_tar(source.chunks))


class Decompress(Scanner, frozen=True):
    """Decompresses the bytes for another scanner."""

    algorithm: str
    into: Scanner = ToTheEnd()

    def scan(self, source: ByteInput) -> Iterator[Records]:
        return self.into.scan(source.decompressed(self.algorithm))


class SkipBom(Scanner, frozen=True):
    """Drops a byte order mark for another scanner, and decodes the text as the mark says."""

    into: Scanner = ToTheEnd()

    def check(self, name: str) -> None:
        self.into.check(name)

    def scan(self, source: ByteInput) -> Iterator[Records]:
        return self.into.scan(source.as_utf8())


class LineStream(Scanner, frozen=True):
    """One record, whose body is an iterator over the records of another scanner. An unreadable one is a BadValue."""

    of: Scanner

    def check(self, name: str) -> None:
        self.of.check(name)

    def scan(self, source: ByteInput) -> Iterator[Records]:
        yield Records([self._bodies(ByteInput(source.name, source.chunks))], lazy=True)

    def _bodies(self, source: ByteInput) -> Iterator[Any]:
        try:
            for block in self.of.scan(source):
                yield from [BadValue(str(block.bodies[0]), block.error.message)] if block.error else block.bodies
        except (ItemError, OSError) as error:
            raise Abort(f"{source.name}: {error}") from None

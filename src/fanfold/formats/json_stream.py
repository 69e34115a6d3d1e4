"""Reads JSON as it arrives: document by document, key by key, or a large array or object a chunk at a time.

msgspec does all the scanning. It tells where a value ends by refusing what follows it. A value that cannot be read
is given as a `BadValue`, so only broken structure stops the reading.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from io import BytesIO
from typing import IO, Any

import msgspec

from fanfold.base import limits
from fanfold.base.errors import ItemError
from fanfold.formats.bad_values import BadValue, decode_around_flaws, masked
from fanfold.formats.json import UNREADABLE, decode_json, decoder_for

_scan = msgspec.json.Decoder(msgspec.Raw).decode
_scan_elements = msgspec.json.Decoder(list[msgspec.Raw]).decode
_scan_entries = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode

_SPACE = re.compile(rb"[ \t\r\n]*")
_WORD = re.compile(rb"[-+.\w]")
_KEY = re.compile(rb'(?s)[ \t\r\n]*+"(?:[^"\\]++|\\.)*+"[ \t\r\n]*+:')
_CAUSE = re.compile(r"(?:JSON is malformed: )?(.*?)(?: \(byte (\d+)\))?", re.DOTALL)
_ELEMENT_OPENING = re.compile(rb',\s{0,80}(?:\{\s{0,80}"[^"]{0,80}"|[{\["])?')
_ENTRY_OPENING = re.compile(rb',\s{0,80}"[^"]{0,200}("\s{0,80}:\s{0,80}(?:\{\s{0,80}"[^"]{0,80}"|[{\["])?)')
_LONGEST_OPENING = 250
_AFTER_DOCUMENT = re.compile(rb'[ \t]*(?:[\r\n{\["]|\Z)|[ \t]+[-\dtfn]')
_RESCANNED_BYTES = 16 * limits.MIB
_TRUNCATED = "Input data was truncated"


class BrokenJson(ItemError):
    def __init__(self, cause: str, offset: int) -> None:
        self.truncated = cause == _TRUNCATED
        complaint = "the JSON is truncated" if self.truncated else f"not valid JSON: {cause}"
        super().__init__(f"{complaint} at byte {offset:,}", kind="input")


def _too_large(offset: int) -> ItemError:
    limit = limits.named("record size", limits.RECORD_BYTES)
    return ItemError(f"the JSON value at byte {offset:,} is over {limit}", kind="input")


def is_truncated(text: bytes) -> bool:
    """Whether this is the beginning of an object or array, and no more."""
    return _breaks_off(text) and _breaks_off(masked(text))  # Half of a surrogate pair near the end also looks cut.


def _breaks_off(text: bytes) -> bool:
    try:
        _scan(text)
    except UNREADABLE as error:
        cause, position = _explain(error)
        return text.lstrip()[:1] in (b"{", b"[") and (cause == _TRUNCATED or _is_cut_number(text, cause, position))
    return False


def _is_cut_number(text: bytes | memoryview, cause: str, position: int | None) -> bool:
    return position is not None and position >= len(text) and text[-1] in b"-+.eE" and cause != "trailing characters"


def _explain(error: Exception) -> tuple[str, int | None]:
    if isinstance(error, RecursionError):
        return "it is nested beyond the nesting depth limit, in the value", None
    if isinstance(error, UnicodeError):
        return "text that is not UTF-8, in the value", None
    found = _CAUSE.fullmatch(str(error))
    assert found is not None
    return found[1], int(found[2]) if found[2] else None


def _size_of(text: bytes | memoryview, offset: int, *, is_all: bool) -> int | None:
    """How far the first value reaches, or None if more of it may follow. `offset` is where the text starts."""
    try:
        _scan(text)
        size = len(text)
    except UNREADABLE as error:
        cause, position = _explain(error)
        if cause == _TRUNCATED or _is_cut_number(text, cause, position):
            if is_all:
                raise BrokenJson(_TRUNCATED, offset + len(text)) from None
            return None
        if cause != "trailing characters" or position is None:
            raise BrokenJson(cause, offset + (position or 0)) from None
        size = position - 1
    while text[size - 1] in b" \t\r\n":
        size -= 1
    if text[size - 1] in b'"]}':
        return size
    if _WORD.match(text, size):
        raise BrokenJson("trailing characters", offset + size)
    return size if is_all or size < len(text) else None


def _entries_in(text: bytearray, skipping: bool) -> list[Any]:
    """Gives none if a key comes twice, since a dict would hide that. It shows as a colon that is not accounted for."""
    entries = _scan_entries(b"".join((b"{", text, b"}")))
    values = b",".join(entries.values())
    if text.count(b":") != len(entries) + "".join(entries).count(":") + values.count(b":"):
        return []
    return list(entries) if skipping else list(zip(entries, decode_json(b"[" + values + b"]"), strict=True))


def _text_of(key: str | BadValue) -> str:
    return key.text if isinstance(key, BadValue) else key


def _entry(key: str | BadValue, value: Any) -> tuple[str, Any]:
    return _text_of(key), key if isinstance(key, BadValue) else value


class JsonStream:
    """Each method starts at the next value, and raises BrokenJson without moving if that is malformed."""

    def __init__(self, data: Iterable[bytes], offset: int = 0, line: int = 1, name: str = "") -> None:
        """The name of the input goes into the messages of bad values."""
        self.data, self._name = iter(data), name
        self._buffer, self._at = bytearray(), 0
        self._buffer_offset = offset
        self._counted_offset, self._counted_line = offset, line
        """Newlines are counted once: this is the line at that offset, which is in the buffer."""
        self._ended = False
        self.decode_chunk: Callable[[bytes], Any] | None = None
        """As `LazyArray.decode_chunk`, for the array that is being read."""
        self.opening = b""
        """A comma and what follows it, as last seen between two elements of the array that is being read."""
        self._after_key = b""
        """The end of a key and what follows it, as last seen in the object that is being read."""

    @property
    def offset(self) -> int:
        return self._buffer_offset + self._at

    @property
    def line(self) -> int:
        counted = self._counted_offset - self._buffer_offset
        passed = self._buffer[min(counted, self._at) : max(counted, self._at)]
        newlines = len(passed) - len(passed.replace(b"\n", b""))  # A third of the time of `count`.
        self._counted_line += newlines if counted < self._at else -newlines
        self._counted_offset = self.offset
        return self._counted_line

    def unread(self, most: int | None = None) -> bytes:
        """What has arrived and is not yet taken."""
        return bytes(self._buffer[self._at : None if most is None else self._at + most])

    def peek(self) -> bytes:
        """The next byte that is not white space. It is empty at the end."""
        while not self._skip_space():
            if not self._fill():
                return b""
        return self.unread(1)

    def fits(self, size: int) -> bool:
        """Whether the value is no larger than this."""
        return self._await_end(size) is not None

    def value(self) -> Any:
        return self._take(self._whole_end())

    def documents(self, decoder: Callable[[bytes], Callable[[bytes], Any]] = decoder_for) -> list[Any]:
        """One document, and after it the sound ones that have already arrived, up to a block. None has a bad value.

        `decoder` is given a block of text, and gives the function for those of its lines that are each a document.
        """
        stop = self.offset + limits.BLOCK_BYTES
        documents = self._sound_lines(decoder) or [self._document(self._whole_end())]
        with suppress(BrokenJson):
            while self.offset < stop and self._skip_space() and (end := self._end()) is not None:
                documents.append(self._document(end))
        return documents

    def take_text(self, *, one_line: bool) -> bytes | None:
        """Takes the text of an array or object, unless its structure is broken or it has more lines than it may."""
        with suppress(BrokenJson):
            if self.peek() in (b"[", b"{") and _AFTER_DOCUMENT.match(self._buffer, end := self._whole_end()):
                text = self.unread(end - self._at)
                if not (one_line and b"\n" in text):
                    self._at = end
                    return text
        return None

    def lines_ahead(self, count: int) -> list[bytes]:
        """The next lines, starting with the rest of this one. They are not taken."""
        while self._buffer.count(b"\n", self._at) < count and self._pending <= limits.STREAMED_BYTES and self._fill():
            pass
        return self.unread(limits.STREAMED_BYTES).split(b"\n", count)[:count]

    def take_line(self) -> bytes:
        """The rest of the line, with its end if it has one. The middle of a huge one is left out."""
        start, head = self.offset, b""
        while (end := self._buffer.find(b"\n", self._at) + 1) == 0 and self._grow():
            if self.offset + self._pending - start > limits.RECORD_BYTES:
                raise _too_large(start)
            if (head or self._pending > limits.UNMEASURED_BYTES) and self._buffer.find(b"\n", self._at) < 0:
                head, self._at = head or self.unread(), len(self._buffer)
        line = self.unread(end - self._at if end else None)
        self._at += len(line)
        return head + line

    def keys(self) -> Iterator[str]:
        """The keys of an object. The caller takes each one's value before it asks for the next."""
        self._expect(b"{")
        more = not self._closes(b"}")
        while more:
            yield _text_of(self._key())
            more = self._expect(b",}") == b","

    def chunks(self, *, skipping: bool = False) -> Iterator[list[Any]]:
        """The elements of an array, about a block at a time. With `skipping`, they serve only to be counted.

        A comma late in the block is guessed to lie between two elements, because what follows it looks like the
        start of one. If the text before it decodes as an array, the guess was right.
        """
        self._expect(b"[")
        if not self._closes(b"]"):
            self.opening = b""
            yield self._chunk(skipping, keyed=False)
            yield from self.later_chunks(skipping=skipping)

    def later_chunks(self, *, skipping: bool = False) -> Iterator[list[Any]]:
        """The same, from the end of an element."""
        while True:
            self.peek()
            found = _ELEMENT_OPENING.match(self._buffer, self._at)
            if found and self._pending > _LONGEST_OPENING:
                self.opening = found[0]
            if self._expect(b",]") == b"]":
                return
            yield self._chunk(skipping, keyed=False)

    def entry_chunks(self, *, skipping: bool = False) -> Iterator[list[Any]]:
        """As `chunks`, for the entries of an object. Each is a key and a value, even if its key has come before."""
        self._expect(b"{")
        more, self._after_key = not self._closes(b"}"), b""
        while more:
            yield self._chunk(skipping, keyed=True)
            self.peek()
            found = _ENTRY_OPENING.match(self._buffer, self._at)
            if found and self._pending > found.end() - self._at + _LONGEST_OPENING:
                self._after_key = found[1]
            more = self._expect(b",}") == b","

    def jump(self, offset: int, line: int) -> None:
        """Moves on to where another reader of the same bytes has got to, without looking at them."""
        while (end := self._buffer_offset + len(self._buffer)) < offset:
            self._buffer[:], self._buffer_offset = next(filter(None, self.data), b""), end
            if not self._buffer:
                raise BrokenJson(_TRUNCATED, end)
        del self._buffer[: offset - self._buffer_offset]
        self._at, self._buffer_offset = 0, offset
        self._counted_offset, self._counted_line = offset, line

    def skip(self) -> None:
        """Passes over a value of any size."""
        if (end := self._await_end(limits.STREAMED_BYTES)) is not None:
            self._at = end
        elif self.peek() in (b"[", b"{"):
            for _ in (self.chunks if self.peek() == b"[" else self.entry_chunks)(skipping=True):
                pass
        else:
            self._skip_string()

    def _skip_string(self) -> None:
        if not self._closes(b'"'):
            raise BrokenJson("a number with millions of digits", self.offset)
        buffer, content = self._buffer, re.compile(rb'(?s)(?:[^"\\]++|\\.)*+')
        while self.unread(1) != b'"':
            is_plain = buffer.find(b'"', self._at) < 0 and not buffer.endswith(b"\\")
            found = None if is_plain else content.match(buffer, self._at)
            self._at = found.end() if found else len(buffer)
            if self.unread(1) != b'"' and not self._fill():
                raise BrokenJson(_TRUNCATED, self.offset + self._pending)
        self._at += 1

    def _key(self) -> str | BadValue:
        if self.peek() != b'"':
            raise self._unexpected("a key")
        key: str | BadValue = self.value()
        self._expect(b":")
        return key

    def _chunk(self, skipping: bool, *, keyed: bool) -> list[Any]:
        if self._pending < limits.BLOCK_BYTES and self._value_end(keyed) is None:
            self._fill()
        cut = self._likely_comma(keyed)
        return self._guess(cut, skipping, keyed) or self._step_through(skipping, keyed, patient=cut > 0)

    def _likely_comma(self, keyed: bool) -> int:
        """A position late in the block, or -1."""
        cut = self._at + limits.BLOCK_BYTES + 4096
        for text in (self._after_key, b'"', b",") if keyed else (self.opening,):
            cut = self._buffer.rfind(text, self._at, cut) if text and cut >= 0 else -1
        return cut

    def _guess(self, cut: int, skipping: bool, keyed: bool) -> list[Any]:
        if cut <= self._at:
            return []
        try:
            chunk = (_entries_in if keyed else self._elements_in)(self._buffer[self._at : cut], skipping)
        except UNREADABLE:
            return []
        self._at = cut if chunk else self._at
        return chunk

    def _elements_in(self, text: bytearray, skipping: bool) -> list[Any]:
        decode = _scan_elements if skipping else self.decode_chunk or decode_json
        elements: list[Any] = decode(b"".join((b"[", text, b"]")))
        return elements

    def _step_through(self, skipping: bool, keyed: bool, *, patient: bool) -> list[Any]:
        """One element and, after a wrong guess, the rest of the block, so that guessing costs at most one decoding."""
        stop = self.offset + (limits.BLOCK_BYTES if patient else 4096)
        key = self._key() if keyed else None
        if skipping and not self.fits(limits.STREAMED_BYTES):
            self.skip()
            return [None]
        chunk = [self.value() if key is None else _entry(key, self.value())]
        while self.offset < stop and self._skip_space() and self.unread(1) == b",":
            comma, self._at = self._at, self._at + 1
            try:
                if (end := self._value_end(keyed)) is not None:
                    chunk.append(_entry(self._key(), self._take(end)) if keyed else self._take(end))
                    continue
            except BrokenJson:
                pass  # It is raised again once the elements before it have left.
            self._at = comma
            break
        return chunk

    def _value_end(self, keyed: bool) -> int | None:
        """As `_end`, for an element or for the value of an entry."""
        if not keyed:
            return self._end()
        if (key := _KEY.match(self._buffer, self._at)) is None:
            return None
        start, self._at = self._at, key.end()
        try:
            return self._end()
        finally:
            self._at = start

    def _sound_lines(self, decoder: Callable[[bytes], Callable[[bytes], Any]]) -> list[Any]:
        """The lines that are each a document, up to the first that is not."""
        text, line = self.unread(limits.BLOCK_BYTES + 4096), self.line
        lines = BytesIO(text).readlines()  # Several times faster than `split` on long lines.
        documents: list[Any] = []
        with suppress(*UNREADABLE):
            documents.extend(map(decoder(text), lines if text.endswith(b"\n") else lines[:-1]))
        self._at += sum(map(len, lines[: len(documents)]))
        self._counted_offset, self._counted_line = self.offset, line + len(documents)
        return documents

    def _document(self, end: int) -> Any:
        if not _AFTER_DOCUMENT.match(self._buffer, end):
            raise BrokenJson("trailing characters", self._buffer_offset + end)
        return self._take(end, strict=True)

    def _take(self, end: int, *, strict: bool = False) -> Any:
        text = self._buffer[self._at : end]
        try:
            try:
                value = decode_json(text)
            except UNREADABLE:
                if strict:
                    raise
                value = decode_around_flaws(bytes(text), decode_json, self.offset, self._name)
        except UNREADABLE as error:
            cause, position = _explain(error)
            raise BrokenJson(cause, self.offset + (position or 0)) from None
        self._at = end
        return value

    def _whole_end(self) -> int:
        if (end := self._await_end(limits.UNMEASURED_BYTES)) is None:
            self._fill_if_allowed()
            end = self._await_end(limits.RECORD_BYTES)
        if end is None:
            raise _too_large(self.offset)
        return end

    def _fill_if_allowed(self) -> None:
        """The rest of a large value waits on disk until its size is known."""
        from tempfile import TemporaryFile

        def chunks() -> Iterator[bytes]:
            for at in range(self._at, len(self._buffer), limits.BLOCK_BYTES):
                yield bytes(self._buffer[at : at + limits.BLOCK_BYTES])
            for chunk in self.data:
                if self._pending + spool.tell() > limits.RECORD_BYTES + limits.STREAMED_BYTES:
                    raise _too_large(self.offset)
                spool.write(chunk)
                yield chunk

        with TemporaryFile() as spool:
            try:
                with suppress(RecursionError):
                    JsonStream(chunks(), self.offset).skip()
            except BrokenJson:
                self._append_from(spool)  # What follows a bad line is still to be read.
                raise
            self._append_from(spool)

    def _append_from(self, file: IO[bytes]) -> None:
        file.seek(0)
        while chunk := file.read(limits.BLOCK_BYTES):
            self._buffer += chunk

    def _await_end(self, most: int) -> int | None:
        self.peek()
        while (end := self._end()) is None:
            if self._pending > most:
                return None
            self._grow(most)
        return end if end - self._at <= most else None

    def _end(self) -> int | None:
        """Where the value ends in the buffer, or None if more must arrive."""
        try:
            with memoryview(self._buffer) as whole, whole[self._at :] as text:
                size = _size_of(text, self.offset, is_all=self._ended)
        except BrokenJson:
            size = self._size_with_flaws()
        if size is None:
            return None
        end = self._at + size
        self._skip_space()
        return end

    def _size_with_flaws(self) -> int | None:
        """Looks at little more than the value, which may be one of many bad ones in the buffer."""
        most = 256
        while True:
            is_last = most >= self._pending
            size = _size_of(masked(self.unread(most)), self.offset, is_all=is_last and self._ended)
            if size is not None or is_last:
                return size
            most *= 4

    def _expect(self, choices: bytes) -> bytes:
        found = self.peek()
        if not found or found not in choices:
            raise self._unexpected(" or ".join(f"'{chr(choice)}'" for choice in choices))
        self._at += 1
        return found

    def _closes(self, closer: bytes) -> bool:
        return self.peek() == closer and bool(self._expect(closer))

    def _unexpected(self, expected: str) -> BrokenJson:
        return BrokenJson(f"expected {expected}" if self.peek() else _TRUNCATED, self.offset)

    @property
    def _pending(self) -> int:
        return len(self._buffer) - self._at

    def _skip_space(self) -> bool:
        """Whether anything else has arrived."""
        space = _SPACE.match(self._buffer, self._at)
        assert space is not None
        self._at = space.end()
        return self._at < len(self._buffer)

    def _grow(self, most: int | None = None) -> bool:
        """Doubles what is pending, so that scanning it again is cheap, unless a writer has paused after a value."""
        before = self._pending
        while self._fill() and self._pending < 2 * before and self._pending <= (most or limits.RECORD_BYTES):
            if before < _RESCANNED_BYTES and self._buffer[-1] in b"\n}]":
                break
        return self._pending > before

    def _fill(self) -> bool:
        self._counted_line, self._buffer_offset = self.line, self.offset
        del self._buffer[: self._at]
        self._at = 0
        chunk = next(filter(None, self.data), b"")
        self._buffer += chunk
        self._ended = not chunk
        return not self._ended

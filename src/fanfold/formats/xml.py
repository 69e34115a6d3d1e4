"""Reads XML with expat, as the plain values that Bento gives.

An element is its text, or an object if it has attributes or children. An attribute's key starts with `-`, text beside
them is `#text`, and a name that repeats holds an array. Names are local: a namespace's prefix is left out.

Expat cannot go on after an error. To get past a bad element, a new parser is given the start tags that were open, and
then the bytes after that element. A document type declaration is left behind in the same way, because under one expat
silently drops an entity that it does not know.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from pyexpat import ExpatError, ParserCreate, errors
from typing import Any, NoReturn

from msgspec import Struct

from fanfold.base import limits
from fanfold.base.errors import ItemError
from fanfold.formats.text import decode_text, marked_encoding
from fanfold.formats.xml_text import REST_OF_TAG, UNPARSED, codec_named, declared_encoding, without_slips

ElementPath = tuple[str, ...]
"""The local names from the root down to an element."""

ANY_NAME, TEXT_KEY, ATTRIBUTE_PREFIX = "*", "#text", "-"

_SPACE = " \t\r\n"
_WHOLE_TAG = rb"""<(?:"[^"]*"|'[^']*'|[^>"'])*+>"""
_MOST_PATHS_NOTED = 200
_CUT_SHORT = (
    errors.XML_ERROR_NO_ELEMENTS,
    errors.XML_ERROR_UNCLOSED_TOKEN,
    errors.XML_ERROR_PARTIAL_CHAR,
    errors.XML_ERROR_UNCLOSED_CDATA_SECTION,
)
_NEXT_DOCUMENT = (errors.XML_ERROR_JUNK_AFTER_DOC_ELEMENT, errors.XML_ERROR_MISPLACED_XML_PI)


class BadElement(Struct, frozen=True):
    """Stands for an element that could not be read, in a document whose other elements can."""

    text: bytes
    line: int
    cause: str


class _DoctypeEnded(Exception):
    """Stops a parser. Its arguments are the parser's byte index and line."""


def local_name(name: str) -> str:
    return name.rpartition(":")[2]


def parse_xml(document: bytes | str) -> dict[str, Any]:
    """Gives an object whose one key is the root's name. Bytes are decoded as they declare."""
    if isinstance(document, bytes):
        encoding = marked_encoding(document) or declared_encoding(document)
        document = document if encoding == "utf-8" else decode_text(document, encoding)
    reader = ElementReader((ANY_NAME,))
    data = document.removeprefix("\ufeff").encode() if isinstance(document, str) else document
    root, *others = (value for block in reader.read([data]) for value in block)
    if type(root) is BadElement:
        raise ItemError(root.cause, kind="input")
    if others:
        raise ItemError("not valid XML: it has more than one root element", kind="input")
    return {local_name(reader.name): root}


class ElementReader:
    """Gives the value of each element at a path, from documents in UTF-8. It holds only the element that is open."""

    def __init__(self, path: ElementPath) -> None:
        self._path = self._as_written = path
        self.name = ""
        """The name of the last element at the path, as it is written. It is empty until there is one."""
        self.paths_seen: dict[ElementPath, int] = {}
        """How often other paths came before that, for a message."""
        self._above: list[str] = []
        """The open elements that are not read."""
        self._values: list[Any] = []
        self._held, self._held_from = bytearray(), 0
        """The bytes that are not done with, and their offset in the input."""
        self._element_from: int | None = None
        """The offset of the open element at the path."""
        self._root_ended: int | None = None
        """The offset after a root that was read past, where a parser need not find another."""
        self._encodings: set[str] = set()
        self._parser: Any = None

    def read(self, chunks: Iterable[bytes]) -> Iterator[list[Any]]:
        """Gives the values, or a `BadElement` for one, as they end. Raises ItemError if it cannot go on."""
        self._chunks = iter(chunks)
        self._restart(0, 1)
        try:
            while self._parse():
                yield from self._ended()
        except ItemError:
            yield from self._ended()
            raise
        finally:
            self._parser = None  # It and its handlers refer to each other.
        yield from self._ended()

    def _ended(self) -> list[list[Any]]:
        values, self._values = self._values, []
        return [values] if values else []

    def _take_chunk(self) -> bool:
        if len(self._held) > limits.RECORD_BYTES:
            limit = limits.named("record size", limits.RECORD_BYTES)
            raise ItemError(f"the element at byte {self._held_from:,} is over {limit}", kind="input")
        self._held += (chunk := next(self._chunks, b""))
        return bool(chunk)

    def _release(self, offset: int) -> None:
        if offset > self._held_from:
            del self._held[: offset - self._held_from]
            self._held_from = offset

    def _restart(self, offset: int, line: int) -> None:
        """Makes a parser that goes on from that offset, which is on that line."""
        self._release(offset)
        self._parser = parser = ParserCreate("utf-8")
        parser.buffer_text = True
        parser.Parse(start_tags := "".join(f"<{name}>" for name in self._above).encode())
        self._origin, self._fed, self._lines_before = offset - len(start_tags), offset, line - 1
        self._element_from = None
        parser.XmlDeclHandler, parser.EntityDeclHandler = self._note_encoding, self._refuse_entity
        parser.EndDoctypeDeclHandler = self._leave_doctype
        self._build_values(parser)

    def _parse(self) -> bool:
        """Parses a block of bytes, and tells whether there may be more."""
        parser, start = self._parser, self._fed - self._held_from
        is_last = start == len(self._held) and not self._take_chunk()
        data = self._held[start : start + limits.BLOCK_BYTES]
        self._fed += len(data)
        try:
            parser.Parse(data, is_last)
        except _DoctypeEnded as ended:
            self._restart(self._origin + ended.args[0] + 1, self._lines_before + ended.args[1])
        except ExpatError as error:
            if (
                errors.messages[error.code] == errors.XML_ERROR_NO_ELEMENTS
                and self._origin == self._root_ended
                and not self._is_in_root()
            ):
                return False
            offset = max(self._origin + parser.ErrorByteIndex, self._held_from)
            self._recover(errors.messages[error.code], offset, self._lines_before + error.lineno)
        else:
            if self._element_from is None:
                self._pieces.clear()
            self._release(self._origin + parser.CurrentByteIndex if self._element_from is None else self._element_from)
            return not is_last
        return True

    def _build_values(self, parser: Any) -> None:
        """The handlers are closures, since they run for every tag and locals are quicker than attributes."""
        self._pieces: list[str] = []
        pieces, enters, join, deepest = self._pieces, self._enters, "".join, limits.XML_DEPTH
        parents: list[Any] = []
        fields: Any = None

        def start(name: str, attributes: dict[str, str]) -> None:
            nonlocal fields
            if not parents:
                pieces.clear()
                if not enters(name):
                    return
            else:
                if len(parents) >= deepest:
                    raise _too_deep()
                if fields is None:
                    fields = {}
                if pieces:
                    if text := join(pieces).strip(_SPACE):
                        _add_text(fields, text)
                    pieces.clear()
            parents.append(fields)
            fields = _keyed(attributes) if attributes else None

        def end(name: str) -> None:
            nonlocal fields
            if not parents:
                self._above.pop()
                return
            value = join(pieces).strip(_SPACE)
            pieces.clear()
            if fields is not None:
                if value:
                    _add_text(fields, value)
                value = fields
            fields = parents.pop()
            if fields is None:
                self._values.append(value)
                self._element_from = None
            elif (key := local_name(name) if ":" in name else name) not in fields:
                fields[key] = value
            else:
                _add_again(fields, key, value)

        parser.StartElementHandler, parser.EndElementHandler, parser.CharacterDataHandler = start, end, pieces.append

    def _enters(self, name: str) -> bool:
        """Takes a start tag outside the elements that are read, and tells whether it begins one."""
        if len(self._above) + 1 == len(self._path) and self._is_at_path(name):
            self.name, self._element_from = name, self._origin + self._parser.CurrentByteIndex
            return True
        self._above.append(name)
        if len(self._above) > limits.XML_DEPTH:
            raise _too_deep()
        if not self.name:
            path = tuple(map(local_name, self._above))
            if path in self.paths_seen or len(self.paths_seen) < _MOST_PATHS_NOTED:
                self.paths_seen[path] = self.paths_seen.get(path, 0) + 1
        return False

    def _is_in_root(self) -> bool:
        return bool(self._above) or self._element_from is not None

    def _is_at_path(self, name: str) -> bool:
        names = (*self._above, name)
        if names != self._as_written and len(names) == len(self._path) and is_along(names, self._path):
            self._as_written = names
        return names == self._as_written

    def _note_encoding(self, _version: str, encoding: str | None, _standalone: int) -> None:
        if not self._encodings and (self.name or self.paths_seen):
            self._encodings.add("utf-8")  # An earlier document had no declaration.
        self._encodings.add((encoding or "utf-8").lower())
        if len(self._encodings) > 1 and len(set(map(codec_named, self._encodings))) > 1:
            raise ItemError("its documents declare different encodings; read them as separate files", kind="input")

    def _refuse_entity(self, name: str, *_: object) -> NoReturn:
        line = self._lines_before + self._parser.CurrentLineNumber
        cause = "entities are refused, since they can read other files or expand without limit"
        raise ItemError(f"the XML declares the entity `{name}` on line {line:,}; {cause}", kind="input")

    def _leave_doctype(self) -> NoReturn:
        raise _DoctypeEnded(self._parser.CurrentByteIndex, self._parser.CurrentLineNumber)

    def _recover(self, cause: str, offset: int, line: int) -> None:
        """Restarts the parser beyond an error at that offset and line, or raises ItemError."""
        if cause in _NEXT_DOCUMENT and not self._is_in_root() and offset > self._origin:
            self._restart(offset, line)
            return
        message = self._described(cause, offset, line)
        start = self._start_of_bad_element(offset)
        if start is None:
            raise ItemError(message, kind="input")
        line -= self._held.count(b"\n", start - self._held_from, offset - self._held_from)
        self._release(start)
        if (text := self._whole_element()) is None:
            raise ItemError(f"{message}; the `{self.name}` that starts on line {line:,} never ends", kind="input")
        self._values.append(self._read_leniently(text, line, message))
        self._root_ended = None if self._above else start + len(text)
        self._restart(start + len(text), line + text.count(b"\n"))

    def _described(self, cause: str, offset: int, line: int) -> str:
        at = offset - self._held_from
        if cause in _CUT_SHORT and self._is_in_root():
            return f"the XML is truncated on line {line:,}"
        if "\udc80" <= self._held[at : at + 4].decode(errors="surrogateescape")[:1] <= "\udcff":
            cause = "a byte that is not UTF-8, and no other encoding is declared,"
        return f"not valid XML: {cause} on line {line:,} (byte {offset:,})"

    def _start_of_bad_element(self, error_offset: int) -> int | None:
        """Gives None if the error is outside the elements that are read. It may be in the start tag of one."""
        if self._element_from is not None:
            return self._element_from
        end = error_offset - self._held_from
        at = self._held.rfind(b"<", 0, end)
        if at < 0 or re.match(_WHOLE_TAG, self._held[at:end]):
            at = end
        tag = re.match(rb"<([^\s/<>!?]+)", self._held[at : at + limits.BLOCK_BYTES])
        if tag is None or not self._is_at_path(name := tag[1].decode(errors="replace")):
            return None
        self.name = name
        return self._held_from + at

    def _whole_element(self) -> bytes | None:
        """Reads on to the end of the element that the held bytes start with, by counting the tags of its name."""
        tags = re.compile(rb"(?s)%b|<(/?)%b(?=[\s/>])%b" % (UNPARSED, re.escape(self.name.encode()), REST_OF_TAG))
        while (end := _end_of_element(tags, self._held)) is None:
            searched = len(self._held)
            while self._take_chunk() and limits.BLOCK_BYTES < len(self._held) < 2 * searched:
                pass  # A large element is searched again only when it has doubled.
            if len(self._held) == searched:
                return None
        return bytes(self._held[:end])

    def _read_leniently(self, text: bytes, line: int, cause: str) -> Any:
        reader = ElementReader((ANY_NAME,))
        reader._restart(0, 1)
        try:
            reader._parser.Parse(without_slips(text), True)
        except ExpatError:
            return BadElement(text, line, cause)
        finally:
            reader._parser = None
        return reader._values[0]


def is_along(names: Iterable[str], path: ElementPath) -> bool:
    """Whether the names fit the path, as far as both go."""
    return all(wanted in (ANY_NAME, local_name(name)) for name, wanted in zip(names, path, strict=False))


def _too_deep() -> ItemError:
    return ItemError(f"the XML is nested beyond the nesting depth limit of {limits.XML_DEPTH}", kind="input")


def _end_of_element(tags: re.Pattern[bytes], text: bytearray) -> int | None:
    depth = 0
    for tag in tags.finditer(text):
        if tag[1] is not None:
            depth += -1 if tag[1] else not tag[0].endswith(b"/>")
            if not depth:
                return tag.end()
    return None


def _keyed(attributes: dict[str, str]) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for name, value in attributes.items():
        if (key := ATTRIBUTE_PREFIX + (local_name(name) if ":" in name else name)) in fields:
            _add_again(fields, key, value)
        else:
            fields[key] = value
    return fields


def _add_again(fields: dict[str, Any], key: str, value: Any) -> None:
    if type(earlier := fields[key]) is list:
        earlier.append(value)
    else:
        fields[key] = [earlier, value]


def _add_text(fields: dict[str, Any], text: str) -> None:
    """Text on both sides of a child is joined with a space."""
    if TEXT_KEY in fields:
        earlier, fields[TEXT_KEY] = fields[TEXT_KEY], None
        earlier += " " + text  # With no other reference to it, the string grows in place.
        text = earlier
    fields[TEXT_KEY] = text

"""Decodes text as its source declares: by a byte order mark, else by a charset, else as UTF-8."""

from __future__ import annotations

import codecs
import re
from collections.abc import AsyncIterator, Iterable, Iterator
from functools import lru_cache

from fanfold.base.errors import ItemError

MARKS = {
    codecs.BOM_UTF8: "utf-8-sig",
    codecs.BOM_UTF32_LE: "utf-32",  # It starts with the mark of UTF-16, so it must come first.
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_ANY_MARK = tuple(MARKS)


class UndecodableText(ItemError):
    """The bytes are not text in the encoding that was declared for them."""


@lru_cache(256)
def charset_of(content_type: str | None) -> str | None:
    """Gives the codec of the charset that a content type names, or None if that is UTF-8 or no known charset."""
    if not content_type or ";" not in content_type:
        return None
    found = re.search(r"(?i);\s*charset\s*=\s*[\"']?([-\w.:]+)", content_type)
    if found is None or not is_encoding(found[1]):
        return None
    name = codecs.lookup(found[1]).name
    return None if name in ("utf-8", "ascii", "idna", "punycode") or name.endswith("escape") else name


@lru_cache(256)
def text_charset(content_type: str | None) -> str | None:
    """As `charset_of`, but only for a type of text. Some servers name a charset for images and archives too."""
    is_text = re.match(r"(?i)\s*(text/|[^;]*(json|jsonl|jsonlines|csv|xml|yaml)\s*;)", content_type or "")
    return charset_of(content_type) if is_text else None


def is_encoding(name: str) -> bool:
    try:
        "".encode(name)
    except (LookupError, ValueError):
        return False
    return True


def marked_encoding(content: bytes) -> str | None:
    if not content.startswith(_ANY_MARK):
        return None
    return next(encoding for mark, encoding in MARKS.items() if content.startswith(mark))


def decode_text(content: bytes, charset: str | None = None, errors: str = "strict") -> str:
    encoding = marked_encoding(content) or charset or "utf-8"
    try:
        return content.decode(encoding, errors)
    except UnicodeDecodeError as error:
        raise UndecodableText(f"not {_shown(encoding)} text (byte {error.start:,})", kind="input") from None


def in_utf8(content: bytes, charset: str | None = None) -> bytes:
    """Gives the same bytes, unchecked, where nothing is declared."""
    return decode_text(content, charset).encode() if charset or content.startswith(_ANY_MARK) else content


def recode_stream(encoding: str, chunks: Iterable[bytes]) -> Iterator[bytes]:
    try:
        yield from map(str.encode, codecs.iterdecode(chunks, encoding))
    except UnicodeError as error:
        raise ItemError(f"it is not {encoding}: {getattr(error, 'reason', error)}", kind="input") from None


async def stream_in_utf8(chunks: AsyncIterator[bytes], charset: str | None) -> AsyncIterator[bytes]:
    """As `in_utf8`, for bytes that are still arriving."""
    head = b""
    async for chunk in chunks:
        head += chunk
        if not any(mark.startswith(head) and mark != head for mark in MARKS):
            break
    encoding = marked_encoding(head) or charset
    decoder = codecs.getincrementaldecoder(encoding)() if encoding else None
    arrived: bytes | None = head
    try:
        while arrived is not None:
            if recoded := decoder.decode(arrived).encode() if decoder else arrived:
                yield recoded
            arrived = await anext(chunks, None)
        if decoder and (rest := decoder.decode(b"", True)):
            yield rest.encode()
    except UnicodeError:
        raise UndecodableText(f"not {_shown(encoding or '')} text", kind="input") from None


def _shown(encoding: str) -> str:
    return encoding.removesuffix("-sig").upper()

"""Decodes text as its source declares: by a byte order mark, else by a charset, else as UTF-8."""

from __future__ import annotations

import codecs
import re
from collections.abc import Iterable, Iterator

from fanfold.base.errors import ItemError

MARKS = {
    codecs.BOM_UTF8: "utf-8-sig",
    codecs.BOM_UTF32_LE: "utf-32",  # It starts with the mark of UTF-16, so it must come first.
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_ANY_MARK = tuple(MARKS)


def charset_of(content_type: str | None) -> str | None:
    """Gives the codec of the charset that a content type names, or None if that is UTF-8 or no known charset."""
    if not content_type or ";" not in content_type:
        return None
    found = re.search(r"(?i);\s*charset\s*=\s*[\"']?([-\w.:]+)", content_type)
    if found is None or not is_encoding(found[1]):
        return None
    name = codecs.lookup(found[1]).name
    return None if name in ("utf-8", "ascii", "idna", "punycode") or name.endswith("escape") else name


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


def decode_text(content: bytes, charset: str | None = None) -> str:
    encoding = marked_encoding(content) or charset or "utf-8"
    try:
        return content.decode(encoding)
    except UnicodeDecodeError as error:
        raise ItemError(f"not {_shown(encoding)} text (byte {error.start:,})", kind="input") from None


def in_utf8(content: bytes, charset: str | None = None) -> bytes:
    """Gives the same bytes, unchecked, where nothing is declared."""
    return decode_text(content, charset).encode() if charset or content.startswith(_ANY_MARK) else content


def recode_stream(encoding: str, chunks: Iterable[bytes]) -> Iterator[bytes]:
    try:
        yield from map(str.encode, codecs.iterdecode(chunks, encoding))
    except UnicodeError as error:
        raise ItemError(f"it is not {encoding}: {getattr(error, 'reason', error)}", kind="input") from None


def _shown(encoding: str) -> str:
    return encoding.removesuffix("-sig").upper()

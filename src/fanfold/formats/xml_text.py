"""Tells the encoding of an XML document, and fixes the slips in its text that Bento's reader overlooks."""

from __future__ import annotations

import codecs
import re

from fanfold.base.errors import ItemError
from fanfold.formats.text import is_encoding

HEAD_BYTES = 1024
"""A declaration is looked for within so many bytes of the start."""

_UNMARKED = {b"<\0\0\0": "utf-32-le", b"\0\0\0<": "utf-32-be", b"<\0": "utf-16-le", b"\0<": "utf-16-be"}
_DECLARATION = rb"""\s*<\?xml\s[^>]*?\bencoding\s*=\s*["']([^"'>]*)"""
_ALIASES = {"windows-31j": "cp932", "x-sjis": "cp932", "windows-874": "cp874"}
_SUPERSETS = {
    "ascii": "utf-8",
    "iso8859-1": "cp1252",
    "shift_jis": "cp932",
    "gb2312": "gb18030",
    "gbk": "gb18030",
    "euc_kr": "cp949",
}
"""Programs that declare the one write the other, so browsers and Bento read them like this too."""

UNPARSED = rb"<!--.*?(?:-->|\Z)|<!\[CDATA\[.*?(?:]]>|\Z)|<\?.*?(?:\?>|\Z)"
"""Matches the parts of a document in which tags and entities mean nothing."""
REST_OF_TAG = rb"""(?:"[^"<]*"|'[^'<]*'|[^<>])*+>"""
_STRAY_AMPERSAND = rb"&(?!(?:amp|lt|gt|quot|apos|#[0-9]+|#x[0-9a-fA-F]+);)"
_MARKUP = rb"(?s)%b|(<[^\s/<>!?]++)(%b)|%b" % (UNPARSED, REST_OF_TAG, _STRAY_AMPERSAND)
_ATTRIBUTE = rb"""\s*+([^\s=/>"']++)(?:\s*=\s*("[^"]*"|'[^']*'|(?:[^\s/>"']|/(?!>))++))?"""


def declared_encoding(head: bytes) -> str:
    """Gives the codec of a document that starts with these bytes and has no byte order mark."""
    if unmarked := next((name for start, name in _UNMARKED.items() if head.startswith(start)), None):
        return unmarked
    found = re.match(_DECLARATION, head[:HEAD_BYTES])
    return codec_named(found[1].decode("latin-1")) if found else "utf-8"


def declaring_utf8(content: bytes) -> bytes:
    """Corrects the declaration, if there is one, of text that has just been converted to UTF-8."""
    found = re.match(_DECLARATION, content[:HEAD_BYTES]) if b"<?xml" in content[:HEAD_BYTES] else None
    if found is None or found[1].upper() == b"UTF-8":
        return content
    return content[: found.start(1)] + b"UTF-8" + content[found.end(1) :]


def codec_named(label: str) -> str:
    """Gives the codec for the name in a declaration that could be read as ASCII."""
    name = _ALIASES.get(label.lower(), label or "utf-8")
    if not is_encoding(name):
        raise ItemError(f"the XML declares the unknown encoding `{label}`", kind="input")
    name = codecs.lookup(name).name
    # .NET declares UTF-16 for a string, whatever that is later saved as.
    return "utf-8" if name.startswith(("utf-16", "utf-32")) else _SUPERSETS.get(name, name)


def without_slips(text: bytes) -> bytes:
    """Escapes each `&` that starts no entity of XML, and puts the value of each attribute in quotes."""
    return re.sub(_MARKUP, _fixed_markup, text)


def _fixed_markup(found: re.Match[bytes]) -> bytes:
    if found[1] is None:
        return b"&amp;" if found[0] == b"&" else found[0]
    return found[1] + re.sub(_STRAY_AMPERSAND, b"&amp;", re.sub(_ATTRIBUTE, _quoted, found[2]))


def _quoted(attribute: re.Match[bytes]) -> bytes:
    """An attribute with no value has its name for one."""
    name, value = attribute[1], attribute[2] or attribute[1]
    return b" %b=%b" % (name, value) if value[:1] in b"\"'" else b' %b="%b"' % (name, value)

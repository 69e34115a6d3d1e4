"""Writes plain values as XML, in the shapes that `formats.xml` reads."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any

from fanfold.base.errors import ItemError
from fanfold.formats.xml import ATTRIBUTE_PREFIX, TEXT_KEY

_IN_TEXT = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;", "\r": "&#xD;"})
_IN_ATTRIBUTE = _IN_TEXT | str.maketrans({'"': "&quot;", "\n": "&#xA;", "\t": "&#x9;"})
_FORBIDDEN = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")


def write_xml(name: str, value: Any, indent: str | None, to_text: Callable[[Any], str]) -> bytes:
    """Writes an element, or one for each value of an array. Keys are sorted. Without an indent it is one line."""
    text = ("" if indent is None else "\n").join(_lines(name, value, "", indent or "", to_text))
    if found := _FORBIDDEN.search(text):
        raise ItemError(f"XML cannot hold the character U+{ord(found[0]):04X}")
    return text.encode()


@lru_cache(1024)
def checked_name(name: str) -> str:
    if not re.fullmatch(r"[^\W\d][\w.-]*(:[^\W\d][\w.-]*)?", name):
        raise ItemError(f"`{name}` cannot be the name of an XML element or attribute")
    return name


def _lines(name: str, value: Any, margin: str, indent: str, to_text: Callable[[Any], str]) -> Iterator[str]:
    if isinstance(value, list):
        for element in value or [None]:
            yield from _lines(name, element, margin, indent, to_text)
        return
    tag, text, children = checked_name(name), "", []
    for key, entry in sorted(value.items()) if isinstance(value, dict) else [(TEXT_KEY, value)]:
        if key == TEXT_KEY:
            text = _plain(key, entry, to_text).translate(_IN_TEXT)
        elif key.startswith(ATTRIBUTE_PREFIX):
            tag += f' {checked_name(key[1:])}="{_plain(key, entry, to_text).translate(_IN_ATTRIBUTE)}"'
        else:
            children.append((key, entry))
    if not children:
        yield f"{margin}<{tag}>{text}</{name}>" if text else f"{margin}<{tag}/>"
        return
    yield f"{margin}<{tag}>{text}"
    for key, entry in children:
        yield from _lines(key, entry, margin + indent, indent, to_text)
    yield f"{margin}</{name}>"


def _plain(key: str, value: Any, to_text: Callable[[Any], str]) -> str:
    if isinstance(value, list | dict):
        raise ItemError(f"`{key}` must hold text, a number or a bool to be written as XML")
    return "" if value is None else to_text(value)

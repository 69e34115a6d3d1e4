"""Stored values as text of a bounded size. They go to the page as text, since JavaScript would round a long integer."""

from __future__ import annotations

from typing import Any

import msgspec

from fanfold.base.secrets import mask
from fanfold.formats.json import shown_json

_LINE_WIDTH = 200
_VALUES_IN_A_BLOCK = 500
_ENTRIES_SHOWN = 50
_DEEPEST = 20
_LONGEST_TEXT = 5000


def as_line(value: Any) -> str:
    shown = _Shortener(_ENTRIES_SHOWN).shorten(value)
    return (shown if isinstance(shown, str) else shown_json(shown).decode())[:_LINE_WIDTH]


def as_block(value: Any) -> str:
    shown = _Shortener(_VALUES_IN_A_BLOCK).shorten(value)
    return shown if isinstance(shown, str) else msgspec.json.format(shown_json(shown)).decode()


class _Shortener:
    def __init__(self, values: int) -> None:
        self._left = values

    def shorten(self, value: Any, depth: int = 0) -> Any:
        self._left -= 1
        if isinstance(value, dict):
            return self._entries(value, depth)
        if isinstance(value, list):
            kept: list[Any] = []
            while len(kept) < len(value) and self._has_room(len(kept), depth):
                kept.append(self.shorten(value[len(kept)], depth + 1))
            return kept + [_more(len(value) - len(kept))] * (len(kept) < len(value))
        return _text(value) if isinstance(value, str | bytes | BaseException) else value

    def _entries(self, value: dict[Any, Any], depth: int) -> dict[str, Any]:
        kept: dict[str, Any] = {}
        for shown, (key, entry) in enumerate(value.items()):
            if not self._has_room(shown, depth):
                return kept | {"…": _more(len(value) - shown)}
            kept[_text(key)] = self.shorten(entry, depth + 1)
        return kept

    def _has_room(self, shown: int, depth: int) -> bool:
        return self._left > 0 and shown < _ENTRIES_SHOWN and depth < _DEEPEST


def _text(value: object) -> str:
    """Masking comes before cutting, which could leave half a secret."""
    text = mask(value.decode(errors="replace") if isinstance(value, bytes) else str(value))
    cut = _more(len(text) - _LONGEST_TEXT) if len(text) > _LONGEST_TEXT else ""
    return text[:_LONGEST_TEXT].encode(errors="replace").decode() + cut


def _more(count: int) -> str:
    return f"… {count:,} more"

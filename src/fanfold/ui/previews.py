"""Stored values as text of a bounded size. They go to the page as text, since JavaScript would round a long integer."""

from __future__ import annotations

import re
from itertools import islice
from typing import Any

import msgspec

from fanfold.base.secrets import mask
from fanfold.formats.json import shown_json

_LINE_WIDTH = 200
_VALUES_IN_A_LINE, _VALUES_IN_A_BLOCK = 50, 500
_ELEMENTS_SHOWN, _SIBLINGS_SHOWN = 50, 2
_DEEPEST = 20
_LONGEST_TEXT, _LONGEST_MESSAGE = 5000, 1000
_BYTES_IN_A_ROW, _BYTES_DUMPED, _BYTES_QUOTED = 8, 256, 16
_UNREADABLE = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\ud800-\udfff]")


def as_line(value: Any) -> str:
    shown = _shortened(value, _VALUES_IN_A_LINE, _SIBLINGS_SHOWN)
    return (shown if isinstance(shown, str) and shown.strip() else shown_json(shown).decode())[:_LINE_WIDTH]


def as_block(value: Any, *, is_parent: bool = False) -> str:
    """A parent is shown for its own fields, so its arrays, which hold the item's siblings, are cut and come last."""
    if _is_binary(value):
        return _hex_dump(value)
    if is_parent and isinstance(value, dict):
        value = dict(sorted(value.items(), key=lambda entry: isinstance(entry[1], list)))
    shown = _shortened(value, _VALUES_IN_A_BLOCK, _SIBLINGS_SHOWN if is_parent else _ELEMENTS_SHOWN)
    return shown if isinstance(shown, str) and shown.strip() else msgspec.json.format(shown_json(shown)).decode()


def as_text(text: str, longest: int = _LONGEST_MESSAGE) -> str:
    """Masking comes before cutting, which could leave half a secret. What a browser would not draw is escaped."""
    text = mask(text)
    cut = _more(len(text) - longest) if len(text) > longest else ""
    return _UNREADABLE.sub(lambda found: ascii(found[0])[1:-1], text[:longest]) + cut


def _shortened(value: Any, budget: int, elements: int, depth: int = 0) -> Any:
    """Keeps `budget` values at most. Its own come first, and the containers in it share what is left."""
    if not isinstance(value, dict | list):
        return _scalar(value)
    room = budget if depth < _DEEPEST else 0
    kept = list(islice(value.values(), room)) if isinstance(value, dict) else value[: min(room, elements)]
    share = (room - len(kept)) // max(sum(isinstance(entry, dict | list) for entry in kept), 1)
    shown = [_shortened(entry, share, elements, depth + 1) for entry in kept]
    rest = [_more(len(value) - len(kept))] if len(kept) < len(value) else []
    if isinstance(value, list):
        return shown + rest
    keys = [as_text(str(key)) for key in islice(value, len(kept))]
    return dict(zip([*keys, "…"], shown + rest, strict=False))


def _scalar(value: Any) -> Any:
    if _is_binary(value):
        return f"{_size(value)}: {value[:_BYTES_QUOTED].hex(' ')}{' …' * (len(value) > _BYTES_QUOTED)}"
    if isinstance(value, str | bytes | BaseException):
        return as_text(value.decode() if isinstance(value, bytes) else str(value), _LONGEST_TEXT)
    return value


def _is_binary(value: Any) -> bool:
    return isinstance(value, bytes) and _UNREADABLE.search(value.decode(errors="surrogateescape")) is not None


def _hex_dump(data: bytes) -> str:
    lines = [_size(data)]
    for start in range(0, min(len(data), _BYTES_DUMPED), _BYTES_IN_A_ROW):
        row = data[start : start + _BYTES_IN_A_ROW]
        letters = re.sub(rb"[^ -~]", b".", row).decode()
        lines.append(f"{row.hex(' '):<{3 * _BYTES_IN_A_ROW}} {letters}")
    return "\n".join(lines + [_more(len(data) - _BYTES_DUMPED)] * (len(data) > _BYTES_DUMPED))


def _size(data: bytes) -> str:
    return f"binary, {len(data):,} byte{'s' * (len(data) != 1)}"


def _more(count: int) -> str:
    return f"… {count:,} more"

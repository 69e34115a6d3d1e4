"""Tells whether an input file is still what it was, and which of its bytes were there before the run."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from zlib import crc32

from msgspec import Struct

_TAIL_BYTES = 4096
_VALUE = "\x01"
"""Stands for a computed value while a template is made absolute."""

PathTemplate = tuple[str, ...]
"""The text before, between and after the computed values of a path. A fixed path is one piece."""


class InputMark(Struct, frozen=True, array_like=True):
    """An input as it was when the run began. It is stored in the journal."""

    path: str
    size: int | None = None
    """None for a pipe or a URL."""
    version: str = ""
    """A file's time of modification, or an object's version."""
    tail: int | None = None
    """Set if the run may write to the file: a checksum of its last bytes, which appending leaves as they are."""


def mark_file(path: str, *, may_be_written: bool) -> InputMark:
    status = os.stat(path)
    tail = _tail(path, status.st_size) if may_be_written else None
    return InputMark(path, status.st_size, str(status.st_mtime_ns), tail)


def has_only_grown(mark: InputMark) -> bool:
    size = mark.size or 0
    return os.path.getsize(mark.path) >= size and _tail(mark.path, size) == mark.tail


def _tail(path: str, size: int) -> int:
    with open(path, "rb") as file:
        file.seek(max(0, size - _TAIL_BYTES))
        return crc32(file.read(min(size, _TAIL_BYTES)))


def exact_version(path: str) -> str | None:
    """Gives a text that changes with any write or replacement, even one that restores the time of modification."""
    try:
        status = os.stat(path)
    except FileNotFoundError:
        return None
    return f"{status.st_ino}:{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}"


def fits_any(path: str, templates: Iterable[re.Pattern[str]]) -> bool:
    return any(template.fullmatch(os.path.realpath(path)) for template in templates)


def pattern_of(template: PathTemplate) -> re.Pattern[str]:
    """Gives what matches the real path of each file that the template can name."""
    pieces = os.path.realpath(_VALUE.join(template)).split(_VALUE)
    return re.compile(f"[^{re.escape(os.sep)}]*".join(map(re.escape, pieces)))

"""Works out where an item belongs in a buffer that gathers, for the dialects that have one."""

from __future__ import annotations

import time
from typing import Any

from fanfold.base.errors import ItemError
from fanfold.connectors.gathering.buffer import GATHERED
from fanfold.connectors.gathering.keys import group_metadata
from fanfold.connectors.gathering.windows import WINDOW_END, YEAR_ONE, Windowing, end_text
from fanfold.functions.timestamps import SECOND
from fanfold.languages.bloblang.library.times import as_timestamp

_YEAR_10000 = 253_402_300_800 * SECOND


def event_time(value: Any, field: str) -> int:
    """Gives nanoseconds for Unix seconds or RFC 3339."""
    nanoseconds = as_timestamp(value, f"the result of `{field}`").nanoseconds
    if not YEAR_ONE < nanoseconds < _YEAR_10000:
        raise ItemError(f"`{field}` gave `{value}`, which is not in the years 1 to 9999; a number is seconds")
    return nanoseconds


def is_alone(metadata: dict[str, Any]) -> bool:
    """The item has passed no buffer, as in a retry or a call of the library."""
    return GATHERED not in metadata


def window_of_one(rule: Windowing, moment: int | None) -> dict[str, Any]:
    return {WINDOW_END: end_text(rule.first_end(time.time_ns() if moment is None else moment))}


def group_of_one(place: tuple[str, int | None, str | None]) -> dict[str, Any]:
    return group_metadata(place[0], place[1], 1)

"""Defines the field types that several steps, triggers and targets share."""

from __future__ import annotations

import re
from typing import Annotated, Any

from fanfold.base.durations import parse_seconds
from fanfold.base.settings import Doc, Parsed, Settings
from fanfold.languages.starlang import describe

_LONGEST_SECONDS = 366 * 24 * 3600


def seconds_of(duration: Any) -> float:
    """A number of milliseconds, or text such as `2s`. Raises ValueError."""
    if isinstance(duration, bool) or not isinstance(duration, str | int | float):
        raise ValueError(f"expected a duration, found {describe(duration)}")
    if isinstance(duration, str) and re.fullmatch(r"\d+(\.\d+)?", duration):
        duration = float(duration)
    milliseconds = parse_seconds(duration) * 1000 if isinstance(duration, str) else duration
    if not 0 <= milliseconds <= _LONGEST_SECONDS * 1000:
        raise ValueError("a duration must be between 0 and a year")
    return float(milliseconds / 1000)


def _positive_seconds(duration: Any) -> float:
    if not (seconds := seconds_of(duration)):
        raise ValueError("must be longer than 0")
    return seconds


def _not_empty(value: Any) -> Any:
    if not value:
        raise ValueError("must not be empty")
    return value


def not_empty(written: Any) -> Parsed:
    return Parsed(_not_empty, written)


DURATION = Parsed(seconds_of, float | str)
POSITIVE_DURATION = Parsed(_positive_seconds, float | str)
StepList = Annotated[list[Any], not_empty(list[Any]), Doc("The steps to run, in order.")]


class Described(Settings, frozen=True, kw_only=True, rename="kebab"):
    description: Annotated[str, Doc("A note for readers. It has no effect.")] = ""


class WithSteps(Described, frozen=True, kw_only=True):
    steps: StepList

"""Warns of data that a step reads as the flow asks, but that looks otherwise."""

from __future__ import annotations

from functools import partial

from fanfold.runtime.log import RepeatedLog

_log = RepeatedLog(at_once=1)


def warner(reader: str) -> partial[None]:
    """Gives a function that logs each doubt once, and then once a minute."""
    return partial(_warn, reader)


def _warn(reader: str, doubt: str) -> None:
    _log(reader + doubt, "warning", f"{reader}: {doubt}")

"""One way to say something during a run. It goes to the logger `fanfold` unless the command line takes it."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import Any, Literal

from fanfold.base.secrets import mask

Severity = Literal["debug", "info", "warning", "error"]
LogHandler = Callable[[Severity, str, dict[str, Any]], None]

_MOST_CAUSES = 100
_REPEATED_AFTER_SECONDS = 60


def _to_logging(level: Severity, message: str, fields: dict[str, Any]) -> None:
    import logging

    getattr(logging.getLogger("fanfold"), level)(with_fields(message, fields))


_handler: LogHandler = _to_logging


def send_logs_to(handler: LogHandler) -> LogHandler:
    """Gives the one that it replaces."""
    global _handler
    replaced, _handler = _handler, handler
    return replaced


def log(level: Severity, message: str, fields: dict[str, Any] | None = None) -> None:
    shown = {name: mask(value) if isinstance(value, str) else value for name, value in (fields or {}).items()}
    _handler(level, mask(message), shown)


class RepeatedLog:
    """For what can go wrong a million times: the first few of each cause are logged, and then one a minute."""

    def __init__(self, at_once: int = 3, now: Callable[[], float] = time.monotonic) -> None:
        self._at_once, self._now = at_once, now
        self._causes: dict[str, tuple[int, float]] = {}
        """How often each has happened, and when it was last logged."""

    def __contains__(self, cause: str) -> bool:
        return cause in self._causes

    def __call__(self, cause: str, level: Severity, message: str, fields: dict[str, Any] | None = None) -> None:
        cause = cause if cause in self._causes or len(self._causes) < _MOST_CAUSES else ""
        (times, logged), now = self._causes.get(cause, (0, 0.0)), self._now()
        due = times < self._at_once or now - logged >= _REPEATED_AFTER_SECONDS
        self._causes[cause] = times + 1, now if due else logged
        if due:
            log(level, message, fields if times < self._at_once else {**(fields or {}), "times": times + 1})


def with_fields(message: str, fields: dict[str, Any]) -> str:
    return mask(" ".join([message, *(f"{name}={value}" for name, value in fields.items())]))

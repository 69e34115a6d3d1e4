"""One way to say something during a run. It goes to the logger `fanfold` unless the command line takes it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Literal

from fanfold.base.secrets import mask

Level = Literal["debug", "info", "warning", "error"]
Handler = Callable[[Level, str, dict[str, Any]], None]


def _to_logging(level: Level, message: str, fields: dict[str, Any]) -> None:
    import logging

    getattr(logging.getLogger("fanfold"), level)(with_fields(message, fields))


_handler: Handler = _to_logging


def send_logs_to(handler: Handler) -> Handler:
    """Gives the one that it replaces."""
    global _handler
    replaced, _handler = _handler, handler
    return replaced


def log(level: Level, message: str, fields: dict[str, Any] | None = None) -> None:
    _handler(level, mask(message), fields or {})


def with_fields(message: str, fields: dict[str, Any]) -> str:
    return mask(" ".join([message, *(f"{name}={value}" for name, value in fields.items())]))

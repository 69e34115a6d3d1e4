"""The options and the outcome of a call to a user's function. A flow that makes no call has these without asyncio."""

from __future__ import annotations

from collections.abc import Callable
from inspect import iscoroutinefunction
from math import inf
from typing import Any, Generic, TypedDict, TypeVar, cast

from msgspec import Struct

T = TypeVar("T")
R = TypeVar("R")
Errors = type[Exception] | tuple[type[Exception], ...]


class Outcome(Struct, Generic[T, R], frozen=True):
    """What became of one item."""

    index: int
    item: T
    value: R | None
    """None if it failed."""
    error: Exception | None
    """What the last attempt raised, or None if it succeeded."""
    attempts: int
    """0 if it was answered from the journal."""

    def result(self) -> R:
        """Gives the value, or raises the error."""
        if self.error is not None:
            raise self.error
        return cast(R, self.value)


class PolicyOptions(TypedDict, total=False):
    """The fields of `CallPolicy`, as keyword arguments."""

    concurrency: int | None
    rate: float | None
    retries: int
    backoff: float
    retry_on: Errors
    timeout: float | None


class CallPolicy(Struct, frozen=True, kw_only=True):
    """Holds the limits, timeout and retries that apply to the calls of one function."""

    concurrency: int | None = None
    rate: float | None = None
    retries: int = 0
    backoff: float = 0.1
    retry_on: Errors = Exception
    timeout: float | None = None

    def __post_init__(self) -> None:
        if self.concurrency is not None:
            require_number("concurrency", self.concurrency, int, positive=True)
        require_number("retries", self.retries, int, positive=False)
        require_number("backoff", self.backoff, float, positive=False)
        for name in ("rate", "timeout"):
            if getattr(self, name) is not None:
                require_number(name, getattr(self, name), float, positive=True)
        kinds = self.retry_on if isinstance(self.retry_on, tuple) else (self.retry_on,)
        if not all(isinstance(kind, type) and issubclass(kind, Exception) for kind in kinds):
            raise ValueError(f"`retry_on` must be an exception class or a tuple of them, not {self.retry_on!r}")


def require_number(name: str, value: Any, kind: Any, *, positive: bool) -> None:
    if not isinstance(value, int | kind) or not 0 <= value < inf or (positive and not value):
        number, bound = "a whole number" if kind is int else "a number", "above 0" if positive else "of at least 0"
        raise ValueError(f"`{name}` must be {number} {bound}, not {value!r}")


def is_async(function: Callable[..., Any]) -> bool:
    return iscoroutinefunction(function) or iscoroutinefunction(type(function).__call__)

"""How many arguments one of the user's Python functions takes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from msgspec import Struct


class Arity(Struct, frozen=True):
    parameters: tuple[str, ...]
    required: int
    variadic: bool
    """The last parameter takes any number of arguments."""


def arity_of(function: Callable[..., Any]) -> Arity:
    """Only positional parameters count."""
    from inspect import signature

    try:
        positional = [entry for entry in signature(function).parameters.values() if entry.kind <= entry.VAR_POSITIONAL]
    except ValueError:  # Some functions written in C have no signature.
        return Arity(("arguments",), 0, variadic=True)
    variadic = any(entry.kind is entry.VAR_POSITIONAL for entry in positional)
    required = sum(entry.default is entry.empty for entry in positional) - variadic
    return Arity(tuple([entry.name for entry in positional]), required, variadic)

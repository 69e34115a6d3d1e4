"""Defines the environment that a dialect gives to Starlang, and the lowered script that it gets back."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from msgspec import Struct

from fanfold.plan.nodes import Const, Expr


class ScriptEnvironment(Struct, frozen=True):
    property: Callable[[str], Expr] = lambda _: Const(None)
    """Gives the property of a constant name, or null."""
    properties: Callable[[], Expr] = lambda: Const({})
    """Gives a dict of every property. Only a script that lists them, or computes a name, calls it."""
    functions: Mapping[str, Callable[..., Any]] = {}
    """The user's Python functions. They shadow built-ins, and take and give plain values."""
    body_may_stream: bool = True
    """False where the body is known to be a value, which spares the code for the lazy case."""


class Script(Struct, frozen=True):
    value: Expr
    media_type: str | None = None
    """What the `output` directive gives, if there is one."""
    collects_body: bool = False
    """The script needs the body as a value: the caller must first put a stream's elements, as a list, in BODY."""
    streams_body: bool = False
    """If the body is a stream, the result may be that stream, mapped and filtered. Never with `collects_body`."""
    may_stream: bool = False
    """The result may be a stream: the body's, or one from `stream(array)`."""
    is_stream: bool = False
    """It is known to be one."""

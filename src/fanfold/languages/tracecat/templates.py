"""Lowers the fields of a workflow that hold templates."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from msgspec import Struct

from fanfold.base.spans import Span
from fanfold.languages.tracecat.lowering import Contexts
from fanfold.plan.nodes import Expr


class Iteration(Struct, frozen=True):
    """`for var.NAME in EXPR`."""

    name: str
    elements: Expr
    """Gives a list: an object's keys or a string's characters. Anything else fails."""


class UrlPart(Struct, frozen=True):
    """A template in a URL."""

    text: Expr
    """Gives a `str`."""
    encoded: bool
    """It ends in an encoder or in `FN.raw_url`, and is to be placed as it is."""
    span: Span


class Script(Struct, frozen=True):
    source: Expr
    """Gives Python source, in which a global stands for each template."""
    bindings: Expr
    """Gives a dict of those globals, as plain JSON values."""


def has_template(written: Any) -> bool:
    """Whether a YAML value holds a template at any depth."""
    raise NotImplementedError


class Templates:
    """Each method raises FlowError with every fault that it finds."""

    def __init__(self, contexts: Contexts, functions: Mapping[str, Callable[..., Any]] | None = None) -> None:
        """`functions` are the user's own, called as `FN.name(...)`."""

    def value(self, written: Any) -> Expr:
        """Any YAML value with templates in its strings and keys, as plain JSON. Without any, it is a `Const`."""
        raise NotImplementedError

    def condition(self, written: str) -> Expr:
        """A string that must be one whole template. Only the truthiness of the result may be used."""
        raise NotImplementedError

    def iteration(self, written: str) -> Iteration:
        """One `for_each` string."""
        raise NotImplementedError

    def url(self, written: str) -> list[str | UrlPart]:
        """Literal text and templates, in order."""
        raise NotImplementedError

    def function(self, written: str) -> Expr:
        """A Python lambda. Gives a callable from one JSON value, which it leaves unchanged, to a JSON value."""
        raise NotImplementedError

    def script(self, written: str) -> Script:
        """A Python script. A literal one that does not parse is refused."""
        raise NotImplementedError

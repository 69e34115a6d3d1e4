"""The tree that the parser builds."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from msgspec import Struct
from msgspec.structs import astuple

from fanfold.base.spans import Span

IMPLICIT_NAMES = ("$", "$$", "$$$")


class Syntax(Struct, frozen=True, eq=False):
    span: Span


class Literal(Syntax, frozen=True):
    value: Any


class Name(Syntax, frozen=True):
    name: str


class InterpolatedString(Syntax, frozen=True):
    """A string with interpolations."""

    parts: tuple[Syntax, ...]


class LiteralEntry(Syntax, frozen=True):
    """An array's element or an object's entry, which without a key is spread."""

    key: Syntax | None
    value: Syntax
    condition: Syntax | None = None


class Array(Syntax, frozen=True):
    entries: tuple[LiteralEntry, ...]


class Object(Syntax, frozen=True):
    entries: tuple[LiteralEntry, ...]


class Operation(Syntax, frozen=True):
    """An operator or a selector."""

    operator: str
    operands: tuple[Syntax, ...]


class Application(Syntax, frozen=True):
    function: Syntax
    arguments: tuple[Syntax, ...]


class FunctionParameter(Syntax, frozen=True):
    name: str
    default: Syntax | None = None


class Arrow(Syntax, frozen=True):
    parameters: tuple[FunctionParameter, ...]
    body: Syntax


class IfElse(Syntax, frozen=True):
    """`if`, with each `else if` as a further pair of condition and value."""

    branches: tuple[tuple[Syntax, Syntax], ...]
    otherwise: Syntax


class MatchCase(Syntax, frozen=True):
    """The subject is tested by `operator` against `pattern`, if there is one, and then by the guard."""

    name: str
    operator: str | None
    pattern: Syntax | None
    guard: Syntax | None
    body: Syntax


class Match(Syntax, frozen=True):
    subject: Syntax
    cases: tuple[MatchCase, ...]


class Change(Syntax, frozen=True):
    name: str
    path: tuple[Syntax, ...]
    creates: bool
    guard: Syntax | None
    body: Syntax


class Update(Syntax, frozen=True):
    subject: Syntax
    changes: tuple[Change, ...]


class Var(Syntax, frozen=True):
    name: str
    value: Syntax


class Fun(Syntax, frozen=True):
    name: str
    function: Arrow


class DoBlock(Syntax, frozen=True):
    declarations: tuple[Var | Fun, ...]
    body: Syntax


class Directive(Syntax, frozen=True):
    """`input`, which has a name, or `output`."""

    name: str | None
    media_type: str | None
    options: dict[str, Any]


class Document(Struct, frozen=True):
    inputs: tuple[Directive, ...]
    output: Directive | None
    body: DoBlock


def parts_of(node: Syntax) -> list[Syntax]:
    """The nodes directly inside."""
    parts, pending = [], list(astuple(node))
    while pending:
        if isinstance(value := pending.pop(), Syntax):
            parts.append(value)
        elif type(value) is tuple:
            pending += value
    return parts


def names_in(root: Syntax) -> Iterator[str]:
    """Every mention of a name, whatever it refers to."""
    pending = [root]
    while pending:
        if isinstance(part := pending.pop(), Name):
            yield part.name
        pending += parts_of(part)

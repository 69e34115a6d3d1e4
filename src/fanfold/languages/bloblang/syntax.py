"""The tree that the parser builds. Chains are flat, so that their length costs no depth."""

from __future__ import annotations

from typing import Any

from msgspec import Struct

from fanfold.base.spans import Span


class Syntax(Struct, frozen=True):
    span: Span


class Literal(Syntax, frozen=True):
    value: Any


class ArrayLiteral(Syntax, frozen=True):
    elements: list[Syntax]


class ObjectLiteral(Syntax, frozen=True):
    entries: list[tuple[Syntax, Syntax]]


class Variable(Syntax, frozen=True):
    name: str


class MetadataRead(Syntax, frozen=True):
    key: str | None


class Name(Syntax, frozen=True):
    """`this`, `root`, a lambda's parameter or a field of `this`. It is always the head of a `MethodChain`."""

    name: str


class Invocation(Syntax, frozen=True):
    """A function, or as a tail a method."""

    name: str
    positional: list[Syntax]
    named: dict[str, Syntax]


class FieldAccess(Syntax, frozen=True):
    name: str


class Rebind(Syntax, frozen=True):
    """The tail `.(query)`."""

    query: Syntax


class Subscript(Syntax, frozen=True):
    """The tail `[index]`, or with two or three bounds `[start:end:step]`."""

    bounds: list[Syntax | None]


Tail = FieldAccess | Invocation | Rebind | Subscript


class MethodChain(Syntax, frozen=True):
    head: Syntax
    tails: list[Tail]


class Prefixed(Syntax, frozen=True):
    operator: str
    operand: Syntax


class Operations(Syntax, frozen=True):
    """Operators of one precedence, applied from left to right."""

    first: Syntax
    rest: list[tuple[str, Span, Syntax]]


class Conditional(Syntax, frozen=True):
    branches: list[tuple[Syntax, Syntax]]
    otherwise: Syntax | None


class Match(Syntax, frozen=True):
    subject: Syntax | None
    cases: list[tuple[Syntax | None, Syntax]]
    """`_` is None."""


class Arrow(Syntax, frozen=True):
    parameter: str
    body: Syntax


class Assign(Syntax, frozen=True):
    path: tuple[str, ...]
    value: Syntax


class Let(Syntax, frozen=True):
    name: str
    value: Syntax


class SetMetadata(Syntax, frozen=True):
    key: str | None
    value: Syntax


class Throw(Syntax, frozen=True):
    call: Syntax


class IfBlock(Syntax, frozen=True):
    branches: list[tuple[Syntax, list[Syntax]]]
    otherwise: list[Syntax]


class MapDefinition(Syntax, frozen=True):
    name: str
    statements: list[Syntax]


class Import(Syntax, frozen=True):
    path: str
    whole: bool
    """`from "file"` takes the file's statements as well as its maps."""

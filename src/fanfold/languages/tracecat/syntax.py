"""The tree of a parsed expression."""

from __future__ import annotations

from typing import Any

from msgspec import Struct

from fanfold.base.spans import Span
from fanfold.languages.tracecat.path_steps import PathStep


class Expression(Struct, frozen=True):
    pass


class Literal(Expression, frozen=True):
    value: Any


class ListLiteral(Expression, frozen=True):
    elements: list[Expression]


class ObjectLiteral(Expression, frozen=True):
    entries: list[tuple[str, Expression]]


class Read(Expression, frozen=True):
    context: str
    steps: list[PathStep]
    span: Span


class FunctionCall(Expression, frozen=True):
    name: str
    arguments: list[Expression]
    mapped: bool
    span: Span
    """Of the name."""


class Unary(Expression, frozen=True):
    operator: str
    """`-`, `+`, `not` or the name of a cast."""
    operand: Expression
    span: Span


class ChainLink(Struct, frozen=True):
    operator: str
    operand: Expression
    span: Span


class OperatorChain(Expression, frozen=True):
    """Operators applied from left to right. It is flat, so that a long one needs no recursion."""

    first: Expression
    links: list[ChainLink]


class Ternary(Expression, frozen=True):
    then: Expression
    test: Expression
    otherwise: Expression


class Template(Struct, frozen=True):
    """One `${{ ... }}`."""

    expression: Expression
    span: Span
    variable: str | None = None
    """The name in `for var.name in ...`."""

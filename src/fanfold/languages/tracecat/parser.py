"""Finds the templates in a string and parses their expressions, by recursive descent."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import TypeVar

from fanfold.base.diagnostics import flow_error, suggestion, unknown
from fanfold.languages.tracecat import syntax
from fanfold.languages.tracecat.operators import CASTS
from fanfold.languages.tracecat.paths import PathParser
from fanfold.languages.tracecat.syntax import ChainLink, Expression, OperatorChain, Template, Unary
from fanfold.languages.tracecat.tokens import NAME, TracecatTokens

T = TypeVar("T")

OPEN, CLOSE = "${{", "}}"
CONTEXTS = ("TRIGGER", "ACTIONS", "SECRETS", "VARS", "ENV", "var", "inputs", "steps")

_CONSTANTS = {"True": True, "False": False, "None": None}
_NUMBER = re.compile(r"[0-9]+(\.[0-9]+)?")
_OPERATOR = re.compile(r"\|\||&&|[=!<>]=|[<>+%]|-(?!>)|\*(?!\*)|/(?!/)|(?:not\s+in|in|is\s+not|is)\b")
_LEVELS = (
    ("||",),
    ("&&",),
    ("not",),
    ("==", "!=", "<", "<=", ">", ">="),
    ("in", "not in"),
    ("is", "is not"),
    ("+", "-"),
    ("*", "/", "%"),
)
_LEVEL = {operator: level for level, operators in enumerate(_LEVELS) for operator in operators}
_NAME_HINTS = {
    "true": "write `True`",
    "false": "write `False`",
    "null": "write `None`",
    "none": "write `None`",
    "not": "put `not ...` in parentheses",
    "for": "`for var.name in ...` can only be a whole `for_each` template",
}
_HINTS = {
    "and": "write `&&`",
    "or": "write `||`",
    "**": "write `FN.pow(a, b)`",
    "//": "write `int(a / b)`",
    "->": "`->` can only end a template; here, write `int(...)`, `float(...)`, `str(...)` or `bool(...)`",
    "=": "compare with `==`",
    ".": "only a context has a path, with no spaces in it; elsewhere write `['key']`",
}


def find_template(text: str, start: int = 0) -> int:
    """Where the next template opens, or -1. One that is never closed is plain text."""
    opening = text.find(OPEN, start)
    return opening if opening >= 0 and text.find(CLOSE, opening) >= 0 else -1


def parse_text(text: str) -> list[str | Template]:
    """The literal text, which is never empty, and the templates, in order."""
    parser, parts = _Parser(text), list[str | Template]()
    while (opening := find_template(text, parser.position)) >= 0:
        parts.append(parser.text[parser.position : opening])
        parser.position = opening + len(OPEN)
        parts.append(parser.template(opening, CLOSE))
    return [part for part in (*parts, parser.text[parser.position :]) if part != ""]


def parse_expression(text: str) -> Template:
    """An expression without `${{ }}` around it."""
    parser = _Parser(text)
    template = parser.template(0, "")
    if not parser.at_end:
        raise parser.expected("an operator or the end", parser.hint())
    return template


class _Parser(TracecatTokens):
    def template(self, start: int, closing: str) -> Template:
        variable = self._loop_variable() if self.word("for") else None
        expression = self._expression()
        if self.symbol("->"):
            expression = self._trailing_cast(expression)
        self._close(closing)
        return Template(expression, self.span_from(start), variable)

    def hint(self) -> str | None:
        """For what is often written where an operator or a closing bracket belongs."""
        word = NAME.match(self.text, self.position)
        return _HINTS.get(word[0] if word else next(filter(self.sees, _HINTS), ""))

    def _close(self, closing: str) -> None:
        if not self.symbol(closing):
            raise self.expected(f"`{closing}`", self.hint())

    def _loop_variable(self) -> str:
        self.require("var.", "write `for var.name in ...`")
        name = self.name("a name")
        if not self.word("in"):
            raise self.expected("`in`")
        return name

    def _trailing_cast(self, operand: Expression) -> Expression:
        start = self.skip_space()
        name = self.name("a type")
        if name not in CASTS:
            raise unknown("type", name, CASTS, self.span_from(start), f"the types are {', '.join(CASTS)}")
        return Unary(name, operand, self.span_from(start))

    def _expression(self) -> Expression:
        value = self._operation(0)
        if not self.word("if"):
            return value
        test = self._operation(0)
        if not self.word("else"):
            raise self.expected("`else`", self.hint())
        with self.nested():
            return syntax.Ternary(value, test, self._expression())

    def _operation(self, loosest: int) -> Expression:
        """Takes the operators from that level on. Tighter ones go into the right operand, so the rest is a chain."""
        with self.nested():
            first, links = self._negation() if loosest <= _LEVEL["not"] else self._signed(), []
            while found := _OPERATOR.match(self.text, self.skip_space()):
                operator = " ".join(found[0].split())
                if _LEVEL[operator] < loosest:
                    break
                self.position = found.end()
                span = self.span_from(found.start())
                links.append(ChainLink(operator, self._operation(_LEVEL[operator] + 1), span))
        return OperatorChain(first, links) if links else first

    def _negation(self) -> Expression:
        start = self.skip_space()
        if not self.word("not"):
            return self._signed()
        span = self.span_from(start)
        return Unary("not", self._operation(_LEVEL["not"]), span)

    def _signed(self) -> Expression:
        start = self.skip_space()
        if not (self.take("-") or self.take("+")):
            return self._indexed()
        span = self.span_from(start)
        with self.nested():
            return Unary(self.text[start], self._signed(), span)

    def _indexed(self) -> Expression:
        value, links = self._atom(), []
        while self.symbol("["):
            start = self.position - 1
            key = self._enclosed("]")
            links.append(ChainLink("[]", key, self.span_from(start)))
        return OperatorChain(value, links) if links else value

    def _atom(self) -> Expression:
        start = self.position
        if (text := self.string()) is not None:
            return syntax.Literal(text)
        if (number := self.number(_NUMBER)) is not None:
            return syntax.Literal(number)
        if self.take("("):
            return self._enclosed(")")
        if self.take("["):
            return syntax.ListLiteral(self._separated(self._expression, "]"))
        if self.take("{"):
            return syntax.ObjectLiteral(self._separated(self._entry, "}"))
        return self._named(self.name("a value"), start)

    def _named(self, name: str, start: int) -> Expression:
        span = self.span_from(start)
        if name in _CONSTANTS:
            return syntax.Literal(_CONSTANTS[name])
        if name in CASTS:
            self.require("(")
            return Unary(name, self._enclosed(")"), span)
        if name in CONTEXTS:
            return syntax.Read(name, PathParser(self).steps(), self.span_from(start))
        if name == "FN":
            return self._call(start)
        if self.sees("=") and not self.sees("=="):
            raise flow_error("arguments have no names", span, "give them in order")
        hint = _NAME_HINTS.get(name) or suggestion(name, CONTEXTS) or suggestion(name.upper(), (*CONTEXTS, "FN"))
        raise flow_error(f"unknown name `{name}`", span, hint or f"quote text; the contexts are {', '.join(CONTEXTS)}")

    def _call(self, start: int) -> Expression:
        self.expect(".")
        name = self.name("the name of a function")
        span, mapped = self.span_from(start), self.take(".map")
        self.require("(")
        return syntax.FunctionCall(name, self._separated(self._expression, ")"), mapped, span)

    def _entry(self) -> tuple[str, Expression]:
        self.skip_space()
        if (key := self.string()) is None:
            raise self.expected("a quoted key")
        self.require(":")
        return key, self._expression()

    def _enclosed(self, closing: str) -> Expression:
        value = self._expression()
        self._close(closing)
        return value

    def _separated(self, part: Callable[[], T], closing: str) -> list[T]:
        if self.symbol(closing):
            return []
        parts = [part()]
        while self.symbol(","):
            parts.append(part())
        self._close(closing)
        return parts

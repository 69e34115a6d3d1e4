"""Parses paths: those that follow a context in an expression, and those that stand alone, such as `$.items[*].id`."""

from __future__ import annotations

import operator
import re
from functools import lru_cache
from typing import Any

from fanfold.base.diagnostics import FlowError, flow_error
from fanfold.base.errors import ItemError
from fanfold.functions.python_regexes import PythonRegex, python_regex
from fanfold.languages.tracecat.path_steps import (
    EVERY_ELEMENT,
    Descend,
    ElementsStep,
    FilterPathStep,
    FilterTerm,
    Index,
    JsonPath,
    KeysStep,
    KeyStep,
    Length,
    PathStep,
)
from fanfold.languages.tracecat.tokens import NAME, TracecatTokens
from fanfold.languages.tracecat.values import describe

__all__ = ["JsonPath", "PathParser", "cached_path", "compile_path", "jsonpath"]

_HYPHENATED_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_-]*")  # For where a hyphen cannot be a subtraction.
_INTEGER = re.compile(r"-?[0-9]+")
_NUMBER = re.compile(r"-?[0-9]+(\.[0-9]+)?")
_COMPARISONS = {
    "==": operator.eq,
    "!=": operator.ne,
    "<=": operator.le,
    ">=": operator.ge,
    "=": operator.eq,
    "<": operator.lt,
    ">": operator.gt,
}
_CONTAINERS = frozenset[type]({dict, list, tuple})
_BOOLEANS = {"true": True, "false": False, "True": True, "False": False}


def compile_path(text: str) -> JsonPath:
    """A path that stands alone, in which `$.` is optional. Raises FlowError."""
    tokens = TracecatTokens(text)
    tokens.skip_space()
    path = PathParser(tokens, _HYPHENATED_NAME).rooted("$")
    if tokens.skip_space() < len(text):
        raise tokens.expected("`.`, `[` or the end of the path")
    return path


cached_path = lru_cache(maxsize=512)(compile_path)


def jsonpath(path: Any, value: Any) -> Any:
    """Follows a path that is known only at run time."""
    if not isinstance(path, str):
        raise ItemError(f"a path must be text, not {describe(path)}")
    try:
        return cached_path(path).find(value)
    except FlowError as error:
        raise ItemError(f"`{path}` is not a valid path: {error.diagnostics[0].message}") from None


class PathParser:
    def __init__(self, tokens: TracecatTokens, names: re.Pattern[str] = NAME) -> None:
        self._tokens, self._names = tokens, names

    def rooted(self, root: str) -> JsonPath:
        """A path that starts with the root's symbol, or else with its first key."""
        first = [] if self._tokens.take(root) or self._tokens.sees(("[", "..")) else [self._member()]
        return JsonPath.of(first + self.steps())

    def steps(self) -> list[PathStep]:
        tokens, steps = self._tokens, list[PathStep]()
        while True:
            if tokens.take(".."):
                member = self._member()
                steps += [Descend(_CONTAINERS | {str} if member == Length() else _CONTAINERS), member]
            elif tokens.take("."):
                steps.append(self._member())
            elif tokens.take("["):
                steps.append(self._bracketed())
                tokens.require("]")
            else:
                return steps

    def _member(self) -> PathStep:
        tokens = self._tokens
        if tokens.take("*"):
            return KeysStep(None)
        if tokens.take("`len`"):
            return Length()
        if tokens.sees("`"):
            raise self._unsupported("backtick functions other than `len` are not supported")
        quoted = tokens.string()
        return KeyStep(tokens.name("a key", self._names) if quoted is None else quoted)

    def _bracketed(self) -> PathStep:
        tokens = self._tokens
        if tokens.symbol("*"):
            return EVERY_ELEMENT
        if tokens.take("?"):
            with tokens.nested():
                return PathParser(tokens, _HYPHENATED_NAME)._filter()
        if tokens.sees(("/", "\\")):
            raise self._unsupported("sorting in a path is not supported")
        return self._keys() if tokens.sees(("'", '"')) else self._positions()

    def _keys(self) -> PathStep:
        names = [self._quoted("a quoted key")]
        while self._tokens.symbol(","):
            names.append(self._quoted("a quoted key"))
        return KeysStep(tuple(names)) if len(names) > 1 else KeyStep(names[0])

    def _positions(self) -> PathStep:
        tokens, start = self._tokens, self._tokens.position
        bounds = [self._integer()]
        while len(bounds) < 3 and tokens.symbol(":"):
            bounds.append(self._integer())
        if bounds[2:] == [0]:
            raise flow_error("the step of a slice cannot be 0", tokens.span_from(start))
        if len(bounds) > 1:
            return ElementsStep(slice(*bounds))
        if bounds[0] is None:
            hint = "for a computed index, put the path in parentheses: (TRIGGER.list)[TRIGGER.i]"
            raise tokens.expected("a number, a quoted key, a slice, `*` or `?`", hint)
        return Index(bounds[0])

    def _integer(self) -> int | None:
        self._tokens.skip_space()
        number = self._tokens.number(_INTEGER)
        return None if number is None else int(number)

    def _filter(self) -> FilterPathStep:
        tokens = self._tokens
        terms = self._terms()
        while tokens.symbol("&&") or tokens.take("&"):
            terms += self._terms()
        return FilterPathStep(tuple(terms))

    def _terms(self) -> list[FilterTerm]:
        tokens = self._tokens
        if not tokens.symbol("("):
            return [self._term()]
        with tokens.nested():
            terms = self._filter().terms
        tokens.require(")", "a filter joins its tests with `&`, and has no `or`" if tokens.sees("|") else None)
        return list(terms)

    def _term(self) -> FilterTerm:
        path = self.rooted("@")
        if self._tokens.symbol("=~"):
            return FilterTerm(path, _search, self._pattern())
        symbol = next(filter(self._tokens.take, _COMPARISONS), None)
        return FilterTerm(path, _COMPARISONS[symbol], self._operand()) if symbol else FilterTerm(path)

    def _operand(self) -> Any:
        tokens = self._tokens
        if word := next(filter(tokens.word, _BOOLEANS), None):
            return _BOOLEANS[word]
        number = tokens.number(_NUMBER)
        return self._quoted("a number, a quoted string, `true` or `false`") if number is None else number

    def _pattern(self) -> PythonRegex:
        start = self._tokens.skip_space()
        try:
            return python_regex(self._quoted("a quoted regular expression"))
        except ItemError as error:
            raise flow_error(error.message, self._tokens.span_from(start)) from None

    def _quoted(self, what: str) -> str:
        self._tokens.skip_space()
        if (text := self._tokens.string()) is None:
            raise self._tokens.expected(what)
        return text

    def _unsupported(self, message: str) -> FlowError:
        return flow_error(message, self._tokens.source.span(self._tokens.position, self._tokens.position + 1))


def _search(value: Any, pattern: PythonRegex) -> bool:
    return type(value) is str and pattern.engine(value).search(value) is not None

"""Compiles the common forms of jq to Python, which saves the trip through libjq for each message.

It gives a result only where that is sure to be libjq's. For any other query or value, and so for every error, it
raises `Unsupported`, and the caller runs libjq. The query must be one that libjq has accepted.
"""

from __future__ import annotations

import json
import re
from collections.abc import Callable
from functools import reduce
from typing import Any, NamedTuple

from fanfold.functions import jq_values as values
from fanfold.functions.jq_values import Unsupported

Variables = dict[str, Any]
Run = Callable[[Any, Variables], Any]

_BLANK = r"(?a)\s*(?:#[^\n\\]*\n\s*)*"
_TOKEN = re.compile(_BLANK + r"([.$]?[A-Za-z_]\w*|\d+(?:\.\d+)?(?![\w.])|//=?|[-+*/%|=!<>]=|\.\.|\S|$)")
_TEXT = re.compile(r'((?:[^"\\]|\\[^(])*)("|\\\()')
_LITERALS = {"null": None, "true": True, "false": False}
_PRECEDENCE = {
    "|": 1,
    ",": 2,
    "//": 3,
    "or": 5,
    "and": 6,
    "+": 8,
    "-": 8,
    "*": 9,
    "/": 9,
    "%": 9,
    **dict.fromkeys(("=", "|=", "+=", "-=", "*=", "/="), 4),
    **dict.fromkeys(("==", "!=", "<", "<=", ">", ">="), 7),
}


class Filter(NamedTuple):
    run: Run
    is_stream: bool = False
    """Whether `run` gives a list of any number of results, and not the one result."""
    path: tuple[str, ...] | None = None
    """The keys, if it only selects a field."""

    @property
    def one(self) -> Run:
        if self.is_stream:
            raise Unsupported
        return self.run

    @property
    def every(self) -> Run:
        run = self.run
        return run if self.is_stream else lambda value, scope: [run(value, scope)]


_IDENTITY = Filter(lambda value, _: value, path=())


def compile_subset(query: str) -> Run:
    """Gives a function from a value and the variables to the list of results."""
    return _Parser(query + "\n").until("").every


class _Parser:
    def __init__(self, query: str) -> None:
        self._query, self._end, self._next = query, 0, ""
        self._variables = {"$metadata"}
        self._take()

    def _take(self) -> str:
        found = _TOKEN.match(self._query, self._end)
        assert found
        token, self._next, self._end = self._next, found[1], found.end()
        return token

    def _accept(self, token: str) -> bool:
        return self._next == token and bool(self._take())

    def until(self, closing: str) -> Filter:
        inner = self._expression()
        if self._take() != closing:
            raise Unsupported
        return inner

    def _expression(self, least: int = 1, *, commas: bool = True) -> Filter:
        left = self._term()
        if least == 1 and commas and self._accept("as"):
            return self._binding(left)
        while (level := _PRECEDENCE.get(self._next, 0)) >= least and (commas or self._next != ","):
            sign = self._take()
            left = _binary(sign, left, self._expression(level + (sign not in ("|", "//")), commas=commas))
        return left

    def _binding(self, source: Filter) -> Filter:
        name = self._take()
        if not name.startswith("$") or not self._accept("|"):
            raise Unsupported
        outer, self._variables = self._variables, self._variables | {name}
        body, self._variables = self._expression(), outer
        bound, run = source.every, body.every
        if not source.is_stream:
            bound, run = source.run, body.run
            return Filter(lambda value, scope: run(value, {**scope, name: bound(value, scope)}), body.is_stream)
        return Filter(lambda v, scope: [r for each in bound(v, scope) for r in run(v, {**scope, name: each})], True)

    def _term(self) -> Filter:
        term = self._primary()
        while True:
            if self._next.startswith(".") and self._next[1:].isidentifier():
                term = _pipe(term, _field(self._take()[1:]))
            elif self._accept("["):
                term = self._subscript(term)
            elif self._accept("."):
                if self._next not in ('"', "["):
                    raise Unsupported
                term = self._subscript(term) if self._accept("[") else _apply(values.index, term, self._string())
            elif not self._accept("?"):  # It matters only after an error.
                return term

    def _subscript(self, term: Filter) -> Filter:
        if not self._accept("]"):
            start = _constant(None) if self._next == ":" else self._expression()
            if self._accept("]"):
                return _apply(values.index, term, start)
            if not self._accept(":"):
                raise Unsupported
            return _apply(values.sliced, term, start, _constant(None) if self._accept("]") else self.until("]"))
        if self._accept("?"):
            return _pipe(term, Filter(lambda v, _: values.elements(v) if type(v) in (list, dict) else [], True))
        return _pipe(term, Filter(lambda value, _: values.elements(value), True))

    def _primary(self) -> Filter:
        if self._next == '"':
            return self._string()
        token = self._take()
        match token:
            case ".":
                return _apply(values.index, _IDENTITY, self._string()) if self._next == '"' else _IDENTITY
            case "(":
                return self.until(")")
            case "[":
                return Filter(lambda *_: []) if self._accept("]") else Filter(self.until("]").every)
            case "{":
                return self._object()
            case "if":
                return self._conditional()
            case "-" if self._next.isdigit():
                return _apply(values.OPERATORS["*"], _constant(-1), self._term())
        if token in self._variables:
            return Filter(lambda _, scope: scope[token])
        if token[:1].isdigit() and len(token) < 16:
            return _constant(float(token) if "." in token else int(token))
        if token.startswith(".") and token[1:].isidentifier():
            return _field(token[1:])
        if token in _LITERALS:
            return _constant(_LITERALS[token])
        return _function(token, self.until(")") if self._accept("(") else None)

    def _string(self) -> Filter:
        parts: list[Filter] = []
        while found := _TEXT.match(self._query, self._end):
            if re.search(r"\\u[dD]", found[1]):  # Half of a surrogate pair would be replaced.
                break
            parts.append(_constant(json.loads(f'"{found[1]}"', strict=False)))
            self._end = found.end()
            self._take()
            if found[2] == '"':
                runs = [part.one for part in parts]
                joined = Filter(lambda value, scope: "".join([run(value, scope) for run in runs]))  # noqa: B023
                return joined if len(parts) > 1 else parts[0]
            parts.append(_apply(values.to_text, self._expression()))
            if self._next != ")":
                break
        raise Unsupported

    def _object(self) -> Filter:
        entries: list[tuple[Run, Run]] = []
        while not self._accept("}"):
            if self._next == '"':
                key = _apply(values.text, self._string())
                short = _apply(values.index, _IDENTITY, key)
            elif self._accept("("):
                key = short = _apply(values.text, self.until(")"))
            elif self._next.isidentifier():
                key, short = _constant(self._next), _field(self._take())
            else:
                raise Unsupported
            entries.append((key.one, (self._expression(commas=False) if self._accept(":") else short).one))
            if not self._accept(",") and self._next != "}":
                raise Unsupported
        return Filter(lambda value, scope: {key(value, scope): entry(value, scope) for key, entry in entries})

    def _conditional(self) -> Filter:
        test, then = self.until("then").one, self._expression()
        word = self._take()
        if word not in ("elif", "else", "end"):
            raise Unsupported
        other = self._conditional() if word == "elif" else self.until("end") if word == "else" else _IDENTITY
        is_stream = then.is_stream or other.is_stream
        yes, no = (then.every, other.every) if is_stream else (then.run, other.run)
        return Filter(lambda v, scope: (yes if values.is_true(test(v, scope)) else no)(v, scope), is_stream)


def _constant(constant: Any) -> Filter:
    return Filter(lambda _value, _scope: constant)


def _field(key: str) -> Filter:
    return Filter(lambda value, _: value.get(key) if type(value) is dict else values.index(value, key), path=(key,))


def _apply(function: Callable[..., Any], *operands: Filter) -> Filter:
    runs = [operand.one for operand in operands]
    if len(runs) == 2:
        left, right = runs
        return Filter(lambda value, scope: function(left(value, scope), right(value, scope)))
    return Filter(lambda value, scope: function(*[run(value, scope) for run in runs]))


def _pipe(left: Filter, right: Filter) -> Filter:
    first, then = left.run, right.run
    if left is _IDENTITY:
        return right
    if not left.is_stream:
        path = None if left.path is None or right.path is None else left.path + right.path
        return Filter(lambda value, scope: then(first(value, scope), scope), right.is_stream, path)
    if right.is_stream:
        return Filter(lambda value, scope: [r for each in first(value, scope) for r in then(each, scope)], True)
    return Filter(lambda value, scope: [then(each, scope) for each in first(value, scope)], True)


def _binary(sign: str, left: Filter, right: Filter) -> Filter:
    if sign == "|":
        return _pipe(left, right)
    if sign == ",":
        first, second = left.every, right.every
        return Filter(lambda value, scope: first(value, scope) + second(value, scope), True)
    if sign in values.OPERATORS:
        return _apply(values.OPERATORS[sign], left, right)
    a, b, is_true = left.one, right.one, values.is_true
    match sign:
        case "//":
            return Filter(lambda value, scope: found if is_true(found := a(value, scope)) else b(value, scope))
        case "and":
            return Filter(lambda value, scope: is_true(a(value, scope)) and is_true(b(value, scope)))
        case "or":
            return Filter(lambda value, scope: is_true(a(value, scope)) or is_true(b(value, scope)))
    if not (path := left.path):
        raise Unsupported
    new = right if sign == "=" else _pipe(left, right) if sign == "|=" else _binary(sign[0], left, right)
    return _apply(lambda value, entry: values.assigned(value, path, entry), _IDENTITY, new)


def _function(name: str, argument: Filter | None) -> Filter:
    if argument is None and name == "empty":
        return Filter(lambda *_: [], True)
    if argument is None:
        if name not in values.WITHOUT_ARGUMENT:
            raise Unsupported
        function = values.WITHOUT_ARGUMENT[name]
        return Filter(lambda value, _: function(value))
    if name in values.WITH_ARGUMENT:
        return _apply(values.WITH_ARGUMENT[name], _IDENTITY, argument)
    match name:
        case "select":
            test = argument.one
            return Filter(lambda value, scope: [value] if values.is_true(test(value, scope)) else [], True)
        case "map":
            return Filter(_pipe(Filter(lambda value, _: values.elements(value), True), argument).run)
        case "with_entries":
            steps = _function("to_entries", None), _function("map", argument), _function("from_entries", None)
            return reduce(_pipe, steps)
        case "del" if path := argument.path:
            return Filter(lambda value, _: values.without(value, path))
        case "sort_by" | "group_by":
            ordering = values.sorted_by if name == "sort_by" else values.grouped_by
            return _apply(ordering, _IDENTITY, _function("map", Filter(argument.one)))
    raise Unsupported

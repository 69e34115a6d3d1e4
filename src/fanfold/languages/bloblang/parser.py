"""Bloblang's grammar. A line continues only after a dot, an operator, a comma, a colon or an opening bracket."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import TypeVar

from fanfold.base.diagnostics import FlowError, flow_error
from fanfold.base.errors import ItemError
from fanfold.base.exact_floats import read_float
from fanfold.base.spans import Span
from fanfold.languages.bloblang import syntax
from fanfold.languages.bloblang.quoting import unescape
from fanfold.languages.bloblang.syntax import Syntax
from fanfold.languages.scanner import TextScanner

T = TypeVar("T")

_QUOTED = r'"(?:[^"\\\n]|\\.)*+"'
_KEY = rf"(?:\w++|{_QUOTED})"
_BLANK = r"(?:\s++|#[^\n]*+)*+"


def _pattern(text: str) -> re.Pattern[str]:
    return re.compile(text, re.ASCII)


_SPACES = _pattern(r"[ \t]*")
_BLANKS = _pattern(_BLANK)
_LINE_END = _pattern(r"[ \t\r]*+(?:#[^\n]*+)?(?:\n|\Z)")
_WORD = _pattern(r"\w+")
_STRING = _pattern(_QUOTED)
_NUMBER = _pattern(r"\d{1,300}(\.\d+)?(?!\w)")
_ARROW = _pattern(r"(\w++)[ \t]*->")
_ARGUMENT_NAME = _pattern(r"(\w++)[ \t]*:")
_IF = _pattern(r'if(?=[ \t]*\(|\s+[\w"$@!\[{-])')
_ELSE = _pattern(rf"{_BLANK}else(?=\s*\{{|\s+if\b)")
_MATCH = _pattern(r'match(?=\s*\{|[ \t]*\(|[ \t]+[\w"$@!\[-])')
_CASES = _pattern(rf"(?=\{{(?!\s*{_QUOTED}\s*:))")
_WILDCARD = _pattern(r"_(?=\s*=>)")
_DECLARATION = _pattern(rf'(?:let|meta)[ \t]+(?=[\w"])|meta(?=[ \t]+=(?!=))|map[ \t]+(?={_KEY}\s*\{{)')
_IMPORT = _pattern(r'(import|from)[ \t]+(?=")')
_TARGET = _pattern(rf"(?=\w++(?:\.{_KEY})*+[ \t]*=(?![=>]))")
_EQUALS = _pattern(r"[ \t]+=[ \t]+")
_METADATA_EQUALS = _pattern(r"[ \t]*=[ \t]+")
_LEVELS = tuple(
    _pattern(rf"[ \t]*({operators})") for operators in (r"&&|\|\|", r"[=!]=|[<>]=?", r"[+-]", r"[*/%]|\|(?!\|)")
)
_ESCAPED_INTERPOLATION = _pattern(r"\$\{(\{![^}]*\})\}")
_PLAIN_TEXT = _pattern(r"[^$]+|\$")
_CONSTANTS = {"true": True, "false": False, "null": None}
_HINTS = {
    "'": "strings take double quotes",
    "?": "write `if a { b } else { c }`",
    ".": "to continue a line, end it with the dot",
    **dict.fromkeys("+*/|&", "to continue a line, end it with the operator"),
}


def parse_mapping(text: str) -> list[Syntax]:
    return _Parser(text).mapping()


def parse_interpolation(text: str) -> list[str | Syntax]:
    return _Parser(text).interpolation()


class _Parser(TextScanner):
    def mapping(self) -> list[Syntax]:
        """Statements, or else one bare query. If neither fits, the error is that of the one that got further."""
        try:
            return self._top_statements()
        except FlowError as error:
            statements_error, reached = error, self.position
        self.position = 0
        try:
            return [self._bare_query()]
        except FlowError:
            if self.position > reached:
                raise
        raise statements_error

    def interpolation(self) -> list[str | Syntax]:
        parts: list[str | Syntax] = []
        while not self.at_end:
            if self.take("${!"):
                parts.append(self._enclosed_query("}"))
            elif escaped := self.match(_ESCAPED_INTERPOLATION):
                parts.append("$" + escaped[1])
            elif plain := self.match(_PLAIN_TEXT):
                parts.append(plain[0])
        return parts

    def _unexpected(self, what: str) -> FlowError:
        return self.expected(what, _HINTS.get(self.text[self.position : self.position + 1]))

    def _skip(self) -> None:
        self.match(_BLANKS)

    def _require(self, literal: str) -> None:
        self._skip()
        if not self.take(literal):
            raise self._unexpected(f"`{literal}`")

    # Statements

    def _top_statements(self) -> list[Syntax]:
        statements: list[Syntax] = []
        self._skip()
        while not (statements and self.at_end):
            statements.append(self._statement(top=True))
            self._end_line()
        for statement in statements:
            if isinstance(statement, syntax.Import) and statement.whole and len(statements) > 1:
                raise flow_error("`from` must be the whole mapping", statement.span, "`import` brings in a file's maps")
        return statements

    def _bare_query(self) -> Syntax:
        self._skip()
        query = self._query()
        self._skip()
        if not self.at_end:
            raise self._unexpected("the end of the mapping")
        return syntax.Assign(query.span, (), query)

    def _end_line(self) -> None:
        if not self.match(_LINE_END):
            self.match(_SPACES)
            raise self._unexpected("the end of the line")
        self._skip()

    def _block(self) -> list[Syntax]:
        statements = []
        self._require("{")
        self._skip()
        with self.nested():
            while not self.take("}"):
                statements.append(self._statement(top=False))
                self.match(_SPACES)
                if not self.sees("}"):
                    self._end_line()
        return statements

    def _statement(self, *, top: bool) -> Syntax:
        start = self.position
        if declaration := self.match(_DECLARATION):
            return self._declaration(declaration[0].strip(), start, top)
        if self.match(_TARGET):
            return self._assignment()
        if top and (keyword := self.match(_IMPORT)):
            path = self._string()
            return syntax.Import(self.span_from(start), path, keyword[1] == "from")
        if self.match(_IF):
            branches, otherwise = self._branches(self._block)
            return syntax.IfBlock(self.span_from(start), branches, otherwise or [])
        if self.sees("throw("):
            call = self._primary()
            return syntax.Throw(call.span, call)
        raise self._unexpected("a statement such as `root.name = value`")

    def _declaration(self, keyword: str, start: int, top: bool) -> Syntax:
        name = self._key() if keyword != "meta" or self._sees_key() else None
        span = self.span_from(start)
        if keyword == "meta" or name is None:
            return syntax.SetMetadata(span, name, self._assigned(_METADATA_EQUALS))
        if keyword == "let":
            return syntax.Let(span, name, self._assigned())
        if not top:
            raise flow_error("a map cannot be defined inside a block", span)
        return syntax.MapDefinition(span, name, self._block())

    def _assignment(self) -> Syntax:
        start, path = self.position, [self._key()]
        while self.take("."):
            path.append(self._key())
        span = self.span_from(start)
        return syntax.Assign(span, tuple(path[path[0] == "root" :]), self._assigned())

    def _assigned(self, equals: re.Pattern[str] = _EQUALS) -> Syntax:
        if not self.match(equals):
            self.match(_SPACES)
            raise self.expected("` = `", "`=` needs a space on each side, and its value on the same line")
        return self._query()

    def _branches(self, body: Callable[[], T]) -> tuple[list[tuple[Syntax, T]], T | None]:
        """What follows `if`."""
        branches = []
        while True:
            self._skip()
            branches.append((self._query(), body()))
            if not self.match(_ELSE):
                return branches, None
            self._skip()
            if not self.match(_IF):
                return branches, body()

    # Queries

    def _query(self) -> Syntax:
        with self.nested():
            return self._operations(0)

    def _enclosed_query(self, closing: str) -> Syntax:
        self._skip()
        query = self._query()
        self._require(closing)
        return query

    def _braced_query(self) -> Syntax:
        self._require("{")
        return self._enclosed_query("}")

    def _operations(self, level: int) -> Syntax:
        if level == len(_LEVELS):
            return self._prefixed()
        start, first, rest = self.position, self._operations(level + 1), []
        while operator := self.match(_LEVELS[level]):
            self._skip()
            rest.append((operator[1], self.source.span(*operator.span(1)), self._operations(level + 1)))
        return syntax.Operations(self.span_from(start), first, rest) if rest else first

    def _prefixed(self) -> Syntax:
        start = self.position
        if self.take("!") or self.take("-"):
            self._skip()
            with self.nested():
                operand = self._prefixed()
            return syntax.Prefixed(self.span_from(start), self.text[start], operand)
        head, tails = self._primary(), []
        while self.sees(".") or self.sees("["):
            tails.append(self._subscript() if self.sees("[") else self._tail())
        return (
            syntax.MethodChain(self.span_from(start), head, tails) if tails or isinstance(head, syntax.Name) else head
        )

    def _subscript(self) -> syntax.Tail:
        start, bounds = self.position, list[Syntax | None]()
        while len(bounds) < 3 and self.take(":" if bounds else "["):
            self._skip()
            bounds.append(None if self.sees(":") or (bounds and self.sees("]")) else self._query())
            self._skip()
        self._require("]")
        return syntax.Subscript(self.span_from(start), bounds)

    def _tail(self) -> syntax.Tail:
        self.take(".")
        self._skip()
        start = self.position
        if self.take("("):
            query = self._enclosed_query(")")
            return syntax.Rebind(self.span_from(start), query)
        name = self._key()
        span = self.span_from(start)
        return self._invocation(name, span) if self.take("(") else syntax.FieldAccess(span, name)

    def _primary(self) -> Syntax:
        start = self.position
        if self.take("("):
            return self._enclosed_query(")")
        if self.take("["):
            elements = self._separated(self._query, "]")
            return syntax.ArrayLiteral(self.span_from(start), elements)
        if self.take("{"):
            entries = self._separated(self._entry, "}")
            return syntax.ObjectLiteral(self.span_from(start), entries)
        if self.take("$"):
            name = self._key()
            return syntax.Variable(self.span_from(start), name)
        if self.take("@"):
            key = self._key() if self._sees_key() else None
            return syntax.MetadataRead(self.span_from(start), key)
        return self._literal() or self._compound() or self._word()

    def _literal(self) -> Syntax | None:
        start = self.position
        if self.sees('"'):
            text = self._string()
            return syntax.Literal(self.span_from(start), text)
        if number := self.match(_NUMBER):
            return syntax.Literal(self.span_from(start), read_float(number[0]) if number[1] else int(number[0]))
        return None

    def _compound(self) -> Syntax | None:
        start = self.position
        if arrow := self.match(_ARROW):
            self._skip()
            return syntax.Arrow(self.source.span(*arrow.span(1)), arrow[1], self._query())
        if self.match(_IF):
            branches, otherwise = self._branches(self._braced_query)
            return syntax.Conditional(self.span_from(start), branches, otherwise)
        if self.match(_MATCH):
            self._skip()
            subject = None if self.match(_CASES) else self._query()
            cases = self._cases()
            return syntax.Match(self.span_from(start), subject, cases)
        return None

    def _word(self) -> Syntax:
        start = self.position
        if self.text[start : start + 1].isdigit():
            raise self.expected("a number such as 1000 or 0.5")
        if not (word := self.match(_WORD)):
            raise self._unexpected("a value")
        span = self.span_from(start)
        if self.take("("):
            return self._invocation(word[0], span)
        return syntax.Literal(span, _CONSTANTS[word[0]]) if word[0] in _CONSTANTS else syntax.Name(span, word[0])

    def _cases(self) -> list[tuple[Syntax | None, Syntax]]:
        cases = []
        self._require("{")
        self._skip()
        while not self.take("}"):
            pattern = None if self.match(_WILDCARD) else self._query()
            self._require("=>")
            self._skip()
            cases.append((pattern, self._query()))
            self.match(_SPACES)
            if not self.take(",") and not self.sees("}"):
                self._end_line()
            self._skip()
        return cases

    def _separated(self, element: Callable[[], T], closing: str) -> list[T]:
        elements = []
        self._skip()
        while not self.take(closing):
            elements.append(element())
            self._skip()
            if not self.take(",") and not self.sees(closing):
                raise self._unexpected(f"`,` or `{closing}`")
            self._skip()
        return elements

    def _entry(self) -> tuple[Syntax, Syntax]:
        key = self._enclosed_query(":")
        self._skip()
        return key, self._query()

    def _invocation(self, name: str, span: Span) -> syntax.Invocation:
        arguments = self._separated(self._argument, ")")
        named = {key: value for key, value in arguments if key}
        if named and len(named) < len(arguments):
            raise flow_error("arguments must be all positional, or all named and each only once", span)
        return syntax.Invocation(span, name, [value for key, value in arguments if not key], named)

    def _argument(self) -> tuple[str | None, Syntax]:
        name = self.match(_ARGUMENT_NAME)
        self._skip()
        return name[1] if name else None, self._query()

    def _sees_key(self) -> bool:
        return self.sees('"') or _WORD.match(self.text, self.position) is not None

    def _key(self) -> str:
        if self.sees('"'):
            return self._string()
        if word := self.match(_WORD):
            return word[0]
        raise self.expected("a name")

    def _string(self) -> str:
        start = self.position
        if self.take('"""'):
            end = self.text.find('"""', self.position)
            if end < 0:
                raise flow_error("this string is never closed", self.span_from(start))
            self.position = end + 3
            return self.text[start + 3 : end]
        if not (quoted := self.match(_STRING)):
            raise flow_error("this string is not closed on its line", self.source.span(start, start + 1))
        try:
            return unescape(quoted[0][1:-1])
        except ItemError as error:
            raise flow_error(
                error.message, self.span_from(start), 'double the backslash, or use """raw text"""'
            ) from None

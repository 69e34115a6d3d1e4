"""Text to syntax, by recursive descent. Binary operators are read by precedence climbing."""

from __future__ import annotations

import re

from fanfold.base.diagnostics import flow_error, unknown
from fanfold.base.spans import Span
from fanfold.languages.starlang import directives
from fanfold.languages.starlang.literals import DOLLARS, QUOTES, read_scalar, read_string
from fanfold.languages.starlang.syntax import (
    Application,
    Array,
    Arrow,
    Change,
    Directive,
    DoBlock,
    Document,
    Fun,
    FunctionParameter,
    IfElse,
    Literal,
    LiteralEntry,
    Match,
    MatchCase,
    Name,
    Object,
    Operation,
    Syntax,
    Update,
    Var,
)
from fanfold.languages.starlang.tokens import DECLARING, EQUALS, RESERVED, WORD, StarlangTokens
from fanfold.languages.starlang.values import TYPES

_INFIX, _DEFAULT, _OR, _AND, _EQUALITY, _ORDER, _SUM, _PRODUCT, _COERCION = range(9)
_LEVELS = {
    **dict.fromkeys(("++", "--"), _INFIX),
    "default": _DEFAULT,
    "or": _OR,
    "and": _AND,
    **dict.fromkeys(("==", "!=", "~="), _EQUALITY),
    **dict.fromkeys(("<", "<=", ">", ">=", "is"), _ORDER),
    "+": _SUM,
    "-": _SUM,
    "*": _PRODUCT,
    "/": _PRODUCT,
    "as": _COERCION,
}
_OPERATOR = re.compile(rf"(?!---|->)(?:\+\+|--|[=!~<>]=|[-+*/<>]|{WORD.pattern})")
_PREFIX = re.compile(r"!|(?!---|->)-")
_PRESENCE = re.compile(r"\?|!(?!=)")
_FIELD_SELECTOR = re.compile(r"\.\.\*?|\.\*?")
_BORROWED = {"&&": "and", "||": "or", "%": "mod", "=": "=="}
_LONGEST_CHAIN = 12
"""A longer run of operators is cut into variables, which keeps the tree shallow."""


def parse(text: str) -> Document:
    return _Parser(text).document()


class _Parser(StarlangTokens):
    _allows_arrow = True
    """False in a case's guard, where `(a) ->` ends the guard."""

    # The header.

    def document(self) -> Document:
        start = self.position
        inputs: list[Directive] = []
        outputs: list[Directive] = []
        declarations: list[Var | Fun] = []
        while self.sees("%") or self.next_word in DECLARING:
            if self.sees("%"):
                directives.read_version(self)
            elif self.keyword("input"):
                inputs.append(directives.read_input(self))
            elif self.keyword("output"):
                outputs.append(directives.read_output(self))
            else:
                declarations += self._declaration()
        if len(outputs) > 1:
            raise flow_error("`output` is given twice", outputs[1].span)
        body = self._body(start, declarations)
        if not self.at_end:
            hint = next((f"write `{ours}`" for theirs, ours in _BORROWED.items() if self.sees(theirs)), None)
            raise self.expected("an operator or the end", hint)
        return Document(tuple(inputs), outputs[0] if outputs else None, body)

    def _body(self, start: int, declarations: list[Var | Fun]) -> DoBlock:
        if not self.accept("---") and self.position > start:
            raise self.expected("`---`", "a header holds `%sl`, `input`, `output`, `var`, `fun` and `import` lines")
        body = self._expression()
        return DoBlock(body.span, tuple(declarations), body)

    def _do(self) -> DoBlock:
        self.require("{")
        start = self.position
        declarations: list[Var | Fun] = []
        while self.next_word in ("var", "fun", "import"):
            declarations += self._declaration()
        block = self._body(start, declarations)
        self.require("}")
        return block

    def _declaration(self) -> list[Var | Fun]:
        if self.keyword("import"):
            directives.read_import(self)
            return []
        is_function = self.keyword("fun") or not self.keyword("var")
        start, name = self.position, self.name()
        span = self.since(start)
        if is_function:
            self.skip_brackets("<")
            return [Fun(span, name, self._function("="))]
        self._annotation()
        self.require("=")
        return [Var(span, name, self._expression())]

    # Functions.

    def _function(self, sign: str) -> Arrow:
        start = self.position
        self.require("(")
        parameters = self.listed(self._parameter, ")")
        span = self.since(start)
        if len({parameter.name for parameter in parameters}) < len(parameters):
            raise flow_error("two parameters have the same name", span)
        self._annotation()
        self.require(sign)
        return Arrow(span, parameters, self._expression())

    def _parameter(self) -> FunctionParameter:
        start, name = self.position, self.name("a parameter")
        span = self.since(start)
        self._annotation()
        return FunctionParameter(span, name, self._expression() if self.accept("=") else None)

    def _annotation(self) -> None:
        if not self.skip_annotation():
            raise self.expected("a type")

    def _opens_arrow(self) -> bool:
        """The first parameter tells a lambda from brackets, so nothing is parsed twice."""
        self.accept("(")
        if self.token(WORD):
            if not self.skip_annotation():
                return False
            if self.sees(",") or self.token(EQUALS):
                return True
        return self.accept(")") and self.skip_annotation() and self.sees("->")

    # Operators.

    def _expression(self, *, allows_arrow: bool = True) -> Syntax:
        outer, self._allows_arrow = self._allows_arrow, allows_arrow
        with self.nested():
            value = self._binary(_INFIX)
        self._allows_arrow = outer
        return value

    def _next_operator(self) -> tuple[str, int]:
        """With its level, which is -1 where the expression ends."""
        found = _OPERATOR.match(self.text, self.position)
        operator = found[0] if found else ""
        return operator, _LEVELS.get(operator, _INFIX if operator and operator not in RESERVED else -1)

    def _binary(self, loosest: int) -> Syntax:
        left = self._unary()
        while (level := self._next_operator()[1]) >= loosest:
            left = self._chain(left, level)
        return left

    def _chain(self, left: Syntax, level: int) -> Syntax:
        """A run of operators of one level."""
        links: list[Var | Fun] = []
        length = 0
        while (upcoming := self._next_operator())[1] == level:
            start, operator = self.position, upcoming[0]
            length += 1
            if length > _LONGEST_CHAIN and operator != "with":
                if operator == "default":  # The variable's failures must still be replaced.
                    left = Operation(left.span, operator, (left, Literal(left.span, None)))
                links.append(Var(left.span, f"#{start}", left))
                left, length = Name(left.span, f"#{start}"), 0
            self.accept(operator)
            left = self._operation(left, operator, level, self.since(start))
        return DoBlock(left.span, tuple(links), left) if links else left

    def _operation(self, left: Syntax, operator: str, level: int, span: Span) -> Syntax:
        if operator == "is":
            return Operation(span, operator, (left, self._type()))
        if operator == "as":
            return self._coercion(left, span)
        if operator == "update":
            return Update(span, left, self._changes())
        if operator == "match" and self.accept("{"):
            return Match(span, left, self._cases())
        right = self._binary(level + 1)
        if operator in _LEVELS:
            return Operation(span, operator, (left, right))
        if operator == "with" and isinstance(left, Application) and _applies(left, "replace"):
            return Application(left.span, left.function, (*left.arguments, right))
        return Application(span, Name(span, operator), (left, right))

    def _type(self) -> Literal:
        start, name = self.position, self.name("a type")
        if name not in TYPES:
            raise unknown("type", name, TYPES, self.since(start), "the types are " + ", ".join(TYPES))
        if name == "Array":
            self.skip_brackets("<")
        return Literal(self.since(start), name)

    def _coercion(self, value: Syntax, span: Span) -> Operation:
        target = self._type()
        if not self.accept("{"):
            return Operation(span, "as", (value, target))
        if target.value != "String" or not self.keyword("format"):
            raise flow_error('only `as String {format: "..."}` takes a property', target.span)
        self.require(":")
        pattern = self._expression()
        self.accept(",")
        self.require("}")
        return Operation(span, "format", (value, pattern))

    def _unary(self) -> Syntax:
        start = self.position
        if self.looks_like(self._opens_pair):
            return self._pair(self._key())
        operator = "not" if self.keyword("not") else self.token(_PREFIX)
        if operator is None:
            return self._selections(self._primary())
        span = self.since(start)
        with self.nested():
            operand = self._binary(_OR) if operator == "not" else self._unary()
        return Operation(span, "negative" if operator == "-" else "not", (operand,))

    # Selectors and calls.

    def _selections(self, value: Syntax) -> Syntax:
        while True:
            start = self.position
            if self.accept("("):
                value = Application(value.span, value, self.listed(self._expression, ")"))
            elif selector := self.token(_FIELD_SELECTOR):
                value = self._selected(start, selector[:2], value, self._field())
            elif self.accept("["):
                value = self._bracketed(start, value)
            else:
                return value

    def _selected(self, start: int, selector: str, value: Syntax, key: Syntax) -> Syntax:
        presence = self.token(_PRESENCE) if selector == "." else None
        return Operation(self.since(start), presence or selector, (value, key))

    def _bracketed(self, start: int, value: Syntax) -> Syntax:
        filters = self.accept("?")
        key = self._expression()
        self.require("]")
        if filters:
            return Operation(self.since(start), "[?]", (value, key))
        if isinstance(key, Application) and _applies(key, "to"):
            return Operation(self.since(start), "[to]", (value, *key.arguments))
        return self._selected(start, ".", value, key)

    def _field(self) -> Syntax:
        start = self.position
        if self.sees(QUOTES):
            return read_string(self, self._expression)
        if word := self.token(WORD):
            return Literal(self.since(start), word)
        raise self.expected("a field's name")

    # Operands.

    def _primary(self) -> Syntax:
        start = self.position
        if self.sees("(") and self._allows_arrow and self.looks_like(self._opens_arrow):
            return self._function("->")
        if self.sees(("(", *QUOTES)):
            value = self._key()
            return self._pair(value) if self.sees(":") else value
        if self.accept("["):
            entries = self.listed(self._element, "]")
            return Array(self.since(start), entries)
        if self.accept("{"):
            entries = self.listed(self._entry, "}")
            return Object(self.since(start), entries)
        if self.keyword("if"):
            return self._choice(self.since(start))
        if self.keyword("do"):
            return self._do()
        if literal := read_scalar(self):
            return literal
        name = self.token(DOLLARS) or self.name("a value")
        return Name(self.since(start), name)

    def _parenthesised(self) -> Syntax:
        self.require("(")
        value = self._expression()
        self.require(")")
        return value

    def _choice(self, span: Span) -> IfElse:
        branches = []
        while True:
            branches.append((self._parenthesised(), self._expression()))
            if not self.keyword("else"):
                raise self.expected("`else`", "an `if` always has one; `else null` will do")
            if not self.keyword("if"):
                return IfElse(span, tuple(branches), self._expression(allows_arrow=self._allows_arrow))

    def _key(self) -> Syntax:
        return self._parenthesised() if self.sees("(") else self._field()

    def _opens_pair(self) -> bool:
        return bool(self.token(WORD)) and self.sees(":") and not self.sees("::")

    def _pair(self, key: Syntax) -> Object:
        """An object of one entry needs no braces, which is what `(a: 1) if c` relies on."""
        self.require(":")
        return Object(key.span, (LiteralEntry(key.span, key, self._expression()),))

    def _element(self) -> LiteralEntry:
        value = self._expression()
        return LiteralEntry(value.span, None, value, self._condition())

    def _entry(self) -> LiteralEntry:
        may_spread, key = self.sees("("), self._key()
        if may_spread and not self.sees(":"):
            return LiteralEntry(key.span, None, key, self._condition())
        self.require(":")
        return LiteralEntry(key.span, key, self._expression())

    def _condition(self) -> Syntax | None:
        return self._expression(allows_arrow=False) if self.keyword("if") else None

    # Cases.

    def _cases(self) -> tuple[MatchCase, ...]:
        cases = []
        while self.keyword("case"):
            cases.append(self._case())
        start = self.position
        if self.keyword("else"):
            name = "$" if self.sees("->") else self.name("`->`")
            cases.append(MatchCase(self.since(start), name, None, None, None, self._outcome()))
        elif not cases or not self.sees("}"):
            raise self.expected("`case` or `else`")
        self.require("}")
        return tuple(cases)

    def _case(self) -> MatchCase:
        start, word = self.position, self.next_word
        name = self.name() if word and word not in RESERVED and word != "matches" else "$"
        operator: str | None = None
        pattern: Syntax | None = None
        if self.keyword("is"):
            operator, pattern = "is", self._type()
        elif self.keyword("matches"):
            operator, pattern = "matches", self._unary()
        elif self.accept(":") or (name == "$" and self.next_word != "if"):
            operator, pattern = "~=", self._expression(allows_arrow=False)
        elif self.next_word != "if":
            raise self.expected("`is`, `if` or `matches`", f"to compare with a variable, write `case x if x == {name}`")
        return MatchCase(self.since(start), name, operator, pattern, self._condition(), self._outcome())

    def _outcome(self) -> Syntax:
        self.require("->")
        body = self._expression()
        self.accept(",")
        return body

    def _changes(self) -> tuple[Change, ...]:
        self.require("{")
        changes = []
        while self.keyword("case"):
            changes.append(self._change())
        if not changes or not self.accept("}"):
            raise self.expected("`case`")
        return tuple(changes)

    def _change(self) -> Change:
        start = self.position
        name = self.name() if self.next_word else "$"
        if name != "$" and not self.keyword("at"):
            raise self.expected("`at`")
        path = [self._place()]
        while self.sees((".", "[")):
            path.append(self._place())
        return Change(self.since(start), name, tuple(path), self.accept("!"), self._condition(), self._outcome())

    def _place(self) -> Syntax:
        if self.accept("."):
            return self._field()
        if not self.accept("["):
            raise self.expected("a path such as `.a[0]`")
        index = self._expression()
        self.require("]")
        return index


def _applies(node: Application, name: str) -> bool:
    """Whether it gives two arguments to the function of that name."""
    return isinstance(node.function, Name) and node.function.name == name and len(node.arguments) == 2

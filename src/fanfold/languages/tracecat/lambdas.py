"""Python lambdas, held to the forms that compute on JSON and can reach nothing else."""

from __future__ import annotations

import ast
import builtins
import re
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from symtable import SymbolTable, symtable
from typing import Any

from msgspec import Struct

from fanfold.base.diagnostics import Diagnostics, FlowError, flow_error, suggestion
from fanfold.base.errors import ItemError
from fanfold.base.spans import Span, source_of
from fanfold.base.traits import pure
from fanfold.languages.tracecat.format_strings import check_literal_format, checked_format
from fanfold.languages.tracecat.paths import compile_path, jsonpath
from fanfold.languages.tracecat.python_source import TemplateBinding, parse_python, python_diagnostics
from fanfold.languages.tracecat.syntax import Template
from fanfold.languages.tracecat.values import SCALARS, describe, to_plain

_LONGEST = 1000
_BUILTINS = (
    "abs all any bool dict enumerate float int len list max min range reversed round set sorted str sum tuple zip"
)
_NAMES: dict[str, Any] = {**{name: getattr(builtins, name) for name in _BUILTINS.split()}, "jsonpath": jsonpath}
_METHODS = frozenset(
    name
    for kind in (str, int, float, list, tuple, set, dict)
    for name in dir(kind)
    if not name.startswith("_") and callable(getattr(kind, name))
)
_CHANGING_METHODS = frozenset(
    {"append", "clear", "extend", "insert", "pop", "popitem", "remove", "reverse", "setdefault", "sort", "update"}
)
_FORMAT_METHODS = ("format", "format_map")
_ALLOWED = (
    *(ast.Constant, ast.JoinedStr, ast.FormattedValue, ast.List, ast.Tuple, ast.Set, ast.Dict, ast.Name),
    *(ast.BoolOp, ast.BinOp, ast.UnaryOp, ast.Compare, ast.IfExp, ast.Subscript, ast.Slice),
    *(ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp, ast.comprehension),
    *(ast.Lambda, ast.arguments, ast.arg, ast.Call, ast.keyword, ast.Attribute),
    *(ast.boolop, ast.operator, ast.unaryop, ast.cmpop, ast.expr_context),
)
_SPELLINGS = {ast.NamedExpr: ":=", ast.Starred: "*", ast.Await: "await", ast.Yield: "yield", ast.YieldFrom: "yield"}


class CheckedLambda(Struct, frozen=True):
    make: Callable[..., Callable[[Any], Any]]
    """Takes the values of the templates."""
    changes_values: bool
    """It calls a method such as `pop`, so it works on copies: other steps share the values that it is given."""

    @pure
    def bind(self, *values: Any) -> Callable[[Any], Any]:
        if self.changes_values:
            return lambda argument: to_plain(self.make(*to_plain(values))(to_plain(argument)))
        function = self.make(*values)
        return lambda argument: result if type(result := function(argument)) in SCALARS else to_plain(result)


def compile_lambda(parts: Sequence[str | Template], span: Span) -> tuple[CheckedLambda, list[TemplateBinding]]:
    if len(span.source.text) > _LONGEST:
        raise flow_error(f"a lambda may have at most {_LONGEST:,} characters", span, "use `core.script.run_python`")
    tree, bindings = parse_python(parts, "eval", span)
    function, names = _the_lambda(tree, span), [binding.name for binding in bindings]
    with python_diagnostics(span):
        _Checker(names, span).check(function)
        changes = any(isinstance(node, ast.Attribute) and node.attr in _CHANGING_METHODS for node in ast.walk(function))
        parameters = ast.arguments([], [ast.arg(name) for name in names], None, [], [], None, [])
        maker = ast.Expression(ast.Lambda(parameters, _FormatGuard().visit(function)))
        code = compile(ast.fix_missing_locations(maker), "<lambda>", "eval")
    return CheckedLambda(
        eval(code, {"__builtins__": {}, "_format_method": _format_method, **_NAMES}), changes
    ), bindings


@pure
def lambda_from(text: Any) -> Callable[[Any], Any]:
    """A lambda that is known only at run time. Nothing in it is a template."""
    if not isinstance(text, str):
        raise ItemError(f"a lambda must be text, not {describe(text)}")
    try:
        return _lambda_from_text(text)
    except FlowError as error:
        raise ItemError(f"invalid lambda: {error.diagnostics[0].message}") from None


@lru_cache(maxsize=256)
def _lambda_from_text(text: str) -> Callable[[Any], Any]:
    return compile_lambda([text], source_of(text).span())[0].bind()


def _the_lambda(tree: ast.AST, span: Span) -> ast.Lambda:
    function = tree.body if isinstance(tree, ast.Expression) else None
    if not isinstance(function, ast.Lambda):
        raise flow_error("expected a Python lambda", span, "write `lambda x: ...`")
    if len(function.args.posonlyargs + function.args.args) != 1 or function.args.kwonlyargs:
        raise flow_error("the lambda must take exactly one argument", span)
    return function


class _Checker:
    def __init__(self, bound: list[str], span: Span) -> None:
        self._bound, self._span = bound, span
        self._called: set[ast.AST] = set()

    def check(self, function: ast.Lambda) -> None:
        with Diagnostics() as diagnostics:
            for node in ast.walk(function):
                with diagnostics.collect():
                    self._check_form(node)
                    self._check_names(node)
        with Diagnostics() as diagnostics:
            for name in _free_names(symtable(ast.unparse(function), "<lambda>", "eval")):
                if name not in _NAMES and name not in self._bound:
                    diagnostics.add(self._refuse(name, suggestion(name, _NAMES) or f"it may use {', '.join(_NAMES)}"))

    def _check_form(self, node: ast.AST) -> None:
        match node:
            case ast.Call():
                self._called.add(node.func)
                self._check_literal_arguments(node)
            case ast.Subscript(ctx=ast.Store()):
                raise flow_error("a lambda cannot assign to an element", self._span)
            case ast.comprehension(is_async=1):
                raise self._refuse("async")
            case ast.arguments() if node.vararg or node.kwarg:
                raise self._refuse("*")
            case _ if not isinstance(node, _ALLOWED):
                raise self._refuse(_SPELLINGS.get(type(node), type(node).__name__))

    def _check_names(self, node: ast.AST) -> None:
        match node:
            case ast.Attribute(attr=name) if name not in _METHODS or node not in self._called:
                raise self._refuse(f".{name}", "it may call the methods of JSON values; read a key as x['key']")
            case ast.Name(id=name) | ast.arg(arg=name) | ast.keyword(arg=str(name)):
                if name.startswith("_") and name not in self._bound:
                    raise self._refuse(name, "no name in it may start with `_`")

    def _check_literal_arguments(self, node: ast.Call) -> None:
        match node:
            case ast.Call(func=ast.Attribute(value=ast.Constant(value=text), attr=name)) if name in _FORMAT_METHODS:
                check_literal_format(text, self._span)
            case ast.Call(func=ast.Name(id="jsonpath"), args=[ast.Constant(value=str(path)), *_]):
                try:
                    compile_path(path)
                except FlowError as error:
                    raise flow_error(f"invalid path: {error.diagnostics[0].message}", self._span_of(path)) from None

    def _refuse(self, spelling: str, hint: str | None = None) -> FlowError:
        return flow_error(f"`{spelling}` is not allowed in a lambda", self._span_of(spelling), hint)

    def _span_of(self, spelling: str) -> Span:
        """Its first occurrence. The tree's own positions are off by the templates that were replaced."""
        boundary = r"\b" if spelling.isidentifier() else ""
        found = re.search(boundary + re.escape(spelling) + boundary, self._span.source.text)
        return self._span.source.span(*found.span()) if found else self._span


def _free_names(scope: SymbolTable) -> Iterator[str]:
    yield from (symbol.get_name() for symbol in scope.get_symbols() if symbol.is_global())
    for inner in scope.get_children():
        yield from _free_names(inner)


class _FormatGuard(ast.NodeTransformer):
    def visit_Attribute(self, node: ast.Attribute) -> ast.expr:
        self.generic_visit(node)
        if node.attr not in _FORMAT_METHODS:
            return node
        return ast.Call(ast.Name("_format_method", ast.Load()), [node.value, ast.Constant(node.attr)], [])


def _format_method(owner: Any, name: str) -> Any:
    if owner is str:
        return lambda text, /, *arguments, **named: _format_method(text, name)(*arguments, **named)
    if not isinstance(owner, str):
        raise ItemError(f"{describe(owner)} has no method `{name}`")
    return getattr(checked_format(owner), name)

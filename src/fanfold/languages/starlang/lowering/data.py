"""Lowers literals, operators and selectors."""

from __future__ import annotations

from fanfold.base.spans import Span
from fanfold.base.traits import traits_of
from fanfold.functions.python_regexes import PythonRegex
from fanfold.languages.starlang import operators, selectors, syntax
from fanfold.languages.starlang.arithmetic import ARITHMETIC, minus
from fanfold.languages.starlang.context import StarlangContext, lower_node
from fanfold.languages.starlang.decimals import parse_number
from fanfold.languages.starlang.lowering.calls import lower_callback
from fanfold.languages.starlang.number_formats import formatted
from fanfold.languages.starlang.syntax import Literal, LiteralEntry, Object, Operation
from fanfold.plan.build import FALSE, NULL, TRUE, attempt, call, is_, joined, let, not_, temporary
from fanfold.plan.nodes import Apply, Call, Cond, Const, DictOf, Do, Expr, If, ListOf, Put, Set, Slot, Step
from fanfold.plan.walk import walk

_FUNCTIONS = {
    **ARITHMETIC,
    **operators.OPERATORS,
    **selectors.SELECTORS,
    "format": formatted,
}


@lower_node.register
def lower_literal(node: Literal, at: StarlangContext) -> Expr:
    at.state.doubts += isinstance(node.value, PythonRegex)
    return Const(node.value)


@lower_node.register
def lower_template(node: syntax.InterpolatedString, at: StarlangContext) -> Expr:
    return joined(list(map(at.text, node.parts)))


@lower_node.register
def lower_array(node: syntax.Array, at: StarlangContext) -> Expr:
    if all(entry.condition is None for entry in node.entries):
        return ListOf(tuple([at.member(entry.value) for entry in node.entries]))
    array = temporary("array")
    steps: list[Step] = [Set(array, ListOf(()))]
    for entry in node.entries:
        put = Put(array, None, at.member(entry.value))
        steps.append(If(at.condition(entry.condition), (put,)) if entry.condition else put)
    return Do(tuple(steps), Slot(array))


@lower_node.register
def lower_object(node: Object, at: StarlangContext) -> Expr:
    return DictOf(tuple([_entry(entry, at) for entry in node.entries]))


def _entry(entry: LiteralEntry, at: StarlangContext) -> tuple[Expr | None, Expr]:
    if entry.key is not None:
        return at.text(entry.key), at.member(entry.value)
    entries = call(operators.spread, at.member(entry.value), span=entry.span)
    return None, Cond(at.condition(entry.condition), entries, Const({})) if entry.condition else entries


@lower_node.register
def lower_operation(node: Operation, at: StarlangContext) -> Expr:
    match node.operator, node.operands:
        case "and", (left, right):
            return Cond(at.condition(left), at.condition(right), FALSE)
        case "or", (left, right):
            return Cond(at.condition(left), TRUE, at.condition(right))
        case "not", (operand,):
            return not_(at.condition(operand))
        case "!=", operands:
            return not_(at.operand(Operation(node.span, "==", operands)))
        case "==", (left, Literal(value=None | True | False as constant)):
            return is_(at.operand(left), Const(constant))
        case "default", (left, right):
            return _default(at.member(left), at.member(right))
        case "++", (Object(), _) | (_, Object()):
            return _with_entries(at.member(node.operands[0]), at.member(node.operands[1]), node.span)
        case "-", (subject, Literal(value=str(key))) if parse_number(key) is None:  # It computes no number.
            return call(minus, at.operand(subject), Const(key), span=node.span)
        case ".", (subject, Literal(value=str(key))):
            return call(selectors.field, at.operand(subject), Const(key), span=node.span)
        case "[?]", (subject, test):
            with at.aside():
                callback = lower_callback(test, 2, at.but(), doubtful=True)
            return call(selectors.filtered, at.operand(subject), callback.closure(), span=node.span)
    at.state.doubts += node.operator in (*ARITHMETIC, "as")
    return Call(_FUNCTIONS[node.operator], tuple(map(at.operand, node.operands)), node.span)


def _with_entries(left: Expr, right: Expr, span: Span) -> Expr:
    """`++` with an object literal on one side. Adding entries to a copy is a third faster than `{**left, ...}`."""
    if not isinstance(right, DictOf) or any(key is None for key, _ in right.entries):
        return call(operators.joined, left, right, span=span)
    copy = temporary("object")
    puts = [Put(copy, key, value) for key, value in right.entries]
    return Do((Set(copy, call(operators.copy_to_join, left, span=span)), *puts), Slot(copy))


def _default(value: Expr, fallback: Expr) -> Expr:
    if any(map(_may_be_defaulted, walk([value]))):
        error = temporary("error")
        value = attempt(value, call(operators.pass_unless_defaultable, Slot(error)), error)
    return let(value, lambda found: Cond(is_(found, NULL), fallback, found))


def _may_be_defaulted(node: object) -> bool:
    """Whether it can raise a failure that `default` replaces, itself or through a function that it runs."""
    if isinstance(node, Call):
        function = node.function
        return function in (*ARITHMETIC.values(), operators.coerced, formatted) or not traits_of(function).pure
    return isinstance(node, Apply)

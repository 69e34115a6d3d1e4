"""What the operators do. A bool is not a number, and nothing is converted unasked."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

from fanfold.base.errors import ItemError
from fanfold.base.traits import inline, pure, returns
from fanfold.functions.timestamps import Timestamp
from fanfold.languages.bloblang.values import NUMBERS, PLAIN_NUMBER, NoBytes, mismatch, to_bytes, to_text, type_name

_TEXTS = frozenset({str, bytes, NoBytes, Timestamp})


def _cannot(verb: str, left: object, right: object) -> ItemError:
    return ItemError(f"cannot {verb} {type_name(left)} and {type_name(right)}")


def _need_numbers(verb: str, left: object, right: object) -> None:
    if type(left) not in NUMBERS or type(right) not in NUMBERS:
        raise _cannot(verb, left, right)


@pure
@returns(str)
@inline("{0} + {1}", str, str)
def concatenate(left: Any, right: Any) -> str:
    """`+` where one side is known to be text."""
    if not isinstance(left, str | bytes) or type(right) not in _TEXTS:
        raise _cannot("add", left, right)
    return to_text(to_bytes(left) + to_bytes(right))


@pure
@inline("{0} + {1}", PLAIN_NUMBER, PLAIN_NUMBER, returns=PLAIN_NUMBER)
@inline("{0} + {1}", str, str, returns=str)
def add(left: Any, right: Any) -> Any:
    return left + right if type(left) in NUMBERS and type(right) in NUMBERS else concatenate(left, right)


@pure
@returns(PLAIN_NUMBER)
@inline("{0} - {1}", PLAIN_NUMBER, PLAIN_NUMBER)
def subtract(left: Any, right: Any) -> Any:
    _need_numbers("subtract", left, right)
    return left - right


@pure
@returns(PLAIN_NUMBER)
@inline("{0} * {1}", PLAIN_NUMBER, PLAIN_NUMBER)
def multiply(left: Any, right: Any) -> Any:
    _need_numbers("multiply", left, right)
    return left * right


@pure
@returns(float)
@inline("{0} / {1}", PLAIN_NUMBER, PLAIN_NUMBER, when="{1}")
def divide(left: Any, right: Any) -> Any:
    _need_numbers("divide", left, right)
    if not right:
        raise ItemError("cannot divide by zero")
    return left / right


@pure
@returns(int)
@inline("{0} % {1}", int, int, when=("{0} >= 0", "{1} > 0"))
def remainder(left: Any, right: Any) -> int:
    _need_numbers("take the remainder of", left, right)
    if not int(right):
        raise ItemError("cannot divide by zero")
    size = abs(int(left)) % abs(int(right))
    return -size if left < 0 else size


@pure
@returns(bool)
@inline("{0} == {1}", str, str)
@inline("{0} == {1}", PLAIN_NUMBER, PLAIN_NUMBER)
def equal(left: Any, right: Any) -> bool:
    left_type, right_type = type(left), type(right)
    if left_type is not right_type:
        if left_type in _TEXTS and right_type in _TEXTS:
            return to_bytes(left) == to_bytes(right)
        return bool(left == right) and left_type in NUMBERS and right_type in NUMBERS
    if left_type is list:
        return len(left) == len(right) and all(map(equal, left, right))
    if left_type is dict:
        return left.keys() == right.keys() and all(equal(value, right[key]) for key, value in left.items())
    return bool(left == right)


def _ordering(symbol: str, holds: Callable[[Any, Any], bool]) -> Callable[[Any, Any], bool]:
    @pure
    @returns(bool)
    @inline(f"{{0}} {symbol} {{1}}", PLAIN_NUMBER, PLAIN_NUMBER)
    @inline(f"{{0}} {symbol} {{1}}", str, str)
    def compare(left: Any, right: Any) -> bool:
        if type(left) in NUMBERS and type(right) in NUMBERS:
            return holds(left, right)
        if type(left) is type(right) is Timestamp:
            return holds(left.nanoseconds, right.nanoseconds)
        if type(left) in _TEXTS and type(right) in _TEXTS:
            return holds(to_bytes(left), to_bytes(right))
        raise _cannot("compare", left, right)

    return compare


@pure
@returns(bool)
@inline("{0} != {1}", str, str)
@inline("{0} != {1}", PLAIN_NUMBER, PLAIN_NUMBER)
def unequal(left: Any, right: Any) -> bool:
    return not equal(left, right)


ARITHMETIC: dict[str, Callable[[Any, Any], Any]] = {"+": add, "-": subtract, "*": multiply, "/": divide, "%": remainder}
COMPARISONS: dict[str, Callable[[Any, Any], bool]] = {
    "==": equal,
    "!=": unequal,
    "<": _ordering("<", operator.lt),
    "<=": _ordering("<=", operator.le),
    ">": _ordering(">", operator.gt),
    ">=": _ordering(">=", operator.ge),
}


@pure
@returns(bool)
@inline("{0}", bool, None)
def truth(value: Any, what: str) -> bool:
    """An operand of `&&` or `||`, or an argument, which may also be a number."""
    if type(value) is not bool and type(value) not in NUMBERS:
        raise mismatch(what, "a bool", value)
    return bool(value)


@pure
@returns(bool)
@inline("{0}", bool, None)
def as_bool(value: Any, what: str) -> bool:
    if type(value) is not bool:
        raise mismatch(what, "a bool", value)
    return value


@pure
@returns(bool)
@inline("{0}", bool)
def condition(value: Any) -> bool:
    """The test of an `if` expression, where null is false."""
    return value is not None and as_bool(value, "`if`")

"""The language's types, and the conversions that operators and functions share."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from decimal import Decimal
from typing import Any

from msgspec import Struct

from fanfold.base.errors import ItemError
from fanfold.base.exact_floats import ExactFloat
from fanfold.base.traits import inline, pure, returns
from fanfold.formats.bad_values import BadValue
from fanfold.functions.python_regexes import PythonRegex, python_regex
from fanfold.languages.starlang import decimals
from fanfold.languages.starlang.decimals import NUMBER_TYPES, Number

SCALAR_TYPES = NUMBER_TYPES | {str, bool}
_PLAIN_TYPES = frozenset({str, int, bool, type(None)})


class Defaultable(ItemError):
    """A failure that `default` replaces by its right side."""


class FunctionValue(Struct, frozen=True, eq=False):
    """A function as a value. Each parameter may have a default, which is computed from the arguments before it."""

    run: Callable[..., Any]
    defaults: tuple[Callable[..., Any] | None, ...]

    def __call__(self, *arguments: Any) -> Any:
        """Takes an argument for every parameter."""
        return self.run(*arguments)


TYPES: dict[str, frozenset[type]] = {
    "String": frozenset({str}),
    "Number": NUMBER_TYPES,
    "Boolean": frozenset({bool}),
    "Array": frozenset({list}),
    "Object": frozenset({dict}),
    "Null": frozenset({type(None)}),
    "Regex": frozenset({PythonRegex}),
    "Function": frozenset({FunctionValue}),
}
_TYPE_NAMES = {kind: name for name, kinds in TYPES.items() for kind in kinds}


def type_name(value: object) -> str:
    if type(value) is BadValue:
        value.refuse()
    return _TYPE_NAMES.get(type(value)) or type(value).__name__


def describe(value: object) -> str:
    """For messages: `null`, `a string`, `an array`."""
    name = type_name(value).lower()
    return name if value is None else f"{'an' if name[0] in 'aeiou' else 'a'} {name}"


def mismatch(expected: str, value: object, error: type[ItemError] = ItemError) -> ItemError:
    found = f'the string "{value[:40]}{"..." * (len(value) > 40)}"' if type(value) is str else describe(value)
    return error(f"expected {expected}, found {found}")


@pure
@returns(str)
@inline("{0}", str)
@inline("str({0})", int, when="-1e15 < {0} < 1e15")
def text_of(value: Any) -> str:
    """A scalar's text. Null, arrays and objects fail."""
    kind = type(value)
    if kind is bool:
        return "true" if value else "false"
    if kind in NUMBER_TYPES:
        return decimals.number_text(value)
    if isinstance(value, str):
        return str(value)
    raise mismatch("a string, number or boolean", value)


@pure
@returns(bool)
@inline("{0}", bool)
def truth(value: object) -> bool:
    """What a condition says."""
    if type(value) is bool:
        return value
    if value in ("true", "false"):
        return value == "true"
    raise mismatch("true or false", value)


def number_of(value: Any, error: type[ItemError] = ItemError) -> Number:
    number: Number | None = value if type(value) in NUMBER_TYPES else None
    if type(value) is str:
        number = decimals.parse_number(value)
    if number is None:
        raise mismatch("a number", value, error)
    return number


def integer_of(value: object) -> int:
    """A count or an index. A fraction is cut off."""
    return value if type(value) is int else int(decimals.exact(number_of(value)))


@pure
@returns(list)
@inline("{0}", list)
def array_of(value: object) -> list[Any]:
    if type(value) is not list:
        raise mismatch("an array", value)
    return value


@pure
@returns(dict)
@inline("{0}", dict)
def object_of(value: object) -> dict[str, Any]:
    if type(value) is not dict:
        raise mismatch("an object", value)
    return value


def regex_of(value: object) -> PythonRegex:
    return value if type(value) is PythonRegex else python_regex(text_of(value))


def identity(value: Any) -> Hashable:
    """Equal for exactly the values that `==` finds equal."""
    kind = type(value)
    if kind is list:
        return tuple(map(identity, value))
    if kind is dict:
        return frozenset((key, identity(entry)) for key, entry in value.items())
    if kind is bool:
        return b"true" if value else b"false"
    result: Hashable = decimals.comparable(value) if kind is float or kind is ExactFloat else value
    return result


@pure
@inline("{0}", float, when="not {0}.is_integer()")
@inline("{0}", (int, str))
def plain_value(value: Any) -> Any:
    """The value as it leaves a script: plain data, in which a computed number is an int or the nearest float."""
    kind = type(value)
    if kind is dict:
        return {key: entry if type(entry) in _PLAIN_TYPES else plain_value(entry) for key, entry in value.items()}
    if kind is list:
        return [entry if type(entry) in _PLAIN_TYPES else plain_value(entry) for entry in value]
    if kind is float or kind is Decimal:
        return decimals.nearest(value)
    if kind is FunctionValue or kind is PythonRegex:
        raise ItemError(f"{describe(value)} cannot be part of a result")
    return value

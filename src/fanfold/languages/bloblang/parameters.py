"""The catalogs, and how a function's annotations say what it takes.

An annotation names a converter, which checks an argument and prepares it. For a constant that happens at load.
"""

from __future__ import annotations

from collections.abc import Callable, Collection
from functools import cache
from typing import Any, TypeVar

from msgspec import NODEFAULT, Struct

from fanfold.base.declarations import Catalog, Declaration
from fanfold.base.errors import ItemError
from fanfold.base.exact_floats import ExactFloat
from fanfold.base.spans import Span
from fanfold.base.traits import inline, pure, returns
from fanfold.formats.json import FieldPath
from fanfold.functions.timestamps import Timestamp
from fanfold.languages.bloblang.context import BloblangContext
from fanfold.languages.bloblang.operators import truth
from fanfold.languages.bloblang.paths import split_path
from fanfold.languages.bloblang.values import NUMBERS, PLAIN_NUMBER, mismatch, to_bytes, to_text
from fanfold.plan.nodes import Expr

_TOPICS = (
    *("message", "control", "loops", "arrays", "objects", "conversions", "text", "numbers"),
    *("generators", "patterns", "printf", "times", "encodings", "urls", "xml", "timed_ids", "fakes"),
    *("tokens", "prose", "changes", "json_paths", "binary", "caches"),
)
function = Catalog("function", "fanfold.languages.bloblang.library", _TOPICS)
method = Catalog("method", "fanfold.languages.bloblang.library", _TOPICS)
"""Options: `impure` if equal arguments can give different results; `catches` if it handles its subject's errors;
`needs_flow` if no example of it can run alone."""

Converter = TypeVar("Converter", bound=Callable[[Any, str], Any])
CONVERTERS: dict[str, Callable[[Any, str], Any]] = {"bool": truth, "BoolExpr": truth}

Number = int | float
TextOrBytes = str | bytes
"""Kept as it is, where `str` and `bytes` convert one to the other."""
Query = Callable[[Any], Any]
"""A query argument, as a function of the value that it is about."""
Results = list[Any]
"""A query argument, as its result for each element of the subject, an array. It compiles to a loop."""

# For a function that lowers itself: the expression that gives the converted argument.
StringExpr = Expr
BytesExpr = Expr
NumberExpr = Expr
IntegerExpr = Expr
BoolExpr = Expr
ObjectExpr = Expr
PathExpr = Expr


class CallSite(Struct, frozen=True):
    """A function whose first parameter is a `CallSite` runs at load, and gives the `Term` that stands for the call."""

    context: BloblangContext
    span: Span


class BuiltinParameter(Struct, frozen=True):
    name: str
    annotation: str
    default: Any
    """NODEFAULT if it is required."""


class BuiltinSignature(Struct, frozen=True):
    lowers: bool
    parameters: tuple[BuiltinParameter, ...]
    """A method's first is its subject."""
    variadic: BuiltinParameter | None
    result: str


@cache
def signature_of(target: Any) -> BuiltinSignature:
    """Read from the code object, since importing `inspect` would slow every start."""
    code, defaults = target.__code__, target.__defaults__ or ()
    notes = {name: note.removesuffix(" | None") for name, note in target.__annotations__.items()}
    names = code.co_varnames[: code.co_argcount]
    padded = (NODEFAULT,) * (len(names) - len(defaults)) + defaults
    parameters = [
        BuiltinParameter(name.rstrip("_"), notes[name], value) for name, value in zip(names, padded, strict=True)
    ]
    lowers = bool(parameters) and parameters[0].annotation == "CallSite"
    rest = next((BuiltinParameter(name, notes[name], None) for name in notes if name not in (*names, "return")), None)
    return BuiltinSignature(lowers, tuple(parameters[lowers:]), rest, target.__annotations__["return"])


def usage(declaration: Declaration) -> str:
    """How it is called, such as `slice(low, high?)`."""
    signature = signature_of(declaration.target)
    parameters = [parameter for parameter in signature.parameters if parameter.name != "subject"]
    names = [parameter.name + "?" * (parameter.default is not NODEFAULT) for parameter in parameters]
    return f"{declaration.name}({', '.join(names + ['...'] * bool(signature.variadic))})"


def converts(annotation: str) -> Callable[[Converter], Converter]:
    def declare(converter: Converter) -> Converter:
        CONVERTERS[annotation] = converter
        return pure(converter)

    return declare


def one_of(annotation: str, choices: Collection[str]) -> None:
    @converts(annotation)
    def as_choice(value: Any, what: str) -> str:
        if (choice := as_string(value, what)) not in choices:
            raise ItemError(f"{what} must be one of {', '.join(choices)}; found `{choice}`")
        return choice


@converts("StringExpr")
@converts("str")
@returns(str)
@inline("{0}", str, None)
def as_string(value: Any, what: str) -> str:
    return to_text(value if type(value) is Timestamp else as_text(value, what))


@converts("TextOrBytes")
@inline("{0}", str, None, returns=str)
def as_text(value: Any, what: str) -> TextOrBytes:
    if not isinstance(value, str | bytes):
        raise mismatch(what, "a string", value)
    return value


@converts("BytesExpr")
@converts("bytes")
@returns(bytes)
@inline("{0}.encode()", str, None)
@inline("{0}", bytes, None)
def as_bytes(value: Any, what: str) -> bytes:
    return to_bytes(value if type(value) is Timestamp else as_text(value, what))


@converts("NumberExpr")
@converts("Number")
@returns((*PLAIN_NUMBER, ExactFloat))
@inline("{0}", PLAIN_NUMBER, None)
def as_number(value: Any, what: str) -> Number:
    if type(value) not in NUMBERS:
        raise mismatch(what, "a number", value)
    return value if type(value) in (int, ExactFloat) else float(value)


@converts("IntegerExpr")
@converts("int")
@returns(int)
@inline("{0}", int, None)
def as_integer(value: Any, what: str) -> int:
    return int(as_number(value, what))


@converts("list[Any]")
@returns(list)
@inline("{0}", list, None)
def as_array(value: Any, what: str) -> list[Any]:
    if type(value) is not list:
        raise mismatch(what, "an array", value)
    return value


@converts("ObjectExpr")
@converts("dict[str, Any]")
@returns(dict)
@inline("{0}", dict, None)
def as_object(value: Any, what: str) -> dict[str, Any]:
    if type(value) is not dict:
        raise mismatch(what, "an object", value)
    return value


Container = list[Any] | dict[str, Any]


@converts("Container")
@returns((list, dict))
@inline("{0}", (list, dict), None)
def as_container(value: Any, what: str) -> Container:
    if type(value) is not list and type(value) is not dict:
        raise mismatch(what, "an array or an object", value)
    return value


@converts("PathExpr")
@converts("FieldPath")
def as_path(value: Any, what: str) -> FieldPath:
    return split_path(as_string(value, what)) or ("",)

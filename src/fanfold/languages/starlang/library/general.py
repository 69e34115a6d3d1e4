"""Functions on any value, on errors and on formats, and those that give something new each time."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from fanfold.base import traits
from fanfold.base.errors import ItemError
from fanfold.base.traits import inline, returns
from fanfold.functions import randomness
from fanfold.functions.python_regexes import PythonRegex
from fanfold.languages.starlang import media
from fanfold.languages.starlang.library.catalog import Callback, builtin
from fanfold.languages.starlang.values import identity, object_of, text_of, truth, type_name


@builtin("sizeOf", "sizeOf([1, 2])", 2, keeps_null=True)
@returns(int)
@inline("len({0})", (list, str))
def size(value: Any) -> int:
    """How many elements, entries or characters it has."""
    return len(value if isinstance(value, list | dict) else text_of(value))


@builtin("isEmpty", "isEmpty({})", True)
@returns(bool)
def is_empty(value: Any) -> bool:
    """Whether it is null, or has no elements, entries or characters."""
    return value is None or not size(value)


@builtin("contains", '"abc" contains /b./', True)
@returns(bool)
@inline("{1} in {0}", (list, str), str)
@inline("{1}.engine({0}).search({0}) is not None", str, PythonRegex)
def contains(value: Any, part: Any) -> bool:
    """Whether an array has the element, or a text has the substring or regex. False on null."""
    if value is not None and type(value) is not list and isinstance(part, PythonRegex):
        text = text_of(value)
        return part.engine(text).search(text) is not None
    return index_of(value, part) >= 0


def _find(array: list[Any], element: Any, indices: Iterable[int]) -> int:
    wanted = identity(element)
    return next((index for index in indices if identity(array[index]) == wanted), -1)


@builtin("indexOf", '"abcb" indexOf "b"', 1)
@returns(int)
def index_of(value: Any, part: Any) -> int:
    """Where the element or substring first is, or -1."""
    if type(value) is list:
        return _find(value, part, range(len(value)))
    return -1 if value is None else text_of(value).find(text_of(part))


@builtin("lastIndexOf", "[1, 2, 1] lastIndexOf 1", 2)
@returns(int)
def last_index_of(value: Any, part: Any) -> int:
    """Where the element or substring last is, or -1."""
    if type(value) is list:
        return _find(value, part, reversed(range(len(value))))
    return -1 if value is None else text_of(value).rfind(text_of(part))


@builtin("typeOf", "typeOf(1)", "Number")
@returns(str)
def type_of(value: Any) -> str:
    """The name of its type, as a string."""
    return type_name(value)


@builtin("then", "[1, 2] then sizeOf($)", 2, keeps_null=True, callback=1)
def then(value: Any, function: Callback) -> Any:
    """What the function gives for the value."""
    return function(value)


@builtin("onNull", 'null onNull "none"', "none", callback=0)
def on_null(value: Any, fallback: Callback) -> Any:
    """The value, or if it is null the fallback."""
    return fallback() if value is None else value


@builtin("fail", 'try(() -> fail("no stock")).error.message', "no stock")
def fail(message: Any = "Error") -> None:
    """Fails with that message."""
    raise ItemError(text_of(message))


@builtin("try", "try(() -> 1 + 1)", {"success": True, "result": 2}, callback=0)
def try_(function: Callback) -> dict[str, Any]:
    """`{success: true, result}`, or if the function fails `{success: false, error}`."""
    try:
        return {"success": True, "result": function()}
    except (ItemError, RecursionError) as error:
        message = str(error) if isinstance(error, ItemError) else "nested or recursing too deeply"
        return {"success": False, "error": {"kind": "expression", "message": message, "status": None, "index": None}}


@builtin("orElse", "try(() -> 1 / 0) orElse 0", 0, callback=0)
def or_else(tried: Any, fallback: Callback) -> Any:
    """The result of a `try`, or if that failed the fallback."""
    return tried.get("result") if truth(object_of(tried).get("success")) else fallback()


@builtin("uuid", "sizeOf(uuid())", 36, varies=True)
@returns(str)
@traits.random
def uuid() -> str:
    """A random UUID, of version 4."""
    return randomness.uuid4()


@builtin("random", "random() < 1", True, varies=True)
@traits.random
def random() -> float:
    """A random number from 0 up to, and without, 1."""
    return randomness.random_bits(53) / (1 << 53)


@builtin("now", 'now() endsWith "Z"', True, varies=True)
@returns(str)
def now() -> str:
    """The time in UTC, as ISO 8601 text with milliseconds."""
    from datetime import UTC, datetime

    return datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


@builtin("read", r'read("n\n1", "application/csv")', [{"n": "1"}], computes=True)
def read(text: Any, format: Any = media.JSON, options: Any = None) -> Any:
    """Parses JSON, NDJSON or CSV, whose first row names the columns and whose values are strings."""
    media_type = media.checked_type(format)
    return media.parsed(text_of(text), media_type, media.checked_options(media_type, options))


@builtin("write", 'write({a: [1]}, "application/json", {indent: false})', '{"a":[1]}')
def write(value: Any, format: Any = media.JSON, options: Any = None) -> Any:
    """The value as text in that format, with the options of `output`. JSON is indented unless `indent` is false."""
    media_type = media.checked_type(format)
    return media.written(value, media_type, media.checked_options(media_type, options))

"""Methods that ask for a value's type, or convert it."""

from __future__ import annotations

from typing import Any, TypeVar

from fanfold.base.declarations import Example
from fanfold.base.errors import ItemError
from fanfold.base.exact_floats import ExactFloat, read_float
from fanfold.base.traits import falls_back, inline, pure, returns
from fanfold.functions.hashes import digest
from fanfold.functions.timestamps import Timestamp
from fanfold.languages.bloblang.operators import as_bool
from fanfold.languages.bloblang.parameters import CallSite, NumberExpr, method
from fanfold.languages.bloblang.terms import Term, text_of
from fanfold.languages.bloblang.values import (
    NUMBERS,
    PLAIN_NUMBER,
    NoBytes,
    SpelledFloat,
    mismatch,
    to_bytes,
    to_text,
    type_name,
)
from fanfold.plan.build import NULL, call
from fanfold.plan.nodes import Const

Default = TypeVar("Default")
_DECIMAL_CHARACTERS = "0123456789+-.eE"
_IS_DECIMAL_TEXT = "({0}.isdigit() or {0}.replace('.', '', 1).isdigit()) and {0}.isascii()"
_BOOLS = {
    **dict.fromkeys(["1", "t", "T", "true", "True", "TRUE"], True),
    **dict.fromkeys(["0", "f", "F", "false", "False", "FALSE"], False),
}


@method("type", Example("[1].type()", "array"))
def type_(subject: object) -> str:
    """One of `null`, `bool`, `number`, `string`, `bytes`, `array`, `object` and `timestamp`."""
    return type_name(subject)


@method("string", Example('{"b": 1, "a": null}.string()', '{"a":null,"b":1}'))
def string(_: CallSite, subject: Term) -> Term:
    """The value as text. An array or object is compact JSON with sorted keys."""
    return Term(text_of(subject), str)


@method("bytes", Example('"f".bytes().index(0)', 102))
def bytes_(subject: Any) -> bytes:
    """The value's text as bytes."""
    return to_bytes(subject)


@pure
@returns((float, ExactFloat))
@inline("float({0})", str, None, when=("len({0}) < 16", _IS_DECIMAL_TEXT))
@inline("float({0})", PLAIN_NUMBER, None, when="-1e15 < {0} < 1e15")
def to_float(value: object, what: str) -> float:
    """The float keeps the digits that it cannot hold."""
    if (number := _float_or(value, None)) is not None:
        return number
    if isinstance(value, str | bytes):
        raise ItemError(f"{what} cannot read `{to_text(value)[:80]}` as a number")
    raise mismatch(what, "a number or a string", value)


@pure
@falls_back
def _float_or(value: Any, default: Default) -> float | Default:
    if type(value) is not str:
        if type(value) in NUMBERS:
            return read_float(repr(value))
        return _float_or(to_text(value), default) if isinstance(value, str | bytes) else default
    try:  # Python also reads spaces, underscores and words such as `nan`.
        return default if value.strip(_DECIMAL_CHARACTERS) else read_float(value)
    except ValueError:
        return default


@method("number", Example('["1.5".number(), "x".number(0)]', [1.5, 0]))
def number(site: CallSite, subject: Term, default: NumberExpr = NULL) -> Term:
    """Reads text as a number. With a default, gives that where it would fail."""
    if default is NULL:
        return Term(call(to_float, subject.expr, Const("`number`"), span=site.span), computed=True)
    return Term(call(_float_or, subject.expr, default, span=site.span), computed=True)


@method("bool", Example('["true".bool(), 0.bool(), "yes".bool(true)]', [True, False, True]))
@falls_back
def bool_(subject: Any, default: bool | None = None) -> bool:
    """Reads `true`, `t`, `1` and their opposites; a number is true unless it is zero. A default replaces a failure."""
    if type(subject) is bool or type(subject) in NUMBERS:
        return bool(subject)
    result = _BOOLS.get(to_text(subject), default) if isinstance(subject, str | bytes) else default
    if result is None:
        raise mismatch("`bool`", "a bool, a number, or text such as `true`", subject)
    return result


@method("array", Example('["a".array(), ["b"].array()]', [["a"], ["b"]]))
def array(subject: Any) -> list[Any]:
    """The value if it is an array, and otherwise an array that holds it."""
    return subject if type(subject) is list else [subject]


@method("not", Example("true.not()", False))
def not_(subject: object) -> bool:
    """The opposite of a bool."""
    return not as_bool(subject, "`not`")


@method("not_null", Example('null.not_null().catch("missing")', "missing"))
def not_null(subject: Any) -> Any:
    """The value, which must not be null."""
    if subject is None:
        raise ItemError("value is null")
    return subject


@method("not_empty", Example('"".not_empty().catch("empty")', "empty"))
def not_empty(subject: Any) -> Any:
    """The string, array or object, which must not be empty."""
    if not isinstance(subject, str | list | dict):
        raise mismatch("`not_empty`", "a string, an array or an object", subject)
    if not subject:
        raise ItemError(f"{type_name(subject)} value is empty")
    return subject


_SCHEMA_TYPES: dict[type, tuple[str, int]] = {
    bool: ("BOOLEAN", 1),
    int: ("INT64", 3),
    float: ("FLOAT64", 5),
    SpelledFloat: ("FLOAT64", 5),
    ExactFloat: ("FLOAT64", 5),
    str: ("STRING", 6),
    bytes: ("BYTE_ARRAY", 7),
    NoBytes: ("BYTE_ARRAY", 7),
    dict: ("OBJECT", 8),
    list: ("ARRAY", 10),
    type(None): ("NULL", 11),
    Timestamp: ("TIMESTAMP", 13),
}


@method("infer_schema", Example('{"a": 1}.infer_schema().children.0.type', "INT64"))
def infer_schema(subject: Any) -> dict[str, Any]:
    """The value's shape: `type`, `fingerprint`, and where they apply `name` and `children`."""
    return _schema("", subject)[0]


def _schema(name: str, value: Any) -> tuple[dict[str, Any], str]:
    """With the text that its fingerprint is the hash of."""
    kind, code = _SCHEMA_TYPES[type(value)]
    children = [_schema(key, value[key]) for key in sorted(value)] if type(value) is dict else []
    if type(value) is list:
        children = [_schema("", element) for element in value]
        if len({child["type"] for child, _ in children}) > 1:
            raise ItemError("`infer_schema` needs the elements of an array to be of one type")
        del children[1:]
    inner = "".join(f"[{position}:{text}]" for position, (_, text) in enumerate(children))
    text = f"T:{code}|N:{name}|O:0|C:{len(children)}|{inner}"
    schema = {"type": kind, "fingerprint": digest("sha256", text.encode()).hex(), "name": name}
    return {
        key: entry for key, entry in {**schema, "children": [child for child, _ in children]}.items() if entry
    }, text

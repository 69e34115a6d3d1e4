"""Methods that read and write XML."""

from __future__ import annotations

import math
import re
from typing import Any

from fanfold.base.declarations import Example
from fanfold.base.exact_floats import read_float
from fanfold.base.traits import pure, returns
from fanfold.formats.xml import parse_xml
from fanfold.formats.xml_writing import write_xml
from fanfold.languages.bloblang.parameters import BoolExpr, CallSite, as_text, method
from fanfold.languages.bloblang.terms import Term
from fanfold.languages.bloblang.values import spelled, to_text
from fanfold.plan.build import FALSE, call
from fanfold.plan.nodes import Call, Const

_DEFAULT_ROOT = "doc"
_BOOLS = dict.fromkeys(["t", "T", "true", "True", "TRUE"], True) | dict.fromkeys(
    ["f", "F", "false", "False", "FALSE"], False
)
_NUMBER = re.compile(r"[-+]?(?:([0-9]{1,4000})|(?:[0-9]++\.?[0-9]*+|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)")


@method(
    "parse_xml",
    Example('"<a n=\\"1\\"><b>x</b><b/></a>".parse_xml()', {"a": {"-n": "1", "b": ["x", ""]}}),
    Example('"<a n=\\"1\\">true</a>".parse_xml(cast: true)', {"a": {"#text": True, "-n": 1}}),
)
def parse_xml_(site: CallSite, subject: Term, cast: BoolExpr = FALSE) -> Term:
    """Reads XML. An attribute's key starts with `-`, text beside attributes or children is `#text`, and a repeated
    element is an array. With `cast`, numbers and bools get their types."""
    document = subject.expr
    if isinstance(document, Call) and document.function is to_text:
        document = call(_text_unless_bytes, *document.arguments)
    else:
        document = call(as_text, document, Const("`parse_xml`"), span=site.span)
    return Term(call(xml_value, document, cast, span=site.span), dict)


@pure
def _text_unless_bytes(value: Any) -> str | bytes:
    """Stands for `.string()`, which would spoil bytes that are not UTF-8 before their declaration is read."""
    return value if isinstance(value, bytes) else to_text(value)


@pure
@returns(dict)
def xml_value(document: str | bytes, cast: bool) -> Any:
    return _cast(parse_xml(document)) if cast else parse_xml(document)


def _cast(value: Any) -> Any:
    if type(value) is dict:
        return dict(zip(value, map(_cast, value.values()), strict=True))
    if type(value) is list:
        return list(map(_cast, value))
    if (number := _NUMBER.fullmatch(value)) is None:
        return _BOOLS.get(value, value)
    if number[1]:
        return int(value)
    return spelled(read_float(value)) if math.isfinite(float(value)) else value


@method(
    "format_xml",
    Example('{"a": {"-n": 1, "b": ["<", null]}}.format_xml(no_indent: true).string()', '<a n="1"><b>&lt;</b><b/></a>'),
)
def format_xml(
    subject: dict[str, Any], indent: str = "    ", no_indent: bool = False, root_tag: str | None = None
) -> bytes:
    """Writes XML from the shapes that `parse_xml` gives, with sorted keys. The root is `root_tag`, else the object's
    only key, else `doc`."""
    name, value = root_tag or _DEFAULT_ROOT, subject
    if not root_tag and len(subject) == 1:
        ((key, only),) = subject.items()
        # Without indentation, Bento writes an array of objects with no root around it.
        if type(only) is not list or (no_indent and all(type(element) is dict for element in only)):
            name, value = key, only
    return write_xml(name, value, None if no_indent else indent, to_text)

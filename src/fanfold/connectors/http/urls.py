"""Builds URLs and headers that data cannot reshape. Each value's part of a URL is decided when the flow loads."""

from __future__ import annotations

import re
from base64 import b64encode
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import replace

from fanfold.base.diagnostics import flow_error
from fanfold.base.errors import ItemError
from fanfold.base.spans import Span
from fanfold.base.traits import inline, pure, returns
from fanfold.plan.build import call, joined
from fanfold.plan.nodes import Call, Const, Expr

Scalar = str | bytes | int
FRAMING_HEADERS = frozenset({"content-length", "transfer-encoding"})
"""They say where a body ends, so those that a flow gives are ignored."""
_VALUE = "\0"  # Stands for a value while the shape of a URL is read.
_PLAIN_WORD = "{0}.isalnum() and {0}.isascii()"
_HAS_HOST_AND_NO_QUERY = r"[A-Za-z][\w+.-]*://(?:[^/?#]*@)?[^/?#@:][^/?#@]*(?:/[^?#]*)?"
_RAW_HINT = "if it is meant as a part of the URL, end its expression in `raw_url`"


class UrlValue(Struct, frozen=True):
    """A value placed in a URL."""

    value: Expr
    form: Literal["data", "encoded", "raw"] = "data"
    """`encoded` if the expression ends in a URL encoder, `raw` if it ends in `raw_url`."""
    span: Span | None = None
    to_text: Callable[[Any], str] | None = None
    """How the dialect makes text of a value. Without it, the expression gives a str, bytes or an int."""
    may_be_path: Literal["after base", "after slash"] | None = None
    """Where it keeps its slashes: right after the base if it starts with one, or also as all that follows `BASE/`."""


def url_expression(parts: Sequence[str | UrlValue]) -> Expr:
    """The URL that the literal text and the values make. Raises FlowError for a value inside the scheme."""
    parts = [part for part in parts if part != ""]
    shape = "".join(part.replace(_VALUE, "?") if isinstance(part, str) else _VALUE for part in parts)
    pieces: list[Expr] = []
    at = 0
    for part in parts:
        if isinstance(part, str):
            pieces.append(Const(str(part)))
            at += len(part)
            continue
        before, after = shape[:at], shape[at + 1 :]
        value = _text_of(part, before, after)
        if join := _path_joiner(part, before, after):
            pieces = [call(join, pieces[0], value, span=part.span)]
        elif part.form != "raw" and re.fullmatch(f"{_VALUE}[^/?#]*", before):
            encoded = call(_path_encoder(part), value, span=part.span)
            pieces = [call(_after_base, joined(pieces), encoded, span=part.span)]
        else:
            pieces.append(call(_encoder(part, before, after), value, span=part.span))
        at += 1
    url = joined(pieces)
    return call(_without_dot_segments, url) if _may_form_dots(shape) else url


def _encoder(part: UrlValue, before: str, after: str) -> Callable[[Any], str]:
    if not before or part.form == "raw":
        return _as_text
    if "?" in before or "#" in before:
        return query_value if part.form == "data" else _as_text
    if "/" not in before:
        raise flow_error(
            "a value cannot be a part of a URL's scheme", part.span, "start the URL with http:// or https://"
        )
    if not re.fullmatch("[^/]*://[^/]*", before):
        return _path_encoder(part)
    if re.match("[^/?#]*@", after):
        return query_value if part.form == "data" else _as_text
    return _host


def _path_encoder(part: UrlValue) -> Callable[[Any], str]:
    return path_segment if part.form == "data" else _encoded_segment


def _path_joiner(part: UrlValue, before: str, after: str) -> Callable[[Any, Any], str] | None:
    if part.form != "data" or part.may_be_path is None:
        return None
    if before == _VALUE:
        return _with_path
    return _with_relative_path if (part.may_be_path, before, after) == ("after slash", f"{_VALUE}/", "") else None


def _text_of(part: UrlValue, before: str, after: str) -> Expr:
    """A null in the host or the path would name another resource, so it fails."""
    value = part.value
    is_in_query = re.search(f"[?#]|^{_VALUE}&", before)
    is_in_credentials = re.fullmatch("[^/]*://[^/]*", before) and re.match("[^/?#]*@", after)
    if not (is_in_query or is_in_credentials):
        if part.form != "data" and isinstance(value, Call) and value.arguments:  # The encoder would make text of it.
            subject, *others = value.arguments
            value = replace(value, arguments=(call(_not_null, subject, span=part.span), *others))
        else:
            value = call(_not_null, value, span=part.span)
    return value if part.to_text is None else call(part.to_text, value)


def _may_form_dots(shape: str) -> bool:
    """Whether empty values could leave a segment such as `{name}.{extension}` as `.` or `..`."""
    segments = re.split("[?#]", shape)[0].split("/")[1:]
    return any(set(segment) == {_VALUE, "."} for segment in segments)


@pure
@inline("{0}", None, when="{0} is not None")
def _not_null(value: Any) -> Any:
    if value is None:
        raise ItemError("a value in the host or path of the URL is null", kind="target")
    return value


@pure
@returns(str)
@inline("{0}", str)
def _as_text(value: Scalar) -> str:
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


@pure
@returns(str)
@inline("{0}", str, when=_PLAIN_WORD)
@inline("str({0})", int)
def query_value(value: Scalar) -> str:
    """The value with all but `A-Za-z0-9-._~` percent-encoded."""
    if isinstance(value, bytes) and value.isalnum():
        return value.decode()
    from urllib.parse import quote

    return quote(value if isinstance(value, bytes) else str(value), safe="")


@pure
@returns(str)
@inline("{0}", str, when=_PLAIN_WORD)
@inline("{0}.decode()", bytes, when="{0}.isalnum()")
@inline("str({0})", int)
def path_segment(value: Scalar) -> str:
    return _encoded_segment(query_value(value))


@pure
@returns(str)
def _encoded_segment(value: Scalar) -> str:
    text = _as_text(value)
    return _without_dot_segments(text) if "." in text or "%2" in text else text


@pure
@returns(str)
def _without_dot_segments(url: str) -> str:
    if re.search(r"(?:^|/)(?:\.|%2[eE]){1,2}(?:/|$)", re.split("[?#]", url)[0]):
        raise ItemError("`.` and `..` cannot be placed in the path of a URL", kind="target")
    return url


@pure
@returns(str)
def _host(value: Scalar) -> str:
    text = _as_text(value)
    if not re.fullmatch(r"(?:[\w.-]*|\[[0-9A-Fa-f:.]+\])(?::[0-9]+)?", text):
        raise ItemError(f"`{text[:100]}` is not a host or port; {_RAW_HINT}", kind="target")
    return text


@pure
@returns(str)
def _after_base(base: str, encoded: str) -> str:
    """Only now is it known whether the base ends in its host, which the value must then not extend."""
    is_port = base.endswith(":") and encoded.isdigit()
    if re.fullmatch("[^/]*://[^/?#]*", base) and re.match("[^/?#]", encoded) and not is_port:
        raise ItemError(f"a value right after `{base}` would change its host; {_RAW_HINT}", kind="target")
    return base + encoded


@pure
@returns(str)
def _with_path(base: str, value: str) -> str:
    if value.startswith("/") and re.fullmatch(_HAS_HOST_AND_NO_QUERY, base):
        return base + _whole_path(value)
    return _after_base(base, path_segment(value))


@pure
@returns(str)
def _with_relative_path(base: str, value: str) -> str:
    return f"{base}/{_whole_path(value) if re.fullmatch(_HAS_HOST_AND_NO_QUERY, base) else path_segment(value)}"


def _whole_path(text: str) -> str:
    """Keeps its escapes and all else that a path may hold, so that it can neither end the path nor climb it."""
    from urllib.parse import quote

    return _without_dot_segments(quote(re.sub("%(?![0-9A-Fa-f]{2})", "%25", text), safe="/%!$&'()*+,;=:@"))


ENCODERS: dict[Callable[..., str], str] = {
    path_segment: "as one segment of the path",
    query_value: "as a value in the query",
    _with_path: "as a path if it starts with `/`, and else as one segment",
    _with_relative_path: "as a path",
}
"""A call of one of these in a plan is a place where a value is percent-encoded. Each has the words that say how."""


def with_query(url: str, parameters: Sequence[tuple[str, str]]) -> str:
    """The URL with the parameters after any that it has."""
    if not parameters:
        return url
    url = url.partition("#")[0]
    query = "&".join(f"{query_value(name)}={query_value(value)}" for name, value in parameters)
    return url + ("" if url.endswith(("?", "&")) else "&" if "?" in url else "?") + query


def check_header(name: str, value: str) -> None:
    """The HTTP client and server call this on all that they send."""
    if not _is_header_name(name):
        raise ItemError(f"{name[:100]!r} is not a valid header name", kind="target")
    if not value.isprintable() and re.search(r"[\x00-\x08\x0a-\x1f\x7f]", value):
        raise ItemError(f"the value of the header `{name}` holds a line break or control character", kind="target")


@lru_cache(maxsize=256)
def _is_header_name(name: str) -> bool:
    return re.fullmatch(r"[-!#$%&'*+.^_`|~0-9A-Za-z]+", name) is not None


def basic_auth(username: str, password: str) -> str:
    """The value of an `Authorization` header."""
    return "Basic " + b64encode(f"{username}:{password}".encode()).decode()

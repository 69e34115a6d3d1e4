"""Maps an exchange to slots, and holds the run-time helpers for its body, headers and errors."""

from __future__ import annotations

from contextlib import suppress
from typing import Any
from zlib import crc32

from fanfold.base.errors import ItemError
from fanfold.base.secret_patterns import is_credential_name
from fanfold.base.secrets import IDEMPOTENCY_KEY
from fanfold.base.traits import awaits, forwards, inline, lenient_form_of, pure, returns
from fanfold.connectors import files
from fanfold.formats.json import BodyFormat, compact_json, parse_json, parse_leniently
from fanfold.formats.text import decode_text
from fanfold.languages.starlang import collect_async, describe, header_value, text_of

MEDIA_TYPE = "media type"
"""What the body's `output` directive or HTTP reply gave, else null."""
UNIT = "unit of work"
"""A `runtime.unit_of_work.Unit`."""
DROPPED = "dropped"
"""True from a dropping `filter` to the end of the exchange."""
DEPTH = "call depth"
OTHER_PROPERTIES = "other properties"
"""Those that only Python steps name. Every other property has a slot of its own."""

BODIES = BodyFormat(raw_text=True)
JSON_TYPE = "application/json"
_KINDS = {"input": "expression", "output": "target"}
CREDENTIALS = frozenset({"authorization", "cookie"})
CALLERS_KEY = "HelixCallerIdempotencyKey"
"""The header that notes the `Idempotency-Key` which an exchange arrived with, until the workflow sets its own."""
CALLERS_CREDENTIALS = "HelixCallerCredentials"
"""Likewise, it has a checksum of each credential that the exchange arrived with, by its name in lower case."""
_NOT_SENT = frozenset(
    {"host", "accept-encoding", *CREDENTIALS}
    | {"connection", "expect", "keep-alive", "te", "trailer", "trailers", "transfer-encoding", "upgrade"}
    | {"proxy-authenticate", "proxy-authorization", "proxy-connection"}
)


class MalformedRequest(ItemError):
    """The caller's fault, which in a stream shows only after the exchange has begun."""


def property_slot(name: str) -> str:
    return f"property {name}"


def is_property_slot(slot: str) -> bool:
    return slot == OTHER_PROPERTIES or slot.startswith(property_slot(""))


def accept(body: Any) -> Any:
    """Bytes are JSON if they parse, else text."""
    if not isinstance(body, bytes):
        return aiter(body) if hasattr(body, "__aiter__") else body
    try:
        return parse_json(body)
    except ItemError:
        return decode_text(body)


@lenient_form_of(accept)
def accept_leniently(body: Any) -> Any:
    """For a flow that splits. Only what opens with an object may have bad values, since `[a, b]` may well be text."""
    if isinstance(body, bytes) and body.lstrip(b"[ \t\r\n").startswith(b"{"):
        with suppress(ItemError):
            return parse_leniently(body)
    return accept(body)


@forwards
@awaits
@inline("{0}", (dict, list, str))
async def collected_body(body: Any) -> Any:
    return await collect_async(body)


def scanner_of(body_format: str) -> files.Scanner:
    scanners = {
        "json": files.ToTheEnd(convert=parse_json),
        "text": files.ToTheEnd(convert=decode_text),
        "jsonl": files.JsonDocuments(lines=True),
        "csv": files.CsvRows(),
        "lines": files.Lines(convert=decode_text),
    }
    return files.SkipBom(scanners[body_format])


def bare_type(content_type: str) -> str:
    return content_type.partition(";")[0].strip().lower()


def is_json(media_type: str | None) -> bool:
    return media_type is not None and media_type.endswith(("/json", "+json"))


@pure
@returns(bytes)
def serialised(body: Any, media_type: str | None) -> bytes:
    if type(body) is dict or is_json(media_type):
        return compact_json(body)
    return BODIES.encode(body)


def content_type(body: Any, media_type: str | None) -> str:
    if media_type is not None and is_json(media_type):
        return media_type
    if not isinstance(body, str):
        return JSON_TYPE
    return (media_type or "text/plain") + ("" if body.isascii() else "; charset=utf-8")


@pure
@returns(bool)
@inline("{1} is not None and (not {0} or {2}.issuperset({0}))", None, None, None)
def is_plain_entry(headers: dict[str, Any], value: Any, unlike: frozenset[str]) -> bool:
    """Whether a header can be set with no search for its first spelling. `unlike` holds no other spelling of it."""
    return value is not None and unlike.issuperset(headers)


def is_own_header(name: str) -> bool:
    """Such a header steers the engine, so it is neither taken from outside nor sent there."""
    return name.lower().startswith("helix")


@pure
@returns(dict)
@inline("{0}", None, when="not {0}")
def noting_callers_own(headers: dict[str, Any]) -> dict[str, Any]:
    """Notes the headers that are meant for this workflow alone."""
    if (key := header_value(headers, IDEMPOTENCY_KEY)) is not None:
        headers = {**headers, CALLERS_KEY: key}
    names = [name for name in filter(is_credential_name, headers) if name.lower() not in _NOT_SENT]
    noted = {name.lower(): _checksum(headers[name]) for name in names if not is_own_header(name)}
    return {**headers, CALLERS_CREDENTIALS: noted} if noted else headers


@pure
@returns(dict)
def as_workflows_own(headers: dict[str, Any], name: str) -> dict[str, Any]:
    """The workflow has set this credential, so it is sent even if it is the caller's."""
    noted = headers.get(CALLERS_CREDENTIALS)
    return {**headers, CALLERS_CREDENTIALS: {**noted, name.lower(): None}} if noted else headers


def _checksum(value: Any) -> int:
    return crc32(str(value).encode(errors="replace"))


@pure
@returns(dict)
def sent_headers(headers: dict[str, Any]) -> dict[str, str]:
    sent, callers = {}, headers.get(CALLERS_CREDENTIALS) or {}
    for name, value in headers.items():
        lowered = name.lower()
        if isinstance(value, str | int | float) and not (
            lowered in _NOT_SENT
            or lowered.startswith(("helix", "content-"))
            or (lowered == IDEMPOTENCY_KEY and value == headers.get(CALLERS_KEY))
            or (lowered in callers and callers[lowered] == _checksum(value))
        ):
            text = sent[name] = text_of(value)
            if "\n" in text or "\r" in text:
                raise ItemError(f"the value of the header `{name}` holds a line break", kind="target")
    return sent


def sent_headers_and_bytes(headers: dict[str, Any]) -> dict[str, Any]:
    """For a service whose headers need not be text."""
    binary = {name: value for name, value in headers.items() if type(value) is bytes and not is_own_header(name)}
    return sent_headers(headers) | binary


@pure
@returns(dict)
def present(named: dict[str, Any], others: dict[str, Any] | None) -> dict[str, Any]:
    """The properties that are set."""
    return {name: value for name, value in {**(others or {}), **named}.items() if value is not None}


@pure
@returns(str)
@inline("{0}", str, None)
def key_text(key: Any, option: str) -> str:
    if not isinstance(key, str | int | float):
        raise ItemError(f"`{option}` must give a string, number or boolean, found {describe(key)}", kind="split")
    return text_of(key)


def error_value(error: ItemError) -> dict[str, Any]:
    """An error as a workflow sees it."""
    kind = _KINDS.get(error.kind, error.kind)
    return {"kind": kind, "message": str(error), "status": error.status, "index": error.index}

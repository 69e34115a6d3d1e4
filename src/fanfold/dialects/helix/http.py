"""Converts between exchanges and HTTP requests and replies, for both the server and the client."""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable
from typing import Any
from urllib.parse import urlsplit

from fanfold.base import limits
from fanfold.base.diagnostics import flow_error
from fanfold.base.errors import ItemError
from fanfold.base.traits import lenient_form_of
from fanfold.connectors.files.opening import check_record_size
from fanfold.connectors.http.auth import Auth
from fanfold.connectors.http.requests import HttpOptions, HttpReply, HttpRequest, Statuses
from fanfold.connectors.http.routes import Route, ServerReply, ServerRequest
from fanfold.connectors.http.server import HttpServer, lines_of
from fanfold.dialects.helix import exchange
from fanfold.dialects.helix.exchange import MalformedRequest
from fanfold.dialects.helix.uris import Uri
from fanfold.formats.json import compact_json, parse_json, parse_leniently
from fanfold.formats.text import UndecodableText, charset_of, decode_text, in_utf8, stream_in_utf8
from fanfold.languages.starlang import header_value
from fanfold.runtime.block import BlockResult
from fanfold.runtime.items import Item
from fanfold.runtime.ports import Feed, Receipt, Records
from fanfold.runtime.retries import Backoff, RetryPolicy

_RETRIED = Statuses(frozenset({429, 502, 503, 504}))
_WITHOUT_BODY = frozenset({"GET", "HEAD", "DELETE"})
_STATUS_OF_KIND = {"http": 502, "target": 502, "timeout": 504}


def address_of(uri: Uri) -> tuple[str, int | None]:
    try:
        parts = urlsplit(f"//{uri.path}")
        host, port = parts.hostname, parts.port
    except ValueError as error:
        raise flow_error(f"not a valid address: {error}", uri.span) from None
    if not host:
        raise flow_error(f"{uri.scheme}:// needs a host", uri.span)
    return host, port


def call_options(timeout: float, retries: int, retry_delay: float, throws: bool, auth: Auth | None) -> HttpOptions:
    retry = RetryPolicy(retries=retries, backoff=Backoff(retry_delay), on=_RETRIED)
    return HttpOptions(timeout=timeout, retry=retry, fail_on_status=throws, auth=auth)


def request_of(
    method: str | None,
    options: HttpOptions,
    url: str,
    body: Any,
    media_type: str | None,
    headers: dict[str, Any],
    own_headers: dict[str, str],
) -> HttpRequest:
    method = method or ("GET" if body is None else "POST")
    sent, content = exchange.sent_headers(headers), None
    if method not in _WITHOUT_BODY:
        sent["Content-Type"], content = exchange.content_type(body, media_type), exchange.serialised(body, media_type)
    if own_headers:
        overridden = {name.lower() for name in own_headers}
        sent = {name: value for name, value in sent.items() if name.lower() not in overridden} | own_headers
    return HttpRequest(method, url, sent, content, options)


def reply_type(reply: HttpReply) -> str | None:
    return exchange.bare_type(reply["headers"].get("content-type", "")) or None


def reply_body(reply: HttpReply, parse: Callable[[bytes], Any] = parse_json) -> Any:
    content = reply["body"]
    if not content:
        return None
    charset = charset_of(reply["headers"].get("content-type"))
    try:
        if exchange.is_json(reply_type(reply)):
            return parse(in_utf8(content, charset))
        return decode_text(content, charset, "replace")
    except ItemError as error:
        raise ItemError(f"the reply is {error.message}", kind="target") from None


@lenient_form_of(reply_body)
def _lenient_reply_body(reply: HttpReply) -> Any:
    return reply_body(reply, parse_leniently)


def set_reply(
    block: BlockResult, body: Any, media_type: str | None, headers: dict[str, Any], dropped: bool | None
) -> None:
    """Says what the caller gets if the exchange ends well."""
    empty = body is None or dropped
    status = _reply_status(header_value(headers, "HelixReplyStatus"), 204 if empty else 200)
    reply = ServerReply(status)
    if not empty and status not in (204, 304):
        content_type = ("content-type", exchange.content_type(body, media_type))
        reply = ServerReply(status, exchange.serialised(body, media_type), (content_type,))
    block.reply = [Item(reply, {}, None, ())]


def _reply_status(header: Any, default: int) -> int:
    if header is None:
        return default
    if not (str(header).isdecimal() and 200 <= int(header) <= 599):
        raise ItemError(f"the header `HelixReplyStatus` must be a status from 200 to 599, not {str(header)[:40]}")
    return int(header)


class WorkflowServer(HttpServer):
    def __init__(self, route: Route, body_format: str | None) -> None:
        super().__init__(route)
        self._format = body_format

    async def records(self, request: ServerRequest, feed: Feed) -> Records:
        body_format = self._format or self._format_of(request)
        charset = charset_of(request.headers.get("Content-Type"))
        if request.chunks is None:
            body, lazy = _parsed(in_utf8(request.body, charset), body_format, feed), False
        elif body_format in ("jsonl", "lines"):
            body, lazy = _lines(_in_utf8(request.chunks, charset), parsed=body_format == "jsonl"), False
        else:
            body, lazy = await _document(_in_utf8(request.chunks, charset), body_format, feed)
        return Records([body], _headers_of(request), lazy=lazy)

    def reply(self, receipt: Receipt) -> ServerReply:
        if receipt.error is None:
            assert receipt.reply
            reply: ServerReply = receipt.reply[0].body
            return reply
        error = exchange.error_value(receipt.error)
        status = 400 if isinstance(receipt.error, MalformedRequest) else _STATUS_OF_KIND.get(error["kind"], 500)
        return _error_reply(status, error["kind"], error["message"], error["index"])

    def refusal(self, status: int, message: str) -> ServerReply:
        return _error_reply(status, "timeout" if status == 504 else "request", message, None)

    def _format_of(self, request: ServerRequest) -> str:
        media_type = exchange.bare_type(request.headers.get("Content-Type", ""))
        if exchange.is_json(media_type):
            return "json"
        if not self.route.stream:
            return "text"
        return "jsonl" if media_type.endswith(("ndjson", "jsonl", "jsonlines")) else "lines"


async def _in_utf8(chunks: AsyncIterator[bytes], charset: str | None) -> AsyncIterator[bytes]:
    try:
        async for chunk in stream_in_utf8(chunks, charset):
            yield chunk
    except UndecodableText as error:
        raise MalformedRequest(f"the request is {error.message}", kind="input") from None


async def _document(chunks: AsyncIterator[bytes], body_format: str, feed: Feed) -> tuple[Any, bool]:
    """With whether it holds a `LazyArray`, as large JSON does where the flow only splits an array."""
    content, may_stream = bytearray(), body_format == "json"
    async for chunk in chunks:
        content += chunk
        check_record_size(len(content), "the request")
        if may_stream and len(content) > limits.STREAMED_BYTES:
            from fanfold.dialects.helix.streamed_bodies import StreamedRequestBody

            document = StreamedRequestBody(bytes(content), chunks, feed.streamed_paths)
            if may_stream := document.can_stream():
                return await document.skeleton(), True
    return _parsed(bytes(content), body_format, feed), False


def _parsed(content: bytes, body_format: str, feed: Feed) -> Any:
    if not content:
        return None
    if body_format == "json":
        return parse_leniently(content) if feed.streamed_paths.splits else parse_json(content)
    if body_format == "text":
        return decode_text(content)
    bodies = []
    for records in exchange.scanner_of(body_format).read([content], "the request"):
        if records.error is not None:
            raise records.error
        bodies += records.bodies
    return bodies


async def _lines(chunks: AsyncIterator[bytes], *, parsed: bool) -> AsyncIterator[Any]:
    number = 0
    async for lines in lines_of(chunks):
        for line in lines:
            number += 1
            where = f"line {number} of the request"
            try:
                if line.strip() or not parsed:
                    yield parse_leniently(line, name=where) if parsed else decode_text(line)
            except ItemError as error:
                raise MalformedRequest(f"{where} is {error.message}", kind="input") from None


def _headers_of(request: ServerRequest) -> dict[str, Any]:
    """A later source wins, under the first spelling."""
    spellings: dict[str, str] = {}
    headers = {
        spellings.setdefault(name.lower(), name): value
        for source in (request.headers, request.query(), request.parameters)
        for name, value in source.items()
        if not exchange.is_own_header(name)
    }
    return {**headers, "HelixHttpMethod": request.method, "HelixHttpPath": request.path}


def _error_reply(status: int, kind: str, message: str, index: int | None) -> ServerReply:
    content = compact_json({"error": {"kind": kind, "message": message, "index": index}})
    return ServerReply(status, content, (("content-type", exchange.JSON_TYPE),))

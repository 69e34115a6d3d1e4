"""Defines the `http_server` input, which makes messages of a request, and a reply of their outcome."""

from __future__ import annotations

from collections.abc import Callable
from typing import Annotated

from msgspec import field

from fanfold.base.addresses import parse_address
from fanfold.base.declarations import Usage
from fanfold.base.diagnostics import flow_error
from fanfold.base.errors import ItemError
from fanfold.base.located_yaml import span_of
from fanfold.base.settings import Doc, Settings
from fanfold.connectors.fields import Duration, Ignored, Included
from fanfold.connectors.http.access import AccessSettings
from fanfold.connectors.http.multipart import MultipartPart, decode_multipart, encode_multipart
from fanfold.connectors.http.routes import Route, ServerReply, ServerRequest
from fanfold.connectors.http.server import HttpServer
from fanfold.dialects.pipeline.caches import rate_limit_named
from fanfold.dialects.pipeline.component import Component
from fanfold.dialects.pipeline.config import DEFAULT_ADDRESS
from fanfold.dialects.pipeline.decoding import TextDecoding
from fanfold.dialects.pipeline.fields import INPUTS
from fanfold.dialects.pipeline.inputs import LoweredInput, arrives
from fanfold.dialects.pipeline.messages import as_texts
from fanfold.dialects.pipeline.steps import in_batch_function
from fanfold.formats.json import compact_json
from fanfold.formats.text import text_charset
from fanfold.languages.bloblang import body_bytes
from fanfold.plan.build import call
from fanfold.plan.nodes import METADATA, Const, DictOf, Slot, TupleOf
from fanfold.runtime.items import Batch, Item
from fanfold.runtime.lineage import index_path
from fanfold.runtime.ports import Feed, Receipt, Records

_RAW_CONTENT = "application/octet-stream"
_ACCEPTED = ServerReply(200)

Head = Callable[[Item, Batch, int], tuple[str, dict[str, str]]]
"""Gives the status and the headers for a message of the reply."""


class SyncResponseSettings(Settings, frozen=True, kw_only=True):
    status: Annotated[str, Doc("Interpolated, on the first message.")] = "200"
    headers: Annotated[dict[str, str], Doc("Interpolated. The default type is `application/octet-stream`.")] = {}
    metadata_headers: Annotated[Included, Doc("The metadata to send as headers.")] = Included()


@INPUTS("http_server", simulated=[Usage("http_server: {path: /in}", "serves")])
class HttpServerInput(AccessSettings, frozen=True, kw_only=True):
    """Serves a path. A request is a message, or if it is multipart a batch, and is answered once that is committed.

    The metadata has the headers, query, path parameters and cookies, and `http_server_verb`,
    `http_server_request_path`, `http_server_user_agent` and `http_server_remote_ip`.
    """

    address: Annotated[str, Doc("`[HOST]:PORT`. By default `http.address`, or 127.0.0.1:4195.")] = ""
    path: Annotated[str, Doc("`{name}` stands for a segment. A final `/` takes all paths below it.")] = "/post"
    allowed_verbs: Annotated[list[str], Doc("The methods.")] = field(default_factory=lambda: ["POST"])
    timeout: Annotated[Duration, Doc("After this, a request gets 504.")] = 5.0
    rate_limit: Annotated[str, Doc("The label of a rate limit, beyond which a request gets 429.")] = ""
    sync_response: Annotated[SyncResponseSettings, Doc("The reply, if the flow gives one.")] = SyncResponseSettings()
    ws_path: Ignored = None
    ws_welcome_message: Ignored = None
    ws_rate_limit_message: Ignored = None

    def lower(self, component: Component) -> LoweredInput:
        arrives(component, "requests")
        response = self.sync_response
        passed_on = call(as_texts, call(response.metadata_headers.select, Slot(METADATA)))
        headers = DictOf(((None, passed_on), (None, component.texts(response.headers))))
        head = in_batch_function(TupleOf((component.text(response.status), headers)))
        return LoweredInput(call(_Server, Const(self._route(component)), head, Const(component.flow.decoding)))

    def _route(self, component: Component) -> Route:
        flow = component.flow
        address = self.address or (DEFAULT_ADDRESS if flow.options.input_replaced else flow.server.address)
        try:
            host, port = parse_address(address)
        except ValueError as error:
            raise flow_error(str(error), span_of(address, component.span)) from None
        flow.ports.add(port)
        if not self.path.startswith("/"):
            raise flow_error("a path starts with `/`", self.span("path"))
        is_prefixed = component.stream and not self.address and flow.options.prefixes_endpoints
        prefix = f"/{component.stream}" if is_prefixed else ""
        return Route(
            path=f"{prefix}{self.path}",
            port=port,
            host=host,
            methods=tuple(verb.upper() for verb in self.allowed_verbs),
            subtree=self.path.endswith("/"),
            timeout=self.timeout or None,
            rate_limit=rate_limit_named(self.rate_limit, component),
            access=self.access() if flow.options.input_replaced else self._access(component, port),
        )

    def _access(self, component: Component, port: int) -> AccessSettings:
        """The settings of the top-level `http` apply on its port."""
        shared = component.flow.server
        if not self.address or shared.address.rpartition(":")[2] == str(port):
            return self.access().or_else(shared.access())
        if (key := shared.restriction()) and not self.restriction():
            component.flow.warn(f"`http.{key}` does not apply to an input with its own address", self.span("address"))
        return self.access()


class _Server(HttpServer):
    def __init__(self, route: Route, head: Head, decoding: TextDecoding) -> None:
        super().__init__(route)
        self._head, self._decoding = head, decoding

    async def records(self, request: ServerRequest, feed: Feed) -> Records:
        metadata = request.headers
        content_type, user_agent = metadata.get("Content-Type", ""), metadata.get("User-Agent", "")
        if request.raw_query or request.parameters or "Cookie" in metadata:
            metadata |= request.query() | request.parameters | request.cookies()
        metadata["http_server_verb"] = request.method  # Last, so that no caller can forge them.
        metadata["http_server_request_path"] = request.path
        metadata["http_server_user_agent"] = user_agent
        metadata["http_server_remote_ip"] = request.client
        parts = decode_multipart(content_type, request.body)
        if parts is None:
            if text_charset(content_type) is None or "Content-Encoding" in metadata:
                return Records([request.body], metadata)
            metadata["Content-Type"] = self._decoding.content_type(content_type)
            return Records([self._decoding.body(request.body, content_type)], metadata)
        if not parts:
            raise ItemError("the multipart body has no parts", kind="input")
        bodies = [self._decoding.body(part.body, part.headers.get("content-type")) for part in parts]
        return Records(bodies, metadata, one_batch=True)

    def reply(self, receipt: Receipt) -> ServerReply:
        if receipt.error is not None:
            return _failure(_status_for(receipt.error), receipt, receipt.error)
        try:
            return self._response(receipt.reply) if receipt.reply else _ACCEPTED
        except ItemError as error:
            return _failure(500, receipt, error)

    def _response(self, batch: Batch) -> ServerReply:
        heads = [self._head(item, batch, index) for index, item in enumerate(batch)]
        parts = [MultipartPart(body_bytes(item.body), _typed(head[1])) for item, head in zip(batch, heads, strict=True)]
        content_type, body = (
            encode_multipart(parts) if len(parts) > 1 else (parts[0].headers["Content-Type"], parts[0].body)
        )
        status, headers = heads[0]
        if not (status.isascii() and status.isdigit() and 200 <= int(status) < 600):
            raise ItemError(f"`{status[:100]}` is not an HTTP status")
        others = [(name, value) for name, value in headers.items() if name.lower() not in _OWN_HEADERS]
        return ServerReply(int(status), body, [*others, ("content-type", content_type)])


_OWN_HEADERS = ("content-type", "content-length", "transfer-encoding", "connection")


def _typed(headers: dict[str, str]) -> dict[str, str]:
    return {"Content-Type": {name.lower(): value for name, value in headers.items()}.get("content-type", _RAW_CONTENT)}


def _status_for(error: ItemError) -> int:
    if error.kind == "output":
        return 502
    return 400 if error.kind == "input" and len(index_path(error.lineage)) <= 1 else 422


def _failure(status: int, receipt: Receipt, error: ItemError) -> ServerReply:
    body = compact_json({"succeeded": receipt.succeeded, "failed": receipt.failed, "error": str(error)})
    return ServerReply(status, body + b"\n", (("content-type", "application/json"),))

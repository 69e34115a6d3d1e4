"""The `http` processor, and the `http_client` input and output."""

from __future__ import annotations

import re
from collections.abc import AsyncIterator, Callable
from contextlib import aclosing
from functools import partial
from typing import Annotated, Any

from msgspec import field
from msgspec.structs import replace

from fanfold.base.declarations import Usage
from fanfold.base.diagnostics import flow_error
from fanfold.base.errors import ItemError
from fanfold.base.secret_patterns import is_secret_header
from fanfold.base.secrets import IDEMPOTENCY_KEY, is_secret_name, keep_secret
from fanfold.base.settings import Doc, Range, Secret, Settings
from fanfold.connectors import files
from fanfold.connectors.fields import Duration, Ignored, Included, TlsSettings, Unsupported
from fanfold.connectors.http.auth_fields import DigestField, JwtField, OAuth2Field, auth_of
from fanfold.connectors.http.client import send
from fanfold.connectors.http.multipart import MultipartPart, decode_multipart, encode_multipart
from fanfold.connectors.http.paging import Pager, PagingRules
from fanfold.connectors.http.ports import HttpPoll, HttpSink, HttpStream
from fanfold.connectors.http.requests import SUCCESS, HttpOptions, HttpReply, HttpRequest, Statuses
from fanfold.connectors.http.urls import UrlValue, basic_auth, url_expression
from fanfold.dialects.pipeline import callers
from fanfold.dialects.pipeline.batching import Batching, BatchSettings
from fanfold.dialects.pipeline.caches import rate_limit_named
from fanfold.dialects.pipeline.component import Component, together
from fanfold.dialects.pipeline.decoding import TextDecoding
from fanfold.dialects.pipeline.fields import INPUTS, OUTPUTS, PROCESSORS
from fanfold.dialects.pipeline.inputs import LoweredInput, Replays, arrives
from fanfold.dialects.pipeline.messages import Origin, all_failed, as_texts, with_metadata
from fanfold.dialects.pipeline.outputs import prepared
from fanfold.dialects.pipeline.processors.content import CONTENT
from fanfold.dialects.pipeline.scanners import Scanned
from fanfold.dialects.pipeline.steps import (
    alone_function,
    each_value,
    flagging,
    new_slot,
    on_batch,
    origin_of,
    reads_batch,
)
from fanfold.formats.text import text_charset
from fanfold.languages.bloblang import InterpolationPart as Interpolated
from fanfold.plan.build import NULL, call, element
from fanfold.plan.nodes import (
    BODY,
    LINEAGE,
    METADATA,
    Const,
    DictOf,
    Each,
    Effect,
    Expr,
    ListOf,
    RunBatch,
    Set,
    Shared,
    Slot,
    Steps,
    Try,
)
from fanfold.plan.walk import slots_read, walk
from fanfold.runtime.effects import OnOutage
from fanfold.runtime.items import Batch, Item, merge
from fanfold.runtime.lineage import copied
from fanfold.runtime.ports import Records
from fanfold.runtime.retries import Backoff, RetryPolicy

_STATUS = "http_status_code"
_RAW_CONTENT = "application/octet-stream"
_MOST_REDIRECTS = 10
_WHOLE_PARAMETER = r'(?<!\w\()"[?&][^"=&]+='

Verb = Annotated[str, Doc("The method.")]
AsMultipart = Annotated[bool, Doc("Send a batch as one multipart request.")]


class BasicAuth(Settings, frozen=True, kw_only=True):
    enabled: Annotated[bool, Doc("Whether to send these.")] = False
    username: Annotated[str, Doc("The user.")] = ""
    password: Annotated[str, Secret, Doc("The password.")] = ""


class HttpClientSettings(Settings, frozen=True, kw_only=True):
    """The fields that every HTTP client has."""

    url: Annotated[
        str, Doc("Interpolated. A value is percent-encoded, unless it starts the URL or ends in `raw_url()`.")
    ]
    verb: Verb = "POST"
    headers: Annotated[dict[str, str], Doc("Interpolated.")] = {}
    metadata: Annotated[Included, Doc("The metadata to send as headers.")] = Included()
    extract_headers: Annotated[Included, Doc("The reply's headers, in lower case, to keep as metadata.")] = Included()
    timeout: Annotated[Duration, Doc("For each attempt.")] = 5.0
    retries: Annotated[int | None, Doc("Attempts after the first; by default 3."), Range(0)] = None
    max_retries: Annotated[int, Doc("Another name for `retries`."), Range(0)] = 3
    retry_period: Annotated[Duration, Doc("The wait before another attempt.")] = 1.0
    max_retry_backoff: Annotated[Duration, Doc("The longest that the wait grows to.")] = 300.0
    backoff_on: Annotated[list[int], Doc("Statuses after which the wait doubles.")] = field(
        default_factory=lambda: [429]
    )
    drop_on: Annotated[list[int], Doc("Statuses that fail at once. Any other failure is tried again.")] = []
    successful_on: Annotated[list[int], Doc("Statuses that count as success, in addition to 2xx.")] = []
    follow_redirects: Annotated[bool, Doc("Follow up to ten redirects.")] = True
    rate_limit: Annotated[str, Doc("The label of one of the `rate_limit_resources`.")] = ""
    basic_auth: Annotated[BasicAuth, Doc("HTTP basic authentication.")] = BasicAuth()
    tls: Annotated[TlsSettings, Doc("TLS settings, such as your own root or client certificates.")] = TlsSettings()
    proxy_url: Annotated[str, Doc("A proxy, in place of those that the environment names.")] = ""
    oauth: Unsupported = None
    oauth2: OAuth2Field = None
    jwt: JwtField = None
    digest_auth: DigestField = None
    disable_http2: Ignored = None
    dump_request_log_level: Ignored = None

    def request(self, component: Component, body: Expr) -> Expr:
        """Gives an `HttpRequest`."""
        url, headers, options = together(
            lambda: url_expression([self._url_part(part) for part in component.interpolation(self.url).parts]),
            lambda: self._headers(component, body),
            lambda: self._options(component),
        )
        return call(HttpRequest, Const(self.verb.upper()), url, headers, body, Const(options))

    def _url_part(self, part: str | Interpolated) -> str | UrlValue:
        if isinstance(part, str):
            return part
        if part.source.rstrip().endswith("raw_url()"):
            return UrlValue(part.given, "raw", self.span("url"), part.to_text)
        return UrlValue(part.given, "encoded" if part.encoded else "data", self.span("url"), part.to_text)

    def _headers(self, component: Component, body: Expr) -> Expr:
        headers = {name: component.text(value) for name, value in self.headers.items()}
        if self.basic_auth.enabled:
            headers["Authorization"] = Const(basic_auth(self.basic_auth.username, self.basic_auth.password))
        elif self.basic_auth != BasicAuth() and "enabled" not in self.basic_auth.written:
            raise flow_error("this user and password would not be sent", self.span("basic_auth"), "add `enabled: true`")
        if body is not NULL and "content-type" not in map(str.lower, headers):
            headers["Content-Type"] = Const(_RAW_CONTENT)
        for name, value in headers.items():
            if isinstance(value, Const) and (is_secret_header(name) or is_secret_name(name)):
                keep_secret(value.value)
        if self.metadata.is_empty and all(isinstance(value, Const) for value in headers.values()):
            return Const({str(name): str(value.value) for name, value in headers.items() if isinstance(value, Const)})
        passed_on = call(self._passed_on, Slot(METADATA), Const(component.flow.bloblang.metadata_assigned))
        return DictOf(((None, passed_on), *((Const(str(name)), value) for name, value in headers.items())))

    def _passed_on(self, metadata: dict[str, Any], assigned: set[str | None]) -> dict[str, str]:
        """Every call for a message would share its caller's `Idempotency-Key`, so the flow must name it."""
        selected = callers.passed_on(self.metadata.select(metadata), metadata, self.metadata, assigned)
        return {
            name: value
            for name, value in as_texts(selected).items()
            if name.lower() != IDEMPOTENCY_KEY or name in assigned or self.metadata.spells_out(name)
        }

    def _options(self, component: Component) -> HttpOptions:
        retry = RetryPolicy(
            retries=self.max_retries if self.retries is None else self.retries,
            backoff=Backoff(self.retry_period, longest=self.max_retry_backoff),
            on=Statuses(frozenset(range(100, 1000)).difference(self.drop_on)),
            grows_on=self._backs_off,
        )
        tls, proxy = self.tls.lower(), str(self.proxy_url) or None
        return HttpOptions(
            timeout=self.timeout or None,
            retry=retry,
            accept=SUCCESS.difference(self.drop_on, self.backoff_on).union(self.successful_on),
            redirects=_MOST_REDIRECTS if self.follow_redirects else 0,
            reply_headers=not self.extract_headers.is_empty,
            rate_limit=rate_limit_named(self.rate_limit, component),
            tls=tls,
            proxy=proxy,
            auth=auth_of(self, tls, proxy),
        )

    def _backs_off(self, error: Exception) -> bool:
        return isinstance(error, ItemError) and error.status in self.backoff_on

    def after_reply(self, metadata: dict[str, Any], reply: HttpReply) -> dict[str, Any]:
        return {**metadata, _STATUS: reply["status"], **self.extract_headers.select(reply["headers"])}


def _multipart(requests: list[Any]) -> HttpRequest:
    """One request, like the first, whose parts are the bodies of them all."""
    for request in requests:
        if isinstance(request, ItemError):
            raise request
    first: HttpRequest = requests[0]
    if len(requests) == 1:
        return first
    content_type, body = encode_multipart(
        MultipartPart(each.body, {"Content-Type": _content_type(each)}) for each in requests
    )
    headers = {name: value for name, value in first.headers.items() if name.lower() != "content-type"}
    return replace(first, headers=headers | {"Content-Type": content_type}, body=body)


def _content_type(request: HttpRequest) -> str:
    return next((value for name, value in request.headers.items() if name.lower() == "content-type"), _RAW_CONTENT)


def _decoded(decoding: TextDecoding, reply: HttpReply) -> HttpReply:
    content_type = reply["headers"].get("content-type")
    if content_type is None or text_charset(content_type) is None:
        return reply
    try:
        body = decoding.body(reply["body"], content_type)
    except ItemError as error:
        raise ItemError(f"the reply is {error.message}", kind="http") from None
    return {**reply, "body": body, "headers": reply["headers"] | {"content-type": decoding.content_type(content_type)}}


def _bodies(decoding: TextDecoding, reply: HttpReply) -> list[bytes]:
    parts = decode_multipart(reply["headers"].get("content-type", ""), reply["body"])
    return [decoding.body(part.body, part.headers.get("content-type")) for part in parts] if parts else [reply["body"]]


@PROCESSORS(
    "http",
    calls_out=True,
    simulated=[Usage("[http: {url: <url>, retries: <0|0|1>, timeout: 5s, parallel: <true|false>}]")],
)
class HttpProcessor(HttpClientSettings, frozen=True, kw_only=True):
    """Sends each message and replaces its body by the reply's. The metadata `http_status_code` has the status."""

    parallel: Annotated[bool, Doc("Send the messages of a batch at once. The order is kept.")] = False
    batch_as_multipart: AsMultipart = False

    def lower(self, component: Component) -> Steps:
        request, concurrency = self.request(component, CONTENT), None if self.parallel else 1
        if self.batch_as_multipart:
            return on_batch(component, lambda batch: self._call_for_batch(component, request, batch))
        if reads_batch([request]):
            return on_batch(component, lambda batch: self._call_for_each(component, request, batch, concurrency))
        steps = self._call(component, request)
        return (Each(steps, None),) if self.parallel else steps

    def _call(self, component: Component, request: Expr) -> Steps:
        reply, caught = new_slot("reply"), new_slot("caught")
        steps = (
            Effect(reply.name, send, request, component.name, component.span),
            Set(reply.name, call(_decoded, Const(component.flow.decoding), reply)),
            Set(BODY, element(reply, "body")),
            Set(METADATA, call(self.after_reply, Slot(METADATA), reply)),
        )
        on_failure = Set(METADATA, call(_after_failure, Slot(METADATA), caught)), flagging(component, caught)
        return (Try(steps, caught.name, on_failure),)

    def _call_for_each(self, component: Component, request: Expr, batch: Slot, cap: int | None) -> tuple[Steps, Expr]:
        """The requests are made while the batch is whole, and found again by each message's lineage."""
        requests, by_lineage, results = new_slot("requests"), new_slot("by_lineage"), new_slot("results")
        calls = Each(self._call(component, call(_own_request, by_lineage, Slot(LINEAGE))), cap)
        index = Set(by_lineage.name, call(_by_lineage, batch, requests))
        return (*each_value(batch, request, requests), index, RunBatch(batch, (calls,), results.name)), results

    def _call_for_batch(self, component: Component, request: Expr, batch: Slot) -> tuple[Steps, Expr]:
        requests, reply, caught, results = (new_slot(hint) for hint in ("requests", "reply", "caught", "results"))
        steps = (
            Effect(reply.name, send, call(_multipart, requests), component.name, component.span),
            Set(
                results.name, call(self._answered, batch, reply, Const(component.name), Const(component.flow.decoding))
            ),
        )
        on_failure = Set(results.name, call(_unanswered, batch, caught, origin_of(component)))
        return (*each_value(batch, request, requests), Try(steps, caught.name, (on_failure,))), results

    def _answered(self, batch: Batch, reply: HttpReply, step: str, decoding: TextDecoding) -> list[Batch]:
        """A reply with a part for each message answers each. Any other stands for the batch as a whole."""
        reply = _decoded(decoding, reply)
        bodies, items = _bodies(decoding, reply), batch
        if len(bodies) != len(batch):
            whole = merge(batch, None, step)
            items = [whole, *(replace(whole, lineage=copied(whole.lineage, step, at)) for at in range(1, len(bodies)))]
        answers = zip(items, bodies, strict=True)
        return [[replace(item, body=body, metadata=self.after_reply(item.metadata, reply)) for item, body in answers]]


def _after_failure(metadata: dict[str, Any], error: ItemError) -> dict[str, Any]:
    return metadata if error.status is None else with_metadata(metadata, _STATUS, error.status)


def _unanswered(batch: Batch, error: ItemError, origin: Origin) -> list[Batch]:
    return [[replace(item, metadata=_after_failure(item.metadata, error)) for item in all_failed(batch, error, origin)]]


def _by_lineage(batch: Batch, requests: list[Any]) -> dict[int, Any]:
    return {id(item.lineage): request for item, request in zip(batch, requests, strict=True)}


def _own_request(requests: dict[int, Any], lineage: Any) -> HttpRequest:
    return _multipart([requests[id(lineage)]])


@OUTPUTS(
    "http_client", simulated=[Usage("http_client: {url: <url>, retries: <0|0|1>, timeout: 5s, max_in_flight: <1|4>}")]
)
class HttpOutput(HttpClientSettings, frozen=True, kw_only=True):
    """Sends a request for each message."""

    max_in_flight: Annotated[int, Doc("Most requests open at once. 1 keeps them in order."), Range(1)] = 64
    batching: Batching = BatchSettings()
    batch_as_multipart: AsMultipart = False
    propagate_response: Annotated[bool, Doc("The reply becomes that of the `http_server` input.")] = False
    multipart: Unsupported = None

    def lower(self, component: Component) -> Expr:
        request, name = self.request(component, CONTENT), Const(component.name)
        on_outage = Const(component.on_outage)
        return prepared(
            component, request, lambda function: call(self._sink, name, function, on_outage), has_breaker=True
        )

    def _sink(self, name: str, request: Callable[[Item], HttpRequest], on_outage: OnOutage) -> HttpSink:
        return HttpSink(
            name,
            lambda batch: _multipart(list(map(request, batch))),
            whole_batches=self.batch_as_multipart,
            most_open=self.max_in_flight,
            on_outage=on_outage,
            answer=self._answer if self.propagate_response else None,
        )

    def _answer(self, item: Item, reply: HttpReply) -> Item:
        return replace(item, body=reply["body"], metadata=self.after_reply(item.metadata, reply))


class StreamSettings(Scanned, frozen=True, kw_only=True):
    enabled: Annotated[bool, Doc("Keep the reply open, and cut it into messages as it arrives.")] = False
    reconnect: Annotated[bool, Doc("Call again when it ends.")] = True


@INPUTS("http_client", unsimulated="it polls without end")
class HttpInput(HttpClientSettings, frozen=True, kw_only=True):
    """Calls a URL again and again, pausing only for `rate_limit`. Each reply is a message.

    The URL, the headers and the payload can read the previous reply, to page through an API.
    """

    verb: Verb = "GET"
    payload: Annotated[str, Doc("The body of each request. Interpolated.")] = ""
    drop_empty_bodies: Annotated[bool, Doc("An empty reply gives no message.")] = True
    stream: Annotated[StreamSettings, Doc("For a reply that stays open.")] = StreamSettings()
    auto_replay_nacks: Replays = True

    def lower(self, component: Component) -> LoweredInput:
        self._check_parameters(component)
        stream = self.stream
        ends = stream.enabled and not stream.reconnect
        arrives(component, "finite" if ends else "endless", replays=self.auto_replay_nacks)
        body = component.interpolation(self.payload).data if self.payload else NULL
        request = self.request(component, body)
        state = ListOf(tuple(node for node in walk([request]) if isinstance(node, Shared)))
        pager = call(Pager, alone_function(request), Const(self._paging_rules(component)), state)
        if not stream.enabled:
            return LoweredInput(call(HttpPoll, pager, Const(partial(self._records, component.flow.decoding))))
        scan = partial(self._scan, stream.scanning(component))
        return LoweredInput(call(partial(HttpStream, reconnect=stream.reconnect), pager, Const(scan)))

    def _check_parameters(self, component: Component) -> None:
        """Benthos's own example of paging adds `&name=value` in one piece, which would here fetch page 1 for ever."""
        for part in component.interpolation(self.url).parts[1:]:
            if isinstance(part, Interpolated) and not part.encoded and re.search(_WHOLE_PARAMETER, part.source):
                message = "the `&` or `?` and the `=` of this parameter would be percent-encoded, like any value"
                hint = 'write it like `${! (("&cursor=" + this.next.escape_url_query()) | "").raw_url() }`'
                raise flow_error(message, self.span("url"), hint)

    def _paging_rules(self, component: Component) -> PagingRules:
        """Only a request that depends on the reply before it is paging. Any other may well be repeated."""
        fields = [component.text(text) for text in (self.url, self.payload, *self.headers.values())]
        pages = not self.stream.enabled and not slots_read(fields).isdisjoint((BODY, METADATA))
        if not component.ended_by:
            hint = "to stop at the last page, put the input in a `read_until`; to poll, give it a `rate_limit`"
            return PagingRules(forbids_repeats=pages and not self.rate_limit, hint=hint)
        by_check = component.ended_by == "check"
        return PagingRules(
            ends=True,
            forbids_repeats=pages and (by_check or not component.processors),  # They may drop what comes again.
            must_advance=pages and by_check,
            hint="see that the request reads the reply's cursor, and that `read_until` knows the last page",
        )

    def _records(self, decoding: TextDecoding, reply: HttpReply) -> Records | None:
        reply = _decoded(decoding, reply)
        return self._unless_empty(Records(_bodies(decoding, reply), self.after_reply({}, reply), one_batch=True))

    def _unless_empty(self, records: Records) -> Records | None:
        if self.drop_empty_bodies and records.error is None:
            records.bodies = [body for body in records.bodies if body != b""]
        return records if records.bodies else None

    async def _scan(self, scanner: files.Scanner, chunks: AsyncIterator[bytes]) -> AsyncIterator[Records]:
        from fanfold.connectors.sync_reader import scan_async

        async with aclosing(scan_async(scanner.read, chunks, "the HTTP input")) as blocks:
            async for block in blocks:
                if records := self._unless_empty(block):
                    yield records

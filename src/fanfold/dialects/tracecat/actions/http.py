"""HTTP calls: one request, polling and paging."""

from __future__ import annotations

from base64 import b64encode
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Annotated, Any, Literal
from urllib.parse import parse_qsl

from msgspec import Struct
from msgspec.structs import replace

from fanfold.base.declarations import Usage
from fanfold.base.errors import ItemError
from fanfold.base.settings import Doc, Range, fields_of
from fanfold.base.traits import lenient_form_of, pure, returns
from fanfold.connectors.http.auth_fields import DigestField, JwtField, OAuth2Field, auth_of
from fanfold.connectors.http.client import send
from fanfold.connectors.http.requests import HttpOptions, HttpReply, HttpRequest
from fanfold.connectors.http.urls import UrlValue, basic_auth, url_expression, with_query
from fanfold.connectors.tls import Tls
from fanfold.dialects.tracecat.actions.bodies import Body, as_text, form_body, multipart_body, pairs
from fanfold.dialects.tracecat.actions.declaring import ACTIONS, Action, Arguments, LambdaField, Lowered, checker
from fanfold.dialects.tracecat.actions.transforms import check_paths
from fanfold.dialects.tracecat.oauth import CLIENTS, with_tokens
from fanfold.formats.json import compact_json, parse_json, parse_leniently
from fanfold.formats.text import charset_of, decode_text, in_utf8
from fanfold.languages.tracecat import UrlPart
from fanfold.languages.tracecat.operators import to_str
from fanfold.languages.tracecat.paths import jsonpath
from fanfold.languages.tracecat.values import describe
from fanfold.plan.build import attribute, call, temporary
from fanfold.plan.nodes import Const, Effect, Expr, If, Loop, Set, Slot, Steps, Wait
from fanfold.runtime.log import log
from fanfold.runtime.retries import Backoff

Response = dict[str, Any]
_POLL_BACKOFF = Backoff(2, longest=60)
_PAGING_LIMIT = 1000
_PAGE_FIELDS = ("url", "method", "headers", "params", "payload", "form_data")


@cache
def _statuses_below(limit: int) -> frozenset[int]:
    return frozenset(range(100, limit))


class _Prepared(Struct, frozen=True):
    """All of a request but its URL, which is usually all that differs between items."""

    method: str
    query: list[tuple[str, str]]
    headers: dict[str, str]
    body: bytes | None
    options: HttpOptions

    def to(self, url: str) -> HttpRequest:
        url = with_query(url, self.query) if self.query else url
        request = HttpRequest(self.method, url, self.headers, self.body, self.options)
        return with_tokens(request) if CLIENTS else request


class _Call(Action, frozen=True, kw_only=True):
    url: Annotated[str, Doc("A value placed in its path or query is percent-encoded.")]
    method: Annotated[Literal["GET", "POST", "PUT", "PATCH", "DELETE", "HEAD", "OPTIONS"], Doc("The method.")]
    headers: Annotated[dict[str, Any] | None, Doc("Null entries are left out.")] = None
    params: Annotated[dict[str, Any] | None, Doc("Added to the query. A list repeats its key.")] = None
    payload: Annotated[Any, Doc("A JSON body.")] = None
    form_data: Annotated[dict[str, Any] | None, Doc("A URL-encoded body, which wins over `payload`.")] = None
    auth: Annotated[dict[str, Any] | None, Doc("`username` and `password`, for Basic authentication.")] = None
    timeout: Annotated[float, Doc("Seconds for a request and its reply."), Range(0)] = 10
    follow_redirects: Annotated[bool, Doc("Otherwise a redirect is a result.")] = False
    max_redirects: Annotated[int, Doc("Most redirects to follow."), Range(0)] = 20
    verify_ssl: Annotated[bool, Doc("Whether the server's certificate is checked.")] = True
    oauth2: OAuth2Field = None
    jwt: JwtField = None
    digest_auth: DigestField = None

    def _body(self) -> Body | None:
        if self.form_data:
            return form_body(self.form_data)
        return None if self.payload is None else Body(compact_json(self.payload), "application/json")

    def _accepted(self) -> frozenset[int]:
        return _statuses_below(400)

    def _headers(self, body: Body | None) -> dict[str, str]:
        headers = {"content-type": body.content_type} if body and body.content_type else {}
        headers.update({name.lower(): as_text(v) for name, v in (self.headers or {}).items() if v is not None})
        if body and body.content_type and body.content_type.startswith("multipart/"):
            headers["content-type"] = body.content_type  # Only this one names the boundary.
        if self.auth:
            if "username" not in self.auth or self.auth.keys() - {"username", "password"}:
                raise ItemError("`auth` takes `username` and `password`")
            headers["authorization"] = basic_auth(as_text(self.auth["username"]), as_text(self.auth.get("password")))
        return headers

    @pure
    def prepared(self, longest: float | None, all_headers: bool = True) -> _Prepared:
        options = HttpOptions(
            timeout=min(filter(None, (self.timeout, longest)), default=None),
            accept=self._accepted(),
            redirects=self.max_redirects if self.follow_redirects else 0,
            reply_headers=all_headers,
            tls=None if self.verify_ssl else Tls(verify=False),
            auth=auth_of(self),
        )
        body = self._body()
        return _Prepared(
            self.method, pairs(self.params or {}), self._headers(body), body.content if body else None, options
        )


def _url(arguments: Arguments) -> Expr:
    parts = arguments.templates.url(arguments.written("url"))
    if len(parts) == 1:
        return arguments["url"]
    return url_expression([part if isinstance(part, str) else _url_value(part, arguments) for part in parts])


def _url_value(part: UrlPart, arguments: Arguments) -> UrlValue:
    """Action templates often compute a whole path, most of them in a script."""
    is_from_script = arguments.site.contexts.is_script_result(part.value)
    return UrlValue(part.value, part.form, part.span, to_str, "after slash" if is_from_script else "after base")


@returns(dict)
def _response(reply: HttpReply, as_base64: bool = False, parse: Callable[[bytes], Any] = parse_json) -> Response:
    status, headers, body = reply["status"], reply["headers"], reply["body"]
    data: Any
    if status == 204:
        data = None
    elif as_base64:
        data = b64encode(body).decode()
    elif headers.get("content-type", "").startswith("application/json"):
        data = _json_reply(body, charset_of(headers["content-type"]), parse)
    else:
        data = _text_of(reply)
    return {"status_code": status, "headers": headers, "data": data}


@lenient_form_of(_response)
def _lenient_response(reply: HttpReply, as_base64: bool = False) -> Response:
    return _response(reply, as_base64, parse_leniently)


def _text_of(reply: HttpReply) -> str:
    return decode_text(reply["body"], charset_of(reply["headers"].get("content-type")), "replace")


def _json_reply(body: bytes, charset: str | None, parse: Callable[[bytes], Any]) -> Any:
    try:
        return parse(in_utf8(body, charset)) if body else None
    except ItemError as error:
        raise ItemError(f"the reply says that it is JSON, but is {error.message}", kind="http") from None


@ACTIONS(
    "core.http_request",
    simulated=[
        Usage("[{action: core.http_request, args: {url: <url>, method: POST, payload: '${{ <item> }}', timeout: 5}}]")
    ],
)
class HttpRequestAction(_Call, frozen=True, kw_only=True):
    """Makes one request, and gives `{status_code, headers, data}`. A status of 400 or more fails."""

    content: Annotated[str | None, Doc("A body of raw text.")] = None
    files: Annotated[
        dict[str, str | dict[str, Any]] | None,
        Doc("A multipart body: each name with base64 text, or `{content_base64, filename, content_type}`."),
    ] = None
    ignore_status_codes: Annotated[list[int] | None, Doc("Error statuses that give a result instead of failing.")] = (
        None
    )
    base64_encode_data: Annotated[bool, Doc("Gives `data` as base64 text.")] = False

    def _body(self) -> Body | None:
        if self.content is None:
            return multipart_body(self.files, self.form_data or {}) if self.files else super()._body()
        if (self.payload, self.form_data, self.files) != (None, None, None):
            raise ItemError("`content` cannot be sent together with `payload`, `form_data` or `files`")
        return Body(self.content.encode(), None)

    def _accepted(self) -> frozenset[int]:
        usual = super()._accepted()
        return usual.union(self.ignore_status_codes) if self.ignore_status_codes else usual

    @classmethod
    def lower(cls, arguments: Arguments) -> Lowered:
        site, reply = arguments.site, temporary("reply")
        prepared = call(cls.prepared, arguments.instance(url=Const("")), Const(site.timeout), span=site.span)
        effect = Effect(reply, send, call(_Prepared.to, prepared, _url(arguments)), site.name, site.span)
        return Lowered((effect,), call(_response, Slot(reply), arguments["base64_encode_data"], span=site.span))


class _Series:
    """Calls that follow one another, each decided by the reply before."""

    request: HttpRequest | None
    """The next one, or None at the end."""
    pause: float = 0
    result: Any

    def take(self, reply: HttpReply) -> None:
        raise NotImplementedError

    @classmethod
    def lower(cls, arguments: Arguments) -> Lowered:
        site, slot, reply = arguments.site, temporary("series"), temporary("reply")
        request, pause = attribute(Slot(slot), "request"), attribute(Slot(slot), "pause")
        begin = call(cls, arguments.instance(url=_url(arguments)), Const(site.timeout), span=site.span)
        turn: Steps = (
            Effect(reply, send, request, site.name, site.span),
            Set(None, call(cls.take, Slot(slot), Slot(reply), span=site.span)),
            If(pause, (Wait(pause, backoff=True),)),
        )
        return Lowered((Set(slot, begin), Loop(request, turn)), attribute(Slot(slot), "result"))


@ACTIONS(
    "core.http_poll",
    simulated=[
        Usage(
            "[{action: core.http_poll, args: {url: <url>, method: POST, payload: '${{ <item> }}', "
            "poll_retry_codes: 202}}]",
            "handles",
        )
    ],
)
class Poll(_Call, frozen=True, kw_only=True):
    """Repeats a request until its reply meets a condition, and gives that reply whatever its status."""

    poll_condition: Annotated[LambdaField, Doc("A lambda of the response. Polling stops when it is truthy.")] = None
    poll_retry_codes: Annotated[
        int | list[int] | None, Doc("The statuses that mean polling goes on, in place of `poll_condition`.")
    ] = None
    poll_interval: Annotated[
        float | None, Doc("Seconds between calls. By default 2, 4, 8 and so on, up to 60."), Range(0)
    ] = None
    poll_max_attempts: Annotated[int, Doc("The action fails after this many calls; 0 for no limit."), Range(0)] = 10

    def _accepted(self) -> frozenset[int]:
        return _statuses_below(1000)

    def is_awaited(self, reply: HttpReply) -> bool:
        if self.poll_condition is None:
            codes = self.poll_retry_codes
            return reply["status"] not in (codes if isinstance(codes, list) else [codes])
        data: Any = _text_of(reply)
        with suppress(ItemError):
            data = parse_json(data)
        return bool(self.poll_condition({"status_code": reply["status"], "headers": reply["headers"], "data": data}))

    @classmethod
    def lower(cls, arguments: Arguments) -> Lowered:
        return _Polling.lower(arguments)


class _Polling(_Series):
    def __init__(self, poll: Poll, longest: float | None) -> None:
        if poll.poll_condition is None and not poll.poll_retry_codes:
            raise ItemError("polling needs `poll_condition` or `poll_retry_codes`")
        self._poll, self._calls = poll, 0
        self.request = poll.prepared(longest).to(poll.url)

    def take(self, reply: HttpReply) -> None:
        poll, status = self._poll, reply["status"]
        self._calls += 1
        if poll.is_awaited(reply):
            self.request, self.pause, self.result = None, 0, _response(reply)
        elif self._calls == poll.poll_max_attempts:
            message = f"polling gave up after {self._calls} calls; the last was answered with {status}"
            raise ItemError(message, kind="http", status=status)
        else:
            self.pause = _POLL_BACKOFF.delay(self._calls) if poll.poll_interval is None else poll.poll_interval


@ACTIONS("core.http_paginate", unsimulated="the simulated service has no pages")
class Paginate(_Call, frozen=True, kw_only=True):
    """Requests page after page, and gives the responses or their items."""

    stop_condition: Annotated[LambdaField, Doc("A lambda of the response: truthy for the last page.")]
    next_request: Annotated[LambdaField, Doc("A lambda of the response: the arguments that change for the next page.")]
    items_jsonpath: Annotated[str | None, Doc("Where the items are in `data`.")] = None
    limit: Annotated[int, Doc("The limit on items, or on responses if there is no `items_jsonpath`."), Range(0)] = (
        _PAGING_LIMIT
    )

    def items_in(self, response: Response) -> list[Any]:
        if self.items_jsonpath is None:
            return [response]
        data = response["data"]
        found = jsonpath(self.items_jsonpath, data) if isinstance(data, dict) else data
        return found if isinstance(found, list) else [] if found is None else [found]

    def changes_after(self, response: Response) -> dict[str, Any]:
        changes, fields = self.next_request(response), fields_of(Paginate)
        if not isinstance(changes, dict):
            raise ItemError(f"`next_request` must give an object, not {describe(changes)}")
        return {key: checker(fields[key])(changes[key]) for key in _PAGE_FIELDS if key in changes}

    def without_params_in_url(self) -> Paginate:
        query = self.url.partition("#")[0].partition("?")[2]
        present = dict(parse_qsl(query, keep_blank_values=True))
        return replace(self, params={name: value for name, value in (self.params or {}).items() if name not in present})

    @classmethod
    def lower(cls, arguments: Arguments) -> Lowered:
        check_paths(arguments.written("items_jsonpath"))
        return _Paging.lower(arguments)


class _Paging(_Series):
    def __init__(self, first: Paginate, longest: float | None) -> None:
        self._longest, self.result = longest, []
        self._page, self.request = first, first.prepared(longest).to(first.url)
        self._is_url_newer = False
        """Whether the URL was given after the `params`. A link to the next page usually repeats them."""

    def _turn(self, changes: dict[str, Any]) -> None:
        self._page = replace(self._page, **changes)
        self._is_url_newer = "params" not in changes and (self._is_url_newer or "url" in changes)
        page = self._page.without_params_in_url() if self._is_url_newer else self._page
        self.request = page.prepared(self._longest).to(page.url)

    def take(self, reply: HttpReply) -> None:
        page, response = self._page, _lenient_response(reply)
        self.result += page.items_in(response)[: page.limit - len(self.result)]
        if len(self.result) == page.limit == _PAGING_LIMIT:
            log("warning", f"paging stopped at {page.limit:,} results, and there may be more; raise `limit` for them")
        if len(self.result) == page.limit or page.stop_condition(response):
            self.request = None
        else:
            self._turn(page.changes_after(response))

"""The `target` step, and a destination for each URI scheme.

A send has two halves, so that a unit of work can stand between them: `resolve` takes what the destination needs
from the exchange, as plain data, and `send` sends that.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import partial
from typing import Annotated, Any, Literal, cast

from msgspec import field

from fanfold.base.declarations import Catalog, Example, Usage
from fanfold.base.diagnostics import flow_error, unknown
from fanfold.base.secret_patterns import is_secret_header
from fanfold.base.secrets import is_secret_name, keep_secret
from fanfold.base.settings import Doc, Parsed, Range, Settings
from fanfold.connectors.files import LINES, FileWrite, appender, check_takes_lines, is_object, write_file
from fanfold.connectors.files.formats import is_table_file
from fanfold.connectors.files.staged_uploads import object_appender
from fanfold.connectors.http.auth_fields import AUTH_FIELDS, DigestField, JwtField, OAuth2Field, auth_of
from fanfold.dialects.helix.calls import call_workflow
from fanfold.dialects.helix.exchange import BODIES, CREDENTIALS, DROPPED, UNIT, serialised
from fanfold.dialects.helix.fields import DURATION, POSITIVE_DURATION
from fanfold.dialects.helix.lowering import STEPS, HelixLowering, HelixStep
from fanfold.dialects.helix.uris import PLACEHOLDER, Uri, decoded, filled, template
from fanfold.formats.paths import fill_path
from fanfold.plan.build import NULL, attribute, call, element, temporary
from fanfold.plan.nodes import BLOCK, LINEAGE, METADATA, Const, DictOf, Effect, Expr, ListOf, Set, Slot
from fanfold.runtime.block import BlockResult
from fanfold.runtime.unit_of_work import enqueue

TARGETS = Catalog(
    "target scheme",
    "fanfold.dialects.helix",
    ("kafka", "sql", "connectors"),
    hint="use direct://, http://, https://, kafka://, sql://, file://, s3:// or stdout://",
)
METHODS = ("GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS")
_HTTP_OPTIONS = ("method", "headers", "timeout", "retries", "retry-delay", "throw-on-failure", *AUTH_FIELDS)


def method_of(text: str) -> str:
    if text.upper() not in METHODS:
        raise ValueError(f"`{text}` is not one of {', '.join(METHODS)}")
    return text.upper()


@STEPS("target", Example("stdout://", "a line", "a line"), shorthand="uri", simulated=[Usage("[<target>]")])
class TargetStep(HelixStep, frozen=True, kw_only=True):
    """Sends the exchange to a URI. `query` and `parameters` are for SQL, and the other options for HTTP."""

    uri: Annotated[str, Doc("`{Name}` stands for that property, or else that header.")]
    method: Annotated[str | None, Parsed(method_of), Doc("By default POST, or GET if the body is null.")] = None
    headers: Annotated[dict[str, str], Doc("Sent beside the exchange's own. Values take placeholders.")] = field(
        default_factory=dict
    )
    timeout: Annotated[float, POSITIVE_DURATION, Doc("For each attempt.")] = 30
    retries: Annotated[int, Range(0), Doc("After a connection error, a timeout, 429, 502, 503 or 504.")] = 0
    retry_delay: Annotated[float, DURATION, Doc("Doubles each time. `Retry-After` overrides it.")] = 0.1
    throw_on_failure: Annotated[bool, Doc("A final status outside 2xx fails the step.")] = True
    oauth2: OAuth2Field = None
    jwt: JwtField = None
    digest_auth: DigestField = field(default=None, name="digest_auth")
    query: Annotated[str | None, Doc("The statement, in which `:name` stands for that field of the parameters.")] = None
    parameters: Annotated[str | None, Doc("Starlang that gives an object. By default the body.")] = None

    def lower(self, at: HelixLowering) -> None:
        at.has_targets = True
        uri = Uri.parse(self.uri, self.span("uri"))
        destination = _destination_of(at, uri)
        for key in () if isinstance(destination, HttpTarget) else _HTTP_OPTIONS:
            if key in self.written:
                at.diagnostics.add(flow_error(f"`{key}` is only for http:// and https:// targets", self.span(key)))
        for key in () if uri.scheme == "sql" else ("query", "parameters"):
            if key in self.written:
                at.diagnostics.add(flow_error(f"`{key}` is only for sql:// targets", self.span(key)))
        if not destination.transacted:
            destination.send_now(at, self, uri)
            return
        parts = destination.resolve(at, self, uri)
        request = destination.queued(at, parts)
        transaction = Const(destination.transaction(at, uri))
        at.emit(Set(UNIT, call(enqueue, Slot(UNIT), Const(at.name), request, transaction)))
        at.queued[at.name] = partial(self._send_queued, at, at.name, destination, uri, len(parts))

    def _send_queued(self, at: HelixLowering, name: str, to: Destination, uri: Uri, size: int, request: Expr) -> None:
        at.name, at.span = name, uri.span
        parts = [request] if to.transaction(at, uri) else [element(request, position) for position in range(size)]
        to.send(at, self, uri, parts)


class Destination(Settings, frozen=True, kw_only=True, rename="kebab"):
    transacted: Annotated[bool, Doc("Queues the send on the unit of work, until the exchange succeeds.")] = False

    def resolve(self, at: HelixLowering, step: TargetStep, uri: Uri) -> list[Expr]:
        raise NotImplementedError

    def send(self, at: HelixLowering, step: TargetStep, uri: Uri, parts: Sequence[Expr]) -> None:
        """Leaves the exchange as it is."""
        raise NotImplementedError

    def send_now(self, at: HelixLowering, step: TargetStep, uri: Uri) -> None:
        self.send(at, step, uri, self.resolve(at, step, uri))

    def queued(self, at: HelixLowering, parts: Sequence[Expr]) -> Expr:
        """Gives what waits on the unit of work."""
        return ListOf(tuple(parts))

    def transaction(self, at: HelixLowering, uri: Uri) -> str | None:
        """See `runtime.unit_of_work.enqueue`. If there is one, `send` gets one part: all that were queued."""
        return None


def _destination_of(at: HelixLowering, uri: Uri) -> Destination:
    if make_destination := at.plugins.get(("output", uri.scheme)):
        return cast(Destination, make_destination(uri))
    return uri.options(TARGETS, Destination)


@TARGETS("direct", simulated=[Usage("target: direct://<workflow>")])
class DirectTarget(Destination, frozen=True, kw_only=True):
    """Runs the workflow with that trigger on the same exchange and unit. If transacted, on a copy with its own."""

    def send_now(self, at: HelixLowering, step: TargetStep, uri: Uri) -> None:
        call_workflow(at, filled(at, uri.path), self._candidates(at, uri))

    def resolve(self, at: HelixLowering, step: TargetStep, uri: Uri) -> list[Expr]:
        self._candidates(at, uri)
        at.body()
        return [filled(at, uri.path), *map(Slot, at.message_slots())]

    def send(self, at: HelixLowering, step: TargetStep, uri: Uri, parts: Sequence[Expr]) -> None:
        at.emit(*(Set(slot, part) for slot, part in zip(at.message_slots(), parts[1:], strict=False)))
        at.emit(Set(UNIT, NULL), Set(DROPPED, NULL))
        call_workflow(at, parts[0], self._candidates(at, uri))
        at.commit()

    @staticmethod
    def _candidates(at: HelixLowering, uri: Uri) -> list[str]:
        name = uri.name("a name")
        if re.search(PLACEHOLDER, uri.path):
            candidates = list(at.served)
        elif name in at.served:
            candidates = [name]
        else:
            raise unknown(
                "direct:// name", name, at.served, uri.span, f"add a workflow with the trigger direct://{name}"
            )
        at.usage.called.update(candidates)
        return candidates


@TARGETS("http", aliases=("https",), simulated=[Usage("target: {uri: <url>, timeout: 5s}")])
class HttpTarget(Destination, frozen=True, kw_only=True):
    """Calls the URL. The reply replaces the body, and sets the header `HelixHttpResponseCode`."""

    @classmethod
    def ignores(cls, key: str) -> bool:
        return True

    def resolve(self, at: HelixLowering, step: TargetStep, uri: Uri) -> list[Expr]:
        body = at.body()
        return [self._url(at, uri), body, at.media_type(), Slot(METADATA), self._own_headers(at, step)]

    def send(self, at: HelixLowering, step: TargetStep, uri: Uri, parts: Sequence[Expr]) -> None:
        self._call(at, step, parts, None)

    def send_now(self, at: HelixLowering, step: TargetStep, uri: Uri) -> None:
        from fanfold.dialects.helix.http import reply_body, reply_type

        reply = Slot(temporary("reply"))
        self._call(at, step, self.resolve(at, step, uri), reply.name)
        at.set_body(at.call(reply_body, reply), call(reply_type, reply))
        at.set_header("HelixHttpResponseCode", element(reply, "status"))

    @staticmethod
    def _call(at: HelixLowering, step: TargetStep, parts: Sequence[Expr], into: str | None) -> None:
        from fanfold.connectors.http.client import send
        from fanfold.dialects.helix.http import call_options, request_of

        options = call_options(step.timeout, step.retries, step.retry_delay, step.throw_on_failure, auth_of(step))
        at.emit(Effect(into, send, at.call(request_of, Const(step.method), Const(options), *parts), at.name, at.span))

    @staticmethod
    def _url(at: HelixLowering, uri: Uri) -> Expr:
        from fanfold.connectors.http.urls import UrlValue, url_expression
        from fanfold.dialects.helix.http import address_of

        if re.search(PLACEHOLDER, uri.path.partition("/")[0].rpartition("@")[2]):
            raise flow_error(
                "a placeholder cannot be a part of the host or port", uri.span, "use `choice` to pick a host"
            )
        address_of(uri)
        query = "&".join(parameter for parameter in uri.query if parameter.partition("=")[0] != "transacted")
        pieces, values = template(at, f"{uri.scheme}://{uri.path}{'?' * bool(query)}{query}")
        parts: list[str | UrlValue] = [pieces[0]]
        for value, piece in zip(values, pieces[1:], strict=True):
            parts += [UrlValue(value, span=uri.span), piece]
        return url_expression(parts)

    @staticmethod
    def _own_headers(at: HelixLowering, step: TargetStep) -> Expr:
        at.calls_without |= CREDENTIALS.difference(map(str.lower, step.headers))
        for name, value in step.headers.items():
            if (is_secret_header(name) or is_secret_name(name)) and not re.search(PLACEHOLDER, value):
                keep_secret(value.removeprefix("Bearer "))
        return DictOf(tuple((Const(str(name)), filled(at, text, in_uri=False)) for name, text in step.headers.items()))


@TARGETS("stdout", unsimulated="it needs a process of its own")
class StdoutTarget(Destination, frozen=True, kw_only=True):
    """Writes the body as a line of standard output."""

    def resolve(self, at: HelixLowering, step: TargetStep, uri: Uri) -> list[Expr]:
        uri.check_bare()
        return _content(at)

    def send(self, at: HelixLowering, step: TargetStep, uri: Uri, parts: Sequence[Expr]) -> None:
        _append(at, "-", parts)


@TARGETS("file", aliases=("s3", "gs"), simulated=[Usage("target: file://<file>.<jsonl|jsonl|parquet>", "appends")])
class FileTarget(Destination, frozen=True, kw_only=True):
    """Writes the body, ending in a newline. Missing folders are created. A `.parquet` or `.xlsx` file gets rows."""

    mode: Annotated[Literal["append", "overwrite"], Doc("`overwrite` replaces the file atomically.")] = "append"

    def resolve(self, at: HelixLowering, step: TargetStep, uri: Uri) -> list[Expr]:
        uri.name("a path")
        pieces, values = template(at, _location(uri))
        return [*_content(at), at.call(fill_path, Const(tuple(map(decoded, pieces))), *values)]

    def send(self, at: HelixLowering, step: TargetStep, uri: Uri, parts: Sequence[Expr]) -> None:
        check_takes_lines(uri.path, uri.span, "name it .jsonl")
        if is_object(_location(uri)) and (self.mode == "overwrite" or re.search(PLACEHOLDER, uri.path)):
            self._upload(at, uri, parts)
        elif self.mode == "append" and not re.search(PLACEHOLDER, uri.path):
            _append(at, local_path(uri), parts[:2])
        else:
            request = at.call(_file_write, *parts, Const(self.mode == "overwrite"))
            at.emit(Effect(None, write_file, request, at.name, at.span))

    def _upload(self, at: HelixLowering, uri: Uri, parts: Sequence[Expr]) -> None:
        from fanfold.connectors.files.uploads import put_object

        if re.search(PLACEHOLDER, _location(uri).split("/")[2]):
            raise flow_error("a placeholder cannot choose the bucket", uri.span)
        if self.mode == "append":
            raise flow_error("objects with computed names cannot be appended to", uri.span, "add `?mode=overwrite`")
        at.emit(Effect(None, put_object, at.call(_object_write, *parts), at.name, at.span))


def _location(uri: Uri) -> str:
    """A path, or the URL of an object. One in any store can also be written after `file://`."""
    return uri.path if uri.scheme == "file" else f"{uri.scheme}://{uri.path}"


def local_path(uri: Uri) -> str:
    uri.name("a path")
    path = decoded(_location(uri))
    return "./-" if path == "-" else path  # For the connectors, `-` is a standard stream.


def _content(at: HelixLowering) -> list[Expr]:
    at.writes_results = True
    return [at.body(), at.media_type()]


def _append(at: HelixLowering, path: str, content: Sequence[Expr]) -> None:
    """The line is written with the run's results: in input order, and once across a resume."""
    sink_for = object_appender if is_object(path) else appender
    sink = at.call(sink_for, attribute(Slot(BLOCK), "session"), Const(path), Const(BODIES))
    at.emit(Set(None, call(BlockResult.append, Slot(BLOCK), sink, at.call(serialised, *content), Slot(LINEAGE))))


def _file_write(body: Any, media_type: str | None, path: str, replace: bool) -> Any:
    return FileWrite(path, _framed(body, media_type, path), replace)


def _object_write(body: Any, media_type: str | None, url: str) -> Any:
    from fanfold.connectors.files.uploads import ObjectWrite

    return ObjectWrite(url, _framed(body, media_type, url))


def _framed(body: Any, media_type: str | None, path: str) -> bytes:
    """A newline would damage a body that is itself a Parquet file or a workbook."""
    return serialised(body, media_type) if is_table_file(path) else LINES.frame(serialised(body, media_type))

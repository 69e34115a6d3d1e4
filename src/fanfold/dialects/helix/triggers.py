"""Defines a trigger for each URI scheme. A trigger is the source of a workflow's exchanges."""

from __future__ import annotations

import os
from collections.abc import Callable
from functools import partial
from typing import Annotated, Any, Literal

from fanfold.base import limits
from fanfold.base.declarations import Catalog, Usage
from fanfold.base.diagnostics import flow_error
from fanfold.base.settings import Doc, Parsed, Range, Secret, Settings
from fanfold.connectors.files import ByFormat, FileSource, LineStream
from fanfold.connectors.files.formats import binary_format_of
from fanfold.connectors.files.sheet_fields import FooterRows, HeaderRow, NoHeader, SheetName, workbook_scanner
from fanfold.connectors.http.access import AccessSettings, CorsSettings, LoginSettings
from fanfold.dialects.helix.exchange import DROPPED, scanner_of
from fanfold.dialects.helix.fields import DURATION, POSITIVE_DURATION
from fanfold.dialects.helix.lowering import HelixLowering
from fanfold.dialects.helix.targets import local_path, method_of
from fanfold.dialects.helix.uris import Uri
from fanfold.languages.starlang import header_value
from fanfold.plan.build import NULL, call
from fanfold.plan.nodes import BLOCK, METADATA, Const, Set, Slot
from fanfold.runtime.ports import Source

TRIGGERS = Catalog(
    "trigger scheme",
    "fanfold.dialects.helix",
    ("kafka", "connectors"),
    hint="use direct://, http://, kafka://, file://, s3://, stdin:// or timer://",
)
Format = Literal["json", "text", "jsonl", "csv", "lines"]
FileFormat = Literal["json", "text", "jsonl", "csv", "lines", "parquet", "xlsx"]
_FORMAT_OF_SUFFIX = {".json": "json", ".jsonl": "jsonl", ".ndjson": "jsonl"}
_USUAL_PORTS = {"http": 80, "https": 443}
_COUNTER = "HelixTimerCounter"
_STREAM = Doc("Gives one exchange, whose body is read as a streaming split takes it.")


class Trigger(Settings, frozen=True, kw_only=True, rename="kebab"):
    def source(self, at: HelixLowering, uri: Uri) -> Callable[[], Source] | None:
        """Checks the URI, and gives what makes the source when the flow runs from it."""
        raise NotImplementedError

    def begin(self, at: HelixLowering, uri: Uri) -> None:
        """Says what is known of the source's records."""

    def read_headers(self, at: HelixLowering) -> None:
        """Comes before the workflow's steps, also where a retry or `--input` gives the records."""

    def end(self, at: HelixLowering) -> None:
        """Comes after the workflow's steps, and before its commit."""


@TRIGGERS("direct", simulated=[Usage("direct://main")])
class DirectTrigger(Trigger, frozen=True, kw_only=True):
    """Called by the `direct://` targets of the same file."""

    def source(self, at: HelixLowering, uri: Uri) -> None:
        return None


def _methods(text: str) -> tuple[str, ...]:
    return tuple(method_of(method.strip()) for method in text.split(","))


@TRIGGERS("http", aliases=("https",), simulated=[Usage("http://127.0.0.1:1/in", "serves")])
class HttpTrigger(Trigger, frozen=True, kw_only=True):
    """Serves the path on that host and port, and replies with the final body once the unit of work has committed."""

    methods: Annotated[tuple[str, ...] | None, Parsed(_methods), Doc("Separated by commas. By default all.")] = None
    max_body: Annotated[int | None, Range(1), Doc("In bytes. By default 16 MiB, and no limit with `stream`.")] = None
    max_in_flight: Annotated[int, Range(1), Doc("Requests beyond it get 503.")] = 1024
    stream: Annotated[bool, _STREAM] = False
    format: Annotated[Format | None, Doc("By default the request's `Content-Type` decides.")] = None
    cert_file: Annotated[str, Doc("For `https`: the certificate chain, as PEM.")] = ""
    key_file: Annotated[str, Doc("For `https`: its key, as PEM.")] = ""
    username: Annotated[str, Doc("Callers must send this user, by basic authentication.")] = ""
    password: Annotated[str, Secret, Doc("And this password.")] = ""
    allowed_origins: Annotated[str, Doc("For CORS: origins separated by commas, or `*` for any.")] = ""

    def source(self, at: HelixLowering, uri: Uri) -> Callable[[], Source]:
        from fanfold.connectors.http.routes import Route
        from fanfold.dialects.helix.http import WorkflowServer, address_of

        host, port = address_of(uri)
        route = Route(
            path="/" + uri.path.partition("/")[2],
            host=None if host == "localhost" else host,
            port=_USUAL_PORTS[uri.scheme] if port is None else port,
            methods=self.methods,
            max_body=self.max_body or (None if self.stream else limits.REQUEST_BYTES),
            max_in_flight=self.max_in_flight,
            stream=self.stream,
            cancel_on_disconnect=True,
            decodes=True,
            access=self._access(uri),
        )
        return partial(WorkflowServer, route, self.format)

    def _access(self, uri: Uri) -> AccessSettings:
        if uri.scheme == "https" and not (self.cert_file and self.key_file):
            raise flow_error("an https:// trigger needs `cert-file` and `key-file`", uri.span)
        if uri.scheme == "http" and (self.cert_file or self.key_file):
            raise flow_error("this certificate would not be used", uri.span, "start the URI with https://")
        if self.written.keys() & {"username", "password"} and not (self.username and self.password):
            raise flow_error("basic authentication needs a `username` and a `password`", uri.span)
        origins = [origin.strip() for origin in self.allowed_origins.split(",") if origin.strip()]
        return AccessSettings(
            cert_file=str(self.cert_file),
            key_file=str(self.key_file),
            basic_auth=LoginSettings(enabled=bool(self.username), username=self.username, password=self.password),
            cors=CorsSettings(enabled=bool(origins), allowed_origins=origins),
        )

    def begin(self, at: HelixLowering, uri: Uri) -> None:
        at.lazy = self.stream
        at.streams_document = self.stream and self.format in (None, "json")

    def end(self, at: HelixLowering) -> None:
        from fanfold.dialects.helix.http import set_reply

        at.emit(Set(None, at.call(set_reply, Slot(BLOCK), at.body(), at.media_type(), Slot(METADATA), Slot(DROPPED))))


@TRIGGERS(
    "file",
    aliases=("s3", "gs"),
    simulated=[
        Usage("file://<lines>"),
        Usage("file://<scanned>?format=json&stream=true", "reads-document"),
        Usage("file://<scanned>?format=parquet", "reads-parquet"),
    ],
)
class FileTrigger(Trigger, frozen=True, kw_only=True):
    """Reads each file that the path or glob matches, once, in name order. The header `HelixFileName` names it."""

    format: Annotated[
        FileFormat | None,
        Doc("`json` and `text` give one exchange, the others one a line or row. By default the suffix decides."),
    ] = None
    stream: Annotated[bool, _STREAM] = False
    sheet: SheetName = None
    header_row: HeaderRow = None
    no_header: NoHeader = False
    footer_rows: FooterRows = None

    def source(self, at: HelixLowering, uri: Uri) -> Callable[[], Source]:
        return partial(self._open, local_path(uri), self._format(uri), _file_headers)

    def begin(self, at: HelixLowering, uri: Uri) -> None:
        at.lazy = self.stream
        at.streams_document = self.stream and self._format(uri) == "json"
        at.header_names.add("HelixFileName")

    def _format(self, uri: Uri) -> str:
        suffix = os.path.splitext(uri.path)[1].lower()
        return self.format or _FORMAT_OF_SUFFIX.get(suffix) or binary_format_of(uri.path) or "text"

    def _open(self, path: str, body_format: str, headers: Any) -> Source:
        if body_format in ("parquet", "xlsx"):
            scanner = workbook_scanner(self) if body_format == "xlsx" else ByFormat(body_format)
        else:
            scanner = scanner_of(body_format)
        streams = self.stream and body_format not in ("json", "text")
        return FileSource([path], LineStream(scanner) if streams else scanner, metadata=headers)


@TRIGGERS("stdin", unsimulated="it needs a process of its own")
class StdinTrigger(FileTrigger, frozen=True, kw_only=True):
    """Reads standard input as a file, by default as `jsonl`."""

    def source(self, at: HelixLowering, uri: Uri) -> Callable[[], Source]:
        uri.check_bare()
        return partial(self._open, "-", self._format(uri), None)

    def _format(self, uri: Uri) -> str:
        return self.format or "jsonl"


def _file_headers(path: str, _modified: float) -> dict[str, Any]:
    return {"HelixFileName": os.path.basename(path)}


@TRIGGERS("timer", unsimulated="its records are not the simulator's")
class TimerTrigger(Trigger, frozen=True, kw_only=True):
    """Exchanges with a null body and the property `HelixTimerCounter`, from 1. Ticks never overlap."""

    period: Annotated[float, POSITIVE_DURATION, Doc("From the start of one tick to the next.")] = 1
    delay: Annotated[float, DURATION, Doc("Before the first tick.")] = 0
    count: Annotated[int | None, Range(1), Doc("Ticks in all. By default there is no end.")] = None

    def source(self, at: HelixLowering, uri: Uri) -> Callable[[], Source]:
        uri.name("a name")
        return self._open

    def read_headers(self, at: HelixLowering) -> None:
        at.set_property(_COUNTER, call(header_value, Slot(METADATA), Const(_COUNTER)))
        at.set_header(_COUNTER, NULL)

    def _open(self) -> Source:
        from fanfold.connectors.generate import TimerSource, every

        return TimerSource(_COUNTER, every(self.period, self.delay), self.count)


def trigger_of(uri: Uri) -> Trigger:
    return uri.options(TRIGGERS, Trigger)

"""Lets a built-in connector be declared once, for every dialect.

A declaration is a `Connector` class in one or more of the catalogs below. Its fields are the connector's settings, and
its methods are plain Python. Each dialect derives its own components from the catalogs, and supplies `Expressions` for
the fields that are computed for each item.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Sequence
from itertools import chain
from typing import Annotated, Any, Literal, get_args

from msgspec import Struct

from fanfold.base.declarations import Catalog, Declaration
from fanfold.base.errors import ItemError
from fanfold.base.settings import Doc, Settings, SettingsField, fields_of
from fanfold.connectors.calling import CallingSink
from fanfold.formats.paths import fill_path
from fanfold.plan.build import NULL, call, joined
from fanfold.plan.nodes import Const, DictOf, Expr, ListOf
from fanfold.runtime.connections import ConnectionStatus
from fanfold.runtime.effects import Call
from fanfold.runtime.items import Item
from fanfold.runtime.ports import Sink, Source
from fanfold.runtime.session import Session

_MODULES = (
    "sql.declaration",
    "kafka.declaration",
    "buckets",
    "programs.declaration",
    "queues.nats",
    "queues.mqtt",
    "queues.amqp",
    "queues.redis",
)

# In each catalog, the option `path` names the fields that the segments of a URI's path stand for.
SOURCES = Catalog("input", "fanfold.connectors", _MODULES)
"""These define `source`. The option `endless` marks a consumer."""
SINKS = Catalog("output", "fanfold.connectors", _MODULES)
"""These define `request` and `perform`, and `sink` if they can do better than a call for each item."""
CALLS = Catalog("call", "fanfold.connectors", _MODULES)
"""These define `request` and `perform`. With the option `parallel`, the items of a batch make their calls at once."""


class PerItem(Struct, frozen=True):
    """Marks a field that the dialect computes for each item. No other field can depend on data."""

    form: Literal["text", "bytes", "path", "value", "entries"] = "text"
    """A `value` is written as an expression, and the others as text with values in it.

    `entries` is a list of settings, and gives for each a dict of its own `PerItem` fields.
    """


Interpolated = Annotated[str, PerItem(), Doc("Interpolated.")]


class Connector(Settings, frozen=True, kw_only=True):
    """The base of a connector's declaration.

    Its `source` and `request` get the arguments that their parameters name, as the function of a plug-in does.
    """

    def check(self) -> None:
        """Raises FlowError if the fields do not fit together. It opens no connection."""

    def source(self, *arguments: Any, **named: Any) -> Source:
        """It may take `accept`, which makes bytes a body, a `scanner`, and a function for each `PerItem` field."""
        raise NotImplementedError

    def request(self, *arguments: Any, **named: Any) -> Any:
        """Gives what to send for an item. It may take the item's `content`, `is_null` and `headers`.

        It may also take any `PerItem` field. If one of those is named `headers`, the item's are named `metadata`.
        """
        raise NotImplementedError

    def select_headers(self, metadata: dict[str, Any]) -> dict[str, Any]:
        return metadata

    def perform(self, call: Call, request: Any) -> Awaitable[Any]:
        """Sends one request, or raises ItemError. The journal, mocks and dry runs stand in front of it."""
        raise NotImplementedError

    def connect(self, session: Session) -> Sequence[ConnectionStatus]:
        """Begins to open what `perform` keeps open, so that a server or a consumer is not ready without it."""
        return ()

    @property
    def has_result(self) -> bool:
        """Whether a call gives the `result` of its reply. Otherwise the item stays as it is."""
        return False

    def result(self, reply: Any) -> Any:
        return reply

    def reply_metadata(self, reply: Any) -> dict[str, Any]:
        """Gives the metadata that a call with the option `sets_metadata` adds to a pipeline's message."""
        return {}

    def failure_metadata(self, error: ItemError) -> dict[str, Any]:
        """Likewise, if the call has failed."""
        return {}

    @property
    def transaction(self) -> str | None:
        """Names a store that can commit several requests together. `queued` and `joined` then make one of them."""
        return None

    def queued(self, request: Any) -> list[Any]:
        """Gives the request as plain data, which any connector with the same `transaction` can join."""
        raise NotImplementedError

    def joined(self, queued: list[list[Any]]) -> Any:
        raise NotImplementedError

    def sink(self, name: str, request_of: Callable[[Item], Any], max_in_flight: int) -> Sink:
        """One whose writes go through a circuit breaker also takes `on_outage`, with the default `wait`.

        After that it may take `is_retried_for_ever`, which is true inside an unlimited `retry` output.
        """
        return CallingSink(name, self.perform, lambda batch: request_of(batch[0]), most_open=max_in_flight)


class InterpolatedValue(Struct, frozen=True):
    """One computed value inside an interpolated text."""

    text: Expr
    is_trusted: bool = False
    """The flow has said that it may hold slashes."""


class Expressions(ABC):
    """How one dialect computes things from the current item."""

    @abstractmethod
    def content(self) -> Expr:
        """Gives the body as bytes."""

    def is_null(self) -> Expr:
        """Tells whether the item stands for no value at all, and not for an empty one."""
        return Const(False)

    @abstractmethod
    def headers(self, select: Callable[[dict[str, Any]], dict[str, Any]]) -> Expr:
        """Gives the selected metadata, each value as text or bytes."""

    @abstractmethod
    def parts(self, written: str) -> list[str | InterpolatedValue]:
        """Cuts a text into what is literal and the values between."""

    @abstractmethod
    def value(self, written: Any) -> Expr:
        """Lowers an expression of the dialect's language."""

    def text(self, written: str) -> Expr:
        return joined(
            [Const(str(part)) if isinstance(part, str) else part.text for part in self.parts(written) or [""]]
        )

    def data(self, written: str) -> Expr:
        return call(str.encode, self.text(written))

    def request_arguments(self, connector: Connector) -> list[Expr]:
        """Each gives plain data, so it can wait in a queue or in the journal."""

        def argument(name: str) -> Expr:
            if name == "metadata" or (name == "headers" and not has_own_headers(type(connector))):
                return self.headers(connector.select_headers)
            if name == "is_null":
                return self.is_null()
            return self.content() if name == "content" else self.field(connector, name)

        return [argument(name) for name in parameters_of(connector.request)]

    def request(self, connector: Connector) -> Expr:
        return call(connector.request, *self.request_arguments(connector), span=connector.span())

    def field(self, connector: Settings, key: str) -> Expr:
        written = getattr(connector, key)
        match form_of(fields_of(type(connector))[key]):
            case "value":
                return self.value(written) if written else NULL
            case "bytes":
                return self.data(written) if written else Const(b"")
            case "entries":
                return ListOf(tuple(map(self._entry, written)))
            case "path":
                return self._path(written, connector, key)
        if isinstance(written, dict):
            return DictOf(tuple((Const(str(name)), self.text(text)) for name, text in written.items()))
        return self.text(written) if written else Const("")

    def _entry(self, entry: Settings) -> Expr:
        keys = (key for key, field in fields_of(type(entry)).items() if form_of(field))
        return DictOf(tuple((Const(key), self.field(entry, key)) for key in keys))

    def _path(self, written: str, connector: Settings, key: str) -> Expr:
        pieces, values, trusted = [""], [], []
        for position, part in enumerate(part for part in self.parts(written) if part != ""):
            if isinstance(part, str):
                pieces[-1] += part if position else part.lstrip("/")
            else:
                pieces.append("")
                values.append(part.text)
                trusted.append(part.is_trusted or not position)
        return call(_filled_path, Const(tuple(pieces)), Const(tuple(trusted)), *values, span=connector.span(key))


def parameters_of(method: Callable[..., Any]) -> tuple[str, ...]:
    """Gives the names after `self`. Importing `inspect` for this would slow the start."""
    return method.__code__.co_varnames[1 : method.__code__.co_argcount]


def form_of(field: SettingsField) -> str | None:
    """Gives None if the field is the same for every item."""
    return next((note.form for note in get_args(field.annotation) if isinstance(note, PerItem)), None)


def has_own_headers(connector: type[Connector]) -> bool:
    return "metadata" in parameters_of(connector.request)


def destinations() -> list[Declaration]:
    """Gives the declarations that a step can send to. Of a call and a sink with one name, it is the call."""
    return list({declaration.name: declaration for declaration in chain(SINKS, CALLS)}.values())


def _filled_path(template: tuple[str, ...], trusted: tuple[bool, ...], *values: str) -> str:
    """A value that may name folders stands for one value for each of them."""
    pieces, names = [template[0]], []
    for value, is_trusted, following in zip(values, trusted, template[1:], strict=True):
        segments = value.lstrip("/").split("/") if is_trusted else [value]
        names += segments
        pieces += [*["/"] * (len(segments) - 1), following]
    try:
        return fill_path(tuple(pieces), *names)
    except ItemError as error:
        raise ItemError(error.message, kind="output") from None

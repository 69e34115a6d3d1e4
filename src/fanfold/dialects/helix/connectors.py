"""Derives a trigger or a target from each declared connector. Its name is the scheme, and its fields are options."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from fanfold.base.declarations import Catalog, Declaration
from fanfold.base.diagnostics import flow_error
from fanfold.base.settings import fields_of
from fanfold.connectors.catalog import (
    SOURCES,
    Connector,
    Expressions,
    InterpolatedValue,
    destinations,
    form_of,
    parameters_of,
)
from fanfold.connectors.files import ToTheEnd
from fanfold.connectors.options import read_options
from fanfold.dialects.helix import exchange
from fanfold.dialects.helix.lowering import HelixLowering
from fanfold.dialects.helix.targets import TARGETS, Destination, TargetStep
from fanfold.dialects.helix.triggers import TRIGGERS, Trigger
from fanfold.dialects.helix.uris import Uri, decoded, template
from fanfold.plan.build import NULL, call, is_, temporary
from fanfold.plan.nodes import METADATA, Effect, Expr, Set, Slot
from fanfold.runtime.ports import Source

_OWN_SPELLINGS = ("kafka",)


class _Placeholders(Expressions):
    def __init__(self, at: HelixLowering) -> None:
        self._at = at

    def content(self) -> Expr:
        return self._at.call(exchange.serialised, self._at.body(), self._at.media_type())

    def is_null(self) -> Expr:
        return is_(self._at.body(), NULL)

    def headers(self, select: Callable[[dict[str, Any]], dict[str, Any]]) -> Expr:
        return self._at.call(exchange.sent_headers_and_bytes, call(select, Slot(METADATA)))

    def parts(self, written: str) -> list[str | InterpolatedValue]:
        pieces, values = template(self._at, written)
        parts: list[str | InterpolatedValue] = [pieces[0]]
        for value, piece in zip(values, pieces[1:], strict=True):
            parts += [InterpolatedValue(value), piece]
        return parts

    def value(self, written: Any) -> Expr:
        return self._at.value(written)


class _ConnectorTrigger(Trigger, frozen=True, kw_only=True):
    connector: Connector

    @classmethod
    def at(cls, declared: Declaration, uri: Uri) -> Trigger:
        return cls(connector=_read(declared, uri, uri.pairs()))

    def source(self, at: HelixLowering, uri: Uri) -> Callable[[], Source]:
        supplied = {"accept": at.accept, "scanner": ToTheEnd(convert=at.accept)}
        names = parameters_of(self.connector.source)
        for name in names:
            if name in self.connector.written:
                raise flow_error(f"`{name}` cannot be computed in a trigger, which has no exchange yet", uri.span)
        return partial(self.connector.source, *(supplied.get(name, lambda: None) for name in names))

    def read_headers(self, at: HelixLowering) -> None:
        at.emit(Set(METADATA, call(_without_own, Slot(METADATA))))


def _without_own(headers: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in headers.items() if not exchange.is_own_header(name)}


class _ConnectorTarget(Destination, frozen=True, kw_only=True):
    connector: Connector

    @classmethod
    def at(cls, declared: Declaration, uri: Uri) -> Destination:
        options = [(name, text) for name, text in uri.pairs() if name != "transacted"]
        return cls(connector=_read(declared, uri, options), transacted=uri.is_transacted())

    def resolve(self, at: HelixLowering, step: TargetStep, uri: Uri) -> list[Expr]:
        at.writes_results = at.writes_results or "content" in parameters_of(self.connector.request)
        return _Placeholders(at).request_arguments(self.connector)

    def send(self, at: HelixLowering, step: TargetStep, uri: Uri, parts: Sequence[Expr]) -> None:
        at.emit(self._effect(at, parts, None, is_joined=self.connector.transaction is not None))

    def queued(self, at: HelixLowering, parts: Sequence[Expr]) -> Expr:
        if self.connector.transaction is None:
            return super().queued(at, parts)
        return at.call(self.connector.queued, at.call(self.connector.request, *parts))

    def transaction(self, at: HelixLowering, uri: Uri) -> str | None:
        return self.connector.transaction

    def send_now(self, at: HelixLowering, step: TargetStep, uri: Uri) -> None:
        reply = temporary("reply") if self.connector.has_result else None
        at.emit(self._effect(at, self.resolve(at, step, uri), reply))
        if reply is not None:
            at.set_body(at.call(exchange.accept, at.call(self.connector.result, Slot(reply))))

    def _effect(self, at: HelixLowering, parts: Sequence[Expr], into: str | None, is_joined: bool = False) -> Effect:
        request = at.call(self.connector.joined if is_joined else self.connector.request, *parts)
        return Effect(into, self.connector.perform, request, at.name, at.span)


def _read(declared: Declaration, uri: Uri, options: list[tuple[str, str]]) -> Connector:
    names, fields = declared.options.get("path", ()), fields_of(declared.target)
    if not names:
        uri.check_bare()
    segments = zip(names, uri.path.split("/", len(names) - 1), strict=False)
    options = [*((name, text) for name, text in segments if text), *options]
    for name, text in options:
        field = fields.get(name.partition(".")[0].replace("-", "_"))
        if field is not None and form_of(field) is None:
            uri.check_fixed(name, text)
    connector: Connector = read_options(declared.target, ((name, decoded(text)) for name, text in options), uri.span)
    return connector


def _derive(catalog: Catalog, declared: Declaration, at: Callable[[Declaration, Uri], Any]) -> None:
    if declared.name not in _OWN_SPELLINGS:
        catalog(declared.name, doc=declared.description, from_uri=partial(at, declared), connector=declared)(
            declared.target
        )


for _declared in SOURCES:
    _derive(TRIGGERS, _declared, _ConnectorTrigger.at)
for _declared in destinations():
    _derive(TARGETS, _declared, _ConnectorTarget.at)

"""Derives the action `fanfold.NAME` from each declared connector that can be sent to."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Annotated, Any, TypeVar

from msgspec import defstruct

from fanfold.base.declarations import Declaration
from fanfold.base.diagnostics import flow_error
from fanfold.base.errors import ItemError
from fanfold.base.located_yaml import Map, span_of
from fanfold.base.settings import Doc, Settings, fields_of, read
from fanfold.base.spans import Span
from fanfold.connectors.catalog import (
    Connector,
    Expressions,
    InterpolatedValue,
    PerItem,
    destinations,
    form_of,
    parameters_of,
)
from fanfold.connectors.options import located
from fanfold.dialects.tracecat.actions.bodies import as_text
from fanfold.dialects.tracecat.actions.declaring import ACTIONS, ActionSite, Lowered
from fanfold.dialects.tracecat.host import abort
from fanfold.formats.json import parse_json
from fanfold.formats.text import decode_text
from fanfold.languages.tracecat import has_template
from fanfold.languages.tracecat.values import to_plain
from fanfold.plan.build import NULL, call, is_, temporary
from fanfold.plan.nodes import Call, Const, Deadline, Effect, Expr, Set, Slot, Steps
from fanfold.plan.walk import slots_read, slots_set, walk

S = TypeVar("S", bound=Settings)
_Value = Annotated[Any, PerItem("value")]
_SUPPLIED = {
    "content": ("body", Annotated[_Value, Doc("What to send: text as it is, and anything else as JSON.")]),
    "headers": ("headers", Annotated[_Value, Doc("The metadata to send with it.")], None),
}
"""The argument for each thing that another dialect takes from its current item."""


class _Templates(Expressions):
    def __init__(self, site: ActionSite, action: Any) -> None:
        self._templates, self._action = site.contexts.templates, action

    def content(self) -> Expr:
        return call(str.encode, call(as_text, self.value(self._action.body)))

    def is_null(self) -> Expr:
        return is_(self.value(self._action.body), NULL)

    def headers(self, select: Callable[[dict[str, Any]], dict[str, Any]]) -> Expr:
        return call(select, call(_as_headers, self.value(self._action.headers)))

    def parts(self, written: str) -> list[str | InterpolatedValue]:
        parts = self._templates.url(written)
        return [part if isinstance(part, str) else InterpolatedValue(part.text, part.form != "data") for part in parts]

    def value(self, written: Any) -> Expr:
        return self._templates.value(written)


def _as_headers(headers: Any) -> dict[str, str]:
    if not isinstance(headers, dict | None):
        raise ItemError("the argument `headers` must be an object")
    return {name: as_text(value) for name, value in (headers or {}).items() if value is not None}


class MissingSecret(Exception):
    """No run will start, so the action need only lower to the step that says so."""

    def __init__(self, refusal: Expr) -> None:
        self.lowered = Lowered((Set(None, refusal),), NULL)


def read_arguments(declared: type[S], site: ActionSite) -> S:
    """Only a `PerItem` field keeps its templates. Raises MissingSecret."""
    fields, written = fields_of(declared), site.step.args
    arguments = dict(written)
    for key in written:
        if key in fields and form_of(fields[key]) is None and has_template(written[key]):
            span = site.span_of(key)
            arguments[key] = located(fixed_value(site, key, written[key], span), fields[key].annotation, span)
    span = span_of(written, site.span)
    return read(declared, Map.at(arguments, span, {key: site.span_of(key) for key in arguments}), span)


def _lower(declared: type[Connector], site: ActionSite) -> Lowered:
    try:
        action = read_arguments(declared, site)
    except MissingSecret as missing:
        return missing.lowered
    action.check()
    reply = temporary("reply") if action.has_result else None
    steps: Steps = (Effect(reply, action.perform, _Templates(site, action).request(action), site.name, site.span),)
    if site.timeout:
        steps = (Deadline(Const(site.timeout), steps, site.span),)
    return Lowered(steps, NULL if reply is None else call(_as_result, call(action.result, Slot(reply)), span=site.span))


def _as_result(result: Any) -> Any:
    """Bytes are JSON if they parse, else text."""
    if not isinstance(result, bytes):
        return to_plain(result)
    try:
        return parse_json(result)
    except ItemError:
        return decode_text(result)


def fixed_value(site: ActionSite, key: str, written: Any, span: Span) -> Any:
    """Data must not choose a server or write a statement, so such a field is worked out when the flow is loaded."""
    value = site.contexts.templates.value(written)
    for node in walk([value]):
        if isinstance(node, Call) and node.function is abort:
            raise MissingSecret(node)
    if slots_read([value]).difference(slots_set([value])):
        raise flow_error(f"`{key}` cannot depend on data", span, "its templates may read only SECRETS and VARS")
    try:
        return site.contexts.host.evaluate(value)
    except ItemError as error:
        raise flow_error(error.message, span) from None


def _derive(declared: Declaration) -> None:
    """A field that other dialects write as an expression takes any value here."""
    base, fields = declared.target, fields_of(declared.target)
    more: list[Any] = [
        _SUPPLIED[name] for name in parameters_of(base.request) if name in _SUPPLIED and name not in fields
    ]
    more += [(key, _Value, field.default) for key, field in fields.items() if form_of(field) == "value"]
    action: Any = defstruct(base.__name__, more, bases=(base,), frozen=True, kw_only=True)
    options: dict[str, Any] = {"doc": declared.description, "lower": partial(_lower, action), "connector": declared}
    ACTIONS(f"fanfold.{declared.name}", *declared.examples, **options)(action)


for _declared in destinations():
    _derive(_declared)

"""Derives an input, a processor or an output from each declared connector."""

from __future__ import annotations

from collections.abc import Callable
from typing import Annotated, Any

from msgspec import defstruct
from msgspec.structs import replace

from fanfold.base.declarations import Catalog, Declaration, Example
from fanfold.base.settings import Doc, Range, fields_of
from fanfold.connectors import routing
from fanfold.connectors.buckets import ObjectKey
from fanfold.connectors.catalog import CALLS, SINKS, SOURCES, Connector, Expressions, InterpolatedValue, parameters_of
from fanfold.connectors.fields import Included, WriteWaits
from fanfold.dialects.pipeline import callers
from fanfold.dialects.pipeline.batching import Batching, BatchSettings
from fanfold.dialects.pipeline.component import Component
from fanfold.dialects.pipeline.fields import INPUTS, OUTPUTS, PROCESSORS, ScannerField
from fanfold.dialects.pipeline.inputs import LoweredInput, Replays, arrives
from fanfold.dialects.pipeline.outputs import prepared
from fanfold.dialects.pipeline.processors.content import CONTENT
from fanfold.dialects.pipeline.scanners import Scanned, to_the_end
from fanfold.dialects.pipeline.steps import messageless_function, new_slot, per_message, reads_batch
from fanfold.languages.bloblang import metadata_text
from fanfold.languages.bloblang.values import as_body
from fanfold.plan.build import call
from fanfold.plan.nodes import BODY, METADATA, Const, DictOf, Each, Effect, Expr, Raise, Set, Slot, Steps, Try

_MaxInFlight = Annotated[int, Doc("The limit on unconfirmed writes. A crash may repeat them."), Range(1)]
_INPUT_FIELDS = {"batching": (Batching, BatchSettings()), "auto_replay_nacks": (Replays, True)}
_OUTPUT_FIELDS = {"batching": (Batching, BatchSettings()), "max_in_flight": (_MaxInFlight, 64)}
_SCANNER_FIELDS = {key: (field.annotation, field.default) for key, field in fields_of(Scanned).items()} | {
    "scanner": (Annotated[ScannerField, Doc("How to cut it into messages; by default `to_the_end`.")], None)
}
_DEFAULT_KEY = {"path": (ObjectKey, '${! count("files") }-${! timestamp_unix_nano() }.txt')}
_Retries = Annotated[int, Doc("Attempts after the first; 0 for as long as the input can wait."), Range(0)]
_Waits = Annotated[WriteWaits, Doc("With `max_retries`, the waits between attempts.")]
_OWN_OUTPUT_FIELDS: dict[str, dict[str, Any]] = {
    "aws_s3": _DEFAULT_KEY,
    "gcp_cloud_storage": _DEFAULT_KEY,
    "kafka": {"max_retries": (_Retries, 0), "backoff": (_Waits, WriteWaits())},
}


class _Interpolations(Expressions):
    def __init__(self, component: Component, connector: Any = None) -> None:
        self._component, self._metadata_setting = component, getattr(connector, "metadata", None)

    def content(self) -> Expr:
        return CONTENT

    def is_null(self) -> Expr:
        return call(_is_tombstone, Slot(BODY), Slot(METADATA))

    def headers(self, select: Callable[[dict[str, Any]], dict[str, Any]]) -> Expr:
        if isinstance(self._metadata_setting, Included) and self._metadata_setting.is_empty:
            return Const({})
        named = Const(self._metadata_setting), Const(self._component.flow.bloblang.metadata_assigned)
        return call(_as_headers, call(callers.passed_on, call(select, Slot(METADATA)), Slot(METADATA), *named))

    def parts(self, written: str) -> list[str | InterpolatedValue]:
        return [
            part if isinstance(part, str) else InterpolatedValue(part.value, part.source.rstrip().endswith("raw_url()"))
            for part in self._component.interpolation(written).parts
        ]

    def value(self, written: Any) -> Expr:
        return self._component.flow.bloblang.query(written).value

    def text(self, written: str) -> Expr:
        return self._component.text(written)

    def data(self, written: str) -> Expr:
        return self._component.interpolation(written).data


def _is_tombstone(body: Any, metadata: dict[str, Any]) -> bool:
    """A message cannot have no body, so a null value is an empty one that is marked as such."""
    return body == b"" and metadata.get("kafka_tombstone_message") in (True, "true")


def _as_headers(metadata: dict[str, Any]) -> dict[str, Any]:
    return metadata and {name: v if type(v) in (str, bytes) else metadata_text(v) for name, v in metadata.items()}


def _input(connector: Any, component: Component) -> LoweredInput:
    connector.check()
    arrives(component, "endless" if component.option("endless") else "finite", replays=connector.auto_replay_nacks)

    def argument(name: str) -> Expr:
        if name == "accept":
            return Const(as_body)
        if name == "scanner":
            is_named = connector.scanner is not None or connector.codec
            return Const(Scanned.scanning(connector, component) if is_named else to_the_end(component))
        return messageless_function(_Interpolations(component).field(connector, name))

    return LoweredInput(call(connector.source, *map(argument, parameters_of(connector.source))))


def _processor(connector: Connector, component: Component) -> Steps:
    connector.check()
    request, reply = _Interpolations(component, connector).request(connector), new_slot("reply")
    effect = Effect(None, connector.perform, request, component.name, component.span)
    steps: Steps = (effect,)
    if connector.has_result:
        steps = replace(effect, slot=reply.name), Set(BODY, call(as_body, call(connector.result, reply)))
    if component.option("sets_metadata"):
        caught = new_slot("caught")
        on_failure = _adding(call(connector.failure_metadata, caught)), Raise(caught)
        steps = Try(steps, caught.name, on_failure), _adding(call(connector.reply_metadata, reply))
    guarded = per_message(component, *steps)
    return (Each(guarded, None),) if component.option("parallel") and not reads_batch(steps) else guarded


def _adding(metadata: Expr) -> Set:
    return Set(METADATA, DictOf(((None, Slot(METADATA)), (None, metadata))))


def _output(connector: Any, component: Component) -> Expr:
    connector.check()
    name, most = Const(component.name), Const(connector.max_in_flight)
    if retries := getattr(connector, "max_retries", 0):
        component = replace(component, output_retries="none")
    request = _Interpolations(component, connector).request(connector)
    has_breaker = "on_outage" in parameters_of(connector.sink)
    more = [Const(component.on_outage)] if has_breaker else []
    if "is_retried_for_ever" in parameters_of(connector.sink):
        more.append(Const(component.is_retried_for_ever))
    sink = prepared(component, request, lambda of: call(connector.sink, name, of, most, *more), has_breaker=has_breaker)
    return call(routing.Retrying, name, sink, Const(connector.backoff.policy(retries))) if retries else sink


def _derive(catalog: Catalog, declared: Declaration, lower: Callable[..., Any], more: dict[str, Any]) -> None:
    """Declares a subclass of the connector that also has the fields which only a pipeline has."""
    base, fields = declared.target, [(key, annotation, default) for key, (annotation, default) in more.items()]
    component = defstruct(base.__name__, fields, bases=(base,), namespace={"lower": lower}, frozen=True, kw_only=True)
    examples = (Example(each.source, [each.gives], each.given) for each in declared.examples)
    options: dict[str, Any] = declared.options | {"doc": declared.description, "calls_out": True}
    catalog(declared.name, *examples, **options)(component)


for _declared in SOURCES:
    _is_scanned = "scanner" in parameters_of(_declared.target.source)
    _derive(INPUTS, _declared, _input, _INPUT_FIELDS | (_SCANNER_FIELDS if _is_scanned else {}))
for _declared in CALLS:
    _derive(PROCESSORS, _declared, _processor, {})
for _declared in SINKS:
    _derive(OUTPUTS, _declared, _output, _OUTPUT_FIELDS | _OWN_OUTPUT_FIELDS.get(_declared.name, {}))

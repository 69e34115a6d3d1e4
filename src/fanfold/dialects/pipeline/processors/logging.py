"""Defines the processors that log, count or reply with a message, and leave it unchanged."""

from __future__ import annotations

from typing import Annotated, Any, Literal

from fanfold.base.declarations import Example
from fanfold.base.errors import ItemError
from fanfold.base.settings import Doc, Parsed, Settings
from fanfold.dialects.pipeline.component import Component
from fanfold.dialects.pipeline.fields import PROCESSORS
from fanfold.dialects.pipeline.metering import labels_of
from fanfold.dialects.pipeline.steps import NOT_FAILED, THIS_ITEM, new_slot, seeing_batch
from fanfold.languages.bloblang import metadata_text
from fanfold.plan.build import FALSE, NULL, attempt, call
from fanfold.plan.nodes import BLOCK, Const, DictOf, Do, Expr, If, Set, Slot, Step, Steps, Try
from fanfold.runtime.block import BlockResult
from fanfold.runtime.log import Severity, log
from fanfold.runtime.metrics import record_metric

# The flow's own `logger.level` decides which lines are written, so none of them is left for the run to hide.
_LEVELS: dict[str, Severity] = {
    "ALL": "info",
    "TRACE": "info",
    "DEBUG": "info",
    "INFO": "info",
    "WARN": "warning",
    "ERROR": "error",
    "FATAL": "error",
}
_ORDER = [*_LEVELS, "OFF", "NONE"]


def _level(written: str) -> str:
    if written.upper() not in _ORDER:
        raise ValueError(f"`{written}` is not one of TRACE, DEBUG, INFO, WARN, ERROR, FATAL, OFF")
    return written.upper()


LogLevel = Annotated[str, Parsed(_level)]


def warning(component: Component, error: Expr) -> Step:
    return Set(None, call(_warn, Const(component.name), error))


def _warn(step: str, error: ItemError) -> None:
    log("warning", f"{error.span or step}: {error}")


def false_on_error(component: Component, check: Expr) -> Expr:
    caught = new_slot("caught")
    return attempt(check, Do((warning(component, caught),), FALSE), caught.name)


def _never_failing(component: Component, action: Expr) -> Steps:
    caught = new_slot("caught")
    return seeing_batch(component, Try((Set(None, action),), caught.name, (warning(component, caught),)))


@PROCESSORS("log", Example("{level: DEBUG, message: 'got ${! this }'}", [1], 1))
class LogProcessor(Settings, frozen=True, kw_only=True):
    """Writes a line to the log for each message, failed or not."""

    level: Annotated[LogLevel, Doc("The line is written if this is at least `logger.level`.")] = "INFO"
    message: Annotated[str, Doc("The line. Interpolated.")] = ""
    fields_mapping: Annotated[str, Doc("Bloblang that gives an object of fields for the line.")] = ""
    fields: Annotated[dict[str, str], Doc("Fields for the line. Interpolated.")] = {}

    def lower(self, component: Component) -> Steps:
        flow, message = component.flow, component.text(self.message)
        mapped = flow.bloblang.query(self.fields_mapping).value if self.fields_mapping else NULL
        fields = DictOf(((None, Const(flow.log_fields)), (None, component.texts(self.fields))))
        if self.level not in _LEVELS or _ORDER.index(self.level) < _ORDER.index(flow.log_level):
            return ()
        return _never_failing(component, call(_write_line, Const(_LEVELS[self.level]), message, fields, mapped))


def _write_line(level: Severity, message: str, fields: dict[str, Any], mapped: Any) -> None:
    if not isinstance(mapped, dict | None):
        raise ItemError("`fields_mapping` must give an object")
    log(level, message, fields | {name: metadata_text(value) for name, value in (mapped or {}).items()})


@PROCESSORS("metric", Example("{type: counter, name: seen}", [1], 1))
class Metric(Settings, frozen=True, kw_only=True):
    """Updates a metric for each message."""

    type: Annotated[Literal["counter", "counter_by", "gauge", "timing"], Doc("A `counter` adds one.")]
    name: Annotated[str, Doc("The metric's name.")]
    labels: Annotated[dict[str, str], Doc("Its labels. Interpolated.")] = {}
    value: Annotated[str, Doc("The number to add or set; nanoseconds for `timing`. Interpolated.")] = ""

    def lower(self, component: Component) -> Steps:
        value = call(_number, component.text(self.value), span=self.span("value"))
        amount = Const(1.0) if self.type == "counter" else value
        kind = "counter" if self.type == "counter_by" else str(self.type)
        labels = DictOf(((None, Const(dict(labels_of(component)))), (None, component.texts(self.labels))))
        record = call(record_metric, Const(kind), Const(str(self.name)), labels, amount)
        return _never_failing(component, record)


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise ItemError(f"the value of a metric must be a number, and is `{text[:100]}`") from None


@PROCESSORS("sync_response", Example("{}", [1], 1))
class SyncResponseProcessor(Settings, frozen=True, kw_only=True):
    """Adds the message, as it is now, to the reply of the `http_server` input."""

    def lower(self, component: Component) -> Steps:
        return replying(component)


def replying(component: Component) -> Steps:
    reply = Set(None, call(BlockResult.add_to_reply, Slot(BLOCK), THIS_ITEM))
    return (If(NOT_FAILED, (reply,)),) if component.dead_letters_failed else (reply,)

"""Outputs: files, standard output, and those that route to others."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from typing import Annotated, Any, Literal

from msgspec import Struct, field
from msgspec.structs import replace

from fanfold.base.declarations import Usage
from fanfold.base.diagnostics import flow_error
from fanfold.base.settings import Doc, Parsed, Range, Settings
from fanfold.connectors import files, routing
from fanfold.connectors.fields import Ignored, Pattern, Unsupported, WriteWaits
from fanfold.dialects.pipeline.batching import Batching, BatchSettings, policy_of, processed
from fanfold.dialects.pipeline.component import Component, lower_all, together
from fanfold.dialects.pipeline.fields import OUTPUTS, OutputField
from fanfold.dialects.pipeline.inputs import Gathering, Wrap
from fanfold.dialects.pipeline.metering import metered_output
from fanfold.dialects.pipeline.processors import lower_processors
from fanfold.dialects.pipeline.processors.content import CONTENT
from fanfold.dialects.pipeline.processors.logging import false_on_error
from fanfold.dialects.pipeline.steps import alone_function, in_batch_function, per_message, reads_batch
from fanfold.formats.paths import fill_path
from fanfold.languages.bloblang import BODIES
from fanfold.plan.build import NULL, TRUE, call
from fanfold.plan.nodes import BODY, Call, Const, Expr, ListOf, Set, Shared, Slot, Step, Steps
from fanfold.plan.walk import walk
from fanfold.runtime.retries import Backoff, RetryPolicy, any_item_error, is_transient

STANDARD_OUTPUT = call(files.file_sink, Const(files.STANDARD_STREAM), Const(BODIES))

_UNTIL_WRITTEN = RetryPolicy(backoff=Backoff(0.5, longest=30), on=any_item_error)
_WHILE_DOWN = replace(_UNTIL_WRITTEN, on=is_transient)
_OUTPUT_RETRIES = {
    "finite": replace(_WHILE_DOWN, retries=2),
    "endless": _WHILE_DOWN,
    "brief": replace(_WHILE_DOWN, retries=2),
}
"""By `Component.output_retries`, or else by how the messages arrive."""


class LoweredOutput(Struct, frozen=True):
    """An output, lowered. Its steps and then its wraps also apply to a sink that replaces it."""

    sink: Expr
    wraps: tuple[Wrap, ...] = ()
    steps: Steps = ()
    onward: tuple[Step | Gathering, ...] | None = None
    """If it writes to other streams: all that they do to a message after these steps, and before the sink."""

    def wrapped(self, sink: Expr) -> Expr:
        for wrap in self.wraps:
            sink = wrap(sink)
        return sink


def lower_output(written: Any, parent: Component, path: str) -> LoweredOutput:
    return _lower(parent.child(OUTPUTS, written, path, beside=("processors",)))


def standard_output(top: Component) -> LoweredOutput:
    return _metered(STANDARD_OUTPUT, replace(top, path="output"))


def _metered(sink: Expr, component: Component) -> LoweredOutput:
    """A sink that replaces the flow's own is counted in its name."""
    if component.flow.is_metered and component.flow.options.output_replaced and component.path == "output":
        return LoweredOutput(sink, (lambda given: metered_output(given, component),))
    return LoweredOutput(metered_output(sink, component))


def _lower(component: Component) -> LoweredOutput:
    """One whose variables are not all set is about to be replaced, and only what is kept of it is read."""
    readable = component.kind == "resource" or component.flow.variables.are_set(component.body)
    steps, wraps, lowered = together(
        lambda: lower_processors(component.processors, component, f"{component.path}.processors"),
        lambda: _batching(policy_of(component), component),
        lambda: component.lower() if readable else NULL,
    )
    inner = lowered if isinstance(lowered, LoweredOutput) else _metered(lowered, component)
    if inner is not lowered and not wraps:
        inner = replace(inner, sink=_tracked(inner.sink, component))
    return LoweredOutput(inner.sink, inner.wraps + wraps, steps + inner.steps, inner.onward)


def _tracked(sink: Expr, component: Component) -> Expr:
    """Only an output that itself writes somewhere can have an item."""
    others = (routing.tracked, routing.SkipDelivered, routing.Discard, routing.Reject, routing.Respond)
    if sink is NULL or any(isinstance(node, Call) and node.function in others for node in walk([sink])):
        return sink
    return call(routing.tracked, Const(component.name), sink, Const(not component.is_whole_output))


def _batching(policy: BatchSettings, component: Component) -> tuple[Wrap, ...]:
    readers = component.flow.error_readers
    limits, steps = policy.limits(component), policy.steps(component)
    reads_errors = component.flow.error_readers > readers
    wraps: tuple[Wrap, ...] = (lambda sink: processed(steps, sink, component, reads_errors=reads_errors),)
    return *(wraps if steps else ()), *(() if limits is None else (in_batches(component.name, limits),))


def in_batches(name: str, limits: Expr) -> Wrap:
    from fanfold.connectors.batching import BatchingSink

    def batching(sink: Expr) -> Expr:
        noting = call(routing.NoteDelivered, Const(name), sink)
        return call(routing.SkipDelivered, Const(name), call(BatchingSink, noting, limits))

    return batching


def _inner(written: Any, component: Component, *where: object) -> Expr:
    """An output inside another, whose processors run as a part of it."""
    readers, path = component.flow.error_readers, ".".join(map(str, (component.path, component.kind, *where)))
    return as_sink(lower_output(written, component, path), component, readers)


def as_sink(lowered: LoweredOutput, component: Component, readers: int) -> Expr:
    """`readers` is how many places read errors before the output was lowered."""
    steps = list(lowered.steps)
    for step in lowered.onward or ():
        if isinstance(step, Gathering):
            message = "this buffer cannot follow an `inproc` that is inside another output, or that is batched"
            raise flow_error(message, step.component.span, "make `inproc` the whole output of the stream before")
        steps.append(step)
    sink, reads_errors = lowered.wrapped(lowered.sink), component.flow.error_readers > readers
    if not steps:
        return sink
    return processed(tuple(steps), sink, component, reads_errors=reads_errors, overlaps=bool(lowered.onward))


def shielded(sinks: list[Expr], component: Component) -> Expr:
    """Lists sinks, of which only those that ask for failed messages get any."""
    listed = ListOf(tuple(sinks))
    return call(routing.shielded, listed) if component.dead_letters_failed else listed


def in_turn(sinks: Expr, component: Component, *, is_greedy: bool = False) -> Expr:
    from fanfold.connectors.routing import distributing

    turns = Shared(f"turns of {component.name}", distributing.Turns)
    return call(distributing.RoundRobin, sinks, turns, Const(is_greedy))


def _refusing(written: Any, component: Component, *where: object, policy: RetryPolicy | None = None) -> Expr:
    """An output inside one that acts on what it refuses, so it gives up at once.

    What outlasts a limited `policy` of retries would fail, so it is left to the circuit breaker.
    """
    for_ever = policy is not None and policy.retries is None and policy.seconds is None
    is_handled = policy is None or for_ever or component.handles_refusals
    inner = replace(component, output_retries="none", handles_refusals=is_handled, is_retried_for_ever=for_ever)
    return call(routing.Refusing, Const(component.name), _inner(written, inner, *where))


def _retried(sink: Expr, component: Component, *, has_breaker: bool = False) -> Expr:
    """A service that is down is tried again, for as long as the input can wait."""
    case, sink = component.output_retries or component.flow.arrival, metered_output(sink, component)
    if case not in _OUTPUT_RETRIES:
        return sink
    settings = _OUTPUT_RETRIES[case], case == "finite", has_breaker
    return call(routing.Retrying, Const(component.name), sink, *map(Const, settings))


def prepared(
    component: Component, value: Expr, make_sink: Callable[[Expr], Expr], *, has_breaker: bool = False
) -> Expr:
    """A sink that takes a function from an Item to the value. One that reads the batch is evaluated beforehand."""
    if not reads_batch([value]):
        return _retried(make_sink(alone_function(value)), component, has_breaker=has_breaker)
    sink = _retried(make_sink(alone_function(Slot(BODY))), component, has_breaker=has_breaker)
    return processed(per_message(component, Set(BODY, value)), sink, component)


def _in_order(sink: Expr) -> Expr:
    from fanfold.connectors.routing import distributing

    nodes = [node for node in walk([sink]) if isinstance(node, Call) and node.function is files.file_sink]
    paths = Counter(path.value for node in nodes if isinstance(path := node.arguments[0], Const))
    return call(distributing.OneByOne, sink) if any(count > 1 for count in paths.values()) else sink


def _codec(written: str) -> files.Codec:
    match written.partition(":"):
        case ("lines" | "json_object", "", _):
            return files.LINES
        case ("append" | "all-bytes" as name, "", _):
            return files.Codec(b"", replace=name == "all-bytes")
        case ("delim", _, delimiter) if delimiter:
            return files.Codec(delimiter.encode())
    raise ValueError(f"`{written}` is not one of lines, delim:X, append, all-bytes")


CodecField = Annotated[
    files.Codec,
    Parsed(_codec),
    Doc("`lines` or `delim:X` ends each message, `append` adds nothing, and `all-bytes` replaces the file."),
]


@OUTPUTS("stdout", unsimulated="it needs a process of its own")
class StdoutOutput(Settings, frozen=True, kw_only=True):
    """Writes to standard output."""

    codec: CodecField = files.LINES

    def lower(self, component: Component) -> Expr:
        return call(files.file_sink, *map(Const, (files.STANDARD_STREAM, BODIES, self.codec)))


@OUTPUTS(
    "file",
    simulated=[
        Usage("file: {path: <file>.jsonl}"),
        Usage("file: {path: '<file>-${! this.n % 3 }.jsonl'}"),
        Usage("file: {path: '<file><-${! this.n % 3 }|>.<parquet|xlsx>'}"),
        Usage("file: {path: '<file>-${! counter() }.json', codec: all-bytes}", "races"),
    ],
)
class FileOutput(Settings, frozen=True, kw_only=True):
    """Appends to a file, which is created with its folders. A `.parquet` or `.xlsx` file gets a row for each line."""

    path: Annotated[str, Doc("Interpolated. A value may name a file or folder, but holds no slash.")]
    codec: CodecField = files.LINES
    batching: Batching = BatchSettings()

    def lower(self, component: Component) -> Expr:
        template, values = [""], []
        for part in component.interpolation(self.path).parts:
            if isinstance(part, str):
                template[-1] += part
            else:
                template.append("")
                values.append(part.value)
        if not self.codec.replace and self.codec.delimiter:
            hint = "name it .jsonl, or if each message is such a file, use `codec: all-bytes`"
            files.check_takes_lines(template[-1], self.span("path"), hint, as_rows=self.codec == files.LINES)
        if files.is_object(template[0]):
            return self._in_store(component, tuple(template), values)
        if not values:
            return call(files.file_sink, *map(Const, (template[0], BODIES, self.codec)))
        path = in_batch_function(call(fill_path, Const(tuple(template)), *values, span=self.span("path")))
        return call(files.ComputedFileSink, path, Const(BODIES), Const(self.codec))

    def _in_store(self, component: Component, template: tuple[str, ...], values: list[Expr]) -> Expr:
        from fanfold.connectors.files.uploads import ObjectSink, ObjectWrite

        if values and template[0].count("/") < 3:
            raise flow_error("a value cannot choose the bucket", self.span("path"))
        if self.codec.replace:
            url = call(fill_path, Const(template), *values, span=self.span("path"))
            request, name = call(ObjectWrite, url, CONTENT), Const(component.name)
            prefix, on_outage = Const(template[0]), Const(component.on_outage)
            return prepared(
                component, request, lambda of: call(ObjectSink, name, prefix, of, on_outage), has_breaker=True
            )
        if values:
            hint = "use `codec: all-bytes`"
            raise flow_error("objects with computed names cannot be appended to", self.span("path"), hint)
        from fanfold.connectors.files.staged_uploads import object_appender

        return call(object_appender, NULL, *map(Const, (template[0], BODIES, self.codec)))


@OUTPUTS("sync_response", simulated=[Usage("broker: {outputs: [sync_response: {}, <output>]}")])
class SyncResponseOutput(Settings, frozen=True, kw_only=True):
    """The messages become the reply of the `http_server` input. With no caller to answer, they are printed."""

    def lower(self, component: Component) -> Expr:
        return call(routing.Respond) if component.flow.arrival == "requests" else STANDARD_OUTPUT


@OUTPUTS("drop", simulated=[Usage("drop: {}", "discards")])
class DropOutput(Settings, frozen=True, kw_only=True):
    """Drops every message."""

    def lower(self, component: Component) -> Expr:
        return call(routing.Discard)


@OUTPUTS(
    "reject",
    takes=str,
    simulated=[Usage("switch: {cases: [{check: <broken>, output: {reject: a bug}}, {output: <output>}]}")],
)
def reject(reason: str, component: Component) -> Expr:
    """Refuses every message, which then counts as failed. The text, which is interpolated, is the cause."""
    return call(routing.Reject, Const(component.name), in_batch_function(component.text(reason)))


@OUTPUTS("reject_errored", takes=OutputField, simulated=[Usage("reject_errored: <output>")])
def reject_errored(written: Any, component: Component) -> Expr:
    """Refuses failed messages and writes the others to an output. In a `fallback`, they go to the next."""
    component.handling_errors()
    return call(routing.RejectFailed, _inner(written, component))


@OUTPUTS("resource", takes=str, simulated=[Usage("resource: <output label>")])
def resource(label: str, component: Component) -> LoweredOutput:
    """Writes to the output with that label in `output_resources`."""
    return _lower(component.resource(OUTPUTS, label, beside=("processors",)))


@OUTPUTS("cache", simulated=[Usage("cache: {target: <cache label>, key: '${! this.id }'}", "discards")])
class CacheOutput(Settings, frozen=True, kw_only=True):
    """Stores each body in a cache."""

    target: Annotated[str, Doc("The label of one of the `cache_resources`.")]
    key: Annotated[str, Doc("Interpolated.")] = '${! count("items") }-${! timestamp_unix_nano() }'
    ttl: Annotated[str, Doc("How long to keep it, in place of the cache's default. Interpolated.")] = ""
    max_in_flight: Ignored = None

    def lower(self, component: Component) -> Expr:
        from fanfold.dialects.pipeline.caches import cache_named, duration, set_request

        store, ttl = cache_named(self.target, component), duration(component, self.ttl)
        asked = set_request(store, component, component.text(self.key), CONTENT, ttl, is_output=True)
        steps = store.steps(asked, None, component)
        return processed(per_message(component, *steps), NULL, component)


@OUTPUTS(
    "broker",
    simulated=[
        Usage("broker: {pattern: <fan_out|fan_out_sequential>, outputs: [<output>, <output>]}"),
        Usage("broker: {outputs: [<output>], batching: {count: 3}}"),
    ],
)
class BrokerOutput(Settings, frozen=True, kw_only=True):
    """Writes to several outputs."""

    outputs: Annotated[list[OutputField], Doc("The outputs.")]
    pattern: Annotated[
        Literal[
            "fan_out",
            "fan_out_fail_fast",
            "fan_out_sequential",
            "fan_out_sequential_fail_fast",
            "round_robin",
            "greedy",
        ],
        Doc(
            "`fan_out` writes to all, and `_sequential` to each only when the last has confirmed. With `_fail_fast`, "
            "one that is down is not tried again. `round_robin` takes them in turn, and `greedy` the least busy."
        ),
    ] = "fan_out"
    copies: Annotated[int, Doc("How many of each to open."), Range(1)] = 1
    batching: Batching = BatchSettings()

    def lower(self, component: Component) -> Expr:
        from fanfold.connectors.routing import distributing

        if not self.outputs:
            raise flow_error("give at least one output", self.span("outputs"))
        fans_out = self.pattern.startswith("fan_out")
        if self.pattern.endswith("fail_fast"):
            component = replace(component, output_retries="none")
        elif fans_out and (component.output_retries or component.flow.arrival) not in _OUTPUT_RETRIES:
            component = replace(component, output_retries="brief")
        count, written = len(self.outputs), list(self.outputs) * self.copies
        inner = lower_all(written, lambda at, each: _inner(each, component, "outputs", at % count))
        sinks = shielded(inner, component)
        if fans_out:
            return _in_order(call(distributing.FanOut, sinks, Const("sequential" in self.pattern)))
        return in_turn(sinks, component, is_greedy=self.pattern == "greedy")


class OutputCase(Settings, frozen=True, kw_only=True):
    check: Annotated[str, Doc("A Bloblang test; empty always passes. One that fails counts as false.")] = ""
    output: Annotated[OutputField, Doc("Where the messages that pass go.")]
    goes_on: Annotated[bool, Doc("Go on testing later cases.")] = field(default=False, name="continue")


class SwitchOutput(Settings, frozen=True, kw_only=True):
    cases: Annotated[list[OutputCase], Doc("The cases, in order.")]
    retry_until_success: Annotated[bool, Doc("Write again, without limit, what an output refuses.")] = False
    strict_mode: Annotated[bool, Doc("A message that passes no case fails, and is not dropped.")] = False


@OUTPUTS(
    "switch",
    takes=SwitchOutput | list[OutputCase],
    simulated=[
        Usage("switch: {cases: [{check: <test>, continue: <true|false>, output: <output>}, {output: <output>}]}")
    ],
)
def switch(written: SwitchOutput | list[OutputCase], component: Component) -> Expr:
    """Writes each message to the output of the first case that it passes.

    A failed message can pass only from the first case whose check reads the error, such as `errored()`.
    """
    from fanfold.connectors.routing import distributing

    settings, inner = written if isinstance(written, SwitchOutput) else SwitchOutput(cases=written), component

    def route(position: int, case: OutputCase) -> Expr:
        nonlocal inner
        check, inner = inner.check(case.check) if case.check else (TRUE, inner)
        where = ("cases", position, "output")
        if settings.retry_until_success:
            sink = _retrying(case.output, inner, _UNTIL_WRITTEN, *where)
        else:
            sink = _inner(case.output, inner, *where)
        test = in_batch_function(false_on_error(component, check))
        return call(distributing.SwitchRoute, test, sink, Const(case.goes_on), Const(inner.handles_errors))

    routes = ListOf(tuple(lower_all(settings.cases, route)))
    return _in_order(call(distributing.SwitchSink, Const(component.name), routes, Const(settings.strict_mode)))


@OUTPUTS("fallback", takes=list[OutputField], simulated=[Usage("fallback: [<output>, <output>]", "handles")])
def fallback(written: list[Any], component: Component) -> Expr:
    """What one output refuses goes to the next, with the cause in the metadata `fallback_error`."""
    if not written:
        raise flow_error("give at least one output", component.span)
    flow, readers = component.flow, component.flow.error_readers

    def lower(position: int, entry: Any) -> Expr:
        here = replace(component, handles_errors=True) if flow.error_readers > readers else component
        return (_inner if position == len(written) - 1 else _refusing)(entry, here, position)

    sinks = ListOf(tuple(lower_all(written, lower)))
    return _in_order(call(routing.falling_back, sinks, Const("fallback_error"), Const(component.dead_letters_failed)))


def _retrying(written: Any, component: Component, policy: RetryPolicy, *where: object) -> Expr:
    sink = _refusing(written, component, *where, policy=policy)
    return call(routing.Retrying, Const(component.name), sink, Const(policy))


@OUTPUTS("retry", simulated=[Usage("retry: {max_retries: 1, output: <output>}")])
class RetryOutput(Settings, frozen=True, kw_only=True):
    """Writes again what an output refuses, without running the processors again."""

    output: Annotated[OutputField, Doc("The output.")]
    max_retries: Annotated[int, Doc("Most attempts after the first; 0 for no limit."), Range(0)] = 0
    backoff: Annotated[WriteWaits, Doc("The waits between attempts.")] = WriteWaits()

    def lower(self, component: Component) -> Expr:
        return _retrying(self.output, component, self.backoff.policy(self.max_retries or None), "output")


@OUTPUTS("drop_on", simulated=[Usage("drop_on: {error: true, output: <output>}", "handles discards")])
class DropOn(Settings, frozen=True, kw_only=True):
    """Drops, with a warning, what an output refuses."""

    output: Annotated[OutputField, Doc("The output.")]
    error: Annotated[bool, Doc("Drop whatever the cause.")] = False
    error_patterns: Annotated[
        list[Pattern], Doc("Drop a message if its error matches one of these regular expressions.")
    ] = []
    back_pressure: Unsupported = None

    def lower(self, component: Component) -> Expr:
        return call(routing.DropRefused, _refusing(self.output, component, "output"), Const(self._drops))

    def _drops(self, cause: str) -> bool:
        return self.error or any(pattern.search(cause) for pattern in self.error_patterns)

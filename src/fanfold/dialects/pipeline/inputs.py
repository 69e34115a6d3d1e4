"""Inputs: files, standard input, generated messages, and those that combine others."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Annotated, Any

from msgspec import Struct
from msgspec.structs import replace

from fanfold.base.declarations import Usage
from fanfold.base.diagnostics import flow_error
from fanfold.base.durations import parse_seconds
from fanfold.base.located_yaml import plain
from fanfold.base.settings import Doc, Range, Settings
from fanfold.connectors import files
from fanfold.connectors.fields import Unsupported
from fanfold.dialects.pipeline.batching import Batching, BatchSettings, policy_of
from fanfold.dialects.pipeline.component import Component, lower_all, together
from fanfold.dialects.pipeline.fields import BUFFERS, INPUTS, InputField
from fanfold.dialects.pipeline.metering import metered_input
from fanfold.dialects.pipeline.processors import lower_processors
from fanfold.dialects.pipeline.scanners import Delimiter, Scanned
from fanfold.dialects.pipeline.steps import messageless_function, only_where
from fanfold.functions.timestamps import Timestamp
from fanfold.languages.bloblang import DELETED
from fanfold.plan.build import NULL, call, is_
from fanfold.plan.nodes import METADATA, Cond, Const, Do, Expr, Set, Slot, Step, Steps, TupleOf

Wrap = Callable[[Expr], Expr]
"""From an expression for a source or a sink to one for another round it."""

Replays = Annotated[bool, Doc("Whether an output that is unavailable is tried again.")]
DeletesFiles = Annotated[bool, Doc("Delete each file once all of its items are committed.")]
BatchCount = Annotated[int, Doc("Rows in each batch."), Range(1)]
InputPaths = Annotated[list[str], Doc("Files, in order. A glob may hold `**`.")]


class Gathering(Struct, frozen=True):
    """A buffer that makes batches of its own, so that the steps before it run apart from those after it."""

    component: Component
    wrap: Callable[..., Any]
    """As in `plan.flow.Intake`."""
    held: Steps
    """Run on a message that the buffer is about to hold."""
    alone: Steps
    """Run in their place where there is no buffer: in a retry, or in a call of the library."""
    is_alone: Expr
    unmark: Step


class Pipe(Struct, frozen=True):
    """An `inproc` input among streams."""

    name: str
    stages: tuple[LoweredInput, ...] = ()
    """What follows it, up to its stream's processors."""


class LoweredInput(Struct, frozen=True):
    """An input, lowered. Its wraps and steps also apply to a source that replaces it."""

    source: Expr = NULL
    wraps: tuple[Wrap, ...] = ()
    steps: Steps = ()
    own_steps: Steps = ()
    """Those for the messages of particular inputs inside, which come first."""
    gathering: Gathering | None = None
    batching: Expr | None = None
    """Gives the `BatchPolicy`, if it gathers messages into batches."""
    pipes: tuple[Pipe, ...] = ()
    """If it has only these, it has no source."""

    def wrapped(self, source: Expr) -> Expr:
        for wrap in self.wraps:
            source = wrap(source)
        return source

    def followed_by(self, other: LoweredInput) -> LoweredInput:
        return replace(
            self,
            wraps=self.wraps + other.wraps,
            steps=self.steps + other.steps,
            gathering=other.gathering or self.gathering,
            batching=other.batching or self.batching,
            pipes=tuple(replace(pipe, stages=(*pipe.stages, other)) for pipe in self.pipes),
        )


def lower_input(written: Any, parent: Component, path: str) -> LoweredInput:
    return _lower(parent.child(INPUTS, written, path, beside=("processors",)))


def _lower(component: Component) -> LoweredInput:
    """One whose variables are not all set is about to be replaced, and only what is kept of it is read."""
    readable = component.option("kept") or component.flow.variables.are_set(component.body)
    lowered_input, batching, steps = together(
        lambda: metered(component.lower() if readable else LoweredInput(), component),
        lambda: batched(policy_of(component), component, "batching"),
        lambda: lower_processors(component.processors, component, f"{component.path}.processors"),
    )
    whole: LoweredInput = lowered_input.followed_by(batching).followed_by(LoweredInput(steps=steps))
    return whole


def metered(lowered_input: LoweredInput, component: Component) -> LoweredInput:
    if lowered_input.pipes:  # Each counts for itself, in the stream that writes to it.
        return lowered_input
    source, steps = metered_input(lowered_input.source, lowered_input.steps, component)
    return replace(lowered_input, source=source, steps=steps)


def batched(policy: BatchSettings, component: Component, key: str) -> LoweredInput:
    limits, steps = policy.limits(component), policy.steps(component, key)
    if limits is None:
        return LoweredInput(steps=steps)
    from fanfold.connectors.batching import BatchingSource

    return LoweredInput(wraps=(lambda source: call(BatchingSource, source, limits),), steps=steps, batching=limits)


def arrives(component: Component, how: str, *, replays: bool = True) -> None:
    """Of several inputs, the one whose messages can wait least decides how long an output is tried."""
    order = ("finite", "endless", "unrepeated", "requests")
    how = "finite" if how == "endless" and component.ended_by else how
    if not component.flow.options.input_replaced:
        component.flow.is_service |= how != "finite" and not component.ended_by
        component.flow.arrival = max(component.flow.arrival, how if replays else "unrepeated", key=order.index)


@INPUTS("stdin", unsimulated="it needs a process of its own")
class StdinInput(Scanned, frozen=True, kw_only=True):
    """Reads standard input to its end."""

    auto_replay_nacks: Replays = True

    def lower(self, component: Component) -> LoweredInput:
        arrives(component, "finite", replays=self.auto_replay_nacks)
        return standard_input(self.scanning(component))


def standard_input(scanner: files.Scanner) -> LoweredInput:
    return LoweredInput(call(files.FileSource, Const((files.STANDARD_STREAM,)), Const(scanner)))


def _reading(paths: list[str], scanner: files.Scanner, deletes: bool) -> LoweredInput:
    return LoweredInput(
        call(partial(files.FileSource, plain(paths), scanner, metadata=_about, delete_on_finish=deletes))
    )


def _about(path: str, modified: float) -> dict[str, Any]:
    stamp = Timestamp.in_zone(int(modified) * 10**9).__json__()
    return {"path": path, "mod_time": stamp, "mod_time_unix": int(modified)}


@INPUTS(
    "file",
    simulated=[
        Usage("file: {paths: [<lines>], delete_on_finish: <true|false>}"),
        Usage("file: {paths: [<scanned>], scanner: <scanner>}"),
    ],
)
class FileInput(Scanned, frozen=True, kw_only=True):
    """Reads files in turn. It sets the metadata `path`, `mod_time` and `mod_time_unix`."""

    paths: InputPaths
    delete_on_finish: DeletesFiles = False
    auto_replay_nacks: Replays = True

    def lower(self, component: Component) -> LoweredInput:
        arrives(component, "finite", replays=self.auto_replay_nacks)
        return _reading(self.paths, self.scanning(component), self.delete_on_finish)


@INPUTS("csv", unsimulated="its rows cannot hold the simulator's nested records")
class CsvInput(Settings, frozen=True, kw_only=True):
    """Reads CSV files: an object of text for each row, or without a header an array. A bad row fails alone.

    The metadata `header` lists the columns in order.
    """

    paths: InputPaths
    parse_header_row: Annotated[bool, Doc("The first row names the columns.")] = True
    delimiter: Delimiter = ","
    lazy_quotes: Annotated[bool, Doc("Allow stray quotes.")] = False
    batch_count: BatchCount = 1
    delete_on_finish: DeletesFiles = False
    auto_replay_nacks: Replays = True

    def lower(self, component: Component) -> LoweredInput:
        arrives(component, "finite", replays=self.auto_replay_nacks)
        rows = files.CsvRows(self.delimiter, self.parse_header_row, self.lazy_quotes, lists_header=True)
        return _reading(self.paths, files.InBatches(rows, self.batch_count), self.delete_on_finish)


@INPUTS("parquet", simulated=[Usage("parquet: {paths: [<scanned>]}", "reads-parquet")])
class ParquetInput(Settings, frozen=True, kw_only=True):
    """Reads Parquet files: an object for each row."""

    paths: InputPaths
    batch_count: BatchCount = 1
    auto_replay_nacks: Replays = True

    def lower(self, component: Component) -> LoweredInput:
        arrives(component, "finite", replays=self.auto_replay_nacks)
        return _reading(self.paths, files.InBatches(files.ByFormat("parquet"), self.batch_count), deletes=False)


@INPUTS(
    "generate",
    simulated=[Usage("generate: {count: <count>, interval: '', mapping: 'root = <records>.index(counter() - 1)'}")],
)
class Generate(Settings, frozen=True, kw_only=True):
    """Makes messages with Bloblang."""

    mapping: Annotated[str, Doc("Makes one message. There is no `this`.")]
    interval: Annotated[
        str, Doc("A duration, `@every DURATION`, or a cron schedule (in UTC, or after `TZ=Zone `). Empty for no pause.")
    ] = "1s"
    count: Annotated[int, Doc("How many to make; 0 for no end."), Range(0)] = 0
    batch_size: Annotated[int, Doc("How many to make at a time, as one batch."), Range(1)] = 1
    auto_replay_nacks: Replays = True

    def lower(self, component: Component) -> LoweredInput:
        from fanfold.connectors.generate import GeneratedSource

        arrives(component, "finite" if self.count else "endless", replays=self.auto_replay_nacks)
        mapped = component.flow.bloblang.mapped(self.mapping)
        made = Do(mapped.steps, Cond(is_(mapped.value, Const(DELETED)), NULL, TupleOf((mapped.body, mapped.metadata))))
        try:
            schedule = _schedule(self.interval.strip())
        except ValueError as error:
            raise flow_error(str(error), self.span("interval")) from None
        return LoweredInput(
            call(GeneratedSource, messageless_function(made), *map(Const, (schedule, self.count, self.batch_size)))
        )


def _schedule(interval: str) -> Any:
    from fanfold.connectors.generate import cron, every

    match interval.partition(" "):
        case ("@every", _, period):
            return every(parse_seconds(period.strip()), first=parse_seconds(period.strip()))
        case (zone, _, rest) if zone.startswith(("TZ=", "CRON_TZ=")):
            return cron(rest.strip(), zone.partition("=")[2])
        case (word, "", _) if not word.startswith("@"):
            return every(parse_seconds(word)) if word and parse_seconds(word) > 0 else None
    return cron(interval)


Inputs = Annotated[list[InputField], Doc("The inputs.")]


def _combined(combine: Any, written: list[Any], component: Component, copies: int = 1) -> LoweredInput:
    """The processors of an input inside run in the flow, on the messages that bear that input's mark."""
    from fanfold.connectors.combining import TaggedSource

    path = f"{component.path}.{component.kind}.inputs"
    lowered_inputs = lower_all(written, lambda position, entry: lower_input(entry, component, f"{path}.{position}"))
    if not lowered_inputs:
        raise flow_error("give at least one input", component.span)
    sources: list[Expr] = []
    steps: Steps = ()
    for position, lowered_input in enumerate(lowered_inputs):
        if lowered_input.pipes and lowered_input.source is NULL:
            continue
        source, mark = lowered_input.wrapped(lowered_input.source), Const(f"#{path}.{position}")
        sources.append(call(TaggedSource, source, mark) if lowered_input.steps else source)
        steps += lowered_input.own_steps
        if lowered_input.steps:
            unmark = Set(METADATA, call(without_key, Slot(METADATA), mark))
            steps += only_where(
                component, call(dict.__contains__, Slot(METADATA), mark), (unmark, *lowered_input.steps)
            )
    pipes = tuple(pipe for lowered_input in lowered_inputs for pipe in lowered_input.pipes)
    return LoweredInput(call(combine, *sources * copies) if sources else NULL, own_steps=steps, pipes=pipes)


def without_key(metadata: dict[str, Any], key: str) -> dict[str, Any]:
    return {name: value for name, value in metadata.items() if name != key}


@INPUTS("broker", simulated=[Usage("broker: {inputs: [<input>]}")])
class BrokerInput(Settings, frozen=True, kw_only=True):
    """Reads several inputs at once."""

    inputs: Inputs
    copies: Annotated[int, Doc("How many of each to open."), Range(1)] = 1
    batching: Batching = BatchSettings()

    def lower(self, component: Component) -> LoweredInput:
        from fanfold.connectors.combining import read_together

        return _combined(read_together, self.inputs, component, self.copies)


@INPUTS("sequence", simulated=[Usage("sequence: {inputs: [file: {paths: [<lines>]}]}")])
class SequenceInput(Settings, frozen=True, kw_only=True):
    """Reads several inputs, one after another."""

    inputs: Inputs
    sharded_join: Unsupported = None

    def lower(self, component: Component) -> LoweredInput:
        from fanfold.connectors.combining import SequentialSource

        return _combined(SequentialSource, self.inputs, replace(component, needs_end=True))


@INPUTS(
    "batched",
    kept=True,
    simulated=[Usage("batched: {child: {file: {paths: [<lines>]}}, policy: {count: <2|3>}}")],
)
class Batched(Settings, frozen=True, kw_only=True):
    """Gathers the messages of another input into batches."""

    child: Annotated[InputField, Doc("The input.")]
    policy: Batching = BatchSettings()

    def lower(self, component: Component) -> LoweredInput:
        child = lower_input(self.child, component, f"{component.path}.batched.child")
        return child.followed_by(batched(self.policy, component, "policy"))


@INPUTS("resource", takes=str, kept=True, simulated=[Usage("resource: <input label>")])
def resource(label: str, component: Component) -> LoweredInput:
    """Reads the input with that label in `input_resources`."""
    return _lower(component.resource(INPUTS, label, beside=("processors",)))


@BUFFERS("none", simulated=[Usage("none: {}")])
class NoBuffer(Settings, frozen=True, kw_only=True):
    """The input is acknowledged only when its messages are committed."""

    def lower(self, component: Component) -> LoweredInput:
        return LoweredInput()


class BufferPolicy(BatchSettings, frozen=True, kw_only=True):
    enabled: Annotated[bool, Doc("Whether to gather messages into batches.")] = False


@BUFFERS("memory", simulated=[Usage("memory: {}")])
class MemoryBuffer(Settings, frozen=True, kw_only=True):
    """Answers an HTTP caller once the request is in the journal. With `--no-journal`, a crash loses it."""

    limit: Annotated[int, Doc("The most bytes to hold."), Range(1)] = 524_288_000
    batch_policy: Annotated[BufferPolicy, Doc("How messages are gathered into batches.")] = BufferPolicy()

    def lower(self, component: Component) -> LoweredInput:
        from fanfold.connectors.combining import BufferedSource

        if component.flow.arrival == "requests":
            component.flow.arrival = "endless"
        name = Const(component.in_stream("buffer"))
        buffer = LoweredInput(wraps=(lambda source: call(BufferedSource, source, Const(self.limit), name),))
        policy = self.batch_policy
        return buffer.followed_by(batched(policy, component, "batch_policy")) if policy.enabled else buffer

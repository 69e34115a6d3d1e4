"""Lowers several pipelines to one plan. Each that has an input of its own is an entry, with all that it writes to."""

from __future__ import annotations

from functools import partial

from msgspec.structs import replace

from fanfold.base.diagnostics import flow_error, read_all
from fanfold.base.spans import SourceText
from fanfold.connectors.combining import AmongServices
from fanfold.dialects.options import LoadOptions
from fanfold.dialects.pipeline import open_config, whole_plan
from fanfold.dialects.pipeline.assembly import assembled
from fanfold.dialects.pipeline.component import Component
from fanfold.dialects.pipeline.entries import LoweredEntry, entry_input, entry_output, lower_entry
from fanfold.dialects.pipeline.inputs import LoweredInput
from fanfold.dialects.pipeline.outputs import LoweredOutput, as_sink, in_batches
from fanfold.dialects.pipeline.processors import lower_processors
from fanfold.dialects.pipeline.stream_files import Stream, check_settings, read_streams
from fanfold.dialects.variables import Variables
from fanfold.plan.build import NULL, call
from fanfold.plan.flow import Plan


def lower(source: SourceText, options: LoadOptions) -> Plan:
    """The source is the root config."""
    variables = Variables(source, options.environment)
    written = assembled(variables, options)
    streams = read_streams(written, variables, options)
    config, top = open_config(written, variables, options)
    return whole_plan(config, top, _Streams(streams, top).lower)


class _Streams:
    def __init__(self, streams: list[Stream], top: Component) -> None:
        self._streams, self._top, self._flow = streams, top, top.flow
        self._lowered: set[str] = set()

    def lower(self) -> list[LoweredEntry]:
        self._flow.pipe_readers = {}
        inputs = read_all(self._survey, self._streams)
        starting = [stream for stream, found in zip(self._streams, inputs, strict=True) if found.source is not NULL]
        entries = read_all(self._entry, starting)
        read_all(self._check_unreached, [stream for stream in self._streams if stream.id not in self._lowered])
        if not entries:
            raise flow_error("every stream reads from `inproc`, so no message would ever come", None)
        return list(map(_among_services, entries)) if self._flow.is_service else entries

    def _begin(self, stream: Stream, writer: Component) -> Component:
        """Gives the top of a stream. What an output round its writer has decided holds for it too."""
        inside = {"span": stream.config.span(), "path": "", "name": "", "label": "", "resources": ()}
        inside |= {"metrics_mappings": (), "template_depth": 0}
        top = replace(writer, streams=(*writer.streams, stream.id), **inside)
        self._flow.bloblang.number_afresh(top.in_stream(""))  # Each copy of a stream has the same counters.
        return top

    def _survey(self, stream: Stream) -> LoweredInput:
        """Notes the names that it reads."""
        check_settings(stream, self._top)
        with self._flow.only_checking():
            lowered_input = entry_input(stream.config, self._begin(stream, self._top), 0)
        assert self._flow.pipe_readers is not None
        for position, pipe in enumerate(lowered_input.pipes):
            self._flow.pipe_readers.setdefault(pipe.name, []).append(partial(self._reader, stream, position))
        return lowered_input

    def _entry(self, stream: Stream) -> LoweredEntry:
        self._lowered.add(stream.id)
        flow = self._flow
        flow.arrival, flow.error_readers, flow.cursor_caches = "finite", 0, {}
        return lower_entry(stream.config, self._begin(stream, self._top))

    def _check_unreached(self, stream: Stream) -> None:
        self._flow.warn(f"nothing is written to the stream `{stream.id}`", stream.config.span("input"))
        with self._flow.only_checking():
            self._reader(stream, 0, self._top, False)

    def _reader(self, stream: Stream, position: int, writer: Component, is_one_of_several: bool) -> LoweredOutput:
        """Lowers a stream as the output that one of its `inproc` inputs stands for."""
        if stream.id in writer.streams:
            circle = " -> ".join((*writer.streams[writer.streams.index(stream.id) :], stream.id))
            raise flow_error(f"the streams form a circle: {circle}", writer.span, "repeat steps with `while`")
        flow, top = self._flow, self._begin(stream, writer)
        arrival, readers, start = flow.arrival, flow.error_readers, len(flow.outline)
        steps = lower_processors(stream.config.pipeline.processors, top, "pipeline.processors")
        stages = entry_input(stream.config, top, start).pipes[position].stages
        gathers = any(stage.gathering for stage in stages)
        flow.arrival = "endless" if gathers and arrival == "requests" else arrival  # Other inputs are another entry's.
        if stream.id in self._lowered and gathers:
            message = "this buffer can gather the messages of only one stream"
            raise flow_error(message, stream.config.span("buffer"), "join their inputs with a `broker`")
        self._lowered.add(stream.id)
        is_batched = any(stage.batching for stage in stages)
        top = replace(top, is_nested=not writer.is_whole_output or is_one_of_several or is_batched)
        output = entry_output(stream.config, top)
        rest = LoweredOutput(output.sink, output.wraps, onward=(*steps, *output.steps, *(output.onward or ())))
        for stage in reversed(stages):
            rest = replace(rest, onward=(*stage.steps, *filter(None, [stage.gathering]), *(rest.onward or ())))
            if stage.batching is not None:
                flow.output_reads_errors = flow.error_readers > readers
                batching = in_batches(flow.unique_name(top.in_stream("batching")), stage.batching)
                rest = LoweredOutput(as_sink(rest, top, readers), (batching,), onward=())
        return rest


def _among_services(lowered: LoweredEntry) -> LoweredEntry:
    assert lowered.entry.source is not None
    return replace(lowered, entry=replace(lowered.entry, source=call(AmongServices, lowered.entry.source)))

"""Runs a flow up to its first few calls and writes, which are shown and not made.

A source or a sink is used only if it is known to leave the world as it is, so a new connector is safe by default.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from fanfold.base.errors import Abort, UsageError
from fanfold.base.sources import read_source
from fanfold.connectors import files, routing
from fanfold.connectors.calling import CallingSink
from fanfold.connectors.files.encodings import UNWRITABLE, unwritable
from fanfold.connectors.generate import GeneratedSource, TimerSource
from fanfold.connectors.http.client import send
from fanfold.connectors.iterables import CollectionSource, IteratorSource
from fanfold.connectors.schedules import ScheduleSource
from fanfold.connectors.scripts import ScriptRequest
from fanfold.dialects.python.calls import Arguments
from fanfold.formats.json import BodyFormat, shown_json
from fanfold.formats.python_values import as_shown
from fanfold.jobs.job import Job
from fanfold.jobs.manifest import Environment
from fanfold.jobs.preparing import check_files, log_warnings, prepare
from fanfold.jobs.request import Request
from fanfold.jobs.summary import Summary
from fanfold.plan import nodes
from fanfold.plan.build import call
from fanfold.plan.flow import Entry, Plan
from fanfold.plan.nodes import Const, Expr, Lambda
from fanfold.plan.walk import rebuild
from fanfold.runtime.block import BlockResult
from fanfold.runtime.effects import Call
from fanfold.runtime.items import Batch
from fanfold.runtime.lineage import index_path
from fanfold.runtime.ports import Combined, Sink, Source
from fanfold.testing import FakeClock
from fanfold.testing.mocks import answer, appends_as_effects, leaves_process
from fanfold.tools.sent import Sent
from fanfold.tools.token_estimates import TokenEstimate, TokenEstimator, asks_models

SHOWN = 3
_HARMLESS_SOURCES = (
    files.FileSource,
    files.ValuesSource,
    CollectionSource,
    IteratorSource,
    GeneratedSource,
    TimerSource,
    Combined,
)
_HARMLESS_SINKS = (routing.Composite, routing.Discard, routing.Reject, CallingSink)
"""They only pass items on, or make their calls as effects."""


class DryRunResult(Struct, frozen=True):
    shown: list[tuple[str, Sent]]
    """Each with the name of its step."""
    guessed: bool
    """A call got an empty reply in place of its real one."""
    summary: Summary
    """Without the failures that such a reply may have caused."""
    scripts: list[str]
    """Each script that was not run, as its step and its place."""
    blocked: list[str]
    """The errors that ended items after such a script, before their next request could be shown."""
    tokens: TokenEstimate | None = None


class _SeenEnough(Abort):
    pass


def dry_run(request: Request) -> DryRunResult:
    source, environment, stage = read_source(request.flow), Environment(), _Stage()
    plan = stage.rehearsed(request.plan(source, environment), request.output)
    prepared = prepare(replace(request, output=None, watch=False), source, environment, plan)
    check_files(prepared)
    log_warnings(prepared)
    job = Job(prepared)
    stage.estimator = TokenEstimator(job) if asks_models(plan) else None
    job.connects_steps = False
    job.session.perform, job.session.clock = stage.perform, FakeClock()
    return stage.conclude(job.run())


class _Stage:
    def __init__(self) -> None:
        self._shown: list[tuple[str, Sent]] = []
        self._guessed: set[tuple[int, ...]] = set()
        """The records that got an empty reply."""
        self._scripts: dict[str, None] = {}
        self._scripted: set[tuple[int, ...]] = set()
        """The records for which a script was not run."""
        self.estimator: TokenEstimator | None = None
        """With one, the run goes on past the calls that are shown."""

    def rehearsed(self, plan: Plan, output: str | None) -> Plan:
        stand_in = partial(self._stand_in, plan.bodies)
        given = None if output is None else Const(stand_in(files.output_sink(output, plan.bodies)))

        def entry(entry: Entry) -> Entry:
            source, sink = entry.source and _through(_harmless, entry.source), entry.sink
            return replace(entry, source=source, sink=given or (sink and _through(stand_in, sink)))

        plan = appends_as_effects(plan)
        return replace(plan, entries=tuple(map(entry, plan.entries)))

    def show(self, step: str, request: Any) -> None:
        if len(self._shown) < SHOWN:
            self._shown.append((step, Sent.of(request)))
        if len(self._shown) == SHOWN and not (self.estimator and self.estimator.goes_on()):
            raise _SeenEnough

    async def perform(self, call: Call, request: Any) -> Any:
        site = call.site
        if not leaves_process(site.perform):
            return await site.perform(call, request)

        def mock(sent: Any) -> Any:
            if isinstance(request, Arguments):
                sent = Sent("CALL", site.name, {}, shown_json(as_shown(sent)))
            if not isinstance(sent, files.FileWrite):
                self._guessed.add(index_path(call.lineage)[:1])
            if isinstance(sent, ScriptRequest):
                self._scripts[f"`{site.name}` ({site.span})"] = None
                self._scripted.add(index_path(call.lineage)[:1])
            if self.estimator is not None:
                self.estimator.count(sent)
            self.show(site.name, sent)
            return {} if site.perform is send else None

        return await answer(call, request, site.name, mock)

    def conclude(self, summary: Summary) -> DryRunResult:
        causes = [
            cause
            for cause in summary.causes
            if any(index_path(sample.lineage)[:1] not in self._guessed for sample in cause.samples)
        ]
        reason = None if isinstance(summary.reason, _SeenEnough) else summary.reason
        status: Any = "failed" if reason else "finished_with_failures" if causes else "succeeded"
        samples = (cause.samples[0] for cause in summary.causes if cause.samples and cause not in causes)
        blocked = [f"{error.span}: {error}" for error in samples if index_path(error.lineage)[:1] in self._scripted]
        summary = replace(summary, status=status, causes=causes, reason=reason)
        tokens = self.estimator.estimate if self.estimator else None
        return DryRunResult(self._shown, bool(self._guessed), summary, [*self._scripts], blocked, tokens)

    def _stand_in(self, bodies: BodyFormat, value: object) -> object:
        changes_things = isinstance(value, Sink) and not isinstance(value, (*_HARMLESS_SINKS, _ShownSink))
        return _ShownSink(value, bodies, self.show) if changes_things and isinstance(value, Sink) else value


def _through(function: Callable[[Any], Any], node: Any) -> Expr:
    """The expression, with the result of each call in it passed through the function."""
    if isinstance(node, Lambda):
        return node
    inner: Expr = rebuild(node, partial(_through, function))
    return call(function, inner) if isinstance(node, nodes.Call) else inner


def _harmless(value: object) -> object:
    if isinstance(value, ScheduleSource):  # Each schedule fires once, without the wait.
        return files.ValuesSource([record.body for record in value.records])
    if isinstance(value, files.FileSource):
        value.deletes = False
    if isinstance(value, Source) and not isinstance(value, _HARMLESS_SOURCES):
        raise UsageError(
            "a dry run cannot use this flow's own input, which would call, answer or acknowledge something; "
            "give it a sample with --input FILE or --data JSON"
        )
    return value


class _ShownSink(Sink):
    def __init__(self, sink: Sink, bodies: BodyFormat, show: Callable[[str, Any], None]) -> None:
        self._sink, self._bodies, self._show = sink, bodies, show
        self.takes_failed = sink.takes_failed

    def files(self) -> Sequence[str]:
        return self._sink.files()

    async def write(self, block: BlockResult, batches: list[Batch]) -> Batch:
        refused = []
        for batch in batches:
            for index, item in enumerate(batch):
                try:
                    self._show("output", self._sink.request_for(batch, index) or self._write_of(item.body))
                except UNWRITABLE as error:
                    refused.append(replace(item, error=unwritable(error)))
        return refused

    def _write_of(self, body: Any) -> object:
        content = self._bodies.encode(body)
        if isinstance(self._sink, files.FileSink):
            return files.FileWrite(self._sink.path, content)
        return Sent("REPLY" if isinstance(self._sink, routing.Respond) else "WRITE", "", {}, content)

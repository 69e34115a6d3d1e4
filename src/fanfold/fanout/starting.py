"""Runs a Python flow for its `run` and `arun`, under a name by which the journal can find it again."""

from __future__ import annotations

import asyncio
import os
import sys
from collections.abc import Coroutine, Mapping
from types import ModuleType
from typing import Any, TypedDict
from zlib import crc32

from msgspec import ValidationError, convert
from msgspec.structs import replace

from fanfold.base.errors import UsageError
from fanfold.base.sources import NO_FILE, peek_source
from fanfold.connectors.python_policy import require_number
from fanfold.dialects.python import ports_of, scripts
from fanfold.dialects.python.definition import Defined, Definition, Port, flows_in, users_frame
from fanfold.dialects.python.lowering import lower_definition
from fanfold.dialects.python.ports import Paths, input_port, options_for, output_port
from fanfold.fanout.driving import in_background, unrecorded_job
from fanfold.jobs import starting
from fanfold.jobs.job import Job
from fanfold.jobs.reporting import conclusion, described_causes
from fanfold.jobs.request import Request
from fanfold.jobs.summary import Summary
from fanfold.runtime.clock import Clock, is_loop_running
from fanfold.runtime.log import log
from fanfold.runtime.ordered import Channel
from fanfold.runtime.session import RunOptions
from fanfold.scaling import cores, temporal
from fanfold.scaling.temporal.cluster import Cluster


class StartOptions(TypedDict, total=False):
    input: Any
    output: str | os.PathLike[str] | None
    resume: bool
    workers: int | None
    temporal: str | Cluster | None
    mocks: Mapping[str, Any] | None
    clock: Clock | None
    journal: bool
    watch: bool
    concurrency: int | None
    rate: float | None
    max_failures: int | None
    breaker: bool
    token_budget: int | None


_NUMBERS = (
    ("concurrency", int, True),
    ("rate", float, True),
    ("max_failures", int, False),
    ("token_budget", int, False),
)
"""The options that are numbers, each with its type and whether it must be above 0."""


def run(flow: Defined, options: StartOptions) -> Summary:
    start = _Start(flow, options)
    job = start.job(on_loop=is_loop_running())
    # A flow that only computes stays in the caller's thread, where Ctrl-C reaches the function that is at work.
    waits = is_loop_running() or any(pipeline.needs_loop for pipeline in job.prepared.pipelines)
    if not waits or start.cluster is not None:
        return start.concluded(_run_here(job))

    async def summarise(channel: Channel[Summary]) -> None:
        channel.append(await job.arun())

    ended: list[Summary] = []
    try:
        ended.extend(in_background(job, lambda: Channel(summarise, 1)))
    except Exception:
        if not ended:  # Otherwise the input raised it, which the summary says.
            raise
    return start.concluded(ended[0])


def _run_here(job: Job) -> Summary:
    """A job with an event loop of its own cannot run in a thread where another is running, as in a notebook."""
    if not is_loop_running():
        return job.run()
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(1) as thread:
        try:
            return thread.submit(job.run).result()
        except KeyboardInterrupt:
            job.stop()
            raise


def arun(flow: Defined, options: StartOptions) -> Coroutine[Any, Any, Summary]:
    start = _Start(flow, options)  # The caller's frame is gone once a task runs the coroutine.

    async def running() -> Summary:
        job = start.job(on_loop=True) if start.cluster is None else await asyncio.to_thread(start.job, on_loop=True)
        return start.concluded(await job.arun())

    return running()


class _Start:
    def __init__(self, flow: Defined, options: StartOptions) -> None:
        if unknown := options.keys() - StartOptions.__annotations__.keys():
            raise TypeError(f"`run` has no option `{min(unknown)}`")
        namespace = users_frame().f_globals
        scripts.stop_if_loading(flow, namespace)
        self._options, self.cluster = options, _cluster(options.get("temporal"))
        given: dict[str, Any] = {name: value for name, value in options.items() if name in RunOptions.__struct_fields__}
        self._run_options = _checked(given)
        self._definition = definition = _with_ports(flow.definition, options.get("input"), options.get("output"))
        self._is_mocked = options.get("mocks") is not None or options.get("clock") is not None
        self._module, file, name = _home_of(flow, namespace)
        inputs = _paths(definition.input) if options.get("input") is not None else ()
        output = next(iter(_paths(definition.output)), None) if options.get("output") is not None else None
        if name is None or (options.get("output") is not None and output is None):
            name = scripts.UNNAMED + _signature(definition)
        self._key = f"{os.path.abspath(file)}:{name}"
        path = file if name == scripts.DEFAULT_NAME else f"{file}:{name}"
        self._request = Request(
            flow=path, input=inputs, output=output, watch=bool(options.get("watch")), options=self._run_options
        )
        self._is_reachable = not name.startswith(scripts.UNNAMED)

    def job(self, *, on_loop: bool) -> Job:
        options = self._options
        if self._is_mocked and (options.get("resume") or options.get("journal") or self.cluster):
            raise UsageError(
                "a run with `mocks` or `clock` is not on record; leave out `journal`, `resume` and `temporal`"
            )
        if self._is_mocked and self._request.watch:
            raise UsageError("a run with `mocks` or `clock` reads its input once; leave out `watch`")
        if self._is_mocked:
            plan = lower_definition(self._definition)
            job = unrecorded_job(Job, plan, self._run_options, options.get("mocks"), options.get("clock"))
        else:
            self._live = scripts.LiveFlow(self._definition, peek_source(self._request.flow).text, self._module)
            with scripts.starting(self._live):
                job = self._recorded_job()
        if on_loop:
            job.require_loop()
        if self.cluster is None:
            cores.spread(job, options.get("workers"))
        return job

    def _recorded_job(self) -> Job:
        request, journal = self._request, self._options.get("journal", True)
        if self._options.get("resume") and not journal:
            raise UsageError("`resume` needs the journal; leave out `journal=False`")
        if self._options.get("resume") and not request.watch and (unfinished := starting.unfinished_run(request)):
            from fanfold.journal.folder import id_of
            from fanfold.runs import resumed

            job = resumed(id_of(unfinished), None)
            if (budget := self._run_options.token_budget) is not None:
                job.set_token_budget(budget)
        elif self.cluster is None:
            job = starting.start(request, journal=journal)
        elif self._is_reachable:
            job = temporal.start(request, self.cluster, journal=journal)
        else:
            raise UsageError("Temporal's workers load a flow from its file, so assign it to a global of a script")
        if journal:
            scripts.LIVE[self._key] = self._live
        return job

    def concluded(self, summary: Summary) -> Summary:
        """A script that ignores the summary must still not fail in silence."""
        if summary.status == "succeeded":
            scripts.LIVE.pop(self._key, None)
            return summary
        reason = [str(summary.reason)] if summary.status == "failed" and summary.reason else []
        lines = conclusion(summary if self._is_reachable else replace(summary, run=None))
        log("warning", "\n".join([*described_causes(summary), *reason, *lines]))
        return summary


def _checked(given: dict[str, Any]) -> RunOptions:
    """The journal stores them, and could not read back one of the wrong type."""
    for name, kind, positive in _NUMBERS:
        if (number := given.get(name)) is not None:
            require_number(name, number, kind, positive=positive)
    try:
        return convert(given, RunOptions)
    except ValidationError as error:
        raise TypeError(f"an option of `run` has the wrong type: {error}") from None


def _cluster(given: str | Cluster | None) -> Cluster | None:
    """An address goes with the variables that `--temporal` reads."""
    if not isinstance(given, str):
        return given
    variables = {"namespace": "TEMPORAL_NAMESPACE", "task_queue": "TEMPORAL_TASK_QUEUE", "store": "FANFOLD_STORE"}
    variables["api_key"] = temporal.cluster.API_KEY_VARIABLE
    fields: dict[str, Any] = {field: os.environ[name] for field, name in variables.items() if name in os.environ}
    return Cluster(address=given, **fields)


def _with_ports(definition: Definition, source: Any, target: Any) -> Definition:
    if source is not None:
        definition = replace(definition, input=_in_place_of(definition.input, input_port(source, (), {})))
    return definition if target is None else replace(definition, output=output_port(target, {}))


def _in_place_of(own: Port, given: Port) -> Port:
    return replace(given, options=options_for(given.target, own)) if isinstance(given.target, Paths) else given


def _paths(port: Any) -> tuple[str, ...]:
    return tuple(port.target) if isinstance(port.target, Paths) else ()


def _home_of(flow: Defined, namespace: dict[str, Any]) -> tuple[ModuleType | None, str, str | None]:
    """Gives the module in which the flow is a global, its file and that name, or else the caller's and no name.

    The module that built the flow comes first, since loading that does the least.
    """
    built_in = (flow.definition.output or next(reversed(flow.definition.steps), flow.definition.input)).place.module
    homes = [module for name in (built_in, namespace.get("__name__", "")) if _has_file(module := sys.modules.get(name))]
    for module in homes:
        names = [name for name, value in flows_in(vars(module)) if value is flow]
        if names:
            return module, _file_of(module), scripts.DEFAULT_NAME if scripts.DEFAULT_NAME in names else names[0]
    return (homes[-1], _file_of(homes[-1]), None) if homes else (None, NO_FILE, None)


def _has_file(module: ModuleType | None) -> bool:
    file = getattr(module, "__file__", None)
    return isinstance(file, str) and file.endswith(".py") and os.path.isfile(file)


def _file_of(module: Any) -> str:
    return os.path.abspath(str(module.__file__)).removeprefix(os.getcwd() + os.sep)


def _signature(definition: Definition) -> str:
    """Tells a flow that has no name from the others of its file."""
    described = repr([ports_of(definition), *((step.kind, step.name) for step in definition.steps)])
    return f"{crc32(described.encode(errors='replace')):08x}"

"""Runs a flow on several cores, with the results, the journal and the messages of one process.

The run begins in one process, as any does. At the start of a block it forks, and hands out ranges of the bytes ahead,
each cut where a record or an element probably starts. A worker reads its range with the same scanner and the same
compiled code, and says where it really ended. A range counts only if it starts there. After a wrong guess, or
anything that a worker cannot finish, the first process reads on from the last committed block, as a resume would.
"""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from msgspec.structs import replace

from fanfold.base import limits
from fanfold.base.traits import traits_of
from fanfold.compiler.program import CompiledEntry
from fanfold.compiler.suspension import Suspension
from fanfold.connectors.files import FileSink, FileSource
from fanfold.journal.state import PYTHON
from fanfold.plan.flow import Plan
from fanfold.plan.nodes import Call, Const, Node
from fanfold.plan.walk import walk
from fanfold.runtime.log import log
from fanfold.runtime.ports import Sink, Source
from fanfold.scaling.cores.pace import usable_cores, workers_by_default

if TYPE_CHECKING:
    from fanfold.jobs.job import Job
    from fanfold.jobs.preparing import PreparedJob

__all__ = ["calls_users_code", "is_small", "obstacle", "spread", "spreads_functions", "spreads_steps"]

_SMALL_INPUT_BYTES = 4 * limits.MIB
"""Its few blocks divide badly if each is slow, and take little time if not."""


def spread(job: Job, workers: int | None) -> None:
    """Lets the job fork that many workers; with None, as many as pay off."""
    if workers is not None and (type(workers) is not int or workers < 1):
        raise ValueError(f"`workers` must be a whole number above 0, not {workers!r}")
    if workers == 1:
        return
    prepared = job.prepared
    reason = obstacle(prepared) or ("it runs on the caller's event loop" if job.needs_loop else None)
    is_undivided = reason is not None or (calls_users_code(prepared.plan) and is_small(prepared.sources[0]))
    has_steps = spreads_steps(prepared) and (workers or usable_cores() > 1)
    if has_steps or (spreads_functions(prepared) and is_undivided):
        _spread_functions(job, workers or workers_by_default())
    elif reason is None and (workers or usable_cores() > 1):
        _spread_input(job, workers)
    elif reason is not None and workers is not None:
        log("info", f"running in one process: {reason}")


def _spread_input(job: Job, workers: int | None) -> None:
    from fanfold.scaling.cores.sharing import Setting
    from fanfold.scaling.cores.source import ParallelSource

    (pipeline,) = job.pipelines
    assert isinstance(pipeline.source, FileSource) and isinstance(pipeline.sink, FileSink | None)
    setting = Setting(workers, job.prepared.plan.bodies, pipeline.sink)
    job.pipelines = [replace(pipeline, source=ParallelSource(pipeline.source, setting))]


def _spread_functions(job: Job, workers: int) -> None:
    from fanfold.scaling.cores.functions import OffloadingProgram

    (pipeline,) = job.pipelines
    assert isinstance(pipeline.program, CompiledEntry)
    job.require_loop()
    steps_too = spreads_steps(job.prepared)
    program = OffloadingProgram(pipeline.program, job.prepared.plan, job.session, workers, steps_too=steps_too)
    job.pipelines = [replace(pipeline, program=program)]


def is_small(source: Source) -> bool:
    """A document that streams is divided by its bytes."""
    sizes = [os.path.getsize(path) for path in source.files()]
    return sum(sizes) < _SMALL_INPUT_BYTES and max(sizes, default=0) < limits.STREAMED_BYTES


def spreads_functions(prepared: PreparedJob) -> bool:
    """Whether workers can be given the calls of the user's slow functions, whatever the input and the output are."""
    if _obstacle_to_forking(prepared) or prepared.sources[0].wants_results:
        return False
    return isinstance(prepared.pipelines[0].program, CompiledEntry) and calls_users_code(prepared.plan)


def spreads_steps(prepared: PreparedJob) -> bool:
    """Whether workers can be given the slow steps between the calls of a run that has an end."""
    if _obstacle_to_forking(prepared) or prepared.sources[0].wants_results or prepared.sources[0].endless:
        return False
    program = prepared.pipelines[0].program
    return isinstance(program, CompiledEntry) and program.needs_loop and prepared.plan.dialect != PYTHON


def calls_users_code(plan: Plan) -> bool:
    nodes = Suspension(plan.routines).reached(step for entry in plan.entries for step in entry.steps)
    return any(isinstance(node, Call) and traits_of(node.function).foreign for node in nodes)


def obstacle(prepared: PreparedJob) -> str | None:
    """Why the input is not divided among workers, in a user's words."""
    if reason := _obstacle_to_forking(prepared):
        return reason
    (pipeline,) = prepared.pipelines
    if pipeline.program.needs_loop:
        return "the flow makes calls or waits, which overlap in one process under its caps and rates"
    return _in_source(pipeline.source) or _in_sink(pipeline.sink)


def _obstacle_to_forking(prepared: PreparedJob) -> str | None:
    if len(prepared.pipelines) != 1:
        return "the flow has several inputs"
    if prepared.shared:
        return "the flow keeps state from one item to the next (a cache, a counter or deduplication)"
    if stateful := next(filter(_is_stateful, walk([*prepared.plan.entries, *prepared.plan.routines])), None):
        place = f" at {stateful.span}" if isinstance(stateful, Call) and stateful.span else ""
        return f"the function{place} keeps state from one item to the next"
    return None if hasattr(os, "fork") else "this system cannot fork"


def _is_stateful(node: Node) -> bool:
    function = node.function if isinstance(node, Call) else node.value if isinstance(node, Const) else None
    return callable(function) and traits_of(function).stateful


def _in_source(source: Source) -> str | None:
    if not isinstance(source, FileSource):
        return "its input is not read straight from files"
    if source.objects():
        return "its input is in an object store"
    if source.deletes:
        return "its input files are deleted as they are finished"
    return None if source.resumable else "its input is a pipe or a URL, which cannot be read in ranges"


def _in_sink(sink: Sink | None) -> str | None:
    if sink is None:
        return None
    if not isinstance(sink, FileSink):
        return "its output is not written straight to one file or to standard output"
    return None if sink.only_appends else "its output is a table, or a file that each result replaces"

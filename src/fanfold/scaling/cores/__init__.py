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

from fanfold.base.traits import traits_of
from fanfold.connectors.files import FileSink, FileSource
from fanfold.plan.nodes import Call, Const, Node
from fanfold.plan.walk import walk
from fanfold.runtime.log import log
from fanfold.runtime.ports import Sink, Source
from fanfold.scaling.cores.pace import usable_cores

if TYPE_CHECKING:
    from fanfold.jobs.job import Job
    from fanfold.jobs.preparing import PreparedJob

__all__ = ["obstacle", "spread"]


def spread(job: Job, workers: int | None) -> None:
    """Lets the job fork that many workers; with None, as many as pay off."""
    if workers is None and usable_cores() == 1:
        return
    if (reason := obstacle(job.prepared)) is None:
        from fanfold.scaling.cores.sharing import Setting
        from fanfold.scaling.cores.source import ParallelSource

        (pipeline,) = job.pipelines
        assert isinstance(pipeline.source, FileSource) and isinstance(pipeline.sink, FileSink | None)
        setting = Setting(workers, job.prepared.plan.bodies, pipeline.sink)
        job.pipelines = [replace(pipeline, source=ParallelSource(pipeline.source, setting))]
    elif workers is not None:
        log("info", f"running in one process: {reason}")


def obstacle(prepared: PreparedJob) -> str | None:
    """Why the run stays in one process, in a user's words."""
    if len(prepared.pipelines) != 1:
        return "the flow has several inputs"
    (pipeline,) = prepared.pipelines
    if prepared.shared:
        return "the flow keeps state from one item to the next (a cache, a counter or deduplication)"
    if pipeline.program.needs_loop:
        return "the flow makes calls or waits, which overlap in one process under its caps and rates"
    if any(map(_is_foreign, walk([*prepared.plan.entries, *prepared.plan.routines]))):
        return "the flow calls a plug-in function, which might keep state"
    if not hasattr(os, "fork"):
        return "this system cannot fork"
    return _in_source(pipeline.source) or _in_sink(pipeline.sink)


def _is_foreign(node: Node) -> bool:
    function = node.function if isinstance(node, Call) else node.value if isinstance(node, Const) else None
    return callable(function) and traits_of(function).foreign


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

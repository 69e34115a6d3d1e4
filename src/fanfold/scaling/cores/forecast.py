"""Says how a job will use the cores. It scans the start of the input, since only the scanner knows if that divides."""

from __future__ import annotations

import os
from contextlib import suppress
from typing import Any

from fanfold.base import limits
from fanfold.base.errors import Abort
from fanfold.compiler.program import CompiledEntry
from fanfold.connectors.files import FileSource
from fanfold.connectors.files.documents import StreamedArray
from fanfold.jobs.preparing import PreparedJob
from fanfold.runtime.clock import run_without_loop
from fanfold.runtime.log import send_logs_to
from fanfold.runtime.ports import Records
from fanfold.runtime.streaming import StreamedPaths
from fanfold.scaling.cores import is_small, obstacle, spreads_functions, spreads_steps
from fanfold.scaling.cores.computations import Computations

_RECORDS_SCANNED = 100_000
_DIVIDED = "divided among the cores"


def forecast(prepared: PreparedJob, *, knows_input: bool) -> str:
    """Unless it `knows_input`, the job's input stands for any file. Raises UsageError if that cannot be read."""
    slow = ["functions"] * spreads_functions(prepared) + ["steps"] * _has_computations(prepared)
    reason = obstacle(prepared)
    if reason is None and not knows_input:
        return f"a large input is {_DIVIDED}" + ", as are the calls of slow functions" * bool(slow)
    if reason is None and slow and is_small(prepared.sources[0]):
        reason = "its input is small"
    if reason is None:
        return _of_input(prepared)
    if slow:
        return f"slow {' and '.join(slow)} run on all the cores, and the rest in one process, since {reason}"
    return f"one, since {reason}"


def _has_computations(prepared: PreparedJob) -> bool:
    if not spreads_steps(prepared):
        return False
    program, found = prepared.pipelines[0].program, list[object]()
    assert isinstance(program, CompiledEntry)

    def note(computation: object) -> tuple[()]:
        found.append(computation)
        return ()

    Computations(program.entry.steps, program.compiler.suspension, note)
    return bool(found)


def _of_input(prepared: PreparedJob) -> str:
    (pipeline,) = prepared.pipelines
    files = pipeline.source
    assert isinstance(files, FileSource)
    files.check_name()
    sizes = {path: os.path.getsize(path) for path in files.files()}
    if sum(sizes.values()) < limits.DIVIDED_BYTES:
        return f"one, since its input is small (under {limits.DIVIDED_BYTES // 1024} KiB)"
    probe = _Probe(pipeline.program.streamed_paths(delivers=pipeline.sink is not None))
    try:
        how = probe.parts_of(files.only(max(sizes, key=sizes.__getitem__)))
    except Abort as error:
        return f"not known, since the input cannot be read: {error}"
    if how is None and len(sizes) == 1:
        return f"one, since {probe.obstacle}"
    return f"{how or 'whole files'} are {_DIVIDED}, if 0.1 s or more of work is left after the first blocks"


class _Enough(BaseException):
    pass


class _Probe:
    """Stands in for the driver and its session, and sees whether the scanner gives places to start again at."""

    stopping = False

    def __init__(self, paths: StreamedPaths) -> None:
        self.streamed_paths, self.session = paths, self
        self.obstacle = "its input is one record, or in a format that is read only from its start"
        self._parts: str | None = None
        self._records = 0

    def parts_of(self, file: FileSource) -> str | None:
        feed: Any = self
        file.divider = lambda source, scan, _: scan(source)
        earlier = send_logs_to(lambda *_: None)
        try:
            with suppress(_Enough):
                run_without_loop(file.run(feed, None))
        finally:
            send_logs_to(earlier)
        return self._parts

    async def push(self, records: Records) -> None:
        if records.lazy and any(map(_can_be_cut, records.bodies)):
            self._parts = "the elements of its huge array"
        elif records.lazy:
            self.obstacle = "its input is one huge document that is compressed, not in UTF-8, or not split at an array"
        elif self._records and records.cursor is not None:
            self._parts = "ranges of its records"
        self._records += len(records.bodies)
        if self._parts or records.lazy or self._records > _RECORDS_SCANNED:
            raise _Enough


def _can_be_cut(value: object) -> bool:
    if type(value) is dict:
        return any(map(_can_be_cut, value.values()))
    return isinstance(value, StreamedArray) and value.source.size is not None

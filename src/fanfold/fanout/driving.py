"""Sets up the job of a Python flow for the library, and drives it from a caller who blocks."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterable, Mapping
from typing import Any, TypeVar

from fanfold.background import iterate
from fanfold.base import limits
from fanfold.base.sources import NO_FILE
from fanfold.base.spans import SourceText
from fanfold.connectors.iterables import IteratorSource
from fanfold.jobs.job import Job
from fanfold.jobs.manifest import Environment
from fanfold.jobs.preparing import PreparedJob, check_files, prepare
from fanfold.jobs.request import Request
from fanfold.plan.flow import Plan
from fanfold.runtime.clock import Clock
from fanfold.runtime.ordered import Channel, Chunks
from fanfold.runtime.ports import Combined, Source
from fanfold.runtime.session import RunOptions

T = TypeVar("T")
JobT = TypeVar("JobT", bound=Job)


def unrecorded_job(
    make: Callable[[PreparedJob], JobT],
    plan: Plan,
    options: RunOptions,
    mocks: Mapping[str, Any] | None,
    clock: Clock | None,
) -> JobT:
    prepared = prepare(Request(flow=NO_FILE, options=options), SourceText(NO_FILE, ""), Environment(), plan)
    check_files(prepared)
    job = make(prepared)
    job.session.clock = clock or job.session.clock
    if mocks is not None:
        from fanfold.testing.mocks import Mocks

        job.session.perform = Mocks(plan, mocks).perform
    return job


def in_background(job: Job, stream: Callable[[], Channel[T]]) -> Generator[T, None, None]:
    """Runs the stream on the background loop. An iterator that the job reads is still pulled in this thread."""
    source = _innermost(job.prepared.sources[0])
    if not (isinstance(source, IteratorSource) and isinstance(values := source.values, Iterable)):
        return iterate(lambda _: stream(), (), limits.CONCURRENCY)

    def with_pulled(chunks: Chunks) -> Channel[T]:
        source.values = chunks
        return stream()

    return iterate(with_pulled, values, job.session.options.pool_size)


def _innermost(source: Source) -> Source:
    return _innermost(source.sources[0]) if isinstance(source, Combined) else source

"""Gives the results of a Python flow to a loop of the user's, which sets the pace."""

from __future__ import annotations

import sys
from collections.abc import AsyncGenerator, Generator, Mapping
from functools import partial
from itertools import chain, count
from typing import Any, Generic, TypedDict, TypeVar

from fanfold.base.errors import Abort, ItemError
from fanfold.connectors.iterables import InputRaised
from fanfold.connectors.python_errors import without_our_frames
from fanfold.connectors.python_policy import Outcome
from fanfold.dialects.python.definition import Definition
from fanfold.dialects.python.gathering import failed_outcome
from fanfold.dialects.python.lowering import lower_definition
from fanfold.fanout.driving import in_background, unrecorded_job
from fanfold.jobs.job import Job
from fanfold.jobs.preparing import Pipeline, PreparedJob
from fanfold.results import Failure, RunError
from fanfold.runtime.block import BlockResult
from fanfold.runtime.clock import Clock
from fanfold.runtime.committer import Committer, Finished
from fanfold.runtime.items import Item
from fanfold.runtime.lineage import ELEMENT, SITE, Lineage, index_path, key_of, start_of
from fanfold.runtime.ordered import Channel, one_by_one
from fanfold.runtime.session import RunOptions, Session
from fanfold.scaling import cores

T = TypeVar("T")


class IterationOptions(TypedDict, total=False):
    workers: int | None
    mocks: Mapping[str, Any] | None
    clock: Clock | None


class Results(Generic[T]):
    """Runs the flow afresh each time that it is iterated, by `for` or by `async for`."""

    def __init__(self, definition: Definition, options: IterationOptions, *, as_outcomes: bool) -> None:
        if definition.output is not None:
            raise TypeError("this flow writes its results, so there are none to iterate; call `run()`")
        if unknown := options.keys() - IterationOptions.__annotations__.keys():
            raise TypeError(f"`outcomes` has no option `{min(unknown)}`")
        self._definition, self._options, self._as_outcomes = definition, options, as_outcomes

    def __iter__(self) -> Generator[T, None, None]:
        job = self._job()
        yield from in_background(job, job.results)

    def __aiter__(self) -> AsyncGenerator[T]:
        return one_by_one(self._job().results())

    def _job(self) -> _YieldingJob:
        make, options = partial(_YieldingJob, as_outcomes=self._as_outcomes), self._options
        unlimited = RunOptions(max_failures=sys.maxsize)
        job = unrecorded_job(
            make, lower_definition(self._definition), unlimited, options.get("mocks"), options.get("clock")
        )
        job.require_loop()
        cores.spread(job, options.get("workers"))
        return job


class _YieldingJob(Job):
    def __init__(self, prepared: PreparedJob, *, as_outcomes: bool) -> None:
        super().__init__(prepared)
        self._as_outcomes = as_outcomes

    def results(self) -> Channel[Any]:
        return Channel(self._produce, 2 * self.session.options.pool_size)

    async def _produce(self, channel: Channel[Any]) -> None:
        self._channel = channel
        reason = (await self.arun()).reason
        if isinstance(reason, _ResultLost):
            raise _run_error(reason.args[0])
        if isinstance(reason, InputRaised) and isinstance(reason.__cause__, Exception):
            raise without_our_frames(reason.__cause__)
        if reason is not None:
            raise RunError(Failure((), getattr(reason, "step", None), str(reason), "output")) from reason.__cause__

    def _committer(self, pipeline: Pipeline) -> Committer:
        return _YieldingCommitter(self._channel, self.session, as_outcomes=self._as_outcomes)


class _ResultLost(Abort):
    """Ends a run whose consumer has no place for an error, which is its argument."""


class _YieldingCommitter(Committer):
    def __init__(self, channel: Channel[Any], session: Session, *, as_outcomes: bool) -> None:
        super().__init__(None, session, keep_results=True)
        self._channel, self._as_outcomes, self._indexes = channel, as_outcomes, count()

    async def release(self, finished: Finished) -> None:
        await self._channel.wait_until(self._channel.has_room)
        ends = _ends_of(finished.block)
        if self._as_outcomes:
            self._channel.extend(map(_outcome_of, ends, self._indexes))
        else:
            lost = next((at for at, end in enumerate(ends) if type(end) is not Item), None)
            self._channel.extend([end.body for end in ends[:lost]])
            if lost is not None:
                raise _ResultLost(ends[lost])
        await super().release(finished)


def _outcome_of(end: Item | ItemError, index: int) -> Outcome[Any, Any]:
    item = _as_it_came(start_of(end.lineage))
    return failed_outcome(index, item, end) if isinstance(end, ItemError) else Outcome(index, item, end.body, None, 1)


def _ends_of(block: BlockResult) -> list[Any]:
    """Gives each result as an `Item` and, in its place, the first error of each result that was lost."""
    results: list[Item] = list(chain.from_iterable(block.delivered))
    lost: dict[str, ItemError] = {}
    for error in block.failures:
        if error.contained_by == "split":
            block.session.failure_log(error.step or "", "warning", f"skipped an item: {Failure.of(error)}")
        else:
            lost.setdefault(key_of(start_of(error.lineage)), error)
    return sorted([*results, *lost.values()], key=lambda end: index_path(end.lineage)) if lost else results


def _as_it_came(item: Lineage) -> Any:
    return [part.body for part in item[ELEMENT]] if item[SITE].kind == "merge" else item[ELEMENT]


def _run_error(error: ItemError) -> RunError:
    raised = RunError(Failure.of(error), list(map(Failure.of, error.siblings)))
    raised.__cause__ = error.raised and without_our_frames(error.raised)
    return raised

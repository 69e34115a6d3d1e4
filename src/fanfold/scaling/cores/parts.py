"""What a block led to, made ready in a worker so that its parent has only to write it and to store it."""

from __future__ import annotations

import pickle
from collections import Counter
from collections.abc import Sequence
from time import perf_counter_ns
from typing import Any

from msgspec import Struct

from fanfold.base.errors import ItemError
from fanfold.base.masked_values import masked
from fanfold.base.secrets import mask
from fanfold.connectors.files import Codec, FileSink
from fanfold.formats.json import KeyOrder
from fanfold.journal import codec
from fanfold.journal.detached import DetachedRecorder
from fanfold.journal.failures import FailureLog, Rows
from fanfold.runtime import metrics
from fanfold.runtime.block import BlockResult
from fanfold.runtime.committer import Committer, Finished
from fanfold.runtime.gather import Gather
from fanfold.runtime.lineage import INDEX, SITE, Site, ancestry, element_to_show
from fanfold.runtime.log import Severity, send_logs_to
from fanfold.runtime.ports import BodySink
from fanfold.runtime.session import Session
from fanfold.runtime.tally import SAMPLES, cause_of
from fanfold.scaling.cores.pool import Link, Parcel
from fanfold.scaling.cores.ranges import InputRange, Mark

_PARTS_IN_A_REPORT = 32


class Declined(BaseException):
    """The worker has met something that its parent must run."""


class Part(Struct):
    count: int = 0
    """Of records, or of elements."""
    cursor: Mark | None = None
    counts: list[int] = []
    made: dict[str, int] = {}
    logs: list[tuple[Severity, str, dict[str, Any]]] = []
    metrics: list[tuple[Any, ...]] = []
    appends: list[tuple[str, Codec, Parcel]] = []
    output: list[tuple[Parcel, dict[str, tuple[int, int]]]] = []
    """Each with where in it the results are that a retry may replace."""
    causes: list[tuple[str, ItemError | None]] = []
    """One for each failure."""
    failure_rows: Rows | None = None
    results: Gather | None = None
    """Of the items of a split that is still open."""

    @property
    def has_positions(self) -> bool:
        """Whether it holds positions or line numbers, and so is right only if its range's guesses were."""
        return bool(self.causes or self.failure_rows or self.results)

    def as_block(self, session: Session, entry: str) -> BlockResult:
        block = BlockResult(session, entry=entry)
        block.arrived, block.failed, block.dropped, block.pending, block.failed_records = self.counts
        block.made.update(self.made)
        block.failure_rows = self.failure_rows
        return block


class WorkerReport(Struct):
    parts: list[Part]
    reached: Mark | None = None
    """Where the range ended, in its last report."""
    declined: bool = False


class _Relayed(BodySink):
    """Encodes for one of the parent's sinks."""

    def __init__(self, sink: object, relay: Relay, *, is_output: bool) -> None:
        if not isinstance(sink, FileSink) or not sink.only_appends:
            raise Declined
        self.path, self._sink, self._relay, self._is_output = sink.path, sink, relay, is_output

    @property
    def key_order(self) -> KeyOrder | None:
        return self._sink.key_order

    def write_bodies(self, bodies: list[Any], name: str | None = None) -> Sequence[tuple[int, ItemError]]:
        began, (data, refused) = perf_counter_ns(), self._sink.encode(bodies)
        self._sink.note_written(began, len(bodies), refused)
        self._relay.keep(data, None if self._is_output else self._sink, None if refused else name)
        return refused

    def write_replaceable(self, body: Any, name: str) -> Sequence[tuple[int, ItemError]]:
        return self.write_bodies([body], name)


class Relay(Committer):
    """A worker's committer. Making one takes the session's recorder, logs and metrics away from the parent's own."""

    def __init__(self, sink: FileSink | None, session: Session, link: Link) -> None:
        self._journal: Any = session.recorder
        self._recorder = DetachedRecorder(self._journal.seed, keeps_failures=self._journal.keeps_failures)
        session.recorder, session.tally = self._recorder, None
        super().__init__(sink and _Relayed(sink, self, is_output=True), session)
        self._link, self.part = link, Part()
        self._parts: list[Part] = []
        self._failures: FailureLog | None = None
        self._first_id, self._overflowed = 0, False
        self._seen: Counter[str] = Counter()
        send_logs_to(lambda *said: self.part.logs.append(said))
        metrics.registry.take_changes()

    def begin_range(self, order: InputRange) -> None:
        self._first_id, self._failures, self.part = order.first_id, None, Part()
        self._seen.clear()

    def keep(self, data: bytes, appender: FileSink | None, name: str | None) -> None:
        parcel, output = self._link.wrap(data), self.part.output
        self._overflowed |= not isinstance(parcel, slice)
        if appender is not None:
            self.part.appends.append((appender.path, appender.encoding.codec, parcel))
            return
        start, named = 0, {}
        if output and isinstance(last := output[-1][0], slice) and isinstance(parcel, slice):
            start, named, parcel = last.stop - last.start, output.pop()[1], slice(last.start, parcel.stop)
        if name is not None:
            named[name] = start, start + len(data)
        output.append((parcel, named))

    async def release(self, finished: Finished) -> None:
        block = finished.block
        block.appends = {_Relayed(sink, self, is_output=False): lines for sink, lines in block.appends.items()}
        await super().release(finished)

    def commit(self, finished: Finished) -> None:
        block, part = finished.block, self.part
        part.counts = [block.succeeded, block.failed, block.dropped, block.pending, block.failed_records]
        part.made = dict(block.made)
        part.causes = [self._cause(error) for error in block.failures]
        if block.failed and self._journal.keeps_failures:
            self._failures = self._failures or self._journal.failure_log(self._first_id)
            part.failure_rows = self._failures.rows(block)
        notes = self._recorder.notes_of(block.entry, part.failure_rows.positions if part.failure_rows else ())
        if part.failure_rows is not None:
            part.failure_rows.calls = notes

    def _cause(self, error: ItemError) -> tuple[str, ItemError | None]:
        key = cause_of(error)
        self._seen[key] += 1
        return key, _sample(error) if self._seen[key] <= SAMPLES else None

    def end_part(self, count: int, cursor: Mark | None = None) -> None:
        self.part.count, self.part.cursor, self.part.metrics = count, cursor, metrics.registry.take_changes()
        self._parts.append(self.part)
        self.part = Part()
        if self._overflowed or len(self._parts) >= _PARTS_IN_A_REPORT:
            self.report()

    def report(self, reached: Mark | None = None, *, declined: bool = False) -> None:
        parts, self._parts, self._overflowed = self._parts, [], False
        self._link.send(self._link.wrap(pickle.dumps(WorkerReport(parts, reached, declined), pickle.HIGHEST_PROTOCOL)))


def _sample(error: ItemError) -> ItemError:
    """As much of an error as a summary shows, without the secrets that only this process has come to know."""
    sample = ItemError(str(error), kind=error.kind, status=error.status)
    sample.step, sample.span = error.step, error.span and error.span.in_file()
    sample.traceback = error.traceback and mask(error.traceback)
    levels = [*ancestry(error.lineage)]
    for level in reversed(levels):
        element = masked(codec.decode(codec.encode(element_to_show(level)))) if level is levels[0] else None
        sample.lineage = (sample.lineage, level[INDEX], element, Site(level[SITE].kind, level[SITE].name))
    return sample

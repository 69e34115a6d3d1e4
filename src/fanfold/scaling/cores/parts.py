"""What a block led to, made ready in a worker so that its parent has only to write it and to store it."""

from __future__ import annotations

import pickle
from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from msgspec import Struct

from fanfold.base.errors import ItemError
from fanfold.connectors.files import Codec, FileSink
from fanfold.runtime import metrics
from fanfold.runtime.committer import Committer, Finished
from fanfold.runtime.gather import Outcomes
from fanfold.runtime.items import Batch
from fanfold.runtime.lineage import ELEMENT, INDEX, SITE, Site, ancestry
from fanfold.runtime.log import Level, send_logs_to
from fanfold.runtime.outcomes import BlockResult
from fanfold.runtime.ports import BodySink, Recorder
from fanfold.runtime.session import RunOptions, Session
from fanfold.runtime.tally import SAMPLES, Tally, cause_of
from fanfold.scaling.cores.pool import Link, Parcel
from fanfold.scaling.cores.ranges import Mark, Range

if TYPE_CHECKING:
    from fanfold.journal.failures import FailureLog, Rows

_PARTS_IN_A_REPORT = 32


class Declined(BaseException):
    """The worker has met something that its parent must run."""


class Part(Struct):
    count: int = 0
    """Of records, or of elements."""
    cursor: Mark | None = None
    counts: list[int] = []
    made: dict[str, int] = {}
    logs: list[tuple[Level, str, dict[str, Any]]] = []
    metrics: list[tuple[Any, ...]] = []
    appends: list[tuple[str, Codec, Parcel]] = []
    output: list[Parcel] = []
    result_ranges: dict[int, tuple[str, int, int]] = {}
    """Counted from the start of `output`."""
    causes: list[tuple[str, ItemError | None]] = []
    """One for each failure."""
    failure_rows: Rows | None = None
    results: Outcomes | None = None
    """Of the items of a split that is still open."""

    @property
    def is_placed(self) -> bool:
        """Whether it holds positions or line numbers, and so is right only if its range's guesses were."""
        return bool(self.causes or self.failure_rows or self.results)

    def as_block(self, session: Session, output_length: int | None) -> BlockResult:
        block = BlockResult(session)
        block.succeeded, block.failed, block.dropped, block.pending, block.failed_records = self.counts
        block.made.update(self.made)
        block.failure_rows = self.failure_rows
        if output_length is not None:
            for position, (path, start, end) in self.result_ranges.items():
                block.result_ranges[position] = (path, output_length + start, output_length + end)
        return block


class Report(Struct):
    parts: list[Part]
    reached: Mark | None = None
    """Where the range ended, in its last report."""
    declined: bool = False


class _Lengths(Recorder):
    """Stands in for the parent's recorder."""

    def __init__(self, *, keeps_failures: bool) -> None:
        self.keeps_failures, self.length = keeps_failures, 0

    def length_of(self, path: str) -> int:
        return self.length


class _Relayed(BodySink):
    """Encodes for one of the parent's sinks."""

    def __init__(self, sink: BodySink, relay: Relay, *, is_output: bool) -> None:
        if not isinstance(sink, FileSink) or not sink.only_appends:
            raise Declined
        self._sink, self._relay, self._is_output = sink, relay, is_output

    def files(self) -> Sequence[str]:
        return self._sink.files()

    def write_bodies(self, bodies: list[Any]) -> Sequence[tuple[int, ItemError]]:
        data, refused = self._sink.encode(bodies)
        self._relay.keep(data, None if self._is_output else self._sink)
        return refused


class Relay(Committer):
    """A worker's way out. Making one takes the session's recorder, logs and metrics away from the parent's own."""

    def __init__(self, entry: str, sink: FileSink | None, session: Session, link: Link) -> None:
        self._journal: Any = session.recorder
        session.recorder = self._lengths = _Lengths(keeps_failures=self._journal.keeps_failures)
        output = sink and _Relayed(sink, self, is_output=True)
        super().__init__(entry, output, session, Tally(RunOptions()), keep_results=False)
        self._link, self.part = link, Part()
        self._parts: list[Part] = []
        self._failures: FailureLog | None = None
        self._first_id, self._overflowed = 0, False
        self._seen: Counter[str] = Counter()
        send_logs_to(lambda *said: self.part.logs.append(said))
        if metrics.collected():
            metrics.send_metrics_to(lambda *measured: self.part.metrics.append(measured))

    def begin(self, order: Range) -> None:
        self._first_id, self._failures, self.part = order.first_id, None, Part()
        self._seen.clear()

    def keep(self, data: bytes, appender: FileSink | None) -> None:
        parcel, output = self._link.wrap(data), self.part.output
        self._overflowed |= not isinstance(parcel, slice)
        if appender is not None:
            self.part.appends.append((appender.path, appender.codec, parcel))
            return
        self._lengths.length += len(data)
        if output and isinstance(last := output[-1], slice) and isinstance(parcel, slice):
            output[-1] = slice(last.start, parcel.stop)
        else:
            output.append(parcel)

    async def release(self, finished: Finished) -> None:
        block, self._lengths.length = finished.block, 0
        block.appends = {_Relayed(sink, self, is_output=False): bodies for sink, bodies in block.appends.items()}
        await super().release(finished)

    def _settle(self, finished: Finished, refused: Batch) -> None:
        block, part = finished.block, self.part
        for item in refused:
            block.dead_letter(item)
        part.counts = [block.succeeded, block.failed, block.dropped, block.pending, block.failed_records]
        part.made = dict(block.made)
        part.causes = [self._cause(error) for error in block.failures]
        if (block.failures or block.held) and self._journal.keeps_failures:
            self._failures = self._failures or self._journal.failure_log(self._first_id)
            part.failure_rows, part.result_ranges = self._failures.rows(self._entry, block), block.result_ranges

    def _cause(self, error: ItemError) -> tuple[str, ItemError | None]:
        key = cause_of(error)
        self._seen[key] += 1
        return key, _sample(error) if self._seen[key] <= SAMPLES else None

    def end_part(self, count: int, cursor: Mark | None = None) -> None:
        self.part.count, self.part.cursor = count, cursor
        self._parts.append(self.part)
        self.part = Part()
        if self._overflowed or len(self._parts) >= _PARTS_IN_A_REPORT:
            self.report()

    def report(self, reached: Mark | None = None, *, declined: bool = False) -> None:
        parts, self._parts, self._overflowed = self._parts, [], False
        self._link.send(self._link.wrap(pickle.dumps(Report(parts, reached, declined), pickle.HIGHEST_PROTOCOL)))


def _sample(error: ItemError) -> ItemError:
    """As much of an error as a summary shows, without the secrets that only this process has come to know."""
    from fanfold.journal import codec

    sample = ItemError(str(error), kind=error.kind, status=error.status)
    sample.step, sample.span = error.step, error.span and error.span.in_file()
    levels = [*ancestry(error.lineage)]
    for level in reversed(levels):
        element = codec.decode_masked(codec.encode(level[ELEMENT])) if level is levels[0] else None
        sample.lineage = (sample.lineage, level[INDEX], element, Site(level[SITE].kind, level[SITE].name))
    return sample

"""The parent's side: a bounded queue of ranges, whose parts are taken in order for as long as the guesses hold."""

from __future__ import annotations

import pickle
from abc import ABC, abstractmethod
from collections import deque
from contextlib import closing, suppress
from itertools import cycle

from msgspec import Struct

from fanfold.base import limits
from fanfold.base.errors import Interrupted
from fanfold.connectors.files import FileSink, appender
from fanfold.formats.json import BodyFormat
from fanfold.runtime.block import BlockResult
from fanfold.runtime.driver import Driver
from fanfold.runtime.log import log
from fanfold.runtime.metrics import registry
from fanfold.scaling.cores.pace import Pace
from fanfold.scaling.cores.parts import Part, Relay, WorkerReport
from fanfold.scaling.cores.pool import DEPTH, SHARED_BYTES, Link, Pool, WorkerLost, leave
from fanfold.scaling.cores.ranges import LARGEST_RANGE, Cutter, InputRange, Mark

_GROWTH = 4
"""How many times larger than its range an output can be and still lie in the shared memory."""


class Setting(Struct, frozen=True):
    workers: int | None
    """None for as many as pay off."""
    bodies: BodyFormat
    output: FileSink | None


class Share(ABC):
    """Work that can be shared out: the records of files, or the elements of an array."""

    def __init__(self, driver: Driver, setting: Setting, cutter: Cutter) -> None:
        assert driver.session.tally is not None
        self.driver, self.setting, self.cutter, self.pace = driver, setting, cutter, Pace(setting.workers)
        self.tally = driver.session.tally
        self.here, self.position = Mark(0, 0, 1), 0
        """The end of the last whole range, and the position that follows the last part taken."""

    @abstractmethod
    async def work(self, order: InputRange, relay: Relay) -> Mark:
        """Runs a range, in a worker, and gives where it ended."""

    @abstractmethod
    async def take(self, block: BlockResult, part: Part, cursor: Mark | None) -> None:
        """`position` is already that after the part."""

    @abstractmethod
    def arrive(self, mark: Mark) -> None:
        """A range has ended there."""

    def become_worker(self) -> None:
        return

    def is_exact(self, order: InputRange) -> bool:
        return order.position == self.position

    def is_due(self, here: Mark) -> int:
        """How many workers should take over from here, if any."""
        left = self.cutter.bytes_left(here)
        if self.tally.awaits_verdict or left <= limits.BLOCK_BYTES:
            return 0
        return min(self.pace.workers(left), left // limits.BLOCK_BYTES + 1)

    async def share_out(self, workers: int) -> None:
        """In the parent it ends when the workers can get no further. In a worker it never ends."""
        self.cutter.counts |= self.tally.counts.failed > 0
        queue = _Queue(self, workers)
        with closing(Pool(workers)) as pool:
            try:
                link = pool.fork()
            except OSError as error:
                log("warning", f"cannot start a worker ({error.strerror}); carrying on in one process")
            else:
                await (queue.run(pool.links) if link is None else self._serve(link))
        self.pace.note(queue.finished)

    async def _serve(self, link: Link) -> None:
        """Whatever goes wrong here is left for the parent to meet again, and to report as one process would."""
        try:
            relay = Relay(self.setting.output, self.driver.session, link)
            self.become_worker()
            try:
                for order in link.orders():
                    relay.begin_range(order)
                    relay.report(await self.work(order, relay))
            finally:
                relay.report(declined=True)
        finally:
            leave()


class _Queue:
    def __init__(self, share: Share, workers: int) -> None:
        self._share, self._workers, self._session = share, workers, share.driver.session
        self._sent: deque[tuple[Link, InputRange]] = deque()
        self._next: Mark | None = share.here
        self.finished = 0

    async def run(self, links: list[Link]) -> None:
        turns = cycle(links)
        try:
            while True:
                while self._next is not None and len(self._sent) < DEPTH * len(links):
                    self._send(next(turns), self._next)
                if not self._sent or not await self._take(*self._sent.popleft()):
                    return
                self.finished += 1
        except WorkerLost:
            if not self._session.stopping:
                log("warning", "a worker has died; its work is done again")

    def _send(self, link: Link, start: Mark) -> None:
        cutter, recorder = self._share.cutter, self._session.recorder
        count = 0
        try:
            end, more = cutter.end_of(start, self._size(cutter.bytes_left(start)))
            if cutter.counts:
                count, line = cutter.count(start, end)
                end = end._replace(line=line)
        except OSError:  # The source says so when it gets there.
            self._next = None
            return
        position = self._share.position + sum(order.count for _, order in self._sent)
        order = cutter.with_bytes(InputRange(start, end, position, count, recorder.reserve_ids()))
        with suppress(WorkerLost):  # What it reported before it left is still to be taken.
            link.send(order)
        self._sent.append((link, order))
        self._next = end if more else None

    def _size(self, bytes_left: int) -> int:
        """Ranges shrink towards the end, so that the workers finish together."""
        lineages = DEPTH * self._workers
        size = min(LARGEST_RANGE, SHARED_BYTES // lineages // _GROWTH, bytes_left // lineages)
        return max(1, size // limits.BLOCK_BYTES) * limits.BLOCK_BYTES

    async def _take(self, link: Link, order: InputRange) -> bool:
        """Whether the range was right, and was run to its end."""
        share, first = self._share, self._share.position
        if order.start[:2] != share.here[:2]:
            return False
        exact, report = share.is_exact(order), WorkerReport([])
        while report.reached is None and not report.declined:
            report = pickle.loads(link.unwrap(link.receive()))
            for part in report.parts:
                if part.has_positions and not exact:
                    share.cutter.counts = True
                    return False
                await self._take_part(link, part, part.cursor and self._corrected(part.cursor, order))
        if report.reached is not None:
            share.cutter.learn(order, report.reached, share.position - first)
            share.arrive(self._corrected(report.reached, order))
        return report.reached is not None

    def _corrected(self, mark: Mark, order: InputRange) -> Mark:
        """A worker counts lines from the guess that it was given."""
        same_file = mark.file == order.start.file
        return mark._replace(line=mark.line - order.start.line + self._share.here.line) if same_file else mark

    async def _take_part(self, link: Link, part: Part, cursor: Mark | None) -> None:
        share, session = self._share, self._session
        if session.stopping:
            raise Interrupted
        for said in part.logs:
            log(*said)
        registry.add_changes(part.metrics)
        for path, codec, parcel in part.appends:
            appender(session, path, share.setting.bodies, codec).write_encoded(link.unwrap(parcel), {})
        for parcel, named in part.output:
            assert share.setting.output is not None
            share.setting.output.write_encoded(link.unwrap(parcel), named)
        for key, sample in part.causes:
            share.tally.add_cause(key, sample)
        share.position += part.count
        await share.take(part.as_block(session, share.driver.program.name), part, cursor)

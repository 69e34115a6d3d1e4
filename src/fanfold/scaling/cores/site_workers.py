"""Workers that run a flow's slow sites, a few calls at a time, while the event loop goes on."""

from __future__ import annotations

import io
import pickle
import sys
from contextlib import suppress
from typing import Any, Protocol

from fanfold.connectors.batcher import RequestBatcher
from fanfold.connectors.threads import Threads
from fanfold.runtime.log import log
from fanfold.scaling.cores.pool import Link, Pool, WorkerLost, leave

CALLS_IN_AN_ORDER = 8
_Order = list[tuple[int, tuple[Any, ...]]]
"""For each call, the number of its site and those of its arguments that are not constants."""


class Runnable(Protocol):
    number: int
    is_slow: bool

    def run(self, variables: tuple[Any, ...]) -> Any: ...

    def keep_here(self, cause: object) -> None:
        """Its values cannot be sent to a worker, or back."""


class SiteWorkers:
    def __init__(self, size: int) -> None:
        self.size, self.trial_calls = size, 0
        self.sites: list[Runnable] = []
        self.has_started = self.runs_users_code = False
        self._pool = Pool(size)
        self._open: dict[RequestBatcher[Any], int] = {}
        """How many calls each worker has."""

    @property
    def is_busy(self) -> bool:
        return any(self._open.values())

    async def ask(self, site: Runnable, variables: tuple[Any, ...]) -> list[Any]:
        """Gives a list of the result, which is empty if there is none."""
        if not self.has_started:
            self._start()
        if not self._open:
            return []
        worker = min(self._open, key=self._open.__getitem__)
        self._open[worker] += 1
        try:
            answer: list[Any] = await worker.ask((site.number, variables))
            return answer
        finally:
            if worker in self._open:
                self._open[worker] -= 1

    def _start(self) -> None:
        self.has_started, self._threads = True, Threads()
        _flush_standard_streams()
        try:
            if (link := self._pool.fork()) is not None:
                self._serve(link)
        except OSError as error:
            log("warning", f"cannot start a worker ({error.strerror}); carrying on without it")
        for link in self._pool.links:
            self._add(link)

    def _add(self, link: Link) -> None:
        async def send(order: _Order) -> list[list[Any]]:
            try:
                return await self._answers(link, order) if worker in self._open else [[]] * len(order)
            except WorkerLost:
                self._open.pop(worker)
                log("warning", "a worker has died; its work is done again")
                return [[]] * len(order)

        worker = RequestBatcher(send, CALLS_IN_AN_ORDER)
        self._open[worker] = 0

    async def _answers(self, link: Link, order: _Order) -> list[list[Any]]:
        try:
            answers = unpickled(await self._threads.call(_exchange, link, pickled(order)))
        except Unsendable as cause:
            for number, _ in order:
                self.sites[number].keep_here(cause)
            return [[]] * len(order)
        return list(answers)

    def _serve(self, link: Link) -> None:
        try:
            if not self.runs_users_code:
                link.close_other_files()
            while True:
                try:
                    reply = pickled([self._answer(*each) for each in unpickled(link.receive())])
                except Unsendable as cause:
                    reply = pickled(cause)
                _flush_standard_streams()
                link.send(reply)
        finally:
            leave()

    def _answer(self, number: int, variables: tuple[Any, ...]) -> list[Any]:
        with suppress(Exception):
            return [self.sites[number].run(variables)]
        return []

    async def aclose(self) -> None:
        if self.has_started:
            self._pool.kill()
            for worker in self._open:
                await worker.aclose()
            await self._threads.aclose()
            self._pool.close()


class Unsendable(Exception):
    """A value cannot be pickled, or what was pickled cannot be made again."""


def _exchange(link: Link, order: bytes) -> Any:
    link.send(order)
    return link.receive()


def pickled(value: Any, pickler: type[pickle.Pickler] = pickle.Pickler) -> bytes:
    try:
        pickler(file := io.BytesIO(), pickle.HIGHEST_PROTOCOL).dump(value)
        return file.getvalue()
    except Exception as error:
        raise Unsendable(str(error)) from None


def unpickled(data: bytes) -> Any:
    try:
        value = pickle.loads(data)
    except Exception as error:
        raise Unsendable(str(error)) from None
    if isinstance(value, Unsendable):
        raise value
    return value


def _flush_standard_streams() -> None:
    """A fork would repeat what its parent has buffered, and a worker that is killed would lose its own."""
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError, ValueError, AttributeError):
            stream.flush()

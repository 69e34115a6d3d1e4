"""Keeps a queue's client connected, and says whether it is."""

from __future__ import annotations

import asyncio
import ssl
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from functools import partial

from fanfold.base.errors import Abort
from fanfold.connectors.queues.client import Client, Denied, Missing, Rejected, Unanswered, Unavailable
from fanfold.connectors.queues.servers import Server
from fanfold.runtime.connections import ConnectionStatus
from fanfold.runtime.log import RepeatedLog, log
from fanfold.runtime.owned import OwnedTasks
from fanfold.runtime.retries import Backoff

ANSWER_SECONDS = 10.0
"""How long a server may take to answer, unless the flow says otherwise."""
_BETWEEN_ATTEMPTS = Backoff(0.01, longest=2)
_CLOSE_SECONDS = 2


class Link:
    """Connects at once, and again whenever the connection ends, until it is closed."""

    def __init__(self, server: Server, client: Client, status: ConnectionStatus, on_change: Callable[[], None]) -> None:
        self.status = status
        self.trouble: Unavailable | None = None
        """Why no URL could be connected to at the last attempt. None while there is a connection or hope of one."""
        self._server, self._client, self._on_change = server, client, on_change
        self._settled = asyncio.Event()
        self._ended: asyncio.Future[Unavailable] = asyncio.get_running_loop().create_future()
        self._waits: set[asyncio.Timeout] = set()
        self._failures = 0
        self._log, self._tasks = RepeatedLog(at_once=1), OwnedTasks()
        self._tasks.start(self._stay_connected())

    async def settled(self) -> Unavailable | None:
        """Waits until there is a connection or an attempt at one has failed, and gives the `trouble`."""
        while not self._settled.is_set():
            await self._settled.wait()
        return self.trouble

    @asynccontextmanager
    async def using(self, seconds: float | None) -> AsyncIterator[None]:
        """Guards a use of the client. Any error, or the end of the time, ends the connection and raises Unavailable."""
        if not self.status.is_up:
            raise Unavailable("there is no connection")
        async with self._guarded(seconds):
            yield

    def note_progress(self) -> None:
        """The connection has been of use, so the next one need not be waited for."""
        self._failures = 0

    async def aclose(self) -> None:
        await self._tasks.aclose()

    async def _stay_connected(self) -> None:
        while True:
            troubles = []
            for url in self._server.urls:
                if (trouble := await self._connect(url)) is None:
                    break
                troubles.append(trouble)
            else:
                self._note_trouble(max(troubles, key=lambda each: isinstance(each, Denied)))
            self._failures += 1
            await asyncio.sleep(_BETWEEN_ATTEMPTS.delay(self._failures))

    async def _connect(self, url: str) -> Unavailable | None:
        """Returns None when the connection has ended, or else why there was none."""
        ended = self._ended = asyncio.get_running_loop().create_future()
        try:
            async with self._guarded(self._server.timeout):
                await self._client.open(url, partial(self._lose, ended))
        except Unavailable as trouble:
            return trouble
        else:
            self._note_up()
            with suppress(Unavailable):
                while not (await asyncio.wait([ended], timeout=self._client.heartbeat_seconds))[0]:
                    async with self.using(ANSWER_SECONDS):
                        await self._client.heartbeat()
                    self.note_progress()
            return None
        finally:
            ended.cancel()  # What the client reports from now on is no news.
            with suppress(Exception):
                async with asyncio.timeout(_CLOSE_SECONDS):  # Python 3.11's `wait_for` can swallow a cancellation.
                    await self._client.close()

    @asynccontextmanager
    async def _guarded(self, seconds: float | None) -> AsyncIterator[None]:
        ended, wait = self._ended, asyncio.timeout(seconds)
        try:
            async with wait:
                self._waits.add(wait)
                try:
                    yield
                finally:
                    self._waits.discard(wait)
        except Abort as abort:
            self._lose(ended, Denied(str(abort)))
        except Exception as error:
            self._lose(ended, Unanswered(f"no answer within {seconds or 0:g} s") if wait.expired() else error)
        except asyncio.CancelledError:
            if (task := asyncio.current_task()) is None or task.cancelling():
                raise
            self._lose(ended, Unavailable("the connection was closed"))  # A library has cancelled its own call.
        if ended.done():
            raise Unavailable("the connection was closed") if ended.cancelled() else ended.result()

    def _lose(self, ended: asyncio.Future[Unavailable], error: Exception) -> None:
        if ended.done():
            return
        ended.set_result(cause := self._explained(error))
        for wait in self._waits:
            if not wait.expired():
                wait.reschedule(0)
        if self.status.is_up:
            self.status.note_down()
            self._settled.clear()
            if not isinstance(cause, Rejected):
                self._log(str(cause), "warning", f"lost the connection to {self.status.name}: {cause}")

    def _explained(self, error: Exception) -> Unavailable:
        cause: BaseException | None = error
        while cause is not None:
            if isinstance(cause, ssl.SSLCertVerificationError):
                return Denied(f"its certificate is not trusted: {cause.verify_message}")
            cause = cause.__cause__ or cause.__context__
        if isinstance(error, TimeoutError):
            return Unanswered("it does not answer")
        explained = error if isinstance(error, Unavailable) else self._client.explain(error)
        return Unavailable(str(explained)) if isinstance(explained, Missing) and self.status.times_up else explained

    def _note_up(self) -> None:
        if self.trouble is not None:
            log("info", f"connected to {self.status.name}")
        self.trouble = None
        self.status.note_up()
        self._settled.set()
        self._on_change()

    def _note_trouble(self, trouble: Unavailable) -> None:
        self._log(str(trouble), "warning", f"cannot use {self.status.name}: {trouble}")
        self.trouble = trouble
        self.status.note_down()
        self._settled.set()
        self._on_change()

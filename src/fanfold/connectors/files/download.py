"""Reads the body at an HTTP address like a pipe. The reader blocks, so the HTTP client runs in a thread."""

from __future__ import annotations

import asyncio
import re
import threading
from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack, aclosing, suppress
from queue import SimpleQueue
from typing import Any

from fanfold.base import limits
from fanfold.base.errors import Abort, ItemError
from fanfold.base.secrets import keep_url_passwords
from fanfold.connectors.http.client import caller_of
from fanfold.connectors.http.codings import codings_of, decoded
from fanfold.connectors.http.requests import HttpOptions, HttpReply, HttpRequest
from fanfold.formats.compression import split_suffix
from fanfold.formats.text import text_charset
from fanfold.runtime.retries import Attempts, Backoff, RetryPolicy, is_transient, retry
from fanfold.runtime.session import RunOptions, Session

_MOST_REDIRECTS = 10
_CHUNKS_AHEAD = 4


def _is_busy(error: Exception) -> bool:
    return is_transient(error) and getattr(error, "status", None) in (429, 502, 503, 504)


_RETRY = RetryPolicy(retries=4, backoff=Backoff(0.5), on=_is_busy)


class Download:
    """One open download. Every failure is an OSError."""

    def __init__(self, url: str) -> None:
        keep_url_passwords(url)
        named = split_suffix(re.split("[?#]", url)[0])[1]  # The reader undoes the compression that a name gives.
        self._arrived: SimpleQueue[Any] = SimpleQueue()
        """It gets the reply, the chunks of its body and None. An error takes the place of the rest."""
        self._loop, self._room = asyncio.SelectorEventLoop(), asyncio.Semaphore(_CHUNKS_AHEAD)
        self._fetching = self._loop.create_task(self._fetch(url, {"Accept-Encoding": "identity"} if named else {}))
        threading.Thread(target=self._run, name="download", daemon=True).start()
        reply: HttpReply = self._take()
        self.charset = text_charset(reply["headers"].get("content-type"))
        codings = codings_of(reply["headers"])
        if codings[:1] == [named]:
            del codings[0]  # Stores label `a.csv.gz` with the compression that its name already gives.
        self._content, self._unread = decoded(codings, self._chunks()), memoryview(b"")

    def read(self, size: int) -> bytes:
        try:
            unread = self._unread or memoryview(next(filter(None, self._content), b""))
        except ItemError as error:
            raise OSError(error.message) from None
        self._unread = unread[size:]
        return bytes(unread[:size])

    def __enter__(self) -> Download:
        return self

    def __exit__(self, *_: object) -> None:
        self._call_in_thread(self._fetching.cancel)

    def _chunks(self) -> Iterator[bytes]:
        while (chunk := self._take()) is not None:
            self._call_in_thread(self._room.release)
            yield chunk

    def _take(self) -> Any:
        arrived = self._arrived.get()
        if isinstance(arrived, ItemError | Abort):
            raise OSError(str(arrived))
        if isinstance(arrived, BaseException):
            raise arrived
        return arrived

    def _call_in_thread(self, function: Any) -> None:
        with suppress(RuntimeError):  # The download has ended, and its loop is closed.
            self._loop.call_soon_threadsafe(function)

    def _run(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            try:
                runner.get_loop().run_until_complete(self._fetching)
                self._arrived.put(None)
            except BaseException as error:
                self._arrived.put(error)

    async def _fetch(self, url: str, headers: dict[str, str]) -> None:
        options = HttpOptions(timeout=limits.URL_SILENCE_SECONDS, redirects=_MOST_REDIRECTS)
        request = HttpRequest("GET", url, headers, options=options)
        async with aclosing(Session(RunOptions())) as session, AsyncExitStack() as opened:
            reply, chunks = await retry(
                lambda: opened.enter_async_context(caller_of(session).open(request)),
                Attempts(_RETRY, session.clock),
                session.sleep,
            )
            self._arrived.put(reply)
            while chunk := await _next_chunk(chunks):
                self._arrived.put(chunk)
                await self._room.acquire()


async def _next_chunk(chunks: AsyncIterator[bytes]) -> bytes | None:
    try:
        async with asyncio.timeout(limits.URL_SILENCE_SECONDS):
            return await anext(chunks, None)
    except TimeoutError:
        raise OSError(f"the server was silent for {limits.URL_SILENCE_SECONDS:g} s") from None

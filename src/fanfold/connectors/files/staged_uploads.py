"""Writes all of a run's results to one object, by way of a local staging file that is uploaded at the end.

The journal keeps the staging file in step as it does any output file, so a resume carries on with it.
"""

from __future__ import annotations

import os
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any

from fanfold.base.errors import Abort, ItemError, UsageError
from fanfold.connectors.files.computed import FileWrite
from fanfold.connectors.files.encodings import LINES, Codec, Refusals
from fanfold.connectors.files.objects import check_name, content_of, store_for, through_outage
from fanfold.connectors.files.opening import aside
from fanfold.connectors.files.positions import Position, positions_in
from fanfold.connectors.files.sinks import FileSink, file_sink
from fanfold.connectors.files.writing import open_output, write_all, writing
from fanfold.formats.json import BodyFormat
from fanfold.runtime.clock import run_without_loop
from fanfold.runtime.ports import BodySink
from fanfold.runtime.state import Entries

if TYPE_CHECKING:
    from fanfold.runtime.items import Batch
    from fanfold.runtime.session import Session


class ObjectFile(BodySink):
    """A sink that writes to the staging file of an object."""

    def __init__(self, url: str, bodies: BodyFormat, sink_for: Callable[[str], FileSink], *, appends: bool) -> None:
        """`sink_for` is given the staging file's path, which ends as the URL does."""
        self.path, self._bodies, self._sink_for, self._appends = url, bodies, sink_for, appends
        self.session: Session | None = None
        self.checks_values = sink_for(url).checks_values
        self._staged: _StagedUpload | None = None

    def request_for(self, batch: Batch, index: int) -> FileWrite:
        return FileWrite(self.path, self._bodies.encode(batch[index].body))

    async def open(self, session: Session) -> None:
        self.session = session
        self._opened()

    def begin(self) -> None:
        self._sink().begin()

    def write_bodies(self, bodies: list[Any]) -> Refusals:
        return self._sink().write_bodies(bodies)

    def write_replaceable(self, body: Any, name: str) -> Refusals:
        return self._sink().write_replaceable(body, name)

    def check_body(self, body: Any) -> None:
        if self.session is not None and self.session.tally is not None:
            self._sink().check_body(body)

    def _sink(self) -> FileSink:
        try:
            self._opened().has_begun = True
            return self._opened().sink
        except UsageError as error:
            raise Abort(str(error)) from None

    def _opened(self) -> _StagedUpload:
        session = self.session
        assert session is not None
        if self._staged is None:
            self._staged = session.local(
                (_StagedUpload, self.path), lambda: _StagedUpload(session, self.path, self._sink_for, self._appends)
            )
        return self._staged


class _StagedUpload:
    def __init__(self, session: Session, url: str, sink_for: Callable[[str], FileSink], appends: bool) -> None:
        if not session.may_deliver_at_end:
            raise UsageError(
                f"{url} would appear only when the run ends, but this run answers for its input before that; "
                "write an object for each item or batch"
            )
        try:
            check_name(url)
        except ItemError as error:
            raise UsageError(f"cannot write {url}: {error}") from None
        self._session, self._recorder, self._url, self._store = session, session.recorder, url, store_for(url)
        if session.recorder.is_beside:
            raise UsageError(f"cannot write {url} while its run is going; give a local file with --output")
        with writing(url):
            self._store.probe(url)
        import tempfile  # With hashlib, it would add 5% to every start.
        from hashlib import blake2b

        with writing(f"a staging file of {url}"):
            self._folder = (
                f"{self._recorder.prefix}.drafts" if self._recorder.prefix else tempfile.mkdtemp(prefix="fanfold-")
            )
            name = blake2b(url.encode(), digest_size=8).hexdigest() + url.rpartition("/")[2][-20:]
            self._path = os.path.join(self._folder, name)
            self._positions = positions_in(session)
            self._published = session.recorder.attach(f"upload of {url}", Entries())
            self.has_begun = self._positions.of(self._path) is not None
            if not self.has_begun:
                self._begin(appends or self._continues_object())
        self.sink = sink_for(self._path)
        run_without_loop(self.sink.open(session))
        session.on_finish(self._publish_last)

    def _continues_object(self) -> bool:
        """Whether this run has published the object before. Its staging file is gone then."""
        return self._recorder.has_own_output and (
            self._recorder.retries or self._published.entries.get(self._url, False)
        )

    def _begin(self, with_present_content: bool) -> None:
        with open_output(self._path, "wb") as file:
            for chunk in content_of(self._store, self._url) if with_present_content else ():
                write_all(file, chunk)
        self._move(Position(os.path.getsize(self._path)))

    def _move(self, position: Position | None) -> None:
        self._positions.move(self._path, position)
        self._positions.checkpoint(self._path)
        self._recorder.commit(durable=position is None)

    async def _publish_last(self) -> None:
        """Other work at the end of the input, such as closing groups, may still write."""
        self._session.on_finish(self._publish)

    async def _publish(self) -> None:
        await self.sink.aclose()
        if not (self.has_begun and (self._recorder.completes_run or not self._recorder.has_own_output)):
            return
        with writing(self._url):
            await aside(through_outage, self._session, self._store, partial(self._store.upload, self._path, self._url))
        self._published.set(self._url, True)
        self._recorder.checkpoint()
        self._move(None)
        with suppress(OSError):
            os.remove(self._path)
            os.rmdir(self._folder)

    async def aclose(self) -> None:
        await self.sink.aclose()
        if self._recorder.prefix is None:
            import shutil

            shutil.rmtree(self._folder, ignore_errors=True)


def object_appender(session: Session | None, url: str, bodies: BodyFormat, codec: Codec = LINES) -> ObjectFile:
    """Gives the session's one sink for this object, for `BlockResult.append`. Without a session, it gives a new one."""
    sink = ObjectFile(url, bodies, lambda staged: file_sink(staged, bodies, codec), appends=True)
    sink.session = session
    return sink if session is None else session.local((ObjectFile, url), lambda: sink)

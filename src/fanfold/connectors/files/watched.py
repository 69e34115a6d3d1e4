"""The source of `run --watch`, which keeps taking files as they become complete.

It reads them in rounds. A round's list of files is part of every cursor, and is committed before the first of them is
read, so a restart gives the same records again and can pass over those that are committed. When all of a round is
committed, its files join those that the journal knows as taken.
"""

from __future__ import annotations

import os
import re
import time
from collections.abc import Iterable
from typing import Any

from msgspec import Struct, convert, to_builtins
from msgspec.structs import replace
from xxhash import xxh3_64_hexdigest

from fanfold.base.errors import Abort, UsageError
from fanfold.connectors.combining import MappedFeed
from fanfold.connectors.files.arrivals import REMEMBERED_SECONDS, Arrivals, Listing, Taken, is_unfinished
from fanfold.connectors.files.marks import PathTemplate, fits_any, pattern_of
from fanfold.connectors.files.opening import STANDARD_STREAM, aside, is_object, is_url
from fanfold.connectors.files.sources import FileSource
from fanfold.connectors.files.unreadable import unreadable
from fanfold.runtime.log import log
from fanfold.runtime.ports import Feed, Records, Source
from fanfold.runtime.state import Entries

_FILES_IN_A_ROUND = 256
_SECONDS_BETWEEN_LOOKS = 0.25
_SECONDS_BETWEEN_LISTINGS = 2.0
"""Of an object store, which charges for each."""
_SHARE_OF_LOOKING = 0.1
"""Of the time, at most so much goes into looking at a large folder."""


class _Cursor(Struct, frozen=True, array_like=True):
    files: list[Any]
    """The round, each file as the fields of a `Taken`."""
    index: int = 0
    within: Any = None
    """The cursor of that file's own source."""
    records: int = 0
    """How many records of the file lie before that."""


class _Stopped(BaseException):
    pass


class WatchedFiles(Source):
    needs_loop = endless = resumable = True

    def __init__(self, files: Source) -> None:
        """Raises UsageError unless the source reads files by their names."""
        if not isinstance(files, FileSource) or any(each == STANDARD_STREAM or is_url(each) for each in files.patterns):
            raise UsageError("--watch takes files as they arrive; give it a glob, such as --input 'inbox/*.json'")
        files.patterns = [os.path.join(each, "*") if os.path.isdir(each) else each for each in files.patterns]
        self._files, self.consumes = files, files.deletes
        self._own: list[re.Pattern[str]] = []
        self._is_own: dict[str, bool] = {}
        self.stopped = False

    def leave_out(self, written: Iterable[PathTemplate]) -> None:
        """A run that took its own output would never be done with it."""
        self._own = list(map(pattern_of, written))

    def check(self) -> None:
        for pattern in self._files.patterns:
            folder = os.path.dirname(re.split(r"[*?[]", pattern)[0])
            if folder and not is_object(pattern) and not os.path.isdir(folder):
                log("warning", f"the folder {folder} does not exist yet; waiting for it")
        self._files.present()

    def stop(self) -> None:
        self.stopped = True

    async def run(self, feed: Feed, cursor: Any) -> None:
        session = feed.session
        self._ledger = session.recorder.attach("watched files", Entries())
        self._taken = {path: convert(stored, Taken) for path, stored in self._ledger.entries.items()}
        self._arrivals = Arrivals(session.clock.now)
        log("info", f"watching {', '.join(self._files.patterns)}")
        try:
            if cursor is not None:
                await self._carry_on(feed, convert(cursor, _Cursor))
            while not self.stopped:
                await self._look(feed)
        except _Stopped:
            return

    async def _look(self, feed: Feed) -> None:
        clock = feed.session.clock
        began, ready = clock.now(), []
        try:
            listing = await aside(self._listing)
            self._note_gone(listing)
            looked = clock.now() - began
            ready = await aside(self._arrivals.complete, listing, self._taken, _FILES_IN_A_ROUND)
        except (OSError, UsageError) as error:
            looked = 0
            feed.session.failure_log("watch", "warning", f"cannot look for new files, and will try again: {error}")
        if ready:
            at = _Cursor(to_builtins(ready))
            await _commit(feed, Records([], cursor=to_builtins(at)))
            await self._read_round(feed, at)
            return
        least = _SECONDS_BETWEEN_LISTINGS if any(map(is_object, self._files.patterns)) else _SECONDS_BETWEEN_LOOKS
        until = clock.now() + max(least, looked / _SHARE_OF_LOOKING)
        while not self.stopped and clock.now() < until:
            await feed.session.sleep(_SECONDS_BETWEEN_LOOKS)

    def _listing(self) -> Listing:
        present, known = self._files.present(), self._is_own
        self._is_own = {path: known[path] if path in known else self._is_left_out(path) for path in present}
        return {path: found for path, found in present.items() if not self._is_own[path]}

    def _is_left_out(self, path: str) -> bool:
        if is_own := fits_any(path, self._own):
            log("warning", f"{path} is not taken, since the run may write to it; give the output another folder")
        return is_own or is_unfinished(path, self._files.patterns)

    def _note_gone(self, listing: Listing) -> None:
        now = time.time()
        for file in [file for file in self._taken.values() if (file.path in listing) != (file.gone_since is None)]:
            if file.gone_since is None:
                self._remember(replace(file, gone_since=now))
            elif listing.get(file.path) == (file.size, file.version):
                self._remember(replace(file, gone_since=None))
            elif now - file.gone_since > REMEMBERED_SECONDS:
                del self._taken[file.path]
                self._ledger.set(file.path, None)

    def _remember(self, file: Taken) -> None:
        self._taken[file.path] = file
        self._ledger.set(file.path, to_builtins(file))

    async def _carry_on(self, feed: Feed, at: _Cursor) -> None:
        """The round that was interrupted goes as far as its files are still what they were."""
        listing = await aside(self._listing) if at.files else {}
        for index, file in enumerate(convert(at.files, list[Taken])[at.index :], at.index):
            if listing.get(file.path) != (file.size, file.version):
                if not self.consumes:
                    log("warning", f"{file.path} has changed or gone since the run stopped, which had not finished it")
                await self._read_round(feed, replace(at, files=at.files[:index]), had_files=len(at.files))
                return
        await self._read_round(feed, at, had_files=len(at.files))

    async def _read_round(self, feed: Feed, at: _Cursor, *, had_files: int = 0) -> None:
        """`had_files` is how many files the round had before a restart."""
        is_cut = len(at.files) < had_files
        while at.index < len(at.files):
            file = await _Reading(feed, self, at).read(self._files)
            files = [*at.files[: at.index], to_builtins(file), *at.files[at.index + 1 :]]
            if not file.is_read:  # The next attempt may give more records, so none must follow them.
                self._arrivals.put_off(file)
                files, is_cut = files[: at.index + 1], had_files > 0
            at = _Cursor(files, at.index + 1)
        await feed.drain()
        await aside(feed.session.fsyncs.sync)
        for file in convert(at.files, list[Taken]):
            self._remember(replace(file, gone_since=time.time()) if self.consumes else file)
        await _commit(feed, Records([], cursor=to_builtins(_Cursor([])), follows_gap=is_cut))


async def _commit(feed: Feed, marker: Records) -> None:
    await feed.push(replace(marker, acknowledge=lambda _: None))
    await feed.drain()


class _Reading(MappedFeed):
    """Passes on the records of one file, but for those that were given when it was last taken."""

    def __init__(self, feed: Feed, watcher: WatchedFiles, at: _Cursor) -> None:
        super().__init__(feed)
        self._watcher, self._at, self._file = watcher, at, convert(at.files[at.index], Taken)
        self._records, self._latest = at.records, Records([])
        self._is_feeding = False

    async def read(self, files: FileSource) -> Taken:
        """A file that is damaged, or of a kind that is not read, fails alone. One that cannot be opened comes again."""
        is_read, source = True, files.only(self._file.path)
        try:
            source.check_name()
            await source.run(self, self._at.within)
        except (Abort, UsageError) as problem:
            if self._is_feeding or self.session.stopping:
                raise
            if is_read := not isinstance(problem.__context__, OSError):
                await self.feed.push(unreadable("", self._file.path, str(problem).removeprefix(f"{self._file.path}: ")))
            else:
                self.session.failure_log("watch", "warning", f"cannot read {problem}; it will be tried again")
        if self._records < self._file.records:
            return replace(self._file, is_read=is_read)
        return replace(self._file, records=self._records, last=self._digest(self._latest, -1), is_read=is_read)

    async def push(self, records: Records) -> None:
        if self._watcher.stopped:
            raise _Stopped
        before, self._records = self._records, self._records + len(records.bodies)
        self._latest = records if records.bodies else self._latest
        known = self._file.records - before
        if 0 < known <= len(records.bodies) and self._digest(records, known - 1) != self._file.last:
            known -= 1
        if known >= len(records.bodies) > 0:
            return
        records = replace(
            records,
            cursor=self._cursor(records.cursor, before),
            next_cursor=self._cursor(records.next_cursor, self._records),
        )
        if known > 0:
            metadata = records.metadata[known:] if isinstance(records.metadata, list) else records.metadata
            records = replace(records, bodies=records.bodies[known:], metadata=metadata)
        self._is_feeding = True
        await self.feed.push(records)
        self._is_feeding = False

    async def drain(self) -> None:
        self._is_feeding = True
        await self.feed.drain()
        self._is_feeding = False

    def _cursor(self, within: Any, records: int) -> Any:
        return None if within is None else [self._at.files, self._at.index, within, records]

    def _digest(self, block: Records, index: int) -> str:
        """Of a record. A streamed document has the file to itself."""
        if block.lazy or not block.bodies:
            return self._file.digest
        return xxh3_64_hexdigest(ascii((block.bodies[index], block.error is None)).encode())

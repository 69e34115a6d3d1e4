"""Writes Parquet files and workbooks, which cannot be appended to, and whose columns are known only at the end.

Rows wait in a spool. When the run ends or stops, they are written after those that the file is to keep, and the new
file is swapped in by the commit that empties the spool. So each row is in one of the two, once, after any crash.
"""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property
from itertools import chain, islice
from typing import IO, Any

from fanfold.base.errors import Abort, ItemError, UsageError
from fanfold.connectors.files.encodings import Refusals, encode_in_halves
from fanfold.connectors.files.formats import writer_for
from fanfold.connectors.files.marks import exact_version
from fanfold.connectors.files.opening import is_plain_file
from fanfold.connectors.files.positions import Position, after, positions_in
from fanfold.connectors.files.spools import Piece, Spool
from fanfold.connectors.files.writing import draft_of, writing
from fanfold.formats.tables import ColumnBlock, Row
from fanfold.runtime.session import Session

_BLOCK_ROWS = 1000
_NEVER = "no version of any file"


class TableFile:
    """One Parquet file or workbook, with the rows that wait for it."""

    def __init__(self, session: Session, path: str, spool_path: str, *, replaces: bool) -> None:
        """Raises OSError if the path cannot be written, and ItemError if rows cannot be added to the file there."""
        self.path, self._key, self._session = path, os.path.abspath(path), session
        self._replaces, self._positions = replaces, positions_in(session)
        if os.path.exists(path) and not is_plain_file(path):
            raise OSError("it is not a regular file")
        self._spool = Spool(session, spool_path, {"spool of": self._key, "replaces": replaces})
        if not self._spool.size:
            with self._drafting():  # A folder that cannot be written shows now, and not after the work.
                pass
        self._is_begun = False
        self._surveyed: str | None = _NEVER
        """The version of the file whose rows the writer has been shown."""
        self._survey()

    def begin(self) -> None:
        """The file is to be written even if it gets no row."""
        self._is_begun = True

    def add(self, bodies: list[Any], name: str | None = None) -> Refusals:
        """A result with a name takes the place of the one that had that name before."""
        blocks, refused = encode_in_halves(bodies, self._writer.take)
        with writing(f"the rows of {self.path} to {os.path.dirname(self._spool.path)}"):
            for block in blocks:
                self._spool.append(block, name)
        return refused

    def check(self, body: Any) -> None:
        """Raises ItemError if the body would be refused, and else keeps room for it."""
        self._surveyed = _NEVER  # It may never be added.
        for _, error in encode_in_halves([body], self._writer.make_room)[1]:
            raise error

    def checkpoint(self) -> None:
        """The rows so far belong to a call that the next commit holds."""
        self._positions.checkpoint(self._spool.path)

    def publish(self) -> None:
        """Writes the file, unless some of its rows are not committed, and a resume will make them again."""
        is_due = self._spool.size or (self._is_begun and not self._keeps_rows)
        if not is_due or (self._session.recorder.replayable and not self._positions.is_checked(self._spool.path)):
            return
        with writing(self.path), self._drafting() as (draft, draft_path):
            try:
                if exact_version(self.path) != self._surveyed:
                    self._survey()
                self._writer.write(draft, self._blocks(places := dict[str, tuple[int, int]]()))
            except ItemError as error:
                raise Abort(f"cannot write {self.path}: {error}") from None
            self._swap_in(draft, draft_path, places)
        self._spool.remove()

    def _swap_in(self, draft: IO[bytes], draft_path: str, places: dict[str, tuple[int, int]]) -> None:
        draft.flush()
        os.fsync(draft.fileno())
        with suppress(FileNotFoundError):
            os.chmod(draft_path, os.stat(self.path).st_mode)
        draft.seek(max(draft.tell() - 256, 0))
        self._is_committing = True
        self._positions.move(self._key, after(Position(0), draft.read(), os.stat(draft_path), None))
        for name, (start, end) in places.items():
            self._positions.note_result(self._key, name, [(start, end, 0)])
        self._spool.forget()
        self._positions.replace_file(self._key, draft_path, os.path.realpath(self.path))

    @contextmanager
    def _drafting(self) -> Iterator[tuple[IO[bytes], str]]:
        """Gives an empty file beside the output. Once a commit may name it, it is left for a resume to swap in."""
        self._is_committing, path = False, draft_of(self.path)
        with _locked(path) as draft:
            try:
                draft.truncate(0)
                yield draft, path
            finally:
                if not self._is_committing:
                    os.remove(path)

    @property
    def _keeps_rows(self) -> bool:
        is_replaced = self._replaces and self._positions.of(self._key) is None
        return not is_replaced and os.path.exists(self.path) and os.path.getsize(self.path) > 0

    def _survey(self) -> None:
        """Shows a new writer all the rows so far."""
        self._writer = writer_for(self.path, ItemError)
        self._surveyed = exact_version(self.path)
        for _, block in chain(self._kept_pieces(), self._spool.pieces()):
            self._writer.admit(block)

    def _kept_pieces(self) -> Iterator[Piece]:
        if not self._keeps_rows:
            return
        results = self._positions.results_in(self._key) if self._spool.latest else {}
        with open(self.path, "rb") as file:
            schema, rows = self._writer.read(file)
            yield None, ColumnBlock.of([], schema)
            reached = 0
            for (start, end, _), name in sorted((versions[0], name) for name, versions in results.items()):
                yield from _unnamed(islice(rows, start - reached))
                yield name, ColumnBlock.of(list(islice(rows, end - start)))
                reached = end
            yield from _unnamed(rows)

    def _blocks(self, places: dict[str, tuple[int, int]]) -> Iterator[ColumnBlock]:
        """Gives the rows of the new file, and notes between which of them each named result lies."""
        count = 0
        for name, block in chain(self._kept_pieces(), self._spool.pieces()):
            if name in places:
                continue
            if name is not None:
                block = self._spool.last_version(name) if name in self._spool.latest else block
                places[name] = count, count + block.size
            count += block.size
            yield block


def _unnamed(rows: Iterator[Row]) -> Iterator[Piece]:
    while some := list(islice(rows, _BLOCK_ROWS)):
        yield None, ColumnBlock.of(some)


@contextmanager
def _locked(path: str) -> Iterator[IO[bytes]]:
    """Runs that write one file take turns, so that none loses what another has added."""
    os.makedirs(os.path.dirname(path), exist_ok=True)
    while True:
        with open(os.open(path, os.O_RDWR | os.O_CREAT, 0o666), "r+b") as file:
            with suppress(ImportError, OSError):  # Not every system has such locks.
                import fcntl

                fcntl.flock(file, fcntl.LOCK_EX)
            if os.path.exists(path) and os.path.samestat(os.stat(path), os.fstat(file.fileno())):
                yield file
                return


class TableFiles:
    """The Parquet files and workbooks of one run."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._files: dict[str, TableFile] = {}
        self._temporary = ExitStack()
        session.on_finish(self._publish_all, last=True)

    def at(self, path: str, *, replaces: bool = False) -> TableFile:
        """Raises what `TableFile` does, or UsageError in a run that cannot keep rows waiting."""
        if (key := os.path.abspath(path)) not in self._files:
            _check_may_wait(self._session, path)
            self._files[key] = TableFile(self._session, path, self._spool_path(key), replaces=replaces)
        return self._files[key]

    def publish(self, path: str) -> None:
        if file := self._files.pop(os.path.abspath(path), None):
            file.publish()

    def _spool_path(self, key: str) -> str:
        from hashlib import blake2b

        return os.path.join(self._folder, blake2b(os.fsencode(key), digest_size=12).hexdigest() + ".rows")

    @cached_property
    def _folder(self) -> str:
        if prefix := self._session.recorder.prefix:
            return os.path.abspath(f"{prefix}.drafts")
        from tempfile import TemporaryDirectory

        return self._temporary.enter_context(TemporaryDirectory(prefix="fanfold-"))

    async def _publish_all(self) -> None:
        """One file that cannot be written does not hold up the others."""
        files, self._files = self._files, {}
        with ExitStack() as each:
            for file in files.values():
                each.callback(file.publish)

    async def aclose(self) -> None:
        with self._temporary:
            await self._publish_all()


def table_files(session: Session) -> TableFiles:
    return session.local(TableFiles, lambda: TableFiles(session))


def _check_may_wait(session: Session, path: str) -> None:
    if session.endless or (session.finite and not session.may_deliver_at_end):
        raise UsageError(
            f"{path} would be written only when the run ends, but this run answers for its input before that; "
            "write a file for each batch, with `codec: all-bytes` or `mode=overwrite`"
        )


def adopt_spools(session: Session) -> None:
    """Takes over the rows that an earlier job of the run left waiting, since no new row may come for their file."""
    positions = positions_in(session)
    for position in map(positions.of, positions.paths()):
        match position and position.details:
            case {"spool of": path, "replaces": replaces}:
                with refusing(path):
                    table_files(session).at(path, replaces=replaces)


@contextmanager
def refusing(path: str) -> Iterator[None]:
    """Turns what keeps a table file from being opened into the end of the run."""
    with writing(path):
        try:
            yield
        except ItemError as error:
            raise UsageError(f"cannot write {path}: {error}") from None

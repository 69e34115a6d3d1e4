"""Keeps plain output files in step with the journal: cut back after a crash, and mended in place after a retry."""

from __future__ import annotations

import os
from bisect import bisect_right
from typing import BinaryIO
from zlib import crc32

from fanfold.base.errors import UsageError
from fanfold.journal.database import Database
from fanfold.journal.state import FileMark, OutputMark, RunState

_TAIL_BYTES = 4096


def mark_file(path: str) -> FileMark:
    status = os.stat(path)
    return FileMark(os.path.abspath(path), status.st_size, status.st_mtime_ns)


def checksum(path: str, start: int, end: int) -> int:
    with open(path, "rb") as file:
        file.seek(start)
        return crc32(file.read(end - start))


def mark_output(path: str, length: int) -> OutputMark:
    return OutputMark(length, checksum(path, max(0, length - _TAIL_BYTES), length) if length else 0)


def check_output(path: str, mark: OutputMark, *, may_have_grown: bool) -> None:
    """A file that others append to `may_have_grown`, if nothing has to be cut from it."""
    if not os.path.exists(path):
        if mark.length:
            raise UsageError(f"the output {path} is gone, with the results that the run had written")
        return
    now = mark_file(path)
    intact = now.size >= mark.length and mark_output(path, mark.length).tail == mark.tail
    if not intact or (mark.sealed not in (None, now) and not may_have_grown):
        raise UsageError(f"the output {path} has changed since the run stopped")


def finish_rename(state: RunState) -> None:
    if state.rename is not None and os.path.exists(state.rename[0]):
        os.replace(*state.rename)
    state.rename = None


def apply_patches(database: Database, state: RunState) -> None:
    """Moves each mended result from the end of its file to the place of the result that it replaces."""
    for (path,) in list(database.rows("SELECT DISTINCT path FROM patches")):
        query = "SELECT start, end, new_start, new_end FROM patches WHERE path = ? ORDER BY start"
        pieces = _pieces(list(database.rows(query, path)), state.outputs[path].length)
        mended = f"{path}.{state.id}.tmp"
        with database.guarded(), open(path, "rb") as old, open(mended, "wb") as new:
            for start, end in pieces:
                _copy(old, new, start, end)
            new.flush()
            os.fsync(new.fileno())
            os.chmod(mended, os.stat(path).st_mode)
        _move_ranges(database, path, pieces)
        database.execute("DELETE FROM patches WHERE path = ?", path)
        state.outputs[path], state.rename = mark_output(mended, os.path.getsize(mended)), (mended, path)
        database.commit(state, durable=True)
        finish_rename(state)


def _pieces(patches: list[tuple[int, int, int, int]], length: int) -> list[tuple[int, int]]:
    """The ranges of the old file that make up the new one."""
    cuts = sorted(
        [(start, end, (new, new_end)) for start, end, new, new_end in patches] + [(p[2], p[3], (0, 0)) for p in patches]
    )
    pieces, position = [], 0
    for start, end, replacement in cuts:
        pieces += [(position, start), replacement]
        position = end
    return [(start, end) for start, end in [*pieces, (position, length)] if end > start]


def _copy(old: BinaryIO, new: BinaryIO, start: int, end: int) -> None:
    old.seek(start)
    while start < end and (data := old.read(min(end - start, 1 << 20))):
        start += new.write(data)


def _move_ranges(database: Database, path: str, pieces: list[tuple[int, int]]) -> None:
    shifts, position = [], 0
    for start, end in pieces:
        shifts.append((start, position - start))
        position += end - start
    shifts.sort()
    for unit, start in list(database.rows("SELECT id, start FROM units WHERE path = ?", path)):
        shift = shifts[bisect_right(shifts, start, key=lambda entry: entry[0]) - 1][1]
        database.execute("UPDATE units SET start = start + ?, end = end + ? WHERE id = ?", shift, shift, unit)

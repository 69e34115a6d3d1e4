"""Writes to paths that are computed from data. `formats.paths.fill_path` keeps the data from reshaping them."""

from __future__ import annotations

import errno
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import cache, partial
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from fanfold.base.errors import Abort, ItemError, UsageError
from fanfold.connectors.files.appending import AppendedFile
from fanfold.connectors.files.encodings import LINES, UNWRITABLE, Codec, Refusals, unwritable
from fanfold.connectors.files.formats import as_named, is_table_file
from fanfold.connectors.files.opening import STANDARD_STREAM, reason
from fanfold.connectors.files.sinks import takes_rows
from fanfold.connectors.files.table_files import TableFile, table_files
from fanfold.connectors.files.writing import replace_file, writing
from fanfold.formats.json import BodyFormat
from fanfold.runtime.block import BlockResult
from fanfold.runtime.effects import Call
from fanfold.runtime.items import Batch, Item
from fanfold.runtime.ports import Sink
from fanfold.runtime.session import Session

_ERRORS_OF_THE_DISK = frozenset(
    {errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EIO, errno.EROFS, errno.EPIPE, errno.EMFILE, errno.ENFILE}
)


class FileWrite(Struct, frozen=True):
    path: str
    content: bytes
    replace: bool = False


async def write_file(call: Call, request: FileWrite) -> None:
    """An effect. The file's position is committed together with the call, so a resume adds no line twice."""
    if request.replace or not is_table_file(request.path):
        _write(call.session, request, is_call=True)
        return
    table = _table_at(call.session, request.path)
    for _, error in table.add([request.content]):
        raise error
    table.checkpoint()


def _write(session: Session, request: FileWrite, *, is_call: bool) -> None:
    path = f"./{STANDARD_STREAM}" if request.path == STANDARD_STREAM else request.path
    with _writing_for_item(path):
        if request.replace:
            replace_file(path, [as_named(path, request.content)])
            session.fsyncs.note(path, is_new=True)
            return
        with closing(AppendedFile(session, path, keeps_position=session.finite)) as file:
            file.append(request.content)
            if is_call:
                file.checkpoint()


def _table_at(session: Session, path: str) -> TableFile:
    try:
        with _writing_for_item(path):
            return table_files(session).at(path)
    except UsageError as error:
        raise Abort(str(error)) from None


@contextmanager
def _writing_for_item(path: str) -> Iterator[None]:
    """A path that cannot be used fails its item. A disk that cannot be written ends the run."""
    with writing(path):
        try:
            yield
        except (OSError, ValueError) as error:
            if isinstance(error, OSError) and error.errno in _ERRORS_OF_THE_DISK:
                raise
            raise ItemError(f"cannot write {path[:200]!r}: {reason(error)}", kind="target") from None


class ComputedFileSink(Sink):
    """Writes each item to its own path. It opens a file once for a block, so any number of files can be written."""

    def __init__(self, path_of: Callable[[Item, Batch, int], str], bodies: BodyFormat, codec: Codec = LINES) -> None:
        """`path_of` is given an item, its batch and its index there."""
        self._path_of, self._bodies, self._codec = path_of, bodies, codec

    def request_for(self, batch: Batch, index: int) -> FileWrite:
        content = self._codec.frame(self._bodies.encode(batch[index].body))
        return FileWrite(self._path_of(batch[index], batch, index), content, self._codec.replace)

    async def write(self, block: BlockResult, batches: list[Batch]) -> Batch:
        files, refused = self._by_path(batches)
        for path, entries in files.items():
            try:
                refusals = self._write(block.session, path, [content for _, content in entries])
                refused += [replace(entries[at][0], error=error) for at, error in refusals]
            except ItemError as error:
                refused += [replace(item, error=ItemError(error.message, kind=error.kind)) for item, _ in entries]
        return refused

    def _write(self, session: Session, path: str, contents: list[Any]) -> Refusals:
        if takes_rows(path, self._codec):
            return _table_at(session, path).add(contents)
        content = contents[-1] if self._codec.replace else b"".join(contents)
        _write(session, FileWrite(path, content, self._codec.replace), is_call=False)
        return []

    def _by_path(self, batches: list[Batch]) -> tuple[dict[str, list[tuple[Item, Any]]], Batch]:
        """Gives each item with its bytes, or with its body if its file takes rows."""
        files: dict[str, list[tuple[Item, Any]]] = {}
        refused, is_table = [], cache(partial(takes_rows, codec=self._codec))
        for batch in batches:
            for index, item in enumerate(batch):
                try:
                    path = self._path_of(item, batch, index)
                    content = item.body if is_table(path) else self._codec.frame(self._bodies.encode(item.body))
                    files.setdefault(path, []).append((item, content))
                except UNWRITABLE as error:
                    refused.append(replace(item, error=unwritable(error)))
        return files, refused

"""Writes to paths that are computed from data. `formats.paths.fill_path` keeps the data from reshaping them."""

from __future__ import annotations

import errno
from collections.abc import Callable
from contextlib import closing

from msgspec import Struct
from msgspec.structs import replace

from fanfold.base.errors import ItemError
from fanfold.connectors.files.appending import AppendedFile
from fanfold.connectors.files.encodings import LINES, UNWRITABLE, Codec, unwritable
from fanfold.connectors.files.opening import STANDARD_STREAM, reason
from fanfold.connectors.files.writing import replace_file, writing
from fanfold.formats.json import BodyFormat
from fanfold.runtime.block import BlockResult
from fanfold.runtime.effects import Call
from fanfold.runtime.items import Batch, Item
from fanfold.runtime.ports import Sink
from fanfold.runtime.session import Session

_ERRORS_OF_THE_DISK = frozenset({errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EIO, errno.EROFS, errno.EPIPE})


class FileWrite(Struct, frozen=True):
    path: str
    content: bytes
    replace: bool = False


async def write_file(call: Call, request: FileWrite) -> None:
    """An effect. The file's position is committed together with the call, so a resume adds no line twice."""
    _write(call.session, request, is_call=True)


def _write(session: Session, request: FileWrite, *, is_call: bool) -> None:
    """A path that cannot be used fails its item. A disk that cannot be written ends the run."""
    path = f"./{STANDARD_STREAM}" if request.path == STANDARD_STREAM else request.path
    with writing(path):
        try:
            if request.replace:
                replace_file(path, [request.content])
                session.fsyncs.note(path, is_new=True)
                return
            with closing(AppendedFile(session, path, keeps_position=session.finite)) as file:
                file.append(request.content)
                if is_call:
                    file.checkpoint()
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
            content = entries[-1][1] if self._codec.replace else b"".join([content for _, content in entries])
            try:
                _write(block.session, FileWrite(path, content, self._codec.replace), is_call=False)
            except ItemError as error:
                refused += [replace(item, error=ItemError(error.message, kind=error.kind)) for item, _ in entries]
        return refused

    def _by_path(self, batches: list[Batch]) -> tuple[dict[str, list[tuple[Item, bytes]]], Batch]:
        files: dict[str, list[tuple[Item, bytes]]] = {}
        refused = []
        for batch in batches:
            for index, item in enumerate(batch):
                try:
                    request = self.request_for(batch, index)
                    files.setdefault(request.path, []).append((item, request.content))
                except UNWRITABLE as error:
                    refused.append(replace(item, error=unwritable(error)))
        return files, refused

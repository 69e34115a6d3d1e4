"""What a task holds, in a form that can be stored, so that a task in another process can absorb it."""

from __future__ import annotations

from typing import Any

from fanfold.connectors.files import FileSink, appender
from fanfold.formats.json import BodyFormat
from fanfold.runtime.outcomes import BlockResult
from fanfold.runtime.session import Session

Remains = dict[str, Any]


def pack(block: BlockResult) -> Remains:
    """The task starts afresh. Its lines for files are kept by path, and written by the client."""
    holder = block.taken()
    block.error = None
    block.results.clear()
    appends = {}
    for sink, bodies in holder.appends.items():
        assert isinstance(sink, FileSink)
        appends[sink.path, sink.codec] = bodies
    return vars(holder) | {"session": None, "appends": appends}


def unpack(remains: Remains, session: Session, bodies: BodyFormat) -> BlockResult:
    block = BlockResult(session)
    appends = {appender(session, path, bodies, codec): lines for (path, codec), lines in remains["appends"].items()}
    vars(block).update(remains, session=session, appends=appends)
    return block

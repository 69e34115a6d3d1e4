"""What a task holds, in a form that can be stored, so that a task in another process can absorb it."""

from __future__ import annotations

from typing import Any

from fanfold.connectors.files import FileSink, appender
from fanfold.formats.json import BodyFormat
from fanfold.runtime.session import Session
from fanfold.runtime.task import Task

Remains = dict[str, Any]


def pack(task: Task) -> Remains:
    """The task starts afresh. Its lines for files are kept by path, and written by the client."""
    holder = task.taken()
    task.error = None
    task.results.clear()
    appends = {}
    for sink, bodies in holder.appends.items():
        assert isinstance(sink, FileSink)
        appends[sink.path, sink.codec] = bodies
    return vars(holder) | {"session": None, "appends": appends}


def unpack(remains: Remains, session: Session, bodies: BodyFormat) -> Task:
    task = Task(session)
    appends = {appender(session, path, bodies, codec): lines for (path, codec), lines in remains["appends"].items()}
    vars(task).update(remains, session=session, appends=appends)
    return task

"""Keeps a run's inputs apart from its outputs, and the same across a resume."""

from __future__ import annotations

import os
import stat
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any, TypeVar

from fanfold.base.errors import UsageError
from fanfold.connectors import files
from fanfold.connectors.files.marks import PathTemplate
from fanfold.connectors.files.staged_uploads import object_appender
from fanfold.formats.paths import fill_path
from fanfold.journal.named_secrets import starred
from fanfold.plan.nodes import Call, Const, Node
from fanfold.plan.walk import walk
from fanfold.runtime.ports import Combined, Source

_STANDARD_INPUT, _STANDARD_OUTPUT = 0, 1

S = TypeVar("S")
FileId = tuple[int, int]
"""A file's device and inode, which are the same under any of its names."""


def snapshot_inputs(sources: Iterable[Source]) -> list[Any]:
    """Gives plain data for the journal, from which `restore_inputs` makes the sources read the same again."""
    return [source.snapshot() for source in _with_snapshots(sources)]


def restore_inputs(sources: Iterable[Source], snapshots: Sequence[Any]) -> None:
    """Raises UsageError if an input has changed. It must come before anything else is asked of the sources."""
    readers = _with_snapshots(sources)
    if len(readers) != len(snapshots):
        raise UsageError("the flow has other inputs than the run began with, so it cannot be resumed")
    for source, snapshot in zip(readers, snapshots, strict=True):
        source.restore(snapshot)


def check_format_1_inputs(sources: Iterable[Source], marks: Iterable[Sequence[Any]]) -> None:
    """Format 1 kept the absolute path, size, time of modification and object version of all the inputs together."""
    now: set[tuple[str, int, int, str]] = set()
    for source in sources:
        statuses = {os.path.abspath(path): os.stat(path) for path in source.files()}
        now |= {(path, status.st_size, status.st_mtime_ns, "") for path, status in statuses.items()}
        now |= {(starred(url), size, 0, version) for url, size, version in source.objects()}
    if changed := now ^ set(map(tuple, marks)):
        raise files.changed_input(min(changed)[0])


def written_paths(nodes: Iterable[Node]) -> set[PathTemplate]:
    """Finds the paths that these parts of a plan compute, or write to from within a step."""
    found: set[PathTemplate] = set()
    for node in walk(nodes):
        if isinstance(node, Call) and node.function in (fill_path, files.appender, object_appender):
            first = next(part.value for part in node.arguments if isinstance(part, Const) and part.value is not None)
            found.add(first if isinstance(first, tuple) else (first,))
    return found


def expect_outputs(sources: Iterable[Source], written: Iterable[PathTemplate]) -> None:
    """Tells the sources where the run may write, so that they never read what it adds there."""
    computed = [template for template in written if len(template) > 1 and not files.is_object(template[0])]
    for source in _file_sources(sources):
        source.expect_outputs(computed)


def keep_from_watchers(sources: Iterable[Source], written: Sequence[PathTemplate]) -> None:
    from fanfold.connectors.files.watched import WatchedFiles

    for source in _sources_of(WatchedFiles, sources):
        source.leave_out(written)


def check_apart(sources: Sequence[Source], flow_files: Iterable[str], written: Iterable[str]) -> None:
    """Raises UsageError if an input or a file of the flow is also written, by name or as a standard stream."""
    written = set(written) - {files.STANDARD_STREAM}
    outputs = {*map(_id_of, written), _id_of(_STANDARD_OUTPUT)} - {None}
    read: list[str | int] = [*flow_files, *(path for source in sources for path in source.files())]
    if any(files.STANDARD_STREAM in source.paths for source in _file_sources(sources)):
        read.append(_STANDARD_INPUT)
    both = [url for source in sources for url, _, _ in source.objects() if url in written]
    both += [
        path if isinstance(path, str) else "standard input" for path in read if outputs and _id_of(path) in outputs
    ]
    if both:
        raise UsageError(f"{both[0]} is both read and written; give the output another path")


def check_not_standard_output(output: str) -> None:
    """`--output` replaces its file, which would remove the lines that `>>` is meant to keep."""
    if _id_of(_STANDARD_OUTPUT) is not None and _id_of(output) == _id_of(_STANDARD_OUTPUT) and os.path.getsize(output):
        raise UsageError(f"{output} is also standard output, and would be emptied; to append to it, give --output -")


def _id_of(file: str | int) -> FileId | None:
    """Only a regular file has one, since a terminal or /dev/null may well be both read and written."""
    with suppress(OSError, ValueError):
        status = os.stat(file)
        if stat.S_ISREG(status.st_mode):
            return status.st_dev, status.st_ino
    return None


def _file_sources(sources: Iterable[Source]) -> Iterator[files.FileSource]:
    return _sources_of(files.FileSource, sources)


def _with_snapshots(sources: Iterable[Source]) -> list[Any]:
    return [source for source in _sources_of(object, sources) if hasattr(source, "snapshot")]


def _sources_of(kind: type[S], sources: Iterable[Source]) -> Iterator[S]:
    for source in sources:
        if isinstance(source, Combined):
            yield from _sources_of(kind, source.sources)
        elif isinstance(source, kind):
            yield source

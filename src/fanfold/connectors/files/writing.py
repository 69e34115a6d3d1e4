"""Writes bytes to files, and turns a failure into a clear message."""

from __future__ import annotations

import io
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress

from fanfold.base.errors import Abort
from fanfold.connectors.files.opening import STANDARD_STREAM, is_plain_file, open_path, reason


class OutputClosed(Abort):
    """The reader of the output has closed it, as `head` does. The run ends without an error message."""


@contextmanager
def writing(path: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise write_error(path, error) from None


def write_error(path: str, error: OSError) -> Abort:
    if isinstance(error, BrokenPipeError):
        return OutputClosed("the output was closed")
    return Abort(f"cannot write {'standard output' if path == STANDARD_STREAM else path}: {reason(error)}")


def open_output(path: str, mode: str) -> io.FileIO:
    """Creates the folders that are missing."""
    try:
        return open_path(path, mode)
    except FileNotFoundError:
        os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
        return open_path(path, mode)


def write_all(file: io.FileIO, data: bytes | memoryview) -> None:
    rest = memoryview(data)
    while rest:
        written = file.write(rest)
        if written is None:  # Another process made the pipe non-blocking.
            from select import select

            select([], [file], [])
        rest = rest[written or 0 :]


def draft_of(path: str) -> str:
    """Gives the hidden name under which a file is written again, before it is swapped in."""
    folder, name = os.path.split(os.path.realpath(path))
    return os.path.join(folder, f".{name}.fanfold")


def replace_file(path: str, chunks: Iterable[bytes]) -> None:
    """A reader sees the old content or the new, never a part. A device or a pipe is only written to."""
    if path == STANDARD_STREAM or (os.path.exists(path) and not is_plain_file(path)):
        with open_output(path, "ab") as file:
            write_all(file, b"".join(chunks))
        return
    path = os.path.realpath(path)
    temporary = os.path.join(os.path.dirname(path), f".fanfold-{os.urandom(8).hex()}")
    try:
        with open_output(temporary, "xb") as file:
            with suppress(FileNotFoundError):
                os.chmod(temporary, os.stat(path).st_mode)
            for chunk in chunks:
                write_all(file, chunk)
        os.replace(temporary, path)
    finally:
        with suppress(OSError):
            os.remove(temporary)

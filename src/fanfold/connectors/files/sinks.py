"""Sinks for a file or standard output. They write whole blocks with no buffer, so a length is a checkpoint."""

from __future__ import annotations

import io
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any, Self, TypeVar

from msgspec import Struct

from fanfold.base.errors import Abort, ItemError
from fanfold.connectors.files.opening import STANDARD_STREAM, is_plain_file, open_path, reason
from fanfold.connectors.files.unsynced import Unsynced, unsynced_in
from fanfold.formats.json import BodyFormat
from fanfold.runtime.ports import BodySink, Recorder

if TYPE_CHECKING:
    from fanfold.runtime.session import Session

T = TypeVar("T")
Refusals = list[tuple[int, ItemError]]

UNWRITABLE = (ItemError, TypeError, ValueError, OverflowError, RecursionError)
"""How encoding a body can fail."""


class OutputClosed(Abort):
    """Whoever read the output has gone, as `head` does. There is nothing to report."""


class Codec(Struct, frozen=True):
    delimiter: bytes = b"\n"
    """Follows each body that does not end in it."""
    replace: bool = False
    """Each body replaces the file, atomically."""

    def frame(self, content: bytes) -> bytes:
        return content if content.endswith(self.delimiter) else content + self.delimiter


LINES = Codec()


@contextmanager
def writing(path: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise _write_error(path, error) from None


def _write_error(path: str, error: OSError) -> Abort:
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


def replace_file(path: str, chunks: Iterable[bytes]) -> None:
    """A reader sees the old content or the new, never a part. A device or a pipe is only written to."""
    if path == STANDARD_STREAM or (os.path.exists(path) and not is_plain_file(path)):
        with open_output(path, "ab") as file:
            write_all(file, b"".join(chunks))
        return
    path = os.path.realpath(path)
    draft = os.path.join(os.path.dirname(path), f".fanfold-{os.urandom(8).hex()}")
    try:
        with open_output(draft, "xb") as file:
            with suppress(FileNotFoundError):
                os.chmod(draft, os.stat(path).st_mode)
            for chunk in chunks:
                write_all(file, chunk)
        os.replace(draft, path)
    finally:
        with suppress(OSError):
            os.remove(draft)


def encode_each(bodies: Iterable[Any], encode: Callable[[Any], T]) -> tuple[list[T], Refusals]:
    encoded, refused = [], []
    for position, body in enumerate(bodies):
        try:
            encoded.append(encode(body))
        except UNWRITABLE as error:
            refused.append((position, unwritable(error)))
    return encoded, refused


def unwritable(error: Exception) -> ItemError:
    if isinstance(error, ItemError):
        return error
    cause = "it is nested beyond the nesting depth limit" if isinstance(error, RecursionError) else error
    return ItemError(f"the body cannot be written: {cause}", kind="output")


class FileSink(BodySink):
    """Appends to a file, which is created with its folders."""

    def __init__(self, path: str, bodies: BodyFormat, codec: Codec = LINES) -> None:
        self.path, self._bodies, self.codec = path, bodies, codec
        self.recorder, self._unsynced = Recorder(), Unsynced()
        self._file: io.FileIO | None = None

    def files(self) -> Sequence[str]:
        return () if self.path == STANDARD_STREAM else (self.path,)

    def within(self, session: Session) -> Self:
        self.recorder, self._unsynced = session.recorder, unsynced_in(session)
        return self

    async def open(self, session: Session) -> None:
        self.within(session)
        if not self.codec.replace:
            with writing(self.path):
                self._open()

    def write_bodies(self, bodies: list[Any]) -> Refusals:
        if self.only_appends:
            data, refused = self.encode(bodies)
            self.write_encoded(data)
            return refused
        parts, refused = self._framed(bodies)
        if parts:
            with writing(self.path):
                replace_file(self.path, parts[-1:])
            self._unsynced.note(self.path)
        return refused

    @property
    def only_appends(self) -> bool:
        """Writing is `encode`, which depends on nothing that came before, and then `write_encoded`."""
        return not self.codec.replace or self.path == STANDARD_STREAM

    def encode(self, bodies: list[Any]) -> tuple[bytes, Refusals]:
        if self.codec == LINES:
            try:
                return self._packed(self._bodies.encode_lines(bodies)), []
            except UNWRITABLE:
                pass  # The slow way finds which body it was.
        parts, refused = self._framed(bodies)
        return self._packed(b"".join(parts)), refused

    def write_encoded(self, data: bytes | memoryview) -> None:
        try:  # A server comes here for every request, and `writing` would add a microsecond.
            write_all(self._file or self._open(), data)
        except OSError as error:
            raise _write_error(self.path, error) from None
        self._unsynced.note("/dev/stdout" if self.path == STANDARD_STREAM else self.path)

    async def aclose(self) -> None:
        self._close()

    def _open(self) -> io.FileIO:
        self._file = open_output(self.path, "ab")
        if is_plain_file(self.path):
            if self.codec == LINES and not self.recorder.continues and _ends_in_mid_line(self.path):
                self._file.write(b"\n")  # Or the next record would be lost in what a crash left of one.
            self.recorder.track(self.path)
        return self._file

    def _framed(self, bodies: list[Any]) -> tuple[list[bytes], Refusals]:
        return encode_each(bodies, lambda body: self.codec.frame(self._bodies.encode(body)))

    def _packed(self, data: bytes) -> bytes:
        return data

    def _close(self) -> None:
        file, self._file = self._file, None
        if file is not None:
            with writing(self.path):
                file.close()


def _ends_in_mid_line(path: str) -> bool:
    with suppress(OSError), open_path(path, "rb") as file:
        file.seek(-1, os.SEEK_END)
        return file.read(1) != b"\n"
    return False


def appender(session: Session, path: str, bodies: BodyFormat, codec: Codec = LINES) -> FileSink:
    """The session's one sink for this file, for `Task.append`. It opens the file when it first writes."""
    key = (FileSink, os.path.normpath(path), bodies, codec)
    return session.resource(key, lambda: FileSink(path, bodies, codec).within(session))


def object_appender(session: Session | None, url: str, bodies: BodyFormat, codec: Codec = LINES) -> BodySink:
    """With a session, its one sink for this object, for `Task.append`. Without, a sink to be opened."""
    from fanfold.connectors.files.staged_uploads import ObjectFile

    sink = ObjectFile(url, bodies, lambda draft: FileSink(draft, bodies, codec), appends=True)
    sink.session = session
    return sink if session is None else session.local((ObjectFile, url), lambda: sink)

"""Gives an input as a file that can be read in any order, for the formats whose index is at their end."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

from fanfold.base.errors import ItemError
from fanfold.connectors.files.opening import ByteInput, is_plain_file, reason


@contextmanager
def seekable(source: ByteInput) -> Iterator[IO[bytes]]:
    """A pipe, a download, an object or a compressed file is first copied to a temporary file, which has no name."""
    if source.offset:  # A worker process has guessed that a record starts there.
        raise ItemError("it can be read only from its start", kind="input")
    if source.size is not None and is_plain_file(source.name):
        with open(source.name, "rb") as file:
            yield file
        return
    from tempfile import TemporaryFile

    with TemporaryFile() as copy:
        for chunk in source.chunks:
            try:
                copy.write(chunk)
            except OSError as error:
                raise OSError(f"cannot keep a temporary copy (TMPDIR says where): {reason(error)}") from None
        copy.seek(0)
        yield copy

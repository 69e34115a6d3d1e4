"""Output files that a power cut could still cut short."""

from __future__ import annotations

import errno
import os
from contextlib import suppress
from typing import TYPE_CHECKING

from fanfold.base.errors import Abort

if TYPE_CHECKING:
    from fanfold.runtime.session import Session


class Unsynced:
    """Sinks note what they write. A source that cannot take its records again calls `sync` before it lets them go."""

    def __init__(self) -> None:
        self._paths: set[str] | None = None
        self._failure: Abort | None = None

    def watch(self) -> Unsynced:
        """Until a source says this, nothing is noted."""
        from threading import Lock

        if self._paths is None:
            self._paths, self._turn = set(), Lock()
        return self

    def note(self, path: str) -> None:
        if self._paths is not None:
            self._paths.add(path)

    def sync(self) -> None:
        """Waits for the disk, in any thread. A new file is found again only if its folder is synced too."""
        assert self._paths is not None
        with self._turn:
            written = list(self._paths)
            self._paths.difference_update(written)
            files = list(filter(os.path.isfile, written))
            for path in (*files, *{os.path.dirname(os.path.realpath(file)) for file in files}):
                self._failure = self._failure or _sync(path)
            if self._failure is not None:  # The system reports lost writes only once.
                raise self._failure


def _sync(path: str) -> Abort | None:
    with suppress(FileNotFoundError, PermissionError):  # It was moved on, or is ours only to write.
        descriptor = os.open(path, os.O_RDONLY if os.name == "posix" else os.O_RDWR)
        try:
            os.fsync(descriptor)
        except OSError as error:
            if error.errno != errno.EINVAL:  # Its file system has no such thing.
                return Abort(f"cannot write {path}: {error.strerror}")
        finally:
            os.close(descriptor)
    return None


def unsynced_in(session: Session) -> Unsynced:
    return session.resource(Unsynced, Unsynced)

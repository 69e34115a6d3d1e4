"""Tracks the output files that a power cut could still cut short."""

from __future__ import annotations

import errno
import os
from _thread import allocate_lock
from contextlib import suppress

from fanfold.base.errors import Abort


class FsyncTracker:
    """Sinks note what they write. Before a source is told that its records are safe, `sync` is called."""

    def __init__(self) -> None:
        self._watching = False
        self._paths: set[str] = set()
        self._folders: set[str] = set()
        self._lock = allocate_lock()
        self._failure: Abort | None = None

    def watch(self) -> FsyncTracker:
        """Until a source says this, nothing is noted."""
        self._watching = True
        return self

    def note(self, path: str, *, is_new: bool) -> None:
        """A file that may be new is found again only if its folder is synced too."""
        if self._watching:
            self._paths.add(path)
            if is_new:
                self._folders.add(os.path.dirname(os.path.realpath(path)))

    def sync(self) -> None:
        """Waits for the disk, in any thread."""
        with self._lock:
            for noted in (self._paths, self._folders):
                paths = list(noted)
                noted.difference_update(paths)
                for path in paths:
                    self._failure = self._failure or sync_path(path)
            if self._failure is not None:  # The system reports lost writes only once.
                raise self._failure


def sync_path(path: str) -> Abort | None:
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

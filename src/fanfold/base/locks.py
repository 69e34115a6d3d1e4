"""Locks a file until the process ends or releases it. It uses SQLite's lock, which works on every system."""

from __future__ import annotations

import os
import sqlite3


class FileLock:
    """An exclusive lock that other processes see."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._connection: sqlite3.Connection | None = None

    def acquire(self, timeout: float = 0.2) -> bool:
        """Someone who only looks holds it for an instant, hence the timeout."""
        connection = sqlite3.connect(self._path, isolation_level=None, check_same_thread=False, timeout=timeout)
        try:
            connection.executescript("PRAGMA journal_mode = OFF; BEGIN EXCLUSIVE")
        except sqlite3.OperationalError:
            connection.close()
            return False
        self._connection = connection
        return True

    def release(self) -> None:
        if self._connection is not None:
            self._connection.close()

    def is_held(self) -> bool:
        held = os.path.exists(self._path) and not self.acquire(timeout=0.02)
        self.release()
        return held


def set_up_shared(connection: sqlite3.Connection, path: str, script: str) -> None:
    """Runs the script under a lock, since SQLite does not wait for a process that is turning on its write-ahead log."""
    lock = FileLock(path if path == ":memory:" else f"{path}.lock")
    lock.acquire(timeout=30)
    try:
        connection.executescript(script)
    finally:
        lock.release()

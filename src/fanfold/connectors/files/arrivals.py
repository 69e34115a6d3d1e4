"""Tells which of the files that a glob matches are complete, and have not been taken yet."""

from __future__ import annotations

import errno
import os
import signal
import sys
from collections.abc import Callable, Mapping, Sequence

from msgspec import Struct
from xxhash import xxh3_64

from fanfold.connectors.files.opening import is_object

QUIET_SECONDS = 1.0
"""For which a file must not have changed, if the system says that nobody has it open for writing."""
QUIET_SECONDS_IF_UNSURE = 5.0
REMEMBERED_SECONDS = 7 * 24 * 3600
"""For which a file that has gone is remembered, since its volume may only have been unmounted."""
_UNFINISHED = (".tmp", ".temp", ".part", ".partial", ".filepart", ".crdownload", ".swp", "~")

Listing = Mapping[str, tuple[int, str]]
"""The size and the version of each file. A local file's version is its time of modification."""


class Taken(Struct, frozen=True, array_like=True):
    """A file as it was taken. The order of its fields is part of the stored format."""

    path: str
    size: int
    version: str
    digest: str = ""
    """Of its content."""
    records: int = 0
    """How many of its records have been given to the flow."""
    last: str = ""
    """A digest of the last of them, which may have been written only in part."""
    is_read: bool = False
    gone_since: float | None = None


def is_unfinished(path: str, patterns: Sequence[str]) -> bool:
    """Whether it has a name that programs give to a file while they write it, and that no glob asks for."""
    return any(path.endswith(end) and not any(each.endswith(end) for each in patterns) for end in _UNFINISHED)


class Arrivals:
    def __init__(self, now: Callable[[], float]) -> None:
        self._now = now
        self._unchanged_since: dict[str, tuple[tuple[int, str], float]] = {}

    def complete(self, listing: Listing, taken: Mapping[str, Taken], most: int) -> list[Taken]:
        """Gives those to read next, in the order of the listing."""
        now, before = self._now(), self._unchanged_since
        new = {path: found for path, found in listing.items() if found[0] and not _is_taken(taken.get(path), found)}
        self._unchanged_since = {
            path: before[path] if path in before and before[path][0] == found else (found, now)
            for path, found in new.items()
        }
        ready: list[Taken] = []
        for path, (found, since) in self._unchanged_since.items():
            if len(ready) < most and (is_object(path) or _is_complete(path, now - since)):
                ready.append(_to_take(path, *found, taken.get(path)))
        return ready

    def put_off(self, file: Taken) -> None:
        self._unchanged_since[file.path] = (file.size, file.version), self._now() + QUIET_SECONDS_IF_UNSURE


def _is_taken(earlier: Taken | None, found: tuple[int, str]) -> bool:
    return earlier is not None and earlier.is_read and (earlier.size, earlier.version) == found


def _is_complete(path: str, quiet_seconds: float) -> bool:
    if quiet_seconds < QUIET_SECONDS:
        return False
    has_writer = _has_writer(path)
    return quiet_seconds >= QUIET_SECONDS_IF_UNSURE if has_writer is None else not has_writer


def _has_writer(path: str) -> bool | None:
    """Linux grants a read lease only on a file that nobody has open for writing. It tells only the file's owner."""
    if sys.platform != "linux":
        return None
    import fcntl

    try:
        with open(path, "rb") as file:
            fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)  # A writer that came now would otherwise end the process.
            fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_RDLCK)
    except OSError as error:
        return True if error.errno == errno.EAGAIN and _is_local(path) else None
    return False


def _is_local(path: str) -> bool:
    """NFS and SMB also refuse a lease that their server has not granted, whether or not there is a writer."""
    device = os.stat(path).st_dev
    with open("/proc/self/mountinfo", errors="replace") as mounts:
        kinds = [
            line.partition(" - ")[2] for line in mounts if line.split()[2] == f"{os.major(device)}:{os.minor(device)}"
        ]
    return not any(kind.startswith(("nfs", "cifs", "smb")) for kind in kinds)


def _to_take(path: str, size: int, version: str, earlier: Taken | None) -> Taken:
    file = Taken(path, size, version, version if is_object(path) else _digest(path, size))
    if earlier is None or earlier.gone_since is not None or earlier.size > size:
        return file
    start = file.digest if earlier.size == size or is_object(path) else _digest(path, earlier.size)
    return Taken(path, size, version, file.digest, earlier.records, earlier.last) if start == earlier.digest else file


def _digest(path: str, size: int) -> str:
    """It is empty for a file that cannot be read, which its reader then says."""
    digest = xxh3_64()
    try:
        with open(path, "rb") as file:
            while size and (chunk := file.read(min(size, 1 << 20))):
                digest.update(chunk)
                size -= len(chunk)
    except OSError:
        return ""
    return digest.hexdigest()

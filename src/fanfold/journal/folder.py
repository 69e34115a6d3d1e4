"""The folder that holds the runs: `open/` for those that can be resumed or retried, `done/` for summaries."""

from __future__ import annotations

import errno
import os
import sys
import time
from contextlib import suppress

from fanfold.base.errors import UsageError

SUMMARIES_KEPT = 1000
DRAFTS = ".drafts"
"""Follows a run's path in the name of its folder of unfinished uploads."""
FORMAT_1_CALLS = "-calls"
"""Likewise, of the file in which format 1 had its latest calls."""


def home() -> str:
    return os.path.abspath(os.environ.get("FANFOLD_HOME") or os.path.join(_state_folder(), "fanfold"))


def _state_folder() -> str:
    """Importing `platformdirs` for this would add an eighth to every start."""
    if sys.platform == "win32":
        return os.environ.get("LOCALAPPDATA") or os.path.expanduser("~/AppData/Local")
    usual = "~/Library/Application Support" if sys.platform == "darwin" else "~/.local/state"
    return os.environ.get("XDG_STATE_HOME") or os.path.expanduser(usual)


def new_run_path() -> str:
    """Names sort by the time at which the run began. Raises OSError."""
    folder = home()
    os.makedirs(folder, 0o700, exist_ok=True)
    for part in ("open", "done"):
        os.makedirs(os.path.join(folder, part), 0o700, exist_ok=True)
    if not os.access(os.path.join(folder, "open"), os.W_OK):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
    return os.path.join(folder, "open", f"{time.time_ns():020}-{os.urandom(4).hex()}.db")


def why_unusable(error: OSError) -> str:
    return f"cannot keep a journal in {home()}: {error.strerror}"


def id_of(path: str) -> str:
    return os.path.basename(path).removesuffix(".db").partition("-")[2]


def started_at(path: str) -> float:
    return int(os.path.basename(path).partition("-")[0]) / 1e9


def run_paths(*parts: str) -> list[str]:
    """Newest first."""
    found = []
    for folder in [os.path.join(home(), part) for part in parts or ("open", "done")]:
        with suppress(FileNotFoundError, NotADirectoryError):
            found += [(name, folder) for name in os.listdir(folder) if name.endswith(".db")]
    return [folder + os.sep + name for name, folder in sorted(found, reverse=True)]  # Every clean run comes here.


def find_run(name: str) -> str:
    """By its id, a unique prefix of that, or `last`."""
    paths = run_paths()
    found = paths[:1] if name == "last" else [path for path in paths if name and id_of(path).startswith(name)]
    if not found:
        raise UsageError(f"no run {'is on record' if name == 'last' else f'is called `{name}`'} in {home()}")
    if len(found) > 1:
        raise UsageError(f"`{name}` fits several runs: {', '.join(map(id_of, found[:5]))}")
    return found[0]


def file_as_done(path: str) -> None:
    """The oldest summaries make room, so that a flow that runs every minute does not fill the disk."""
    done = os.path.join(os.path.dirname(os.path.dirname(path)), "done", os.path.basename(path))
    os.makedirs(os.path.dirname(done), 0o700, exist_ok=True)
    os.replace(path, done)
    for old in {path, *run_paths("done")[SUMMARIES_KEPT:]} - {done}:
        delete_run(old)


def delete_run(path: str) -> None:
    if os.path.isdir(path + DRAFTS):
        from shutil import rmtree

        rmtree(path + DRAFTS, ignore_errors=True)
    for suffix in ("", "-wal", "-shm", ".lock", ".retry", "-writes", FORMAT_1_CALLS):
        with suppress(FileNotFoundError, PermissionError):
            os.remove(path + suffix)

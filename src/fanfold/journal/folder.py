"""The folder that holds the runs: `open/` for those that can be resumed or retried, `done/` for summaries."""

from __future__ import annotations

import os
import time
from contextlib import suppress

from fanfold.base.errors import UsageError

SUMMARIES_KEPT = 1000
DRAFTS = ".drafts"
"""Follows a run's path in the name of its folder of unfinished uploads."""


def home() -> str:
    if chosen := os.environ.get("FANFOLD_HOME"):
        return os.path.abspath(chosen)
    from platformdirs import user_state_dir

    return user_state_dir("fanfold", appauthor=False)


def new_run_path() -> str:
    """Names sort by the time at which the run began. Raises OSError."""
    folder = home()
    os.makedirs(folder, 0o700, exist_ok=True)
    for part in ("open", "done"):
        os.makedirs(os.path.join(folder, part), 0o700, exist_ok=True)
    return os.path.join(folder, "open", f"{time.time_ns():020}-{os.urandom(4).hex()}.db")


def why_unusable(error: OSError) -> str:
    return f"cannot keep a journal in {home()}: {error.strerror}"


def id_of(path: str) -> str:
    return os.path.basename(path).removesuffix(".db").partition("-")[2]


def started_at(path: str) -> float:
    return int(os.path.basename(path).partition("-")[0]) / 1e9


def run_paths(*parts: str) -> list[str]:
    """Newest first."""
    paths = []
    for folder in [os.path.join(home(), part) for part in parts or ("open", "done")]:
        with suppress(FileNotFoundError, NotADirectoryError):
            paths += [os.path.join(folder, name) for name in os.listdir(folder) if name.endswith(".db")]
    return sorted(paths, key=os.path.basename, reverse=True)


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
    for suffix in ("", "-wal", "-shm", ".lock"):
        with suppress(FileNotFoundError, PermissionError):
            os.remove(path + suffix)

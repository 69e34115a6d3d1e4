"""A small working flow in each dialect, with its test. The input is the same for all."""

from __future__ import annotations

import os
from importlib.resources import files

from fanfold.base.errors import UsageError

_INPUT = "orders.jsonl"


def write_starter(dialect: str, folder: str) -> list[str]:
    """Gives the paths that it wrote. It writes all of them or none, and never over a file."""
    here = files(__name__)
    starters = [here / dialect / "flow.yaml", here / dialect / "flow_test.yaml", here / _INPUT]
    paths = [os.path.normpath(os.path.join(folder, starter.name)) for starter in starters]
    if taken := [path for path in paths if os.path.lexists(path)]:
        raise UsageError(f"{', '.join(taken)} would be overwritten; name another folder: fanfold init {dialect} FOLDER")
    try:
        os.makedirs(folder, exist_ok=True)
        for starter, path in zip(starters, paths, strict=True):
            with open(path, "xb") as file:
                file.write(starter.read_bytes())
    except OSError as error:
        raise UsageError(f"cannot write in {folder}: {error.strerror}") from None
    return paths

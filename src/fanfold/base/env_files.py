"""Reads variables from dotenv files."""

from __future__ import annotations

import os
from collections.abc import Iterable
from io import StringIO

from fanfold.base.diagnostics import flow_error
from fanfold.base.sources import peek_source

_HINT = "write NAME=VALUE, with quotes round a value that has several lines"


def read_env_files(paths: Iterable[str]) -> dict[str, str]:
    """Gives the variables of them all. A later file wins, and a value is never expanded."""
    return {name: value for path in paths for name, value in _assignments(path)}


def reread_env_files(paths: Iterable[str]) -> dict[str, str]:
    """Gives those of a run that began earlier or elsewhere. If a file is gone, the run names what it lacks."""
    return read_env_files(filter(os.path.isfile, paths))


def export(variables: dict[str, str]) -> None:
    """Makes them the process's, with the bytes that a shell would give it in any locale."""
    os.environ.update({os.fsdecode(name.encode()): os.fsdecode(value.encode()) for name, value in variables.items()})


def _assignments(path: str) -> Iterable[tuple[str, str]]:
    from dotenv.parser import parse_stream

    for name, value, (written, line), is_invalid in parse_stream(StringIO(peek_source(path).text)):
        if is_invalid or (name is not None and (value is None or "=" in name or "\0" in written)):
            line += written[: len(written) - len(written.lstrip())].count("\n")
            raise flow_error(f"{path}:{line}: this line sets no variable", None, _HINT)  # An excerpt could be a secret.
        if name is not None and value is not None:
            yield name, value

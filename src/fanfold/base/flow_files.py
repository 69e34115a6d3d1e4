"""Finds the files that a command line means by a glob, a folder or `./...`."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator

from fanfold.base.errors import UsageError

EXTENSIONS = (".yaml", ".yml")
TEST_SUFFIXES = ("_benthos_test", "_bento_test", "_test")
"""The tests of `x.yaml` may be in `x_test.yaml`."""


def matching_files(patterns: Iterable[str]) -> list[str]:
    """Gives the files that the globs match, each once. A plain name is given as it is, whether or not it exists."""
    found = (path for pattern in patterns for path in _matches(pattern) if path == pattern or os.path.isfile(path))
    return list({os.path.abspath(path): path for path in found}.values())


def _matches(pattern: str) -> list[str]:
    from glob import glob, has_magic

    return [pattern] if os.path.exists(pattern) or not has_magic(pattern) else sorted(glob(pattern, recursive=True))


def yaml_files(patterns: Iterable[str]) -> dict[str, str | None]:
    """Gives each file that is named, and each YAML file under a folder that is named, together with that folder."""
    found: dict[str, str | None] = {}
    for pattern in patterns:
        paths = _matches(os.path.dirname(pattern) or "." if os.path.basename(pattern) == "..." else pattern)
        if not paths:
            raise UsageError(f"no file matches {pattern}")
        for path in map(os.path.normpath, paths):
            if os.path.isdir(path):
                found |= {each: path for each in _files_under(path) if each not in found}
            else:
                found[path] = None
    return found


def _files_under(folder: str) -> Iterator[str]:
    for parent, folders, names in os.walk(folder):
        folders[:] = sorted(name for name in folders if not name.startswith(".") and name != "node_modules")
        yield from (os.path.normpath(os.path.join(parent, name)) for name in sorted(names) if name.endswith(EXTENSIONS))


def is_test_file(path: str) -> bool:
    return os.path.splitext(path)[0].endswith(TEST_SUFFIXES)

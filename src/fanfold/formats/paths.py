"""Fills data into a file path. The data can name a file or folder, but cannot lead out of the path's folder."""

from __future__ import annotations

import os
from itertools import chain

from fanfold.base.errors import ItemError
from fanfold.base.traits import pure

_FORBIDDEN = frozenset("/\\\0:" if os.name == "nt" else "/\\\0")


@pure
def fill_path(template: tuple[str, ...], *values: str) -> str:
    """The template is the flow's own text before, between and after the values."""
    for value in values:
        if found := _FORBIDDEN.intersection(value):
            raise ItemError(f"{value[:100]!r} cannot be placed in a file path: it holds {min(found)!r}", kind="target")
    path = "".join(chain.from_iterable(zip(template, (*values, ""), strict=True)))
    for written, filled in zip(_segments("\0".join(template)), _segments(path), strict=True):
        if "\0" in written and filled in ("", ".", ".."):
            raise ItemError(f"{filled!r} cannot be the name of a file or folder, in {path[:200]!r}", kind="target")
    return path


def _segments(path: str) -> list[str]:
    return path.replace(os.sep, "/").split("/")

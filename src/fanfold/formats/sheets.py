"""Names the columns of a table, and escapes the cells that a spreadsheet would run as formulas."""

from __future__ import annotations

import re
from collections import Counter

_FORMULA_OPENINGS = ("=", "+", "-", "@", "\t", "\r")
_NUMBER = r"[-+](?:[0-9]++[.,]?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?"


def column_names(header: list[str]) -> list[str]:
    """Gives the header's names. A repeated or missing name is numbered."""
    visible = [name.strip() for name in header]
    names: dict[str, None] = {}
    reserved, copies = set(visible), Counter[str]()
    for position, written in enumerate(visible, 1):
        name = written or f"column_{position}"
        while name in names or (name != written and name in reserved):
            copies[written] += 1
            name = f"{written or 'column'}_{copies[written] + 1}"
        names[name] = None
    return list(names)


def defused(cells: list[str]) -> list[str]:
    """Text that a spreadsheet would run as a formula gets an apostrophe."""
    if not re.search(r"\0[-=+@\t\r]", "\0".join(["", *cells])):
        return cells
    return [f"'{c}" if c.startswith(_FORMULA_OPENINGS) and not re.fullmatch(_NUMBER, c) else c for c in cells]

"""Names the columns of a table, spells its durations, and escapes the cells that a spreadsheet would run."""

from __future__ import annotations

import re
from collections import Counter

_FORMULA_OPENINGS = ("=", "+", "-", "@", "\t", "\r")
_NUMBER = r"[-+](?:[0-9]++[.,]?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?"


def column_names(header: list[str], first: int = 1) -> list[str]:
    """Gives the header's names. A repeated or missing name is numbered, from the first column's number on."""
    visible = [name.strip() for name in header]
    names: dict[str, None] = {}
    reserved, copies = set(visible), Counter[str]()
    for position, written in enumerate(visible, first):
        name = written or f"column_{position}"
        while name in names or (name != written and name in reserved):
            copies[written] += 1
            name = f"{written or 'column'}_{copies[written] + 1}"
        names[name] = None
    return list(names)


def iso_duration(ticks: int, places: int) -> str:
    """Gives ISO 8601 text, such as `PT36H5M`. A tick is the last of so many decimal places of a second."""
    seconds, fraction = divmod(abs(ticks), 10**places)
    amounts = {"H": seconds // 3600, "M": seconds // 60 % 60, "S": f"{seconds % 60}.{fraction:0{places}}".rstrip("0")}
    parts = [f"{amount}".rstrip(".") + unit for unit, amount in amounts.items() if amount not in (0, "0.")]
    return f"{'-' * (ticks < 0)}PT{''.join(parts) or '0S'}"


def defused(cells: list[str]) -> list[str]:
    """Text that a spreadsheet would run as a formula gets an apostrophe."""
    if not re.search(r"\0[-=+@\t\r]", "\0".join(["", *cells])):
        return cells
    return [f"'{c}" if c.startswith(_FORMULA_OPENINGS) and not re.fullmatch(_NUMBER, c) else c for c in cells]

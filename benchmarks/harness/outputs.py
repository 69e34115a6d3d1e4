"""Whether two programs gave the same output."""

import csv
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec

from harness.processes import Failed

Lines = Counter[bytes]
"""How often each line occurs. Order is left out, since it is up to Benthos's threads and to HTTP clients."""


def _number(text: str) -> float:
    number = float(text)
    return int(number) if number.is_integer() else number


_decode = msgspec.json.Decoder(float_hook=_number).decode
canonical = msgspec.json.Encoder(order="sorted").encode


def read(path: Path, *, lists: bool = False, padded: bool = False) -> Lines:
    """In one spelling of JSON. With `lists`, each line is an array, whose elements count as lines.

    If it is `padded`, a null stands for a key that is left out, since every row of a query has the same columns.
    """
    values = _values(path)
    if padded:
        values = ({key: cell for key, cell in row.items() if cell is not None} for row in values)
    return Counter(map(canonical, (element for value in values for element in value) if lists else values))


def check(found: Lines, expected: Lines) -> None:
    if not expected:
        raise Failed("there is no output to compare with")
    if found.items() != expected.items():
        extra, missing = next(iter(found - expected), b""), next(iter(expected - found), b"")
        raise Failed(
            f"the outputs differ: {found.total():,} lines for {expected.total():,};"
            f" unexpected {extra[:300]!r}, missing {missing[:300]!r}"
        )


def check_repeats(path: Path, part: bytes, times: int) -> None:
    with path.open("rb") as file:
        if not all(file.read(len(part)) == part for _ in range(times)) or file.read(1):
            raise Failed(f"the output is not the smaller one {times} times over")


def _values(path: Path) -> Iterator[Any]:
    with path.open(encoding="utf-8-sig", newline="") as file:
        if path.suffix == ".csv":
            yield from csv.DictReader(file)
        else:
            yield from (_decode(line) if line[0] in "[{" else line for line in map(str.strip, file) if line)

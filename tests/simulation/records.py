"""The input: nested items, each with an id that begins with its parent's, so that it can be traced anywhere."""

from __future__ import annotations

import gzip
import io
import json
import re
import tarfile
from collections.abc import Iterator
from random import Random
from typing import Any

UNWANTED, BROKEN = 0, 7
"""The values of `n` for which a filter drops an item, and for which a bug in the flow fails it."""
SECRET = "Vq5xT81mKd3Zr7Hc0BnW"
"""It is in a variable, in every item and in the service's refusals."""
_ID = re.compile(r"item(?:-\d+)+")
Record = dict[str, Any]


def draw_records(random: Random, levels: int, *, one: bool, duplicates: bool) -> list[Record]:
    """A duplicate is an exact copy, so that it does not matter which of the two gets through."""

    def items(prefix: str, size: int, below: int) -> list[Record]:
        made: list[Record] = []
        for index in range(size):
            item = {"id": f"{prefix}-{index}", "n": random.choice([UNWANTED, UNWANTED, BROKEN, *range(10)])}
            item["note"] = SECRET
            if below:
                most = 8 if one and prefix == "item" else 3
                item["items"] = items(item["id"], random.choice([0, *range(1, most + 1), most, 2]), below - 1)
            made.append(random.choice(made) if duplicates and made and random.random() < 0.3 else item)
        return made

    return items("item", 1 if one else random.randint(2, 8 - 2 * levels), levels)


def ids_in(value: object) -> list[str]:
    return _ID.findall(value if isinstance(value, str) else repr(value))


def is_id(value: object) -> bool:
    return isinstance(value, str) and _ID.fullmatch(value) is not None


def is_within(inner: str, outer: str) -> bool:
    return f"{inner}-".startswith(f"{outer}-")


def leaves(items: list[Record], *, wanted_only: bool = False) -> Iterator[str]:
    for item in items:
        if not (wanted_only and item["n"] == UNWANTED):
            yield from leaves(item["items"], wanted_only=wanted_only) if "items" in item else [item["id"]]


def pyarrow_file(records: list[Record]) -> bytes:
    import pyarrow
    from pyarrow import parquet

    parquet.write_table(pyarrow.Table.from_pylist(records), file := io.BytesIO(), row_group_size=3)
    return file.getvalue()


def encode(records: list[Record], effects: set[str]) -> bytes:
    """Gives the input file in the format that the flow reads."""
    lines = [json.dumps(record).encode() + b"\n" for record in records]
    if "reads-array" in effects:
        return json.dumps(records).encode()
    if "reads-parquet" in effects:
        return pyarrow_file(records)
    if "reads-tar" in effects:
        with tarfile.open(fileobj=(archive := io.BytesIO()), mode="w") as tar:
            for number, line in enumerate(lines):
                header = tarfile.TarInfo(str(number))
                header.size = len(line)
                tar.addfile(header, io.BytesIO(line))
        return archive.getvalue()
    return gzip.compress(b"".join(lines), mtime=0) if "reads-gzip" in effects else b"".join(lines)

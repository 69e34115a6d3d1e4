"""Reads the rows of a Parquet file a few at a time, in memory that does not depend on the size of its row groups."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any

import pyarrow as pa
from pyarrow import parquet

from fanfold.base import limits
from fanfold.base.errors import ItemError
from fanfold.formats.parquet.values import objects_of

_MOST_ROWS = 2000
_BLOCK_BYTES = 16 * limits.BLOCK_BYTES


class ParquetReader:
    """An open Parquet file. Whatever is wrong with it raises ItemError."""

    def __init__(self, content: IO[bytes] | bytes) -> None:
        with _reading("it is not a Parquet file, or it is truncated"):
            self._file = parquet.ParquetFile(
                pa.BufferReader(content) if isinstance(content, bytes) else content,
                buffer_size=limits.BLOCK_BYTES,
                pre_buffer=False,
                coerce_int96_timestamp_unit="us",  # Spark's dates such as 9999-12-31 would wrap round in nanoseconds.
                page_checksum_verification=True,
            )
            self.schema = self._file.schema_arrow
        self.size: int = self._file.metadata.num_rows

    def blocks(self) -> Iterator[list[dict[str, Any]]]:
        done = 0
        for number in range(self._file.num_row_groups):
            group = self._file.metadata.row_group(number)
            size = max(1, min(_MOST_ROWS, _BLOCK_BYTES * group.num_rows // (group.total_byte_size or 1)))
            with _reading(f"the Parquet file is damaged after row {done:,}"):
                for batch in self._file.iter_batches(size, [number], use_threads=False):
                    done += len(batch)
                    yield objects_of(batch.schema.names, batch.columns, len(batch))
        if done != self.size:
            raise ItemError(f"the Parquet file is damaged: it has {done:,} of its {self.size:,} rows", kind="input")

    def rows(self) -> list[dict[str, Any]]:
        return [row for block in self.blocks() for row in block]


@contextmanager
def _reading(complaint: str) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError, UnicodeError) as error:
        raise ItemError(f"{complaint}: {' '.join(str(error).split())}", kind="input") from None

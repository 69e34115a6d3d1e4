"""Writes rows as a Parquet file, whose schema is the narrowest that holds all of them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import chain
from typing import IO, Any

import pyarrow as pa
from msgspec.structs import replace
from pyarrow import parquet

from fanfold.base import limits
from fanfold.formats import bad_values
from fanfold.formats.parquet.columns import Column, NotPlain, Objects, as_plain, declared_columns
from fanfold.formats.parquet.reading import ParquetReader
from fanfold.formats.parquet.values import is_text
from fanfold.formats.tables import ColumnBlock, Row, TableWriter

_GROUP_ROWS, _GROUP_BYTES = 128 * 1024, 16 * limits.MIB
"""A row group is held in memory, and ends at either."""
_DICTIONARY_BYTES = 128 * 1024
"""A column with more distinct values than fit in this is written without a dictionary, in half the time."""
_INFERRED = {b"fanfold.schema": b"inferred"}
"""Marks a file whose types came from its values, so that they may widen when rows are added."""


class ParquetWriter(TableWriter):
    opening = b"PAR1"

    def __init__(self, schema: Any = None, *, compression: str = "snappy", encoding: str = "RLE_DICTIONARY") -> None:
        """The columns of an Arrow `schema` keep their types, and other keys become columns after them."""
        self._compression, self._encoding = compression, encoding
        self._table = Objects(fields=declared_columns(schema or ()))
        self._is_inferred, self._has_rows = not schema, False

    def admit(self, block: ColumnBlock) -> None:
        table = self._table if block.schema is None else self._declaring(block.schema)
        try:
            self._table = table.with_columns(block.columns, block.size)
        except NotPlain:
            block.columns = as_plain(block.columns)
            self._table = table.with_columns(block.columns, block.size)
        self._is_inferred &= block.schema is None
        self._has_rows |= block.size > 0

    def _declaring(self, schema: Any) -> Objects:
        """Only a column that has had no value yet can still be given a type."""
        known = self._table.fields
        new = declared_columns(field for field in schema if type(known.get(field.name, Column())) is Column)
        if self._has_rows:
            new = {name: replace(column, is_required=False) for name, column in new.items()}
        return Objects(fields=known | new)

    def read(self, file: IO[bytes]) -> tuple[Any, Iterator[Row]]:
        reader = ParquetReader(file)
        rows = chain.from_iterable(as_plain(block) if bad_values.existing else block for block in reader.blocks())
        return None if reader.schema.metadata == _INFERRED else reader.schema, rows

    def write(self, file: IO[bytes], blocks: Iterable[ColumnBlock]) -> None:
        schema = pa.schema(self._table.arrow_fields(), _INFERRED if self._is_inferred else None)
        texts = [field.name for field in schema if is_text(field.type) or pa.types.is_binary(field.type)]
        with parquet.ParquetWriter(
            file,
            schema,
            compression=self._compression,
            use_dictionary=self._encoding == "RLE_DICTIONARY",
            column_encoding=dict.fromkeys(texts, self._encoding) if self._encoding.startswith("DELTA") else None,
            dictionary_pagesize_limit=_DICTIONARY_BYTES,
            write_page_checksum=True,
        ) as writer:
            for group in _row_groups(self._batch(block, schema) for block in blocks if block.size):
                writer.write_table(group.combine_chunks())  # The file is then the same however the rows arrived.

    def _batch(self, block: ColumnBlock, schema: Any) -> Any:
        arrays = [column.array(block.column(name)) for name, column in self._table.fields.items()]
        return pa.RecordBatch.from_arrays(arrays, schema=schema)


def _row_groups(batches: Iterable[Any]) -> Iterator[Any]:
    held, rows, size = [], 0, 0
    for batch in batches:
        while len(batch):
            held.append(part := batch[: _GROUP_ROWS - rows])
            batch, rows, size = batch[len(part) :], rows + len(part), size + part.get_total_buffer_size()
            if rows == _GROUP_ROWS or size >= _GROUP_BYTES:
                yield pa.Table.from_batches(held)
                held, rows, size = [], 0, 0
    if held:
        yield pa.Table.from_batches(held)

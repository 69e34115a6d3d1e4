"""Reads Parquet files and workbooks with their own libraries, so that tests can compare them as lines."""

import io
import json


def as_lines(name: str, content: bytes) -> bytes:
    """Gives the rows of a Parquet file or a workbook as JSON lines, and any other output as it is."""
    if name.endswith(".parquet"):
        import pyarrow
        from pyarrow import parquet

        rows = parquet.ParquetFile(pyarrow.BufferReader(content)).read(use_threads=False).to_pylist()
    elif name.endswith(".xlsx"):
        from python_calamine import CalamineWorkbook

        sheet = CalamineWorkbook.from_filelike(io.BytesIO(content)).get_sheet_by_index(0, load_merged_cells=False)
        names, *cells = sheet.to_python() or [[]]
        rows = [dict(zip(names, row, strict=True)) for row in cells]
    else:
        return content
    return b"".join(json.dumps(row).encode() + b"\n" for row in rows)

"""Converts SOURCE to TARGET by their suffixes, with each format's library and no checks, a block of rows at a time."""

import os
import sys
from itertools import chain, islice

import msgspec

BLOCK_ROWS = 2000


def read_jsonl(path):
    decode = msgspec.json.Decoder().decode_lines
    with open(path, "rb") as file:
        while lines := file.read(65536) + file.readline():
            yield decode(lines)


def write_jsonl(path, blocks):
    with open(path, "wb") as file:
        file.writelines(map(msgspec.json.Encoder().encode_lines, blocks))


def read_parquet(path):
    from pyarrow import parquet

    return (batch.to_pylist() for batch in parquet.ParquetFile(path).iter_batches(BLOCK_ROWS, use_threads=False))


def write_parquet(path, blocks):
    import pyarrow as pa
    from pyarrow import parquet

    batches = map(pa.RecordBatch.from_pylist, blocks)
    group = [next(batches)]
    with parquet.ParquetWriter(path, group[0].schema) as writer:
        while group := [*group, *islice(batches, 200)]:
            writer.write_table(pa.Table.from_batches(group))
            group = []


def read_xlsx(path):
    from python_calamine import CalamineWorkbook

    rows = CalamineWorkbook.from_path(path).get_sheet_by_index(0, load_merged_cells=False).iter_rows()
    names = next(rows)
    while block := [dict(zip(names, row)) for row in islice(rows, BLOCK_ROWS)]:  # noqa: B905
        yield block


def write_xlsx(path, blocks):
    from xlsxwriter import Workbook

    with Workbook(path, {"constant_memory": True, "strings_to_formulas": False, "strings_to_urls": False}) as book:
        sheet = book.add_worksheet()
        for number, row in enumerate(chain.from_iterable(blocks), 1):
            if number == 1:
                sheet.write_row(0, 0, row)
            sheet.write_row(number, 0, row.values())


def read_xml(path):
    """Each child of the root, in Bento's shape if no name repeats in it."""
    from pyexpat import ParserCreate

    rows, parents, text = [], [], []

    def start(name, attributes):
        parents.append({"-" + key: value for key, value in attributes.items()} if attributes else {})
        text.clear()

    def end(name):
        value = parents.pop() or "".join(text).strip()
        if len(parents) > 1:
            parents[-1][name] = value
        elif parents:
            rows.append(value)

    parser = ParserCreate()
    parser.buffer_text = True
    parser.StartElementHandler, parser.EndElementHandler, parser.CharacterDataHandler = start, end, text.append
    with open(path, "rb") as file:
        while chunk := file.read(65536):
            parser.Parse(chunk)
            yield rows
            rows.clear()


def write_xml(path, blocks):
    with open(path, "w") as file:
        file.write("<sales>\n")
        for row in chain.from_iterable(blocks):
            start = f'  <sale id="{row.pop("id")}">\n'
            file.writelines([start, *(f"    <{key}>{value}</{key}>\n" for key, value in row.items()), "  </sale>\n"])
        file.write("</sales>\n")


if __name__ == "__main__":
    source, target = sys.argv[1:]
    reads, writes = (os.path.splitext(path)[1][1:] for path in (source, target))
    globals()[f"write_{writes}"](target, globals()[f"read_{reads}"](source))

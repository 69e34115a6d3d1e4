"""`parquet_encode` and `parquet_decode`, with Bento's fields."""

import json
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pytest
import yaml
from pyarrow import parquet
from support.pipelines import SPLIT, config, process

import fanfold
from fanfold import runs

DECODE = {"parquet_decode": {}}
SCHEMA = yaml.safe_load("""
- {name: id, type: INT16}
- {name: weight, type: FLOAT, optional: true}
- {name: price, type: DECIMAL64, decimal_precision: 10, decimal_scale: 2, optional: true}
- {name: blob, type: BYTE_ARRAY, optional: true}
- {name: at, type: TIMESTAMP, optional: true}
- {name: sizes, type: INT32, repeated: true}
- {name: tags, type: LIST, optional: true, fields: [{name: element, type: UTF8}]}
- {name: stock, type: MAP, optional: true, fields: [{name: key, type: UTF8}, {name: value, type: INT64}]}
- name: to
  optional: true
  fields: [{name: city, type: UTF8}, {name: door, type: STRUCT, fields: [{name: open, type: BOOLEAN}]}]
""")
FULL = {
    "id": 1.0,
    "weight": 0.5,
    "price": 19.9,
    "blob": "ab",
    "at": "2031-03-09T15:00:00+01:00",
    "sizes": [1],
    "tags": ["a"],
    "stock": {"Ely": 2},
    "to": {"city": "Ayr", "door": {"open": True}},
}


def encode(**fields):
    return {"parquet_encode": {"schema": SCHEMA, **fields}}


def encoded(rows, **fields):
    with fanfold.loads(config(SPLIT, encode(**fields))) as flow:
        [message] = flow.run(rows).messages
    return parquet.ParquetFile(pa.BufferReader(message.content()))


def test_each_column_has_its_declared_type():
    table = encoded([FULL, {"id": 2}], default_timestamp_unit="MILLISECOND").read()
    first, second = table.to_pylist()
    assert list(map(str, table.schema.types[:5])) == [
        "int16",
        "float",
        "decimal128(10, 2)",
        "binary",
        "timestamp[ms, tz=UTC]",
    ]
    assert first.pop("at").isoformat() == "2031-03-09T14:00:00+00:00"
    changed = {"price": Decimal("19.90"), "blob": b"ab", "stock": [("Ely", 2)]}
    assert first == {key: value for key, value in FULL.items() if key != "at"} | changed
    assert second == dict.fromkeys(FULL) | {"id": 2, "sizes": []}


@pytest.mark.parametrize(
    ("compression", "encoding"),
    [("uncompressed", "PLAIN"), ("zstd", "DELTA_LENGTH_BYTE_ARRAY"), ("lz4raw", "RLE_DICTIONARY"), ("brotli", "PLAIN")],
)
def test_compression_and_encoding_are_as_asked(compression, encoding):
    column = encoded([FULL], default_compression=compression, default_encoding=encoding).metadata.row_group(0).column(3)
    assert (column.compression[:3].lower(), encoding in column.encodings) == (compression[:3], True)


def test_a_key_that_the_schema_lacks_gets_a_column():
    row = encoded([{"id": 1}, FULL | {"note": "x", "to": FULL["to"] | {"zip": "007"}}]).read().to_pylist()[1]
    assert (row["note"], row["to"]["zip"]) == ("x", "007")


@pytest.mark.parametrize(
    "change",
    [
        *({"id": value} for value in (0.5, 2**15, "1", True, None)),
        *({"weight": value} for value in (2**24 + 1, 1e300)),
        *({"price": value} for value in (0.001, 10**9)),
        {"at": "yesterday"},
        {"tags": [None]},
        {"to": {"city": 7, "door": {"open": True}}},
    ],
    ids=str,
)
def test_a_value_that_would_be_altered_fails_the_batch(change):
    with fanfold.loads(config(SPLIT, encode())) as flow:
        [message] = flow.run(rows := [FULL, FULL | change]).messages
    assert f"Parquet's column `{next(iter(change))}" in str(message.error)
    assert json.loads(message.text()) == rows


@pytest.mark.parametrize(
    ("column", "complaint"),
    [
        ({"name": "a"}, "needs a `type` or `fields`"),
        ({"name": "a", "type": "LIST"}, "one field"),
        ({"name": "a", "type": "DECIMAL32", "decimal_precision": 12}, "1 to 9"),
        ({"name": "a", "fields": [{"name": "b", "type": "TEXT"}]}, "TEXT"),
        ({"name": "id", "type": "UTF8"}, "given twice"),
    ],
)
def test_a_schema_that_cannot_work_is_refused(column, complaint):
    with pytest.raises(fanfold.FlowError, match=complaint):
        fanfold.loads(config(encode(schema=[*SCHEMA, column])))


def test_decoding_gives_the_rows_with_the_metadata():
    steps = {"mutation": "meta from = 7"}, SPLIT, encode(schema=[])
    rows = [{"a": [1]}, {"a": []}]
    assert process(rows, *steps, DECODE, {"mutation": "root.b = @from"}) == ['{"a":[1],"b":7}', '{"a":[],"b":7}']
    assert process(rows, *steps, {"mapping": "root = content().parse_parquet()"}) == ['[{"a":[1]},{"a":[]}]']
    wrapped = process(rows, *steps, {"parquet_decode": {"use_parquet_list_format": True}})
    assert wrapped == ['{"a":{"list":[{"element":1}]}}', '{"a":{"list":[]}}']
    assert process(b"PAR1 no", DECODE) == ["!PAR1 no"]


def test_files_that_are_written_as_lines_become_one_with_their_schema(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("in.jsonl").write_text("".join(json.dumps(FULL | {"id": number}) + "\n" for number in range(5)))
    batching = {"count": 2, "processors": [encode()]}
    Path("flow.yaml").write_text(config(output={"file": {"path": "a.parquet", "batching": batching}}))
    runs.start("flow.yaml", input="in.jsonl")
    table = parquet.read_table("a.parquet")
    assert (table.schema.types, table["id"].to_pylist()) == (encoded([FULL]).schema_arrow.types, [0, 1, 2, 3, 4])


@pytest.mark.parametrize("mistake", ["this.abs()", "this"], ids=["before it", "in it"])
def test_a_retry_writes_the_file_of_a_failed_batch_whole(tmp_path, monkeypatch, mistake):
    monkeypatch.chdir(tmp_path)
    output = {"file": {"path": "a.parquet", "codec": "all-bytes"}}
    Path("flow.yaml").write_text(config(SPLIT, {"mapping": f"root.id = {mistake}"}, encode(), output=output))
    assert runs.start("flow.yaml", data=[1, "2", 3]).counts.failed
    Path("flow.yaml").write_text(config(SPLIT, {"mapping": "root.id = this.number()"}, encode(), output=output))
    assert runs.retry("last").status == "succeeded"
    assert parquet.read_table("a.parquet")["id"].to_pylist() == [1, 2, 3]

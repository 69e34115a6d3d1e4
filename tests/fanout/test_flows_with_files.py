"""Python flows that read and write tables, XML and files with computed paths."""

import dataclasses
import math
from pathlib import Path
from typing import NamedTuple

import msgspec
import pandas
import pyarrow as pa
import pydantic
import pytest
from pyarrow import parquet

import fanfold

TABLES = ["out.csv", "out.parquet", "out.xlsx"]


@pytest.fixture(autouse=True)
def in_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


class Model(pydantic.BaseModel):
    sku: str


@dataclasses.dataclass
class Data:
    sku: str


class Named(NamedTuple):
    sku: str


class Renamed(msgspec.Struct):
    code: str = msgspec.field(name="sku")


@pytest.mark.parametrize("path", TABLES)
def test_a_value_with_fields_is_a_row_and_a_frame_gives_its_rows(path):
    frame = pandas.DataFrame({"sku": ["g", "h"]})
    results = [Model(sku="a"), Data("b"), Named("c"), Renamed("d"), [Data("e"), {"sku": "f"}], frame]
    assert fanfold.read(results).write(path).run().failed == 0
    assert list(fanfold.read(path)) == [{"sku": sku} for sku in "abcdefgh"]


@pytest.mark.parametrize("path", TABLES)
def test_what_a_data_frame_lacks_is_written_as_null(path):
    columns = {"id": ["a", "b"], "n": [1.5, None], "text": ["x", None], "at": pandas.to_datetime(["2031-03-09", None])}
    assert fanfold.read(pandas.DataFrame(columns)).write(path).run().failed == 0
    nothing = "" if path.endswith(".csv") else None
    assert list(fanfold.read(path))[1] == {"id": "b", "n": nothing, "text": nothing, "at": nothing}


def test_csv_has_no_cell_that_says_null():
    fanfold.read([{"id": 1, "n": n} for n in (1.5, math.nan, math.inf, pandas.NA)]).write("out.csv").run()
    assert [row["n"] for row in fanfold.read("out.csv")] == ["1.5", "", "inf", ""]


def test_a_function_gets_parquets_nan_as_a_float():
    parquet.write_table(pa.table({"ns": [[1.0, math.nan, -math.inf]]}), "in.parquet")
    assert list(fanfold.read("in.parquet").split("ns").map(repr)) == ["1.0", "nan", "-inf"]


def test_the_apostrophe_can_be_left_out():
    fanfold.read([{"phone": "+44 20"}]).write("out.csv", no_apostrophe=True).run()
    assert Path("out.csv").read_text("utf-8-sig").splitlines() == ["phone", "+44 20"]


@pytest.mark.parametrize("mocks", [None, {}])
def test_other_files_of_its_format_are_read_with_the_flows_options(mocks):
    Path("b.xml").write_bytes("<shop><item>é</item></shop>".encode("cp1252"))
    Path("c.jsonl").write_text('"é"\n', "utf-8")
    flow = fanfold.read("a.xml", record="shop/item", encoding="cp1252").write("out.jsonl")
    for path in ("b.xml", "c.jsonl"):
        assert flow.run(input=path, mocks=mocks).succeeded == 1
        assert list(fanfold.read("out.jsonl")) == ["é"]


@pytest.mark.parametrize("suffix", ["jsonl", "parquet"])
def test_a_path_is_computed_from_each_result(suffix):
    rows = [{"region": region, "n": n} for n, region in enumerate(["north", "south", "../up", "north"])]
    summary = fanfold.read([*rows, {"n": 4}]).write(f"out/{{region}}.{suffix}").run()
    assert (summary.succeeded, summary.failed) == (3, 2)
    written = {path.stem: [row["n"] for row in fanfold.read(path)] for path in Path().rglob(f"*.{suffix}")}
    assert written == {"north": [0, 3], "south": [1]}


@pytest.mark.parametrize("path", ["{region}.csv", "{region}.jsonl.gz", "s3://bucket/{region}.jsonl"])
def test_a_computed_path_that_would_not_get_its_format_is_refused(path):
    with pytest.raises(fanfold.FlowError, match="computed for each item"):
        fanfold.read([{"region": "north"}]).write(path).run()

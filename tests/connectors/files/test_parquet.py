"""Parquet in and out: no value is altered, no key is lost, and each row is written once."""

import datetime
import gzip
import json
import os
import uuid
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from pyarrow import parquet
from support.cli import fanfold, json_lines
from support.files import ECHO, Collector, finish_measured, start_measured, write

import fanfold as api
from fanfold import runs
from fanfold.base.errors import Abort, UsageError
from fanfold.base.exact_floats import ExactFloat
from fanfold.connectors import extras, files
from fanfold.formats.json import BodyFormat, compact_json

pytestmark = pytest.mark.usefixtures("in_folder")


@pytest.fixture
def in_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read(path="a.parquet", format=None):
    return Collector().read(files.input_source([path], format, None, str))


def written(*blocks, sink=None):
    """Gives the file's table, and the cause of each refusal."""
    refused = write(sink or files.output_sink("a.parquet", BodyFormat()), *blocks)
    return parquet.read_table("a.parquet"), [str(error) for block in refused for _, error in block]


def stored(path):
    return parquet.ParquetFile(path).read().to_pylist()


def run(flow, records=None, **options):
    Path("flow.yaml").write_text(flow)
    if records is not None:
        Path("in.jsonl").write_bytes(b"".join(compact_json(record) + b"\n" for record in records))
    return runs.start("flow.yaml", input=None if records is None else "in.jsonl", **options)


READ = {
    "nanoseconds": (pa.timestamp("ns", "Europe/Paris"), 1_234_567_890_123_456_789, "2009-02-13T23:31:30.123456789Z"),
    "a local time": (pa.timestamp("ms"), 60_000, "1970-01-01T00:01:00"),
    "a late date": (pa.date32(), datetime.date(9999, 12, 31), "9999-12-31"),
    "a time of day": (pa.time64("us"), datetime.time(10, 0, 0, 500_000), "10:00:00.5"),
    "a duration": (pa.duration("ms"), -129_900_250, "-PT36H5M0.25S"),
    "no duration": (pa.duration("s"), 0, "PT0S"),
    "a short float": (pa.float32(), 0.1, 0.1),
    "unsigned": (pa.uint64(), 2**64 - 1, 2**64 - 1),
    "a whole decimal": (pa.decimal128(30, 0), Decimal(10**25), 10**25),
    "a long decimal": (pa.decimal256(50, 2), Decimal("1" * 40 + ".25"), ExactFloat("1" * 40 + ".25")),
    "a decimal zero": (pa.decimal128(30, 20), Decimal(0), 0.0),
    "bytes": (pa.binary(), b"\xff", b"\xff"),
    "a uuid": (pa.uuid(), uuid.UUID(int=5).bytes, str(uuid.UUID(int=5))),
    "a category": (pa.dictionary(pa.int32(), pa.string()), "red", "red"),
    "a map": (pa.map_(pa.int32(), pa.date32()), [(7, 0)], {"7": "1970-01-01"}),
    "a fixed list": (pa.list_(pa.float32(), 2), [0.1, None], [0.1, None]),
    "nested times": (pa.list_(pa.struct({"at": pa.date32()})), [{"at": 1}, None], [{"at": "1970-01-02"}, None]),
}


@pytest.mark.parametrize(("kind", "value", "expected"), READ.values(), ids=READ)
def test_each_type_is_read_exactly(kind, value, expected):
    values = [value, value, value] if pa.types.is_fixed_size_list(kind) else [value, None, value]
    parquet.write_table(pa.table({"a": pa.array(values, kind)}), "a.parquet", row_group_size=2)
    assert repr(read()) == repr([{"a": None if each is None else expected} for each in values])


def test_a_late_date_from_spark_does_not_wrap_round():
    table = pa.table({"a": [datetime.datetime(9999, 12, 31)]})
    parquet.write_table(table, "a.parquet", use_deprecated_int96_timestamps=True)
    assert read() == [{"a": "9999-12-31T00:00:00"}]


def test_columns_that_share_a_name_are_both_kept():
    parquet.write_table(pa.Table.from_arrays([pa.array([1]), pa.array([2])], ["a", "a"]), "a.parquet")
    assert read() == [{"a": 1, "a_2": 2}]


def test_a_value_that_json_lacks_fails_only_where_it_is_used():
    parquet.write_table(pa.table({"id": [1, 2], "x": [float("inf"), 0.5]}), "in.parquet")
    Path("flow.yaml").write_text(ECHO)
    assert runs.start("flow.yaml", input="in.parquet", output="out.jsonl").counts.failed == 1
    assert "`x` is Infinity" in next(iter(runs.failures("last"))).error
    runs.start("flow.yaml", input="in.parquet", output="out.parquet")
    assert stored("out.parquet") == stored("in.parquet")
    Path("flow.yaml").write_text("pipeline: {processors: [mutation: root.x = this.x.number().catch(null)]}")
    runs.start("flow.yaml", input="in.parquet", output="out.jsonl")
    assert json_lines(Path("out.jsonl").read_text()) == [{"id": 1, "x": None}, {"id": 2, "x": 0.5}]


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: data[:-20],
        lambda data: b"",
        lambda data: b'{"a": 1}\n',
        lambda data: data[:200] + b"?" + data[201:],
    ],
    ids=["truncated", "empty", "text", "a changed byte"],
)
def test_a_damaged_file_is_an_error(damage):
    written([{"a": number} for number in range(500)])
    Path("a.parquet").write_bytes(damage(Path("a.parquet").read_bytes()))
    with pytest.raises(Abort, match=r"a\.parquet: .*(truncated|damaged)"):
        read()


def test_it_is_read_from_a_pipe_a_url_and_a_compressed_file(service):
    written([{"a": 1}])
    content = Path("a.parquet").read_bytes()
    Path("b.parquet.gz").write_bytes(gzip.compress(content))
    Path("flow.yaml").write_text(ECHO)
    service.respond = lambda _: (200, content)
    done = fanfold("run", "flow.yaml", "-i", "-", "-i", "b.parquet.gz", "-i", f"{service.url}/export", stdin=content)
    assert (done.returncode, json_lines(done.stdout)) == (0, [{"a": 1}] * 3)


def test_workers_change_nothing():
    for name in "abc":
        parquet.write_table(pa.table({"id": [f"{name}{n}\n" for n in range(30_000)]}), f"{name}.parquet")
    Path("flow.yaml").write_text(ECHO)
    one, two = (fanfold("run", "flow.yaml", "-i", "*.parquet", "--workers", count) for count in (1, 2))
    assert (two.returncode, two.stdout.count("\n"), two.stdout == one.stdout) == (0, 90_000, True)


WIDENED = {
    "null, then text": ([None, "a"], pa.string()),
    "a fraction": ([1, 0.5], pa.float64()),
    "a long integer beside a fraction": ([2**62 + 1, 0.5], pa.decimal128(38, 1)),
    "beyond 64 bits": ([-1, 2**70], pa.decimal128(38, 0)),
    "digits that no float has": ([1e-7, ExactFloat("12345678901234567.89")], pa.decimal128(38, 7)),
    "beyond 38 digits": ([1, 10**50], pa.decimal256(76, 0)),
    "an empty list": ([[], [1], [0.5, None]], pa.list_(pa.float64())),
    "a key inside": ([[{"x": None}], [{"x": 1}]], pa.list_(pa.struct({"x": pa.int64()}))),
}


@pytest.mark.parametrize(("values", "kind"), WIDENED.values(), ids=WIDENED)
def test_a_column_widens_for_what_comes_late(values, kind):
    table, refused = written(*([{"a": value}] for value in values))
    assert (table.schema.types, refused, read()) == ([kind], [], [{"a": value} for value in values])


def test_keys_that_come_late_and_empty_objects_are_kept():
    _, refused = written([{}], [{"a": {}, "e": {}}], [{"b": True, "a": {"x": "y"}}, 7])
    assert refused == []
    assert read() == [
        {"value": None, "a": None, "e": None, "b": None},
        {"value": None, "a": {"x": None}, "e": {}, "b": None},
        {"value": None, "a": {"x": "y"}, "e": None, "b": True},
        {"value": 7, "a": None, "e": None, "b": None},
    ]


def nested(depth):
    return [nested(depth - 1)] if depth else 1


REFUSED = {
    "text among numbers": (1, "2", "`a` holds a number, and cannot hold text"),
    "a boolean among numbers": (1.5, True, "cannot hold a boolean"),
    "a number among text": ("1", 2, "holds text, and cannot hold a number"),
    "bytes among text": ("1", b"2", "cannot hold bytes"),
    "inside a list": ([{"b": 1}], [{"b": []}], "`a.b` holds a number, and cannot hold an array"),
    "too far apart": (1e300, 2**60 + 1, "no type that holds this number"),
    "beyond any type": (1, ExactFloat("1e99999999999999999999"), "no type that holds this number"),
    "half of an emoji": ("a", "\ud83d", "surrogates"),
    "too deep": (None, nested(40), "32 levels"),
}


@pytest.mark.parametrize(("good", "bad", "cause"), REFUSED.values(), ids=REFUSED)
def test_only_a_value_that_no_type_holds_fails_and_leaves_no_trace(good, bad, cause):
    table, [refusal] = written([{"a": good}, {"new": 1, "a": bad}, {"a": good}])
    assert cause in refusal
    assert table.to_pylist() == [{"a": good}] * 2


scalars = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text()
keys = st.sampled_from("abc")
values = st.recursive(scalars, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(keys, inner), max_leaves=6)


def comparable(value):
    """A key that is null is as good as none, and a number is its digits."""
    if isinstance(value, dict):
        return {key: comparable(entry) for key, entry in value.items() if entry is not None}
    if isinstance(value, list):
        return list(map(comparable, value))
    return ("number", Decimal(repr(value))) if type(value) in (int, float, ExactFloat) else value


@settings(max_examples=150, suppress_health_check=list(HealthCheck))
@given(st.lists(st.dictionaries(keys, values), min_size=1, max_size=5))
def test_whatever_is_taken_is_read_back_the_same(rows):
    [refused] = write(files.output_sink("a.parquet", BodyFormat()), rows)
    assert comparable(read()) == comparable([row for at, row in enumerate(rows) if at not in dict(refused)])


def test_the_file_does_not_depend_on_how_the_rows_arrived():
    rows = [{"id": number, "name": f"n{number % 7}", "tags": [number]} for number in range(3000)]
    written(rows)
    whole = Path("a.parquet").read_bytes()
    written(*(rows[at : at + 7] for at in range(0, 3000, 7)))
    assert Path("a.parquet").read_bytes() == whole


def test_a_flow_s_own_output_adds_rows_and_widens():
    written([{"a": 1}])
    table, refused = written([{"a": 0.5, "b": "x"}], sink=files.file_sink("a.parquet", BodyFormat()))
    assert (table.to_pylist(), refused) == ([{"a": 1, "b": None}, {"a": 0.5, "b": "x"}], [])


def test_another_program_s_file_keeps_its_types():
    schema = pa.schema({"n": pa.int8(), "at": pa.timestamp("ns", "UTC"), "m": pa.map_(pa.string(), pa.float32())})
    parquet.write_table(pa.table([[1], [5], [[("k", 0.1)]]], schema), "a.parquet")
    before = read()
    more = [{"n": 2, "at": "2031-01-01T01:00:00+01:00", "m": {}}, {"n": 300}, {"n": 0.5}, {"at": "soon"}]
    table, refused = written(more, sink=files.file_sink("a.parquet", BodyFormat()))
    assert (table.schema.types, len(refused)) == (schema.types, 3)
    assert read() == [*before, {"n": 2, "at": "2031-01-01T00:00:00Z", "m": {}}]


def test_a_file_that_cannot_be_added_to_is_refused_and_kept():
    Path("a.parquet").write_text("notes")
    with pytest.raises(UsageError, match="not a Parquet file"):
        run("output: {file: {path: a.parquet}}", [{"a": 1}])
    assert (Path("a.parquet").read_text(), sorted(os.listdir())) == ("notes", ["a.parquet", "flow.yaml", "in.jsonl"])


def test_rows_that_another_run_adds_meanwhile_are_kept(service):
    def other_run(request):
        written([{"b": "theirs"}], sink=files.file_sink("a.parquet", BodyFormat()))
        return 200, request.body

    service.respond = other_run
    run(
        f"pipeline: {{processors: [http: {{url: '{service.url}'}}]}}\noutput: {{file: {{path: a.parquet}}}}", [{"a": 1}]
    )
    assert stored("a.parquet") == [{"b": "theirs", "a": None}, {"b": None, "a": 1}]


def test_a_run_that_could_read_nothing_leaves_the_output_and_one_without_results_empties_it():
    written([{"a": 1}])
    Path("in.parquet").write_text("not this")
    Path("flow.yaml").write_text(ECHO)
    assert runs.start("flow.yaml", input="in.parquet", output="a.parquet").status == "failed"
    assert read() == [{"a": 1}]
    run("pipeline: {processors: [mapping: root = deleted()]}", [{"a": 2}], output="a.parquet")
    assert read() == []


BY_REGION = {
    "pipeline": "output: {file: {path: 'out/${! this.region }/a.parquet'}}",
    "helix": "steps: [set-header: {name: r, starlang: body().region}, target: 'file://out/{r}/a.parquet']",
}


@pytest.mark.parametrize("flow", BY_REGION.values(), ids=BY_REGION)
def test_each_computed_path_has_its_own_schema(flow):
    records = [{"region": "n", "x": 1}, {"region": "s", "x": "a"}, {"region": "n", "x": "b"}, {"region": ".."}]
    assert run(flow, [*records, {"region": "n", "x": 0.5}]).counts.failed == 2
    assert [[row["x"] for row in stored(f"out/{region}/a.parquet")] for region in "ns"] == [[1, 0.5], ["a"]]


FIXED = {
    "--output": ("pipeline: {processors: [mapping: root.x = this.x%s]}", ".number()", {"output": "a.parquet"}),
    "file": (
        "pipeline: {processors: [mapping: root.x = this.x%s]}\noutput: {file: {path: a.parquet}}",
        ".number()",
        {},
    ),
    "helix": ("steps: [transform: {starlang: '{x: body().x%s}'}, target: 'file://a.parquet']", " as Number", {}),
}


@pytest.mark.parametrize(("flow", "fix", "options"), FIXED.values(), ids=FIXED)
def test_an_item_that_its_column_cannot_hold_is_on_record_and_can_be_retried(flow, fix, options):
    run(flow % "", [{"x": 1}, {"x": "2"}, {"x": 3}], **options)
    assert [(failure.path, failure.item) for failure in runs.failures("last")] == [([1], {"x": "2"})]
    Path("flow.yaml").write_text(flow % fix)
    assert runs.retry("last").status == "succeeded"
    assert (stored("a.parquet"), runs.show("last").succeeded) == ([{"x": 1}, {"x": 3}, {"x": 2}], 3)


@pytest.mark.parametrize("output", ["a.parquet", "a.xlsx"])
def test_a_retry_puts_a_gathered_result_in_the_place_of_the_old_one(output):
    flow = """steps:
      - split:
          {starlang: body(), max-failed-records: 9, aggregation-strategy: list, steps: [transform: {starlang: '%s'}]}
    """
    run(flow % "{n: 6 / body()}", [[1], [0], [2], [3, 0, -1], [6]], output=output)
    for last in 0, 7:
        Path("flow.yaml").write_text(flow % f"{{n: 7 / (body() + {last})}}")
        runs.retry("last")
    assert [row["n"] for row in read(output)] == [6, 1, 3, 2, 1, -6, 1]


WHOLE = {
    "pipeline": "output: {file: {path: a.parquet, codec: all-bytes}}",
    "computed": "output: {file: {path: '${! \"a\" }.parquet', codec: all-bytes}}",
    "helix": "steps: [target: 'file://a.parquet?mode=overwrite']",
}


@pytest.mark.parametrize("flow", WHOLE.values(), ids=WHOLE)
def test_a_body_that_replaces_the_file_becomes_its_rows(flow):
    run(flow, [[{"a": 1}, {"a": 2}]])
    assert run(flow, ["text"]).counts.failed == 1
    assert stored("a.parquet") == [{"a": 1}, {"a": 2}]


READING = {
    "file": "input: {file: {paths: ['*.parquet']}}",
    "scanner": "input: {file: {paths: [a.parquet], scanner: {parquet: {}}}}",
    "input": "input: {parquet: {paths: [a.parquet], batch_count: 2}}",
    "helix": "workflows: [{id: a, trigger: 'file://a.parquet', steps: [transform: {starlang: body()}]}]",
}


@pytest.mark.parametrize("flow", READING.values(), ids=READING)
def test_a_flow_s_own_input_reads_rows(flow):
    written(rows := [{"a": 1}, {"a": 2}, {"a": 3}])
    run(flow, output="out.jsonl")
    assert json_lines(Path("out.jsonl").read_text()) == rows


def test_a_call_of_the_library_writes_its_rows_before_it_returns():
    with api.loads("steps: [target: 'file://a.parquet']") as flow:
        flow.run({"a": 1})
        assert stored("a.parquet") == [{"a": 1}]
        list(flow.stream([{"a": 2}, {"a": 3}]))
        assert stored("a.parquet") == [{"a": 1}, {"a": 2}, {"a": 3}]


def test_a_run_that_answers_for_its_input_first_is_refused():
    Path("in.jsonl").write_text("{}\n")
    with pytest.raises(UsageError, match="a file for each batch"):
        run("input: {file: {paths: [in.jsonl], delete_on_finish: true}}", output="a.parquet")
    assert sorted(os.listdir()) == ["flow.yaml", "in.jsonl"]


@pytest.mark.parametrize("suffix", ["parquet", "xlsx"])
def test_a_missing_extra_is_named_before_anything_runs(suffix, monkeypatch):
    monkeypatch.setattr(extras, "find_spec", lambda _: None)
    Path(f"in.{suffix}").touch()
    for attempt in (
        lambda: run(ECHO, [1], output=f"a.{suffix}"),
        lambda: run(f"input: {{file: {{paths: [in.{suffix}]}}}}"),
        lambda: run(f"output: {{file: {{path: a.{suffix}}}}}", [1]),
    ):
        with pytest.raises((UsageError, api.FlowError), match=f"needs the extra `{suffix}`: pip install"):
            attempt()


def test_memory_does_not_grow_with_a_row_group():
    Path("flow.yaml").write_text(ECHO)
    peaks = []
    for count in 30_000, 100_000:
        parquet.write_table(pa.table({"text": [f"{n:02000}" for n in range(count)]}), "in.parquet", compression="none")
        code, log, peak = finish_measured(start_measured("run", "flow.yaml", "-i", "in.parquet", "-o", "out.parquet"))
        assert (code, parquet.read_metadata("out.parquet").num_rows) == (0, count), log
        peaks.append(peak)
    assert peaks[1] < peaks[0] + 80


def test_an_object_is_read_written_and_completed_by_a_retry(bucket):
    written([{"n": 1}, {"n": 0}, {"n": 2}])
    bucket.put("in.parquet", Path("a.parquet").read_bytes())
    Path("flow.yaml").write_text("pipeline: {processors: [mapping: root.share = 6 / this.n]}")
    assert (
        fanfold("run", "flow.yaml", "-i", f"{bucket.url}/*.parquet", "-o", f"{bucket.url}/out.parquet").returncode == 3
    )
    Path("flow.yaml").write_text("pipeline: {processors: [mapping: root.share = 0.5]}")
    assert fanfold("runs", "retry", "last").returncode == 0
    assert [row["share"] for row in stored(pa.BufferReader(bucket.get("out.parquet")))] == [6, 3, 0.5]


def test_json_is_unchanged_by_a_round_trip_through_the_command():
    text = '{"amount":12345678901234567.89,"id":18446744073709551616,"to":{"tags":["a",null]}}\n'
    Path("flow.yaml").write_text(ECHO)
    assert fanfold("run", "flow.yaml", "-i", "-", "-o", "a.parquet", "--no-journal", stdin=text).returncode == 0
    assert fanfold("run", "flow.yaml", "-i", "a.parquet").stdout == text
    assert json.loads(text)["id"] == stored("a.parquet")[0]["id"]

import csv
import io
import os
from types import SimpleNamespace

import pytest
from support.files import write

from fanfold.base import limits
from fanfold.base.errors import Abort, ItemError, UsageError
from fanfold.connectors import files
from fanfold.formats.compression import decompress, split_suffix
from fanfold.formats.json import BodyFormat
from fanfold.runtime.block import BlockResult
from fanfold.runtime.clock import run_without_loop
from fanfold.runtime.items import Item
from fanfold.runtime.session import RunOptions, Session

BODIES = BodyFormat(raw_text=True)


def content(path):
    algorithm = split_suffix(path.name)[1]
    return decompress(algorithm, path.read_bytes()) if algorithm else path.read_bytes()


def table(path):
    text = content(path).decode()
    assert text.startswith("\ufeff") and text.count("\ufeff") == 1
    return list(csv.reader(io.StringIO(text[1:], "")))


def output(path, *blocks):
    return write(files.output_sink(str(path), BODIES), *blocks)


@pytest.mark.parametrize(
    ("codec", "expected"),
    [
        (files.LINES, b'a\n{"b":1}\n' * 2),
        (files.Codec(b"|"), b'a\n|{"b":1}|' * 2),
        (files.Codec(b""), b'a\n{"b":1}' * 2),
        (files.Codec(b"", replace=True), b'{"b":1}'),
    ],
)
def test_codecs(tmp_path, codec, expected):
    path = tmp_path / "new" / "out"
    for _ in range(2):
        write(files.file_sink(str(path), BODIES, codec), ["a\n", {"b": 1}])
    assert path.read_bytes() == expected
    assert os.listdir(path.parent) == ["out"]


@pytest.mark.parametrize("name", ["a.jsonl", "a.jsonl.gz", "a.zst"])
def test_output_replaces_the_file(tmp_path, name):
    (path := tmp_path / name).write_text("old")
    output(path)
    assert content(path) == b""
    output(path, [1], [2**70])
    assert content(path) == b"1\n%d\n" % 2**70


@pytest.mark.parametrize("name", ["a.jsonl", "a.csv"])
def test_a_body_that_cannot_be_encoded_fails_alone(tmp_path, name):
    deep = []
    for _ in range(100_000):
        deep = [deep]
    (refused,) = output(tmp_path / name, [1, object(), {"a": "\ud800"}, deep, 2])
    assert [(position, error.kind) for position, error in refused] == [(1, "output"), (2, "output"), (3, "output")]
    assert content(tmp_path / name).split()[-2:] == [b"1", b"2"]


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a device that is always full")
def test_a_full_disk_ends_the_run():
    with pytest.raises(Abort, match="cannot write /dev/full: No space left"):
        output("/dev/full", [1])


@pytest.mark.parametrize("name", ["a.csv", "a.csv.gz"])
def test_a_table_gains_the_columns_of_later_rows(tmp_path, name):
    later = [[{"a": None}, {"b": [1], "a": True}], []], [b'{"c": 12345678901234567890}', "text"]
    output(path := tmp_path / name, [{"b": "Zoë\n2"}], *later)
    assert table(path) == [
        ["b", "a", "c", "value"],
        ["Zoë\n2", "", "", ""],
        ["", "", "", ""],
        ["[1]", "true", "", ""],
        ["", "", "12345678901234567890", ""],
        ["", "", "", "text"],
    ]


def test_cells_cannot_become_formulas(tmp_path):
    formulas, harmless = ["=1+1", "+A1", "-1+2", "@SUM(A1)", "\tx", "\rx", "-"], ["-12.5", "+3", "-1e3", "a=b", -4]
    output(path := tmp_path / "a.csv", [{"=name": cell} for cell in formulas + harmless])
    assert [cell for (cell,) in table(path)] == [f"'{cell}" for cell in ["=name", *formulas]] + [*map(str, harmless)]


def test_too_many_columns_fail_their_row(tmp_path):
    ((refusal,),) = output(path := tmp_path / "a.csv", [dict.fromkeys(range(limits.TABLE_COLUMNS + 1)), {"a": 1}])
    assert "16,384 columns" in str(refusal[1])
    assert table(path) == [["a"], ["1"]]


def test_an_appender_is_shared(tmp_path):
    session, path = Session(RunOptions()), str(tmp_path / "a")
    appenders = [files.appender(session, path, BODIES) for _ in range(2)]
    for body, appender in enumerate(appenders):
        appender.write_bodies([body])
    assert (appenders[0] is appenders[1], (tmp_path / "a").read_text()) == (True, "0\n1\n")
    run_without_loop(session.aclose())


def test_a_computed_path_that_cannot_be_used_fails_alone(tmp_path):
    sink = files.ComputedFileSink(lambda item, *_: f"{tmp_path}/{item.body}/out", BODIES)
    batch = [Item(body, {}, None, None) for body in ("a", "x" * 999, "b", "a")]
    refused = run_without_loop(sink.write(BlockResult(Session(RunOptions())), [batch]))
    assert [item.body for item in refused] == ["x" * 999]
    assert [(tmp_path / name / "out").read_text() for name in "ab"] == ["a\na\n", "b\n"]


def test_an_overwrite_keeps_the_permissions(tmp_path):
    (path := tmp_path / "a").touch(0o600)
    call = SimpleNamespace(session=Session(RunOptions()))
    run_without_loop(files.write_file(call, files.FileWrite(str(path), b"new", replace=True)))
    assert (path.read_text(), path.stat().st_mode & 0o777) == ("new", 0o600)
    with pytest.raises(ItemError, match="cannot write"):
        run_without_loop(files.write_file(call, files.FileWrite(str(tmp_path), b"")))


def test_a_file_that_another_run_is_writing_is_not_replaced(tmp_path):
    first = files.output_sink(str(path := tmp_path / "a"), BODIES)
    run_without_loop(first.open(Session(RunOptions())))
    first.write_bodies([1])
    with pytest.raises(UsageError, match="another run"):
        output(path, [2])
    assert path.read_text() == "1\n"
    run_without_loop(first.aclose())
    output(path, [3])
    assert path.read_text() == "3\n"


def test_a_line_is_never_joined_to_one_that_was_cut_off(tmp_path):
    (path := tmp_path / "a").write_text('{"n":1}\n{"n"')
    write(files.file_sink(str(path), BODIES), [{"n": 2}])
    assert path.read_text() == '{"n":1}\n{"n"\n{"n":2}\n'

"""The real limits, tried through the command with less memory than the input would take."""

import resource
import sys

import pytest
from support.cli import fanfold
from support.files import ECHO

from fanfold.base import limits
from fanfold.formats.compression import compress

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the cap")


def run_capped(tmp_path, flow, *arguments):
    (tmp_path / "flow.yaml").write_text(flow)

    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (300 * limits.MIB,) * 2)

    return fanfold("run", "flow.yaml", "-o", "-", *arguments, cwd=tmp_path, preexec_fn=cap)


def bomb(algorithm, opening=b""):
    return compress(algorithm, opening) + compress(algorithm, b"a" * (16 * limits.MIB)) * 64


@pytest.mark.parametrize("algorithm", ["gzip", "zstd"])
def test_a_bomb_in_a_record_fails_that_record(tmp_path, algorithm):
    (tmp_path / "bomb").write_bytes(bomb(algorithm))
    flow = f"""
        input: {{file: {{paths: [bomb], scanner: {{to_the_end: {{}}}}}}}}
        pipeline: {{processors: [decompress: {{algorithm: {algorithm}}}]}}
    """
    done = run_capped(tmp_path, flow)
    assert done.returncode == 3 and "decompressed size limit of 512 MiB" in done.stderr


@pytest.mark.parametrize(
    ("format", "opening", "message"),
    [
        ("lines", b"", "line 1 is over the record size limit of 512 MiB"),
        ("json", b'"', "value at byte 0 is over the record size limit of 512 MiB"),
        ("json", b'{"a": [1, "', "value at byte 0 is over the record size limit of 512 MiB"),
        ("jsonl", b"1\n", "value at byte 2 is over the record size limit of 512 MiB"),
        ("csv", b"a,b\n1,", "row size limit"),
    ],
)
def test_an_endless_record_ends_the_run(tmp_path, format, opening, message):
    (tmp_path / "in.zst").write_bytes(bomb("zstd", opening))
    done = run_capped(tmp_path, ECHO, "-i", "in.zst", "--format", format)
    assert done.returncode == 1 and message in done.stderr


def test_a_file_over_the_limit_is_refused_unread(tmp_path):
    with (tmp_path / "in").open("wb") as file:
        file.truncate(limits.RECORD_BYTES + 1)
    done = run_capped(tmp_path, "input: {file: {paths: [in], scanner: {to_the_end: {}}}}\n" + ECHO)
    assert done.returncode == 1 and "record size limit" in done.stderr


def test_deep_nesting_fails_its_line(tmp_path):
    (tmp_path / "in.jsonl").write_text("[" * 500 + "]" * 500 + "\n" + "[" * 100_000 + "]" * 100_000 + "\n1\n")
    done = run_capped(tmp_path, ECHO, "-i", "in.jsonl")
    assert (done.returncode, len(done.stdout.split())) == (3, 2) and "nest" in done.stderr


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (b"a\n" + b'"%b\n",' % bytes(40) * 500_000, "row 2 is over the row size limit"),
        (b"a," * 100_001, "100,000 columns"),
    ],
    ids=["a row of many lines", "a header"],
)
def test_a_row_of_endless_cells_ends_the_run(tmp_path, text, message):
    (tmp_path / "in.csv").write_bytes(text)
    done = run_capped(tmp_path, ECHO, "-i", "in.csv")
    assert done.returncode == 1 and message in done.stderr


def test_a_long_string_that_the_flow_does_not_read_is_not_held(tmp_path):
    (tmp_path / "in.zst").write_bytes(bomb("zstd", b'{"blob": "\\"') + compress("zstd", b'\\\\", "items": [1, 2]}'))
    done = run_capped(
        tmp_path, "pipeline: {processors: [unarchive: {format: json_array, field: items}]}", "-i", "in.zst"
    )
    assert done.stdout == "1\n2\n"


def test_a_large_record_within_the_limit_and_the_lines_after_a_large_bad_one_are_read(tmp_path):
    long = 'a\\"' * 12_000_000
    (tmp_path / "in.jsonl").write_text(f'["{long}"]\n["{long}", oops]\n{long}\n["b"]\n')
    done = run_capped(tmp_path, "pipeline: {processors: [mapping: root = this.0.length()]}", "-i", "in.jsonl")
    assert (done.returncode, done.stdout) == (3, "24000000\n1\n")
    assert "line 2" in done.stderr and "2 failed" in done.stderr

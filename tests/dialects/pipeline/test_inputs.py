import gzip
import json
import signal
import subprocess

import pytest
from support import cli
from support.pipelines import GATHER, counts, flow_file, run

from fanfold.formats.archives import pack_tar

QUOTE = {"mapping": "root = [content().string()]"}
TABLE = b"a;b\n1;2\n"


def contents(done):
    return [content for (content,) in cli.json_lines(done.stdout)]


def generate(mapping, count, **fields):
    return {"generate": {"mapping": mapping, "count": count, "interval": "", **fields}}


@pytest.mark.parametrize(
    ("fields", "data", "expected"),
    [
        ({}, b"a\r\n\nb\n", ["a", "", "b"]),
        ({"scanner": {"lines": {"custom_delimiter": "|", "omit_empty": True}}}, b"a||b", ["a", "b"]),
        ({"scanner": {"to_the_end": {}}}, b"a\nb", ["a\nb"]),
        ({"scanner": {"json_documents": {}}}, b'{"a":\n1} 2', ['{"a":1}', "2"]),
        ({"scanner": {"json_array": {}}}, b'[1, "a"]', ["1", '"a"']),
        ({"scanner": {"csv": {"custom_delimiter": ";", "parse_header_row": False}}}, TABLE, ['["a","b"]', '["1","2"]']),
        ({"scanner": {"chunker": {"size": 2}}}, b"abc", ["ab", "c"]),
        ({"scanner": {"re_match": {"pattern": r"\d:"}}}, b"1:a2:b", ["1:a", "2:b"]),
        ({"scanner": {"decompress": {"algorithm": "gzip"}}}, gzip.compress(b"a\nb", mtime=0), ["a\nb"]),
        ({"scanner": {"skip_bom": {"into": {"lines": {}}}}}, b"\xef\xbb\xbfa\nb", ["a", "b"]),
        ({"scanner": {"tar": {}}}, pack_tar([("x", b"a")]), ["a"]),
        ({"codec": "all"}, b"a\nb", ["a\nb"]),
        ({"codec": "csv:;"}, TABLE, ['{"a":"1","b":"2"}']),
        ({"codec": "delim:/"}, b"a/b", ["a", "b"]),
        ({"codec": "gzip/chunker:1"}, gzip.compress(b"ab", mtime=0), ["a", "b"]),
    ],
    ids=lambda value: json.dumps(value) if isinstance(value, dict) else "",
)
def test_scanners_and_codecs(tmp_path, fields, data, expected):
    assert contents(run(tmp_path, QUOTE, stdin=data, input={"stdin": fields})) == expected


def test_raw_lines_leave_byte_for_byte(tmp_path):
    assert run(tmp_path, stdin='{"b": 1.50,  "a": 1}\n\nx\n').stdout == '{"b": 1.50,  "a": 1}\n\nx\n'


def test_a_blank_line_is_skipped_only_if_it_could_not_but_fail(tmp_path):
    done = run(tmp_path, {"mapping": "root = this"}, stdin="1\n\n2\n")
    assert (done.returncode, done.stdout) == (0, "1\n2\n")
    assert run(tmp_path, {"mapping": "root = this.catch(0)"}, stdin="1\n\n2\n").stdout == "1\n0\n2\n"


def test_a_line_over_the_stated_limit_ends_the_run(tmp_path):
    done = run(tmp_path, stdin="ab\nabcdef\n", input={"stdin": {"codec": "lines", "max_buffer": 3}})
    assert (done.returncode, done.stdout) == (1, "ab\n")


def test_files_are_read_in_turn_with_metadata_and_then_deleted(tmp_path):
    (tmp_path / "in/deep").mkdir(parents=True)
    for name in ("in/a.txt", "in/deep/b.txt"):
        (tmp_path / name).write_text("x")
    source = {"file": {"paths": ["in/**/*.txt"], "delete_on_finish": True}}
    done = run(tmp_path, {"mapping": "root = [@path, @mod_time.ts_unix() == @mod_time_unix]"}, input=source)
    assert cli.json_lines(done.stdout) == [["in/a.txt", True], ["in/deep/b.txt", True]]
    assert list(tmp_path.rglob("*.txt")) == []


def test_csv_in_batches_with_a_bad_row(tmp_path):
    (tmp_path / "a.csv").write_text("n\n1\n2,2\n3\n4\n")
    done = run(tmp_path, {"mapping": "root = this.n"}, GATHER, input={"csv": {"paths": ["a.csv"], "batch_count": 2}})
    assert (cli.json_lines(done.stdout), counts(done)) == ([[1, 3], [4]], (3, 1, 0, 0))


def test_generate_counts_what_it_made(tmp_path):
    odd = "let n = counter()\nmeta n = $n\nroot = if $n % 2 == 0 { deleted() } else { {} }"
    assert run(tmp_path, {"mapping": "root = @n"}, input=generate(odd, 3)).stdout == "1\n3\n5\n"
    assert run(tmp_path, GATHER, input=generate("root = counter()", 3, batch_size=2)).stdout == "[1,2]\n[3]\n"
    assert counts(run(tmp_path, input=generate('root = throw("no")', 2))) == (0, 2, 0, 0)


@pytest.mark.parametrize("interval", ["10ms", "@every 10ms", "TZ=Europe/Oslo * * * * * *"])
def test_generate_goes_on_until_it_is_stopped(tmp_path, started, interval):
    process = started("run", flow_file(tmp_path, input=generate("root = counter()", 0, interval=interval)))
    assert [process.stdout.readline() for _ in range(2)] == ["1\n", "2\n"]
    process.send_signal(signal.SIGTERM)
    assert process.wait(30) == 0


def test_each_input_of_a_sequence_has_its_own_processors(tmp_path):
    inputs = [generate("root = 1", 2) | {"processors": [{"mapping": "root = this * 10"}]}, {"resource": "other"}]
    resources = [{"label": "other", **generate("root = 2", 1)}]
    source = {"sequence": {"inputs": inputs}, "processors": [{"mapping": "root = [this, @]"}]}
    assert run(tmp_path, input=source, input_resources=resources).stdout == "[10,{}]\n[10,{}]\n[2,{}]\n"


def test_a_broker_reads_all_its_inputs_and_copies(tmp_path):
    (tmp_path / "a").write_text("a\n")
    source = {"broker": {"copies": 2, "inputs": [generate('root = "b"', 2), {"file": {"paths": ["a"]}}]}}
    assert sorted(run(tmp_path, input=source).stdout.split()) == list("aabbbb")


@pytest.mark.parametrize(
    ("policy", "expected"),
    [
        ({"count": 2}, "[1,22]\n[3,4]\n[5]\n"),
        ({"byte_size": 4}, "[1,22,3]\n[4,5]\n"),
        ({"check": "this == 4", "count": 9}, "[1,22,3,4]\n[5]\n"),
    ],
)
def test_batch_policies(tmp_path, policy, expected):
    source = {"batched": {"child": {"stdin": {}}, "policy": policy | {"processors": [GATHER]}}}
    assert run(tmp_path, stdin="1\n22\n3\n4\n5\n", input=source).stdout == expected


@pytest.mark.parametrize("side", ["input", "output"])
def test_a_period_closes_a_batch_while_the_input_is_silent(tmp_path, started, side):
    batching = {"count": 9, "period": "50ms", "processors": [GATHER]}
    broker = {"broker": {f"{side}s": [{"stdin" if side == "input" else "stdout": {}}], "batching": batching}}
    process = started("run", flow_file(tmp_path, **{side: broker}), stdin=subprocess.PIPE)
    process.stdin.write("1\n2\n3\n")
    process.stdin.flush()
    assert process.stdout.readline() == "[1,2,3]\n"

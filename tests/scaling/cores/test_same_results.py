"""With workers, everything that a user can see is as it is with one process."""

import gzip
import json
import os

import pytest
from support.cli import fanfold
from support.cores import same_with_workers
from support.crashes import HELIX, PIPELINE, TRACECAT, TRACECAT_PURE

pytestmark = pytest.mark.skipif(not hasattr(os, "fork"), reason="workers are forked")

FLOWS = {
    "pipeline": PIPELINE % "noop: {}",
    "helix": HELIX % "set-property: {name: p, constant: 1}",
    "tracecat": TRACECAT % TRACECAT_PURE,
}
"""Each fails the lines whose `n` is a multiple of 997."""

HELIX_TO_FILE = """
steps:
  - set-header: {name: order, starlang: body().order}
  - split:
      starlang: body().lines
      aggregation-strategy: none
      steps:
        - filter: {starlang: (body().n mod 11) != 0}
        - transform: {starlang: '{n: body().n, at: property("HelixSplitIndex"), of: property("HelixSplitSize")}'}
        - target: file://SIDE
  - transform: {starlang: header("order")}
"""


def order(number, lines=10):
    return {"order": number, "lines": [{"n": number * lines + n + 1, "note": "x" * (n % 60)} for n in range(lines)]}


def orders(count=3000):
    return map(order, range(count))


def as_lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def own_files(path, output, scanner="lines: {}"):
    ends = f"input: {{file: {{paths: ['{path}'], scanner: {{{scanner}}}}}}}\noutput: {output}\n"
    return ends + FLOWS["pipeline"]


@pytest.mark.parametrize("dialect", FLOWS)
def test_lines_and_their_retry(space, dialect):
    command = space.prepare(FLOWS[dialect], orders())
    assert same_with_workers(command, space.output, workers=3)["counts"][2] == 30
    space.edit("997", "99991")
    assert space.retry().returncode == 0
    retried = space.output.read_bytes()

    space.edit("99991", "997")
    fanfold(*command, "--workers", 1)
    space.edit("997", "99991")
    space.retry()
    assert space.output.read_bytes() == retried


@pytest.mark.parametrize("dialect", FLOWS)
def test_one_huge_array(space, dialect):
    """The order's number follows the array, and only one item fails."""
    lines = [{"n": 997 * n + (n != 50_000), "note": "x" * (n % 60)} for n in range(70_000)]
    command = space.prepare(FLOWS[dialect], [{"lines": lines, "order": 7}, order(1)])
    assert same_with_workers(command, space.output)["counts"][1:3] == [70_009, 1]


def test_huge_arrays_with_failures_keep_the_line_numbers_after_them(space):
    space.flow.write_text(FLOWS["pipeline"])
    space.input.write_text(json.dumps(order(0, 60_000), indent=1) + "\n{bad\n" + as_lines([order(1, 60_000)]))
    seen = same_with_workers(["run", space.flow, "-i", space.input, "-o", space.output], space.output)
    assert "line 240,006" in seen["failures"]


@pytest.mark.parametrize("records", [lambda: orders(), lambda: [order(0, 70_000)]], ids=["lines", "array"])
def test_a_file_beside_the_output(space, records):
    side = space.folder / "side.jsonl"
    command = space.prepare(HELIX_TO_FILE.replace("SIDE", str(side)), records())
    assert same_with_workers(command, space.output, side)["counts"][3] > 2000


@pytest.mark.parametrize("to_file", [True, False], ids=["file", "stdout"])
@pytest.mark.parametrize("huge", [True, False], ids=["array", "lines"])
def test_the_flows_own_input_and_output(space, to_file, huge):
    output = f"{{file: {{path: '{space.output}', codec: lines}}}}" if to_file else "{stdout: {}}"
    space.prepare(own_files(space.input, output), [order(0, 70_000)] if huge else orders())
    seen = same_with_workers(["run", space.flow], *[space.output] * to_file)
    assert b"".join([seen["stdout"], *seen["files"]]).count(b"\n") == seen["counts"][1]


@pytest.mark.parametrize(
    "options", [["--max-failures", "20"], ["--max-failures", "0.01%"], ["--no-journal"], ["--pass-failed"]], ids=str
)
def test_options(space, options):
    least = 0 if "0.01%" in options else 2
    same_with_workers([*space.prepare(FLOWS["pipeline"], orders()), *options], space.output, least_ranges=least)


def test_a_compressed_output_has_the_same_members(space):
    packed = space.folder / "out.jsonl.gz"
    space.prepare(FLOWS["pipeline"], orders())
    seen = same_with_workers(["run", space.flow, "-i", space.input, "-o", packed], packed)
    assert gzip.decompress(seen["files"][0]).count(b"\n") == 29_970


def _with_bad_lines(text):
    return "".join(line if number % 50 else "{bad\n" for number, line in enumerate(text.splitlines(True), 1))


UNTIDY = {
    "bad lines": (_with_bad_lines, 2),
    "blank lines": (lambda text: text.replace("\n", "\n\n"), 2),
    "a mark and carriage returns": (lambda text: "\ufeff" + text.replace("\n", "\r\n").rstrip(), 2),
    "truncated": (lambda text: text[:-100], 2),
    "a long line": (lambda text: text + as_lines([order(9, 50_000)]) + text, 2),
    "indented": (lambda text: "".join(json.dumps(json.loads(line), indent=1) for line in text.splitlines()), 0),
    "two on a line": (lambda text: text.replace("0}]}\n", "0}]} "), 0),
}


@pytest.mark.parametrize("name", UNTIDY)
def test_untidy_input(space, name):
    spoil, least = UNTIDY[name]
    command = space.prepare(FLOWS["pipeline"], [])
    space.input.write_bytes(spoil(as_lines(orders())).encode())
    same_with_workers(command, space.output, least_ranges=least)


def test_an_array_whose_cuts_cannot_be_guessed(space):
    lines = [{"n": n, "parts": [{"n": 1}, {"n": 2}, {"n": '}, {"n"'}]} for n in range(1, 50_000)]
    command = space.prepare(FLOWS["pipeline"], [{"order": 1, "lines": lines}])
    same_with_workers(command, space.output, least_ranges=0)


def test_an_array_that_breaks_off(space):
    command = space.prepare(FLOWS["pipeline"], [order(0, 80_000)])
    space.input.write_text(space.input.read_text().replace('{"n": 70000,', '{"n": 70000;'))
    assert "not valid JSON" in same_with_workers(command, space.output)["said"]


def test_many_files(space):
    space.flow.write_text(FLOWS["pipeline"])
    for number, count in enumerate([300, 0, 2000, 1, 40, 40, 900, 900, 5]):
        content = _with_bad_lines(as_lines(orders(count))).encode()
        name, content = (f"{number}.jsonl.gz", gzip.compress(content)) if number == 6 else (f"{number}.jsonl", content)
        (space.folder / f"part{name}").write_bytes(content)
    same_with_workers(["run", space.flow, "-i", space.folder / "part*", "-o", space.output], space.output)


def test_logs_keep_their_order(space):
    flow = PIPELINE % "switch: [{check: this.n % 500 == 0, processors: [log: {message: 'at ${! this.n }'}]}]"
    assert "at 29500\nat 30000\n" in same_with_workers(space.prepare(flow, orders()), space.output)["said"]


def test_results_far_larger_than_their_input(space):
    flow = "pipeline: {processors: [mapping: 'root = range(0, 40).map_each(_ -> this.lines).string()']}"
    same_with_workers(space.prepare(flow, orders()), space.output, workers=12)

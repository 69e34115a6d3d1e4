"""With workers, everything that a user can see is as it is with one process."""

import bz2
import gzip
import json
import os
import random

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


def packed(space, text, suffix=".gz"):
    path = space.folder / f"packed.jsonl{suffix}"
    path.write_bytes({".gz": gzip.compress, ".bz2": bz2.compress}[suffix](text.encode()))
    return path


@pytest.mark.parametrize("name", UNTIDY)
def test_one_compressed_file(space, name):
    spoil, least = UNTIDY[name]
    space.flow.write_text(FLOWS["pipeline"])
    output = space.folder / "out.jsonl.gz"  # Its members show where the blocks end.
    command = ["run", space.flow, "-i", packed(space, spoil(as_lines(orders()))), "-o", output]
    same_with_workers(command, output, least_ranges=least)


@pytest.mark.parametrize("damage", ["cut", "changed"])
def test_a_damaged_compressed_file(space, damage):
    space.flow.write_text(FLOWS["helix"])
    content = (path := packed(space, as_lines(orders()))).read_bytes()
    path.write_bytes(content[:-9000] if damage == "cut" else content[:-8] + b"12345678")
    assert same_with_workers(["run", space.flow, "-i", path, "-o", space.output], space.output)["exit"] == 1


def test_a_compressed_file_that_the_flow_scans(space):
    scanner = "decompress: {algorithm: bzip2, into: {lines: {}}}"
    space.flow.write_text(own_files(packed(space, as_lines(orders()), ".bz2"), "{stdout: {}}", scanner))
    assert same_with_workers(["run", space.flow, "--max-failures", 20])["exit"] == 1


ROWS = "pipeline: {processors: [mapping: 'root = if this.n.number() % 9973 == 0 { throw(\"no\") } else { [this, @] }']}"
ODD_ROWS = {
    "plain": [],
    "line breaks": ['7,"two\nlines",x', '8,"é\r\n""and""\n\nmore",y'],
    "totals and headers": ["Total,,12", "n,note,place", "\ufeffn,note,place"],
    "blank and empty": ["", ",,", ",,\n,,\n,,"],
    "misshapen": ["1,2", "1,2,3,4"],
    "stray quotes": ['1,5" disk,x', '2,"open,x', '3,"a"b,x'],
}


def table(odd_rows, seed, share=0.001, count=30_000, end="\n"):
    draw = random.Random(seed)
    rows = (
        draw.choice(odd_rows) if odd_rows and n > 100 and draw.random() < share else f"{n},{'é' * (n % 40)},p{n % 7}"
        for n in range(1, count)
    )
    return end.join(["n,note,place", *rows, ""])


def table_command(space, reader, content, name="rows.csv"):
    (path := space.folder / name).write_bytes(content)
    if reader == "--input":
        space.flow.write_text(ROWS)
        return ["run", space.flow, "-i", path, "-o", space.output]
    own = f"{{file: {{paths: ['{path}'], scanner: {{csv: {{continue_on_error: true}}}}}}}}"
    space.flow.write_text(f"input: {own}\noutput: {{file: {{path: '{space.output}', codec: lines}}}}\n{ROWS}")
    return ["run", space.flow]


@pytest.mark.parametrize("reader", ["--input", "scanner"])
@pytest.mark.parametrize("name", ODD_ROWS)
def test_one_table(space, name, reader):
    text = table(ODD_ROWS[name], 1, share=0.5 if name == "line breaks" else 0.001)
    seen = same_with_workers(table_command(space, reader, text.encode()), space.output)
    assert seen["counts"][1] > 20_000


SAVED = {
    "titles, a mark and totals": ("rows.csv", lambda text: f"\ufeffSales\n\n{text}Total,,9\n".encode()),
    "semicolons and padding": ("rows.csv", lambda text: text.replace(",", ";").replace("\n", ";;\r\n").encode()),
    "UTF-16": ("rows.csv", lambda text: text.encode("utf-16")),
    "compressed": ("rows.csv.gz", lambda text: gzip.compress(text.encode())),
    "truncated": ("rows.csv", lambda text: text.encode() + b'1,"cut'),
    "not UTF-8": ("rows.csv.gz", lambda text: gzip.compress(text.encode() + b"1,\xe9,x\n" + text.encode())),
}


@pytest.mark.parametrize("name", SAVED)
def test_a_table_as_it_was_saved(space, name):
    file, save = SAVED[name]
    same_with_workers(table_command(space, "--input", save(table([], 0)), file), space.output)


def test_large_tables_are_each_divided(space):
    command = table_command(space, "--input", table([], 0).encode(), "1.csv")
    (space.folder / "2.csv").write_text("n\n1\n")
    (space.folder / "3.csv").write_text(table([], 0).replace("place", "site"))
    command[3] = space.folder / "*.csv"
    assert same_with_workers(command, space.output, least_ranges=20)["counts"][1] == 2 * 29_996 + 1


@pytest.mark.parametrize("seed", range(int(os.environ.get("SEEDS", 6))))
def test_any_mix_of_odd_rows(space, seed):
    draw = random.Random(seed)
    odd_rows = draw.sample([row for rows in ODD_ROWS.values() for row in rows], draw.randint(1, 5))
    text = table(odd_rows, seed, draw.choice([0.0002, 0.01, 0.3]), 16_000, draw.choice(["\n", "\r\n"]))
    command = table_command(space, draw.choice(["--input", "scanner"]), text.encode())
    command += draw.choice([[], [], ["--max-failures", 40]])
    same_with_workers(command, space.output, workers=draw.randint(2, 3), least_ranges=0)

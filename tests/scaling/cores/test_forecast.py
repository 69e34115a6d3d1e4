"""`explain` says what a run with this input and this output will do."""

import gzip
import json

import pytest
from support.cli import fanfold
from support.cores import outcome

FLOW = "pipeline: {processors: [mapping: 'root = this.lines', unarchive: {format: json_array}]}"
ROWS = "pipeline: {processors: [mapping: 'root = this.n']}"
LINES = [{"n": n, "note": f"{n * 2654435761 % 2**32:x}{n * 40503 % 2**31:x}"} for n in range(70_000)]


def records():
    return "".join(json.dumps({"lines": LINES[at : at + 10]}) + "\n" for at in range(0, len(LINES), 10)).encode()


def document():
    return json.dumps({"lines": LINES}).encode()


def table():
    return ("n,note\n" + "".join(f"{line['n']},{line['note']}\n" for line in LINES)).encode()


CASES = {
    "lines": (FLOW, "in.jsonl", records, [], "ranges of its records are divided"),
    "compressed lines": (FLOW, "in.jsonl.gz", records, [], "ranges of its records are divided"),
    "an array": (FLOW, "in.json", document, [], "the elements of its huge array are divided"),
    "a compressed array": (FLOW, "in.json.gz", document, [], "one, since its input is one huge document"),
    "a table": (ROWS, "in.csv", table, [], "ranges of its records are divided"),
    "a table with a footer": (ROWS, "in.csv", table, ["--footer-rows", 1], "one, since its input is one record, or"),
}


@pytest.mark.parametrize("name", CASES)
def test_it_agrees_with_the_run(space, name):
    flow, file, content, options, said = CASES[name]
    space.flow.write_text(flow)
    (path := space.folder / file).write_bytes(gzip.compress(content(), 1) if file.endswith(".gz") else content())
    arguments = [space.flow, "-i", path, "-o", space.output, *options]
    assert said in fanfold("explain", *arguments).stdout
    assert not space.output.exists()
    assert bool(outcome(["run", *arguments], 2)[1]) == ("divided" in said)


@pytest.mark.parametrize(
    ("steps", "said"),
    [
        ("sleep: {duration: 1ms}", "one, since the flow makes calls or waits"),
        ("sleep: {duration: 1ms}, mapping: 'root = this.sum()'", "slow steps run on all the cores"),
        ("sleep: {duration: 1ms}, mapping: 'root = this.sum() + counter()'", "one, since the flow keeps state"),
    ],
)
def test_a_flow_that_waits(space, steps, said):
    assert said in fanfold("explain", *space.prepare(f"pipeline: {{processors: [{steps}]}}", [[1]])[1:]).stdout

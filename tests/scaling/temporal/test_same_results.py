"""A run on Temporal gives the local run's output, counts and failures, and is retried to the same output."""

import json
import re

import pytest
from support.cli import fanfold, json_lines, last_run
from support.json_values import LONG, exact_lines, exactly
from support.spread_flows import HELIX, PIPELINE, TRACECAT, order
from support.tables import as_lines
from support.temporal import temporal

INPUTS = {
    "many records": [order(3, f"o{n}", bad={1} if n % 97 == 5 else ()) for n in range(400)],
    "one record": [order(300, bad={3, 150, 299})],
    "a streamed record among others": [order(2), order(80_000, "B", bad={5, 79_000}), order(40, "C")],
}

NESTED = """
steps:
  - split:
      starlang: body().items
      aggregation-strategy: list
      max-failed-records: 100
      steps:
        - split:
            starlang: "[1, body().price]"
            aggregation-strategy: list
            max-failed-records: 2
            steps: [{transform: {starlang: body() * 2}}]
  - split:
      starlang: body()
      aggregation-strategy: list
      steps: [{transform: {starlang: "{sum: body()}"}}]
"""
TO_FILE = HELIX.replace(
    '  - transform: {starlang: "{lines', '        - target: file://side.jsonl\n  - transform: {starlang: "{lines'
)
SHAPES = {
    "children that are archived": PIPELINE + "    - archive: {format: json_array}\n",
    "children that are cut into batches": PIPELINE.replace("this.id % 50 == 7", "false").replace(
        "json_array}\n", "json_array}\n    - split: {size: 7}\n"
    )
    + "    - archive: {format: json_array}\n",
    "nested splits, and one after another": NESTED,
    "lines for a file": TO_FILE,
    "a split that its first failure ends": TO_FILE.replace("      max-failed-records: 1000\n", ""),
    "a split that its second failure ends": TO_FILE.replace("1000", "2"),
    "an output that batches": PIPELINE
    + "output: {broker: {outputs: [{stdout: {}}], batching: {count: 9, processors: [{archive: {format: lines}}]}}}\n",
    "a gather that raises": TRACECAT.replace("partition", "raise"),
    "a gather that drops": TRACECAT.replace("partition", "drop"),
}


def observe(folder, flow, records, *options, retry=False):
    """All that a user sees of a run."""
    folder.mkdir()
    (folder / "flow.yaml").write_text(flow)
    (folder / "in.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))
    done = fanfold("run", "flow.yaml", "-i", "in.jsonl", "-o", "out.jsonl", *options, cwd=folder)
    assert done.returncode != 2, done.stderr
    failures = fanfold("runs", "failures", "last").stdout.replace(f"{folder}/", "")
    seen = {
        "exit": done.returncode,
        "counts": re.search(r"[\d,]+ read = .*", done.stderr)[0],
        "failures": [failure | {"context": None, "version": None} for failure in json_lines(failures)],
        "files": {path.name: path.read_text() for path in folder.glob("*.jsonl") if path.name != "in.jsonl"},
    }
    if retry:
        (folder / "flow.yaml").write_text(re.sub(r"[\w.()]+price [*+] 2", "0", flow))
        seen["retry"] = fanfold("runs", "retry", "last", "--yes").returncode, (folder / "out.jsonl").read_text()
    return seen


@pytest.mark.parametrize("records", INPUTS.values(), ids=INPUTS)
@pytest.mark.parametrize("flow", [PIPELINE, HELIX, TRACECAT], ids=["pipeline", "helix", "tracecat"])
def test_each_dialect_on_each_shape_of_input(cluster, tmp_path, flow, records):
    retry = len(records) == 1
    here = observe(tmp_path / "here", flow, records, retry=retry)
    assert here["exit"] == 3
    assert not retry or here["retry"][0] == 0
    assert observe(tmp_path / "there", flow, records, *cluster, retry=retry) == here

    run = last_run()["id"]
    assert temporal(cluster[1], "workflow", "describe", "-w", f"fanfold-{run}-shard-0").returncode == 0


@pytest.mark.parametrize("flow", SHAPES.values(), ids=SHAPES)
def test_each_shape_of_flow(cluster, tmp_path, flow):
    records = [order(200, bad={40, 120, 199})]
    here = observe(tmp_path / "here", flow, records)
    assert observe(tmp_path / "there", flow, records, *cluster) == here


def test_a_stream_in_groups_whose_lines_go_ahead_of_its_record(cluster, tmp_path):
    flow = """
    steps:
      - split:
          starlang: body().items
          streaming: true
          group: 3
          aggregation-strategy: none
          steps: [{transform: {starlang: "body()[0].id"}}, {target: "file://side.jsonl"}]
      - transform: {starlang: "1"}
    """
    here = observe(tmp_path / "here", flow, [order(90_000)])
    assert here["files"]["side.jsonl"].split() == [str(index) for index in range(0, 90_000, 3)]
    assert observe(tmp_path / "there", flow, [order(90_000)], *cluster) == here


def test_two_scatters_side_by_side_make_each_call_once(cluster, service, tmp_path):
    def action(ref, kind, after, **args):
        return {"ref": ref, "action": f"core.{kind}", "depends_on": after, "args": args}

    actions = [action("aside", "http_request", [], url=f"{service.url}/delay/200/aside", method="GET")]
    for side in "ab":
        url = f"{service.url}/echo/{side}/${{{{ ACTIONS.each_{side}.result.id }}}}"
        actions += [
            action(f"each_{side}", "transform.scatter", [], collection="${{ TRIGGER.items }}"),
            action(f"ask_{side}", "http_request", [f"each_{side}"], url=url, method="GET"),
            action(side, "transform.gather", [f"ask_{side}"], items=f"${{{{ ACTIONS.ask_{side}.result.data.path }}}}"),
        ]
    returns = ["${{ ACTIONS.aside.result.data }}", "${{ ACTIONS.a.result }}", "${{ ACTIONS.b.result }}"]
    flow = json.dumps({"actions": actions, "returns": returns})
    there = observe(tmp_path / "there", flow, [order(40)], *cluster)
    assert (there["exit"], len(service.requests)) == (0, 81)
    assert there == observe(tmp_path / "here", flow, [order(40)])


def test_several_shards_share_a_stage_and_stop_together(cluster, tmp_path):
    flow, records = SHAPES["a split that its second failure ends"], [order(2000, bad={300, 900, 1500})]
    here = observe(tmp_path / "here", flow, records)
    assert observe(tmp_path / "there", flow, records, *cluster, "--chunks", 40) == here


def test_a_pipe_and_no_input_at_all(cluster, tmp_path, fanfold_home):
    (tmp_path / "flow.yaml").write_text("pipeline: {processors: [{mapping: root = this + 1}]}")
    for given, expected in [(f"1\n{2**70}\n", f"2\n{2**70 + 1}\n"), ("", "")]:
        done = fanfold("run", tmp_path / "flow.yaml", "-i", "-", *cluster, stdin=given)
        assert (done.returncode, done.stdout) == (0, expected), done.stderr
    assert not list((fanfold_home / "store").iterdir())


@pytest.mark.parametrize(
    "flow",
    [
        "pipeline: {processors: [unarchive: {format: json_array}, mapping: root.n = this, "
        "archive: {format: json_array}]}",
        "steps: [split: {starlang: body(), aggregation-strategy: list, steps: [transform: {starlang: '{n: body()}'}]}]",
    ],
    ids=["pipeline", "helix"],
)
def test_numbers_keep_their_digits_and_a_bad_element_fails_alone(space, cluster, flow):
    arguments = space.prepare(flow, [])
    space.input.write_text(f"[{', '.join([*LONG, 'NaN', *LONG])}]")
    assert fanfold(*arguments, *cluster).returncode == 3
    assert exact_lines(space.output.read_text()) == [[{"n": exactly(text)} for text in LONG * 2]]
    assert [(failure["path"], failure["item"]) for failure in space.failures()] == [([0, len(LONG)], "NaN")]


def test_a_retry_completes_a_parquet_file(cluster, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    flow = "steps: [split: {starlang: body(), max-failed-records: 9, aggregation-strategy: list, steps: [%s]}]"
    (tmp_path / "flow.yaml").write_text(flow % "transform: {starlang: '{n: 6 / body()}'}")
    (tmp_path / "in.jsonl").write_text("[1]\n[2, 0, 3]\n[6]\n")
    assert fanfold("run", "flow.yaml", "-i", "in.jsonl", "-o", "out.parquet", *cluster).returncode == 3
    (tmp_path / "flow.yaml").write_text(flow % "transform: {starlang: '{n: 0}'}")
    assert fanfold("runs", "retry", "last").returncode == 0
    lines = as_lines("out.parquet", (tmp_path / "out.parquet").read_bytes())
    assert [row["n"] for row in json_lines(lines)] == [6, 3, 0, 2, 1]

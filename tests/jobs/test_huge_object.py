"""An object too large to hold is split by key, in every dialect."""

import json

import pytest
from support import helix, pipelines
from support.cli import fanfold, json_lines

DATA = {f"k{number}": {"n": number, "text": "t" * 80} for number in range(30_000)}
NUMBERS = list(range(len(DATA)))
BY_KEY = {"unarchive": {"format": "json_map", "field": "data"}}
KEYED = {"mapping": "root = [@archive_key, this.n]"}
PAIRS = [[key, value["n"]] for key, value in DATA.items()]


def helix_flow(on, result):
    return json.dumps({"steps": [helix.split(helix.body(result), on=on, strategy="list")]})


def tracecat_flow(collection, items):
    scatter = {"ref": "s", "action": "core.transform.scatter", "args": {"collection": f"${{{{ {collection} }}}}"}}
    gather = {
        "ref": "g",
        "action": "core.transform.gather",
        "depends_on": ["s"],
        "args": {"items": f"${{{{ {items} }}}}"},
    }
    return json.dumps({"actions": [scatter, gather], "returns": "${{ ACTIONS.g.result }}"})


def listed(query, result):
    return pipelines.config({"mapping": f"root = {query}"}, pipelines.SPLIT, {"mapping": f"root = {result}"})


@pytest.fixture
def command(tmp_path):
    def arguments(flow, document=None):
        (tmp_path / "flow.yaml").write_text(flow)
        (tmp_path / "in.json").write_text(json.dumps(document or {"data": DATA, "late": 7}))
        return "run", tmp_path / "flow.yaml", "-i", tmp_path / "in.json"

    return arguments


STREAMING = {
    "json_map": (pipelines.config(BY_KEY, KEYED), PAIRS),
    "a late field": (
        pipelines.config({"mutation": "meta late = this.late"}, BY_KEY, {"mapping": "root = @late"}),
        None,
    ),
    "key_values": (listed("this.data.key_values()", "[this.key, this.value.n]"), PAIRS),
    "entriesOf": (helix_flow("entriesOf(body().data)", "[body().key, body().value.n]"), [PAIRS]),
    "valuesOf": (helix_flow("valuesOf(body().data)", 'property("HelixSplitSize")'), [[len(DATA)] * len(DATA)]),
    "to_values": (tracecat_flow("FN.to_values(TRIGGER.data)", "ACTIONS.s.result.n"), [NUMBERS]),
    "to_keys": (tracecat_flow("FN.to_keys(TRIGGER.data)", "ACTIONS.s.result"), [list(DATA)]),
}


@pytest.mark.parametrize(("flow", "expected"), STREAMING.values(), ids=STREAMING)
def test_it_streams(command, flow, expected):
    arguments = command(flow)
    assert "`data` streams" in fanfold("explain", arguments[1]).stdout
    done = fanfold(*arguments)
    assert "loaded whole" not in done.stderr
    assert json_lines(done.stdout) == (expected or [7] * len(DATA))


def test_the_document_itself_streams_from_a_pipe(command):
    _, flow, *_ = command(pipelines.config({"unarchive": {"format": "json_map"}}, KEYED))
    done = fanfold("run", flow, "-i", "-", stdin=json.dumps(DATA))
    assert "loaded whole" not in done.stderr and json_lines(done.stdout) == PAIRS


def test_a_field_of_the_values_needs_the_whole_object(command):
    done = fanfold(*command(helix_flow("valuesOf(body().data).n", "body()")))
    assert "loaded whole" in done.stderr and json_lines(done.stdout) == [NUMBERS]


def test_a_huge_array_is_no_object(command):
    done = fanfold(*command(pipelines.config(BY_KEY), {"data": list(DATA.values())}))
    assert "it is an array, not an object" in done.stderr


def test_a_killed_run_resumes(command, tmp_path, started, service):
    killed = []

    def respond(_):
        if not killed:
            killed.append(process.kill())
        return 200, {}

    service.respond = respond
    call = {
        "switch": [
            {"check": "this.n == 25000", "processors": [{"branch": {"processors": [{"http": {"url": service.url}}]}}]}
        ]
    }
    process = started(*command(pipelines.config(BY_KEY, call, KEYED)), "-o", tmp_path / "out.jsonl")
    assert process.wait(60) != 0
    assert fanfold("runs", "resume", "last").returncode == 0
    assert json_lines((tmp_path / "out.jsonl").read_text()) == PAIRS


def test_a_failed_entry_is_retried_with_its_key(command, tmp_path):
    failing = {"mapping": 'root = if this.n == 20000 { throw("no") }'}
    assert fanfold(*command(pipelines.config(BY_KEY, failing, KEYED)), "-o", tmp_path / "out.jsonl").returncode == 3
    command(pipelines.config(BY_KEY, {"mapping": "root = this"}, KEYED))
    assert fanfold("runs", "retry", "last").returncode == 0
    assert sorted(json_lines((tmp_path / "out.jsonl").read_text())) == sorted(PAIRS)

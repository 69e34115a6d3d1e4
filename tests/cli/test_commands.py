"""`init`, `eval`, `explain`, `schema` and `completion`, and the reference pages."""

import ast
import json
import os
import re
import subprocess
import sys
from functools import cache
from pathlib import Path

import jsonschema
import pytest
from support.cli import fanfold, json_lines

from fanfold.base.located_yaml import plain, read_yaml
from fanfold.base.spans import SourceText
from fanfold.cli import main
from fanfold.dialects import DIALECTS
from fanfold.tools.schemas import schema_of

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize("dialect", DIALECTS)
def test_a_new_flow_checks_runs_and_passes_its_tests(tmp_path, dialect):
    assert fanfold("init", dialect, cwd=tmp_path).returncode == 0
    command = re.search("# +fanfold (run .*)", (tmp_path / "flow.yaml").read_text())[1]
    assert "A-2" in fanfold(*command.split(), cwd=tmp_path).stdout
    assert fanfold("check", "--strict", "flow.yaml", "flow_test.yaml", cwd=tmp_path).returncode == 0
    assert fanfold("test", cwd=tmp_path).stderr == "2 passed, 0 failed\n"
    assert errors_of(dialect, (tmp_path / "flow.yaml").read_text()) == []
    assert errors_of("tests", (tmp_path / "flow_test.yaml").read_text()) == []


def test_init_writes_nothing_if_it_would_overwrite(tmp_path):
    (tmp_path / "orders.jsonl").write_text("mine")
    done = fanfold("init", "helix", cwd=tmp_path)
    assert (done.returncode, [path.read_text() for path in tmp_path.iterdir()]) == (2, ["mine"])


@pytest.mark.parametrize(
    ("language", "sound", "misspelt"),
    [
        ("bloblang", "root.n = this.n * 2", "root = this.n.lenght()"),
        ("starlang", "{n: payload.n * 2}", "sizeOff(payload.n)"),
        ("tracecat", '${{ {"n": TRIGGER.n * 2} }}', "FN.lenght(TRIGGER.n)"),
    ],
)
def test_eval(language, sound, misspelt):
    assert json_lines(fanfold("eval", "--lang", language, sound, "--data", '{"n": 2}').stdout) == [{"n": 4}]
    done = fanfold("eval", "--lang", language, sound, stdin='{"n": 1}\n{"n": null}\n{"n":\n3}')
    assert (done.returncode, json_lines(done.stdout)) == (3, [{"n": 2}, {"n": 6}])
    assert "<expression>:1:" in done.stderr and "record 1" in done.stderr
    done = fanfold("eval", "--lang", language, misspelt)
    assert done.returncode == 2 and re.search("did you mean `(length|sizeOf)`", done.stderr)
    done = fanfold("eval", "--lang", language, "-1 + 3")
    assert (done.returncode, done.stdout, done.stderr) == (0, "2\n", "")


EXPLAINED = {
    "pipeline": """
pipeline:
  processors:
    - unarchive: {format: json_array, field: items}
    - {label: 'a"<b>', http: {url: "http://api.test/${! this.id }?key=${API_KEY}"}}
    - archive: {format: json_array}
output: {file: {path: '${UNSET}', batching: {count: 5}}}
""",
    "helix": """
steps:
  - set-header: {name: Count, starlang: sizeOf(body().items)}
  - split: {starlang: body().items, parallel: true, steps: [target: "http://api.test/{Count}"]}
""",
    "tracecat": """
actions:
  - {ref: each, action: core.transform.scatter, args: {collection: "${{ TRIGGER.items }}"}}
  - ref: ask
    action: core.http_request
    depends_on: [each]
    args: {url: "http://api.test/?q=${{ ACTIONS.each.result }}", method: GET}
returns: 1
""",
}
SAYS = {
    "pipeline": [
        r"unarchive .* splits, fused",
        r"http .* calls out",
        r"flow.yaml:6:7: pipeline.processors.2 holds the whole batch",
        r"with a file as --input: one, since the flow makes calls",
        r"the output forms batches",
        r"flow.yaml:6:7: this needs every element of `items` at once",
        r"flow.yaml:5:\d+: .*this.id.*as one segment of the path",
    ],
    "helix": [r"set-header .* fused", r"64 items at a time", r"flow.yaml:3:\d+: this needs all of `items`", r"\{Count"],
    "tracecat": [r"`items` streams", r"flow.yaml:7:\d+: .*ACTIONS.each.result.*in the query"],
}


@pytest.mark.parametrize("dialect", DIALECTS)
def test_explain(tmp_path, dialect):
    (tmp_path / "flow.yaml").write_text(EXPLAINED[dialect])
    text, python, mermaid = (
        fanfold("explain", "flow.yaml", *form, cwd=tmp_path, env=os.environ | {"API_KEY": "hunter2"}).stdout
        for form in ([], ["--python"], ["--mermaid"])
    )
    assert [pattern for pattern in SAYS[dialect] if not re.search(pattern, text)] == [], text
    assert isinstance(ast.parse(python).body[-1], ast.AsyncFunctionDef)
    line = r'flowchart TD| +(end|s\d+ --> s\d+|(subgraph )?s\d+\["([^"<>]|<br>)*"\])'
    assert all(re.fullmatch(line, each) for each in mermaid.splitlines()), mermaid
    assert "hunter2" not in text + python + mermaid


def test_explain_says_whether_the_input_can_be_divided(tmp_path):
    fanfold("init", "pipeline", cwd=tmp_path)
    assert "one, since its input is small" in fanfold("explain", "flow.yaml", cwd=tmp_path).stdout
    assert "one, since its input is a pipe" in fanfold("explain", "flow.yaml", "-i", "-", cwd=tmp_path).stdout
    (tmp_path / "orders.jsonl").unlink()
    assert fanfold("explain", "flow.yaml", cwd=tmp_path).stdout.endswith("divided among the cores\n")


@cache
def validator(name):
    return jsonschema.Draft7Validator(schema_of(name))


def errors_of(name, text):
    document = plain(read_yaml(SourceText("flow", text), yaml_1_1=name == "tracecat"))
    return [error.message for error in validator(name).iter_errors(document)]


@pytest.mark.parametrize("dialect", DIALECTS)
def test_the_schema_takes_every_valid_flow_of_the_conformance_cases(dialect):
    schema = json.loads(fanfold("schema", dialect).stdout)
    jsonschema.Draft7Validator.check_schema(schema)
    assert schema == schema_of(dialect)
    cases = json_lines((ROOT / "tests/conformance/cases" / f"{dialect}.jsonl").read_text("utf-8"))
    valid = [case for case in cases if not case["expect"].get("invalid")]
    assert {case["id"]: errors for case in valid if (errors := errors_of(dialect, case["flow"]))} == {}


@pytest.mark.parametrize(
    ("dialect", "flow"),
    [
        ("pipeline", "pipeline: {processors: [for_each: [unarchiv: {}]]}"),
        ("pipeline", "output: {broker: {outputs: [file: {}]}}"),
        ("helix", "steps: [split: {starlang: body(), steps: [log: {mesage: a}]}]"),
        ("tracecat", "actions: [{ref: a, action: core.http_request, args: {url: x, method: FETCH}}]"),
    ],
)
def test_the_schema_finds_a_slip_at_any_depth(dialect, flow):
    assert errors_of(dialect, flow)


def test_the_reference_is_current():
    done = subprocess.run([sys.executable, ROOT / "scripts/reference.py", "--check"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_the_manual_names_every_command_and_option():
    manual = (ROOT / "docs/commands.md").read_text("utf-8")

    def names(command):
        yield from (option for each in command.params for option in each.opts if option.startswith("-"))
        for name in command.list_commands(None) if hasattr(command, "list_commands") else ():
            yield name
            yield from names(command.get_command(None, name))

    assert [name for name in names(main) if not re.search(rf"(?<![\w-]){name}(?![\w-])", manual)] == []


@pytest.mark.parametrize(("typed", "meant"), [("chek", "check"), ("flow.yaml", "fanfold run flow.yaml")])
def test_a_wrong_command_gets_the_likely_one(typed, meant):
    done = fanfold(typed)
    assert done.returncode == 2 and f"did you mean `{meant}`?" in done.stderr


def test_completion():
    assert "_FANFOLD_COMPLETE" in fanfold("completion", "zsh").stdout
    asked = {"_FANFOLD_COMPLETE": "bash_complete", "COMP_WORDS": "fanfold run --dry", "COMP_CWORD": "2"}
    script = "from fanfold.cli import main; main(prog_name='fanfold')"
    done = subprocess.run([sys.executable, "-c", script], env=os.environ | asked, capture_output=True, text=True)
    assert done.stdout == "plain,--dry-run\n"

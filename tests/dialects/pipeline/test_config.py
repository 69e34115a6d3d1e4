from pathlib import Path
from typing import Annotated, get_args, get_origin

import pytest
import yaml
from support import cli
from support.pipelines import GATHER, SPLIT, config, process, run

import fanfold
from fanfold.base.settings import Doc, Settings, fields_of
from fanfold.dialects.pipeline import catalogs

ROOT = Path(__file__).parents[3]
DECLARATIONS = [declaration for catalog in catalogs() for declaration in catalog]
EXAMPLES = [(declaration.name, example) for declaration in DECLARATIONS for example in declaration.examples]


def refusal(text):
    with pytest.raises(fanfold.FlowError) as caught:
        fanfold.loads(text)
    return str(caught.value)


@pytest.mark.parametrize(("name", "example"), EXAMPLES, ids=[name for name, _ in EXAMPLES])
def test_examples_in_declarations(name, example):
    with fanfold.loads(config({name: yaml.safe_load(example.source)})) as flow:
        result = flow.run(example.given)
    assert ([message.json() for message in result.messages], result.failures) == (example.gives, [])


def test_every_component_and_field_is_described():
    for declaration in DECLARATIONS:
        assert declaration.description, declaration.name
        if isinstance(declaration.target, type) and issubclass(declaration.target, Settings):
            for key, field in fields_of(declaration.target).items():
                assert get_origin(field.annotation) is Annotated, (declaration.name, key)
                assert any(isinstance(note, Doc) for note in get_args(field.annotation)), (declaration.name, key)


def test_the_docs_name_every_component():
    page = (ROOT / "docs/pipelines.md").read_text()
    assert [declaration.name for declaration in DECLARATIONS if f"`{declaration.name}`" not in page] == []


def test_the_example_runs_from_the_root():
    done = cli.fanfold("run", "examples/pipeline/split-orders.yaml", cwd=ROOT)
    totals = [(item["order_id"], item["total_cents"]) for item in cli.json_lines(done.stdout)]
    assert (done.returncode, totals) == (0, [("order-1", 3450), ("order-1", 2500), ("order-2", 4398)])


@pytest.mark.parametrize(
    ("written", "value"),
    [
        ("${SET}", "yes"),
        ("${SET:other}", "yes"),
        ("${EMPTY}", ""),
        ("${EMPTY:a:b}", "a:b"),
        ("${UNSET:-80}", "80"),
        ("${UNSET:}", ""),
        ("${{SET}}", "${SET}"),
        ("${LINES}", "a\nb"),
    ],
)
def test_variables(monkeypatch, written, value):
    for name, text in {"SET": "yes", "EMPTY": "", "LINES": "a\nb"}.items():
        monkeypatch.setenv(name, text)
    flow = fanfold.loads(f'pipeline:\n  processors:\n    - mapping: root.v = "{written}"')
    assert flow.run({}).value == {"v": value}


def test_every_unset_variable_is_named_with_its_line():
    message = refusal("# ${IN_A_COMMENT}\npipeline:\n  threads: ${ONE}\n  processors: [{mapping: '${TWO}'}]")
    assert "3:12: the variable `ONE`" in message
    assert "`TWO`" in message
    assert "`IN_A_COMMENT`" not in message


def test_a_replaced_input_and_output_need_no_variables_but_keep_batching_and_processors(tmp_path):
    source = {"addresses": ["${BROKER}"], "topics": ["t"], "commit_period": "${PERIOD}", "batching": {"count": 2}}
    batching = {"count": 2, "processors": [GATHER]}
    output = {"http_client": {"url": "${URL}", "batching": batching}, "processors": [{"mapping": "root.v = this"}]}
    (tmp_path / "in.jsonl").write_text("1\n2\n3\n4\n5\n")
    sections = {"input": {"kafka": source, "processors": [GATHER]}, "output": output}
    done = run(tmp_path, arguments=["-i", "in.jsonl", "-o", "-"], **sections)
    assert cli.json_lines(done.stdout) == [[{"v": [1, 2]}, {"v": [3, 4]}], [{"v": [5]}]]
    done = run(tmp_path, arguments=["-i", "in.jsonl"], **sections)
    assert (done.returncode, "`URL` is not set" in done.stderr, "BROKER` is not" in done.stderr) == (2, True, False)


def test_the_processors_of_a_replaced_input_need_their_variables():
    assert "`UNSET`" in refusal(config(input={"stdin": {}, "processors": [{"mapping": "root = ${UNSET}"}]}))


def test_a_secret_variable_is_masked(monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", "hunter2-of-the-shop")
    assert "hunter2" not in refusal(config({"mapping": 'root = "${SHOP_TOKEN}".nope()'}))


def test_all_errors_come_in_one_pass():
    message = refusal(config({"maping": ""}, {"try": [{"split": {"sise": 1}}]}, output={"elasticsearch": {}}))
    for expected in ("did you mean `mapping`", "did you mean `size`", "unknown output `elasticsearch`"):
        assert expected in message


def http(**fields):
    return {"pipeline": {"processors": [{"http": {"url": "http://127.0.0.1:1", **fields}}]}}


@pytest.mark.parametrize(
    ("sections", "cause"),
    [
        ({"pipeline": {"processors": [{"openai_speech": {}}]}}, "unknown processor `openai_speech`"),
        ({"pipeline": {"processors": [{"try": {"processors": [], "catch": []}}]}}, "try_catch"),
        ({"pipeline": {"processors": [{"unarchive": None, "format": "lines"}]}}, "indent it"),
        ({"pipeline": {"processors": [{"label": "a", "noop": {}}, {"label": "a", "noop": {}}]}}, "used twice"),
        ({"pipeline": {"processors": [{"jq": {"query": "1) | (2"}}]}}, "syntax error"),
        ({"pipeline": {"processors": [{"jmespath": {"query": "a["}}]}}, "Invalid jmespath"),
        ({"pipeline": {"processors": [{"sleep": {"duration": "1d"}}]}}, "not a duration"),
        ({"pipeline": {"processors": [{"dedupe": {"cache": "c", "key": "k"}}]}}, "unknown cache resource `c`"),
        ({"processor_resources": [{"label": "a", "try": [{"resource": "a"}]}]}, "contains itself"),
        ({"processor_resources": [{"label": "unused", "mapping": "root = nope()"}]}, "nope"),
        ({"cache_resources": [{"memory": {}}]}, "needs a `label`"),
        ({"input": {"stdin": {"codec": "line"}}}, "did you mean `lines`"),
        ({"input": {"generate": {"mapping": "root = 1", "interval": "61 * * * *"}}}, "cron"),
        ({"input": {"http_server": {"cert_file": "a.pem"}}}, "needs both"),
        ({"output": {"file": {"path": "a", "batching": {"processors": [GATHER]}}}}, "never close"),
        ({"config": {"logger": {}}, "logger": {}}, "both inside"),
        (http(oauth={"enabled": True}), "does not support"),
        (http(basic_auth={"username": "u"}), "enabled: true"),
        (http(tls={"root_cas_file": "ca.pem"}), "enabled: true"),
        (http(metadata={"include_patterns": ["("]}), "regular expression"),
    ],
)
def test_refused_at_load(sections, cause):
    assert cause in refusal(yaml.safe_dump(sections, sort_keys=False))


def test_a_shared_server_with_a_password_is_refused(tmp_path):
    done = run(tmp_path, input={"http_server": {}}, http={"basic_auth": {"enabled": True}})
    assert (done.returncode, "basic_auth" in done.stderr) == (2, True)


def test_a_setting_without_effect_draws_a_warning():
    caches = [{"label": "c", "memory": {"shards": 4}}]
    flow = fanfold.loads(config(cache_resources=caches, tracer={"jaeger": {}}, logger={"format": "json"}))
    assert sorted(warning.split("`")[1] for warning in flow.plan.warnings) == ["format", "jaeger", "shards"]


def test_a_job_joins_resources_inside_and_beside_its_config():
    inner = {"pipeline": {"processors": [{"resource": "a"}, {"resource": "b"}]}}
    inner["processor_resources"] = [{"label": "a", "mapping": "root = this + 1"}]
    job = {"name": "j", "config": inner, "processor_resources": [{"label": "b", "mapping": "root = this * 5"}]}
    assert fanfold.loads(yaml.safe_dump(job)).run(1).value == 10


def test_the_outline_follows_the_flow():
    flow = fanfold.loads(config({"label": "each", "for_each": [SPLIT]}, input={"stdin": {}}, output={"drop": {}}))
    assert [(step.name, step.kind, step.parent) for step in flow.plan.outline] == [
        ("input", "stdin", None),
        ("each", "for_each", None),
        ("pipeline.processors.0.for_each.0", "unarchive", "each"),
        ("output", "drop", None),
    ]


def test_unit_tests_in_the_file_are_ignored():
    assert process(1, tests=[{"name": "t", "environment": {"A": "${UNSET}"}}]) == ["1"]

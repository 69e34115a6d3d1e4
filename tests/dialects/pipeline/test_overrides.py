"""`--set` and `--resources`."""

import pytest
from support.cli import fanfold

from fanfold.base.diagnostics import FlowError
from fanfold.base.located_yaml import plain
from fanfold.base.secrets import mask
from fanfold.base.spans import SourceText
from fanfold.dialects.pipeline import open_flow
from fanfold.loading import load_options, plan_of

FLOW = SourceText("flow.yaml", "input: {file: {paths: [a, b]}}\noutput: {file: {path: '${UNSET}'}}")
OUTPUT = "output.file.path=out"


@pytest.mark.parametrize(
    ("override", "fields"),
    [
        ("input.file.paths.0=x", {"paths": ["x", "b"]}),
        ("input.file.paths.-1=x", {"paths": ["a", "x"]}),
        ("input.file.paths.-=x # y", {"paths": ["a", "b", "x # y"]}),
        ("input.file.paths=[x, 'y']", {"paths": ["x", "y"]}),
        ("input.file.paths.0='*x'", {"paths": ["*x", "b"]}),
        ("input.file.paths.0=*x=y", {"paths": ["*x=y", "b"]}),
        ("input.file.paths.0=", {"paths": ["", "b"]}),
        ("input.file.a~1b.-.c=true", {"paths": ["a", "b"], "a.b": [{"c": True}]}),
        ("input.file={paths: [1.5]}", {"paths": [1.5]}),
    ],
)
def test_a_field_is_set(override, fields):
    config, _ = open_flow(FLOW, load_options(FLOW, overrides=(OUTPUT, override)))
    assert plain(config.input["file"]) == fields


def test_a_value_is_read_as_its_fields_type(tmp_path):
    (tmp_path / "007").write_text("1\n")
    overrides = ["input.file.paths=007", 'pipeline.processors.-.mapping=root = {"n": this}']
    done = fanfold(*(f"--set={each}" for each in overrides), cwd=tmp_path)
    assert (done.returncode, done.stdout) == (0, '{"n":1}\n')


@pytest.mark.parametrize(
    ("override", "complaint"),
    [
        ("input.file.pahts=x", r"--set:1:12: unknown field `pahts`[\s\S]*did you mean `paths`"),
        ("input.file.paths.2=x", "the list has 2 entries, and no `2`"),
        ("input.file.paths.0.x=1", "`x` cannot be set inside"),
        ("pipeline.threads=many", "--set pipeline.threads:1:1: expected a whole number"),
    ],
)
def test_a_wrong_override_is_named(override, complaint):
    with pytest.raises(FlowError, match=complaint):
        plan_of(FLOW, overrides=(OUTPUT, override))


@pytest.mark.parametrize(
    "override",
    [
        "basic_auth={enabled: true, username: me, password: hunter2}",
        "headers.Authorization=Bearer hunter2",
        "url=http://me:hunter2@service.test",
    ],
)
def test_a_credential_is_masked(override):
    source = SourceText("flow.yaml", "output: {http_client: {url: 'http://service.test'}}")
    plan_of(source, overrides=(f"output.http_client.{override}",))
    assert "hunter2" not in mask("it said hunter2")


def test_only_a_pipeline_takes_overrides():
    with pytest.raises(FlowError, match="--set is for pipelines"):
        plan_of(SourceText("flow.yaml", "steps: []"), overrides=("a=b",))


@pytest.mark.parametrize(
    ("other", "complaint"),
    [
        ("cache_resources: [{label: seen, lru: {}}]", r"b.yaml:1:27: the label `seen` is used twice[\s\S]*a.yaml:1"),
        ("input: {stdin: {}}", "b.yaml:1:1: unknown section `input`"),
        ("cache_resources: {}", "b.yaml:1:18: expected a list"),
        ("cache_resources: [{label: '${NO_SUCH}', lru: {}}]", "b.yaml:1:28: the variable `NO_SUCH` is not set"),
    ],
)
def test_a_wrong_resource_file_is_named(tmp_path, other, complaint):
    (tmp_path / "a.yaml").write_text("cache_resources: [{label: seen, memory: {}}]")
    (tmp_path / "b.yaml").write_text(other)
    with pytest.raises(FlowError, match=complaint):
        plan_of(FLOW, overrides=(OUTPUT,), resource_files=(f"{tmp_path}/*.yaml",))


def test_a_glob_of_resources_may_match_the_flow_an_empty_file_or_nothing(tmp_path):
    (tmp_path / "flow.yaml").write_text("pipeline: {processors: [{label: twice, resource: twice}]}")
    (tmp_path / "more.yaml").write_text("processor_resources: [{label: twice, mapping: root = this * 2}]")
    (tmp_path / "empty.yaml").write_text("# Nothing yet.\n")
    done = fanfold("-r", "*.yaml", "-r", "more.yaml", "-r", "none/*", "-c", "flow.yaml", stdin="2", cwd=tmp_path)
    assert (done.returncode, done.stdout) == (0, "4\n")

"""Templates, as components of every type."""

import json

import pytest
from support.cli import fanfold

from fanfold.base.diagnostics import FlowError
from fanfold.base.spans import SourceText
from fanfold.loading import plan_of

FIELDS = [
    {"name": "text", "type": "string"},
    {"name": "sizes", "type": "float", "kind": "list", "default": [1.5]},
    {"name": "flags", "type": "bool", "kind": "map", "default": {}},
    {"name": "mode", "type": "string_enum", "options": ["a", "b"], "default": "a"},
    {"name": "check", "type": "bloblang", "default": "true"},
    {"name": "more", "type": "unknown", "default": None},
]
SHOW = {"name": "show", "type": "processor", "fields": FIELDS}
SHOW["mapping"] = 'root.mapping = "root = " + [this, @label].string()'


@pytest.fixture
def templates(tmp_path):
    def write(*written):
        for number, template in enumerate(written):
            (tmp_path / f"t{number}.yaml").write_text(json.dumps(template, indent=1))
        return f"{tmp_path}/t*.yaml"

    return write


@pytest.fixture
def run(tmp_path):
    def flow(text, *options, **how):
        (tmp_path / "flow.yaml").write_text(text)
        return fanfold("run", "flow.yaml", *options, cwd=tmp_path, **how)

    return flow


def appending(letter):
    return [{"mapping": f'root = content() + "{letter}"'}]


def test_fields_have_their_types_and_defaults(templates, run):
    flow = "pipeline: {processors: [{label: mine, show: {text: 007, flags: {on: true}, more: [{a: 1}]}}]}"
    fields = {"text": "007", "sizes": [1.5], "flags": {"on": True}, "mode": "a", "check": "true", "more": [{"a": 1}]}
    assert json.loads(run(flow, "-t", templates(SHOW), "--data", "1").stdout) == [fields, "mine"]


def test_every_type_of_component(templates, run):
    generate = {"count": 2, "interval": "", "mapping": 'root = "x"'}
    made = {
        "input": {"generate": generate, "processors": appending("a")},
        "output": {"stdout": {}, "processors": appending("d")},
        "cache": {"memory": {}},
        "rate_limit": {"local": {"count": 100}},
        "processor": {"try": [{"rate_limit": {"resource": "slow"}}, {"dedupe": {"cache": "seen", "key": "k"}}]},
    }
    glob = templates(*({"name": "mine", "type": kind, "mapping": f"root = {json.dumps(made[kind])}"} for kind in made))
    flow = {
        "input": {"mine": {}, "processors": appending("b")},
        "pipeline": {"processors": [{"mine": None}]},
        "output": {"mine": {}, "processors": appending("c")},
        "cache_resources": [{"label": "seen", "mine": {}}],
        "rate_limit_resources": [{"label": "slow", "mine": {}}],
    }
    assert run(json.dumps(flow), "-t", glob).stdout == "xabcd\n"


def test_a_template_may_use_another_and_be_given_itself(templates, run):
    inner = [{"name": "inner", "type": "unknown"}]
    twice = {"name": "twice", "type": "processor", "fields": inner, "mapping": "root.try = [this.inner, this.inner]"}
    plus = {"name": "plus", "type": "processor", "mapping": 'root.twice.inner.mapping = "root = this + 1"'}
    flow = "pipeline: {processors: [twice: {inner: {twice: {inner: {plus: {}}}}}]}"
    assert run(flow, "-t", templates(twice, plus), "--data", "0").stdout == "8\n"


@pytest.mark.parametrize(
    ("change", "use", "complaint"),
    [
        ({}, "show: {}", "flow.yaml:1:31: `text` is required"),
        ({}, "show: {txet: a}", "did you mean `text`"),
        ({}, "shwo: {}", "did you mean `show`"),
        ({}, "show: {text: a, mode: c}", "`c` is not one of a, b"),
        ({}, "show: {text: a, sizes: [x]}", "expected a number"),
        ({}, "show: {text: a, check: nope()}", "flow.yaml:1:48: unknown function `nope`"),
        ({"mapping": 'root = throw("no")'}, "show: {text: a}", "flow.yaml:1:31: the template `show` failed: no"),
        ({"mapping": "root = 1"}, "show: {text: a}", "gave no processor"),
        ({"mapping": "root.log.nope = 1"}, "show: {text: a}", r"flow.yaml:1:25 \(template show\):3:5: unknown field"),
        ({"mapping": 'root.try = [{"show": this}, {"show": this}]'}, "show: {text: a}", "`show` contains itself"),
        ({"mapping": "root = nope()"}, "noop: {}", r"t0.yaml:\d+:\d+: unknown function"),
        ({"type": "buffer"}, "noop: {}", "`buffer` is not one of"),
        ({"fields": [{"name": "a", "type": "string_enum"}]}, "noop: {}", "an enum needs `options`"),
    ],
)
def test_what_is_wrong_is_named(templates, change, use, complaint):
    with pytest.raises(FlowError, match=complaint):
        source = SourceText("flow.yaml", f"pipeline: {{processors: [{use}]}}")
        plan_of(source, template_files=(templates(SHOW | change),))


def test_two_templates_cannot_share_a_name(templates):
    with pytest.raises(FlowError, match="`show` is defined twice"):
        plan_of(SourceText("flow.yaml", "pipeline: {}"), template_files=(templates(SHOW, SHOW),))


def test_a_replaced_output_needs_no_variable(templates, run):
    fields, mapping = [{"name": "to", "type": "string"}], "root.http_client.url = this.to"
    glob = templates({"name": "post", "type": "output", "fields": fields, "mapping": mapping})
    assert run("output: {post: {to: '${NO_SUCH}'}}", "-t", glob, "--data", "1", "-o", "-").stdout == "1\n"


def test_workers_have_the_templates_resources_variables_and_overrides(templates, tmp_path):
    scale = {"name": "scale", "type": "processor", "fields": [{"name": "by", "type": "int"}]}
    files = {
        "more.yaml": "processor_resources: [{label: tenfold, scale: {by: 10}}]",
        "flow.yaml": """pipeline: {processors: [resource: tenfold, mapping: 'root = this + env("PLUS").number()']}""",
        "prod.env": "PLUS=3",
        "in.jsonl": "".join(f"{number}\n" for number in range(100_000)),
    }
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    found = templates(scale | {"mapping": 'root.mapping = "root = this * %v".format(this.by)'})
    options = ["-t", found, "-r", "more.yaml", "-e", "prod.env", "-s", "pipeline.processors.-.scale.by=2"]
    done = fanfold("run", "flow.yaml", *options, "--workers", 2, "-i", "in.jsonl", cwd=tmp_path)
    assert list(map(json.loads, done.stdout.split())) == [(number * 10 + 3) * 2 for number in range(100_000)]

"""`fanfold lint`, `template lint`, and the files that a folder stands for."""

import pytest
from support.cli import fanfold

GOOD = "input: {label: in, stdin: {}}\npipeline: {processors: [resource: elsewhere]}\n"
TEMPLATE = """
name: scale
type: processor
fields: [{name: by, type: int}]
mapping: root.mapping = "root = this * %v".format(this.by)
tests: [{name: doubles, config: {by: 2}, expected: {mapping: root = this * 2}}]
"""


@pytest.fixture
def run(tmp_path):
    def with_files(files, *arguments):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).write_text(text)
        return fanfold(*arguments, cwd=tmp_path)

    return with_files


def test_a_whole_repository(run):
    files = {
        "flows/a.yaml": GOOD,
        "flows/a_bento_test.yaml": "tests: []",
        "root.yaml": "http: {enabled: false}",
        "shared/out.yaml": "output_resources: [{label: out, drop: {}}]",
        "shared/scale.yaml": TEMPLATE,
        "compose.yaml": "services: {}",
        ".hidden/bad.yaml": "input: 1",
    }
    done = run(files, "lint", "--verbose", "./...")
    assert done.returncode == 0 and done.stdout.count(": OK\n") == 5
    assert "warning: unknown processor resource `elsewhere`" in done.stderr
    done = run({"flows/b.yml": "pipline: {}", "flows/c.yaml": "input: {"}, "lint", "--verbose", "flows/...")
    assert done.returncode == 1 and "flows/b.yml: FAILED\nflows/c.yaml: FAILED" in done.stdout
    assert run({}, "check", "shared/*.yaml").stderr == "checked 2 files: 0 errors, 0 warnings\n"
    assert "no file matches" in run({}, "lint", "nothing/*.yaml").stderr


def test_resource_files_are_used_and_linted(run):
    files = {"a.yaml": GOOD, "r.yaml": "processor_resources: [{label: elsewhere, scale: {by: 2}}]", "t.yaml": TEMPLATE}
    done = run(files, "-t", "t.yaml", "lint", "-r", "r.yaml", "a.yaml")
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")
    done = run({}, "lint", "-r", "r.yaml", "a.yaml")
    assert done.returncode == 1 and done.stderr.count("unknown processor `scale`") == 1


@pytest.mark.parametrize("flow", ["output: {file: {path: '${WHERE}'}}", "pipeline: {threads: ${WHERE}}"])
def test_variables_must_be_set(run, flow):
    assert run({"a.yaml": flow, ".env": "WHERE=1"}, "lint", "a.yaml").returncode == 1
    assert run({}, "lint", "-e", ".env", "a.yaml").returncode == 0
    done = run({}, "lint", "--skip-env-var-check", "a.yaml")
    assert (done.returncode, done.stderr) == (0, "")


def test_labels_can_be_required(run):
    done = run({"a.yaml": "input: {label: in, stdin: {}}\noutput: {drop: {}}"}, "lint", "--labels", "a.yaml")
    assert done.returncode == 1 and done.stderr.count("error") == 1 and "this `drop` has no label" in done.stderr


def test_a_templates_tests_are_run(run):
    assert run({"t.yaml": TEMPLATE}, "template", "lint", "./...").returncode == 0
    assert run({}, "test").stdout == "ok      t.yaml: doubles\n"
    done = run({"t.yaml": TEMPLATE.replace("by: 2", "by: 3")}, "template", "lint", "t.yaml")
    assert done.returncode == 1 and "test `doubles`" in done.stderr and "root = this * 3" in done.stderr
    done = run({"t.yaml": TEMPLATE.replace("this *", "this.nope() *")}, "test")
    assert done.returncode == 1 and "unknown method `nope`" in done.stdout


def test_flow_tests_take_the_same_options(run):
    case = (
        "{name: t, input_batch: [content: '1'], mocks: {call: {mapping: root = this + 1}}, output: {json_equals: 30}}"
    )
    files = {
        "a.yaml": "pipeline: {processors: [resource: call, scale: {by: ${BY}}, scale: {by: 1}, log: {message: hi}]}",
        "a_bento_test.yaml": f"parallel: true\ntests: [{case}]",
        "r.yaml": "processor_resources: [{label: call, http: {url: 'http://service.test'}}]",
        "t.yaml": TEMPLATE,
        ".env": "BY=3",
    }
    options = "-r r.yaml -t t.yaml -e .env -s pipeline.processors.2.scale.by=5 --log info"
    done = run(files, "test", *options.split(), "a.yaml")
    assert (done.returncode, done.stdout.strip()) == (0, "ok      a_bento_test.yaml: t\n    log: info: hi")

"""`fanfold test`."""

import re
import textwrap
from pathlib import Path

import pytest
from support.cli import fanfold

FLOW = """
cache_resources: [{label: seen, memory: {}}]
processor_resources:
  - {label: shout, mapping: 'root = content().uppercase()'}
pipeline:
  processors:
    - dedupe: {cache: seen, key: '${! content() }'}
    - label: fetch
      http: {url: "http://api.test/${SUFFIX:x}", retries: 1}
    - resource: shout
"""
SPLITTING = """
pipeline:
  processors:
    - unarchive: {format: json_array}
    - mapping: 'meta n = this.n'
    - split: {size: 2}
"""


@pytest.fixture
def run(tmp_path):
    def run_tests(flow, tests, *arguments, name="flow_benthos_test.yaml", **files):
        for file, text in {"flow.yaml": flow, name: "tests:\n" + (textwrap.dedent(tests) or "  []"), **files}.items():
            (tmp_path / file).write_text(textwrap.dedent(text))
        return fanfold("test", *(arguments or ["flow.yaml"]), cwd=tmp_path)

    return run_tests


def assert_passes(done, count):
    assert (done.returncode, done.stderr) == (0, f"{count} passed, 0 failed\n"), done.stdout


def test_targets_and_mocked_processors(run):
    tests = """
    - name: by label, with state between batches and none between tests
      mocks: {fetch: {mapping: 'root = content() + "!"'}}
      input_batches: [[content: a], [content: a, content: b]]
      output_batches: [[content_equals: A!], [content_equals: B!]]
    - name: by pointer, and appended
      mocks:
        /pipeline/processors/1: {noop: {}}
        /pipeline/processors/-: {mapping: 'root = content() + "?"'}
        shout: {mapping: 'root = content() + "."'}
      input_batch: [content: a]
      output_batches: [[content_equals: a.?]]
    - {name: one label, target_processors: shout, input_batch: [content: a], output_batches: [[content_equals: A]]}
    - name: one pointer, and no output
      target_processors: /pipeline/processors/0
      mocks: {/pipeline/processors/0: {mapping: root = deleted()}}
      input_batch: [content: a]
    - name: another file
      target_processors: 'other.yaml#/pipeline/processors/0'
      input_batch: [json_content: [1, 2]]
      output_batches: [[json_equals: 1, json_equals: 2.0]]
    - name: a mapping
      target_mapping: ./double.blobl
      input_batch: [{content: '2', metadata: {by: 3}}]
      output_batches: [[content_equals: 6]]
    """
    assert_passes(run(FLOW, tests, **{"other.yaml": SPLITTING, "double.blobl": "root = this * @by"}), 6)


HOLDING = {
    "content_equals": ('\'{"a":[1,2],"n":1}\'', "'{}'"),
    "content_matches": ("'\"n\":\\d'", "^n"),
    "json_equals": ("{n: 1.0, a: [1, 2]}", "{n: true, a: [1, 2]}"),
    "json_contains": ("{a: [1]}", "{missing: null}"),
    "metadata_equals": ("{n: 1}", "{n: '1'}"),
    "bloblang": ("'this.n == @n && !errored()'", "this.n > 1"),
    "file_equals": ("same.json", "other.json"),
    "file_json_equals": ("same.json", "other.json"),
    "file_json_contains": ("same.json", "other.json"),
}


@pytest.mark.parametrize("holds", [True, False])
def test_each_condition(run, holds):
    tests = "".join(
        f"- {{name: {key}, input_batch: [file_content: in.json], output_batches: [[{key}: {values[not holds]}]]}}\n"
        for key, values in HOLDING.items()
    )
    files = {"in.json": '[{"a":[1,2],"n":1}]', "same.json": '{"a":[1,2],"n":1}', "other.json": '{"n":2}'}
    done = run(SPLITTING, tests, **files)
    assert (done.returncode, done.stdout.count("does not hold")) == ((0, 0) if holds else (1, len(HOLDING)))


def test_a_failure_shows_its_line_and_a_diff(run):
    tests = """\
    - name: wrong
      input: [{n: 1, keep: x}]
      output:
        - json_equals: {n: 2, keep: x}
    - name: batches must match
      input: [{n: 1}, {n: 2}, {n: 3}]
      output_batches: [[{}, {}, {}]]
    """
    done = run(SPLITTING, tests)
    assert (done.returncode, done.stderr) == (1, "0 passed, 2 failed\n")
    assert done.stdout == textwrap.dedent("""\
        FAILED  flow_benthos_test.yaml: wrong
            flow_benthos_test.yaml:5:7: message 0: `json_equals` does not hold
              --- expected
              +++ actual
               {
                 "keep": "x",
              -  "n": 2
              +  "n": 1
               }

        FAILED  flow_benthos_test.yaml: batches must match
            flow_benthos_test.yaml:8:19: expected 1 batches, found 2
              batch 0, message 0: {"n":1}
              batch 0, message 1: {"n":2}
              batch 1, message 0: {"n":3}

        """)


def test_calls_are_answered_and_looked_at(run):
    tests = """
    - name: retried
      environment: {SUFFIX: y}
      mocks: {fetch: {replies: [{status: 503}, {body: fine, after: 1s}]}}
      input_batch: [content: a]
      output: {content_equals: FINE}
      calls:
        fetch: [{method: POST, to: "http://api.test/y"}, {content_equals: a}]
    - name: by request
      mocks: {fetch: {replies: [{when: slow, after: never}, {when: down, error: no route}, {body: ok}]}}
      input_batch: [content: slow, content: b, content: down]
      output: [error_contains: timed out, content_equals: OK, error_contains: no route]
      calls: {fetch: 5}
      failed_items: 2
    """
    assert_passes(run(FLOW, tests), 2)


@pytest.mark.parametrize(
    ("test", "code", "report"),
    [
        ("input: 1, output: {}", 1, "the call `fetch` is not mocked"),
        ("input: 1, output: {}, mocks: {fetch: {reply: {status: 404}}}", 1, "message 0 failed"),
        ("input: 1, calls: {fetch: 2}, mocks: {fetch: {}}", 1, "expected 2 calls of `fetch`, found 1"),
        ("input: 1, calls: {fetch: [to: x]}, mocks: {fetch: {}}", 1, "+http://api.test/x"),
        ("input: 1, mocks: {fetch: {}}", 1, "expected 0 batches, found 1"),
        ("input: 1, failed_items: 1, mocks: {fetch: {}}", 1, "expected 1 failed items, found 0"),
        ("input: 1, mocks: {fetsh: {noop: {}}}", 2, "did you mean `fetch`?"),
        ("input: 1, mocks: {fetsh: {reply: {}}}", 2, "did you mean `fetch`?"),
        ("input: 1, target_processors: /pipeline/processors/9", 2, "points at nothing"),
        ("input: 1, output: {json_equal: 1}", 2, "did you mean `json_equals`?"),
        ("input: 1, mocks: {fetch: {}}, output: {content_matches: '('}", 2, "flow_benthos_test.yaml:2:"),
        ("input_batch: [file_content: none]", 2, "cannot read none"),
        ("output: {}", 2, "a test needs `input`"),
    ],
)
def test_what_goes_wrong_is_named(run, test, code, report):
    done = run(FLOW, f"- {{name: t, {test}}}")
    assert done.returncode == code and report in done.stdout, done.stdout


def test_a_flow_that_retries_for_ever_fails(run):
    flow = """
    - {ref: a, action: core.http_request, args: {url: 'http://a.test', method: GET}, retry_policy: {max_attempts: 0}}
    """
    done = run(flow, "- {name: t, input: {}, mocks: {a: {reply: {status: 500}}}}")
    assert done.returncode == 1 and "never ends" in done.stdout


def test_tests_inside_a_job_are_found_under_a_folder(run):
    job = """
    config:
      input: {file: {paths: [ ${UNSET} ]}}
      pipeline: {processors: [mapping: root = this + 1]}
      tests: [{name: inside, input: 1, output: {json_equals: 2}}, {name: skipped, input: 1}]
    """
    assert_passes(run(job, "", "./...", "-k", "inside", **{"ci.yaml": "tests: [a]"}), 1)


def test_no_test_at_all_is_an_error(run):
    done = run(FLOW, "")
    assert done.returncode == 2 and "found no test" in done.stderr


def test_helix(run):
    flow = """
    workflows:
      - {id: first, steps: [log: never]}
      - id: second
        trigger: kafka://orders
        steps:
          - split: {starlang: body(), steps: [target: "kafka://lines"]}
          - target: stdout://
          - set-header: {name: Out, starlang: header("In")}
    """
    tests = """
    - name: sends each line
      workflow: second
      input_batch: [{json_content: [1, 2], metadata: {In: x}}]
      mocks: {"second.split[0]": {}}
      calls:
        second.split[0]: [{to: lines, json_equals: 1}, {json_equals: 2}]
        second.target[1]: [json_equals: [1, 2]]
      output_batches: [[metadata_equals: {Out: x}]]
    """
    done = run(flow, tests, name="flow_test.yaml")
    assert_passes(done, 1)
    assert done.stdout == "ok      flow_test.yaml: sends each line\n"


def test_tracecat_with_secrets_and_fresh_deduplication(run):
    flow = """
    actions:
      - {ref: seen, action: core.transform.is_duplicate, args: {item: "${{ TRIGGER }}", keys: [id]}}
      - ref: ask
        action: core.http_request
        args: {url: "${{ VARS.api.url }}", method: GET, headers: {X-Key: "${{ SECRETS.api.KEY }}"}}
    returns: ${{ [ACTIONS.seen.result, ACTIONS.ask.result.data.n] }}
    """
    test = """
    - name: once
      secrets: {api: {KEY: not-real}}
      vars: {api: {url: "http://api.test/v"}}
      mocks: {ask: {reply: {body: {n: 1}}}}
      input_batch: [json_content: {id: 1}, json_content: {id: 1}]
      output: [json_equals: [false, 1], json_equals: [true, 1]]
      calls: {ask: [{to: "http://api.test/v", metadata_equals: {x-key: not-real}}, {}]}
    """
    assert_passes(run(flow, test * 2, name="flow_test.yaml"), 2)


def test_the_examples_of_the_manual(tmp_path, monkeypatch):
    manual = (Path(__file__).parents[2] / "docs/testing.md").read_text("utf-8")
    for name, text in re.findall(r"```yaml\n# (\S+)\n(.*?)```", manual, re.DOTALL):
        (tmp_path / name).write_text(text)
    assert_passes(fanfold("test", cwd=tmp_path), 1)
    monkeypatch.chdir(tmp_path)
    example = {}
    exec(re.search(r"```python\n(.*?)```", manual, re.DOTALL)[1], example)
    example["test_a_host_that_hangs_fails_alone"]()


def test_a_plugins_functions_run_and_its_steps_are_mocked(run, tmp_path):
    plugin = """
    import fanfold

    @fanfold.function
    def twice(number):
        return 2 * number

    @fanfold.step
    def charge(order):
        raise SystemExit("it was called")
    """
    flow = "pipeline: {processors: [mapping: root = twice(this), {label: pay, charge: {}}]}"
    test = "- {name: t, input: 2, mocks: {pay: {reply: {body: 9}}}, calls: {pay: [json_equals: {order: 4}]}}"
    assert_passes(run(flow, test, ".", "--plugin", "mine.py", **{"mine.py": plugin}), 1)
    for language, expression in {"bloblang": "twice(2)", "starlang": "twice(2)", "tracecat": "FN.twice(2)"}.items():
        assert fanfold("eval", "--lang", language, "--plugin", "mine.py", expression, cwd=tmp_path).stdout == "4\n"
    done = fanfold("run", "flow.yaml", "--plugin", "mine.py", "--data", "2", "--dry-run", cwd=tmp_path)
    assert done.returncode == 0 and '# pay\nCALL\n{"order":4}' in done.stdout

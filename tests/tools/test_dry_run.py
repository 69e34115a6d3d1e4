"""`run --dry-run` shows the first calls and writes, and leaves everything as it was."""

import os

import pytest
from support.cli import fanfold

CALLING = {
    "pipeline": """
pipeline:
  processors:
    - http: {url: "SERVICE/${! this.id }?key=${API_KEY}", headers: {Authorization: "Basic ${! this.id }xyz"}}
    - mapping: root = this.must.be_there.not_null()
""",
    "helix": """
steps:
  - set-header: {name: Id, starlang: body().id}
  - target: {uri: "SERVICE/{Id}", headers: {Authorization: Bearer hunter2-hunter2}}
  - transform: {starlang: 1 / body().missing}
""",
    "tracecat": """
actions:
  - {ref: ask, action: core.http_request,
     args: {url: "SERVICE/${{ TRIGGER.id }}", method: POST, payload: {key: "${{ SECRETS.api.KEY }}"}}}
returns: ${{ 1 / ACTIONS.ask.result.data.missing }}
""",
}


@pytest.fixture
def dry(tmp_path, service, fanfold_home):
    def contents():
        return {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}

    def run(flow, *options):
        (tmp_path / "flow.yaml").write_text(flow.replace("SERVICE", service.url))
        (tmp_path / "in.jsonl").write_text("".join(f'{{"id": "r {number}"}}\n' for number in range(500)))
        (tmp_path / "out.jsonl").write_text("precious")
        before = contents()
        secrets = dict.fromkeys(["API_KEY", "FANFOLD_SECRET_API_KEY"], "hunter2-hunter2")
        done = fanfold("run", "flow.yaml", "--dry-run", *options, cwd=tmp_path, env=os.environ | secrets)
        assert contents() == before and not service.requests and not fanfold_home.exists()
        assert "hunter2" not in done.stdout + done.stderr
        return done

    return run


def heads(done):
    return [block.splitlines()[1] for block in done.stdout.strip().split("\n\n")]


@pytest.mark.parametrize("dialect", CALLING)
def test_the_first_three_calls_are_shown_with_secrets_masked(dry, service, dialect):
    done = dry(CALLING[dialect], "-i", "in.jsonl", "-o", "out.jsonl")
    assert [head.partition("?")[0] for head in heads(done)] == [f"POST {service.url}/r%20{n}" for n in range(3)]
    assert (done.returncode, "API_KEY}" in done.stdout or "***" in done.stdout, "xyz" in done.stdout) == (
        0,
        True,
        False,
    )


@pytest.mark.parametrize("dialect", CALLING)
def test_a_failure_that_the_empty_reply_caused_is_not_reported(dry, dialect):
    done = dry(CALLING[dialect], "--data", '{"id": 1}')
    assert (done.returncode, len(heads(done)), "failed" in done.stderr) == (0, 1, False)


def test_a_failure_before_any_call_is_reported(dry):
    done = dry(CALLING["helix"], "--data", "{}")
    assert (done.returncode, done.stdout, "flow.yaml:4:" in done.stderr) == (3, "", True)


def test_the_outputs_of_a_broker_are_each_shown(dry, service):
    flow = """
    input: {file: {paths: [in.jsonl], delete_on_finish: true}}
    pipeline: {processors: [mapping: 'root = if this.id != "r 7" { deleted() }']}
    output:
      broker:
        pattern: fan_out_sequential
        outputs:
          - file: {path: 'by-id/${! this.id }.json', codec: all-bytes}
          - kafka: {addresses: ["127.0.0.1:1"], topic: orders, key: '${! this.id }'}
          - http_client: {url: SERVICE/x}
    """
    done = dry(flow)
    assert heads(done) == ["REPLACE by-id/r 7.json", "PRODUCE orders", f"POST {service.url}/x"]
    assert "kafka_key: r 7" in done.stdout


def test_an_input_that_is_read_to_its_end_is_not_deleted(dry):
    done = dry("input: {file: {paths: [in.jsonl], delete_on_finish: true}}\noutput: {drop: {}}")
    assert (done.returncode, done.stdout, "it would make 0" in done.stderr) == (0, "", True)


def test_the_batching_of_a_replaced_output_is_kept(dry):
    flow = "output: {file: {path: x, batching: {count: 2, processors: [archive: {format: json_array}]}}}"
    done = dry(flow, "-i", "in.jsonl", "-o", "out.jsonl")
    assert heads(done) == ["WRITE out.jsonl"] * 3 and '[{"id":"r 4"},{"id":"r 5"}]' in done.stdout


def test_the_writes_of_steps_are_shown_and_groups_still_form(dry):
    flow = "steps: [aggregate: {completion-size: 2, steps: [target: 'file://out.jsonl']}]"
    done = dry(flow, "-i", "in.jsonl")
    assert heads(done) == ["WRITE out.jsonl"] * 3 and '[{"id":"r 0"},{"id":"r 1"}]' in done.stdout


@pytest.mark.parametrize(
    "flow",
    [
        "input: {generate: {interval: 1h, mapping: 'root = 1'}}\npipeline: {processors: [sleep: {duration: 1h}]}",
        "input: {generate: {interval: '0 0 1 1 *', mapping: 'root = 1'}}",
        "workflows: [{id: a, trigger: 'timer://t?period=1h', steps: [target: 'stdout://']}]",
    ],
)
def test_waits_take_no_time(dry, flow):
    assert heads(dry(flow)) == ["WRITE standard output"] * 3


@pytest.mark.parametrize(
    "own",
    [
        "http_client: {url: SERVICE}",
        "http_server: {address: '127.0.0.1:0'}",
        "broker: {inputs: [kafka: {addresses: ['127.0.0.1:1'], topics: [a], consumer_group: g}]}",
    ],
)
def test_an_input_that_would_change_something_is_refused(dry, own):
    done = dry(f"input: {{{own}}}")
    assert done.returncode == 2 and "--input FILE or --data JSON" in done.stderr


def test_data_cannot_steer_the_terminal(dry):
    done = dry("pipeline: {processors: [mapping: root = this.text]}", "--data", '{"text": "\\u001b[2J"}')
    assert "\x1b" not in done.stdout and "\\x1b[2J" in done.stdout

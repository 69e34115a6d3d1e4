"""`load(..., mocks=...)` in each dialect."""

import asyncio

import pytest

import fanfold
from fanfold.testing import NO_REPLY, CallFailed, FakeClock, Reply

PIPELINE = """
pipeline:
  processors:
    - label: ask
      http: {url: "http://api.test/${! this.id }", retries: 2, timeout: 5s, headers: {X-Team: a}}
    - catch: [mapping: 'root.error = error()']
"""
HELIX = """
steps:
  - set-header: {name: Id, starlang: body().id}
  - try:
      steps: [target: {uri: "http://api.test/{Id}", retries: 2, timeout: 5s, headers: {X-Team: a}}]
      catch: [steps: [transform: {starlang: '{error: property("HelixException").message}'}]]
"""
TRACECAT = """
actions:
  - ref: ask
    action: core.http_request
    retry_policy: {max_attempts: 3}
    args: {url: "http://api.test/${{ TRIGGER.id }}", method: POST, payload: "${{ TRIGGER }}", timeout: 5,
           headers: {X-Team: a}}
  - ref: failed
    action: core.transform.reshape
    depends_on: [ask.error]
    args: {value: {error: "${{ ACTIONS.ask.error.message }}"}}
returns: ${{ ACTIONS.failed.result || ACTIONS.ask.result.data }}
"""
FLOWS = {"pipeline": (PIPELINE, "ask"), "helix": (HELIX, "main.try[1].target[0]"), "tracecat": (TRACECAT, "ask")}


@pytest.fixture(params=FLOWS)
def dialect(request):
    return FLOWS[request.param]


@pytest.fixture
def clock():
    return FakeClock()


@pytest.fixture
def run(dialect, clock):
    def run_with(mock):
        with fanfold.loads(dialect[0], mocks={dialect[1]: mock}, clock=clock) as flow:
            return flow.run({"id": "a/b"}).value

    return run_with


def test_a_value_is_the_body_of_the_reply(run):
    assert run({"n": 12345678901234567890}) == {"n": 12345678901234567890}


def test_a_function_is_given_the_request(run):
    echoed = run(lambda request: [request.method, request.url, request.headers["x-team"], request.json()])
    assert echoed == ["POST", "http://api.test/a%2Fb", "a", {"id": "a/b"}]


def test_an_async_function_may_wait_on_the_fake_clock(run, clock):
    async def slow(_):
        await clock.sleep(3)
        return {"ok": True}

    assert (run(slow), clock.now()) == ({"ok": True}, 3)


def test_retries_apply_and_obey_retry_after(run, clock):
    replies = iter([Reply(status=503, headers={"Retry-After": "40"}), Reply({"ok": True})])
    assert run(lambda _: next(replies)) == {"ok": True}
    assert clock.now() >= 40


def test_the_timeout_applies_to_each_attempt(run, clock):
    attempts = []
    assert "timed out after 5 s" in run(lambda _: attempts.append(clock.now()) or NO_REPLY)["error"]
    assert len(attempts) == 3 and attempts[1] >= 5


@pytest.mark.parametrize("error", [CallFailed("no route"), ConnectionError("no route")])
def test_the_flow_handles_a_call_that_fails(run, error):
    def refuse(_):
        raise error

    assert "no route" in run(refuse)["error"]


def test_the_flow_cannot_handle_a_fault_of_the_mock(run):
    with pytest.raises(fanfold.RunError, match="raised KeyError") as raised:
        run(lambda request: request.headers["missing"])
    assert isinstance(raised.value.__cause__, KeyError)


def test_the_flow_cannot_handle_a_call_that_is_not_mocked(dialect):
    flow = fanfold.loads(dialect[0], mocks={})
    with pytest.raises(fanfold.RunError, match="is not mocked") as raised:
        flow.run({"id": "a"})
    assert raised.value.failure.step == dialect[1]
    with pytest.raises(fanfold.RunError, match="is not mocked"):
        list(flow.stream([{"id": "a"}] * 100))


def test_a_misspelt_name_is_refused_at_load(dialect):
    with pytest.raises(fanfold.FlowError) as raised:
        fanfold.loads(dialect[0], mocks={dialect[1] + "s": {}})
    assert f"did you mean `{dialect[1]}`?" in str(raised.value)


def test_the_mock_of_an_outer_step_answers_for_those_inside():
    assert fanfold.loads(HELIX, mocks={"main": "text"}).run({"id": 1}).value == "text"


def test_one_mock_answers_for_every_use_of_a_resource():
    flow = """
    processor_resources: [{label: ask, http: {url: "http://api.test"}}]
    pipeline: {processors: [resource: ask, resource: ask]}
    """
    assert fanfold.loads(flow, mocks={"ask": lambda request: request.json() + 1}).run(1).value == 3


def test_an_action_template_is_mocked_by_the_ref_that_uses_it(tmp_path):
    (tmp_path / "get.yml").write_text("""
    type: action
    definition:
      namespace: my
      name: get
      steps: [{ref: inner, action: core.http_request, args: {url: "http://api.test", method: GET}}]
      returns: ${{ steps.inner.result.data }}
    """)
    flow = """
    actions: [{ref: a, action: my.get}, {ref: b, action: my.get}]
    returns: ${{ [ACTIONS.a.result, ACTIONS.b.result] }}
    """
    assert fanfold.loads(flow, actions=tmp_path, mocks={"a": 1, "b": 2}).run({}).value == [1, 2]


def test_a_file_is_not_written_and_needs_a_mock(tmp_path, capsys):
    flow, writes = f"steps: [target: 'file://{tmp_path}/out', target: 'stdout://']", []
    with pytest.raises(fanfold.RunError, match=r"main.target\[0\]` is not mocked"):
        fanfold.loads(flow, mocks={}).run("a")
    fanfold.loads(flow, mocks={"main.target[0]": writes.append}).run("a")
    assert ([write.content for write in writes], capsys.readouterr().out) == ([b"a\n"], "a\n")
    assert not list(tmp_path.iterdir())


def test_a_script_is_mocked_and_keeps_its_timeout():
    flow = """
    actions: [{ref: py, action: core.script.run_python, args: {script: "def main(): pass", timeout_seconds: 9}}]
    returns: ${{ ACTIONS.py.result }}
    """
    assert fanfold.loads(flow, mocks={"py": 7}).run({}).value == 7
    with pytest.raises(fanfold.RunError, match="timed out after 9 s"):
        fanfold.loads(flow, mocks={"py": NO_REPLY}, clock=FakeClock()).run({})


def test_joining_a_group_needs_no_mock():
    flow, sent = "steps: [aggregate: {completion-size: 2, steps: [target: 'http://api.test']}]", []
    mocked = fanfold.loads(flow, mocks={"main.aggregate[0].target[0]": lambda request: sent.append(request.json())})

    async def main():
        return [message async for message in mocked.astream([1, 2, 3, 4])]

    assert len(asyncio.run(main())) == 4 and sent == [[1, 2], [3, 4]]

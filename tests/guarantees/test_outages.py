"""A service's trouble is not the item's fault."""

import json
import threading

import pytest
from support import tracecat
from support.cli import fanfold, wait_until
from support.flows import (
    LINES,
    SERVER,
    each,
    helix,
    helix_server,
    http,
    orders,
    post,
    rows,
    scattered,
    target,
    to_file,
    to_service,
)
from support.helix import body, split, workflow

from fanfold import runs
from fanfold.base import limits


def config(*processors, **sections):
    return json.dumps({"pipeline": {"processors": processors}, **sections})


def called(*steps):
    inner = workflow("inner", "direct://inner", target())
    return json.dumps({"workflows": [workflow("main", "direct://main", *steps), inner]})


RETRIED = {"retry_policy": {"max_attempts": 2}}
CALLS = {
    "pipeline": config(http()),
    "pipeline, after a catch": config({"catch": [{"mapping": "root = 0"}]}, http()),
    "pipeline output": config(output=to_service()),
    "retry output with a limit": config(output={"retry": {"max_retries": 1, "output": to_service()}}),
    "fail-fast broker": config(output={"broker": {"pattern": "fan_out_fail_fast", "outputs": [to_service()]}}),
    "helix": helix(target()),
    "helix, called": called({"target": "direct://inner"}),
    "helix, with finally": helix({"try": {"steps": [target()], "finally": {"steps": [body("1")]}}}),
    "tracecat": tracecat.workflow(post("call", "TRIGGER"), returns=1),
    "tracecat, with attempts": tracecat.workflow(post("call", "TRIGGER", **RETRIED), returns=1),
}
SPLITS = {
    "pipeline": config(LINES, http(parallel=True)),
    "helix": helix(split(target(), on="body().lines", strategy="list", parallel=True, stop_on_exception=True)),
    "tracecat": scattered(),
}
CAUGHT = {"steps": [body("1")]}
HANDLED = {
    "catch": config(http(), {"catch": [{"mapping": "root = 0"}]}),
    "a test of the error": config(http(), {"mapping": "root = if errored() { deleted() }"}),
    "successful_on": config(http(successful_on=[401, 503])),
    "an output that reads errors": config(
        http(), output={"switch": [{"check": "errored()", "output": to_file()}, {"output": {"drop": {}}}]}
    ),
    "helix, catch": helix({"try": {"steps": [target()], "catch": [CAUGHT]}}),
    "helix, catch around a call": called({"try": {"steps": [{"target": "direct://inner"}], "catch": [CAUGHT]}}),
    "helix, any status": helix(target(**{"throw-on-failure": False})),
    "tracecat, error edge": tracecat.workflow(
        post("call", "TRIGGER"),
        tracecat.action("caught", "core.transform.reshape", "call.error", {"value": 1}),
        returns=1,
    ),
}


@pytest.fixture(autouse=True)
def patient_holds(monkeypatch):
    """A busy machine may take long over a call."""
    monkeypatch.setattr("fanfold.runtime.services._MOST_HELD_SECONDS", 60)
    monkeypatch.setattr("fanfold.runtime.services._HELD_POLL_SECONDS", 0.2)


def refuse_all(user, status):
    user.refusal, user.refuses = status, lambda request: True


def keys_by_body(user):
    keys = {}
    for request in user.service.requests:
        keys.setdefault(request.body, set()).add(request.headers["Idempotency-Key"])
    return keys


def ride_out(user, flow, records):
    """The service is back once the run has paused its calls."""
    job = user.job(flow, records)
    user.refusal, user.refuses = 503, lambda request: user.fix() if job.session.awaited_services else True
    assert job.run().exit_code == 0
    assert user.accepted_ids() == list(range(120))
    assert {len(keys) for keys in keys_by_body(user).values()} == {1}


@each("flow", CALLS)
def test_an_outage_pauses_the_calls_which_are_made_again_under_their_keys(user, flow):
    ride_out(user, flow, rows(120))


@each("flow", SPLITS)
def test_so_it_does_inside_a_split(user, flow):
    ride_out(user, flow, orders(1, 120))


@each("flow", {name: CALLS[name] for name in ("pipeline", "pipeline output", "helix", "tracecat")})
@pytest.mark.parametrize("status", [401, 503])
def test_a_run_that_cannot_go_on_stops_resumably_with_its_items_pending(user, flow, status, monkeypatch):
    monkeypatch.setattr(limits, "LONGEST_OUTAGE_SECONDS", 0.3)
    refuse_all(user, status)
    summary = user.run(flow, rows(120))
    assert (summary.exit_code, summary.resumable, str(status) in str(summary.reason)) == (1, True, True)
    assert user.counts()[:3] == (0, 0, 0)
    user.fix()
    assert runs.resume("last").exit_code == 0
    assert (user.counts(), user.accepted_ids()) == ((120, 0, 0, 0), list(range(120)))


@each("flow", {name: CALLS[name] for name in ("pipeline", "pipeline output", "helix", "tracecat")})
@pytest.mark.parametrize("status", [403, 503])
def test_three_items_in_a_row_fail_alone(user, flow, status):
    user.refusal = status
    assert user.run(flow, rows(60, refuse=[57, 58, 59])).exit_code == 3
    assert user.counts() == (57, 3, 0, 0)


def batched(count):
    return config(output=to_service(batching={"count": count, "processors": [{"archive": {"format": "json_array"}}]}))


@pytest.mark.parametrize("status", [401, 503])
def test_a_batch_counts_for_its_items(user, status, monkeypatch):
    monkeypatch.setattr(limits, "LONGEST_OUTAGE_SECONDS", 0.3)
    refuse_all(user, status)
    assert str(user.run(batched(20), rows(120)).reason).startswith(user.service.url)
    assert user.counts()[:3] == (0, 0, 0)
    user.fix()
    assert (runs.resume("last").exit_code, user.counts()) == (0, (120, 0, 0, 0))


def test_three_batches_fail_alone_however_large(user):
    refuse_all(user, 403)
    assert (user.run(batched(60), rows(180)).exit_code, user.counts()) == (3, (0, 180, 0, 0))


@each("flow", HANDLED)
@pytest.mark.parametrize("status", [401, 503])
def test_a_failure_that_the_flow_handles_counts_toward_nothing(user, flow, status):
    refuse_all(user, status)
    assert user.run(flow, rows(70)).reason is None
    assert (len(user.service.requests), user.counts()[3]) == (70, 0)


def test_no_breaker_lets_each_call_fail_and_can_be_given_on_a_resume(user):
    refuse_all(user, 401)
    assert user.run(CALLS["helix"], rows(70)).exit_code == 1
    assert fanfold("runs", "resume", "last", "--no-breaker").returncode == 3
    assert user.counts() == (0, 70, 0, 0)
    assert fanfold("run", "flow.yaml", "-i", "in.jsonl", "--no-breaker").returncode == 3


def test_a_fallback_switches_at_once(user):
    refuse_all(user, 503)
    flow = config(output={"fallback": [to_service(retries=2, retry_period="0.3s"), to_file()]})
    assert user.run(flow, rows(1000)).exit_code == 0
    assert len(user.results()) == 1000 and len(user.service.requests) < 500


def test_a_deadline_ends_the_wait(user):
    refuse_all(user, 503)
    flow = helix(split(target(), on="body().lines", strategy="list", parallel=True, timeout="1s"))
    assert user.run(flow, orders(1, 120)).reason is None
    assert user.counts() == (0, 120, 0, 0)


@each(
    "flow",
    {
        "pipeline": config(http(), input=SERVER, output={"drop": {}}),
        "pipeline output": config(input=SERVER, output=to_service()),
        "batching output": config(input=SERVER, output=to_service(batching={"count": 1})),
        "helix": helix_server(target()),
    },
)
def test_a_server_answers_503_at_once_and_recovers_by_itself(user, flow):
    with user.serving_in_process(flow):
        refuse_all(user, 401)
        assert all(user.post(row) >= 400 for row in rows(60))
        refuse_all(user, 504)
        statuses = [user.post(row) for row in rows(90)]
        assert statuses[50:] == [503] * 40 and len(user.service.requests) < 140
        user.fix()
        wait_until(lambda: user.post({"id": 0}) < 300)


def test_a_consumer_is_not_ready_while_it_waits(user):
    refuse_all(user, 503)
    source = {"generate": {"mapping": "root.id = counter()", "interval": "1ms"}}
    job = user.job(config(http(), input=source, output={"drop": {}}), None)
    running = threading.Thread(target=job.run)
    running.start()
    try:
        wait_until(lambda: job.session.awaited_services)
        assert not job.ready
        user.fix()
        wait_until(lambda: job.ready and user.accepted)
    finally:
        job.stop()
        running.join()
    assert user.counts()[1] == 0

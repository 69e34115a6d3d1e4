"""A workflow's `error_handler`."""

import json

import pytest
from support.cli import fanfold, json_lines
from support.tracecat import action, gather, get, run, scatter, value, workflow, write

from fanfold import FlowError, RunError, loads
from fanfold.testing import FakeClock

BROKEN = "<<1 / 0>>"


def telling(url="http://pager.test", payload="<<TRIGGER>>"):
    return action("tell", "core.http_request", args={"method": "POST", "url": url, "payload": payload})


def told(folder, *actions, **fields):
    """Gives what the handler was started with, and the error of the run."""
    write(folder / "pager.yaml", workflow(telling(), id="wf_7", alias="page"))
    flow, sent = workflow(*actions, error_handler="page", title="Sync", **fields), []
    mocks = {"tell": lambda request: sent.append(request.json()) or {}}
    try:
        run(flow, actions=folder, mocks=mocks, clock=FakeClock())
    except RunError as error:
        return sent, error.failure
    return sent, None


def test_it_runs_once_after_the_last_attempt_and_the_run_still_fails(tmp_path):
    (trigger,), failure = told(tmp_path, value("a", BROKEN, retry_policy={"max_attempts": 3}))
    (error,) = trigger.pop("errors")
    assert (error["ref"], error["attempt"], error["stream_id"], failure.step) == ("a", 3, "<root>:0", "a")
    assert trigger.pop("orig_wf_exec_id")
    assert trigger == {
        "message": failure.error,
        "orig_wf_title": "Sync",
        "trigger_type": "manual",
        "orig_wf_id": "<flow>",
        "handler_wf_id": "wf_7",
        "orig_wf_exec_url": None,
    }


@pytest.mark.parametrize(
    ("delay", "fields"),
    [
        (0, {"returns": BROKEN}),
        (0, {"entrypoint": {"expects": {"n": {"type": "int"}}}}),
        (9, {"config": {"timeout": 5}}),
    ],
)
def test_a_failure_outside_the_actions_has_no_error_objects(tmp_path, delay, fields):
    (trigger,), failure = told(tmp_path, value("a", 1, start_delay=delay), **fields)
    assert (trigger["errors"], trigger["message"]) == (None, failure.error)


def dividing(strategy):
    return [
        scatter("rows", [[1], [0, 1, 0]]),
        scatter("cells", "<<ACTIONS.rows.result>>", "rows"),
        value("part", "<<1 / ACTIONS.cells.result>>", "cells"),
        gather("row", "<<ACTIONS.part.result>>", "part", strategy),
        gather("all", "<<ACTIONS.row.result>>", "row"),
    ]


def test_a_gather_that_raises_has_its_streams_errors_as_children(tmp_path):
    (trigger,), _ = told(tmp_path, *dividing("raise"))
    (error,) = trigger["errors"]
    assert (error["ref"], error["stream_id"]) == ("row", "<root>:0/rows:1")
    assert [(child["ref"], child["stream_id"]) for child in error["children"]] == [
        ("part", "<root>:0/rows:1/cells:0"),
        ("part", "<root>:0/rows:1/cells:2"),
    ]


@pytest.mark.parametrize(
    "actions", [[value("a", BROKEN), value("b", 1, "a.error")], *map(dividing, ["partition", "include", "drop"])]
)
def test_it_does_not_run_for_a_failure_that_the_workflow_survives(tmp_path, actions):
    assert told(tmp_path, *actions) == ([], None)


def test_a_handler_that_fails_is_logged_and_runs_its_own_in_the_same_environment(tmp_path, caplog, service):
    write(tmp_path / "first.yaml", workflow(value("slip", "<<[][0]>>"), error_handler="second"))
    write(
        tmp_path / "second.yaml", workflow(telling(f"{service.url}/echo", "<<[ENV.environment, TRIGGER.orig_wf_id]>>"))
    )
    with pytest.raises(RunError, match="by zero"):
        run(workflow(value("a", BROKEN), error_handler="first", config={"environment": "prod"}), actions=tmp_path)
    assert [request.json() for request in service.requests] == [["prod", "first"]]
    assert "the error handler `first` failed too in `slip`" in caplog.text


def test_a_child_has_its_own_handler(tmp_path):
    write(tmp_path / "child.yaml", workflow(value("inner", BROKEN), error_handler="page"))
    execute = action("outer", "core.workflow.execute", args={"workflow_alias": "child", "wait_strategy": "wait"})
    sent, _ = told(tmp_path, execute)
    assert [trigger["errors"][0]["ref"] for trigger in sent] == ["inner", "outer"]


@pytest.mark.parametrize(("name", "cause"), [("absent", "no workflow `absent`"), ("a", "cycle: a -> b -> a")])
def test_an_unknown_handler_and_a_cycle_are_refused(tmp_path, name, cause):
    write(tmp_path / "a.yaml", workflow(value("a", 1), error_handler="b"))
    write(tmp_path / "b.yaml", workflow(value("b", 1), error_handler="a"))
    with pytest.raises(FlowError, match=cause):
        loads(workflow(value("a", 1), error_handler=name), actions=tmp_path)


def test_each_failed_record_is_told_of_and_can_be_retried(tmp_path, service):
    write(tmp_path / "actions" / "page.yaml", workflow(telling(f"{service.url}/echo")))
    actions = [
        scatter("code", "<<TRIGGER>>"),
        get("call", f"{service.url}/status/<<ACTIONS.code.result>>", "code"),
        gather("all", "<<ACTIONS.call.result.status_code>>", "call", "raise"),
    ]
    flow = write(tmp_path / "flow.yaml", workflow(*actions, error_handler="page", returns="<<ACTIONS.all.result>>"))
    done = fanfold(
        "run", flow, "--actions", tmp_path / "actions", "-i", "-", "--format", "jsonl", stdin="[200,404]\n[201]\n[409]"
    )
    assert (done.returncode, json_lines(done.stdout), service.calls["/echo"]) == (3, [[201]], 2)
    assert fanfold("runs", "retry", "last").returncode == 3
    assert all(request.json()["orig_wf_exec_id"] for request in service.requests if request.method == "POST")
    service.respond = lambda _: (202, {})
    assert json_lines(fanfold("runs", "retry", "last").stdout) == [[200, 202], [202]]


def test_a_large_document_still_streams(tmp_path, service):
    write(tmp_path / "actions" / "page.yaml", workflow(telling(f"{service.url}/echo")))
    actions = [
        scatter("row", "<<TRIGGER.rows>>"),
        gather("all", "<<1 / ACTIONS.row.result.n>>", "row", "raise"),
    ]
    flow = write(tmp_path / "flow.yaml", workflow(*actions, error_handler="page"))
    rows = [{"n": n - 9000, "filler": "x" * 1000} for n in range(10_000)]
    options = "--actions", tmp_path / "actions", "-i", write(tmp_path / "in.json", json.dumps({"rows": rows}))
    assert "`rows` streams" in fanfold("explain", flow, *options).stdout
    assert fanfold("run", flow, *options).returncode == 1
    (told,) = service.requests
    assert [child["stream_id"] for child in told.json()["errors"][0]["children"]] == ["<root>:0/row:9000"]

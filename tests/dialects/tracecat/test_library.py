"""Action templates and child workflows."""

import threading

import pytest
from support.tracecat import action, gather, get, run, scatter, text, value, workflow, write

import fanfold


def template(name, *steps, returns="<<steps.last.result>>", **fields):
    return text(
        {
            "type": "action",
            "definition": {"namespace": "tools.lab", "name": name, "steps": list(steps), "returns": returns, **fields},
        }
    )


@pytest.fixture
def folder(tmp_path):
    lookup = template(
        "lookup",
        value("headers", {"X-Key": "<<SECRETS.lab.KEY>>", "X-Org": "<<SECRETS.lab.ORG>>"}),
        get("last", "<<VARS.lab.url>>/<<inputs.kind>>/<<inputs.name>>", args={"headers": "<<steps.headers.result>>"}),
        returns="<<steps.last.result.data>>",
        secrets=[{"name": "lab", "keys": ["KEY"], "optional_keys": ["ORG"]}],
        expects={"name": {"type": "str"}, "kind": {"type": 'enum["header", "status"]', "default": "header"}},
    )
    write(tmp_path / "lab" / "lookup.yml", lookup)
    write(tmp_path / "wrap.yaml", template("wrap", action("last", "tools.lab.lookup", args={"name": "x-key"})))
    write(tmp_path / "sdk.yaml", template("sdk", action("last", "tools.slack_sdk.call_method")))
    write(tmp_path / "ouroboros.yaml", template("ouroboros", action("last", "tools.lab.ouroboros")))
    write(tmp_path / "torn.yaml", "type: action\ndefinition: {name: torn")
    write(tmp_path / "halve.yaml", workflow(value("half", "<<12 / TRIGGER.n>>"), returns="<<ACTIONS.half.result>>"))
    return tmp_path


def call_template(name, args, folder, service, trigger=None):
    flow = workflow(action("a", f"tools.lab.{name}", args=args), returns="<<ACTIONS.a.result>>")
    return run(
        flow,
        trigger,
        actions=folder,
        secrets={"lab": {"KEY": "k3y-of-the-lab"}},
        variables={"lab": {"url": service.url}},
    )


def test_a_template_passes_a_secret_between_its_steps_and_its_result_masks_it(folder, service):
    assert call_template("wrap", {}, folder, service).value == {"value": "***"}
    assert (service.requests[0].headers["x-key"], service.requests[0].headers["x-org"]) == ("k3y-of-the-lab", None)


def test_a_failure_in_a_template_belongs_to_the_calling_action(folder, service):
    with pytest.raises(fanfold.RunError) as raised:
        call_template("lookup", {"kind": "status", "name": "404"}, folder, service)
    assert (raised.value.failure.step, raised.value.failure.status) == ("a", 404)
    assert "lookup.yml" in raised.value.failure.location


def test_computed_arguments_are_checked_before_the_call(folder, service):
    with pytest.raises(fanfold.RunError, match="`name` must be of type str"):
        call_template("lookup", {"name": "<<TRIGGER.n>>"}, folder, service, {"n": 1})
    assert not service.requests


@pytest.mark.parametrize(
    ("name", "args", "said"),
    [
        ("lookup", {}, "needs the argument `name`"),
        ("lookup", {"nam": "x"}, "did you mean `name`"),
        ("lookup", {"name": "x", "kind": "other"}, "`kind` must be of type enum"),
        ("lookop", {}, "did you mean `tools.lab.lookup`"),
        ("sdk", {}, "unknown action `tools.slack_sdk.call_method`"),
        ("ouroboros", {}, "cannot call itself"),
        ("torn", {}, "torn.yaml:"),
    ],
)
def test_only_the_use_of_a_template_is_refused(folder, service, name, args, said):
    with pytest.raises(fanfold.FlowError, match=said):
        call_template(name, args, folder, service)


def child(ref, alias, inputs, after="", args=None, **fields):
    args = {"workflow_alias": alias, "trigger_inputs": inputs, **(args or {})}
    return action(ref, "core.workflow.execute", after, args, **fields)


WAIT = {"wait_strategy": "wait"}


def test_a_child_is_found_by_a_computed_alias(folder):
    flow = workflow(child("a", "<<TRIGGER.alias>>", {"n": 4}, args=WAIT), returns="<<ACTIONS.a.result>>")
    assert run(flow, {"alias": "halve"}, actions=folder).value == 3
    with pytest.raises(fanfold.RunError, match="workflow `absent`"):
        run(flow, {"alias": "absent"}, actions=folder)


def test_a_child_may_run_itself(folder):
    again = child("rest", "count", {"n": "<<TRIGGER.n - 1>>"}, args=WAIT, run_if="<<TRIGGER.n>>")
    flow = workflow(again, returns="<<[TRIGGER.n] + (ACTIONS.rest.result || [])>>")
    write(folder / "count.yaml", flow)
    assert run(flow, {"n": 2}, actions=folder).value == [2, 1, 0]


@pytest.mark.parametrize("strategy", ["batch", "parallel", "sequential"])
def test_a_failed_child_of_a_for_each_is_an_entry(folder, strategy):
    args = {"loop_strategy": strategy, "batch_size": 2}
    each = child("a", "halve", {"n": "<<var.n>>"}, args=args, for_each="<<for var.n in [4, 0, 6]>>")
    first, failed, last = run(workflow(each, returns="<<ACTIONS.a.result>>"), actions=folder).value
    assert (first, failed["is_error"], last) == (3, True, 2)
    assert "the workflow `halve` failed in `half`" in failed["message"]


def test_with_fail_strategy_all_the_batch_ends_and_no_other_starts(folder, service):
    write(folder / "fetch.yaml", workflow(get("call", f"{service.url}/status/<<TRIGGER>>")))
    args = {"fail_strategy": "all", "batch_size": 2}
    with pytest.raises(fanfold.RunError, match="answered 500"):
        run(
            workflow(child("a", "fetch", "<<var.n>>", args=args, for_each="<<for var.n in [500, 200, 201]>>")),
            actions=folder,
        )
    assert sorted(service.calls) == ["/status/200", "/status/500"]


def test_a_gather_that_raises_fails_only_the_child(folder):
    write(folder / "strict.yaml", workflow(scatter("s", [0]), gather("g", "<<1 / ACTIONS.s.result>>", "s", "raise")))
    flow = workflow(child("a", "strict", {}, args=WAIT), value("b", "<<ACTIONS.a.error.ref>>", "a.error"))
    assert run(flow, actions=folder).value == {"b": {"result": "a", "error": None}}


def test_a_detached_child_runs_beside_its_parent_and_its_failure_is_recorded(folder, service):
    both = threading.Barrier(2, timeout=30)
    service.respond = lambda request: (500 if request.path == "/child" else 200, both.wait())
    write(folder / "fetch.yaml", workflow(get("call", f"{service.url}/child")))
    flow = workflow(child("a", "fetch", {}), get("b", f"{service.url}/parent", "a"), returns="<<ACTIONS.a.result>>")
    result = run(flow, actions=folder)
    assert result.value.startswith("fetch/")
    assert [failure.status for failure in result.failures] == [500]


def test_an_unknown_child_fails_the_action_even_if_it_is_detached(folder):
    with pytest.raises(fanfold.RunError, match="workflow `absent`"):
        run(workflow(child("a", "absent", {})), actions=folder)

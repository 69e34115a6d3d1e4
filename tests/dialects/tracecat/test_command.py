"""Whole runs of the command: secrets, the webhook, retries and deduplication across runs."""

import csv
import json
import os
import threading
import urllib.error
import urllib.request
from pathlib import Path

import pytest
from support.cli import fanfold, free_port, json_lines, wait_for_port, wait_until
from support.tracecat import action, gather, get, run, scatter, text, value, workflow, write

from fanfold import RunError, loads

ROOT = Path(__file__).parents[3]
TOKEN = "t0ken/of+the-lab"


def test_the_example_runs():
    done = fanfold("run", "examples/tracecat/price-orders.yaml", "-i", "examples/tracecat/orders.jsonl", cwd=ROOT)
    assert done.returncode == 0
    assert [(order["total_cents"], len(order["lines"])) for order in json_lines(done.stdout)] == [(180, 2), (820, 1)]


def checks(service, **args):
    return [
        scatter("hosts", "<<TRIGGER.hosts>>"),
        get("check", f"{service.url}/status/<<ACTIONS.hosts.result>>", "hosts", args),
        gather("all", "<<ACTIONS.check.result.data>>", "check"),
    ]


def test_a_retry_calls_only_the_failed_item_and_puts_it_in_its_place(tmp_path, service):
    flow = write(tmp_path / "flow.yaml", text(checks(service)))
    done = fanfold("run", flow, "--data", '{"hosts": [200, 503, 201]}')
    assert (done.returncode, json.loads(done.stdout)["all"]["result"]) == (3, [{"status": 200}, {"status": 201}])
    service.respond = lambda _: (200, "fixed")
    done = fanfold("runs", "retry", "last")
    assert json.loads(done.stdout)["all"] == {"result": [{"status": 200}, "fixed", {"status": 201}], "error": None}
    assert (done.returncode, len(service.requests)) == (0, 4)


def test_a_secret_reaches_the_service_and_nothing_else(tmp_path, service, fanfold_home):
    service.respond = lambda request: (int(request.path[-3:]), {"echo": request.headers["x-key"]})
    actions = checks(service, headers={"X-Key": "<<SECRETS.lab.TOKEN>>"}, params={"key": "<<SECRETS.lab.TOKEN>>"})
    flow = write(tmp_path / "flow.yaml", workflow(*actions, returns=["<<ACTIONS.all>>", "<<SECRETS.lab.TOKEN>>"]))
    environment = os.environ | {"FANFOLD_SECRET_LAB_TOKEN": TOKEN}
    done = fanfold("run", flow, "--data", '{"hosts": [200, 401]}', env=environment)
    failures = fanfold("runs", "failures", "last")
    assert {request.headers["x-key"] for request in service.requests} == {TOKEN}
    assert json.loads(done.stdout)[0]["result"] == [{"echo": "***"}]
    assert "answered 401" in failures.stdout
    kept = b"".join(path.read_bytes() for path in fanfold_home.rglob("*") if path.is_file())
    assert "t0ken" not in done.stdout + done.stderr + failures.stdout + kept.decode("latin-1")


def test_a_missing_secret_is_named_before_any_call_or_write(tmp_path, service):
    flow = workflow(get("first", service.url), value("second", "<<SECRETS.lab.TOKEN>>", "first"))
    output = write(tmp_path / "out.jsonl", "kept")
    done = fanfold("run", write(tmp_path / "flow.yaml", flow), "-o", output)
    assert (done.returncode, output.read_text()) == (2, "kept")
    assert "FANFOLD_SECRET_LAB_TOKEN" in done.stderr
    with pytest.raises(RunError, match=r"lab\.TOKEN is missing"):
        run(flow)
    assert not service.requests


def test_the_environment_picks_secrets_and_variables(tmp_path):
    read = "<<[FN.length(SECRETS.lab.KEY), VARS.site.region, VARS.absent]>>"
    flow = write(tmp_path / "flow.yaml", workflow(value("a", read), value("b", read, environment="prod")))
    secrets = write(tmp_path / "secrets.yaml", "lab: {KEY: four}\nlab@prod: {KEY: seventy}")
    variables = write(tmp_path / "vars.yaml", "site: {region: eu}")
    environment = os.environ | {"FANFOLD_PROD_VAR_SITE_REGION": "us"}
    done = fanfold("run", flow, "--secrets", secrets, "--vars", variables, env=environment)
    assert [record["result"] for record in json.loads(done.stdout).values()] == [[4, "eu", None], [7, "us", None]]
    assert "VARS.absent is not set" in done.stderr


def test_a_webhook_answers_with_the_result_or_the_error(tmp_path, started):
    expects = {"expects": {"n": {"type": "int"}}}
    flow = workflow(value("half", "<<12 / TRIGGER.n>>"), entrypoint=expects, returns="<<ACTIONS.half.result>>")
    port = free_port()
    started("run", write(tmp_path / "flow.yaml", flow), "--listen", port)
    wait_for_port(port)

    def post(body):
        try:
            reply = urllib.request.urlopen(f"http://127.0.0.1:{port}/", body)
        except urllib.error.HTTPError as refusal:
            reply = refusal
        with reply:
            return reply.status, json.load(reply)

    assert post(b'{"n": 4}') == (200, 3)
    status, answer = post(b'{"n": 0}')
    assert (status, answer["ref"]) == (500, "half")
    assert [post(body)[0] for body in (b'{"n": "x"}', b"{")] == [400, 400]


def test_a_sheet_comes_back_with_a_result_and_an_error_for_each_row(tmp_path, service):
    row = "<<FN.merge([TRIGGER, {'result': ACTIONS.call.result.data.status, 'error': ACTIONS.call.error.message}])>>"
    flow = workflow(
        get("call", f"{service.url}/status/<<TRIGGER['Customer ID']>>"), value("no", 1, "call.error"), returns=row
    )
    sheet = write(tmp_path / "in.csv", "Customer ID;Name\n200;Zoë\n404;Al\n")
    fanfold("run", write(tmp_path / "flow.yaml", flow), "-i", sheet, "-o", tmp_path / "out.csv")
    rows = csv.DictReader(
        (tmp_path / "out.csv").read_text("utf-8-sig").splitlines(),
        delimiter=";" if ";" in (tmp_path / "out.csv").read_text() else ",",
    )
    assert [(row["Name"], row["result"], "answered 404" in row["error"]) for row in rows] == [
        ("Zoë", "200", False),
        ("Al", "", True),
    ]


def alerts(tmp_path, service, strategy="partition"):
    return write(
        tmp_path / "flow.yaml",
        workflow(
            action("new", "core.transform.deduplicate", args={"items": "<<TRIGGER.alerts>>", "keys": ["id"]}),
            scatter("alert", "<<ACTIONS.new.result>>", "new"),
            get("call", f"{service.url}/status/<<ACTIONS.alert.result.id>>", "alert"),
            gather("all", "<<ACTIONS.alert.result.id>>", "call", strategy),
            returns="<<ACTIONS.new.result[*].id>>",
        ),
    )


def data(*ids):
    return "--data", json.dumps({"alerts": [{"id": each} for each in ids]})


def test_keys_persist_across_runs_except_that_of_a_failed_item(tmp_path, service):
    flow = alerts(tmp_path, service)
    assert json.loads(fanfold("run", flow, *data(200, 500, 200)).stdout) == [200, 500]
    assert json.loads(fanfold("run", flow, *data(200, 500, 201)).stdout) == [500, 201]


@pytest.mark.parametrize("strategy", ["partition", "raise"])
def test_a_retry_keeps_the_keys_of_the_items_that_it_fixes(tmp_path, service, strategy):
    flow = alerts(tmp_path, service, strategy)
    fanfold("run", flow, *data(200, 500, 503))
    service.respond = lambda _: (200, {})
    assert fanfold("runs", "retry", "last").returncode == 0
    assert json.loads(fanfold("run", flow, *data(200, 500, 503, 201)).stdout) == [201]


def test_a_retry_keeps_no_key_of_an_item_that_fails_again(tmp_path, service):
    flow = alerts(tmp_path, service)
    fanfold("run", flow, *data(200, 500, 503))
    service.respond = lambda request: (503 if request.path.endswith("503") else 200, {})
    assert fanfold("runs", "retry", "last").returncode == 3
    assert json.loads(fanfold("run", flow, *data(200, 500, 503)).stdout) == [503]


def test_a_failed_run_keeps_only_the_keys_of_items_that_reached_their_gather(tmp_path, service):
    flow = alerts(tmp_path, service, "raise")
    assert fanfold("run", flow, *data(200, 500)).returncode == 1
    service.respond = lambda _: (200, {})
    assert json.loads(fanfold("run", flow, *data(200, 500)).stdout) == [500]


def test_a_crashed_run_keeps_no_key(tmp_path, service, started):
    flow, killed = alerts(tmp_path, service), threading.Event()
    service.respond = lambda _: (200, killed.wait(60))
    process = started("run", flow, *data(200))
    wait_until(lambda: service.requests)
    process.kill()
    process.wait()
    killed.set()
    assert json.loads(fanfold("run", flow, *data(200)).stdout) == [200]


def test_without_a_journal_the_process_remembers_each_stream_that_succeeded(tmp_path):
    item = {"id": f"{tmp_path}-<<ACTIONS.s.result>>"}
    flow = workflow(
        scatter("s", [1, 0, 1]),
        action("seen", "core.transform.is_duplicate", "s", {"item": item, "keys": ["id"]}),
        gather("g", "<<[ACTIONS.seen.result, 1 / (ACTIONS.s.result || TRIGGER.n)][0]>>", "seen"),
        returns="<<ACTIONS.g.result>>",
    )
    assert run(flow, {"n": 0}).value == [False, True]
    assert run(flow, {"n": 1}).value == [True, False, True]


def test_a_retry_makes_no_call_without_its_secret(tmp_path, service):
    flow = write(tmp_path / "flow.yaml", text(checks(service, headers={"X-Key": "<<SECRETS.lab.TOKEN>>"})))
    fanfold("run", flow, "--data", '{"hosts": [503]}', env=os.environ | {"FANFOLD_SECRET_LAB_TOKEN": TOKEN})
    done = fanfold("runs", "retry", "last")
    assert "FANFOLD_SECRET_LAB_TOKEN was set when the run began" in done.stderr
    assert (done.returncode in (1, 2), len(service.requests)) == (True, 1)


def test_a_run_that_times_out_releases_its_keys(tmp_path):
    seen = action("seen", "core.transform.is_duplicate", args={"item": {"id": str(tmp_path)}, "keys": ["id"]})
    slow = value("slow", 1, "seen", start_delay=600, run_if="<<TRIGGER.slow>>")
    with loads(workflow(seen, slow, returns="<<ACTIONS.seen.result>>")) as flow:
        with pytest.raises(RunError, match="timed out") as kept_alive:
            flow.run({"slow": True}, timeout=0.2)
        assert (flow.run({}).value, kept_alive.value.failure.kind) == (False, "timeout")

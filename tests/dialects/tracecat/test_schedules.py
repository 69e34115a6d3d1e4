"""When schedules fire, and `run --schedule`."""

import json
import threading
from datetime import UTC, datetime
from math import inf

import pytest
from support.cli import fanfold, json_lines, wait_until
from support.tracecat import action, text, value, workflow, write

from fanfold import FlowError
from fanfold.base.located_yaml import read_yaml
from fanfold.base.spans import SourceText
from fanfold.dialects.tracecat.schedules import scheduled_records


def firings(**schedule):
    """The first three after noon on Sunday, 9 March 2031."""
    source = SourceText("schedule", json.dumps(schedule))
    (record,) = scheduled_records([read_yaml(source)], source.span())
    moment, found = datetime(2031, 3, 9, 12, tzinfo=UTC).timestamp(), []
    while len(found) < 3 and (moment := record.next_after(moment)) < inf:
        found.append(f"{datetime.fromtimestamp(moment, UTC):%y-%m-%d %H:%M}")
    return found


@pytest.mark.parametrize(
    ("schedule", "times"),
    [
        ({"every": "PT1H"}, ["31-03-09 13:00", "31-03-09 14:00", "31-03-09 15:00"]),
        ({"every": 86400, "offset": "PT12H5M"}, ["31-03-09 12:05", "31-03-10 12:05", "31-03-11 12:05"]),
        ({"cron": "30 2 * * 1,5", "every": 1}, ["31-03-10 02:30", "31-03-14 02:30", "31-03-17 02:30"]),
        ({"cron": "0 0 1 1 * 2030,2040-2042/2"}, ["40-01-01 00:00", "42-01-01 00:00"]),
        (
            {"cron": "@daily", "start_at": "2031-04-01", "end_at": "2031-04-02T02:00+02:00"},
            ["31-04-01 00:00", "31-04-02 00:00"],
        ),
        (
            {"every": "P1D", "start_at": "2032-01-01T00:00:00Z", "end_at": "2032-01-01T23:00", "other": 1},
            ["32-01-01 00:00"],
        ),
    ],
)
def test_a_schedule_fires_at_its_times(schedule, times):
    assert firings(**schedule) == times


@pytest.mark.parametrize(
    ("schedule", "cause"),
    [
        ({"every": 0}, "needs `cron`, or an `every`"),
        ({"every": "5m"}, "not a duration"),
        ({"every": -5}, "not a duration"),
        ({"cron": "* * *"}, "five fields"),
        ({"cron": "61 * * * *"}, "Bad minute"),
        ({"cron": "0 0 12 * * 1"}, "is the year"),
        ({"every": 1, "end_at": "tomorrow"}, "ISO time"),
    ],
)
def test_a_schedule_that_makes_no_sense_is_refused(schedule, cause):
    with pytest.raises(FlowError, match=cause):
        firings(**schedule)


def posting(tmp_path, url, **schedule):
    payload = "<<[TRIGGER, ENV.workflow.trigger_type]>>"
    call = action("call", "core.http_request", args={"method": "POST", "url": url, "payload": payload, "timeout": 0})
    triggers = [{"type": "webhook"}, {"type": "schedule", "args": {"every": 0.05, **schedule}}]
    return write(tmp_path / "flow.yaml", workflow(call, triggers=triggers, returns="<<ACTIONS.call.result.data>>"))


def test_a_failed_run_is_on_record_and_the_schedule_carries_on(tmp_path, service, started):
    process = started("run", posting(tmp_path, f"{service.url}/flaky/a/1", inputs={"n": 1}), "--schedule")
    assert json.loads(process.stdout.readline()) == {"attempts": 2}
    process.kill()
    process.wait()
    (failure,) = json_lines(fanfold("runs", "failures", "last").stdout)
    assert "answered 503" in failure["error"]
    assert fanfold("runs", "retry", "last").returncode == 0
    assert all(request.json() == [{"n": 1}, "scheduled"] for request in service.requests)


def test_a_firing_during_a_run_is_skipped_and_a_signal_lets_the_run_end(tmp_path, service, started):
    released = threading.Event()
    service.respond = lambda _: (200, released.wait(60))
    process = started("run", posting(tmp_path, service.url), "--schedule")
    wait_until(lambda: service.requests)
    assert any("skipped the run at" in line for line in process.stderr)
    process.terminate()
    released.set()
    results, _ = process.communicate()
    assert (process.returncode, service.most_open, len(results.split())) == (0, 1, len(service.requests))


def test_a_schedules_timeout_fails_the_run_and_starts_its_handler(tmp_path, service, started):
    tell = action("tell", "core.http_request", args={"method": "POST", "url": service.url, "payload": "<<TRIGGER>>"})
    write(tmp_path / "actions" / "page.yaml", workflow(tell))
    definition = {"actions": [value("slow", 1, start_delay=600)], "error_handler": "page"}
    synced = {
        "type": "workflow",
        "id": "wf_1",
        "schedules": [{"every": 0.05, "timeout": 0.2}],
        "definition": definition,
    }
    started("run", write(tmp_path / "flow.yaml", text(synced)), "--schedule", "--actions", tmp_path / "actions")
    told = wait_until(lambda: [request.json() for request in service.requests if request.body])[0]
    assert (told["orig_wf_id"], told["trigger_type"], "timed out" in told["message"]) == ("wf_1", "scheduled", True)


def test_it_ends_when_no_firing_is_left_and_is_refused_without_one_online(tmp_path, service):
    assert fanfold("run", posting(tmp_path, service.url, end_at="2020-01-01"), "--schedule").returncode == 0
    assert fanfold("run", posting(tmp_path, service.url), "--schedule", "--data", "{}").returncode == 2
    refused = fanfold("run", posting(tmp_path, service.url, status="offline"), "--schedule")
    assert (refused.returncode, "no schedule that is online" in refused.stderr, service.requests) == (2, True, [])


def test_without_the_option_it_runs_once_and_a_dry_run_does_not_wait(tmp_path, service):
    flow = posting(tmp_path, f"{service.url}/echo", cron="@yearly", inputs=[7], timeout=60)
    assert '[[7],"scheduled"]' in fanfold("run", flow, "--schedule", "--dry-run").stdout
    assert "only with --schedule" in fanfold("run", flow).stderr
    assert [request.json() for request in service.requests] == [[{}, "manual"]]

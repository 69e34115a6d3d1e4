import json
import os
import signal
import sqlite3
from contextlib import closing

import pytest
from support.cli import fanfold, wait_until
from support.client import fetch, fetch_json
from support.watching import HELIX, PIPELINE, TRACECAT, announced, calling, orders

from fanfold.ui.server import open_inspector


def counts_of(run):
    counts = [{key: step[key] for key in ("items", "calls", "failures") if step[key]} for step in run["graph"]["steps"]]
    return [found for found in counts if found]


@pytest.mark.parametrize("flow", [PIPELINE, HELIX, TRACECAT], ids=["pipeline", "helix", "tracecat"])
def test_a_run_is_described_without_its_flow_file(space, inspector, flow):
    space.run(flow, orders(4))
    space.flow.unlink()
    run = fetch_json(f"{inspector}/api/runs/last")
    assert counts_of(run) == [{"items": 12}, {"failures": 4}]
    assert [cause["count"] for cause in run["causes"]] == [4] and run["retryable"] and run["samples"][-1][1] == 12
    failure = fetch_json(f"{inspector}/api/runs/last/failures/{run['causes'][0]['id']}")
    excerpt = failure["excerpt"]
    assert json.loads(failure["item"]) == {"qty": "two"} and "A-0" in str(failure["context"])
    assert "qty" in excerpt["lines"][excerpt["line"] - excerpt["first"]]


def test_a_record_that_could_not_be_split_made_no_item(space, inspector):
    space.run(PIPELINE, [*orders(2, bad=3), {"id": 1, "items": 7}])
    assert counts_of(fetch_json(f"{inspector}/api/runs/last")) == [{"items": 6, "failures": 1}]


def test_counts_hold_across_workers_and_a_retry(space, inspector):
    space.run(PIPELINE, orders(20_000, bad=3) + orders(5), "--workers", 2)
    assert counts_of(fetch_json(f"{inspector}/api/runs/last")) == [{"items": 60_015}, {"failures": 5}]
    space.edit("this.qty * 2", "this.qty")
    space.retry()
    run = fetch_json(f"{inspector}/api/runs/last")
    assert (counts_of(run), run["causes"], run["retryable"]) == ([{"items": 60_015}], [], False)


def test_calls_are_counted_as_they_are_made_and_not_again_on_resume(space, service, started, inspector):
    process = started(*space.prepare(calling(service.url), [["echo", n] for n in range(60)]), "--rate", 20)
    wait_until(lambda: len(service.requests) > 5)
    assert fetch_json(f"{inspector}/api/runs")["runs"][0]["id"]
    process.send_signal(signal.SIGINT)
    process.wait(60)
    space.resume()
    (counts,) = counts_of(fetch_json(f"{inspector}/api/runs/last"))
    assert counts == {"calls": len(service.requests)}


def test_a_server_that_falls_idle_shows_its_last_requests(space, started, inspector):
    space.flow.write_text("input: {http_server: {path: /}}")
    url = announced(started("run", space.flow, "--listen", 0))
    for _ in range(5):
        fetch(url + "/", "POST", "1")
    wait_until(lambda: fetch_json(f"{inspector}/api/runs/last")["succeeded"] == 5)


def test_failures_come_a_page_at_a_time(space, inspector):
    space.run(PIPELINE, orders(45) + orders(3, bad=None))
    causes = fetch_json(f"{inspector}/api/runs/last")["causes"]
    assert [cause["count"] for cause in causes] == [45, 3]
    pages, after = [], 0
    while after is not None:
        page = fetch_json(f"{inspector}/api/runs/last/causes/{causes[0]['id']}?after={after}")
        pages.append([failure["path"][0] for failure in page["failures"]])
        after = page["next"]
    assert pages == [[*range(20)], [*range(20, 40)], [*range(40, 45)]]


def test_items_are_exact_masked_and_bounded(space, inspector, monkeypatch):
    monkeypatch.setenv("API_TOKEN", "hush-hush")
    item = {"id": 2**70 + 1, "key": "hush-hush", "Cookie": "crumb", "text": "x" * 100_000, "many": [*range(100_000)]}
    space.run(PIPELINE.replace("this.id", '"${API_TOKEN}"'), [{"items": [item]}])
    reply = fetch(f"{inspector}/api/runs/last/failures/1").text
    assert len(reply) < 10_000 and "hush" not in reply and "crumb" not in reply
    shown = json.loads(json.loads(reply)["item"])
    assert (shown["id"], shown["key"], shown["many"][-1]) == (2**70 + 1, "${API_TOKEN}", "… 99,950 more")


def test_only_its_own_host_is_answered(inspector):
    for path in ("/", "/api/runs"):
        for host in ("example.com", "127.0.0.1.example.com", "localhost@example.com", ""):
            assert fetch(inspector + path, Host=host).status == 403
        reply = fetch(inspector + path, Host="localhost:9000")
        assert reply.status == 200 and "default-src 'none'" in reply.headers["Content-Security-Policy"]


def test_it_serves_nothing_else_and_changes_nothing(space, inspector, fanfold_home):
    space.run(PIPELINE, orders(1))
    (journal,) = fanfold_home.glob("open/*.db")
    before = journal.read_bytes()
    for path in ("../server.py", "api/runs/nope", "api/runs/last/failures/9", "api/runs?skip=-1", "api/runs/last/x/y"):
        assert fetch(f"{inspector}/{path}").status == 404
    assert [fetch(f"{inspector}/api/runs/last", method).status for method in ("GET", "DELETE")] == [200, 501]
    assert journal.read_bytes() == before


def test_a_damaged_journal_leaves_the_others_readable(space, inspector, fanfold_home):
    space.run(PIPELINE, orders(1))
    (fanfold_home / "open" / f"{'9' * 20}-badbad00.db").write_text("no database" * 100)
    assert len(fetch_json(f"{inspector}/api/runs")["runs"]) == 1
    assert "is damaged" in fetch(f"{inspector}/api/runs/badbad00").text


def test_a_run_keeps_its_summary_if_it_ends_while_it_is_being_read(space, service, started, fanfold_home):
    process = started(*space.prepare(calling(service.url), [["echo", n] for n in range(20)]), "--rate", 20)
    wait_until(lambda: service.requests)
    with closing(sqlite3.connect(next(fanfold_home.glob("open/*.db")))) as reader:
        assert reader.execute("SELECT count(*) FROM run").fetchall() == [(1,)]
        assert process.wait(60) == 0
    assert (space.shown()["status"], space.counts()) == ("succeeded", (20, 0, 0, 0))


def test_a_port_that_is_taken_is_named(inspector):
    done = fanfold("ui", "--port", inspector.rpartition(":")[2])
    assert done.returncode == 2 and "choose another with --port" in done.stderr


def test_another_user_needs_the_token(monkeypatch):
    server, address = open_inspector(0)
    with server:
        server.serve_aside()
        monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + 1)  # The test is then not the server's user.
        wrong = f"{server.url}/{'x' * 22}/"
        statuses = [fetch(f"{start}api/runs").status for start in (f"{server.url}/", wrong, address)]
        server.shutdown()
    assert statuses == [403, 403, 200]

import json
import os
import signal
import sqlite3
from contextlib import closing
from pathlib import Path
from urllib.parse import quote

import pytest
from support.cli import fanfold, wait_until
from support.client import fetch, fetch_json
from support.stored_runs import Site, service_for
from support.watching import HELIX, PIPELINE, TRACECAT, announced, calling, orders

from fanfold import runs
from fanfold.journal.database import Database
from fanfold.ui.failures import describe_failure, list_causes, list_failures
from fanfold.ui.run_details import describe_run
from fanfold.ui.run_list import list_runs
from fanfold.ui.server import open_inspector

DAY = 86_400
STORED = sorted(Path(__file__).parents[1].glob("journal/format-*/runs/*.json"))


def counts_of(run):
    counts = [{key: step[key] for key in ("items", "calls", "failures") if step[key]} for step in run["graph"]["steps"]]
    return [found for found in counts if found]


@pytest.mark.parametrize("flow", [PIPELINE, HELIX, TRACECAT], ids=["pipeline", "helix", "tracecat"])
def test_a_run_is_described_without_its_flow_file(space, inspector, flow):
    space.run(flow, orders(4))
    space.flow.unlink()
    run = fetch_json(f"{inspector}/api/runs/last")
    assert counts_of(run) == [{"items": 12}, {"failures": 4}]
    (cause,) = fetch_json(f"{inspector}/api/runs/last/causes")["rows"]
    assert cause["count"] == 4 and run["retry"] and run["samples"][-1][1] == 12
    first = fetch_json(f"{inspector}/api/runs/last/failures?cause={cause['key']}")["rows"][0]
    failure = fetch_json(f"{inspector}/api/runs/last/failures/{first['id']}")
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
    assert (counts_of(run), run["failures"], run["retry"]) == ([{"items": 60_015}], 0, None)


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


def pages_of(url):
    pages, after = [], 0
    while after is not None:
        page = fetch_json(f"{url}&after={after}")
        pages.append(page["rows"])
        after = page["next"]
    return pages


def test_causes_and_failures_come_a_page_at_a_time(space, inspector):
    words = [first + second for first in "abcdefgh" for second in "abcdefgh"]
    space.run("pipeline: {processors: [{mapping: root = throw(this)}]}", ["same"] * 105 + words)
    causes = pages_of(f"{inspector}/api/runs/last/causes?")
    assert [[cause["count"] for cause in page] for page in causes] == [[105] + [1] * 49, [1] * 15]
    for cause, wanted in [(causes[0][0], [range(50), range(50, 100), range(100, 105)]), (causes[1][-1], [[168]])]:
        pages = pages_of(f"{inspector}/api/runs/last/failures?cause={cause['key']}")
        assert [[int(row["address"]) for row in page] for page in pages] == list(map(list, wanted))


def test_a_search_finds_only_what_may_be_shown(space, inspector, monkeypatch):
    monkeypatch.setenv("API_TOKEN", "hush-hush")
    items = [{"sku": "Größe 1"}, {"sku": "MUG", "n": 4711}, {"sku": "hush-hush", "Cookie": "letmein"}]
    space.run(PIPELINE.replace("this.id", 'this.id + "${API_TOKEN}"'), [{"id": "A-1", "items": items}])
    searches = {
        "größe": ["0.0"],
        '"n": 4711': ["0.1"],
        "record 0, item 2": ["0.2"],
        "A-1": ["0.0", "0.1", "0.2"],
        "hush": [],
        "letmein": [],
        "%": [],
    }
    for search, wanted in searches.items():
        found = fetch_json(f"{inspector}/api/runs/last/failures?search={quote(search)}")["rows"]
        assert [row["address"] for row in found] == wanted, search


@pytest.mark.parametrize("flow", [HELIX, TRACECAT], ids=["helix", "tracecat"])
def test_a_parent_is_shown_with_its_own_fields_and_few_siblings(space, inspector, flow):
    items = [{"qty": "two" if n == 90 else n, "tags": [*range(20)]} for n in range(100)]
    space.run(flow, [{"items": items, "id": "A-1"}])
    (found,) = fetch_json(f"{inspector}/api/runs/last/failures?item=0.90")["rows"]
    context = "".join(value for _, value in fetch_json(f"{inspector}/api/runs/last/failures/{found['id']}")["context"])
    assert '"id": "A-1"' in context and context.count('"qty"') <= 6


def test_a_running_server_stays_first_among_many_runs(space, started, inspector, fanfold_home):
    (server := space.folder / "server.yaml").write_text("input: {http_server: {path: /}}")
    announced(started("run", server, "--listen", 0))
    for _ in range(52):
        space.prepare("pipeline: {}", [1])
        runs.start(space.flow, input=space.input, output=space.output)
    first, second = (fetch_json(f"{inspector}/api/runs?after={after}")["runs"] for after in (0, 50))
    assert [run["status"] for run in first + second] == ["running"] + ["succeeded"] * 52
    assert fetch_json(f"{inspector}/api/runs?search={second[-1]['id']}")["runs"] == second[-1:]


def test_the_time_before_a_retry_is_not_time_at_work(space, inspector, fanfold_home):
    space.run(PIPELINE, orders(2))
    (journal,) = fanfold_home.glob("open/*.db")
    with Database(str(journal)) as database:  # As if it had run a day ago.
        state = database.read_state()
        state.started, state.updated = state.started - DAY, state.updated - DAY
        state.samples = [(moment - DAY, ended) for moment, ended in state.samples]
        database.commit(state)
    space.retry()
    run = fetch_json(f"{inspector}/api/runs/last")
    (first, _), *_, (last, ended) = run["samples"]
    assert run["seconds"] < DAY / 2 and last - first < DAY / 2 and ended == 6 + 2


def test_a_retry_beside_a_service_joins_its_history(space, started, inspector):
    space.prepare(PIPELINE, orders(1))
    started("run", space.flow, "-i", space.folder / "in*.jsonl", "-o", space.output, "--watch")
    wait_until(lambda: any(run.get("failed") for run in fetch_json(f"{inspector}/api/runs")["runs"]))
    wait_until(lambda: fetch_json(f"{inspector}/api/runs/last")["retry"])
    space.retry()
    (space.folder / "in2.jsonl").write_text(space.input.read_text())
    wait_until(lambda: fetch_json(f"{inspector}/api/runs/last")["succeeded"] == 4)
    history = [(each["kind"], each["status"]) for each in fetch_json(f"{inspector}/api/runs/last")["executions"]]
    assert history == [("run", "running"), ("retry", "finished_with_failures")]


def test_a_calls_wait_for_its_turn_is_told_from_its_time(space, service, inspector):
    space.run(calling(f"{service.url}/delay"), [[20, "x"]] * 4, "--concurrency", 1)
    (calls,) = fetch_json(f"{inspector}/api/runs/last")["calls"]
    assert (calls["step"], calls["count"]) == ("ask", 4)
    assert 0.02 <= calls["median"] <= calls["p95"] <= calls["longest"] <= calls["seconds"] and calls["waited"] > 0


def test_items_are_exact_masked_and_bounded(space, inspector, monkeypatch):
    monkeypatch.setenv("API_TOKEN", "hush-hush")
    item = {"id": 2**70 + 1, "key": "hush-hush", "Cookie": "crumb", "text": "x" * 100_000, "many": [*range(100_000)]}
    space.run(PIPELINE.replace("this.id", '"${API_TOKEN}"'), [{"items": [item]}])
    reply = fetch(f"{inspector}/api/runs/last/failures/1").text
    assert len(reply) < 10_000 and "hush" not in reply and "crumb" not in reply
    shown = json.loads(json.loads(reply)["item"])
    assert (shown["id"], shown["key"], shown["many"][-1]) == (2**70 + 1, "${API_TOKEN}", "… 99,950 more")


def test_a_servers_address_and_refusals_are_masked_and_encrypted(space, started, inspector, fanfold_home):
    steps = "pipeline: {processors: [{mapping: 'root = throw(content().string())'}]}"
    space.flow.write_text("input: {http_server: {path: '/${API_TOKEN}'}}\n" + steps)
    url = announced(started("run", space.flow, "--listen", 0, env=os.environ | {"API_TOKEN": "hush-hush"}))
    fetch(f"{url}/hush-hush", "POST", "private hush-hush")
    wait_until(lambda: (run := fetch_json(f"{inspector}/api/runs/last"))["refusals"] and run["conditions"]["addresses"])
    run = fetch_json(f"{inspector}/api/runs/last")
    assert run["conditions"]["addresses"] == [url + "/${API_TOKEN}"]
    assert run["refusals"][0]["error"].endswith("private ${API_TOKEN}")
    stored = b"".join(file.read_bytes() for file in fanfold_home.glob("open/*"))
    assert b"hush" not in stored and b"private" not in stored


def test_the_graph_has_the_outputs_that_the_run_used(space, inspector):
    flow = "output: {fallback: [{label: first, stdout: {}}, {label: second, drop: {}}]}"
    space.run(flow, [1])
    assert [step["kind"] for step in fetch_json(f"{inspector}/api/runs/last")["graph"]["steps"]] == ["output"]
    fanfold("run", space.flow, "-i", space.input)
    assert fetch_json(f"{inspector}/api/runs/last")["graph"]["edges"] == [["first", "second", True]]


@pytest.mark.parametrize("stored", STORED, ids=[f"{path.parts[-3]}/{path.stem}" for path in STORED])
def test_a_run_of_an_earlier_release_is_shown(stored, tmp_path, monkeypatch):
    with service_for(stored.stem) as service:
        (site := Site(tmp_path / "site", service)).restore(stored)
    for variable, value in site.variables.items():
        monkeypatch.setenv(variable, value)
    listed = list_runs(skip=0, search="", status="", flow="")
    assert listed["runs"] and not listed["unreadable"]
    for run in (describe_run(each["id"]) for each in listed["runs"]):
        assert sum(cause["count"] for cause in list_causes(run["id"], 0)["rows"]) == run["failures"]
        for failure in list_failures(run["id"], 0, cause="", step="", search="record", item="")["rows"]:
            assert describe_failure(run["id"], failure["id"])["error"] == failure["error"]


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
    for path in ("../server.py", "api/runs/nope", "api/runs/last/failures/9", "api/runs?after=-1", "api/runs/last/x/y"):
        assert fetch(f"{inspector}/{path}").status == 404
    assert [fetch(f"{inspector}/api/runs/last", method).status for method in ("GET", "DELETE")] == [200, 501]
    assert journal.read_bytes() == before


def test_a_damaged_journal_leaves_the_others_readable(space, inspector, fanfold_home):
    space.run(PIPELINE, orders(1))
    (fanfold_home / "open" / f"{'9' * 20}-badbad00.db").write_text("no database" * 100)
    listed = fetch_json(f"{inspector}/api/runs")["runs"]
    assert [run["status"] for run in listed] == ["unreadable", "finished_with_failures"]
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
        assert "a new one each time" in fetch(wrong).text
        server.shutdown()
    assert statuses == [403, 403, 200]

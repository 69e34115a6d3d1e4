"""A retry beside the server or the watcher whose run it is."""

import json
import threading

import pytest
from support.cli import fanfold, free_port, json_lines, wait_for_port, wait_until
from support.client import ask

CHECKED = """
input: {http_server: {path: /in}}
buffer: {memory: {}}
cache_resources: [{label: seen, memory: {}}]
pipeline:
  processors:
    - dedupe: {cache: seen, key: '${! this }'}
    - mapping: root = if this % 10 == 1 { throw("one") } else if this % 10 == 2 { throw("two") }
"""


@pytest.fixture
def serve(space, started):
    def start(flow):
        port = free_port()
        space.flow.write_text(flow)
        server = started("run", space.flow, "--listen", port, "-o", space.output, cwd=space.folder)
        wait_for_port(port)
        headers = {"content-type": "application/json"}
        return server, lambda *bodies: [ask(port, "/in", json.dumps(body), headers=headers).status for body in bodies]

    return start


def stopped(server):
    server.terminate()
    return server.wait(), server.stderr.read()


def test_the_server_takes_in_what_was_fixed(space, serve, monkeypatch):
    monkeypatch.setenv("FANFOLD_METRICS", str(free_port()))
    server, post = serve(CHECKED)
    post(0, 1, 2)
    wait_until(lambda: space.counts() == (1, 2, 0, 0))
    space.edit("== 1", "== -1")
    assert space.retry().returncode == 3
    assert (space.counts(), space.shown()["status"]) == ((2, 1, 0, 0), "running")
    post(3, 12)
    wait_until(lambda: space.counts() == (3, 2, 0, 0))
    post(1)
    wait_until(lambda: space.counts() == (3, 2, 1, 0))
    space.edit("== 2", "== -2")
    assert space.retry().returncode == 0
    code, said = stopped(server)
    assert (code, space.counts(), sorted(space.results())) == (0, (5, 0, 1, 0), [0, 1, 2, 3, 12])
    assert "5 succeeded + 0 failed + 1 dropped" in said
    assert said.count("processors.1: two") <= 1  # The log tells of it when it happens, and the summary not again.


def test_both_may_record_failures_at_once(space, serve):
    server, post = serve(CHECKED)
    post(*range(50))
    wait_until(lambda: space.counts() == (40, 10, 0, 0))
    space.edit("== 1", "== -1")
    posted, done = [50], threading.Event()

    def keep_posting():
        while not done.wait(0.005):
            post(*range(posted[0], posted[0] + 10))
            posted[0] += 10

    (poster := threading.Thread(target=keep_posting)).start()
    try:
        assert [space.retry().returncode for _ in range(2)] == [3, 3]
    finally:
        done.set()
        poster.join()
    stopped(server)
    space.edit("== 2", "== -2")
    assert space.retry().returncode == 0
    assert (space.counts(), sorted(space.results())) == ((posted[0], 0, 0, 0), list(range(posted[0])))


def test_a_fixed_member_joins_the_servers_open_group(space, serve):
    server, post = serve("""
workflows:
  - id: w
    trigger: {uri: 'http://127.0.0.1:1/in'}
    steps:
      - aggregate:
          completion-size: 1
          steps:
            - transform: {starlang: 'if (payload[0] == 2) fail("two") else payload[0]'}
            - aggregate: {completion-size: 3, steps: [target: 'file://groups.jsonl']}
""")
    post(1, 2, 3)
    wait_until(lambda: space.counts()[1] == 1)
    space.edit("== 2", "== -2")
    assert space.retry().returncode == 0
    groups = space.folder / "groups.jsonl"
    wait_until(lambda: groups.exists() and groups.read_text())
    assert (stopped(server)[0], json_lines(groups.read_text())) == (0, [[1, 3, 2]])


def test_a_watchers_table_gets_the_row_and_a_restart_keeps_it(space, started):
    space.prepare(
        "pipeline: {processors: [{mapping: 'root.n = if this == 2 { throw(\"two\") } else { this }'}]}", [1, 2]
    )
    table = space.folder / "out.csv"
    command = "run", space.flow, "--watch", "-i", space.folder / "*.jsonl", "-o", table
    watcher = started(*command)
    wait_until(lambda: table.exists() and table.read_text() and space.counts() == (1, 1, 0, 0))
    space.edit("== 2", "== -2")
    assert space.retry().returncode == 0
    watcher.kill()
    watcher.wait()
    (space.folder / "more.jsonl").write_text("3\n")
    started(*command)
    wait_until(lambda: space.counts() == (3, 0, 0, 0))
    assert table.read_text("utf-8-sig").split() == ["n", "1", "2", "3"]


def test_a_run_that_will_end_is_not_retried_while_it_runs(space, started):
    started(*space.prepare("pipeline: {processors: [{sleep: {duration: 1h}}]}", [1]))
    wait_until(lambda: "running" in fanfold("runs", "list").stdout)
    assert "is running in another process" in space.retry().stderr

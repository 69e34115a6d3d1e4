import json
import os
import signal
import sqlite3
import stat
import subprocess
import time
from collections import Counter
from contextlib import closing
from http.client import HTTPConnection

import pytest
from support.cli import COMMAND, fanfold, free_port, wait_for_port, wait_until

import fanfold as library

SCAN = """
- {ref: hosts, action: core.transform.scatter, args: {collection: '${{ TRIGGER.hosts }}'}}
- ref: check
  action: core.http_request
  depends_on: [hosts]
  retry_policy: {max_attempts: 2, timeout: 2}
  args: {method: GET, url: 'SERVICE/hosts/${{ ACTIONS.hosts.result }}'}
- {ref: all, action: core.transform.gather, depends_on: [check], args: {items: '${{ ACTIONS.check.result.data }}'}}
"""
HOSTS = 900
DOUBLE = "pipeline: {processors: [mapping: root = 12 / this]}"


@pytest.fixture
def scan(space, service, started):
    """A run that is a third of the way through."""

    def respond(request):
        host = int(request.path.rpartition("/")[2])
        time.sleep(0.02)
        return (404, {}) if host % 100 == 1 else (200, host)

    service.respond = respond
    process = started(*space.prepare(SCAN.replace("SERVICE", service.url), [{"hosts": [*range(HOSTS)]}]), "--rate", 300)
    wait_until(lambda: len(service.requests) > HOSTS / 3)
    return process


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_run_calls_no_finished_host_again(how, scan, space, service):
    scan.send_signal(how)
    errors = scan.communicate(timeout=30)[1]
    shown = space.shown()
    assert (scan.returncode, shown["status"]) == (130, "interrupted")
    assert f"fanfold runs resume {shown['id']}" in errors
    assert shown["succeeded"] >= HOSTS / 4
    assert sum(space.counts()) == HOSTS

    assert space.resume(cwd="/").returncode == 3
    assert space.results()[0]["all"]["result"] == [host for host in range(HOSTS) if host % 100 != 1]
    assert service.calls == {f"/hosts/{host}": 2 if host % 100 == 1 else 1 for host in range(HOSTS)}
    assert [(failure["item"], failure["attempts"]) for failure in space.failures()] == [
        (host, 2) for host in range(1, HOSTS, 100)
    ]


def test_a_scatter_that_passes_the_failure_limit_stops_at_once_and_says_why(space, service):
    service.respond = lambda _: (404, {})
    flow = SCAN.replace("SERVICE", service.url).replace("max_attempts: 2", "max_attempts: 1")
    done = space.run(flow, [{"hosts": [*range(HOSTS)]}], "--max-failures", 10)
    failed = len(service.requests)  # Calls that are open when the limit is passed may end.
    assert (done.returncode, space.counts()) == (1, (0, failed, 0, HOSTS - failed))
    assert 11 <= failed <= 11 + 64 and f"{failed} failed in step check" in done.stderr
    service.respond = lambda _: (200, "up")
    assert (space.resume().returncode, space.retry().returncode) == (3, 0)
    assert space.results()[0]["all"]["result"] == ["up"] * HOSTS


def test_a_second_process_is_refused(scan, space):
    scan.send_signal(signal.SIGSTOP)
    refused = space.resume()
    assert (refused.returncode, "running in another process" in refused.stderr) == (2, True)
    assert space.shown()["status"] == "running"
    assert "deleted 0" in fanfold("runs", "prune", "--all").stderr


@pytest.mark.parametrize("changed", ["input", "flow", "output"])
def test_a_change_is_refused_with_the_reason(changed, space):
    assert space.run(DOUBLE, [1, 0, 0, 2], "--max-failures", 1).returncode == 1
    with getattr(space, changed).open("a") as file:
        file.write("\n\n")
    refused = space.resume()
    assert refused.returncode == 2
    assert f"the {changed} {getattr(space, changed)} has changed" in refused.stderr


def test_a_run_that_aborted_can_go_on_with_a_mended_flow(space):
    assert space.run(DOUBLE, [0] * 100_000, "--max-failures", 10).returncode == 1
    failed = space.counts()[1]
    space.edit("12 / this", "this")
    assert space.resume("--flow", space.flow).returncode == 3
    assert space.counts() == (100_000 - failed, failed, 0, 0)
    assert (space.retry().returncode, len(space.results())) == (0, 100_000)


def test_variables_are_kept_and_state_is_rebuilt(space):
    flow = """
input: {file: {paths: ["${IN}"], scanner: {lines: {}}}}
pipeline:
  processors:
    - dedupe: {cache: seen, key: '${! this % 50000 }'}
    - mapping: root = if this == 30000 { throw("no") } else { this }
cache_resources: [{label: seen, memory: {}}]
output: {file: {path: "${OUT}", codec: lines}}
"""
    space.prepare(flow, range(100_000))
    given = {**os.environ, "IN": "in.jsonl", "OUT": "out.jsonl"}
    assert fanfold("run", "flow.yaml", "--max-failures", 0, env=given, cwd=space.folder).returncode == 1
    assert space.resume().returncode == 3
    assert space.results() == [n for n in range(50_000) if n != 30_000]
    assert space.counts() == (49_999, 1, 50_000, 0)


def test_piped_input_cannot_be_resumed(space):
    space.flow.write_text(DOUBLE)
    fanfold("run", space.flow, "-i", "-", "--max-failures", 0, stdin="0\n")
    assert "cannot be read again" in space.resume().stderr


def test_a_clean_run_keeps_only_a_private_summary(space, fanfold_home):
    space.flow.write_text(DOUBLE)
    assert fanfold("run", space.flow, "--data", "31337").returncode == 0
    (kept,) = (path for path in fanfold_home.rglob("*") if path.is_file() and path.name != "key")
    assert b"31337" not in kept.read_bytes()
    assert [stat.S_IMODE(path.stat().st_mode) for path in (fanfold_home, kept)] == [0o700, 0o600]


def test_prune_keeps_what_can_still_be_retried(space):
    space.run(DOUBLE, [0, 1])
    space.run(DOUBLE, [1])
    fanfold("runs", "prune")
    assert [run["status"] for run in json.loads(fanfold("runs", "list", "--json").stdout)] == ["finished_with_failures"]
    fanfold("runs", "prune", "--all")
    assert fanfold("runs", "show", "last").returncode == 2


def test_many_runs_share_the_journal(space, started):
    space.flow.write_text(DOUBLE)
    processes = [started("run", space.flow, "--data", n) for n in range(1, 7)]
    assert [process.wait(60) for process in processes] == [0] * 6
    assert len(list(library.runs.history())) == 6


def test_a_newer_or_damaged_journal_is_refused(space, fanfold_home):
    space.run(DOUBLE, [0, 1])
    (path,) = fanfold_home.rglob("*.db")
    connection = sqlite3.connect(path)
    connection.execute("PRAGMA user_version = 99")
    connection.close()
    assert "newer than this fanfold" in space.retry().stderr
    path.write_bytes(b"not a database" * 100)
    damaged = space.retry()
    assert (damaged.returncode, "is damaged" in damaged.stderr) == (1, True)


def test_a_full_disk_stops_the_run_and_loses_nothing(space):
    command = space.prepare(DOUBLE, [0] * 30_000)
    limited = ["bash", "-c", 'ulimit -f 1500; exec "$@"', "-", *COMMAND, *map(str, command)]
    stopped = subprocess.run(limited, capture_output=True, text=True)
    assert (stopped.returncode, "error: the journal" in stopped.stderr) == (1, True)
    assert space.resume().returncode == 3
    assert [failure["path"] for failure in space.failures()] == [[n] for n in range(30_000)]


def test_without_a_home_that_can_be_written_the_run_says_so_and_goes_on(space, monkeypatch):
    monkeypatch.delenv("FANFOLD_HOME")
    for name in ("HOME", "XDG_STATE_HOME"):
        monkeypatch.setenv(name, str(space.flow))
    done = space.run(DOUBLE, [4])
    assert (done.returncode, done.stderr.count("--no-journal"), space.results()) == (0, 1, [3])


def test_the_library_can_ask_for_a_journal(space):
    space.prepare(DOUBLE, [4, 0])
    summary = library.runs.start(space.flow, input=space.input, output=space.output)
    assert [failure.item for failure in library.runs.failures(summary.run)] == [0]
    space.edit("12 / this", "this")
    assert (library.runs.retry(summary.run).status, space.results()) == ("succeeded", [3, 0])


def test_a_server_under_steady_load_keeps_a_small_journal(space, started, fanfold_home):
    port = free_port()
    space.flow.write_text(f"input: {{http_server: {{address: '127.0.0.1:{port}'}}}}\noutput: {{drop: {{}}}}\n{DOUBLE}")
    server = started("run", space.flow, stderr=subprocess.DEVNULL)
    wait_for_port(port)
    statuses, end = Counter(), time.monotonic() + 2.5
    with closing(HTTPConnection("127.0.0.1", port)) as connection:
        while time.monotonic() < end:
            connection.request("POST", "/post", str(statuses.total() % 2))
            with connection.getresponse() as response:
                response.read()
                statuses[response.status] += 1
    server.terminate()
    assert (server.wait(30), statuses.keys()) == (0, {200, 422})
    assert (space.counts(), space.failures()) == ((0, statuses[422], statuses[200], 0), [])
    assert sum(path.stat().st_size for path in fanfold_home.rglob("*")) < 200_000

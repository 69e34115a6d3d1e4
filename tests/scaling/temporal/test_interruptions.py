"""Workers and clients come and go, and the run's result stays the same."""

import json
import signal
import threading
import time
from collections import defaultdict

import pytest
from support.cli import fanfold, json_lines, last_run, wait_until
from support.spread_flows import CALLING_PIPELINE, CALLING_TRACECAT, PIPELINE, answer_with_id, order
from support.temporal import temporal

SIZE = 600
RUN = ("run", "flow.yaml", "-i", "in.json", "-o", "out.jsonl")


@pytest.fixture
def prepare(service, tmp_path, monkeypatch):
    """The service answers the first 200 calls, and the rest once the event that this gives is set."""
    go_on = threading.Event()

    def respond(request):
        if len(service.requests) > 200:
            go_on.wait(60)
        return answer_with_id(request)

    def write(flow):
        (tmp_path / "flow.yaml").write_text(flow.replace("API", service.url))
        (tmp_path / "in.json").write_text(json.dumps(order(SIZE)))
        return go_on

    service.respond = respond
    monkeypatch.chdir(tmp_path)
    yield write
    go_on.set()


def keys_by_path(service):
    keys = defaultdict(set)
    for request in service.requests:
        keys[request.path].add(request.headers["Idempotency-Key"])
    return keys


def test_a_killed_workers_chunks_are_taken_over(queue, prepare, service, started, tmp_path):
    go_on, doomed = prepare(CALLING_TRACECAT), queue.start_worker()
    client = started(*RUN, *queue.options, "--concurrency", 16)
    wait_until(lambda: len(service.requests) > 200)
    queue.start_worker()
    wait_until(lambda: queue.log().count("working on") == 2)
    doomed.kill()
    go_on.set()

    assert client.wait(120) == 0, client.stderr.read()
    assert "taking over a chunk" in queue.log()
    assert service.calls["/begin/0"] == service.calls["/end/0"] == 1
    assert 0 < len(service.requests) - (SIZE + 2) <= 16  # Only the calls that were open.
    keys = keys_by_path(service)
    assert len(keys) == len(set.union(*keys.values())) == SIZE + 2
    assert (tmp_path / "out.jsonl").read_text() == fanfold("run", "flow.yaml", "-i", "in.json").stdout


def test_a_stopped_worker_repeats_no_call(queue, prepare, service, started, tmp_path):
    go_on, leaving = prepare(CALLING_PIPELINE), queue.start_worker()
    client = started(*RUN, *queue.options)
    wait_until(lambda: len(service.requests) > 200)
    leaving.send_signal(signal.SIGTERM)
    go_on.set()
    assert leaving.wait(60) == 0
    queue.start_worker()

    assert client.wait(120) == 0, client.stderr.read()
    assert len(service.requests) == SIZE
    assert json_lines((tmp_path / "out.jsonl").read_text()) == [{"id": index} for index in range(SIZE)]
    assert "Traceback" not in queue.log()


def test_the_run_goes_on_without_its_client(cluster, prepare, service, started, tmp_path):
    go_on = prepare(CALLING_PIPELINE)
    client = started(*RUN, *cluster, "--concurrency", 16)
    wait_until(lambda: len(service.requests) > 200 and (tmp_path / "out.jsonl").stat().st_size)
    client.kill()
    client.wait()
    run = last_run()
    assert (run["status"], run["succeeded"] + run["pending"]) == ("running", SIZE)
    assert "deleted 0 runs" in fanfold("runs", "prune", "--all").stderr

    (tmp_path / "in.json").unlink()
    go_on.set()
    wait_until(lambda: last_run()["status"] != "running")
    assert (last_run()["succeeded"], len(service.requests)) == (SIZE, SIZE)
    assert fanfold("runs", "resume", "last").returncode == 0
    assert json_lines((tmp_path / "out.jsonl").read_text()) == [{"id": index} for index in range(SIZE)]
    assert (last_run()["status"], last_run()["succeeded"], len(service.requests)) == ("succeeded", SIZE, SIZE)


def test_a_cancelled_run_is_resumed(cluster, prepare, service, started, tmp_path):
    go_on = prepare(CALLING_TRACECAT)
    client = started(*RUN, *cluster, "--concurrency", 16)
    wait_until(lambda: len(service.requests) > 200)
    client.send_signal(signal.SIGINT)
    assert client.wait(60) == 130
    cancel = client.stderr.read().partition("to stop them: temporal ")[2].splitlines()[0]
    assert temporal(cluster[1], *cancel.split()).returncode == 0
    assert "canceled" in wait_until(lambda: last_run()["reason"])
    time.sleep(4)  # Workers hear of it with their next heartbeat, and then give up their open calls.
    go_on.set()

    assert fanfold("runs", "resume", "last").returncode == 0
    assert json.loads((tmp_path / "out.jsonl").read_text()) == list(range(SIZE))
    assert len(service.requests) <= SIZE + 2 + 16
    assert all(len(keys) == 1 for keys in keys_by_path(service).values())


def test_too_many_failures_stop_the_workers_resumably(cluster, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "flow.yaml").write_text(PIPELINE)
    (tmp_path / "in.json").write_text(json.dumps(order(5000, bad=range(100, 130))))
    done = fanfold(*RUN, *cluster, "--max-failures", 20)
    assert done.returncode == 1
    assert "more than 20 items failed" in done.stderr
    assert last_run()["pending"] > 0

    assert fanfold("runs", "resume", "last").returncode == 3
    assert (tmp_path / "out.jsonl").read_text() == fanfold("run", "flow.yaml", "-i", "in.json").stdout
    there, here = json.loads(fanfold("runs", "list", "--json").stdout)[::-1]
    assert all(there[count] == here[count] for count in ("succeeded", "failed", "dropped", "pending"))

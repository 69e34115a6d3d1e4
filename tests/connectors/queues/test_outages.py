"""How an outage ends for each kind of run. The code is shared, so one kind of server stands for all."""

import json
import signal
from http.client import HTTPConnection

import pytest
from support.cli import free_port, wait_until
from support.queues import RedisList, RedisServer

from fanfold import runs
from fanfold.base import limits
from fanfold.connectors.queues import outbox, sink

pytestmark = pytest.mark.xdist_group("queues")


@pytest.fixture
def queue(new_queue):
    new_queue("redis_list")  # This skips the test where there is no Redis.
    with RedisServer.running() as server:
        yield RedisList(server)


def values(queue):
    return [json.loads(body) for body in queue.read()]


def helix(queue):
    target = {"target": f"redis_list://{queue.name}?url={queue.server.url()}"}
    return {"workflows": [{"id": "w", "trigger": "file://in.jsonl", "steps": [target]}]}


@pytest.mark.parametrize("dialect", ["pipeline", "helix"])
def test_a_run_waits_for_a_server_that_starts_late(flows, queue, monkeypatch, dialect):
    monkeypatch.setattr(outbox, "_FIRST_SECONDS", 300)
    queue.server.stop()
    flow = helix(queue) if dialect == "helix" else {"output": queue.output()}
    with flows.running(flow, range(1500), ready=False) as job:
        wait_until(lambda: job.session.awaited_services)
        queue.server.start()
        wait_until(lambda: job.summary)
    assert (job.summary.status, values(queue)) == ("succeeded", list(range(1500)))


@pytest.mark.parametrize("count", [3, 200], ids=["a few items, soon", "many, after the longest outage"])
def test_a_finite_run_stops_with_its_items_pending_and_can_be_resumed(flows, queue, monkeypatch, count):
    monkeypatch.setattr(limits, "LONGEST_OUTAGE_SECONDS", 0.2 if count > 3 else 300)
    monkeypatch.setattr(outbox, "_FIRST_SECONDS", 0.2)
    with queue.server.stopped():
        summary = flows.run({"output": queue.output()}, range(count))
    assert (summary.status, flows.counts()) == ("failed", (0, 0, count))
    assert f"cannot publish to Redis at 127.0.0.1:{queue.server.port}" in str(summary.reason)
    runs.resume("last")
    assert (flows.counts(), values(queue)) == ((count, 0, 0), list(range(count)))


def test_without_the_breaker_the_items_fail_and_can_be_retried(flows, queue):
    with queue.server.stopped():
        flows.run({"output": queue.output()}, range(60), breaker=False)
    assert flows.counts() == (0, 60, 0)
    runs.retry("last")
    assert (flows.counts(), values(queue)) == ((60, 0, 0), list(range(60)))


def test_a_server_answers_503_and_what_it_refused_is_not_published_later(flows, queue):
    port = free_port()

    def post(value):
        connection = HTTPConnection("127.0.0.1", port, timeout=60)
        connection.request("POST", "/in", json.dumps(value))
        with connection.getresponse() as reply:
            return reply.status

    flow = {"input": {"http_server": {"address": f"127.0.0.1:{port}", "path": "/in", "timeout": "60s"}}}
    with flows.running(flow | {"output": queue.output()}) as job:
        with queue.server.stopped():
            wait_until(lambda: not job.ready)
            assert post(1) == 503
        wait_until(lambda: job.ready)
        assert post(2) == 200
    assert values(queue) == [2]


def test_a_helix_consumer_is_not_ready_without_its_target(flows, queue, new_queue):
    source, flow = new_queue("redis_list"), helix(queue)
    flow["workflows"][0]["trigger"] = f"redis_list://{source.name}?url={source.server.url()}"
    queue.server.stop()
    with flows.running(flow, ready=False) as job:
        wait_until(lambda: job.why_not_ready() == f"waiting for Redis at 127.0.0.1:{queue.server.port}")
        queue.server.start()
        wait_until(lambda: job.ready)


def test_a_connection_that_was_closed_while_idle_costs_no_item(flows, queue, new_queue):
    source = new_queue("redis_list")
    with flows.running({"input": source.input(), "output": {"fallback": [queue.output(), {"drop": {}}]}}):
        queue.server.call("CLIENT", "KILL", "TYPE", "normal")
        source.put([b"1"])
        assert wait_until(queue.read) == [b"1"]


@pytest.mark.parametrize("trouble", ["full", "frozen"])
def test_a_server_that_is_there_but_takes_nothing_is_an_outage(flows, queue, new_queue, monkeypatch, trouble):
    monkeypatch.setattr(sink, "ANSWER_SECONDS", 0.3)
    source = new_queue("redis_list")
    switches = {
        "full": lambda is_on: queue.server.call("CONFIG", "SET", "maxmemory", int(is_on)),
        "frozen": lambda is_on: queue.server.signal(signal.SIGSTOP if is_on else signal.SIGCONT),
    }
    with flows.running({"input": source.input(), "output": queue.output()}) as job:
        switches[trouble](True)
        source.put([b"1", b"2", b"3"])
        wait_until(lambda: job.session.awaited_services)
        switches[trouble](False)
        wait_until(lambda: job.ready and job.tally.counts.succeeded == 3)
    assert (set(values(queue)), flows.counts()) == ({1, 2, 3}, (3, 0, 0))

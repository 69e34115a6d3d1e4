"""A broker that is down or hangs fails no record that can wait, and a run is not ready without it."""

import json
from itertools import count

import pytest
from support.cli import free_port, wait_for_port, wait_until
from support.client import ask

from fanfold.base import limits
from fanfold.connectors.kafka import monitor, producer

KAFKA = "kafka: {addresses: [BROKERS], topic: out, key: same, timeout: 200ms}"
COUNTER = "input: {generate: {interval: 2ms, mapping: root = counter()}}\n"
HELIX = """
workflows:
  - id: send
    trigger: TRIGGER
    steps:
      - set-header: {name: HelixKafkaKey, constant: same}
      - set-body: {starlang: 'property("HelixTimerCounter")'}
      - target: kafka://out?brokers=BROKERS&timeout=200ms
"""
PRODUCERS = {
    "plain": COUNTER + "output: {" + KAFKA + "}",
    "leader-alone": COUNTER + "output: {" + KAFKA.replace("key:", "ack_replicas: false, key:") + "}",
    "max-retries": COUNTER + "output: {" + KAFKA.replace("key:", "max_retries: 2, key:") + "}",
    "retry": COUNTER + "output: {retry: {output: {" + KAFKA + "}}}",
    "helix": HELIX.replace("TRIGGER", "timer://t?period=2ms"),
}
SERVERS = {
    "pipeline": "input: {http_server: {path: /in}}\noutput: {" + KAFKA + "}",
    "helix": HELIX.replace("TRIGGER", "http://localhost:1/in"),
    "tracecat": """
title: Send
triggers: [{type: webhook, args: {path: /in}}]
actions: [{ref: send, action: fanfold.kafka, args: {addresses: [BROKERS], topic: out, body: 1, timeout: 200ms}}]
""",
}


@pytest.fixture(autouse=True)
def quick_silence(monkeypatch):
    monkeypatch.setattr(monitor, "_SILENT_SECONDS", 1)


def succeeded(job):
    return job.tally.counts.succeeded


@pytest.mark.parametrize("flow", PRODUCERS.values(), ids=PRODUCERS)
def test_order_for_a_key_survives_a_broker_that_hangs(broker, kafka, start, flow):
    job = start(flow)
    wait_until(lambda: succeeded(job))
    broker.answering.clear()
    wait_until(lambda: job.session.awaited_services and not job.connections()[0].is_up)
    before = succeeded(job)
    broker.answering.set()
    wait_until(lambda: succeeded(job) > before + 100 and job.ready)
    job.stop()
    assert job.result().counts.failed == 0
    values = [int(record.value()) for record in kafka.records("out")]
    assert list(dict.fromkeys(values)) == list(range(1, values[-1] + 1))


def test_a_finite_run_waits_for_a_broker_that_comes_late(kafka, start, monkeypatch):
    monkeypatch.setattr(producer, "FIRST_CONNECTION_SECONDS", 0)
    kafka.go_down()
    job = start("output: {" + KAFKA + "}", list(range(60)))
    wait_until(lambda: job.session.awaited_services)
    kafka.come_up()
    assert job.result().counts.succeeded == 60
    assert [int(record.value()) for record in kafka.records("out")] == list(range(60))


@pytest.mark.parametrize(
    ("records", "limit"), [(3, (producer, "FIRST_CONNECTION_SECONDS")), (60, (limits, "LONGEST_OUTAGE_SECONDS"))]
)
def test_a_finite_run_stops_in_the_end_with_its_items_pending(broker, start, monkeypatch, records, limit):
    monkeypatch.setattr(*limit, 0)
    broker.answering.clear()
    summary = start("output: {" + KAFKA + "}", list(range(records))).result()
    assert (summary.status, summary.counts.failed, summary.counts.pending) == ("failed", 0, records)
    assert "has been unavailable" in str(summary.reason)


def test_without_the_breaker_records_fail(broker, start):
    broker.answering.clear()
    assert start("output: {" + KAFKA + "}", [1, 2], breaker=False).result().counts.failed == 2


def test_a_fallback_takes_over(broker, start, tmp_path):
    broker.answering.clear()
    job = start("output: {fallback: [" + KAFKA + ", file: {path: spare.jsonl}]}", list(range(1, 200)))
    assert job.result().counts.succeeded == 199
    assert (tmp_path / "spare.jsonl").read_text().split() == list(map(str, range(1, 200)))


@pytest.mark.parametrize("flow", SERVERS.values(), ids=SERVERS)
def test_a_server_is_ready_and_takes_requests_only_while_it_has_its_broker(broker, start, flow):
    def status(path, method):
        return ask(port, path, json.dumps({"n": next(numbers)}) if method == "POST" else None, method=method).status

    broker.answering.clear()
    port, numbers = free_port(), count()
    start(flow, listen=str(port))
    wait_for_port(port)
    reply = ask(port, "/ready", method="GET")
    assert reply.status == 503 and f"waiting for Kafka at {broker.brokers}".encode() in reply.body
    wait_until(lambda: status("/in", "POST") == 503)
    broker.answering.set()
    wait_until(lambda: status("/ready", "GET") == 200)
    wait_until(lambda: status("/in", "POST") < 300)


@pytest.mark.parametrize("outage", ["hangs", "is down"])
def test_a_consumer_is_not_ready_in_an_outage_and_goes_on_after_it(broker, kafka, start, outage):
    kafka.create_topic("in")
    job = start("input: {kafka: {addresses: [BROKERS], topics: [in], consumer_group: g}}\noutput: {drop: {}}")
    wait_until(lambda: job.ready)
    broker.answering.clear() if outage == "hangs" else kafka.go_down()
    wait_until(lambda: not job.ready)
    broker.answering.set() if outage == "hangs" else kafka.come_up()
    wait_until(lambda: job.ready, 90)
    kafka.produce("in", [b"1"])
    wait_until(lambda: job.tally.counts.dropped, 90)
    (status,) = job.connections()
    assert status.times_up >= 2 and status.times_lost >= 1

"""A record that the broker refuses fails alone, blocks nothing and disturbs no order."""

import json

import pytest
from confluent_kafka import KafkaError
from support.cli import wait_until
from support.kafka import INIT_PRODUCER_ID, PRODUCE

from fanfold.connectors.kafka import sender

FLOWS = {
    "kafka": "output: {kafka: {addresses: [BROKERS], topic: '${! this.to }', key: same}}",
    "leader-alone": "output: {kafka: {addresses: [BROKERS], topic: '${! this.to }', key: same, ack_replicas: false}}",
    "helix": """
workflows:
  - id: send
    steps:
      - set-header: {name: HelixKafkaKey, constant: same}
      - set-property: {name: to, starlang: body().to}
      - target: kafka://{to}?brokers=BROKERS
""",
    "tracecat": """
title: Send
actions:
  - ref: send
    action: fanfold.redpanda
    args: {seed_brokers: [BROKERS], topic: "${{ TRIGGER.to }}", key: same, body: "${{ TRIGGER }}"}
""",
}
FIXED = "output: {redpanda: {seed_brokers: [BROKERS], topic: out}}"
every_flow = pytest.mark.parametrize("flow", FLOWS.values(), ids=FLOWS)


@pytest.fixture(autouse=True)
def quick_creation(monkeypatch):
    monkeypatch.setattr(sender, "_CREATION_SECONDS", 1)


def records(count, **odd):
    """Each keyword is a field that the records with the given numbers have."""
    return [{"n": n, "to": "out"} | {k: value for k, (value, at) in odd.items() if n in at} for n in range(count)]


def numbers(kafka, topic="out"):
    return [json.loads(record.value())["n"] for record in kafka.records(topic)]


def counts(job):
    found = job.result().counts
    return found.succeeded, found.failed, found.pending


@every_flow
def test_only_the_culprits_of_a_refused_batch_fail_and_the_rest_keep_their_order(broker, kafka, start, flow):
    broker.refusal_of_batch = lambda _, batch: KafkaError.INVALID_RECORD if b"keyless" in batch else 0
    job = start(flow, records(1000, note=("keyless", (3, 500)), pad=("x" * 1500, range(1000))))
    assert counts(job) == (998, 2, 0)
    assert numbers(kafka) == [n for n in range(1000) if n not in (3, 500)]
    assert "refused a record for out" in str(job.summary.causes[0].samples[0])


@pytest.mark.parametrize("oversized", [(), (7,)], ids=["none", "one"])
def test_batches_shrink_to_the_limit_of_the_topic(broker, kafka, start, oversized):
    broker.refusal_of_batch = lambda _, batch: KafkaError.MSG_SIZE_TOO_LARGE if len(batch) > 20_000 else 0
    job = start(FLOWS["kafka"], records(3000, pad=("x" * 900, range(3000)), more=("x" * 30_000, oversized)))
    assert counts(job) == (3000 - len(oversized), len(oversized), 0)
    assert numbers(kafka) == [n for n in range(3000) if n not in oversized]


@every_flow
@pytest.mark.parametrize(
    "code", [KafkaError.UNKNOWN_TOPIC_OR_PART, KafkaError.TOPIC_AUTHORIZATION_FAILED], ids=["missing", "denied"]
)
def test_records_for_a_topic_that_is_missing_or_denied_fail_alone(kafka, start, flow, code):
    kafka.describe_with_error("other", code)
    job = start(flow, records(200, to=("other", range(0, 200, 2))))
    assert (counts(job), numbers(kafka)) == ((100, 100, 0), list(range(1, 200, 2)))


def test_a_topic_that_may_be_described_but_not_written_costs_only_its_records(broker, kafka, start):
    broker.refusal_of_batch = lambda topic, _: KafkaError.TOPIC_AUTHORIZATION_FAILED if topic == "other" else 0
    job = start(FLOWS["kafka"], records(200, to=("other", range(0, 200, 2))))
    assert (counts(job), numbers(kafka)) == ((100, 100, 0), list(range(1, 200, 2)))


def test_a_missing_topic_that_the_data_names_never_stops_a_consumer_and_can_be_created_later(kafka, start):
    kafka.describe_with_error("other", KafkaError.UNKNOWN_TOPIC_OR_PART)
    given = [json.dumps(record).encode() for record in records(101, to=("other", range(100)))]
    kafka.produce("in", given, partition=0)
    start("input: {kafka: {addresses: [BROKERS], topics: [in], consumer_group: g}}\n" + FLOWS["kafka"])
    wait_until(lambda: kafka.committed("g", "in")[0] == 101, 90)
    kafka.describe_with_error("other", 0)
    kafka.produce("in", given[:1], partition=0)
    assert (len(kafka.wait_for("other", 1, 90)), numbers(kafka)) == (1, [100])


def test_a_topic_that_the_broker_is_still_creating_fails_nothing(kafka, start, monkeypatch):
    monkeypatch.setattr(sender, "_CREATION_SECONDS", 60)
    kafka.describe_with_error("out", KafkaError.UNKNOWN_TOPIC_OR_PART)
    job = start(FIXED, records(3))
    wait_until(lambda: job.ready)
    kafka.describe_with_error("out", 0)
    assert counts(job) == (3, 0, 0)


@pytest.mark.parametrize(
    "code", [KafkaError.UNKNOWN_TOPIC_OR_PART, KafkaError.TOPIC_AUTHORIZATION_FAILED], ids=["missing", "denied"]
)
def test_a_consumer_whose_every_record_is_refused_stops_and_commits_none(kafka, start, code):
    kafka.describe_with_error("out", code)
    kafka.produce("in", [b"1"] * 300, partition=0)
    summary = start("input: {kafka: {addresses: [BROKERS], topics: [in], consumer_group: g}}\n" + FIXED).result()
    assert (summary.status, summary.counts.failed, kafka.committed("g", "in")[0]) == ("failed", 0, 0)
    assert "refused a record for out" in str(summary.reason)


def test_a_producer_that_may_not_write_at_all_stops_the_run(kafka, start):
    kafka.refuse_next(INIT_PRODUCER_ID, *[KafkaError.CLUSTER_AUTHORIZATION_FAILED] * 100)
    job = start(FIXED, records(3))
    assert counts(job) == (0, 0, 3) and "Cluster authorization failed" in str(job.summary.reason)


@pytest.mark.parametrize("name", ["UNKNOWN", "NOT_ENOUGH_REPLICAS", "OUT_OF_ORDER_SEQUENCE_NUMBER"])
def test_an_error_that_passes_costs_no_record(kafka, start, name):
    kafka.refuse_next(PRODUCE, getattr(KafkaError, name))
    job = start(FLOWS["kafka"], records(100))
    assert (counts(job), numbers(kafka)) == ((100, 0, 0), list(range(100)))


def test_a_name_that_no_topic_can_have_fails_its_record(kafka, start):
    job = start(FLOWS["kafka"], records(3, to=("a b", [1])))
    assert (counts(job), numbers(kafka)) == ((2, 1, 0), [0, 2])

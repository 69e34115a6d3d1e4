"""A consumer reads what it is asked to, or says why it does not."""

import json
import threading

import pytest
from confluent_kafka import KafkaError
from support.cli import wait_until
from support.kafka import JOIN_GROUP

import fanfold
from fanfold.connectors.kafka import fetcher

BROKERS = {"kafka": "addresses", "kafka_franz": "seed_brokers", "redpanda": "seed_brokers"}
TO_FILE = {"file": {"path": "out.jsonl"}}
HELIX = "workflows: [{id: g, trigger: 'kafka://in?brokers=BROKERS', steps: [target: 'file://out.jsonl']}]"


def flow(kind="kafka_franz", *processors, output=TO_FILE, **fields):
    source = {BROKERS[kind]: ["BROKERS"], "topics": ["in"], "consumer_group": "g", "commit_period": "100ms"} | fields
    return json.dumps({"input": {kind: source}, "pipeline": {"processors": processors}, "output": output})


@pytest.fixture
def written(tmp_path):
    def written(count):
        """The output's values, once it has that many."""

        def lines():
            return path.read_text().split("\n")[:-1] if path.exists() else []

        wait_until(lambda: len(lines()) >= count, 90)
        return [json.loads(line) for line in lines()]

    path = tmp_path / "out.jsonl"
    return written


@pytest.mark.parametrize(
    ("kind", "assignor"), [("kafka", b"cooperative-sticky"), ("kafka_franz", b"range"), ("redpanda", b"roundrobin")]
)
def test_it_joins_a_group_whose_members_rebalance_in_the_other_way(broker, kafka, start, written, kind, assignor):
    broker.assignor = assignor
    kafka.produce("in", [b"1"])
    start(flow(kind))
    assert written(1) == [1]


def test_it_fails_if_it_shares_no_assignor_with_the_group(broker, kafka, start):
    broker.assignor = b"sticky"
    kafka.create_topic("in")
    assert "Inconsistent group protocol" in str(start(flow()).result().reason)


def test_a_session_timeout_that_the_broker_refuses_ends_it(kafka, start):
    kafka.create_topic("in")
    summary = start(flow("kafka", group={"session_timeout": "5s"})).result()
    assert summary.status == "failed" and "`session_timeout`" in str(summary.reason)


@pytest.mark.parametrize("name", ["GROUP_AUTHORIZATION_FAILED", "GROUP_MAX_SIZE_REACHED", "FENCED_INSTANCE_ID"])
def test_a_group_that_refuses_it_ends_it(kafka, start, name):
    kafka.create_topic("in")
    kafka.refuse_next(JOIN_GROUP, getattr(KafkaError, name))
    assert "the Kafka consumer cannot go on" in str(start(flow()).result().reason)


def test_a_topic_that_is_denied_ends_it(kafka, start):
    kafka.describe_with_error("in", KafkaError.TOPIC_AUTHORIZATION_FAILED)
    assert "Topic authorization failed" in str(start(flow()).result().reason)


def test_a_topic_that_is_missing_is_named_and_then_read_whole(kafka, start, written, logged, monkeypatch):
    monkeypatch.setattr(fetcher, "LISTING_SECONDS", 1)
    kafka.describe_with_error("in", KafkaError.UNKNOWN_TOPIC_OR_PART)
    job = start(HELIX)
    wait_until(lambda: any("not available: in" in text for text in logged))
    assert not job.ready
    kafka.describe_with_error("in", 0)
    kafka.produce("in", [b"1"])
    assert written(1) == [1]


@pytest.mark.parametrize(
    "fields",
    [
        {"topics": [r"^orders-\d{1,3}$"], "regexp_topics": True},
        {"topics": [r"(?i)RDERS-\d+\z"], "regexp_topics": True},
        {"topics": [], "regexp_topics_include": ["orders"], "regexp_topics_exclude": [r"-\D"]},
    ],
    ids=["counted", "unanchored", "excluded"],
)
def test_patterns_are_those_of_go_and_find_topics_that_come_later(kafka, start, written, monkeypatch, fields):
    monkeypatch.setattr(fetcher, "LISTING_SECONDS", 1)
    kafka.produce("orders-12", [b"12"])
    kafka.produce("orders-d", [b"0"])
    start(flow("redpanda", session_timeout="6s", **fields))
    assert written(1) == [12]
    if "regexp_topics_include" in fields:  # Once is enough, since the mock takes seconds to rebalance.
        kafka.produce("orders-7", [b"7"])
        wait_until(lambda: set(written(2)) == {12, 7}, 90)


def test_a_pattern_that_matches_nothing_is_named_and_what_matches_later_is_read_whole(kafka, start, written, logged):
    job = start(flow(topics=["^orders"], start_from_oldest=False))
    wait_until(lambda: any("no topic matches ^orders" in text for text in logged))
    assert not job.ready
    kafka.produce("orders", [b"1"])
    assert written(1) == [1]


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"topics": ["orders-("], "regexp_topics": True}, "not a valid RE2"),
        ({"topics": [r"orders-\d+"]}, "regexp_topics"),
        ({"topics": ["orders:0"]}, "particular partitions"),
    ],
)
def test_a_topic_that_cannot_work_is_refused_at_load(fields, message):
    with pytest.raises(fanfold.FlowError, match=message):
        fanfold.loads(flow(**fields))


def test_what_is_left_after_an_expired_offset_is_read_and_the_gap_is_named(kafka, start, written, logged):
    kafka.produce("in", [b"0"], partition=0)
    kafka.commit("g", "in", dict.fromkeys(range(4), 0) | {0: 1})
    for number in range(1, 9):  # The mock keeps 5 MiB of a partition.
        kafka.produce("in", [b"%d" % number + b" " * 900_000], partition=0)
    left = [int(record.value()) for record in kafka.records("in")]
    start(HELIX)
    assert left[0] > 1 and written(len(left)) == left
    wait_until(lambda: any("offset reset" in text for text in logged))


def test_a_partition_that_is_newer_than_the_group_is_read_whole(kafka, start, written):
    kafka.produce("in", [b"1"], partition=0)
    kafka.commit("g", "in", {0: 1, 1: 0, 2: 0})
    kafka.produce("in", [b"2", b"3"], partition=3)
    start(HELIX)
    assert written(2) == [2, 3]


def test_a_new_group_that_starts_from_the_latest_says_what_it_passes_over(kafka, start, written, logged):
    kafka.produce("in", [b"1", b"2"], partition=0)
    job = start(flow("redpanda", start_offset="latest"))
    wait_until(lambda: job.ready)
    kafka.produce("in", [b"3"], partition=0)
    assert written(1) == [3] and any("does not read the 2 records" in text for text in logged)


COUNT = [{"archive": {"format": "json_array"}}, {"mapping": "root = this.length()"}]
GATHERED = {"broker": {"outputs": [TO_FILE], "batching": {"count": 1500, "processors": COUNT}}}
LARGE_BATCHES = {
    "count": flow("kafka", *COUNT, batching={"count": 1500}),
    "bytes": flow("kafka_franz", *COUNT, batching={"byte_size": 1500}, checkpoint_limit=100),
    "unordered": flow("redpanda", *COUNT, unordered_processing={"enabled": True, "batching": {"count": 1500}}),
    "output": flow("kafka", output=GATHERED),
}


@pytest.mark.parametrize("source", LARGE_BATCHES.values(), ids=LARGE_BATCHES)
def test_a_batch_above_the_checkpoint_limit_fills_and_is_committed(kafka, start, written, source):
    kafka.produce("in", [b"1"] * 3000, partition=0)
    start(source)
    assert written(2) == [1500, 1500]
    wait_until(lambda: kafka.committed("g", "in")[0] == 3000)


@pytest.mark.parametrize("dialect", ["pipeline", "helix"])
def test_records_that_a_service_refuses_for_an_expired_token_stay_in_the_topic(kafka, service, start, dialect):
    service.respond = lambda _: (401, {})
    kafka.produce("in", [b"1"] * 200, partition=0)
    kafka.commit("g", "in", {0: 0})
    calls = flow(output={"http_client": {"url": service.url, "retries": 0}})
    summary = start(calls if dialect == "pipeline" else HELIX.replace("file://out.jsonl", service.url)).result()
    assert (summary.status, kafka.committed("g", "in")[0]) == ("failed", 0)


def test_lag_follows_the_topic_while_the_flow_is_stuck(kafka, service, start):
    def lag():
        return job.connections()[0].lag.get(("in", "2"))

    go = threading.Event()
    service.respond = lambda _: (200 if go.wait(90) else 500, {})
    kafka.produce("in", [b"1"] * 10, partition=2)
    job = start(flow(output={"http_client": {"url": service.url, "timeout": "90s"}}, checkpoint_limit=2))
    wait_until(lambda: lag() == 10)
    kafka.produce("in", [b"1"] * 5, partition=2)
    wait_until(lambda: lag() == 15)
    go.set()
    wait_until(lambda: lag() == 0)


def test_redpanda_passes_on_the_time_of_a_record(kafka, start):
    kafka.produce("in", [b"1", b"2"], partition=0, timestamp=1_700_000_000_123)
    output = {"seed_brokers": ["BROKERS"], "topic": "out", "key": "k", "timestamp_ms": "${! @kafka_timestamp_ms }"}
    start(flow("redpanda", {"mapping": "root = @kafka_lag"}, output={"redpanda": output}))
    found = [(record.value(), record.timestamp()[1]) for record in kafka.wait_for("out", 2)]
    assert found == [(b"1", 1_700_000_000_123), (b"0", 1_700_000_000_123)]


def test_records_that_come_again_enter_an_open_group_once(kafka, start, written, monkeypatch):
    text = json.loads(flow("kafka", {"archive": {"format": "json_array"}}))
    text = json.dumps(text | {"buffer": {"group": {"key": "all", "size": "3"}}})
    kafka.produce("in", [b"1", b"1"], partition=0)
    with monkeypatch.context() as uncommitted:
        uncommitted.setattr(fetcher.Fetcher, "acknowledge", lambda *_: None)
        first = start(text)
        wait_until(lambda: fanfold.runs.show("last").pending == 2)
        first.stop()
        first.result()
    kafka.produce("in", [b"2"], partition=0)
    start(text)
    assert written(1) == [[1, 1, 2]]

import asyncio
import os
import subprocess
import sys
import threading
import time

import confluent_kafka
import pytest
from confluent_kafka import KafkaError
from support.cli import wait_until
from support.kafka import PARTITIONS
from support.network import line, running, tls_in_front_of
from support.plans import flow_of

from fanfold import RunError
from fanfold.base.errors import UsageError
from fanfold.connectors.files import ValuesSource, file_sink
from fanfold.connectors.kafka import (
    KafkaCluster,
    KafkaMessage,
    KafkaSend,
    KafkaSink,
    KafkaSource,
    ProducerOptions,
    Sasl,
    Subscription,
    produce,
)
from fanfold.connectors.kafka.connection import cluster_settings
from fanfold.connectors.tls import Pem, Tls
from fanfold.formats.json import BodyFormat, parse_json
from fanfold.plan.build import call
from fanfold.plan.nodes import BODY, Const, Effect, Set, Slot
from fanfold.runtime.recorder import Recorder
from fanfold.runtime.retries import is_transient


def write(kafka, messages, **options):
    sink = KafkaSink(
        "out", ProducerOptions(cluster=KafkaCluster(kafka.brokers), **options), lambda item: messages[item.body]
    )
    with running(line(ValuesSource(range(len(messages))), sink=sink)) as job:
        return wait_until(lambda: job.summary)


def send_one(cluster, **options):
    request = KafkaSend(ProducerOptions(cluster=cluster, **options), KafkaMessage("out", b"1"))
    with flow_of(Effect(None, produce, Const(request), "send")) as flow:
        flow.run(None)


def sarama_partition(key):
    hashed = 0x811C9DC5
    for byte in key:
        hashed = (hashed ^ byte) * 0x01000193 % 2**32
    return abs(hashed - 2**32 if hashed >= 2**31 else hashed) % PARTITIONS


@pytest.mark.parametrize("all_replicas", [True, False])
def test_records_keep_their_keys_headers_and_order(kafka, all_replicas):
    messages = [KafkaMessage("out", b"%d" % n, b"key-%d" % (n % 20), {"n": str(n)}) for n in range(2000)]
    summary = write(kafka, messages, partitioner="fnv1a_hash", compression="zstd", all_replicas=all_replicas)
    assert summary.counts.succeeded == 2000
    expected = sorted(messages, key=lambda message: sarama_partition(message.key))
    assert [(found.partition(), found.key(), found.value(), found.headers()) for found in kafka.records("out")] == [
        (sarama_partition(message.key), message.key, message.value, [("n", message.value)]) for message in expected
    ]


def test_round_robin_and_a_given_partition(kafka):
    write(kafka, [KafkaMessage("out", b"x")] * 8 + [KafkaMessage("out", b"x", partition=3)], partitioner="round_robin")
    assert [found.partition() for found in kafka.records("out")] == [0, 0, 1, 1, 2, 2, 3, 3, 3]


def test_a_record_that_is_too_large_fails_alone(kafka):
    summary = write(kafka, [KafkaMessage("out", value) for value in (b"a", bytes(5000), b"c")], max_message_bytes=2000)
    assert (summary.counts.succeeded, summary.counts.failed) == (2, 1)
    error = summary.causes[0].samples[0]
    assert "too large" in str(error) and not is_transient(error)


def test_a_send_fails_with_the_brokers_reason(kafka):
    kafka.refuse_next_produce(KafkaError.TOPIC_AUTHORIZATION_FAILED)
    with pytest.raises(RunError, match="authorization failed"):
        send_one(KafkaCluster(kafka.brokers))
    kafka.go_down()
    with pytest.raises(
        RunError, match=r"Kafka at 127.0.0.1:\d+ (is unavailable|did not confirm a record within 0.5 s)"
    ):
        send_one(KafkaCluster(kafka.brokers), timeout=0.5)


def test_tls_is_verified_and_a_client_certificate_presented(kafka, certificates):
    own = {"certificate": Pem(file=certificates.leaf), "key": Pem(file=certificates.key)}
    with tls_in_front_of(kafka.port, certificates, demands_certificate=True) as port:
        kafka.advertise(port)
        with pytest.raises(RunError, match="certificate verify failed"):
            send_one(KafkaCluster(f"127.0.0.1:{port}", tls=Tls(**own)))
        send_one(KafkaCluster(f"127.0.0.1:{port}", tls=Tls(roots=Pem(file=certificates.authority), **own)))
    kafka.advertise(kafka.port)
    assert len(kafka.records("out")) == 1


@pytest.mark.parametrize("mechanism", ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER"])
def test_sasl_settings_are_those_that_the_library_takes(kafka, mechanism):
    settings = cluster_settings(KafkaCluster(kafka.brokers, tls=Tls(), sasl=Sasl(mechanism, "me", "kafka-password")))
    assert (settings["security.protocol"], settings["sasl.mechanism"]) == ("sasl_ssl", mechanism)
    confluent_kafka.Producer(settings).close()


def test_a_broker_without_sasl_gets_no_record(kafka):
    with pytest.raises(RunError, match="SASL"):
        send_one(KafkaCluster(kafka.brokers, sasl=Sasl("PLAIN", "me", "kafka-password")))
    assert kafka.records("out") == []


def source(kafka, read=lambda record: (parse_json(record.value), {}), **fields):
    fields = {"group": "g", "commit_period": 0.05, "session_timeout": 6} | fields
    return KafkaSource(Subscription(cluster=KafkaCluster(kafka.brokers), topics=("in",), **fields), read)


def note(seen):
    return Set(None, call(seen.append, Slot(BODY)))


def numbers(count):
    return [b"%d" % number for number in range(count)]


def test_a_consumer_reads_keys_headers_and_tombstones_and_commits_when_it_stops(kafka):
    kafka.produce("in", [b"1", None], key=b"k", headers={"h": b"v"}, partition=2)
    seen = []
    with running(line(source(kafka, lambda record: (record, {}), commit_period=600), note(seen))) as job:
        wait_until(lambda: len(seen) == 2)
    assert [(r.partition, r.offset, r.key, r.value, r.headers) for r in seen] == [
        (2, 0, b"k", b"1", [("h", b"v")]),
        (2, 1, b"k", None, [("h", b"v")]),
    ]
    assert job.summary.status == "succeeded" and kafka.committed("g", "in") == [0, 0, 2, 0]


def test_an_offset_waits_until_the_output_file_is_on_the_disk(kafka, tmp_path, monkeypatch):
    def fsync(descriptor):
        synced.append(os.fstat(descriptor).st_ino)
        go.wait(60)

    monkeypatch.setattr(os, "fsync", fsync)
    kafka.produce("in", numbers(5), partition=0)
    synced, go, path = [], threading.Event(), tmp_path / "out"
    with running(line(source(kafka), sink=file_sink(str(path), BodyFormat()))):
        wait_until(lambda: synced)
        time.sleep(0.3)  # Long enough for commits.
        assert kafka.committed("g", "in")[0] == 0
        go.set()
        wait_until(lambda: kafka.committed("g", "in")[0] == 5)
    assert set(synced) == {path.stat().st_ino, tmp_path.stat().st_ino}


def test_a_slow_record_delays_the_offset_and_the_fetching(kafka):
    async def hold(_, number):
        seen.append(number)
        while number == 25 and not go.is_set():
            await asyncio.sleep(0.01)

    kafka.produce("in", numbers(300), partition=0)
    seen, go = [], threading.Event()
    with running(line(source(kafka, most_unacknowledged=10), Effect(None, hold, Slot(BODY), "hold"))):
        wait_until(lambda: 25 in seen and kafka.committed("g", "in")[0] > 15)
        time.sleep(1.5)  # Long enough for commits, and for the partition to be paused.
        assert 15 < kafka.committed("g", "in")[0] <= 25 and len(seen) <= 35
        go.set()
        wait_until(lambda: kafka.committed("g", "in")[0] == 300)
    assert seen == list(range(300))


invert = Set(BODY, call(lambda number: 1 // number, Slot(BODY)))


def test_failed_records_are_logged_and_committed_once_they_are_recorded(kafka, logged):
    class Keeper(Recorder):
        keeps_failures = True

    kafka.produce("in", [b"1", b"0", b"0", b"{", b"1"], partition=1)
    with running(line(source(kafka), invert), recorder=Keeper()) as job:
        wait_until(lambda: kafka.committed("g", "in")[1] == 5)
    assert job.summary.counts.failed == 3
    failures = [text.partition(" topic=")[2] for text in logged if "a Kafka record failed" in text]
    assert failures == [f"in partition=1 offset={offset}" for offset in (1, 2, 3)]


def test_without_a_journal_a_failed_record_stops_the_consumer_uncommitted(kafka):
    kafka.produce("in", [b"1", b"0", *[b"1"] * 20], partition=1)
    with running(line(source(kafka, most_unacknowledged=5), invert)) as job:
        wait_until(lambda: job.summary)
    assert job.summary.status == "failed" and "not committed" in str(job.summary.reason)
    assert kafka.committed("g", "in")[1] <= 1


def test_starting_from_the_latest_is_committed_before_any_record(kafka, logged):
    kafka.produce("in", numbers(3), partition=0)
    seen = []
    with running(line(source(kafka, from_oldest=False), note(seen))):
        wait_until(lambda: any("assigned" in text for text in logged))
        assert kafka.committed("g", "in")[0] == 3
        kafka.produce("in", [b"7"], partition=0)
        wait_until(lambda: seen)
    assert seen == [7]


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "confluent_kafka", None)
    with pytest.raises(UsageError, match=r"the extra `kafka`: pip install .confluent-kafka"):
        KafkaSource(Subscription(cluster=KafkaCluster("a:1"), topics=("in",), group="g"), None).check()


def test_declaring_connectors_loads_none_of_their_libraries():
    modules = ", ".join(
        f"fanfold.connectors.{name}" for name in ("kafka", "http.ports", "http.server", "http.multipart")
    )
    heavy = {"asyncio", "pycurl", "httptools", "uvicorn", "confluent_kafka"}
    code = f"import sys, {modules}; print(sorted({heavy} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "[]\n"

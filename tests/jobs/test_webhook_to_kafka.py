"""A webhook that splits an order into Kafka records, and says 2xx only when the broker has them all."""

import json
import signal
import sys
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPException
from pathlib import Path

import pytest
from confluent_kafka import KafkaError
from support.cli import free_port, wait_for_port, wait_until
from support.client import ask
from support.kafka import kafka  # noqa: F401

FLOW = """
input:
  http_server:
    path: /orders
    timeout: TIMEOUT
pipeline:
  processors:
    - mapping: |
        meta = deleted()
        meta order = this.id
        root = this.items
    - unarchive:
        format: json_array
    - mapping: |
        root = this
        root.order = meta("order")
output:
  kafka:
    addresses: [BROKERS]
    topic: items
    key: ${! meta("order") }
"""


class Webhook:
    def __init__(self, broker, started, folder):
        self.broker, self._started, self._folder, self.port = broker, started, folder, free_port()

    def start(self, timeout="30s"):
        flow = self._folder / "flow.yaml"
        flow.write_text(FLOW.replace("TIMEOUT", timeout).replace("BROKERS", self.broker.brokers))
        with open(self._folder / "log", "a") as log:
            self.process = self._started("run", flow, "--listen", self.port, stderr=log)
        wait_for_port(self.port)

    def log(self):
        return (self._folder / "log").read_text()

    def post(self, name, size=10, **more):
        items = [{"index": index, "of": name} for index in range(size)]
        return ask(self.port, "/orders", json.dumps({"id": name, "items": items, **more}))

    def indexes(self):
        """For each order, the index of each of its items when that first appears in the topic."""
        found = defaultdict(dict)
        for record in self.broker.records("items"):
            item = json.loads(record.value())
            assert record.key().decode() == item["order"] == item["of"]
            found[item["order"]][item["index"]] = None
        return {name: list(indexes) for name, indexes in found.items()}


@pytest.fixture
def webhook(kafka, started, tmp_path):  # noqa: F811
    hook = Webhook(kafka, started, tmp_path)
    yield hook
    assert "Traceback" not in hook.log()


ALL = list(range(10))


def test_bad_requests_write_nothing(webhook):
    webhook.start()
    assert ask(webhook.port, "/orders", b'{"id": "a", "items": [').status == 400
    assert ask(webhook.port, "/orders", bytes(17 * 1024 * 1024)).status == 413
    assert webhook.post("empty", size=0).status == webhook.post("good").status == 200
    assert webhook.indexes() == {"good": ALL}


def test_the_reply_waits_for_the_broker_also_through_sigterm(webhook):
    webhook.start()
    assert webhook.post("first").status == 200
    webhook.broker.delay_replies(2)
    began = time.monotonic()
    with ThreadPoolExecutor() as pool:
        held = pool.submit(webhook.post, "held")
        time.sleep(0.7)
        webhook.process.send_signal(signal.SIGTERM)
        wait_until(lambda: ask(webhook.port, "/ready", method="GET").status == 503)
        assert webhook.post("late").status == 503
        assert held.result().status == 200 and time.monotonic() - began >= 2
    assert webhook.process.wait(30) == 0
    webhook.broker.delay_replies(0)
    assert webhook.indexes() == {"first": ALL, "held": ALL}


def test_a_broker_that_refuses_gives_5xx_and_a_reason(webhook):
    webhook.start(timeout="2s")
    webhook.broker.refuse_next_produce(KafkaError.TOPIC_AUTHORIZATION_FAILED)
    assert webhook.post("refused").status in (502, 504)
    wait_until(lambda: "authorization failed" in webhook.log(), 10)


def test_a_broker_that_is_down_gives_5xx_and_a_reason(webhook):
    webhook.start(timeout="2s")
    webhook.broker.go_down()
    assert webhook.post("down").status in (502, 504)
    wait_until(lambda: webhook.broker.brokers in webhook.log(), 10)


def test_every_accepted_order_survives_a_broker_restart_and_a_kill(webhook):
    accepted, orders = [], 1500

    def send(number):
        try:
            if webhook.post(f"order-{number}").status == 200:
                accepted.append(f"order-{number}")
        except (OSError, HTTPException):
            time.sleep(0.5)

    webhook.start()
    with ThreadPoolExecutor(50) as pool:
        sent = pool.map(send, range(orders))
        wait_until(lambda: len(accepted) > 100)
        webhook.broker.go_down()
        time.sleep(0.5)
        before = len(accepted)
        webhook.broker.come_up()
        wait_until(lambda: len(accepted) > before + 100)
        webhook.process.kill()
        webhook.process.wait()
        webhook.start()
        list(sent)
    assert webhook.post("last").status == 200
    found = webhook.indexes()
    assert {name: found.get(name) for name in accepted} == dict.fromkeys(accepted, ALL)


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak from /proc")
def test_overload_is_refused_and_memory_stays_flat(webhook):
    webhook.start(timeout="4s")
    webhook.broker.go_down()
    padding = "x" * 4_000_000
    with ThreadPoolExecutor(100) as pool:
        replies = list(pool.map(lambda number: webhook.post(str(number), padding=padding), range(100)))
    refused = [reply for reply in replies if reply.status == 503]
    assert refused and all(reply.headers["Retry-After"] for reply in refused)
    assert all(reply.status >= 500 for reply in replies)
    status = Path(f"/proc/{webhook.process.pid}/status").read_text()
    assert int(status.partition("VmHWM:")[2].split()[0]) < 350_000  # KiB; the bodies sent come to 400 MB.

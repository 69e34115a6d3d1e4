"""Several processes share a topic. Each record becomes a call, so the service sees what was done."""

import signal
import time
from itertools import count

from support.cli import wait_until
from support.kafka import PARTITIONS

FLOW = """
input:
  kafka:
    addresses: [BROKERS]
    topics: [in]
    consumer_group: workers
    commit_period: 100ms
    checkpoint_limit: 20
pipeline:
  processors:
    - http:
        url: API/${NAME}/${! content() }
        timeout: 60s
output:
  drop: {}
"""


def test_no_record_is_lost_when_one_member_joins_and_one_is_killed(kafka, service, started, tmp_path, monkeypatch):
    flow = tmp_path / "flow.yaml"
    flow.write_text(FLOW.replace("BROKERS", kafka.brokers).replace("API", service.url))
    done, stuck, hanging, numbers = {"a": set(), "b": set()}, [], set(), count()

    def respond(request):
        _, name, number = request.path.split("/")
        if name in hanging:
            stuck.append(number)
            wait_until(lambda: first.poll() is not None)
        else:
            done[name].add(int(number))
        return 200, {}

    def start(name):
        monkeypatch.setenv("NAME", name)
        return started("run", flow)

    def produce_until(condition):
        def more():
            for partition in range(PARTITIONS):
                kafka.produce("in", [b"%d" % next(numbers)], partition=partition)
            time.sleep(0.05)
            return condition()

        wait_until(more, 90)

    service.respond = respond
    first = start("a")
    produce_until(lambda: done["a"])
    second = start("b")
    produce_until(lambda: done["b"])
    hanging.add("a")
    produce_until(lambda: stuck)
    time.sleep(0.5)  # Time to commit too much, if it would.
    first.kill()

    total = next(numbers)
    wait_until(lambda: sum(kafka.committed("workers", "in")) == total, 120)
    assert done["a"] | done["b"] == set(range(total))
    second.send_signal(signal.SIGTERM)
    assert second.wait(30) == 0

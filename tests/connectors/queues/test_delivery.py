"""What holds for every kind of queue, on its real server."""

import json
import signal
import threading

import pytest
from support.cli import free_port, wait_until
from support.queues import KINDS, PASSWORD

pytestmark = pytest.mark.xdist_group("queues")

KEEPING = [kind for kind, queue in KINDS.items() if queue.keeps]
ONE_OF_EACH_SYSTEM = ["nats_jetstream", "mqtt", "amqp_0_9", "redis_streams"]
SPLIT = {"unarchive": {"format": "json_array"}}
SLEEP = {"sleep": {"duration": "20ms"}}


def bodies(values):
    return [json.dumps(value).encode() for value in values]


def values(queue):
    return [json.loads(body) for body in queue.read()]


def steps(*processors):
    return {"pipeline": {"processors": list(processors)}}


@pytest.mark.parametrize("kind", KINDS)
def test_items_pass_through_a_queue_in_order(flows, new_queue, kind):
    queue, orders = new_queue(kind), [list(range(start, start + 50)) for start in range(0, 1500, 50)]
    with flows.running({"input": queue.input()}) as consumer:
        assert flows.run(steps(SPLIT) | {"output": queue.output()}, orders).counts.succeeded == 1500
        assert flows.wait_for(1500) == list(range(1500))
    assert (consumer.summary.status, consumer.summary.counts.succeeded) == ("succeeded", 1500)


@pytest.mark.parametrize("kind", KEEPING)
def test_a_kill_loses_nothing_and_a_stop_repeats_nothing(flows, new_queue, service, started, kind):
    queue, is_fixed = new_queue(kind), threading.Event()
    service.respond = lambda request: (200 if request.json() < 10 or is_fixed.is_set() else 503, {})

    def flow(path):
        output = {"http_client": {"url": f"{service.url}{path}", "retries": 0, "timeout": "60s"}}
        return {"input": queue.input(**queue.quick_recovery), "output": output}

    def sent(path):
        return {request.json() for request in service.requests if request.path == path}

    queue.put(bodies(range(10)))
    process = started("run", flows.write(flow("/killed")))
    wait_until(lambda: sent("/killed"))
    queue.put(bodies(range(10, 30)))
    wait_until(lambda: 10 in sent("/killed"))
    process.send_signal(signal.SIGKILL)
    process.wait()

    is_fixed.set()
    with flows.running(flow("/stopped")):
        wait_until(lambda: sent("/stopped") >= set(range(10, 30)))

    queue.put(bodies([30]))
    with flows.running(flow("/last")):
        wait_until(lambda: 30 in sent("/last"))
    assert sent("/last").isdisjoint(sent("/stopped"))


@pytest.mark.parametrize("kind", KEEPING)
def test_a_relay_is_not_ready_while_its_server_restarts_and_then_carries_on(flows, new_queue, kind):
    """One message is at work throughout. Its items wait for the server, and it is acknowledged late or comes again."""
    orders, items = new_queue(kind), new_queue(kind)
    source = orders.input(**orders.quick_recovery)
    orders.put(bodies([[0, 1]]))
    gate = {"while": {"check": 'this == 2 && file("gate", true).catch("") == ""', "processors": [SLEEP]}}
    with flows.running({"input": source, **steps(SPLIT, gate), "output": items.output()}) as job:
        wait_until(lambda: job.tally.records)
        orders.put(bodies([[2, 3]]))
        wait_until(lambda: job.tally.open_records)
        with orders.server.stopped():
            wait_until(lambda: not any(status.is_up for status in job.connections()))
            with open("gate", "w") as file:
                file.write("open")
            wait_until(lambda: job.session.awaited_services)
            assert not job.ready
        wait_until(lambda: job.ready)
        orders.put(bodies([[4, 5]]))
        wait_until(lambda: 5 in values(items))
    assert list(dict.fromkeys(values(items))) == list(range(6))
    assert (job.summary.status, job.summary.counts.failed) == ("succeeded", 0)


@pytest.mark.parametrize("kind", ["nats", "redis_pubsub"])
def test_a_subscription_is_made_again_after_a_restart(flows, new_queue, kind):
    queue = new_queue(kind)
    with flows.running({"input": queue.input()}) as job:
        with queue.server.stopped():
            wait_until(lambda: not job.ready)
        wait_until(lambda: job.ready)
        queue.put(bodies([1]))
        assert flows.wait_for(1) == [1]


@pytest.mark.parametrize("kind", KEEPING)
def test_a_message_that_fails_is_on_record_and_does_not_come_again(flows, new_queue, kind):
    queue = new_queue(kind)
    queue.put([b"1", b"not JSON", b"3"])
    flow = {"input": queue.input(), **steps({"mapping": "root = this * 2"})}
    with flows.running(flow):
        assert flows.wait_for(2) == [2, 6]
    assert flows.counts() == (2, 1, 0)
    queue.put([b"4"])
    with flows.running(flow):
        assert flows.wait_for(3) == [2, 6, 8]
    assert flows.counts() == (1, 0, 0)


@pytest.mark.parametrize("kind", KEEPING)
def test_without_a_journal_a_message_that_fails_stays_in_its_queue(flows, new_queue, kind):
    queue = new_queue(kind)
    queue.put([b'"one"'])
    summary = flows.run({"input": queue.input(), **steps({"mapping": "root = this * 2"})}, journal=False)
    assert "no journal keeps it" in str(summary.reason)
    with flows.running({"input": queue.input()}):
        assert flows.wait_for(1) == ["one"]


@pytest.mark.parametrize("kind", KEEPING)
def test_read_until_leaves_the_rest_in_the_queue(flows, new_queue, kind):
    queue = new_queue(kind)
    queue.put(bodies(range(40)))
    for last in (6, 39):
        summary = flows.run({"input": {"read_until": {"input": queue.input(), "check": f"this == {last}"}}})
        assert (summary.status, flows.results()) == ("succeeded", list(range(last + 1)))


@pytest.mark.parametrize("kind", ["nats", "nats_jetstream", "mqtt", "amqp_0_9"])
def test_a_message_that_is_too_large_fails_alone(flows, new_queue, kind):
    queue = new_queue(kind)
    with flows.running({"input": queue.input()}):
        summary = flows.run({"output": queue.output()}, [1, 2, "x" * 300_000, 4, 5])
        wait_until(lambda: 5 in flows.results())
    assert flows.results() == [1, 2, 4, 5]
    assert (summary.counts.succeeded, summary.counts.failed) == (4, 1)
    assert f"refused a message for `{queue.name}`" in flows.errors()[0]


@pytest.mark.parametrize("role", ["input", "output"])
@pytest.mark.parametrize("kind", ONE_OF_EACH_SYSTEM)
def test_a_wrong_password_stops_the_run_and_is_not_shown(flows, new_queue, logged, kind, role):
    queue = new_queue(kind)
    summary = flows.run({role: getattr(queue, role)(**queue.login("hunter22"))}, [1, 2])
    assert (summary.status, summary.counts.failed) == ("failed", 0)
    assert f"at 127.0.0.1:{queue.server.port}: " in str(summary.reason)
    assert "hunter22" not in f"{summary.reason} {logged}"


@pytest.mark.parametrize("kind", ONE_OF_EACH_SYSTEM)
def test_the_next_url_is_tried_and_a_fallback_switches_at_once(flows, new_queue, logged, kind):
    queue = new_queue(kind)
    ((key, _),) = queue.login().items()
    dead = queue.server.url().replace(str(queue.server.port), str(free_port()))

    def output(*urls):
        return queue.output(**{key: list(urls) if key == "urls" else ",".join(urls)})

    flows.run({"output": {"fallback": [output(dead), output(dead, queue.server.url())]}}, [1, 2])
    assert (flows.counts(), values(queue)) == ((2, 0, 0), [1, 2])
    assert logged and PASSWORD not in str(logged)

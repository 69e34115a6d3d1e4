"""What is particular to each system, on its real server."""

import base64
import json
import socket
from urllib.parse import quote

import pytest
from support.cli import wait_until
from support.network import relay, tcp_server, tls_in_front_of
from support.queues import KINDS, PASSWORD, NatsServer, RedisServer

import fanfold

pytestmark = pytest.mark.xdist_group("queues")

METADATA = {"pipeline": {"processors": [{"mapping": "root = @"}]}}
TO_METADATA = {"pipeline": {"processors": [{"mapping": "meta = this\nroot = this.id"}]}}


def first_metadata(flows, queue, put, /, **fields):
    with flows.running({"input": queue.input(**fields), **METADATA}):
        put()
        return flows.wait_for(1)[0]


def refusal(flows, source):
    summary = flows.run({"input": source})
    assert summary.status == "failed"
    return str(summary.reason)


# NATS


def test_nats_sends_headers_and_gives_them_as_metadata(flows, new_queue):
    queue = new_queue("nats")
    output = queue.output(headers={"Id": "n-${! @id }"}, metadata={"include_prefixes": ["x_"]})

    def put():
        flows.run({**TO_METADATA, "output": output}, [{"id": 7, "x_a": "é", "other": 1}])

    found = first_metadata(flows, queue, put, subject=">")
    assert found == {"nats_subject": queue.name, "nats_reply_subject": "", "Id": "n-7", "x_a": "é"}


def test_nats_answers_a_request_when_it_is_done(flows, new_queue):
    queue = new_queue("nats")
    with flows.running({"input": queue.input(queue="group")}):
        answer = queue.server.using(lambda client, _: client.request(queue.name, b"1", timeout=60))
        assert (answer.data, flows.results()) == (b"+ACK", [1])


def test_jetstream_gives_its_metadata(flows, new_queue):
    queue = new_queue("nats_jetstream")
    found = first_metadata(flows, queue, lambda: queue.put([b"1"], headers={"A": "b"}), durable="")
    assert int(found.pop("nats_timestamp_unix_nano")) > 10**18
    numbers = {"nats_sequence_stream": "1", "nats_sequence_consumer": "1", "nats_num_delivered": "1"}
    assert found == {"nats_subject": queue.name, "nats_num_pending": "0", "nats_domain": "", "A": "b", **numbers}
    assert queue.server.using(lambda _, streams: streams.consumers_info(queue.name)) == []


@pytest.mark.parametrize("push", [{}, {"deliver_subject": "pushed"}], ids=["pull", "push"])
def test_jetstream_binds_to_a_consumer_that_exists(flows, new_queue, push):
    queue = new_queue("nats_jetstream")
    source = queue.input(subject="", stream=queue.name, bind=True)
    assert "consumer not found" in refusal(flows, source)
    queue.server.using(lambda _, streams: streams.add_consumer(queue.name, durable_name="worker", **push))
    queue.put([b"1", b"2"])
    with flows.running({"input": source}):
        assert flows.wait_for(2) == [1, 2]


def test_jetstream_creates_a_stream_if_it_is_asked_to(flows, new_queue):
    queue = new_queue("nats_jetstream")
    queue.name += "-new"
    with flows.running({"input": queue.input(stream=queue.name, create_stream=True)}):
        queue.put([b"1"])
        assert flows.wait_for(1) == [1]


def test_a_jetstream_consumer_without_a_name_keeps_its_place_when_the_server_forgets_it(flows, new_queue):
    queue = new_queue("nats_jetstream")

    async def forget(_, streams):
        (consumer,) = await streams.consumers_info(queue.name)
        await streams.delete_consumer(queue.name, consumer.name)

    queue.put([b"0"])
    with flows.running({"input": queue.input(durable="", deliver="new")}):
        queue.put([b"1"])
        flows.wait_for(1)
        queue.server.using(forget)
        queue.put([b"2"])
        assert flows.wait_for(2) == [1, 2]


def test_a_jetstream_message_that_takes_longer_than_ack_wait_is_not_done_again_and_again(flows, new_queue):
    queue = new_queue("nats_jetstream")
    queue.put([b"1"])
    slow = {"pipeline": {"processors": [{"sleep": {"duration": "1s"}}]}}
    with flows.running({"input": queue.input(ack_wait="150ms"), **slow}):
        flows.wait_for(1)
    assert flows.results() in ([1], [1, 1])  # One repeat may cross the acknowledgement.


def test_a_subject_that_no_stream_has_fails_a_consumer_or_one_message(flows, new_queue):
    queue = new_queue("nats_jetstream")
    assert "no stream has the subject `nowhere`" in refusal(flows, queue.input(subject="nowhere"))
    assert "stream not found" in refusal(flows, queue.input(stream="nowhere"))
    flows.run({"output": queue.output(subject="${! this }")}, [queue.name, "nowhere", "a b", "a.*", queue.name])
    assert (flows.counts(), len(queue.read())) == ((2, 3, 0), 2)
    assert sum("no stream has that subject" in error for error in flows.errors()) == 1


@pytest.mark.parametrize("kind", ["nats", "nats_jetstream"])
def test_a_subject_that_the_user_may_not_use_fails_alone_until_fifty_do(flows, new_queue, kind):
    queue = new_queue(kind)
    login = {"urls": [f"127.0.0.1:{queue.server.port}"], "auth": {"user": "reader", "password": PASSWORD}}
    output = queue.output(**login, subject="${! this }")
    flows.run({"output": output}, [queue.name, "secret.A", queue.name])
    assert flows.counts() == (2, 1, 0)
    summary = flows.run({"output": output}, ["secret.A"] * 60)
    assert ("check the credentials" in str(summary.reason), flows.counts()) == (True, (0, 0, 60))


def test_a_subscription_that_the_user_may_not_make_fails(flows, new_queue):
    queue = new_queue("nats")
    source = queue.input(urls=[queue.server.url(user="reader")], subject="secret.a")
    assert "permissions violation" in refusal(flows, source)


def test_nats_logs_in_with_a_key_over_tls(flows, new_queue, certificates, tmp_path):
    import nkeys

    new_queue("nats")
    seed = nkeys.encode_seed(bytes(range(32)), nkeys.PREFIX_BYTE_USER)
    (tmp_path / "user.nk").write_bytes(b"\xef\xbb\xbf" + seed + b"\r\n")
    settings = f"authorization: {{users: [{{nkey: {nkeys.from_seed(bytearray(seed)).public_key.decode()}}}]}}\n"
    settings += f'tls: {{cert_file: "{certificates.leaf}", key_file: "{certificates.key}", timeout: 60}}'
    with NatsServer.running(settings) as server:
        output = {"urls": [f"127.0.0.1:{server.port}"], "subject": "a", "auth": {"nkey_file": "user.nk"}}
        assert "certificate is not trusted" in str(flows.run({"output": {"nats": output}}, [1]).reason)
        output["tls"] = {"enabled": True, "root_cas_file": certificates.authority}
        assert flows.run({"output": {"nats": output}}, [1]).counts.succeeded == 1
        output["auth"] = {"user_nkey_seed": base64.b32encode(b"no seed").decode()}
        assert "no valid NKey seed" in str(flows.run({"output": {"nats": output}}, [1]).reason)


# MQTT


@pytest.mark.parametrize("qos", [0, 1, 2])
def test_mqtt_publishes_at_each_qos(flows, new_queue, qos):
    queue = new_queue("mqtt")
    with flows.running({"input": queue.input(qos=qos, clean_session=True)}):
        assert flows.run({"output": queue.output(qos=qos)}, range(100)).counts.succeeded == 100
        assert flows.wait_for(100) == list(range(100))


def test_mqtt_retains_a_message_and_gives_its_metadata(flows, new_queue):
    queue = new_queue("mqtt")
    output = queue.output(topic=queue.name + "/${! this }", retained_interpolated='${! this == "kept" }')
    flows.run({"output": output}, ["passing", "#", "kept"])
    assert flows.counts() == (2, 1, 0)
    fields = {"topics": [f"{queue.name}/+"], "clean_session": True, "dynamic_client_id_suffix": "nanoid"}
    found = first_metadata(flows, queue, lambda: None, **fields)
    flags = {"mqtt_duplicate": False, "mqtt_qos": 1, "mqtt_retained": True, "mqtt_message_id": 1}
    assert found == {"mqtt_topic": f"{queue.name}/kept", **flags}


def test_a_topic_that_the_user_may_not_use_fails_alone(flows, new_queue):
    queue = new_queue("mqtt")
    flows.run({"output": queue.output(topic="${! this }")}, [queue.name, "secret", queue.name])
    assert (flows.counts(), len(queue.read())) == ((2, 1, 0), 2)
    assert "not authorized" in flows.errors()[0]


@pytest.mark.parametrize("answer", [b"", bytes([0x20, 2, 0, 1])], ids=["it hangs up", "it says so"])
def test_mqtt_publishes_to_a_server_that_lacks_version_5(flows, new_queue, answer):
    """Such a server refuses a message that is too large by hanging up."""
    queue = new_queue("mqtt")

    def old_server(connection):
        if b"MQTT\x05" in connection.recv(64, socket.MSG_PEEK):
            connection.recv(1024)
            connection.sendall(answer)
        else:
            relay(connection, queue.server.port)

    with tcp_server(old_server) as port:
        flows.run({"output": queue.output(urls=[f"tcp://user:{PASSWORD}@127.0.0.1:{port}"])}, [1, "x" * 300_000, 3])
    assert (flows.counts(), queue.read()) == ((2, 1, 0), [b"1", b"3"])
    assert "hangs up whenever it is sent this message" in flows.errors()[0]


# AMQP


def test_amqp_declares_and_binds_and_carries_properties(flows, new_queue):
    queue = new_queue("amqp_0_9")
    properties = {"content_type": "application/json", "correlation_id": "c${! @id }", "priority": "3", "type": "a/b"}
    exchange = {"exchange": queue.name, "exchange_declare": {"enabled": True, "type": "topic"}, "key": "eu/${! @id }"}
    output = queue.output(
        **exchange, **properties, message_id="m", metadata={"exclude_prefixes": ["id", "path", "mod"]}
    )
    assert flows.run({**TO_METADATA, "output": output}, [{"id": 0}]).status == "succeeded"  # No queue is bound yet.

    def put():
        flows.run({**TO_METADATA, "output": output}, [{"id": 7, "trace_id": "t"}])

    binding = {"exchange": queue.name, "key": "eu.*"}
    declared = {"queue": f"{queue.name}-new", "bindings_declare": [binding]}
    declared["queue_declare"] = {"enabled": True, "arguments": {"x-max-length": 5, "x-queue-type": "classic"}}
    assert first_metadata(flows, queue, put, **declared, consumer_tag="me") == {
        "trace_id": "t",
        "amqp_content_type": "application/json",
        "amqp_correlation_id": "c7",
        "amqp_delivery_mode": "2",
        "amqp_message_id": "m",
        "amqp_priority": "3",
        "amqp_type": "a.b",
        "amqp_exchange": queue.name,
        "amqp_routing_key": "eu.7",
        "amqp_consumer_tag": "me",
        "amqp_delivery_tag": "1",
        "amqp_redelivered": "false",
    }


def test_amqp_flattens_the_tables_in_headers(flows, new_queue):
    queue = new_queue("amqp_0_9")
    found = first_metadata(flows, queue, lambda: queue.put([b"1"], headers={"x-a": [{"b": True}, 5]}))
    assert (found["x_a_0_b"], found["x_a_1"]) == ("true", "5")


def test_an_amqp_message_that_cannot_be_routed_fails_alone(flows, new_queue):
    queue = new_queue("amqp_0_9")
    output = queue.output(exchange="${! this.0 }", key="${! this.1 }", user_id="${! this.2 }", message_id="same")
    good = ["", queue.name, ""]
    flows.run({"output": output}, [["", "nowhere", ""], good, ["missing", queue.name, ""], ["a b!", "k", ""], good])
    assert (flows.counts(), len(queue.read())) == ((2, 3, 0), 2)
    assert "reaches no queue" in flows.errors()[0] and "no exchange 'missing'" in flows.errors()[1]
    flows.run({"output": output}, [["", queue.name, "someone"], good])
    assert (flows.counts(), len(queue.read())) == ((1, 1, 0), 3)


def test_a_full_amqp_queue_holds_the_flow_up(flows, new_queue):
    queue = new_queue("amqp_0_9")
    queue.name += "-small"
    limit = {"x-max-length": 2, "x-overflow": "reject-publish"}
    queue.server.using(lambda channel: channel.queue_declare(queue.name, arguments=limit))
    with flows.running({"output": queue.output()}, range(4), ready=False) as job:
        wait_until(lambda: job.session.awaited_services)
        wait_until(lambda: len(queue.read()) == 4 and job.summary)
    assert (job.summary.status, sorted(queue.read())) == ("succeeded", [b"0", b"1", b"2", b"3"])


def test_an_amqp_message_whose_error_matches_goes_to_the_dead_letter_exchange(flows, new_queue):
    queue, dead = new_queue("amqp_0_9"), new_queue("amqp_0_9")
    queue.name += "-in"
    assert "no queue" in refusal(flows, queue.input())
    arguments = {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": dead.name}
    queue.server.using(lambda channel: channel.queue_declare(queue.name, arguments=arguments))
    queue.put([b"1", b"2", b"3", b"4"])
    mapping = 'root = match this { 2 => throw("bad order"), 3 => throw("other"), _ => this }'
    source = queue.input(nack_reject_patterns=["bad o"])
    with flows.running({"input": source, "pipeline": {"processors": [{"mapping": mapping}]}}):
        assert flows.wait_for(2) == [1, 4]
    assert (wait_until(dead.read), queue.read(), flows.counts()) == ([b"2"], [], (2, 2, 0))


# Redis


def test_a_redis_entry_carries_metadata_and_one_without_a_body_fails(flows, new_queue):
    queue = new_queue("redis_streams")
    queue.server.call("XADD", queue.name, "1-1", "other", "x")
    output = queue.output(body_key="data", max_length=1000, metadata={"exclude_prefixes": ["path", "mod"]})
    flows.run({**TO_METADATA, "output": output}, [{"id": 7}])
    found = first_metadata(flows, queue, lambda: None, body_key="data")
    assert (found.pop("redis_stream").endswith("-0"), found) == (True, {"id": "7"})
    assert "has no field `data`" in flows.errors()[0]
    assert queue.server.call("XPENDING", queue.name, "workers")["pending"] == 0


def test_a_redis_stream_that_is_missing_is_created_only_if_it_may_be(flows, new_queue):
    queue = new_queue("redis_streams")
    assert f"there is no stream `{queue.name}`" in refusal(flows, queue.input(create_streams=False))


def test_a_redis_key_of_another_type_fails_a_consumer_or_one_message(flows, new_queue):
    queue = new_queue("redis_list")
    queue.server.call("SET", "text", "x")
    assert "WRONGTYPE" in refusal(flows, queue.input(key="text"))
    flows.run({"output": queue.output(key="${! this }")}, [queue.name, "text", queue.name])
    assert (flows.counts(), len(queue.read())) == ((2, 1, 0), 2)


def test_a_redis_list_is_read_from_either_end_and_nothing_is_left_behind(flows, new_queue):
    queue = new_queue("redis_list")
    flows.run({"output": queue.output(command="lpush")}, range(5))
    with flows.running({"input": queue.input(command="brpop", max_in_flight=2)}):
        assert flows.wait_for(5) == list(range(5))
    assert queue.server.call("KEYS", f"{queue.name}*") == []


def test_redis_subscribes_to_patterns(flows, new_queue):
    queue = new_queue("redis_pubsub")
    found = first_metadata(flows, queue, lambda: queue.put([b"1"]), channels=["q*"], use_patterns=True)
    assert found == {"redis_pubsub_channel": queue.name, "redis_pubsub_pattern": "q*"}


def test_redis_finds_its_master_through_a_sentinel(flows, new_queue):
    queue = new_queue("redis_list")

    class Sentinel(RedisServer):
        def command(self):
            lines = [f"sentinel monitor main 127.0.0.1 {queue.server.port} 1", f"sentinel auth-pass main {PASSWORD}"]
            (self.folder / "conf").write_text("\n".join(lines))
            return [super().command()[0], "conf", "--sentinel", "--bind", "127.0.0.1", "--port", self.port]

        answers = NatsServer.answers

    with Sentinel.running() as sentinel:
        flows.run({"output": queue.output(url=sentinel.url(), kind="failover", master="main")}, [1])
    assert queue.read() == [b"1"]


# Every system


@pytest.mark.parametrize("kind", ["mqtt", "amqp_0_9", "redis_list"])
def test_tls_checks_the_server_and_presents_a_certificate(flows, new_queue, certificates, kind):
    queue = new_queue(kind)
    own = {"cert_file": certificates.leaf, "key_file": certificates.key}
    with tls_in_front_of(queue.server.port, certificates, demands_certificate=True) as port:
        login = json.loads(json.dumps(queue.login()).replace(str(queue.server.port), str(port)))
        summary = flows.run({"output": queue.output(**login, tls={"enabled": True})}, [1])
        assert "certificate is not trusted" in str(summary.reason)
        tls = {"enabled": True, "root_cas_file": certificates.authority, "client_certs": [own]}
        flows.run({"output": queue.output(**login, tls=tls)}, range(300))
        with flows.running({"input": queue.input(**login, tls=tls)}):
            assert flows.wait_for(300) == list(range(300))


def uri(component):
    ((kind, fields),) = component.items()
    texts = {key: ",".join(value) if isinstance(value, list) else str(value).lower() for key, value in fields.items()}
    return f"{kind}://?" + "&".join(f"{key}={quote(text, safe='')}" for key, text in texts.items())


@pytest.mark.parametrize("kind", KINDS)
def test_tracecat_publishes_and_helix_consumes_and_publishes(flows, new_queue, kind):
    queue, copies = new_queue(kind), new_queue("redis_list")
    action = {"ref": "a", "action": f"fanfold.{kind}", "args": queue.output(body="${{ TRIGGER }}")[kind]}
    targets = [{"transform": {"starlang": "body().n + 1"}}, {"target": uri(copies.output())}]
    with flows.running({"workflows": [{"id": "w", "trigger": uri(queue.input()), "steps": targets}]}):
        with fanfold.loads(json.dumps({"title": "t", "actions": [action]})) as workflow:
            workflow.run({"n": 1})
        assert wait_until(copies.read) == [b"2"]

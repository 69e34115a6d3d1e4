"""Kafka to Kafka through the command, behind a front that demands a SASL login, which the mock broker cannot."""

import socket
import struct

import pytest
from support.cli import fanfold, wait_until
from support.network import relay, tcp_server
from support.strict_kafka import receive, send

_HANDSHAKE, _VERSIONS, _AUTHENTICATE = 17, 18, 36
_UNSUPPORTED_VERSION, _LOGIN_FAILED = 35, 58

FLOW = """
input:
  kafka:
    addresses: [FRONT]
    topics: [in]
    consumer_group: g
    sasl: {mechanism: PLAIN, user: me, password: '${PASSWORD}'}
output:
  kafka:
    addresses: [FRONT]
    topic: out
    key: ${! @kafka_key }
    sasl: {mechanism: PLAIN, user: me, password: '${OUTPUT_PASSWORD}'}
"""


def versions_with_sasl(request, port):
    with socket.create_connection(("127.0.0.1", port)) as broker:
        send(broker, request)
        reply = receive(broker)
    count = int.from_bytes(reply[6:10]) + 2
    return struct.pack(">hi6h", 0, count, _HANDSHAKE, 0, 1, _AUTHENTICATE, 0, 0) + reply[10:]


def log_in(client, port):
    while request := receive(client):
        (kind, version), correlation = struct.unpack(">hh", request[:4]), request[4:8]
        if kind == _VERSIONS:
            reply = struct.pack(">hi", _UNSUPPORTED_VERSION, 0) if version else versions_with_sasl(request, port)
        elif kind == _HANDSHAKE:
            reply = struct.pack(">hih", 0, 1, 5) + b"PLAIN"
        else:
            reply = struct.pack(">hhi", 0 if request.endswith(b"\0me\0right-password") else _LOGIN_FAILED, -1, 0)
        send(client, correlation + reply)
        if kind == _AUTHENTICATE and reply.startswith(bytes(2)):
            relay(client, port)
            return


@pytest.fixture
def start_relay(kafka, started, tmp_path, monkeypatch):
    def start(password, output_password=None):
        monkeypatch.setenv("OUTPUT_PASSWORD", output_password or password)
        monkeypatch.setenv("PASSWORD", password)
        (tmp_path / "flow.yaml").write_text(FLOW.replace("FRONT", f"'127.0.0.1:{port}'"))
        kafka.advertise(port)
        return started("run", tmp_path / "flow.yaml")

    with tcp_server(lambda client: log_in(client, kafka.port)) as port:
        yield start


def test_a_member_logs_in_and_passes_on_binary_keys_and_headers_unchanged(kafka, start_relay):
    kafka.produce("in", [b"\xff"], key=b"\x00\xfe", headers={"trace": b"\x80\x01", "who": "Zoë"})
    process = start_relay("right-password")
    wait_until(
        lambda: (
            process.poll() is not None or '"succeeded":1' in fanfold("runs", "list", "--json").stdout.replace(" ", "")
        )
    )
    kafka.advertise(kafka.port)
    (record,) = kafka.wait_for("out", 1)
    headers = dict(record.headers())
    assert (record.value(), record.key(), headers["trace"], headers["who"]) == (
        b"\xff",
        b"\x00\xfe",
        b"\x80\x01",
        "Zoë".encode(),
    )


def test_a_wrong_password_ends_the_run_and_is_not_shown(start_relay):
    process = start_relay("wrong-password")
    log = process.communicate(timeout=60)[1]
    assert (process.returncode, "SASL authentication" in log, "wrong-password" in log) == (1, True, False)


def test_a_producer_whose_login_is_refused_leaves_the_records_in_the_topic(kafka, start_relay):
    kafka.produce("in", [b"1"] * 3, partition=0)
    process = start_relay("right-password", "expired-password")
    log = process.communicate(timeout=60)[1]
    kafka.advertise(kafka.port)
    assert (process.returncode, "refuses the producer" in log, kafka.committed("g", "in")[0]) == (1, True, 0)

"""A front for the mock cluster, which gives the errors that a real broker gives and the mock does not.

Clients are the real librdkafka, so its batching, retries and sequence numbers are all at work.
"""

import socket
import struct
import threading
from contextlib import contextmanager

from confluent_kafka import KafkaError

from support.kafka import JOIN_GROUP, PRODUCE
from support.network import tcp_server


def receive(connection):
    return connection.recv(int.from_bytes(connection.recv(4, socket.MSG_WAITALL)), socket.MSG_WAITALL)


def send(connection, frame):
    connection.sendall(len(frame).to_bytes(4) + frame)


def _text_at(request, position):
    """Gives a string of the protocol, and the position after it."""
    end = position + 2 + max(struct.unpack_from(">h", request, position)[0], 0)
    return request[position + 2 : end], end


class StrictKafka:
    def __init__(self, mock):
        self.mock = mock
        self.refusal_of_batch = lambda topic, batch: 0
        """Is given the bytes of a batch. Every record of it gets the error code that this gives."""
        self.assignor = None
        """If set, the only one that the group's other members offer."""
        self.answering = threading.Event()
        """While it is clear, the broker hangs."""
        self.answering.set()
        self.batches = 0

    def serve(self, client):
        with socket.create_connection(("127.0.0.1", self.mock.port)) as broker:
            while request := receive(client):
                self.answering.wait()
                kind, body = int.from_bytes(request[:2]), _text_at(request, 8)[1]
                refuse = {PRODUCE: self._refuse_batch, JOIN_GROUP: self._refuse_member}.get(kind)
                if refuse and (refusal := refuse(request, body)):
                    send(client, request[4:8] + refusal)
                else:
                    send(broker, request)
                    send(client, receive(broker))

    def _refuse_batch(self, request, body):
        self.batches += 1
        start = _text_at(request, body)[1] + 10  # After the transaction, the acks, the timeout and a count of 1.
        topic, end = _text_at(request, start)
        partitions, partition = struct.unpack_from(">ii", request, end)
        assert partitions == 1
        if not (code := self.refusal_of_batch(topic.decode(), request[end + 12 :])):
            return None
        return struct.pack(">i", 1) + request[start:end] + struct.pack(">iihqqqi", 1, partition, code, -1, -1, -1, 0)

    def _refuse_member(self, request, body):
        session_ms = struct.unpack_from(">i", request, _text_at(request, body)[1])[0]
        if session_ms < 6000:
            code = KafkaError.INVALID_SESSION_TIMEOUT
        elif self.assignor is not None and len(self.assignor).to_bytes(2) + self.assignor not in request:
            code = KafkaError.INCONSISTENT_GROUP_PROTOCOL
        else:
            return None
        return struct.pack(">ihihhhi", 0, code, -1, 0, 0, 0, 0)


@contextmanager
def strict_front(mock):
    """Its `brokers` is the address to connect to."""
    mock.limit_version(PRODUCE, 7)  # The newest whose layout has no tagged fields or errors for each record.
    mock.limit_version(JOIN_GROUP, 5)
    front = StrictKafka(mock)
    with tcp_server(front.serve) as port:
        front.brokers = f"127.0.0.1:{port}"
        mock.advertise(port)
        try:
            yield front
        finally:
            front.answering.set()
            mock.advertise(mock.port)

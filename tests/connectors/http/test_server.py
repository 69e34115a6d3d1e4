import asyncio
import gzip
import json
import re
import socket
import threading
import time
import tracemalloc
import zlib
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from http.client import HTTPResponse
from itertools import pairwise
from random import Random

import h11
import pytest
from support.cli import free_port, wait_for_port, wait_until
from support.client import ask
from support.network import job_of, line, running

from fanfold.base.errors import Abort, UsageError
from fanfold.connectors.http.routes import Route, ServerReply, address_of
from fanfold.connectors.http.server import HttpServer, lines_of
from fanfold.formats.json import compact_json, parse_json
from fanfold.plan.build import call
from fanfold.plan.nodes import BODY, METADATA, Effect, Set, Slot
from fanfold.runtime.limiters import RateLimit
from fanfold.runtime.ports import Records, Sink


class JsonServer(HttpServer):
    wants_results = True

    async def records(self, request, feed):
        metadata = request.headers | request.query() | request.cookies() | request.parameters
        if request.chunks is not None:
            return Records([[len(text) async for lines in lines_of(request.chunks) for text in lines]])
        return Records([parse_json(request.body)], metadata)

    def reply(self, receipt):
        if receipt.error is not None:
            return ServerReply(502)
        item = receipt.results[0]
        return ServerReply(200, compact_json(item.body), [("X-Echo", item.metadata.get("echo", ""))])


class Hold:
    """An effect, or an output's confirmation, that waits until the test lets it go."""

    def __init__(self):
        self.entered, self.cancelled, self.go = [], [], threading.Event()
        self.step = Effect(None, self.wait, Slot(BODY), "hold")

    async def wait(self, _, body):
        self.entered.append(body)
        try:
            while not self.go.is_set():
                await asyncio.sleep(0.005)
        except asyncio.CancelledError:
            self.cancelled.append(body)
            raise
        return []


@contextmanager
def serving(*steps, sink=None, path="/", **route):
    port = free_port()
    with running(line(JsonServer(Route(path=path, port=port, **route)), *steps, sink=sink)) as job:
        wait_for_port(port)
        job.port = port
        yield job


@pytest.fixture
def clients():
    with ThreadPoolExecutor(8) as pool:
        yield pool


def test_a_request_becomes_a_record(logged):
    with serving(Set(BODY, Slot(METADATA)), path="/orders/{id}") as job:
        reply = ask(job.port, "/orders/a%2Fb%2520?q=1&q=2", b"1", headers={"x-trace-id": "t", "Cookie": "c=3; d=4"})
    assert json.loads(reply.body).items() >= {"id": "a/b%20", "q": "1", "X-Trace-Id": "t", "d": "4"}.items()
    assert logged[0].startswith(f"listening on http://127.0.0.1:{job.port}/orders/") and "--listen" in logged[0]
    assert job.summary.status == "succeeded" and job.summary.counts.succeeded == 1


def test_what_is_refused_never_enters_the_flow():
    seen = []
    with serving(Set(None, call(seen.append, Slot(BODY))), methods=("POST",), max_body=100) as job:
        assert ask(job.port, "/other", b"1").status == 404
        wrong = ask(job.port, "/", method="GET")
        assert (wrong.status, wrong.headers["Allow"]) == (405, "POST")
        assert ask(job.port, "/", b"{").status == 400
        assert ask(job.port, "/", b"1" * 3_000_000).status == 413
        assert ask(job.port, "/", iter([b"1" * 60] * 2)).status == 413
        assert ask(job.port, "/", b"1" * 100).status == 200
    assert len(seen) == 1


def test_routes_share_a_port():
    port = free_port()
    routes = [{"path": "/a", "methods": ("PUT",)}, {"path": "/a", "methods": ("POST",)}, {"path": "/", "subtree": True}]
    lines = [
        line(JsonServer(Route(port=port, **route)), Set(BODY, call(lambda number=number: number)))
        for number, route in enumerate(routes)
    ]
    with running(*lines):
        wait_for_port(port)
        asked = [("/a", "PUT"), ("/a", "POST"), ("/b/c", "POST")]
        assert [ask(port, path, b"1", method).body for path, method in asked] == [b"0", b"1", b"2"]


def test_the_reply_waits_for_the_outputs_confirmation(clients):
    class Late(Sink):
        async def write(self, block, batches):
            return asyncio.ensure_future(hold.wait(None, batches))

    hold = Hold()
    with serving(sink=Late()) as job:
        reply = clients.submit(ask, job.port, "/", b"1")
        wait_until(lambda: hold.entered)
        assert ask(job.port, "/ping", method="GET").status == 200 and not reply.done()
        hold.go.set()
        assert reply.result().status == 200


def test_a_failure_is_logged_with_its_cause(logged):
    with serving(Set(BODY, call(lambda body: 1 // body, Slot(BODY)))) as job:
        assert ask(job.port, "/", b"0").status == 502
    assert "POST / was answered with 502" in logged[1] and "zero" in logged[1]


def test_data_cannot_add_a_header_to_the_reply():
    with serving() as job:
        reply = ask(job.port, "/?echo=a%0D%0AX-Other:%20b", b"1")
    assert reply.status == 500 and "X-Other" not in reply.headers


def test_overload_gets_503_with_retry_after(clients):
    hold = Hold()
    with serving(hold.step, max_in_flight=2) as job:
        held = [clients.submit(ask, job.port, "/", b"1") for _ in range(2)]
        wait_until(lambda: len(hold.entered) == 2)
        reply = ask(job.port, "/", b"1")
        assert (reply.status, reply.headers["Retry-After"]) == (503, "1")
        hold.go.set()
        assert [reply.result().status for reply in held] + [ask(job.port, "/", b"1").status] == [200] * 3


def test_the_bodies_held_at_once_are_bounded(clients, monkeypatch):
    monkeypatch.setattr("fanfold.connectors.http.endpoint._MOST_BODY_BYTES_HELD", 1000)
    hold, large = Hold(), b'"%s"' % (b"x" * 2000)
    with serving(hold.step) as job:
        held = clients.submit(ask, job.port, "/", large)
        wait_until(lambda: hold.entered)
        assert ask(job.port, "/", large).status == 503
        hold.go.set()
        assert held.result().status == ask(job.port, "/", large).status == 200


def test_requests_beyond_a_rate_limit_get_429():
    with serving(rate_limit=RateLimit("in", 1, 600)) as job:
        first, second = ask(job.port, "/", b"1"), ask(job.port, "/", b"1")
    assert (first.status, second.status) == (200, 429) and 500 < int(second.headers["Retry-After"]) <= 600


def test_the_timeout_cancels_the_work_and_frees_its_place(logged):
    hold = Hold()
    with serving(hold.step, timeout=0.3, max_in_flight=1) as job:
        assert [ask(job.port, "/", body).status for body in (b"1", b"2")] == [504, 504]
    assert hold.cancelled == [1, 2] and "timeout of 0.3 s" in logged[1]


@contextmanager
def raw(port, data):
    with socket.create_connection(("127.0.0.1", port), timeout=30) as client:
        client.sendall(data)
        yield client


POST = b"POST / HTTP/1.1\r\nHost: h\r\nContent-Length: 2\r\n\r\n12"


def test_a_body_that_stalls_or_breaks_off_is_not_run():
    hold = Hold()
    with serving(hold.step, timeout=0.3) as job:
        with raw(job.port, POST[:-1]):
            pass
        with raw(job.port, POST[:-1]) as client:
            assert client.recv(4096).startswith(b"HTTP/1.1 408")
    assert not hold.entered


def read_to_end(client):
    return b"".join(iter(lambda: client.recv(1 << 20), b""))


def post(body, *headers):
    return b"POST / HTTP/1.1\r\n%sContent-Length: %d\r\n\r\n%s" % (b"".join(headers), len(body), body)


CLOSE = b"Connection: close\r\n"


@pytest.mark.parametrize("size", [10, 600_000])
def test_pipelined_requests_are_answered_in_order(size, clients):
    bodies = [b'"%d%s"' % (number, b"x" * size) for number in range(20)]
    with serving() as job, raw(job.port, b"") as client:
        clients.submit(client.sendall, b"".join(map(post, bodies)) + post(b"0", CLOSE))
        time.sleep(0.2)  # Replies pile up.
        replies = read_to_end(client).split(b"HTTP/1.1 200 OK")[1:]
    assert [reply.partition(b"\r\n\r\n")[2] for reply in replies] == [*bodies, b"0"]


def test_a_request_may_come_a_byte_at_a_time():
    with serving() as job, raw(job.port, b"") as client:
        client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        for byte in post(b"[1,2]", CLOSE):
            client.sendall(bytes([byte]))
            time.sleep(0.001)
        assert read_to_end(client).endswith(b"\r\n\r\n[1,2]")


def test_a_client_that_asks_first_is_told_whether_to_send_its_body():
    expect = b"Expect: 100-continue\r\n"
    with serving(max_body=2) as job:
        with raw(job.port, post(b"12", expect, CLOSE)[:-2]) as client:
            assert client.recv(4096) == b"HTTP/1.1 100 Continue\r\n\r\n"
            client.sendall(b"12")
            assert read_to_end(client).endswith(b"12")
        with raw(job.port, post(b"123", expect)[:-3]) as client:
            assert read_to_end(client).startswith(b"HTTP/1.1 413")


def chunked(pieces, *headers, trailer=b""):
    body = b"".join(b"%x\r\n%s\r\n" % (len(piece), piece) for piece in pieces)
    return b"POST / HTTP/1.1\r\n%sTransfer-Encoding: chunked\r\n\r\n%s0\r\n%s\r\n" % (b"".join(headers), body, trailer)


def replies_in(data):
    """As another implementation of HTTP reads them."""
    while data:
        client = h11.Connection(h11.CLIENT)
        client.send(h11.Request(method="GET", target="/", headers=[("Host", "h")]))
        client.receive_data(data)
        head, *pieces = iter(client.next_event, h11.EndOfMessage())
        yield head.status_code, b"".join(piece.data for piece in pieces)
        data = client.trailing_data[0]


@pytest.mark.parametrize("seed", range(8))
def test_any_mix_of_requests_cut_anywhere_is_answered_in_order(seed, clients):
    random, data, expected = Random(seed), b"", []
    for number in range(30):
        body = b'"%d%s"' % (number, b"x" * random.choice([0, 100, 70_000, 300_000]))
        headers = random.choice([b"", b"X-Empty:\r\n"])
        data += random.choice([post(body, headers), chunked([body[:1], body[1:]], headers, trailer=b"Echo: no\r\n")])
        expected.append(
            (200, body) if len(body) <= 100_000 else (413, b"the body is over the limit of 100,000 bytes\n")
        )
    data += post(b"0", CLOSE)
    starts = [found.start() for found in re.finditer(b"POST", data)]
    cuts = sorted({0, len(data), *(at + random.randrange(120) for at in starts[:-1])})
    with serving(max_body=100_000) as job, raw(job.port, b"") as client:
        client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        received = clients.submit(read_to_end, client)
        for start, end in pairwise(cuts):
            client.sendall(data[start:end])
            time.sleep(random.choice([0, 0.002]))
        assert list(replies_in(received.result())) == [*expected, (200, b"0")]


def test_a_trailer_is_no_header():
    data = chunked([b"1"], trailer=b"X-Late: 1\r\n") + post(b"2", CLOSE)
    with serving(Set(BODY, Slot(METADATA))) as job, raw(job.port, data) as client:
        replies = list(replies_in(read_to_end(client)))
    assert [sorted(json.loads(body)) for _, body in replies] == [
        ["Transfer-Encoding"],
        ["Connection", "Content-Length"],
    ]


def test_a_client_that_sends_all_before_it_reads_still_hears_of_a_refusal():
    with serving(max_body=10) as job, raw(job.port, post(b"1" * 20_000_000, CLOSE)) as client:
        assert read_to_end(client).startswith(b"HTTP/1.1 413")


def test_an_idle_connection_does_not_keep_its_last_body():
    with serving(Set(BODY, call(len, Slot(BODY)))) as job, ExitStack() as clients:
        data = post(b'"%s"' % (b"x" * 1_000_000))
        tracemalloc.start()
        clients.callback(tracemalloc.stop)
        for _ in range(20):
            with HTTPResponse(clients.enter_context(raw(job.port, data))) as reply:
                reply.begin()
                assert reply.read() == b"1000000"
        assert tracemalloc.get_traced_memory()[0] < 8_000_000


def test_http_1_0_is_answered_and_closed():
    with serving() as job, raw(job.port, post(b"5").replace(b"1.1", b"1.0")) as client:
        assert list(replies_in(read_to_end(client))) == [(200, b"5")]


OFFER = b"Connection: Upgrade, HTTP2-Settings\r\nUpgrade: h2c\r\n"


@pytest.mark.parametrize("step", [1, 7, 1000])
def test_an_offer_to_upgrade_is_declined_and_its_body_read(step):
    body = b'"upgrade:"'
    with serving() as job, raw(job.port, b"") as client:
        client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        for data in (post(body), post(body, OFFER), chunked([body], OFFER)):
            for start in range(0, len(data), step):
                client.sendall(data[start : start + step])
                time.sleep(0.001)
            with HTTPResponse(client) as reply:
                reply.begin()
                assert (reply.status, reply.read()) == (200, body)


def test_a_pipelined_offer_to_upgrade_is_not_run_without_its_body():
    with serving() as job, raw(job.port, post(b"1") + post(b"2", OFFER)) as client:
        assert [status for status, _ in replies_in(read_to_end(client))] == [200, 400]


def test_a_reply_has_one_date_and_cookies_come_from_every_line():
    data = post(b"1", b"Cookie: a=1\r\nCookie: b=2; c=3\r\n", CLOSE)
    with serving(Set(BODY, Slot(METADATA))) as job, raw(job.port, data) as client:
        head, _, body = read_to_end(client).partition(b"\r\n\r\n")
    assert len(re.findall(rb"\r\ndate: \w{3}, .* GMT", head)) == 1
    assert json.loads(body).items() >= {"a": "1", "b": "2", "c": "3"}.items()


def coded(port, body, coding="gzip"):
    return ask(port, "/", body, headers={"Content-Encoding": coding})


def test_a_compressed_body_is_decoded_within_the_limit():
    text = b'"%s"' % (b"x" * 199_998)
    whole = gzip.compress(text)
    with serving(decodes=True, max_body=200_000) as job:
        assert coded(job.port, whole).body == coded(job.port, zlib.compress(text), "deflate").body == text
        assert coded(job.port, iter([gzip.compress(text[:9]) + gzip.compress(text[9:])])).body == text
        assert coded(job.port, (whole[at : at + 5] for at in range(0, len(whole), 5))).body == text
        assert coded(job.port, gzip.compress(text + b" ")).status == 413
        assert [coded(job.port, damaged).status for damaged in (whole[:-1], whole + b"more", text)] == [400] * 3
        unknown = coded(job.port, text, "br")
        assert (unknown.status, unknown.headers["Accept-Encoding"]) == (415, "gzip, deflate")
    assert job.summary.counts.succeeded == 4


def test_a_decoded_body_streams_and_loses_the_headers_of_its_coding():
    with serving(decodes=True, stream=True, max_body=None) as job:
        assert json.loads(coded(job.port, gzip.compress(b"abc\n" * 50_000)).body) == [3] * 50_000
    with serving(Set(BODY, Slot(METADATA)), decodes=True) as job:
        assert not json.loads(coded(job.port, gzip.compress(b"1")).body).keys() & {"Content-Encoding", "Content-Length"}


@pytest.mark.parametrize("data", [b"nonsense\r\n\r\n", post(b"1", b"Transfer-Encoding: chunked\r\n")])
def test_what_is_not_a_valid_request_gets_400(data):
    with serving() as job, raw(job.port, data) as client:
        assert read_to_end(client).startswith(b"HTTP/1.1 400")
    assert job.summary.counts.read == 0


def test_head_gets_no_body_and_a_refused_body_does_not_spoil_the_next_request():
    data = b"HEAD /ping HTTP/1.1\r\n\r\n" + post(b"1" * 500_000) + post(b"2", CLOSE)
    with serving(max_body=10) as job, raw(job.port, data) as client:
        replies = read_to_end(client)
    assert b"content-length: 3\r\n\r\nHTTP/1.1 413" in replies and replies.endswith(b"\r\n\r\n2")


def test_endless_headers_and_silent_clients_are_cut_off(monkeypatch):
    monkeypatch.setattr("fanfold.connectors.http.connection.IDLE_SECONDS", 1)
    with serving() as job:
        with raw(job.port, b"POST / HTTP/1.1\r\nX: ") as client, pytest.raises(ConnectionError):
            for _ in range(1000):
                client.sendall(b"x" * 65536)
        for start in (b"", b"POST / HT"):
            with raw(job.port, start) as client:
                assert client.recv(1) == b""
        with raw(job.port, post(b"12").replace(b"POST /", b"POST /other")[:-1]) as client:
            assert read_to_end(client).startswith(b"HTTP/1.1 404")


@pytest.mark.parametrize("cancels", [True, False])
def test_a_disconnect_cancels_the_work_if_the_route_says_so(cancels):
    hold = Hold()
    with serving(hold.step, cancel_on_disconnect=cancels) as job:
        with raw(job.port, POST):
            wait_until(lambda: hold.entered)
        wait_until(lambda: ask(job.port, "/ping").status == 200 and bool(hold.cancelled) == cancels)
        hold.go.set()
    assert job.summary.counts.succeeded == (0 if cancels else 1)


def test_a_streamed_body_arrives_in_pieces():
    with serving(stream=True, max_body=None) as job:
        assert ask(job.port, "/", iter([b"a\r\nb", b"b\n\nc", b"cc"])).body == b"[1,2,0,3]"


def test_stopping_drains(clients):
    hold = Hold()
    with serving(hold.step) as job:
        assert ask(job.port, "/ready", method="GET").status == 200
        held = clients.submit(ask, job.port, "/", b"7")
        wait_until(lambda: hold.entered)
        job.stop()
        wait_until(lambda: ask(job.port, "/ready", method="GET").status == 503)
        assert ask(job.port, "/", b"8").status == 503
        hold.go.set()
        assert held.result().body == b"7"
    assert hold.entered == [7] and job.summary.status == "succeeded"
    with pytest.raises(ConnectionRefusedError):
        ask(job.port, "/")


def test_an_output_that_gives_up_ends_the_run():
    class Full(Sink):
        async def write(self, block, batches):
            raise Abort("the disk is full")

    with serving(sink=Full()) as job:
        assert ask(job.port, "/", b"1").status == 500
        wait_until(lambda: job.summary)
    assert (job.summary.status, str(job.summary.reason)) == ("failed", "the disk is full")


def test_a_busy_port_is_a_usage_error():
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(UsageError, match=r"in use.*--listen"):
        job_of(line(JsonServer(Route(path="/", port=taken.getsockname()[1])))).run()


def test_the_address_is_loopback_unless_one_is_named():
    plain, named = Route(path="/", port=80), Route(path="/", port=80, host="10.0.0.1")
    assert address_of(plain, None) == ("127.0.0.1", 80)
    assert address_of(plain, "81") == ("127.0.0.1", 81)
    assert address_of(named, "81") == ("10.0.0.1", 81)
    assert address_of(named, "[::1]:81") == ("::1", 81)
    with pytest.raises(UsageError, match="--listen"):
        address_of(plain, "web")

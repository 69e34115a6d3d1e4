"""The client against what real services do: compression, stale connections, cookies, proxies and certificates."""

import asyncio
import gzip
import json
import socket
import subprocess
import threading
import zlib
from types import SimpleNamespace

import brotli
import pytest
import zstandard
from support.calls import failure, fetch, outcomes, request, with_caller
from support.network import tcp_server, tls_in_front_of
from support.service import Service

from fanfold.base import limits
from fanfold.base.errors import ItemError
from fanfold.connectors.http.outgoing import origin_of, outgoing
from fanfold.connectors.tls import Pem, Tls

TEXT = b"".join(b"line %d\n" % number for number in range(60_000))
CODED = {
    "gzip": ("gzip", lambda: gzip.compress(TEXT)),
    "two members": ("X-GZIP", lambda: gzip.compress(TEXT[:9]) + gzip.compress(TEXT[9:])),
    "deflate": ("deflate", lambda: zlib.compress(TEXT)),
    "bare deflate": ("deflate", lambda: zlib.compress(TEXT, wbits=-15)),
    "brotli": ("br", lambda: brotli.compress(TEXT, quality=1)),
    "zstd": ("zstd", lambda: zstandard.compress(TEXT)),
    "stacked": ("zstd, gzip", lambda: gzip.compress(zstandard.compress(TEXT))),
}
OK = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok"


def streamed(url, **options):
    async def scenario(caller, _):
        async with caller.stream(request(url, **options)) as chunks:
            return b"".join([chunk async for chunk in chunks])

    return with_caller(scenario)


@pytest.mark.parametrize("case", CODED)
def test_a_content_coding_is_undone_and_a_cut_one_is_an_error(service, case):
    coding, body = CODED[case][0], CODED[case][1]()
    service.respond = lambda seen: (200, body[:-6] if seen.path == "/cut" else body, {"Content-Encoding": coding})
    assert fetch(service.url)["body"] == streamed(service.url) == TEXT
    assert fetch(service.url, "HEAD")["body"] == b""
    assert "truncated" in str(failure(f"{service.url}/cut"))
    with pytest.raises(ItemError, match="truncated"):
        streamed(f"{service.url}/cut")


def test_a_coding_that_is_none_changes_nothing(service):
    service.respond = lambda _: (200, b"plain", {"Content-Encoding": "UTF-8"})
    assert fetch(service.url)["body"] == b"plain"


def test_the_size_limit_holds_without_a_declared_length_and_not_for_head(service, monkeypatch):
    def endless(connection):
        connection.recv(4096)
        connection.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
        while True:
            connection.sendall(TEXT)

    monkeypatch.setattr(limits, "RESPONSE_BYTES", 1000)
    with tcp_server(endless) as port:
        assert "response size limit" in str(failure(f"http://127.0.0.1:{port}"))
    service.respond = lambda _: (200, TEXT)
    assert fetch(service.url, "HEAD")["status"] == 200
    assert streamed(service.url) == TEXT


def test_a_stream_is_not_read_far_ahead_of_its_reader(service):
    async def scenario(caller, _):
        async with caller.stream(request(service.url)) as chunks:
            sizes = []
            async for chunk in chunks:
                sizes.append(len(chunk))
                await asyncio.sleep(0.002)
            return sizes

    service.respond = lambda _: (200, TEXT * 8)
    sizes = with_caller(scenario)
    assert sum(sizes) == 8 * len(TEXT) and max(sizes) < limits.MIB / 2


def test_a_refused_stream_says_why(service):
    service.respond = lambda _: (403, b"no entry " * 100_000)
    with pytest.raises(ItemError, match="answered 403: no entry"):
        streamed(service.url)


def test_only_the_headers_that_are_meant_are_sent(service):
    async def scenario(caller, _):
        await caller.send(request(url, "POST", {"User-Agent": "mine", "X-Empty": ""}, bytes(2 * limits.MIB)))
        await caller.send(request(url, "POST"))
        await caller.send(request(url, "GET", {"X-Once": "1"}))
        await caller.send(request(url, "GET", body=b""))

    url = f"{service.url}/status/200"
    with_caller(scenario)
    large, empty, _, plain = (dict(seen.headers) for seen in service.requests)
    assert (large["User-Agent"], large["X-Empty"], large.keys() & {"Expect", "Content-Type"}) == ("mine", "", set())
    assert (empty["User-Agent"], empty["Content-Length"], service.requests[1].body) == ("fanfold", "0", b"")
    assert sorted(plain) == ["Accept", "Accept-Encoding", "Host", "User-Agent"]


@pytest.mark.parametrize(
    ("url", "sent"),
    [
        ("HTTP://Example.test:80", "http://example.test/"),
        ("https://ada:pw@bücher.test/a b/é?q=ü x#top", "https://xn--bcher-kva.test/a%20b/%C3%A9?q=%C3%BC%20x"),
        ("http://one.test\\@two.test/", "http://one.test/@two.test/"),
        ("http://[::1]:81?a[]={1}", "http://[::1]:81/?a[]={1}"),
    ],
)
def test_a_url_is_read_as_a_browser_reads_it(url, sent):
    assert outgoing(request(url), origin_of(url), None).url == sent


def test_a_redirect_cannot_leave_http(service, tmp_path):
    (file := tmp_path / "own.txt").write_text("own")
    service.respond = lambda _: (302, b"", {"Location": file.as_uri()})
    assert "must start with http" in str(failure(service.url, redirects=3))


def test_a_location_in_utf_8_is_followed(service):
    location = "/echo/süß".encode().decode("latin-1")
    service.respond = lambda seen: (301, b"", {"Location": location}) if seen.path == "/" else (200, seen.path)
    assert json.loads(fetch(service.url, redirects=1)["body"]) == "/echo/s%C3%BC%C3%9F"


def test_cookies_follow_the_redirects_of_one_call_within_their_service(service):
    cookies = {"Set-Cookie": "a=1; Expires=Fri, 01 Jan 2100 00:00:00 GMT", "set-cookie": "b=2; Path=/elsewhere"}
    with Service() as other:
        hops = {"/": ("/in", cookies), "/in": (f"{other.url}/echo", {})}
        service.respond = lambda seen: (302, b"", {"Location": hops[seen.path][0], **hops[seen.path][1]})
        for _ in range(2):
            fetch(service.url, headers={"Cookie": "a=0; own=x"}, redirects=2)
    assert [seen.headers["Cookie"] for seen in service.requests] == ["a=0; own=x", "a=1; own=x"] * 2
    assert [seen.headers["Cookie"] for seen in other.requests] == [None] * 2


class AnswersOnce:
    """A server that hangs up when a second request comes on a connection. The first `together` wait for each other."""

    def __init__(self, together=1):
        self.requests, self._barrier = [], threading.Barrier(together)

    def __call__(self, connection):
        self.requests.append(connection.recv(4096))
        if len(self.requests) <= self._barrier.parties:
            self._barrier.wait(30)
        connection.sendall(OK)
        if second := connection.recv(4096):
            self.requests.append(second)


@pytest.mark.parametrize(
    ("method", "headers", "is_repeated"),
    [("GET", {}, True), ("PUT", {}, True), ("POST", {"Idempotency-Key": "k"}, True), ("POST", {}, False)],
)
def test_a_request_that_meets_a_stale_connection_is_sent_again_only_if_that_is_safe(method, headers, is_repeated):
    async def scenario(caller, _):
        await caller.send(request(f"http://127.0.0.1:{port}", method))
        asked = request(f"http://127.0.0.1:{port}", method, headers)
        return await asyncio.gather(caller.send(asked), return_exceptions=True)

    with tcp_server(server := AnswersOnce()) as port:
        (outcome,) = with_caller(scenario)
    assert sum(map(bool, server.requests)) == 2 + is_repeated
    if is_repeated:
        assert outcome["body"] == b"ok"
    else:
        assert "closed the connection" in str(outcome)


def test_a_pool_full_of_stale_connections_costs_no_call():
    async def scenario(caller, _):
        asked = request(f"http://127.0.0.1:{port}")
        await asyncio.gather(*(caller.send(asked) for _ in range(12)))
        return await caller.send(asked)

    with tcp_server(AnswersOnce(together=12)) as port:
        assert with_caller(scenario)["body"] == b"ok"


def test_a_post_is_not_sent_on_a_connection_that_was_closed_while_idle():
    closed = threading.Semaphore(0)

    def answer_and_close(connection):
        connection.recv(4096)
        connection.sendall(OK)
        connection.shutdown(socket.SHUT_RDWR)
        closed.release()

    async def scenario(caller, _):
        for _ in range(3):
            assert (await caller.send(request(f"http://127.0.0.1:{port}", "POST")))["body"] == b"ok"
            assert closed.acquire(timeout=30)

    with tcp_server(answer_and_close) as port:
        with_caller(scenario)


@pytest.mark.parametrize(
    ("exempt", "is_direct"),
    [("*", True), ("a.test, *", True), ("127.0.0.0/8", True), ("127.0.0.1:{}", True), ("127.0.0.1:1", False)],
)
@pytest.mark.parametrize("variable", ["HTTP_PROXY", "all_proxy"])
def test_no_proxy_exempts_from_the_environments_proxy_and_not_the_flows(
    service, monkeypatch, variable, exempt, is_direct
):
    for name in ("http_proxy", "HTTP_PROXY"):
        monkeypatch.delenv(name, raising=False)
    with Service() as proxy:
        monkeypatch.setenv(variable, proxy.url)
        monkeypatch.setenv("no_proxy", exempt.format(service.server_address[1]))
        fetch(f"{service.url}/echo")
        fetch(f"{service.url}/echo", proxy=proxy.url)
    assert (len(service.requests), len(proxy.requests)) == (is_direct, 2 - is_direct)


def test_roots_in_the_flow_may_be_self_signed_and_replace_all_others(service, certificates, tmp_path, monkeypatch):
    own = SimpleNamespace(leaf=str(tmp_path / "own.pem"), key=str(tmp_path / "own.key"))
    command = ["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1", "-nodes"]
    command += ["-subj", "/CN=own", "-addext", "subjectAltName=IP:127.0.0.1", "-keyout", own.key, "-out", own.leaf]
    subprocess.run(command, check=True, capture_output=True)
    monkeypatch.setenv("SSL_CERT_FILE", certificates.authority)
    tls = Tls(roots=Pem(file=own.leaf))
    with tls_in_front_of(service.server_address[1], own) as port:
        assert fetch(f"https://127.0.0.1:{port}/echo", tls=tls)["status"] == 200
    with tls_in_front_of(service.server_address[1], certificates) as port:
        assert "certificate" in str(failure(f"https://127.0.0.1:{port}/echo", tls=tls))


def test_an_unverified_connection_is_not_reused_for_a_call_that_verifies(service, certificates):
    async def scenario(caller, _):
        await caller.send(request(f"https://127.0.0.1:{port}/echo", tls=Tls(verify=False)))
        await caller.send(request(f"https://127.0.0.1:{port}/echo"))

    with (
        tls_in_front_of(service.server_address[1], certificates) as port,
        pytest.raises(ItemError, match="certificate"),
    ):
        with_caller(scenario)


@pytest.mark.parametrize("secure", [False, True])
def test_the_first_calls_to_a_service_do_not_wait_for_each_others_replies(service, certificates, secure):
    together = threading.Barrier(6)
    service.respond = lambda _: (200, together.wait(20))
    with tls_in_front_of(service.server_address[1], certificates) as port:
        url = f"https://127.0.0.1:{port}" if secure else service.url
        replies = outcomes(*[request(url, tls=Tls(verify=False))] * 6)
    assert sorted(int(reply["body"]) for reply in replies) == list(range(6))

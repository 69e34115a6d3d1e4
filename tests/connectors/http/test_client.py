import asyncio
import gzip
import json
import socket
import threading
import time
from email.utils import formatdate

import pytest
from support.calls import failure, fetch, keyed, outcomes, request, with_caller
from support.cli import free_port, wait_until
from support.network import line, relay, running, tcp_server, tls_in_front_of
from support.plans import plan_of
from support.service import Service

from fanfold import Flow
from fanfold.base import limits
from fanfold.base.errors import Abort, Interrupted
from fanfold.connectors.files import Lines, ValuesSource
from fanfold.connectors.http.client import send
from fanfold.connectors.http.paging import Pager, PagingRules
from fanfold.connectors.http.ports import HttpPoll, HttpSink, HttpStream
from fanfold.connectors.http.requests import Statuses
from fanfold.connectors.http.server import lines_of
from fanfold.connectors.http.urls import basic_auth
from fanfold.connectors.sync_reader import scan_async
from fanfold.connectors.tls import Pem, Tls
from fanfold.plan.build import attribute, call, temporary
from fanfold.plan.nodes import BODY, Effect, Policy, Set, Slot, Split
from fanfold.runtime import limiters
from fanfold.runtime.breaker import trouble_of
from fanfold.runtime.limiters import RateLimit
from fanfold.runtime.owned import cancel_all
from fanfold.runtime.ports import Records
from fanfold.runtime.retries import Backoff, PermanentError, RetryPolicy, is_transient, unless_permanent
from fanfold.runtime.session import RunOptions


def retries(times, on=unless_permanent):
    return RetryPolicy(retries=times, backoff=Backoff(0.001), on=on)


def test_a_call_carries_its_method_headers_and_body(service):
    reply = fetch(f"{service.url}/echo/a%2Fb?q=%26", "PUT", {"X-Name": "Zoë"}, b"[1]", reply_headers=True)
    assert json.loads(reply["body"]) == {"method": "PUT", "path": "/echo/a%2Fb", "query": {"q": "&"}, "body": [1]}
    assert reply["status"] == 200 and reply["headers"]["content-length"] == str(len(reply["body"]))
    assert service.requests[0].headers["X-Name"] == "Zo%C3%AB"


def test_replies_without_a_body_and_compressed_ones(service):
    assert fetch(f"{service.url}/echo", "HEAD")["body"] == fetch(f"{service.url}/status/204")["body"] == b""
    service.respond = lambda _: (200, gzip.compress(b"x" * 500_000), {"Content-Encoding": "gzip"})
    assert fetch(service.url)["body"] == b"x" * 500_000


def test_a_reply_header_that_is_not_text_does_not_fail_the_call(service):
    service.respond = lambda _: (200, 1, {"X-Name": "Zo\xeb"})
    assert fetch(service.url, reply_headers=True)["body"] == b"1"


def test_a_refusal_names_the_call_and_hides_its_secrets(service):
    error = failure(service.url.replace("//", "//me:hunter%402@") + "/status/404?key=abc")
    assert (error.kind, error.status, error.attempts) == ("http", 404, 1)
    assert str(error) == f'GET {service.url}/status/404 answered 404: {{"status": 404}}'
    assert service.requests[0].headers["Authorization"] == basic_auth("me", "hunter@2")


def test_a_connection_error_is_retried_and_says_why():
    error = failure(f"http://127.0.0.1:{free_port()}/?key=abc", retry=retries(2))
    assert (error.kind, error.attempts) == ("target", 3)
    assert "refused" in str(error) and "abc" not in str(error)


def test_a_reply_that_breaks_off_is_an_error():
    def cut_short(connection):
        connection.recv(4096)
        connection.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: 10\r\n\r\nabc")

    with tcp_server(cut_short) as port:
        assert failure(f"http://127.0.0.1:{port}").kind == "target"


@pytest.mark.parametrize("url", ["", "127.0.0.1/a", "ftp://127.0.0.1/a", "http:///a", "http://127.0.0.1:99999/"])
def test_an_invalid_url_fails_at_once(url):
    error = failure(url, retry=retries(3))
    assert isinstance(error, PermanentError) and error.attempts == 1


@pytest.mark.parametrize("headers", [{"A": "hidden\r\nB: c"}, {"A": "hidden\0"}, {"A: b\r\nC": "d"}])
def test_data_cannot_add_a_header(service, headers):
    error = failure(service.url, headers=headers)
    assert "header" in str(error) and "hidden" not in str(error) and not service.requests


def test_data_cannot_change_where_the_body_ends(service):
    fetch(f"{service.url}/echo", "POST", {"Content-Length": "1", "Transfer-Encoding": "gzip"}, b"[1, 2]")
    assert service.requests[0].body == b"[1, 2]"


def test_which_statuses_are_retried(service):
    assert json.loads(fetch(f"{service.url}/flaky/a/2", retry=retries(2))["body"]) == {"attempts": 3}
    url = f"{service.url}/status/500"
    assert failure(url, retry=retries(2)).attempts == 3
    assert failure(url, retry=retries(2, on=Statuses(frozenset({503})))).attempts == 1
    assert failure(url, retry=retries(2, on=Statuses(frozenset({500})))).attempts == 3
    assert fetch(f"{url}/last", retry=retries(2), fail_on_status=False)["status"] == 500
    assert service.calls["/status/500/last"] == 3


def test_the_idempotency_key_is_the_same_for_each_attempt_unless_the_flow_sets_one(service):
    fetch(f"{service.url}/flaky/a/1", retry=retries(1), key="ours")
    fetch(f"{service.url}/echo", headers={"Idempotency-Key": "theirs"}, key="ours")
    assert [seen.headers.get_all("Idempotency-Key") for seen in service.requests] == [["ours"], ["ours"], ["theirs"]]


def test_calls_that_start_together_keep_their_keys_and_fail_or_are_cancelled_alone(service):
    async def scenario(caller, _):
        url, headers = f"{service.url}/header/Idempotency-Key", [{}, {"X": "a\nb"}, {}, {}]
        calls = [caller.send(request(url, headers=given), keyed(f"k{n}")) for n, given in enumerate(headers)]
        tasks = list(map(asyncio.create_task, calls))
        await asyncio.sleep(0)
        tasks[2].cancel()
        return await asyncio.gather(*tasks, return_exceptions=True)

    first, unsendable, cancelled, last = with_caller(scenario)
    assert [json.loads(reply["body"])["value"] for reply in (first, last)] == ["k0", "k3"]
    assert (type(unsendable), type(cancelled)) == (PermanentError, asyncio.CancelledError)


@pytest.mark.parametrize("header", [lambda: "1", lambda: formatdate(time.time() + 2.2, usegmt=True)])
def test_retry_after_pauses_the_whole_service_and_no_timeout_runs_meanwhile(service, header):
    service.respond = lambda seen: (429, 0, {"Retry-After": header()}) if len(service.requests) == 1 else (200, 0)
    calls = [request(f"{service.url}/{name}", retry=retries(1), timeout=0.9) for name in "abc"]
    assert [reply["status"] for reply in outcomes(*calls, concurrency=1)] == [200] * 3
    assert len(service.requests) == 4 and service.requests[1].time - service.requests[0].time > 0.99


def test_a_retry_after_beyond_the_limit_fails_the_item_and_pauses_nothing(service):
    service.respond = lambda seen: (429, 0, {"Retry-After": "3600"}) if seen.path == "/a" else (200, 0)
    error, reply = outcomes(*(request(f"{service.url}/{name}", retry=retries(3)) for name in "ab"), concurrency=1)
    assert (error.status, error.attempts, reply["status"]) == (429, 1, 200) and "3600" in str(error)


def test_stopping_ends_a_back_off(service):
    async def scenario(caller, session):
        asyncio.get_running_loop().call_later(0.3, session.stop)
        await caller.send(request(f"{service.url}/status/500", retry=RetryPolicy(retries=1, backoff=Backoff(200))))

    with pytest.raises(Interrupted):
        with_caller(scenario)
    assert len(service.requests) == 1


def test_every_attempt_takes_a_turn_of_the_flows_rate_limit(service):
    began = time.monotonic()
    fetch(f"{service.url}/flaky/a/2", retry=retries(2), rate_limit=RateLimit("api", 1, 0.2))
    assert service.requests[2].time - began >= 0.4


@pytest.mark.parametrize("cap", [1, 3])
def test_the_cap_holds_across_nested_splits_and_concurrent_records(service, cap):
    def split(*steps):
        into = temporary("outcomes")
        gathered = Set(BODY, attribute(Slot(into), "values"))
        return Split("split", Slot(BODY), BODY, None, steps, Slot(BODY), into, Policy(concurrency=None)), gathered

    get = Effect(None, send, call(lambda _: request(f"{service.url}/delay/5/x"), Slot(BODY)), "get")
    value = [[1, 2, 3]] * 3

    async def run():
        async with Flow(plan_of(*split(get, *split(get))), RunOptions(concurrency=cap)) as flow:
            return await asyncio.gather(flow.arun(value), flow.arun(value))

    assert [result.value for result in asyncio.run(run())] == [value, value]
    assert len(service.requests) == 24 and service.most_open <= cap


class Sockets:
    """A server that sends `reply` for each request and counts the connections."""

    def __init__(self, reply=b""):
        self.reply, self.opened, self.closed = reply, [], []

    def __call__(self, connection):
        self.opened.append(connection)
        try:
            while connection.recv(4096):
                connection.sendall(self.reply)
        finally:
            self.closed.append(connection)

    async def until(self, condition):
        await asyncio.to_thread(wait_until, condition, 20)


OK = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok"


@pytest.mark.parametrize("sent", [b"", OK[:-1]], ids=["headers", "body"])
def test_a_timeout_frees_the_slot_and_the_socket(sent):
    async def scenario(caller, _):
        calls = [caller.send(request(f"http://127.0.0.1:{port}", timeout=0.2)) for _ in range(3)]
        errors = await asyncio.gather(*calls, return_exceptions=True)
        assert [error.kind for error in errors] == ["timeout"] * 3
        await sockets.until(lambda: len(sockets.closed) == len(sockets.opened) > 0)

    with tcp_server(sockets := Sockets(sent)) as port:
        with_caller(scenario, concurrency=1)


def test_a_timeout_tells_of_an_outage_only_if_no_connection_was_made():
    """Nobody accepts, so the first connection fills the backlog, and the kernel ignores the attempts after it."""
    with socket.create_server(("127.0.0.1", 0), backlog=0) as listener:
        call = request(f"http://127.0.0.1:{listener.getsockname()[1]}", timeout=2)
        errors = outcomes(call, call, concurrency=1)
    assert [(error.kind, trouble_of(error)) for error in errors] == [("timeout", None), ("timeout", "unavailable")]


@pytest.mark.parametrize("sent", [b"", OK[:-1]], ids=["headers", "body"])
def test_cancellation_frees_every_slot_and_socket(sent):
    async def scenario(caller, _):
        calls = [asyncio.create_task(caller.send(request(f"http://127.0.0.1:{port}"))) for _ in range(20)]
        await sockets.until(lambda: len(sockets.opened) == 8)
        for task in calls:
            task.cancel()
        await asyncio.wait(calls)
        assert all(task.cancelled() for task in calls)
        await sockets.until(lambda: len(sockets.closed) == 8)

    with tcp_server(sockets := Sockets(sent)) as port:
        with_caller(scenario, concurrency=8)


def test_connections_are_reused_and_closed_with_the_session():
    with tcp_server(sockets := Sockets(OK)) as port:
        replies = outcomes(*[request(f"http://127.0.0.1:{port}")] * 200, concurrency=2)
        assert {reply["body"] for reply in replies} == {b"ok"} and len(sockets.opened) < 20
        wait_until(lambda: len(sockets.closed) == len(sockets.opened), 20)


def test_idle_connections_to_many_services_are_bounded(monkeypatch):
    async def scenario(caller, _):
        for _ in range(12):
            with tcp_server(sockets) as port:
                await caller.send(request(f"http://127.0.0.1:{port}"))
        await sockets.until(lambda: len(sockets.opened) - len(sockets.closed) <= 4)

    monkeypatch.setattr(limiters, "MOST_OPEN_CALLS", 2)
    sockets = Sockets(OK)
    with_caller(scenario, concurrency=1, items_at_once=1)
    assert len(sockets.opened) == 12


@pytest.mark.parametrize("headers", [{}, {"Content-Encoding": "gzip"}], ids=["declared", "compressed"])
def test_a_reply_over_the_limit_is_refused_by_name(service, monkeypatch, headers):
    monkeypatch.setattr(limits, "RESPONSE_BYTES", limits.MIB)
    body = bytes(2 * limits.MIB)
    service.respond = lambda _: (200, gzip.compress(body) if headers else body, headers)
    error = failure(service.url, retry=retries(2))
    assert "response size limit of 1 MiB" in str(error) and error.attempts == 1


def test_credentials_follow_a_redirect_only_within_the_service(service):
    secrets = {"Authorization": "Bearer t", "Cookie": "a=b", "X-Custom": "c"}
    with Service() as other:
        service.respond = lambda seen: (307, 0, {"Location": "/b" if seen.path == "/a" else f"{other.url}/echo"})
        (reply,) = outcomes(request(f"{service.url}/a", "POST", secrets, b"1", redirects=5), concurrency=1)
    assert json.loads(reply["body"])["body"] == 1
    assert {name: service.requests[1].headers[name] for name in secrets} == secrets
    assert [other.requests[0].headers[name] for name in secrets] == [None] * 3


def test_redirects_are_optional_bounded_and_may_turn_into_get(service):
    service.respond = lambda _: (302, 0, {"Location": "/again"})
    assert failure(service.url).status == 302 and len(service.requests) == 1
    assert "redirected too often" in str(failure(service.url, "POST", body=b"1", redirects=2))
    assert [(seen.method, seen.body) for seen in service.requests[1:]] == [("POST", b"1"), ("GET", b""), ("GET", b"")]


def test_tls_is_verified(service, certificates):
    trusting = Tls(roots=Pem(file=certificates.authority))
    with tls_in_front_of(service.server_address[1], certificates) as port:
        assert "certificate" in str(failure(f"https://127.0.0.1:{port}/echo"))
        assert "certificate" in str(failure(f"https://localhost:{port}/echo", tls=trusting))
        assert not service.requests
        assert fetch(f"https://127.0.0.1:{port}/echo", tls=trusting)["status"] == 200


def test_verification_can_be_turned_off(service, certificates):
    tls = Tls(verify=False, certificate=Pem(file=certificates.leaf), key=Pem(file=certificates.key))
    with tls_in_front_of(service.server_address[1], certificates, demands_certificate=True) as port:
        url = f"https://localhost:{port}"
        reply = fetch(f"{url}/echo/a b?c=d", "PUT", body=b"[1]", tls=tls)
        assert json.loads(reply["body"]) == {"method": "PUT", "path": "/echo/a%20b", "query": {"c": "d"}, "body": [1]}
        assert fetch(f"{url}/status/204", tls=tls)["body"] == b""
        assert failure(f"{url}/delay/2000/x", tls=tls, timeout=0.3).kind == "timeout"


def test_the_systems_roots_can_be_set_in_the_environment(service, certificates, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", certificates.authority)
    with tls_in_front_of(service.server_address[1], certificates) as port:
        assert fetch(f"https://127.0.0.1:{port}/echo")["status"] == 200


def test_a_client_certificate_is_presented(service, certificates):
    roots, own = Pem(file=certificates.authority), {"certificate": certificates.leaf, "key": certificates.key}
    with tls_in_front_of(service.server_address[1], certificates, demands_certificate=True) as port:
        assert failure(f"https://127.0.0.1:{port}/echo", tls=Tls(roots=roots)).kind == "target"
        tls = Tls(roots=roots, **{name: Pem(file=path) for name, path in own.items()})
        assert fetch(f"https://127.0.0.1:{port}/echo", tls=tls)["status"] == 200


def test_unusable_tls_settings_end_the_run(service, tmp_path):
    with pytest.raises(Abort, match="cannot read the TLS file"):
        fetch(service.url, tls=Tls(roots=Pem(file=str(tmp_path / "missing.pem"))))
    with pytest.raises(Abort, match="not usable"):
        fetch(service.url.replace("http", "https"), tls=Tls(certificate=Pem("nonsense"), key=Pem("nonsense")))


def test_a_proxy_from_the_flow_or_the_environment_is_used(service, monkeypatch):
    with Service() as proxy:
        fetch(f"{service.url}/echo/1", proxy=proxy.url)
        monkeypatch.setenv("HTTP_PROXY", proxy.url)
        fetch(f"{service.url}/echo/2")
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        fetch(f"{service.url}/echo/3")
    assert (list(proxy.calls), list(service.calls)) == (["/echo/1", "/echo/2"], ["/echo/3"])


@pytest.mark.parametrize("verify", [True, False])
def test_tls_goes_through_a_proxy_in_a_tunnel(service, certificates, verify):
    heads = []

    def tunnel(connection):
        heads.append(connection.recv(4096))
        connection.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
        relay(connection, port)

    with tls_in_front_of(service.server_address[1], certificates) as port, tcp_server(tunnel) as proxy:
        tls = Tls(roots=Pem(file=certificates.authority)) if verify else Tls(verify=False)
        assert fetch(f"https://127.0.0.1:{port}/echo", tls=tls, proxy=f"http://a:b@127.0.0.1:{proxy}")["status"] == 200
    assert heads[0].startswith(b"CONNECT 127.0.0.1:%d " % port) and basic_auth("a", "b").encode() in heads[0]


def test_the_sink_fails_only_the_items_that_were_refused(service):
    sink = HttpSink("out", lambda batch: request(f"{service.url}/status/{batch[0].body}"), most_open=1)
    with running(line(ValuesSource([200, 500, 201]), sink=sink)) as job:
        wait_until(lambda: job.summary)
    assert list(service.calls) == ["/status/200", "/status/500", "/status/201"]
    assert (job.summary.counts.succeeded, job.summary.counts.failed) == (2, 1)
    error = job.summary.causes[0].samples[0]
    assert (error.kind, error.status, error.step, is_transient(error)) == ("output", 500, "out", True)


def collecting(source):
    seen = []
    return seen, running(line(source, Set(None, call(seen.append, Slot(BODY)))))


def test_polling_goes_on_after_a_failure_and_stops_when_asked(service, logged):
    source = HttpPoll(
        Pager(lambda _: request(f"{service.url}/flaky/a/1"), PagingRules()),
        lambda reply: Records([json.loads(reply["body"])]),
    )
    seen, run = collecting(source)
    with run as job:
        wait_until(lambda: len(seen) >= 2)
    assert seen[:2] == [{"attempts": 2}, {"attempts": 3}] and job.summary.status == "succeeded"
    assert "answered 503" in logged[0]


async def scan(chunks):
    async for lines in lines_of(chunks):
        yield Records(lines)


@pytest.mark.parametrize(("end", "status"), [(b"0\r\n\r\n", "succeeded"), (b"", "failed")])
def test_a_streamed_reply_is_read_as_it_arrives(end, status):
    go_on = threading.Event()

    def drip(connection):
        connection.recv(4096)
        connection.sendall(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n3\r\na\nb\r\n")
        go_on.wait(30)
        connection.sendall(b"3\r\nc\r\n\r\n" + end)
        connection.shutdown(socket.SHUT_WR)

    with tcp_server(drip) as port:
        seen, run = collecting(
            HttpStream(Pager(lambda _: request(f"http://127.0.0.1:{port}"), PagingRules()), scan, reconnect=False)
        )
        with run as job:
            wait_until(lambda: seen)
            go_on.set()
            wait_until(lambda: job.summary)
    assert (seen, job.summary.status) == ([b"a", b"bc"], status)


def test_silent_streams_do_not_starve_one_that_speaks():
    async def chunks(*given):
        for chunk in given:
            yield chunk
        await asyncio.Event().wait()

    async def first_block_beside_silence():
        streams = [*(chunks() for _ in range(40)), chunks(b"spoken\n")]
        reads = [asyncio.create_task(anext(scan_async(Lines().read, stream, "a stream"))) for stream in streams]
        try:
            return await asyncio.wait_for(reads[-1], 30)
        finally:
            await cancel_all(reads)

    assert asyncio.run(first_block_beside_silence()).bodies == [b"spoken"]

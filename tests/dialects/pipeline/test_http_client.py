import signal

import pytest
from support import cli
from support.network import tcp_server
from support.pipelines import FAIL_ON_TWO, GATHER, SPLIT, config, counts, flow_file, process, run

import fanfold
from fanfold.connectors.http.multipart import decode_multipart


def call(service, path, **fields):
    return {"url": service.url + path, "retries": 0, **fields}


def bodies(service):
    return [request.body.decode() for request in service.requests]


@pytest.mark.parametrize(
    "wrap",
    [
        lambda http: http,
        lambda http: {"http": http["http"] | {"parallel": True}},
        lambda http: {"http": http["http"] | {"batch_as_multipart": True}},
        lambda http: {"retry": {"processors": [http]}},
        lambda http: {"branch": {"processors": [http]}},
        lambda http: {"branch": {"processors": [http, {"split": {}}]}},
        lambda http: {"workflow": {"meta_path": "", "branches": {"a": {"processors": [http]}}}},
        lambda http: {"for_each": [{"while": {"check": "@http_status_code == null", "processors": [http]}}]},
    ],
)
def test_a_failed_message_passes_calls_by(service, wrap):
    results = process([2, 1], SPLIT, FAIL_ON_TWO, wrap({"http": call(service, "/echo")}))
    assert (results[0], len(results), bodies(service)) == ("!2", 2, ["1"])


def test_a_failed_message_is_sent_where_the_flow_or_the_run_asks(service):
    http = {"http": call(service, "/text/sent")}
    assert process(2, FAIL_ON_TWO, {"catch": [http]}) == ["sent"]
    assert process(2, FAIL_ON_TWO, {"switch": [{"check": "errored()", "processors": [http]}]}) == ["!sent"]
    with fanfold.loads(config(FAIL_ON_TWO, http), pass_failed=True) as flow:
        assert flow.run(2).value == "sent"


def test_parallel_keeps_to_its_cap_and_the_order(service):
    http = {"http": call(service, "/delay/${! 200 - this * 20 }/${! this }")}
    parallel = {"parallel": {"cap": 3, "processors": [http, {"mapping": "root = this.value"}]}}
    assert (process([1, 2, 3, 4, 5], SPLIT, parallel), service.most_open) == (list("12345"), 3)


@pytest.mark.parametrize("parallel", [False, True])
def test_a_request_can_read_its_batch(service, parallel):
    http = {"http": call(service, "/text/${! batch_index() }of${! batch_size() }", parallel=parallel)}
    assert process([7, 8], SPLIT, http) == ["0of2", "1of2"]


def test_a_value_cannot_reshape_the_url_unless_the_flow_says_so(service):
    process({"v": "a/b?c"}, {"http": call(service, "/echo/${! this.v }")})
    process({"v": "a/b?c=d"}, {"http": call(service, "/echo/${! this.v.raw_url() }")})
    assert [(request.path, request.query) for request in service.requests] == [
        ("/echo/a%2Fb%3Fc", {}),
        ("/echo/a/b", {"c": "d"}),
    ]


def test_headers_go_out_and_come_back(service):
    service.respond = lambda request: (200, b"", {"X-Kept": "yes", "X-Other": "no"})
    fields = {
        "headers": {"X-Id": "${! this }"},
        "metadata": {"include_patterns": ["^x-"]},
        "extract_headers": {"include_prefixes": ["x-k"]},
        "basic_auth": {"enabled": True, "username": "u", "password": "open sesame"},
    }
    with fanfold.loads(config({"http": call(service, "/", **fields)})) as flow:
        (message,) = flow.run(7, {"x-sent": 1, "private": 2}).messages
    headers = service.requests[0].headers
    assert message.metadata == {"x-sent": 1, "private": 2, "x-kept": "yes", "http_status_code": 200}
    assert [headers[name] for name in ("X-Id", "x-sent", "private")] == ["7", "1", None]
    assert headers["Authorization"] == "Basic dTpvcGVuIHNlc2FtZQ=="


def test_a_batch_as_one_multipart_request(service):
    service.respond = lambda request: (200, request.body, {"Content-Type": request.headers["Content-Type"]})
    assert process([1, 2], SPLIT, {"http": call(service, "/", batch_as_multipart=True)}) == ["1", "2"]
    (request,) = service.requests
    assert [part.body for part in decode_multipart(request.headers["Content-Type"], request.body)] == [b"1", b"2"]


def test_one_thread_keeps_calls_apart(tmp_path, service):
    pipeline = {"threads": 1, "processors": [{"http": call(service, "/delay/30/x")}]}
    assert (counts(run(tmp_path, stdin="1\n2\n3\n", pipeline=pipeline)), service.most_open) == ((3, 0, 0, 0), 1)


def test_the_output_sends_archived_batches_without_the_failed(tmp_path, service):
    output = call(service, "/echo", max_in_flight=1, batching={"count": 2, "processors": [GATHER]})
    done = run(tmp_path, FAIL_ON_TWO, stdin="1\n2\n3\n4\n", output={"http_client": output})
    assert (done.returncode, counts(done), bodies(service)) == (3, (3, 1, 0, 0), ["[1,3]", "[4]"])


def test_every_message_of_a_refused_batch_fails(tmp_path, service):
    service.respond = lambda request: (400 if b"3" in request.body else 200, {})
    output = call(service, "/", batching={"count": 2, "processors": [GATHER]})
    assert counts(run(tmp_path, stdin="1\n2\n3\n4\n5\n", output={"http_client": output})) == (3, 2, 0, 0)


def test_a_refused_batch_is_shown_as_its_first_message(tmp_path, service):
    output = call(service, "/status/400", batching={"count": 2, "processors": [GATHER]})
    assert "  record 0: 7\n" in run(tmp_path, stdin="7\n8\n", output={"http_client": output}).stderr


def test_only_the_failed_write_is_made_again(tmp_path, service):
    output = {"http_client": call(service, "/flaky/${! this }/${! this }")}
    done = run(tmp_path, stdin="0\n1\n", output=output)
    assert (done.returncode, sorted(bodies(service)), "again in" in done.stderr) == (0, ["0", "1", "1"], True)


def test_a_finite_run_gives_up_on_a_service_that_stays_down(tmp_path, service):
    done = run(tmp_path, stdin="1\n2\n", output={"http_client": call(service, "/status/503")})
    assert (done.returncode, counts(done), "stays unavailable" in done.stderr) == (1, (0, 0, 0, 2), True)


def test_a_request_that_cannot_be_made_fails_alone(tmp_path, service):
    output = {"http_client": call(service, "/echo/${! content() }", headers={"X-Id": "${! content() }"})}
    done = run(tmp_path, stdin="..\na\x01\nb\n", output=output)
    assert (done.returncode, counts(done)) == (3, (1, 2, 0, 0))


def test_the_retry_output(tmp_path, service):
    def retry(path):
        waits = {"initial_interval": "1ms"}
        return {"retry": {"max_retries": 2, "backoff": waits, "output": {"http_client": call(service, path)}}}

    assert run(tmp_path, stdin="1\n", output=retry("/flaky/a/2")).returncode == 0
    assert counts(run(tmp_path, stdin="1\n", output=retry("/flaky/b/3"))) == (0, 1, 0, 0)
    assert len(service.requests) == 6


def test_fallback_reaches_an_output_that_batches(tmp_path, service):
    second = call(service, "/echo", batching={"count": 9, "processors": [GATHER]})
    output = {"fallback": [{"http_client": call(service, "/status/503")}, {"http_client": second}]}
    done = run(tmp_path, stdin="1\n2\n", output=output)
    assert (done.returncode, bodies(service)[-1]) == (0, "[1,2]")


def test_a_sequential_fan_out_stops_at_the_first_refusal(tmp_path, service):
    outputs = [{"http_client": call(service, "/status/${! this }")}, {"stdout": {}}]
    output = {"broker": {"pattern": "fan_out_sequential_fail_fast", "outputs": outputs}}
    done = run(tmp_path, stdin="200\n503\n", output=output)
    assert (done.stdout, counts(done)) == ("200\n", (1, 1, 0, 0))


def test_the_input_polls_until_it_is_stopped(tmp_path, service, started):
    service.respond = lambda request: (200, b"" if request.attempt == 2 else str(request.attempt).encode())
    limits = [{"label": "r", "local": {"count": 1, "interval": "20ms"}}]
    source = {"http_client": call(service, "/", rate_limit="r")}
    process = started("run", flow_file(tmp_path, input=source, rate_limit_resources=limits))
    assert [process.stdout.readline() for _ in range(2)] == ["1\n", "3\n"]
    process.send_signal(signal.SIGTERM)
    assert (process.wait(30), service.requests[0].method) == (0, "GET")


def test_the_input_streams_through_a_scanner(tmp_path, service):
    service.respond = lambda request: (200, b"n\n" + b"".join(b"%d\n" % number for number in range(30_000)))
    stream = {"enabled": True, "reconnect": False, "scanner": {"csv": {}}}
    done = run(tmp_path, input={"http_client": call(service, "/", stream=stream)})
    assert cli.json_lines(done.stdout) == [{"n": str(number)} for number in range(30_000)]


def test_a_single_stream_that_is_stopped_before_its_end_is_interrupted(tmp_path, started):
    def one_line_of_more(connection):
        connection.recv(1 << 16)
        connection.sendall(b"HTTP/1.1 200 OK\r\ncontent-length: 100\r\n\r\nfirst\n")
        connection.recv(1)

    with tcp_server(one_line_of_more) as port:
        source = {"url": f"http://127.0.0.1:{port}/", "stream": {"enabled": True, "reconnect": False}}
        running = started("run", flow_file(tmp_path, input={"http_client": source}))
        assert running.stdout.readline() == "first\n"
        running.send_signal(signal.SIGINT)
        assert running.wait(20) == 130

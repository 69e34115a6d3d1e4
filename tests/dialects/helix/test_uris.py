"""Triggers and targets, through the command."""

import json
import signal
import socket
import threading
import time
from pathlib import Path

import pytest
from support import client
from support.cli import fanfold, free_port, json_lines, wait_for_port, wait_until
from support.helix import BOOM, FAIL_IF_BAD, body, header, load, split, workflow, write_flow
from support.kafka import kafka  # noqa: F401

from fanfold import RunError

PRINT = {"target": "stdout://"}
JSON = {"Content-Type": "application/json"}


def ask(port, path, content=None, headers=JSON, method="POST"):
    reply = client.ask(port, path, content, method, headers)
    return reply.status, json.loads(reply.text) if reply.getheader("Content-Type") == "application/json" else reply.text


@pytest.fixture
def serve(tmp_path, started):
    """Serves a workflow for each path, all on one port."""

    def start(routes):
        port = free_port()
        workflows = [
            workflow(f"w{n}", f"http://127.0.0.1:{port}{path}", *routes[path]) for n, path in enumerate(routes)
        ]
        process = started("run", write_flow(tmp_path, *workflows))
        wait_for_port(port)
        return port, process

    return start


def test_the_example_runs_from_the_repository_root():
    done = fanfold("run", "examples/helix/price-lines.yaml", cwd=Path(__file__).parents[3])
    assert done.returncode == 0
    assert [line.get("amount", line.get("total")) for line in json_lines(done.stdout)] == [99.95, 8.2, 108.15, 0.3, 0.3]


def test_lines_are_priced_and_their_list_is_produced(tmp_path, kafka):  # noqa: F811
    priced = body(
        "%sl 2.0\noutput application/json\ninput payload\n---\n{sku: payload.sku, sum: payload.n * payload.p}"
    )
    steps = split(priced, on="body().lines", strategy="list"), {"target": f"kafka://priced?brokers={kafka.brokers}"}
    order = {"lines": [{"sku": "a", "n": 5, "p": 19.99}, {"sku": "b", "n": 2, "p": 3}]}
    done = fanfold(
        "run", write_flow(tmp_path, workflow("w", {"uri": "direct://in"}, *steps)), "--data", json.dumps(order)
    )
    assert (done.returncode, done.stdout) == (0, "")
    (record,) = kafka.records("priced")
    assert json.loads(record.value()) == [{"sku": "a", "sum": 99.95}, {"sku": "b", "sum": 6}]


def test_a_request_fans_out_to_shards_and_gets_their_answers(serve, service):
    def shards(path):
        query = {"target": f"{service.url}/{path}/{{HelixSplitIndex}}"}
        return [body('["x", "y"]'), split(query, parallel=True, stop_on_exception=True, strategy="map")]

    port, process = serve({"/q": shards("text"), "/broken": shards("status/500")})
    assert ask(port, "/q", method="GET") == (200, {"0": "0", "1": "1"})
    status, reply = ask(port, "/broken")
    assert (status, reply["error"]["kind"], set(reply["error"])) == (502, "http", {"kind", "message", "index"})
    process.send_signal(signal.SIGTERM)
    assert process.wait(60) == 0


def test_http_replies(serve, service):
    port, _ = serve(
        {
            "/echo?methods=POST,put&max-body=20": [body("body()")],
            "/orders/{id}": [body('["id", "q", "X-A", "HelixHttpPath", "HelixReplyStatus"] map header($)')],
            "/created": [header("HelixReplyStatus", "201")],
            "/dropped": [{"filter": {"starlang": "false"}}],
            "/fails": [split(FAIL_IF_BAD)],
            "/slow": [{"target": {"uri": f"{service.url}/delay/2000/x", "timeout": 20}}],
            "/commit": [{"target": f"{service.url}/status/500?transacted=true"}],
            "/table": [body("output application/csv\n---\nbody()")],
        }
    )
    assert ask(port, "/echo", '{"a": 1}') == (200, {"a": 1})
    assert ask(port, "/echo", '{"a": 1}', {}, "PUT") == (200, '{"a": 1}')
    given = {"X-A": "header", "Q": "header", "HelixReplyStatus": "500"}
    assert ask(port, "/orders/7?q=query&id=0", headers=given) == (200, ["7", "query", "header", "/orders/7", None])
    assert ask(port, "/created", "1") == (201, 1)
    assert ask(port, "/table", '[{"a": 1}]') == (200, "a\n1\n")
    assert ask(port, "/echo") == ask(port, "/dropped", "1") == (204, "")
    assert ask(port, "/fails", '["a", "bad"]') == (
        500,
        {"error": {"kind": "expression", "message": "boom", "index": 1}},
    )
    refused = [
        ask(port, "/echo", "{"),
        ask(port, "/nowhere"),
        ask(port, "/echo", method="GET"),
        ask(port, "/echo", "1" * 21),
        ask(port, "/commit", "1"),
        ask(port, "/slow"),
    ]
    assert [status for status, reply in refused if reply["error"]["message"]] == [400, 404, 405, 413, 502, 504]


def test_a_streamed_request_is_split_as_it_arrives(serve, service):
    port, _ = serve({"/in?stream=true&format=jsonl": [split({"target": f"{service.url}/echo"}, streaming=True)]})

    def lines():
        yield b"1\n"
        wait_until(lambda: service.requests)
        yield b"\n2"

    assert ask(port, "/in", lines()) == (204, "")
    assert ask(port, "/in", "3\n{\n4\n")[0] == 400
    assert [request.json() for request in service.requests] == [1, 2, 3]


LARGE = json.dumps({"id": 7, "data": {"items": ["x" * 1000] * 3000}}).encode()


def test_the_array_of_a_large_request_is_split_as_it_arrives(serve, service):
    steps = body("sizeOf(body())"), {"target": f"{service.url}/echo"}, body("body().body")
    items = split(*steps, on="body().data.items", streaming=True, group=1100, strategy="list")
    port, _ = serve({"/in?stream=true": [header("id", "body().id"), items]})

    def parts():
        yield LARGE[:-10]
        wait_until(lambda: service.requests)
        yield LARGE[-10:]

    assert ask(port, "/in", parts()) == (200, [1100, 1100, 800])


def test_a_large_request_is_set_aside_for_what_the_flow_needs_first(serve):
    shown = body('[header("id"), property("HelixSplitSize")]')
    items = split(shown, on="body().data.items", strategy="latest")
    port, _ = serve(
        {"/in?stream=true": [header("id", "body().id"), items], "/whole?stream=true": [body("sizeOf(body())")]}
    )
    assert ask(port, "/in", LARGE) == (200, [7, 3000])
    assert ask(port, "/in", LARGE.replace(b'"id": 7, ', b"")[:-1] + b', "id": 8}') == (200, [8, 3000])
    assert ask(port, "/whole", LARGE) == (200, 2)


def test_a_broken_large_request_fails_alone_and_commits_nothing(serve, service):
    items = split(body("1"), on="body().data.items", streaming=True)
    send = {"target": f"{service.url}/echo?transacted=true"}
    port, _ = serve({"/in?stream=true": [items, send], "/short?stream=true&max-body=2500000": [items]})
    for broken in (LARGE[:-5], LARGE[:-1], LARGE + b"]", LARGE[:-3] + b",]}}", b"<" + LARGE):
        assert ask(port, "/in", broken)[0] == 400
    assert ask(port, "/short", iter([LARGE]))[0] == 413
    assert (ask(port, "/in", LARGE)[0], len(service.requests)) == (204, 1)


def test_a_caller_who_leaves_a_large_request_frees_its_place(serve, service):
    items = split({"target": f"{service.url}/echo"}, on="body().data.items", streaming=True, group=2500)
    port, process = serve({"/in?stream=true&format=json&max-in-flight=1": [items]})
    with socket.create_connection(("127.0.0.1", port)) as caller:
        caller.sendall(b"POST /in HTTP/1.1\r\nHost: a\r\nContent-Length: 9000000\r\n\r\n" + LARGE[:-10])
        wait_until(lambda: service.requests)
    wait_until(lambda: ask(port, "/in", '{"data": {"items": []}}')[0] == 204)
    process.send_signal(signal.SIGTERM)
    assert process.wait(20) == 0


def test_a_caller_who_leaves_cancels_the_exchange_and_frees_its_place(serve, service):
    steps = [{"target": f"{service.url}/echo?transacted=true"}, {"target": f"{service.url}/echo/began"}]
    port, _ = serve({"/in?max-in-flight=1": [*steps, {"delay": {"starlang": 'header("wait")'}}]})
    with socket.create_connection(("127.0.0.1", port)) as caller:
        caller.sendall(b"GET /in?wait=1h HTTP/1.1\r\nHost: a\r\n\r\n")
        wait_until(lambda: service.requests)
        assert ask(port, "/in?wait=0")[0] == 503
    wait_until(lambda: ask(port, "/in?wait=0")[0] == 200)
    assert service.calls == {"/echo/began": 2, "/echo": 1}


@pytest.mark.parametrize(
    ("step", "content_type", "content"),
    [
        (body("{a: 1}"), "application/json", b'{"a":1}'),
        (body('"a"'), "text/plain", b"a"),
        (body('"é"'), "text/plain; charset=utf-8", "é".encode()),
        (body('output application/json\n---\n"a"'), "application/json", b'"a"'),
        ({"multicast": {"steps": [body("output application/csv\n---\n[{a: 1}]")]}}, "application/csv", b"a\n1\n"),
        (body("null"), None, b""),
    ],
)
def test_the_media_type_decides_what_a_target_sends(service, step, content_type, content):
    with load(step, {"target": f"{service.url}/echo?a=1&transacted=false"}) as flow:
        flow.run()
    (sent,) = service.requests
    assert sent.headers["Content-Type"] == content_type
    assert (sent.body, sent.method, sent.query) == (content, "POST" if content else "GET", {"a": "1"})


def test_which_headers_reach_an_http_target(service):
    headers = {"x-a": "mine", "X-Flag": True, "X-List": [1], "Cookie": "c", "Host": "elsewhere", "Content-Type": "x/y"}
    with load({"target": {"uri": f"{service.url}/echo", "headers": {"X-A": "{X-Flag} /"}}}) as flow:
        flow.run(1, headers)
        with pytest.raises(RunError, match="line break"):
            flow.run(1, {**headers, "X-B": "a\r\nb: c"})
    (sent,) = [request.headers for request in service.requests]
    assert [sent.get_all(name) for name in ("X-A", "X-Flag", "X-List", "Cookie")] == [["true /"], ["true"], None, None]
    assert (sent["Content-Type"], f"http://{sent['Host']}") == ("application/json", service.url)


@pytest.mark.parametrize(
    ("name", "options", "content", "expected"),
    [
        ("a.json", "", "\ufeff[1,\n2]", [[1, 2]]),
        ("a.ndjson", "", "1\n\n[2]\n", [1, [2]]),
        ("a.txt", "", "1\n2", ["1\n2"]),
        ("a.txt", "?format=lines", "1\r\nb\n", ["1", "b"]),
        ("a.csv", "?format=csv", "id\n007\n", [{"id": "007"}]),
        ("a.jsonl", "?stream=true", "1\n2\n", [[1, 2]]),
    ],
)
def test_file_formats(tmp_path, name, options, content, expected):
    (tmp_path / name).write_text(content)
    flow = write_flow(tmp_path, workflow("w", f"file://{name}{options}", body("{got: body()}"), PRINT))
    assert json_lines(fanfold("run", flow, cwd=tmp_path).stdout) == [{"got": value} for value in expected]


def test_files_are_read_in_name_order_and_a_failed_exchange_stops_no_other(tmp_path):
    (tmp_path / "b.jsonl").write_text('"c"\n')
    (tmp_path / "a.jsonl").write_text('"a"\n"bad"\n{\n"b"\n')
    targets = [{"target": "file://out/{HelixFileName}?mode=overwrite"}, {"target": "file://out/all%20lines"}]
    done = fanfold("run", write_flow(tmp_path, workflow("w", "file://*.jsonl", FAIL_IF_BAD, *targets)), cwd=tmp_path)
    written = {path.name: path.read_text() for path in (tmp_path / "out").iterdir()}
    assert (done.returncode, written) == (3, {"a.jsonl": "b\n", "b.jsonl": "c\n", "all lines": "a\nb\nc\n"})


@pytest.mark.parametrize("name", ["..", "a/b", "a\\b", None, ["a"]])
def test_data_cannot_choose_another_folder(tmp_path, name):
    with pytest.raises(RunError) as raised:
        load({"target": f"file://{tmp_path}/{{name}}/out"}).run(1, {"name": name})
    assert (raised.value.failure.kind, list(tmp_path.iterdir())) == ("target", [])


@pytest.mark.parametrize(("stream", "sizes"), [("true", [-1, -1]), ("false", [3])])
def test_a_streamed_document_gives_a_stream_and_any_other_an_array(tmp_path, stream, sizes):
    items = split(FAIL_IF_BAD, body('property("HelixSplitSize")'), PRINT, on="body().data.items", streaming=True)
    flow = write_flow(tmp_path, workflow("w", f"stdin://?format=json&stream={stream}", items))
    done = fanfold("run", flow, stdin='{"data": {"items": ["a", "bad", "c"]}}')
    assert (done.returncode, json_lines(done.stdout)) == (1, sizes)


def test_a_replaced_input_shows_the_final_body_of_the_chosen_workflow(tmp_path):
    flow = write_flow(tmp_path, workflow("a", "timer://t", BOOM), workflow("b", "timer://t", body("body() + 1")))
    assert fanfold("run", flow, "--workflow", "b", "--data", "1").stdout == "2\n"


def test_timers_tick_side_by_side_and_never_overlap(tmp_path, service):
    tick = body('[body(), property("HelixTimerCounter")]')
    slow = workflow("slow", "timer://a?period=1&count=3", {"target": f"{service.url}/delay/20/x"})
    done = fanfold(
        "run", write_flow(tmp_path, workflow("w", "timer://b?period=5ms&delay=1&count=2", tick, PRINT), slow)
    )
    assert (done.returncode, json_lines(done.stdout)) == (0, [[None, 1], [None, 2]])
    assert (len(service.requests), service.most_open) == (3, 1)


def test_an_endless_timer_stops_at_once(tmp_path, started):
    process = started("run", write_flow(tmp_path, workflow("w", "timer://t?period=1h", body("1"), PRINT)))
    assert process.stdout.readline() == "1\n"
    process.send_signal(signal.SIGTERM)
    assert process.wait(20) == 0


def test_a_timer_that_is_stopped_before_its_last_tick_is_interrupted(tmp_path, started):
    tick = body('property("HelixTimerCounter")')
    process = started("run", write_flow(tmp_path, workflow("w", "timer://t?period=1h&count=2", tick, PRINT)))
    assert process.stdout.readline() == "1\n"
    process.send_signal(signal.SIGINT)
    assert process.wait(20) == 130


def test_kafka_in_and_out(tmp_path, started, kafka, monkeypatch):  # noqa: F811
    monkeypatch.setenv("KAFKA_BROKERS", kafka.brokers)
    headers = {"tenant": "acme", "HelixNote": "x", "trace": b"\xfe"}
    kafka.produce("in", [b'["a", "b"]', b"text", b'["c"]'], key=b"k\xff", headers=headers, partition=0)
    send = split({"target": "kafka://out-{tenant}?transacted=true"}, share_unit_of_work=True)
    process = started("run", write_flow(tmp_path, workflow("relay", "kafka://in?from=earliest", send)))
    records = kafka.wait_for("out-acme", 3, timeout=90)
    assert [record.value() for record in records] == [b"a", b"b", b"c"]
    assert (records[0].key(), records[0].headers()) == (b"k\xff", [("tenant", b"acme"), ("trace", b"\xfe")])
    process.send_signal(signal.SIGTERM)
    assert process.wait(60) == 3
    assert kafka.committed("relay", "in")[0] == 3


def aggregate(*steps, **options):
    return {"aggregate": {**{name.replace("_", "-"): value for name, value in options.items()}, "steps": steps}}


def test_the_end_of_the_input_completes_open_groups(tmp_path):
    report = body('[property("HelixAggregatedKey"), header("first"), body()]')
    totals = aggregate(body("sizeOf(body())"), PRINT, completion_size=9)
    groups = aggregate(report, PRINT, totals, correlation="body() mod 2", completion_size=2)
    flow = write_flow(tmp_path, workflow("w", "stdin://", header("first", "body()"), groups))
    done = fanfold("run", flow, stdin="1\n2\n3\n")
    assert (done.returncode, json_lines(done.stdout)) == (0, [["1", 1, [1, 3]], ["0", 2, [2]], 2])


@pytest.mark.parametrize("size", [1, 2])
def test_a_groups_error_is_never_lost(size):
    with pytest.raises(RunError, match="boom"):
        load(aggregate(BOOM, completion_size=size)).run(1)


def test_runs_of_one_flow_share_no_group(service):
    with load(aggregate({"target": f"{service.url}/echo"}, completion_size=2), {"delay": 50}) as flow:
        threads = [threading.Thread(target=flow.run, args=(number,)) for number in (1, 2)]
        for action in (threading.Thread.start, threading.Thread.join):
            for thread in threads:
                action(thread)
    assert sorted(request.json() for request in service.requests) == [[1], [2]]


def test_a_cancelled_run_leaves_no_timer_behind(service):
    with load(aggregate({"target": f"{service.url}/echo"}, completion_timeout=300), {"delay": "1h"}) as flow:
        with pytest.raises(RunError, match="timed out"):
            flow.run(1, timeout=0.01)
        time.sleep(0.5)
    assert not service.requests


def test_an_open_group_survives_a_crash(serve, started, service):
    groups = aggregate({"target": f"{service.url}/echo"}, correlation='header("k")', completion_size=2)
    port, process = serve({"/in": [groups]})
    for key, number in [("a", 1), ("a", 2), ("a", 3), ("b", 4)]:
        assert ask(port, f"/in?k={key}", str(number)) == (200, number)
    process.kill()
    process.wait()
    resumed = started("runs", "resume", "last")
    wait_for_port(port)
    assert ask(port, "/in?k=a", "5") == (200, 5)
    resumed.send_signal(signal.SIGTERM)
    assert resumed.wait(60) == 0
    assert [request.json() for request in service.requests] == [[1, 2], [3, 5], [4]]


@pytest.mark.parametrize("members", ["1 0 2 3", "2 3 1 0", "2 3 0"])
def test_a_group_that_failed_is_retried_whole(tmp_path, members):
    def flow(divisor):
        steps = split(body(f"[body(), 6 / {divisor}]"), strategy="list"), {"target": f"file://{tmp_path}/out"}
        return write_flow(tmp_path, workflow("w", "stdin://", aggregate(*steps, completion_size=2)))

    assert fanfold("run", flow("body()"), stdin=members.replace(" ", "\n")).returncode == 3
    assert fanfold("runs", "retry", "last", "--flow", flow("1"), "--yes").returncode == 0
    groups = [[member for member, _ in group] for group in json_lines((tmp_path / "out").read_text())]
    assert groups == [[2, 3], [1, 0] if "1" in members else [0]]


def test_a_failed_tick_is_retried_with_its_counter(tmp_path):
    tick = body('[body(), headers(), property("HelixTimerCounter")]')
    assert fanfold("run", write_flow(tmp_path, workflow("w", "timer://t?period=1&count=2", BOOM))).returncode == 3
    fixed = write_flow(tmp_path, workflow("w", "timer://t?period=1&count=2", tick, PRINT))
    assert json_lines(fanfold("runs", "retry", "last", "--flow", fixed).stdout) == [[None, {}, 1], [None, {}, 2]]


@pytest.mark.parametrize(("before", "left"), [([], None), ([header("id", "body().id")], {"id": 1, "items": [2]})])
def test_a_streamed_document_is_gone_unless_another_step_has_parsed_it(tmp_path, before, left):
    steps = *before, split(body("body()"), on="body().items", streaming=True), PRINT
    flow = write_flow(tmp_path, workflow("w", "stdin://?format=json&stream=true", *steps))
    assert json_lines(fanfold("run", flow, stdin='{"id": 1, "items": [2]}').stdout) == [left]


def test_a_large_document_is_split_in_groups_without_being_held(tmp_path):
    (tmp_path / "large.json").write_text(json.dumps({"items": ["x" * 1000] * 20_001}))
    steps = split(body("sizeOf(body())"), on="body().items", group=1000, strategy="list"), PRINT
    done = fanfold("run", write_flow(tmp_path, workflow("w", "file://large.json", *steps)), cwd=tmp_path)
    assert json_lines(done.stdout) == [[1000] * 20 + [1]]
    assert "loaded whole" not in done.stderr


def test_a_large_document_is_counted_without_being_held_and_a_retry_knows_its_size(tmp_path):
    (tmp_path / "large.json").write_text(json.dumps({"items": ["x" * 1000] * 3000 + ["bad"]}))
    shown = body('[property("HelixSplitSize"), property("HelixSplitComplete")]')

    def flow(*steps):
        last = {"filter": {"starlang": 'property("HelixSplitIndex") >= 2999'}}
        items = split(last, *steps, shown, PRINT, on="body().items", max_failed_records=9)
        return write_flow(tmp_path, workflow("w", "file://large.json", items))

    done = fanfold("run", flow(FAIL_IF_BAD), cwd=tmp_path)
    assert json_lines(done.stdout) == [[3001, False]]
    assert "loaded whole" not in done.stderr
    assert json_lines(fanfold("runs", "retry", "last", "--flow", flow(), cwd=tmp_path).stdout) == [[3001, True]]

import json
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import yaml
from support import cli, client
from support.pipelines import FAIL_ON_TWO, GATHER, SPLIT, flow_file

from fanfold.connectors.http.multipart import MultipartPart, decode_multipart, encode_multipart

FOUNDATION = Path(__file__).parents[3] / "examples/data-routing/order-processing-foundation.yaml"
REPLY = {"sync_response": {}}


class Server:
    def __init__(self, started, path):
        self.port = cli.free_port()
        self.process = started("run", path, "--listen", self.port)
        cli.wait_for_port(self.port)

    def ask(self, body, path="/post", method="POST", headers=None):
        self.reply = client.ask(self.port, path, body, method, headers)
        return self.reply.status, self.reply.body

    def stop(self):
        """What it printed."""
        self.process.send_signal(signal.SIGTERM)
        output, errors = self.process.communicate(timeout=60)
        assert "Traceback" not in errors, errors
        return output


@pytest.fixture
def serve(started, tmp_path):
    def start(*processors, server=None, **sections):
        return Server(started, flow_file(tmp_path, *processors, **{"input": {"http_server": server or {}}} | sections))

    return start


def test_store_split_restore_on_the_foundation_prints_two_line_items(started, tmp_path):
    job = yaml.safe_load(FOUNDATION.read_text())
    job["config"]["pipeline"]["processors"] = [
        {"mapping": "meta order_id = this.order_id\nmeta email = this.customer.email\nroot = this"},
        {"unarchive": {"format": "json_array", "field": "items"}},
        {"mapping": 'root = this\nroot.order_id = meta("order_id")\nroot.email = meta("email")'},
    ]
    (tmp_path / "splitter.yaml").write_text(yaml.safe_dump(job))
    server = Server(started, tmp_path / "splitter.yaml")
    items = [{"sku": "A", "unit_price": 19.99}, {"sku": "B", "unit_price": 49.99}]
    order = json.dumps({"order_id": "o-1", "customer": {"email": "a@example.com"}, "items": items}, indent=2)
    assert server.ask(order, "/orders", headers={"Content-Type": "application/json"}) == (200, b"")
    assert cli.json_lines(server.stop()) == [item | {"order_id": "o-1", "email": "a@example.com"} for item in items]


def test_the_foundation_adds_a_timestamp(started):
    server = Server(started, FOUNDATION)
    server.ask('{"order_id": 1}', "/orders")
    assert list(json.loads(server.stop())) == ["order_id", "received_at"]


def test_the_status_says_how_it_went(serve):
    output = {"switch": [{"check": "this == 3", "output": {"reject": "no threes"}}, {"output": {"stdout": {}}}]}
    server = serve(SPLIT, FAIL_ON_TWO, output=output)
    assert [server.ask(body)[0] for body in ("[]", "[1", "{}", "[3]")] == [200, 400, 422, 502]
    status, body = server.ask("[1, 2]")
    assert (status, json.loads(body)) == (422, {"succeeded": 1, "failed": 1, "error": "two"})
    assert (server.ask("[]", method="PUT")[0], server.ask("[]", "/other")[0]) == (405, 404)
    assert server.stop() == "1\n"


def test_a_request_can_time_out_or_be_limited(serve):
    limits = [{"label": "r", "local": {"count": 1, "interval": "1h"}}]
    settings = {"timeout": "50ms", "rate_limit": "r"}
    server = serve({"sleep": {"duration": "1m"}}, server=settings, rate_limit_resources=limits)
    assert [server.ask("1")[0] for _ in range(2)] == [504, 429]


def test_metadata_comes_from_the_request(serve):
    server = serve({"mapping": "root = @"}, server={"path": "/a/{id}", "allowed_verbs": ["put"]}, output=REPLY)
    headers = {"x-my-header": "h", "Cookie": "c=1", "User-Agent": "test"}
    metadata = json.loads(server.ask("", "/a/7?q=2&http_server_remote_ip=forged", "PUT", headers)[1])
    assert [metadata[key] for key in ("X-My-Header", "c", "id", "q")] == ["h", "1", "7", "2"]
    names = ("verb", "request_path", "user_agent", "remote_ip")
    assert [metadata[f"http_server_{name}"] for name in names] == ["PUT", "/a/7", "test", "127.0.0.1"]


def test_the_reply_has_a_status_and_headers(serve):
    response = {
        "status": "${! this }",
        "headers": {"Content-Type": "text/plain"},
        "metadata_headers": {"include_prefixes": ["x-"]},
    }
    server = serve({"mapping": 'meta "x-n" = 1'}, server={"sync_response": response}, output=REPLY)
    assert server.ask("201") == (201, b"201")
    assert [server.reply.headers[name] for name in ("Content-Type", "x-n")] == ["text/plain", "1"]
    assert server.ask("7")[0] == 500


def test_a_multipart_request_is_a_batch_and_several_messages_a_multipart_reply(serve):
    server = serve({"mapping": "root = this * batch_size()"}, output=REPLY)
    content_type, body = encode_multipart([MultipartPart(b"1"), MultipartPart(b"2")])
    _, reply = server.ask(body, headers={"Content-Type": content_type})
    assert [part.body for part in decode_multipart(server.reply.headers["Content-Type"], reply)] == [b"2", b"4"]


def test_a_processor_can_reply_while_the_output_gets_something_else(serve):
    server = serve(REPLY, {"mapping": "root = this + 1"})
    assert (server.ask("1"), server.stop()) == ((200, b"1"), "2\n")


def test_one_output_of_a_broker_can_reply(serve):
    outputs = [{"stdout": {}}, {**REPLY, "processors": [{"mapping": 'root = "ok"'}]}]
    server = serve(output={"broker": {"outputs": outputs}})
    assert (server.ask("1"), server.stop()) == ((200, b"ok"), "1\n")


def test_the_reply_of_a_service_is_passed_on(serve, service):
    server = serve(output={"http_client": {"url": f"{service.url}/text/hello", "propagate_response": True}})
    assert server.ask("1") == (200, b"hello")


@pytest.mark.parametrize("side", ["input", "output"])
def test_requests_that_share_a_batch_are_answered_when_it_is_written(serve, side):
    batching = {"count": 2, "processors": [GATHER]}
    inner = {"http_server": {"timeout": "30s"}} if side == "input" else {"stdout": {}}
    server = serve(**{side: {"broker": {f"{side}s": [inner], "batching": batching}}})
    with ThreadPoolExecutor() as pool:
        assert [status for status, _ in pool.map(server.ask, ["1", "1"])] == [200, 200]
    assert server.stop() == "[1,1]\n"


def test_a_buffer_answers_first_and_is_emptied_before_the_end(serve):
    server = serve({"sleep": {"duration": "100ms"}}, FAIL_ON_TWO, buffer={"memory": {"limit": 100}})
    assert [server.ask(body)[0] for body in ("1", "2", "3", "9" * 200)] == [200, 200, 200, 502]
    assert server.stop() == "1\n3\n"

"""The built-in actions."""

import base64
import email

import pytest
import yaml
from support.tracecat import action, gather, get, run, scatter, workflow

import fanfold
from fanfold.dialects.tracecat import catalogs
from fanfold.runtime.clock import Clock

EXAMPLES = [(entry.name, example) for catalog in catalogs() for entry in catalog for example in entry.examples]


class HastyClock(Clock):
    """Waits of one to five seconds, which here are back-offs, end at once."""

    def __init__(self):
        self.waits = []

    def call_later(self, seconds, callback):
        if 1 <= seconds <= 5:
            self.waits.append(seconds)
            seconds = 0
        return super().call_later(seconds, callback)


def result_of(kind, args, trigger=None, **fields):
    return run(workflow(action("a", kind, args=args, **fields), returns="<<ACTIONS.a.result>>"), trigger).value


@pytest.mark.parametrize(("name", "example"), EXAMPLES)
def test_example(name, example):
    assert result_of(name, yaml.safe_load(example.source), example.given) == example.gives


def test_data_cannot_reshape_a_url(service):
    args = {"params": {"tags": ["a b", 2], "on": True, "none": None}, "headers": {"X-Count": 3, "X-None": None}}
    run(workflow(get("a", f"{service.url}/echo/<<TRIGGER.name>>?q=<<TRIGGER.name>>", args=args)), {"name": "A/B & C"})
    (request,) = service.requests
    assert request.path == "/echo/A%2FB%20%26%20C"
    assert request.query == {"q": "A/B & C", "tags": "2", "on": "true"}
    assert (request.headers["x-count"], request.headers["x-none"]) == ("3", None)


def test_a_response_has_its_headers_and_its_data_by_type(service):
    def response(path, **args):
        return result_of("core.http_request", {"method": "GET", "url": service.url + path, **args})

    text = response("/text/hi")
    assert (text["data"], text["headers"]["content-type"], text["headers"]["content-length"]) == (
        "hi",
        "text/plain",
        "2",
    )
    assert response("/text/hi", base64_encode_data=True)["data"] == "aGk="
    assert response("/status/204")["data"] is None
    assert response("/header/authorization", auth={"username": "a", "password": "b"})["data"] == {"value": "Basic YTpi"}


@pytest.mark.parametrize(
    "read", ["ACTIONS.a.result.headers", "(ACTIONS.a.result.*)[1]", "FN.lookup(ACTIONS.a.result, 'headers')"]
)
def test_headers_are_there_however_they_are_read(service, read):
    assert "content-length" in run(workflow(get("a", f"{service.url}/echo"), returns=f"<<{read}>>")).value


def test_files_are_sent_with_the_form_fields(service):
    files = {"report": {"content_base64": base64.b64encode(b"\x00\xff").decode(), "filename": "r.bin"}}
    result_of(
        "core.http_request", {"method": "POST", "url": f"{service.url}/echo", "files": files, "form_data": {"n": 1}}
    )
    (request,) = service.requests
    message = email.message_from_bytes(
        f"content-type: {request.headers['content-type']}\r\n\r\n".encode() + request.body
    )
    parts = [(part.get_filename(), part.get_payload(decode=True)) for part in message.get_payload()]
    assert parts == [(None, b"1"), ("r.bin", b"\x00\xff")]


def test_only_the_failed_stream_is_retried_and_its_error_tells_the_attempts(service):
    clock = HastyClock()
    flow = workflow(
        scatter("hosts", ["flaky/a/0", "flaky/b/2", "status/404"]),
        get("check", f"{service.url}/<<FN.raw_url(ACTIONS.hosts.result)>>", "hosts", retry_policy={"max_attempts": 3}),
        gather("all", "<<ACTIONS.check.result.data.attempts>>", "check"),
    )
    result = run(flow, clock=clock)
    (error,) = result.value["all"]["error"]
    assert result.value["all"]["result"] == [1, 3]
    assert (error["ref"], error["attempt"], error["stream_id"]) == ("check", 3, "<root>:0/hosts:2")
    assert "answered 404" in error["message"]
    assert [(failure.item, failure.attempts, failure.status) for failure in result.failures] == [("status/404", 3, 404)]
    assert sorted(map(int, clock.waits)) == [1, 1, 2, 2]


def test_a_for_each_runs_to_its_end_and_is_retried_whole(service):
    each = get(
        "a", f"{service.url}/flaky/k/<<var.n>>", for_each="<<for var.n in [1, 0]>>", retry_policy={"max_attempts": 2}
    )
    result = run(workflow(each, returns="<<ACTIONS.a.result[*].data.attempts>>"), clock=HastyClock())
    assert (result.value, result.failures) == ([2, 2], [])


def test_waiting_for_the_rate_is_no_part_of_an_attempt(service):
    check = get("a", f"{service.url}/echo", "s", retry_policy={"timeout": 1})
    result = run(workflow(scatter("s", [1, 2, 3, 4]), check), rate=2)
    assert (len(service.requests), result.failures) == (4, [])


def test_a_poll_condition_sees_json_of_any_content_type(service):
    service.respond = lambda request: (200, {"done": request.attempt == 3}, {"Content-Type": "text/plain"})
    args = {"method": "GET", "url": service.url, "poll_condition": "lambda r: r['data']['done']", "poll_interval": 0}
    assert result_of("core.http_poll", args)["data"] == '{"done": true}'


def script(source, trigger=None, **args):
    return result_of("core.script.run_python", {"script": source, **args}, trigger)


def test_a_template_in_a_script_is_a_value():
    hostile = "'; raise SystemExit #"
    assert script("def main():\n    return ['<<TRIGGER.x>>', <<TRIGGER.x>>]", {"x": hostile}) == [hostile, hostile]


def test_a_script_sees_only_its_own_variables(monkeypatch):
    monkeypatch.setenv("OUTER", "1")
    source = "from os import getenv\nfrom datetime import timedelta\n"
    source += "def f(): return getenv('OUTER'), getenv('N'), timedelta(minutes=1)"
    assert script(source, env_vars={"N": 2}, dependencies=["msgspec>=0.1"]) == [None, "2", 60]


@pytest.mark.parametrize(
    ("source", "args", "said"),
    [
        ("x = 1", {}, "defines no function"),
        ("def a(): pass\ndef b(): pass", {}, "several functions"),
        ("def main():\n    return 1 / 0", {}, "line 2: ZeroDivisionError"),
        ("def main(): return object()", {}, "must be JSON"),
        ("import os\ndef main(): os._exit(3)", {}, "exit code 3"),
        ("import time\ndef main(): time.sleep(600)", {"timeout_seconds": 0.2}, "timed out"),
        ("def main(): pass", {"dependencies": ["fanfold-absent==1"]}, "needs `fanfold-absent==1`"),
    ],
)
def test_a_failed_script_says_why(source, args, said):
    with pytest.raises(fanfold.RunError, match=said):
        script(source, **args)

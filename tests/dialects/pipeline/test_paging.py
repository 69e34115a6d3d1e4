"""`read_until`, an `http_client` input that pages, and a cursor that a flow keeps in a cache."""

import json
import os
import threading
import tracemalloc

import pytest
import yaml
from support.cli import fanfold, free_port, json_lines, last_run, wait_for_port, wait_until
from support.client import ask

from fanfold import runs

ITEMS = [{"mapping": "root = this.items"}, {"unarchive": {"format": "json_array"}}]
AFTER = 'after=${! this.next | "" }'
CACHE = {"cache_resources": [{"label": "state", "file": {"directory": "state"}}]}
GET = [{"cache": {"resource": "state", "operator": "get", "key": "cursor"}}, {"catch": [{"mapping": "root = 0"}]}]
SET = {"cache": {"resource": "state", "operator": "set", "key": "cursor", "value": "${! this.last }"}}


class Api:
    """Gives the numbers from 1 to `size`, two to a page, and takes them back at `/item`."""

    def __init__(self, service):
        self.service, self.url, service.respond = service, service.url, self.respond
        self.size, self.filler, self.statuses, self.refused = 10, "", {}, set()
        self.held, self.reached, self.released = None, threading.Event(), threading.Event()

    @property
    def asked(self):
        return [self._after(request) for request in self.service.requests if request.path == "/"]

    def _after(self, request):
        if "page" in request.query:
            return 2 * int(request.query["page"]) - 2
        return int(request.query.get("after") or request.headers.get("X-Page-Token") or request.body or 0)

    def respond(self, request):
        asked = ("item", request.json()) if request.path == "/item" else self._after(request)
        if asked == self.held:
            self.reached.set()
            self.released.wait(120)
        if request.path == "/item":
            return 400 if request.json() in self.refused else 200, request.body
        if self.statuses.get(asked):
            return self.statuses[asked].pop(), {}
        last = min(asked + 2, self.size)
        page = {"items": [*range(asked + 1, last + 1)], "next": last if last < self.size else None, "last": last}
        return 200, page | {"filler": self.filler}, {"X-Next": page["next"] or ""}

    def input(self, query=AFTER, **fields):
        return {"http_client": {"url": f"{self.url}/?{query}", "retries": 0, "timeout": "0s", **fields}}

    def pages(self, query=AFTER, check="this.next == null", **fields):
        return {"read_until": {"check": check, "input": self.input(query, **fields)}}

    def pages_after_cursor(self):
        fetch = {"http": {"url": f"{self.url}/?after=${{! content() }}", "verb": "GET", "retries": 0, "timeout": "0s"}}
        ticks = {"generate": {"interval": "", "mapping": "root = {}"}, "processors": [*GET, fetch, SET]}
        return {"read_until": {"check": "errored() || this.next == null", "input": ticks}}

    def call(self):
        return {"http": {"url": f"{self.url}/item", "retries": 0, "timeout": "0s"}}


@pytest.fixture
def api(service, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield (made := Api(service))
    made.released.set()


def flow(source, processors=ITEMS, **sections):
    with open("flow.yaml", "w") as file:
        yaml.safe_dump({"input": source, "pipeline": {"processors": processors}, **sections}, file)
    return "flow.yaml"


def results(*arguments):
    done = fanfold("run", *arguments)
    assert done.returncode == 0, done.stderr
    return json_lines(done.stdout)


def read(path):
    with open(path) as file:
        return file.read()


def cursor():
    return read("state/cursor") if os.path.exists("state/cursor") else None


def kill_when_held(api, started, succeeded, *arguments):
    process = started("run", *arguments, "-o", "out.jsonl")
    assert api.reached.wait(120)
    wait_until(lambda: last_run()["succeeded"] >= succeeded)
    process.kill()
    process.wait()
    api.held = None
    api.released.set()
    api.service.requests.clear()


WAYS_TO_PAGE = {
    "a cursor": {},
    "a counter": {"query": "page=${! counter() }"},
    "a whole parameter": {"query": 'a=1${! (("&after=" + this.next.not_null().string()) | "").raw_url() }'},
    "a payload": {"query": "", "verb": "POST", "payload": "${! this.next | 0 }"},
    "headers": {
        "query": "",
        "headers": {"X-Page-Token": '${! metadata("x-next") | "" }'},
        "extract_headers": {"include_prefixes": ["x-next"]},
    },
}


@pytest.mark.parametrize("way", WAYS_TO_PAGE)
def test_paging_is_resumed_at_the_first_unfinished_page(api, started, way, fanfold_home):
    api.held, api.filler = 6, "a private matter"
    kill_when_held(api, started, 6, flow(api.pages(**WAYS_TO_PAGE[way])))
    assert not any(b"a private matter" in path.read_bytes() for path in fanfold_home.rglob("*") if path.is_file())
    assert fanfold("runs", "resume", "last").returncode == 0
    assert (json_lines(read("out.jsonl")), api.asked) == ([*range(1, 11)], [6, 8])


def test_a_resume_after_the_last_page_reads_only_what_follows_it(api, started):
    api.held = ("item", 11)
    more = {"generate": {"count": 1, "mapping": "root.items = [11]"}}
    kill_when_held(api, started, 10, flow({"sequence": {"inputs": [api.pages(), more]}}, [*ITEMS, api.call()]))
    assert fanfold("runs", "resume", "last").returncode == 0
    assert (json_lines(read("out.jsonl")), api.asked) == ([*range(1, 12)], [])


def test_a_last_page_that_was_open_at_a_crash_is_fetched_again(api, started):
    api.held = ("item", 10)
    kill_when_held(api, started, 9, flow(api.pages(), [*ITEMS, api.call()]))
    assert fanfold("runs", "resume", "last").returncode == 0
    assert json_lines(read("out.jsonl")) == [*range(1, 11)] and api.asked[-1] == 8


def test_the_check_sees_what_the_inputs_processors_leave(api):
    source = api.pages(check="this == 5")
    source["read_until"]["input"]["processors"] = ITEMS
    assert (results(flow(source, [])), api.asked) == ([*range(1, 7)], [0, 2, 4])


def test_pages_may_be_batched(api):
    source = {"batched": {"child": api.pages(), "policy": {"count": 2}}}
    assert (results(flow(source)), api.asked) == ([*range(1, 11)], [0, 2, 4, 6, 8])


@pytest.mark.parametrize(
    ("make", "code", "cause"),
    [
        (
            lambda api: api.pages('after=${! this.nxet | "" }'),
            1,
            "after page 1, the HTTP input would ask for the first",
        ),
        (lambda api: api.pages(check="false"), 1, "after page 5, the HTTP input would ask for the first"),
        (lambda api: api.pages("after=${! this.last | 0 }", "false"), 1, "got the same page again"),
        (lambda api: api.input(), 1, "put the input in a `read_until`"),
        (lambda api: api.pages("after=${! this.next }"), 1, "there is no reply yet, so give a default"),
        (lambda api: api.pages('a=1${! ("&after=" + this.next.string()) | "" }'), 2, "raw_url"),
        (lambda api: {"read_until": {"input": api.input()}}, 2, "nothing would end this input"),
    ],
)
def test_paging_that_could_never_end_fails_and_says_why(api, make, code, cause):
    done = fanfold("run", flow(make(api)))
    assert done.returncode == code and cause in done.stderr


@pytest.mark.parametrize("error", [b"<html>Back soon</html>", {"error": "busy"}], ids=["text", "JSON"])
@pytest.mark.parametrize("after", [0, 4, 8])
def test_a_resume_asks_again_for_a_page_that_was_an_error_under_status_200(api, error, after):
    api.service.respond = lambda request: (200, error) if api.asked[-1] == after else api.respond(request)
    assert fanfold("run", flow(api.pages(check="this.last == 10")), "-o", "out.jsonl").returncode == 1
    api.service.respond = api.respond
    assert fanfold("runs", "resume", "last").returncode == 3
    assert json_lines(read("out.jsonl")) == [*range(1, 11)]


def test_a_resume_does_not_repeat_a_last_page_that_the_check_misses(api):
    assert fanfold("run", flow(api.pages(check="false")), "-o", "out.jsonl").returncode == 1
    api.filler = "another request id"
    done = fanfold("runs", "resume", "last")
    assert done.returncode == 1 and "would never end" in done.stderr
    assert json_lines(read("out.jsonl")) == [*range(1, 11)]


def test_an_empty_reply_ends_paging_only_if_the_check_can_see_it(api):
    api.service.respond = lambda request: (204, b"") if request.query.get("after") == "10" else api.respond(request)
    query, check = "after=${! this.last | 0 }", "@http_status_code == 204"
    done = fanfold("run", flow(api.pages(query, check)))
    assert done.returncode == 1 and "drop_empty_bodies" in done.stderr
    skip = {"mapping": "root = if @http_status_code == 204 { deleted() }"}
    assert results(flow(api.pages(query, check, drop_empty_bodies=False), [skip, *ITEMS])) == [*range(1, 11)]


def test_the_same_request_may_be_polled_until_its_reply_changes(api):
    api.service.respond = lambda request: (200, {"done": request.attempt == 3})
    assert [each["done"] for each in results(flow(api.pages("", "this.done"), []))] == [False, False, True]


def test_an_outage_is_waited_for_and_a_refusal_stops_the_run_resumably(api):
    api.statuses = {2: [503], 6: [404]}
    done = fanfold("run", flow(api.pages("page=${! counter() }")), "-o", "out.jsonl")
    assert done.returncode == 1 and "answered 404" in done.stderr
    assert fanfold("runs", "resume", "last").returncode == 0
    assert (json_lines(read("out.jsonl")), api.asked) == ([*range(1, 11)], [0, 2, 2, 4, 6, 6, 8])


def test_paging_that_is_stopped_has_not_succeeded(api, started):
    api.held = 4
    process = started("run", flow(api.pages()))
    assert api.reached.wait(120)
    process.terminate()
    process.wait()
    assert last_run()["status"] == "interrupted"


def test_pages_do_not_pile_up_in_front_of_a_batch(api, monkeypatch):
    monkeypatch.setattr("fanfold.connectors.http.ports._MOST_OPEN_BYTES", 1_000_000)
    api.size, api.filler = 200, "x" * 300_000
    path = flow(api.pages(), output={"file": {"path": "out.jsonl", "batching": {"count": 1000}}})
    tracemalloc.start()
    try:
        assert runs.start(path).counts.succeeded == 200
        assert tracemalloc.get_traced_memory()[1] < 20_000_000
    finally:
        tracemalloc.stop()


def test_a_stream_reconnects_after_its_last_message(api):
    api.service.respond = lambda request: (200, b"%d\n%d\n" % ((after := int(request.query["after"])) + 1, after + 2))
    source = api.pages("after=${! this | 0 }", "this == 3", stream={"enabled": True})
    assert results(flow(source, [])) == [1, 2, 3]


COUNTING = {"generate": {"interval": "", "mapping": "root = counter()"}}


@pytest.mark.parametrize(
    ("until", "expected"),
    [
        ({"input": {"file": {"paths": ["in.jsonl"]}}, "check": "this == 2"}, [1, 2]),
        ({"input": {"file": {"paths": ["in.jsonl"]}}, "check": "this == 9"}, [1, 2, 3]),
        ({"input": {"file": {"paths": ["in.jsonl"]}}, "check": "counter() == 4", "restart_input": True}, [1, 2, 3, 1]),
        ({"input": COUNTING, "check": "this >= 3"}, [1, 2, 3]),
        ({"input": {"generate": {"interval": "1h", "mapping": "root = deleted()"}}, "idle_timeout": "50ms"}, []),
        ({"input": COUNTING | {"processors": [{"mapping": "root = deleted()"}]}, "idle_timeout": "50ms"}, []),
    ],
)
def test_read_until_ends_any_input(api, until, expected):
    with open("in.jsonl", "w") as file:
        file.write("1\n2\n3\n")
    assert results(flow({"read_until": until}, []), "--workers", 2) == expected


def test_read_until_ends_a_server_once_it_has_answered(api, started):
    port = free_port()
    source = {"read_until": {"input": {"http_server": {"timeout": "0s"}}, "check": "this == 2"}}
    process = started("run", flow(source, []), "--listen", port)
    wait_for_port(port)
    assert [ask(port, "/post", body).status for body in (b"1", b"2")] == [200, 200]
    assert (process.communicate(timeout=120)[0], process.returncode) == ("1\n2\n", 0)


def test_the_next_run_starts_from_the_cursor_of_the_last(api):
    path = flow(api.pages_after_cursor(), **CACHE)
    assert (results(path), cursor()) == ([*range(1, 11)], "10")
    assert (results(path), cursor()) == ([], "10")
    api.size = 13
    assert (results(path), cursor()) == ([11, 12, 13], "13")


def test_a_cursor_is_stored_only_with_its_items_and_a_resume_has_it_meanwhile(api, started):
    api.held = ("item", 8)
    kill_when_held(api, started, 7, flow(api.pages_after_cursor(), [*ITEMS, api.call()], **CACHE))
    assert cursor() is None
    assert fanfold("runs", "resume", "last").returncode == 0
    assert (json_lines(read("out.jsonl")), cursor()) == ([*range(1, 11)], "10") and min(api.asked) >= 6


def test_an_endless_run_stores_a_cursor_when_its_record_is_committed(api, started):
    api.held = ("item", 6)
    api.size, api.statuses = 12, {10: [404] * 100}
    started("run", flow(api.input(), [SET, *ITEMS, api.call()], **CACHE))
    wait_until(
        lambda: cursor() == "4" and ("/item", b"10") in [(each.path, each.body) for each in api.service.requests]
    )
    assert cursor() == "4"
    api.released.set()
    wait_until(lambda: cursor() == "10")


@pytest.mark.parametrize("source", [Api.pages, Api.pages_after_cursor])
def test_a_retry_fetches_no_page_and_runs_only_the_failed_item(api, source):
    api.refused = {3}
    assert fanfold("run", flow(source(api), [*ITEMS, api.call()], **CACHE)).returncode == 3
    api.refused = set()
    api.service.requests.clear()
    assert fanfold("runs", "retry", "last").stdout == "3\n"
    assert [request.body for request in api.service.requests] == [b"3"]


def test_a_retry_does_not_move_a_cursor_back(api):
    api.refused = {2}
    check_last = {"branch": {"request_map": "root = this.last", "processors": [api.call()]}}
    assert fanfold("run", flow(api.pages(), [check_last, {"try": [SET]}], **CACHE)).returncode == 3
    api.refused = set()
    done = fanfold("runs", "retry", "last")
    assert (json.loads(done.stdout)["last"], cursor()) == (2, "10")


def test_a_cursor_does_not_pass_failed_items_that_no_journal_keeps(api):
    api.refused = {3}
    done = fanfold("run", flow(api.pages(), [SET, *ITEMS, api.call()], **CACHE), "--no-journal")
    assert (done.returncode, cursor()) == (3, None) and "left as they were" in done.stderr

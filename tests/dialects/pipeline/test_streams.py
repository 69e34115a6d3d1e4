"""`fanfold streams`, and `inproc`."""

import json
import signal
import threading
from urllib.error import HTTPError
from urllib.request import urlopen

import pytest
from support.cli import fanfold, free_port, json_lines, last_run, wait_for_port, wait_until
from support.pipelines import FAIL_ON_TWO, GATHER, SPLIT, counts

THREE = {"generate": {"count": 3, "interval": "", "mapping": "root = counter()"}}
TENFOLD = {"mapping": "root = this * 10"}
PIPE = {"inproc": "items"}


def file(name):
    return {"file": {"path": f"{name}.out"}}


def stream(source, *processors, to, **sections):
    return {"input": source, "pipeline": {"processors": processors}, "output": to, **sections}


class Folder:
    def __init__(self, path):
        self.path = path

    def write(self, **streams):
        for name, config in streams.items():
            (self.path / "flows").mkdir(exist_ok=True)
            (self.path / "flows" / f"{name}.yaml").write_text(json.dumps(config, indent=1))

    def run(self, *options, **streams):
        self.write(**streams)
        return fanfold("streams", *options, "flows", cwd=self.path)

    def results(self):
        return {path.stem: json_lines(path.read_text()) for path in self.path.glob("*.out")}


@pytest.fixture
def folder(tmp_path):
    return Folder(tmp_path)


@pytest.fixture
def serve(folder, started):
    """Starts the streams, and gives the process and a function that posts to a path."""
    port = free_port()

    def post(path, body):
        try:
            with urlopen(f"http://127.0.0.1:{port}{path}", json.dumps(body).encode(), timeout=60) as reply:
                return reply.status, reply.read().decode()
        except HTTPError as refusal:
            with refusal:
                return refusal.code, refusal.read().decode()

    def start(*options, **streams):
        folder.write(**streams)
        process = started("streams", "-s", f"http.address=127.0.0.1:{port}", *options, "flows", cwd=folder.path)
        wait_for_port(port)
        return process, post

    return start


def test_a_message_is_one_item_through_all_streams(folder):
    lists = {"generate": {"count": 1, "interval": "", "mapping": 'meta from = "a"\nroot = [1, 2, 3]'}}
    last = PIPE | {"inproc": "more", "processors": [{"mapping": "root = [this, @from]"}]}
    done = folder.run(
        a=stream(lists, SPLIT, to=PIPE), b=stream(PIPE, TENFOLD, to={"inproc": "more"}), c=stream(last, to=file("c"))
    )
    assert folder.results() == {"c": [[10, "a"], [20, "a"], [30, "a"]]}
    assert (done.returncode, counts(done), last_run()["flow"]) == (0, (3, 0, 0, 0), "flows")


def test_a_failure_in_a_later_stream_is_retried_without_repeating_a_write(folder):
    both = {"broker": {"outputs": [PIPE, file("copy")]}}
    done = folder.run(a=stream(THREE, to=both), b=stream(PIPE, FAIL_ON_TWO, TENFOLD, to=file("b")))
    assert (done.returncode, folder.results()) == (3, {"copy": [1, 2, 3], "b": [10, 30]})
    assert "flows/b.yaml" in done.stderr and "b.pipeline.processors.0" in done.stderr
    folder.write(b=stream(PIPE, {"noop": {}}, TENFOLD, to=file("b")))
    assert fanfold("runs", "retry", "last").returncode == 0
    assert folder.results() == {"copy": [1, 2, 3], "b": [10, 30, 20]}


def test_an_error_travels_to_a_stream_that_asks_for_it(folder):
    catch = {"catch": [{"mapping": "root = 0"}]}
    assert folder.run(a=stream(THREE, FAIL_ON_TWO, to=PIPE), b=stream(PIPE, catch, to=file("b"))).returncode == 0
    routes = {"switch": {"cases": [{"check": "errored()", "output": PIPE}, {"output": file("good")}]}}
    assert folder.run(a=stream(THREE, FAIL_ON_TWO, to=routes), b=stream(PIPE, to=file("dead"))).returncode == 0
    assert folder.results() == {"b": [1, 0, 3], "good": [1, 3], "dead": [2]}


def test_a_failed_message_reaches_no_other_stream_unasked(folder, service):
    call = {"http": {"url": f"{service.url}/echo"}}
    done = folder.run(a=stream(THREE, FAIL_ON_TWO, to=PIPE), b=stream(PIPE, call, to=file("b")))
    assert counts(done) == (2, 1, 0, 0) and sorted(request.json() for request in service.requests) == [1, 3]


def test_fallback_takes_what_a_later_stream_fails(folder):
    done = folder.run(a=stream(THREE, to={"fallback": [PIPE, file("rest")]}), b=stream(PIPE, FAIL_ON_TWO, to=file("b")))
    assert (done.returncode, folder.results()) == (0, {"b": [1, 3], "rest": [2]})


def test_the_calls_of_a_stream_behind_a_broker_overlap(folder, service):
    all_open = threading.Barrier(3, timeout=60)
    service.respond = lambda request: (all_open.wait(), (200, request.json()))[1]
    call = {"http": {"url": service.url, "timeout": "100s"}}
    folder.run(a=stream(THREE, to={"broker": {"outputs": [PIPE]}}), b=stream(PIPE, call, to=file("b")))
    assert folder.results() == {"b": [1, 2, 3]}


def test_several_readers_take_turns(folder):
    folder.run(a=stream(THREE, to=PIPE), b=stream(PIPE, to=file("b")), c=stream(PIPE, TENFOLD, to=file("c")))
    assert folder.results() == {"b": [1, 3], "c": [20]}


def test_several_writers_and_an_input_of_its_own(folder):
    reader = stream({"broker": {"inputs": [PIPE, THREE]}}, {"mapping": "root = counter()"}, to=file("c"))
    done = folder.run(a=stream(THREE, to=PIPE), b=stream(THREE, to=PIPE), c=reader)
    assert (counts(done), sorted(folder.results()["c"])) == ((9, 0, 0, 0), list(range(1, 10)))


def test_a_readers_batching(folder):
    batched = {"batched": {"child": PIPE | {"processors": [TENFOLD]}, "policy": {"count": 2}}}
    done = folder.run(a=stream(THREE, to=PIPE), b=stream(batched, GATHER, to=file("b")))
    assert (counts(done), folder.results()) == ((3, 0, 0, 0), {"b": [[10, 20], [30]]})


def test_each_stream_has_its_own_groups(folder):
    groups = {"buffer": {"group": {"key": "${! this % 2 }", "size": "2"}}}
    folder.run(
        a=stream(THREE, {"mapping": "root = this + 1"}, to=PIPE),
        b=stream(PIPE, GATHER, to=file("b"), **groups),
        c=stream(THREE, GATHER, to=file("c"), **groups),
    )
    assert folder.results() == {"b": [[2, 4], [3]], "c": [[1, 3], [2]]}


def test_resources_are_shared(folder):
    dedupe = {"dedupe": {"cache": "seen", "key": "${! this }"}}
    (folder.path / "root.yaml").write_text("cache_resources: [{label: seen, memory: {}}]")
    folder.run(
        "-o",
        "root.yaml",
        a=stream(THREE, dedupe, to={"resource": "store"}),
        b=stream(THREE, dedupe, to={"resource": "store"}),
        shared={"output_resources": [file("all") | {"label": "store"}, {"label": "unused", "inproc": "nobody"}]},
        a_bento_test={"tests": []},
    )
    assert sorted(folder.results()["all"]) == [1, 2, 3]


def test_a_mapping_is_found_beside_its_stream_or_from_the_working_directory(folder):
    folder.write(a=stream(THREE, {"mapping": 'from "beside.blobl"'}, {"mapping": 'from "top.blobl"'}, to=file("a")))
    (folder.path / "flows/beside.blobl").write_text("root = this * 2")
    (folder.path / "top.blobl").write_text("root = this + 1")
    assert folder.run().returncode == 0 and folder.results() == {"a": [3, 5, 7]}


def test_a_resume_after_a_crash_equals_an_unbroken_run(folder, service, started):
    go_on = threading.Event()
    service.respond = lambda request: (request.json() < 150 or go_on.wait(60), (200, request.json()))[1]
    (folder.path / "in.txt").write_text("".join(f"{n}\n" for n in range(300)))
    folder.write(
        a=stream({"file": {"paths": ["in.txt"]}}, to=PIPE),
        b=stream(PIPE, {"http": {"url": service.url, "timeout": "100s"}}, to=file("b")),
        c=stream(THREE, to=file("c")),
    )
    process = started("streams", "flows", cwd=folder.path)
    wait_until(lambda: len(service.requests) > 150)
    process.kill()
    process.wait()
    go_on.set()
    assert "carrying on" in folder.run("--resume").stderr
    assert folder.results() == {"b": list(range(300)), "c": [1, 2, 3]}


def test_a_caller_is_answered_for_the_last_stream(folder, serve):
    process, post = serve(
        door=stream({"http_server": {"path": "/in"}}, to=PIPE),
        store=stream(PIPE, FAIL_ON_TWO, TENFOLD, to={"broker": {"outputs": [file("b"), {"sync_response": {}}]}}),
        once=stream(THREE, to=file("once")),
    )
    assert post("/door/in", 1) == (200, "10") and folder.results()["b"] == [10]
    assert (post("/door/in", 2)[0], post("/in", 3)[0]) == (422, 404)
    wait_until(lambda: folder.results().get("once") == [1, 2, 3])
    process.send_signal(signal.SIGTERM)
    assert process.wait(60) == 0


def test_what_the_buffers_of_two_streams_hold_outlives_a_crash(folder, serve, service):
    def door(name):
        post = {"http_client": {"url": f"{service.url}/{name}", "timeout": "100s"}}
        return stream({"http_server": {"path": f"/{name}"}}, to=post, buffer={"memory": {}})

    go_on, options = threading.Event(), ("--prefix-stream-endpoints=false",)
    service.respond = lambda _: (go_on.wait(60), (200, {}))[1]
    process, post = serve(*options, a=door("a"), b=door("b"), once=stream(THREE, to={"drop": {}}))
    assert [wait_until(lambda path=path: post(path, 1)[0] == 200) for path in ("/a", "/b")]
    wait_until(lambda: len(service.requests) == 2)
    process.kill()
    process.wait()
    go_on.set()
    serve(*options)
    wait_until(lambda: service.calls == {"/a": 2, "/b": 2})


WINDOW = {"buffer": {"system_window": {"size": "1s"}}}
NOWHERE = {"drop": {}}


@pytest.mark.parametrize(
    ("streams", "complaint"),
    [
        ({"a": stream(THREE, to={"inproc": "itemz"}), "b": stream(PIPE, to=NOWHERE)}, "did you mean `items`"),
        ({"a": stream(THREE, to=PIPE), "b": stream(PIPE, to=PIPE)}, "the streams form a circle: b -> b"),
        ({"a": stream(PIPE, to=NOWHERE)}, "no message would ever come"),
        ({"a": stream({"sequence": {"inputs": [THREE, PIPE]}}, to=NOWHERE)}, "cannot be inside `sequence`"),
        ({"a": stream(THREE, to={"fallback": [PIPE]}), "b": stream(PIPE, to=NOWHERE, **WINDOW)}, "cannot follow"),
        ({"a": stream(THREE, to=PIPE, **WINDOW), "b": stream(PIPE, to=NOWHERE, **WINDOW)}, "only one buffer"),
        (
            {"a": stream(THREE, to=PIPE), "b": stream(PIPE, to=NOWHERE, **WINDOW), "c": stream(THREE, to=PIPE)},
            "one str",
        ),
        ({"a": stream(THREE, to=NOWHERE), "b": stream(PIPE, {"nope": {}}, to=NOWHERE)}, "unknown processor `nope`"),
        ({"a": stream(THREE, to=NOWHERE, error_handling={"strict": True})}, "move it to the root config"),
        ({"a": {"tests": []}}, "found no stream in flows"),
    ],
)
def test_what_cannot_run_is_refused(folder, streams, complaint):
    done = folder.run(**streams)
    assert done.returncode == 2 and complaint in done.stderr


def test_one_stream_can_be_checked_and_tried_alone(folder):
    folder.write(b=stream(PIPE, TENFOLD, to={"inproc": "more"}))
    path = folder.path / "flows/b.yaml"
    assert fanfold("check", "--strict", path).returncode == fanfold("explain", path).returncode == 0
    assert fanfold("run", path, "--data", 1, "-o", "-").stdout == "10\n"
    done = fanfold("run", path)
    assert done.returncode == 2 and "use `fanfold streams`" in done.stderr


def test_a_metric_names_the_stream_of_its_component(folder, started):
    port = free_port()
    folder.write(door=stream({"http_server": {"path": "/in"}}, to=PIPE), store=stream(PIPE, TENFOLD, to=file("b")))
    started("streams", "-s", f"http.address=127.0.0.1:{port}", "-s", "metrics.prometheus={}", "flows", cwd=folder.path)
    wait_for_port(port)

    def ask(path, body=None):
        with urlopen(f"http://127.0.0.1:{port}{path}", body, timeout=60) as reply:
            return reply.read().decode().splitlines()

    ask("/door/in", b"1")
    expected = {
        'input_received{label="",path="root.input",stream="door"} 1.0',
        'processor_sent{label="",path="root.pipeline.processors.0",stream="store"} 1.0',
    }
    wait_until(lambda: expected <= set(ask("/metrics")))

import json
import random
import time
from datetime import UTC, datetime

import pytest
from support.cli import fanfold, free_port, json_lines, wait_for_port, wait_until
from support.client import ask

import fanfold as library
from fanfold import runs

LIST = [{"archive": {"format": "json_array"}}, {"mapping": 'root = [@.without("path"), this.map_each(e -> e.id)]'}]
BY_TIME = {"timestamp_mapping": "root = this.at"}
BY_ORDER = {"group": {"key": "${! this.order }", "size": "${! this.of }", "member_key": "${! this.id }"}}


def flow(buffer, **sections):
    return json.dumps({"buffer": buffer, "pipeline": {"processors": LIST}, **sections})


def run(space, text, records):
    space.prepare(text, records)
    return runs.start(space.flow, input=space.input, output=space.output)


def windows(space):
    results = space.results() if space.output.exists() else []
    return [(datetime.fromisoformat(about["window_end_timestamp"]).timestamp(), ids) for about, ids in results]


@pytest.mark.parametrize(
    ("size", "slide", "offset"), [(10, 0, 0), (10, 0, 3), (10, 0, -26), (10, 5, 0), (10, 3, 1), (60, 1, 0)]
)
def test_each_message_is_in_every_window_that_holds_its_time(space, size, slide, offset):
    draw = random.Random(size + slide + offset)
    times = [draw.randrange(2000, 2400) / 2 for _ in range(60)]
    window = BY_TIME | {"size": f"{size}s", "slide": f"{slide}s", "offset": f"{offset}s"}
    summary = run(space, flow({"system_window": window}), [{"id": id, "at": at} for id, at in enumerate(times)])
    ends = [end for end in range(900, 1400) if (end - offset) % (slide or size) == 0]
    expected = [(end, [id for id, at in enumerate(times) if end - size < at <= end]) for end in ends]
    assert windows(space) == [window for window in expected if window[1]]
    assert (summary.counts.succeeded, summary.counts.pending) == (sum(len(ids) for _, ids in expected), 0)


def test_weeks_begin_on_mondays(space):
    run(space, flow({"system_window": BY_TIME | {"size": "168h"}}), [{"id": 1, "at": "2024-01-03T12:00:00+01:00"}])
    assert windows(space) == [(datetime(2024, 1, 8, tzinfo=UTC).timestamp(), [1])]


def test_the_inputs_processors_come_before_the_window_and_their_failures_can_be_retried(space):
    own = {
        "stdin": {},
        "processors": [{"unarchive": {"format": "json_array"}}, {"mutation": "root.at = this.ms / 1000"}],
    }
    events = [[{"id": 1, "ms": 1000}, {"id": 2, "ms": "2000"}], [{"id": 3, "ms": 3000}, {"id": 4, "ms": 2e15}]]
    summary = run(space, flow({"system_window": BY_TIME | {"size": "5s"}}, input=own), events)
    assert (windows(space), summary.counts.succeeded, summary.counts.failed) == ([(5, [1, 3])], 2, 2)
    assert "a number is seconds" in list(runs.failures("last"))[1].error
    space.edit("this.ms /", "(this.ms.number() % 7000) /")
    assert runs.retry("last").status == "succeeded"
    assert [ids for _, ids in windows(space)] == [[1, 3], [2], [4]]


def test_a_call_of_the_library_is_a_window_of_its_own(space):
    space.flow.write_text(flow({"system_window": BY_TIME | {"size": "5s"}}))
    assert library.load(space.flow).run({"id": 1, "at": 2}).value == [
        {"window_end_timestamp": "1970-01-01T00:00:05Z"},
        [1],
    ]


@pytest.mark.parametrize(
    "fields", [{"size": "0s"}, {"slide": "2m"}, {"offset": "1m"}, {"allowed_lateness": "-1s"}], ids=lambda f: min(f)
)
def test_a_window_that_cannot_be_is_refused(space, fields):
    space.flow.write_text(flow({"system_window": {"size": "1m"} | fields}))
    with pytest.raises(library.FlowError, match=f"`{min(fields)}` must be"):
        library.load(space.flow)


def test_a_backlog_fills_its_windows_and_a_late_message_fails_on_record(space, started):
    space.flow.write_text(flow({"system_window": BY_TIME | {"size": "10s"}}))
    process = started("run", space.flow, "-o", space.output, stdin=-1)
    process.stdin.write('{"id": 1, "at": 1}\n{"id": 2, "at": 11}\n{"id": 3, "at": 2}\n')
    process.stdin.flush()
    wait_until(lambda: len(windows(space)) == 2)
    process.communicate('{"id": 4, "at": 3}\n')
    assert (process.returncode, windows(space), space.counts()) == (3, [(10, [1, 3]), (20, [2])], (3, 1, 0, 0))
    assert "is late: its window ended at `1970-01-01T00:00:10Z`" in space.failures()[0]["error"]
    assert (space.retry().returncode, windows(space)[2:]) == (0, [(10, [4])])


@pytest.fixture
def serve(space, started):
    def start(buffer):
        port = free_port()
        space.flow.write_text(
            flow(buffer, input={"http_server": {"path": "/in"}}, output={"file": {"path": str(space.output)}})
        )
        server = started("run", space.flow, "--listen", port)
        wait_for_port(port)
        return server, lambda **event: ask(port, "/in", json.dumps(event)).status

    return start


@pytest.mark.parametrize("stop", ["kill", "terminate"])
def test_an_open_window_outlives_its_server_and_a_late_caller_is_told(space, serve, stop):
    at = int(time.time()) - 60
    server, post = serve({"system_window": BY_TIME | {"size": "1s", "allowed_lateness": "1h"}})
    assert [post(id=1, at=at), post(id=2, at=at - 7200), post(id=3, at=at)] == [200, 422, 200]
    wait_until(lambda: space.counts() == (0, 1, 0, 2))
    getattr(server, stop)()
    server.wait()
    assert windows(space) == []
    serve({"system_window": BY_TIME | {"size": "1s"}})
    wait_until(lambda: space.counts() == (2, 1, 0, 0))
    assert windows(space) == [(at, [1, 3])]


def test_processing_time_is_never_late(space, serve):
    _, post = serve({"system_window": {"size": "2ms"}})
    assert {post(id=id) for id in range(100)} == {200}
    wait_until(lambda: space.counts()[0] == 100)
    assert [id for _, ids in windows(space) for id in ids] == list(range(100))


def test_a_group_rejoins_its_parts(space):
    parts = [("A", 2, 3), ("B", 1, 2), ("A", 0, None), ("A", 0, None), ("A", 1, None), ("A", 1, None), (None, 1, 1)]
    summary = run(space, flow(BY_ORDER), [{"order": order, "id": id, "of": of} for order, id, of in parts])
    assert space.results() == [
        [{"group_key": "A", "group_complete": True}, [2, 0, 1]],
        [{"group_key": "B", "group_complete": False}, [1]],
    ]
    assert (summary.counts.succeeded, summary.counts.dropped, summary.counts.failed) == (4, 2, 1)


def test_a_group_survives_a_crash_and_then_times_out(space, serve):
    server, post = serve(BY_ORDER)
    assert post(order="A", id=1, of=2) == post(order="B", id=1, of=2) == 200
    server.kill()
    server.wait()
    server, post = serve(BY_ORDER)
    assert post(order="A", id=1, of=2) == post(order="A", id=2, of=2) == 200
    wait_until(lambda: space.counts() == (2, 0, 1, 1))
    server.terminate()
    server.wait()
    serve({"group": BY_ORDER["group"] | {"timeout": "10ms"}})
    wait_until(lambda: space.counts() == (3, 0, 1, 0))
    assert [(about["group_complete"], ids) for about, ids in space.results()] == [(True, [1, 2]), (False, [1])]


def test_what_an_input_with_an_end_was_told_is_safe_survives_a_crash(space, started):
    port = free_port()
    own = {"read_until": {"check": "this.id == 2", "input": {"http_server": {"path": "/in"}}}}
    space.flow.write_text(flow(BY_ORDER, input=own))
    for id in (1, 2):
        process = started("run", space.flow, "--listen", port, "-o", space.output)
        wait_for_port(port)
        assert ask(port, "/in", json.dumps({"order": "A", "id": id, "of": 2})).status == 200
        if id == 1:
            process.kill()
        process.wait(60)
    assert (process.returncode, [ids for _, ids in space.results()]) == (0, [[1, 2]])


def test_the_tools_know_the_buffers(space):
    arguments = space.prepare(
        flow({"system_window": BY_TIME | {"size": "5s"}}), [{"id": 1, "at": 1}, {"id": 2, "at": 2}]
    )
    assert fanfold("check", space.flow).returncode == fanfold("explain", space.flow).returncode == 0
    assert "[1,2]" in fanfold(*arguments, "--dry-run").stdout.replace(" ", "")
    assert json_lines(fanfold(*arguments[:4], "--no-journal").stdout)[0][1] == [1, 2]


def test_each_step_is_done_with_a_batch_before_the_next_sees_its_state(space):
    cache = {"resource": "latest", "key": "k"}
    steps = [{"cache": cache | {"operator": "set", "value": "${! this }"}}, {"cache": cache | {"operator": "get"}}]
    sections = {"cache_resources": [{"label": "latest", "memory": {}}], "pipeline": {"processors": steps}}
    run(space, flow({"group": {"key": "all", "size": "3"}}, **sections), [1, 2, 3])
    assert space.results() == [3, 3, 3]

"""Dedupe keys, counters and open groups change for good only together with the item that changed them."""

import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from support import tracecat
from support.flows import (
    CACHES,
    DEDUPE,
    LINES,
    SERVER,
    deduplicated,
    each,
    helix_server,
    http,
    orders,
    post,
    rows,
    scattered,
    target,
    to_file,
    to_service,
)
from support.pipelines import GATHER, config
from support.tracecat import action, gather, scatter

import fanfold
from fanfold import runs
from fanfold.base.errors import UsageError

ADD = {"cache": {"resource": "seen", "operator": "add", "key": "${! this.key }", "value": "t"}}
DROP_FAILED = {"mapping": "root = if errored() { deleted() }"}
IS_DUPLICATE = tracecat.workflow(
    scatter("each", "<<TRIGGER.lines>>"),
    action("seen", "core.transform.is_duplicate", "each", {"item": "<<ACTIONS.each.result>>", "keys": ["key"]}),
    post("call", "ACTIONS.each.result", "seen", run_if="<<not ACTIONS.seen.result>>"),
    gather("all", "<<ACTIONS.call.result.data.id>>", "call"),
)


def deduplicating(cache, **sections):
    """Flows that send each line with a new key to the service."""
    sections["cache_resources"] = CACHES[cache]
    return {
        f"{cache}, before a call": config(LINES, DEDUPE, http(), **sections),
        f"{cache}, before the output": config(LINES, DEDUPE, output=to_service(), **sections),
        f"{cache}, before batching": config(
            LINES, DEDUPE, output=to_service(batching={"count": 1, "processors": [GATHER]}), **sections
        ),
        f"{cache}, in parallel": config(LINES, {"parallel": {"processors": [DEDUPE, http()]}}, **sections),
        f"{cache}, in a branch": config(LINES, {"branch": {"processors": [ADD]}}, DROP_FAILED, http(), **sections),
        f"{cache}, by add": config(LINES, ADD, DROP_FAILED, http(), **sections),
        f"{cache}, in one of several outputs": config(
            LINES, output={"broker": {"outputs": [to_file(), to_service() | {"processors": [DEDUPE]}]}}, **sections
        ),
        f"{cache}, in the output": config(LINES, output=to_service() | {"processors": [DEDUPE]}, **sections),
        f"{cache}, in its batching": config(
            LINES, output=to_service(batching={"count": 3, "period": "5ms", "processors": [DEDUPE]}), **sections
        ),
    }


LASTING = deduplicating("file") | {"deduplicate": deduplicated(), "is_duplicate": IS_DUPLICATE}
SERVING = deduplicating("memory", input=SERVER) | {
    **{cache: config(LINES, DEDUPE, http(), input=SERVER, cache_resources=CACHES[cache]) for cache in CACHES},
    "deduplicate": deduplicated(strategy="raise"),
}


@each("flow", LASTING)
def test_the_next_run_does_only_the_item_that_was_refused(user, flow):
    assert user.run(flow, orders(1, refuse=[1])).exit_code == 3
    user.fix()
    assert user.run(flow, None).exit_code == 0
    assert user.accepted_ids() == [0, 1, 2]


@each("flow", LASTING)
def test_a_retry_leaves_an_item_that_a_later_run_has_done(user, flow):
    first = user.run(flow, orders(1, refuse=[1]))
    user.fix()
    user.run(flow, None, output="later.jsonl")
    runs.retry(first.run, repeat_effects=True)
    assert user.accepted_ids() == [0, 1, 2]


@each("flow", LASTING)
def test_a_later_run_leaves_an_item_that_a_retry_has_done(user, flow):
    user.run(flow, orders(1, refuse=[1]))
    user.fix()
    assert runs.retry("last", repeat_effects=True).exit_code == 0
    assert user.accepted_ids() == [0, 1, 2]
    user.run(flow, None)
    assert user.accepted_ids() == [0, 1, 2]


@each("flow", LASTING)
def test_an_item_that_a_crash_has_lost_is_no_duplicate_in_the_next_run(user, flow):
    user.crash(flow, orders(2, 1, hold=[1]))
    user.run(flow, None)
    assert set(user.accepted_ids()) == {0, 1}


@each("flow", LASTING)
def test_of_two_runs_that_meet_a_key_at_once_one_does_the_work(user, flow):
    first = user.start(flow, orders(1, 1, hold=[0]), output="first.jsonl")
    assert user.is_holding.wait(30)
    user.on_hold = lambda: None
    user.run(flow, None)
    user.fix()
    assert (first.wait(), user.accepted_ids()) == (0, [0])


@each("flow", SERVING)
def test_a_request_that_is_sent_again_after_an_error_is_not_its_own_duplicate(user, flow):
    (order,) = orders(1, refuse=[1])
    with user.serving_in_process(flow):
        assert user.post(order) >= 400
        user.fix()
        assert [user.post(order) < 300, user.post(order) < 300] == [True, True]
    assert user.accepted_ids() == [0, 1, 2]


@each(
    "flow",
    {
        **{cache: config(LINES, DEDUPE, http(), cache_resources=CACHES[cache]) for cache in CACHES},
        "deduplicate": deduplicated(title="in the library"),
    },
)
def test_nor_is_one_that_the_library_runs_again(user, flow):
    user.write(flow)
    (order,) = orders(1, refuse=[1])
    with fanfold.load("flow.yaml") as loaded:
        assert len(loaded.run(order).failures) == 1
        user.fix()
        assert [loaded.run(order).failures, loaded.run(order).failures] == [[], []]
    assert user.accepted_ids() == [0, 1, 2]


def test_an_item_that_reached_its_gather_is_a_duplicate_though_a_sibling_fails_the_record(user):
    flow = deduplicated(strategy="raise")
    assert user.run(flow, orders(1, refuse=[1])).exit_code == 1
    user.fix()
    user.run(flow, None)
    assert user.accepted_ids() == [0, 1, 2]


@each(
    ("second", "calls"),
    {
        "the same title": ({"title": "one", "name": "b.yaml"}, 1),
        "another title": ({"title": "two", "name": "a.yaml"}, 2),
    },
)
def test_tracecat_keys_belong_to_the_title(user, second, calls):
    user.run(deduplicated(title="one"), orders(1, 1), name="a.yaml")
    user.run(deduplicated(title=second["title"]), None, name=second["name"])
    assert len(user.accepted) == calls


def test_without_a_title_they_belong_to_the_file(user):
    for name in ("a.yaml", "b.yaml", "./a.yaml"):
        user.run(deduplicated(), orders(1, 1), name=name)
    assert len(user.accepted) == 2


def test_each_named_cache_is_a_scope_of_its_own(user):
    caches = [*CACHES["memory"], {"label": "other", "memory": {}}]
    user.run(config(DEDUPE, {"dedupe": {"cache": "other", "key": "${! this.key }"}}, cache_resources=caches), rows(9))
    assert user.counts() == (7, 0, 2, 0)


def test_a_retry_does_not_move_the_cursor_of_an_interrupted_run(user):
    user.interrupt(config(http()), rows(200, refuse=[1], hold=[30]), concurrency=2)
    user.fix()
    runs.retry("last")
    assert runs.resume("last").status == "succeeded"
    assert sorted(row["id"] for row in user.results()) == user.accepted_ids() == list(range(200))


WAITING = {
    "a call": to_service(),
    "batching": to_service(batching={"count": 5, "period": "10ms"}),
    "fan_out": {"broker": {"outputs": [to_file(), to_service()]}},
    "fallback": {"fallback": [{"reject": "no"}, to_service()]},
    "switch": {"switch": [{"output": to_service()}]},
    "retry": {"retry": {"output": to_service()}},
}


@each("output", WAITING)
def test_a_request_is_not_answered_while_its_item_waits_for_the_output(user, output):
    with user.serving_in_process(config(input=SERVER, output=output)), ThreadPoolExecutor(1) as pool:
        status = pool.submit(user.post, {"id": 0, "note": "hold"})
        assert user.is_holding.wait(30)
        with pytest.raises(TimeoutError):
            status.result(0.1)
        user.fix()
        assert status.result() < 300


BUFFERED = {"input": SERVER, "buffer": {"memory": {}}}
HOLDING = {
    "a buffer": config(**BUFFERED, output=to_service()),
    "a buffer before a call": config(http(), **BUFFERED, output=to_file()),
    "a buffer that batches": config(
        GATHER, input=SERVER, buffer={"memory": {"batch_policy": {"enabled": True, "count": 4}}}, output=to_service()
    ),
    "an open group": helix_server({"aggregate": {"completion-size": 4, "steps": [target()]}}),
    "a complete group": helix_server({"aggregate": {"completion-timeout": "20ms", "steps": [target()]}}),
}


@each("flow", HOLDING)
def test_what_was_acknowledged_is_delivered_after_a_crash(user, flow):
    server = user.serve(flow)
    assert [user.post(row) < 300 for row in rows(3, hold=[0, 1, 2])] == [True] * 3
    server.kill()
    server.wait()
    user.accepted = []
    user.on_hold = lambda: None
    server = user.serve(flow)
    assert user.post({"id": 3}) < 300
    server.terminate()
    # A call that the first server sent as it was killed may arrive late.
    assert (server.wait(), set(user.accepted_ids())) == (0, {0, 1, 2, 3})


@each("flow", HOLDING)
def test_or_else_it_fails_on_record(user, flow):
    server = user.serve(flow)
    assert [user.post(row) < 300 for row in rows(3, refuse=[0, 1, 2])] == [True] * 3
    server.terminate()
    assert server.wait() == 3
    user.fix()
    assert runs.retry("last", repeat_effects=True).status == "succeeded"
    assert user.accepted_ids() == [0, 1, 2]


@each("output", WAITING)
def test_an_input_is_not_deleted_while_its_items_wait_for_the_output(user, output):
    flow = config(input={"file": {"paths": ["in.jsonl"], "delete_on_finish": True}}, output=output)
    user.on_hold = lambda: kept.append(Path("in.jsonl").exists())
    kept = []
    assert user.run(flow, rows(3, hold=[2])).status == "succeeded"
    assert (kept, Path("in.jsonl").exists()) == ([True], False)


@each(
    ("flow", "synced"),
    {
        "a file": (config(input=SERVER, output=to_file()), "out.jsonl"),
        "a computed path": (config(input=SERVER, output=to_file("out/${! this.id }.jsonl")), "out/0.jsonl"),
        "a whole file": (
            config(input=SERVER, output=to_file("out/${! this.id }.json", codec="all-bytes")),
            "out/0.json",
        ),
        "a file with batching": (
            config(input=SERVER, output=to_file(batching={"count": 9, "period": "1ms"})),
            "out.jsonl",
        ),
        "a helix target": (helix_server({"target": "file://out.jsonl"}), "out.jsonl"),
        "a buffer": (HOLDING["a buffer that batches"], ".db-wal"),
        "an open group": (HOLDING["an open group"], ".db-wal"),
        "a failure on record": (scattered(), ".db-wal"),
    },
)
def test_a_request_is_answered_only_after_a_sync(user, flow, synced, monkeypatch):
    files = []
    for name in ("fsync", "fdatasync"):
        monkeypatch.setattr(os, name, lambda file: files.append(os.fstat(file).st_ino), raising=False)
    with user.serving_in_process(flow):
        files.clear()
        assert user.post({"id": 0, "order": 0, "lines": rows(1, refuse=[0])}) < 300
        (path,) = [path for path in Path.cwd().parent.glob("**/*") if str(path).endswith(synced)]
        assert path.stat().st_ino in files


def test_a_server_that_is_killed_at_once_keeps_the_count_of_what_it_answered(user):
    flow = config({"mutation": "root.serial = counter()"}, input=SERVER, output=to_file())
    for first in (0, 2):
        server = user.serve(flow, "--resume")
        assert [user.post({"id": first + at}) for at in range(2)] == [200, 200]
        server.kill()
        server.wait()
    assert [row["serial"] for row in user.results()] == [1, 2, 3, 4]


def test_open_groups_are_not_left_behind_by_a_flow_without_their_step(user):
    group = {"aggregate": {"completion-size": 5, "steps": [target()]}}
    server = user.serve(helix_server(group))
    assert user.post({"id": 0}) < 300
    server.kill()
    server.wait()
    user.write(helix_server(target()))
    with pytest.raises(UsageError, match="has open groups of"):
        runs.resume("last", flow="flow.yaml")

"""A resume or a retry ends with the results, files, state and counts of an unbroken run."""

import json
import os
import shutil
import sqlite3
from collections import defaultdict
from contextlib import closing
from pathlib import Path

import pytest
from support import tracecat
from support.cli import fanfold, wait_until
from support.flows import (
    CACHES,
    LINES,
    OWN_INPUT,
    SERVER,
    ask_model,
    each,
    helix,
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
from support.helix import body, header, split
from support.pipelines import GATHER, SPLIT, config
from support.tracecat import action, scatter

from fanfold import runs
from fanfold.base.errors import UsageError

SERIAL = {"mutation": "root.serial = counter()"}
WITH_SERIAL = {"mutation": "root.serial = @serial"}
BY_ORDER = {"dedupe": {"cache": "seen", "key": "${! this.order % 27 }"}}
ECHO = {"branch": {"processors": [http()], "result_map": "root.echo = this.id"}}
BY_PARITY = "out/${! this.id % 2 }.jsonl"


def helix_lines(*steps, **options):
    return split(*steps, on="body().lines", strategy="list", **options)


RESUMED = {
    "batches at the output": config(
        LINES, http(), output={"broker": {"outputs": [to_file()], "batching": {"count": 7, "processors": [GATHER]}}}
    ),
    "in turn": config(
        LINES, http(), output={"broker": {"pattern": "round_robin", "outputs": [to_file("out.a"), to_file("out.b")]}}
    ),
    "a language model": config(LINES, ask_model(), GATHER),
    "counter": config({"mutation": "meta serial = counter()"}, LINES, http(), WITH_SERIAL),
    "count": config({"mutation": 'meta serial = count("serial")'}, LINES, http(), WITH_SERIAL),
    **{f"dedupe in {name}": config(BY_ORDER, LINES, http(), cache_resources=cache) for name, cache in CACHES.items()},
    "cached": config(
        LINES,
        {
            "branch": {
                "processors": [
                    {
                        "cached": {
                            "cache": "seen",
                            "key": "${! this.key }",
                            "processors": [{"mapping": "root = this.id"}],
                        }
                    }
                ],
                "result_map": "root.first = this",
            }
        },
        http(),
        cache_resources=CACHES["memory"],
    ),
    "a counter in a path": config(LINES, http(), output=to_file("out/${! counter() }.json", codec="all-bytes")),
    "a counter in the input": config(
        LINES,
        http(),
        input=OWN_INPUT | {"processors": [{"mutation": "meta serial = counter()"}]},
        output=to_file("out/${! @serial }.jsonl"),
    ),
    "computed paths": config(LINES, http(), output=to_file(BY_PARITY)),
    "parquet": config(LINES, http(), output=to_file("out.parquet")),
    "computed workbooks": config(LINES, http(), output=to_file("out/${! this.id % 2 }.xlsx")),
    "parquet_encode": config(
        LINES, http(), output=to_file("out.parquet", batching={"count": 7, "processors": [{"parquet_encode": {}}]})
    ),
    "fan_out": config(LINES, http(), output={"broker": {"outputs": [to_file(), to_file(BY_PARITY)]}}),
    "switch": config(
        LINES,
        http(),
        output={"switch": [{"check": "this.id % 2 == 0", "output": to_file("out.even")}, {"output": to_file()}]},
    ),
    "fallback": config(LINES, output={"fallback": [to_service(), to_file()]}),
    "a file beside a service": config(LINES, output={"broker": {"outputs": [to_file(), to_service()]}}),
    "a file with batching": config(LINES, http(), output=to_file(batching={"count": 4})),
    "windows": config(
        LINES, http(), buffer={"system_window": {"timestamp_mapping": "root = this.order", "size": "4s"}}
    ),
    "groups by key": config(LINES, http(), buffer={"group": {"key": "${! this.order % 3 }", "size": "2"}}),
    "batched input": config(LINES, http(), input={"batched": {"child": OWN_INPUT, "policy": {"count": 2}}}),
    "sequence": config(
        LINES,
        http(),
        input={
            "sequence": {
                "inputs": [
                    {"generate": {"count": 2, "interval": "", "mapping": 'root.lines = [{"id": 0 - counter()}]'}},
                    OWN_INPUT,
                ]
            }
        },
    ),
    "helix": helix(helix_lines(target(), max_failed_records=9)),
    "helix, parallel": helix(helix_lines(target(), parallel=True, max_failed_records=9)),
    "helix, with file targets": helix(
        helix_lines(header("half", "body().id mod 2"), target(), {"target": "file://out.txt"}, max_failed_records=9)
    ),
    "helix, with open groups": helix(
        {"aggregate": {"completion-size": 4, "steps": [body("body() map $.order"), {"target": "file://out.txt"}]}},
        helix_lines(target(), max_failed_records=9),
    ),
    "tracecat": scattered(),
    "tracecat, with keys": scattered(
        action("new", "core.transform.deduplicate", "", {"items": "<<TRIGGER.lines>>", "keys": ["id"]}),
        over="ACTIONS.new.result",
        after="new",
    ),
}


def seen(user):
    return user.outputs(), user.counts(), user.failed_paths(), set(user.calls())


def keys_by_call(user):
    keys = defaultdict(set)
    for request in user.service.requests:
        keys[request.path, request.body].add(request.headers["Idempotency-Key"])
    return keys


def check_against_an_unbroken_run(user, flow, records, **options):
    assert runs.resume("last").reason is None
    resumed, keys = seen(user), list(keys_by_call(user).values())
    assert {len(same) for same in keys} == {1} and len(set.union(*keys)) == len(keys)
    user.start_afresh("unbroken")
    user.run(flow, records, **options)
    assert resumed == seen(user)


@each("flow", RESUMED)
def test_a_run_that_was_stopped(user, flow):
    records = orders(30, refuse=[4, 70], hold=[20])
    assert user.interrupt(flow, records, concurrency=2).status == "interrupted"
    check_against_an_unbroken_run(user, flow, records)


@each("flow", {name: flow for name, flow in RESUMED.items() if "lru" not in name and name not in ("count", "helix")})
def test_a_run_that_was_killed(user, flow):
    records = orders(30, refuse=[4, 70], hold=[20])
    user.crash(flow, records)
    check_against_an_unbroken_run(user, flow, records)


@each("flow", RESUMED)
def test_a_run_that_was_stopped_in_a_streamed_document(user, flow):
    user.stream_documents()
    records = orders(2, 45, refuse=[4, 70], hold=[20])
    assert user.interrupt(flow, records, concurrency=2).status == "interrupted"
    check_against_an_unbroken_run(user, flow, records)


@each("flow", {"before the call": config(LINES, SERIAL, http()), "after it": config(LINES, http(), SERIAL)})
@pytest.mark.parametrize("stop", ["interrupt", "crash"])
def test_items_that_overlap_get_each_number_of_a_counter_once(user, flow, stop):
    getattr(user, stop)(flow, orders(80, hold=[20]))
    runs.resume("last")
    assert sorted(row["serial"] for row in user.results()) == list(range(1, 241))


@each("flow", {name: RESUMED[name] for name in ("helix", "tracecat")})
def test_the_same_command_with_resume_carries_a_run_on_and_then_starts_anew(user, flow):
    user.crash(flow, orders(4, hold=[10]))
    run, command = runs.show("last").id, ("run", "flow.yaml", "-i", "in.jsonl", "-o", "out.jsonl", "--resume")
    assert fanfold(*command).returncode == 0
    assert (runs.show("last").id, user.counts(), len(user.results())) == (run, (12, 0, 0, 0), 4)
    assert fanfold(*command).returncode == 0
    assert (len(list(runs.history())), len(user.results())) == (2, 4)


def test_without_resume_it_names_the_run_that_it_leaves_unfinished(user):
    run = user.interrupt(config(http()), rows(150, hold=[3]), concurrency=2).run
    assert f"run {run} of this command" in fanfold("run", "flow.yaml", "-i", "in.jsonl", "-o", "out.jsonl").stderr


FIRST = http("/first")
RETRIED = {
    "two calls": config(LINES, FIRST, http()),
    "a counter": config({"mutation": "meta serial = counter()"}, LINES, WITH_SERIAL, FIRST, http()),
    "a random value": config(
        LINES, {"mutation": "meta token = uuid_v4()"}, http("/first", headers={"X-Token": "${! @token }"}), http()
    ),
    "made-up values": config(
        LINES,
        {"mutation": 'meta token = [ulid(), snowflake_id(), fake("email")].join("/")'},
        http("/first", headers={"X-Token": "${! @token }"}),
        http(),
    ),
    "dedupe": config(
        LINES, {"dedupe": {"cache": "seen", "key": "${! this.id }"}}, FIRST, http(), cache_resources=CACHES["memory"]
    ),
    "dedupe of the parent": config(
        {"dedupe": {"cache": "seen", "key": "${! this.order }"}}, LINES, http(), cache_resources=CACHES["memory"]
    ),
    "a call before the split": config(FIRST, LINES, http()),
    "an archive": config(LINES, FIRST, http(), GATHER),
    "parquet": config(LINES, FIRST, http(), output=to_file("out.parquet")),
    "a workbook": config(LINES, FIRST, http(), output=to_file("out.xlsx")),
    "parquet_encode": config(LINES, FIRST, http(), {"parquet_encode": {}}, {"parquet_decode": {}}),
    "a branch": config(LINES, FIRST, ECHO),
    "a split in a branch": config(
        {"branch": {"processors": [LINES, FIRST, http(), GATHER], "result_map": "root.lines = this"}}
    ),
    "a workflow": config(
        LINES, {"workflow": {"meta_path": "", "branches": {"a": {"processors": [FIRST]}, "b": ECHO["branch"]}}}
    ),
    "a loop": config(LINES, {"while": {"at_least_once": True, "check": "false", "processors": [FIRST, http()]}}),
    "a split in a loop": config(
        {"while": {"at_least_once": True, "check": "false", "processors": [LINES, FIRST, http()]}}
    ),
    "parallel": config(LINES, {"parallel": {"processors": [FIRST, http()]}}),
    "retry": config(
        LINES, FIRST, {"retry": {"max_retries": 2, "backoff": {"initial_interval": "1ms"}, "processors": [http()]}}
    ),
    "the output": config(LINES, FIRST, output=to_service()),
    **{
        pattern: config(
            LINES,
            output={
                "broker": {
                    "pattern": pattern,
                    "outputs": [to_file(), to_service("/first"), to_file(BY_PARITY), to_service()],
                }
            },
        )
        for pattern in ("fan_out", "fan_out_fail_fast", "fan_out_sequential", "fan_out_sequential_fail_fast")
    },
    "switch": config(LINES, output={"switch": [{"continue": True, "output": to_file()}, {"output": to_service()}]}),
    "nested brokers": config(
        LINES,
        output={"broker": {"outputs": [to_file(), {"broker": {"outputs": [to_file("out.inner"), to_service()]}}]}},
    ),
    "a broker in a fallback": config(
        LINES, output={"fallback": [{"reject": "no"}, {"broker": {"outputs": [to_file(), to_service()]}}]}
    ),
    "a broker with batching": config(
        LINES, output={"broker": {"outputs": [to_file(), to_service()], "batching": {"count": 2}}}
    ),
    "a broker after an archive": config(LINES, GATHER, output={"broker": {"outputs": [to_file(), to_service()]}}),
    "an output that splits": config(output=to_service() | {"processors": [LINES]}),
    "batching that splits": config(output=to_service(batching={"count": 1, "processors": [LINES]})),
    "helix": helix(helix_lines(target("/first"), target())),
    "helix, tolerant": helix(helix_lines(target("/first"), target(), max_failed_records=9)),
    "helix, parallel": helix(helix_lines(target("/first"), target(), parallel=True)),
    "helix, nested": helix(
        split(split(target("/first"), target(), strategy="list"), on="[body().lines]", strategy="list")
    ),
    "helix, with a file target": helix(helix_lines({"target": "file://out.txt"}, target(), max_failed_records=9)),
    "helix, with a computed file target": helix(
        helix_lines(header("half", "body().id mod 2"), {"target": "file://out/{half}.txt"}, target())
    ),
    "helix, multicast": helix(helix_lines({"multicast": {"steps": [target("/first"), target()]}})),
    "helix, transacted": helix(helix_lines(target("/first?transacted=true"), target("/?transacted=true"))),
    "helix, in try": helix(
        {"try": {"steps": [helix_lines(target("/first"), target())], "finally": {"steps": [header("done", "true")]}}}
    ),
    "tracecat": scattered(post("first", "ACTIONS.each.result", "each", "/first")),
    "tracecat, raising": scattered(post("first", "TRIGGER", "", "/first"), after="first", strategy="raise"),
    "tracecat, for_each": tracecat.workflow(
        post("call", "var.line", for_each="<<for var.line in TRIGGER.lines>>"),
        returns="<<ACTIONS.call.result[*].data>>",
    ),
    "tracecat, without a gather": tracecat.workflow(
        scatter("each", "<<TRIGGER.lines>>"),
        post("first", "ACTIONS.each.result", "each", "/first"),
        post("call", "ACTIONS.each.result", "first"),
        returns=1,
    ),
}


def sorted_outputs(user):
    return {name: sorted(lines) for name, lines in user.outputs().items()}


@each("flow", RETRIED)
def test_a_retry_does_only_what_has_not_succeeded(user, flow):
    records = orders(3, refuse=[1, 6])
    user.refuses = is_refused_at_the_root
    assert user.run(flow, records).exit_code == 3
    assert runs.retry("last", repeat_effects=True).exit_code == 3
    check_retry(user, flow, records)


@each("flow", RETRIED)
def test_so_it_does_after_a_resume_in_a_streamed_document(user, flow):
    user.stream_documents()
    records = orders(2, 8, refuse=[1, 12], hold=[3])
    user.refuses = is_refused_at_the_root
    if user.interrupt(flow, records, concurrency=2).resumable:
        runs.resume("last")
    check_retry(user, flow, records)


STOPPING = {
    "in turn": helix(helix_lines(target())),
    "side by side": helix(helix_lines(target(), parallel=True, max_concurrency=3, stop_on_exception=True)),
    "in groups": helix(helix_lines(target(), group=2)),
    "at a limit": helix(helix_lines(target(), max_failed_records=2)),
}


@each("flow", STOPPING)
def test_a_split_that_ends_at_a_failure_keeps_the_items_that_it_never_came_to(user, flow, reading):
    records = orders(1, 30, refuse=[4, 7, 21])
    user.run(flow, records)
    size = 15 if '"group"' in flow else 30
    assert sum(user.counts()) == size and user.counts()[3] > 0
    os.remove("in.jsonl")
    user.refuses = lambda request: b'"id":21' in request.body
    runs.retry("last")
    assert sum(user.counts()) == size
    user.fix()
    assert runs.retry("last", repeat_effects=True).exit_code == 0
    assert (user.counts(), sorted(set(user.accepted_ids()))) == ((size, 0, 0, 0), list(range(30)))
    retried = user.outputs()
    user.start_afresh("unbroken")
    user.run(flow, records)
    assert retried == user.outputs()


def test_a_split_that_times_out_has_all_its_unfinished_items_on_record(user, reading):
    flow = helix(helix_lines(target(), parallel=True, max_concurrency=2, timeout="1s"))
    user.run(flow, orders(1, 30, hold=[0, 1]))
    assert user.counts() == (0, 30, 0, 0)
    user.write(flow.replace('"1s"', '"60s"'))
    user.fix()
    assert runs.retry("last").exit_code == 0
    assert user.counts() == (30, 0, 0, 0)


def is_refused_at_the_root(request):
    return request.path == "/" and b"refuse" in request.body


def check_retry(user, flow, records):
    user.fix()
    assert runs.retry("last", repeat_effects=True).exit_code == 0
    retried = user.calls(), sorted_outputs(user), user.counts(), runs.show("last").status
    user.start_afresh("unbroken")
    user.run(flow, records)
    assert retried == (user.calls(), sorted_outputs(user), user.counts(), "succeeded")


@each("flow", {name: RETRIED[name] for name in ("two calls", "an archive", "fan_out", "helix, parallel", "tracecat")})
def test_a_retry_that_is_killed_is_carried_on_by_the_next(user, flow):
    records = orders(3, refuse=[1, 6])
    records[2]["lines"][0]["note"] += " and hold"
    user.refuses, user.on_hold = is_refused_at_the_root, lambda: None
    user.run(flow, records)
    user.refuses = lambda request: False
    user.is_holding.clear()
    user.on_hold = lambda: (retrying.kill(), retrying.wait())
    retrying = user.started("runs", "retry", "last", "--yes")
    assert retrying.wait() == -9
    user.fix()
    assert runs.retry("last", repeat_effects=True).exit_code == 0
    retried = set(user.calls()), sorted_outputs(user), user.counts()
    keys = [(request.path, request.body, request.headers["Idempotency-Key"]) for request in user.accepted]
    assert len(set(keys)) == len(retried[0]), "a call was repeated under another key"
    user.start_afresh("unbroken")
    user.run(flow, records)
    assert retried == (set(user.calls()), sorted_outputs(user), user.counts())


def test_failures_that_workers_met_are_retried_like_any(user):
    check = {"mapping": 'root = if this.note == "refuse" { throw("refused") }'}
    records = orders(10_000, refuse=range(0, 30_000, 1000))
    assert user.start(config(LINES, check, GATHER), records, "--workers", 2).wait() == 3
    user.write(config(LINES, {"noop": {}}, GATHER))
    assert runs.retry("last").exit_code == 0
    assert sorted(user.results(), key=lambda lines: lines[0]["id"]) == [record["lines"] for record in records]
    assert user.counts() == (30_000, 0, 0, 0)


def test_a_retry_selects_again_and_does_not_insert_again(user):
    table = {
        "driver": "sqlite",
        "dsn": "file:rows.db",
        "table": "t",
        "init_statement": "create table if not exists t (id)",
    }
    insert = {"sql_insert": table | {"columns": ["id"], "args_mapping": "root = [this.id]"}}
    select = {"branch": {"processors": [{"sql_select": table | {"columns": ["id"]}}], "result_map": "root.rows = this"}}
    user.run(config(insert, select, http()), rows(1, refuse=[0]))
    with closing(sqlite3.connect("rows.db")) as database, database:
        database.execute("insert into t values (7)")
    user.fix()
    assert runs.retry("last").answered == 1
    assert user.results()[0]["rows"] == [{"id": 0}, {"id": 7}]


@each("cache", CACHES)
def test_a_retry_reads_a_cache_as_the_run_left_it(user, cache):
    note = {"cache": {"resource": "seen", "operator": "set", "key": "row ${! this.id }", "value": "${! this.id }"}}
    read = {"cache": {"resource": "seen", "operator": "get", "key": "row 2"}}
    user.run(config(note, {"try": [http(), read]}, cache_resources=cache), rows(3, refuse=[0])[::2])
    user.fix()
    assert (runs.retry("last").exit_code, user.results()) == (0, [2, 2])


@each(
    "output",
    {
        "a call for each": to_service(max_in_flight=2),
        "batches": to_service(max_in_flight=2, batching={"count": 5, "processors": [GATHER]}),
    },
)
def test_a_crash_repeats_only_the_writes_that_were_open_and_one_more(user, output):
    user.crash(config(output=output), rows(100, hold=[40, 45]))
    runs.resume("last")
    assert sorted(set(user.accepted_ids())) == list(range(100))
    assert len(user.service.requests) - len(set(user.calls())) <= 3


def two_calls(method):
    return {
        "pipeline": config({"branch": {"processors": [http("/first", verb=method)]}}, http()),
        "helix": helix({"multicast": {"steps": [target("/first", method=method), target()]}}),
        "tracecat": tracecat.workflow(post("first", "TRIGGER", "", "/first", method), post("call", "TRIGGER", "first")),
    }


@pytest.mark.parametrize("dialect", ["pipeline", "tracecat"])
@pytest.mark.parametrize(
    ("method", "fresh", "answered"),
    [
        ("GET", False, 0),
        ("HEAD", False, 0),
        ("POST", False, 1),
        ("PUT", False, 1),
        ("DELETE", False, 1),
        ("POST", True, 0),
    ],
)
def test_reads_are_made_again_and_other_calls_are_answered_from_the_record(user, dialect, method, fresh, answered):
    user.refuses = lambda request: request.path == "/"
    user.run(two_calls(method)[dialect], rows(1))
    user.fix()
    summary = runs.retry("last", fresh=fresh)
    assert (summary.status, summary.answered, user.service.calls["/first"]) == ("succeeded", answered, 2 - answered)


@pytest.mark.parametrize(("options", "calls"), [((), 1), (("--fresh",), 2)])
def test_the_summary_of_a_retry_says_what_the_record_answered(user, options, calls):
    user.refuses = is_refused_at_the_root
    user.run(RETRIED["helix"], orders(1, 1, refuse=[0]))
    user.fix()
    said = fanfold("runs", "retry", "last", *options).stderr
    assert (user.service.calls["/first"], "from the record" in said) == (calls, not options)


@each("flow", {name: RETRIED[name] for name in ("two calls", "helix", "tracecat, without a gather")})
def test_a_call_whose_request_has_changed_is_made_under_a_new_key(user, flow):
    user.refuses = lambda request: request.path == "/"
    user.run(flow, orders(1, 1))
    user.fix()
    user.write(flow.replace("/first", "/first?fixed"))
    runs.retry("last")
    keys = [request.headers["Idempotency-Key"] for request in user.accepted if request.path == "/first"]
    assert len(set(keys)) == 2


@each(
    "flow",
    {"pipeline": config(LINES, http()), "helix": helix(helix_lines(target(), parallel=True)), "tracecat": scattered()},
)
@pytest.mark.parametrize(("status", "keys"), [(504, 1), (400, 2)])
def test_only_a_call_whose_outcome_is_unknown_keeps_its_key(user, flow, status, keys):
    user.refusal = status
    user.run(flow, orders(1, refuse=[1]))
    user.fix()
    (runs.resume if runs.show("last").resumable else runs.retry)("last")
    assert sorted(map(len, keys_by_call(user).values())) == [1, 1, keys]


@each(
    "flow",
    {
        "a loop": config(
            {
                "while": {
                    "check": "@turns.or(0) < 3",
                    "processors": [{"mutation": "meta turns = @turns.or(0) + 1"}, http()],
                }
            }
        ),
        "a repeated part": config({"select_parts": {"parts": [0, 0, 0]}}, http()),
        "a resource": config(*[{"resource": "call"}] * 3, processor_resources=[{"label": "call", **http()}]),
        "an output resource": config(
            output={"broker": {"outputs": [{"resource": "call"}] * 3}},
            output_resources=[{"label": "call", **to_service()}],
        ),
        "copies of an output": config(output={"broker": {"copies": 3, "outputs": [to_service()]}}),
        "a split in a loop": config(
            {
                "while": {
                    "check": "@turns.or(0) < 3",
                    "processors": [{"mapping": "meta turns = @turns.or(0) + 1\nroot = [this]"}, SPLIT, http(), GATHER],
                }
            }
        ),
        "a helix workflow": json.dumps(
            {
                "workflows": [
                    {"id": "a", "steps": [{"target": "direct://b"}] * 3},
                    {"id": "b", "trigger": "direct://b", "steps": [target()]},
                ]
            }
        ),
        "for_each": tracecat.workflow(post("call", "TRIGGER", for_each="<<for var.turn in [1, 2, 3]>>")),
    },
)
def test_two_different_calls_never_share_a_key(user, flow):
    user.run(flow, rows(2))
    assert len({request.headers["Idempotency-Key"] for request in user.accepted}) == len(user.accepted) == 6


WRITING = {
    "--output": (config(http()), "out.jsonl"),
    "a file output": (config(http(), output=to_file()), "out.jsonl"),
    "a computed path": (config(http(), output=to_file(BY_PARITY)), "out/0.jsonl"),
    "a broker": (config(http(), output={"broker": {"outputs": [to_file("out.a"), to_file()]}}), "out.jsonl"),
    "a helix target": (helix(target(), {"target": "file://out.txt"}), "out.txt"),
    "tracecat": (tracecat.workflow(post("call", "TRIGGER"), returns="<<TRIGGER>>"), "out.jsonl"),
}


@each(("flow", "path"), WRITING)
@pytest.mark.parametrize("command", [runs.resume, runs.retry])
def test_another_writer_s_lines_are_never_cut(user, flow, path, command):
    user.interrupt(flow, rows(150, refuse=[2], hold=[20]), concurrency=2)
    user.fix()
    with open(path, "a") as file:
        file.write("theirs\n")
    before = Path(path).read_text()
    try:
        command("last")
    except UsageError as error:
        assert path in str(error)
    assert Path(path).read_text().startswith(before)


@each(("flow", "path"), WRITING)
def test_an_output_that_vanishes_fails_the_run(user, flow, path):
    def delete():
        wait_until(lambda: os.path.exists(path) and os.path.getsize(path))
        os.remove(path)

    user.on_hold = delete
    assert user.run(flow, rows(9, hold=[6])).status == "failed"


@each(("flow", "path"), WRITING)
def test_so_does_a_journal(user, flow, path):
    user.on_hold = lambda: shutil.rmtree(os.environ["FANFOLD_HOME"])
    assert user.run(flow, rows(9, hold=[6])).status == "failed"


@each(
    "flow", {"pipeline": config(input=SERVER, output=to_file()), "helix": helix_server({"target": "file://out.jsonl"})}
)
def test_a_server_reopens_a_file_that_was_rotated(user, flow):
    user.serve(flow)
    user.post({"id": 0})
    os.rename("out.jsonl", "out.old")
    user.post({"id": 1})
    assert (user.results("out.old"), user.results()) == ([{"id": 0}], [{"id": 1}])


@each("output", {"lines": "out.jsonl", "a table": "out.csv", "compressed": "out.jsonl.gz"})
@each(
    ("name", "content"),
    {
        "not gzip": ("in.jsonl.gz", b"\x1f\x8b\x08" + bytes(7) + b"\xff" * 9),
        "cut JSON": ("in.json", b'{"lines": [1, '),
        "UTF-16 without a mark": ("in.jsonl", "{}".encode("utf-16-le")),
        "no JSON": ("in.jsonl", b"<html>\n<body>\n"),
    },
)
def test_a_run_that_could_read_nothing_leaves_the_output_as_it_was(user, output, name, content):
    user.write(config())
    Path(name).write_bytes(content)
    Path(output).write_text("yesterday\n")
    assert runs.start("flow.yaml", input=name, output=output).status != "succeeded"
    assert Path(output).read_text() == "yesterday\n"


def test_a_later_retry_leaves_the_new_file_of_an_earlier_one_alone(user):
    def failing(above):
        return config({"mapping": f'root = if this.id > {above} {{ throw("no") }}'})

    user.run(failing(0), rows(3))
    user.write(failing(1))
    assert fanfold("runs", "retry", "last", "-o", "aside.jsonl").returncode == 3
    user.write(failing(2))
    assert fanfold("runs", "retry", "last").returncode == 0
    assert ([row["id"] for row in user.results()], json.loads(Path("aside.jsonl").read_text())["id"]) == ([0, 2], 1)


def test_a_retry_says_which_failures_need_a_resume_first(user):
    user.run(config(LINES, http()), orders(1, 50, refuse=range(50)), max_failures=5)
    done = fanfold("runs", "retry", "last")
    assert (done.returncode, "6 failed items were not retried" in done.stderr) == (3, True)


def test_an_empty_list_of_inputs_is_refused(user):
    user.write(config(LINES))
    with pytest.raises(UsageError, match="empty list"):
        runs.start("flow.yaml", input=[], output="out.jsonl")


def test_a_fix_that_adds_a_step_repeats_no_write_and_keeps_the_counter(user):
    def flow(*added, divisor):
        check = {"mutation": f"root.check = 1 / ({divisor})"}
        return config(LINES, *added, http(), check, SERIAL)

    user.run(flow(divisor="this.id - 1"), orders(1, 3))
    user.write(flow({"noop": {}}, divisor="1"))
    assert runs.retry("last").answered == 1
    assert (user.accepted_ids(), [row["serial"] for row in user.results()]) == ([0, 1, 2], [1, 3, 2])

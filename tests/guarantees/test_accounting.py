"""Every item ends as succeeded, dropped, failed or pending, and an error stays with it until the flow handles it."""

import gzip
import json
from pathlib import Path
from threading import Thread

from support import tracecat
from support.cli import wait_until
from support.cores import same_with_workers
from support.flows import (
    LINES,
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
from support.helix import body, split
from support.pipelines import GATHER, SPLIT, config
from support.tracecat import gather, scatter, value

import fanfold
from fanfold import runs

CHECK = {"mapping": 'root = if this.note == "refuse" { throw("refused") }'}
HELIX_CHECK = body('if (body().note == "refuse") fail("refused") else body()')
DELETE = {"mapping": "root = deleted()"}
SEEN = [{"label": "seen", "memory": {"init_values": {"x": "t"}}}]
REMOVALS = {
    "mapping": [DELETE],
    "mutation": [{"mutation": "root = deleted()"}],
    "jq": [{"jq": {"query": "select(.id < 0)"}}],
    "dedupe": [{"dedupe": {"cache": "seen", "key": "x"}}],
    "bounds_check": [{"bounds_check": {"min_part_size": 999}}],
    "select_parts": [{"select_parts": {"parts": [99]}}],
    "a blank text": [{"mapping": 'root = " "'}, {"text_chunker": {}}],
    "an empty array": [{"mapping": "root = []"}, SPLIT],
    "an empty object": [{"mapping": "root = {}"}, {"unarchive": {"format": "json_map"}}],
    "an empty field": [{"mutation": "root.lines = []"}, LINES],
    "no documents": [{"mapping": 'root = ""'}, {"unarchive": {"format": "json_documents"}}],
    "a table without rows": [{"mapping": 'root = "a,b"'}, {"unarchive": {"format": "csv"}}],
    "group_by": [{"group_by": [{"check": "this.id >= 0", "processors": [DELETE]}]}],
}
HOLDERS = {
    "plain": lambda steps: steps,
    "processors": lambda steps: [{"processors": steps}],
    "for_each": lambda steps: [{"for_each": steps}],
    "parallel": lambda steps: [{"parallel": {"processors": steps}}],
    "switch": lambda steps: [{"switch": [{"check": "this.id >= 0", "processors": steps}]}],
    "while": lambda steps: [{"while": {"at_least_once": True, "check": "false", "processors": steps}}],
    "after split": lambda steps: [{"split": {"size": 2}}, *steps],
    "after group_by_value": lambda steps: [{"group_by_value": {"value": "${! this.id % 2 }"}}, *steps],
    "cached": lambda steps: [{"cached": {"cache": "seen", "key": "${! this.id }", "processors": steps}}],
}


@each("removal", REMOVALS)
@each("holder", HOLDERS)
def test_a_failed_item_that_is_removed_stays_failed(user, holder, removal):
    summary = user.run(config(LINES, CHECK, *holder(removal), cache_resources=SEEN), orders(2, refuse=[1, 5]))
    assert (summary.exit_code, user.counts(), user.failed_paths()) == (3, (0, 2, 4, 0), [[0, 1], [1, 2]])


@each("removal", REMOVALS)
@each("failing", {"mapping": CHECK, "call": http()})
def test_so_it_does_in_a_streamed_document_and_in_the_library(user, failing, removal):
    user.stream_documents()
    (order,) = orders(1, 6, refuse=[1, 5])
    user.run(config(LINES, failing, *removal, cache_resources=SEEN), [order])
    assert (user.counts(), user.failed_paths()) == ((0, 2, 4, 0), [[0, 1], [0, 5]])
    with fanfold.load("flow.yaml") as flow:
        assert sorted(failure.path for failure in flow.run(order).failures) == [(0, 1), (0, 5)]


INSIDE_OUTPUTS = {
    "batching": lambda steps: to_service(batching={"count": 2, "processors": steps}),
    "a case": lambda steps: {"switch": [{"output": to_file() | {"processors": steps}}]},
    "retry": lambda steps: {
        "retry": {"max_retries": 1, "backoff": {"initial_interval": "1ms"}, "output": to_file() | {"processors": steps}}
    },
}


@each("removal", REMOVALS)
@each("output", INSIDE_OUTPUTS)
def test_so_it_does_inside_an_output(user, output, removal):
    output = output([CHECK, *removal])
    user.run(config(LINES, output=output, cache_resources=SEEN), orders(2, refuse=[1, 5]))
    assert (user.counts(), user.failed_paths()) == ((0, 2, 4, 0), [[0, 1], [1, 2]])


@each("removal", REMOVALS)
@each("section", {"input": "input", "output": "output"})
def test_so_it_does_in_the_processors_of_an_input_or_output(user, section, removal):
    ports = {"input": {"file": {"paths": ["in.jsonl"]}}, "output": to_file()}
    ports[section]["processors"] = [CHECK, *removal]
    user.run(config(**ports, cache_resources=SEEN), rows(4, refuse=[1]))
    assert (user.counts(), user.failed_paths()) == ((0, 1, 3, 0), [[1]])


@each(
    "output",
    {
        "drop": {"drop": {}},
        "drop_on": {"drop_on": {"error": True, "output": {"reject": "no"}}},
        "switch without a match": {"switch": {"cases": [{"check": "false", "output": to_file()}]}},
        "fallback": {"fallback": [{"reject": "no"}, {"drop": {}}]},
        "reject_errored": {"reject_errored": to_file()},
    },
)
def test_an_output_that_discards_items_handles_no_error(user, output):
    user.run(config(LINES, CHECK, output=output), orders(2, refuse=[1, 5]))
    assert (user.counts()[1], sum(user.counts()), user.failed_paths()) == (2, 6, [[0, 1], [1, 2]])


def test_workers_count_the_same(user):
    some = {"mapping": "root = if this.id % 3 == 0 { deleted() }"}
    records = orders(20_000, refuse=range(0, 60_000, 100)) + [{"lines": []}] * 5
    user.write(config(LINES, CHECK, some), records)
    seen = same_with_workers(["run", "flow.yaml", "-i", "in.jsonl", "-o", "out.jsonl"], Path("out.jsonl"))
    assert seen["counts"] == ["finished_with_failures", 39_600, 600, 19_805, 0]


HANDLED = {
    "catch": (config(LINES, CHECK, {"catch": [DELETE]}), (4, 0, 2, 0)),
    "catch that keeps": (config(LINES, CHECK, {"catch": []}), (6, 0, 0, 0)),
    "try_catch": (config(LINES, {"try_catch": {"processors": [CHECK], "catch": [DELETE]}}), (4, 0, 2, 0)),
    "a filter on errored()": (config(LINES, CHECK, {"mapping": "root = if errored() { deleted() }"}), (4, 0, 2, 0)),
    "a filter on error()": (
        config(LINES, CHECK, {"mutation": "root = if error() != null { deleted() }"}),
        (4, 0, 2, 0),
    ),
    "switch": (config(LINES, CHECK, {"switch": [{"check": "errored()", "processors": [DELETE]}]}), (4, 0, 2, 0)),
    "group_by": (config(LINES, CHECK, {"group_by": [{"check": "errored()", "processors": [DELETE]}]}), (4, 0, 2, 0)),
    "a switch output": (
        config(
            LINES,
            CHECK,
            output={"switch": [{"check": "errored()", "output": to_file("out.bad")}, {"output": to_file()}]},
        ),
        (6, 0, 0, 0),
    ),
    "helix catch": (
        helix(
            split(
                {"try": {"steps": [HELIX_CHECK], "catch": [{"steps": [{"filter": {"starlang": "false"}}]}]}},
                on="body().lines",
            )
        ),
        (4, 0, 2, 0),
    ),
    "tracecat drop": (scattered(strategy="drop"), (4, 0, 2, 0)),
    "tracecat error edge": (
        tracecat.workflow(
            scatter("each", "<<TRIGGER.lines>>"),
            post("call", "ACTIONS.each.result", "each"),
            value("spare", 0, "call.error"),
            gather("all", "<<1>>", "call spare", join_strategy="any"),
        ),
        (6, 0, 0, 0),
    ),
}


@each(("flow", "counts"), HANDLED)
def test_an_error_that_the_flow_handles_is_no_failure(user, reading, flow, counts):
    summary = user.run(flow, orders(2, refuse=[1, 5]))
    assert (summary.status, user.counts(), user.failed_paths()) == ("succeeded", counts, [])


@each(
    "steps",
    {
        "an array": [LINES],
        "a mapping": [{"mapping": "root = this.lines"}, SPLIT],
        "before a call": [LINES, http()],
        "before an archive": [LINES, GATHER],
        "in for_each": [{"for_each": [LINES]}],
        "in parallel": [{"parallel": {"processors": [LINES]}}],
        "in try": [{"try": [LINES]}],
        "in a switch": [{"switch": [{"processors": [LINES]}]}],
        "in retry": [{"retry": {"max_retries": 2, "processors": [LINES]}}],
        "nested": [{"mapping": "root = [this.lines]"}, SPLIT, SPLIT],
    },
)
def test_a_record_that_splits_into_nothing_is_dropped(user, reading, steps):
    empty = {"padding": "x" * 50, "lines": []}
    user.run(config(*steps), [empty, *orders(1), empty])
    assert user.counts() == (3, 0, 2, 0)


@each("flow", {"helix": helix(split(target(), on="body().lines", strategy="list")), "tracecat": scattered()})
def test_one_that_gives_a_result_all_the_same_has_succeeded(user, flow):
    user.run(flow, [{"order": 0, "lines": []}])
    assert (user.counts(), len(user.results())) == ((1, 0, 0, 0), 1)


REORDERINGS = {
    "group_by": [{"group_by": [{"check": "this.id % 2 == 1"}]}],
    "group_by_value": [{"group_by_value": {"value": "${! this.id % 2 }"}}],
    "select_parts": [{"select_parts": {"parts": [3, 2, 1, 0]}}],
    "a repeated part": [{"select_parts": {"parts": [0, 0, 2, 3]}}],
    "switch": [{"switch": [{"check": "this.id == 2", "processors": [{"noop": {}}]}]}],
    "one gone and one doubled": [
        {"mapping": "root = match this.id { 0 => [], 1 => [this, this], _ => [this] }"},
        SPLIT,
    ],
    "one gone and one inserted": [
        {"select_parts": {"parts": [1, 2, 3]}},
        {"insert_part": {"index": -1, "content": '{"id": 9}'}},
    ],
    "regrouped, archived and split": [{"group_by_value": {"value": "${! this.id % 2 }"}}, GATHER, SPLIT],
}


@each("steps", REORDERINGS)
@each(
    "holder",
    {
        "branch": lambda branch: {"branch": branch},
        "workflow": lambda branch: {"workflow": {"meta_path": "", "branches": {"b": branch}}},
    },
)
def test_a_result_never_meets_the_wrong_item(user, holder, steps):
    user.run(config(LINES, holder({"processors": steps, "result_map": "root.echo = this.id"})), orders(1, 4))
    assert [row["echo"] for row in user.results()] == [row["id"] for row in user.results()]
    assert user.counts() == (len(user.results()), 4 - len(user.results()), 0, 0)


KEEP = {"mapping": "root = if this.id < 0 { deleted() }"}
CALLING = {
    "as the output": config(LINES, output=to_service(max_in_flight=8)),
    "pipeline": config(LINES, http()),
    "before a filter": config(LINES, http(), KEEP),
    "a language model": config(LINES, ask_model()),
    "before an archive": config(LINES, http(), GATHER),
    "after a batch step": config(LINES, {"split": {"size": 500}}, http()),
    "in parallel": config(LINES, {"parallel": {"processors": [http()]}}),
    "in a branch": config(LINES, {"branch": {"processors": [http()], "result_map": "root.echo = this.id"}}),
    "in try": config(LINES, {"try": [http(), KEEP]}),
    "in a switch": config(LINES, {"switch": [{"check": "this.id >= 0", "processors": [http()]}]}),
    "nested": config({"mapping": "root = [this.lines]"}, SPLIT, SPLIT, http()),
    "helix": helix(split(target(), on="body().lines", parallel=True, max_failed_records=9999)),
    "helix, in sequence": helix(split(target(), on="body().lines", max_failed_records=9999)),
    "helix, nested": helix(split(split(target(), parallel=True, max_failed_records=9999), on="[body().lines]")),
    "tracecat": scattered(),
}


@each("flow", CALLING)
def test_an_item_counts_when_it_ends_and_not_when_its_parent_does(user, flow):
    running = Thread(target=user.job(flow, orders(1, 100, refuse=[3, 5], hold=[99])).run)
    running.start()
    try:
        wait_until(lambda: user.counts()[1] == 2 and user.failed_paths(), timeout=5)
        assert [path[-1] for path in user.failed_paths()] == [3, 5]
        if 'archive": {' not in flow.replace("unarchive", ""):
            wait_until(lambda: user.counts()[0] >= 90, timeout=5)
    finally:
        user.fix()
        running.join()
    assert user.counts()[1] >= 2 and sum(user.counts()) == 100


@each("flow", CALLING)
def test_the_failure_limit_stops_a_run_within_a_record(user, reading, flow):
    summary = user.run(flow, orders(1, 400, refuse=range(400)), max_failures=5)
    assert (summary.exit_code, summary.resumable) == (1, True)
    assert len(user.service.requests) < 200


PASSING = {
    "pipeline": config(),
    "helix": helix(body("body()")),
    "tracecat": tracecat.workflow(value("same", "<<TRIGGER>>")),
}
WHOLE = "".join(json.dumps(row) + "\n" for row in rows(500)).encode()


@each("flow", PASSING)
@each(
    ("name", "content"),
    {
        "cut JSON": ("in.jsonl", WHOLE[:-9]),
        "cut gzip": ("in.jsonl.gz", gzip.compress(WHOLE)[:-20]),
        "a bad line": ("in.jsonl", b"{}\n{]\n{}\n"),
    },
)
def test_a_run_whose_input_broke_has_not_succeeded(user, flow, name, content):
    user.write(flow)
    Path(name).write_bytes(content)
    assert runs.start("flow.yaml", input=name, output="out.jsonl").exit_code in (1, 3)
    assert runs.show("last").status != "succeeded"


@each(
    "flow",
    {
        "pipeline": config(http(), DELETE, input=SERVER),
        "helix": helix_server(target()),
        "tracecat": tracecat.workflow(post("call", "TRIGGER")),
    },
)
def test_nor_has_a_server_that_failed_a_request(user, flow):
    server = user.serve(flow)
    assert [user.post(row) < 300 for row in rows(2, refuse=[1])] == [True, False]
    server.terminate()
    server.wait()
    assert (runs.show("last").status, user.counts()[1], sum(user.counts())) == ("finished_with_failures", 1, 2)


def test_a_gather_that_raises_leaves_no_item_of_the_outer_scatter_uncounted(user):
    def flow(divisor):
        return tracecat.workflow(
            scatter("row", "${{ TRIGGER.rows }}"),
            scatter("cell", "${{ ACTIONS.row.result }}", "row"),
            gather("cells", f"${{{{ 1 / {divisor} }}}}", "cell", "raise"),
            gather("all", "${{ ACTIONS.cells.result }}", "cells"),
        )

    user.run(flow("ACTIONS.cell.result"), [{"rows": [[1, 2], [0], [3]]}])
    assert user.counts() == (2, 1, 0, 1)
    user.write(flow(1))
    assert (runs.retry("last").status, user.counts()) == ("succeeded", (4, 0, 0, 0))

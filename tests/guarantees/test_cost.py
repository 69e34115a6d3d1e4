"""Cost follows the work. Work is counted in function calls and memory in allocations, so nothing here is timed."""

import cProfile
import pstats
import tracemalloc

import pytest
from support import tracecat
from support.flows import CACHES, LINES, each, helix, to_file
from support.helix import body, header, split
from support.pipelines import GATHER, config
from support.tracecat import action, gather, scatter, value

import fanfold
from fanfold import runs
from fanfold.base import limits

FAIL = {"mapping": 'root = throw("no")'}
BY_ID = {"dedupe": {"cache": "seen", "key": "${! this.id }"}}


def records(size):
    return [{"id": number} for number in range(size)]


def document(size):
    return [{"lines": records(size)}]


def late_columns(size):
    return [{"id": number, f"column {number // 100}": 1} for number in range(size)]


def scattered(result, *before, over="TRIGGER.lines", after=""):
    each_line = scatter("each", f"<<{over}>>", after), value("line", f"<<{result}>>", "each")
    return tracecat.workflow(*before, *each_line, gather("all", "<<ACTIONS.line.result>>", "line"), returns=1)


NEW = action("new", "core.transform.deduplicate", "", {"items": "<<TRIGGER.lines>>", "keys": ["id"]})
GROWING = {
    "files": (config(output=to_file("out/${! this.id }.json")), records),
    "files of a helix target": (helix(header("id", "body().id"), {"target": "file://out/{id}.json"}), records),
    "columns": (config(), late_columns),
    **{f"keys in {name}": (config(BY_ID, cache_resources=cache), records) for name, cache in CACHES.items()},
    "keys of one record": (config(LINES, BY_ID, cache_resources=CACHES["memory"]), document),
    "keys of failed items": (config(LINES, BY_ID, FAIL, cache_resources=CACHES["memory"]), document),
    "tracecat keys": (scattered("1", NEW, over="ACTIONS.new.result", after="new"), document),
    "groups": (config(LINES, {"group_by_value": {"value": "${! this.id }"}}, GATHER), document),
    "open groups": (
        helix({"aggregate": {"correlation": "body().id", "completion-size": 2, "steps": [body("1")]}}),
        records,
    ),
    "failed records": (config(FAIL), records),
    "failed parts of an archive": (config(LINES, FAIL, GATHER), document),
    "failed items of a helix split": (
        helix(split(body("1 / 0"), on="body().lines", max_failed_records=10**6)),
        document,
    ),
    "failed streams": (scattered("1 / 0"), document),
    "outputs in a broker": (config(LINES, output={"broker": {"outputs": [to_file(), {"reject": "no"}]}}), document),
}


def calls_made(work):
    with cProfile.Profile() as profile:
        work()
    return pstats.Stats(profile).total_calls


@each(("flow", "make"), GROWING)
def test_work_is_linear_in_a_run_and_in_its_retry(user, flow, make):
    work = []
    for size in (1, 200, 800):
        user.start_afresh(str(size))
        job = user.job(flow, make(size), output="out.csv" if make is late_columns else "out.jsonl")
        work.append(calls_made(job.run))
        assert sum(user.counts()) == size
        if user.counts()[1]:
            work[-1] += calls_made(lambda: runs.retry("last", repeat_effects=True))
    assert work[2] < 6 * work[1]


STREAMING = {
    "helix, to a file": helix(split({"target": "file://out.txt"}, on="body().lines"), body("1")),
    "pipeline": config(LINES),
    "in batches": config(LINES, {"split": {"size": 10}}, GATHER),
    "with a counter": config(LINES, {"mutation": "root.serial = counter()"}),
    "to several outputs": config(LINES, output={"broker": {"outputs": [to_file(), to_file("out.more")]}}),
    "to computed paths": config(LINES, output=to_file("out/${! this.id % 2 }.jsonl")),
    "helix": helix(split(body("body().id"), on="body().lines"), body("1")),
    "helix, with a timeout": helix(split(body("1"), on="body().lines", parallel=True, timeout="1h"), body("1")),
    "tracecat": tracecat.workflow(
        scatter("each", "<<TRIGGER.lines>>"), value("line", "<<ACTIONS.each.result.id>>", "each"), returns=1
    ),
}


@each("flow", STREAMING)
def test_memory_does_not_grow_with_a_document(user, flow, monkeypatch):
    monkeypatch.setattr(limits, "STREAMED_BYTES", 50_000)
    peaks = []
    for size in (100, 2000, 8000):
        user.start_afresh(str(size))
        job = user.job(flow, [{"lines": [{"id": number, "text": "t" * 1000} for number in range(size)]}])
        tracemalloc.start()
        try:
            assert job.run().counts.succeeded == size
            peaks.append(tracemalloc.get_traced_memory()[1])
        finally:
            tracemalloc.stop()
    assert peaks[2] - peaks[1] < 1_500_000


MANY = list(range(3000))
ENDLESS = {
    "while": config({"while": {"check": "true", "processors": [{"noop": {}}]}}),
    "nested splits": config(
        *[{"mapping": "root = range(0, 3000)"}, {"unarchive": {"format": "json_array"}}] * 3,
        {"mapping": "root = deleted()"},
    ),
    "helix splits": helix(split(split(split(body("1"), on="1 to 3000"), on="1 to 3000"), on="1 to 3000")),
    "tracecat scatters": tracecat.workflow(
        scatter("a", "<<TRIGGER>>"),
        scatter("b", "<<TRIGGER>>", "a"),
        scatter("c", "<<TRIGGER>>", "b"),
        value("d", 1, "c"),
        returns=1,
    ),
}


@each("flow", ENDLESS)
def test_a_timeout_ends_a_flow_that_makes_no_calls(flow):
    with fanfold.loads(flow) as loaded, pytest.raises(fanfold.RunError) as raised:
        loaded.run(MANY, timeout=0.05)
    assert raised.value.failure.kind == "timeout"


@each(
    "flow",
    {
        "helix": helix(
            split(
                split(split(body("1"), on="1 to 3000"), on="1 to 3000"),
                on="body().lines",
                parallel=True,
                timeout="50ms",
            )
        ),
        "tracecat": tracecat.workflow(
            scatter("a", "<<TRIGGER.lines>>"),
            scatter("b", MANY, "a"),
            scatter("c", MANY, "b"),
            value("d", 1, "c"),
            returns=1,
            config={"timeout": 0.05},
        ),
    },
)
def test_so_does_the_flow_s_own_timeout(user, reading, flow):
    user.run(flow, document(10))
    assert {failure.kind for failure in runs.failures("last")} == {"timeout"}

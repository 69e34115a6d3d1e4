import dataclasses
import datetime
import decimal
import enum
import json
import pathlib
import subprocess
import sys
import typing
from zoneinfo import ZoneInfo

import msgspec
import pytest
from support.cli import fanfold as command
from support.cli import json_lines

import fanfold


class Colour(enum.Enum):
    RED = "red"


@dataclasses.dataclass(frozen=True, slots=True)
class Host:
    name: str
    ports: tuple[int, ...]


class Pair(typing.NamedTuple):
    left: int
    right: Colour


class Row(msgspec.Struct):
    when: datetime.datetime


def scan(items, function=repr, **options):
    """The values, and the items that were called."""
    called = []

    async def call(item):
        called.append(item)
        return function(item)

    return [outcome.value for outcome in fanfold.map(call, items, journal="scan", **options)], called


def test_a_second_pass_calls_only_what_failed_and_the_run_is_shown():
    assert scan([1, 0, 2], lambda n: 2 // n) == ([2, None, 1], [1, 0, 2])
    [run] = json.loads(command("runs", "list", "--json").stdout)
    assert (run["flow"], run["status"], run["succeeded"], run["failed"]) == ("scan", "finished_with_failures", 2, 1)
    [failure] = json_lines(command("runs", "failures", "last").stdout)
    assert (failure["path"], failure["item"], failure["step"]) == ([1], 0, "call")
    assert failure["error"].startswith("ZeroDivisionError")
    assert failure["location"].startswith(__file__)
    for verb in ("resume", "retry"):
        refused = command("runs", verb, "last")
        assert (refused.returncode, "again, which skips finished items" in refused.stderr) == (2, True)

    assert scan([1, 0, 2], lambda n: "fixed") == ([2, "fixed", 1], [0])
    assert scan([1, 0, 2]) == ([2, "fixed", 1], [])
    shown = fanfold.runs.show(run["id"])
    assert (shown.status, shown.succeeded, shown.failed, shown.pending) == ("succeeded", 3, 0, 0)
    assert list(fanfold.runs.failures("last")) == []
    fanfold.runs.prune(run["id"])
    assert scan([1]) == (["1"], [1])


def test_a_changed_input_is_never_answered_for_another_item():
    scan([1, "a", [1], "a"])
    items = [True, 1.0, "1", (1,), b"a", "a", {1: 1}, {"1": 1}, [1], "a", 1, "a"]
    values, called = scan(items)
    assert values == list(map(repr, items))
    assert repr(called) == repr([True, 1.0, "1", (1,), b"a", {1: 1}, {"1": 1}, "a"])


def test_results_come_back_with_their_types():
    results = [
        None,
        2**80,
        "\ud800é",
        float("inf"),
        (1, [2, {3: b"4", (5,): {6}}]),
        ["list", 1],
        Host("a", (80,)),
        *(datetime.datetime(2024, 1, 2, tzinfo=ZoneInfo(f"Europe/{city}")) for city in ("Paris", "Rome")),
        Pair(1, Colour.RED),
        Row(datetime.datetime(2024, 1, 2, tzinfo=datetime.UTC)),
        [decimal.Decimal("1.10"), pathlib.Path("a/b"), datetime.date(2024, 1, 2), datetime.timedelta(1, 2, 3)],
    ]
    scan(results, lambda item: item)
    values, called = scan(results)
    assert (repr(values), called) == (repr(results), [])


def test_a_result_whose_class_has_changed_is_computed_again(monkeypatch):
    scan([1], lambda _: Host("a", ()))
    monkeypatch.setitem(globals(), "Host", Pair)
    assert scan([1]) == (["1"], [1])
    assert scan([1]) == (["1"], [])


def test_what_would_need_pickle_is_refused_at_once():
    called = []
    with pytest.raises(TypeError, match="cannot store the result of item 0 without pickle, as it holds a `object`"):
        list(fanfold.map(lambda n: called.append(n) or [object()], range(1000), journal="scan", concurrency=1))
    assert called == [0]
    assert fanfold.runs.show("last").status == "failed"
    with pytest.raises(TypeError, match="give `key=`"):
        scan([range(3)])
    assert scan([range(3)], len, key=list) == ([3], [range(3)])
    assert scan([range(3)], len, key=list) == ([3], [])


def test_a_journal_serves_one_map_at_a_time_and_leaving_early_is_an_interruption():
    first = fanfold.map(str, range(100_000), journal="scan")
    next(first)
    assert fanfold.runs.show("last").status == "running"
    with pytest.raises(fanfold.RunError, match="the journal `scan` is in use"):
        scan([1])
    first.close()
    run = fanfold.runs.show("last")
    assert (run.status, run.succeeded + run.pending) == ("interrupted", 100_000)


def test_a_journal_that_cannot_be_written_is_an_error(fanfold_home):
    fanfold_home.write_text("a file")
    with pytest.raises(fanfold.RunError, match="cannot keep a journal"):
        scan([1])


def test_after_kill_9_no_outcome_that_was_given_is_called_again(tmp_path):
    script = """
import os, sys, fanfold
def call(number):
    os.write(2, b"%d\\n" % number)
    return number * 2
for outcome in fanfold.map(call, range(3000), journal="scan", concurrency=8):
    assert outcome.value == outcome.item * 2
    if outcome.index == int(sys.argv[1]):
        os.kill(os.getpid(), 9)
print(outcome.index)
"""
    first, second = (subprocess.run([sys.executable, "-c", script, at], capture_output=True) for at in ("1500", "-1"))
    before, after = ({*map(int, done.stderr.split())} for done in (first, second))
    assert (first.returncode, second.stdout) == (-9, b"2999\n")
    assert min(after) > 1500
    assert before | after == set(range(3000))
    assert len(before & after) <= 128


def test_a_map_that_is_still_open_at_exit_is_closed():
    script = "import fanfold; held = fanfold.map(str, range(10**9), journal='scan'); next(held)"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=60)
    assert (done.returncode, done.stderr) == (0, b"")
    assert fanfold.runs.show("last").reason == "the script stopped before the end"


def test_a_journal_says_that_its_function_has_changed_before_it_answers(caplog):
    def values(function):
        caplog.clear()
        return [outcome.value for outcome in fanfold.map(function, [1], journal="scan")], "has changed" in caplog.text

    assert values(lambda n: n + 1) == ([2], False)
    assert values(lambda n: n + 1) == ([2], False)
    assert values(lambda n: n + 2) == ([2], True)

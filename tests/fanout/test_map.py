import asyncio
import contextvars
import itertools
import signal
import sqlite3
import subprocess
import sys
import threading
import time
from contextlib import aclosing

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import fanfold


def collected(function, items, **options):
    async def main():
        outcomes = [outcome async for outcome in fanfold.amap(function, items, **options)]
        assert asyncio.all_tasks() == {asyncio.current_task()}
        return outcomes

    return asyncio.run(main())


both_forms = pytest.mark.parametrize("run", [lambda *given, **options: list(fanfold.map(*given, **options)), collected])


async def echo(item):
    return item


@both_forms
@settings(max_examples=40)
@given(st.lists(st.tuples(st.integers(0, 5), st.integers(0, 3)), max_size=60), st.integers(1, 6))
def test_each_item_has_its_own_outcome_in_order_under_the_cap(run, schedule, cap):
    tried, running, most = [0] * len(schedule), set(), [0]

    async def play(entry):
        index, (turns, failures) = entry
        running.add(index)
        most.append(len(running))
        for _ in range(turns):
            await asyncio.sleep(0)
        running.remove(index)
        tried[index] += 1
        if tried[index] <= failures:
            raise KeyError(index)
        return -index

    outcomes = run(play, enumerate(schedule), concurrency=cap, retries=2, backoff=0)
    assert [outcome.item for outcome in outcomes] == list(enumerate(schedule))
    assert max(most) <= cap
    for outcome, (index, (_, failures)) in zip(outcomes, enumerate(schedule), strict=True):
        assert (outcome.index, outcome.attempts) == (index, min(failures + 1, 3))
        assert (outcome.value, repr(outcome.error)) == (
            (None, f"KeyError({index})") if failures > 2 else (-index, "None")
        )


@both_forms
def test_plain_functions_overlap_in_threads_and_see_the_context(run):
    together, tenant = threading.Barrier(100, timeout=30), contextvars.ContextVar("tenant")
    tenant.set("a")
    outcomes = run(lambda _: (together.wait(), tenant.get()), range(100), concurrency=100)
    assert sorted(outcome.result() for outcome in outcomes) == [(number, "a") for number in range(100)]


@both_forms
def test_odd_functions(run):
    async def cancelled(_):
        (future := asyncio.Future()).cancel()
        await future

    assert run(lambda item: echo(item), [1])[0].value == 1
    assert isinstance(run(next, [iter(())])[0].error, RuntimeError)
    assert [type(outcome.error) for outcome in run(cancelled, [1, 2])] == [RuntimeError] * 2
    assert run(echo, []) == []
    with pytest.raises(ValueError, match="invalid literal"):
        run(int, ["x"])[0].result()


@both_forms
def test_only_the_named_errors_are_retried(run):
    outcomes = run(lambda text: 1 // int(text), ["0", "x"], retries=2, backoff=0, retry_on=ValueError)
    assert [outcome.attempts for outcome in outcomes] == [1, 3]


@both_forms
@pytest.mark.parametrize("blocking", [True, False])
def test_a_timeout_fails_its_item_and_frees_the_slot(run, blocking):
    release = threading.Event()

    async def waits(hangs):
        return await asyncio.Event().wait() if hangs else "ok"

    function = (lambda hangs: release.wait() if hangs else "ok") if blocking else waits
    outcomes = run(function, [True, False], concurrency=1, timeout=0.5)
    release.set()
    assert [(type(outcome.error), outcome.value) for outcome in outcomes] == [(TimeoutError, None), (type(None), "ok")]


@both_forms
def test_the_rate_holds_and_retry_after_pauses_every_call(run):
    starts = []

    async def call(item):
        starts.append(time.monotonic())
        if len(starts) == 5:
            raise fanfold.RetryAfter("0.2")
        return item

    outcomes = run(call, range(20), rate=100)
    assert [outcome.value for outcome in outcomes] == list(range(20))
    assert starts[5] - starts[4] >= 0.2
    assert starts[-1] - starts[4] >= 0.2 + 0.13


def test_pauses_cannot_go_on_for_ever():
    def refuse(seconds):
        raise fanfold.RetryAfter(seconds)

    assert [outcome.attempts for outcome in fanfold.map(refuse, [0, 301], retries=3)] == [11, 1]


@pytest.mark.parametrize("is_async", [False, True])
def test_an_input_that_breaks_raises_after_the_earlier_outcomes(is_async):
    seen = []

    def items():
        yield from range(300)
        raise OSError("broke off")

    async def slowly(item):
        await asyncio.sleep(0.001)
        return item

    async def main():
        async for outcome in fanfold.amap(slowly, items()):
            seen.append(outcome.value)

    with pytest.raises(OSError, match="broke off"):
        asyncio.run(main()) if is_async else seen.extend(outcome.value for outcome in fanfold.map(slowly, items()))
    assert seen == list(range(300))


def test_amap_takes_an_async_input_and_closing_it_cancels_the_calls():
    async def endless():
        for number in itertools.count():
            yield number

    async def call(number):
        return number if number < 3 else await asyncio.Event().wait()

    async def main():
        async with aclosing(fanfold.amap(call, endless(), concurrency=4)) as outcomes:
            assert [(await anext(outcomes)).value for _ in range(3)] == [0, 1, 2]
        assert asyncio.all_tasks() == {asyncio.current_task()}

    asyncio.run(main())


WAITING_FLOW = "pipeline:\n  processors:\n    - call: {}\n"


def through_map(function, items):
    return (outcome.value for outcome in fanfold.map(function, items))


def through_stream(function, items):
    return (message.json() for message in fanfold.loads(WAITING_FLOW, actions={"call": function}).stream(items))


blocking_forms = pytest.mark.parametrize("values", [through_map, through_stream])


@blocking_forms
def test_the_input_is_pulled_in_the_thread_of_the_caller_even_inside_a_loop(values):
    async def notebook_cell():
        cursor = sqlite3.connect(":memory:").execute("VALUES " + ", ".join(f"({n})" for n in range(400)))
        return list(values(echo, (row[0] for row in cursor)))

    assert asyncio.run(notebook_cell()) == list(range(400))


@blocking_forms
def test_results_of_a_slow_input_do_not_wait_for_a_window_to_fill(values):
    pulled = []

    def slow():
        for number in itertools.count():
            time.sleep(0.2)
            pulled.append(number)
            yield number

    for value in itertools.islice(values(echo, slow()), 3):
        assert len(pulled) <= value + 2


@blocking_forms
def test_a_slow_consumer_slows_an_endless_input_and_leaving_stops_the_work(values):
    pulled, running = itertools.count(), set()

    async def call(number):
        running.add(number)
        try:
            await asyncio.sleep(0 if number < 5000 else 1000)
        finally:
            running.remove(number)
        return number

    for value in values(call, pulled):
        if value == 0:
            time.sleep(0.1)
            assert next(pulled) < 1500
        if value >= 4999:
            break
    assert not running


def test_the_bridge_misses_no_wake_up():
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        for cap in (1, 2, 7):
            assert [outcome.value for outcome in fanfold.map(echo, range(3000), concurrency=cap)] == list(range(3000))
    finally:
        sys.setswitchinterval(interval)


def test_maps_nest_and_a_deadlock_is_refused():
    async def blocks(count):
        return list(fanfold.map(echo, range(count)))

    def inner(count):
        return sum(outcome.value for outcome in fanfold.map(echo, range(count), concurrency=1))

    assert [outcome.value for outcome in fanfold.map(inner, [3, 4], concurrency=1)] == [3, 6]
    assert "must await `amap`" in str(next(fanfold.map(blocks, [1])).error)


def test_exit_in_the_function_reaches_the_caller():
    with pytest.raises(SystemExit):
        list(fanfold.map(sys.exit, [3]))
    assert next(fanfold.map(echo, [1])).value == 1


def test_ctrl_c_ends_a_script_whose_calls_hang():
    script = """
import os, threading, fanfold
def hang(_):
    os.write(1, b"started\\n")
    threading.Event().wait()
try:
    list(fanfold.map(hang, range(100), concurrency=1))
except KeyboardInterrupt:
    print("stopped")
"""
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout.readline() == "started\n"
        process.send_signal(signal.SIGINT)
        assert (process.stdout.read(), process.wait(60)) == ("stopped\n", 0)


@pytest.mark.parametrize(
    "options", [{"concurrency": 0}, {"rate": -1}, {"retries": 1.5}, {"timeout": "2"}, {"retry_on": 1}, {"journal": ""}]
)
def test_wrong_options_are_refused_at_the_call(options):
    with pytest.raises(ValueError, match=f"`{next(iter(options))}` must be"):
        fanfold.map(echo, [], **options)


@pytest.mark.parametrize("terminal", [True, False])
def test_progress_goes_to_standard_error(capsys, monkeypatch, terminal):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: terminal)
    monkeypatch.setenv("TERM", "xterm")
    assert len(list(fanfold.map(lambda n: 1 / n, range(1200), progress=True))) == 1200
    shown = capsys.readouterr()
    assert (shown.out, "\r" in shown.err) == ("", terminal)
    assert shown.err.rpartition("\x1b[K")[2].startswith("1,200 done, 1 failed, ")


def test_the_types_carry_through(tmp_path):
    api = pytest.importorskip("mypy.api")
    sample = """
from typing import assert_type
import fanfold

async def fetch(host: str) -> int: ...
def size(host: str) -> float: ...

@fanfold.step(retries=2)
def enrich(order: int) -> str: ...

for outcome in fanfold.map(fetch, ["a"], retries=3, key=lambda host: host.lower()):
    assert_type(outcome, fanfold.Outcome[str, int])
    assert_type(outcome.value, int | None)
    assert_type(outcome.result(), int)

async def main() -> None:
    async for outcome in fanfold.amap(size, ["a"], journal="scan"):
        assert_type(outcome, fanfold.Outcome[str, float])

assert_type(enrich(1), str)
fanfold.map(size, [1])  # type: ignore[arg-type]
fanfold.map(size, ["a"], concurency=1)  # type: ignore[call-overload]
"""
    (tmp_path / "sample.py").write_text(sample.replace(": ...", ": raise OSError"))
    options = ["--strict", "--config-file=", "--follow-imports=silent", f"--cache-dir={tmp_path}"]
    report, _, status = api.run([*options, str(tmp_path / "sample.py")])
    assert status == 0, report


@pytest.mark.parametrize("text, seconds", [("6m0s", 360), ("20ms", 0.02), (" 1.5 ", 1.5), ("", 1)])
def test_retry_after_reads_a_duration(text, seconds):
    assert fanfold.RetryAfter(text).seconds == seconds


def test_retry_after_refuses_other_text():
    with pytest.raises(ValueError, match="not 'soon'"):
        fanfold.RetryAfter("soon")


def test_refused_credentials_end_a_map():
    async def refused(_):
        raise fanfold.ServiceError("the token has expired", status=401)

    with pytest.raises(fanfold.RunError, match=r"`refused` has refused 50 items in a row.*has expired"):
        list(fanfold.map(refused, range(1000)))


@both_forms
def test_an_unordered_map_gives_each_outcome_as_it_ends(run, monkeypatch):
    monkeypatch.setattr("fanfold.base.limits.REORDER_BUFFER", 10)
    ended = []

    async def call(number):
        while number == 0 and len(ended) < 499:
            await asyncio.sleep(0.001)
        ended.append(number)

    assert [outcome.index for outcome in run(call, range(500), ordered=False)] == ended


def test_lookahead_bounds_what_starts_beyond_the_outcomes_given():
    started = []

    async def call(number):
        started.append(number)
        await asyncio.sleep(0.02 * (number % 30 == 0))

    async def main():
        async for outcome in fanfold.amap(call, range(100), lookahead=5):
            await asyncio.sleep(0)
            assert len(started) <= outcome.index + 1 + 5

    asyncio.run(main())
    started.clear()
    assert all(len(started) <= outcome.index + 1 + 5 for outcome in fanfold.map(call, range(100), lookahead=5))


def test_past_max_failures_the_finished_outcomes_come_and_then_an_error():
    called, given = [], []
    outcomes = fanfold.map(lambda n: called.append(n) or 1 / (n % 2), range(1000), concurrency=2, max_failures=3)
    with pytest.raises(fanfold.RunError, match="more than 3 items have failed") as caught:
        given.extend(outcomes)
    assert [outcome.index for outcome in given] == sorted(called)
    assert len(caught.value.failures) == sum(outcome.error is not None for outcome in given) > 3
    assert len(called) < 1000


@pytest.mark.parametrize("blocking", [True, False])
def test_the_maps_inside_the_calls_of_another_share_their_cap(blocking):
    running, most = set(), []

    async def price(line):
        running.add(line)
        most.append(len(running))
        await asyncio.sleep(0.001)
        running.remove(line)

    async def order(number):
        return len([each async for each in fanfold.amap(price, [(number, n) for n in range(5)], concurrency=3)])

    def plain_order(number):
        return len(list(fanfold.map(price, [(number, n) for n in range(5)], concurrency=3)))

    assert [outcome.result() for outcome in collected(plain_order if blocking else order, range(8))] == [5] * 8
    assert max(most) == 3


def test_a_function_may_map_itself():
    async def size(depth):
        return 1 + sum(
            [each.result() async for each in fanfold.amap(size, [depth - 1] * 2 * bool(depth), concurrency=1)]
        )

    assert collected(size, [3], concurrency=1)[0].result() == 15


def test_an_attempt_does_not_see_what_a_failed_one_did_to_its_item():
    failures = [OSError()]

    def count(item):
        item["n"] += 1
        if failures:
            raise failures.pop()

    [outcome] = fanfold.map(count, items := [{"n": 0}], retries=1, backoff=0)
    assert (outcome.attempts, items) == (2, [{"n": 1}])

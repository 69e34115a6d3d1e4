"""Python flows in the caller's own process."""

import asyncio
import dataclasses
import functools
import itertools
import json
import logging
import re
import sqlite3
import threading
import time
from decimal import Decimal

import pandas
import pytest
from support.kafka import kafka  # noqa: F401

import fanfold
from fanfold.base import limits
from fanfold.base.errors import UsageError
from fanfold.testing import NO_REPLY, FakeClock, Reply

ORDERS = [{"id": "a", "items": [1, 0, 2]}, {"id": "b", "items": []}, {"id": "c", "items": [3]}]


@pytest.fixture(autouse=True)
def in_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def lines(path="out.jsonl"):
    with open(path) as file:
        return [json.loads(line) for line in file]


def counts(summary):
    return summary.succeeded, summary.failed, summary.dropped, summary.pending


@dataclasses.dataclass
class Order:
    id: str
    items: list


@pytest.mark.parametrize(
    "flow, expected",
    [
        (fanfold.read(ORDERS).split("items").gather(sum), [3, 0, 3]),
        (fanfold.read(ORDERS).split("items").map(lambda n, order: order), [{"id": "a"}] * 3 + [{"id": "c"}]),
        (fanfold.read([Order("a", [1])]).split("items").map(lambda n, order: (order.id, n)), [("a", 1)]),
        (fanfold.read([1.26]).map(round), [1]),
        (fanfold.read([[1, 2], (3,)]).split(), [1, 2, 3]),
        (fanfold.read([1]).call(lambda n: None), [None]),
        (fanfold.read([{"n": 1}]).call(lambda item: None, into="more"), [{"n": 1, "more": None}]),
        (
            fanfold.read(range(20)).filter(lambda n: n % 3).batch(5),
            [[1, 2, 4, 5, 7], [8, 10, 11, 13, 14], [16, 17, 19]],
        ),
        (fanfold.read(ORDERS).split("items").batch(3), [[1, 0, 2], [3]]),
        (fanfold.read(ORDERS).split("items").batch(2).gather(), [[[1, 0], [2]], [], [[3]]]),
        (fanfold.read(range(5)).batch(2).batch(2), [[[0, 1], [2, 3]], [[4]]]),
        (fanfold.read([1, 1.0, "1", {"a": 1, "b": 2}, {"b": 2, "a": 1}]).dedupe(), [1, "1", {"a": 1, "b": 2}]),
        (fanfold.read([[1, 2, 3], [3, 1, 4]]).split().dedupe().call(str).gather(), [["1", "2", "3"], ["4"]]),
        (fanfold.read([[1, 2, 3], [3, 1, 4]]).split().dedupe().call(str), ["1", "2", "3", "4"]),
        (fanfold.read(pandas.DataFrame({"a": [1, 2]}, pandas.Index(["x", "y"], name="k"))).map(len), [2, 2]),
    ],
    ids=itertools.count(),
)
def test_results(flow, expected):
    assert list(flow) == expected


@pytest.mark.parametrize(
    "build, cause",
    [
        (lambda flow: flow.map(asyncio.sleep), "give that to `call`"),
        (lambda flow: flow.map(lambda item, parent: 0), "no `split` is open"),
        (lambda flow: flow.map(lambda: 0), "this takes nothing"),
        (lambda flow: flow.gather(), "none is open"),
        (lambda flow: flow.split().gather(on_error="ignore"), "`on_error` must be"),
        (lambda flow: flow.batch(0), "whole number above 0"),
        (lambda flow: flow.call(str, retries=-1), "`retries` must be"),
        (lambda flow: flow.write("a").map(str), "`write` ends a flow"),
        (lambda flow: list(flow.write("a")), "call `run"),
        (lambda flow: flow.map(str, name="a").map(str, name="a"), "no other step has"),
        (lambda flow: flow.run(worker=2), "no option `worker`"),
        (lambda flow: fanfold.read({"a": 1}), "put one record in a list"),
        (lambda flow: list(flow.split().batch(2).map(lambda items, parent: 0)), "several parents"),
        (lambda flow: flow.write("kafak://orders").run(), "did you mean `kafka`"),
        (lambda flow: list(fanfold.read("a.csv", delimeter=";")), "did you mean `delimiter`"),
    ],
    ids=itertools.count(),
)
def test_mistakes_are_named(build, cause):
    with pytest.raises((TypeError, ValueError, fanfold.FlowError), match=cause):
        build(fanfold.read([[1]]))


def divide(n):
    return 6 // n


def test_a_failure_ends_a_loop_after_the_earlier_results_and_shows_only_the_users_frames():
    given = []
    with pytest.raises(fanfold.RunError, match="step divide, item 1: ZeroDivisionError") as caught:
        given.extend(fanfold.read(ORDERS).split("items").map(lambda n: divide(n), name="divide"))
    failure = caught.value.failure
    assert (given, type(caught.value.__cause__)) == ([6], ZeroDivisionError)
    assert failure.location.endswith(f"test_flows.py:{divide.__code__.co_firstlineno + 1}:5")
    assert re.findall(r", in (.*)", failure.traceback) == ["<lambda>", "divide"]


def test_outcomes_has_one_for_each_result_and_for_each_that_is_lost():
    outcomes = list(fanfold.read(ORDERS).split("items").call(divide).gather().outcomes())
    assert [(each.index, each.item["id"], each.value, type(each.error).__name__) for each in outcomes] == [
        (0, "a", None, "ZeroDivisionError"),
        (1, "b", [], "NoneType"),
        (2, "c", [2], "NoneType"),
    ]


def test_a_kept_failure_holds_its_place_beside_batches():
    [kept] = fanfold.read([[1, 0, 2, 3]]).split().map(divide).batch(2).map(sum).gather(on_error="keep")
    assert [(each.index, each.value, each.error is None) for each in kept] == [
        (0, 9, True),
        (1, None, False),
        (3, 2, True),
    ]


@pytest.mark.parametrize("nested", [False, True])
def test_a_retry_puts_a_skipped_item_in_its_place(nested):
    broken, called = {0}, []

    def check(n):
        called.append(n)
        return 1 / 0 if n in broken else n

    start = fanfold.read([{"orders": ORDERS}]).split("orders") if nested else fanfold.read(ORDERS)
    summary = start.split("items").call(check).gather(on_error="skip").write("out.jsonl").run()
    assert (counts(summary), lines()) == ((4, 1, 0, 0), [[1, 2], [], [3]])
    broken.clear(), called.clear()
    fanfold.runs.retry(summary.run)
    assert (counts(fanfold.runs.show(summary.run)), lines(), called) == ((5, 0, 0, 0), [[1, 0, 2], [], [3]], [0])


@pytest.mark.parametrize("on_error", ["fail", "skip"])
@pytest.mark.parametrize("later", ["dedupe", "filtered batches", "failing batches", "both"])
def test_the_steps_that_a_retry_runs_again_before_a_gather_count_once(on_error, later):
    broken = []
    flow = fanfold.read([list(range(8)), [10, 11]]).split().call(lambda n: 1 / 0 if broken and n == 3 else n)
    if later in ("dedupe", "both"):
        flow = flow.dedupe(lambda n: n // 2)
    if later in ("filtered batches", "both"):
        flow = flow.batch(2).filter(lambda ns: 0 not in ns)
    if later == "failing batches":
        flow = flow.batch(2).map(lambda ns: 1 / 0 if broken and 0 in ns else ns)
    flow = flow.gather(on_error=on_error).write("out.jsonl")
    clean = counts(flow.run()), sorted(lines())
    broken.append(True)
    summary = flow.run()
    broken.clear()
    assert min(counts(fanfold.runs.retry(summary.run, repeat_effects=True))) == 0
    assert (counts(fanfold.runs.show(summary.run)), sorted(lines())) == clean


def test_a_failed_batch_counts_for_its_items_and_is_retried_whole():
    broken = [True]
    flow = fanfold.read(range(5)).batch(2).call(lambda ns: 1 / 0 if broken and 2 in ns else ns).write("out.jsonl")
    summary = flow.run()
    assert counts(summary) == (3, 2, 0, 0)
    broken.clear()
    fanfold.runs.retry(summary.run)
    assert (counts(fanfold.runs.show(summary.run)), lines()) == ((5, 0, 0, 0), [[0, 1], [4], [2, 3]])


def test_a_script_that_ignores_the_summary_is_told_of_failures(caplog):
    with caplog.at_level(logging.WARNING):
        fanfold.read([0]).map(divide).run(journal=False)
    assert "1 failed in step divide: ZeroDivisionError" in caplog.text


def test_no_function_sees_what_another_call_did_to_its_arguments():
    seen, orders = [], [{"tags": [], "items": [{"tries": 0}] * 2}]

    async def tag(item, order):
        item["tries"] += 1
        order["tags"].append("x")
        seen.append((item["tries"], len(order["tags"])))
        await asyncio.sleep(0)
        raise OSError

    list(fanfold.read(orders).split("items").call(tag, retries=1, backoff=0).outcomes())
    assert (seen, orders) == ([(1, 1)] * 4, [{"tags": [], "items": [{"tries": 0}] * 2}])


def test_a_function_that_only_reads_gets_the_item_itself():
    items = [{"n": [1]}]
    assert next(iter(fanfold.read(items).filter(lambda item: item.get("n")).map(lambda item: item))) is items[0]


def test_mocks_stand_where_the_function_would_on_a_fake_clock():
    replies, clock = [NO_REPLY, Reply(status=503), "up"], FakeClock()
    flow = fanfold.read([[1]]).split().call(divide, retries=2, timeout=60).gather().write("out.jsonl")
    summary = flow.run(mocks={"divide": lambda n: replies.pop(0)}, clock=clock)
    assert (lines(), summary.run, clock.now() > 60) == ([["up"]], None, True)
    assert "is not mocked" in str(flow.run(mocks={}).reason)


def test_a_call_may_have_more_open_than_the_default():
    together = threading.Barrier(3 * limits.CONCURRENCY, timeout=60)
    flow = fanfold.read(range(together.parties)).call(lambda _: together.wait(), concurrency=together.parties)
    assert sorted(flow) == list(range(together.parties))


def test_arun_uses_the_callers_loop_and_run_works_inside_one():
    async def main():
        async def loop_of(_):
            return asyncio.get_running_loop() is loop

        loop = asyncio.get_running_loop()
        await fanfold.read([1]).call(loop_of).write("out.jsonl").arun()
        cursor = sqlite3.connect(":memory:").execute("VALUES (1), (2)")
        fanfold.read(cursor).map(sum).write("rows.jsonl").run()
        assert asyncio.all_tasks() == {asyncio.current_task()}

    asyncio.run(main())
    assert (lines(), lines("rows.jsonl")) == ([True], [1, 2])


def test_an_input_that_raises_fails_the_run_after_its_earlier_records():
    def numbers():
        yield from range(3)
        raise OSError("broke off")

    summary, given = fanfold.read(numbers()).call(str).write("out.jsonl").run(), []
    assert (summary.status, "broke off" in str(summary.reason), lines()) == ("failed", True, ["0", "1", "2"])
    with pytest.raises(OSError, match="broke off"):
        given.extend(fanfold.read(numbers()))
    assert given == [0, 1, 2]


def test_a_batch_does_not_wait_longer_than_its_seconds():
    async def main():
        async def numbers():
            yield 1
            await first.wait()
            yield 2

        first, batches = asyncio.Event(), []
        async for batch in fanfold.read(numbers()).batch(10, seconds=0.01):
            batches.append(batch)
            first.set()
        return batches

    assert asyncio.run(main()) == [[1], [2]]


def test_a_slow_consumer_slows_an_endless_input():
    pulled = itertools.count()
    for _ in fanfold.read(pulled).call(str):
        time.sleep(0.2)
        assert next(pulled) < 5000
        break


@pytest.mark.parametrize("gathers", [False, True])
def test_a_huge_document_streams_with_fields_on_both_sides_of_its_array(tmp_path, gathers, caplog):
    count = limits.STREAMED_BYTES // 4
    (tmp_path / "big.json").write_text(
        json.dumps({"before": 1, "data": {"ns": list(range(count))}, "after": "x" * 10**5})
    )
    flow = fanfold.read("big.json").split("data.ns").filter(lambda n: n % 100_000 == 0)
    flow = flow.map(lambda n, document: [n, list(document), document["data"]])
    with caplog.at_level(logging.INFO):
        results = next(iter(flow.gather())) if gathers else [each for batch in flow.batch(2) for each in batch]
    assert results == [[n, ["before", "data", "after"], {}] for n in range(0, count, 100_000)]
    assert "takes a second pass" in caplog.text


def test_files_take_the_options_of_the_command(tmp_path):
    (tmp_path / "in.txt").write_text("a|b\n1|x\n")
    fanfold.read("in.txt", format="csv", delimiter="|").write(tmp_path / "out.csv").run()
    assert (tmp_path / "out.csv").read_text("utf-8-sig").split() == ["a,b", "1,x"]
    with pytest.raises(UsageError, match="both read and written"):
        fanfold.read("out.csv").write("out.csv").run()


def test_a_database_is_written_called_and_read():
    database = {"driver": "sqlite", "dsn": "file:shop.db"}
    create = "CREATE TABLE lines (sku TEXT, qty INTEGER CHECK (qty > 0))"
    rows = [{"sku": "x", "qty": 2}, {"sku": "y", "qty": 0}, {"sku": "z", "qty": 1}]
    summary = fanfold.read(rows).write("sql_insert://lines?columns=sku,qty", init_statement=create, **database).run()
    assert counts(summary) == (2, 1, 0, 0)
    select = {"columns": ["sku"], "where": "qty = ?", **database}
    assert list(fanfold.read("sql_select://lines", args_mapping=[2], **select)) == [{"sku": "x"}]
    found = fanfold.read([{"n": 1}]).call(
        "sql_select://lines", into="rows", args_mapping=lambda item: [item["n"]], **select
    )
    assert list(found) == [{"n": 1, "rows": [{"sku": "z"}]}]


def test_results_are_posted_to_a_url(service):
    service.respond = lambda _: (200, {})
    assert counts(fanfold.read([{"id": "a/b"}]).write(service.url + "/orders/{id}").run()) == (1, 0, 0, 0)
    [request] = service.requests
    assert (request.method, request.path, json.loads(request.body)) == ("POST", "/orders/a%2Fb", {"id": "a/b"})


def test_a_topic_is_written_and_read(kafka):  # noqa: F811
    fanfold.read(ORDERS).write(f"kafka://python-orders?brokers={kafka.brokers}", key=lambda order: "same").run()
    consumer = fanfold.read(f"kafka://python-orders?brokers={kafka.brokers}&group=g&from=earliest")
    assert list(itertools.islice(consumer, 3)) == ORDERS


def test_a_flow_reads_the_results_of_another():
    assert counts(fanfold.read(fanfold.read([1, 2]).call(str)).write("out.jsonl").run()) == (2, 0, 0, 0)
    assert lines() == ["1", "2"]


def test_kept_outcomes_are_written_with_their_errors():
    fanfold.read([["1", "x"]]).split().map(int).gather(on_error="keep").write("out.jsonl").run()
    [[good, bad]] = lines()
    assert (good["value"], good["error"], bad["item"]) == (1, None, "x")
    assert bad["error"].startswith("ValueError: invalid literal")


@pytest.mark.parametrize("is_async", [False, True])
def test_a_generator_is_read_within_its_call(is_async):
    attempts = itertools.count()

    def pages(name):
        yield f"{name} 1"
        if next(attempts) == 0:
            raise ConnectionError
        yield f"{name} 2"

    async def async_pages(name):
        for page in pages(name):
            yield page

    flow = fanfold.read(["a"]).call(async_pages if is_async else pages, retries=1, backoff=0)
    assert list(flow) == [["a 1", "a 2"]]


class Uncopied(list):
    copies = 0

    def __deepcopy__(self, memo):
        Uncopied.copies += 1
        return self


def test_only_the_fields_that_a_function_uses_are_copied_from_its_parent():
    def tagged(n, order):
        order.id.append(n)
        return order.id

    assert list(fanfold.read([Order(["a"], Uncopied([1, 2]))]).split("items").map(tagged)) == [["a", 1], ["a", 2]]
    assert Uncopied.copies == 0


def test_a_sibling_does_not_see_a_frame_that_was_changed_in_place():
    def replaced(n, parent):
        parent["frame"].replace(1, n, inplace=True)
        return int(parent["frame"].iat[0, 0])

    assert list(fanfold.read([{"frame": pandas.DataFrame([1]), "ns": [2, 3]}]).split("ns").map(replaced)) == [2, 3]


@pytest.mark.parametrize("path", ["out.jsonl", "out.csv"])
def test_a_result_of_a_call_that_cannot_be_written_is_mended_by_a_retry(path):
    called, broken = [], {"2"}

    def shaped(text):
        return {"n": object() if text in broken else text}

    summary = fanfold.read([1, 2, 3]).call(lambda n: called.append(n) or str(n)).map(shaped).write(path).run()
    assert [failure.path for failure in fanfold.runs.failures(summary.run)] == [[1]]
    broken.clear()
    assert counts(fanfold.runs.retry(summary.run)) == (1, 0, 0, 0)
    assert [row["n"] for row in fanfold.read(path)] == ["1", "3", "2"] and sorted(called) == [1, 2, 3]


@pytest.mark.parametrize("option", [{"rate": "5"}, {"concurrency": 0}, {"token_budget": -1}, {"max_failures": 0.5}])
def test_a_bad_number_is_refused_before_the_run(option):
    with pytest.raises(ValueError, match=f"`{min(option)}` must be"):
        fanfold.read([1]).call(str).run(**option)


def test_equal_decimals_are_one_key():
    texts = ["1.50", "1.5", "1." + "0" * 40 + "1", "1"]
    assert list(fanfold.read(texts).dedupe(Decimal)) == [texts[0], *texts[2:]]


def test_a_run_that_only_computes_stays_in_the_callers_thread():
    fanfold.read([1]).map(lambda n: threading.get_ident()).write("out.jsonl").run()
    assert lines() == [threading.get_ident()]


def test_an_async_function_is_refused_behind_a_decorator_too():
    with pytest.raises(TypeError, match="give that to `call`"):
        fanfold.read([1]).map(functools.wraps(asyncio.sleep)(lambda delay: asyncio.sleep(delay)))

import asyncio
import threading
import time

import pytest

import fanfold
from fanfold.helix import Exchange, Split


def amount(exchange):
    return f"{exchange.headers['TENANT']}:{exchange.properties['HelixSplitIndex']}:{exchange.body['qty']}"


async def amount_later(exchange):
    await asyncio.sleep(0.01 / exchange.body["qty"])
    return amount(exchange)


@pytest.mark.parametrize("processor", [amount, amount_later])
@pytest.mark.parametrize("parallel", [False, True])
def test_fields_are_set_after_construction(processor, parallel):
    order = {"items": [{"qty": 1}, {"qty": 9}]}
    with fanfold.helix.Split("body().items", processor) as split:
        assert split.run(order, metadata={"tenant": "a"}) == order
        split.parallel, split.strategy = parallel, "list"
        assert split.run(order, metadata={"tenant": "a"}) == ["a:0:1", "a:1:9"]


def test_a_function_changes_only_its_own_copy():
    def mark(exchange):
        exchange.body["tags"].append("seen")

    order = [{"tags": []}]
    assert Split("body()", mark, strategy="list").run(order) == [{"tags": ["seen"]}]
    assert order == [{"tags": []}]


def test_functions_steps_and_splits_mix():
    def note(exchange):
        exchange.headers["row"] = exchange.properties["HelixSplitIndex"]
        exchange.properties["mine"] = "kept"

    cells = Split(
        lambda row: tuple(row.body), [{"transform": {"starlang": '[header("Row"), body()]'}}], strategy="list"
    )
    rows = Split("body()", [note, cells, {"transform": {"starlang": 'body() + property("mine")'}}], strategy="map")
    assert rows.run([["a"], ["b"]]) == {"0": [[0, "a"], "kept"], "1": [[1, "b"], "kept"]}


def test_a_strategy_can_be_a_function_and_bodies_any_object():
    def collect(found, exchange):
        return (found or set()) | {exchange.body}

    assert Split("body()", lambda item: complex(item.body, 1), strategy=collect).run([1, 1]) == {1 + 1j}


def test_process_changes_the_exchange():
    split = Split('property("numbers")', lambda item: 6 // item.body, strategy="list", max_failed_records=2)
    exchange = Exchange(properties={"numbers": [2, 0]})
    asyncio.run(split.process(exchange))
    assert exchange.body == [3]
    assert exchange.properties["HelixSplitResult"]["failures"][0]["message"].startswith("ZeroDivisionError")


@pytest.mark.parametrize("value", ["ab", b"ab", {"a": 1}, {1}, None, iter([1])])
def test_what_is_no_array_fails(value):
    with pytest.raises(fanfold.RunError) as raised:
        Split(lambda _: value, print).run()
    assert raised.value.failure.kind == "split"


def test_an_async_iterator_is_a_stream():
    async def numbers(exchange):
        for number in range(exchange.body):
            await asyncio.sleep(0)
            yield number

    split = Split(numbers, lambda item: item.properties["HelixSplitSize"] * item.body, streaming=True, strategy="list")
    assert split.run(3) == [0, -1, -2]


def test_an_exception_is_its_items_error_and_the_stream_is_closed():
    taken = []

    def numbers():
        try:
            for number in (1, 0, 2):
                taken.append(number)
                yield number
        finally:
            taken.append("closed")

    stream = numbers()
    with pytest.raises(fanfold.RunError) as raised:
        Split("body()", lambda item: 1 / item.body, streaming=True, stop_on_exception=True).run(stream)
    assert isinstance(raised.value.__cause__, ZeroDivisionError)
    assert (raised.value.failure.path, taken) == ((0, 1), [1, 0, "closed"])


def test_plain_functions_overlap_in_threads_and_a_cancellation_waits_for_them():
    together, ended = threading.Barrier(20), []

    def work(item):
        together.wait(30)
        if item.body == 7:
            raise ValueError("no")
        time.sleep(0.1)
        ended.append(item.body)

    with pytest.raises(fanfold.RunError, match="ValueError: no"):
        Split("0 to 19", work, parallel=True, stop_on_exception=True).run()
    assert len(ended) == 19


def test_a_shared_unit_commits_at_the_end_of_the_run(service):
    send = {"target": f"{service.url}/echo?transacted=true"}
    with Split("body()", [send, lambda item: 1 / item.body], share_unit_of_work=True) as split:
        with pytest.raises(fanfold.RunError):
            split.run([1, 0])
        split.run([2, 3])
    assert [request.json() for request in service.requests] == [2, 3]


@pytest.mark.parametrize(
    "split",
    [
        Split("body()", print, parallel=True, streaming=True),
        Split("body()", print, strategy="concat"),
        Split("body()", print, strategy=max, aggregation_key="1"),
        Split("body()", print, group=object()),
        Split("body(", print),
        Split("body()", []),
        Split("body()", None),
        Split(None, print),
    ],
)
def test_what_a_load_would_refuse_raises_at_the_first_run(split):
    with pytest.raises(fanfold.FlowError):
        split.run([1])


@pytest.mark.parametrize(
    ("split", "shown"),
    [
        (Split("body()", print, max_concurrency=-1), "max_concurrency=-1,\n     |                   ^^"),
        (Split("body(", print), "expression='body(',\n     |                    ^"),
        (Split("body()", Split("body()", [{"transfrom": {}}])), "did you mean `transform`?"),
    ],
)
def test_an_error_points_at_the_field_as_python_spells_it(split, shown):
    with pytest.raises(fanfold.FlowError) as raised:
        split.run([1])
    assert shown in str(raised.value)


def test_a_step_that_is_changed_in_place_is_seen_by_the_next_run():
    step = {"transform": {"constant": 1}}
    split = Split("body()", [step], strategy="list")
    assert repr(split.run([0])) == "[1]"
    step["transform"]["constant"] = True
    assert repr(split.run([0])) == "[True]"

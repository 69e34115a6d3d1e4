import asyncio
import itertools

import pytest
from support.starlang import evaluate

from fanfold.base.errors import ItemError
from fanfold.compiler.program import Compiler
from fanfold.languages import starlang
from fanfold.plan.nodes import BODY, METADATA, Const, Do, Lambda, Set, Slot


@pytest.mark.parametrize(
    ("text", "collects", "streams"),
    [
        ("header('a')", False, False),
        ("body()", False, True),
        ("if (true) payload filter $ > 1 map $ else []", False, True),
        ("var big = payload filter $ > 1 --- big map $", False, True),
        ("var all = payload --- all map sizeOf(all)", True, False),
        ("payload map sizeOf(payload)", True, False),
        ("{a: payload map $}", True, False),
        ("output ndjson --- payload", True, False),
    ],
)
def test_a_script_says_how_it_uses_the_body(text, collects, streams):
    script = starlang.lower(text, starlang.ScriptEnvironment())
    assert (script.collects_body, script.streams_body) == (collects, streams)


def test_map_and_filter_take_only_what_is_asked_for():
    numbers = itertools.count(1)
    result = evaluate("payload map $ / 3 filter $$ > 0", numbers)
    assert [next(result), next(result)] == [2 / 3, 1]
    assert next(numbers) == 4


def test_closing_a_stream_that_was_never_read_closes_its_source():
    source = (number for number in range(3))
    evaluate("payload map $ filter true", source).close()
    assert list(source) == []


def test_an_async_stream_stays_async():
    async def numbers():
        for number in range(4):
            yield number

    result = evaluate("payload filter isOdd($) map [$, $$]", numbers())
    assert asyncio.run(starlang.collect_async(result)) == [[1, 0], [3, 1]]


def test_a_stream_sees_the_exchange_as_it_was():
    script = starlang.lower("fun tag() = header('a') --- payload map (tag() ++ $)", starlang.ScriptEnvironment())
    steps = Set(BODY, script.value), Set(METADATA, Const({"a": "late"}))
    run = Compiler().evaluate(Lambda((BODY, METADATA), Do(steps, Slot(BODY))))
    assert list(run(iter([1]), {"a": "early"})) == ["early1"]


def test_stream_is_lazy_only_as_the_result():
    assert starlang.is_stream(evaluate("var s = stream([1]) --- s map $"))
    assert evaluate("[stream([1]) map $ + 1]") == [[2]]


@pytest.mark.parametrize("value", ["a,b", {}, 1, None, iter([])])
def test_a_split_without_streaming_takes_only_arrays(value):
    with pytest.raises(ItemError) as raised:
        starlang.split_elements(value, False)
    assert raised.value.kind == "split"

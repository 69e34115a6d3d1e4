"""An expression function gets converted values, and cannot change the flow's own."""

import pytest

from fanfold.base.errors import ItemError
from fanfold.functions.timestamps import Timestamp
from fanfold.plugins.plugin import Plugin, PluginMark


def evaluating(function):
    return Plugin("f", function, PluginMark("function")).for_expressions()


def test_a_function_that_changes_its_argument_gets_a_copy():
    def at_the_top(item: dict):
        item["n"] = 2

    def further_in(item):
        item["tags"].append("b")

    item = {"n": 1, "tags": ["a"]}
    for function in at_the_top, further_in:
        evaluating(function)(item)
    assert item == {"n": 1, "tags": ["a"]}


def test_a_function_that_only_reads_sees_plain_values_and_shares_none():
    def read(item: dict):
        return item["at"]

    assert evaluating(read)({"at": Timestamp(0)}) == "1970-01-01T00:00:00Z"
    assert evaluating(read)({"at": (inner := [1])}) is not inner


def test_arguments_are_converted_however_they_are_passed():
    def kinds(a: float, b: int | None = 0, c: bool = False, *more: int):
        return [type(each).__name__ for each in (a, b, c, *more)]

    evaluate = evaluating(kinds)
    assert evaluate(1) == evaluate(1.5, "2") == evaluate(1, b="2") == ["float", "int", "bool"]
    assert evaluate(1, None, "true", "4") == ["float", "NoneType", "bool", "int"]
    with pytest.raises(ItemError, match="the argument `a` is not valid"):
        evaluate({})


def test_a_result_that_json_cannot_hold_is_null():
    assert evaluating(lambda number: number * 1e308)(10.0) is None

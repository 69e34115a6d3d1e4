import collections
import datetime
import itertools
import json
import threading
import typing

import numpy
import pandas
import pydantic
import pytest

import fanfold
from fanfold.base.errors import ItemError
from fanfold.base.typed_values import PythonValue
from fanfold.formats.json import compact_json
from fanfold.journal import codec

T = typing.TypeVar("T")


class Label(pydantic.BaseModel, extra="allow"):
    name: str
    at: datetime.date | None = None


class Parsed(pydantic.BaseModel, typing.Generic[T]):
    parsed: T


class Plain:
    def __init__(self, size):
        self.size = size

    def __repr__(self):
        return f"Plain({self.size})"


FRAME = pandas.DataFrame(
    {"n": [1, 2], "s": ["a", None], "c": pandas.Categorical(["x", "y"], ordered=True), "i": pandas.array([1, None])},
    pandas.date_range("2024-01-01", periods=2, tz="Europe/Paris", name="day"),
)


def stored(value, is_replaceable=False):
    return codec.decode(codec.encode([PythonValue(value, is_replaceable)]))[0]


@pytest.mark.parametrize(
    "value",
    [
        {"plain": [1, 2.5, None, 2**70]},
        {(1, 2): {3}, "queue": collections.deque([1j])},
        collections.defaultdict(list, a=[1]),
        Label(name="a", at="2024-01-02", more=(1,)),
        Plain([Plain(1)]),
        KeyError("a"),
        numpy.arange(4, dtype="float32").reshape(2, 2),
        numpy.array([{}, None]),
        [numpy.int8(1), numpy.float64(0.5), numpy.datetime64("2024-01-02")],
        [
            pandas.Timestamp("2024-01-02 03:04:05.000000006", tz="Asia/Tokyo"),
            pandas.Timestamp("2024-01-02"),
            pandas.NaT,
        ],
        pandas.Series([1.5], pandas.MultiIndex.from_tuples([("a", 1)], names=["k", "n"]), name="s"),
    ],
    ids=itertools.count(),
)
def test_the_journal_gives_a_value_back_with_its_types(value):
    assert repr(stored(value)) == repr(value)


def test_a_data_frame_and_a_generic_model_come_back_equal():
    pandas.testing.assert_frame_equal(stored(FRAME), FRAME, check_freq=False)
    reply = Parsed[Label](parsed=Label(name="a"))
    assert (stored(reply), stored(reply).parsed.model_fields_set) == (reply, {"name"})


def test_what_cannot_be_stored_costs_only_itself_and_is_never_used_in_silence():
    item = stored({"id": 1, "lock": threading.Lock()})
    assert item["id"] == 1
    for use in (lambda: item["lock"].acquire, lambda: compact_json(item)):
        with pytest.raises(ItemError, match="it held a `lock`"):
            use()
    assert type(stored([threading.Lock()], is_replaceable=True)) is codec.Omitted


@pytest.mark.parametrize(
    "value, written",
    [
        (Label(name="a", at="2024-01-02"), {"name": "a", "at": "2024-01-02"}),
        ([numpy.bool_(True), numpy.float64(0.5), numpy.str_("a"), numpy.ones((1, 1), "int8")], [True, 0.5, "a", [[1]]]),
        (numpy.array(["2024-01-02T03:04:05"], "datetime64[s]"), ["2024-01-02T03:04:05"]),
        ([pandas.Series([1, 2]), pandas.Series({"a": 1}), pandas.NA], [[1, 2], {"a": 1}, None]),
        (FRAME[:1], [{"day": "2024-01-01T00:00:00+01:00", "n": 1, "s": "a", "c": "x", "i": 1}]),
    ],
    ids=itertools.count(),
)
def test_a_value_is_written_as_json(value, written):
    assert json.loads(compact_json(value)) == written


def test_a_plug_in_gets_the_types_that_it_names():
    def describe(label: Label, vector: numpy.ndarray):
        return [label.name, vector * 2]

    flow = fanfold.loads("pipeline: {processors: [describe: {vector: [1, 2]}]}", actions=describe)
    assert flow.run({"name": "a"}).value == ["a", [2, 4]]
    assert "not a `Label`: name: Field required" in flow.run({}).failures[0].error

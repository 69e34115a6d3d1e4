"""What the source of a function shows: whether it may change its arguments, and whether it keeps state."""

import dataclasses
import heapq
import itertools
import json
import math
import operator
import random
import re
from functools import partial

import numpy
import pytest

from fanfold.plugins.mutation import keys_read, may_change_arguments
from fanfold.plugins.statefulness import keeps_state

RATES, WORD, NUMBERS, SEEN, GENERATOR, count = {"a": 1}, re.compile("a"), itertools.count(), set(), random.Random(), 0


@dataclasses.dataclass
class Line:
    qty: int


def builds(item):
    out, total = {**item}, 0
    for part in item["parts"]:
        total += math.floor(part)
    out["total"] = total
    out.pop("parts")
    return out


def sets(item):
    item["a"] = 1


def extends_through_a_copy(item):
    out = {**item}
    out["tags"] += ["x"]


def extends_an_alias(item):
    tags = item["tags"]
    tags += ["x"]


def rebinds(item):
    out = {}
    out = item
    out["a"] = 1


class Setter:
    def __call__(self, item):
        item.a = 1

    def format(self, item):
        del item["a"]


SETTER = Setter()
READING = [
    builds,
    str.upper,
    len,
    json.dumps,
    Line,
    operator.itemgetter("a"),
    partial(builds),
    lambda item: {**item, "name": item["name"].strip().title(), "rate": RATES.get(item["k"])},
    lambda item: Line(builds(item)) if WORD.match(item.text) else sorted(item.parts, key=len),
]
CHANGING = [
    sets,
    extends_through_a_copy,
    extends_an_alias,
    rebinds,
    SETTER,
    dict.clear,
    random.shuffle,
    eval("lambda item: item"),
    lambda item: sets(item),
    lambda item: item["tags"].append(1),
    lambda item: item.normalise(),
    lambda item: heapq.heappop(item),
    lambda item: list(map(sets, item)),
    lambda item: list(map(item.append, "ab")),
    lambda item: setattr(item, "a", 1),
    lambda item: SETTER.format(item),
]


@pytest.mark.parametrize("function", READING + CHANGING, ids=itertools.count())
def test_only_a_function_that_may_change_its_arguments_needs_copies(function):
    assert may_change_arguments(function) == (function in CHANGING)


def test_lambdas_on_one_line_are_told_apart():
    assert list(map(may_change_arguments, [lambda item: item, lambda item: item.pop()])) == [False, True]


def test_the_keys_of_a_parent_are_known_unless_it_is_used_whole():
    assert keys_read(lambda item, order: (order["id"], order.get("tags", [])), 1) == {"id", "tags"}
    assert keys_read(lambda item, order: (order["id"], len(order)), 1) is None


def counts(_):
    global count
    count += 1


def loads_once(item):
    global count
    count = count or 7
    return item


class Counter:
    def __call__(self, _):
        self.count += 1


STATEFUL = [
    counts,
    Counter(),
    lambda _: counts(0),
    lambda _: next(NUMBERS),
    lambda item: SEEN.add(item),
    lambda _: GENERATOR.random(),
    lambda _: numpy.random.rand(),
]
STATELESS = [*READING, sets, loads_once, lambda _: random.random(), lambda n: numpy.random.default_rng(n).random()]


@pytest.mark.parametrize("function", STATEFUL + STATELESS, ids=itertools.count())
def test_a_function_that_keeps_state_is_recognised(function):
    assert keeps_state(function) == (function in STATEFUL)

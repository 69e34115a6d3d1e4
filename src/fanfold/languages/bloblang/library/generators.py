"""Functions that make values: identifiers, random numbers, counters and ranges."""

from __future__ import annotations

import math
import time
from _thread import allocate_lock
from collections import defaultdict
from functools import partial
from itertools import count
from typing import Any

from fanfold.base import limits
from fanfold.base.declarations import Example
from fanfold.base.diagnostics import flow_error
from fanfold.base.errors import ItemError
from fanfold.functions import randomness
from fanfold.functions.timestamps import Timestamp
from fanfold.languages.bloblang.parameters import IntegerExpr, Site, StringExpr, as_integer, function
from fanfold.languages.bloblang.terms import Term, fold
from fanfold.languages.bloblang.values import DELETED, NOTHING, check_size
from fanfold.plan.build import call
from fanfold.plan.nodes import Const, Shared

_LARGEST = 2**63 - 1
_ZERO, _ONE, _HIGHEST_COUNT, _HIGHEST_RANDOM = Const(0), Const(1), Const(_LARGEST), Const(_LARGEST - 1)


@function("uuid_v4", Example("uuid_v4().length()", 36), impure=True)
def uuid_v4() -> str:
    """A random UUID."""
    return randomness.uuid4()


@function("uuid_v7", Example('uuid_v7("2024-01-01T00:00:00Z").slice(0, 15)', "018cc251-f400-7"), impure=True)
def uuid_v7(time_: Timestamp | None = None) -> str:
    """A random UUID that sorts by its time, which is now unless given."""
    return randomness.uuid7((time_.nanoseconds if time_ else time.time_ns()) // 10**6)


@function("nanoid", Example('nanoid(3, "a")', "aaa"), impure=True)
def nanoid(length: int = 21, alphabet: str = randomness.NANOID_ALPHABET) -> str:
    """A random id that is safe in a URL."""
    if not alphabet or not 0 < length <= limits.MIB:
        raise ItemError(f"`nanoid` needs an alphabet, and a length from 1 to {limits.MIB:,}")
    return randomness.nanoid(length, alphabet)


@function("ksuid", Example("ksuid().length()", 27), impure=True)
def ksuid() -> str:
    """A random id that sorts by the second in which it was made."""
    return randomness.ksuid(int(time.time()))


def _choices(least: int, most: int) -> int:
    if not 0 <= least <= most:
        raise ItemError("`random_int` needs 0 <= min <= max")
    return most - least + 1


def _draw(generator: Any, least: int, choices: int) -> int:
    return least + (generator.randrange(choices) if generator else randomness.random_below(choices))


def _seeded(seed: int) -> Any:
    from random import Random

    return Random(seed)


@function("random_int", Example("random_int(min: 5, max: 5)", 5))
def random_int(
    site: Site, seed: Term | None = None, min: IntegerExpr = _ZERO, max: IntegerExpr = _HIGHEST_RANDOM
) -> Term:
    """A whole number from `min` to `max`. With a constant seed, every run gives the same sequence."""
    generator: Any = Const(None)
    if seed and isinstance(seed.expr, Const):
        if seed.kind not in (int, float):
            raise flow_error("`seed` of `random_int` needs a number", site.span)
        generator = site.context.host.state(partial(_seeded, seed.expr.value))
    return Term(call(_draw, generator, min, fold(_choices, site.span, min, max), span=site.span), int)


class _Counter:
    def __init__(self) -> None:
        self._value: int | None = None
        self._lock = allocate_lock()

    def advance(self, least: int, most: int, setting: Any) -> int:
        if not 0 <= least < most:
            raise ItemError("`counter` needs 0 <= min < max")
        with self._lock:
            if self._value is None or setting is DELETED:
                self._value = least - 1
            if setting is DELETED or setting is NOTHING:
                result = self._value + 1
                self._value = result if result < most else least - 1
                return result
            if setting is not None:
                self._value = as_integer(setting, "`set` of `counter`")
            return self._value


@function("counter", Example("[0, 0, 0].map_each(counter(max: 2))", [1, 2, 1]))
def counter(site: Site, min: IntegerExpr = _ONE, max: IntegerExpr = _HIGHEST_COUNT, set: Term | None = None) -> Term:
    """Counts from `min` to `max` and starts again. `set` gives a new value, null to read or `deleted()` to reset."""
    state = site.context.host.state(_Counter)
    return Term(call(_Counter.advance, state, min, max, set.expr if set else Const(NOTHING), span=site.span), int)


def _next_count(counts: dict[str, Any], name: str) -> Any:
    return next(counts[name])


@function("count", Example('[count("a"), count("a"), count("b")]', [1, 2, 1]))
def count_(_: Site, name: StringExpr) -> Term:
    """Counts from 1. Calls with the same name share one count."""
    return Term(call(_next_count, Shared("bloblang:count", partial(defaultdict, partial(count, 1))), name), int)


@function("range", Example("range(0, 6, 2)", [0, 2, 4]))
def range_(start: int, stop: int, step: int = 1) -> list[Any]:
    """Whole numbers from `start` towards `stop`: as many as there are whole steps between them."""
    if (stop - start) * step <= 0:
        raise ItemError(f"steps of {step} do not lead from {start} to {stop}")
    length = (stop - start) // step
    check_size(length * 32)
    return list(range(start, start + length * step, step))


@function("bytes", Example('bytes(2).encode("hex")', "0000"))
def zero_bytes(length: int) -> bytes:
    """That many zero bytes."""
    check_size(length)
    return bytes(length)


@function("pi", Example("pi().floor()", 3))
def pi() -> float:
    """The ratio of a circle's circumference to its diameter."""
    return math.pi

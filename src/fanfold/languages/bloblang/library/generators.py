"""Functions that make values: identifiers, random numbers, counters and ranges."""

from __future__ import annotations

import math
import time
from _thread import allocate_lock
from functools import partial
from typing import Any

from fanfold.base import limits
from fanfold.base.declarations import Example
from fanfold.base.diagnostics import flow_error
from fanfold.base.errors import ItemError
from fanfold.base.traits import random
from fanfold.functions import randomness
from fanfold.functions.timestamps import Timestamp
from fanfold.languages.bloblang.parameters import CallSite, IntegerExpr, StringExpr, as_integer, function
from fanfold.languages.bloblang.terms import Term, fold
from fanfold.languages.bloblang.values import DELETED, NOTHING, check_size
from fanfold.plan.build import call
from fanfold.plan.nodes import LINEAGE, Const, Shared, Slot
from fanfold.runtime.lineage import Lineage
from fanfold.runtime.state import Entries, State

_LARGEST = 2**63 - 1
_ZERO, _ONE, _HIGHEST_COUNT, _HIGHEST_RANDOM = Const(0), Const(1), Const(_LARGEST), Const(_LARGEST - 1)


@function("uuid_v4", Example("uuid_v4().length()", 36), impure=True)
@random
def uuid_v4() -> str:
    """A random UUID."""
    return randomness.uuid4()


@function("uuid_v7", Example('uuid_v7("2024-01-01T00:00:00Z").slice(0, 15)', "018cc251-f400-7"), impure=True)
@random
def uuid_v7(time_: Timestamp | None = None) -> str:
    """A random UUID that sorts by its time, which is now unless given."""
    return randomness.uuid7((time_.nanoseconds if time_ else time.time_ns()) // 10**6)


@function("nanoid", Example('nanoid(3, "a")', "aaa"), impure=True)
@random
def nanoid(length: int = 21, alphabet: str = randomness.NANOID_ALPHABET) -> str:
    """A random id that is safe in a URL."""
    if not alphabet or not 0 < length <= limits.MIB:
        raise ItemError(f"`nanoid` needs an alphabet, and a length from 1 to {limits.MIB:,}")
    return randomness.nanoid(length, alphabet)


@function("ksuid", Example("ksuid().length()", 27), impure=True)
@random
def ksuid() -> str:
    """A random id that sorts by the second in which it was made."""
    return randomness.ksuid(int(time.time()))


def _choices(least: int, most: int) -> int:
    if not 0 <= least <= most:
        raise ItemError("`random_int` needs 0 <= min <= max")
    return most - least + 1


@random
def _draw(least: int, choices: int) -> int:
    return least + randomness.random_below(choices)


class _Sequence(State):
    """The numbers of a constant seed."""

    answers_retry = True

    def __init__(self, seed: int) -> None:
        from random import Random

        self._generator, self._has_drawn = Random(seed), False

    def draw(self, lineage: Lineage, least: int, choices: int) -> int:
        self._has_drawn = True
        return int(least + self.ask(lineage, self._generator.randrange, choices))

    def __len__(self) -> int:
        return 1

    def changes(self) -> dict[Any, Any]:
        has_drawn, self._has_drawn = self._has_drawn, False
        return {"state": self._generator.getstate()} if has_drawn else {}

    def restore(self, entries: dict[Any, Any]) -> None:
        if state := entries.get("state"):
            self._generator.setstate((state[0], tuple(state[1]), state[2]))


@function("random_int", Example("random_int(min: 5, max: 5)", 5))
def random_int(
    site: CallSite, seed: Term | None = None, min: IntegerExpr = _ZERO, max: IntegerExpr = _HIGHEST_RANDOM
) -> Term:
    """A whole number from `min` to `max`. With a constant seed, every run gives the same sequence."""
    choices = fold(_choices, site.span, min, max)
    if not (seed and isinstance(seed.expr, Const)):
        return Term(call(_draw, min, choices, span=site.span), int)
    if seed.kind not in (int, float):
        raise flow_error("`seed` of `random_int` needs a number", site.span)
    sequence = site.context.host.state("sequence", partial(_Sequence, seed.expr.value))
    return Term(call(_Sequence.draw, sequence, Slot(LINEAGE), min, choices, span=site.span), int)


class _Counters(Entries):
    """The last value of each counter, by its name."""

    answers_retry = is_adopted = True

    def __init__(self) -> None:
        super().__init__()
        self._lock = allocate_lock()

    def adopt(self, changes: dict[Any, Any]) -> None:
        for name, last in changes.items():
            self.set(name, max(last, self.entries.get(name, last)))

    def advance(self, lineage: Lineage, name: str, least: int, most: int, setting: Any) -> Any:
        if not 0 <= least < most:
            raise ItemError("`counter` needs 0 <= min < max")
        return self.ask(lineage, self._advance, name, least, most, setting)

    def _advance(self, name: str, least: int, most: int, setting: Any) -> int:
        with self._lock:
            last: int = least - 1 if setting is DELETED else self.entries.get(name, least - 1)
            if setting is DELETED or setting is NOTHING:
                self.set(name, last + 1 if last + 1 < most else least - 1)
                return last + 1
            value = last if setting is None else as_integer(setting, "`set` of `counter`")
            self.set(name, value)
            return value


@function("counter", Example("[0, 0, 0].map_each(counter(max: 2))", [1, 2, 1]))
def counter(
    site: CallSite, min: IntegerExpr = _ONE, max: IntegerExpr = _HIGHEST_COUNT, set: Term | None = None
) -> Term:
    """Counts from `min` to `max` and starts again. `set` gives a new value, null to read or `deleted()` to reset."""
    state, setting = site.context.host.state("counter", _Counters), set.expr if set else Const(NOTHING)
    return Term(call(_Counters.advance, state, Slot(LINEAGE), Const(""), min, max, setting, span=site.span), int)


@function("count", Example('[count("a"), count("a"), count("b")]', [1, 2, 1]))
def count_(_: CallSite, name: StringExpr) -> Term:
    """Counts from 1. Calls with the same name share one count."""
    state = Shared("count", _Counters)
    return Term(call(_Counters.advance, state, Slot(LINEAGE), name, _ONE, _HIGHEST_COUNT, Const(NOTHING)), int)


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

"""Functions that make identifiers which sort by their time.

They read the clock through a piece of state, so that an item which runs again gets the time that it had.
"""

from __future__ import annotations

import time
from _thread import allocate_lock

from fanfold.base.declarations import Example
from fanfold.base.errors import ItemError
from fanfold.base.traits import random
from fanfold.functions.randomness import random_bits
from fanfold.languages.bloblang.parameters import CallSite, IntegerExpr, StringExpr, function
from fanfold.languages.bloblang.terms import Term, fold
from fanfold.plan.build import call
from fanfold.plan.nodes import LINEAGE, Const, Shared, Slot
from fanfold.runtime.lineage import Lineage
from fanfold.runtime.state import Entries

_SEQUENCE_BITS, _NODE_BITS = 12, 10
_SNOWFLAKE_EPOCH_MILLISECONDS = 1_288_834_974_657
_CROCKFORD = "0123456789ABCDEFGHJKMNPQRSTVWXYZ"
_FIRST_NODE, _IN_CROCKFORD, _SECURE = Const(1), Const("crockford"), Const("secure_random")


class _Ticks(Entries):
    """Gives rising numbers: the millisecond, followed by a sequence number within it."""

    answers_retry = True

    def __init__(self) -> None:
        super().__init__()
        self._lock = allocate_lock()

    def next(self, lineage: Lineage) -> int:
        return int(self.ask(lineage, self._next))

    def _next(self) -> int:
        with self._lock:
            tick: int = max(self.entries.get("last", 0) + 1, time.time_ns() // 10**6 << _SEQUENCE_BITS)
            self.set("last", tick)
            return tick


@function("ulid", Example('[ulid().length(), ulid("hex").length()]', [26, 32]))
def ulid(site: CallSite, encoding: StringExpr = _IN_CROCKFORD, random_source: StringExpr = _SECURE) -> Term:
    """A random id that sorts by the millisecond in which it was made, as `crockford` (base 32) or `hex`. The sources
    `secure_random` and `fast_random` are the same."""
    is_hex = fold(_is_hex, site.span, encoding, random_source)
    tick = call(_Ticks.next, site.context.host.state("ulid", _Ticks), Slot(LINEAGE))
    return Term(call(_ulid, is_hex, tick, span=site.span), str)


def _is_hex(encoding: str, random_source: str) -> bool:
    if encoding not in ("crockford", "hex"):
        raise ItemError(f"`encoding` of `ulid` must be crockford or hex; found `{encoding}`")
    if random_source not in ("secure_random", "fast_random"):
        raise ItemError(f"`random_source` of `ulid` must be secure_random or fast_random; found `{random_source}`")
    return encoding == "hex"


@random
def _ulid(is_hex: bool, tick: int) -> str:
    number = tick >> _SEQUENCE_BITS << 80 | random_bits(80)
    return f"{number:032x}" if is_hex else "".join([_CROCKFORD[number >> shift & 31] for shift in range(125, -1, -5)])


@function("snowflake_id", Example("snowflake_id(5).length()", 19))
def snowflake_id(site: CallSite, node_id: IntegerExpr = _FIRST_NODE) -> Term:
    """An increasing 63-bit number, as text. Runs that work at the same time need different nodes, from 0 to 1023."""
    node = fold(_checked_node, site.span, node_id)
    tick = call(_Ticks.next, Shared("snowflake_id", _Ticks), Slot(LINEAGE))
    return Term(call(_snowflake, node, tick, span=site.span), str)


def _checked_node(node: int) -> int:
    if not 0 <= node < 1 << _NODE_BITS:
        raise ItemError(f"`node_id` of `snowflake_id` must be from 0 to 1023; found {node}")
    return node


def _snowflake(node: int, tick: int) -> str:
    millisecond, sequence = divmod(tick, 1 << _SEQUENCE_BITS)
    return str(((millisecond - _SNOWFLAKE_EPOCH_MILLISECONDS) << _NODE_BITS | node) << _SEQUENCE_BITS | sequence)

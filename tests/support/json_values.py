"""JSON texts with numbers of any length, and a reader that rounds none of them."""

import json
from decimal import Decimal

from hypothesis import strategies as st

LONG = [
    "99999999999999.99",
    "-12345678901234567.89",
    "0.1000000000000000055511151231257827",
    "9007199254740993.0",
    "12345678901234567e3",
    "1e400",
    "-2.5E-400",
    "1.2345678e-320",
    "340282366920938463463374607431768211457",
]
"""A float would round each of these."""


def exactly(text):
    return json.loads(text, parse_float=Decimal, parse_int=Decimal)


def exact_lines(text):
    return [exactly(line) for line in text.split("\n") if line]


def _array(elements):
    return f"[{','.join(elements)}]"


def _object(entries):
    return "{" + ", ".join(f"{json.dumps(key)}: {value}" for key, value in entries.items()) + "}"


numbers = st.one_of(
    st.from_regex(r"-?(0|[1-9][0-9]{0,30})(\.[0-9]{1,30})?([eE][-+]?[0-9]{1,3})?", fullmatch=True),
    st.floats(allow_nan=False, allow_infinity=False).map(repr),
    st.sampled_from([*LONG, "7" * 4400]),
)
_strings = st.builds(json.dumps, st.text(max_size=8), ensure_ascii=st.booleans())
json_texts = st.recursive(
    numbers | _strings | st.sampled_from(["null", "true", "false"]),
    lambda inner: st.lists(inner, max_size=4).map(_array) | st.dictionaries(st.text(max_size=4), inner).map(_object),
    max_leaves=8,
)

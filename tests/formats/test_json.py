"""Reading keeps every number exact, and confines a value that cannot be read to its own place."""

import dataclasses
import json
from decimal import Decimal

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.files import cut
from support.json_values import LONG, exactly, json_texts

from fanfold.base.errors import ItemError
from fanfold.formats.bad_values import bad_value_in
from fanfold.formats.conversion import convert
from fanfold.formats.json import compact_json, fits_floats, parse_json, parse_leniently, shown_json
from fanfold.formats.json_stream import BrokenJson, JsonStream, is_truncated

PRICES = ", ".join(["19.99"] * 400)
BAD = {
    "NaN": (b"NaN", "`NaN`"),
    "infinity": (b"-Infinity", "`-Infinity`"),
    "a word of Python": (b"None", "`None`"),
    "a leading zero": (b"007", "`007`"),
    "two points": (b"1.2.3", "`1.2.3`"),
    "a first half": (rb'"\ud83d"', "half of a surrogate pair"),
    "a first half, then text": (rb'"\ud83d and so on"', "half of a surrogate pair"),
    "a second half": (rb'"a\ude00"', "half of a surrogate pair"),
    "Latin-1": (b'"Zo\xeb"', "not UTF-8"),
    "a tab": (b'"a\tb"', "a control character"),
    "an escape": (rb'"C:\docs"', "a bad escape"),
}


def streamed(text, size):
    return [element for chunk in JsonStream(cut(text, size)).chunks() for element in chunk]


@given(json_texts, st.integers(1, 50))
def test_any_value_is_written_as_it_was_read(text, size):
    among_prices = f"[{PRICES}, {text}]".encode()
    found = [parse_json(text), parse_json(among_prices)[-1], streamed(f"[{text}]".encode(), size)[0]]
    found.append(JsonStream([f"[{PRICES}]\n{text}\n".encode()]).documents()[1])
    assert exactly(compact_json(found)) == [exactly(text)] * 4


@pytest.mark.parametrize("number", [*LONG[:-1], "9.000000000000001", "1e-0400"])
def test_the_search_finds_a_long_number_at_any_alignment(number):
    for padding in range(8):
        text = f"[{PRICES},{' ' * padding}{number}]"
        assert exactly(compact_json(parse_json(text)))[-1] == Decimal(number)


def test_ordinary_decimals_need_no_check_each():
    row = {"price": 19.99, "at": "2031-03-09T14:05:30Z", "sku": "CABLE-123456", "ratio": 1e-07}
    assert fits_floats(json.dumps([row] * 100).encode())


@pytest.mark.parametrize("size", [None, 1, 7, 1000])
@pytest.mark.parametrize("shape", [b"%s", b'{"a": [1, %s]}'])
@pytest.mark.parametrize("case", BAD)
def test_a_bad_value_has_its_cause_and_place(case, shape, size):
    value, cause = BAD[case]
    text = b'["\xc3\xa9 NaN", %s, 1e400, %s]' % (shape % value, shape % value)
    first, bad, third, last = parse_leniently(text) if size is None else streamed(text, size)
    assert compact_json([first, third]).decode() == '["é NaN",1e400]'
    for element, place in ((bad, text.index(value, 10)), (last, text.rindex(value))):
        with pytest.raises(ItemError, match=f"{cause}.* at byte {place}$"):
            compact_json(element)
    with pytest.raises(ItemError, match="not valid JSON"):
        parse_json(text)
    assert not is_truncated(text)


@pytest.mark.parametrize("size", [None, 100])
def test_an_element_that_is_nested_too_deeply_is_bad_alone(size):
    text = b"[1, %s, 3]" % (b"[" * 100_000 + b"]" * 100_000)
    first, deep, last = parse_leniently(text) if size is None else streamed(text, size * 100)
    assert (first, last) == (1, 3) and "nesting depth" in bad_value_in(deep).message


def test_a_bad_key_spoils_its_own_entry():
    text = b'{"a": 1, "b\xff": 2, "c": 3}'
    entries = dict(entry for chunk in JsonStream(cut(text, 3)).entry_chunks() for entry in chunk)
    for found in (parse_leniently(text), entries):
        assert [bad_value_in(value) is None for value in found.values()] == [True, False, True]
        assert list(json.loads(shown_json(found))) == ["a", "b\\xff", "c"]


@pytest.mark.parametrize("text", [b"[NaN 1]", b"[NaN,]", b"[{a: 1}]", b"[NaN", b"['a']", b'[NaN, "a]'])
def test_broken_structure_is_refused(text):
    with pytest.raises(ItemError):
        parse_leniently(text)
    with pytest.raises(BrokenJson):
        streamed(text, 2)


@dataclasses.dataclass(frozen=True)
class Price:
    amount: float


class Order(msgspec.Struct, rename="camel"):
    net_total: Decimal
    prices: tuple[Price, ...]
    rates: dict[str, float | None]
    count: int


def test_an_annotated_type_gets_exact_numbers():
    text = '{"netTotal":N,"prices":[{"amount":N}],"rates":{"a":N,"b":null},"count":1}'
    text = text.replace("N", "1.123456789012345678")
    order = convert(parse_json(text), Order, strict=False)
    assert (order.net_total, str(order.prices[0].amount)) == (Decimal("1.123456789012345678"), "1.123456789012345678")
    assert str(order.rates["a"]) == "1.123456789012345678"
    with pytest.raises(msgspec.ValidationError):
        convert(parse_json("1.00000000000000000001"), int, strict=False)

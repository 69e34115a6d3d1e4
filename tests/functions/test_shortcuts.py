"""Each quick path gives what the general rule gives."""

import re
from datetime import datetime
from decimal import ROUND_HALF_UP, Context, Decimal
from math import inf
from random import Random

import pytest

from fanfold.base.errors import ItemError
from fanfold.functions import decimals
from fanfold.functions.regexes import Regex
from fanfold.functions.schemas import schema_validator
from fanfold.functions.time_layouts import go_layout, parse_rfc_3339, percent_layout
from fanfold.functions.timestamps import Timestamp
from fanfold.languages.bloblang.library.conversions import to_float
from fanfold.languages.bloblang.library.text import lowercase, uppercase

EXACT = Context(prec=200)


def some_number(random):
    whole = random.randrange(-(10 ** random.randrange(17)), 10 ** random.randrange(17))
    return whole if random.random() < 0.4 else whole / 10 ** random.randrange(8)


def test_arithmetic_agrees_with_decimal():
    random = Random(0)
    rules = {decimals.add: EXACT.add, decimals.multiply: EXACT.multiply, decimals.divide: Context(prec=34).divide}
    for _ in range(20_000):
        left, right = some_number(random), random.choice([some_number(random) or 1, 100, -8, 0.5])
        exact = Decimal(repr(left)), Decimal(repr(right))
        for operation, rule in rules.items():
            assert repr(operation(left, right)) == repr(decimals.simplest(rule(*exact))), (left, right)
        assert decimals.round_half_away(left) == exact[0].to_integral_value(ROUND_HALF_UP)
        assert repr(decimals.parse_number(repr(left))) == repr(decimals.simplest(exact[0]))


@pytest.mark.parametrize(
    ("pattern", "is_linear"),
    [
        (r'^(?P<ip>\S+) "(?P<verb>[A-Z]+) ([^"]+)" (\d{3}) "([^"]*)"$', True),
        (r"^(GET|PUT) \w+:\d+$", True),
        (r"^[а-г]+[д-я]+x", True),  # noqa: RUF001
        (r"\S+ x", False),
        (r"^x|\S+ x", False),
        (r"^a+b?a+c", False),
        (r"^a+(b)?a+c", False),
        (r"^a+(b|a)a+c", False),
        (r"^a+b{0,2}a+c", False),
        (r"^[^\x00-~]+[^é]+x", False),
        (r"^[а-д]+[д-я]+x", False),  # noqa: RUF001
    ],
)
def test_only_a_linear_pattern_backtracks_on_long_text(pattern, is_linear):
    regex = Regex(pattern)
    assert (regex._longest_quick == inf) is is_linear
    assert regex.search("a" * 300_000) is regex.search("д" * 300_000) is None


def test_patterns_of_properties_cannot_run_away():
    validate = schema_validator('{"patternProperties": {"^(a+)+$": {"type": "string"}}, "additionalProperties": false}')
    validate({"aa": "text"})
    with pytest.raises(ItemError, match="aa: 1 is not of type"):
        validate({"aa": 1})
    with pytest.raises(ItemError, match="was unexpected"):
        validate({"a" * 60 + "!": "text"})


def test_layouts_agree_with_datetime():
    random, codes = Random(0), "%Y-%m-%d %H:%M:%S %j %y %I%p %a %b %z %Z 100%%"
    for _ in range(500):
        seconds, zone = random.randrange(4 * 10**9), random.choice(["UTC", "America/New_York", "Asia/Kolkata"])
        moment = Timestamp.in_zone(seconds * 10**9, zone)
        text = go_layout("2006-01-02T15:04:05Z07:00").write(moment)
        assert text == moment.__json__()
        assert datetime.fromisoformat(text).timestamp() == seconds
        assert go_layout("2006-01-02T15:04:05Z07:00").read(text) == parse_rfc_3339(text) == moment
        expected = datetime.fromisoformat(text).strftime(codes.replace("%Z", moment.zone.rule(seconds)[1]))
        assert percent_layout(codes).write(moment) == expected


@pytest.mark.parametrize("text", ["2023-02-29T00:00:00Z", "2024-01-01T24:00:00Z", "2024-01-01T00:00:60Z"])
def test_an_impossible_time_is_refused(text):
    with pytest.raises(ItemError, match="no such time"):
        parse_rfc_3339(text)


def test_only_decimal_text_is_a_number():
    random = Random(0)
    for _ in range(5000):
        text = "".join(random.choices([*"0019..eE+-_ ", "inf", "nan", "٣"], k=random.randrange(6)))
        if re.fullmatch(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", text, re.ASCII):
            assert to_float(text, "it") == float(text)
        else:
            with pytest.raises(ItemError, match="cannot read"):
                to_float(text, "it")


def test_case_is_ignored_beyond_ascii():
    assert Regex("(?i)k").search("\N{KELVIN SIGN}")
    assert Regex("(?i)é").replace("aÉ", "e") == "ae"


def test_case_changes_letter_for_letter():
    assert lowercase("ÉΛΣ İ") == "éλ\N{GREEK SMALL LETTER SIGMA} i"
    assert [uppercase("straße"), uppercase("é".encode())] == ["STRAßE", "É".encode()]

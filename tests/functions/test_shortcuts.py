"""Each quick path gives what the general rule gives."""

import re
from math import inf
from random import Random

import pytest

from fanfold.base.errors import ItemError
from fanfold.functions.regexes import Regex
from fanfold.functions.schemas import schema_validator
from fanfold.languages.bloblang.library.conversions import to_float
from fanfold.languages.bloblang.library.text import lowercase, uppercase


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

"""Each quick path gives what the general rule gives."""

from decimal import ROUND_HALF_UP, Context, Decimal
from functools import reduce
from random import Random

import pytest
from support.starlang import evaluate

from fanfold.languages.starlang import arithmetic, decimals
from fanfold.languages.starlang.number_formats import formatted

EXACT = Context(prec=1000)
RULES = {
    arithmetic.plus: EXACT.add,
    arithmetic.minus: EXACT.subtract,
    arithmetic.times: EXACT.multiply,
    arithmetic.over: Context(prec=34).divide,
}


def some_number(random):
    whole = random.randrange(-(10 ** random.randrange(18)), 10 ** random.randrange(18))
    if random.random() < 0.02:
        return random.choice([10**400, 1e300, -1e-300, -0.0])
    return whole if random.random() < 0.4 else whole / 10 ** random.randrange(9)


def test_arithmetic_agrees_with_decimal():
    random = Random(0)
    for _ in range(20_000):
        left, right = some_number(random), random.choice([some_number(random) or 1, 100, -8, 0.5])
        exact = Decimal(repr(left)), Decimal(repr(right))
        for operation, rule in RULES.items():
            assert repr(operation(left, right)) == repr(decimals.simplest(rule(*exact))), (left, right)
        assert decimals.round_half_away(left) == exact[0].to_integral_value(ROUND_HALF_UP)
        assert repr(decimals.parse_number(repr(left))) == repr(decimals.simplest(exact[0]))


def test_a_sum_agrees_with_decimal():
    random = Random(0)
    for _ in range(5000):
        numbers = [random.choice([some_number(random), random.randrange(-(10**6), 10**6) / 100]) for _ in range(3)]
        exact = reduce(EXACT.add, map(Decimal, map(repr, numbers)))
        assert decimals.exact(arithmetic.total_of(numbers)) == exact, numbers


def test_a_format_rounds_as_decimal_does():
    random = Random(0)
    for _ in range(5000):
        number, places = some_number(random), random.randrange(1, 8)
        rounded = Decimal(repr(number)).quantize(Decimal(10) ** -places, ROUND_HALF_UP, EXACT)
        assert formatted(number, "#,##0." + "0" * places) == f"{rounded or abs(rounded):,f}"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("([1, 2] flatMap (n, i) -> [() -> n + i]) map $()", [1, 3]),
        ("({a: 1, b: 2} pluck (v, k, i) -> () -> k ++ v ++ i) map $()", ["a10", "b21"]),
        ("{a: 1, b: 2} filterObject $$$ == 1", {"b": 2}),
        ("[5, 6, 7] groupBy ($$ mod 2)", {"0": [5, 7], "1": [6]}),
        (r'"a.b" replace /\./ with "\\1"', r"a\1b"),
        ('"ab" replace "" with "-"', "-a-b-"),
        ('1.5 replace "." with ","', "1,5"),
    ],
)
def test_a_lambda_that_became_a_loop_or_a_constant(text, expected):
    assert evaluate(text) == expected

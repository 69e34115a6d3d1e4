"""Each quick path gives what the general rule gives."""

from decimal import ROUND_HALF_UP, Context, Decimal
from functools import reduce
from random import Random

import pytest
from support.starlang import compiled, evaluate

from fanfold.base.errors import ItemError
from fanfold.languages.starlang import arithmetic, decimals
from fanfold.languages.starlang.lowering import calls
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


def outcome(run, body):
    try:
        return run(body, {})
    except ItemError as error:
        return str(error)


def test_an_accumulator_that_grows_in_place_gives_the_same(monkeypatch):
    random = Random(0)
    more = ["n", "[n]", "{(n): 1}", "{a: acc.a default 0, b: acc.a}", "acc", "[acc]", "{(n): sizeOf(acc)}", "payload"]
    more += ["{(n): () -> sizeOf(acc)}", "[acc[0]]", "[[1] map acc]", "do { fun sizeOf(x) = x --- [sizeOf(acc)] }"]
    shapes = ["acc + (@)", "acc ++ (@)", "if (n > 1) acc ++ (@) else acc", "if (n == 1) @ else acc ++ (@)"]
    shapes += ["do { var x = @ --- acc + x }", "do { var acc = @ --- acc ++ (@) }", "acc ++ (@) ++ (@)"]
    scripts = []
    for _ in range(400):
        first, *rest = random.choice(shapes).split("@")
        step = first + "".join(random.choice(more) + part for part in rest)
        result = f"(payload reduce (n, acc = {random.choice(['[]', '{}', '[0]', 'payload'])}) -> {step})"
        scripts.append(f"[{result} then (if ($ is Object and $['1'] is Function) $['1']() else $), payload]")
    quick = [[outcome(run, [1, 2, 3]) for _ in range(2)] for run in map(compiled, scripts)]
    monkeypatch.setattr(calls, "growing_in_place", lambda function, _: function)
    assert quick == [[outcome(compiled(script), [1, 2, 3])] * 2 for script in scripts]
    assert sum(isinstance(results[0], list) for results in quick) > 100


@pytest.mark.parametrize(
    "step", ["(n, all = []) -> all + n", "(n, all = {}) -> if (all[n as String]?) all else all ++ {(n): 1}"]
)
def test_an_accumulator_is_not_copied_for_each_element(step):
    assert evaluate(f"sizeOf(payload reduce {step})", list(range(300_000))) == 300_000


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

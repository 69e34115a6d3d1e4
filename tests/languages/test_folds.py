"""A fold that adds to its accumulator gives what copying would give, and copies no more than it adds."""

from copy import deepcopy
from random import Random

import pytest
from support import bloblang, starlang

from fanfold.base.diagnostics import FlowError
from fanfold.base.errors import ItemError
from fanfold.languages.folds import additions, running

BLOBLANG = {
    "leaves": [
        *("s.tally", "s.tally", "s.tally.a", "s.tally.b", "s.tally.a.a", "s.tally.a.or([])", "s.tally.b.or({})"),
        *("s.tally.0", "s.value", "[]", "{}", "[1]", "this", "s.tally.length()", "s", "s.tally.values()", "deleted()"),
    ],
    "shapes": [
        *("@.append(@)", "@.concat(@)", "@.assign(@)", "@.merge(@)", '{"a": @, "b": @}', '{"a": @}', "[@, @]"),
        *('s.tally.assign({"a": @})', 's.tally.merge({"b": @})', "s.tally.a.append(@)", "s.tally.append(@)"),
        *("@.catch(@)", "@.or(@)", "(if s.value % 2 == 0 { @ } else { @ })", "@.([this, this])", "[1].map_each(@)"),
        *("s.tally.assign({s.value.string(): @})", "(match s.value { 3 => @, _ => @ })", 's.tally.a.assign({"a": @})'),
    ],
    "seeds": ["[]", "{}", "this", '{"a": [], "b": {}}', '{"a": {"a": []}}', "[[], []]"],
    "script": "root = [this.fold(SEED, s -> STEP.catch(s.tally)), this]",
}
STARLANG = {
    "leaves": [
        *("acc", "acc", "acc.a", "acc.b", "acc.a.a", "(acc.a default [])", "(acc.b default {})", "acc[0]", "n", "[]"),
        *("{}", "[1]", "payload", "sizeOf(acc)", "valuesOf(acc)"),
    ],
    "shapes": [
        *("(@ + @)", "(@ ++ @)", "(@ mergeWith @)", "{a: @, b: @}", "{a: @}", "[@, @]", "(acc ++ {a: @})", "(acc + @)"),
        *("(acc.a + @)", "(acc ++ {(n): @})", "{(acc), b: @}", "(@ default @)", "(if (n > 2) @ else @)", "([1] map @)"),
        *("do { var x = @ --- {a: x, b: x} }", "do { var x = @ --- [x + 1, sizeOf(x)] }", "[(@) if n > 2, @]"),
        *("(acc update { case x at .a -> x + @ })", "(acc update { case x at .b!.a! -> [x, @] })", "{(@), (@)}"),
    ],
    "seeds": ["[]", "{}", "payload", "{a: [], b: {}}", "{a: {a: []}}", "[[], []]"],
    "script": "[payload reduce ((n, acc = SEED) -> STEP), payload]",
}


def some_step(grammar, random, depth):
    if not depth or (depth < 3 and random.random() < 0.4):
        return random.choice(grammar["leaves"])
    first, *rest = random.choice(grammar["shapes"]).split("@")
    return first + "".join(some_step(grammar, random, depth - 1) + part for part in rest)


def outcome(run):
    try:
        return repr(run([1, 2, 3, 4, 5], {}))
    except ItemError as error:
        return str(error)


@pytest.mark.parametrize(
    ("grammar", "compiled"), [(BLOBLANG, bloblang.mapping_of), (STARLANG, starlang.compiled)], ids=["fold", "reduce"]
)
def test_adding_in_place_gives_what_copying_gives(grammar, compiled, monkeypatch):
    random, succeeded = Random(0), 0
    for _ in range(600):
        step = some_step(grammar, random, random.choice([2, 3]))
        script = grammar["script"].replace("SEED", random.choice(grammar["seeds"])).replace("STEP", step)
        try:
            run = compiled(script)
        except FlowError:
            continue  # A literal of the wrong type.
        expected = outcome(run)
        with monkeypatch.context() as patch:
            patch.setattr(running, "STEPS_BETWEEN_CHECKS", 1)
            patch.setattr(running, "_is_large", lambda _: True)
            assert [outcome(run), outcome(run)] == [expected] * 2, script
        succeeded += expected.startswith(("[", "(["))
    assert succeeded > 150


def test_a_function_sees_the_accumulator_as_it_was():
    script = "(payload reduce (n, acc = []) -> acc + (() -> sizeOf(acc))) map $()"
    assert starlang.evaluate(script, list(range(1000))) == list(range(1000))


NUMBERS = list(range(3000))
BY_NUMBER = {str(number): number for number in NUMBERS}
BY_PARITY = {"0": NUMBERS[::2], "1": NUMBERS[1::2]}
COUNTED = {"items": NUMBERS, "before": len(NUMBERS) - 1}


@pytest.fixture
def copies(monkeypatch):
    """Notes each step after which a large array or object of the accumulator is another one than before."""
    noted, commit = [], running._Owner.commit

    def noting(owner, new, old):
        result = commit(owner, new, old)
        noted.append(result is not old and len(running._inside(result)) > 100)
        return result

    monkeypatch.setattr(running._Owner, "commit", noting)
    monkeypatch.setattr(additions, "copied", lambda value, copied=additions.copied: small(copied(value)))
    return noted


def small(value):
    assert len(running._inside(value)) < 100
    return value


@pytest.mark.parametrize(
    ("seed", "step", "expected"),
    [
        ("[]", "s.tally.append(s.value)", NUMBERS),
        ("[]", "s.tally.concat([s.value])", NUMBERS),
        ("[]", "if s.value % 2 == 0 { s.tally.merge(s.value) } else { s.tally }", NUMBERS[::2]),
        ("{}", "s.tally.assign({s.value.string(): s.value})", BY_NUMBER),
        ("{}", "s.tally.merge({(s.value % 2).string(): [s.value]})", BY_PARITY),
        ("{}", "(s.value % 2).string().(k -> s.tally.assign({k: s.tally.get(k).or([]).append(s.value)}))", BY_PARITY),
        ('{"items": []}', '{"items": s.tally.items.append(s.value), "before": s.tally.items.length()}', COUNTED),
        ('{"by": {}}', 's.tally.assign({"by": s.tally.by.assign({s.value.string(): s.value})})', {"by": BY_NUMBER}),
        ("{}", 's.tally.assign({"by": {s.value.string(): s.value}})', {"by": BY_NUMBER}),
    ],
)
def test_a_fold_does_not_copy_its_tally_for_each_element(seed, step, expected, copies):
    body = deepcopy(NUMBERS)
    assert bloblang.evaluate(f"root = this.fold({seed}, s -> {step})", body) == expected
    assert len(copies) > 1000 and sum(copies) <= 2 and body == NUMBERS


@pytest.mark.parametrize(
    ("seed", "step", "expected"),
    [
        ("[]", "acc + n", NUMBERS),
        ("[]", "acc ++ [n]", NUMBERS),
        ("{}", "if (acc[n as String]?) acc else acc ++ {(n): n}", BY_NUMBER),
        ("{}", "{(acc), (n): n}", BY_NUMBER),
        ("{}", "acc mergeWith {(n): n}", BY_NUMBER),
        ("{}", "do { var k = (n mod 2) as String --- acc ++ {(k): (acc[k] default []) + n} }", BY_PARITY),
        ("{items: []}", "{items: acc.items + n, before: sizeOf(acc.items)}", COUNTED),
        ("{items: []}", "acc update { case items at .items -> items + n }", {"items": NUMBERS}),
        ("[[], []]", "if ((n mod 2) == 0) [acc[0] + n, acc[1]] else [acc[0], acc[1] + n]", [*BY_PARITY.values()]),
    ],
)
def test_a_reduce_does_not_copy_its_accumulator_for_each_element(seed, step, expected, copies):
    assert starlang.evaluate(f"payload reduce (n, acc = {seed}) -> {step}", NUMBERS) == expected
    assert len(copies) > 1000 and sum(copies) <= 2


def test_squash_gives_what_merging_one_by_one_gives():
    random, run = Random(0), bloblang.mapping_of("root = [this.squash(), this.fold({}, s -> s.tally.merge(s.value))]")

    def some_value(depth):
        if depth and random.random() < 0.7:
            return {random.choice("ab"): some_value(depth - 1) for _ in range(random.randrange(3))}
        return random.choice([1, None, [], [2, [3]]])

    for _ in range(500):
        (squashed, merged), _ = run([some_value(3) for _ in range(5)])
        assert repr(squashed) == repr(merged)

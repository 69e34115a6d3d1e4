"""The compiled forms of jq and JMESPath give what their libraries give, errors included."""

from random import Random

import jmespath
import pytest

from fanfold.base.exact_floats import ExactFloat
from fanfold.formats.json import compact_json
from fanfold.functions.jq_subset import compile_subset
from fanfold.functions.jq_values import OPERATORS, WITH_ARGUMENT, WITHOUT_ARGUMENT, Unsupported
from fanfold.functions.queries import compile_for_libjq, compile_jmespath, compile_jq

SCALARS = [None, True, False, 0, 1, -1, 2, 7, -0.0, 0.5, 1.0, 2.5, -2.5, 0.1, 1e-7, 1e17, 2**53 + 1, 4 * 10**15]
SCALARS += [1_798_901_546_861_007_717, -(2**63), 10**38]
SCALARS += ["", "a", "b", "a,b", "É", "😀", "12", "1.50", "-0", "007", ExactFloat("0.10000000000000000001")]
VALUES = [*SCALARS, [], {}, [1, 1.0, 0], [True], [1], ["b", "a", "É"], [[1], 2, None], {"b": 1, "a": {"b": 2}}]
VALUES += [[{"a": 2, "b": "x"}, {"a": 1}, {"a": 2.0, "b": [3]}], [{"key": "k", "value": 1}], {"a": [1, 2], "b": "a"}]


def outcome(function, *arguments):
    try:
        return compact_json(function(*arguments))
    except Exception as error:
        return type(error), str(error)


def assert_as_libjq(query, values):
    ours, theirs = compile_jq(query), compile_for_libjq(query)
    for value in values:
        assert outcome(ours, value, {"k": "v"}) == outcome(theirs, value, {"k": "v"}), (query, value)


@pytest.mark.parametrize("name", WITHOUT_ARGUMENT)
def test_a_jq_function(name):
    assert_as_libjq(name, VALUES)


@pytest.mark.parametrize(
    "query",
    [
        *(f".[0] {sign} .[1]" for sign in [*OPERATORS, "//", "and", "or"]),
        *(f".[1] as $x | .[0] | {name}($x)" for name in WITH_ARGUMENT),
        *(".[0][.[1]]", ".[0][.[1]:]", ".[0][:.[1]]", '.[0] * .[1] | "\\(.)"', "{(.[0]): .[1]}"),
    ],
)
def test_a_jq_operator(query):
    compile_subset(query)
    assert_as_libjq(query, [[left, right] for left in VALUES for right in VALUES])


@pytest.mark.parametrize(
    "query",
    [
        *(".", ".a.b", '."a"."b"', '.a["b"]', ".a.[0]", ".[]", ".[]?", ".a[]?", ".a?", ".[-1]", "[.[] | .a]", "[]"),
        *(".a, .b | type", "1, 2 | . * 2 + 1", "1 - 2 - 3", "12 / 2 / 3", "-1 + 2", ".a // .b // 3", "empty"),
        *('{a, "b", c: .a | type, "d\\(1)": 1,}', '"x\\("y\\(.a)")\\n\\u00e9 # )"', ". # note\n| .a", "$metadata.k"),
        *("if .a then 1 elif .b then 2, 3 else empty end", "if .a then 1 end", ".[] as $x | [$x, .]", "(.a)[0]"),
        *(
            ".a.b = .b",
            ".a |= type",
            ".b += 1",
            ".c = .a // 2",
            ".b = 1 | .a",
            "del(.a.b)",
            "del(.b)",
            ".a or .b and 1",
        ),
        *("map(select(.a > 1))", "map(.a, .b)", "sort_by(.a)", "group_by(.a)", "with_entries(.value |= type)"),
    ],
)
def test_a_jq_form(query):
    compile_subset(query)
    assert_as_libjq(query, VALUES)


@pytest.mark.parametrize(
    "query", ["..", "def f: 1; f", "{a: .[]}", ".[] + 1", ".[] // 1", '@json "\\(.)"', "1e2", "$ENV"]
)
def test_other_jq_is_left_to_libjq(query):
    with pytest.raises(Unsupported):
        compile_subset(query)
    assert_as_libjq(query, VALUES)


def test_jq_leaves_its_input_as_it_was():
    value = {"a": {"b": 1}, "c": [2, 1]}
    assert compile_jq(".a.b += 1 | .c |= sort | del(.a.x)")(value, {}) == [{"a": {"b": 2}, "c": [1, 2]}]
    assert value == {"a": {"b": 1}, "c": [2, 1]}


def random_jmespath(random, depth):
    if not depth:
        return random.choice(
            ["a", "b", "@", "@", "`1`", "`0`", "'a'", "[0]", "[-1]", "[1:]", "*", "[]", "[*].a", "a.b"]
        )
    forms = ["X | Y", "X || Y", "X && Y", "!(X)", "X == Y", "X != Y", "X < Y", "X >= Y", "[X, Y]", "{p: X, q: Y}"]
    forms += ["[?X]", "[?X].a", "[*].[X]", "length(X)", "sum(X)", "max(X)", "sort_by(@, &X)", "map(&X, Y)", "nope(X)"]
    forms += ["join(',', X)", "not_null(X, Y)", "contains(X, Y)", "abs(X, Y)"]
    form = random.choice(forms)
    return form.replace("X", random_jmespath(random, depth - 1)).replace("Y", random_jmespath(random, depth - 1))


def test_jmespath_agrees_with_the_librarys_interpreter():
    random = Random(1)
    for query in (random_jmespath(random, depth) for depth in (0, 1, 2) for _ in range(150)):
        ours, theirs = compile_jmespath(query), jmespath.compile(query).search
        for value in VALUES:
            assert outcome(ours, value) == outcome(theirs, value), (query, value)

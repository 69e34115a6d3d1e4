import pytest
from support.tracecat_expressions import TriggerOnly, evaluate, failure, render, run, templates

from fanfold.base.diagnostics import FlowError
from fanfold.base.errors import ItemError
from fanfold.base.located_yaml import read_yaml
from fanfold.base.spans import SourceText
from fanfold.languages.tracecat import Templates, has_template
from fanfold.languages.tracecat.operators import BINARY
from fanfold.languages.tracecat.values import to_plain
from fanfold.plan.nodes import Call, Const
from fanfold.plan.walk import walk


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("[[], {}]", [[], {}]),
        ("{'a': {'b': 1}}", {"a": {"b": 1}}),
        ("[int('12'), float('1.5')]", [12, 1.5]),
        ("not not 3", True),
        ("not 1 == 2", True),
        ("1 && not 0 && 5", 5),
        ("3 > 2 > 1", False),
        ("1 + 1 is 2 in [True] == True", True),
        ("-7 % 3", 2),
        ("-[1, 2][-1] * 3", -6),
        ("True + True", 2),
        ("[1] * 2 + [3]", [1, 1, 3]),
        ("TRIGGER.absent && TRIGGER.absent > 1", None),
        ("1 || 1 / 0", 1),
        ("1 / 0 if False else 2", 2),
        ("[1 is 1, 1 is 1.0, [1] is [1], 0 is not False]", [True, False, True, True]),
        ("2 not  in [1]", True),
        ("(TRIGGER.list)[TRIGGER.i]", "b"),
        ("'abc'[-1]", "c"),
        ("TRIGGER.i->str", "1"),
        ("FN.add.map([1, 2, 3], [10, 20])", [11, 22]),
        ("FN.zip_map([1, True], ['a', 'b'])", {"1": "b"}),
        ("str(FN.zip([1], [2]))", "[(1, 2)]"),
        ("FN.join.map(FN.zip(['a'], ['b']), '-')", ["a-b"]),
        ("[FN.seconds(0), FN.hours(-25), FN.days(400), FN.seconds(10)]", ["PT0S", "-P1DT1H", "P1Y35D", "PT10S"]),
        ("{'at': [FN.datetime(2031, 3, 9) + FN.seconds(0.25)]}", {"at": ["2031-03-09T00:00:00.250000"]}),
    ],
)
def test_value(expression, expected):
    assert repr(evaluate(expression, {"list": ["a", "b"], "i": 1})) == repr(expected)


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("1 / 0", "division by zero"),
        ("1 % 0", "division by zero"),
        ("'%s' % 'a'", "cannot apply `%` to text and text"),
        ("-None", "cannot apply `-` to null"),
        ("{'a': 1}['b']", "the object has no key `b`"),
        ("(TRIGGER)[0]", "cannot index null with a whole number"),
        ("FN.utcnow() > FN.now()", "only one has a zone"),
        ("'ab' * 10000000000", "would have more than"),
    ],
)
def test_failure(expression, message):
    assert message in failure(expression)


@pytest.mark.parametrize("symbol", sorted(BINARY.keys() - {"[]"}))
def test_inline_operators_agree_with_their_functions(symbol):
    values = [None, True, 0, -3, 2.5, 0.0, "", "a", [], ["a"], {"a": 1}]
    pairs = [[left, right] for left in values for right in values]

    def outcome(function, *arguments):
        try:
            return repr(function(*arguments))
        except ItemError as error:
            return str(error)

    lowered = templates().expression(f"TRIGGER[0] {symbol} TRIGGER[1]")
    assert [outcome(run, lowered, pair) for pair in pairs] == [outcome(BINARY[symbol], *pair) for pair in pairs]


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("true", "write `True`"),
        ("1 or 2", "write `||`"),
        ("4 // 2", "write `int(a / b)`"),
        ("1e3", "found `e3`"),
        ("1 == not 2", "put `not ...` in parentheses"),
        ("'open", "never closed"),
        ("1 if 2", "expected `else`"),
        ("trigger.a", "did you mean `TRIGGER`?"),
        ("TRIGGER .a", "no spaces"),
        ("TRIGGER.a[TRIGGER.i]", "put the path in parentheses"),
        ("ENV", "ENV is read as ENV.name"),
        ("ACTIONS[*]", "ACTIONS.ref.result"),
        ("SECRETS.a", "SECRETS.name.KEY"),
        ("SECRETS.a.B.c", "SECRETS.name.KEY"),
        ("VARS.a.b.c", "VARS.name or VARS.name.key"),
        ("FN.uppercas('a')", "did you mean `uppercase`?"),
        ("FN.range.map(1)", "takes 2 to 3 arguments, not 1"),
        ("FN.sum([1], start=2)", "arguments have no names"),
        ("FN.format('{:{0.real}}', 1)", "`{0.real}` is not supported"),
        ("for var.x in [1]", "belongs in `for_each`"),
        ("9" * 5000, "too many digits"),
        ("(" * 100 + "1" + ")" * 100, "nested more than"),
    ],
)
def test_refusal(expression, message):
    with pytest.raises(FlowError) as refused:
        templates().expression(expression)
    assert message in str(refused.value)


def test_every_error_is_reported_where_it_is_written():
    written = read_yaml(SourceText("flow.yaml", "a: ${{ FN.nope(FN.nor()) }}\nb:\n  - x ${{ 1 + }}\n"))
    with pytest.raises(FlowError) as refused:
        templates().value(written)
    places = sorted(str(found.span) for found in refused.value.diagnostics)
    assert places == ["flow.yaml:1:16", "flow.yaml:1:8", "flow.yaml:3:15"]


def test_a_failure_points_at_its_operator():
    with pytest.raises(ItemError) as failed:
        render(read_yaml(SourceText("flow.yaml", "a: 1\nb: ${{ 2 * 3 + TRIGGER }}")))
    assert str(failed.value.span) == "flow.yaml:2:14"


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        ("${{ '}}' }}", "}}"),
        ("${{{'a':{'b':1}}}}", {"a": {"b": 1}}),
        ("100% ${{ TRIGGER }} %s ${{ open", "100% 7 %s ${{ open"),
        ("${{ 1 }}${{ 2 }}", "12"),
        ("in ${{ FN.hours(26) }}", "in 1 day, 2:00:00"),
        ("", ""),
        ({"${{ TRIGGER }}": 1, "${{ FN.parse_time('7:05') }}": 2}, {"7": 1, "07:05:00": 2}),
    ],
)
def test_template(written, expected):
    assert render(written, 7) == expected


def test_keys_that_become_the_same_text_fail():
    with pytest.raises(ItemError, match="both `7`"):
        render({"${{ TRIGGER }}": 1, "7": 2}, 7)


def test_a_value_without_templates_is_a_constant():
    written = {"a": [1, "${{ x", {"b": None}]}
    lowered = templates().value(written)
    assert isinstance(lowered, Const)
    assert lowered.value == written
    assert not has_template(written)
    assert has_template({"a": [{"${{ 1 }}": 1}]})


def test_json_is_passed_on_without_a_copy():
    lowered = templates().value({"a": "${{ FN.merge(TRIGGER.parts) }}"})
    assert not any(isinstance(node, Call) and node.function is to_plain for node in walk([lowered]))


def test_contexts_are_given_their_leading_keys():
    contexts = TriggerOnly()
    Templates(contexts).expression("[ACTIONS.a.result.x, ACTIONS['1b'], SECRETS.s.KEY, VARS.v, var.i[0], ENV.workflow]")
    expected = [("ACTIONS", "a", "result"), ("ACTIONS", "1b"), ("SECRETS", "s", "KEY"), ("VARS", "v"), ("var", "i")]
    assert contexts.seen == [*expected, ("ENV",)]


@pytest.mark.parametrize("written", ["yes", " ${{ 1 }}", "${{ 1 }}\n", "${{ 1 }}${{ 2 }}", ""])
def test_a_condition_is_one_whole_template(written):
    with pytest.raises(FlowError, match="expected one template"):
        templates().condition(written)


def test_iteration():
    iteration = templates().iteration("${{ for var.item in TRIGGER }}")
    assert iteration.name == "item"
    assert [run(iteration.elements, given) for given in ([1], {"k": 1}, "ab")] == [[1], ["k"], ["a", "b"]]
    with pytest.raises(ItemError, match="not null"):
        run(iteration.elements, None)
    with pytest.raises(FlowError, match=r"expected `for var\.name in"):
        templates().iteration("${{ TRIGGER }}")


def test_url_parts_say_whether_they_end_in_an_encoder():
    url = "/${{ TRIGGER }}/${{ FN.url_encode(TRIGGER) }}/${{ FN.raw_url(TRIGGER) }}/${{ FN.raw_url(1) + TRIGGER }}"
    parts = templates().url(url)
    assert parts[::2] == ["/"] * 4
    found = [(run(part.text, "a/b"), part.form) for part in parts[1::2]]
    assert found == [("a/b", "data"), ("a%2Fb", "encoded"), ("a/b", "raw"), ("1a/b", "data")]


def test_a_users_function_works_on_copies():
    def last(items, count=1):
        return tuple(items.pop() for _ in range(count))

    given = [1, 2]
    assert run(templates(last=last).expression("[FN.last(TRIGGER), FN.last(TRIGGER, 2)]"), given) == [[2], [2, 1]]
    assert given == [1, 2]
    with pytest.raises(FlowError, match="takes 1 to 2 arguments, not 0"):
        templates(last=last).expression("FN.last()")

import pytest
from support.tracecat_expressions import run, templates

from fanfold.base.diagnostics import FlowError
from fanfold.base.errors import ItemError

LOOKS_LIKE_CODE = "' + str(1 / 0) + '\"{x}\\\n"


def apply(source, argument=None, trigger=None):
    return run(templates().function(source), trigger)(argument)


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        (" lambda x: f'{x[0]:03d}-{x[1:]!r}'\n", "003-[1, 2]"),
        ("lambda x: sorted(x, key=lambda n: -n)[0] if x else None", 3),
        ("lambda x: {n: (n, 2 ** n) for n in x if n < 2}", {"1": [1, 2]}),
        ("lambda x: {**{'a': 1}, 'b': sum(n for n in x)}", {"a": 1, "b": 6}),
        ("lambda x: sorted({1, 9}.union(x))", [1, 2, 3, 9]),
        ("lambda x: jsonpath('$[?(@ > 1)]', x)", [3, 2]),
        ("lambda x: '{}/{n}'.format(x[0], n=1) + str.format('{}', 2)", "3/12"),
        ("lambda open: open[0]", 3),
    ],
)
def test_lambda(source, expected):
    assert apply(source, [3, 1, 2]) == expected


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("x + 1", "expected a Python lambda"),
        ("lambda x: (", "invalid Python"),
        ("lambda: 1", "exactly one argument"),
        ("lambda x, y: 1", "exactly one argument"),
        ("lambda x: open(x)", "`open` is not allowed"),
        ("lambda x: [[n for n in x], n]", "`n` is not allowed"),
        ("lambda top: top + missing", "`missing` is not allowed"),
        ("lambda x: x.name", "`.name` is not allowed"),
        ("lambda x: x.upper", "`.upper` is not allowed"),
        ("lambda x: x.__class__()", "`.__class__` is not allowed"),
        ("lambda x: f'{x.__class__}'", "`.__class__` is not allowed"),
        ("lambda _: 1", "`_` is not allowed"),
        ("lambda x: (y := x)", "`:=` is not allowed"),
        ("lambda x: [*x]", "`*` is not allowed"),
        ("lambda x: (yield)", "`yield` is not allowed"),
        ("lambda x: [0 for x['a'] in [1]]", "cannot assign"),
        ("lambda x: '{0.real}'.format(x)", "is not supported"),
        ("lambda x: jsonpath('a[', x)", "invalid path"),
        ("lambda x: x.${{ TRIGGER }}()", "must stand for a whole value"),
        ("lambda x: " + "1 + " * 250 + "1", "at most 1,000 characters"),
    ],
)
def test_refused_lambda(source, message):
    with pytest.raises(FlowError) as refused:
        templates().function(source)
    assert message in str(refused.value)


@pytest.mark.parametrize("body", ["x.format(1)", "x.format_map({})", "str.format(x, 1)"])
def test_a_computed_format_cannot_read_attributes(body):
    with pytest.raises(ItemError, match="is not supported"):
        apply(f"lambda x: {body}", "{0.real}")


@pytest.mark.parametrize("body", ["{1}", "[reversed([1])]", "{'a': (n for n in [1])}", "len"])
def test_the_value_must_be_json(body):
    with pytest.raises(ItemError, match="must be JSON"):
        apply(f"lambda x: {body}")


def test_a_lambda_changes_no_shared_value():
    argument, trigger = {"a": [1]}, [1, 2]
    function = run(templates().function("lambda x: [x['a'].pop(), ${{ TRIGGER }}.pop()]"), trigger)
    assert [function(argument), function(argument)] == [[1, 2], [1, 2]]
    assert (argument, trigger) == ({"a": [1]}, [1, 2])


def test_templates_are_bound_as_text_or_values():
    source = (
        """lambda x: ['<${{ TRIGGER.text }}>', f"{x}${{ TRIGGER.n }}", ${{ TRIGGER.text }}, ${{ TRIGGER.n }} + 1]"""
    )
    expected = [f"<{LOOKS_LIKE_CODE}>", "07", LOOKS_LIKE_CODE, 8]
    assert apply(source, 0, {"text": LOOKS_LIKE_CODE, "n": 7}) == expected


def test_a_whole_template_supplies_the_lambda_which_is_checked_when_it_runs():
    assert apply("${{ TRIGGER }}", 1, "lambda x: [x, '${{ 1 }}']") == [1, "${{ 1 }}"]
    with pytest.raises(ItemError, match="`open` is not allowed"):
        apply("${{ TRIGGER }}", 1, "lambda x: open(x)")


def test_a_script_reads_its_templates_from_globals():
    script = templates().script(
        "def main():\n"
        "    # ${{ 1 / 0 }}\n"
        "    return ['\\t${{ TRIGGER }}', r'\\${{ 1 }}', ${{ TRIGGER }}, ${{ FN.days(1) }}, f'{2}\\n${{ 3 }}']\n"
    )
    source, scope = run(script.source), run(script.bindings, LOOKS_LIKE_CODE)
    exec(source, scope)
    assert scope["main"]() == [f"\t{LOOKS_LIKE_CODE}", "\\1", LOOKS_LIKE_CODE, "P1D", "2\n3"]


def test_a_script_without_templates_stays_as_it_is():
    written = "# A comment.\ndef main():\n    return {'a': {'b': 1}}\n"
    assert run(templates().script(written).source) == written


@pytest.mark.parametrize("written", ["def main(:", "return 1", "${{ 1 }} = 2", "x = b'${{ 1 }}'"])
def test_refused_script(written):
    with pytest.raises(FlowError):
        templates().script(written)

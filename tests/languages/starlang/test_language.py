import pytest
from support.starlang import evaluate

from fanfold.base.diagnostics import FlowError
from fanfold.base.errors import ItemError
from fanfold.languages import starlang
from fanfold.plan.nodes import Const

BODY = {"n": 4, "s": "abc", "none": None, "xs": [3, 1, 2], "rows": [{"a": 1, "b": {"a": 2}}, {"a": 3}, 7]}

RESULTS = [
    # The header.
    ("%sl 2.0\ninput order\noutput json\n--- order.n + payload.n", 8),
    ("var a = 1 var b = a + 1 fun f(x, y = x + b) = y --- [f(1), f(1, 9)]", [3, 9]),
    ("var a = f() fun f() = g() fun g() = 2 --- a", 2),
    ("fun f() = late var late = 2 --- f()", 2),
    ("fun f(a = 1, b) = [a, b] --- f(2)", [1, 2]),
    ("var sum = sum([1, 2]) fun upper(s) = 0 --- [sum, upper('a')]", [3, 0]),
    ("fun f<T>(a: Array<T> | Null, g: (x: T) -> T): {a: T} = g(a) --- f(1, (x: Number): Number -> x)", 1),
    ("var n: Number = 1 --- do { var n = n + 1 --- n } + n", 3),
    ("import take as first, drop from dw::core::Arrays\nimport dw::core::Strings\n--- 1 /* a */ + 1 // b", 2),
    ('output json skipNullOn="everywhere" --- {a: null, b: [null, {c: null}]}', {"b": [{}]}),
    ('output json skipNullOn="arrays" --- {a: null, b: [null]}', {"a": None, "b": []}),
    ("output csv --- [{a: 0.5 * 2, b: true}, {b: 'x\\ny', c: 1}]", 'a,b\n1,true\n,"x\ny"\n'),
    ("output ndjson --- [1e21, 0.00000001, 1 / 3]", f"1{'0' * 21}\n0.00000001\n0.{'3' * 34}\n"),
    ("write({a: [1], b: []}, 'application/json')", '{\n  "a": [\n    1\n  ],\n  "b": []\n}'),
    ("%sl 2.0 input order output application/json var n = 1 --- order.n + n", 5),
    # Numbers.
    ("0.5 as String {format: '#.00'}", ".50"),
    ("[2.5 * 2, 1 / 3, 1 / 3 * 3 == 1, 1e3, 10 pow 30, 2 pow -2, 4 pow 0.5]", [5, 1 / 3, False, 1000, 10**30, 0.25, 2]),
    ("(2 / 3) as String", "0." + "6" * 33 + "7"),
    ("[0.1000000000000000000001 > 0.1, true == 1, [true] == [1], [1] contains true]", [True, False, False, False]),
    (
        "{a: [1, 2] map {b: $ / 3}, c: {d: 1 / 4} ++ {e: 1 / 3}}",
        {"a": [{"b": 1 / 3}, {"b": 2 / 3}], "c": {"d": 0.25, "e": 1 / 3}},
    ),
    ("var t = 1 / 3 --- [t, [t] filter true, [t] map $, t match {else -> $}]", [1 / 3, [1 / 3], [1 / 3], 1 / 3]),
    ("[{a: 1} update {case .a -> $ / 3}, [1 / 3] groupBy 1, '0.1' as Number]", [{"a": 1 / 3}, {"1": [1 / 3]}, 0.1]),
    ("[-1234567.891, 0.5, 0] map $ as String {format: '#,###.##'}", ["-1,234,567.89", "0.5", "0"]),
    ("[0.256 as String {format: '0.0%'}, 5 as String {format: '\\$0.00'}]", ["25.6%", "$5.00"]),
    # Literals and selectors.
    ("'\\ud83d\\ude00 \\$ $(1)$(\"$(true)\")'", "😀 $ 1true"),
    (
        "{(1 + 1): 1, (null), ([{a: 1}, {b: 2}]), a: 3, ('c': 1) if true, (('d'): 1) if 'true'}",
        {"2": 1, "a": 3, "b": 2, "c": 1, "d": 1},
    ),
    (
        "[payload.rows..a, payload.rows.*a, payload..zz, payload.rows.a?, payload.none!]",
        [[1, 2, 3], [1, 3], None, True, None],
    ),
    (
        "[payload.s[-1 to 0], payload.s[1 to 3], payload[0], payload.xs[-4], payload['s']]",
        ["cba", None, 4, None, "abc"],
    ),
    ("[null.a?, null.a!, null[0 to 1], null[?($)], null.*a, null..a]", [None] * 6),
    # Operators.
    (
        "[not true or true, !true or true, 1 - -1, 2 * 3 + 1, '10' > 9, '10' > '9', false < true]",
        [False, True, 2, 7, True, False, True],
    ),
    ("[[1, 2, 1] - 1, {a: 1, b: 2} - 'a', [1, 2, 3] -- [1, 3], {a: 1, b: 2} -- ['b']]", [[2], {"b": 2}, [2], {"a": 1}]),
    ("fun f(x) = x + 1 --- [f(null) default 0, ([null] map -$) default 0, null default null default 1]", [0, 0, 1]),
    ("null" + " default null as Number" * 30 + " default 1", 1),
    ("var o = {a: 1} --- [1, 2] map (o ++ {b: $}) ++ [o]", [{"a": 1, "b": 1}, {"a": 1, "b": 2}, {"a": 1}]),
    ("1 + if (false) 1 else 2 + 3", 6),
    # Functions as values.
    ("fun twice(x) = x * 2 --- [[1] map twice, ['a'] map upper, [1] map 7]", [[2], ["A"], [7]]),
    ("fun each(xs, f) = xs map f --- each([5], (x, i) -> x + i)", [5]),
    ("var f = (x, acc = 10) -> acc + x --- [[1] reduce f, [] reduce f]", [11, 10]),
    ("([1, 2] map (x) -> () -> x) map $()", [1, 2]),
    ("[1, 2] map ([10] map (y) -> y + $)", [[11], [12]]),
    ("[1, 2] map (x) -> [10, 20] sumBy ($ + x * 2)", [34, 38]),
    ("[1, 2] map (x) -> do { fun f(y) = y + x * 2 --- f(1) }", [3, 5]),
    ("var o = {f: (x) -> x + 1} --- [o.f(1), [1] map o.f]", [2, [2]]),
    ("['ABCx'] some ($ == (upper(payload.s) ++ 'x'))", True),
    # match and update.
    (
        "['1', -2, null, 5] map ($ match { case 1 -> 'a' case -2 -> 'b' case null -> 'c' case n if (n > 4) -> n })",
        ["a", "b", "c", 5],
    ),
    ("true match { case t if (t) -> 1 }", 1),
    ("[1, 'ab'] map ($ match { case matches /a(.)/ -> $[1] else -> 0 })", [0, "b"]),
    ("{} update { case .a.b! -> 1 case .c[0] -> 2 }", {"a": {"b": 1}}),
    ("{a: [1, 2]} update { case v at .a[-1] -> v * 2 case .a[5] -> 0 case .a[0] if ($ > 1) -> 0 }", {"a": [1, 4]}),
    # Built-ins at their edges.
    (
        "[',,' splitBy ',', 'a1b' splitBy /(\\d)/, 'ab' splitBy /x*/, lines(''), lines('a\\n\\n')]",
        [[], ["a", "b"], ["a", "b"], [], ["a", ""]],
    ),
    ("[[1, true, '1', 1.0] distinctBy $, [2, 1.5, '1'] orderBy $]", [[1, True, "1"], ["1", 1.5, 2]]),
    ("['a.b' replace '.' with '\\\\1', replace('ab', /a/) with 'x', 'ab' substringAfter 'x']", ["a\\1b", "xb", ""]),
    ("try(() -> fail('no')).success", False),
]


@pytest.mark.parametrize(("text", "expected"), RESULTS)
def test_result(text, expected):
    assert repr(evaluate(text, BODY)) == repr(expected)  # The text tells 1 from 1.0, True and Decimal(1).


@pytest.mark.parametrize("declared", list(starlang.catalogs()[0]), ids=lambda declared: declared.name)
def test_every_function_does_what_its_examples_say(declared):
    assert declared.description
    assert declared.examples
    for example in declared.examples:
        assert repr(evaluate(example.source, example.given)) == repr(example.gives)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("payload.n.x", "cannot select `x` from a number"),
        ("payload.zz!", "there is no `zz`"),
        ("true + 1", "expected a number, found a boolean"),
        ("'a' + 'b'", "join strings with `++`"),
        ("('x' * 2) default 0", 'found the string "x"'),
        ("payload.none ++ {a: 1}", "cannot join null and an object"),
        ("payload map $", "expected an array, found an object"),
        ("null < 1", "cannot compare null with a number"),
        ("1 and true", "expected true or false"),
        ("{a: [upper]}", "a function cannot be part of a result"),
        ("fun f() = () -> 1 --- [1] map f()()()", "expected a function, found a number"),
        ("output ndjson --- [/a/]", "a regex cannot be part of a result"),
        ("var f = (a) -> a --- f(1, 2)", "takes 1 argument, found 2"),
        ("read('{', 'json')", "not valid JSON"),
        ("10 pow 1e9", "more than 100,000 digits"),
        ("'1e999999999' as Number", "more than 100,000 digits"),
        ("1 to 1e12", "more than 8,388,608"),
        ("repeat('ab', 1e7)", "more than 8,388,608"),
        ("write(1, 'application/xml')", "one of the formats"),
    ],
)
def test_failure(text, message):
    with pytest.raises(ItemError) as raised:
        evaluate(text, BODY)
    assert message in raised.value.message
    assert raised.value.kind == "expression"


@pytest.mark.parametrize(
    ("text", "place", "message"),
    [
        ("", "1:1", "expected a value, found the end"),
        ("1 +\n paylod", "2:2", "did you mean `payload`?"),
        ("payload.a && true", "1:11", "write `and`"),
        ("upper(1, 2)", "1:1", "`upper` takes 1 argument, found 2"),
        ("fun f(a, b = 1) = a --- f()", "1:25", "takes 1 to 2 arguments"),
        ("'costs $5'", "1:8", "outside a lambda"),
        ("[1] map $$$", "1:9", "outside a lambda"),
        ("[1] map (a, b, c) -> a", "1:9", "is given 2 arguments"),
        ("var a = b var b = 1 --- a", "1:9", "unknown name `b`"),
        ("var a = f() var b = 1 fun f() = b --- a", "1:5", "`a` needs `b`"),
        ("var a = 1 var a = 2 --- a", "1:15", "declared twice"),
        ("var a = 1\n[a", "2:3", "expected `]`"),
        ("output json\n1", "2:1", "expected `---`"),
        ("output json skipNulls=true\n--- 1", "1:13", "unknown option `skipNulls`"),
        ("output application/xml\n--- 1", "1:8", "unknown format"),
        ("1 as Date", "1:6", "unknown type `Date`"),
        ("'a' matches /(/", "1:13", "not a valid regular expression"),
        ("'\\d'", "1:2", "unknown escape"),
        ("1 /* a", "1:3", "never closed"),
        ("'a' replace 'b'", "1:5", "replace old with new"),
    ],
)
def test_refusal(text, place, message):
    with pytest.raises(FlowError) as raised:
        starlang.lower(text, starlang.ScriptEnvironment())
    assert str(raised.value).startswith(f"<expression>:{place}: ")
    assert message in str(raised.value)


def test_one_pass_reports_every_unknown_name():
    with pytest.raises(FlowError) as raised:
        starlang.lower("[one, two(), {a: three}]", starlang.ScriptEnvironment())
    assert len(raised.value.diagnostics) == 3


def test_a_typed_input_parses_only_text():
    script = 'input rows application/csv separator=";"\n--- rows.b'
    assert evaluate(script, "a;b\n1;2\n") == evaluate(script, [{"b": "2"}]) == ["2"]


def test_data_that_a_script_only_passes_on_is_not_copied():
    result = evaluate("payload ++ {third: payload.n / 3}", BODY)
    assert result["rows"] is BODY["rows"]
    assert result["third"] == 4 / 3


def test_headers_ignore_case_and_keep_their_first_spelling():
    headers = starlang.with_header({"Tenant": "a", "b": 1}, "TENANT", "c")
    assert headers == {"Tenant": "c", "b": 1}
    assert starlang.with_header(headers, "tenant", None) == {"b": 1}
    assert evaluate("[header('tenant'), header(payload)]", "B", headers) == ["c", 1]


def test_the_caller_says_how_properties_are_read():
    environment = {"property": lambda name: Const(f"own {name}"), "properties": lambda: Const({"a": 1})}
    assert evaluate("[property('a'), property(payload)]", "a", **environment) == ["own a", 1]


def test_python_functions_get_plain_values_and_are_checked_at_load():
    functions = {"kind": lambda value, suffix="": type(value).__name__ + suffix}
    assert evaluate("[kind(1 / 3), 1 kind '!', [1] map kind]", functions=functions) == ["float", "int!", ["int"]]
    with pytest.raises(FlowError, match="takes 1 to 2 arguments"):
        evaluate("kind()", functions=functions)

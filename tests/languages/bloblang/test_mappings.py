import copy

import pytest
from support.bloblang import evaluate, function_of, language, mapping_of
from support.plans import flow_of

from fanfold.base.diagnostics import FlowError
from fanfold.base.errors import ItemError
from fanfold.base.traits import pure
from fanfold.languages.bloblang import DELETED, MessageSlots, body_bytes
from fanfold.plan.nodes import Const
from fanfold.runtime.items import Item


@pytest.mark.parametrize(
    ("mapping", "expected"),
    [
        ("root.x = 1\nroot.y = root\nroot.x = 2", {"x": 2, "y": {"x": 1}}),
        ("root.x = 1\nlet old = root\nroot.x = 2\nroot.y = $old", {"x": 2, "y": {"x": 1}}),
        ("root.x = 1\nroot.y = root.x\nroot.x = 2\nroot.z = root.x", {"x": 2, "y": 1, "z": 2}),
        ("root = this\nif this.a == 1 { root.b.c = 3 }\nroot.a = deleted()", {"b": {"c": 3}}),
        ("root = if this.a == 1 { this.b } else { {} }\nroot.d = 1", {"c": 2, "d": 1}),
        ("meta a = 1\nlet all = @\nmeta a = 2\nroot = [$all, @]", [{"a": 1}, {"a": 2}]),
        ("let x = 1\nlet x = deleted()\nroot = $x | 2", 2),
        ("if this.a == 2 { let x = 1 }\nroot = $x | 2", 2),
        ('let x = 1\nif this.a == 1 { let x = "s" }\nroot = $x + $x', "ss"),
        ('root = [1]\nroot."-" = 2\nroot.0 = 3', [3, 2]),
        ('map f { root = if this > 0 { this + (this - 1).apply("f") } else { 0 } }\nroot = 100.apply("f")', 5050),
        ('if this.a == 1 { "bare" } else { "query" }', "bare"),
        ("root = this.b.(b -> [b.c, this.a])", [2, 1]),
        ("root = true || false && false", False),
        ("root = deleted()", DELETED),
    ],
)
def test_a_mapping_changes_nothing_that_it_reads(mapping, expected):
    body = {"a": 1, "b": {"c": 2}}
    metadata, before = {}, copy.deepcopy(body)
    assert evaluate(mapping, body, metadata) == expected
    assert (body, metadata) == (before, {})


def test_computed_floats_are_spelled_as_go_spells_them():
    body, _ = mapping_of("let n = this * 1\nroot = [$n * 2, $n / 1000000, $n / 10000000, $n * 10.pow(21)]")(2.5)
    assert body_bytes(body) == b"[5,0.0000025,2.5e-7,2.5e+21]"


@pytest.mark.parametrize(
    ("mapping", "message"),
    [
        ("root = this.a.lenght()", "did you mean `length`"),
        ("root = this.a[0:1:2:3]", "expected `]`"),
        ("root = 'a'", "double quotes"),
        ("root.a=1", "a space on each side"),
        ("root = this\n  .a", "end it with the dot"),
        ('root = "a" + 1', "cannot add string and number"),
        ('root = this.slice("a")', "`low` of `slice` needs a number"),
        ('root = this.re_match("(?=a)")', "not a valid RE2"),
        ('root = this.hash("md4")', "must be one of"),
        ('root = now().ts_format(tz: "Mars/Base")', "unknown time zone"),
        ("root = this.map_each(x -> x.map_each(x -> 1))", "already in use"),
        ("root.a = nope()\nroot.b = nor_this()", "(?s)nope.*nor_this"),
        ("root = " + "(" * 100 + "1" + ")" * 100, "nested more than"),
        ('import "missing.blobl"', "cannot read"),
    ],
)
def test_errors(mapping, message):
    with pytest.raises(FlowError, match=message):
        language().mapping(mapping)


def test_imports_are_relative_to_the_importing_file(tmp_path):
    (tmp_path / "lib").mkdir()
    (tmp_path / "lib/greeting.txt").write_text("hello")
    (tmp_path / "lib/maps.blobl").write_text('map greet { root = file_rel("greeting.txt").string() + this }')
    (tmp_path / "lib/main.blobl").write_text('import "maps.blobl"\nroot = "!".apply("greet")')
    (tmp_path / "loop.blobl").write_text('import "loop.blobl"')
    assert evaluate('from "lib/main.blobl"', folder=str(tmp_path)) == "hello!"
    with pytest.raises(FlowError, match="imports itself"):
        evaluate('import "loop.blobl"', folder=str(tmp_path))


def test_a_mutation_sees_its_own_writes_until_root_is_replaced():
    text = 'root.a = 2\nroot.seen = this.a\nroot.copy = this\nroot = root.without("x")\nroot.a = 3\nroot.last = this.a'
    flow = flow_of(*language().mutation(text).steps)
    assert flow.run({"a": 1}).value == {"a": 3, "seen": 2, "copy": {"a": 2, "seen": 2}, "last": 2}


def test_a_result_map_writes_the_original_from_the_result():
    result = MessageSlots(Const(b'{"n": 5}'), Const({"k": "new"}), Const(None))
    flow = flow_of(*language().result_map('root.got = [this.n, meta("k"), @k, root.a]', result).steps)
    assert flow.run(b'{"a": 1}', metadata={"k": "old"}).value == {"a": 1, "got": [5, "new", "old", 1]}


def test_from_reads_other_messages_but_this_stays():
    query = language().query('[json("n").from(-1), this.n.from(1), json("n").from_all(), meta("k").from(9)]')
    batch = [Item(b'{"n": %d}' % n, {}, None, None) for n in (1, 2)]
    assert query.uses.batch
    assert function_of(query.value)(batch[0].body, batch=batch) == [2, 1, [1, 2], None]


def test_uses():
    uses = language().mapping("root.a.b = this.x.y.length() + z\nmeta k = errored()").uses
    assert uses.reads == {("body", "x", "y"), ("body", "z")}
    assert uses.writes == {("body", "a", "b"), ("metadata", "k")}
    assert uses.errors and not uses.batch


def test_interpolation():
    field = language().interpolation('$1 ${{! x }} ${! {"a": "}"}.a }/${! content().raw_url() }')
    assert function_of(field.value)(b"b") == "$1 ${! x } }/b"
    assert [part if isinstance(part, str) else part.encoded for part in field.parts] == [
        "$1 ${! x } ",
        False,
        "/",
        True,
    ]
    assert function_of(language().interpolation("<${! content() }").data)(b"\xff") == b"<\xff"


def test_a_check_needs_a_bool():
    with pytest.raises(ItemError, match="a check needs a bool, found number"):
        function_of(language().check("this").value)(1)


@pytest.mark.parametrize(
    ("mapping", "expected"),
    [
        pytest.param("root = " + " + ".join(["this"] * 1500), 1500, id="sum"),
        pytest.param("root = " + " && ".join(["this"] * 500), True, id="and"),
        pytest.param("root = " + "this.x | " * 500 + "7", 7, id="coalesce"),
        pytest.param("root = this.x" + ".or(null)" * 500 + ".or(7)", 7, id="or"),
        pytest.param('root = throw("x")' + ".abs()" * 500 + ".catch(7)", 7, id="methods"),
        pytest.param("root = match this {" + "".join(f"{500 - n} => {n}," for n in range(500)) + "}", 499, id="match"),
        pytest.param(
            "".join(f"if this == {300 - n} {{ root = {n} }} else " for n in range(400)) + "{ root = 0 }", 299, id="if"
        ),
        pytest.param("".join("root.n = (root.n | 0) + this\n" for _ in range(500)), {"n": 500}, id="statements"),
    ],
)
def test_long_mappings(mapping, expected):
    assert evaluate(mapping, 1) == expected


@pytest.mark.parametrize(
    ("mapping", "expected"),
    [
        ("root.a.x = 1\nroot.b = root.a\nroot.a.x = 2", {"a": {"x": 2}, "b": {"x": 1}}),
        ("root.a.x = 1\nroot.b = root.a.x\nroot.a.x = 2\nroot.c = root.a.x", {"a": {"x": 2}, "b": 1, "c": 2}),
        ("root.a.x = 1\nroot.a = this.b\nroot.a.x = 2", {"a": {"c": 2, "x": 2}}),
        ("root.a.x = 1\nif this.a == 1 { root.a = this.b }\nroot.a.y = 2", {"a": {"c": 2, "y": 2}}),
        ("root.a.x = 1\nroot.a = deleted()\nroot.a.y = 2", {"a": {"y": 2}}),
        ("root = this\nroot.missing = deleted()\nroot.a = 2", {"a": 2, "b": {"c": 2}}),
        ('root = this.without("b.c")\nroot.b.d = 1', {"a": 1, "b": {"d": 1}}),
        ('let v = this.without("a")\nroot = $v\nroot.b = 1\nroot.v = $v', {"b": 1, "v": {"b": {"c": 2}}}),
        ('root = [1, 2].map_each(n -> this.without(if n == 1 { "a" } else { "b" }))', [{"b": {"c": 2}}, {"a": 1}]),
        (
            "root = [1, 2].fold([], s -> s.tally.append(s))",
            [{"tally": [], "value": 1}, {"tally": [{"tally": [], "value": 1}], "value": 2}],
        ),
    ],
)
def test_only_an_object_that_nothing_else_has_seen_is_written_in_place(mapping, expected):
    body = {"a": 1, "b": {"c": 2}}
    assert evaluate(mapping, body) == expected
    assert body == {"a": 1, "b": {"c": 2}}


def test_a_loop_that_does_not_depend_on_the_element_runs_once():
    seen = []

    @pure
    def note(value):
        seen.append(value)
        return value

    shares = "root = this.map_each(n -> n / this.map_each(m -> note(m)).sum())"
    assert evaluate(shares, [1, 3], functions={"note": note}) == [0.25, 0.75]
    assert seen == [1, 3]
    assert evaluate("root = this.map_each(n -> this.filter(m -> m < n).length())", [5, 1, 3]) == [2, 0, 1]

import pytest
from support.tracecat_expressions import evaluate

from fanfold.base.diagnostics import FlowError
from fanfold.base.errors import ItemError
from fanfold.languages.tracecat.paths import compile_path, jsonpath

DOCUMENT = {
    "where": {"trueish": 1},
    "number": 2.5,
    "zero": 0,
    "text": "oak",
    "lines": [
        {"sku": "bolt", "qty": 2, "bin": {"row": 1}},
        {"sku": "nut", "qty": "10", "note": None},
        {"sku": "washer", "qty": 2.5, "note": "thin"},
    ],
}


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        (".where.trueish", 1),
        (".where[0]", None),
        (".number[0]", None),
        (".lines[-9]", None),
        (".lines[-1].sku", "washer"),
        (".lines.sku", None),
        (".text[-1]", "k"),
        (".number[*]", [2.5]),
        (".zero[*]", []),
        (".where[*]", [{"trueish": 1}]),
        (".text[0:1]", "oak"),
        (".lines[5:]", None),
        (".lines[::-1].sku", ["washer", "nut", "bolt"]),
        (".lines[0]['qty', 'absent', 'sku']", [2, "bolt"]),
        (".lines.`len`", 3),
        (".lines[*].sku.`len`", [4, 3, 6]),
        (".number.`len`", None),
        ("..note", [None, "thin"]),
        (".lines[?qty > 7].sku", ["nut"]),
        (".lines[?(@.qty == 2)].sku", ["bolt"]),
        (".lines[?(@.qty = 10)].sku", ["nut"]),
        (".lines[?(@.qty > 2 && @.qty < 3)].sku", ["washer"]),
        (".lines[?(@.qty > -1) & (@.note)].sku", ["nut", "washer"]),
        (".lines[?(@.note > 'a')].sku", ["washer"]),
        (".lines[?(@.note != 'thin')].sku", ["nut"]),
        (".lines[?(@.bin.row == 1)].sku", ["bolt"]),
        (r".lines[?(@.sku =~ '\w{3}t|she')].sku", ["bolt", "washer"]),
        (".lines[?(@.qty =~ '.')].sku", ["nut"]),
        (".text[?(@)]", []),
    ],
)
def test_a_path_means_the_same_in_an_expression_and_alone(path, expected):
    assert evaluate(f"TRIGGER{path}", DOCUMENT) == expected
    assert jsonpath(f"${path}", DOCUMENT) == expected


@pytest.mark.parametrize(("path", "expected"), [("$", {"a-b": [1]}), ("a-b[0]", 1), ("['a-b']", [1]), ("..a-b", [1])])
def test_a_path_alone_needs_no_root_and_may_have_hyphens(path, expected):
    assert jsonpath(path, {"a-b": [1]}) == expected


def test_matches_tell_null_from_missing():
    assert [compile_path("a.b").matches(given) for given in ({"a": {"b": None}}, {"a": {}})] == [[None], []]


def test_descent_takes_any_depth():
    document = {"id": 0}
    for _ in range(5000):
        document = {"inner": [document]}
    assert jsonpath("$..id", document) == 0


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("", "expected a key"),
        ("a b", "the end of the path"),
        ("a[/b]", "sorting"),
        ("a.`keys`", "backtick functions"),
        ("a[::0]", "cannot be 0"),
        ("a[?(@.b =~ '(')]", "not a valid regular expression"),
        ("a[?(@.b | @.c)]", "has no `or`"),
        ("a[?(@.b == c)]", "a quoted string"),
    ],
)
def test_a_bad_path(path, message):
    with pytest.raises(FlowError, match=message):
        compile_path(path)
    with pytest.raises(ItemError, match="is not a valid path"):
        jsonpath(path, {})

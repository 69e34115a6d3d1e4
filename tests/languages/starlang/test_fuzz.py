"""Whatever the text, the outcome is a plain result, a diagnostic with a place, or an item's error."""

import json
import random

import pytest
from support.starlang import compiled, evaluate

from fanfold.base.diagnostics import FlowError
from fanfold.base.errors import ItemError
from fanfold.languages import starlang

BODY = {"a": [{"a": 1.5}, {"a": "2"}, None], "n": 3, "s": "a,b", "o": {"a": {}}}
ATOMS = [
    *["null", "true", "0", "2", "-1", "0.1", "(1 / 3)", "1e30", "''", "'a'", "'2'", "/a|/", "[]", "[1, 2]", "{}"],
    *["payload", "payload.a", "payload.n", "payload.s", "payload.o", "$", "$$", "x", "upper", "'csv'", "'json'"],
]
OPERATORS = ["+", "-", "*", "/", "++", "--", "==", "!=", "~=", "<", ">=", "and", "or", "default", "map", "filter"]
SHAPES = [
    *[f"(@ {operator} @)" for operator in OPERATORS],
    *[
        "-@",
        "(not @)",
        "(@).a",
        "(@)..a",
        "(@).*a",
        "(@).a?",
        "(@)[@]!",
        "(@)[@]",
        "(@)[@ to @]",
        "(@)[?(@)]",
        "(@)(@)",
    ],
    *["[@, (@) if @]", "{a: @, (@): @}", "{(@), (b: @) if @}", "(@ ++ {a: @})", '"a$(@)"', "(if (@) @ else @)"],
    *["(@ as Number)", "(@ as String {format: '0.0'})", "(@ is Array)", "((x) -> @)", "((x, y = @) -> @)"],
    *["do { var x = @ --- @ }", "do { fun f(x) = @ --- f(@) }", "(@ replace @ with @)", "stream(@)"],
    *["(@ match { case 2 -> @ case x matches /a/ -> @ case x if @ -> @ })", "(@ update { case .a[@]! -> @ })"],
]
CALLS = [
    f"{declared.name}({', '.join('@' * (declared.target.__code__.co_argcount - ('macro' in declared.options)))})"
    for declared in starlang.catalogs()[0]
]
HEADERS = ["", "", "", "output csv\n", "output ndjson\n", "input p json\n", "output json skipNullOn='arrays'\n"]
NOISE = [*"()[]{}\"'$\\/.,:-=!?%\n\0é", "---", "->", " if ", " case ", "var ", "/*", "\\u", "\ud800"]


def expression(rng, depth):
    if not depth or rng.random() < 0.2:
        return rng.choice(ATOMS)
    first, *rest = rng.choice(SHAPES if rng.random() < 0.6 else CALLS).split("@")
    return first + "".join(expression(rng, depth - 1) + part for part in rest)


def script(rng):
    text = f"{rng.choice(HEADERS)}var x = 1 --- [1] map {expression(rng, rng.randint(1, 3))}"
    while rng.random() < 0.25:
        at = rng.randrange(len(text))
        text = text[:at] + rng.choice(NOISE) + text[at + rng.randint(0, 2) :]
    return text


def outcome(text):
    try:
        run = compiled(text)
    except FlowError as error:
        assert all(found.span for found in error.diagnostics)
        return "refused" if str(error) else None
    try:
        json.dumps(starlang.collected(run(BODY, {})))
    except ItemError:
        return "failed"
    return "result"


@pytest.mark.parametrize("seed", range(4))
def test_random_scripts(seed):
    rng, seen = random.Random(seed), set()
    for text in [script(rng) for _ in range(500)]:
        try:
            seen.add(outcome(text))
        except Exception as error:
            error.add_note(ascii(text))
            raise
    assert seen == {"refused", "failed", "result"}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("payload" + " + payload" * 999, 1000),
        ("sizeOf(payload" + " ++ 'a'" * 500 + ")", 501),
        ("payload > 1" + " or payload > 1" * 300, False),
        ("null" + " default payload[null]" * 100 + " default 1", 1),
        ("[payload]" + " map $ + 1" * 100, [101]),
        ("".join(f"if (payload == {n}) {n} else " for n in range(200, 0, -1)) + "0", 1),
        ("payload match {" + "".join(f" case {n} -> {n}" for n in range(200, 0, -1)) + "}", 1),
        ("sizeOf(flatten(" + "[payload] map (" * 20 + "$" + ")" * 20 + "))", 1),
    ],
    ids=lambda value: str(value)[:24],
)
def test_long_chains_run(text, expected):
    assert evaluate(text, 1) == expected


@pytest.mark.parametrize("size", [30, 47, 110, 3000])
@pytest.mark.parametrize(
    ("before", "after"),
    [("(", ")"), ("[", "]"), ("{a: ", "}"), ("-", " "), ("not ", ""), ("", ".a"), ("", "()"), ('"$(', ')"'),
     ("() -> ", ""), ("[1] map (", ")"), ("(1 + ", ") default 1"), ("if (true) ", " else 1"), ("[1] some (", ")")],
)  # fmt: skip
def test_deep_nesting_runs_or_is_refused(before, after, size):
    assert outcome(before * size + "payload" + after * size) in ("refused", "failed", "result")

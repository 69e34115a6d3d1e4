"""Whatever is written, the outcome is a JSON value, an error with its place, or a failed item."""

import json
from random import Random

import pytest
from support.tracecat_expressions import evaluate, run, templates

from fanfold.base.diagnostics import FlowError
from fanfold.base.errors import ItemError
from fanfold.languages.tracecat import catalogs
from fanfold.languages.tracecat.library.calling import built_in

TRIGGER = {"n": 7, "s": "a b", "list": [1, "2", None, {"k": [2.5]}], "at": "2031-03-09T14:05:30Z"}
NAMES = sorted(entry.name for entry in catalogs()[0])
ATOMS = [
    *("0", "3", "1.5", "'a'", "''", "'{}'", "None", "True", "[]", "{}", "[{'a': 1}]", "FN.days(1)", "TRIGGER"),
    *("TRIGGER.n", "TRIGGER.s", "TRIGGER.at", "TRIGGER.list", "TRIGGER.list[-1].k", "TRIGGER..k[*]", "var.x"),
    "TRIGGER.list[?(@ > 1 & @ != 'a')]",
]
OPERATORS = ["||", "&&", "==", "!=", "<", ">=", "in", "not in", "is", "is not", "+", "-", "*", "/", "%"]
NOISE = [*"()[]{}'\"\\.,:?@*`$-\n\0é²", "${{", "}}", "->", " if ", " else ", "not ", "FN.", "for var.x in ", ""]


def expression(random, depth):
    def inner():
        return expression(random, depth - 1)

    def call():
        function = built_in(random.choice(NAMES))
        arguments = [inner() for _ in range(random.randint(function.arity.required, len(function.arity.parameters)))]
        return f"FN.{function.name}{random.choice(['', '', '.map'])}({', '.join(arguments)})"

    forms = [
        call,
        call,
        lambda: f"{inner()} {random.choice(OPERATORS)} {inner()}",
        lambda: f"({inner()} if {inner()} else {inner()})",
        lambda: f"{random.choice(['-', '+', 'int', 'float', 'str', 'bool', ''])}({inner()})",
        lambda: f"(not {inner()})",
        lambda: f"({inner()})[{inner()}]",
        lambda: f"[{inner()}, {{'k': {inner()}}}]",
    ]
    return random.choice(forms)() if depth and random.random() < 0.8 else random.choice(ATOMS)


def damaged(random, text):
    at = random.randrange(len(text))
    return text[:at] + random.choice(NOISE) + text[at + random.randrange(3) :]


def outcome(written):
    try:
        value = run(templates().value(written), TRIGGER)
    except FlowError as error:
        assert all(found.span and str(found) for found in error.diagnostics), written
        return "refused"
    except ItemError as error:
        assert error.span, written
        return "failed"
    assert repr(json.loads(json.dumps(value))) == repr(value), written
    return "value"


@pytest.mark.parametrize("seed", range(4))
def test_valid_expressions_compile(seed):
    random = Random(seed)
    assert {outcome(f"${{{{ {expression(random, 3)} }}}}") for _ in range(400)} == {"value", "failed"}


@pytest.mark.parametrize("seed", range(4))
def test_damaged_expressions_get_a_diagnostic(seed):
    random = Random(seed)
    written = [damaged(random, f"${{{{ {expression(random, 2)} }}}}") for _ in range(500)]
    assert set(map(outcome, written)) == {"value", "failed", "refused"}


@pytest.mark.parametrize(
    ("start", "link", "expected"),
    [
        ("0", " + TRIGGER.n", 7000),
        ("None", " || TRIGGER.absent", None),
        ("1", " && TRIGGER.n", 7),
        ("True", " == True", True),
        ("TRIGGER", ".a[0]", None),
        ("(TRIGGER.s)", "[0]", "a"),
    ],
)
def test_long_chains_run(start, link, expected):
    assert evaluate(start + link * 1000, TRIGGER) == expected


@pytest.mark.parametrize("depth", [5, 20, 45, 1000])
@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("-", ""),
        ("not ", ""),
        ("[", "]"),
        ("1 if TRIGGER.absent else ", ""),
        ("FN.not(", ")"),
        ("TRIGGER.n && (", ")"),
        ("(", " * TRIGGER.n + 1 < 2 == True && TRIGGER.n || 1)"),
    ],
)
def test_deep_nesting_runs_or_is_refused(before, after, depth):
    found = outcome(f"${{{{ {before * depth}TRIGGER.n{after * depth} }}}}")
    assert found == "value" or (depth > 5 and found == "refused")

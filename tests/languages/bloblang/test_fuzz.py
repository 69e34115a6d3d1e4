"""Any text gives a result, an error of the flow or a failed item, and the compiler's shortcuts change no result."""

import copy
from random import Random

import pytest
import re2
from support.bloblang import mapping_of

from fanfold.base.diagnostics import FlowError
from fanfold.base.errors import ItemError
from fanfold.compiler import calls
from fanfold.functions.regexes import Regex
from fanfold.languages.bloblang import DELETED, body_bytes, catalogs
from fanfold.languages.bloblang.parameters import signature_of

BODY = {"i": 7, "f": -2.5, "s": "a,é", "t": True, "l": [1, 2.0, 3], "o": {"k": ["x"]}, "e": "", "z": 0}
ATOMS = [
    *(f"this.{key}" for key in BODY),
    *("this", "root", "root.a", "$v", "@", "@k", "null", "true", "0", "2", "1.5", '"a"', '"hex"', '"%d"', "[]", "{}"),
    *("deleted()", "nothing()", "content()", '"2024-03-05T07:08:09Z"', "0.timestamp()"),
]
OPERATORS = ["+", "-", "*", "/", "%", "|", "==", "!=", "<", ">=", "&&", "||"]
METHODS = list(catalogs()[1])


def query(random, depth):
    def inner():
        return query(random, depth - 1)

    def method():
        declaration = random.choice(METHODS)
        count = random.randrange(len(signature_of(declaration.target).parameters))
        return f"({inner()}).{declaration.name}({', '.join(inner() for _ in range(count))})"

    forms = [
        *[method] * 5,
        *[lambda: f"{inner()} {random.choice(OPERATORS)} {inner()}"] * 3,
        lambda: f"[{inner()}, {inner()}]",
        lambda: f'{{"k": {inner()}, "j": {inner()}}}',
        lambda: f"if {inner()} == {inner()} {{ {inner()} }}",
        lambda: f"match ({inner()}) {{ {inner()} => {inner()}, _ => {inner()} }}",
        lambda: f"this.l.map_each(x{depth} -> [x{depth}, {inner()}])",
        lambda: f"({inner()}).catch({inner()})",
    ]
    return random.choice(forms)() if depth and random.random() < 0.7 else random.choice(ATOMS)


def mapping(random):
    targets = ["root", "root.a", "root.a.b", "root.l.0", "let v", "meta k", "meta"]
    lines = [f"{random.choice(targets)} = {query(random, 2)}" for _ in range(random.randint(1, 3))]
    return "\n".join(
        f"if this.i > {random.choice('09')} {{ {line} }}" if random.random() < 0.2 else line for line in lines
    )


def outcome(text):
    body, metadata = copy.deepcopy(BODY), {"k": "v"}
    try:
        new_body, new_metadata = mapping_of(text)(body, metadata)
    except (FlowError, ItemError, ValueError) as error:
        assert str(error)
        return type(error)
    finally:
        assert (body, metadata) == (BODY, {"k": "v"})
    return new_body if new_body is DELETED else body_bytes(new_body), body_bytes(new_metadata)


@pytest.mark.parametrize("seed", range(4))
def test_inline_forms_agree_with_their_functions(seed, monkeypatch):
    random = Random(seed)
    texts = [mapping(random) for _ in range(250)]
    quick = [outcome(text) for text in texts]
    monkeypatch.setattr(calls, "_tests", lambda *_, **__: None)
    assert dict(zip(texts, quick, strict=True)) == {text: outcome(text) for text in texts}
    assert sum(isinstance(result, tuple) for result in quick) > 25


def random_writes(random):
    def path():
        return ".".join(["root", *random.choices(["o", "k", "l", "0"], [4, 4, 1, 1], k=random.randrange(4))])

    def write():
        value = random.choice(["1", "this.o", "this.l", '{"k": this.o}', 'this.without("o.k")', "deleted()", path()])
        line = f"{path()} = {value}"
        return f"if this.i > {random.choice('09')} {{ {line} }}" if random.random() < 0.3 else line

    return [write() for _ in range(6)]


def test_writes_in_place_give_what_copies_would():
    random, succeeded = Random(0), 0
    for lines in (random_writes(random) for _ in range(300)):
        result = outcome("\n".join(lines))
        assert result == outcome("\nlet seen = root\n".join(lines)), lines  # What has been seen is copied.
        succeeded += isinstance(result, tuple)
    assert succeeded > 50


@pytest.mark.parametrize(
    "verb", ["s", "v", "d", "5d", "-5d", "05d", ".3d", "+d", "f", ".2f", "08.1f", "-8.f", "5s", "q"]
)
def test_a_constant_template_formats_as_any_other(verb):
    values = ["é", 0, -12, 2**70, 0.0, -0.0, 2.5, -0.004, 1e22, True, None, [1, "a"]]
    constant = mapping_of(f'root = this.map_each(v -> "<%{verb}%%>".format(v))')
    variable = mapping_of("root = this.map_each(v -> @template.format(v))")
    assert constant(values)[0] == variable(values, {"template": f"<%{verb}%%>"})[0]


def test_damaged_text_gets_a_diagnostic():
    random, outcomes = Random(0), []
    for _ in range(1000):
        text = mapping(random)
        at = random.randrange(len(text))
        outcomes.append(
            outcome(text[:at] + random.choice(["", *'"\\{}().,\n#$@=>é']) + text[at + random.randrange(4) :])
        )
    assert outcomes.count(FlowError) > 300


def test_both_regex_engines_agree():
    random = Random(0)
    pieces = [*"ab.^$|()*+?-", "(?:", "[ab]", "[^a\\s]", "\\s", "\\b", "\\d", "\\w", "{2}", "{1,2}", "(a)", "\\z", "é"]
    compared = 0
    for _ in range(3000):
        pattern = random.choice(["", "", "(?i)"]) + "".join(random.choices(pieces, k=random.randint(1, 6)))
        try:
            quick, linear = Regex(pattern), Regex(pattern)
        except ItemError:
            continue
        linear._longest_quick = -1
        assert re2.compile(pattern).groups >= 0
        for text in ("".join(random.choices("aaAbB1 \né\v", k=length)) for length in (0, 3, 8)):
            assert quick.replace(text, "<$0|$1>") == linear.replace(text, "<$0|$1>"), (pattern, text)
            compared += 1
    assert compared > 3000


@pytest.mark.parametrize("pattern", ["(a+)+$", "(a|aa)*b", "a*a*a*a*b", "a?" * 30 + "a" * 30 + "b"])
def test_a_pattern_cannot_run_away(pattern):
    assert Regex(pattern).search("a" * 100_000 + "!") is None

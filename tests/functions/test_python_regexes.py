"""A pattern in Python's syntax means the same on either engine, and no text makes it run away."""

import re
from random import Random

import pytest

import fanfold
from fanfold.base.errors import ItemError
from fanfold.functions import python_regexes
from fanfold.functions.python_regexes import PythonRegex

PIECES = r"""
    a b . \w \W \s \S \d \b \B ^ $ \Z ( ) ( ) (?: (?= (?<!a) | * + ? *? {2} {1,2} {e} \1 \. \\
    [ab] [^a] [\w-] [^\W\d] [\W_] [\s\S] [^\S\n] [[:a:]] []a] [\]^] [\W^]
""".split()  # noqa: SIM905
CHARACTERS = "aab1 _.:]^{e}\\\né²\x1c\N{COMBINING ACUTE ACCENT}"
RUNAWAY = "^(a|aa)+$"


def test_the_timed_engine_agrees_with_re():
    random, compared = Random(0), 0
    for _ in range(4000):
        pattern = random.choice(["", "", "(?i)", "(?s)"]) + "".join(random.choices(PIECES, k=random.randint(1, 5)))
        try:
            regex = PythonRegex(pattern)
        except ItemError:
            continue
        for text in ("".join(random.choices(CHARACTERS, k=length)) for length in (1, 4, 12)):
            found = [
                ([match.regs for match in engine.finditer(text)], bool(engine.fullmatch(text)), engine.sub("-", text))
                for engine in (regex.quick, regex._timed)
            ]
            assert found[0] == found[1], (pattern, text)
            compared += 1
    assert compared > 3000


@pytest.mark.parametrize(
    "pattern",
    [
        r'^(\S+) "([A-Z]+) (\S+)" (\d{3})$',
        r"\b(?:\d{1,3}\.){3}\d{1,3}\b",
        r"(?i)bot|spider",
        r"[\w.]+@\w+\.com",
        ".*/x/",
    ],
)
def test_an_ordinary_pattern_needs_no_timer(pattern):
    assert type(PythonRegex(pattern).engine("x" * 200)) is re.Pattern


@pytest.mark.parametrize(
    "pattern", [r"(a+)+$", r"(a|aa){50}", r"a*a*a*a*", r"(\w)\1*\1*b", r"^\w+[^\x00-~]+\w+[é-ü]+\w+x"]
)
def test_a_pattern_that_could_run_away_is_timed(pattern):
    assert type(PythonRegex(pattern).engine("a" * 500)) is not re.Pattern


@pytest.mark.parametrize(
    "flow",
    [
        *(
            f"steps: [transform: {{starlang: 'payload[0] {use}'}}]".replace("RE", RUNAWAY)
            for use in ("matches /RE/", "scan /RE/", "contains /RE/", "splitBy /RE/", 'replace /RE/ with ""')
        ),
        *(
            f'- {{ref: a, action: core.transform.reshape, args: {{value: "${{{{ {use} }}}}"}}}}'.replace("RE", RUNAWAY)
            for use in (
                "FN.regex_match('RE', TRIGGER[0])",
                "FN.regex_extract('RE', TRIGGER[0])",
                "TRIGGER[?(@ =~ 'RE')]",
            )
        ),
    ],
)
def test_a_runaway_fails_its_item(flow, monkeypatch):
    monkeypatch.setattr(python_regexes, "_SECONDS", 0.01)
    with pytest.raises(fanfold.RunError, match="took over"):
        fanfold.loads(flow).run(["a" * 80 + "!"])

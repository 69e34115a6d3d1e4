from typing import Annotated, Literal

import pytest

import fanfold
from fanfold.base.diagnostics import FlowError
from fanfold.base.durations import parse_seconds
from fanfold.base.located_yaml import read_yaml
from fanfold.base.secrets import keep_secret, mask
from fanfold.base.settings import Parsed, Range, Settings, read
from fanfold.base.spans import SourceText, source_of


class Inner(Settings, kw_only=True):
    wait: Annotated[float, Parsed(parse_seconds)] = 1.0


class Outer(Settings, kw_only=True):
    name: str
    size: Annotated[int, Range(1)] = 1
    mode: Literal["fast", "slow"] = "fast"
    inner: list[Inner] | None = None


def settings_of(text):
    source = SourceText("f.yaml", text)
    return read(Outer, read_yaml(source), source.span())


def test_settings_are_converted_and_text_stays_as_written():
    settings = settings_of("name: 007\ninner: [{wait: 1m30s}, {}]")
    assert (settings.name, [inner.wait for inner in settings.inner]) == ("007", [90, 1])


def test_every_error_is_reported_with_its_place():
    with pytest.raises(FlowError) as raised:
        settings_of("nmae: a\nsize: 0\nmode: fsat\ninner: [{wait: soon}]")
    assert [(str(found.span), found.hint) for found in raised.value.diagnostics] == [
        ("f.yaml:1:1", "did you mean `name`?"),
        ("f.yaml:2:7", None),
        ("f.yaml:3:7", "did you mean `fast`?"),
        ("f.yaml:4:16", None),
    ]


@pytest.mark.parametrize(
    ("text", "place"),
    [
        ("a: |\n  one\n    two X\n", "f.yaml:3:9"),
        ('a: "say \\"é\\" X"', "f.yaml:1:15"),
        ("é: 1\na: one\n  two X", "f.yaml:3:7"),
    ],
)
def test_a_place_inside_a_scalar_is_found_in_the_file(text, place):
    embedded = source_of(read_yaml(SourceText("f.yaml", text))["a"])
    at = embedded.text.index("X")
    assert str(embedded.span(at, at + 1)) == place


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "the file is empty"),
        ("pipline: {}", "did you mean `pipeline`"),
        ("steps: []\nsteps: []", "given twice"),
        ("steps:\n\t- log: a", "not tabs"),
        ('pipeline:\n  processors:\n    - mapping: root = {"a": 1}', "needs quotes"),
        ("steps: [lgo: a]", "did you mean `log`"),
        ("steps: [transform: {starlang: this.a}]", "the body is `payload`"),
        ("- {ref: a, action: core.transform.reshape, args: {value: 1}, depends_on: [b]}", "unknown action ref `b`"),
        ("steps: " + "[" * 500, "nested more than"),
        ("a: &a [*a]", "too large or too deep"),
    ],
)
def test_a_file_that_is_no_flow_says_why(text, cause):
    with pytest.raises(FlowError, match=cause):
        fanfold.loads(text)


def test_secrets_are_masked_in_every_spelling():
    keep_secret("hunter two/2")
    assert mask("hunter two/2 hunter%20two%2F2 db://me:pa55@host/x") == "*** *** db://me:***@host/x"

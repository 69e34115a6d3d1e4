"""A scalar keeps the value that its writer meant, or the writer is told."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.cli import fanfold

from fanfold.base.diagnostics import FlowError
from fanfold.base.located_yaml import plain, read_yaml, read_yaml_data
from fanfold.base.spans import SourceText


def read(text, yaml_1_1=True):
    warnings = {}
    return plain(read_yaml(SourceText("a", text), yaml_1_1=yaml_1_1, warnings=warnings)), list(warnings.values())


@pytest.mark.parametrize("yaml_1_1", [False, True])
@pytest.mark.parametrize("text", ["0755", "089", "-012", "01.02", "01e5", "1:30", "12:30:45.5", "2024-01-02"])
def test_codes_and_times_stay_text(text, yaml_1_1):
    assert read(text, yaml_1_1) == (text, [])


@pytest.mark.parametrize(("text", "value"), [("0", 0), ("-0.5", -0.5), ("2.0", 2), ("1_000", 1000), ("True", True)])
def test_plain_numbers_draw_no_warning(text, value):
    assert read(text) == (value, [])


@pytest.mark.parametrize(
    ("text", "shown", "yaml_1_1"),
    [
        ("NO", "false", True),
        ("3.10", "3.1", True),
        ("12e3", "12000.0", False),
        ("+4712", "4712", False),
        ("2024_01", "202401", False),
        ("0x1f", "31", False),
    ],
)
def test_what_may_be_text_draws_a_warning(text, shown, yaml_1_1):
    assert read(text, yaml_1_1)[1] == [f"`{text}` is read as {shown}; write {shown}, or put it in quotes if it is text"]


def test_data_keeps_its_octal_numbers():
    assert read_yaml_data("mode: 0644") == {"mode": 0o644}


SCALARS = st.text() | st.floats(allow_nan=False, allow_infinity=False) | st.booleans()


@given(st.dictionaries(st.text(max_size=20), st.lists(SCALARS)), st.booleans(), st.sampled_from([None, "\t"]))
def test_json_is_read_as_json(document, escaped, indent):
    assert read(json.dumps(document, ensure_ascii=escaped, indent=indent)) == (document, [])


def test_half_an_emoji_is_refused():
    with pytest.raises(FlowError, match="write the character itself"):
        read(r'{"a": "\ud83c"}')


def test_a_run_warns_of_constants_and_variables_but_not_of_typed_fields(tmp_path):
    flow = "title: 1.20\nactions: [{ref: a, action: core.transform.reshape, args: {value: [off, '${{ VARS.v }}']}}]"
    (tmp_path / "flow.yaml").write_text(flow + "\nreturns: ${{ ACTIONS.a.result }}")
    (tmp_path / "vars.yaml").write_text("v: [0151, 2.50]")
    done = fanfold("run", "flow.yaml", "--vars", "vars.yaml", cwd=tmp_path)
    assert json.loads(done.stdout) == [False, ["0151", 2.5]]
    assert "flow.yaml:2:67: `off` is read as false" in done.stderr and "vars.yaml:1:11: `2.50`" in done.stderr
    assert "1.20" not in done.stderr

"""Each line of `cases/` is a flow, an input and what to expect. The cases are model-written."""

import json
from pathlib import Path

import pytest
from support.conformance import calling, matches, read_cases
from support.service import Service

import fanfold

CASES = read_cases(Path(__file__).with_name("cases"))


@pytest.fixture(scope="module")
def mock():
    with Service() as running:
        yield running


def check_message(expected, message):
    assert (message.error is not None) == expected.get("failed", False), message
    if "text" in expected:
        assert message.text() == expected["text"]
    if "json" in expected:
        assert matches(expected["json"], json.loads(message.text())), message
    for key, value in expected.get("metadata", {}).items():
        assert matches(value, message.metadata.get(key)), message.metadata


def run(case):
    given = case["input"]
    with fanfold.loads(case["flow"]) as flow:
        return flow.run(given["text"] if "text" in given else given["json"], metadata=given.get("metadata"))


@pytest.mark.parametrize("case", CASES, ids=[case["id"] for case in CASES])
def test_case(case, mock):
    mock.calls.clear()
    case = calling(mock, case)
    expect = case["expect"]
    if expect.get("invalid") or expect.get("failed"):
        with pytest.raises(fanfold.FlowError if expect.get("invalid") else fanfold.RunError):
            run(case)
    elif "value" in expect:
        value = run(case).value
        assert matches(expect["value"], value), value
    else:
        for expected, message in zip(expect["messages"], run(case).messages, strict=True):
            check_message(expected, message)

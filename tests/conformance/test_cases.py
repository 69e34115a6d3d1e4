"""Each line of `cases/` is a flow, an input and what to expect. The cases are model-written."""

import json
from pathlib import Path

import pytest
from support.service import Service

import fanfold

CASES = [
    json.loads(line)
    for file in sorted(Path(__file__).with_name("cases").glob("*.jsonl"))
    for line in file.read_text(encoding="utf-8").split("\n")
    if line
]


@pytest.fixture(scope="module")
def mock():
    with Service() as running:
        yield running


def matches(expected, actual):
    """Key order is ignored and 2 equals 2.0, but a boolean never equals a number."""
    if isinstance(expected, dict):
        same_keys = isinstance(actual, dict) and expected.keys() == actual.keys()
        return same_keys and all(matches(value, actual[key]) for key, value in expected.items())
    if isinstance(expected, list):
        return isinstance(actual, list) and len(expected) == len(actual) and all(map(matches, expected, actual))
    return expected == "<any>" or (isinstance(expected, bool) == isinstance(actual, bool) and expected == actual)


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
    case = json.loads(json.dumps(case).replace("http://mock.test", mock.url))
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

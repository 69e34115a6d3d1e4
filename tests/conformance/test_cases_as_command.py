"""The same cases, through the code that `fanfold run` uses: with a journal and files, whole and streamed."""

from pathlib import Path

import pytest
from support.conformance import check_as_command, read_cases
from support.service import Service

LIBRARY_ONLY = {
    # With a journal, a group that fails is on record by itself, and its error reaches no exchange.
    *(f"helix-edges/aggregate-{name}" for name in ("exchange", "merge", "first", "latest", "map", "key")),
    "helix-edges/aggregate-error-at-end-of-run",
    # Streamed, a document that could not be split is no longer there for a `catch`, and the run stops.
    "pipeline/field/caught",
}
CASES = [case for case in read_cases(Path(__file__).with_name("cases")) if case["id"] not in LIBRARY_ONLY]


@pytest.fixture(scope="module")
def mock():
    with Service() as running:
        yield running


@pytest.mark.parametrize("case", CASES, ids=[case["id"] for case in CASES])
def test_case(case, mock, fanfold_home):
    check_as_command(case, fanfold_home.parent, mock)


def test_a_small_document_is_made_to_stream(mock, tmp_path):
    flow = "pipeline: {processors: [unarchive: {format: json_array}]}"
    assert check_as_command(
        {"flow": flow, "input": {"json": [1]}, "expect": {"messages": [{"json": 1}]}}, tmp_path, mock
    )

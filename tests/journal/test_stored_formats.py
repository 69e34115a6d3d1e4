"""`format-1/` holds runs as the first release stored them. Every later one must open them, so they never change."""

import shutil
from pathlib import Path

import pytest
from support.cli import fanfold, json_lines

import fanfold as library

STORED = Path(__file__).with_name("format-1")
MENDED = [[["é-1", 5, 2], ["é-1", 0, 0], ["é-1", 2**70, 12]]]


@pytest.fixture(autouse=True)
def stored_runs(fanfold_home):
    shutil.copytree(STORED / "open", fanfold_home / "open")


def test_the_runs_are_listed_with_their_counts():
    assert [(run.id, run.status, run.succeeded, run.failed, run.pending) for run in library.runs.history()] == [
        ("ea8de67c", "interrupted", 2, 0, 1),
        ("9375df18", "finished_with_failures", 1, 1, 0),
        ("6ed064a8", "finished_with_failures", 2, 1, 0),
        ("2f10629b", "finished_with_failures", 0, 3, 0),
    ]


@pytest.mark.parametrize(
    ("run", "flow", "fault", "cure"),
    [
        ("2f10629b", "pipeline.yaml", "12 % this", "(12 % this).catch(0)"),
        ("6ed064a8", "helix.yaml", "12 mod body()", "0"),
    ],
)
def test_failures_are_retried(run, flow, fault, cure, tmp_path):
    (failure,) = library.runs.failures(run)
    assert (failure.path, failure.item, failure.context["metadata"]) == ([0, 1], 0, {"order": "é-1"})
    (tmp_path / flow).write_text((STORED / flow).read_text().replace(fault, cure))
    done = fanfold("runs", "retry", run, "--flow", tmp_path / flow)
    assert (done.returncode, json_lines(done.stdout)) == (0, MENDED)


def test_an_interrupted_run_is_resumed_with_its_calls_and_keys(service, monkeypatch):
    service.respond = lambda _: (200, "new")
    monkeypatch.setenv("FANFOLD_VAR_SERVICE", service.url)
    done = fanfold("runs", "resume", "ea8de67c", "--flow", STORED / "tracecat.yaml")
    assert (done.returncode, json_lines(done.stdout)) == (0, [[10, 20, "new"]])
    (request,) = service.requests
    assert request.headers["Idempotency-Key"] == "f9c123f4-d6c1-4d81-82be-100000000002"


def test_a_killed_run_is_resumed_from_the_compressed_calls_beside_its_database(service, monkeypatch, fanfold_home):
    shutil.copytree(STORED / "killed", fanfold_home / "open", dirs_exist_ok=True)
    service.respond = lambda _: (200, "new")
    monkeypatch.setenv("FANFOLD_VAR_SERVICE", service.url)
    done = fanfold("runs", "resume", "f5085544", "--flow", STORED / "tracecat.yaml")
    assert (done.returncode, json_lines(done.stdout)) == (0, [[[1] * 1000, [2] * 1000, "new"]])
    (request,) = service.requests
    assert request.headers["Idempotency-Key"] == "6c66d431-0968-4308-82c6-100000000002"


def test_a_map_keeps_its_finished_items():
    assert [outcome.value for outcome in library.map(lambda _: "new", [4, 0], journal="twelfths")] == [3, "new"]

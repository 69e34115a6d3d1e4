"""`fanfold runs` keeps data and tells the truth when it is used carelessly."""

import resource
import subprocess
from pathlib import Path

import pytest
from support.cli import fanfold
from support.runs import Workspace

from fanfold.journal import folder
from fanfold.journal.database import run_lock

FLOW = "pipeline: {processors: [mapping: root = 12 / this]}"


@pytest.fixture
def space(tmp_path):
    space = Workspace(tmp_path)
    assert space.run(FLOW, [1, 0, 2]).returncode == 3
    return space


@pytest.mark.parametrize("name", ["output", "input", "flow"])
def test_a_retry_replaces_no_file(space, name):
    space.edit("/", "+")
    path = getattr(space, name)
    before = path.read_text()
    done = space.retry("-o", path)
    assert (done.returncode, "exists" in done.stderr, path.read_text()) == (2, True, before)
    assert (space.retry().returncode, space.results()) == (0, [12, 6, 12])


def test_prune_says_why_it_keeps_a_named_run(space):
    lock = run_lock(folder.find_run("last"))
    assert lock.acquire()
    assert "still running" in fanfold("runs", "prune", "last").stderr
    lock.release()
    assert fanfold("runs", "prune", "last").stderr == "deleted 1 run\n"


def test_a_journal_that_cannot_be_begun_is_not_left_behind(space):
    before = folder.run_paths()
    done = space.run(FLOW, [1], preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (8192, 8192)))
    assert (done.returncode, "journal" in done.stderr, folder.run_paths()) == (1, True, before)


def test_the_file_of_a_retry_may_be_taken_away(space):
    aside = space.folder / "aside.jsonl"
    assert space.run(FLOW, [1, 0, "a"]).returncode == 3
    space.edit("/", "+")
    assert (space.retry("-o", aside).returncode, aside.read_text()) == (3, "12\n")
    aside.unlink()
    space.edit("12 + ", "")
    assert (space.retry().returncode, space.output.read_text()) == (0, "12\na\n")


def test_prune_deletes_a_killed_run_that_cannot_be_resumed(space, started):
    kept = folder.run_paths()
    process = started("run", space.flow, "-i", "-", stdin=subprocess.PIPE)
    print(1, file=process.stdin, flush=True)
    assert process.stdout.readline() == "12\n"
    process.kill()
    process.wait()
    assert (fanfold("runs", "prune").stderr, folder.run_paths()) == ("deleted 1 run\n", kept)


def test_the_query_of_an_input_url_is_not_stored(space, service):
    assert fanfold("run", space.flow, "-i", f"{service.url}/status/200/x?signature=hush-hush").returncode == 3
    assert b"hush-hush" not in Path(folder.find_run("last")).read_bytes()

"""Each run in `format-*/runs` is taken to its end, and compared with an unbroken run of the same scenario."""

import json
from contextlib import suppress
from pathlib import Path

import pytest
from click.testing import CliRunner
from support.cli import json_lines
from support.stored_runs import SMALL_LIMITS, Site, service_for
from support.stored_scenarios import SCENARIOS

from fanfold import cli, runs
from fanfold.base import limits
from fanfold.base.errors import UsageError

STORED = sorted(Path(__file__).parent.glob("format-*/runs/*.json"))
COUNTS = ("succeeded", "failed", "dropped", "pending")


@pytest.fixture(autouse=True)
def small_limits(monkeypatch):
    for name, size in SMALL_LIMITS.items():
        monkeypatch.setattr(limits, name, size)


@pytest.fixture
def service(stored):
    with service_for(stored.stem) as running:
        yield running


@pytest.fixture
def visit(tmp_path, service, monkeypatch):
    def new_site(name):
        site = Site(tmp_path / name, service)
        monkeypatch.chdir(site.work)
        for variable, value in site.variables.items():
            monkeypatch.setenv(variable, value)
        return site

    return new_site


def each_run(wanted=lambda scenario: True):
    paths = [path for path in STORED if wanted(SCENARIOS[path.stem])]
    return pytest.mark.parametrize("stored", paths, ids=[f"{path.parts[-3]}/{path.stem}" for path in paths])


def command(*arguments):
    done = CliRunner().invoke(cli.main, arguments, catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return done.stdout


def run_unbroken(site, scenario, records):
    scenario.write(site, records, fixed=True)
    site.overlapping_calls = scenario.overlapping_calls
    if scenario.serves or scenario.script:
        assert site.run(scenario, records) == 0
    else:
        options = dict(zip(scenario.options[::2], scenario.options[1::2], strict=True))
        assert runs.start("flow.yaml", input=options.get("-i"), output=options.get("-o")).status == "succeeded"


def outcome(site, *, in_order=True):
    """The files, and the calls that the service has accepted."""
    files = {
        name: text.splitlines() if in_order else sorted(text.splitlines()) for name, text in site.results().items()
    }
    return files, {(path, body) for path, body, _ in site.accepted}


def counts():
    run = runs.show("last")
    return run.status, [getattr(run, name) for name in COUNTS]


@each_run()
def test_it_is_listed_and_shown_and_stays_as_it_was(stored, visit):
    site = visit("stored")
    site.restore(stored)
    before = {path: path.read_bytes() for path in site.home.glob("*/*.db")}
    shown = json.loads(command("runs", "show", "last", "--json"))
    assert shown["id"] in command("runs", "list") and shown["id"] in command("runs", "show", "last")
    assert shown["succeeded"] + shown["failed"] + shown["pending"] > 0
    failures = json_lines(command("runs", "failures", "last"))
    assert len(failures) <= shown["failed"] and (failures or shown["resumable"] or not shown["failed"])
    assert {path: path.read_bytes() for path in before} == before


@each_run(lambda scenario: not scenario.later)
def test_a_resume_and_a_retry_give_the_unbroken_result(stored, visit):
    scenario, site = SCENARIOS[stored.stem], visit("stored")
    site.restore(stored)
    scenario.write(site, None, fixed=True)
    finished, was = len(site.accepted), runs.show("last")
    assert was.resumable or was.failed
    if was.resumable and not scenario.serves:
        assert runs.resume("last", flow="flow.yaml" if scenario.fix[0] else None).reason is None
    if is_retried := runs.show("last").failed > 0:
        assert runs.retry("last", repeat_effects=True).status == "succeeded"
    found, (status, found_counts) = outcome(site, in_order=not is_retried), counts()
    assert [call for call in site.held if call[2] and call not in site.accepted] == [], "an open call lost its key"
    made_now = [call[:2] for call in site.accepted[finished:]]
    assert [call for call in site.accepted[:finished] if call[2] and call[:2] in made_now] == []

    unbroken = visit("unbroken")
    run_unbroken(unbroken, scenario, scenario.records)
    assert found == outcome(unbroken, in_order=not is_retried)
    expected = counts()[1]
    assert found_counts == expected
    assert status == "succeeded" or scenario.serves


@each_run(lambda scenario: scenario.later)
def test_a_later_run_builds_on_it(stored, visit):
    scenario, site = SCENARIOS[stored.stem], visit("stored")
    site.restore(stored)
    run_unbroken(site, scenario, scenario.later)
    found = outcome(site), len(site.accepted)

    unbroken = visit("unbroken")
    if not scenario.serves:  # A server that is stopped sends its open groups, so one server takes all the records.
        run_unbroken(unbroken, scenario, scenario.records)
    run_unbroken(unbroken, scenario, scenario.records + scenario.later if scenario.serves else scenario.later)
    assert found == (outcome(unbroken), len(unbroken.accepted))


@each_run(lambda scenario: scenario is SCENARIOS["helix-gather"])
def test_its_failures_are_not_retried_in_a_split_of_something_else(stored, visit):
    site = visit("stored")
    site.restore(stored)
    flow = site.work / "flow.yaml"
    flow.write_text(flow.read_text().replace("body().lines", "body().returns"))
    with pytest.raises(UsageError, match="splits something else now"):
        runs.retry("last")


@each_run(lambda scenario: scenario is SCENARIOS["killed-with-state"])
@pytest.mark.parametrize("name", ["in.jsonl", "flow.yaml", "out.jsonl"])
def test_it_is_not_resumed_once_a_file_has_changed(stored, visit, name):
    site = visit("stored")
    site.restore(stored)
    changed = (site.work / name).read_text() + "\n"
    (site.work / name).write_text(changed)
    with pytest.raises(UsageError, match=f"{name} has changed"):
        runs.resume("last")
    assert (site.work / name).read_text() == changed


@each_run(lambda scenario: scenario is SCENARIOS["secret-in-the-flow"])
def test_a_credential_that_is_added_above_does_not_take_the_place_of_its_own(stored, visit):
    site = visit("stored")
    site.restore(stored)
    flow = site.work / "flow.yaml"
    steps = json.loads(flow.read_text())["steps"]
    steps[:2] = {"set-header": {"name": "Cookie", "constant": "id=of-another-service"}}, steps[0]
    flow.write_text(json.dumps({"steps": steps}))
    with suppress(UsageError):
        runs.retry("last", repeat_effects=True)
    assert all("written-in-the-flow" in body for _, body, _ in site.accepted)


@each_run(lambda scenario: scenario is SCENARIOS["secret-in-a-variable"])
def test_nothing_is_left_in_clear_once_it_is_retried(stored, visit):
    site = visit("stored")
    site.restore(stored)
    site.is_broken = True
    assert runs.retry("last").counts.failed == 2
    assert not any(b"refuse" in path.read_bytes() for path in site.home.glob("*/*.db*"))

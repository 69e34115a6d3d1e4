"""A few seconds of the simulator, and the simulator's own rules."""

import pytest

from fanfold.connectors.files.positions import OutputPositions
from fanfold.journal import codec
from simulation.components import CATALOGS, usages_of, why_unsimulated
from simulation.scenario import HISTORIES_FOR_A_CASE, Stop, draw_case, draw_history
from simulation.search import try_case
from simulation.world import World, sandbox


def some_seeds(case, histories=6):
    return range(case * HISTORIES_FOR_A_CASE, case * HISTORIES_FOR_A_CASE + histories)


@pytest.mark.parametrize("case", range(4))
def test_simulated_histories_break_no_guarantee(case):
    _, finding = try_case(some_seeds(case))
    assert finding is None, finding.reproduction


def test_every_component_is_simulated_or_says_why_not():
    silent = [
        f"{dialect} {kind} {entry.name}"
        for dialect, catalogs in CATALOGS.items()
        for kind, catalog in catalogs.items()
        for entry in catalog
        if not usages_of(kind, entry) and not why_unsimulated(entry)
    ]
    assert not silent, "give each an example, `simulated` or `unsimulated`; see docs/simulation.md"


@pytest.mark.parametrize("case", range(4))
def test_a_seed_gives_the_same_history_every_time(case):
    def play():
        with sandbox():
            world = World(draw_case(case), draw_history(case, 20))
            world.run((Stop(20, "after"),))
            seen = world.observe()
        return seen.files, seen.calls, [process.ended for process in seen.processes]

    assert play() == play()


def test_a_resume_that_does_not_cut_its_output_back_is_found(monkeypatch):
    monkeypatch.setattr(OutputPositions, "recover", lambda *_, **__: None)
    findings = (try_case(some_seeds(case, HISTORIES_FOR_A_CASE))[1] for case in range(40))
    finding = next(filter(None, findings))
    assert f"--seed {finding.seed} " in finding.reproduction
    assert "Stop(event=" in finding.reproduction


@pytest.mark.parametrize(
    "fault",
    [("fanfold.journal.encryption.dump", codec.encode), ("fanfold.base.secrets.mask_for_good", str)],
    ids=["stored", "shown"],
)
def test_a_secret_that_leaks_is_found(fault, monkeypatch):
    monkeypatch.setattr(*fault)
    findings = (try_case(some_seeds(case, 2), shrinks=False)[1] for case in range(40))
    assert "secret" in next(filter(None, findings)).rule

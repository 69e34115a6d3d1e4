"""Plays one history of one case, and judges it."""

from __future__ import annotations

import traceback
from functools import cached_property

from fanfold.base.errors import Abort
from simulation.checks import Violation, check_invariants, check_resumed, check_retried, require
from simulation.machine import Stuck, machine
from simulation.scenario import Case, History
from simulation.world import Observed, World


class Trial:
    """The histories of a case share its unbroken runs."""

    def __init__(self, case: Case) -> None:
        self.case = case

    @cached_property
    def unbroken(self) -> Observed:
        return self._run_through(fixed=False)

    @cached_property
    def faultless(self) -> Observed:
        return self._run_through(fixed=True)

    @cached_property
    def events(self) -> int:
        """Those of the unbroken run. If that goes wrong, so will any history, which then says how."""
        try:
            return self.unbroken.events
        except (Exception, Abort, Stuck):
            return 1

    def _run_through(self, *, fixed: bool) -> Observed:
        world = World(self.case, History(checkpoint_seconds=-1))
        if fixed:
            world.fix()
        world.run(())
        check_invariants(self.case, seen := world.observe())
        return seen

    def violation(self, history: History) -> Violation | None:
        try:
            self._play(history)
        except Violation as violation:
            return violation
        except (Exception, Abort, Stuck) as error:
            return Violation(f"{type(error).__name__} was raised", "".join(traceback.format_exception(error, limit=-4)))
        return None

    def _play(self, history: History) -> None:
        case, unbroken = self.case, self.unbroken
        world = World(case, history)
        world.run(history.stops)
        check_invariants(case, seen := world.observe())
        if history.outage is None:
            check_resumed(case, seen, unbroken)
        retries = history.retries and any(run.failures for run in seen.runs)
        if retries:
            world.fix()
            world.retry(history.retry_stops)
            check_invariants(case, seen := world.observe())
        require(not machine.loop_errors, "a callback raised", list(machine.loop_errors))
        if retries:
            check_retried(case, seen, self.faultless)

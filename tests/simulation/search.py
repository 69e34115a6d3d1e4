"""Tries the histories of many seeds, and describes those that break a rule."""

from __future__ import annotations

import json
from collections.abc import Iterator

import yaml
from msgspec import Struct

from simulation.checks import Violation
from simulation.flows import write_flow
from simulation.scenario import HISTORIES_FOR_A_CASE, Case, History, draw_case, draw_history
from simulation.shrinking import shrink
from simulation.trial import Trial
from simulation.world import request_for, sandbox


class Finding(Struct):
    seed: int
    rule: str
    reproduction: str


def cases_of(seeds: range) -> Iterator[range]:
    """Divides seeds into those that share a case."""
    for first in range(seeds.start - seeds.start % HISTORIES_FOR_A_CASE, seeds.stop, HISTORIES_FOR_A_CASE):
        yield range(max(first, seeds.start), min(first + HISTORIES_FOR_A_CASE, seeds.stop))


def case_of(seeds: range) -> Case:
    return draw_case(seeds.start // HISTORIES_FOR_A_CASE)


def try_case(seeds: range, *, shrinks: bool = True) -> tuple[int, Finding | None]:
    """Gives how many histories were played. It ends with the first that breaks a rule."""
    with sandbox():
        trial = Trial(case_of(seeds))
        for played, seed in enumerate(seeds, 1):
            history = draw_history(seed, trial.events)
            if (violation := trial.violation(history)) is not None:
                found = (trial.case, history, violation)
                return played, Finding(seed, violation.rule, _describe(seed, *(shrink(*found) if shrinks else found)))
    return len(seeds), None


def _describe(seed: int, case: Case, history: History, violation: Violation) -> str:
    flow, request = write_flow(case.flow, case.records, fixed=False), request_for(case)
    if case.flow.dialect != "python":
        flow = yaml.safe_dump(json.loads(flow), sort_keys=False, default_flow_style=None, width=120)
    settings = {name: getattr(case, name) for name in case.__struct_fields__ if name not in ("flow", "records")}
    lines = [
        f"== seed {seed}: {str(violation)[:3000]}",
        f"-- again: scripts/simulate --seed {seed} --histories 1",
        f"-- {request.flow}, with --input {request.inputs or None} and --output {request.output}",
        flow.rstrip(),
        "-- input",
        *map(json.dumps, case.records),
        f"-- history\n{history}\n{settings}\n",
    ]
    return "\n".join(lines)

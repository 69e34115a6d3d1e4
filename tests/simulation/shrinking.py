"""Makes a failing case and history as small as they can be while they still break the same rule."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace

from simulation.checks import Violation
from simulation.flows import Part, step_holes
from simulation.records import Record
from simulation.scenario import Case, History
from simulation.trial import Trial

_MOST_TRIES = 300


def shrink(case: Case, history: History, violation: Violation) -> tuple[Case, History, Violation]:
    trial, candidates = Trial(case), _smaller(case, history)
    for _ in range(_MOST_TRIES):
        if (candidate := next(candidates, None)) is None:
            break
        other = trial if candidate[0] is trial.case else Trial(candidate[0])
        if (found := other.violation(candidate[1])) is not None and found.rule == violation.rule:
            trial, history, violation, candidates = other, candidate[1], found, _smaller(*candidate)
    return trial.case, history, violation


def _smaller(case: Case, history: History) -> Iterator[tuple[Case, History]]:
    for name in ("stops", "retry_stops"):
        yield from ((case, replace(history, **{name: fewer})) for fewer in _without_one(getattr(history, name)))
    for name in ("retries", "outage", "late_seed", "specialises"):
        if getattr(history, name):
            yield case, replace(history, **{name: getattr(History(), name)})
    cases = [replace(case, flow=replace(case.flow, root=root)) for root in _smaller_parts(case.flow.root)]
    cases += [replace(case, records=records) for records in _smaller_items(case.records) if records]
    cases += [replace(case, failing_share=0)] if case.failing_share else []
    yield from ((each, history) for each in cases)
    # A smaller run has fewer events, so its stops may have to come sooner.
    sooner = tuple(replace(stop, event=max(stop.event - 2, 1)) for stop in history.stops)
    yield from ((each, replace(history, stops=sooner)) for each in cases if history.stops)


def _without_one(some: Any) -> Iterator[Any]:
    return (some[:at] + some[at + 1 :] for at in range(len(some)))


def _smaller_parts(part: Part) -> Iterator[Part]:
    for at, hole in enumerate(part.holes):
        others = list(_without_one(hole)) if at in step_holes(part) else []
        for place, inner in enumerate(hole):
            instead = [(smaller,) for smaller in _smaller_parts(inner)]
            if at in step_holes(part):
                instead[:0] = [inner.holes[each] for each in step_holes(inner)]
            others += [hole[:place] + each + hole[place + 1 :] for each in instead]
        yield from (replace(part, holes=(*part.holes[:at], other, *part.holes[at + 1 :])) for other in others)


def _smaller_items(items: list[Record]) -> Iterator[list[Record]]:
    yield from _without_one(items)
    for at, item in enumerate(items):
        if items.count(item) == 1:  # Duplicates must stay exact copies.
            for children in _smaller_items(item.get("items", [])):
                yield [*items[:at], item | {"items": children}, *items[at + 1 :]]

"""What each split of a plan divides. It comes from the flow's own words, so that it changes only if they do."""

from __future__ import annotations

from fanfold.compiler.passes.stream import split_paths
from fanfold.plan.flow import Plan
from fanfold.plan.nodes import Expand, Rebatch, Split
from fanfold.plan.walk import walk

Fingerprint = tuple[str, str | None]
"""The paths of the record that a step splits, and what the flow says of it. The latter is None if it is not known."""


def fingerprints(plan: Plan) -> dict[str, Fingerprint]:
    """By the step's name."""
    paths = {name: found for entry in plan.entries for name, found in split_paths(entry.steps).items()}
    everything = list(walk([*plan.entries, *plan.routines]))
    result: dict[str, Fingerprint] = {node.name: ("batch", "") for node in everything if isinstance(node, Rebatch)}
    for node in everything:
        if isinstance(node, Expand | Split):
            result[node.name] = str(paths.get(node.name)), "".join(node.divides.split())
    return result


def fits(then: Fingerprint, now: Fingerprint) -> bool:
    return then[0] == now[0] and then[1] in (None, now[1])

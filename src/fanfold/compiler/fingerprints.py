"""Fingerprints each split of a plan, so that a retry can tell whether a stored failure still fits the flow.

A fingerprint is made from the flow's own text and from no name in fanfold's source, so it changes only if the flow
does.
"""

from __future__ import annotations

from fanfold.compiler.passes.stream import split_paths
from fanfold.plan.flow import Plan
from fanfold.plan.nodes import Expand, Rebatch, Split
from fanfold.plan.walk import walk

Fingerprint = tuple[str, str | None]
"""The paths of the record that a step splits, and what the flow says of it. The latter is None if it is not known."""


def fingerprints(plan: Plan) -> dict[str, Fingerprint]:
    """Gives the fingerprint of each step that splits or regroups items, by the step's name."""
    paths = {name: found for entry in plan.entries for name, found in split_paths(entry.steps).items()}
    everything = list(walk([*plan.entries, *plan.routines]))
    result: dict[str, Fingerprint] = {node.name: ("batch", "") for node in everything if isinstance(node, Rebatch)}
    for node in everything:
        if isinstance(node, Expand | Split):
            result[node.name] = str(paths.get(node.name)), "".join(node.divides.split())
    return result


def fits(then: Fingerprint, now: Fingerprint) -> bool:
    return then[0] == now[0] and then[1] in (None, now[1])

"""Reads from the catalogs how each declared component may be used in a generated flow."""

from __future__ import annotations

import json
from functools import cache

import yaml

from fanfold.base.declarations import Catalog, Declaration, Usage
from fanfold.dialects.helix.lowering import STEPS
from fanfold.dialects.helix.strategies import STRATEGIES
from fanfold.dialects.helix.targets import TARGETS
from fanfold.dialects.helix.triggers import TRIGGERS
from fanfold.dialects.pipeline import fields
from fanfold.dialects.tracecat.actions.declaring import ACTIONS
from simulation.python_flows import USAGES

CATALOGS: dict[str, dict[str, Catalog]] = {
    "pipeline": {each.kind: each for each in vars(fields).values() if isinstance(each, Catalog)},
    "helix": {"step": STEPS, "strategy": STRATEGIES, "target": TARGETS, "input": TRIGGERS},
    "tracecat": {"action": ACTIONS},
}
STEP_KINDS = {"pipeline": ("processor",), "helix": ("step", "strategy"), "tracecat": ("action",), "python": ()}


def why_unsimulated(declaration: Declaration) -> str | None:
    return declaration.options.get("connector", declaration).options.get("unsimulated")


def usages_of(kind: str, declaration: Declaration) -> list[Usage]:
    """Those that it declares, or else one for each of its examples."""
    if why_unsimulated(declaration):
        return []
    if "simulated" in declaration.options:
        return declaration.options["simulated"]
    if (connector := declaration.options.get("connector")) and "simulated" in connector.options:
        return [_respelled(kind, usage) for usage in connector.options["simulated"]]
    beside = _BESIDE_THE_ITEM.get(kind)
    examples = declaration.examples if beside else ()
    return [Usage(json.dumps(beside(declaration.name, yaml.safe_load(each.source), each.given))) for each in examples]


def _respelled(kind: str, usage: Usage) -> Usage:
    """A connector's usage is written as in a pipeline. Helix has it as a URI, and Tracecat as an action."""
    ((name, settings),) = yaml.safe_load(usage.source).items()
    query = "&".join(f"{key}={','.join(value) if type(value) is list else value}" for key, value in settings.items())
    action = {"action": f"fanfold.{name}", "args": settings | {"body": "${{ <item> }}"}}
    spellings = {"input": f"{name}://?{query}", "target": {"target": f"{name}://?{query}"}, "action": [action]}
    return Usage(json.dumps(spellings[kind]), usage.effects)


@cache
def choices(dialect: str, *kinds: str) -> tuple[list[tuple[str, Usage]], list[int]]:
    """Gives each usage with its component's name, and their weights. Those that bear on the guarantees weigh more."""
    if dialect == "python":
        return [(name, usage) for name, usage, _ in USAGES], [weight for *_, weight in USAGES]
    found = [
        (entry.name, usage, _weight(entry, usage))
        for kind in kinds
        for entry in CATALOGS[dialect][kind]
        for usage in usages_of(kind, entry)
    ]
    return [(name, usage) for name, usage, _ in found], [weight for *_, weight in found]


def _weight(declaration: Declaration, usage: Usage) -> int:
    if "simulated" not in declaration.options or "path" in declaration.options:  # Connectors are many and alike.
        return 1
    is_eventful = usage.effects or any(
        hole in usage.source for hole in ("<url>", "<broken>", "<target>", "<file>", "<name>")
    )
    return 8 if is_eventful else 2


# An example works on its own data, so it runs beside the item, which goes on as it was.


def _processor(name, settings, given):
    branch = {
        "request_map": f"root = {json.dumps(given, default=bytes.decode)}",
        "processors": [{name: settings}],
        "result_map": "root.<name> = content().string()",
    }
    return [{"for_each": [{"branch": branch}]}]


def _step(name, settings, given):
    steps = [{"transform": {"constant": given}}, {name: settings}]
    return [{"multicast": {"aggregation-strategy": "useOriginal", "steps": [{"pipeline": {"steps": steps}}]}}]


def _strategy(name, _settings, given):
    split = {"starlang": "body()", "aggregation-strategy": name, "steps": [{"transform": {"starlang": "body()"}}]}
    return _step("split", split, given)


def _action(name, settings, _given):
    return [{"action": name, "args": settings}]


_BESIDE_THE_ITEM = {"processor": _processor, "step": _step, "strategy": _strategy, "action": _action}

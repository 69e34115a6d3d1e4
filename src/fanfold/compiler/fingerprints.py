"""What each split of a plan divides, in a form that changes only if that does."""

from __future__ import annotations

from fanfold.compiler.passes.stream import split_paths
from fanfold.plan.build import is_temporary
from fanfold.plan.flow import Plan
from fanfold.plan.nodes import Call, Const, Expand, Expr, Node, Rebatch, Set, Slot, Split, TupleOf
from fanfold.plan.walk import children, walk


def fingerprints(plan: Plan) -> dict[str, str]:
    """By the step's name."""
    everything = list(walk([*plan.entries, *plan.routines]))
    temporaries = {
        node.slot: node.value for node in everything if isinstance(node, Set) and is_temporary(node.slot or "")
    }
    paths = {name: found for entry in plan.entries for name, found in split_paths(entry.steps).items()}
    result = {node.name: "batch" for node in everything if isinstance(node, Rebatch)}
    for node in everything:
        if isinstance(node, Expand):
            result[node.name] = f"{paths.get(node.name)} {_describe(node.children, temporaries)}"
        elif isinstance(node, Split):
            shape = len(node.result.elements) if isinstance(node.result, TupleOf) else 1
            result[node.name] = f"{paths.get(node.name)} {_describe(node.elements, temporaries)} {shape}"
    return result


def _describe(value: Expr, temporaries: dict[str | None, Expr]) -> str:
    """Its constants, functions and named slots, without the positions and numbers that any edit would shift."""
    seen: set[str] = set()

    def inside(node: Node) -> list[Node]:
        if isinstance(node, Slot) and node.name in temporaries and node.name not in seen:
            seen.add(node.name)
            return [temporaries[node.name]]
        return children(node)

    return " ".join(word for node in walk([value], inside) if (word := _word(node)))


def _word(node: Node) -> str | None:
    if isinstance(node, Const) and isinstance(node.value, str | int | float | tuple | list):
        return repr(node.value)
    if isinstance(node, Call):
        return getattr(node.function, "__name__", None)
    return node.name if isinstance(node, Slot) and not is_temporary(node.name) else None

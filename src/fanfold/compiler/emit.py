"""Defines `emit_expr` and `emit_step`, which dispatch on a node's type. The other modules register with them."""

from __future__ import annotations

from collections.abc import Iterable
from functools import singledispatch

from fanfold.compiler.scopes import Emitter
from fanfold.compiler.writer import Value
from fanfold.plan.nodes import Drop, Expr, Split, Step
from fanfold.plan.walk import children, walk

_MOST_BLOCKS = 11  # Python allows 20 nested blocks in a function, and one node may open several.


@singledispatch
def emit_expr(node: Expr, out: Emitter) -> Value:
    """Writes what must run first, and gives the rest as an expression, which the caller uses before any other."""
    raise TypeError(f"not an expression: {node!r}")


@singledispatch
def emit_step(node: Step, out: Emitter) -> None:
    raise TypeError(f"not a step on one item: {node!r}")


def emit_atom(node: Expr, out: Emitter) -> Value:
    return out.atom(emit_expr(node, out))


def emit_steps(steps: Iterable[Step], out: Emitter) -> None:
    for step in steps:
        if out.frame.blocks > _MOST_BLOCKS and not _drops(step):
            _emit_in_own_function(step, out)
        else:
            emit_step(step, out)


def _drops(step: Step) -> bool:
    return any(isinstance(node, Drop) for node in walk([step], lambda n: [] if isinstance(n, Split) else children(n)))


def _emit_in_own_function(step: Step, out: Emitter) -> None:
    name, suspends = out.fresh("nested"), out.suspension.suspends([step])
    with out.function(name, (), suspends=suspends):
        emit_step(step, out)
    out.line(f"{'await ' * suspends}{name}()")

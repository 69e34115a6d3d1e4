"""The compiler's passes recurse, so a language refuses an expression whose plan is too deep for them."""

from __future__ import annotations

from fanfold.plan.nodes import Expr, Node
from fanfold.plan.walk import children

_DEEPEST = 140


def is_too_deep(value: Expr) -> bool:
    level: list[Node] = [value]
    for _ in range(_DEEPEST):
        level = list(dict.fromkeys(child for node in level for child in children(node)))
        if not level:
            return False
    return True

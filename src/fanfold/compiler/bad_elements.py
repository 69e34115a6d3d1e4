"""Makes the step that fails an element of an `Expand` which holds a value that could not be read."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from fanfold.base.traits import inline
from fanfold.formats import bad_values
from fanfold.plan.build import call
from fanfold.plan.nodes import BODY, ERROR, Const, Drop, Expand, Expr, If, Set, Slot, Steps, Try
from fanfold.plan.walk import walk


def failing_if_bad(node: Expand, following: Steps) -> Steps:
    """The element fails before it enters the batch, as a line that cannot be read does.

    If another `Expand` follows, this is left to that one, which can fail less than the whole element.
    """
    if any(isinstance(step, Expand) for step in walk(following)):
        return ()
    refuse = Set(None, call(bad_values.refuse_bad_element, Slot(BODY), span=node.span))
    return (If(has_bad_value(Slot(BODY)), (Try((refuse,), ERROR, ()), Drop(keeps_error=True))),)


def has_bad_value(value: Expr) -> Expr:
    return call(_is_bad, Const(bad_values.existing), Const(bad_values.bad_value_in), value)


@inline("{0} and {1}({2}) is not None", None, None, None)
def _is_bad(existing: set[int], find: Callable[[Any], Any], element: Any) -> bool:
    return bool(existing) and find(element) is not None

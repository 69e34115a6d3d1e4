"""`mask_output`: later actions get an action's real result, but only its shape is shown."""

from __future__ import annotations

from msgspec.structs import replace

from fanfold.base.masked_values import keep_hidden
from fanfold.base.sources import current_reads
from fanfold.dialects.tracecat.documents import ActionStatement
from fanfold.dialects.tracecat.records import result_slot
from fanfold.plan.build import call
from fanfold.plan.nodes import Expr, Split, Steps
from fanfold.plan.walk import slots_read


def hidden_result(action: ActionStatement, result: Expr) -> Expr:
    if not action.mask_output:
        return result
    current_reads().hidden_slots.add(result_slot(action.ref))
    return call(keep_hidden, result)


def hiding_elements(split: Split, opening: Steps = ()) -> Split:
    """Elements that come from a hidden result are parts of it. `opening` are the steps that work them out."""
    hidden = current_reads().hidden_slots
    if hidden.isdisjoint({split.element, *slots_read([*opening, split.elements])}):
        return split
    hidden.add(split.element)
    return replace(split, is_hidden=True)

"""A failed item's lineage holds the slots of its parent, however many there are."""

import pytest
from support.plans import flow_of

from fanfold import RunError
from fanfold.base.errors import ItemError
from fanfold.plan.build import call
from fanfold.plan.nodes import Const, Set, Slot, Split
from fanfold.runtime.lineage import context_of


@pytest.mark.parametrize("count", [3, 100])
def test_the_context_has_each_slot_as_the_innermost_scope_left_it(count):
    error = ItemError("no")

    def fail(_):
        raise error

    inner = Split("inner", Const([0]), "y", None, (), call(fail, Slot("y")), into="#inner")
    outer = Split("outer", Const([7]), "x", None, (Set("s1", Const("own")), inner), Slot("x"), into="#outer")
    steps = (*(Set(f"s{n}", Const(n)) for n in range(count)), outer, Set("s0", Const("later")))
    with flow_of(*steps) as flow, pytest.raises(RunError):
        flow.run(None)
    expected = {f"s{n}": n for n in range(count)} | {"s1": "own", "x": 7}
    assert expected.items() <= context_of(error.lineage).items()

import asyncio
import operator

import pytest
from support.plans import flow_of

from fanfold import RunError
from fanfold.base.traits import inline, pure
from fanfold.plan.build import attempt, attribute, call, element, temporary
from fanfold.plan.flow import Routine
from fanfold.plan.nodes import (
    BODY,
    ERROR,
    METADATA,
    Branch,
    Cached,
    Cond,
    Const,
    Drop,
    Each,
    Effect,
    Expand,
    Fork,
    If,
    Invoke,
    ListOf,
    Policy,
    Rebatch,
    RunBatch,
    Set,
    Shared,
    Slot,
    Split,
    Try,
)
from fanfold.runtime.items import merge
from fanfold.runtime.program import Form

body = Slot(BODY)


def expand(children=body):
    caught = temporary("caught")
    return Expand("expand", children, caught, (Set(ERROR, Slot(caught)),))


def split(*steps, elements=body, **policy):
    outcomes = temporary("outcomes")
    return (
        Split("split", elements, BODY, "index", steps, body, outcomes, Policy(**policy)),
        Set(BODY, attribute(Slot(outcomes), "values")),
    )


def bodies(flow, value, **metadata):
    return [message.json() for message in flow.run(value, metadata).messages]


async def echo_later(_, value):
    await asyncio.sleep(value / 1000)
    return 12 // value


def test_expand_fuses_with_what_follows_and_drops():
    flow = flow_of(expand(), expand(), If(call(operator.eq, body, Const(2)), (Drop(),)))
    assert bodies(flow, [[1, 2], [], [3]]) == [1, 3]


def test_an_item_whose_expansion_fails_goes_on_failed():
    result = flow_of(expand(element(body, "items"))).run({"a": 1})
    assert [message.json() for message in result.messages] == [{"a": 1}]
    assert [failure.error for failure in result.failures] == ["no key 'items'"]


def test_each_gives_its_steps_a_batch_of_one():
    def total(batch):
        return [[merge(batch, sum(item.body for item in batch), "total")]]

    add_up = Rebatch("total", "#batch", (), call(total, Slot("#batch")))
    assert bodies(flow_of(expand(), Each((expand(), add_up))), [[1, 2], [3]]) == [3, 3]
    assert bodies(flow_of(expand(), expand(), add_up), [[1, 2], [3]]) == [6]


def test_a_block_runs_steps_on_a_batch_that_is_a_value():
    numbered = RunBatch(Slot("#batch"), (Set(BODY, ListOf((Slot("#index"), body))),), "#done", "#index")
    flow = flow_of(expand(), Rebatch("number", "#batch", (numbered,), Slot("#done")))
    assert bodies(flow, ["a", "b"]) == [[0, "a"], [1, "b"]]


def test_steps_that_share_state_are_not_fused():
    state = Shared("last", dict)
    store, load = (
        Set(None, call(operator.setitem, state, Const("k"), body)),
        Set(BODY, call(dict.get, state, Const("k"))),
    )
    assert bodies(flow_of(expand(), store, load), [1, 2, 3]) == [3, 3, 3]


def test_what_depends_only_on_the_parent_is_computed_once_for_each_parent():
    seen = []

    @pure
    def note(value):
        seen.append(value)
        return value

    inner = split(Set(BODY, call(note, Slot("outer"))))
    flow = flow_of(*split(Set("outer", Slot("index")), *inner))
    assert flow.run([[7, 7], [], [7]]).value == [[0, 0], [], [2]]
    assert seen == [0, 2]


def test_a_cached_value_follows_its_slot():
    doubled = Cached("doubled", call(operator.mul, body, Const(2)))
    assert flow_of(Set(BODY, doubled), Set(BODY, ListOf((doubled, doubled)))).run(1).value == [4, 4]


def test_an_inline_form_is_used_only_where_its_guard_holds():
    @inline("'inline'", int)
    def which(_):
        return "general"

    assert bodies(flow_of(expand(), Set(BODY, call(which, body))), [1, True, "x"]) == ["inline", "general", "general"]


def test_a_condition_on_constants_is_decided_at_load():
    @inline("'inline'", None, None, when=("{0} > 0", "{1}[0] == 'on'"))
    def which(_number, _switches):
        return "general"

    for switches, expected in [(["on"], ["inline", "general"]), (["off"], ["general"] * 2), ([], ["general"] * 2)]:
        flow = flow_of(expand(), Set(BODY, call(which, body, Const(switches))))
        assert bodies(flow, [1, 0]) == expected
        assert "'on'" not in flow._program.code(Form()).source


def test_a_type_is_tested_again_once_its_slot_is_set():
    @inline("'int'", int)
    def which(_):
        return "other"

    steps = Set("first", call(which, body)), If(body, (Set(BODY, call(str, body)),))
    flow = flow_of(expand(), *steps, Set(BODY, ListOf((Slot("first"), call(which, body)))))
    assert bodies(flow, [1, 0]) == [["int", "other"], ["int", "int"]]


def test_a_child_never_changes_its_parents_slots():
    flow = flow_of(*split(Set(METADATA, Const({"child": 1}))))
    assert flow.run([1], {"parent": 1}).messages[0].metadata == {"parent": 1}


@pytest.mark.parametrize("concurrency", [1, 2, None])
def test_a_split_keeps_order_and_records_failures(concurrency):
    flow = flow_of(*split(Effect(BODY, echo_later, body, "echo"), concurrency=concurrency, failures="record"))
    result = flow.run([12, 0, 1, 3])
    assert result.value == [1, 12, 4]
    assert [(failure.path, failure.item) for failure in result.failures] == [((0, 1), 0)]


def test_stop_cancels_the_other_items():
    flow = flow_of(*split(Effect(BODY, echo_later, body, "echo"), concurrency=4, stop=True))
    with pytest.raises(RunError) as raised:
        flow.run([60_000, 0, 60_000])
    assert raised.value.failure.path == (0, 1)


def test_a_timeout_keeps_the_items_that_finished():
    result = flow_of(*split(Effect(BODY, echo_later, body, "echo"), concurrency=4, timeout=0.3)).run([60_000, 1])
    assert result.value == [12]
    assert [(failure.path, failure.kind) for failure in result.failures] == [((0, 0), "timeout")]


def test_branches_overlap_and_join():
    async def meet(_, barrier):
        await barrier.wait()
        return 1

    flow = flow_of(
        Set("barrier", call(asyncio.Barrier, Const(2))),
        Fork(
            (
                Branch("a", (), (Effect("a", meet, Slot("barrier"), "a"),)),
                Branch("b", (), (Effect("b", meet, Slot("barrier"), "b"),)),
                Branch("sum", ("a", "b"), (Set(BODY, call(operator.add, Slot("a"), Slot("b"))),)),
            )
        ),
    )
    assert flow.run(None, timeout=5).value == 2


def test_a_routine_recurses():
    smaller = Invoke("factorial", (call(operator.sub, Slot("n"), Const(1)),), "again")
    routine = Routine("factorial", ("n",), (), Cond(Slot("n"), call(operator.mul, Slot("n"), smaller), Const(1)))
    assert flow_of(Set(BODY, Invoke("factorial", (body,), "start")), routines=(routine,)).run(5).value == 120


def test_nesting_goes_beyond_pythons_twenty_blocks():
    steps, value, expected = (Set(BODY, attempt(element(body, "missing"), Const("end"))),), 1, "end"
    for _ in range(15):
        steps, value, expected = (Try(split(*steps), None, ()),), [value], [expected]
    assert flow_of(*steps).run(value).value == expected

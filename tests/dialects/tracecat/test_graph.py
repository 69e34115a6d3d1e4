"""Edges, regions and loops."""

import asyncio
import threading

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.tracecat import action, gather, get, run, scatter, text, value, workflow

import fanfold

OUTCOMES = {"ok": 1, "fails": "<<1 / 0>>"}
CONDITIONS = {"none": None, "false": "<<False>>", "fails": "<<1 / 0>>"}


@st.composite
def graphs(draw):
    """Actions as (edges, join strategy, run_if, outcome), in an order that their edges allow."""
    nodes = []
    for position in range(draw(st.integers(1, 6))):
        edge = st.tuples(st.integers(0, max(position - 1, 0)), st.sampled_from(["success", "success", "error"]))
        edges = draw(st.lists(edge, max_size=min(position, 3), unique=True))
        condition = draw(st.sampled_from(["none", "none", "none", "false", "fails"]))
        nodes.append(
            (edges, draw(st.sampled_from(["all", "any"])), condition, draw(st.sampled_from(["ok", "ok", "fails"])))
        )
    return nodes


def by_the_rules(nodes):
    """How each action ends, and the first failure that nothing handles."""
    states, first = [], None
    for position, (edges, join, condition, outcome) in enumerate(nodes):
        live = [states[source] == kind for source, kind in edges]
        if (edges and not any(live)) or condition == "false":
            states.append(None)
        elif (join == "all" and not all(live)) or "fails" in (condition, outcome):
            handled = any((position, "error") in other[0] for other in nodes)
            states.append("error" if handled else "unhandled")
            first = first or (None if handled else f"a{position}")
        else:
            states.append("success")
    return states, first


def actions_of(nodes, start=""):
    for position, (edges, join, condition, outcome) in enumerate(nodes):
        after = " ".join(f"a{source}.{kind}" for source, kind in edges) or start
        yield value(f"a{position}", OUTCOMES[outcome], after, join_strategy=join, run_if=CONDITIONS[condition])


def seen(nodes):
    return "<<[" + ", ".join(f"[ACTIONS.a{n}.result, ACTIONS.a{n}.error.ref]" for n in range(len(nodes))) + "]>>"


def expected_records(states):
    return [
        [1 if s == "success" else None, f"a{n}" if s in ("error", "unhandled") else None] for n, s in enumerate(states)
    ]


@settings(max_examples=120)
@given(graphs())
def test_any_graph_follows_the_rules_in_the_root_scope(nodes):
    states, first = by_the_rules(nodes)
    flow = workflow(*actions_of(nodes), returns=seen(nodes))
    if first is None:
        assert run(flow).value == expected_records(states)
    else:
        with pytest.raises(fanfold.RunError) as raised:
            run(flow)
        assert raised.value.failure.step == first


@settings(max_examples=120)
@given(graphs())
def test_any_graph_follows_the_rules_in_a_stream(nodes):
    states, first = by_the_rules(nodes)
    closer = gather("g", seen(nodes), f"a{len(nodes) - 1}", "include")
    result = run(workflow(scatter("s", [1]), *actions_of(nodes, "s"), closer, returns="<<ACTIONS.g.result>>"))
    if states[-1] == "success":
        assert result.value == [expected_records(states)]
    else:
        assert [error["ref"] for error in result.value] == ([first] if first else [])
    assert [failure.step for failure in result.failures] == ([first] if first else [])


def test_a_bare_list_gives_the_records_of_its_last_actions():
    flow = text(
        [scatter("s", [2, 0]), value("w", "<<4 / ACTIONS.s.result>>", "s"), gather("g", "<<ACTIONS.w.result>>", "w")]
    )
    (record,) = run(flow).value.values()
    assert record["result"] == [2.0]
    assert [(e["ref"], e["stream_id"], e["attempt"]) for e in record["error"]] == [("w", "<root>:0/s:1", 1)]


def test_an_export_runs_and_a_skipped_action_leaves_no_record():
    flow = text({"version": 1, "definition": {"actions": [value("a", 1), value("b", 2, run_if="<<TRIGGER.b>>")]}})
    assert run(flow).value == {"a": {"result": 1, "error": None}}


def test_stream_ids_name_every_enclosing_scatter():
    flow = workflow(
        scatter("orders", [[1], [1, 0]]),
        scatter("lines", "<<ACTIONS.orders.result>>", "orders"),
        value("w", "<<1 / var.n>>", "lines", for_each="<<for var.n in [ACTIONS.lines.result]>>"),
        value("why", "<<ACTIONS.w.error.stream_id>>", "w.error"),
        gather("inner", "<<ACTIONS.why.result>>", "why"),
        gather("outer", "<<ACTIONS.inner.result>>", "inner"),
        returns="<<ACTIONS.outer.result>>",
    )
    assert run(flow).value == [[], ["<root>:0/orders:1/lines:1"]]


def test_raise_fails_the_run_with_every_stream_error():
    flow = workflow(
        scatter("s", [0, 1, 0]), value("w", "<<1 / ACTIONS.s.result>>", "s"), gather("g", "x", "w", "raise")
    )
    with pytest.raises(fanfold.RunError) as raised:
        run(flow)
    assert raised.value.failure.step == "g"
    assert [(failure.step, failure.path) for failure in raised.value.failures] == [("w", (0, 0)), ("w", (0, 2))]


def test_regions_nest_deeply():
    depth = 12
    opened = [scatter(f"s{n}", [n], f"s{n - 1}" if n else "") for n in range(depth)]
    inner = [f"s{depth - 1}", *(f"g{n}" for n in range(depth))]
    closed = [gather(f"g{n}", f"<<ACTIONS.{inner[n]}.result>>", inner[n]) for n in range(depth)]
    result = run(workflow(*opened, *closed, returns=f"<<ACTIONS.{inner[-1]}.result>>")).value
    assert str(result) == "[" * depth + str(depth - 1) + "]" * depth


def loop_end(ref, after, condition, **fields):
    return action(ref, "core.loop.end", after, {"condition": condition}, **fields)


def test_an_inner_loop_starts_afresh_on_each_pass():
    pair = "[[ACTIONS.outer.result.iteration, ACTIONS.inner.result.iteration]]"
    flow = workflow(
        action("outer", "core.loop.start"),
        action("inner", "core.loop.start", "outer"),
        value("log", f"<<(ACTIONS.log.result || []) + {pair}>>", "inner"),
        loop_end("inner_end", "log", "<<ACTIONS.inner.result.iteration < 1>>"),
        loop_end("outer_end", "inner_end", "<<ACTIONS.outer.result.iteration < 1>>"),
        returns="<<ACTIONS.log.result>>",
    )
    assert run(flow).value == [[0, 0], [0, 1], [1, 0], [1, 1]]


def test_in_a_stream_with_branches_a_skip_leaves_the_loop_and_a_failure_does_not():
    flow = workflow(
        scatter("s", [1, 0]),
        value("side", 1, "s"),
        action("l", "core.loop.start", "s"),
        value("b", "<<1 / ACTIONS.s.result>>", "l", run_if="<<ACTIONS.l.result.iteration < 2>>"),
        loop_end("e", "b", "<<True>>"),
        gather("g", "<<ACTIONS.e.result>>", "e"),
        returns=["<<ACTIONS.g.result>>", "<<ACTIONS.g.error[*].ref>>"],
    )
    assert run(flow).value == [[{"continue": False}], ["b"]]


def test_independent_calls_overlap(service):
    both = threading.Barrier(2, timeout=30)
    service.respond = lambda _: (200, both.wait())
    flow = workflow(
        get("a", service.url), get("b", service.url), returns="<<ACTIONS.a.result.data + ACTIONS.b.result.data>>"
    )
    assert run(flow).value == 1


def test_the_timeout_of_the_run_ends_a_delay():
    flow = fanfold.loads(workflow(value("a", 1, start_delay=600), config={"timeout": 0.05}))
    with pytest.raises(fanfold.RunError, match="timed out"):
        asyncio.run(flow.arun({}))


def test_a_time_that_has_passed_replaces_the_delay_and_env_is_filled():
    first = value(
        "a", "<<[ENV.environment, ENV.workflow.trigger_type]>>", start_delay=600, wait_until="2001-01-01T00:00"
    )
    assert run(workflow(first, config={"environment": "lab"}, returns="<<ACTIONS.a.result>>")).value == [
        "lab",
        "manual",
    ]


@pytest.mark.parametrize(
    ("kind", "given", "becomes"),
    [
        ("int", "12", 12),
        ("int", 3.0, 3),
        ("float", "1.5", 1.5),
        ("bool", "Off", False),
        ("int | str", "12", "12"),
        ("list[int] | None", ["1"], [1]),
        ("dict[str, bool]", {"a": 1}, {"a": True}),
        ("datetime", 0, "1970-01-01T00:00:00Z"),
        ("datetime", "2031-03-09T14:05:30+05:30", "2031-03-09T14:05:30+05:30"),
        ("duration", 90, "PT1M30S"),
        ("duration", "P1W", "P7D"),
        ('enum["a", "b"]', "b", "b"),
        *[
            (kind, given, None)
            for kind, given in [("str", 1), ("int", 1.5), ("int", True), ("bool", 2), ("duration", "P")]
        ],
    ],
)
def test_expects_converts_or_fails(kind, given, becomes):
    expects = {"x": {"type": kind}, "y": {"type": "int", "default": "unchecked"}}
    flow = workflow(value("a", 1), entrypoint={"expects": expects}, returns="<<TRIGGER>>")
    if becomes is None:
        with pytest.raises(fanfold.RunError, match="the input `x` must be of type"):
            run(flow, {"x": given})
    else:
        assert repr(run(flow, {"x": given}).value) == repr({"x": becomes, "y": "unchecked"})


@pytest.mark.parametrize(
    ("actions", "said"),
    [
        ([value("a", 1, "b"), value("b", 1, "a")], "a -> b -> a"),
        ([action("a", "core.http_requets")], "did you mean `core.http_request`"),
        ([action("a", "ai.agent")], "fanfold does not run `ai.agent`"),
        ([get("a", "http://x", args={"timeout": "soon"})], "the argument `timeout` is not valid"),
        ([get("a", "http://x", args={"headers": ["<<1>>"]})], "the argument `headers` is not valid"),
        ([value("a", 1, interaction={"type": "approval"})], "interactions are not supported"),
        ([value("a", 1, wait_until="tomorrow")], "expected an ISO time"),
        ([scatter("s", []), gather("g", "x", "s"), gather("h", "x", "s")], "already closed by `g`"),
        ([scatter("s", []), gather("g", "x", "s", "<<TRIGGER.how>>")], "must be written out"),
        ([action("l", "core.loop.start"), gather("g", "x", "l")], "cannot close `l`"),
        ([value("a", "<<inputs.x>>")], "only in an action template"),
    ],
)
def test_a_refusal_names_its_cause_and_line(actions, said):
    with pytest.raises(fanfold.FlowError) as raised:
        fanfold.loads(workflow(*actions))
    assert said in str(raised.value)
    assert raised.value.diagnostics[0].span.line > 1


def test_one_pass_reports_the_errors_of_every_action():
    flow = workflow(
        scatter("s", 5), value("a", "<<FN.nope()>>", "s"), gather("g", "<<1 +>>", "a"), returns="<<ACTIONS.z>>"
    )
    with pytest.raises(fanfold.FlowError) as raised:
        fanfold.loads(flow)
    assert len(raised.value.diagnostics) == 4


def test_items_that_share_entries_get_objects_of_their_own():
    line = {"order": "<<TRIGGER.id>>", "n": "<<6 / ACTIONS.s.result>>", "tags": ["a"], "to": "<<TRIGGER.buyer.name>>"}
    actions = (
        scatter("s", "<<TRIGGER.items>>"),
        value("line", line, "s"),
        gather("g", "<<ACTIONS.line.result>>", "line"),
    )
    with fanfold.loads(workflow(*actions, returns="<<ACTIONS.g.result>>")) as flow:
        orders = [{"id": 1, "buyer": {"name": "Ada"}, "items": [2, 0, 3]}, {"id": 2, "buyer": 7, "items": [6]}]
        lines = [line for message in flow.stream(orders) if not message.error for line in message.json()]
    expected = [(1, 3, ["a"], "Ada"), (1, 2, ["a"], "Ada"), (2, 1, ["a"], None)]
    assert [list(each.items()) for each in lines] == [list(zip(line, values, strict=True)) for values in expected]

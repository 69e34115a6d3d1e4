import asyncio
import dataclasses
import datetime
import json
import threading
import types
from typing import Literal

import pytest

import fanfold
from fanfold.testing import FakeClock

DIALECTS = ["pipeline", "helix", "tracecat"]
each_dialect = pytest.mark.parametrize("dialect", DIALECTS)


def flow_of(dialect, step, **arguments):
    """The step on the body, whose parameter is called `order`."""
    written = json.dumps(arguments)
    return {
        "pipeline": f"pipeline:\n  processors:\n    - {step}: {written}\n      label: mine\n",
        "helix": f"steps:\n  - {step}: {written}\n",
        "tracecat": f"""
title: t
actions:
  - {{ref: mine, action: {step}, args: {json.dumps({"order": "${{ TRIGGER }}", **arguments})}}}
returns: ${{{{ ACTIONS.mine.result }}}}
""",
    }[dialect]


def errors_of(flow, bodies):
    return [message.error for message in flow.stream(bodies)]


@fanfold.step
def priced(order: dict, rate: float = 2, currency: Literal["EUR", "USD"] = "EUR"):
    return {"total": order["qty"] * rate, "currency": currency}


@fanfold.step("tools.shop.price")
async def priced_later(order, rate: int = 2):
    await asyncio.sleep(0)
    return order["qty"] * rate


@each_dialect
def test_a_function_is_a_step_in_every_dialect(dialect):
    with fanfold.loads(flow_of(dialect, "priced", rate=1.5), actions=priced) as flow:
        assert flow.run({"qty": 3}).value == {"total": 4.5, "currency": "EUR"}
    with fanfold.loads(flow_of(dialect, "tools.shop.price", rate=3), actions=[priced, priced_later]) as flow:
        assert flow.run({"qty": 3}).value == 9
    assert priced({"qty": 1})["total"] == 2


def test_actions_may_be_a_mapping_or_a_module():
    assert fanfold.loads(flow_of("tracecat", "a.b"), actions={"a.b": lambda order: order + 1}).run(1).value == 2
    module = types.ModuleType("mine")
    module.priced, module.helper = priced, len
    assert fanfold.loads(flow_of("helix", "priced"), actions=module).run({"qty": 1}).value["total"] == 2
    with pytest.raises(fanfold.FlowError, match="unknown step `helper`"):
        fanfold.loads(flow_of("helix", "helper"), actions=module)
    with pytest.raises(fanfold.FlowError, match="two plug-in steps are called `priced`"):
        fanfold.loads(flow_of("helix", "priced"), actions=[priced, {"priced": len}])


@each_dialect
@pytest.mark.parametrize(
    ("step", "arguments", "expected"),
    [
        ("priced", {"rat": 1}, r"(?s)unknown argument `rat`.*did you mean `rate`"),
        ("priced", {"rate": "high"}, r"the argument `rate` is not valid: expected `float`"),
        ("priced", {"currency": "GBP", "zzz": 1}, r"(?s)`currency` is not valid.*the arguments are order, rate, curr"),
        ("pricd", {}, r"did you mean `priced`"),
        ("needy", {}, r"`needy` needs the argument `token`"),
        ("whatever", {}, r"decorate a Python function with @fanfold.step and name its file with --plugin"),
    ],
)
def test_the_signature_is_checked_at_load(dialect, step, arguments, expected):
    with pytest.raises(fanfold.FlowError, match=expected) as raised:
        fanfold.loads(flow_of(dialect, step, **arguments), actions=[priced, {"needy": lambda order, token: 1}])
    assert all(found.span is not None for found in raised.value.diagnostics)


@pytest.mark.parametrize(
    "text",
    [
        """
pipeline:
  processors:
    - seen: {ids: ['${! this.n }', 2], label_text: 'n is ${! this.n }', code: 007, order: '${! this.inner }'}
""",
        """
steps:
  - seen:
      description: for the reader
      ids: [{starlang: body().n}, 2]
      label-text: {starlang: '"n is " ++ "1"'}
      code: 007
      order: {starlang: body().inner}
""",
    ],
)
def test_arguments_can_be_computed(text):
    def seen(order, ids: list[int], label_text: str, code: str, metadata):
        return [order, ids, label_text, code, metadata]

    result = fanfold.loads(text, actions=seen).run({"n": 1, "inner": {"a": True}}, metadata={"tenant": "x"})
    assert result.value == [{"a": True}, [1, 2], "n is 1", "007", {"tenant": "x"}]


@each_dialect
def test_annotations_convert_and_results_become_json(dialect):
    @dataclasses.dataclass
    class Order:
        day: datetime.date

    def later(order: Order):
        return (Order(order.day + datetime.timedelta(1)), 2**70)

    flow = fanfold.loads(flow_of(dialect, "later"), actions=later)
    assert flow.run({"day": "2024-02-28"}).value == [{"day": "2024-02-29"}, 2**70]
    assert "the argument `order` is not valid" in errors_of(flow, [{"day": 5}])[0].error
    odd = fanfold.loads(flow_of(dialect, "odd"), actions={"odd": lambda order: object()})
    assert "the result of `odd` must be JSON" in errors_of(odd, [1])[0].error


@pytest.mark.parametrize("dialect", ["pipeline", "helix"])
def test_a_body_can_be_taken_as_text_or_bytes_and_none_keeps_it(dialect):
    def shout(line: str):
        return line.upper() if line != "keep" else None

    def size(content: bytes):
        return len(content)

    flow = fanfold.loads(flow_of(dialect, "shout"), actions=shout)
    assert [message.text() for message in flow.stream(["zoë", "keep"])] == ["ZOË", "keep"]
    assert fanfold.loads(flow_of(dialect, "size"), actions=size).run("zoë").value == 4


def test_a_step_has_its_own_copy_for_each_attempt():
    text = """
title: t
actions:
  - {ref: a, action: spoil, for_each: "${{ for var.n in TRIGGER.each }}", args: {shared: "${{ TRIGGER.shared }}"}}
returns: ["${{ ACTIONS.a.result }}", "${{ TRIGGER.shared }}"]
"""
    calls = []

    @fanfold.step(retries=1, backoff=0)
    async def spoil(shared):
        shared["seen"].append(1)
        calls.append(1)
        if len(calls) == 1:
            raise OSError
        return len(shared["seen"])

    given = {"each": [1, 2, 3], "shared": {"seen": []}}
    assert fanfold.loads(text, actions=spoil).run(given).value == [[1, 1, 1], {"seen": []}]
    assert given["shared"] == {"seen": []}


@each_dialect
def test_a_failure_is_retried_and_then_fails_only_its_item(dialect):
    @fanfold.step(retries=2, backoff=0)
    def picky(order):
        return 6 // order

    errors = errors_of(fanfold.loads(flow_of(dialect, "picky"), actions=picky), [1, 0, 2])
    assert (errors[0], errors[2], errors[1].attempts, errors[1].kind) == (None, None, 3, "target")
    assert "ZeroDivisionError" in errors[1].error
    assert errors[1].location.startswith("<flow>:")


def test_plain_functions_overlap_in_threads():
    together = threading.Barrier(4, timeout=30)
    flow = fanfold.loads(flow_of("helix", "meet"), actions={"meet": lambda order: together.wait()})
    assert sorted(message.json() for message in flow.stream(range(4))) == [0, 1, 2, 3]


@each_dialect
def test_a_step_is_capped_rated_paused_and_timed(dialect):
    clock, starts, running = FakeClock(), [], []

    @fanfold.step(concurrency=2, rate=1, timeout=50)
    async def limited(order):
        starts.append((order, clock.now()))
        if len(starts) == 1:
            raise fanfold.RetryAfter(30)
        running.append(order)
        assert len(running) <= 2
        woken = asyncio.Event()
        clock.call_later(1000 if order == 3 else 5, woken.set)
        try:
            await woken.wait()
        finally:
            running.remove(order)

    errors = errors_of(fanfold.loads(flow_of(dialect, "limited"), actions=limited, clock=clock), range(6))
    assert [error and error.kind for error in errors] == [None, None, None, "timeout", None, None]
    times = [moment - starts[0][1] for _, moment in starts]
    assert len(times) == 7
    assert times[1] >= 30
    assert all(later - earlier > 0.99 for earlier, later in zip(times, times[1:]))  # noqa: B905, RUF007


@pytest.mark.parametrize(("dialect", "name"), [("pipeline", "mine"), ("helix", "main.priced[0]"), ("tracecat", "mine")])
def test_a_mock_gets_the_arguments(dialect, name):
    flow = fanfold.loads(flow_of(dialect, "priced", rate=5), actions=priced, mocks={name: lambda given: given})
    assert flow.run({"qty": 1}).value == {"order": {"qty": 1}, "rate": 5}


def test_a_failed_message_passes_the_step_by():
    text, calls = "pipeline:\n  processors:\n    - mapping: root = this.n + 1\n    - note: {}\n", []
    errors = errors_of(fanfold.loads(text, actions={"note": lambda n: calls.append(n)}), [{"n": 1}, {}])
    assert (calls, [error is None for error in errors]) == ([2], [True, False])


CALLING = {
    "pipeline": lambda call: f"pipeline:\n  processors:\n    - mapping: root = {call.replace('X', 'this')}\n",
    "helix": lambda call: f"steps:\n  - transform:\n      starlang: {call.replace('X', 'body()')}\n",
    "tracecat": lambda call: (
        "title: t\nactions: [{ref: a, action: core.transform.reshape, args: {value: 1}}]\n"
        f"returns: ${{{{ FN.{call.replace('X', 'TRIGGER')} }}}}\n"
    ),
}


@fanfold.function
def padded(values: list[int], width: int = 3):
    values.append(0)
    return tuple(str(value).zfill(width) for value in values[: 6 // width])


@each_dialect
def test_a_function_is_callable_in_every_language(dialect):
    given = [7]
    assert fanfold.loads(CALLING[dialect]("padded(X)"), actions=padded).run(given).value == ["007", "000"]
    assert given == [7]
    failing = fanfold.loads(CALLING[dialect]("padded(X, 0)"), actions=padded)
    assert "`padded` raised ZeroDivisionError" in errors_of(failing, [[1]])[0].error
    for call, expected in [("padded()", "padded"), ("paded(X)", "did you mean `padded`"), ("zzz(X)", "--plugin")]:
        with pytest.raises(fanfold.FlowError, match=expected):
            fanfold.loads(CALLING[dialect](call), actions=padded)


def test_bloblang_can_name_the_arguments():
    flow = fanfold.loads(CALLING["pipeline"]("padded(width:6, values:X)"), actions=padded)
    assert flow.run([7]).value == ["000007"]


def test_wrong_declarations_are_refused():
    with pytest.raises(TypeError, match="cannot wait for an async function"):
        fanfold.function(priced_later)
    with pytest.raises(ValueError, match="`concurrency` must be a whole number above 0"):
        fanfold.step(concurrency=0)

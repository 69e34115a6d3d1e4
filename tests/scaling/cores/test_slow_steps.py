"""Workers run the slow steps of a flow that makes calls, and all that a user can see is as in one process."""

import os

import pytest
from support.cores import same_with_workers

pytestmark = pytest.mark.skipif(not hasattr(os, "fork"), reason="workers are forked")

CALL = "branch: {processors: [http: {url: 'SERVICE/text/a', verb: GET}], result_map: 'root.reply = content().string()'}"
SUM = "range(0, 20000).map_each(i -> i * this.n % 7).sum()"
HEAVY = f"""mapping: |
        meta seen = this.n
        root = this
        root.deep.sum = {SUM}
        root.deep.check = 100 / (this.n % 53)
        root.caught = this.missing.uppercase().catch(error -> error)
        root.huge = this.n * 1000000000000000000000000.5
        root = if this.n % 11 == 0 {{ deleted() }}"""
FILLED = f"""mapping: |
        root.a.first = this.n
        root.id = uuid_v4().length()
        root.a.sum = {SUM}
        root.b.0 = {SUM} + 1
        root.a.last = env("HOME").length()"""
AFTER = "mapping: 'root.result = this\n\n        root.meta = @'"


def pipeline(*steps):
    return "pipeline:\n  processors:\n" + "".join(f"    - {step}\n" for step in steps)


def each(count=200):
    return [{"n": n, "kept": [1.5, None, "é"]} for n in range(1, count)]


FLOWS = {
    "after a call": (pipeline(CALL, HEAVY, AFTER), each()),
    "before a call": (pipeline(HEAVY, CALL), each()),
    "around impure functions": (pipeline(CALL, FILLED), each()),
    "in one record": (
        pipeline(
            "unarchive: {format: json_array}",
            f"parallel: {{processors: [{CALL}, mapping: 'root = {SUM} / (this.n % 53)']}}",
        ),
        [each()],
    ),
    "in a streamed record": (
        pipeline(
            "mapping: root = this.lines",
            "unarchive: {format: json_array}",
            f"parallel: {{processors: [{CALL}, mapping: 'root = {SUM} / (this.n % 53)']}}",
        ),
        [{"lines": [line | {"pad": "x" * 15_000} for line in each()]}],
    ),
    "helix": (
        """
steps:
  - set-header: {name: n, starlang: body().n}
  - target: SERVICE/text/a
  - transform: {starlang: 'sum((1 to 20000) map (($ * header("n")) mod 7)) / (header("n") mod 53)'}
""",
        each(),
    ),
    "tracecat": (
        """
actions:
  - {ref: call, action: core.http_request, args: {method: GET, url: 'SERVICE/text/a'}}
  - ref: sum
    depends_on: [call]
    action: core.transform.reshape
    args: {value: '${{ FN.length(FN.serialize_json(FN.range(TRIGGER.n, 60000))) / (TRIGGER.n % 53) }}'}
returns: ${{ [ACTIONS.call.result.data, ACTIONS.sum.result] }}
""",
        each(),
    ),
}


@pytest.mark.parametrize("name", FLOWS)
def test_the_same_results(space, service, name):
    flow, records = FLOWS[name]
    command = space.prepare(flow.replace("SERVICE", service.url), records)
    seen = same_with_workers(command, space.output, least_ranges=20)
    assert seen["counts"][1] > 150 and seen["counts"][2] == 3 * (name != "around impure functions")


def test_items_come_to_the_first_call_in_input_order(space):
    uneven = "mapping: 'root = [this.n, range(0, 4000 + this.n % 5 * 15000).map_each(i -> i * 2).sum()]'"
    flow = pipeline(uneven, "log: {message: 'at ${! this.0 }'}", "sleep: {duration: 1ms}")
    said = same_with_workers(space.prepare(flow, each()), space.output, workers=3, least_ranges=20)["said"]
    assert "".join(f"at {n}\n" for n in range(1, 200)) in said


def test_digits_that_are_only_passed_on_are_kept(space):
    command = space.prepare(pipeline("sleep: {duration: 1ms}", f"mapping: 'root = [this.exact, {SUM}]'"), [])
    space.input.write_text('{"n": 1, "exact": 0.12345678901234567890123}\n' * 200)
    assert (
        same_with_workers(command, space.output, least_ranges=20)["files"][0].count(b"0.12345678901234567890123") == 200
    )

"""The work of loading and compiling a flow is linear in its steps. It is counted in calls, which do not vary."""

import cProfile
import json
import pstats

import pytest
from support import helix

import fanfold
from fanfold.compiler.passes.stream import find_streamed_paths


def pipeline(step):
    return lambda count: {"pipeline": {"processors": [step(number) for number in range(count)]}}


def calling_workflows(count):
    call = [{"filter": {"starlang": "body() == 0", "steps": [{"target": f"direct://w{n + 1}"}]}} for n in range(count)]
    steps = [*call, helix.body("1")]
    return {"workflows": [helix.workflow(f"w{n}", f"direct://w{n}", step) for n, step in enumerate(steps)]}


def chained_actions(count):
    action = {"action": "core.transform.reshape", "args": {"value": "${{ TRIGGER.id }}"}, "run_if": "${{ TRIGGER.id }}"}
    return {"actions": [action | {"ref": f"a{n}", "depends_on": [f"a{n - 1}"] if n else []} for n in range(count)]}


def chained_for_each(count):
    action = {"action": "core.transform.reshape", "args": {"value": "${{ var.x }}"}}
    action["for_each"] = "${{ for var.x in [TRIGGER.id] }}"
    return {"actions": [action | {"ref": f"a{n}", "depends_on": [f"a{n - 1}"] if n else []} for n in range(count)]}


def splits_between_properties(count):
    def steps(name):
        yield {"set-property": {"name": name, "starlang": "body().id"}}
        yield {"split": {"starlang": f"[property('{name}')]", "steps": [helix.body("{id: body()}")]}}

    return {"steps": [step for n in range(count) for step in steps(f"p{n}")]}


def chained_variables(count):
    variables = "\n".join(f"var v{n + 1} = v{n} + body().id" for n in range(4 * count))
    return {"steps": [helix.body(f"var v0 = 1\n{variables}\n---\nv{4 * count}")]}


FLOWS = {
    "mutations": pipeline(lambda n: {"mutation": f"root.k{n} = this.id + 1"}),
    "choices": pipeline(lambda n: {"switch": [{"check": "@a", "processors": [{"mapping": f"root = k{n}"}]}]}),
    "loops": pipeline(lambda n: {"mutation": f"root.k = [1, 2].map_each(x -> x + this.id + {n})"}),
    "barriers": pipeline(lambda n: {("archive", "unarchive")[n % 2]: {"format": "json_array"}}),
    "workflows": calling_workflows,
    "variables": chained_variables,
    "actions": chained_actions,
    "for_each": chained_for_each,
    "properties": splits_between_properties,
}


def calls_to_compile(document):
    with cProfile.Profile() as profile, fanfold.loads(json.dumps(document, indent=1)) as flow:
        flow.run({"id": 1})
        find_streamed_paths(flow.plan.entries[0].steps, delivers=True)
    return pstats.Stats(profile).total_calls


@pytest.mark.parametrize("make", FLOWS.values(), ids=FLOWS)
def test_four_times_the_steps_take_four_times_the_work(make):
    calls_to_compile(make(2))  # Imports what it needs.
    assert calls_to_compile(make(240)) < 4.2 * calls_to_compile(make(60))

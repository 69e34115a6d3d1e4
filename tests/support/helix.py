"""Helix flows, written as Python data."""

import json

import fanfold

BOOM = {"transform": {"starlang": 'fail("boom")'}}
FAIL_IF_BAD = {"filter": {"starlang": 'body() == "bad"', "steps": [BOOM]}}


def body(starlang):
    return {"transform": {"starlang": starlang}}


def header(name, starlang):
    return {"set-header": {"name": name, "starlang": starlang}}


def split(*steps, on="body()", strategy="none", **options):
    options = {name.replace("_", "-"): value for name, value in options.items()}
    return {"split": {"starlang": on, "aggregation-strategy": strategy, **options, "steps": steps}}


def workflow(name, trigger, *steps):
    return {"id": name, "trigger": trigger, "steps": steps}


def load(*steps):
    return fanfold.loads(json.dumps({"steps": steps}, indent=1))


def write_flow(folder, *workflows):
    path = folder / "flow.yaml"
    path.write_text(json.dumps({"workflows": workflows}, indent=1))
    return path

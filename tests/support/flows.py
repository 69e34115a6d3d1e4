"""Parts of flows and inputs for tests that state one rule for every dialect. `http://SERVICE` is the test's service."""

import json

import pytest

from support import tracecat
from support.helix import workflow
from support.tracecat import action, gather, scatter

SERVICE = "http://SERVICE"
LINES = {"unarchive": {"format": "json_array", "field": "lines"}}
DEDUPE = {"dedupe": {"cache": "seen", "key": "${! this.key }"}}
OWN_INPUT = {"file": {"paths": ["in.jsonl"]}}
SERVER = {"http_server": {"path": "/in"}}
CACHES = {
    name: [{"label": "seen", name: fields}]
    for name, fields in {"memory": {}, "lru": {}, "ttlru": {}, "file": {"directory": "keys"}}.items()
}


def rows(count, **marked):
    """Keys repeat after seven rows. `refuse=[3]` gives row 3 the note "refuse"."""
    notes = {number: note for note, numbers in marked.items() for number in numbers}
    return [{"id": number, "key": f"k{number % 7}", "note": notes.get(number, "")} for number in range(count)]


def orders(count, size=3, **marked):
    lines = rows(size * count, **marked)
    return [{"order": number, "lines": lines[size * number : size * (number + 1)]} for number in range(count)]


def client(path="", **fields):
    return {"url": SERVICE + path, "retries": 0, "timeout": "60s", **fields}


def http(path="", **fields):
    return {"http": client(path, **fields)}


def ask_model():
    return {"openai_chat_completion": {"server_address": SERVICE, "model": "echo", "response_format": "json"}}


def to_service(path="", **fields):
    return {"http_client": client(path, **fields)}


def to_file(path="out.jsonl", **fields):
    return {"file": {"path": path, **fields}}


def target(path="", **fields):
    return {"target": {"uri": SERVICE + path, "timeout": "60s", **fields}}


def helix(*steps):
    return json.dumps({"steps": steps})


def helix_server(*steps):
    return json.dumps({"workflows": [workflow("main", "http://127.0.0.1:1/in", *steps)]})


def post(ref, payload, after="", path="", method="POST", **fields):
    arguments = {"method": method, "url": SERVICE + path, "payload": f"<<{payload}>>", "timeout": 60}
    return action(ref, "core.http_request", after, arguments, **fields)


def scattered(*more, over="TRIGGER.lines", after="", strategy="partition", **fields):
    """Posts each line, and returns the ids of the replies."""
    return tracecat.workflow(
        *more,
        scatter("each", f"<<{over}>>", after),
        post("call", "ACTIONS.each.result", "each"),
        gather("all", "<<ACTIONS.call.result.data.id>>", "call", strategy),
        returns={"order": "<<TRIGGER.order>>", "ids": "<<ACTIONS.all.result>>"},
        **fields,
    )


def deduplicated(*more, **fields):
    """The same, for the lines whose keys are new."""
    new = action("new", "core.transform.deduplicate", "", {"items": "<<TRIGGER.lines>>", "keys": ["key"]})
    return scattered(new, *more, over="ACTIONS.new.result", after="new", **fields)


def each(names, table):
    """Runs a test for each entry of the table, under its key."""
    return pytest.mark.parametrize(names, table.values(), ids=table)

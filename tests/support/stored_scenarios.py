"""What `stored_runs` has each release run. A scenario never changes once a run of it is stored."""

import json
from signal import SIGKILL, SIGTERM

from support import tracecat
from support.helix import body, header, split, workflow
from support.pipelines import GATHER, SPLIT, config
from support.stored_runs import Scenario
from support.tracecat import action, gather, scatter, value

URL = "${FANFOLD_VAR_SERVICE}"
CALL = {"http": {"url": URL, "retries": 0, "timeout": "60s"}}
TARGET = {"target": {"uri": "http://SERVICE", "timeout": "60s"}}
DEDUPE = {"dedupe": {"cache": "seen", "key": "${! this.key }"}}
SERIAL = {"mutation": "root.serial = counter()"}
MEMORY = [{"label": "seen", "memory": {}}]
OWN_INPUT = {"file": {"paths": ["in.jsonl"]}}
TO_TABLE = ("-i", "in.jsonl", "-o", "out.csv")
TRIGGER = "http://127.0.0.1:1/in"
CENTURY = 100 * 365 * 86400


def rows(count, **marked):
    """Keys repeat after seven rows. `hold=[3]` has the service hold row 3, and `refuse` is alike."""
    notes = {number: note for note, numbers in marked.items() for number in numbers}
    return [{"id": number, "key": f"k{number % 7}", "note": notes.get(number, "")} for number in range(count)]


def orders(count, **marked):
    lines = rows(3 * count, **marked)
    return [{"order": number, "lines": lines[3 * number : 3 * number + 3]} for number in range(count)]


def helix(*steps):
    return json.dumps({"steps": steps})


def server(*steps):
    return json.dumps({"workflows": [workflow("main", TRIGGER, *steps)]})


def post(ref, payload, after):
    arguments = {"method": "POST", "url": f"<<VARS.service>>/{ref}", "payload": payload, "timeout": 60}
    return action(ref, "core.http_request", after, arguments)


def scattered(*before, over="TRIGGER.lines", after="", strategy="partition", **fields):
    return tracecat.workflow(
        *before,
        scatter("each", f"<<{over}>>", after),
        post("call", "<<ACTIONS.each.result>>", "each"),
        gather("all", "<<ACTIONS.call.result.data.id>>", "call", strategy),
        returns={"order": "<<TRIGGER.order>>", "ids": "<<ACTIONS.all.result>>"},
        **fields,
    )


def proving(secret):
    """Sends each item together with the secret."""
    return {"processors": [{"mapping": f"root = [this, {secret}]"}, CALL]}


def grouped(size):
    return {"aggregate": {"correlation": "body().id mod 2", "completion-size": size, "steps": [TARGET]}}


LINES = {"mapping": "meta order = this.order\nroot = this.lines"}
WITH_ORDER = {"mutation": "root.order = @order"}
REMEMBER = [
    {
        "branch": {
            "processors": [
                {"cache": {"resource": "seen", "operator": "get", "key": "last"}},
                {"catch": [{"mapping": "root = -1"}]},
            ],
            "result_map": "root.before = this",
        }
    },
    {"cache": {"resource": "seen", "operator": "set", "key": "last", "value": "${! this.id }"}},
]
HELIX_LINES = split(
    TARGET, body('[header("order"), body().id]'), on="body().lines", strategy="list", max_failed_records=9
)
ORDER = header("order", "body().order")
NESTED = [{"groups": [[1, 0, 3], [4], [0, 6]]}, {"groups": [[2]]}, {"groups": [[12], [0]]}]
NEW_LINES = action(
    "new", "core.transform.deduplicate", "", {"items": "<<TRIGGER.lines>>", "keys": ["key"], "expire_seconds": CENTURY}
)
WITH_KEYS = scattered(NEW_LINES, over="ACTIONS.new.result", after="new", title="lines")
"""Without a title its keys would belong to its file, which is in another folder each time."""
DOCUMENT = [{"order": 1, "lines": rows(24, refuse=[2, 17])}]
HELD_DOCUMENT = [{"order": 1, "lines": rows(90, hold=[85])}]
MAP = """
import json, os, urllib.request
import fanfold

def send(row):
    with urllib.request.urlopen(os.environ["FANFOLD_VAR_SERVICE"], json.dumps(row).encode()) as reply:
        return {"id": json.load(reply)["id"], "pair": (row["key"], 2**70)}

with open("in.jsonl") as lines, open("out.txt", "w") as out:
    for outcome in fanfold.map(send, map(json.loads, lines), journal="rows"):
        print(outcome.value, file=out)
"""

SCENARIOS = {
    # Interrupted runs.
    "killed-with-state": Scenario(
        config(DEDUPE, SERIAL, CALL, cache_resources=MEMORY), rows(12, hold=[4]), stop=SIGKILL
    ),
    "killed-after-a-later-record-took-a-key": Scenario(
        config(SPLIT, DEDUPE, CALL, cache_resources=MEMORY),
        [[{"id": 0, "key": "a"}, {"id": 1, "key": "b"}], [{"id": 2, "key": "b", "say": "hold"}]],
        stop=SIGKILL,
        overlapping_calls=2,
    ),
    "stopped-with-state-and-a-table": Scenario(
        config(SERIAL, CALL, *REMEMBER[1:], DEDUPE, cache_resources=MEMORY),
        rows(7, hold=[4]) + rows(2),
        TO_TABLE,
        stop=SIGTERM,
    ),
    "killed-with-a-table": Scenario(
        config(LINES, SPLIT, CALL, WITH_ORDER), orders(4, hold=[7]), TO_TABLE, stop=SIGKILL
    ),
    "killed-with-failures": Scenario(
        config(LINES, SPLIT, CALL, WITH_ORDER), orders(4, refuse=[1, 10], hold=[7]), stop=SIGKILL
    ),
    "killed-with-a-counter-in-its-path": Scenario(
        config(CALL, input=OWN_INPUT, output={"file": {"path": "out/${! counter() }.json", "codec": "all-bytes"}}),
        rows(6, hold=[3]),
        (),
        stop=SIGKILL,
    ),
    "killed-with-computed-paths": Scenario(
        config(CALL, input=OWN_INPUT, output={"file": {"path": "out/${! this.id % 2 }.jsonl"}}),
        rows(6, hold=[3]),
        (),
        stop=SIGKILL,
    ),
    "killed-with-a-call-as-output": Scenario(
        config(SERIAL, input=OWN_INPUT, output={"http_client": CALL["http"]}), rows(6, hold=[3]), (), stop=SIGKILL
    ),
    "killed-in-a-streamed-document": Scenario(
        config(LINES, SPLIT, SERIAL, CALL, WITH_ORDER), HELD_DOCUMENT, stop=SIGKILL
    ),
    "aborted-with-state": Scenario(
        config(
            *REMEMBER,
            DEDUPE,
            SERIAL,
            {"mutation": "root.check = 12 % (this.id - 3)"},
            {"mapping": "root = if this.id == 3 { this.id }"},
            cache_resources=MEMORY,
        ),
        rows(3) + rows(12)[3:],
        ("-i", "in.jsonl", "-o", "out.jsonl", "--max-failures", "0"),
        ("12 % (this.id - 3)", "0"),
    ),
    "helix-killed": Scenario(helix(ORDER, HELIX_LINES), orders(4, hold=[7]), stop=SIGKILL),
    "helix-killed-with-a-file-target": Scenario(
        helix(split(TARGET, {"target": "file://out.txt"}, on="body().lines")), orders(4, hold=[7]), stop=SIGKILL
    ),
    "helix-killed-with-open-groups": Scenario(
        helix(grouped(3), {"target": "http://SERVICE/each"}), rows(9, hold=[8]), stop=SIGKILL
    ),
    "tracecat-killed": Scenario(scattered(), orders(4, hold=[7]), TO_TABLE, stop=SIGKILL),
    "tracecat-killed-with-keys": Scenario(WITH_KEYS, orders(4, hold=[4]), stop=SIGKILL),
    # Finished runs with failures.
    "nested-splits": Scenario(
        config({"mapping": "root = this.groups"}, SPLIT, SPLIT, {"mapping": "root = 12 % this"}),
        NESTED,
        fix=("12 % this", "(12 % this).catch(0)"),
    ),
    "split-by-field": Scenario(
        config({"unarchive": {"format": "json_array", "field": "lines"}}, CALL), orders(3, refuse=[1, 8]), TO_TABLE
    ),
    "split-by-key": Scenario(
        config({"unarchive": {"format": "json_map"}}, CALL, {"mutation": "root.name = @archive_key"}),
        [dict(zip("abc", rows(3, refuse=[1]), strict=True))],
    ),
    "batches": Scenario(config(LINES, SPLIT, {"split": {"size": 2}}, CALL, GATHER), orders(3, refuse=[1, 8])),
    "grouped-batches": Scenario(
        config(LINES, SPLIT, {"group_by_value": {"value": "${! this.id % 2 }"}}, GATHER, CALL), orders(2, refuse=[2])
    ),
    "batches-at-the-output": Scenario(
        config(
            input=OWN_INPUT, output={"http_client": CALL["http"] | {"batching": {"count": 2, "processors": [GATHER]}}}
        ),
        rows(6, refuse=[3]),
        (),
    ),
    "whole-records": Scenario(config(CALL), rows(5, refuse=[0, 3])),
    "streamed-document": Scenario(config(LINES, SPLIT, CALL, WITH_ORDER), DOCUMENT),
    "helix-gather": Scenario(helix(ORDER, HELIX_LINES), orders(3, refuse=[1, 8])),
    "helix-failed-split": Scenario(helix(split(TARGET, on="body().lines", strategy="list")), orders(3, refuse=[1, 8])),
    "helix-nested-splits": Scenario(
        helix(
            split(
                split(body("12 mod body()"), strategy="list", max_failed_records=9), on="body().groups", strategy="map"
            )
        ),
        NESTED,
        fix=("12 mod body()", "if (body() == 0) 0 else 12 mod body()"),
    ),
    "helix-multicast": Scenario(
        helix(
            {
                "multicast": {
                    "aggregation-strategy": "list",
                    "max-failed-records": 9,
                    "steps": [body("body().id"), TARGET],
                }
            }
        ),
        rows(3, refuse=[1]),
    ),
    "helix-streamed-document": Scenario(helix(ORDER, HELIX_LINES), DOCUMENT),
    "helix-streamed-split-that-stopped": Scenario(helix(split(TARGET, on="body().lines", strategy="list")), DOCUMENT),
    "helix-failed-group": Scenario(helix(grouped(9)), rows(6, refuse=[3])),
    "tracecat-gather": Scenario(scattered(), orders(3, refuse=[1, 8]), TO_TABLE),
    "tracecat-gather-that-raises": Scenario(scattered(strategy="raise"), orders(3, refuse=[1, 8])),
    "tracecat-streamed-document": Scenario(scattered(), DOCUMENT),
    "tracecat-fork": Scenario(
        tracecat.workflow(
            scatter("group", "<<TRIGGER.groups>>"),
            scatter("number", "<<ACTIONS.group.result>>", "group"),
            value("rest", "<<12 % ACTIONS.number.result>>", "number"),
            gather("rests", "<<ACTIONS.rest.result>>", "rest"),
            gather("all", "<<ACTIONS.rests.result>>", "rests"),
            post("beside", "<<TRIGGER>>", ""),
            value("both", ["<<ACTIONS.all.result>>", "<<ACTIONS.beside.result.data>>"], "all beside"),
            returns="<<ACTIONS.both.result>>",
        ),
        NESTED,
        fix=("12 % ACTIONS.number.result", "12 % (ACTIONS.number.result || 1)"),
    ),
    # Secrets in the context of failed items.
    "secret-in-a-variable": Scenario(
        config({"mapping": 'meta proof = "${FANFOLD_SECRET_LAB_KEY}"\nroot = this.lines'}, SPLIT, proving("@proof")),
        orders(2, refuse=[1, 4]),
    ),
    "secret-in-the-flow": Scenario(
        helix(
            {"set-header": {"name": "Authorization", "constant": "Bearer written-in-the-flow"}},
            {"set-header": {"name": "proof", "starlang": 'header("Authorization")'}},
            split({"transform": {"starlang": '[body(), header("proof")]'}}, TARGET, on="body().lines"),
        ),
        orders(2, refuse=[2]),
    ),
    # Servers.
    "server-with-failures": Scenario(
        server(split(TARGET, on="body().lines", max_failed_records=9)), orders(3, refuse=[1, 8]), (), serves=True
    ),
    "tracecat-server-with-failures": Scenario(scattered(), orders(3, refuse=[1, 8]), (), stop=SIGKILL, serves=True),
    "server-with-open-groups": Scenario(server(grouped(3)), rows(5), (), stop=SIGKILL, serves=True, later=rows(10)[5:]),
    # What outlasts a run.
    "tracecat-keys": Scenario(WITH_KEYS, orders(1), later=orders(3)),
    "file-cache": Scenario(
        config(DEDUPE, CALL, cache_resources=[{"label": "seen", "file": {"directory": "."}}]),
        [{"key": key} for key in ("a", "b c", "é", "d/e", "f%41", "g:h")],
        later=[{"key": key} for key in ("new", "a", "b c", "é", "d/e", "f%41", "g:h")],
    ),
    "map": Scenario(MAP, rows(6, refuse=[2]), script=True, later=rows(8, refuse=[2])),
}

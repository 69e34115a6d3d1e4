"""Units of work, against real HTTP, file and Kafka targets."""

import json

import pytest
from support.cli import fanfold, json_lines
from support.helix import BOOM, FAIL_IF_BAD, body, header, split, workflow, write_flow
from support.kafka import kafka  # noqa: F401

from fanfold.runtime.unit_of_work import enqueue, turns


@pytest.fixture(params=["http", "file", "computed file", "kafka"])
def target(request, tmp_path):
    """A transacted target, and a function that gives what has reached it."""
    if request.param == "http":
        service = request.getfixturevalue("service")
        return f"{service.url}/echo?transacted=true", lambda: [sent.body.decode() for sent in service.requests]
    if request.param == "kafka":
        cluster = request.getfixturevalue("kafka")
        uri = f"kafka://out?brokers={cluster.brokers}&transacted=true"
        return uri, lambda: [record.value().decode() for record in cluster.records("out")]
    path = tmp_path / "new" / "k.txt"
    name = "k" if request.param == "file" else "{HelixKafkaKey}"
    return f"file://{path.parent}/{name}.txt?transacted=true", lambda: path.read_text().split()


def run(tmp_path, records, *workflows):
    flow = write_flow(tmp_path, *workflows)
    return fanfold("run", flow, stdin="".join(json.dumps(record) + "\n" for record in records))


def main(*steps):
    return workflow("main", "stdin://", header("HelixKafkaKey", '"k"'), *steps)


def test_a_shared_unit_commits_in_index_order_or_not_at_all(tmp_path, target):
    uri, arrived = target
    slow_first = {"delay": {"starlang": 'if (property("HelixSplitIndex") == 0) 50 else 0'}}
    kept = {"filter": {"starlang": 'body() != "dropped"'}}
    items = split(slow_first, {"target": uri}, FAIL_IF_BAD, kept, parallel=True, share_unit_of_work=True)
    done = run(tmp_path, [["a", "dropped", "b"], ["c", "bad"], ["d"]], main(items))
    assert (done.returncode, arrived()) == (3, ["a", "dropped", "b", "d"])


def test_an_items_own_unit_is_committed_whatever_becomes_of_the_others(tmp_path, target):
    uri, arrived = target
    done = run(tmp_path, [["a", "bad", "c"]], main({"target": uri}, split({"target": uri}, FAIL_IF_BAD)))
    assert (done.returncode, arrived()) == (1, ["a"])


def test_a_failure_in_mid_commit_leaves_the_earlier_sends_only(tmp_path, target, service):
    uri, arrived = target
    refused = {"target": {"uri": f"{service.url}/status/500?transacted=true", "method": "GET"}}
    done = run(tmp_path, ["a"], main({"target": uri}, refused, body('"b"'), {"target": uri}))
    assert (done.returncode, [sent for sent in arrived() if sent]) == (1, ["a"])


def test_a_transacted_call_runs_on_a_copy_with_a_unit_of_its_own(tmp_path):
    later = {"target": "stdout://?transacted=true"}
    caller = main({"target": "direct://sub?transacted=true"}, body("body() + 1"), later, {"target": "stdout://"})
    called = workflow("sub", "direct://sub", body("body() * 10"), later, {"filter": {"starlang": "body() < 50"}}, BOOM)
    assert json_lines(run(tmp_path, [7, 1], caller, called).stdout) == [8, 70, 8, 2]


def test_the_sends_of_one_transaction_take_one_turn():
    unit = None
    for step, request, transaction in [("a", 1, "db"), ("b", 2, None), ("c", 3, "db")]:
        unit = enqueue(unit, step, request, transaction)
    assert turns(json.loads(json.dumps(unit))) == [("a", [1, 3]), ("b", 2)]

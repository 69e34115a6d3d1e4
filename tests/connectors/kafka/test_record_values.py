"""Numbers in records keep their digits, and a bad element of a record costs only itself."""

import json

import pytest
from support.json_values import LONG, exactly

import fanfold

FLOWS = {
    "pipeline": """
input: {kafka: {addresses: [BROKERS], topics: [in], consumer_group: g}}
pipeline: {processors: [unarchive: {format: json_array, field: rows}]}
output: {kafka: {addresses: [BROKERS], topic: out}}
""",
    "helix": """
workflows:
  - id: relay
    trigger: kafka://in?brokers=BROKERS&from=earliest
    steps: [split: {starlang: body().rows, steps: [target: "kafka://out?brokers=BROKERS"]}]
""",
}


@pytest.mark.parametrize("dialect", FLOWS)
def test_a_record_keeps_its_numbers_and_loses_only_its_bad_element(kafka, started, tmp_path, dialect):
    (tmp_path / "flow.yaml").write_text(FLOWS[dialect].replace("BROKERS", kafka.brokers))
    kafka.produce("in", [f'{{"rows": [NaN, {", ".join(LONG)}]}}'.encode()])
    started("run", tmp_path / "flow.yaml")
    kafka.wait_for("out", len(LONG))
    assert sorted(exactly(record.value()) for record in kafka.records("out")) == sorted(map(exactly, LONG))


def test_a_null_body_in_tracecat_is_a_tombstone(kafka):
    arguments = {"addresses": [kafka.brokers], "topic": "out", "key": "k", "body": "${{ TRIGGER.value }}"}
    action = {"ref": "send", "action": "fanfold.kafka", "args": arguments}
    with fanfold.loads(json.dumps({"title": "Send", "actions": [action]})) as flow:
        for value in (None, "", "null"):
            flow.run({"value": value})
    assert [record.value() for record in kafka.records("out")] == [None, b"", b"null"]

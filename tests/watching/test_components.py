"""The metrics of a pipeline's components, under Benthos's names and labels."""

import json
import os

import pytest
from prometheus_client import parser
from support.cli import free_port, wait_for_port, wait_until
from support.client import ask
from support.watching import PIPELINE, orders

from fanfold import runs
from fanfold.base.spans import SourceText
from fanfold.jobs.manifest import Environment
from fanfold.jobs.request import Request
from fanfold.jobs.starting import start
from fanfold.plan.nodes import Call
from fanfold.plan.walk import walk
from fanfold.runtime import metrics
from fanfold.runtime.connections import ConnectionStatus
from fanfold.runtime.metrics import MOST_SERIES, record_metric, registry
from fanfold.scaling import cores
from fanfold.watching.components import ComponentMetrics
from fanfold.watching.metrics import _of_connections


@pytest.fixture(autouse=True)
def served():
    registry.serving = "always"


def parsed(text):
    """Each value by its series, written as `name label=value ...` with the labels in order."""
    lines = "\n".join(line for line in text.splitlines() if not line.startswith("#"))
    samples = (each for family in parser.text_string_to_metric_families(lines + "\n") for each in family.samples)
    return {
        " ".join([each.name, *(f"{k}={v}" for k, v in sorted(each.labels.items()))]): each.value for each in samples
    }


def shown():
    return parsed(ComponentMetrics(registry).as_text().decode())


def run(space, flow, records):
    space.prepare(flow, records)
    runs.start(space.flow, input=space.input, output=space.output)
    return shown()


def test_processors_count_messages_batches_and_errors(space):
    found = run(space, PIPELINE + "    - catch: [{mapping: root = deleted()}]\n", orders(2))
    names = "received", "batch_received", "sent", "batch_sent", "error"

    def counts(labels):
        return [found[f"processor_{name} {labels}"] for name in names]

    assert counts("label=items path=root.pipeline.processors.1") == [2, 2, 6, 2, 0]
    assert counts("label=price path=root.pipeline.processors.2") == [6, 2, 6, 2, 2]
    assert counts("label= path=root.pipeline.processors.3")[::2] == [6, 4, 0]
    assert counts("label= path=root.pipeline.processors.3.catch.0")[::2] == [2, 0, 0]
    assert found["processor_latency_ns label=price path=root.pipeline.processors.2 quantile=0.99"] > 0
    assert (found["input_received label= path=root.input"], found["output_sent label= path=root.output"]) == (2, 4)
    assert b"# TYPE input_received counter\n" in ComponentMetrics(registry).as_text()


def test_caches_rate_limits_and_batches(space):
    flow = """
    input: {batched: {child: {stdin: {}}, policy: {count: 2}}}
    cache_resources: [{label: seen, memory: {}}]
    rate_limit_resources: [{label: slow, local: {count: 100, interval: 1h}}]
    processor_resources: [{label: once, dedupe: {cache: seen, key: '${! this }'}}]
    pipeline:
      processors:
        - resource: once
        - rate_limit: {resource: slow}
        - cache: {resource: seen, operator: get, key: '${! this * 2 - 1 }'}
    """
    found = run(space, flow, [1, 2, 2, 1])
    cache = [
        found[f"cache_{name} label=seen operation={operation} path=root.cache_resources"]
        for name, operation in (
            ("success", "add"),
            ("duplicate", "add"),
            ("success", "get"),
            ("not_found", "get"),
            ("error", "get"),
        )
    ]
    assert cache == [2, 2, 1, 1, 0]
    assert [
        found[f"rate_limit_{name} label=slow path=root.rate_limit_resources"] for name in ("checked", "triggered")
    ] == [2, 0]
    assert found["processor_received label=once path=root.processor_resources"] == 4
    assert found["batch_created label= mechanism=count path=root.input.batching"] == 2


def test_a_server_shows_each_input_and_output_inside_others(space, service, started):
    port = free_port()
    service.respond = lambda _: (400, {})
    refusing = {"label": "api", "http_client": {"url": service.url, "retries": 0}}
    cases = [{"output": {"fallback": [refusing, {"label": "store", "file": {"path": str(space.output)}}]}}]
    flow = {"http": {"address": f":{port}"}, "metrics": {"prometheus": {}}, "output": {"switch": {"cases": cases}}}
    space.flow.write_text(json.dumps(flow | {"input": {"broker": {"inputs": [{"label": "door", "http_server": {}}]}}}))
    started("run", space.flow)
    wait_for_port(port)
    wait_until(lambda: ask(port, "/ready", method="GET").status == 200)
    assert [ask(port, "/post", "1").status for _ in range(3)] == [200] * 3
    found = parsed(ask(port, "/metrics", method="GET").text)
    door, tier = "label=door path=root.input.broker.inputs.0", "path=root.output.switch.0.output.fallback"
    assert [found[f"input_{name} {door}"] for name in ("received", "latency_ns_count", "connection_up")] == [3, 3, 1]
    assert [found[f"output_{name} label=api {tier}.0"] for name in ("sent", "error")] == [0, 3]
    assert [found[f"output_{name} label=store {tier}.1"] for name in ("sent", "error", "connection_up")] == [3, 0, 1]
    assert found["fanfold_ready"] == 1 and "output_sent label= path=root.output" not in found


def test_a_mapping_renames_merges_and_deletes_series(space):
    mapping = 'meta = deleted()\nmeta env = "prod"\n'
    mapping += 'root = if this.has_prefix("processor") { "my_" + this } else { deleted() }'
    section = {"mapping": mapping, "prometheus": {"use_histogram_timing": True, "histogram_buckets": [0, 1000]}}
    found = run(space, f"metrics: {json.dumps(section)}\n{PIPELINE}", orders(1))
    assert found["my_processor_received env=prod"] == 5 and all(name.startswith("my_") for name in found)
    assert [found[f"my_processor_latency_ns_bucket env=prod le={le}"] for le in (0, 1000, "+Inf")] == [0, 5, 5]


def test_workers_report_their_counts(space):
    space.prepare(PIPELINE, orders(6000))
    job = start(Request(flow=str(space.flow), input=str(space.input), output=str(space.output)), journal=False)
    assert cores.obstacle(job.prepared) is None
    cores.spread(job, 2)
    job.run()
    found = shown()
    assert found["processor_error label=price path=root.pipeline.processors.2"] == 6000
    assert found["output_sent label= path=root.output"] == len(space.results()) == 12_000


def test_connections_and_lag_are_shown():
    status = ConnectionStatus("Kafka at localhost")
    status.note_up()
    status.note_down()
    status.note_down()
    status.lag = {("orders", "0"): 7}
    registry.ports.append(("input", "redpanda", (("label", "in"),), lambda: [status]))
    assert list(shown().values()) == [1, 1, 1, 7] and "redpanda_lag label=in partition=0 topic=orders" in shown()
    assert [(each.labels, each.value) for family in _of_connections([status]) for each in family.samples] == [
        ({"to": "Kafka at localhost"}, 0),
        ({"topic": "orders", "partition": "0"}, 7),
    ]


@pytest.mark.parametrize(("serving", "section"), [("never", "metrics: {prometheus: {}}"), ("if asked", "")])
def test_a_flow_has_no_code_for_metrics_that_are_not_served(serving, section):
    registry.serving = serving
    plan = Request(flow="f.yaml").plan(SourceText("f.yaml", section + PIPELINE), Environment())
    assert not any("meter" in str(node.function) for node in walk(plan.entries) if isinstance(node, Call))
    assert not metrics.registry.series


def test_labels_from_data_cannot_grow_without_bound():
    for number in range(MOST_SERIES + 10):
        record_metric("counter", "seen", {"id": str(number)}, 1)
    assert len(registry.series) == MOST_SERIES


def test_a_template_maps_the_metrics_of_what_it_gives(space):
    mapping = 'meta use = $label\nroot = if this.has_suffix("_received") { "my_" + this } else { deleted() }'
    made = {"processor": 'root.try = [{"dedupe": {"cache": "seen", "key": "k"}}]', "cache": "root.memory = {}"}
    for kind in made:
        template = {"name": "mine", "type": kind, "mapping": made[kind], "metrics_mapping": mapping}
        (space.folder / f"{kind}.json").write_text(json.dumps(template))
    flow = """
    metrics: {mapping: root = "all_" + this}
    cache_resources: [{label: seen, mine: {}}]
    pipeline: {processors: [{label: first, mine: {}}, noop: {}]}
    """
    space.prepare(flow, [1, 2])
    files = {"flow": str(space.flow), "input": str(space.input), "output": str(space.output)}
    start(Request(**files, template_files=(f"{space.folder}/*.json",)), journal=False).run()
    found = shown()
    assert found["all_my_processor_received label= path=root.pipeline.processors.0.try.0 use=first"] == 2
    assert found["all_processor_sent label= path=root.pipeline.processors.1"] == 1
    assert not [name for name in found if "cache" in name or "templates" in name or "sent label=first" in name]


def test_inproc_is_counted_at_both_ends(tmp_path):
    (tmp_path / "a.yaml").write_text("input: {generate: {count: 3, interval: '', mapping: '1'}}\noutput: {inproc: x}")
    (tmp_path / "b.yaml").write_text("input: {broker: {inputs: [inproc: x]}}\noutput: {drop: {}}")
    start(Request(flow=os.devnull, streams=(str(tmp_path),)), journal=False).run()
    assert {name: value for name, value in shown().items() if name.startswith(("input_received", "output_sent"))} == {
        "input_received label= path=root.input stream=a": 3,
        "output_sent label= path=root.output stream=a": 3,
        "input_received label= path=root.input.broker.inputs.0 stream=b": 3,
        "output_sent label= path=root.output stream=b": 3,
    }


def test_the_exporter_may_be_named_under_type():
    request = Request(flow="", overrides=("metrics.type=prometheus",))
    plan = request.plan(SourceText("flow.yaml", ""), Environment())
    assert plan.metrics.port == 4195 and not plan.warnings

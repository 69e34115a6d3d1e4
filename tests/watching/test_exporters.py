import socket
import threading

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from prometheus_client.parser import text_string_to_metric_families
from support.cli import fanfold, free_port, wait_until
from support.client import fetch
from support.models import chat, pipeline
from support.service import Service
from support.watching import PIPELINE, announced, calling, orders

SERVER = "input: {http_server: {path: /in}}\n"


def scraped(url):
    families = text_string_to_metric_families(fetch(url + "/metrics").text)
    samples = [sample for family in families for sample in family.samples]
    return {
        (each.name, *(v for k, v in each.labels.items() if k not in ("label", "path"))): each.value for each in samples
    }


def test_metrics_have_the_tokens_of_language_models(space, models, started):
    space.flow.write_text(pipeline(chat(models), input={"http_server": {"path": "/in"}}, output={"drop": {}}))
    port = free_port()
    url = announced(started("run", space.flow, "--listen", port, "--metrics", 0))
    wait_until(lambda: fetch(url + "/ready").status == 200)
    fetch(f"http://127.0.0.1:{port}/in", "POST", '{"text": "hello"}')
    found = scraped(url)
    assert [found["fanfold_tokens_total", kind] for kind in ("read", "written")] == [models.read, models.written]


def test_metrics_follow_the_run_and_readiness_ends_with_sigterm(space, service, started):
    space.flow.write_text(SERVER + calling(service.url))
    port = free_port()
    process = started("run", space.flow, "--listen", port, "--metrics", 0)
    url, server = announced(process), f"http://127.0.0.1:{port}/in"
    wait_until(lambda: fetch(url + "/ready").status == 200)
    for status in (200, 200, 404):
        fetch(server, "POST", f'["status", {status}]')
    found = scraped(url)
    assert (found["fanfold_settled_items_total", "succeeded"], found["fanfold_items", "failed"]) == (2, 1)
    assert found["fanfold_failures_total", "ask"] == found["fanfold_call_seconds_count", "failed", "ask"] == 1
    assert found["fanfold_call_seconds_count", "succeeded", "ask"] == 2

    go = threading.Event()
    service.respond = lambda _: (go.wait(60) and 200, {})
    held = threading.Thread(target=fetch, args=(server, "POST", '["held", 1]'))
    held.start()
    wait_until(lambda: service.open)
    process.terminate()
    wait_until(lambda: fetch(url + "/ready").status == 503)
    assert (fetch(url + "/ping").status, fetch(url + "/other").status) == (200, 404)
    go.set()
    held.join()
    assert process.wait(60) == 0


@pytest.mark.parametrize("shares_the_port", [True, False])
def test_a_pipeline_serves_its_own_metrics(space, started, monkeypatch, shares_the_port):
    monkeypatch.setenv("API_TOKEN", "hush-hush")
    port = free_port()
    space.flow.write_text(f"""
    http: {{address: ":{port}"}}
    metrics: {{prometheus: {{}}}}
    input: {{http_server: {{path: /in, address: "{"" if shares_the_port else ":0"}"}}}}
    pipeline:
      processors:
        - metric: {{type: counter, name: seen, labels: {{who: '${{! env("API_TOKEN") }}'}}}}
        - metric: {{type: counter_by, name: cents_total, value: '${{! this }}'}}
        - metric: {{type: gauge, name: last.value, value: '${{! this }}'}}
        - metric: {{type: timing, name: took, value: '${{! this }}'}}
    """)
    process = started("run", space.flow)
    url = announced(process)
    server = url if shares_the_port else announced(process)
    assert [fetch(server + "/in", "POST", body).status for body in ("5", "2")] == [200, 200]
    found = scraped(f"http://127.0.0.1:{port}")
    # The parser adds `_total` to the name of a counter.
    names = [("seen_total", "${API_TOKEN}"), ("cents_total",), ("last_value",), ("took_sum",), ("took_count",)]
    assert [found[name] for name in names] == [2, 7, 2, 7, 2]


def test_a_port_that_is_taken_stops_a_run_only_if_it_was_asked_for(space):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        refused = space.run(PIPELINE, orders(1, bad=3), "--metrics", port)
        assert refused.returncode == 2 and "--metrics: cannot listen" in refused.stderr and not space.output.exists()
        done = space.run(f"http: {{address: ':{port}'}}\nmetrics: {{prometheus: {{}}}}{PIPELINE}", orders(1, bad=3))
    assert done.returncode == 0 and "warning: no metrics are served" in done.stderr


@pytest.mark.parametrize(
    ("section", "warning"),
    [
        ("metrics: {statsd: {}}", "nothing is exported to `statsd`"),
        ("metrics: {prometheus: {push_job_name: x}}\nhttp: {enabled: false}", "`push_job_name` has no effect"),
        ("metrics: {prometheus: {}}\nhttp: {basic_auth: {enabled: true}}", "no metrics are served"),
        ("tracer: {jaeger: {}}", "use --traces"),
    ],
)
def test_what_is_not_exported_draws_a_warning(space, section, warning):
    said = space.run(section + PIPELINE, []).stderr
    assert warning in said and "metrics are at" not in said


@pytest.mark.parametrize("option", [("--metrics", "soon"), ("--traces", "collector")])
def test_a_bad_address_is_refused(space, option):
    done = fanfold(*space.prepare(PIPELINE, []), *option)
    assert done.returncode == 2 and option[0] in done.stderr


def test_traces_have_a_span_for_the_run_and_for_each_call(space, service, monkeypatch):
    monkeypatch.setenv("API_TOKEN", "hush-hush")
    flow = calling(service.url).replace("', retries", "?key=${API_TOKEN}', retries")
    with Service() as collector:
        collector.respond = lambda _: (200, b"")
        space.run(flow, [["status", 200], ["status", 404]], "--traces", collector.url)
    assert all(sent.path == "/v1/traces" and b"hush" not in sent.body for sent in collector.requests)
    resources = [
        each for sent in collector.requests for each in ExportTraceServiceRequest.FromString(sent.body).resource_spans
    ]
    *calls, run = [span for resource in resources for scope in resource.scope_spans for span in scope.spans]
    assert run.name == "run flow.yaml" and {call.parent_span_id for call in calls} == {run.span_id}
    assert sorted((call.name, call.status.code, call.attributes[0].value.string_value) for call in calls) == [
        ("ask", run.status.STATUS_CODE_UNSET, "0"),
        ("ask", run.status.STATUS_CODE_ERROR, "1"),
    ]


def test_a_collector_that_refuses_does_not_fail_the_run(space, service):
    done = space.run(PIPELINE, orders(1, bad=3), "--traces", service.url + "/status/400")
    assert done.returncode == 0 and "warning: traces:" in done.stderr

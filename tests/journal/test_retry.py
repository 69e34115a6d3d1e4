import os
import signal
import time

import pytest
from support.cli import fanfold

HELIX = """
workflows:
  - id: main
    trigger: direct://main
    steps:
      - set-header: {name: batch, starlang: uuid()}
      - target: direct://orders
      - set-body: {starlang: '{orders: body(), batch: header("batch")}'}
  - id: orders
    trigger: direct://orders
    steps:
      - split:
          starlang: body()
          aggregation-strategy: list
          steps:
            - split:
                starlang: body()
                max-failed-records: 100
                aggregation-strategy: list
                steps:
                  - filter: {starlang: body() != 5}
                  - set-body: {starlang: '[12 / body(), property("HelixSplitIndex"), "v1"]'}
"""
TRACECAT = """
actions:
  - {ref: hello, action: core.http_request, args: {method: GET, url: SERVICE/echo/hello}}
  - {ref: aside, action: core.http_request, args: {method: GET, url: SERVICE/echo/aside}}
  - {ref: hosts, action: core.transform.scatter, depends_on: [hello], args: {collection: '${{ TRIGGER }}'}}
  - ref: check
    action: core.http_request
    depends_on: [hosts]
    args: {method: GET, url: 'SERVICE/status/${{ ACTIONS.hosts.result }}/x'}
  - ref: all
    action: core.transform.gather
    depends_on: [check]
    args: {items: '${{ [ACTIONS.check.result.data.status, ACTIONS.hello.result.data.path] }}'}
  - ref: report
    action: core.http_request
    depends_on: [all]
    args: {method: POST, url: SERVICE/echo/report, payload: {n: '${{ FN.length(ACTIONS.all.result) }}'}}
returns:
  hosts: ${{ ACTIONS.all.result }}
  aside: ${{ ACTIONS.aside.result.data.path }}
  report: ${{ ACTIONS.report.result.data.body.n }}
"""
ARCHIVES = """
pipeline:
  processors:
    - unarchive: {format: json_array}
    - for_each:
        - unarchive: {format: json_array}
        - mapping: root = [12 / this, "v1"]
        - archive: {format: json_array}
    - archive: {format: json_array}
"""


def test_mended_items_take_their_places_in_nested_gathers(space):
    assert space.run(HELIX, [[[1]], [[2, 5, 0, 3], [4]], [[0], [0, 6]], [[12]]]).returncode == 3
    before = space.results()
    assert space.counts() == (6, 3, 1, 0)
    space.edit('[12 / body(), property("HelixSplitIndex"), "v1"]', '[0, property("HelixSplitIndex"), "v2"]')
    assert space.retry().returncode == 0
    after = space.results()
    assert [result["orders"] for result in after] == [
        [[[12, 0, "v1"]]],
        [[[6, 0, "v1"], [0, 2, "v2"], [4, 3, "v1"]], [[3, 0, "v1"]]],
        [[[0, 0, "v2"]], [[0, 0, "v2"], [2, 1, "v1"]]],
        [[[1, 0, "v1"]]],
    ]
    assert [result["batch"] for result in after] == [result["batch"] for result in before]
    assert space.counts() == (9, 0, 1, 0)


def test_a_split_that_stopped_goes_on_with_its_unfinished_items(space, service):
    flow = f"""
steps:
  - split:
      starlang: body()
      aggregation-strategy: map
      steps:
        - set-header: {{name: code, starlang: body()}}
        - target: {service.url}/status/{{code}}
  - target: {service.url}/echo/after
"""
    assert space.run(flow, [[200, 404, 201], [202]]).returncode == 3
    assert space.counts() == (2, 1, 0, 1)
    service.requests.clear()
    space.edit("starlang: body()}", "starlang: 'if (body() == 404) 204 else body()'}")
    assert space.retry().returncode == 0
    assert [request.path for request in service.requests] == ["/status/204", "/status/201", "/echo/after"]
    assert space.results()[1]["body"] == {"0": {"status": 200}, "1": None, "2": {"status": 201}}
    assert space.counts() == (4, 0, 0, 0)


def test_effects_after_a_gather_are_repeated_only_when_asked(space, service):
    assert space.run(TRACECAT.replace("SERVICE", service.url), [[200, 404, 500, 201]]).returncode == 3
    first_keys = {request.headers["Idempotency-Key"] for request in service.requests}
    service.requests.clear()
    refused = space.retry()
    assert refused.returncode == 2
    assert refused.stderr.splitlines()[1:] == ["  report", "give --yes to go on"]

    space.edit("${{ ACTIONS.hosts.result }}/x", "${{ 202 if ACTIONS.hosts.result == 404 else 500 }}/x")
    assert space.retry("--yes").returncode == 3
    assert sorted(request.path for request in service.requests) == ["/echo/report", "/status/202/x", "/status/500/x"]
    assert first_keys.isdisjoint(request.headers["Idempotency-Key"] for request in service.requests)
    space.edit("else 500", "else 203")
    assert space.retry("--yes").returncode == 0
    hosts = [[code, "/echo/hello"] for code in (200, 202, 203, 201)]
    assert space.results() == [{"hosts": hosts, "aside": "/echo/aside", "report": 4}]


def test_an_archive_that_was_held_back_is_completed(space):
    assert space.run(ARCHIVES, [[[1, 0, 2], [3], [0]], [[4]]]).returncode == 3
    assert (space.results(), space.counts()) == ([[[[3, "v1"]]]], (1, 5, 0, 0))
    assert [failure["path"] for failure in space.failures()] == [[0, 0, 1], [0, 2, 0]]
    space.edit('[12 / this, "v1"]', '[this, "v2"]')
    assert space.retry().returncode == 0
    assert space.results()[1] == [[[12, "v1"], [0, "v2"], [6, "v1"]], [[4, "v1"]], [[0, "v2"]]]
    assert space.counts() == (6, 0, 0, 0)


def test_a_parent_that_failed_is_run_again_once(space):
    flow = """
pipeline:
  processors:
    - mapping: meta rate = 10 / this.divisor
    - unarchive: {format: json_array, field: items}
    - mapping: root = this * @rate
"""
    assert space.run(flow, [{"divisor": 0, "items": [1, 2, 2**70]}]).returncode == 3
    assert (len(space.failures()), space.counts()) == (1, (0, 3, 0, 0))
    space.edit("10 / this.divisor", "2")
    assert space.retry().returncode == 0
    assert (space.results(), space.counts()) == ([2, 4, 2**71], (3, 0, 0, 0))
    assert "has no failed items" in space.retry().stderr


@pytest.mark.parametrize("dialect", ["pipeline", "tracecat"])
def test_an_item_of_a_streamed_document_is_retried_without_it(space, dialect):
    flow = {
        "pipeline": """
pipeline:
  processors:
    - mapping: meta id = this.id
    - unarchive: {format: json_array, field: items}
    - mapping: root = [@id, 1 / this.n]
""",
        "tracecat": """
- {ref: s, action: core.transform.scatter, args: {collection: '${{ TRIGGER.items }}'}}
- {ref: g, action: core.transform.gather, depends_on: [s], args: {items: '${{ [TRIGGER.id, 1 / ACTIONS.s.result.n] }}'}}
""",
    }[dialect]
    items = [{"n": 0 if at == 70_000 else 1, "padding": "x" * 100} for at in range(100_000)]
    assert space.run(flow, [{"items": items, "id": "a"}]).returncode == 3
    os.remove(space.input)
    space.edit("1 / ", "7 + ")
    assert space.retry().returncode == 0
    results = space.results() if dialect == "pipeline" else space.results()[0]["g"]["result"]
    assert (len(results), results[-1 if dialect == "pipeline" else 70_000]) == (100_000, ["a", 7])


@pytest.mark.parametrize(
    "holder",
    [
        'while: {check: this.type() == "array", processors: [SPLIT]}',
        "switch: [{fallthrough: true, processors: [SPLIT]}, {check: 'false', processors: [SPLIT]}]",
        "switch: [{continue: true, processors: [SPLIT]}, {processors: [SPLIT]}]",
    ],
)
def test_an_item_retried_inside_a_loop_or_a_switch_goes_through_the_rest_of_it(space, holder):
    split = "{mapping: 'root = if this == [0] { throw(\"no\") } else { this }'}, {unarchive: {format: json_array}}"
    assert space.run(f"pipeline: {{processors: [{holder.replace('SPLIT', split)}]}}", [[[1], [0]]]).returncode == 3
    space.edit("[0]", "[9]")
    assert (space.retry().returncode, space.results()) == (0, [1, 0])


def test_a_retried_item_is_no_duplicate_of_itself(space):
    flow = f"""
pipeline: {{processors: [dedupe: {{cache: seen, key: '${{! this }}'}}, mapping: root = 6 / this]}}
cache_resources: [{{label: seen, file: {{directory: {space.folder}/seen}}}}]
"""
    assert space.run(flow, [2, 0, 0, 2]).returncode == 3
    space.edit("6 / this", "this")
    assert (space.retry().returncode, space.results(), space.counts()) == (0, [3, 0], (2, 0, 2, 0))


def test_a_line_that_could_not_be_read_is_never_run(space):
    command = space.prepare("pipeline: {processors: []}", [])
    space.input.write_text('{"a": 1}\n{"a": oops}\n{"a": 3}\n')
    assert fanfold(*command).returncode == 3
    retried = space.retry()
    assert (retried.returncode, "cannot be run again" in retried.stderr) == (3, True)
    assert space.results() == [{"a": 1}, {"a": 3}]


def test_a_changed_output_is_refused_and_another_can_be_named(space):
    space.run("pipeline: {processors: [mapping: root = 6 / this]}", [2, 0])
    space.output.write_text("edited\n")
    space.edit("6 / this", "this")
    assert "has changed" in space.retry().stderr
    assert (space.retry("-o", "-").stdout, space.output.read_text()) == ("0\n", "edited\n")


def test_a_retry_tries_again_what_failed_in_one_that_was_interrupted(space, service, started):
    call = f"{{url: '{service.url}/${{! content() }}', verb: GET, retries: 0}}"
    service.respond = lambda _: (404, {})
    assert space.run(f"pipeline: {{threads: 1, processors: [http: {call}]}}", [0, 1, 2, 3]).returncode == 3

    def respond(request):
        if request.path == "/2":
            retrying.send_signal(signal.SIGINT)
            time.sleep(0.3)
        return (404, {}) if request.path == "/0" else (200, int(request.path[1:]))

    service.respond = respond
    retrying = started("runs", "retry", "last")
    assert retrying.wait(30) == 130
    service.respond = lambda request: (200, int(request.path[1:]))
    assert space.retry().returncode == 0
    assert (sorted(space.results()), service.calls) == ([0, 1, 2, 3], {"/0": 3, "/1": 2, "/2": 2, "/3": 2})


@pytest.mark.parametrize("mode", ["parallel: true", "parallel: false"])
def test_a_retry_that_ends_a_split_early_keeps_the_results_behind_the_failure(space, service, mode):
    flow = f"""
steps:
  - split:
      starlang: body()
      {mode}
      max-failed-records: 9
      aggregation-strategy: list
      steps:
        - set-header: {{name: n, starlang: 12 / body()}}
        - target: {service.url}/echo/{{n}}
        - set-body: {{starlang: header("n")}}
"""
    assert space.run(flow, [[1, 0, 3, 4]]).returncode == 3
    service.requests.clear()
    space.edit("max-failed-records: 9", "max-failed-records: 1")
    assert space.retry().returncode == 3
    assert space.counts() == (3, 1, 0, 0)
    space.edit("12 / body()", "body()")
    assert space.retry().returncode == 0
    assert [request.path for request in service.requests] == ["/echo/0"]
    assert space.results() == [[12, 0, 4, 3]]
    assert space.counts() == (4, 0, 0, 0)

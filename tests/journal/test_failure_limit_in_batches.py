"""`--max-failures` inside one record of a pipeline, whose failed messages travel on until the output."""

import pytest
from support.cli import fanfold

CALL = "{http: {url: 'SERVICE/${! content() }', verb: GET, retries: 0}}"
PARALLEL = f"{{parallel: {{cap: 4, processors: [{CALL}]}}}}"
ARCHIVE = "{archive: {format: json_array}}"
UNARCHIVE = "{unarchive: {format: json_array}}"
SIZE = 200


def flow(service, *processors, output=""):
    return f"pipeline: {{processors: [{', '.join(processors)}]}}\n{output}".replace("SERVICE", service.url)


@pytest.mark.parametrize(
    "steps",
    [
        [CALL],
        [PARALLEL],
        [PARALLEL, ARCHIVE],
        [f"{{branch: {{processors: [{CALL}], result_map: root = this}}}}"],
        ["{mapping: 'root = if this < 0 { deleted() }'}", "{catch: []}", f"{{try: [{CALL}]}}"],
    ],
    ids=["in turn", "parallel", "gathered", "in a branch", "after a filter and a catch"],
)
def test_failing_calls_stop_the_run_at_once_and_nothing_is_lost(steps, space, service):
    service.respond = lambda _: (404, {})
    done = space.run(flow(service, UNARCHIVE, *steps), [[*range(SIZE)]], "--max-failures", 10)
    failed = len(service.requests)  # Calls that are open when the limit is passed may end.
    assert (done.returncode, space.counts()) == (1, (0, failed, 0, SIZE - failed))
    assert 11 <= failed <= 11 + 4 and f"{failed} failed in step" in done.stderr

    service.respond = lambda request: (200, int(request.path[1:]))
    resumed = space.resume()
    assert resumed.returncode == (1 if ARCHIVE in steps else 3), resumed.stderr
    assert space.retry().returncode == 0
    assert sorted(space.results()[0] if ARCHIVE in steps else space.results()) == [*range(SIZE)]


@pytest.mark.parametrize(
    ("steps", "options"),
    [
        ([UNARCHIVE, PARALLEL, "{catch: []}"], ()),
        ([UNARCHIVE, PARALLEL, "{mapping: 'root = if errored() { deleted() }'}"], ()),
        ([UNARCHIVE, f"{{retry: {{parallel: true, backoff: {{initial_interval: 1ms}}, processors: [{CALL}]}}}}"], ()),
        ([UNARCHIVE, "{mapping: root.n = this}", f"{{workflow: {{branches: {{a: {{processors: [{CALL}]}}}}}}}}"], ()),
        ([f"{{branch: {{processors: [{UNARCHIVE}, {PARALLEL}, {ARCHIVE}]}}}}"], ()),
        ([UNARCHIVE, PARALLEL], ("--pass-failed",)),
    ],
    ids=["caught", "deleted", "retried", "noted by a workflow", "parts of one message", "passed on"],
)
def test_calls_whose_failure_may_be_undone_do_not(steps, options, space, service):
    service.respond = lambda request: (404 if request.attempt == 1 else 200, {})
    done = space.run(flow(service, *steps), [[*range(SIZE)]], "--max-failures", 10, *options)
    assert len(service.calls) == SIZE and space.counts()[3] == 0, done.stderr


def test_nor_do_those_that_the_output_routes(space, service):
    service.respond = lambda _: (404, {})
    output = "output: {fallback: [reject_errored: {drop: {}}, drop: {}]}"
    space.flow.write_text(flow(service, UNARCHIVE, PARALLEL, output=output))
    done = fanfold("run", space.flow, "--data", [*range(SIZE)], "--max-failures", 10)
    assert (done.returncode, len(service.calls)) == (0, SIZE), done.stderr


def test_the_failures_of_a_batch_that_was_stopped_are_on_record(space, service):
    service.respond = lambda _: (404, {})
    assert space.run(flow(service, UNARCHIVE, CALL), [[*range(20)]], "--max-failures", 10).returncode == 1
    assert len(space.failures()) == 11


@pytest.mark.parametrize(("share", "failed"), [("0.1%", 21), ("1%", 100)])
def test_a_share_is_of_the_whole_batch(share, failed, space, service):
    service.respond = lambda _: (404, {})
    some = f"{{switch: [{{check: this < 100, processors: [{CALL}]}}]}}"
    done = space.run(flow(service, UNARCHIVE, some), [[*range(20_000)]], "--max-failures", share)
    assert (done.returncode, space.counts()[1]) == (3 if failed == 100 else 1, failed)


@pytest.mark.parametrize("steps", [[PARALLEL], [PARALLEL, ARCHIVE]], ids=["lines", "gathered"])
def test_a_retry_in_which_many_fail_again_can_be_followed_by_one_that_fixes_them(steps, space, service):
    service.respond = lambda _: (404, {})
    space.run(flow(service, UNARCHIVE, *steps), [[*range(SIZE)]], "--max-failures", SIZE // 2)
    space.resume()
    assert space.retry().returncode == 3
    service.respond = lambda request: (200, int(request.path[1:]))
    assert space.retry().returncode == 0
    assert sorted(space.results()[0] if ARCHIVE in steps else space.results()) == [*range(SIZE)]

"""Faults that the simulator has found, each as a case of its own, so that they do not depend on a seed."""

import pytest
from msgspec.structs import replace

from simulation.flows import Flow, Part
from simulation.scenario import Case, History, Stop
from simulation.trial import Trial
from simulation.world import sandbox

LINES = "{file: {paths: [<lines>]}}"
ORDERS = [
    {"id": f"item-{a}", "n": 1, "items": [{"id": f"item-{a}-{b}", "n": 6 + b} for b in range(3)]} for a in range(6)
]


@pytest.fixture(autouse=True)
def _sandbox():
    with sandbox():
        yield


def trial_of(source, effects="", dialect="pipeline", failing_share=0):
    flow = Flow(dialect, Part("p", "flow", source, tuple(effects.split()), ()), "out/results.jsonl")
    return Trial(Case(flow, ORDERS, 1, failing_share, 100, 2**21, None))


def assert_survives_every_stop(trial, how):
    for event in range(1, trial.events + 1):
        assert trial.violation(History((Stop(event, how),), checkpoint_seconds=-1)) is None


def test_a_write_that_was_cut_short_is_still_the_run_s_own():
    assert_survives_every_stop(trial_of(f"input: {LINES}"), "torn")


def test_a_broker_of_files_can_be_resumed():
    assert_survives_every_stop(trial_of(f"input: {{broker: {{inputs: [{LINES}]}}}}"), "before")


@pytest.mark.parametrize("failing_share", [0, 0.5])
def test_a_retried_child_of_a_split_finds_its_calls_on_record(failing_share):
    steps = """[
        unarchive: {format: json_array, field: items},
        http: {url: <url>, retries: 0, timeout: 5s},
        mapping: 'root = if <broken> { throw("a bug") }'
    ]"""
    trial = trial_of(f"{{input: {LINES}, pipeline: {{processors: {steps}}}}}", "splits", failing_share=failing_share)
    assert trial.unbroken.runs[0].failures
    assert trial.violation(History(retries=True)) is None


def test_a_group_that_a_retry_fixes_is_no_dropped_item():
    group = "aggregate: {completion-size: 2, steps: [target: {uri: <url>, timeout: 5s}]}"
    trial = trial_of(f"workflows: [{{id: main, trigger: 'file://<lines>', steps: [{group}]}}]", "groups", "helix", 1)
    assert trial.unbroken.runs[0].failures
    assert trial.violation(History(retries=True)) is None


def test_a_retried_child_of_a_split_can_join_a_group():
    bug = "transform: {starlang: 'if (<broken>) 1 / 0 else body()'}"
    group = "aggregate: {completion-size: 2, steps: [target: {uri: <url>, timeout: 5s}]}"
    split = f"split: {{starlang: body().items, parallel: true, steps: [{bug}, {group}]}}"
    flow = f"workflows: [{{id: main, trigger: 'file://<lines>', steps: [{split}]}}]"
    trial = trial_of(flow, "splits gathers groups races", "helix")
    assert trial.unbroken.runs[0].failures
    assert trial.violation(History(retries=True)) is None


def test_a_run_that_stopped_for_its_output_goes_on_once_that_is_back():
    output = Part("hook", "http_client", "http_client: {url: <url>, retries: 0, timeout: 5s}", (), ())
    flow = Flow("pipeline", Part("p", "flow", f"{{input: {LINES}, output: <output>}}", (), ((output,),)), None)
    trial = Trial(Case(flow, ORDERS, 1, 1, 100, 2**21, None))
    assert trial.unbroken.processes[0].summary.status == "failed"
    assert trial.unbroken.runs[0].state.complete
    assert trial.unbroken.calls[-1].outcome == "accepted"


def test_a_retry_that_is_killed_takes_no_item_for_its_own_duplicate():
    steps = """[
        unarchive: {format: json_array, field: items},
        mapping: 'root = if <broken> { throw("a bug") }',
        dedupe: {cache: seen, key: '${! this.id }'},
        http: {url: <url>, retries: 0, timeout: 5s}
    ]"""
    flow = f"{{input: {LINES}, pipeline: {{processors: {steps}}}, cache_resources: [{{label: seen, memory: {{}}}}]}}"
    trial = trial_of(flow, "splits dedupes")
    for event in range(1, 25):
        for how in ("after", "signal"):
            assert trial.violation(History(retries=True, retry_stops=(Stop(event, how),))) is None


BUG = "transform: {starlang: 'if (<broken>) 1 / 0 else body()'}"
TOLERANT = f"split: {{starlang: body().items, max-failed-records: 9, aggregation-strategy: list, steps: [{BUG}]}}"
CALL = "target: {uri: <url>, timeout: 5s}"


@pytest.mark.parametrize(
    ("step", "effects"),
    [
        (f"split: {{starlang: body(), aggregation-strategy: list, steps: [{CALL}]}}", ""),
        (f"aggregate: {{completion-size: 2, steps: [{CALL}]}}", "groups"),
    ],
    ids=["a split in which its siblings move", "a group"],
)
def test_what_follows_a_gather_gets_the_fixed_item_and_repeats_no_write(step, effects):
    flow = f"workflows: [{{id: main, trigger: 'file://<lines>', steps: [{TOLERANT}, {step}]}}]"
    trial = trial_of(flow, f"splits gathers {effects}", "helix")
    assert trial.unbroken.runs[0].failures
    assert trial.violation(History(retries=True)) is None


def test_an_item_whose_error_was_caught_is_not_retried_with_a_copy_that_failed():
    steps = """[
        branch: {processors: [http: {url: <url>, retries: 0, timeout: 5s}]},
        insert_part: {content: '{"n": 0}'},
        mapping: 'root = if this.n == 0 { deleted() }',
        catch: []
    ]"""
    trial = trial_of(f"{{input: {LINES}, pipeline: {{processors: {steps}}}}}", "adds drops handles", failing_share=0.5)
    assert trial.unbroken.runs[0].failures
    assert trial.violation(History(retries=True)) is None


@pytest.mark.parametrize(
    "after",
    [
        "",
        """insert_part: {content: '{"n": 0}'}, mapping: 'root = if this.catch({}).type() == "object" { deleted() }'""",
        "unarchive: {format: json_array}",
    ],
    ids=["alone", "with a copy", "split again"],
)
def test_an_archive_of_several_records_is_retried_whole_and_once(after):
    source = f"{{batched: {{child: {LINES}, policy: {{count: 3}}}}}}"
    steps = f"""[
        unarchive: {{format: json_array, field: items}},
        branch: {{processors: [http: {{url: <url>, retries: 0, timeout: 5s}}]}},
        mapping: 'root = if <broken> {{ throw("a bug") }}',
        archive: {{format: json_array}},
        {after}
    ]"""
    trial = trial_of(f"{{input: {source}, pipeline: {{processors: {steps}}}}}", "splits gathers adds drops")
    assert trial.unbroken.runs[0].failures
    assert trial.violation(History(retries=True)) is None


BUG = ".map(lambda item: 1 / 0 if <broken> else item)"
CALL = '.call(user.calling("<url>", False))'
SKIPPING = '.gather(user.rejoined, on_error="skip")'


@pytest.mark.parametrize(
    "steps",
    [
        f'.split("items"){BUG}{CALL}.dedupe("id"){SKIPPING}',
        f'.split("items"){BUG}.batch(1).map(user.as_one_item).dedupe("id"){SKIPPING}',
        f'.split("items"){BUG}{SKIPPING}.split("items").dedupe("id").gather(user.rejoined)',
        f'.split("items"){BUG}{SKIPPING}.dedupe("id")',
        f'.split("items").dedupe("id").gather(lambda items, order: {{**order, "items": items, "n": 7}}){BUG}',
        f'.split("items").dedupe("id"){BUG}{CALL}.gather(user.rejoined)',
    ],
    ids=["later stage", "after a batch", "later split", "parent", "parent fails", "sibling fails"],
)
@pytest.mark.parametrize("streams", [False, True])
def test_an_item_that_a_retry_runs_again_is_not_its_own_duplicate(steps, streams):
    case = trial_of(f'fanfold.read("in.jsonl"){steps}', "splits gathers dedupes races", "python").case
    trial = Trial(replace(case, records=ORDERS[:1], streamed_bytes=64) if streams else case)
    assert trial.unbroken.runs[0].failures
    assert trial.violation(History(retries=True)) is None

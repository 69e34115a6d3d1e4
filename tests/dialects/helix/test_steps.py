import asyncio
import json
import logging
import subprocess
import sys
import time

import pytest
from support import cli
from support.helix import BOOM, FAIL_IF_BAD, body, header, load, split, workflow, write_flow

import fanfold
from fanfold.dialects.helix import STEPS, STRATEGIES

DROP = {"filter": {"starlang": "false"}}
ERROR = body('property("HelixException")')


def load_workflows(*workflows):
    return fanfold.loads(json.dumps({"workflows": workflows}))


def caught(*steps):
    return {"try": {"steps": steps, "catch": [{"steps": [ERROR]}]}}


@pytest.mark.parametrize(
    "step", [step for step in STEPS if not step.name.startswith("openai-")], ids=lambda step: step.name
)
def test_the_example_of_each_step(step):
    (example,) = step.examples
    options = "".join(f"      {line}\n" for line in example.source.splitlines())
    assert fanfold.loads(f"steps:\n  - {step.name}:\n{options}").run(example.given).value == example.gives


@pytest.mark.parametrize("strategy", list(STRATEGIES), ids=lambda strategy: strategy.name)
def test_the_example_of_each_strategy(strategy):
    (example,) = strategy.examples
    assert load(split(body("body()"), strategy=example.source)).run(example.given).value == example.gives


@pytest.mark.parametrize(
    ("strategy", "expected"),
    [("list", []), ("map", {}), ("merge", {}), *[(name, [1]) for name in ("first", "latest", "useOriginal", "none")]],
)
def test_a_strategy_with_no_item_left(strategy, expected):
    assert load(split(DROP, strategy=strategy)).run([1]).value == expected


@pytest.mark.parametrize(
    ("step", "message"),
    [
        ({"tranform": {"starlang": "1"}}, "did you mean `transform`"),
        ({"log": "a", "delay": 1}, "exactly one key"),
        ("log", "exactly one key"),
        ({"transform": {}}, "either `starlang` or `constant`"),
        ({"transform": {"starlang": "1", "constant": None}}, "either `starlang` or `constant`"),
        ({"delay": -1}, "between 0 and a year"),
        ({"delay": "soon"}, "not a duration"),
        ({"log": None}, "either `message` or `starlang`"),
        ({"throttle": {"max-requests": 0}}, "at least 1"),
        ({"choice": {"when": []}}, "must not be empty"),
        ({"try": {"steps": [BOOM]}}, "needs `catch` or `finally`"),
        ({"multicast": {"steps": [BOOM], "streaming": True}}, "unknown field `streaming`"),
        (split(), "must not be empty"),
        (split(BOOM, timeout=5), "`timeout` needs"),
        (split(BOOM, group=0), "at least 1"),
        (split(BOOM, error_threshold=0), "above 0"),
        (split(BOOM, stop_on_exception=True, max_failed_records=1), "cannot be combined"),
        ({"target": "timer://t"}, "unknown target scheme `timer`"),
        ({"target": "nowhere"}, "not a URI"),
        ({"target": "{scheme}://a"}, "scheme"),
        ({"target": "http://{host}/a"}, "host or port"),
        ({"target": "http://a:{port}/a"}, "host or port"),
        ({"target": "http:///a"}, "needs a host"),
        ({"target": "http://a/b?transacted=yes"}, "true or false"),
        ({"target": "kafka://a b"}, "not a valid Kafka topic"),
        ({"target": "kafka://a?brokers={b}"}, "`brokers`"),
        ({"target": "file://a?mod=append"}, "did you mean `mode`"),
        ({"target": {"uri": "stdout://", "retries": 1}}, "only for http"),
    ],
)
def test_a_wrong_step_is_refused_with_its_line(step, message):
    with pytest.raises(fanfold.FlowError, match=message) as raised:
        load(step)
    assert raised.value.diagnostics[0].span.line >= 3


@pytest.mark.parametrize(
    ("triggers", "message"),
    [
        (["direct://a", "direct://a"], "two workflows have the trigger"),
        (["https://localhost/a"], "needs `cert-file` and `key-file`"),
        (["http://localhost:1/a?cert-file=a&key-file=b"], "would not be used"),
        (["http://localhost:1/a?username=me&password="], "needs a `username` and a `password`"),
        (["http://localhost:1/a?methods=FETCH"], "not one of"),
        (["stdout://"], "unknown trigger scheme"),
        (["timer://t?period=0"], "longer than 0"),
        (["kafka://t?from=now"], "not one of"),
        (["file://"], "needs a path"),
    ],
)
def test_a_wrong_trigger_is_refused(triggers, message):
    with pytest.raises(fanfold.FlowError, match=message):
        load_workflows(*(workflow(f"w{n}", trigger, BOOM) for n, trigger in enumerate(triggers)))


def test_all_errors_are_reported_at_once():
    with pytest.raises(fanfold.FlowError) as raised:
        load_workflows(workflow("a", "ftp://a", split(body("1 +"), on="nope()", strategy="x")), workflow("a", None, 1))
    assert len(raised.value.diagnostics) == 6


def test_loading_imports_no_client():
    flow = json.dumps({"workflows": [workflow("a", "kafka://in", {"target": "kafka://out"}, {"target": "http://a/"})]})
    check = "import sys, fanfold; fanfold.loads(sys.argv[1]); print({'confluent_kafka', 'pycurl'} & {*sys.modules})"
    assert subprocess.check_output([sys.executable, "-c", check, flow], text=True).strip() == "set()"


def test_an_error_names_its_step_and_item():
    with pytest.raises(fanfold.RunError) as raised:
        load(body("body()"), split(FAIL_IF_BAD)).run(["a", "bad"])
    failure = raised.value.failure
    assert (failure.step, failure.path, failure.item) == ("main.split[1].filter[0].transform[0]", (0, 1), "bad")


def test_bytes_are_json_if_they_parse_and_text_is_never_parsed():
    flow = load(body("[body()]"))
    assert [flow.run(given).value for given in (b"[1]", b"[1", "[1]")] == [[[1]], ["[1"], ["[1]"]]


def test_a_header_keeps_its_first_spelling():
    flow = load(header("tenant", "1"), header("Other", "2"), header("OTHER", "3"), body("headers()"))
    assert flow.run(None, {"TENANT": 0}).value == {"TENANT": 1, "Other": 3}


def test_properties_can_be_listed_and_named_by_an_expression():
    listed = body('[properties(), property("Helix" ++ body())]')
    flow = load({"set-property": {"name": "mine", "constant": 1}}, split(listed, strategy="latest"))
    expected = {"HelixSplitIndex": 0, "HelixSplitSize": 1, "HelixSplitComplete": True}
    assert flow.run(["SplitSize"]).value == [expected, 1]


def test_choice_runs_only_its_first_match():
    clauses = [{"starlang": f"body() < {limit}", "steps": [body(str(limit))]} for limit in range(1, 200)]
    flow = load({"choice": {"when": clauses}})
    assert [flow.run(given).value for given in (0, 150, 500)] == [1, 151, 500]


def test_finally_runs_after_a_drop_which_then_still_holds():
    last = {"steps": [{"filter": {"starlang": "true"}}, body("body() + 1")]}
    assert load({"try": {"steps": [DROP, BOOM], "finally": last}}, BOOM).run(1).value == 2


def test_an_error_outlives_a_drop_in_finally():
    inner = {"try": {"steps": [BOOM], "finally": {"steps": [DROP]}}}
    assert load(caught(inner), body("body().message")).run(1).value == "boom"


def test_a_failed_call_leaves_its_changes_with_the_caller():
    handled = {"try": {"steps": [{"target": "direct://b"}], "catch": [{"steps": [body('[body(), header("h")]')]}]}}
    flow = load_workflows(workflow("a", None, handled), workflow("b", "direct://b", body("2"), header("h", "3"), BOOM))
    assert flow.run(1).value == [2, 3]


def test_calls_nest_64_deep_and_no_deeper():
    again = {"filter": {"starlang": "body() > 0", "steps": [body("body() - 1"), {"target": "direct://a"}]}}
    flow = load_workflows(workflow("a", "direct://a", again))
    assert flow.run(64).value == 0
    with pytest.raises(fanfold.RunError, match="more than 64 deep"):
        flow.run(65)


def test_a_tolerant_split_reports_its_failures():
    flow = load(split(FAIL_IF_BAD, max_failed_records=3), body('property("HelixSplitResult")'))
    failure = {"kind": "expression", "message": "boom", "status": None, "index": 1}
    assert flow.run(["a", "bad"]).value == {"total": 2, "failed": 1, "timedOut": 0, "failures": [failure]}


def test_a_bad_key_fails_its_item():
    result = load(caught(split(body("body()"), strategy="map", aggregation_key="body()"))).run(["a", [1]]).value
    assert (result["kind"], result["index"]) == ("split", 1)


def test_throttle_makes_the_rest_wait():
    flow = load(split({"throttle": {"max-requests": 2, "period": "100ms"}}, parallel=True, strategy="list"))
    began = time.monotonic()
    assert flow.run([1, 2, 3, 4, 5]).value == [1, 2, 3, 4, 5]
    assert time.monotonic() - began >= 0.19


def test_log_writes_literal_text_or_a_value(caplog):
    with caplog.at_level(logging.INFO, "fanfold"):
        load({"log": "$(body())"}, {"log": {"starlang": "body()", "level": "warn"}}).run({"a": 1})
    assert [(line.levelname, line.message) for line in caplog.records] == [
        ("INFO", "$(body())"),
        ("WARNING", '{"a":1}'),
    ]


class Numbers:
    """A source that notes how far it was read, and whether it was closed."""

    def __init__(self, *values):
        self.values, self.taken, self.closed = values, 0, False

    def plain(self):
        try:
            for value in self.values:
                self.taken += 1
                yield value
        finally:
            self.closed = True

    async def awaited(self):
        try:
            for value in self.values:
                await asyncio.sleep(0)
                self.taken += 1
                yield value
        finally:
            self.closed = True


@pytest.mark.parametrize("kind", ["plain", "awaited"])
class TestStreams:
    @pytest.mark.parametrize("options", [{}, {"max_concurrency": 2}, {"group": 2}])
    def test_stopping_closes_the_stream_and_does_not_drain_it(self, kind, options):
        numbers = Numbers(*range(1000))
        stream = getattr(numbers, kind)()
        fails = {"filter": {"starlang": 'property("HelixSplitIndex") == 1', "steps": [BOOM]}}
        with pytest.raises(fanfold.RunError, match="boom"):
            load(split({"delay": 1}, fails, streaming=True, stop_on_exception=True, **options)).run(stream)
        assert numbers.closed
        assert numbers.taken <= 4

    def test_a_stream_is_read_once(self, kind):
        flow = load(body("body() map $ * 2"), split(body("body()"), streaming=True), body("[body()]"))
        numbers = Numbers(1, 2)
        assert flow.run(getattr(numbers, kind)()).value == [None]
        assert numbers.taken == 2

    @pytest.mark.parametrize(
        ("step", "expected"),
        [
            (body("sum(body())"), 6),
            (body("body() filter $ > 1"), [2, 3]),
            ({"log": "passing"}, [1, 2, 3]),
            (
                {"multicast": {"steps": [body("sum(body())"), body("max(body())")], "aggregation-strategy": "list"}},
                [6, 3],
            ),
            (split(body("body()"), streaming=True, group=2, strategy="list"), [[1, 2], [3]]),
        ],
    )
    def test_other_uses_collect_it(self, kind, step, expected):
        assert load(step).run(getattr(Numbers(1, 2, 3), kind)()).value == expected

    def test_a_split_without_streaming_refuses_it(self, kind):
        with pytest.raises(fanfold.RunError, match="streaming: true"):
            load(split(BOOM)).run(getattr(Numbers(1), kind)())


def test_the_streams_own_error_is_never_tolerated():
    flow = load(split(body("1"), on="stream(body()) map 1 / $", streaming=True, max_failed_records=9))
    with pytest.raises(fanfold.RunError, match="zero"):
        flow.run([1, 0])


def test_streaming_splits_nest_deeply():
    step, given, doubled = body("body() * 2"), 1, 2
    for _ in range(14):
        step, given, doubled = split(step, on="stream(body())", streaming=True, strategy="list"), [given], [doubled]
    assert load(step).run(given).value == doubled


def test_splits_of_an_array_or_a_stream_nested_beyond_reason_are_refused():
    step = BOOM
    for _ in range(30):
        step = split(step, on="if (isEmpty(body())) [] else stream(body())", streaming=True)
    with pytest.raises(fanfold.FlowError, match="nested too deeply"):
        load(step)


@pytest.mark.parametrize(("headers", "warns"), [({}, True), ({"authorization": "{Authorization}"}, False)])
def test_a_credential_header_that_no_target_sends_gets_a_warning(tmp_path, headers, warns):
    target = {"target": {"uri": "http://127.0.0.1:1/", "headers": headers}}
    flow = write_flow(tmp_path, workflow("main", None, header("Authorization", "body()"), target))
    checked = cli.fanfold("check", flow)
    assert ("`Authorization` is set, but" in checked.stdout + checked.stderr) is warns

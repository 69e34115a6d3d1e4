import json
import time

import pytest
from support.pipelines import FAIL_ON_TWO, GATHER, SPLIT, config, counts, process, run

import fanfold
from fanfold.runtime.program import Form

TENFOLD = {"mapping": "root = this * 10"}
DROP_TWO = {"mapping": "root = if this == 2 { deleted() }"}
POSITION = {"mapping": "root = [this, batch_index(), batch_size()]"}
MEMORY = [{"label": "c", "memory": {}}]
QUICK = {"initial_interval": "1ms", "max_interval": "1ms"}


def cache(operator, **fields):
    return {"cache": {"resource": "c", "operator": operator, "key": "k", **fields}}


def failure_of(body, *processors):
    (message, *_) = fanfold.loads(config(*processors)).run(body).messages
    return message.error.error


def test_steps_on_single_messages_fuse_into_one_plain_loop():
    branch = {"branch": {"request_map": "root = this.n", "processors": [TENFOLD], "result_map": "root.m = this"}}
    switch = {"switch": [{"check": "this.n > 1", "processors": [{"try": [branch]}]}]}
    flow = fanfold.loads(config(SPLIT, switch, {"catch": [{"noop": {}}]}))
    assert flow.run([{"n": 1}, {"n": 2}]).value == [{"n": 1}, {"n": 2, "m": 20}]
    code = flow._program.code(Form())
    assert (code.source.count("    for "), code.suspends) == (2, False)


def test_a_failed_message_goes_on_and_its_first_error_is_recorded():
    flow = fanfold.loads(config(SPLIT, {"label": "first", **FAIL_ON_TWO}, {"mapping": "root = 1 / (this - 2)"}))
    result = flow.run([1, 2])
    assert [(failure.path, failure.step, failure.error) for failure in result.failures] == [((0, 1), "first", "two")]
    assert result.messages[1].error.step == "pipeline.processors.2"


def test_the_source_of_an_error():
    source = {"mapping": "root = [error_source_name(), error_source_label(), error_source_path()]"}
    failing = {"try": [{"label": "mine", **FAIL_ON_TWO}]}
    assert process(2, failing, {"catch": [source]}) == ['["mapping","mine","pipeline.processors.0.try.0"]']


def test_try_catch_moves_the_error_and_keeps_a_new_one():
    recover = [{"mapping": "root = @why.what + @why.name"}]
    attempt = {"processors": [FAIL_ON_TWO, TENFOLD], "catch": recover, "error_metadata": "why"}
    assert process([1, 2], SPLIT, {"try_catch": attempt}) == ["10", "failed assignment (line 1): twomapping"]
    assert process(2, {"try_catch": {"processors": [FAIL_ON_TWO], "catch": [FAIL_ON_TWO]}}) == ["!2"]


def test_inside_try_each_part_of_a_split_decides_for_itself():
    assert process([2, 1], {"try": [SPLIT, FAIL_ON_TWO, TENFOLD, POSITION]}) == ["!2", "[10,0,1]"]
    assert process([1, 2], {"try": [SPLIT, FAIL_ON_TWO, TENFOLD, GATHER]}) == ["![10,2]"]
    assert process(2, {"try": [FAIL_ON_TWO, GATHER]}) == ["!2"]


def test_strict_mode_skips_catch_too():
    strict = {"error_handling": {"strict": True}}
    assert process([1, 2], SPLIT, FAIL_ON_TWO, TENFOLD, {"catch": []}, **strict) == ["10", "!2"]
    assert process(2, {"try_catch": {"processors": [FAIL_ON_TWO]}}, TENFOLD, **strict) == ["20"]


@pytest.mark.parametrize("size_in_case", [False, True])
@pytest.mark.parametrize(
    ("how", "expected"), [({}, [10, 3]), ({"fallthrough": True}, [11, 3]), ({"continue": True}, [100, 3])]
)
def test_switch_gives_the_same_fused_or_on_the_batch(how, expected, size_in_case):
    first = [TENFOLD, *([{"mapping": "meta size = batch_size()"}] if size_in_case else [])]
    cases = [
        {"check": "this == 1", "processors": first, **how},
        {"check": "this == 2", "processors": [{"mapping": "root = this + 1"}]},
        {"check": "this == 10", "processors": [TENFOLD], "fallthrough": True},
    ]
    assert process([1, 2], SPLIT, {"switch": {"cases": cases}}) == list(map(str, expected))


def test_a_case_gets_its_messages_as_one_batch():
    assert process([1, 2, 3], SPLIT, {"switch": [{"check": "this != 2", "processors": [GATHER]}]}) == ["[1,3]", "2"]


@pytest.mark.parametrize(
    ("body", "children", "hint"),
    [([1, 2], [SPLIT], "turned 1 into 2; end an `unarchive`"), ([], [SPLIT, GATHER], "turned 1 into 0; for an empty")],
)
def test_a_branch_whose_children_change_the_count_says_so(body, children, hint):
    assert hint in failure_of(body, {"branch": {"processors": children}})


@pytest.mark.parametrize("children", [[], [{"split": {}}]])
def test_a_branch_gives_the_same_fused_or_on_the_batch(children):
    def branch(**maps):
        return {"branch": {"processors": children, **maps}}

    assert process({"a": 1}, branch(result_map="root = deleted()")) == ['{"a":1}']
    assert process({}, branch(request_map='meta k = "v"', result_map="root.r = content().string()")) == ['{"r":""}']
    assert process(2, FAIL_ON_TWO, branch(result_map="root = this + 1")) == ["!3"]
    assert process(2, branch(request_map='root = throw("no")', result_map="root = 0")) == ["!2"]


def test_a_workflow_runs_a_tier_at_once_and_only_what_is_asked_for(service):
    def branch(name):
        call = {"http": {"url": f"{service.url}/delay/200/{name}"}}
        return {"processors": [call], "result_map": f"root.{name} = this.value"}

    workflow = {"workflow": {"meta_path": "log", "branches": {name: branch(name) for name in "abc"}}}
    (result,) = process({"log": {"apply": ["a", "b"]}}, workflow)
    log = {"succeeded": ["a", "b"], "skipped": ["c"], "previous": {"apply": ["a", "b"]}}
    assert (json.loads(result), service.most_open) == ({"a": "a", "b": "b", "log": log}, 2)


def test_users_of_one_cache_each_see_the_whole_batch_first():
    steps = [cache("set", value="${! this }"), cache("get")]
    for processors, expected in [
        (steps, "333"),
        ([{"for_each": steps}], "123"),
        ([{"switch": [{"processors": steps}]}], "333"),
        ([{"branch": {"processors": steps, "result_map": "root = this"}}], "333"),
    ]:
        assert process([1, 2, 3], SPLIT, *processors, cache_resources=MEMORY) == list(expected)


@pytest.mark.parametrize("kind", ["memory", "lru", "ttlru", "file"])
def test_cache_operators(kind, tmp_path):
    resources = {"cache_resources": [{"label": "c", kind: {"directory": str(tmp_path)} if kind == "file" else {}}]}
    assert process(0, cache("add", value="a"), cache("add", value="b"), **resources) == ["!0"]
    assert process(0, cache("add", value="a"), {"catch": []}, cache("get"), **resources) == ["a"]
    assert process(0, cache("set", value="c"), cache("exists"), **resources) == ["true"]
    assert process(0, cache("set"), cache("delete"), cache("delete"), cache("get"), **resources) == ["!0"]


def test_a_key_cannot_lead_out_of_a_file_cache(tmp_path):
    resources = [{"label": "c", "file": {"directory": str(tmp_path / "cache")}}]
    assert process(b"../out", cache("set", key="${! content() }"), cache_resources=resources) == ["../out"]
    assert [path.name for path in tmp_path.rglob("*") if path.is_file()] == ["..%2Fout"]


def test_caches_forget():
    dedupe = {"dedupe": {"cache": "c", "key": "${! this }"}}
    for kind, kept in [({"lru": {"cap": 2}}, "1232"), ({"noop": {}}, "121312"), ({"memory": {}}, "123")]:
        assert process([1, 2, 1, 3, 1, 2], SPLIT, dedupe, cache_resources=[{"label": "c", **kind}]) == list(kept)
    expire = cache("set", ttl="1ms"), {"sleep": {"duration": "20ms"}}, cache("exists")
    assert process(0, *expire, cache_resources=MEMORY) == ["false"]


def test_dedupe_fails_a_message_whose_key_fails():
    assert process(1, {"dedupe": {"cache": "c", "key": "${! this.uppercase() }"}}, cache_resources=MEMORY) == ["!1"]


def test_cached_keeps_several_results_but_no_failure_and_nothing_skipped():
    def cached(*processors, **fields):
        return {"cached": {"cache": "c", "key": "k", "processors": processors, **fields}}

    resources = {"cache_resources": MEMORY}
    assert process([[1, 2], [3]], SPLIT, cached(SPLIT), **resources) == list("1212")
    assert process([2, 3, 4], SPLIT, cached(FAIL_ON_TWO), **resources) == ["!2", "3", "3"]
    assert process([1, 3, 4], SPLIT, cached(skip_on="this == 1"), **resources) == list("133")


def test_retry_gives_up_with_the_last_result():
    flow = fanfold.loads(config({"retry": {"max_retries": 3, "backoff": QUICK, "processors": [FAIL_ON_TWO]}}))
    (message,) = flow.run(2).messages
    assert (message.metadata["retry_count"], message.error.attempts) == (3, 3)
    brief = {"retry": {"backoff": QUICK | {"max_elapsed_time": "10ms"}, "processors": [FAIL_ON_TWO]}}
    assert process(2, brief) == ["!2"]


@pytest.mark.parametrize(
    ("processors", "expected"),
    [
        ([SPLIT, DROP_TWO, GATHER], (2, 0, 1, 0)),
        ([SPLIT, FAIL_ON_TWO, GATHER], (0, 3, 0, 0)),
        ([SPLIT, {"select_parts": {"parts": [0]}}], (1, 0, 2, 0)),
        ([SPLIT, {"insert_part": {"content": "0"}}], (4, 0, 0, 0)),
        ([SPLIT, {"branch": {"processors": [DROP_TWO]}}], (0, 3, 0, 0)),
        ([{"branch": {"processors": [SPLIT, DROP_TWO, GATHER]}}], (1, 0, 0, 0)),
        ([{"branch": {"processors": [SPLIT, GATHER]}}, {"mapping": 'root = throw("x")'}], (0, 1, 0, 0)),
        ([{"branch": {"processors": [SPLIT, FAIL_ON_TWO, GATHER]}}], (0, 1, 0, 0)),
        ([{"retry": {"max_retries": 3, "backoff": QUICK, "processors": [SPLIT, FAIL_ON_TWO]}}], (2, 1, 0, 0)),
        ([SPLIT, {"group_by": [{"check": "this > 1", "processors": [DROP_TWO]}]}], (2, 0, 1, 0)),
    ],
)
def test_the_counts_add_up(tmp_path, processors, expected):
    assert counts(run(tmp_path, *processors, stdin="[1,2,3]")) == expected


def test_unarchive_says_what_it_found():
    assert "an object with `a`, not an array; name the array in it with `field`" in failure_of({"a": []}, SPLIT)
    misspelt = {"unarchive": {"format": "json_array", "field": "a.itemz"}}
    assert "there is no `itemz` in an object with `items`" in failure_of({"a": {"items": []}}, misspelt)
    at_field = {"unarchive": {"format": "json_array", "field": "a.0"}}
    assert "`a.0`: it is a number" in failure_of({"a": [1]}, at_field)


@pytest.mark.parametrize("format", ["tar", "zip"])
def test_archives_keep_names(format):
    pack = {"archive": {"format": format, "path": "${! batch_index() }.json"}}
    name = {"mapping": "root = @archive_filename + content()"}
    assert process([7, 8], SPLIT, pack, {"unarchive": {"format": format}}, name) == ["0.json7", "1.json8"]


def test_jq_keeps_long_integers_and_sees_metadata():
    query = {"jq": {"query": "{id, from: $metadata.k} # a comment"}}
    assert process({"id": 2**63 + 1}, {"mapping": 'meta k = "v"'}, query) == [f'{{"from":"v","id":{2**63 + 1}}}']
    assert process({}, {"jq": {"query": 'error("no")'}}) == ["!{}"]


def test_jmespath_writes_a_whole_result_without_a_fraction():
    assert process([1.5, 2.5], {"jmespath": {"query": "{mean: avg(@), all: @}"}}) == ['{"all":[1.5,2.5],"mean":2}']


def test_a_schema_in_a_file(tmp_path):
    (tmp_path / "schema.json").write_text('{"maximum": 1}')
    assert process([1, 2], SPLIT, {"json_schema": {"schema_path": f"file://{tmp_path}/schema.json"}}) == ["1", "!2"]


def test_a_rate_limit_holds_messages_back():
    limits, began = [{"label": "r", "local": {"count": 2, "interval": "100ms"}}], time.monotonic()
    assert process([1, 2, 3], SPLIT, {"rate_limit": {"resource": "r"}}, rate_limit_resources=limits) == list("123")
    assert time.monotonic() - began >= 0.09


def test_log_follows_the_level_and_never_fails_a_message(tmp_path):
    lines = [
        {"log": {"level": "debug", "message": "shown ${! this }", "fields_mapping": "root.twice = this * 2"}},
        {"log": {"level": "TRACE", "message": "hidden"}},
        {"log": {"message": "${! this.uppercase() }"}},
        {"metric": {"type": "gauge", "name": "g", "value": "no number"}},
    ]
    done = run(tmp_path, *lines, stdin="4", logger={"level": "DEBUG", "static_fields": {"app": "a"}})
    assert (done.returncode, done.stdout) == (0, "4\n")
    assert ("shown 4 app=a twice=8" in done.stderr, "hidden" in done.stderr) == (True, False)


def test_what_is_read_from_the_whole_batch_follows_the_batch():
    share = {"mapping": 'root = [this.n, json("n").from_all().sum(), (json("n") * this.n).from_all().sum()]'}
    numbers = [{"n": n} for n in (1, 2, 3)]
    assert process(numbers, SPLIT, {"split": {"size": 2}}, share) == ["[1,3,3]", "[2,3,6]", "[3,3,9]"]


def test_dedupe_can_keep_the_last_of_a_batch():
    dedupe = {"dedupe": {"cache": "seen", "key": "${! this % 10 }", "strategy": "LIFO"}}
    caches = [{"label": "seen", "memory": {}}]
    assert process([1, 2, 11, 3, 12], SPLIT, dedupe, cache_resources=caches) == ["11", "3", "12"]

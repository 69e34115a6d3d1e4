import pytest
from support.pipelines import FAIL_ON_TWO, GATHER, SPLIT, counts, run

THREE = "1\n2\n3\n"
STDOUT = {"stdout": {}}


def file(path, **fields):
    return {"file": {"path": path, **fields}}


def written(folder):
    return {path.stem: path.read_text() for path in folder.rglob("*.out")}


@pytest.mark.parametrize(
    ("codec", "expected"), [("lines", "old\n1\n2\n"), ("delim:|", "old1|2|"), ("append", "old12"), ("all-bytes", "2")]
)
def test_codecs(tmp_path, codec, expected):
    (tmp_path / "a.out").write_text("old")
    run(tmp_path, stdin="1\n2\n", output=file("a.out", codec=codec))
    assert written(tmp_path) == {"a": expected}


def test_data_names_a_file_but_cannot_leave_its_folder(tmp_path):
    output = file("deep/${! this }-${! batch_index() }.out")
    done = run(tmp_path, SPLIT, stdin='["a", "../b", "c"]', output=output)
    assert (written(tmp_path), counts(done)) == ({"a-0": '"a"\n', "c-2": '"c"\n'}, (2, 1, 0, 0))


def test_a_failed_message_is_dead_lettered_unless_the_run_asks(tmp_path):
    done = run(tmp_path, FAIL_ON_TWO, stdin=THREE)
    assert (done.returncode, done.stdout) == (3, "1\n3\n")
    assert run(tmp_path, FAIL_ON_TWO, stdin=THREE, arguments=["--pass-failed"]).stdout == THREE
    strict = run(tmp_path, FAIL_ON_TWO, stdin=THREE, arguments=["--pass-failed"], error_handling={"strict": True})
    assert strict.stdout == "1\n3\n"


def test_a_failed_message_is_dead_lettered_before_the_outputs_processors(tmp_path):
    done = run(tmp_path, SPLIT, FAIL_ON_TWO, stdin="[1,2,3]", output=STDOUT | {"processors": [GATHER]})
    assert (done.stdout, counts(done)) == ("[1,3]\n", (2, 1, 0, 0))


def test_an_outputs_processors_can_catch(tmp_path):
    catching = STDOUT | {"processors": [{"catch": [{"mapping": "root = error()"}]}]}
    for output in (catching, {"broker": {"outputs": [catching]}}):
        assert (
            run(tmp_path, FAIL_ON_TWO, stdin=THREE, output=output).stdout == "1\nfailed assignment (line 1): two\n3\n"
        )


def test_batching_never_cuts_a_batch(tmp_path):
    output = file("a.out", batching={"count": 2, "processors": [GATHER]})
    run(tmp_path, SPLIT, stdin="[1]\n[2,3,4]\n[5]\n", output=output)
    assert written(tmp_path) == {"a": "[1,2,3,4]\n[5]\n"}


def test_switch_routes_goes_on_and_drops(tmp_path):
    cases = [
        {"check": "this.uppercase()", "output": file("never.out")},
        {"check": "this < 3", "output": file("small.out"), "continue": True},
        {"check": "this == 2", "output": file("two.out")},
    ]
    done = run(tmp_path, stdin=THREE, output={"switch": {"cases": cases}})
    assert (written(tmp_path), counts(done)) == ({"never": "", "small": "1\n2\n", "two": "2\n"}, (2, 0, 1, 0))
    assert counts(run(tmp_path, stdin=THREE, output={"switch": {"cases": cases, "strict_mode": True}})) == (2, 1, 0, 0)


def test_cases_that_share_an_output_keep_the_order(tmp_path):
    cases = [{"check": "this == 2", "output": STDOUT}, {"output": STDOUT}]
    assert run(tmp_path, stdin=THREE, output={"switch": cases}).stdout == THREE


def test_a_failed_message_takes_only_a_case_that_is_meant_for_it(tmp_path):
    cases = [{"check": "this < 3", "output": file("good.out")}, {"check": "errored()", "output": file("bad.out")}]
    done = run(tmp_path, FAIL_ON_TWO, stdin=THREE, output={"switch": cases})
    assert (done.returncode, written(tmp_path)) == (0, {"good": "1\n", "bad": "2\n"})
    done = run(tmp_path, FAIL_ON_TWO, stdin=THREE, output={"switch": [{"check": "!errored()", "output": STDOUT}]})
    assert (done.stdout, counts(done)) == ("1\n3\n", (2, 1, 0, 0))


def test_the_dead_letter_idiom(tmp_path):
    dead = file("dead.out") | {"processors": [{"mapping": "root = [this, @fallback_error, error()]"}]}
    done = run(tmp_path, FAIL_ON_TWO, stdin=THREE, output={"fallback": [{"reject_errored": STDOUT}, dead]})
    dead_letter = '[2,"two","failed assignment (line 1): two"]\n'
    assert (done.returncode, done.stdout, written(tmp_path)) == (0, "1\n3\n", {"dead": dead_letter})


def test_fallback_from_a_file_that_cannot_be_written(tmp_path):
    done = run(tmp_path, stdin=THREE, output={"fallback": [file("."), {"reject": "nor this"}, STDOUT]})
    assert (done.returncode, done.stdout) == (0, THREE)


def test_fan_out_counts_each_message_once_and_shields_the_others_from_failures(tmp_path):
    errors = {"switch": [{"check": "errored()", "output": file("bad.out")}]}
    outputs = [
        file("all.out"),
        {"drop": {}},
        errors,
        file("twice.out") | {"processors": [{"select_parts": {"parts": [0, 0]}}]},
    ]
    done = run(tmp_path, FAIL_ON_TWO, stdin=THREE, output={"broker": {"outputs": outputs}})
    assert written(tmp_path) == {"all": "1\n3\n", "bad": "2\n", "twice": "1\n1\n3\n3\n"}
    assert counts(done) == (2, 1, 0, 0)


def test_a_message_that_fails_in_an_inner_outputs_processors_is_not_written(tmp_path):
    done = run(tmp_path, stdin=THREE, output={"broker": {"outputs": [STDOUT | {"processors": [FAIL_ON_TWO]}]}})
    assert (done.stdout, counts(done)) == ("1\n3\n", (2, 1, 0, 0))


@pytest.mark.parametrize("pattern", ["round_robin", "greedy"])
def test_outputs_take_turns(tmp_path, pattern):
    run(tmp_path, stdin=THREE, output={"broker": {"pattern": pattern, "outputs": [file("a.out"), file("b.out")]}})
    assert written(tmp_path) == {"a": "1\n3\n", "b": "2\n"}


@pytest.mark.parametrize(
    ("output", "expected"),
    [
        ({"drop": {}}, (0, 0, 3, 0)),
        ({"reject": "no"}, (0, 3, 0, 0)),
        ({"drop_on": {"error": True, "output": {"reject": "no"}}}, (0, 0, 3, 0)),
        ({"drop_on": {"error_patterns": ["[12]$"], "output": {"reject": "no ${! this }"}}}, (0, 1, 2, 0)),
    ],
)
def test_dropping_and_rejecting(tmp_path, output, expected):
    assert counts(run(tmp_path, stdin=THREE, output=output)) == expected


def test_a_cache_through_a_resource(tmp_path):
    stored = {"label": "store", "cache": {"target": "c", "key": "${! this }.out"}}
    resources = {"output_resources": [stored], "cache_resources": [{"label": "c", "file": {"directory": "kept"}}]}
    run(tmp_path, stdin="1\n2\n", output={"resource": "store"}, **resources)
    assert written(tmp_path / "kept") == {"1": "1", "2": "2"}


def test_a_reply_without_a_caller_is_printed(tmp_path):
    sections = {"input": {"http_server": {}}, "output": {"sync_response": {}}}
    assert run(tmp_path, arguments=["--data", "7"], **sections).stdout == "7\n"

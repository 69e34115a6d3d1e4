import json
import os
import sys
from pathlib import Path

import pytest
from support import cli, pipelines
from support.pipelines import SPLIT, config

import fanfold
from fanfold import runs
from fanfold.base import limits
from fanfold.connectors.programs import coprocess


def shell(script, *values, **fields):
    """The values are Bloblang."""
    return {
        "command": {"name": "sh", "args_mapping": f'["-c", {json.dumps(script)}, "sh", {", ".join(values)}]', **fields}
    }


def python(script, **fields):
    return {"subprocess": {"name": sys.executable, "args": ["-ISuc", f"import sys\n{script}"], **fields}}


def messages(body, *processors):
    with fanfold.loads(config(*processors)) as flow:
        return flow.run(body).messages


def answers(bodies, processor):
    """The text of each, or its error after a `!`."""
    found = messages(bodies, SPLIT, {"mapping": "root = this"}, processor)
    return [f"!{each.error.error}" if each.error else each.text() for each in found]


def is_running(pid):
    try:
        os.kill(pid, 0)
        return not Path("/proc").exists() or Path(f"/proc/{pid}/stat").read_text().split()[2] != "Z"
    except OSError:
        return False


def pid_in(path):
    return int(cli.wait_until(lambda: path.exists() and path.read_text().strip()))


def test_each_value_is_one_argument_and_the_body_is_the_input():
    (message,) = messages(
        {"a": "x y; $(id) '"}, shell('printf "[%s]" "$@"; cat; echo hm >/dev/stderr', "this.a", "1.5", "[1]")
    )
    assert message.text() == """[x y; $(id) '][1.5][[1]]{"a":"x y; $(id) '"}"""
    assert message.metadata == {"exit_code": 0, "command_stderr": "hm\n"}


@pytest.mark.parametrize(("script", "size"), [("cat", 3_000_000), ("head -c 5", 5), ("true", 0)])
def test_a_command_may_read_all_of_a_large_body_or_none(script, size):
    assert len(messages(b"x" * 3_000_000, shell(script))[0].text()) == size


@pytest.mark.parametrize(
    ("processor", "error", "code"),
    [
        (shell("echo out; echo bad >&2; exit 3"), "execution error: exit status 3: bad", 3),
        (shell("kill -9 $$"), "execution error: signal: killed", -1),
        ({"command": {"name": "no-such-program"}}, "cannot start `no-such-program`", -1),
        (shell("true", '"a\\u0000"'), "null byte", -1),
        ({"command": {"name": "true", "args_mapping": '"a"'}}, "must give an array", -1),
        ({"command": {"name": "yes"}}, "response size limit", -1),
    ],
)
def test_a_command_that_fails_leaves_the_body(monkeypatch, processor, error, code):
    monkeypatch.setattr(limits, "RESPONSE_BYTES", limits.MIB)
    (message,) = messages(b"body", processor)
    assert (message.text(), message.metadata) == ("body", {"exit_code": code})
    assert error in message.error.error


@pytest.mark.parametrize(("ending", "timeout"), [("", "0s"), ("wait", "1s")])
def test_what_a_command_started_ends_with_it(tmp_path, ending, timeout):
    script = f'sleep 600 & echo $! > "$1"; {ending}'
    (message,) = messages({"path": str(tmp_path / "pid")}, shell(script, "this.path", timeout=timeout))
    assert (message.error and message.error.kind) == ("timeout" if ending else None)
    started = (tmp_path / "pid").exists() and (tmp_path / "pid").read_text()
    cli.wait_until(lambda: not (started and is_running(int(started))))


@pytest.mark.parametrize("kind", ["command", "subprocess"])
def test_no_child_outlives_a_killed_run(tmp_path, started, kind):
    script = "read -r line; sleep 600 & echo $! > pid; wait"
    processor = shell(script) if kind == "command" else {kind: {"name": "sh", "args": ["-c", script]}}
    running = started("run", pipelines.flow_file(tmp_path, processor), "--data", "1", cwd=tmp_path)
    pid = pid_in(tmp_path / "pid")
    running.kill()
    cli.wait_until(lambda: not is_running(pid))


def test_a_retry_repeats_only_the_command_that_failed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    first, second = (
        shell('echo "$1" >> ran; printf "$1"; echo note >&2', "this"),
        shell('test "$1" = 1 -o -e fixed && cat', "this"),
    )
    flow = pipelines.flow_file(tmp_path, SPLIT, first, second, {"mapping": "root = [this, @command_stderr]"})
    assert runs.start(flow, data=[1, 2], output="out").exit_code == 3
    (tmp_path / "fixed").touch()
    assert runs.retry("last", repeat_effects=True).exit_code == 0
    assert sorted(Path("ran").read_text().split()) == ["1", "2"]
    assert cli.json_lines(Path("out").read_text()) == [[1, "note\n"], [2, "note\n"]]


def test_a_dry_run_and_a_mock_start_nothing(tmp_path):
    touch = {"label": "touch", "command": {"name": "touch", "args_mapping": json.dumps([str(tmp_path / "a b")])}}
    done = pipelines.run(tmp_path, touch, arguments=["--data", "1", "--dry-run"])
    assert f"RUN touch '{tmp_path}/a b'" in done.stdout + done.stderr
    with fanfold.loads(config(touch), mocks={"touch": {"n": 1}}) as flow:
        assert flow.run(1).messages[0].text() == '{"n":1}'
    assert not (tmp_path / "a b").exists()


COUNTING = """
for n, line in enumerate(sys.stdin, 1):
    if line == "refuse\\n": print("no", file=sys.stderr); print("really", file=sys.stderr)
    elif line == "warn\\n": print("hm", file=sys.stderr); print("late")
    elif line == "twice\\n": sys.stdout.write("a\\nb\\n")
    elif line == "long\\n": print("x" * 100)
    elif line == "exit\\n": sys.exit(4)
    else: print(n, line.strip())
"""


def test_a_subprocess_stays_alive_and_answers_each_line():
    assert answers(["a", "b\nc\n", ""], python(COUNTING)) == ["1 a", "2 b\n3 c\n", "4 "]


@pytest.mark.parametrize(
    ("line", "error"),
    [
        ("refuse", "no"),
        ("warn", "hm"),
        ("twice", "more than one answer"),
        ("long", "`max_buffer`"),
        ("exit", "status 4"),
    ],
)
def test_after_a_failure_no_item_gets_anothers_answer(line, error):
    first, failed, last = answers(["a", line, "b"], python(COUNTING, max_buffer=50))
    assert (first, failed[0], last) == ("1 a", "!", "1 b")
    assert error in failed


def test_a_subprocess_that_ends_after_each_answer_is_started_again():
    assert answers(list("abcde"), {"subprocess": {"name": "head", "args": ["-n", "1"]}}) == list("abcde")


def test_a_subprocess_may_finish_when_the_run_ends(tmp_path, monkeypatch):
    monkeypatch.setattr(coprocess, "_GRACE_SECONDS", 60)
    script = ["-c", 'cat; sleep 0.1; touch "$0"', str(tmp_path / "done")]
    assert answers(["a"], {"subprocess": {"name": "sh", "args": script}}) == ["a"]
    assert (tmp_path / "done").exists()


def test_a_subprocess_that_never_answers_times_out():
    (message,) = messages(b"a", {"subprocess": {"name": "sleep", "args": ["600"], "timeout": "50ms"}})
    assert message.error.kind == "timeout"


@pytest.mark.parametrize("codec", ["length_prefixed_uint32_be", "netstring"])
def test_frames_hold_any_bytes(codec):
    bodies = ["a\nb,", "", "x" * 300_000]
    cat = {"name": "cat", "codec_send": codec, "codec_recv": codec, "max_buffer": 300_000}
    assert answers(bodies, {"subprocess": cat}) == bodies


def test_helix_and_tracecat_reach_both():
    with fanfold.loads("steps:\n- target: command://tr?args-mapping=['a','b']\n- target: subprocess://cat") as flow:
        assert flow.run({"a": 1}).value == {"b": 1}
    action = {"ref": "a", "action": "fanfold.subprocess", "args": {"name": "cat", "body": "${{ TRIGGER.text }}"}}
    with fanfold.loads(json.dumps({"title": "t", "actions": [action], "returns": "${{ ACTIONS.a.result }}"})) as flow:
        assert flow.run({"text": "Zoë"}).value == "Zoë"

"""Python flows as scripts, and through the commands."""

import os
import signal
import subprocess
import sys
from textwrap import dedent

import pytest
from support.cli import fanfold, json_lines, last_run, wait_until

HEAD = """
import dataclasses, json, os, sys, time
import fanfold

def note(value):
    with open("calls.jsonl", "a") as log:
        log.write(json.dumps(value) + "\\n")

def held(n):
    note(n)
    while n >= 30 and os.path.exists("hold"):
        time.sleep(0.01)
    return (n, {n})
"""


@pytest.fixture(autouse=True)
def in_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(text, name="flow.py"):
    with open(name, "w") as file:
        file.write(HEAD + dedent(text))


def python(*arguments):
    return subprocess.run([sys.executable, *arguments], capture_output=True, text=True, timeout=120)


def lines(path):
    with open(path, "a+") as file:
        file.seek(0)
        return json_lines(file.read())


def stopped(how, *arguments):
    """Runs the script until its calls hang, and then stops it."""
    open("hold", "w").close()
    with subprocess.Popen([sys.executable, *arguments], stderr=subprocess.PIPE) as script:
        wait_until(lambda: len(lines("calls.jsonl")) > 30 and last_run()["succeeded"] == 30)
        script.send_signal(how)
        script.communicate(timeout=60)
    os.remove("hold")


TYPED = """
    @dataclasses.dataclass
    class Line:
        sku: str
        sizes: tuple

    def price(line, order):
        note(line.sku)
        assert line.sku != "bad", os.environ["SHOP_TOKEN"]
        return line

    def total(lines, order):
        return [order["id"], [[type(line).__name__, type(line.sizes).__name__] for line in lines]]

    pricing = (
        fanfold.read([{"id": 1, "skus": ["good", "bad"]}])
        .split(lambda order: [Line(sku, (1, 2)) for sku in order["skus"]])
        .call(price)
        .gather(total)
        .write("out.jsonl")
    )
    pricing.run()
"""


def test_a_scripts_run_is_retried_by_the_command_with_its_own_classes(monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", "s3cr3t-0123456789abcdef")
    write(TYPED)
    assert "s3cr3t" not in python("flow.py").stderr
    [failure] = json_lines(fanfold("runs", "failures", "last").stdout)
    assert (failure["item"], failure["error"]) == ({"sku": "bad", "sizes": [1, 2]}, "AssertionError: ${SHOP_TOKEN}")
    assert failure["location"].startswith("flow.py:") and "in price" in failure["traceback"]
    assert "fanfold/" not in failure["traceback"].replace(os.getcwd(), "")

    write(TYPED.replace('!= "bad"', "!= 0").replace("sizes: tuple", "sizes: tuple\n        added: int = 0"))
    assert fanfold("runs", "retry", "last").returncode == 0
    assert (lines("out.jsonl"), sorted(lines("calls.jsonl"))) == (
        [[1, [["Line", "tuple"]] * 2]],
        ["bad", "bad", "good"],
    )


RESUMED = """
    def build():
        numbers = list(range(int(os.environ.get("COUNT", 40))))
        return fanfold.read(numbers).call(held, concurrency=4).map(repr).write("out.jsonl")

    flow = build()
    if __name__ == "__main__":
        (build() if "unnamed" in sys.argv else flow).run(resume=True)
"""


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGINT], ids=["killed", "ctrl-c"])
@pytest.mark.parametrize("by", ["command", "script"])
def test_a_scripts_run_is_resumed(how, by):
    write(RESUMED)
    stopped(how, "flow.py")
    assert (fanfold("runs", "resume", "last") if by == "command" else python("flow.py")).returncode == 0
    assert lines("out.jsonl") == [repr((n, {n})) for n in range(40)]
    assert lines("calls.jsonl").count(0) == 1


def test_a_resume_is_refused_for_other_elements_or_a_changed_module(monkeypatch):
    write("", "helpers.py")
    write("    import helpers" + RESUMED)
    stopped(signal.SIGKILL, "flow.py")
    monkeypatch.setenv("COUNT", "41")
    assert "has other elements" in fanfold("runs", "resume", "last").stderr
    write("changed = True", "helpers.py")
    assert "helpers.py has changed" in fanfold("runs", "resume", "last").stderr


@pytest.mark.parametrize("in_file", [True, False])
def test_a_flow_that_the_commands_cannot_load_says_why_and_resumes_by_itself(in_file):
    write(RESUMED)
    arguments = ["flow.py", "unnamed"] if in_file else ["-c", HEAD + dedent(RESUMED)]
    stopped(signal.SIGKILL, *arguments)
    refused = fanfold("runs", "resume", "last")
    assert (refused.returncode, ("not a global" if in_file else "notebook") in refused.stderr) == (2, True)
    assert python(*arguments).returncode == 0
    assert (len(lines("out.jsonl")), lines("calls.jsonl").count(0)) == (40, 1)


@pytest.mark.parametrize(
    "text, name, cause",
    [
        ("flow = fanfold.read([1]).gather()", "", "TypeError: `gather` closes a `split`"),
        ("flow = (", "", "SyntaxError"),
        ("pricing = fanfold.read([1])", "", "name one as flow.py:NAME; it has pricing"),
        ("pricing = fanfold.read([1])", ":pricng", "did you mean `pricing`"),
        ("flow = 3", "", "is a `int`, not a flow"),
    ],
)
@pytest.mark.parametrize("command", ["check", "run"])
def test_a_file_that_gives_no_flow_is_reported(text, name, cause, command):
    write(text)
    done = fanfold(command, f"flow.py{name}")
    assert (done.returncode, cause in done.stderr) == (2, True), done.stderr


def test_the_tools_make_no_call_and_take_another_input():
    write("""
        flow = fanfold.read("absent.jsonl").split("ns").filter(bool).call(held).gather(len).write("out.jsonl")
        flow.run()
    """)
    explained = fanfold("explain", "flow.py").stdout
    assert "`ns` streams" in explained and "calls out" in explained and "slow functions run on all" in explained
    assert "held" in fanfold("explain", "flow.py", "--mermaid").stdout
    assert "CALL held\n7" in fanfold("run", "flow.py", "--dry-run", "--data", '{"ns": [0, 7]}').stdout
    assert not lines("calls.jsonl") and not os.path.exists("out.jsonl")
    assert fanfold("run", "flow.py", "--data", '{"ns": [0, 7]}', "-o", "-").stdout == "1\n"


def test_a_script_in_a_package_is_loaded_with_its_relative_imports():
    os.mkdir("shop")
    write("", "shop/__init__.py")
    write("from . import note\nflow = fanfold.read([1]).map(note).write('-')", "shop/flow.py")
    assert fanfold("run", "shop/flow.py").stdout == "null\n"


SLOW = """
    def slow(n):
        until = time.thread_time() + 0.004
        while time.thread_time() < until:
            pass
        assert n != 70
        return n, os.getpid()

    async def wait(pair):
        return pair
"""


@pytest.mark.parametrize(
    "chain",
    [
        "read(iter(range(100))).map(slow)",
        "read([list(range(100))]).split().map(slow).call(wait)",
        "read([list(range(100))]).split().map(slow).gather(on_error='skip').split()",
    ],
)
def test_a_slow_function_runs_in_workers_and_fails_as_it_would_here(chain):
    write(f"{SLOW}\n    flow = fanfold.{chain}.write('out.jsonl')")
    done = fanfold("run", "flow.py", "--workers", 2)
    assert (done.returncode, "assert n != 70" in done.stderr) == (3, True)
    assert [n for n, _ in lines("out.jsonl")] == [n for n in range(100) if n != 70]
    assert len({process for _, process in lines("out.jsonl")}) == 3


@pytest.mark.parametrize(
    "chain, said",
    [
        ("map(lambda n: (slow(n), lambda: 0)).map(lambda pair: pair[0])", "cannot be sent to another"),
        ("map(lambda n: (slow(n), seen.append(n))[0])", "keeps state"),
        ("map(lambda n: slow(n) if os.getpid() == FIRST else os._exit(1))", "a worker has died"),
    ],
)
def test_what_workers_cannot_do_is_done_in_the_first_process(chain, said):
    write(f"{SLOW}\n    seen, FIRST = [], os.getpid()\n    flow = fanfold.read(range(40)).{chain}.write('out.jsonl')")
    assert said in fanfold("run", "flow.py", "--workers", 2).stderr
    assert [n for n, _ in lines("out.jsonl")] == list(range(40))
    assert len({process for _, process in lines("out.jsonl")}) == 1


def test_a_map_that_waits_draws_a_hint():
    write("flow = fanfold.read([0.1] * 5).map(time.sleep)")
    assert "`sleep` mostly waits" in fanfold("run", "flow.py").stderr


@pytest.mark.parametrize("path", ["flow.py", "flow.py:other", "flow_test.yaml", "."])
def test_a_python_flow_has_its_tests_beside_it(path):
    write("""
        flow = fanfold.read("absent.jsonl").split("ns").call(note).gather().write("out.jsonl")
        other = fanfold.read("absent.jsonl").map(str)
    """)
    with open("flow_test.yaml", "w") as file:
        file.write("""tests:
          - {name: a, input: {ns: [1, 2]}, mocks: {note: {reply: {body: 5}}}, output: [{json_equals: [5, 5]}]}
          - {name: b, workflow: other, input: 7, output: [{json_equals: "7"}]}
        """)
    assert "2 passed, 0 failed" in fanfold("test", path).stderr
    assert not os.path.exists("out.jsonl") and not lines("calls.jsonl")


def test_ctrl_c_reaches_a_map_that_is_stuck():
    write('flow = fanfold.read(range(40)).map(held).write("out.jsonl")\nflow.run(resume=True)')
    open("hold", "w").close()
    with subprocess.Popen([sys.executable, "flow.py"], stderr=subprocess.PIPE) as script:
        try:
            wait_until(lambda: 30 in lines("calls.jsonl"))
            script.send_signal(signal.SIGINT)
            script.communicate(timeout=60)
        finally:
            os.remove("hold")
    assert last_run()["status"] == "interrupted"
    assert python("flow.py").returncode == 0
    assert lines("out.jsonl") == [[n, [n]] for n in range(40)]

import json
import os
import signal
import subprocess
import sys

import pytest
from support.cli import fanfold, json_lines, wait_until

FLOW = "pipeline:\n  processors:\n    - enrich: {}\n"
PLUGIN = """
import os, time
import fanfold

HERE = os.path.dirname(__file__)

@fanfold.step(concurrency=4)
def enrich(record, idempotency_key):
    with open(HERE + "/calls", "a") as calls:
        print(record["n"], idempotency_key, file=calls)
    while record["n"] == 150 and os.path.exists(HERE + "/hold"):
        time.sleep(0.01)
    if record["n"] == 7 and os.path.exists(HERE + "/broken"):
        raise ValueError("not seven")
    return record["n"] * 2
"""
PORTS = """
import json, sqlite3
import fanfold

@fanfold.input(repeatable=True)
def numbers(count: int, path: str = ""):
    query = "WITH RECURSIVE c(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM c LIMIT ?) SELECT n FROM c"
    for (n,) in sqlite3.connect(":memory:").execute(query, (count,)):
        yield {"n": n}
    if path == "broken":
        raise OSError("the line went down")

@fanfold.input(endless=True)
async def ticks():
    import asyncio
    yield "first"
    await asyncio.Event().wait()

@fanfold.output
def ledger(bodies, path: str, refuse: int = 0):
    if {"n": refuse} in bodies:
        raise ValueError("refused")
    with open(path, "a") as file:
        print(json.dumps(bodies), file=file)
"""


def write(folder, **files):
    for name, text in files.items():
        (folder / name.replace("_", ".")).write_text(text)


def test_resume_and_retry_load_the_file_again(space, started):
    write(space.folder, plugin_py=PLUGIN, hold="", broken="")
    calls = space.folder / "calls"
    process = started(*space.prepare(FLOW, [{"n": n} for n in range(200)]), "--plugin", "plugin.py", cwd=space.folder)
    wait_until(lambda: calls.exists() and len(calls.read_text().splitlines()) == 200)
    wait_until(lambda: space.output.exists() and len(space.output.read_text().splitlines()) == 149)
    process.kill()
    process.wait()
    (space.folder / "hold").unlink()
    assert space.resume().returncode == 3
    made = [line.split() for line in calls.read_text().splitlines()]
    assert 200 < len(made) <= 200 + 128
    assert len({tuple(call) for call in made}) == 200  # A repeated call has the key that it had before.
    assert [(failure["item"], failure["error"]) for failure in space.failures()] == [
        ({"n": 7}, "ValueError: not seven")
    ]
    (space.folder / "broken").unlink()
    assert space.retry().returncode == 0
    assert sorted(space.results()) == [n * 2 for n in range(200)]


@pytest.mark.parametrize(
    ("plugin", "expected"),
    [
        ("import fanfold\n\ndef broken(:\n", "plugin.py:3:1: error: the plug-in file cannot be loaded: SyntaxError"),
        (
            "import fanfold\nimport nowhere\n",
            "plugin.py:2:1: error: the plug-in file cannot be loaded: ModuleNotFoundError",
        ),
        ("def enrich(x): ...\n", "declares no plug-in"),
        (
            "import fanfold\n@fanfold.step\ndef enrich(x, y): ...\n",
            "flow.yaml:3:7: error: `enrich` needs the argument `y`",
        ),
    ],
)
def test_check_reports_what_is_wrong(tmp_path, plugin, expected):
    write(tmp_path, plugin_py=plugin, flow_yaml=FLOW)
    done = fanfold("check", "flow.yaml", "--plugin", "plugin.py", cwd=tmp_path)
    assert done.returncode == 2
    assert expected in done.stderr


def test_a_dry_run_makes_no_call(space):
    write(space.folder, plugin_py=PLUGIN)
    done = space.run(FLOW, [{"n": 41}], "--plugin", space.folder / "plugin.py", "--dry-run")
    assert "41" in done.stdout + done.stderr
    assert not (space.folder / "calls").exists()


@pytest.fixture
def installed(tmp_path):
    """An environment with a package whose entry points are a module and a bare function."""
    package = "import fanfold\nopen('imported', 'w').close()\nstep = fanfold.step('enrich')(lambda n: n + 1)\n"
    package += "upper = fanfold.function('range')(lambda *_: 'shadowed')\ndef bare(n): return n * 10\n"
    (tmp_path / "acme.py").write_text(package)
    (info := tmp_path / "acme-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: acme\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[fanfold.plugins]\nacme = acme\ntenfold = acme:bare\nbad = missing\n")
    return {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(tmp_path)}}


def test_a_package_is_imported_only_for_an_unknown_name(tmp_path, installed):
    def run(processors):
        write(tmp_path, flow_yaml=json.dumps({"pipeline": {"processors": processors}}))
        return fanfold("run", "flow.yaml", "--data", "1", **installed)

    assert run([{"noop": {}}]).stdout == "1\n"
    assert not (tmp_path / "imported").exists()
    assert run([{"enrich": {}}, {"tenfold": {}}, {"mapping": "root = range(this, 22)"}]).stdout == "[20,21]\n"
    misspelt = run([{"tenfod": {}}]).stderr
    assert "did you mean `tenfold`" in misspelt
    assert "the installed plug-in `bad` cannot be loaded" in misspelt


def run_ports(folder, flow):
    write(folder, plugin_py=PORTS, flow_yaml=flow)
    done = fanfold("run", "flow.yaml", "--plugin", "plugin.py", cwd=folder)
    return done, json_lines((folder / "out").read_text())


def test_a_pipeline_has_inputs_and_outputs_of_the_user(tmp_path):
    flow = "input: {numbers: {count: 5}}\noutput: {ledger: {path: out, refuse: 3, batching: {count: 2}}}\n"
    done, written = run_ports(tmp_path, flow)
    assert (done.returncode, written) == (3, [[{"n": 1}, {"n": 2}], [{"n": 5}]])
    assert [failure["item"] for failure in json_lines(fanfold("runs", "failures", "last").stdout)] == [
        {"n": 3},
        {"n": 4},
    ]


@pytest.mark.parametrize("options", ["", "?transacted=true"])
def test_a_workflow_has_triggers_and_targets_of_the_user(tmp_path, options):
    flow = (
        f"workflows:\n  - id: a\n    trigger: numbers://?count=2\n    steps:\n      - target: ledger://out{options}\n"
    )
    done, written = run_ports(tmp_path, flow)
    assert (done.returncode, written) == (0, [[{"n": 1}], [{"n": 2}]])


def test_an_input_that_breaks_fails_the_run(tmp_path):
    done, written = run_ports(tmp_path, "input: {numbers: {count: 2, path: broken}}\noutput: {ledger: {path: out}}\n")
    assert (done.returncode, written) == (1, [[{"n": 1}], [{"n": 2}]])
    assert "the input `numbers` raised OSError: the line went down" in done.stderr


def test_an_endless_input_stops_on_a_signal(tmp_path, started):
    write(tmp_path, plugin_py=PORTS, flow_yaml="input: {ticks: {}}\n")
    process = started("run", "flow.yaml", "--plugin", "plugin.py", cwd=tmp_path)
    assert process.stdout.readline() == "first\n"
    process.send_signal(signal.SIGTERM)
    assert process.wait(60) == 0


def test_a_flow_without_plugins_does_not_import_their_machinery():
    program = "import fanfold, sys; fanfold.loads('pipeline: {processors: [noop: {}]}'); print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout.split()
    assert "fanfold.loading" in modules
    assert not {"asyncio", "importlib.metadata", "fanfold.plugins.plugin"} & set(modules)


SHOUT = "import fanfold\n@fanfold.function\ndef shout(text: str): return text.upper()\n"


@pytest.mark.parametrize(
    ("language", "call"),
    [("bloblang", "shout(this.a)"), ("starlang", "shout(body().a)"), ("tracecat", "FN.shout('b')")],
)
def test_eval_knows_the_functions(tmp_path, language, call):
    write(tmp_path, plugin_py=SHOUT)
    done = fanfold("eval", "--lang", language, call, "--data", '{"a": "b"}', "--plugin", "plugin.py", cwd=tmp_path)
    assert done.stdout.strip().strip('"') == "B"


def test_flow_tests_and_workers_know_the_functions(space):
    flow = "pipeline: {processors: [{mapping: 'root.a = shout(this.a)'}]}\n"
    tests = "tests: [{name: a, input_batch: [{json_content: {a: b}}], output_batches: [[{json_equals: {a: B}}]]}]\n"
    write(space.folder, plugin_py=SHOUT)
    done = space.run(
        flow + tests, [{"a": "b" * 100}] * 20_000, "--plugin", "plugin.py", "--workers", 2, cwd=space.folder
    )
    assert (done.returncode, space.results()) == (0, [{"a": "B" * 100}] * 20_000)
    assert fanfold("test", "flow.yaml", "--plugin", "plugin.py", cwd=space.folder).returncode == 0


def test_a_repeatable_input_is_resumed_after_ctrl_c_while_it_blocks(tmp_path, started):
    plugin = """
import os, threading, fanfold
@fanfold.input(repeatable=True)
def numbers():
    yield from range(3)
    if os.path.exists("hold"):
        threading.Event().wait()
    yield 3
"""
    write(tmp_path, plugin_py=plugin, flow_yaml="input: {numbers: {}}\n", hold="")
    process = started("run", "flow.yaml", "--plugin", "plugin.py", "-o", "out", cwd=tmp_path)
    wait_until(lambda: (tmp_path / "out").exists() and (tmp_path / "out").read_text() == "0\n1\n2\n")
    process.send_signal(signal.SIGINT)
    assert process.wait(60) == 130
    (tmp_path / "hold").unlink()
    assert fanfold("runs", "resume", "last").returncode == 0
    assert (tmp_path / "out").read_text() == "0\n1\n2\n3\n"


QUEUE = """
import os, threading, fanfold

@fanfold.input(endless=True, acknowledges=True)
def queue():
    for chunk in ([1, 2], [3, "four", 5]):
        yield chunk
        with open("acknowledged", "a") as file:
            print(len(chunk), "after", *open("out").read().split(), file=file)
    threading.Event().wait()

@fanfold.step
def double(n: int):
    while n == 5 and os.path.exists("hold"):
        open("held", "w").close()
    return 2 * n
"""
QUEUE_FLOW = "input: {queue: {}}\npipeline: {processors: [double: {}]}\n"


def test_a_queue_acknowledges_only_what_is_committed_and_does_so_when_it_is_stopped(tmp_path, started):
    write(tmp_path, plugin_py=QUEUE, flow_yaml=QUEUE_FLOW, hold="")
    process = started("run", "flow.yaml", "--plugin", "plugin.py", "-o", "out", cwd=tmp_path)
    wait_until((tmp_path / "held").exists)
    process.terminate()
    assert (tmp_path / "acknowledged").read_text() == "2 after 2 4\n"
    (tmp_path / "hold").unlink()
    process.wait(60)
    assert (tmp_path / "acknowledged").read_text() == "2 after 2 4\n3 after 2 4 6 10\n"
    assert "four" in fanfold("runs", "failures", "last").stdout


def test_a_queue_does_not_acknowledge_a_failure_that_no_journal_keeps(tmp_path):
    write(tmp_path, plugin_py=QUEUE, flow_yaml=QUEUE_FLOW)
    done = fanfold("run", "flow.yaml", "--plugin", "plugin.py", "-o", "out", "--no-journal", cwd=tmp_path)
    assert (done.returncode, "not acknowledged" in done.stderr) == (1, True)
    assert (tmp_path / "acknowledged").read_text() == "2 after 2 4\n"

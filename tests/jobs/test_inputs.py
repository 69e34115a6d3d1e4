"""What a run reads, deletes and leaves alone, through the command."""

import json
import os
import subprocess
import threading

import pytest
from support.cli import COMMAND, fanfold, json_lines, last_run, wait_until

from fanfold import runs

OUT = {"file": {"path": "out.jsonl"}}
CONSUMED = {"file": {"paths": ["in/*"], "delete_on_finish": True}}
FAILS_ON_7 = {"mapping": 'root = if this == 7 { throw("seven") }'}


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    os.mkdir("in")


def write(name, *records, mode="w"):
    with open(name, mode) as file:
        file.writelines(json.dumps(record) + "\n" for record in records)


def read(name="out.jsonl"):
    with open(name) as file:
        return json_lines(file.read())


def pipeline(*processors, **sections):
    write("flow.yaml", {"pipeline": {"processors": processors}, **sections})


def resume():
    return fanfold("runs", "resume", "last")


@pytest.fixture
def holding(service):
    """A service that echoes, and holds back its answer to 5 until it is released."""
    service.release = threading.Event()

    def respond(request):
        if request.body == b"5":
            service.release.wait(60)
        return 200, json.loads(request.body)

    service.respond, service.step = respond, {"http": {"url": service.url, "timeout": "60s"}}
    service.wait = lambda: wait_until(lambda: any(request.body == b"5" for request in service.requests))
    yield service
    service.release.set()


@pytest.mark.parametrize("workers", [1, 2])
def test_several_inputs_are_read_in_turn_and_resumed(workers):
    pipeline({"mapping": 'root = if this.n == 7 { throw("seven") } else { this.n }'})
    write("b.jsonl", *({"n": n} for n in range(10, 40_000)))
    write("a.jsonl", *({"n": n} for n in range(40_000)))
    with open("c.csv", "w") as file:
        file.write("n\nlast\n")
    inputs = [part for name in ("b.jsonl", "c.csv", "a.jsonl", "c.csv") for part in ("-i", name)]
    done = fanfold("run", "flow.yaml", *inputs, "-o", "out.jsonl", "--max-failures", 0, "--workers", workers)
    assert (done.returncode, resume().returncode) == (1, 3)
    with open("out.jsonl") as file:
        assert file.read().split() == [*map(str, [*range(10, 40_000), "last", *range(7), *range(8, 40_000), "last"])]


def test_the_library_takes_several_inputs():
    pipeline()
    write("a.jsonl", 1)
    write("b.jsonl", 2)
    runs.start("flow.yaml", input=["b.jsonl", "a.jsonl"], output="out.jsonl")
    assert read() == [2, 1]


def test_a_resume_reads_the_files_that_the_run_began_with():
    pipeline(FAILS_ON_7, input={"file": {"paths": ["in/*"]}}, output={"file": {"path": "in/a-out"}})
    write("in/b", 6, 7)
    write("in/c", 8)
    assert fanfold("run", "flow.yaml", "--max-failures", 0).returncode == 1
    write("in/a", 1)
    assert (resume().returncode, read("in/a-out")) == (3, [6, 8])


@pytest.mark.parametrize(
    "flow",
    [
        {
            "input": {"generate": {"count": 9, "interval": "1ms", "mapping": "root = counter()"}},
            "pipeline": {"processors": [FAILS_ON_7]},
            "output": OUT,
        },
        {
            "workflows": [
                {
                    "id": "ticks",
                    "trigger": "timer://t?period=1ms&count=9",
                    "steps": [
                        {"transform": {"starlang": 'property("HelixTimerCounter")'}},
                        {"set-header": {"name": "x", "starlang": "1 / (payload - 7)"}},
                        {"target": "file://out.jsonl"},
                    ],
                }
            ]
        },
    ],
    ids=["generate", "timer"],
)
def test_a_counted_generator_is_resumed(flow):
    write("flow.yaml", flow)
    assert fanfold("run", "flow.yaml", "--max-failures", 0).returncode == 1
    assert (resume().returncode, read()) == (3, [1, 2, 3, 4, 5, 6, 8, 9])


@pytest.mark.parametrize("source", [CONSUMED, {"batched": {"child": CONSUMED, "policy": {"count": 2}}}])
def test_a_run_that_deletes_its_inputs_is_resumed(source, holding, started):
    pipeline(holding.step, input=source, output=OUT)
    for name, first in (("b", 0), ("c", 3), ("d", 6)):
        write(f"in/{name}", first, first + 1, first + 2)
    process = started("run", "flow.yaml")
    holding.wait()
    process.kill()
    process.wait()
    holding.release.set()
    assert sorted(os.listdir("in")) == ["c", "d"]
    write("in/a", 100)
    assert (resume().returncode, read(), os.listdir("in")) == (0, [*range(9)], ["a"])


@pytest.mark.parametrize("deleted", [False, True])
def test_a_crash_around_the_deletion_loses_and_repeats_nothing(deleted):
    pipeline(input=CONSUMED, output=OUT)
    write("in/a", 1, 2)
    write("in/b", 3)
    with open("crash.py", "w") as file:
        file.write(f"""
import os, fanfold
remove = os.remove
def crash(path):
    if {deleted}:
        remove(path)
    os._exit(9)
os.remove = crash
fanfold.runs.start("flow.yaml")
""")
    assert subprocess.call([COMMAND[0], "crash.py"]) == 9
    assert (resume().returncode, read(), os.listdir("in")) == (0, [1, 2, 3], [])


def test_a_resume_is_refused_if_the_input_in_hand_has_changed():
    pipeline(FAILS_ON_7, input=CONSUMED, output=OUT)
    write("in/a", 6, 7)
    assert fanfold("run", "flow.yaml", "--max-failures", 0).returncode == 1
    write("in/a", 1, 2, 3)
    assert ("in/a has changed" in resume().stderr, read("in/a")) == (True, [1, 2, 3])


def rewrite_in_place():
    before = os.stat("in/a")
    write("in/a", 9)
    os.utime("in/a", ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.mark.parametrize("change", [lambda: write("in/a", 9, mode="a"), rewrite_in_place])
def test_an_input_that_changed_after_it_was_read_is_kept(change, holding, started):
    pipeline(holding.step, input=CONSUMED, output=OUT)
    write("in/a", 5)
    process = started("run", "flow.yaml")
    holding.wait()
    change()
    holding.release.set()
    assert "in/a is kept: it has changed" in process.communicate(timeout=60)[1]
    assert 9 in read("in/a")


@pytest.mark.parametrize(("options", "left"), [((), []), (("--no-journal",), ["a"])])
def test_an_input_with_a_failure_is_deleted_only_if_the_journal_holds_it(options, left):
    pipeline(FAILS_ON_7, input=CONSUMED, output=OUT)
    write("in/a", 6, 7)
    write("in/b", 8)
    assert (fanfold("run", "flow.yaml", *options).returncode, os.listdir("in")) == (3, left)


@pytest.mark.parametrize("options", [(), ("--max-failures", 0)], ids=["unbroken", "resumed"])
def test_an_input_with_an_unreadable_row_is_kept(options):
    pipeline(input={"csv": CONSUMED["file"]}, output=OUT)
    with open("in/a", "w") as file:
        file.write("a,b\n1,2\n1,2,3\n3,4\n")
    fanfold("run", "flow.yaml", *options)
    resume()
    assert (last_run()["failed"], len(read()), os.listdir("in")) == (1, 2, ["a"])


@pytest.mark.parametrize(("failing", "left"), [("before", ["a"]), ("within", []), ("after", ["a"])])
def test_a_streamed_document_is_kept_if_it_failed_as_a_whole(failing, left):
    def check(place, value):
        return f"1 / {value if place == failing else 1}"

    split = {"starlang": "body().rows", "max-failed-records": 5, "aggregation-strategy": "list"}
    steps = [
        {"set-header": {"name": "zero", "starlang": "body().zero"}},
        {"set-header": {"name": "x", "starlang": check("before", 'header("zero")')}},
        {"split": split | {"steps": [{"transform": {"starlang": check("within", "payload.n")}}]}},
        {"transform": {"starlang": check("after", 'header("zero")')}},
    ]
    write("flow.yaml", {"steps": steps})
    write("in/a", {"zero": 0, "rows": [{"n": n, "text": "x" * 5000} for n in range(600)]})
    with open("consume.py", "w") as file:
        file.write("""
from fanfold.jobs import starting
from fanfold.jobs.request import Request
job = starting.start(Request(flow="flow.yaml", input="in/a"), journal=True)
job.pipelines[0].source.deletes = True
assert job.run().counts.failed == 1
""")
    assert (subprocess.call([COMMAND[0], "consume.py"]), os.listdir("in")) == (0, left)


@pytest.mark.parametrize("dialect", ["pipeline", "helix"])
def test_what_a_computed_path_appends_to_an_input_is_not_read_back(dialect):
    if dialect == "pipeline":
        pipeline(FAILS_ON_7, output={"file": {"path": 'in/${! "z" }.jsonl'}})
        command = ["run", "flow.yaml"]
        write("flow.yaml", read("flow.yaml")[0] | {"input": {"file": {"paths": ["in/*"]}}})
    else:
        header = {"set-header": {"name": "to", "starlang": 'if (1 / (payload - 7) != 0) "z" else "y"'}}
        write("flow.yaml", {"steps": [header, {"target": "file://in/{to}.jsonl"}]})
        command = ["run", "flow.yaml", "-i", "in/*", "--concurrency", 1]
    write("in/a.jsonl", 1, 7)
    write("in/z.jsonl", 2)
    assert (fanfold(*command, "--max-failures", 0).returncode, resume().returncode) == (1, 3)
    assert sorted(read("in/z.jsonl")) == [1, 2, 2]


def test_an_input_that_the_run_has_replaced_is_not_read():
    output = {"file": {"path": 'in/${! "z" }', "codec": "all-bytes"}}
    pipeline(input={"file": {"paths": ["in/*"]}}, output=output)
    write("in/a", 1)
    write("in/z", 2)
    done = fanfold("run", "flow.yaml")
    assert (done.returncode, "in/z: it was replaced before it was read" in done.stderr) == (1, True)


@pytest.mark.parametrize(
    ("options", "stream", "mode"),
    [
        (["-i", "-", "-o", "data.jsonl"], "stdin", "r"),
        (["-i", "data.jsonl"], "stdout", "a"),
        (["--data", "1", "-o", "data.jsonl"], "stdout", "a"),
    ],
)
def test_a_file_that_is_a_standard_stream_is_left_alone(options, stream, mode):
    pipeline()
    write("data.jsonl", 1, 2)
    with open("data.jsonl", mode) as file:
        code = subprocess.call([*COMMAND, "run", "flow.yaml", *options], **{stream: file}, timeout=60)
    assert (code, read("data.jsonl")) == (2, [1, 2])


@pytest.mark.parametrize("target", ["file://data.jsonl", "file://./data.jsonl?mode=overwrite"])
def test_a_helix_target_that_is_the_input_is_refused(target):
    write("flow.yaml", {"steps": [{"target": target}]})
    write("data.jsonl", 1, 2)
    done = fanfold("run", "flow.yaml", "-i", "data.jsonl")
    assert (done.returncode, "both read and written" in done.stderr, read("data.jsonl")) == (2, True, [1, 2])

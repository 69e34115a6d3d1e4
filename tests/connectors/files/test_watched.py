import gzip
import json
import os
import signal
import subprocess
import sys

import pytest
from support.cli import fanfold, json_lines, last_run, wait_until
from support.watching import HELIX, PIPELINE, TRACECAT

from fanfold.connectors.files import arrivals
from fanfold.connectors.files.arrivals import Arrivals

COPY = "pipeline: {processors: [{mapping: root = this}]}"


class Inbox:
    def __init__(self, folder, started):
        self.folder, self.output, self._started = folder, folder / "out.jsonl", started
        (folder / "inbox").mkdir()

    def watch(self, flow=COPY, *options, glob="inbox/*"):
        (self.folder / "flow.yaml").write_text(flow)
        given = ("-i", glob) if glob else ()
        self.run = self._started("run", "flow.yaml", "--watch", *given, "-o", "out.jsonl", *options, cwd=self.folder)

    def put(self, name, content):
        (self.folder / "arriving").write_bytes(content if isinstance(content, bytes) else content.encode())
        (self.folder / "arriving").rename(self.folder / "inbox" / name)

    def results(self):
        return json_lines(self.output.read_text().rpartition("\n")[0]) if self.output.exists() else []

    def until(self, condition):
        wait_until(lambda: self.run.poll() is not None or condition())
        assert self.run.poll() is None, self.run.stderr.read()

    def until_last(self, result):
        self.until(lambda: self.results()[-1:] == [result])

    def stop(self):
        self.run.terminate()
        return self.run.wait()


@pytest.fixture
def inbox(tmp_path, started):
    return Inbox(tmp_path, started)


def lines(numbers):
    return "".join(f"{n}\n" for n in numbers)


@pytest.mark.parametrize(
    ("flow", "result"), [(PIPELINE, 6), (HELIX, [6]), (TRACECAT, None)], ids=["pipeline", "helix", "tracecat"]
)
def test_each_file_is_taken_once_across_a_restart(inbox, flow, result):
    order = json.dumps({"id": 1, "items": [{"qty": 3}]})
    for count, name in enumerate(["m.json", "a.json"], 1):
        inbox.put(name, order)
        inbox.watch(flow, "--concurrency", count)
        inbox.until(lambda count=count: len(inbox.results()) >= count)
        assert inbox.stop() == 0
    assert len(inbox.results()) == last_run()["succeeded"] == 2
    assert result is None or inbox.results() == [result] * 2


def test_the_files_of_a_flows_own_input_are_taken_and_may_be_deleted(inbox):
    inbox.watch("input: {file: {paths: [inbox/*], delete_on_finish: true}}", glob=None)
    for number in (1, 1):
        inbox.put("a.jsonl", lines([number]))
        inbox.until(lambda: not os.listdir(inbox.folder / "inbox"))
    assert (inbox.stop(), inbox.results()) == (0, [1, 1])


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM], ids=["kill", "term"])
def test_a_stop_in_the_middle_of_a_file_repeats_and_loses_nothing(inbox, how):
    slow = "pipeline: {processors: [{rate_limit: {resource: r}}]}\n"
    slow += "rate_limit_resources: [{label: r, local: {count: 200, interval: 10ms}}]"
    for file in range(3):
        inbox.put(f"{file}.jsonl", lines(range(file * 15_000, file * 15_000 + 15_000)))
    for reached in (5_000, 25_000):
        inbox.watch(slow)
        inbox.until(lambda reached=reached: inbox.output.exists() and inbox.output.stat().st_size > 6 * reached)
        inbox.run.send_signal(how)
        inbox.run.wait()
    inbox.watch(COPY)
    inbox.put("3.jsonl", "45000")
    inbox.until_last(45_000)
    assert inbox.results() == list(range(45_001))


def test_a_file_that_is_replaced_in_mid_read_costs_no_other_file_a_record(inbox):
    stuck = "pipeline: {processors: [{sleep: {duration: '${! if this == 20000 { 100 } else { 0 } }s'}}]}"
    inbox.put("a.jsonl", lines(range(30_000)))
    inbox.put("b.jsonl", lines([-1, -2]))
    inbox.watch(stuck)
    inbox.until(lambda: fanfold("runs", "list").stdout.count("\n") > 1 and last_run()["succeeded"] >= 20_000)
    inbox.run.kill()
    inbox.run.wait()
    inbox.put("a.jsonl", lines([-3]))
    inbox.watch(COPY)
    inbox.until_last(-2)
    assert [each for each in inbox.results() if each < 0] == [-3, -1, -2]


def test_a_file_that_grows_gives_only_its_new_records_and_one_that_is_replaced_gives_all(inbox):
    inbox.watch()
    for content, last in [("1\n2\n3", 3), ("1\n2\n34\n5\n", 5), ("1\n2\n34\n5\n6\n", 6), ("1\n7\n", 7)]:
        inbox.put("a.jsonl", content)
        inbox.until_last(last)
    assert inbox.results() == [1, 2, 3, 34, 5, 6, 1, 7]


def test_a_bad_file_fails_alone_and_the_runs_own_files_are_left(inbox):
    inbox.put("a.jsonl.gz", gzip.compress(b"1\n")[:12])
    inbox.put("b.docx", "PK")
    inbox.put("c.jsonl.part", "8\n")
    inbox.put("d.json", json.dumps({"items": [{"qty": 1, "pad": "x" * 1000}] * 20_000})[:-9])
    inbox.put("e.json", json.dumps({"items": [{"qty": 2}]}))
    inbox.watch(PIPELINE)
    inbox.until_last(4)
    assert inbox.stop() == 3
    errors = [each["error"] for each in json_lines(fanfold("runs", "failures").stdout)]
    assert [error.partition(":")[0] for error in errors] == ["inbox/a.jsonl.gz", "inbox/b.docx", "inbox/d.json"]


def test_an_output_under_the_glob_is_not_taken_and_may_be_rotated(inbox):
    for number in (1, 2):
        (inbox.folder / f"{number}.jsonl").write_text(lines([number]))
        inbox.watch(glob="*.jsonl")
        inbox.until_last(number)
        assert (inbox.stop(), inbox.results()) == (0, [number])
        inbox.output.unlink()


@pytest.mark.parametrize(
    "call",
    ["flow.run(watch=True)", 'fanfold.runs.start("flow.yaml", input="inbox", output="out.jsonl", watch=True)'],
    ids=["flow", "runs"],
)
def test_a_script_watches_too(inbox, call):
    (inbox.folder / "flow.yaml").write_text(COPY)
    script = 'import fanfold, fanfold.runs\nflow = fanfold.read("inbox/*.json").map(abs).write("out.jsonl")\n'
    (inbox.folder / "script.py").write_text(f'{script}if __name__ == "__main__":\n    {call}\n')
    for number in (1, 2):
        with subprocess.Popen([sys.executable, "script.py"], cwd=inbox.folder, stderr=subprocess.PIPE) as inbox.run:
            try:
                inbox.put(f"{number}.json", str(number))
                inbox.until_last(number)
            finally:
                inbox.run.kill()
    assert inbox.results() == [1, 2]


def test_groups_stay_open_from_file_to_file_and_over_a_restart(inbox):
    flow = "buffer: {group: {key: all, size: '3'}}\npipeline: {processors: [archive: {format: json_array}]}"
    for name, content, last in ("a.jsonl", lines(range(4)), [0, 1, 2]), ("b.jsonl", lines([4, 5]), [3, 4, 5]):
        inbox.put(name, content)
        inbox.watch(flow)
        inbox.until_last(last)
        assert inbox.stop() == 0
    assert inbox.results() == [[0, 1, 2], [3, 4, 5]]


def test_objects_are_taken_too(inbox, bucket):
    for number in (1, 2):
        bucket.put(f"in/{3 - number}.json", str(number).encode())
        inbox.watch(glob=bucket.url + "/in/*.json")
        inbox.until_last(number)
        assert inbox.stop() == 0
    assert inbox.results() == [1, 2]


def test_a_second_watcher_is_refused(inbox):
    inbox.put("a.json", "1")
    inbox.watch()
    inbox.until_last(1)
    second = fanfold("run", "flow.yaml", "--watch", "-i", "inbox/*", "-o", "out.jsonl", cwd=inbox.folder)
    assert (second.returncode, "is running in another process" in second.stderr) == (2, True)


@pytest.mark.parametrize("given", [(), ("-i", "-"), ("--data", "1")], ids=["none", "stdin", "data"])
def test_only_files_can_be_watched(space, given):
    space.flow.write_text(COPY)
    done = fanfold("run", space.flow, "--watch", *given)
    assert (done.returncode, "--watch takes files" in done.stderr) == (2, True)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells of writers")
def test_a_file_is_complete_once_it_is_quiet_and_closed(tmp_path):
    now, path = [0.0], str(tmp_path / "a.json")
    files = Arrivals(lambda: now[0])

    def complete(after):
        now[0] += after
        return [file.path for file in files.complete({path: (os.path.getsize(path), "")}, {}, 9)]

    with open(path, "wb", buffering=0) as writer:
        writer.write(b"[1,")
        if arrivals._has_writer(path) is None:
            pytest.skip("this file system has no leases")
        assert complete(0) == complete(3600) == []
        writer.write(b"2]")
    assert (complete(0), complete(arrivals.QUIET_SECONDS)) == ([], [path])

import io
import json
import os
import re
import select
import signal
import subprocess
import sys
import threading

import pytest
from rich.console import Console
from support.cli import fanfold, json_lines
from support.client import fetch
from support.watching import PIPELINE, announced, calling, orders

from fanfold.jobs.request import Request
from fanfold.jobs.starting import start
from fanfold.runtime import log
from fanfold.watching.bar import BarCounts, Rate, render
from fanfold.watching.readings import Meter

needs_terminal = pytest.mark.skipif(not hasattr(os, "openpty"), reason="this system has no pseudo-terminals")


class Terminal:
    def __init__(self):
        self.screen, self.device = os.openpty()
        self.seen = b""

    def read_until(self, pattern):
        while not (found := re.search(pattern, self.seen.decode(errors="replace"))):
            assert select.select([self.screen], [], [], 60)[0], self.seen
            self.seen += os.read(self.screen, 65536)
        return found


@pytest.fixture
def terminal(monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "120")
    opened = Terminal()
    yield opened
    os.close(opened.screen)
    os.close(opened.device)


@needs_terminal
def test_the_bar_tells_of_a_rate_limit_and_is_gone_before_the_summary(space, service, started, terminal):
    arguments = space.prepare(calling(service.url), [["echo", n] for n in range(1000)])
    process = started(*arguments, "--rate", 10, stderr=terminal.device)
    terminal.read_until(r"━.*\d+%.* \d+ done .*/s +\d+:\d\d left .*waiting on a rate limit")
    process.send_signal(signal.SIGINT)
    terminal.read_until(r"\r\x1b\[Kinterrupted in")


@needs_terminal
def test_the_bar_tells_of_a_retry_after(space, service, started, terminal):
    service.respond = lambda _: (429, {}, {"Retry-After": "200"})
    started(
        *space.prepare(calling(service.url).replace("retries: 0", "retries: 3"), [["a", 1]]), stderr=terminal.device
    )
    terminal.read_until(r"waiting on a Retry-After, \d+ s more")


@needs_terminal
@pytest.mark.parametrize("options", [("-o", "-"), ("--quiet",)])
def test_no_bar_is_drawn_over_data_or_when_quiet(space, started, terminal, options):
    flow = "pipeline: {processors: [{sleep: {duration: 2200ms}}, {mapping: root = this.a + 1}]}"
    started(*space.prepare(flow, [{"a": 1}, {}]), *options, stdout=terminal.device, stderr=terminal.device)
    terminal.read_until("finished with failures")
    assert b"\x1b" not in terminal.seen


@needs_terminal
def test_a_short_run_imports_nothing_to_watch_it(space, terminal):
    script = (
        "import atexit, sys; from fanfold.cli import main; from fanfold.watching import bar;"
        "bar.TICK_SECONDS = 600; atexit.register(lambda: print(*sys.modules)); main()"
    )
    arguments = map(str, space.prepare(PIPELINE, orders(1, bad=3)))
    done = subprocess.run([sys.executable, "-c", script, *arguments], stdout=subprocess.PIPE, stderr=terminal.device)
    modules = set(done.stdout.decode().split())
    assert done.returncode == 0 and "fanfold.cli.watcher" in modules
    assert modules.isdisjoint({"rich", "prometheus_client", "opentelemetry", "asyncio", "http.server"})


@pytest.mark.parametrize("width", [12, 40, 80, 200])
def test_the_bar_fits_on_one_line(width):
    line = render(BarCounts(500, 3, 2000, 25.0, "waiting"), Console(file=io.StringIO(), width=width))
    assert len(line) < width and "\n" not in line
    assert width < 80 or line.endswith("25%  500 done  3 failed  25/s  1:00 left  waiting")


def test_the_rate_is_that_of_the_last_seconds():
    times = iter(range(100))
    rate = Rate(now=lambda: next(times))
    rates = [rate.at(100 * min(second, 30)) for second in range(1, 60)]
    assert rates[20] == 100 and rates[-1] == 0


@pytest.mark.parametrize("one_document", [False, True])
def test_the_total_is_estimated_from_the_share_of_the_input(space, one_document):
    items = [{"qty": 1, "note": "x" * 200}] * 100_000
    records = [{"id": 1, "items": items}] if one_document else [{"id": 1, "items": items[:10]}] * 10_000
    space.prepare(PIPELINE, records)
    job = start(Request(flow=str(space.flow), input=str(space.input), output=str(space.output)), journal=False)
    meter, readings = Meter(job), []
    job.session.recorder.record = lambda *_, **__: readings.append(meter.read())
    job.run()
    totals = [reading.total for reading in readings if 20_000 < reading.done < 80_000]
    assert totals and all(90_000 < total < 110_000 for total in totals)


def test_an_open_scatter_shows_in_a_reading(space, service):
    flow = f"""
    title: Scatter
    actions:
      - {{ref: items, action: core.transform.scatter, args: {{collection: "${{{{ TRIGGER }}}}"}}}}
      - {{ref: ask, action: core.http_request, depends_on: [items], args: {{url: "{service.url}", method: GET}}}}
    """
    space.flow.write_text(flow)
    job = start(Request(flow=str(space.flow), data=json.dumps([0] * 300), output=str(space.output)), journal=False)
    meter, readings, turn = Meter(job), [], threading.Lock()

    def respond(_):
        with turn:
            readings.append(meter.read())
        return 200, {}

    service.respond = respond
    job.run()
    assert 200 < readings[-1].done < 300 and readings[-1].total == 300


def test_json_logs_are_json_throughout(space, monkeypatch):
    monkeypatch.setenv("API_TOKEN", 'hush"hush')
    flow = PIPELINE + """    - log: {message: 'saw ${! env("API_TOKEN") }', fields: {level: mine}}\n"""
    done = space.run(flow, orders(1), "--log-format", "json")
    *said, cause, end = json_lines(done.stderr)
    assert (said[0]["message"], said[0]["level"], said[0]["level_"]) == ("saw ${API_TOKEN}", "info", "mine")
    assert (cause["count"], cause["step"], cause["location"]) == (1, "price", f"{space.flow}:8:32")
    assert (end["status"], end["succeeded"], end["failed"]) == ("finished_with_failures", 2, 1)
    assert json_lines(space.retry("--log-format", "json").stderr)[-1]["run"] == end["run"]
    refused = space.resume("--log-format", "json")
    assert refused.returncode == 2 and json.loads(refused.stderr)["level"] == "error"


def test_levels_leave_out_the_lesser_lines(space):
    flow = "pipeline: {processors: [{log: {message: note}}, {log: {level: WARN, message: care}}]}"
    assert space.run(flow, [1], "--log-level", "warning").stderr == "warning: care\n"
    assert space.run(flow, [1], "--quiet").stderr == ""
    assert "1 failed in step price" in space.run(PIPELINE, orders(1), "-q").stderr


def test_a_long_run_logs_its_progress(space, service):
    script = "from fanfold.cli import main, watcher; watcher._FIRST_LINE_SECONDS = 2; main()"
    arguments = [*space.prepare(calling(service.url), [["echo", n] for n in range(1000)]), "--rate", "10"]
    command = [sys.executable, "-c", script, *map(str, arguments), "--log-format", "json"]
    with subprocess.Popen(command, stderr=subprocess.PIPE) as process:
        line = json.loads(process.stderr.readline())
        process.kill()
    assert (line["message"], line["succeeded"] + line["pending"]) == ("progress", 1000)


def test_an_endless_run_tells_of_each_cause_once(space, started):
    space.flow.write_text(
        "input: {generate: {interval: 1ms, mapping: 'root = counter()'}}\n"
        'pipeline: {processors: [{mapping: \'root = throw(if this < 50 { "early" } else { "late" })\'}]}'
    )
    process = started("run", space.flow, "--log-format", "json")
    errors = [json.loads(process.stderr.readline())["error"] for _ in range(2)]
    assert ["early" in errors[0], "late" in errors[1]] == [True, True]


def test_a_server_does_not_log_every_failed_request(space, started):
    space.flow.write_text("input: {http_server: {path: /}}\n" + PIPELINE)
    process = started("run", space.flow, "--listen", 0)
    url = announced(process)
    assert all(fetch(url + "/", "POST", json.dumps(order)).status >= 400 for order in orders(50))
    process.terminate()
    assert process.communicate()[1].count("was answered with") == 3


def test_a_repeated_cause_is_logged_again_after_a_minute(monkeypatch):
    lines, times = [], iter(range(1000))
    monkeypatch.setattr(log, "_handler", lambda _, message, fields: lines.append((message, fields)))
    repeated = log.RepeatedLog(at_once=2, now=lambda: next(times))
    for _ in range(100):
        repeated("cause", "error", "broke")
    assert lines == [("broke", {}), ("broke", {}), ("broke", {"times": 62})]


def test_an_unknown_level_is_refused(space):
    done = fanfold(*space.prepare(PIPELINE, []), "--log-level", "loud")
    assert done.returncode == 2 and "warning" in done.stderr

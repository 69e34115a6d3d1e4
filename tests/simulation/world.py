"""Plays a history as an operator would, on the real jobs and journal, and notes what can be seen from outside."""

from __future__ import annotations

import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, chdir, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

from msgspec import Struct
from support.tables import as_lines

from fanfold import runs
from fanfold.base import limits
from fanfold.base.errors import Abort, UsageError
from fanfold.base.secrets import keep_variable
from fanfold.cli import report
from fanfold.connectors.http import curl, endpoint
from fanfold.jobs.job import Job
from fanfold.jobs.request import Request
from fanfold.jobs.resuming import resume
from fanfold.jobs.retrying import RetryOptions, retry
from fanfold.jobs.starting import start
from fanfold.jobs.summary import Summary
from fanfold.journal import folder, recorder
from fanfold.journal.database import Database
from fanfold.journal.state import RunState
from fanfold.runtime.log import send_logs_to, with_fields
from fanfold.runtime.options import RunOptions
from fanfold.testing.mocked_http import MockedTransport
from simulation import user_code
from simulation.compiling import compiled_once
from simulation.flows import write_flow
from simulation.machine import machine
from simulation.network import Call, Clients, Service
from simulation.queues import broker
from simulation.records import SECRET, encode, ids_in
from simulation.scenario import Case, History, Stop


class Run(Struct):
    """A run as its journal has it."""

    path: str
    state: RunState
    failures: list[dict[str, Any]]
    held: set[str]
    """The ids of the items that it keeps for a retry."""


class Process(Struct):
    command: str
    ended: float
    summary: Summary | None
    """None if it was killed."""


class Observed(Struct):
    files: dict[str, bytes]
    calls: list[Call]
    runs: list[Run]
    processes: list[Process]
    acknowledged: set[int]
    events: int
    is_fixed: bool
    leaks: list[str]
    """The journal's files, and the texts shown, that had the secret."""
    wrong_arguments: list[str]
    retried: set[str]
    """The ids of the items that were on record when a retry began."""
    repeated_steps: set[str]
    """Those that a retry named when it asked for `--yes`."""


@contextmanager
def sandbox() -> Iterator[None]:
    """Worlds are made inside this. It is on a RAM disk if there is one, where syncs cost nothing."""
    with ExitStack() as undo:
        root = undo.enter_context(tempfile.TemporaryDirectory(dir="/dev/shm" if os.path.isdir("/dev/shm") else None))
        undo.enter_context(chdir(root))
        undo.enter_context(patch.object(tempfile, "tempdir", root))  # A killed process leaves its files there.
        undo.enter_context(patch.dict(os.environ, FANFOLD_HOME=f"{root}/home", FANFOLD_KEY="5" * 64))
        undo.callback(send_logs_to, send_logs_to(lambda *_: None))
        for owner, name in _SET_FOR_EACH_WORLD:
            undo.callback(setattr, owner, name, getattr(owner, name))
        undo.enter_context(machine.installed())
        undo.enter_context(broker.installed())
        undo.enter_context(compiled_once())
        yield


_SET_FOR_EACH_WORLD = (
    (limits, "BLOCK_BYTES"),
    (limits, "STREAMED_BYTES"),
    (limits, "SPECIALISED_BYTES"),
    (limits, "FAILURES_IN_A_ROW"),
    (recorder, "CHECKPOINT_SECONDS"),
    (curl, "CurlTransport"),
    (endpoint, "Listener"),
)


class World:
    def __init__(self, case: Case, history: History) -> None:
        self._case, self._effects = case, case.flow.effects
        self._service, self._clients = Service(case, history), Clients(case, history)
        self._processes: list[Process] = []
        self._request = request_for(case)
        self._leaks: list[str] = []
        self._retried: set[str] = set()
        self._repeated_steps: set[str] = set()
        keep_variable("PLANTED", SECRET)  # As loading a flow that reads it would.
        send_logs_to(lambda _, message, fields: self._show(with_fields(message, fields)))
        limits.BLOCK_BYTES, limits.STREAMED_BYTES = case.block_bytes, case.streamed_bytes
        limits.SPECIALISED_BYTES = -1 if history.specialises else 2**30
        # Few items show an outage, unless the service also refuses some for good, which would look like one.
        limits.FAILURES_IN_A_ROW = 50 if case.failing_share else 3
        recorder.CHECKPOINT_SECONDS = history.checkpoint_seconds
        curl.CurlTransport = lambda _: MockedTransport(self._service.answer)
        endpoint.Listener = lambda *_: self._clients
        broker.service, broker.clients = self._service, self._clients
        user_code.service, user_code.wrong_arguments = self._service.answer, []
        machine.reset()
        for entry in list(os.scandir()):
            shutil.rmtree(entry) if entry.is_dir() else os.remove(entry)
        os.mkdir("cache")
        _write("in.data" if case.flow.mentions("<scanned>") else "in.jsonl", encode(case.records, self._effects))
        _write(case.flow.file, write_flow(case.flow, case.records, fixed=False).encode())

    def fix(self) -> None:
        self._service.is_fixed = True
        _write(self._case.flow.file, write_flow(self._case.flow, self._case.records, fixed=True).encode())

    def run(self, stops: tuple[Stop, ...]) -> None:
        """Starts the run, and carries it on after each stop. A server is started again with the same command."""
        for stop in (*stops, None):
            latest = next(iter(_runs()), None) if self._processes and "serves" not in self._effects else None
            if latest is None:
                self._rotate()
                self._process("run", partial(start, self._request, journal=True), stop)
            elif not latest.state.complete:
                self._process("resume", partial(resume, latest.path), stop)
        summary = self._processes[-1].summary
        gave_up = summary and summary.status == "failed" and summary.resumable
        if (gave_up or any(run.state.holds_items for run in _runs())) and not self._service.is_fixed:
            self._service.is_fixed = True  # An output has stayed down, and the items wait for it.
            self.run(())

    def retry(self, stops: tuple[Stop, ...]) -> None:
        """Retries each run in turn, again after each stop."""
        for path, held in [(run.path, run.held) for run in reversed(_runs()) if run.failures]:
            self._retried |= held
            self._rotate()
            for stop in (*stops, None):
                if any(run.path == path and (run.failures or run.state.retrying) for run in _runs()):
                    self._process("retry", partial(self._retry_job, path), stop)

    def _retry_job(self, path: str) -> Job:
        """`--yes` is given only when it is asked for."""
        try:
            return retry(path, RetryOptions())
        except UsageError as refusal:
            self._repeated_steps.update(line.strip() for line in str(refusal).splitlines() if line.startswith(" "))
            return retry(path, RetryOptions(repeat_effects=True))

    def _process(self, command: str, make_job: Callable[[], Job], stop: Stop | None) -> None:
        self._service.process, summary = len(self._processes), None
        with machine.process(stop):
            job = make_job()
            machine.on_signal = self._clients.when_done = job.stop
            summary = job.run()
        self._processes.append(Process(command, machine.now, None if machine.is_dead else summary))
        self._look_for_secret(summary)

    def _look_for_secret(self, summary: Summary | None) -> None:
        for part in ("open", "done"):
            paths = Path(folder.home(), part).glob("*")
            self._leaks += [path.name for path in paths if path.is_file() and SECRET.encode() in path.read_bytes()]
        if summary is not None:
            with patch.object(report, "print_line", self._show):
                report.print_summary(summary)
            if summary.run and summary.counts.failed:
                self._show(repr(list(runs.failures(summary.run))))

    def _show(self, text: str) -> None:
        self._leaks += [text] * (SECRET[:8] in text)

    def _rotate(self) -> None:
        """Each start of a server is a new run, which may replace its outputs. A torn line was never acknowledged."""
        for name in os.listdir("out") if "serves" in self._effects and os.path.isdir("out") else ():
            stem, suffix = os.path.splitext(name)
            if "-old" not in stem:
                content = Path("out", name).read_bytes()
                is_torn = self._processes[-1].summary is None and suffix != ".json"
                kept = content[: content.rfind(b"\n") + 1] if is_torn else content
                _write(f"out/{stem}-old{len(self._processes)}{suffix}", kept)
                os.remove(f"out/{name}")

    def observe(self) -> Observed:
        files = {}
        for name in sorted(os.listdir("out")) if os.path.isdir("out") else ():
            with open(f"out/{name}", "rb") as file:
                # A draft that a kill left behind is hidden, and no result.
                if (content := file.read()) and not name.startswith("."):
                    files[name] = as_lines(name, content)
        made, acknowledged = list(self._service.calls), set(self._clients.acknowledged)
        return Observed(
            files,
            made,
            _runs(),
            list(self._processes),
            acknowledged,
            machine.events,
            self._service.is_fixed,
            list(self._leaks),
            list(user_code.wrong_arguments),
            set(self._retried),
            set(self._repeated_steps),
        )


def request_for(case: Case) -> Request:
    has_input = case.flow.dialect != "tracecat" and not case.flow.mentions("direct://main")
    options = RunOptions(concurrency=case.concurrency)
    output = None if case.flow.dialect == "python" else case.flow.output
    return Request(flow=case.flow.file, input=None if has_input else "in.jsonl", output=output, options=options)


def _write(path: str, content: bytes) -> None:
    with open(path, "wb") as file:
        file.write(content)


def _runs() -> list[Run]:
    """Newest first. One that was killed before its first commit is no run."""
    found = []
    for path in folder.run_paths():
        with suppress(Abort), Database(path) as database:
            state = database.read_state()
            # A live failure is that of a request or a record that has not ended, and is only there to be looked at.
            final = "retried_by IS NULL AND id NOT IN (SELECT id FROM live_failures)"
            rows = database.rows(f"SELECT details FROM failures WHERE {final}")
            failures = [database.decode(details) for (details,) in rows]
            units = [database.decode(work) for (work,) in database.rows("SELECT work FROM units")]
            found.append(Run(path, state, failures, set(ids_in([units, [each["item"] for each in failures]]))))
    return found

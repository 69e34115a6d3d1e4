"""What the commands that run a job share: signals, logs and the exit."""

from __future__ import annotations

import gc
import os
import signal
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NoReturn

import click
from msgspec.structs import replace

from fanfold.base import limits
from fanfold.base.descriptors import check_limit
from fanfold.base.errors import Interrupted
from fanfold.cli.report import print_log, print_summary
from fanfold.cli.watcher import Watcher
from fanfold.connectors.files import OutputClosed
from fanfold.jobs.job import Job
from fanfold.jobs.summary import Summary
from fanfold.journal.state import PYTHON
from fanfold.runtime.log import send_logs_to

_OPEN_FILES = 10_240
_MOST_WORKERS = 128
_BLOCKED_READ_SECONDS = 1.0


class FailureLimitParam(click.ParamType[tuple[int | None, float | None]]):
    """A count or a share."""

    name = "N|P%"

    def convert(self, value: Any, param: Any, ctx: Any) -> tuple[int | None, float | None]:
        try:
            number = float(value[:-1]) / 100 if value.endswith("%") else int(value.replace(",", ""))
        except ValueError:
            number = -1
        if not number >= 0 or (isinstance(number, float) and number > 1):
            self.fail(f"{value!r} is neither a count such as 500 nor a share such as 1%", param, ctx)
        return (None, number) if isinstance(number, float) else (number, None)


breaker_option = click.option(
    "--no-breaker",
    "breaker",
    flag_value=False,
    default=True,
    help="Turn off the circuit breaker, so that each call fails by itself.",
)
token_budget_option = click.option(
    "--token-budget",
    type=click.IntRange(1),
    metavar="N",
    help="Stop before language models use more than N tokens in this run.",
)
workers_option = click.option(
    "--workers",
    type=click.IntRange(1, _MOST_WORKERS),
    metavar="N",
    envvar="FANFOLD_WORKERS",
    help="Processes to run the flow in [by the amount of work, up to the usable cores].",
)


def run_to_exit(prepare: Callable[[], Job], workers: int | None = 1, *, breaker: bool = True) -> NoReturn:
    send_logs_to(print_log)
    summary = _run(Watcher(), prepare, workers, breaker)
    if isinstance(summary.reason, OutputClosed):  # As under `| head`, which has seen enough.
        os._exit(0)
    print_summary(summary)
    sys.exit(summary.exit_code)


def _run(watcher: Watcher, prepare: Callable[[], Job], workers: int | None, breaker: bool) -> Summary:
    job = prepare()
    if not breaker:  # A resume or a retry has the options that its run began with.
        job.session.options = replace(job.session.options, breaker=False)
    has_users_code = job.prepared.plan.dialect == PYTHON or "fanfold.plugins.plugin" in sys.modules
    makes_calls = any(pipeline.program.needs_loop for pipeline in job.pipelines)
    if workers != 1 and (workers or has_users_code or makes_calls or _input_bytes(job) >= limits.DIVIDED_BYTES):
        from fanfold.scaling import cores

        cores.spread(job, workers)
    prepare_process(sockets=job.needs_loop)
    _stop_on_signals(job)
    with watcher.following(job):
        summary = job.run()
    if hasattr(signal, "setitimer"):
        signal.setitimer(signal.ITIMER_REAL, 0)
    watcher.conclude(summary)
    return summary


def _input_bytes(job: Job) -> int:
    paths = (path for pipeline in job.pipelines for path in pipeline.source.files())
    return sum(map(os.path.getsize, filter(os.path.isfile, paths)))


def prepare_process(*, sockets: bool) -> None:
    if sockets:
        _allow_many_sockets()
        check_limit()
    gc.freeze()  # What is loaded by now lasts to the end, and worker processes share its pages.


def _allow_many_sockets() -> None:
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        with suppress(ValueError, OSError):
            resource.setrlimit(
                resource.RLIMIT_NOFILE, (max(soft, _OPEN_FILES if hard < 0 else min(hard, _OPEN_FILES)), hard)
            )


def _stop_on_signals(job: Job) -> None:
    def stop(*_: object) -> None:
        signal.signal(signal.SIGINT, lambda *_: os._exit(130))
        job.stop()
        if not job.needs_loop and hasattr(signal, "setitimer"):
            signal.signal(signal.SIGALRM, break_off)
            signal.setitimer(signal.ITIMER_REAL, _BLOCKED_READ_SECONDS)

    def break_off(*_: object) -> None:
        """Without an event loop, only an exception ends a read or a write that is blocked."""
        raise Interrupted

    signal.signal(signal.SIGINT, stop)
    signal.signal(signal.SIGTERM, stop)

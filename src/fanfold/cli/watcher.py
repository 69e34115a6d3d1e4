"""Defines the options for progress, metrics and traces, and starts what they ask for. The rest is not imported."""

from __future__ import annotations

import os
import stat
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from typing import TYPE_CHECKING, Any

import click
from msgspec.structs import asdict

from fanfold.base.errors import UsageError
from fanfold.cli.report import LEVELS, print_cause, report, settings
from fanfold.connectors.files.opening import is_url, standard_streams_opened
from fanfold.jobs.job import Job
from fanfold.jobs.summary import Summary
from fanfold.plan.flow import MetricsAddress
from fanfold.runtime.log import log
from fanfold.runtime.metrics import registry
from fanfold.watching import bar
from fanfold.watching.readings import Meter, Reading

if TYPE_CHECKING:
    from fanfold.watching.metrics import Metrics
    from fanfold.watching.traces import Traces

_FIRST_LINE_SECONDS = 10
_SECONDS_BETWEEN_LINES = 30


def _option(*names: str, **how: Any) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Its value goes to the `Watcher` through click's context, and not to the command."""

    def keep(context: click.Context, option: click.Parameter, value: Any) -> None:
        context.meta[f"{__name__}.{option.name}"] = value

    return click.option(*names, expose_value=False, callback=keep, **how)


_OPTIONS = (
    _option("--log-format", type=click.Choice(["plain", "json"]), envvar="FANFOLD_LOG_FORMAT", help="[plain]"),
    _option(
        "--log-level", type=click.Choice(LEVELS), envvar="FANFOLD_LOG_LEVEL", help="The lowest level to log [info]."
    ),
    _option("-q", "--quiet", is_flag=True, help="Say only what went wrong."),
    _option("--metrics", metavar="[HOST:]PORT", envvar="FANFOLD_METRICS", help="Serve /metrics, /ping and /ready."),
    _option("--traces", metavar="URL", envvar="FANFOLD_TRACES", help="Send spans to this OpenTelemetry collector."),
)


def watch_options(command: Callable[..., None]) -> Callable[..., None]:
    for option in reversed(_OPTIONS):
        option(command)
    return command


def _given(name: str) -> Any:
    return click.get_current_context().meta.get(f"{__name__}.{name}")


class Watcher:
    """Starts the progress bar, metrics and traces.

    It is made before the job, so that a bad option stops the run early.
    """

    def __init__(self) -> None:
        settings.as_json = _given("log_format") == "json"
        settings.level = "error" if _given("quiet") else _given("log_level") or "info"
        self._traces = _traces(_given("traces")) if _given("traces") else None
        self._metrics = _metrics_as_asked(_given("metrics")) if _given("metrics") else None
        registry.serving = "always" if self._metrics else "if asked"

    def following(self, job: Job) -> AbstractContextManager[None]:
        meter = Meter(job)
        if self._metrics is None and job.prepared.plan.metrics is not None:
            self._metrics = _metrics_of_flow(job, job.prepared.plan.metrics)
        if self._metrics is not None:
            self._metrics.follow(job, meter)
        else:
            registry.serving = "never"
        if self._traces is not None:
            self._traces.follow(job)
        return bar.every_second(_Commentary(job, meter).tick)

    def conclude(self, summary: Summary) -> None:
        if self._traces is not None:
            self._traces.end(summary)


def _traces(url: str) -> Traces:
    if not is_url(url):
        raise UsageError("--traces takes the URL of a collector's OTLP/HTTP endpoint, such as http://localhost:4318")
    try:
        from fanfold.watching.traces import Traces
    except ImportError:
        from fanfold.connectors.extras import needs_extra

        raise UsageError(f"--traces {needs_extra('traces')}") from None
    return Traces(url)


def _metrics_as_asked(address: str) -> Metrics | None:
    from fanfold.base.addresses import parse_address

    try:
        return _served_metrics(*parse_address(address))
    except (ValueError, UsageError) as error:
        if isinstance(error, UsageError) and click.get_current_context().command.name == "retry":
            log("warning", f"no metrics are served: {error}")  # The run's own server may have them there.
            return None
        raise UsageError(f"--metrics: {error}") from None


def _metrics_of_flow(job: Job, address: MetricsAddress) -> Metrics | None:
    """Two runs of one flow ask for the same port, which is no reason to stop the second."""
    from fanfold.watching.metrics import Metrics

    if address.shared:
        metrics = Metrics()
        job.session.metrics_page = metrics.as_text
        return metrics
    try:
        return _served_metrics(address.host, address.port)
    except UsageError as error:
        log("warning", f"no metrics are served: {error}; choose another with --metrics")
        return None


def _served_metrics(host: str | None, port: int) -> Metrics:
    from fanfold.base.addresses import LOOPBACK
    from fanfold.watching.metrics import Metrics
    from fanfold.watching.pages import PageServer

    metrics = Metrics()
    server = PageServer(host or LOOPBACK, port, metrics.answer)
    server.serve_aside()
    log("info", f"metrics are at {server.url}/metrics")
    return metrics


class _Commentary:
    """Each second: the bar, or else now and then a line; and for a run that has no end, each new cause of failure."""

    def __init__(self, job: Job, meter: Meter) -> None:
        self._job, self._meter = job, meter
        self._rate = bar.Rate(job.tally.counts.read - job.tally.counts.pending)
        self._seconds_to_line = _FIRST_LINE_SECONDS
        self._said: Reading | None = None
        self._causes_said: set[str] = set()

    def tick(self) -> None:
        with suppress(OSError):  # Standard error has gone, and the run need not.
            if self._job.endless:
                self._print_new_causes()
            if settings.shows("info"):
                self._show_progress(self._meter.read())

    def _print_new_causes(self) -> None:
        """A connector may have told of one already, with the request or the offset."""
        for key, cause in list(self._job.tally.causes.items()):
            if (
                cause.count
                and cause.samples
                and key not in self._causes_said
                and key not in self._job.session.failure_log
            ):
                self._causes_said.add(key)
                print_cause(cause)

    def _show_progress(self, reading: Reading) -> None:
        rate = self._rate.at(reading.done)
        headway = bar.BarCounts(reading.done, reading.counts.failed, reading.total, rate, self._note(reading, rate))
        if bar.can_draw() and not settings.as_json and not any(map(_may_be_seen, set(standard_streams_opened))):
            bar.draw(headway)
            return
        bar.erase()
        self._seconds_to_line -= 1
        if self._seconds_to_line <= 0 and not (self._job.endless and reading == self._said):
            self._seconds_to_line, self._said = _SECONDS_BETWEEN_LINES, reading
            _print_progress(reading, headway)

    def _note(self, reading: Reading, rate: float) -> str:
        """Items that are split one at a time count only at the end, so until then calls are the sign of life."""
        calls = f"{reading.calls:,} calls" if reading.calls and not rate else ""
        waiting = f"waiting on {reading.waiting_on}" if reading.waiting_on else ""
        return ", ".join(filter(None, (calls, waiting)))


def _may_be_seen(descriptor: int) -> bool:
    """Whether the data there is on the terminal, or is piped to a program that may put it there."""
    return os.isatty(descriptor) or (descriptor == 1 and stat.S_ISFIFO(os.fstat(descriptor).st_mode))


def _print_progress(reading: Reading, headway: bar.BarCounts) -> None:
    left = headway.seconds_left
    fields = {"rate": round(headway.rate, 1), "seconds_left": left and round(left), "waiting_on": reading.waiting_on}
    report("info", f"progress: {headway}", "progress", asdict(reading.counts) | fields)

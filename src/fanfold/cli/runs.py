"""`fanfold runs`."""

from __future__ import annotations

import sys
import time
from itertools import islice
from typing import Any

import click
import msgspec

from fanfold import runs
from fanfold.base.durations import parse_seconds
from fanfold.base.secrets import is_revealed
from fanfold.cli.flow_options import set_option
from fanfold.cli.report import print_log, say
from fanfold.cli.reveal import reveal_option
from fanfold.cli.running import breaker_option, run_to_exit, token_budget_option, workers_option
from fanfold.cli.watcher import watch_options
from fanfold.formats.json import shown_json
from fanfold.runtime.log import send_logs_to

_LONGEST_LIST_IN_CONTEXT = 100
_as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON, for scripts.")
_flow = click.option("--flow", type=click.Path(), help="Use this flow file from now on.")


@click.group("runs")
def command() -> None:
    """Look into, resume and retry the recorded runs. RUN is an id, a unique prefix of one, or `last`."""
    send_logs_to(print_log)


@command.command("list")
@_as_json
@click.option("--limit", type=click.IntRange(1), help="Show only this many [20, or all with --json].")
def list_runs(as_json: bool, limit: int | None) -> None:
    """List the runs, newest first."""
    if as_json:
        _print_json(list(islice(runs.history(), limit)))
        return
    row = "{:<9} {:<17} {:<23} {:>11} {:>9} {:>9} {:>9}  {}"
    print(row.format("RUN", "STARTED", "STATUS", "SUCCEEDED", "FAILED", "DROPPED", "PENDING", "FLOW"))
    for run in islice(runs.history(), limit or 20):
        counts = (f"{count:,}" for count in (run.succeeded, run.failed, run.dropped, run.pending))
        print(row.format(run.id, _local_time(run.started), run.status, *counts, run.flow))


@command.command()
@click.argument("run", default="last")
@_as_json
@reveal_option
def show(run: str, as_json: bool) -> None:
    """Show a run's status and counts."""
    found = runs.show(run)
    if as_json:
        _print_json(found)
        return
    for name, value in (msgspec.structs.asdict(found) | {"started": _local_time(found.started)}).items():
        if value not in (None, {}):
            print(f"{name:<10} {f'{value:,}' if type(value) is int else value}")


@command.command()
@click.argument("run", default="last")
@click.option("--all", "include_retried", is_flag=True, help="Also those that have been run again since.")
@reveal_option
def failures(run: str, include_retried: bool) -> None:
    """Print a JSON line for each failed item."""
    for failure in runs.failures(run, include_retried=include_retried, reveal=is_revealed()):
        context = {name: value for name, value in failure.context.items() if value is not None}
        _print_json(
            msgspec.structs.replace(failure, item=_readable(failure.item), context=_readable(context, brief=True))
        )


@command.command()
@click.argument("run")
@_flow
@workers_option
@breaker_option
@token_budget_option
@watch_options
@reveal_option
def resume(run: str, flow: str | None, workers: int | None, breaker: bool, token_budget: int | None) -> None:
    """Carry on after an interruption or a crash."""
    run_to_exit(lambda: runs.resumed(run, flow, token_budget=token_budget), workers, breaker=breaker)


@command.command()
@click.argument("run")
@_flow
@click.option("-o", "--output", metavar="PATH", help="Write the results to this new file, not to the run's own output.")
@click.option("--yes", is_flag=True, help="Repeat the effects that follow a gather.")
@click.option("--fresh", is_flag=True, help="Repeat the calls that had succeeded.")
@click.option(
    "--fresh-step", "fresh_steps", metavar="STEP", multiple=True, help="Repeat only that step's successful calls."
)
@set_option
@breaker_option
@token_budget_option
@watch_options
@reveal_option
def retry(run: str, yes: bool, breaker: bool, **options: Any) -> None:
    """Run only the failed items, with the flow as it is now."""
    run_to_exit(lambda: runs.retried(run, repeat_effects=yes, **options), breaker=breaker)


@command.command()
@click.argument("named", metavar="[RUN]...", nargs=-1)
@click.option("--older-than", metavar="AGE", default="0s", help="Only runs that are older than this: 12h, 30d.")
@click.option("--all", "unfinished", is_flag=True, help="Also runs that can still be resumed or retried.")
def prune(named: tuple[str, ...], older_than: str, unfinished: bool) -> None:
    """Delete the named runs, or else those that have nothing left to resume or retry."""
    try:
        age = 24 * parse_seconds(f"{older_than[:-1]}h") if older_than.endswith("d") else parse_seconds(older_than)
    except ValueError:
        raise click.BadParameter("give an age such as 12h or 30d", param_hint="--older-than") from None
    deleted = len(runs.prune(*named, older_than=age, unfinished=unfinished))
    say(f"deleted {deleted:,} run{'s' * (deleted != 1)}")


def _print_json(value: Any) -> None:
    sys.stdout.buffer.write(shown_json(value) + b"\n")


def _local_time(moment: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M", time.localtime(moment))


def _readable(value: Any, *, brief: bool = False) -> Any:
    """Raw content is shown as text. A context is `brief`, or every line would repeat the array that was split."""
    if isinstance(value, dict):
        return {str(key): _readable(entry, brief=brief) for key, entry in value.items()}
    if isinstance(value, list):
        long = brief and len(value) > _LONGEST_LIST_IN_CONTEXT
        return f"<{len(value):,} elements>" if long else [_readable(entry, brief=brief) for entry in value]
    if isinstance(value, BaseException):
        return str(value)
    return value.decode(errors="replace") if isinstance(value, bytes) else value

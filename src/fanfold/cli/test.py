"""`fanfold test`."""

from __future__ import annotations

import sys
from collections import Counter
from textwrap import indent

import click

from fanfold.base.errors import UsageError
from fanfold.cli.flow_options import actions_option, pipeline_options, plugin_option
from fanfold.cli.report import say
from fanfold.cli.reveal import reveal_option

_COLOURS = {"ok": "green", "FAILED": "red", "INVALID": "red"}


@click.command("test")
@click.argument("paths", metavar="[PATH]...", type=click.Path(), nargs=-1)
@click.option("-k", "only", metavar="TEXT", default="", help="Run only the tests with this in their name.")
@click.option("--log", metavar="LEVEL", help="Show the logs of the tests that pass too, from this level.")
@click.option("-v", "--verbose", is_flag=True, expose_value=False, help="Has no effect: every test is listed.")
@pipeline_options
@plugin_option
@reveal_option
@actions_option
def command(paths: tuple[str, ...], only: str, log: str | None, **supplied: tuple[str, ...]) -> None:
    """Run the tests of flows, offline. A PATH is a flow, a test file, a template or a folder (by default this)."""
    from fanfold.tools.flow_tests.running import ExtraSources
    from fanfold.tools.flow_tests.verdicts import run_tests

    del supplied["env_files"]
    supplied["overrides"] += (f"logger.level={log}",) if log else ()
    counts = Counter[str]()
    for verdict in run_tests(paths or (".",), only, ExtraSources(**supplied)):
        counts[verdict.status] += 1
        click.echo(f"{click.style(verdict.status.ljust(7), _COLOURS[verdict.status])} {verdict.name}")
        if report := verdict.report or (log and verdict.logs):
            click.echo(indent(report, "    ") + "\n")
    if not counts:
        raise UsageError("found no test; those of x.yaml or x.py are in x_test.yaml, or in a pipeline's `tests`")
    invalid = f", {counts['INVALID']} invalid" if counts["INVALID"] else ""
    say(f"{counts['ok']} passed, {counts['FAILED']} failed{invalid}")
    sys.exit(2 if invalid else 1 if counts["FAILED"] else 0)

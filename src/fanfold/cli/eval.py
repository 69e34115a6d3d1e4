"""`fanfold eval`."""

from __future__ import annotations

import sys
from typing import Any

import click

from fanfold.cli.flow_options import input_options, plugin_option
from fanfold.cli.report import print_failures
from fanfold.cli.reveal import reveal_option
from fanfold.connectors.files import OutputClosed
from fanfold.jobs.request import Request


@click.command("eval", context_settings={"ignore_unknown_options": True})  # An expression may start with a minus.
@click.argument("expression")
@click.option("--lang", type=click.Choice(["bloblang", "starlang", "tracecat"]), required=True, help="Its language.")
@input_options
@plugin_option
@reveal_option
def command(expression: str, lang: str, input: tuple[str, ...], data: str | None, **reading: Any) -> None:
    """Try an expression on --data, or on standard input."""
    from fanfold.tools.evaluating import evaluate

    if not input and data is None:
        input, data = ((), "null") if sys.stdin is None or sys.stdin.isatty() else (("-",), None)
    summary = evaluate(lang, expression, Request(flow="", input=input, data=data, output="-", **reading))
    if not isinstance(summary.reason, OutputClosed):
        print_failures(summary)
        sys.exit(summary.exit_code)

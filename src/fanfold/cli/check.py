"""`fanfold check`."""

from __future__ import annotations

import sys
from typing import Any

import click

from fanfold.cli.flow_options import loading_options, schedule_option
from fanfold.cli.report import say
from fanfold.cli.reveal import reveal_option
from fanfold.formats.json import compact_json
from fanfold.jobs.request import Request


@click.command("check")
@click.argument("flows", metavar="FLOW...", type=click.Path(), nargs=-1, required=True)
@click.option("--json", "as_json", is_flag=True, help="Print a JSON array of the findings, for editors and scripts.")
@click.option("--strict", is_flag=True, help="Exit with 2 for a warning too.")
@schedule_option
@loading_options
@reveal_option
def command(flows: tuple[str, ...], as_json: bool, strict: bool, **request: Any) -> None:
    """Report every error of each flow, without running it. A FLOW may also be a glob or a folder."""
    from fanfold.tools.checking import check, files_to_check

    files = files_to_check(flows)
    findings = [finding for flow in files for finding in check(Request(flow=flow, **request))]
    errors = sum(finding.severity == "error" for finding in findings)
    if as_json:
        click.echo(compact_json([finding.as_json() for finding in findings]))
    else:
        for finding in findings:
            say(f"{finding}\n")
        counts = {"file": len(files), "error": errors, "warning": len(findings) - errors}
        say("checked {}: {}, {}".format(*(f"{count} {noun}{'s' * (count != 1)}" for noun, count in counts.items())))
    sys.exit(2 if errors or (strict and findings) else 0)

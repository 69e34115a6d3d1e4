"""`fanfold init`."""

from __future__ import annotations

import shlex

import click

from fanfold.cli.report import say
from fanfold.dialects import DIALECTS


@click.command("init")
@click.argument("dialect", type=click.Choice(sorted(DIALECTS)))
@click.argument("folder", type=click.Path(file_okay=False), default=".")
def command(dialect: str, folder: str) -> None:
    """Write a small working flow, with its input and its test. Benthos and Expanso are `pipeline`."""
    from fanfold.tools.starters import write_starter

    say(f"wrote {', '.join(write_starter(dialect, folder))}; now try:")
    if folder != ".":
        say(f"  cd {shlex.quote(folder)}")
    say("  fanfold run flow.yaml --input orders.jsonl\n  fanfold test .")

"""`fanfold schema`."""

from __future__ import annotations

import click

from fanfold.dialects import DIALECTS


@click.command("schema")
@click.argument("dialect", type=click.Choice([*sorted(DIALECTS), "tests"]))
def command(dialect: str) -> None:
    """Print the JSON Schema of a dialect, or of test files, for editors."""
    from fanfold.tools.schemas import schema_text

    click.echo(schema_text(dialect))

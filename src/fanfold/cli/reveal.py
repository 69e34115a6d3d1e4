"""The option `--reveal`, of every command that shows what a flow reads or sends."""

from __future__ import annotations

import click

from fanfold.base.secrets import reveal

reveal_option = click.option(
    "--reveal",
    is_flag=True,
    expose_value=False,
    callback=lambda _, __, given: reveal(given),
    help="Show secrets, which are otherwise masked.",
)

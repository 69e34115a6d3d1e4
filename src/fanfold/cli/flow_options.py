"""The options of every command that loads a flow. Each fills the field of a `Request` that it is named after."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

import click

CommandT = TypeVar("CommandT", bound=Callable[..., Any])

actions_option = click.option(
    "--actions",
    "action_folders",
    type=click.Path(exists=True, file_okay=False),
    multiple=True,
    help="A folder of Tracecat action templates and child workflows.",
)
plugin_option = click.option(
    "--plugin",
    "plugin_files",
    metavar="FILE.py",
    type=click.Path(),
    multiple=True,
    help="A Python file of your own steps, functions, inputs and outputs.",
)
_secrets = click.option("--secrets", "secrets_file", type=click.Path(), help="A YAML or JSON file of Tracecat SECRETS.")
_variables = click.option("--vars", "variables_file", type=click.Path(), help="A YAML or JSON file of Tracecat VARS.")

_input = click.option(
    "-i",
    "--input",
    metavar="PATH",
    multiple=True,
    help="Read records from this file, glob or URL; - is standard input. Repeat it to read several in turn.",
)
_data = click.option("--data", metavar="JSON", help="Run one record, given inline.")
_format = click.option(
    "--format",
    type=click.Choice(["json", "jsonl", "csv", "tsv", "lines"]),
    help="The input's format, if its name does not tell.",
)
_encoding = click.option("--encoding", metavar="NAME", help="The input's encoding, if it is not UTF-8.")


def loading_options(command: CommandT) -> CommandT:
    return plugin_option(actions_option(_secrets(_variables(command))))


def input_options(command: CommandT) -> CommandT:
    return _input(_data(_format(_encoding(command))))

"""The options of every command that loads a flow. Each fills the field of a `Request` that it is named after."""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from typing import Any, TypeVar

import click

from fanfold.base.env_files import export, read_env_files
from fanfold.base.flow_files import matching_files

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
schedule_option = click.option(
    "--schedule", is_flag=True, help="Run a Tracecat workflow on its schedules, one run at a time."
)
_secrets = click.option("--secrets", "secrets_file", type=click.Path(), help="A YAML or JSON file of Tracecat SECRETS.")
_variables = click.option("--vars", "variables_file", type=click.Path(), help="A YAML or JSON file of Tracecat VARS.")

resources_option = click.option(
    "-r", "--resources", "resource_files", metavar="GLOB", multiple=True, help="Files of a pipeline's resources."
)
templates_option = click.option(
    "-t", "--templates", "template_files", metavar="GLOB", multiple=True, help="Templates, as a pipeline's components."
)


def _export_variables(_: click.Context, __: click.Parameter, patterns: tuple[str, ...]) -> tuple[str, ...]:
    """They become the process's, so that connectors, plug-ins and the other options see them too."""
    paths = matching_files(patterns)
    export(read_env_files(paths))
    return tuple(map(os.path.abspath, filter(os.path.isfile, paths)))  # A pipe cannot be read again.


env_file_option = click.option(
    "-e",
    "--env-file",
    "env_files",
    metavar="FILE",
    multiple=True,
    is_eager=True,
    callback=_export_variables,
    help="Set variables from a dotenv file.",
)


def _check_overrides(_: click.Context, __: click.Parameter, overrides: tuple[str, ...]) -> tuple[str, ...]:
    if not all(re.match(r"[^=.]+(\.[^=.]+)*=", override) for override in overrides):
        raise click.BadParameter("write PATH=VALUE, such as input.generate.count=5")
    return overrides


set_option = click.option(
    "-s",
    "--set",
    "overrides",
    metavar="PATH=VALUE",
    multiple=True,
    callback=_check_overrides,
    help="Set a field of a pipeline.",
)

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
    type=click.Choice(["json", "jsonl", "csv", "tsv", "lines", "xml", "parquet", "xlsx"]),
    help="The input's format, if its name does not imply it.",
)
_encoding = click.option("--encoding", metavar="NAME", help="The input's encoding, if it is not UTF-8.")


def _read_delimiter(_: click.Context, __: click.Parameter, given: str | None) -> str | None:
    delimiter = "\t" if given in ("\\t", "tab") else given
    if delimiter is not None and (len(delimiter) != 1 or delimiter in '"\r\n'):
        raise click.BadParameter("give one character, or `tab`; it cannot be a quote or a line break")
    return delimiter


_delimiter = click.option(
    "--delimiter", metavar="C", callback=_read_delimiter, help="The character between a table's cells, or `tab`."
)
_header_row = click.option(
    "--header-row", type=click.IntRange(1), metavar="N", help="The row that names a table's columns, counted from 1."
)
_no_header = click.option(
    "--no-header", is_flag=True, help="A table's first row is data. Columns are column_1 and so on."
)
_footer_rows = click.option(
    "--footer-rows", type=click.IntRange(0), metavar="N", help="Leave out this many rows at the end of a table."
)
_no_quotes = click.option("--no-quotes", is_flag=True, help="Quotes in a table are ordinary text.")
_sheet = click.option("--sheet", metavar="NAME", help="The sheet of a workbook to read (default: the first).")
_record = click.option("--record", metavar="PATH", help="The elements of XML that are records, such as catalog/book.")


def pipeline_options(command: CommandT) -> CommandT:
    return resources_option(set_option(env_file_option(templates_option(command))))


def loading_options(command: CommandT) -> CommandT:
    return pipeline_options(plugin_option(actions_option(_secrets(_variables(command)))))


def config_option(command: CommandT) -> CommandT:
    """It fills no field: the command takes it in place of its argument."""
    return click.option("-c", "--config", type=click.Path(), help="The flow file, in place of the argument.")(command)


def named_flow(flow: str | None, config: str | None, overrides: tuple[str, ...]) -> str:
    """With overrides alone, the flow is made of them."""
    if flow is not None and config is not None:
        raise click.UsageError("name one flow, as FLOW or with -c; a glob for -r or -t needs quotes")
    if flow is None and config is None and not overrides:
        raise click.UsageError("Missing argument 'FLOW'.")
    return next(path for path in (flow, config, os.devnull) if path is not None)


def input_options(command: CommandT) -> CommandT:
    command = _delimiter(_header_row(_no_header(_footer_rows(_no_quotes(_sheet(command))))))
    return _input(_data(_format(_encoding(_record(command)))))

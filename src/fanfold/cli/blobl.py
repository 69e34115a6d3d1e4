"""`fanfold blobl`."""

from __future__ import annotations

import sys

import click

from fanfold.base.sources import read_source
from fanfold.base.spans import SourceText
from fanfold.cli.flow_options import env_file_option, plugin_option
from fanfold.cli.report import print_failures
from fanfold.cli.reveal import reveal_option
from fanfold.connectors.files import OutputClosed
from fanfold.jobs.request import Request


@click.command("blobl", context_settings={"ignore_unknown_options": True})  # A mapping may start with a minus.
@click.argument("mapping", required=False)
@click.option("-f", "--file", type=click.Path(), help="Take the mapping from this file.")
@click.option("-i", "--input", metavar="PATH", default="-", help="Read this file, and not standard input.")
@click.option("-r", "--raw", is_flag=True, help="`this` is the line itself, which is not parsed.")
@click.option("-p", "--pretty", is_flag=True, help="Indent the JSON that is printed.")
@click.option("-t", "--threads", type=int, metavar="N", expose_value=False, help="Has no effect.")
@click.option("--max-token-length", type=int, metavar="N", expose_value=False, help="Has no effect.")
@env_file_option
@plugin_option
@reveal_option
def command(
    mapping: str | None, file: str | None, input: str, raw: bool, pretty: bool, **supplied: tuple[str, ...]
) -> None:
    """Run a Bloblang mapping on each line of standard input."""
    from fanfold.tools.evaluating import map_lines

    if (mapping is None) == (file is None):
        raise click.UsageError("give a mapping, or its file with -f")
    source = SourceText("<mapping>", mapping or "") if file is None else read_source(file)
    request = Request(flow="", input=input, format="lines", output="-", plugin_files=supplied["plugin_files"])
    summary = map_lines(source, request, is_raw=raw, indents=pretty)
    if not isinstance(summary.reason, OutputClosed):
        print_failures(summary)
        sys.exit(summary.exit_code)

"""`fanfold template`."""

from __future__ import annotations

from typing import Any

import click

from fanfold.cli.flow_options import env_file_option, plugin_option, resources_option, templates_option
from fanfold.cli.lint import lint_to_exit, verbose_option
from fanfold.cli.reveal import reveal_option
from fanfold.jobs.request import Request


@click.group("template")
def command() -> None:
    """Work with the templates of pipelines."""


@command.command("lint")
@click.argument("paths", metavar="PATH...", type=click.Path(), nargs=-1, required=True)
@verbose_option
@resources_option
@env_file_option
@templates_option
@plugin_option
@reveal_option
def lint(paths: tuple[str, ...], verbose: bool, **request: Any) -> None:
    """Check templates and run their tests. Exit with 1 for an error."""
    from fanfold.tools.checking import check, files_to_check

    files = files_to_check(paths)
    lint_to_exit(files, lambda path: check(Request(flow=path, **request), kind="template"), verbose=verbose)

"""`fanfold streams`."""

from __future__ import annotations

import os
from typing import Any

import click

from fanfold.cli import run

_OPTIONS_OF_RUN = {
    *("resource_files", "overrides", "env_files", "template_files", "plugin_files", "listen", "concurrency", "rate"),
    *("max_failures", "token_budget", "resume", "pass_failed", "breaker", "no_journal", "no_idempotency_key"),
    *("log_format", "log_level", "quiet", "metrics", "traces", "logger_level", "chilled", "watcher", "reveal"),
}


@click.command("streams", params=[option for option in run.command.params if option.name in _OPTIONS_OF_RUN])
@click.argument("streams", metavar="PATH...", type=click.Path(), nargs=-1, required=True)
@click.option(
    "-o", "--observability", "-c", "--config", "root", type=click.Path(), help="The root config: http, logger, metrics."
)
@click.option(
    "--prefix-stream-endpoints",
    "prefixes_endpoints",
    type=bool,
    default=True,
    metavar="true|false",
    help="Serve the path of a stream's http_server under the stream's id [true].",
)
@click.option("--no-api", is_flag=True, expose_value=False, help="Has no effect: no API manages the streams.")
def command(root: str | None, **options: Any) -> None:
    """Run several pipelines as one run, joined by inproc. A PATH is a file, a glob or a folder."""
    click.get_current_context().invoke(run.command, flow=root or os.devnull, **options)

"""`fanfold worker`."""

from __future__ import annotations

import click

from fanfold.cli.flow_options import env_file_option
from fanfold.cli.report import print_log
from fanfold.cli.reveal import reveal_option
from fanfold.cli.running import prepare_process
from fanfold.cli.temporal_options import temporal_options
from fanfold.runtime.log import send_logs_to
from fanfold.scaling import temporal


@click.command("worker")
@temporal_options(required=True, address_help="The Temporal server.", chunks_help="Most chunks at work at once [8].")
@click.option(
    "--secrets",
    "secrets_file",
    type=click.Path(exists=True, dir_okay=False),
    help="A YAML or JSON file of Tracecat SECRETS.",
)
@env_file_option
@reveal_option
def command(*, cluster: temporal.Cluster, secrets_file: str | None, **_: object) -> None:
    """Work on the runs that were started with --temporal, until stopped."""
    send_logs_to(print_log)
    prepare_process(sockets=True)
    temporal.serve(cluster, secrets_file=secrets_file)

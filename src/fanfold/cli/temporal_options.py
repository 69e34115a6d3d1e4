"""The options that say where Temporal is, which `run` and `worker` share."""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from typing import Any

import click

from fanfold.scaling.temporal.cluster import API_KEY_VARIABLE, Cluster

CommandFunction = Callable[..., None]

_FILE = click.Path(exists=True, dir_okay=False, resolve_path=True)
_OPTIONS = (
    click.option("--namespace", metavar="NAME", envvar="TEMPORAL_NAMESPACE", help="Temporal's namespace [default]."),
    click.option("--task-queue", metavar="NAME", envvar="TEMPORAL_TASK_QUEUE", help="Temporal's task queue [fanfold]."),
    click.option("--tls/--no-tls", default=None, help="Use TLS for Temporal [with an API key or a certificate]."),
    click.option("--tls-ca", type=_FILE, help="The authority that signed Temporal's certificate."),
    click.option("--tls-cert", type=_FILE, help="The client certificate for Temporal."),
    click.option("--tls-key", type=_FILE, help="That certificate's private key."),
    click.option("--api-key", metavar="KEY", envvar=API_KEY_VARIABLE, help=f"For Temporal; prefer {API_KEY_VARIABLE}."),
    click.option("--store", metavar="URL", envvar="FANFOLD_STORE", help="Where Temporal workers find a run's data."),
)


def temporal_options(
    *, required: bool, address_help: str, chunks_help: str
) -> Callable[[CommandFunction], CommandFunction]:
    """The command gets them as one argument, `cluster`, which is None without `--temporal`."""
    address = click.option("--temporal", "address", metavar="HOST:PORT", required=required, help=address_help)
    chunks = click.option("--chunks", type=click.IntRange(1), metavar="N", help=chunks_help)

    def decorate(command: CommandFunction) -> CommandFunction:
        @wraps(command)
        def with_cluster(**arguments: Any) -> None:
            settings = {name: arguments.pop(name) for name in Cluster.__struct_fields__}
            command(
                cluster=_cluster({name: value for name, value in settings.items() if value is not None}), **arguments
            )

        for option in reversed((address, *_OPTIONS, chunks)):
            option(with_cluster)
        return with_cluster

    return decorate


def _cluster(given: dict[str, Any]) -> Cluster | None:
    if "address" not in given:
        source = click.get_current_context().get_parameter_source
        if typed := [name for name in given if source(name) is click.core.ParameterSource.COMMANDLINE]:
            raise click.UsageError(f"--{typed[0].replace('_', '-')} goes with --temporal HOST:PORT")
        return None
    host, _, port = given["address"].rpartition(":")
    if not host or "/" in host or not port.isdigit():
        raise click.BadParameter("give a host and a port, such as localhost:7233", param_hint="--temporal")
    if ("tls_cert" in given) != ("tls_key" in given):
        raise click.UsageError("--tls-cert and --tls-key go together")
    return Cluster(**given)


run_options = temporal_options(
    required=False,
    address_help="Run on the workers of this Temporal server.",
    chunks_help="Chunks that run at once on Temporal [two for each worker, and at least 4].",
)

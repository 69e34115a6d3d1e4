"""The command line. Data goes to standard output, everything else to standard error."""

from __future__ import annotations

import sys
from importlib import import_module
from typing import Any

import click

from fanfold.base.diagnostics import FlowError
from fanfold.base.errors import Abort, UsageError

_COMMANDS = ("init", "check", "test", "eval", "explain", "run", "runs", "ui", "worker", "schema", "completion")
"""Each is the attribute `command` of the module of that name, which is imported only when it is used."""


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return import_module(f"{__name__}.{cmd_name}").command if cmd_name in _COMMANDS else None

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except (FlowError, UsageError, Abort) as error:
            print(error if isinstance(error, FlowError) else f"error: {error}", file=sys.stderr)
            ctx.exit(1 if isinstance(error, Abort) else 2)
        except KeyboardInterrupt:
            ctx.exit(130)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(package_name="fanfold", prog_name="fanfold")
def main() -> None:
    """Split, process and gather: runs Helix workflows, Benthos and Expanso pipelines, and Tracecat workflows."""

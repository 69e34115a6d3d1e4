"""The command line. Data goes to standard output, everything else to standard error."""

from __future__ import annotations

from importlib import import_module
from typing import Any

import click

from fanfold.base.diagnostics import FlowError, suggestion
from fanfold.base.errors import Abort, UsageError
from fanfold.cli.arguments import with_command_first

_COMMANDS = (
    *("init", "check", "test", "eval", "explain", "run", "runs", "ui", "worker", "schema", "completion"),
    *("lint", "blobl", "template", "streams"),
)
"""Each is the attribute `command` of the module of that name, which is imported only when it is used."""


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return import_module(f"{__name__}.{cmd_name}").command if cmd_name in _COMMANDS else None

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        return super().parse_args(ctx, with_command_first(args, _COMMANDS))

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if args[0] not in _COMMANDS and not ctx.resilient_parsing:
            is_flow = args[0].endswith((".yaml", ".yml"))
            if hint := f"did you mean `fanfold run {args[0]}`?" if is_flow else suggestion(args[0], _COMMANDS):
                ctx.fail(f"no command is called `{args[0]}`; {hint}")
        return super().resolve_command(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except (FlowError, UsageError, Abort) as error:
            from fanfold.cli.report import print_error

            print_error(error)
            ctx.exit(1 if isinstance(error, Abort) else 2)
        except KeyboardInterrupt:
            ctx.exit(130)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(None, "-v", "--version", package_name="fanfold", prog_name="fanfold")
def main() -> None:
    """Split, process and gather: runs Python flows, Benthos and Expanso pipelines, Helix and Tracecat workflows."""

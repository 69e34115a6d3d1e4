"""Options of Benthos that a unit file or a script may give, and that fanfold has no use for or spells otherwise."""

from __future__ import annotations

import click

from fanfold.cli.flow_options import CommandT
from fanfold.cli.report import print_log

_RUN_LEVELS = {
    **dict.fromkeys(("all", "trace", "debug"), "debug"),
    "info": "info",
    "warn": "warning",
    **dict.fromkeys(("error", "fatal", "off", "none"), "error"),
}
_LEVEL = f"{__name__}.level"


def _warn_of_watching(_: click.Context, __: click.Parameter, is_given: bool) -> None:
    if is_given:
        print_log("warning", "--watcher has no effect; restart fanfold to take a changed flow", {})


def _keep_level(context: click.Context, _: click.Parameter, level: str | None) -> None:
    if level is not None:
        context.meta[_LEVEL] = level
        context.default_map = {"log_level": _RUN_LEVELS[level]}


_chilled = click.option("--chilled", is_flag=True, expose_value=False, help="Has no effect: errors always count.")
_watcher = click.option(
    "-w", "--watcher", is_flag=True, expose_value=False, callback=_warn_of_watching, help="Has no effect."
)
_log_level = click.option(
    "--log.level",
    "logger_level",
    type=click.Choice(list(_RUN_LEVELS), case_sensitive=False),
    metavar="LEVEL",
    is_eager=True,
    expose_value=False,
    callback=_keep_level,
    help="Sets a pipeline's logger.level, and --log-level.",
)


def accepted_options(command: CommandT) -> CommandT:
    return _log_level(_chilled(_watcher(command)))


def with_logger_level(overrides: tuple[str, ...]) -> tuple[str, ...]:
    level = click.get_current_context().meta.get(_LEVEL)
    return (*overrides, f"logger.level={level}") if level else overrides

"""`fanfold lint`."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, NoReturn

import click

from fanfold.cli.benthos_options import accepted_options
from fanfold.cli.flow_options import config_option, loading_options
from fanfold.cli.report import say
from fanfold.cli.reveal import reveal_option
from fanfold.jobs.request import Request

if TYPE_CHECKING:
    from fanfold.tools.checking import Finding

verbose_option = click.option("--verbose", is_flag=True, help="Print a line for each file.")


@click.command("lint")
@click.argument("paths", metavar="[PATH]...", type=click.Path(), nargs=-1)
@config_option
@click.option("--skip-env-var-check", is_flag=True, help="Let variables be unset.")
@click.option("--labels", is_flag=True, help="Require a label on each input, processor and output.")
@click.option("--deprecated", is_flag=True, expose_value=False, help="Has no effect: no field is deprecated.")
@verbose_option
@loading_options
@accepted_options
@reveal_option
def command(
    paths: tuple[str, ...], config: str | None, skip_env_var_check: bool, labels: bool, verbose: bool, **request: Any
) -> None:
    """Check flows as Benthos does: exit with 1 for an error. A PATH is a file, a glob, a folder or ./..."""
    from fanfold.base.flow_files import matching_files
    from fanfold.tools.checking import files_to_check
    from fanfold.tools.linting import lint

    files = files_to_check([*paths, *filter(None, [config]), *matching_files(request["resource_files"])])
    rules = {"needs_variables": not skip_env_var_check, "needs_labels": labels}
    lint_to_exit(files, lambda path: lint(Request(flow=path, **request), **rules), verbose=verbose)


def lint_to_exit(files: list[str], findings_of: Callable[[str], Iterable[Finding]], *, verbose: bool) -> NoReturn:
    """A finding in a file that several flows share is shown once."""
    shown, has_failed = set[str](), False
    for path in files:
        findings = list(findings_of(path))
        for text in (text for text in map(str, findings) if text not in shown):
            shown.add(text)
            say(f"{text}\n")
        is_sound = all(finding.severity != "error" for finding in findings)
        has_failed |= not is_sound
        if verbose:
            click.echo(f"{path}: {'OK' if is_sound else 'FAILED'}")
    sys.exit(int(has_failed))

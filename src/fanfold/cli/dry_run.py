"""`fanfold run --dry-run`."""

from __future__ import annotations

import sys
from typing import NoReturn

import click

from fanfold.cli.report import print_failures, print_log, say
from fanfold.jobs.request import Request
from fanfold.runtime.log import send_logs_to
from fanfold.tools.dry_run import SHOWN, dry_run


def dry_run_to_exit(request: Request) -> NoReturn:
    send_logs_to(print_log)
    rehearsal = dry_run(request)
    for step, sent in rehearsal.shown:
        click.echo(f"# {step}\n{sent}\n")
    print_failures(rehearsal.summary)
    count = len(rehearsal.shown)
    shown = f"these are the first {SHOWN}" if count == SHOWN else f"it would make {count}"
    say(f"dry run: no call or write was made; {shown}")
    if rehearsal.tokens is not None:
        say(str(rehearsal.tokens))
    if rehearsal.guessed:
        say("each call was given an empty reply, so what follows one may differ in a real run")
    for script in rehearsal.scripts:
        say(f"the script of {script} was not run and gave null, so a request that uses its result is not the real one")
    for error in rehearsal.blocked:
        say(f"without the script's result, the dry run could not go past {error}")
    sys.exit(rehearsal.summary.exit_code)

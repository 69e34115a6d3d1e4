"""`fanfold ui`."""

from __future__ import annotations

import signal
from contextlib import suppress
from functools import cache

import click

from fanfold.base.errors import UsageError
from fanfold.cli.report import print_log, say
from fanfold.cli.reveal import reveal_option
from fanfold.journal.folder import home
from fanfold.runtime.log import send_logs_to

_DEFAULT_PORT = 4196


@click.command("ui")
@click.option(
    "--port", type=click.IntRange(0, 65535), default=_DEFAULT_PORT, metavar="N", help=f"[{_DEFAULT_PORT}]; 0 for any."
)
@reveal_option
def command(port: int) -> None:
    """Serve the run inspector on 127.0.0.1, until stopped."""
    from fanfold.ui.server import open_inspector

    if hasattr(signal, "SIGHUP"):  # Unlike a run, it ends with its terminal.
        signal.signal(signal.SIGHUP, signal.SIG_DFL)
    # The page asks every second, and a warning needs saying once.
    print_once = cache(lambda level, message: print_log(level, message, {}))
    send_logs_to(lambda level, message, _: print_once(level, message))
    try:
        server, address = open_inspector(port)
    except UsageError as error:
        raise UsageError(f"{error}; choose another with --port") from None
    with server, suppress(KeyboardInterrupt):
        say(f"the runs in {home()} are at {address}")
        server.serve_forever()

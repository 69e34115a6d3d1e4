"""Runs a Python script in a child process. `run_script` is the function of an `Effect`."""

from __future__ import annotations

import os
import signal
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import TYPE_CHECKING, Any

from msgspec import Struct

from fanfold.base.errors import Interrupted, ItemError
from fanfold.base.secrets import is_secret_name
from fanfold.formats.json import compact_json, parse_json
from fanfold.runtime.clock import deadline
from fanfold.runtime.effects import Call
from fanfold.runtime.session import Session

if TYPE_CHECKING:
    from asyncio.subprocess import Process

_CHILD = os.path.join(os.path.dirname(__file__), "script_child.py")
_FEWEST_PROCESSES = 8  # Scripts often wait and do not compute, so a small machine may run more than it has cores.


class ScriptRequest(Struct, frozen=True, kw_only=True):
    source: str
    bindings: dict[str, Any] = {}
    """The script's globals."""
    inputs: dict[str, Any] = {}
    environment: dict[str, str] = {}
    dependencies: list[str] = []
    timeout: float | None = None
    """Seconds from the start of the process."""

    @property
    def identity(self) -> list[Any]:
        """What the script would see, without the variables that are named like credentials."""
        environment = {name: value for name, value in self.environment.items() if not is_secret_name(name)}
        return [self.source, self.bindings, self.inputs, environment]


@asynccontextmanager
async def process_slot(session: Session) -> AsyncIterator[None]:
    """Waits until the run may have one more child process at work."""
    import asyncio

    most = session.options.concurrency or max(_FEWEST_PROCESSES, os.cpu_count() or 1)
    async with session.resource("child processes", lambda: asyncio.Semaphore(most)):
        if session.stopping:
            raise Interrupted
        yield


async def run_script(call: Call, request: ScriptRequest) -> Any:
    """Gives the value of the script's `main`, or of its only function."""
    session = call.session
    async with process_slot(session):
        process = await _start(request.environment)
        try:
            async with deadline(session.clock, request.timeout):
                answer, _ = await process.communicate(compact_json(request))
        finally:
            await _end(process)
    if process.returncode or not answer:
        raise ItemError(f"the script ended with exit code {process.returncode} and gave no value")
    outcome = parse_json(answer)
    if "error" in outcome:
        raise ItemError(outcome["error"])
    return outcome["value"]


async def _start(environment: dict[str, str]) -> Process:
    """In a session of its own, so that Ctrl-C lets it finish and a timeout reaches what it started."""
    from asyncio.subprocess import DEVNULL, PIPE, create_subprocess_exec

    command = (sys.executable, "-P", "-X", "utf8", _CHILD)
    try:
        return await create_subprocess_exec(
            *command, stdin=PIPE, stdout=PIPE, stderr=DEVNULL, env=environment, start_new_session=True
        )
    except (OSError, ValueError) as error:
        raise ItemError(f"the script could not be started: {error}", kind="target") from None


async def _end(process: Process) -> None:
    if process.returncode is None:
        with suppress(ProcessLookupError):
            if sys.platform == "win32":
                process.kill()
            else:
                os.killpg(process.pid, signal.SIGKILL)
        await process.wait()

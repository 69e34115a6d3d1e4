"""Runs a program once for an item."""

from __future__ import annotations

from contextlib import closing
from typing import Any

from fanfold.base import limits
from fanfold.base.errors import ItemError
from fanfold.connectors.programs.children import Child, Reaper
from fanfold.connectors.programs.requests import ProgramRequest
from fanfold.connectors.scripts import process_slot
from fanfold.runtime.clock import deadline
from fanfold.runtime.session import Session


async def run_command(session: Session, request: ProgramRequest) -> Any:
    """Gives its standard output, or an object of that and its standard error if it wrote any."""
    async with process_slot(session):
        with closing(Child(session.resource(Reaper, Reaper), request.arguments, limits.RESPONSE_BYTES)) as child:
            child.send(request.body, is_last=True)
            async with deadline(session.clock, request.timeout):
                await child.wait_until()
    if child.is_overflowing:
        limit = limits.named("response size", limits.RESPONSE_BYTES)
        raise ItemError(f"execution error: the output of `{request.arguments[0]}` is over {limit}", kind="output")
    if child.exit_code:
        raise ItemError(f"execution error: {child.ending()}", kind="output", status=max(child.exit_code, -1))
    if child.stderr:
        return {"stdout": bytes(child.stdout), "stderr": child.stderr.decode(errors="replace")}
    return bytes(child.stdout)

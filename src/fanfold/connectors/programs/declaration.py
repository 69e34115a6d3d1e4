"""Declares the calls `command` and `subprocess`."""

from __future__ import annotations

import os
from typing import Annotated, Any

from fanfold.base.diagnostics import flow_error
from fanfold.base.errors import ItemError
from fanfold.base.settings import Doc, Range
from fanfold.connectors.catalog import CALLS, Connector, Interpolated, PerItem
from fanfold.connectors.fields import Duration
from fanfold.connectors.programs.requests import FrameCodec, Framing, ProgramRequest
from fanfold.formats.json import sorted_json
from fanfold.runtime.effects import Call

_UNSIMULATED = "it starts a real process"


class ProgramCall(Connector, frozen=True, kw_only=True):
    """A call to a program, whose answer replaces the body."""

    timeout: Annotated[Duration, Doc("After this long on one item it is killed, and the item fails; 0s for never.")] = (
        300.0
    )

    def check(self) -> None:
        if os.name != "posix":
            raise flow_error("programs can be run only on Linux, macOS and other POSIX systems", self.span())

    @property
    def has_result(self) -> bool:
        return True


@CALLS("command", path=("name",), sets_metadata=True, unsimulated=_UNSIMULATED)
class Command(ProgramCall, frozen=True, kw_only=True):
    """Runs a program for each item, with no shell. It reads the body, and its standard output becomes the body."""

    name: Annotated[Interpolated, Doc("The program: a path, or a name to find in `PATH`.")]
    args_mapping: Annotated[str, PerItem("value"), Doc("An expression that gives an array of its arguments.")] = ""

    def request(self, name: str, args_mapping: Any, content: bytes) -> ProgramRequest:
        if self.args_mapping and not isinstance(args_mapping, list):
            raise ItemError("`args_mapping` must give an array, with a value for each argument")
        return ProgramRequest((name, *map(_argument, args_mapping or ())), content, self.timeout or None)

    async def perform(self, call: Call, request: ProgramRequest) -> Any:
        from fanfold.connectors.programs.commands import run_command

        return await run_command(call.session, request)

    def result(self, reply: Any) -> Any:
        return reply["stdout"] if _has_stderr(reply) else reply

    def reply_metadata(self, reply: Any) -> dict[str, Any]:
        return {"exit_code": 0, "command_stderr": reply["stderr"]} if _has_stderr(reply) else {"exit_code": 0}

    def failure_metadata(self, error: ItemError) -> dict[str, Any]:
        return {"exit_code": error.status or -1}


def _has_stderr(reply: Any) -> bool:
    """Any other reply is only the output, which is all that a mock has to give."""
    return isinstance(reply, dict) and isinstance(reply.get("stdout"), bytes)


def _argument(value: Any) -> str:
    if isinstance(value, str | bytes):
        return str(value) if isinstance(value, str) else value.decode(errors="replace")
    text = sorted_json(value).decode()
    return text.strip('"')  # A timestamp is written in quotes.


@CALLS("subprocess", path=("name",), unsimulated=_UNSIMULATED)
class Subprocess(ProgramCall, frozen=True, kw_only=True):
    """Keeps a program running, and gives it each body in turn. Its answer on standard output becomes the body, and one
    on standard error fails the item. It must flush each answer."""

    name: Annotated[str, Doc("The program: a path, or a name to find in `PATH`.")]
    args: Annotated[list[str], Doc("Its arguments.")] = []
    max_buffer: Annotated[int, Doc("Most bytes in one answer."), Range(1)] = 65536
    codec_send: Annotated[FrameCodec, Doc("How bodies are sent. With `lines`, each line needs an answer.")] = "lines"
    codec_recv: Annotated[FrameCodec, Doc("How answers are read.")] = "lines"

    def request(self, content: bytes) -> ProgramRequest:
        return ProgramRequest(tuple(map(str, (self.name, *self.args))), content, self.timeout or None)

    async def perform(self, call: Call, request: ProgramRequest) -> bytes:
        from fanfold.connectors.programs.coprocess import Coprocess

        session, framing = call.session, Framing(self.codec_send, self.codec_recv, self.max_buffer)
        key = Coprocess, call.site.name, request.arguments, framing
        return await session.resource(key, lambda: Coprocess(session, framing)).exchange(session, request)

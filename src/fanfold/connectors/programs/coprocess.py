"""Keeps a program running, and exchanges one message at a time with it.

Nothing but their order ties an answer to its message. So whenever that order is in doubt, after any failure, the
program is ended, and the next message starts a new one.
"""

from __future__ import annotations

import asyncio
import re
from contextlib import suppress

from fanfold.base.errors import Interrupted, ItemError
from fanfold.connectors.programs.children import Child, Reaper
from fanfold.connectors.programs.requests import FrameCodec, Framing, ProgramRequest
from fanfold.runtime.clock import deadline
from fanfold.runtime.log import log
from fanfold.runtime.session import Session

_GRACE_SECONDS = 1.0
"""How long a program has to end by itself once its input has ended."""
_PREFIX_BYTES = 4
_LONGEST_FRAMING = 24


class Coprocess:
    def __init__(self, session: Session, framing: Framing) -> None:
        self._reaper = session.resource(Reaper, Reaper)  # It is made first, so that the session closes it last.
        self._framing = framing
        self._child: Child | None = None
        self._turn = asyncio.Lock()

    async def exchange(self, session: Session, request: ProgramRequest) -> bytes:
        """With `lines`, each line of the body is a message of its own."""
        is_lines = self._framing.sent == "lines"
        ending = b"\n" if is_lines and request.body.endswith(b"\n") else b""
        messages = request.body.removesuffix(ending).split(b"\n") if is_lines else [request.body]
        async with self._turn:
            if session.stopping:
                raise Interrupted
            try:
                async with deadline(session.clock, request.timeout):
                    return b"\n".join([await self._answer(request.arguments, each) for each in messages]) + ending
            except BaseException:
                self._kill()
                raise

    async def _answer(self, arguments: tuple[str, ...], message: bytes) -> bytes:
        frame, is_new = _framed(self._framing.sent, message), not self._is_ready(arguments[0])
        if is_new or self._child is None:
            self._kill()
            self._child = Child(self._reaper, arguments, self._framing.most_bytes + _LONGEST_FRAMING)
        child = self._child
        child.send(frame)
        await child.wait_until(lambda: self._first_frame(child) or b"\n" in child.stderr)
        child.read_now()
        if child.exit_code is not None and not (is_new or child.stdout) and child.unread_bytes() == len(frame):
            return await self._answer(arguments, message)  # It ended after its last answer, and never saw this.
        return await self._taken(child, arguments[0])

    def _is_ready(self, name: str) -> bool:
        if (child := self._child) is None:
            return False
        child.read_now()
        if child.stderr:
            log("warning", f"`{name}` wrote between two messages: {child.stderr.decode(errors='replace').strip()}")
            child.stderr.clear()
        if child.stdout:
            log("warning", f"`{name}` wrote more than one answer to a message, and is started again")
        return child.exit_code is None and not (child.stdout or child.is_sending)

    async def _taken(self, child: Child, name: str) -> bytes:
        found = self._first_frame(child)
        if child.is_overflowing or (found and found[1] - found[0] > self._framing.most_bytes):
            raise _failure(f"the answer of `{name}` is over `max_buffer`, which is {self._framing.most_bytes:,} bytes")
        if found is None and child.exit_code is not None:
            raise _failure(f"`{name}` ended without an answer: {child.ending()}")
        if found is None or child.stderr:
            await self._let_end(child)  # The rest of a stack trace says more than its first line.
            raise _failure(child.stderr.decode(errors="replace").strip() or f"`{name}` wrote to standard error")
        start, end, size = found
        if len(child.stdout) > size:
            raise _failure(f"`{name}` wrote more than one answer to a message")
        answer = bytes(child.stdout[start:end])
        child.stdout.clear()
        return answer

    def _first_frame(self, child: Child) -> tuple[int, int, int] | None:
        return _frame_in(self._framing.received, child.stdout)

    async def _let_end(self, child: Child) -> None:
        child.send(b"", is_last=True)
        with suppress(TimeoutError):
            await asyncio.wait_for(child.wait_until(), _GRACE_SECONDS)

    def _kill(self) -> None:
        child, self._child = self._child, None
        if child is not None:
            child.close()

    async def aclose(self) -> None:
        try:
            if self._child is not None:
                await self._let_end(self._child)
        finally:
            self._kill()


def _failure(message: str) -> ItemError:
    return ItemError(message, kind="output")


def _framed(codec: FrameCodec, message: bytes) -> bytes:
    if codec == "lines":
        return message + b"\n"
    return (
        b"%d:%b," % (len(message), message) if codec == "netstring" else len(message).to_bytes(_PREFIX_BYTES) + message
    )


def _frame_in(codec: FrameCodec, data: bytearray) -> tuple[int, int, int] | None:
    """Gives where the first message starts and ends, and where its frame ends. Gives None until all of it is there."""
    if codec == "lines":
        end = data.find(b"\n")
        return None if end < 0 else (0, end - data.endswith(b"\r", 0, end), end + 1)
    if codec == "length_prefixed_uint32_be":
        end = _PREFIX_BYTES + int.from_bytes(data[:_PREFIX_BYTES])
        return None if len(data) < end else (_PREFIX_BYTES, end, end)
    if (length := re.match(rb"(\d{1,18}):|\d*\Z", bytes(data[:_LONGEST_FRAMING]))) is None:
        raise _failure("the answer is not a netstring: it must start with a length and a colon")
    if length[1] is None or len(data) <= (end := length.end() + int(length[1])):
        return None
    if data[end] != ord(","):
        raise _failure("the answer is not a netstring: it must end with a comma")
    return length.end(), end, end + 1

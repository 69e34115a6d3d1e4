"""A loaded flow, and the ways to run it from Python."""

from __future__ import annotations

from collections.abc import AsyncGenerator, AsyncIterable, Iterable, Iterator, Mapping
from contextlib import aclosing, closing
from functools import partial
from itertools import chain
from typing import TYPE_CHECKING, Any, Self

from fanfold.base.errors import Abort
from fanfold.compiler.program import CompiledEntry, Compiler
from fanfold.plan.flow import Plan
from fanfold.results import Failure, Message, Result, RunError
from fanfold.runtime.block import BlockResult
from fanfold.runtime.clock import Clock, DeadlinePassed, deadline, run_without_loop, time_limit
from fanfold.runtime.driver import Driver, driver_for_caller
from fanfold.runtime.effects import Perform
from fanfold.runtime.items import Item
from fanfold.runtime.program import Form
from fanfold.runtime.session import RunOptions, Session, perform_directly

if TYPE_CHECKING:
    from fanfold.runtime.ordered import Channel, Elements

Metadata = Mapping[str, Any] | None


class Flow:
    """Compiled once, and safe to run from many tasks or threads at once. Closing it closes its connections.

    A `bytes` body is raw content, a `str` is text, and anything else is a parsed value, which is never changed.
    """

    def __init__(
        self, plan: Plan, options: RunOptions, clock: Clock | None = None, perform: Perform = perform_directly
    ) -> None:
        self.plan = plan
        self._options, self._clock, self._perform = options, clock, perform
        self._program = CompiledEntry(Compiler(plan), plan.entries[0])
        self._program.code(Form())  # What cannot be compiled is an error of the load.
        self._sessions: dict[Any, Session] = {}

    def run(self, body: Any = None, metadata: Metadata = None, *, timeout: float | None = None) -> Result:
        """Runs one record through the flow's steps, without its own input and output. Raises RunError."""
        if self._program.needs_loop or hasattr(body, "__aiter__"):
            from fanfold.background import wait_for

            return wait_for(self.arun(body, metadata, timeout=timeout))
        session = self._session(None)
        if timeout is None:
            return run_without_loop(self._run(session, body, metadata, timed=False))
        try:
            with time_limit(session.clock, timeout):
                return run_without_loop(self._run(session, body, metadata, timed=True))
        except DeadlinePassed as error:
            raise RunError(Failure.of(error)) from None

    async def arun(self, body: Any = None, metadata: Metadata = None, *, timeout: float | None = None) -> Result:
        from fanfold.runtime.limiters import limiters_of

        session = self._loop_session()
        (limiters := limiters_of(session)).count_runs(+1)
        try:
            if timeout is None:
                return await self._run(session, body, metadata, timed=False)
            async with deadline(session.clock, timeout):
                return await self._run(session, body, metadata, timed=True)
        except DeadlinePassed as error:
            raise RunError(Failure.of(error)) from None
        finally:
            limiters.count_runs(-1)

    def stream(self, bodies: Iterable[Any], metadata: Metadata = None) -> Iterator[Message]:
        """The messages of many records, lazily and in order. A record that fails gives one message with its error."""
        if self._program.needs_loop:
            from fanfold.background import iterate

            with closing(iterate(partial(self._stream, metadata), bodies, self._options.pool_size)) as records:
                for messages in records:
                    yield from messages
            return
        driver = driver_for_caller(self._program, self._session(None))
        for position, body in enumerate(bodies):
            yield from run_without_loop(self._messages(driver, position, body, metadata))
        run_without_loop(driver.session.finish())

    async def astream(
        self, bodies: Iterable[Any] | AsyncIterable[Any], metadata: Metadata = None
    ) -> AsyncGenerator[Message]:
        async with aclosing(self._stream(metadata, bodies)) as chunks:
            async for chunk in chunks:
                for message in chain.from_iterable(chunk):
                    yield message

    def close(self) -> None:
        """Closes what the blocking calls opened. The flow can still be run afterwards."""
        if session := self._sessions.pop(None, None):
            run_without_loop(session.aclose())
        if self._sessions:
            from fanfold.background import background_loop, wait_for

            if session := self._sessions.pop(background_loop(), None):
                wait_for(session.aclose())

    async def aclose(self) -> None:
        import asyncio

        if session := self._sessions.pop(asyncio.get_running_loop(), None):
            await session.aclose()
        self.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    def _loop_session(self) -> Session:
        import asyncio

        return self._session(asyncio.get_running_loop())

    def _session(self, loop: Any) -> Session:
        if loop not in self._sessions:
            for closed in [other for other in list(self._sessions) if other is not None and other.is_closed()]:
                self._sessions.pop(closed, None)
            self._sessions.setdefault(loop, Session(self._options, self._clock, self._perform))
        return self._sessions[loop].for_run()

    async def _run(self, session: Session, body: Any, metadata: Metadata, *, timed: bool) -> Result:
        driver = driver_for_caller(self._program, session)
        driver.timed = timed
        try:
            block, messages = await self._process(driver, 0, body, metadata, last=True)
        finally:
            await session.end_run()
        failures = list(map(Failure.of, block.failures))
        if block.failed_records and block.error is not None:
            raise RunError(Failure.of(block.error), failures)
        return Result(messages or [Message(item, self.plan.bodies) for item in block.reply or ()], failures)

    def _stream(self, metadata: Metadata, bodies: Elements) -> Channel[list[Message]]:
        """The messages of each record, a few records at a time."""
        from fanfold.runtime.ordered import Channel, in_order

        async def produce(channel: Channel[list[Message]]) -> None:
            session, size = self._loop_session(), self._options.pool_size
            driver = driver_for_caller(self._program, session)
            try:
                await in_order(lambda at, body: self._messages(driver, at, body, metadata), bodies, size, channel)
                await session.finish()
            finally:
                await session.end_run()

        return Channel(produce, 2 * self._options.pool_size)

    async def _messages(self, driver: Driver, position: int, body: Any, metadata: Metadata) -> list[Message]:
        block, messages = await self._process(driver, position, body, metadata, last=False)
        if block.failed_records and block.error is not None:
            return [Message(Item(body, dict(metadata or {}), block.error, block.error.lineage), self.plan.bodies)]
        return messages

    async def _process(
        self, driver: Driver, position: int, body: Any, metadata: Metadata, *, last: bool
    ) -> tuple[BlockResult, list[Message]]:
        given = dict(metadata) if metadata else {}
        try:
            block = await driver.run_for_caller(position, [(body, given)], self.plan.accept, ends_input=last)
        except Abort as abort:
            raise RunError(Failure((), abort.step, str(abort), "output")) from abort.__cause__
        bodies = self.plan.bodies
        items = [item for batch in block.delivered for item in batch]
        return block, [Message(item, bodies) for item in items]

"""Publishes a message for each item, as a flow's output or as a step."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Sequence
from functools import partial

from msgspec import Struct

from fanfold.base.errors import Abort, ItemError, UsageError
from fanfold.connectors.batcher import BatchFuture
from fanfold.connectors.extras import require_extra
from fanfold.connectors.queues.client import Publisher
from fanfold.connectors.queues.link import ANSWER_SECONDS
from fanfold.connectors.queues.outbox import Outbox
from fanfold.connectors.queues.servers import Message, Server
from fanfold.connectors.refusals import refused
from fanfold.runtime.block import BlockResult
from fanfold.runtime.connections import ConnectionStatus
from fanfold.runtime.effects import Call, OnOutage
from fanfold.runtime.items import Batch, Item
from fanfold.runtime.ports import Sink
from fanfold.runtime.retries import PermanentError, is_transient
from fanfold.runtime.services import ServiceUnavailable
from fanfold.runtime.session import Session

_MOST_OPEN_ITEMS = 2048
"""Enough to have the next batch ready while one is being sent."""


class Publishing(Struct, frozen=True):
    """How the messages of one output reach their server."""

    server: Server
    kind: str
    """Outputs of one kind can share a client."""
    connect: Callable[[], Publisher]
    seconds: float = 0
    """How long to wait for a confirmation; 0 for the default."""

    def outbox(self, session: Session, error: type[BaseException] = Abort) -> Outbox:
        def make() -> Outbox:
            require_extra(self.server.extra, self.server.library, self.server.system, error)
            return Outbox(session, self.server, self.connect())

        return session.resource((self.kind, self.server), make)

    def submit(self, session: Session, messages: list[Message], on_outage: OnOutage, has_caller: bool) -> BatchFuture:
        """A caller who waits for the flow is not kept waiting for the server."""
        on_outage = "fail" if has_caller and on_outage == "wait" else on_outage
        return self.outbox(session).submit(messages, self.seconds or ANSWER_SECONDS, on_outage)

    async def perform(self, call: Call, message: Message) -> None:
        """Is the function of an `Effect`: sends one message and waits for the server."""
        on_outage, has_caller = call.site.on_outage, call.block.has_caller
        (error,) = await self.submit(call.session, [message], on_outage, has_caller)
        if error is not None:
            _tell_caller(call.session, error, on_outage, has_caller)
            raise type(error)(error.message, kind=error.kind)  # Each recorded failure has an error of its own.


def _tell_caller(session: Session, error: ItemError, on_outage: OnOutage, has_caller: bool) -> None:
    if has_caller and on_outage == "wait" and session.options.breaker and is_transient(error):
        raise ServiceUnavailable(error.message)


class QueueSink(Sink):
    """An item that the server does not take is refused with an error of kind `output`."""

    needs_loop = True
    _statuses: Sequence[ConnectionStatus] = ()

    def __init__(
        self, name: str, publishing: Publishing, message: Callable[[Item], Message], most_open: int, on_outage: OnOutage
    ) -> None:
        self._name, self._publishing, self._message = name, publishing, message
        self._most_open, self._on_outage = most_open, on_outage

    def connections(self) -> Sequence[ConnectionStatus]:
        return self._statuses

    async def open(self, session: Session) -> None:
        self._statuses = (self._publishing.outbox(session, UsageError).status,)
        self._open_writes = self._open_items = 0
        self._ended = asyncio.Event()

    def request_for(self, batch: Batch, index: int) -> Message:
        return self._message(batch[index])

    async def write(self, block: BlockResult, batches: list[Batch]) -> Batch | asyncio.Future[Batch]:
        items, messages, refusals = [], [], []
        for batch in batches:
            for item in batch:
                try:
                    messages.append(self._message(item))
                except ItemError as error:
                    refusals.append(refused(item, self._name, PermanentError(error.message)))
                else:
                    items.append(item)
        if not items:
            return refusals
        while self._open_writes >= self._most_open or self._open_items >= _MOST_OPEN_ITEMS:
            self._ended.clear()
            await self._ended.wait()
        outcomes = self._publishing.submit(block.session, messages, self._on_outage, block.has_caller)
        self._open_writes, self._open_items = self._open_writes + 1, self._open_items + len(items)
        outcomes.add_done_callback(partial(self._note_end, len(items)))
        return block.session.open_writes.start(self._confirm(block, items, outcomes, refusals))

    def _note_end(self, items: int, _: object) -> None:
        self._open_writes, self._open_items = self._open_writes - 1, self._open_items - items
        self._ended.set()

    async def _confirm(self, block: BlockResult, items: Batch, outcomes: BatchFuture, refusals: Batch) -> Batch:
        for item, error in zip(items, await outcomes, strict=True):
            if error is not None:
                _tell_caller(block.session, error, self._on_outage, block.has_caller)
                refusals.append(refused(item, self._name, error))
        return refusals

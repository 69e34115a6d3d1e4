"""Publishes messages to one server, in order, and holds them through an outage.

Messages leave in batches, one batch at a time, so none can overtake another that has to be sent again. Some servers
refuse a message by hanging up. So after a lost connection, what is unconfirmed is sent one by one, which shows the
culprit if there is one. A message that is far larger than any before it goes alone from the start, so that a refusal
of it does not make its neighbours arrive twice.
"""

from __future__ import annotations

import asyncio
from collections.abc import Sequence
from functools import partial

from fanfold.base import limits
from fanfold.base.errors import Abort, Interrupted, ItemError
from fanfold.connectors.batcher import BatchFuture, RequestBatcher
from fanfold.connectors.queues.client import Denied, NotPermitted, Publisher, Rejected, Unanswered, Unavailable
from fanfold.connectors.queues.link import Link
from fanfold.connectors.queues.servers import Message, Server
from fanfold.runtime.connections import ConnectionStatus
from fanfold.runtime.effects import OnOutage
from fanfold.runtime.limiters import limiters_of
from fanfold.runtime.retries import Attempts, Backoff, PermanentError, RetryPolicy
from fanfold.runtime.services import ServiceCall
from fanfold.runtime.session import Session

_MOST_AT_ONCE = 1024
_MOST_HANG_UPS = 3
"""A message fails once the server has hung up on it so often, each time on a new connection."""
_FIRST_SECONDS = 7
_BEFORE_AN_OUTAGE = RetryPolicy(retries=2, backoff=Backoff(0.2))
_ONCE = RetryPolicy(retries=0)


class _Write:
    """Messages that were submitted together. Cancelling their outcomes withdraws those that are not yet sent."""

    outcomes: BatchFuture

    def __init__(self, seconds: float) -> None:
        self.seconds = seconds


class _Batch:
    def __init__(self, entries: list[tuple[Message, _Write]]) -> None:
        self.entries = entries
        self.outcomes: list[ItemError | None] = [None] * len(entries)
        self.unsent = dict.fromkeys(range(len(entries)))
        """The indices of those that have no outcome yet, in order."""
        self.hang_ups = 0
        """How often the connection has been lost since a message last had an outcome."""
        self.goes_singly = False

    def next_indices(self, usual_bytes: int) -> list[int]:
        indices: list[int] = []
        for index in self.unsent:
            message, write = self.entries[index]
            if not write.outcomes.cancelled():
                if self.goes_singly or len(message.body) > usual_bytes:
                    return indices or [index]
                indices.append(index)
        return indices

    def end(self, index: int, outcome: ItemError | None) -> None:
        self.outcomes[index], self.hang_ups = outcome, 0
        self.unsent.pop(index, None)


class Outbox:
    def __init__(self, session: Session, server: Server, client: Publisher) -> None:
        self._session, self._client, self._name = session, client, server.name
        self._limiter = limiters_of(session)[server.name]
        self._link = Link(server, client, ConnectionStatus(server.name), self._probe_if_connected)
        self._batchers: dict[OnOutage, RequestBatcher[tuple[Message, _Write]]] = {}
        self._waiting = self._denied_in_a_row = 0
        self._usual_bytes, self._began = 512, session.clock.now()

    @property
    def status(self) -> ConnectionStatus:
        return self._link.status

    def submit(self, messages: Sequence[Message], seconds: float, on_outage: OnOutage) -> BatchFuture:
        """Gives the error or None of each message, of which there is at least one. `seconds` is for confirming."""
        on_outage = on_outage if self._session.options.breaker else "ignore"
        if on_outage not in self._batchers:  # What must not wait cannot queue behind what does.
            self._batchers[on_outage] = RequestBatcher(partial(self._send, on_outage), _MOST_AT_ONCE)
        write = _Write(seconds)
        write.outcomes = self._batchers[on_outage].submit([(message, write) for message in messages])
        self._waiting += len(messages)
        write.outcomes.add_done_callback(partial(self._forget, len(messages)))
        return write.outcomes

    async def aclose(self) -> None:
        try:
            await asyncio.gather(*(batcher.aclose() for batcher in self._batchers.values()))
        finally:
            await self._link.aclose()

    def _forget(self, count: int, _: object) -> None:
        self._waiting -= count

    def _probe_if_connected(self) -> None:
        if self.status.is_up:
            self._limiter.breaker.next_probe = 0

    async def _send(self, on_outage: OnOutage, entries: list[tuple[Message, _Write]]) -> list[ItemError | None]:
        if self._session.stopping:
            raise Interrupted
        outcomes: list[ItemError | None] = []
        for start in range(0, len(entries), _MOST_AT_ONCE):
            batch = _Batch(entries[start : start + _MOST_AT_ONCE])
            attempts = Attempts(_BEFORE_AN_OUTAGE if on_outage == "wait" else _ONCE, self._session.clock)
            call = ServiceCall(self._limiter, attempts, None, on_outage, counts_for=partial(self._weight, on_outage))
            try:
                await call.run(partial(self._attempt, batch, on_outage))
            except ItemError as error:
                for index in list(batch.unsent):
                    batch.end(index, error)
            outcomes += batch.outcomes
        return outcomes

    async def _attempt(self, batch: _Batch, on_outage: OnOutage) -> None:
        """Sends what is left of the batch. Raises an ItemError if the server cannot take it now."""
        while True:
            trouble = await self._link.settled()
            if not (indices := batch.next_indices(self._usual_bytes)):
                return
            if trouble is not None and on_outage == "wait" and self._is_hopeless(trouble):
                self._session.abort(Abort(f"cannot publish to {self._name}: {trouble}"))
            if trouble is not None:
                raise self._outage(str(trouble))
            await self._publish(batch, indices, on_outage)

    async def _publish(self, batch: _Batch, indices: list[int], on_outage: OnOutage) -> None:
        answers: dict[int, ItemError | None] = {}
        seconds = max(batch.entries[index][1].seconds for index in indices)
        try:
            async with self._link.using(seconds):
                await self._client.publish([batch.entries[index][0] for index in indices], answers.__setitem__)
        except Unanswered as silence:
            self._take_answers(batch, indices, answers, on_outage)
            batch.goes_singly = True  # The server may yet take what it was sent, so as little as possible is repeated.
            raise self._outage(str(silence)) from None
        except Unavailable as loss:
            batch.hang_ups += len(indices) == 1
            if len(indices) == 1 and not answers and isinstance(loss, Rejected):
                answers[0] = loss.refusal
            elif not answers and batch.hang_ups >= _MOST_HANG_UPS and await self._link.settled() is None:
                answers[0] = PermanentError(f"it hangs up whenever it is sent this message ({loss})")
            batch.goes_singly = True
        self._take_answers(batch, indices, answers, on_outage)

    def _take_answers(
        self, batch: _Batch, indices: list[int], answers: dict[int, ItemError | None], on_outage: OnOutage
    ) -> None:
        busy, unsent = None, len(batch.unsent)
        for at, error in sorted(answers.items()):
            if error is None:
                self._denied_in_a_row = 0
                batch.end(indices[at], None)
            elif isinstance(error, PermanentError):
                batch.end(indices[at], self._refusal(batch.entries[indices[at]][0], error, on_outage))
            else:
                busy = error
        if answers == {0: None}:
            self._usual_bytes = max(self._usual_bytes, 2 * len(batch.entries[indices[0]][0].body))
        if len(batch.unsent) < unsent:
            self._link.note_progress()
            self._limiter.note_answer(self._limiter.breaker.failures)
        if busy is not None:
            raise self._outage(busy.message)

    def _refusal(self, message: Message, error: PermanentError, on_outage: OnOutage) -> ItemError:
        self._denied_in_a_row = self._denied_in_a_row + 1 if isinstance(error, NotPermitted) else 0
        if self._denied_in_a_row >= limits.FAILURES_IN_A_ROW and on_outage == "wait":
            refused = f"{self._name} has refused {limits.FAILURES_IN_A_ROW} items in a row"
            self._session.abort(Abort(f"{refused}; check the credentials: {error}"))
        refused = f"{self._name} refused a message for `{message.destination[:100]}`"
        return PermanentError(f"{refused}: {error.message}", kind="target")

    def _outage(self, cause: str) -> ItemError:
        return ItemError(f"cannot publish to {self._name}: {cause}", kind="target")

    def _weight(self, on_outage: OnOutage, _: Exception) -> int:
        """Gives how many items a failure stands for. None is to blame for a lost connection, so one makes an outage.

        A call of the library cannot be resumed, so it is not kept waiting for that.
        """
        return (
            limits.FAILURES_IN_A_ROW if on_outage == "wait" and (self._session.endless or self._session.finite) else 1
        )

    def _is_hopeless(self, trouble: Unavailable) -> bool:
        """A few items for a server that was never reached are likely a wrong address, which is better said soon."""
        is_small = self._session.finite and not self.status.times_up and self._waiting < limits.FAILURES_IN_A_ROW
        return isinstance(trouble, Denied) or (is_small and self._session.clock.now() - self._began > _FIRST_SECONDS)

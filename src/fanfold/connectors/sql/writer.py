"""Writes rows for one statement in batches. A batch waits out an outage in its place, so rows keep their order."""

from __future__ import annotations

from asyncio import Future
from collections.abc import Awaitable, Callable, Iterable, Sequence
from itertools import repeat

from msgspec import Struct

from fanfold.base import limits
from fanfold.base.errors import ItemError
from fanfold.connectors.batcher import RequestBatcher
from fanfold.connectors.sql.connections import BoundValues, SqlConnection
from fanfold.connectors.sql.errors import FaultyStatement, retries_for
from fanfold.connectors.sql.pool import SqlPool
from fanfold.connectors.sql.statements import SqlDatabase, SqlText
from fanfold.runtime.effects import Call
from fanfold.runtime.log import log
from fanfold.runtime.retries import Attempts, Backoff, RetryPolicy, ServiceRefusal, retry

ROWS_IN_A_TRANSACTION = 2000
_FOR_EVER = RetryPolicy(backoff=Backoff(0.25, longest=5))


class _Submission(Struct):
    call: Call
    is_open: bool = True
    """Until it is answered, or its caller has given up."""


_Row = tuple[BoundValues, _Submission]


class SqlWriter:
    """All calls that share a writer must do the same in an outage."""

    def __init__(self, pool: SqlPool, database: SqlDatabase, text: SqlText, *, waits_for_ever: bool) -> None:
        """One that `waits_for_ever` is inside an unlimited `retry`, which would put a refused batch last."""
        self._waits_for_ever = waits_for_ever
        self._pool, self._database, self._text = pool, database, text
        self._batcher = RequestBatcher(self._write, ROWS_IN_A_TRANSACTION)
        self._waiting_rows = 0

    def submit(self, call: Call, rows: Sequence[BoundValues]) -> Future[Sequence[ItemError | None]]:
        """Gives each row's error or None. To cancel the future withdraws the rows that are not under way."""
        submission, count = _Submission(call), len(rows)

        def close(_: object) -> None:
            submission.is_open = False
            self._waiting_rows -= count

        self._waiting_rows += count
        outcomes = self._batcher.submit(list(zip(rows, repeat(submission))))
        outcomes.add_done_callback(close)
        return outcomes

    async def aclose(self) -> None:
        await self._batcher.aclose()

    async def _write(self, rows: list[_Row]) -> list[ItemError | None]:
        call = rows[0][1].call
        outcomes: list[ItemError | None] = [None] * len(rows)
        unwritten: Iterable[int] = range(len(rows))

        async def attempt() -> None:
            nonlocal unwritten
            places = [at for at in unwritten if rows[at][1].is_open]
            ended: list[ItemError | None] = []
            try:
                await self._pool.run(
                    self._database, SqlConnection.write, self._text, [rows[at][0] for at in places], ended
                )
            except ItemError as error:
                raise _as_outage(error, call) from None
            finally:
                for at, outcome in zip(places, ended, strict=False):
                    outcomes[at] = outcome
                unwritten = places[len(ended) :]

        try:
            await self._keep_trying(call, attempt)
        except ItemError as error:
            for at in unwritten:
                outcomes[at] = error
        return outcomes

    async def _keep_trying(self, call: Call, attempt: Callable[[], Awaitable[None]]) -> None:
        if not self._waits_for_ever:
            policy = retries_for(is_repeatable=call.site.is_output)
            return await self._pool.service.call(call, policy, attempt, lambda error: self._counts_for(error, call))

        async def logged_attempt() -> None:
            try:
                await attempt()
            except ItemError as error:
                log("warning", f"{call.site.name}: {error}; it will be tried again")
                raise

        return await retry(logged_attempt, Attempts(_FOR_EVER, call.session.clock), call.session.sleep)

    def _counts_for(self, error: Exception, call: Call) -> int:
        """No later row of an output can go ahead and show whose fault it is, so it never fails rows on a doubt."""
        is_certain = self._pool.service.is_worth_waiting_for or isinstance(error, ServiceRefusal)
        return limits.FAILURES_IN_A_ROW if is_certain and _is_patient_output(call) else self._waiting_rows


def _is_patient_output(call: Call) -> bool:
    return call.site.is_output and call.site.on_outage == "wait" and not call.block.has_caller


def _as_outage(error: ItemError, call: Call) -> ItemError:
    """A row that timed out by itself has met a lock. A consumer outlives a migration that takes its table away."""
    awaits_table = isinstance(error, FaultyStatement) and call.session.endless and _is_patient_output(call)
    return ItemError(error.message, kind="target") if awaits_table or error.kind == "timeout" else error

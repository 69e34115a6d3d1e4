"""Defines a database's source, its sink, and the call that runs a statement."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from fanfold.base.errors import Abort, ItemError, UsageError
from fanfold.connectors.extras import require_extra
from fanfold.connectors.files.opening import aside
from fanfold.connectors.refusals import refused
from fanfold.connectors.sql.connections import BoundValues, SqlConnection, SqlRows
from fanfold.connectors.sql.drivers import connect
from fanfold.connectors.sql.errors import retries_for
from fanfold.connectors.sql.statements import SqlDatabase, SqlText, Statement, Transaction
from fanfold.runtime.block import BlockResult
from fanfold.runtime.connections import ConnectionStatus
from fanfold.runtime.effects import Call, EffectSite, OnOutage
from fanfold.runtime.items import Batch, Item
from fanfold.runtime.owned import cancel_all, mark_heard
from fanfold.runtime.ports import Feed, Records, Sink, Source
from fanfold.runtime.session import Session

if TYPE_CHECKING:
    from asyncio import Future

    from fanfold.connectors.sql.pool import SqlPool
    from fanfold.connectors.sql.writer import SqlWriter

T = TypeVar("T")

_MOST_UNCONFIRMED_ROWS = 6000


async def query(call: Call, request: Statement) -> SqlRows | None:
    """An effect. Gives the rows, or None if the statement is of a kind that gives none."""
    return await _run(call, request, SqlConnection.query, request.text, request.values)


async def execute(call: Call, request: Statement) -> None:
    """An effect. Items that run the same statement at the same time share a batch, and still fail alone."""
    (error,) = await _writer_for(call, request.database, request.text).submit(call, [request.values])
    if error is not None:
        raise ItemError(error.message, kind=error.kind)  # Each recorded failure has an error of its own.


async def transact(call: Call, request: Transaction) -> SqlRows | None:
    """An effect. All of the statements are committed, or none. Gives the rows of the last."""
    return await _run(call, request, SqlConnection.transact, request.statements)


async def _run(call: Call, request: Statement | Transaction, action: Callable[..., T], *arguments: Any) -> T:
    pool = _pool_of(call.session, request.database)
    attempt = partial(pool.run, request.database, action, *arguments)
    return await pool.service.call(call, retries_for(is_repeatable=request.is_read), attempt)


def _require_driver(database: SqlDatabase, error: type[BaseException]) -> None:
    if database.driver == "postgres":
        require_extra("sql", "psycopg", "PostgreSQL", error)


def _pool_of(session: Session, database: SqlDatabase) -> SqlPool:
    def make() -> SqlPool:
        _require_driver(database, Abort)
        from fanfold.connectors.sql.pool import SqlPool

        return SqlPool(session, database)

    return session.resource((SqlDatabase, database.driver, database.dsn), make)


def _writer_for(call: Call, database: SqlDatabase, text: SqlText, waits_for_ever: bool = False) -> SqlWriter:
    def make() -> SqlWriter:
        from fanfold.connectors.sql.writer import SqlWriter

        return SqlWriter(_pool_of(call.session, database), database, text, waits_for_ever=waits_for_ever)

    return call.session.resource(
        (database, text, call.site.is_output, call.site.on_outage, call.block.has_caller, waits_for_ever), make
    )


class SqlSource(Source):
    """A record for each row of one query, read a page at a time. It is not resumable, since tables change."""

    def __init__(self, database: SqlDatabase, text: str, values: Callable[[], BoundValues]) -> None:
        self._database, self._text, self._values = database, text, values
        self._statuses: list[ConnectionStatus] = []

    def connections(self) -> Sequence[ConnectionStatus]:
        """It has none until its turn comes, as in a `sequence`."""
        return self._statuses

    def check(self) -> None:
        _require_driver(self._database, UsageError)

    async def run(self, feed: Feed, cursor: Any) -> None:
        pages = self._pages()
        while page := await aside(next, pages, None):
            await feed.push(Records(page))

    def _pages(self) -> Generator[SqlRows]:
        count, status = 0, ConnectionStatus(self._database.name)
        self._statuses = [status]
        try:
            with closing(connect(self._database)) as connection:
                status.note_up()
                connection.set_up(self._database.setup)
                with closing(connection.pages(self._text, self._values())) as pages:
                    for page in pages:
                        yield page
                        count += len(page)
        except (ItemError, OSError) as error:
            raise Abort(f"the SQL input failed after {count:,} rows: {error}") from None


class SqlSink(Sink):
    """Runs one statement for each item, in batches and in order. An item is confirmed once it is committed."""

    needs_loop = True

    def __init__(
        self,
        name: str,
        database: SqlDatabase,
        text: SqlText,
        values: Callable[[Item], BoundValues],
        max_in_flight: int = 64,
        on_outage: OnOutage = "wait",
        waits_for_ever: bool = False,
    ) -> None:
        self._waits_for_ever = waits_for_ever
        self._site = EffectSite(name, execute, repeats=True, is_output=True, on_outage=on_outage)
        self._statuses: list[ConnectionStatus] = []
        self._name, self._database, self._text, self._values = name, database, text, values
        self._max_in_flight = max_in_flight
        self._unconfirmed: deque[tuple[int, Future[Batch]]] = deque()
        self._unconfirmed_rows = 0

    def request_for(self, batch: Batch, index: int) -> Statement | Transaction:
        values = self._values(batch[index])
        if isinstance(self._text, str):
            return Statement(self._database, self._text, values)
        return Transaction(self._database, list(zip(self._text, values, strict=True)))

    async def open(self, session: Session) -> None:
        _require_driver(self._database, UsageError)
        pool = _pool_of(session, self._database)
        self._statuses = [pool.service.status]
        await pool.stay_connected(self._database)

    def connections(self) -> Sequence[ConnectionStatus]:
        return self._statuses

    async def write(self, block: BlockResult, batches: list[Batch]) -> Batch | Future[Batch]:
        import asyncio

        while self._unconfirmed_rows > _MOST_UNCONFIRMED_ROWS or len(self._unconfirmed) >= self._max_in_flight:
            size, oldest = self._unconfirmed.popleft()
            self._unconfirmed_rows -= size
            if not oldest.done():
                await asyncio.wait([oldest])
        items, rows, refusals = self._prepared(batches)
        if not rows:
            return refusals
        call = Call(block.session, block, self._site, items[0].lineage)
        outcomes = _writer_for(call, self._database, self._text, self._waits_for_ever).submit(call, rows)
        confirmed = asyncio.create_task(self._confirm(items, outcomes, refusals))
        confirmed.add_done_callback(mark_heard)
        self._unconfirmed.append((len(rows), confirmed))
        self._unconfirmed_rows += len(rows)
        return confirmed

    async def aclose(self) -> None:
        await cancel_all([confirmed for _, confirmed in self._unconfirmed])

    def _prepared(self, batches: list[Batch]) -> tuple[Batch, list[BoundValues], Batch]:
        items, rows, refusals = [], [], []
        for batch in batches:
            for item in batch:
                try:
                    rows.append(self._values(item))
                    items.append(item)
                except ItemError as error:
                    refusals.append(refused(item, self._name, error))
        return items, rows, refusals

    async def _confirm(self, items: Batch, outcomes: Future[Sequence[Any]], refusals: Batch) -> Batch:
        errors = zip(items, await outcomes, strict=True)
        return refusals + [refused(item, self._name, error) for item, error in errors if error is not None]

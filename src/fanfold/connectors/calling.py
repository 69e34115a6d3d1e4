"""Defines a sink that delivers items by making a journalled call."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any

from fanfold.base import limits
from fanfold.base.errors import ItemError
from fanfold.connectors.refusals import refused
from fanfold.runtime.block import BlockResult
from fanfold.runtime.effects import Call, EffectSite, OnOutage
from fanfold.runtime.items import Batch, Item
from fanfold.runtime.lineage import leaves_in
from fanfold.runtime.ports import Sink
from fanfold.runtime.retries import PermanentError
from fanfold.runtime.session import Session

if TYPE_CHECKING:
    import asyncio


class CallingSink(Sink):
    """Makes a call for each item or batch. A failed call refuses its items with an error of kind `output`."""

    needs_loop = True

    def __init__(
        self,
        name: str,
        perform: Callable[[Call, Any], Awaitable[Any]],
        request: Callable[[Batch], Any],
        *,
        whole_batches: bool = False,
        most_open: int = limits.CONCURRENCY,
        answer: Callable[[Item, Any], Item] | None = None,
        on_outage: OnOutage = "wait",
    ) -> None:
        """`request` gets one item unless `whole_batches`. `answer` turns each reply into the block's reply."""
        self._site = EffectSite(name, perform, repeats=True, is_output=True, on_outage=on_outage)
        self._request, self._answer = request, answer
        self._whole_batches, self._most_open = whole_batches, most_open
        self._handlers: list[Callable[[ItemError], object]] = []

    async def open(self, session: Session) -> None:
        import asyncio

        self._slots, self._calls = asyncio.Semaphore(self._most_open), session.open_writes

    def leave_refusals(self, is_handled: Callable[[ItemError], object]) -> None:
        self._handlers.append(is_handled)

    async def write(self, block: BlockResult, batches: list[Batch]) -> asyncio.Future[Batch]:
        groups = list(batches) if self._whole_batches else [[item] for batch in batches for item in batch]
        calls = []
        for group in groups:
            await self._slots.acquire()
            calls.append(self._calls.start(self._call(block, group)))
        return self._calls.start(self._confirm(block, calls))

    async def _call(self, block: BlockResult, group: Batch) -> tuple[Batch, Item | None]:
        """Gives the items that are refused, and the answer. They count at once, though their block ends later."""
        try:
            reply = await block.effect(self._site, group[0].lineage, self._built(group))
        except Exception as cause:
            refusals = [refused(item, self._site.name, cause) for item in group]
            for error in (item.error for item in refusals if item.error is not None):
                if not any(is_handled(error) for is_handled in self._handlers):
                    block.show_failure(error)
            return refusals, None
        finally:
            self._slots.release()
        block.show_successes(leaves_in(group))
        return [], None if self._answer is None else self._answer(group[0], reply)

    def _built(self, group: Batch) -> Any:
        try:
            return self._request(group)
        except ItemError as error:
            raise PermanentError(error.message, kind=error.kind) from None

    async def _confirm(self, block: BlockResult, calls: list[asyncio.Task[tuple[Batch, Item | None]]]) -> Batch:
        import asyncio

        failed: Batch = []
        for outcome in await asyncio.gather(*calls, return_exceptions=True):
            if isinstance(outcome, BaseException):
                raise outcome
            failed += outcome[0]
            if outcome[1] is not None:
                block.add_to_reply(outcome[1])
        return failed

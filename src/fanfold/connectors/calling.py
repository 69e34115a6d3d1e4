"""Defines a sink that delivers items by making a journalled call."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any

from fanfold.base import limits
from fanfold.base.errors import ItemError
from fanfold.connectors.refusals import refused
from fanfold.runtime.block import BlockResult
from fanfold.runtime.effects import Call, EffectSite
from fanfold.runtime.items import Batch, Item
from fanfold.runtime.owned import OwnedTasks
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
    ) -> None:
        """`request` gets one item unless `whole_batches`. `answer` turns each reply into the block's reply."""
        self._site = EffectSite(name, perform, repeats=True, is_output=True)
        self._request, self._answer = request, answer
        self._whole_batches, self._most_open = whole_batches, most_open
        self._calls = OwnedTasks()

    async def open(self, session: Session) -> None:
        import asyncio

        self._slots = asyncio.Semaphore(self._most_open)

    async def write(self, block: BlockResult, batches: list[Batch]) -> asyncio.Future[Batch]:
        groups = list(batches) if self._whole_batches else [[item] for batch in batches for item in batch]
        calls = []
        for group in groups:
            await self._slots.acquire()
            calls.append(self._calls.start(self._call(block, group)))
        return self._calls.start(self._confirm(block, groups, calls))

    async def aclose(self) -> None:
        await self._calls.aclose()

    async def _call(self, block: BlockResult, group: Batch) -> Any:
        try:
            reply = await block.effect(self._site, group[0].lineage, self._built(group))
            return None if self._answer is None else reply  # A result is held until the whole block is confirmed.
        finally:
            self._slots.release()

    def _built(self, group: Batch) -> Any:
        try:
            return self._request(group)
        except ItemError as error:
            raise PermanentError(error.message, kind=error.kind) from None

    async def _confirm(self, block: BlockResult, groups: list[Batch], calls: list[asyncio.Task[Any]]) -> Batch:
        import asyncio

        failed: Batch = []
        for group, outcome in zip(groups, await asyncio.gather(*calls, return_exceptions=True), strict=True):
            if isinstance(outcome, Exception):
                failed += [refused(item, self._site.name, outcome) for item in group]
            elif isinstance(outcome, BaseException):
                raise outcome
            elif self._answer is not None:
                block.add_to_reply(self._answer(group[0], outcome))
        return failed

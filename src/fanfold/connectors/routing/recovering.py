"""Defines the sinks that handle an item that has failed, or that another sink refused."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from fanfold.base.errors import Abort, Interrupted, ItemError
from fanfold.connectors.files import OutputClosed
from fanfold.connectors.refusals import refused
from fanfold.connectors.routing.composite import Composite, Outcome, among, as_they_are, confirmed, items_of
from fanfold.runtime.block import BlockResult
from fanfold.runtime.items import Batch, Item
from fanfold.runtime.lineage import leaves_in
from fanfold.runtime.log import log
from fanfold.runtime.ports import Sink
from fanfold.runtime.retries import Attempts, RetryPolicy, retry
from fanfold.runtime.session import Session

if TYPE_CHECKING:
    import asyncio


class RejectFailed(Composite):
    """Refuses the items that have an error, and writes the others."""

    def __init__(self, sink: Sink) -> None:
        super().__init__(sink)
        self.takes_failed = True

    async def write(self, block: BlockResult, batches: list[Batch]) -> Outcome:
        failed = [item for item in items_of(batches) if item.error is not None]
        if not failed:
            return await self.children[0].write(block, batches)
        good = list(filter(None, ([item for item in batch if item.error is None] for batch in batches)))
        return await self.then([failed, await self.children[0].write(block, good) if good else []], as_they_are)


def shielded(sinks: Sequence[Sink]) -> Sequence[Sink]:
    """Failed items that are let through for the sake of one sink must not reach the others."""
    if not any(sink.takes_failed for sink in sinks):
        return sinks
    return [sink if sink.takes_failed else RejectFailed(sink) for sink in sinks]


class Refusing(Composite):
    """Turns an error that would end the run, such as a file that cannot be written, into a refusal of the items."""

    def __init__(self, name: str, sink: Sink) -> None:
        super().__init__(sink)
        self._name = name

    async def open(self, session: Session) -> None:
        try:
            await super().open(session)
        except Abort as abort:
            log("warning", f"{self._name}: {abort}")

    def begin(self) -> None:
        with suppress(Abort):  # Its first write says so.
            super().begin()

    async def write(self, block: BlockResult, batches: list[Batch]) -> Outcome:
        try:
            return await self.children[0].write(block, batches)
        except (Interrupted, OutputClosed):
            raise
        except Abort as abort:
            return [refused(item, self._name, ItemError(str(abort))) for item in items_of(batches)]


class Fallback(Composite):
    """What the first sink refuses goes to the second, with the cause under a metadata key."""

    def __init__(self, first: Sink, second: Sink, key: str) -> None:
        super().__init__(first, second)
        self._key = key
        first.leave_refusals(lambda _: True)

    async def write(self, block: BlockResult, batches: list[Batch]) -> Outcome:
        async def fall_back(refusals: Batch) -> Outcome:
            causes = {id(item.lineage): {self._key: str(item.error)} for item in refusals}
            rest = [
                [replace(item, metadata=item.metadata | causes[id(item.lineage)]) for item in batch]
                for batch in (among(batches, refusals) if refusals else ())
            ]
            return await self.children[1].write(block, rest) if rest else []

        return await self.then([await self.children[0].write(block, batches)], fall_back)


def falling_back(sinks: Sequence[Sink], key: str, shields: bool) -> Sink:
    """Chains the sinks, so that each gets what the one before it refused.

    With `shields`, failed items that are let in for the sake of a later sink skip the earlier ones.
    """
    first, *others = sinks
    if not others:
        return first
    rest = falling_back(others, key, shields and not first.takes_failed)
    passed_by = shields and rest.takes_failed and not first.takes_failed
    return Fallback(RejectFailed(first) if passed_by else first, rest, key)


class DropRefused(Composite):
    """What the sink refuses is dropped, with a warning, if the text of its error passes the test."""

    def __init__(self, sink: Sink, test: Callable[[str], Any]) -> None:
        super().__init__(sink)
        self._test = test
        sink.leave_refusals(lambda error: test(str(error)))

    async def write(self, block: BlockResult, batches: list[Batch]) -> Outcome:
        async def finish(refusals: Batch) -> Batch:
            dropped = [item for item in refusals if self._test(str(item.error))]
            if dropped:
                log("warning", f"dropped {len(dropped):,} that the output refused: {dropped[0].error}")
            block.discard(leaves_in(dropped))
            return [item for item in refusals if not self._test(str(item.error))]

        return await self.then([await self.children[0].write(block, batches)], finish)


class Retrying(Composite):
    """Writes the refused items again, and takes no new ones until it is done."""

    def __init__(
        self, name: str, sink: Sink, policy: RetryPolicy, aborts: bool = False, has_breaker: bool = False
    ) -> None:
        """With `aborts`, a service that stays down ends the run, which leaves its items pending.

        If the sink has a circuit breaker, that decides once the service has accepted anything.
        """
        super().__init__(sink)
        self._name, self._policy, self._aborts, self.needs_loop = name, policy, aborts, True
        self._has_breaker = has_breaker
        self._retrying: set[asyncio.Future[Batch]] = set()
        sink.leave_refusals(policy.on)

    async def write(self, block: BlockResult, batches: list[Batch]) -> Outcome:
        import asyncio

        while self._retrying:
            await asyncio.wait(self._retrying)

        async def finish(refusals: Batch) -> Outcome:
            if self._has_breaker and (len(refusals) < sum(map(len, batches)) or not block.session.options.breaker):
                self._aborts = False
            if not any(map(self._is_worth_retrying, refusals)):
                return refusals
            self._retrying.add(retrying := self.tasks.start(self._retry(block, batches, refusals)))
            retrying.add_done_callback(self._retrying.discard)
            return retrying

        return await self.then([await self.children[0].write(block, batches)], finish)

    def _is_worth_retrying(self, item: Item) -> bool:
        """An item that failed before it reached the output would only be refused again."""
        return item.error is not None and item.error.kind in ("output", "target") and self._policy.on(item.error)

    async def _retry(self, block: BlockResult, batches: list[Batch], refusals: Batch) -> Batch:
        sink, final = self.children[0], list[Item]()

        def sort_out(items: Batch) -> ItemError | None:
            nonlocal refusals
            final.extend(item for item in items if not self._is_worth_retrying(item))
            refusals = list(filter(self._is_worth_retrying, items))
            return refusals[0].error if refusals else None

        async def attempt() -> None:
            outcome = await sink.write(block, among(batches, refusals))
            await sink.flush()
            if error := sort_out(await confirmed([outcome])):
                raise error

        async def sleep(seconds: float) -> None:
            log("warning", f"{self._name}: {refusals[0].error}; writing {len(refusals):,} again in {seconds:.1f} s")
            await block.session.sleep(seconds)

        with suppress(ItemError):
            await retry(attempt, Attempts(self._policy, block.session.clock), sleep, sort_out(refusals))
        return final + self._given_up(refusals)

    def _given_up(self, items: Batch) -> Batch:
        """Status 500 may be the fault of one item, which must not hold up the rest for ever."""
        outage = next((item.error for item in items if item.error and item.error.status != 500), None)
        if outage is not None and self._aborts:
            raise Abort(f"{self._name} stays unavailable: {outage}")
        return items

"""The way out of a flow. A block's results are written, confirmed and committed, and only then acknowledged."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from itertools import chain
from operator import attrgetter
from typing import TYPE_CHECKING, Any

from msgspec import Struct
from msgspec.structs import replace

from fanfold.base.errors import Abort, ItemError
from fanfold.formats.json import KeyOrder
from fanfold.runtime.block import BlockResult
from fanfold.runtime.items import Batch
from fanfold.runtime.owned import OwnedTasks
from fanfold.runtime.ports import BodySink, Receipt, Sink
from fanfold.runtime.program import Record
from fanfold.runtime.recorder import Progress
from fanfold.runtime.session import Session

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop, Future

_MOST_UNCONFIRMED_ITEMS = 50_000
_error_of = attrgetter("error")
_QUIET_TURNS, _MOST_TURNS = 2, 16
"""Of the event loop. A group commit waits while requests keep joining it, and a request takes two turns to come in."""


class Finished(Struct):
    """A block whose steps have run, and what it means for the input once it is committed."""

    block: BlockResult
    records: int
    progress: Progress | None
    acknowledge: Callable[[Receipt], None] | None = None


class _Unconfirmed(Struct):
    finished: Finished
    weight: int
    confirmation: Future[None] | None


_Share = tuple[int, int, int]
"""How many results a block has, how many other items of it have succeeded, and how many were dropped."""
_NOTHING: _Share = (0, 0, 0)


class GroupMember(Struct):
    """A request that waits for the write, commit and sync that it shares with others."""

    receipt: Future[Receipt | None]
    """None if its record has led to more than results. Its `block` must then be answered by itself."""
    block: BlockResult | None = None
    record: Record | None = None
    """In place of a block, if the steps have yet to run."""
    is_written: bool = False
    bodies: int = 0
    dropped: int = 0
    outcome: Receipt | None = None

    def committed(self) -> Receipt | None:
        receipt = self.receipt
        return receipt.result() if receipt.done() and not (receipt.cancelled() or receipt.exception()) else None

    def take_share(self, block: BlockResult, before: _Share) -> _Share:
        """What the block has gained since then is this member's. Gives what it has now."""
        bodies, others, dropped = now = (
            len(block.delivered),
            block.arrived - block.not_own + block.merged,
            block.dropped,
        )
        self.bodies, self.dropped = bodies - before[0], dropped - before[2]
        self.outcome = Receipt(None, max(self.bodies + others - before[1], 0), 0, [], reply := block.reply)
        if reply is not None:
            block.reply = None
        return now


class Committer:
    on_error: Callable[[BaseException], None] | None = None
    """Told of a confirmation that fails while nobody waits for it."""
    run_steps: Callable[[BlockResult, Iterable[Record]], object]
    """The flow's code for the records that join a group. It must not wait."""
    entry = ""
    """The name of the flow's entry whose requests it answers."""
    progress = Progress()
    """That of the last block committed."""
    _unconfirmed_items = 0
    _begun = False

    def __init__(self, sink: Sink | None, session: Session, *, keep_results: bool = False) -> None:
        self._sink, self._session, self._keep_results = sink, session, keep_results
        self._passes_failed = session.options.pass_failed or (sink is not None and sink.takes_failed)
        takes_bodies = sink is None or (isinstance(sink, BodySink) and not sink.checks_values)
        self.bodies_only = takes_bodies and not keep_results and not self._passes_failed

    @property
    def key_order(self) -> KeyOrder | None:
        return self._sink.key_order if isinstance(self._sink, BodySink) else None

    @property
    def takes_results(self) -> bool:
        return self._sink is not None or self._keep_results

    @cached_property
    def _unconfirmed(self) -> deque[_Unconfirmed]:
        return deque()

    @cached_property
    def _group(self) -> list[GroupMember]:
        return []

    @cached_property
    def _loop(self) -> AbstractEventLoop:
        import asyncio

        return asyncio.get_running_loop()

    @cached_property
    def _confirmations(self) -> OwnedTasks:
        return self._session.local(self, OwnedTasks)

    def begin(self) -> None:
        if not self._begun and self._sink is not None:
            self._begun = True
            self._sink.begin()

    # Blocks that were pushed.

    async def release(self, finished: Finished) -> None:
        """Takes blocks in input order, and commits them in that order."""
        block, confirmation = finished.block, None
        results, refused = await self._write(block, finished.records)
        if isinstance(refused, list):
            await self._confirm(block, results, refused)
        else:
            confirmation = self._confirmations.start(self._confirm_later(block, results, refused))
            confirmation.add_done_callback(self._on_confirmation)
        self._unconfirmed.append(_Unconfirmed(finished, 1 + finished.records + results, confirmation))
        self._unconfirmed_items += self._unconfirmed[-1].weight
        self._commit_confirmed()
        if self._unconfirmed_items > _MOST_UNCONFIRMED_ITEMS:
            await self.drain(_MOST_UNCONFIRMED_ITEMS // 2)

    async def drain(self, leaving: int = 0) -> None:
        if self._sink is not None and self._unconfirmed:
            await self._sink.flush()
        while self._unconfirmed and self._unconfirmed_items > leaving:
            import asyncio

            if (confirmation := self._unconfirmed[0].confirmation) is not None:
                await asyncio.wait([confirmation])
                confirmation.result()
            self._commit_confirmed()

    async def _confirm_later(self, block: BlockResult, results: int, refused: Future[Batch]) -> None:
        await self._confirm(block, results, await refused)

    async def _confirm(self, block: BlockResult, results: int, refused: Batch) -> None:
        """Keys are kept before the commit. If a crash comes between the two, their owners can still have them."""
        block.confirm(results, refused)
        if block.claims:
            await block.resolve_claims(on_record=self._session.recorder.keeps_failures)

    def _on_confirmation(self, _: object) -> None:
        try:
            self._commit_confirmed()
        except (Abort, Exception) as error:
            assert self.on_error is not None
            self.on_error(error)

    def _commit_confirmed(self) -> None:
        while self._unconfirmed:
            if (confirmation := self._unconfirmed[0].confirmation) is not None:
                if not confirmation.done() or confirmation.cancelled():
                    return
                confirmation.result()
            first = self._unconfirmed.popleft()
            self._unconfirmed_items -= first.weight
            self.commit(first.finished)

    def commit(self, finished: Finished) -> None:
        block, tally = finished.block, self._session.tally
        self.progress = finished.progress or self.progress
        if tally is not None:
            tally.open_records -= finished.records
            tally.records += finished.records
        record(block, finished.progress, acknowledged=finished.acknowledge is not None)
        if finished.acknowledge is not None:
            finished.acknowledge(self._receipt(block))

    # Blocks whose caller waits.

    def request_block(self) -> BlockResult:
        return BlockResult(self._session, entry=self.entry, has_caller=True)

    async def answer(self, block: BlockResult) -> Receipt:
        """Commits a block out of turn. Failures that its caller is told of are not kept."""
        is_plain = self.bodies_only and block.has_only_results
        if not is_plain:
            await self.confirm_alone(block)
            await _await_originals(block)
        member = self.join_group(block)
        member.is_written = not is_plain
        receipt = await member.receipt
        assert receipt is not None
        return receipt

    def join_group(self, block: BlockResult | None, record: Record | None = None) -> GroupMember:
        """Records run in a row and in one block, which costs far less than each between two reads of a socket."""
        if not self._group:
            self._loop.call_soon(self._gather_group, 1, _QUIET_TURNS, _MOST_TURNS)
        self._group.append(member := GroupMember(self._loop.create_future(), block, record))
        return member

    async def confirm_alone(self, block: BlockResult) -> None:
        results, refused = await self._write(block, 0)
        if not isinstance(refused, list):
            import asyncio

            refused = await asyncio.shield(refused)
        block.confirm(results, refused)
        if block.claims:
            await block.resolve_claims(on_record=block.error is None and self._session.recorder.keeps_failures)

    def _gather_group(self, size: int, quiet_turns: int, turns: int) -> None:
        quiet_turns = _QUIET_TURNS if len(self._group) > size else quiet_turns - 1
        if quiet_turns and turns:
            self._loop.call_soon(self._gather_group, len(self._group), quiet_turns, turns - 1)
            return
        group = [member for member in self._group if not member.receipt.cancelled()]
        self._group.clear()
        try:
            self._commit_group(group)
        except (Abort, Exception) as error:
            for member in group:
                if not member.receipt.done():
                    member.receipt.set_exception(error)
        else:
            for member in group:
                if not member.receipt.done():
                    member.receipt.set_result(member.outcome)

    def _commit_group(self, group: list[GroupMember]) -> None:
        together = BlockResult(self._session)
        self._write_together(together, [*self._pool_blocks(together, group), *self._run_records(together, group)])
        for member in group:
            if member.is_written and (block := member.block) is not None:
                member.outcome = self._receipt(block)
                if block.error is not None:
                    count_refused(block)
                elif block.failed:
                    record(block, None, acknowledged=True)
                else:
                    self._session.recorder.withdraw(block.hide())
                    together.add_counts(block)
        record(together, None, acknowledged=True)
        self._session.fsyncs.sync()

    def _pool_blocks(self, together: BlockResult, members: Iterable[GroupMember]) -> Iterator[GroupMember]:
        """Moves unwritten results into one block, and gives the members whose they are."""
        for member in members:
            if (block := member.block) is not None and not member.is_written:
                member.take_share(block, _NOTHING)
                together.absorb(block)
                yield member

    def _run_records(self, together: BlockResult, members: Iterable[GroupMember]) -> Iterator[GroupMember]:
        """Does the same for those whose steps have yet to run. One that leaves more than results gets the block."""
        block, before = self.request_block(), _NOTHING
        for member in members:
            if member.record is None:
                continue
            try:
                self.run_steps(block, (member.record,))
                block.finish()
                if block.has_only_results:
                    before = member.take_share(block, before)
                    yield member
                    continue
                member.receipt.set_result(None)
            except (Abort, Exception) as error:
                member.receipt.set_exception(error)
            _move_share(before, block, together)
            member.block, block, before = block, self.request_block(), _NOTHING
        together.absorb(block)

    def _write_together(self, together: BlockResult, pooled: list[GroupMember]) -> None:
        bodies = together.delivered
        together.confirm(together.result_count(bodies_only=True), [])
        refusals = self._sink.write_bodies(bodies) if bodies and isinstance(self._sink, BodySink) else ()
        owners = [member for member in pooled for _ in range(member.bodies)] if refusals else []
        for position, error in refusals:
            block = self._set_apart(owners[position], together)
            block.confirm(-1, [])
            block.refuse_body(error)

    def _set_apart(self, member: GroupMember, together: BlockResult) -> BlockResult:
        """Takes a member's counts out of the pool again, since a body of its own could not be written."""
        block = member.block = member.block or self.request_block()
        if not member.is_written and member.outcome is not None:
            member.is_written, block.arrived, block.dropped = True, member.outcome.succeeded, member.dropped
            together.arrived -= block.arrived
            together.dropped -= block.dropped
        return block

    # Writing.

    async def _write(self, block: BlockResult, records: int) -> tuple[int, Batch | Future[Batch]]:
        """Gives how many items the output was given, and those that it refuses."""
        if block.appends:
            block.write_appends()
        sink = self._sink
        if self.bodies_only:
            results = block.result_count(bodies_only=True)
            errors = _write_bodies(sink, block.delivered, block.replaceable) if isinstance(sink, BodySink) else []
            for _, error in errors:
                block.refuse_body(error)
            block.delivered.clear()
            return results - len(errors), []
        is_sound = all(block.delivered) and not any(map(_error_of, chain.from_iterable(block.delivered)))
        if not (is_sound or self._passes_failed):
            block.delivered[:] = filter(None, (_without_failed(block, batch) for batch in block.delivered))
        results = block.result_count(bodies_only=False)
        if isinstance(sink, BodySink) and sink.checks_values:
            items = list(chain.from_iterable(block.delivered))
            errors = _write_bodies(sink, [item.body for item in items], block.replaceable_among(items))
            return results, [replace(items[at], error=error) for at, error in errors]
        if sink is not None and sink.needs_loop:
            block.show_all(records, results, at_output=True)
        return results, await sink.write(block, block.delivered) if sink is not None and block.delivered else []

    def _receipt(self, block: BlockResult) -> Receipt:
        results = [item for batch in block.delivered for item in batch] if self._keep_results else []
        return Receipt(block.error, max(block.succeeded, 0), block.failed, results, block.reply, block.failures)


def _move_share(share: _Share, block: BlockResult, to: BlockResult) -> None:
    """Takes out of a block what it had before its last record ran."""
    bodies, others, dropped = share
    to.delivered += block.delivered[:bodies]
    del block.delivered[:bodies]
    block.replaceable = {at - bodies: name for at, name in block.replaceable.items() if at >= bodies}
    to.arrived, block.arrived = to.arrived + others, block.arrived - others
    to.dropped, block.dropped = to.dropped + dropped, block.dropped - dropped


def record(block: BlockResult, progress: Progress | None, *, acknowledged: bool) -> None:
    """Makes a block's outcomes the run's."""
    recorder, tally = block.session.recorder, block.session.tally
    recorder.withdraw(block.hide())
    recorder.record(block, progress, acknowledged=acknowledged)
    if tally is not None:
        block.count_in(tally, on_record=True)
        if tally.counts.failed:
            tally.judge()


def count_refused(block: BlockResult) -> None:
    """Its caller is told that it failed, so only its counts are kept."""
    session = block.session
    for undo in block.on_refusal:
        undo()
    session.recorder.withdraw(block.hide())
    session.recorder.count(block)
    if session.tally is not None:
        block.count_in(session.tally, on_record=False)


async def _await_originals(block: BlockResult) -> None:
    """A caller is told that its item is a duplicate only once the original is safe. Otherwise it must send it again."""
    import asyncio

    for claim in block.duplicated if block.error is None else ():
        if claim is not None and claim.kept is None:
            ended = asyncio.Event()
            claim.on_end = [*claim.on_end, ended.set]
            await ended.wait()
        if claim is None or not (claim.kept or block.failed):
            error = ItemError("another request with the same key has not got through; send this again", kind="output")
            block.refuse_body(error)
            return


def _write_bodies(sink: BodySink, bodies: list[Any], names: dict[int, str]) -> list[tuple[int, ItemError]]:
    """Gives the position and error of each that cannot be encoded. `names` are those of the replaceable ones."""
    written, refusals = 0, list[tuple[int, ItemError]]()
    for at, name in [*names.items(), (len(bodies), None)] if bodies else ():
        if at > written:
            refusals += [(written + offset, error) for offset, error in sink.write_bodies(bodies[written:at])]
        if name is not None:
            refusals += [(at, error) for _, error in sink.write_replaceable(bodies[at], name)]
        written = at + 1
    return refusals


def _without_failed(block: BlockResult, batch: Batch) -> Batch:
    good = [item for item in batch if item.error is None]
    if len(good) < len(batch):
        for item in batch:
            if item.error is not None:
                block.dead_letter(item)
    return good

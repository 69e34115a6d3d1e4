"""The object that generated code is given for a block of records: their outcomes, and their way to the outside."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Awaitable, Callable, Sequence
from contextlib import aclosing
from functools import partial
from itertools import compress
from typing import Any, Protocol

from fanfold.base.errors import Interrupted, ItemError
from fanfold.formats.lazy_array import LazyArray
from fanfold.runtime.chunks import chunks_of, multiples_of
from fanfold.runtime.claims import Arrival, Claim, release_claims, resolve_claims
from fanfold.runtime.effects import Call, EffectSite
from fanfold.runtime.items import Batch, Item
from fanfold.runtime.lineage import (
    INDEX,
    PARENT,
    SITE,
    Lineage,
    ancestry,
    child_key,
    children_prefix,
    index_path,
    key_of,
    start_of,
)
from fanfold.runtime.outcomes import Outcomes
from fanfold.runtime.seeds import seeded
from fanfold.runtime.session import Session


class SideOutput(Protocol):
    """A file that steps append to, beside the flow's output."""

    path: str
    checks_values: bool

    def check_body(self, body: Any) -> None: ...

    def write_bodies(self, bodies: list[Any]) -> Sequence[tuple[int, ItemError]]: ...


class ChunkSpecialiser(Protocol):
    """Runs the chunks of a streamed array that it can run more quickly than the general code."""

    def decode_chunk(self, text: bytes) -> Any:
        """Gives a sequence of the elements of a JSON array."""

    def run_chunk(self, block: BlockResult, metadata: dict[str, Any], chunk: Any) -> bool:
        """Runs all the elements of a streamed array's chunk, or else none of them, and says which."""


class OpenSplit:
    """A split that takes its elements in chunks. Its children replace their parent, so each chunk can be committed."""

    gathers = False
    run_specialised: Callable[[Any], bool] | None = None
    """Says whether it has run a chunk, in place of `items`."""

    def __init__(self, elements: Any, items: Callable[..., Any], multiple: int = 1) -> None:
        """`items` is the generated code, with the parent's context. It may be a coroutine function.

        Every chunk but the last must have a multiple of `multiple` elements.
        """
        self.elements, self.items, self.multiple = elements, items, multiple

    async def run(self, start: int, chunk: list[Any]) -> bool:
        """Runs a chunk, given its first index. Says whether the split goes on."""
        if self.run_specialised is not None and self.run_specialised(chunk):
            return True
        if (running := self.items(start, chunk)) is not None:
            await running
        return True


class ChunkSource(ABC):
    """Stands in for a split's elements where its chunks come from elsewhere: the failure record, or Temporal."""

    @abstractmethod
    async def feed(self, split: Any) -> None:
        """Gives the `OpenSplit` its chunks, in order, for as long as it goes on."""


async def run_here(block: BlockResult, split: OpenSplit) -> None:
    async with aclosing(block.chunks(split.elements, resumable=not split.gathers, multiple=split.multiple)) as chunks:
        async for start, chunk in chunks:
            if not await split.run(start, chunk):
                return


ChunkRunner = Callable[["BlockResult", OpenSplit], Awaitable[None]]
"""Decides where the chunks of an array or a stream run: here, or in worker processes."""


class BlockResult(Outcomes, eq=False):
    session: Session
    chunk_runner: ChunkRunner = run_here
    chunk_specialiser: ChunkSpecialiser | None = None
    reply: Batch | None = None
    """What a waiting caller is answered with, if the flow says so itself."""
    on_flush: Callable[[BlockResult, int | None], Awaitable[None]] | None = None
    """Takes what a long record has produced so far, and how many children that covers if it could resume there."""
    skipped_children: int = 0
    """Children of a streamed record that were committed before a resume."""
    has_caller: bool = False
    """It is a request, whose caller waits for the answer."""
    fits_floats: bool = False
    """As `Records.fits_floats`."""
    skips_waits: bool = False
    """Its records have been through their waits before."""
    answered_from_record: bool = False
    """Whether the journal answered the call that ended last."""
    resumptions: dict[str, Any] = {}
    """In a retry: where each item picks up, by its key (`runtime.retry_state`)."""
    entered: set[str] = set()
    """In a retry: the keys of the items and splits that it picks up inside, and so does not run from their starts."""
    original: BlockResult | None = None
    """The block for which this one runs copies."""
    appends: dict[SideOutput, tuple[list[Any], list[Lineage]]] = {}
    replaceable: dict[int, str] = {}
    """A name for each result that a retry may have to replace, by its position in `delivered`."""
    claims: list[Claim] = []
    duplicated: list[Claim | None] = []
    """The open claims for which its items were dropped. None is a claim of another process."""
    on_refusal: list[Callable[[], None]] = []
    """Called if its caller is told of a failure, and so may send its records again."""
    occurrences: dict[str, int] = {}
    _draws: dict[str, int] = {}
    _arrivals: list[Arrival] = []

    def __post_init__(self) -> None:
        recorder = self.session.recorder
        self.seed, self.tally, self.keeps_splits = recorder.seed, self.session.tally, recorder.keeps_failures

    @property
    def has_only_results(self) -> bool:
        return not (self.failures or self.dead_letters or self.appends or self.claims or self.duplicated)

    def side_block(self) -> BlockResult:
        """For work on copies, or an attempt that may be taken back. Its outcomes count only if they are absorbed."""
        side = BlockResult(self.session, entry=self.entry)
        side.original, side.tally, side.seed, side.skips_waits = self, None, self.seed, self.skips_waits
        side.occurrences, side._draws, side.entered = self.occurrences, self._draws, self.entered
        side.has_caller = self.has_caller
        return side

    def show_failure(self, error: ItemError) -> None:
        if self.original is None:
            super().show_failure(error)
        else:
            self.original.show_failure(error)

    def show_arrival(self, item: Lineage, *, acted: bool, replaced: bool) -> None:
        """An item has reached its gather."""
        if not replaced:
            self.show_successes(1)
        if self.claims:
            self._arrivals.append(Arrival(item, acted))

    # The way out of the process.

    def effect(
        self, site: EffectSite, lineage: Lineage, request: Any, occurrences: dict[str, int] | None = None
    ) -> Awaitable[Any]:
        session = self.session
        if session.stopping:
            raise Interrupted
        return session.perform(Call(session, self, site, lineage, occurrences), request)

    def scope_run_afresh(self, item: Lineage) -> str | None:
        """What the keys of the item and its relatives begin with, if they all run again from their starts."""
        above = ""
        for level in reversed([*ancestry(item)]):
            key, split = child_key(above, level[SITE].name, level[INDEX]), child_key(above, level[SITE].name, None)
            if level[SITE].kind == "split" and split not in self.entered:
                return children_prefix(above, level[SITE].name)
            if key not in self.entered and (above or not self.is_streamed):
                return f"{key}/"
            above = key
        return None

    async def wait(self, seconds: float, *, backoff: bool) -> None:
        """A wait that the run has already been through before a resume is not repeated."""
        if not (self.skips_waits or (backoff and self.answered_from_record)):
            await (self.session.back_off if backoff else self.session.sleep)(seconds)

    def draw(self, lineage: Lineage, step: str, function: Callable[..., Any], *arguments: Any) -> Any:
        """Calls a function whose random values are the same whenever this item comes to this point."""
        if not self.session.recorder.seeds_draws:
            return function(*arguments)
        use = f"{key_of(lineage)}/{step}"
        self._draws[use] = count = self._draws.get(use, 0) + 1
        with seeded(f"{self.seed}{self.entry}{use}#{count}"):
            return function(*arguments)

    def append(self, output: SideOutput, body: Any, lineage: Lineage) -> None:
        """Queues a line for a file beside the flow's output. It is written, in input order, with the results."""
        recorder = self.session.recorder
        if not (recorder.retries and recorder.has_delivered(self, output.path, lineage, body)):
            if output.checks_values:
                output.check_body(body)
            bodies, lineages = self.appends.get(output) or self.appends.setdefault(output, ([], []))
            bodies.append(body)
            lineages.append(lineage)

    def write_appends(self) -> None:
        for output, (bodies, lineages) in self.appends.items():
            for _, error in output.write_bodies(bodies):
                self.refuse_body(error)
            if not all(lineages):
                bodies, lineages = list(compress(bodies, lineages)), list(filter(None, lineages))
            self.session.recorder.note_delivered(self, output.path, lineages, bodies)
        self.appends.clear()

    def keep_lineages_of(self, failed: set[int]) -> None:
        """Of a streamed record, only the children that failed can run again, so only their lines need be known."""
        for _, lineages in self.appends.values():
            lineages[:] = [
                each if each and failed and failed.intersection(index_path(each)[1:2]) else () for each in lineages
            ]

    def add_to_reply(self, *items: Item) -> None:
        if self.reply is None:
            self.reply = []
        self.reply += items

    def note_result(self, lineage: Lineage) -> None:
        """The next body is this item's, and a retry may have to replace it."""
        is_last_split = lineage[PARENT] is None and index_path(self.closed_splits[-1].origin)[0] == lineage[INDEX]
        if is_last_split or (self.incomplete and key_of(lineage) in self.incomplete):
            self.name_result(len(self.delivered), lineage)

    def name_result(self, at: int, item: Lineage) -> None:
        self.replaceable[at] = self._result_name(item)

    def _result_name(self, item: Lineage) -> str:
        return f"{self.seed}/{self.entry}/{item[INDEX] if item[PARENT] is None else key_of(item)}"

    def replaceable_among(self, items: Batch) -> dict[int, str]:
        """Gives what `replaceable` would be if the bodies of these items had been delivered in their place."""
        gathered = (self._result_name(start_of(split.origin)) for split in self.closed_splits)
        if not (names := {*self.replaceable.values(), *gathered}):
            return {}
        own = (self._result_name(start_of(item.lineage)) for item in items)
        return {at: name for at, name in enumerate(own) if name in names}

    # Dedupe keys.

    def claim(self, claim: Claim) -> None:
        claim.store.open[claim.key] = claim
        self.claims.append(claim)

    async def resolve_claims(self, *, on_record: bool) -> None:
        claims, self.claims = self.claims, []
        await resolve_claims(self.session, self, claims, self._arrivals, on_record=on_record)

    def withdraw_claims(self) -> None:
        for claim in self.claims:
            claim.store.withdraw(claim)
        self.claims = []

    async def release_claims(self) -> None:
        claims, self.claims = self.claims, []
        await release_claims(self.session, claims)

    # Long records.

    async def chunks(self, elements: Any, *, resumable: bool, multiple: int = 1) -> AsyncGenerator[tuple[int, Any]]:
        """Gives each chunk of the elements with its first index. What one chunk led to leaves before the next."""
        start, skipped = 0, self.skipped_children if resumable else 0
        async with aclosing(chunks_of(elements) if multiple == 1 else multiples_of(elements, multiple)) as chunks:
            async for chunk in chunks:
                if self.session.stopping:
                    raise Interrupted
                end = start + len(chunk)
                if end > skipped:
                    self.show_split(end - max(start, skipped), replaces=not (resumable or start))
                    yield (start, chunk) if start >= skipped else (skipped, chunk[skipped - start :])
                    if self.on_flush is not None:
                        await self.on_flush(self, end if resumable else None)
                start = end

    def run_chunks(self, split: OpenSplit, metadata: dict[str, Any] | None = None) -> Awaitable[None]:
        """`metadata` is what the children inherit, unless they also inherit an error."""
        if self.chunk_specialiser is not None and metadata is not None and isinstance(split.elements, LazyArray):
            split.elements.decode_chunk = self.chunk_specialiser.decode_chunk
            split.run_specialised = partial(self.chunk_specialiser.run_chunk, self, metadata)
        return split.elements.feed(split) if isinstance(split.elements, ChunkSource) else self.chunk_runner(self, split)

    def taken(self) -> BlockResult:
        """What it holds so far, but for the claims of the record itself. It starts afresh."""
        part = BlockResult(self.session, entry=self.entry)
        part.seed, part.is_streamed = self.seed, self.is_streamed
        own = [claim for claim in self.claims if claim.item[0] is None]
        part.absorb(self)
        if own:
            part.claims, self.claims = [claim for claim in part.claims if claim.item[0] is not None], own
        self._draws = {}
        return part

    def absorb(self, other: Outcomes) -> None:
        assert isinstance(other, BlockResult)
        if other.replaceable:
            self.replaceable.update({at + len(self.delivered): name for at, name in other.replaceable.items()})
            other.replaceable.clear()
        super().absorb(other)
        if other.appends or other.claims:
            self.absorb_effects(other)

    def absorb_effects(self, other: BlockResult) -> None:
        """Takes over what a block has still to write and to resolve, whatever becomes of its outcomes."""
        for output, lines in other.appends.items():
            for own, more in zip(self.appends.setdefault(output, ([], [])), lines, strict=True):
                own.extend(more)
        self.claims += other.claims
        self._arrivals += other._arrivals
        other.appends.clear()
        other.claims, other._arrivals = [], []

    def end_side_block(self, side: BlockResult) -> None:
        """Takes all from a side block but its outcomes."""
        self.absorb_effects(side)
        if side.reply:
            self.add_to_reply(*side.reply)
        self.duplicated += side.duplicated
        for step, items in side.made.items():
            self.made[step] += items
        side.made.clear()

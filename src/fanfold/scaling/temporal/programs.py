"""A flow as a worker has it: compiled whole, and apart at each spread into the record's side and the items' side."""

from __future__ import annotations

import os
from collections.abc import Callable
from functools import cache, cached_property, partial
from importlib.metadata import version
from typing import Any

from msgspec.structs import replace

from fanfold.base.errors import Abort
from fanfold.base.spans import SourceText
from fanfold.compiler.program import CompiledEntry, Compiler
from fanfold.compiler.scopes import Emitter
from fanfold.compiler.splits import emit_item_function
from fanfold.jobs.manifest import Environment
from fanfold.jobs.retry_program import RetryProgram
from fanfold.journal import codec
from fanfold.plan.build import NULL, attempt, attribute, batch_function, call, element, is_, is_temporary, temporary
from fanfold.plan.flow import Entry
from fanfold.plan.nodes import (
    BLOCK,
    ERROR,
    LINEAGE,
    Const,
    Drop,
    Expand,
    Expr,
    If,
    ListOf,
    Set,
    Slot,
    Split,
    Step,
)
from fanfold.plan.walk import rebuild
from fanfold.runtime.block import BlockResult, OpenSplit
from fanfold.runtime.gather import DROPPED
from fanfold.runtime.program import Program
from fanfold.scaling.temporal import rendezvous
from fanfold.scaling.temporal.distribution import DistributedSplit, entry_of, find_spreads
from fanfold.scaling.temporal.pieces import CONTEXTS, MANIFEST, Piece, StoredJob
from fanfold.scaling.temporal.sessions import ChunkSession
from fanfold.scaling.temporal.shares import most_lanes, share_of
from fanfold.scaling.temporal.store import Store


class PieceBlock(BlockResult, kw_only=True, eq=False):
    """Gives a streaming `Expand` one piece as its only chunk."""

    context: list[Any]
    piece: Piece


async def run_piece(block: BlockResult, split: OpenSplit) -> None:
    await split.run(split.elements.start, split.elements.contents)


class Programs:
    def __init__(self, store: Store, secrets_file: str | None) -> None:
        self.store = store
        self.manifest: StoredJob = store.get(MANIFEST)
        manifest, request = self.manifest, self.manifest.request
        if manifest.release != version("fanfold"):
            raise Abort(f"the client has fanfold {manifest.release}, and a worker has {version('fanfold')}")
        if secrets_file or not os.path.exists(request.secrets_file or ""):
            request = replace(request, secrets_file=secrets_file)
        plan = request.plan(SourceText(request.flow, manifest.text), Environment(manifest.variables))
        self._plan = plan
        self._entry, self._compiler = entry_of(plan, manifest.entry), Compiler(plan)
        self.bodies = plan.bodies
        self.spreads = find_spreads(self._entry.steps, self._compiler.suspension)
        self.waits = self._compiler.suspension.waits(self._entry.steps)
        self.whole = cache(self._compile_whole)
        self.children = cache(self._compile_children)
        self.item_maker = cache(self._compile_item_maker)

    def session(self, lanes: int) -> ChunkSession:
        return ChunkSession(self.manifest, self.store, self.bodies, lanes, waits=self.waits)

    def lanes(self, pieces: int, *, waits: bool, width: int | None) -> int:
        bounds = [most_lanes(self.manifest.request.options), width] if waits else []
        return min(filter(None, [self.manifest.lanes, pieces, *bounds]))

    def _compile_whole(self, lanes: int) -> Program:
        if self.manifest.retries:
            contexts = self.store.get(CONTEXTS)
            return RetryProgram(
                self._compiler, self._plan, self._entry, lambda context: codec.decode(contexts[context])
            )
        concurrency = share_of(self.manifest.concurrency, lanes)
        return CompiledEntry(self._compiler, replace(self._entry, concurrency=concurrency))

    @cached_property
    def for_record(self) -> CompiledEntry:
        """The flow with a call of `rendezvous` at each distributed split."""
        numbers = {spread.node: number for number, spread in enumerate(self.spreads)}

        def rewrite(node: Any) -> Any:
            if not isinstance(node, Split | Expand) or node not in numbers:
                return rebuild(node, rewrite)
            number = numbers[node]
            return (_split_at_rendezvous if isinstance(node, Split) else _expand_at_rendezvous)(
                self.spreads[number], number
            )

        steps = (Set(None, call(rendezvous.begin, Slot(BLOCK))), *map(rewrite, self._entry.steps))
        return CompiledEntry(self._compiler, Entry(self._entry.name, steps))

    def _compile_children(self, lanes: int) -> CompiledEntry:
        """An entry that runs a `PieceBlock`. The children of an `Expand` come out as items if a tail awaits them."""
        (spread,) = self.spreads
        context = attribute(Slot(BLOCK), "context")
        restore = (Set(slot, element(context, at)) for at, slot in enumerate(spread.slots))
        expand = Expand(spread.node.name, attribute(Slot(BLOCK), "piece"), None, (), spread.node.span, streams=1)
        steps = (*restore, expand, *(_narrowed(step, lanes) for step in spread.steps))
        return CompiledEntry(self._compiler, Entry(self._entry.name, steps))

    @cached_property
    def tail(self) -> Any:
        return self._compiler.evaluate(batch_function(self.spreads[0].tail))

    def _compile_item_maker(self, number: int) -> Callable[..., Any]:
        """`maker(block, *context)` gives the function that runs one item of a `Split`, from its lineage."""
        spread = self.spreads[number]
        (split,) = self._compiler.optimise(Entry("", (spread.node,))).steps
        maker: Callable[..., Any] = self._compiler.build(partial(_emit_item_maker, split, spread.slots))[0]
        return maker


def _narrowed(step: Step, lanes: int) -> Step:
    concurrency = getattr(step, "concurrency", None)
    return step if concurrency is None else replace(step, concurrency=share_of(concurrency, lanes))


def _emit_item_maker(split: Split, slots: tuple[str, ...], out: Emitter) -> str:
    name, names = out.fresh("make"), (BLOCK, *slots)
    with (
        out.function(name, names, suspends=False) as variables,
        out.child_scope((), {}, dict(zip(names, variables, strict=True))),
        out.at(split.span),
    ):
        suspends = out.suspension.suspends([*split.steps, split.result])
        out.line(f"return {emit_item_function(split, out, suspends=suspends)}")
    return name


def _rendezvous_call(
    function: Callable[..., Any], spread: DistributedSplit, number: int, elements: Expr, *more: Expr
) -> Expr:
    context = ListOf(tuple(attempt(Slot(slot), NULL) if is_temporary(slot) else Slot(slot) for slot in spread.slots))
    return call(function, elements, Slot(BLOCK), Slot(LINEAGE), Const(number), context, *more, span=spread.node.span)


def _expand_at_rendezvous(spread: DistributedSplit, number: int) -> Step:
    assert isinstance(spread.node, Expand)
    return replace(
        spread.node, children=_rendezvous_call(rendezvous.at_expand, spread, number, spread.node.children, Slot(ERROR))
    )


def _split_at_rendezvous(spread: DistributedSplit, number: int) -> Step:
    """Once its items have run elsewhere, the split takes their outcomes in turn, under its own policy."""
    split, met, result = spread.node, Slot(temporary("met")), Slot(temporary("result"))
    assert isinstance(split, Split)
    named = [(at, slot) for at, slot in enumerate(spread.slots) if not is_temporary(slot)]
    restore = (Set(slot, call(rendezvous.Closing.restored, met, Const(at), Slot(slot))) for at, slot in named)
    take = Set(result.name, call(rendezvous.Closing.next_outcome, met)), If(is_(result, Const(DROPPED)), (Drop(),))
    in_place = replace(split, elements=attribute(met, "elements"))
    close = replace(in_place, steps=take, result=result, policy=replace(split.policy, concurrency=1), streams=True)
    choose = If(attribute(met, "has_run"), (*restore, close), (in_place,))
    return If(
        Const(True), (Set(met.name, _rendezvous_call(rendezvous.at_split, spread, number, split.elements)), choose)
    )

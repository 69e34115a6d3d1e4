"""A flow as a worker has it: compiled whole, and apart at each spread into the record's side and the items' side."""

from __future__ import annotations

import os
from collections.abc import Callable
from functools import cache, cached_property
from importlib.metadata import version
from typing import Any

from msgspec.structs import replace

from fanfold.base.env_files import reread_env_files
from fanfold.base.errors import Abort
from fanfold.base.sources import Reads
from fanfold.base.spans import SourceText
from fanfold.compiler.program import CompiledEntry, Compiler
from fanfold.jobs.manifest import Environment
from fanfold.jobs.retry_program import RetryProgram
from fanfold.journal import encryption
from fanfold.plan.build import NULL, attempt, attribute, batch_function, call, element, is_temporary, temporary
from fanfold.plan.flow import Entry
from fanfold.plan.nodes import (
    BLOCK,
    ERROR,
    LINEAGE,
    Const,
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
from fanfold.runtime.block import BlockResult, ChunkSource
from fanfold.runtime.program import Program
from fanfold.scaling.temporal import rendezvous
from fanfold.scaling.temporal.distribution import DistributedSplit, entry_of, find_spreads
from fanfold.scaling.temporal.pieces import CONTEXTS, MANIFEST, StoredJob
from fanfold.scaling.temporal.sessions import ChunkSession
from fanfold.scaling.temporal.shares import most_lanes, share_of
from fanfold.scaling.temporal.store import Store


class PieceBlock(BlockResult, kw_only=True, eq=False):
    """Holds what a split that runs apart from its record is opened with."""

    context: list[Any]
    source: ChunkSource


class Programs:
    def __init__(self, store: Store, secrets_file: str | None) -> None:
        self.store = store
        self.manifest: StoredJob = store.get(MANIFEST)
        manifest, request = self.manifest, self.manifest.request
        if manifest.release != version("fanfold"):
            raise Abort(f"the client has fanfold {manifest.release}, and a worker has {version('fanfold')}")
        if secrets_file or not os.path.exists(request.secrets_file or ""):
            request = replace(request, secrets_file=secrets_file)
        self._environment = Environment(reread_env_files(request.env_files) | manifest.variables)
        plan = request.plan(SourceText(request.flow, manifest.text), self._environment)
        self._plan = plan
        self._entry, self._compiler = entry_of(plan, manifest.entry), Compiler(plan)
        self.bodies = plan.bodies
        self.spreads = find_spreads(self._entry.steps, self._compiler.suspension)
        self.waits = self._compiler.suspension.waits(self._entry.steps)
        self.whole = cache(self._compile_whole)
        self.items = cache(self._compile_items)

    def session(self, lanes: int) -> ChunkSession:
        session = ChunkSession(self.manifest, self.store, self.bodies, lanes, waits=self.waits)
        session.resource(Reads, lambda: self._environment.reads)
        return session

    def lanes(self, pieces: int, *, waits: bool, width: int | None) -> int:
        bounds = [most_lanes(self.manifest.request.options), width] if waits else []
        return min(filter(None, [self.manifest.lanes, pieces, *bounds]))

    def _compile_whole(self, lanes: int) -> Program:
        if self.manifest.retries:
            contexts = self.store.get(CONTEXTS)
            return RetryProgram(
                self._compiler, self._plan, self._entry, lambda context: encryption.load(contexts[context])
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

    def _compile_items(self, number: int, lanes: int) -> CompiledEntry:
        """An entry that opens one split on a `PieceBlock`."""
        spread, context = self.spreads[number], attribute(Slot(BLOCK), "context")
        restore = (Set(slot, element(context, at)) for at, slot in enumerate(spread.slots))
        node, chunks = spread.node, attribute(Slot(BLOCK), "source")
        if isinstance(node, Split):  # Its record judges failures in index order.
            node = replace(
                node, elements=chunks, policy=replace(_narrowed(node.policy, lanes), stop=False), streams=True
            )
        else:
            node = Expand(node.name, chunks, None, (), node.span, streams=1)
        steps = (*restore, node, *(_narrowed(step, lanes) for step in spread.steps))
        return CompiledEntry(self._compiler, Entry(self._entry.name, steps))

    @cached_property
    def tail(self) -> Any:
        return self._compiler.evaluate(batch_function(self.spreads[0].tail))


def _narrowed(limited: Any, lanes: int) -> Any:
    """A step or a policy, with one lane's share of its concurrency."""
    concurrency = getattr(limited, "concurrency", None)
    return limited if concurrency is None else replace(limited, concurrency=share_of(concurrency, lanes))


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
    split, elements = spread.node, Slot(temporary("elements"))
    assert isinstance(split, Split)
    opening = Set(elements.name, _rendezvous_call(rendezvous.at_split, spread, number, split.elements))
    named = [(at, slot) for at, slot in enumerate(spread.slots) if not is_temporary(slot)]
    restore = (Set(slot, call(rendezvous.restored, elements, Const(at), Slot(slot))) for at, slot in named)
    return If(Const(True), (opening, *restore, replace(split, elements=elements, streams=True)))

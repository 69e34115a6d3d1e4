"""Works out the shape of a workflow from its edges: the order of its actions, and the regions that they are in."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from heapq import heappop, heappush

from msgspec import Struct

from fanfold.base.diagnostics import Diagnostics, flow_error, unknown
from fanfold.base.located_yaml import span_of
from fanfold.base.spans import Span
from fanfold.dialects.tracecat.documents import ActionStatement

SCATTER, GATHER = "core.transform.scatter", "core.transform.gather"
LOOP_START, LOOP_END = "core.loop.start", "core.loop.end"
EXECUTE = "core.workflow.execute"
RUN_PYTHON = "core.script.run_python"
_OPENER_OF = {GATHER: SCATTER, LOOP_END: LOOP_START}


class Edge(Struct, frozen=True):
    source: str
    on_error: bool = False


class Region(Struct, eq=False):
    """The whole workflow, what a scatter runs for each element, or the body of a loop."""

    opener: ActionStatement | None = None
    outer: Region | None = None
    closer: ActionStatement | None = None
    members: list[ActionStatement] = []
    """Each after those that it depends on. An inner region is here as its opener."""

    @property
    def is_stream(self) -> bool:
        return self.opener is not None and self.opener.action == SCATTER

    def outwards(self) -> Iterator[Region]:
        region: Region | None = self
        while region is not None:
            yield region
            region = region.outer


class Graph:
    """Raises FlowError if the edges make no sense."""

    def __init__(self, actions: Sequence[ActionStatement]) -> None:
        self.actions: dict[str, ActionStatement] = {}
        self.edges: dict[str, dict[Edge, Span]] = {}
        """Incoming, with where each is written."""
        self.root = Region()
        self.regions: dict[str, Region] = {}
        """Where each action's record lives: an opener's inside its region, and a closer's outside."""
        self.closed_by: dict[str, Region] = {}
        self._read(actions)
        self.followed = {edge for edges in self.edges.values() for edge in edges}
        self.order = self._sorted()
        with Diagnostics() as diagnostics:
            for action in self.order:
                with diagnostics.collect():
                    self._place(action)
        with Diagnostics() as diagnostics:
            for action in actions:
                if action.action == LOOP_START:
                    with diagnostics.collect():
                        self._check_loop(action)

    def is_handled(self, ref: str) -> bool:
        return Edge(ref, on_error=True) in self.followed

    def inside(self, region: Region) -> list[ActionStatement]:
        """Gives the action that opens a region, and those inside it at any depth."""
        return [action for action in self.order if region in self.regions[action.ref].outwards()]

    def _read(self, actions: Sequence[ActionStatement]) -> None:
        with Diagnostics() as diagnostics:
            for action in actions:
                if self.actions.setdefault(action.ref, action) is not action:
                    diagnostics.add(flow_error(f"two actions are called `{action.ref}`", action.span("ref")))
            for action in actions:
                edges = self.edges[action.ref] = {}
                for written in action.depends_on:
                    span = span_of(written, action.span())
                    with diagnostics.collect():
                        edges[self._edge(written, span)] = span

    def _edge(self, written: str, span: Span) -> Edge:
        source, dot, suffix = written.partition(".")
        if source not in self.actions:
            raise unknown("action ref", source, self.actions, span)
        if dot and suffix not in ("success", "error"):
            raise flow_error(f"unknown kind of edge `.{suffix}`", span, f"write `{source}`, or `{source}.error`")
        if suffix == "error" and self.actions[source].action in (SCATTER, GATHER):
            hint = "handle errors inside the region, or read the gather's `.error` in a `run_if`"
            raise flow_error("a scatter or a gather has no `.error` edge", span, hint)
        return Edge(source, suffix == "error")

    def _sorted(self) -> list[ActionStatement]:
        """As written, wherever the edges allow."""
        actions = list(self.actions.values())
        waiting = {ref: len(edges) for ref, edges in self.edges.items()}
        followers: dict[str, list[int]] = {ref: [] for ref in self.actions}
        for position, action in enumerate(actions):
            for edge in self.edges[action.ref]:
                followers[edge.source].append(position)
        ready, order = [position for position, action in enumerate(actions) if not waiting[action.ref]], []
        while ready:
            order.append(actions[heappop(ready)])
            for position in followers[order[-1].ref]:
                waiting[actions[position].ref] -= 1
                if not waiting[actions[position].ref]:
                    heappush(ready, position)
        if len(order) < len(actions):
            self._refuse_cycle([ref for ref, count in waiting.items() if count])
        return order

    def _refuse_cycle(self, stuck: list[str]) -> None:
        trail = [stuck[0]]
        while trail[-1] not in trail[:-1]:
            trail.append(next(edge.source for edge in self.edges[trail[-1]] if edge.source in stuck))
        cycle = " -> ".join(trail[trail.index(trail[-1]) :])
        span, hint = self.actions[trail[-1]].span("depends_on"), f"to repeat actions, use `{LOOP_START}`"
        raise flow_error(f"these actions depend on each other: {cycle}", span, hint)

    def _place(self, action: ActionStatement) -> None:
        sources = [edge.source for edge in self.edges[action.ref]]
        if not all(source in self.regions for source in sources):
            return  # The error of an earlier action is reported already.
        region = self.regions[sources[0]] if sources else self.root
        if stranger := next((source for source in sources if self.regions[source] is not region), None):
            message = f"`{action.ref}` depends on `{sources[0]}` and `{stranger}`, which are in different regions"
            hint = "make the scatter or the loop's start depend on the outer action; its result is visible inside"
            raise flow_error(message, action.span("depends_on"), hint)
        if action.action in _OPENER_OF:
            self.regions[action.ref] = self._close(region, action)
        else:
            region.members.append(action)
            self.regions[action.ref] = Region(action, region) if action.action in (SCATTER, LOOP_START) else region

    def _close(self, region: Region, closer: ActionStatement) -> Region:
        wanted, span = _OPENER_OF[closer.action], closer.span("action")
        if region.opener is None or region.outer is None:
            raise flow_error(
                f"`{closer.ref}` has no `{wanted}` to close", span, "add a path from one with `depends_on`"
            )
        if region.opener.action != wanted:
            raise flow_error(f"`{closer.ref}` cannot close `{region.opener.ref}`, which is not a `{wanted}`", span)
        if region.closer is not None:
            raise flow_error(f"`{region.opener.ref}` is already closed by `{region.closer.ref}`", span)
        region.closer, self.closed_by[closer.ref] = closer, region
        return region.outer

    def _check_loop(self, start: ActionStatement) -> None:
        loop = self.regions[start.ref]
        if loop.closer is None:
            raise flow_error(f"the loop `{start.ref}` has no `{LOOP_END}`", start.span("action"))
        leading = {loop.closer.ref}
        for action in reversed(self.order):
            if action.ref in leading:
                leading.update(edge.source for edge in self.edges[action.ref] if not edge.on_error)
        for action in self.inside(loop):
            if action.ref not in leading:
                message = f"`{action.ref}` is in the loop `{start.ref}`, but no path of success edges leads to its end"
                raise flow_error(message, action.span("ref"), f"add it to the `depends_on` of `{loop.closer.ref}`")

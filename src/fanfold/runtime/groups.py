"""Open groups: results of separate items, collected by key until a group is complete.

A member is held in the journal from when it joins until its group's steps have ended, so a crash loses none, although
its source was acknowledged long before. A complete group is a record of its own, at a position that no input has. If
its steps fail, it is dead-lettered as it was formed.
"""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Any

from msgspec import Struct

from fanfold.base.errors import Abort, ItemError
from fanfold.base.traits import awaits, in_process
from fanfold.runtime.block import BlockResult
from fanfold.runtime.catching import locate
from fanfold.runtime.clock import Timer, lift_time_limit
from fanfold.runtime.committer import record
from fanfold.runtime.effects import Call
from fanfold.runtime.lineage import RECORD, Lineage
from fanfold.runtime.log import log
from fanfold.runtime.ports import Combined, Feed, Source
from fanfold.runtime.session import Session
from fanfold.runtime.state import MEMBERS, Entries, HeldItems

Group = dict[str, Any]
"""Plain data: its `number`, its `key`, the first member's `metadata`, and the `results` in arrival order."""
Complete = Callable[[BlockResult, Lineage, Group], Awaitable[Any]]
OPENED = "opened"


class Grouping(Struct, frozen=True):
    name: str
    """The step, and the entry under which a group that fails is on record."""
    size: int | None = None
    idle: float | None = None
    """Seconds without a new member after which a group is complete."""


class Member(Struct, frozen=True):
    """The request of the `join_group` effect."""

    grouping: str
    key: str | None
    result: Any
    metadata: dict[str, Any]
    last: bool

    @property
    def identity(self) -> object:
        """A retried item joins again only with another result."""
        return self.key, self.result


class _Forming(Struct):
    number: int
    key: str | None
    members: dict[int, tuple[Any, dict[str, Any]]] = {}
    """The result and the metadata of each, by its turn in the group."""

    def group(self) -> Group:
        results = [result for result, _ in self.members.values()]
        metadata = next(iter(self.members.values()))[1]
        return {"number": self.number, "key": self.key, "metadata": metadata, "results": results}


def state_names(step: str) -> tuple[str, str]:
    """Under which the journal has a step's members, and its numbering."""
    return MEMBERS + step, f"groups of {step}"


class Groups:
    """One step's groups in one run."""

    def __init__(self, session: Session, rule: Grouping, complete: Complete) -> None:
        self._session, self._rule, self._complete, recorder = session, rule, complete, session.recorder
        held, numbering = state_names(rule.name)
        self._held = recorder.attach(held, HeldItems())
        self._numbering = recorder.attach(numbering, Entries())
        """How many groups were opened, and which have failed."""
        self._open: dict[str | None, _Forming] = {}
        self._taken: dict[int, _Forming] = {}
        """Complete groups whose steps have not ended. Those of a cancelled item stay until the run finishes."""
        self._timers: dict[str | None, Timer] = {}
        self._running: set[asyncio.Task[Any]] = set()
        self._restore()
        if not recorder.replayable:
            recorder.follow(rule.name, lambda: (-max(self._taken, default=0), 0))
        self._will_finish = False
        self._finish_later()

    def join(self, block: BlockResult, member: Member) -> list[Group]:
        """Gives the group if this completes it. The caller then runs it."""
        forming = self._open.get(member.key) or self._start(member.key)
        turn = next(reversed(forming.members), 0) + 1
        forming.members[turn] = member.result, member.metadata
        if not self._session.finite:
            block.on_refusal.append(partial(self._withdraw, forming, turn))
        if member.last or len(forming.members) == self._rule.size:
            return [self._close(member.key)]
        self._hold(forming, turn)
        self._watch(member.key)
        return []

    @awaits
    async def run(self, block: BlockResult, group: Group) -> None:
        """Runs the steps of a group that the block's item has completed, unless an earlier run is done with it."""
        recorder, number = self._session.recorder, group["number"]
        if number not in self._taken and (recorder.retries or number in self._numbering.entries):
            return
        own, error = await self._run_steps(group)
        if recorder.keeps_failures and (own.failed or error or not self._session.finite):
            self._commit(own, group, error)
            return
        self._forget(number)
        block.absorb(own)
        if error is not None:
            raise error

    def run_interrupted(self) -> None:
        """Starts the steps of groups that were complete before a resume."""
        for forming in list(self._taken.values()):
            self._start_apart(forming.group())

    async def aclose(self) -> None:
        for timer in self._timers.values():
            timer.cancel()
        for running in self._running:
            running.cancel()
        await self._join_running()

    def _start(self, key: str | None) -> _Forming:
        self._finish_later()
        number = self._numbering.entries.get(OPENED, 0) + 1
        self._numbering.set(OPENED, number)
        forming = self._open[key] = _Forming(number, key)
        return forming

    def _hold(self, forming: _Forming, turn: int, *, last: bool = False) -> None:
        result, metadata = forming.members[turn]
        is_first = turn == next(iter(forming.members))
        member = [forming.number, turn, forming.key, result, metadata if is_first else None, last]
        self._held.set(f"{forming.number}.{turn}", member)

    def _withdraw(self, forming: _Forming, turn: int) -> None:
        """The member's caller is told of a failure, and will send it again."""
        if self._open.get(forming.key) is not forming:
            return
        del forming.members[turn]
        self._held.set(f"{forming.number}.{turn}", None)
        if forming.members:
            self._hold(forming, next(iter(forming.members)))
        else:
            self._forget(self._take(forming.key).number)

    def _close(self, key: str | None) -> Group:
        forming = self._take(key)
        self._hold(forming, next(reversed(forming.members)), last=True)
        return forming.group()

    def _take(self, key: str | None) -> _Forming:
        if timer := self._timers.pop(key, None):
            timer.cancel()
        forming = self._open.pop(key)
        self._taken[forming.number] = forming
        return forming

    def _forget(self, number: int) -> None:
        for turn in forming.members if (forming := self._taken.pop(number, None)) else ():
            self._held.set(f"{number}.{turn}", None)

    def _watch(self, key: str | None) -> None:
        if self._rule.idle is not None and self._session.recorder.completes_run:
            if key in self._timers:
                self._timers[key].cancel()
            self._timers[key] = self._session.clock.call_later(self._rule.idle, partial(self._expire, key))

    def _restore(self) -> None:
        for number, turn, key, result, metadata, last in sorted(self._held.entries.values(), key=lambda held: held[:2]):
            if key in self._open and self._open[key].number != number:
                self._take(key)
            self._open.setdefault(key, _Forming(number, key)).members[turn] = result, metadata or {}
            if last:
                self._take(key)
        for key in self._open:
            self._watch(key)

    def _expire(self, key: str | None) -> None:
        self._start_apart(self._close(key))

    def _start_apart(self, group: Group) -> None:
        running = asyncio.create_task(self._run_logged(group))
        self._running.add(running)
        running.add_done_callback(self._running.discard)

    async def _run_logged(self, group: Group) -> None:
        lift_time_limit()
        try:
            error = await self._run_apart(group)
        except Abort:
            return  # The group stays taken, so the end of the run tries it again and reports what went wrong.
        if error is not None:
            log("error", f"{self._rule.name} failed on a group of {len(group['results'])}: {error}")

    async def _run_apart(self, group: Group) -> ItemError | None:
        own, error = await self._run_steps(group)
        self._commit(own, group, error)
        return error

    async def _run_steps(self, group: Group) -> tuple[BlockResult, ItemError | None]:
        if self._session.recorder.replayable:
            self._session.recorder.commit()  # Or a resume could form another group, whose calls have the same keys.
        own = BlockResult(self._session, entry=self._rule.name)
        lineage: Lineage = (None, -group["number"], group, RECORD, {})
        try:
            await self._complete(own, lineage, group)
        except Exception as exception:
            return own, locate(exception, lineage)
        return own, None

    def _commit(self, own: BlockResult, group: Group, error: ItemError | None) -> None:
        if error is not None:
            own.fail(error)
        own.finish()
        own.write_appends()
        if own.failed and self._session.recorder.replayable:
            self._numbering.set(group["number"], True)
        self._forget(group["number"])
        record(own, None, acknowledged=False)

    async def _join_running(self) -> None:
        while self._running:
            await asyncio.wait(self._running)

    def _finish_later(self) -> None:
        if not self._will_finish:
            self._will_finish = True
            self._session.on_finish(self._finish)

    async def _finish(self) -> None:
        """One group's steps may add to another step's groups, whichever of the two finishes first."""
        first_error = None
        while self._session.recorder.completes_run and (self._running or self._open or self._taken):
            await self._join_running()
            for key in list(self._open):
                self._close(key)
            for forming in list(self._taken.values()):
                error = await self._run_apart(forming.group())
                first_error = first_error or error
        self._will_finish = False
        if first_error is not None and not self._session.recorder.keeps_failures:
            raise first_error


class _LiveGroups(dict[str, Groups]):
    async def aclose(self) -> None:
        for groups in list(self.values()):
            await groups.aclose()


def groups_of(session: Session, rule: Grouping, complete: Complete) -> Groups:
    live = session.local(_LiveGroups, _LiveGroups)
    if rule.name not in live:
        live[rule.name] = Groups(session, rule, complete)
    return live[rule.name]


@in_process
async def join_group(call: Call, member: Member) -> list[Group]:
    """The function of an `Effect`, so that an item that runs again does not join twice."""
    assert isinstance(call.block, BlockResult)
    return call.session.local(_LiveGroups, _LiveGroups)[member.grouping].join(call.block, member)


class WithGroups(Combined):
    """A source that first brings back the groups of an interrupted run, which no new item may ever ask for."""

    def __init__(self, source: Source, steps: Sequence[tuple[Grouping, Complete]]) -> None:
        super().__init__(source)
        self._steps, self.needs_loop = steps, True

    async def run(self, feed: Feed, cursor: Any) -> None:
        live = feed.session.local(_LiveGroups, _LiveGroups)
        for rule, complete in self._steps:
            if rule.name not in live:
                groups = groups_of(feed.session, rule, complete)
                if not self.resumable:  # Otherwise the items that completed them come again.
                    groups.run_interrupted()
        await self.sources[0].run(feed, cursor)

"""Collects the results of separate items by key, and runs steps on each group that is complete.

A complete group is a record of its own, at a position that no input has. If its steps fail, it is dead-lettered as it
was formed.
"""

from __future__ import annotations

import asyncio
import os
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Any

from msgspec import Struct
from msgspec.structs import astuple

from fanfold.base.errors import Abort, ItemError
from fanfold.base.traits import awaits, in_process
from fanfold.runtime.block import BlockResult
from fanfold.runtime.catching import locate
from fanfold.runtime.clock import Timer, lift_time_limit
from fanfold.runtime.committer import record
from fanfold.runtime.effects import Call
from fanfold.runtime.lineage import RECORD, Lineage
from fanfold.runtime.log import log
from fanfold.runtime.open_groups import Forming, Joined, OpenGroups
from fanfold.runtime.ports import Combined, Feed, Source
from fanfold.runtime.rejoining import Repeats, digest_of
from fanfold.runtime.session import Session
from fanfold.runtime.state import HeldItems

Group = dict[str, Any]
"""Plain data: its `number`, its `key`, the first member's `metadata`, and the `results` in arrival order."""
Complete = Callable[[BlockResult, Lineage, Group], Awaitable[Any]]


class Grouping(Struct, frozen=True):
    name: str
    """The step, and the entry under which a group that fails is on record."""
    size: int | None = None
    idle: float | None = None
    """Seconds without a new member after which a group is complete."""
    rejoins: bool = False
    """The members tell their group's size, or have keys. A service that stops then leaves its groups open."""


class Member(Struct, frozen=True):
    """The request of the `join_group` effect."""

    grouping: str
    key: str | None
    result: Any
    metadata: dict[str, Any]
    last: bool
    size: int | None = None
    member_key: str | None = None

    @property
    def identity(self) -> object:
        """A retried item joins again only with another result."""
        return self.key, self.result


class _Arrivals(HeldItems):
    """The members that a retry has left for the run's server or consumer, which has the open groups."""

    is_adopted = True

    def __init__(self, on_arrival: Callable[[], None]) -> None:
        super().__init__()
        self._on_arrival = on_arrival

    def adopt(self, changes: dict[Any, Any]) -> None:
        self.entries.update(changes)
        self._on_arrival()


def _group(forming: Forming) -> Group:
    results = [member.result for member in forming.members.values()]
    metadata = next(iter(forming.members.values())).metadata
    return {"number": forming.number, "key": forming.key, "metadata": metadata, "results": results}


class Groups:
    """One step's groups in one run. Those of a cancelled item stay taken until the run finishes."""

    def __init__(self, session: Session, rule: Grouping, complete: Complete) -> None:
        self._session, self._rule, self._complete, recorder = session, rule, complete, session.recorder
        self._groups, self._repeats = OpenGroups(recorder, rule.name), Repeats(session, rule.name)
        self._open, self._taken = self._groups.open, self._groups.taken
        self._failed = self._groups.numbering
        """It has the numbers of the groups that have failed."""
        self._arrivals = recorder.attach(f"arrivals at {rule.name}", _Arrivals(self.join_arrivals))
        self._timers: dict[str | None, Timer] = {}
        self._running: set[asyncio.Task[Any]] = set()
        for key in self._open:
            self._watch(key)
        if not recorder.replayable:
            recorder.follow(rule.name, lambda: (-max(self._taken, default=0), 0))
        self._will_finish = False
        self._finish_later()

    def join(self, block: BlockResult, member: Member) -> list[Group]:
        """Gives the group if this completes it. The caller then runs it."""
        if self._session.recorder.is_beside:
            self._arrivals.set(os.urandom(16).hex(), list(astuple(member)))
            return []
        return self._join(member, None if self._session.finite else block)

    def join_arrivals(self) -> None:
        for name, fields in list(self._arrivals.entries.items()):
            self._arrivals.set(name, None)
            for group in self._join(Member(*fields), None):
                self._start_apart(group)

    def _join(self, member: Member, refusable: BlockResult | None) -> list[Group]:
        digest = digest_of(member.key, member.member_key, member.result)
        joined = Joined(member.result, member.metadata, member.size, member.member_key, digest)
        if self._repeats.is_repeat(joined, self._open.get(member.key)):
            return []
        self._finish_later()
        forming, turn = self._groups.join(member.key, joined)
        if refusable is not None:
            refusable.on_refusal.append(partial(self._withdraw, forming, turn))
        if member.last or forming.is_full(self._rule.size):
            return [self._close(member.key)]
        self._watch(member.key)
        return []

    @awaits
    async def run(self, block: BlockResult, group: Group) -> None:
        """Runs the steps of a group that the block's item has completed, unless an earlier run is done with it."""
        recorder, number = self._session.recorder, group["number"]
        if number not in self._taken and (recorder.retries or number in self._failed.entries):
            return
        own, error = await self._run_steps(group)
        if recorder.keeps_failures and (own.failed or error or not self._session.finite):
            self._commit(own, group, error)
            return
        self._groups.forget(number)
        block.absorb(own)
        if error is not None:
            raise error

    def run_interrupted(self) -> None:
        """Starts the steps of groups that were complete before a resume."""
        for forming in list(self._taken.values()):
            self._start_apart(_group(forming))

    async def aclose(self) -> None:
        for timer in self._timers.values():
            timer.cancel()
        for running in self._running:
            running.cancel()
        await self._join_running()

    def _withdraw(self, forming: Forming, turn: int) -> None:
        """The member's caller is told of a failure, and will send it again."""
        if self._groups.withdraw(forming, turn) and not forming.members:
            self._stop_watching(forming.key)

    def _close(self, key: str | None) -> Group:
        self._stop_watching(key)
        forming = self._groups.close(key)
        self._repeats.remember(forming)
        return _group(forming)

    def _watch(self, key: str | None) -> None:
        if self._rule.idle is not None and self._session.recorder.completes_run:
            self._stop_watching(key)
            self._timers[key] = self._session.clock.call_later(self._rule.idle, partial(self._expire, key))

    def _stop_watching(self, key: str | None) -> None:
        if timer := self._timers.pop(key, None):
            timer.cancel()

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
            self._failed.set(group["number"], True)
        self._groups.forget(group["number"])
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
        first_error, recorder = None, self._session.recorder
        to_close = {} if self._rule.rejoins and self._session.will_restart else self._open
        while recorder.completes_run and (self._running or to_close or self._taken):
            await self._join_running()
            for key in list(to_close):
                self._close(key)
            for forming in list(self._taken.values()):
                error = await self._run_apart(_group(forming))
                first_error = first_error or error
        self._will_finish = False
        if first_error is not None and not recorder.keeps_failures:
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
                if feed.session.recorder.takes_over:
                    groups.join_arrivals()
        await self.sources[0].run(feed, cursor)

"""Open groups: results of separate items, collected by key until a group is complete.

Each member is remembered by the recorder from when it joins until its group's steps have ended well, so a crash
loses none of them, although their sources were acknowledged long before.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from msgspec import Struct

from fanfold.base.errors import Abort, ItemError
from fanfold.base.traits import in_process
from fanfold.runtime.catching import locate
from fanfold.runtime.effects import Call
from fanfold.runtime.lineage import RECORD, Lineage
from fanfold.runtime.log import log
from fanfold.runtime.outcomes import BlockResult
from fanfold.runtime.ports import Combined, Feed, Source

if TYPE_CHECKING:
    import asyncio

    from fanfold.runtime.clock import Timer
    from fanfold.runtime.session import Session

Group = dict[str, Any]
"""Plain data: its `number`, its `key`, the first member's `metadata`, and the `results` in arrival order."""
Complete = Callable[[BlockResult, Lineage, Group], Awaitable[Any]]
_OPENED = "opened"


class Grouping(Struct, frozen=True):
    name: str
    """The step, and the entry under which a group that fails apart from any item is on record."""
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


class Groups:
    """One step's groups in one run."""

    def __init__(self, session: Session, rule: Grouping, complete: Complete) -> None:
        self._session, self._rule, self._complete = session, rule, complete
        self._remember = partial(session.recorder.remember, rule.name)
        self._open: dict[str | None, Group] = {}
        self._taken: dict[int, Group] = {}
        """Complete groups whose steps have not ended. Those of a cancelled item stay until the run finishes."""
        self._timers: dict[str | None, Timer] = {}
        self._running: set[asyncio.Task[Any]] = set()
        self._opened = 0
        self._recall(session.recorder.recall(rule.name))
        session.on_finish(self._finish)

    def join(self, member: Member) -> list[Group]:
        """Gives the group if this completes it. The caller then runs its steps, and calls `done` or `failed`."""
        group = self._open.get(member.key) or self._start(member)
        group["results"].append(member.result)
        if member.last or len(group["results"]) == self._rule.size:
            return [self._close(member.key)]
        self._remember_newest(group, last=False)
        self._watch(member.key)
        return []

    def done(self, group: Group) -> None:
        self._taken.pop(group["number"], None)
        for size in range(len(group["results"])):
            self._remember(_ticket(group, size + 1), None)

    def failed(self, group: Group) -> None:
        """The last member is on record as a failed item. The others stay remembered, for its retry to find."""
        self._taken.pop(group["number"], None)
        self._remember(_ticket(group, len(group["results"])), None)

    def run_interrupted(self) -> None:
        """Starts the steps of groups that were complete before a resume."""
        for group in list(self._taken.values()):
            self._start_apart(group)

    async def aclose(self) -> None:
        for timer in self._timers.values():
            timer.cancel()
        for running in self._running:
            running.cancel()
        await self._join_running()

    def _start(self, member: Member) -> Group:
        self._opened += 1
        self._remember(_OPENED, self._opened)
        group = self._open[member.key] = _new_group(self._opened, member.key, member.metadata)
        return group

    def _remember_newest(self, group: Group, *, last: bool) -> None:
        size = len(group["results"])
        member = [group["number"], size, group["key"], group["results"][-1], group["metadata"] if size == 1 else None]
        self._remember(_ticket(group, size), [*member, last])

    def _close(self, key: str | None) -> Group:
        group = self._take(key)
        self._remember_newest(group, last=True)
        return group

    def _take(self, key: str | None) -> Group:
        if timer := self._timers.pop(key, None):
            timer.cancel()
        group = self._open.pop(key)
        self._taken[group["number"]] = group
        return group

    def _watch(self, key: str | None) -> None:
        if self._rule.idle is not None:
            if key in self._timers:
                self._timers[key].cancel()
            self._timers[key] = self._session.clock.call_later(self._rule.idle, partial(self._expire, key))

    def _recall(self, remembered: dict[str, Any]) -> None:
        self._opened = remembered.get(_OPENED, 0)
        members = sorted((member for ticket, member in remembered.items() if ticket != _OPENED), key=lambda m: m[:2])
        for number, size, key, result, metadata, last in members:
            if size == 1 and key in self._open:
                self._take(key)
            self._open.setdefault(key, _new_group(number, key, metadata or {}))["results"].append(result)
            if last:
                self._take(key)
        for key in self._open:
            self._watch(key)

    def _expire(self, key: str | None) -> None:
        self._start_apart(self._close(key))

    def _start_apart(self, group: Group) -> None:
        import asyncio

        running = asyncio.create_task(self._run_logged(group))
        self._running.add(running)
        running.add_done_callback(self._running.discard)

    async def _run_logged(self, group: Group) -> None:
        try:
            error = await self._run_apart(group)
        except Abort:
            return  # The group stays taken, so the end of the run tries it again and reports what went wrong.
        if error is not None:
            log("error", f"{self._rule.name} failed on a group of {len(group['results'])}: {error}")

    async def _run_apart(self, group: Group) -> ItemError | None:
        """Runs a group's steps for no item. The group is then a record of its own, at a position that no input has."""
        block, lineage = BlockResult(self._session), (None, -group["number"], group, RECORD, dict[str, Any]())
        try:
            await self._complete(block, lineage, group)
        except Exception as exception:
            block.fail_record(locate(exception, lineage), 0)
        self._session.settle_apart(self._rule.name, block)
        self.done(group)
        return block.error

    async def _join_running(self) -> None:
        import asyncio

        while self._running:
            await asyncio.wait(self._running)

    async def _finish(self) -> None:
        """One group's steps may add to another step's groups, whichever of the two finishes first."""
        first_error = None
        while self._running or self._open or self._taken:
            await self._join_running()
            for key in list(self._open):
                self._close(key)
            for group in list(self._taken.values()):
                error = await self._run_apart(group)
                first_error = first_error or error
        self._session.local(_LiveGroups, _LiveGroups).pop(self._rule.name)
        if first_error is not None and not self._session.recorder.keeps_failures:
            raise first_error


class _LiveGroups(dict[str, Groups]):
    async def aclose(self) -> None:
        for groups in list(self.values()):
            await groups.aclose()


def _new_group(number: int, key: str | None, metadata: dict[str, Any]) -> Group:
    return {"number": number, "key": key, "metadata": metadata, "results": []}


def _ticket(group: Group, size: int) -> str:
    return f"{group['number']}.{size}"


def groups_of(session: Session, rule: Grouping, complete: Complete) -> Groups:
    live = session.local(_LiveGroups, _LiveGroups)
    if rule.name not in live:
        live[rule.name] = Groups(session, rule, complete)
    return live[rule.name]


@in_process
async def join_group(call: Call, member: Member) -> list[Group]:
    """The function of an `Effect`, so that an item that runs again after a resume does not join twice."""
    return call.session.local(_LiveGroups, _LiveGroups)[member.grouping].join(member)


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

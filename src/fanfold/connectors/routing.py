"""Sinks that are made of other sinks. Each gives back, with its error, every item that none of them took."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from contextlib import AsyncExitStack
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

from msgspec import Struct
from msgspec.structs import replace

from fanfold.base.errors import Abort, Interrupted, ItemError
from fanfold.connectors.files import OutputClosed
from fanfold.connectors.refusals import Refusal, refused
from fanfold.runtime.items import Batch, Item
from fanfold.runtime.log import log
from fanfold.runtime.owned import OwnedTasks
from fanfold.runtime.places import ELEMENT, SITE, Place, leaves, lineage
from fanfold.runtime.ports import Sink
from fanfold.runtime.retries import Backoff
from fanfold.runtime.task import Task

if TYPE_CHECKING:
    import asyncio

    from fanfold.runtime.session import Session

Outcome: TypeAlias = "Batch | asyncio.Future[Batch]"
Expression = Callable[[Item, Batch, int], Any]
"""Is given an item, its batch and its index there. It may raise ItemError."""


class Composite(Sink):
    """Waits for its children only in tasks of its own, so it needs an event loop only if they do."""

    def __init__(self, *children: Sink) -> None:
        self.children = children
        self.needs_loop = any(child.needs_loop for child in children)
        self.takes_failed = any(child.takes_failed for child in children)
        self.tasks = OwnedTasks()
        self._flushes = 0

    def files(self) -> Sequence[str]:
        return [path for child in self.children for path in child.files()]

    async def open(self, session: Session) -> None:
        for child in self.children:
            await child.open(session)

    async def flush(self) -> None:
        self._flushes += 1
        for child in self.children:
            await child.flush()

    async def aclose(self) -> None:
        async with AsyncExitStack() as closing:
            for child in self.children:
                closing.push_async_callback(child.aclose)
            await self.tasks.aclose()

    async def then(self, outcomes: Sequence[Outcome], finish: Callable[[Batch], Awaitable[Outcome]]) -> Outcome:
        """Once the writes are confirmed, `finish` takes what they refused and says what is refused in the end."""
        if all(isinstance(outcome, list) for outcome in outcomes):
            return await finish(await _confirmed(outcomes))
        return self.tasks.start(self._later(outcomes, finish, self._flushes))

    async def _later(
        self, outcomes: Sequence[Outcome], finish: Callable[[Batch], Awaitable[Outcome]], flushes: int
    ) -> Batch:
        outcome = await finish(await _confirmed(outcomes))
        if not isinstance(outcome, list) and self._flushes != flushes:
            await self.flush()  # What was just written came too late for that one.
        return await _confirmed([outcome])


async def _confirmed(outcomes: Iterable[Outcome]) -> Batch:
    """An item that several sinks refused is refused once."""
    found: dict[int, Item] = {}
    for outcome in outcomes:
        for item in outcome if isinstance(outcome, list) else await outcome:
            found.setdefault(id(item.place), item)
    return list(found.values())


async def _as_they_are(items: Batch) -> Batch:
    return items


def side_task(task: Task) -> Task:
    """For work whose counts are not those of the flow's items: a copy is dropped, say, while another is delivered."""
    side = Task(task.session)
    side.replaying = task.replaying
    return side


def pass_reply(side: Task, task: Task) -> None:
    if side.reply:
        task.reply = [*(task.reply or ()), *side.reply]


def _drop(task: Task, items: Iterable[Item]) -> None:
    task.drop(sum(leaves(item.place) for item in items))


def _items(batches: list[Batch]) -> Iterator[Item]:
    return (item for batch in batches for item in batch)


def _among(batches: list[Batch], wanted: Batch) -> list[Batch]:
    """Those items as they were before they were refused, in their batches."""
    places = {id(item.place) for item in wanted}
    return list(filter(None, ([item for item in batch if id(item.place) in places] for batch in batches)))


class Discard(Sink):
    async def write(self, task: Task, batches: list[Batch]) -> Batch:
        _drop(task, _items(batches))
        return []


class Reject(Sink):
    def __init__(self, name: str, reason: Expression) -> None:
        self._name, self._reason = name, reason

    async def write(self, task: Task, batches: list[Batch]) -> Batch:
        return [refused(item, self._name, self._cause(batch, at)) for batch in batches for at, item in enumerate(batch)]

    def _cause(self, batch: Batch, at: int) -> ItemError:
        try:
            return ItemError(self._reason(batch[at], batch, at))
        except ItemError as error:
            return error


class Respond(Sink):
    """The items become the reply to the caller who waits."""

    async def write(self, task: Task, batches: list[Batch]) -> Batch:
        task.reply = [*(task.reply or ()), *_items(batches)]
        return []


class RejectFailed(Composite):
    """Refuses the items that have an error, and writes the others."""

    def __init__(self, sink: Sink) -> None:
        super().__init__(sink)
        self.takes_failed = True

    async def write(self, task: Task, batches: list[Batch]) -> Outcome:
        failed = [item for item in _items(batches) if item.error is not None]
        if not failed:
            return await self.children[0].write(task, batches)
        good = list(filter(None, ([item for item in batch if item.error is None] for batch in batches)))
        return await self.then([failed, await self.children[0].write(task, good) if good else []], _as_they_are)


def shielded(sinks: Sequence[Sink]) -> Sequence[Sink]:
    """Failed items that are let through for the sake of one sink must not reach the others."""
    if not any(sink.takes_failed for sink in sinks):
        return sinks
    return [sink if sink.takes_failed else RejectFailed(sink) for sink in sinks]


class OneByOne(Composite):
    """Writes each batch on its own, which keeps the order where several sinks inside share a file."""

    async def write(self, task: Task, batches: list[Batch]) -> Outcome:
        return await self.then([await self.children[0].write(task, [batch]) for batch in batches], _as_they_are)


class FanOut(Composite):
    """Every sink gets every item. `in_turn`, it gets only what those before it have confirmed."""

    def __init__(self, sinks: Sequence[Sink], in_turn: bool) -> None:
        super().__init__(*sinks)
        self._in_turn = in_turn

    async def write(self, task: Task, batches: list[Batch]) -> Outcome:
        side = side_task(task)

        async def finish(refusals: Batch) -> Batch:
            pass_reply(side, task)
            return refusals

        if self._in_turn:
            return await self.then([await self._write_from(0, side, batches)], finish)
        return await self.then([await sink.write(side, batches) for sink in self.children], finish)

    async def _write_from(self, position: int, task: Task, batches: list[Batch]) -> Outcome:
        async def go_on(refusals: Batch) -> Outcome:
            places = {id(item.place) for item in refusals}
            rest = _among(batches, [item for item in _items(batches) if id(item.place) not in places])
            if not rest or position + 1 == len(self.children):
                return refusals
            return await self.then([refusals, await self._write_from(position + 1, task, rest)], _as_they_are)

        return await self.then([await self.children[position].write(task, batches)], go_on)


class RoundRobin(Composite):
    """Each batch goes to the next sink. With `least_busy`, to the next of those with the fewest unconfirmed."""

    def __init__(self, sinks: Sequence[Sink], least_busy: bool) -> None:
        super().__init__(*sinks)
        self._least_busy, self._next, self._busy = least_busy, 0, [0] * len(sinks)

    async def write(self, task: Task, batches: list[Batch]) -> Outcome:
        return await self.then([await self._write(task, batch) for batch in batches], _as_they_are)

    async def _write(self, task: Task, batch: Batch) -> Outcome:
        count = len(self.children)
        chosen = min(((self._next + step) % count for step in range(count)), key=self._busy.__getitem__)
        self._next = chosen + 1
        self._busy[chosen] += self._least_busy

        async def finish(refusals: Batch) -> Batch:
            self._busy[chosen] -= self._least_busy
            return refusals

        return await self.then([await self.children[chosen].write(task, [batch])], finish)


class Route(Struct, frozen=True):
    check: Expression
    sink: Sink
    goes_on: bool
    """Later routes are tried too."""
    for_failed: bool
    """Whether an item with an error may take it."""


class Switch(Composite):
    """Each item takes the first route whose check it passes. One with no route is dropped, or refused if `strict`."""

    def __init__(self, name: str, routes: Sequence[Route], strict: bool) -> None:
        super().__init__(*(route.sink for route in routes))
        self._name, self._routes, self._strict = name, routes, strict
        self.takes_failed = self.takes_failed or any(route.for_failed for route in routes)
        self._copies = any(route.goes_on for route in routes)

    async def write(self, task: Task, batches: list[Batch]) -> Outcome:
        routed: list[list[Batch]] = [[] for _ in self._routes]
        passes_failed = task.session.options.pass_failed
        strays = [item for batch in batches for item in self._sort(batch, routed, passes_failed)]
        side = side_task(task) if self._copies else task
        writes = [await sink.write(side, lot) for sink, lot in zip(self.children, routed, strict=True) if lot]

        async def finish(refusals: Batch) -> Batch:
            if side is not task:
                pass_reply(side, task)
            return refusals

        return await self.then([self._unrouted(task, strays), *writes], finish)

    def _sort(self, batch: Batch, routed: list[list[Batch]], passes_failed: bool) -> Batch:
        """Adds each route's share of the batch to its lot, and gives the items that took none."""
        shares: dict[int, Batch] = {}
        strays = []
        for index, item in enumerate(batch):
            taken = False
            for number, route in enumerate(self._routes):
                is_open = item.error is None or passes_failed or route.for_failed or route.sink.takes_failed
                if is_open and route.check(item, batch, index):
                    shares.setdefault(number, []).append(item)
                    taken = True
                    if not route.goes_on:
                        break
            if not taken:
                strays.append(item)
        for number, share in shares.items():
            routed[number].append(share)
        return strays

    def _unrouted(self, task: Task, strays: Batch) -> Batch:
        if self._strict:
            cause = ItemError("no case of the switch matches")
            return [item if item.error else refused(item, self._name, cause) for item in strays]
        _drop(task, (item for item in strays if item.error is None))
        return [item for item in strays if item.error is not None]


class Refusing(Composite):
    """Where the sink would end the run, such as for a file that cannot be written, it refuses the items."""

    def __init__(self, name: str, sink: Sink) -> None:
        super().__init__(sink)
        self._name = name

    async def open(self, session: Session) -> None:
        try:
            await super().open(session)
        except Abort as abort:
            log("warning", f"{self._name}: {abort}")

    async def write(self, task: Task, batches: list[Batch]) -> Outcome:
        try:
            return await self.children[0].write(task, batches)
        except (Interrupted, OutputClosed):
            raise
        except Abort as abort:
            return [refused(item, self._name, ItemError(str(abort))) for item in _items(batches)]


class Fallback(Composite):
    """What the first sink refuses goes to the second, with the cause under a metadata key."""

    def __init__(self, first: Sink, second: Sink, key: str) -> None:
        super().__init__(first, second)
        self._key = key

    async def write(self, task: Task, batches: list[Batch]) -> Outcome:
        async def fall_back(refusals: Batch) -> Outcome:
            causes = {id(item.place): {self._key: str(item.error)} for item in refusals}
            rest = [
                [replace(item, metadata=item.metadata | causes[id(item.place)]) for item in batch]
                for batch in (_among(batches, refusals) if refusals else ())
            ]
            return await self.children[1].write(task, rest) if rest else []

        return await self.then([await self.children[0].write(task, batches)], fall_back)


def falling_back(sinks: Sequence[Sink], key: str, shields: bool) -> Sink:
    """With `shields`, failed items that are let in for the sake of a later sink pass the earlier ones by."""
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

    async def write(self, task: Task, batches: list[Batch]) -> Outcome:
        async def finish(refusals: Batch) -> Batch:
            dropped = [item for item in refusals if self._test(str(item.error))]
            if dropped:
                log("warning", f"dropped {len(dropped):,} that the output refused: {dropped[0].error}")
            _drop(task, dropped)
            return [item for item in refusals if not self._test(str(item.error))]

        return await self.then([await self.children[0].write(task, batches)], finish)


class Persistence(Struct, frozen=True, kw_only=True):
    backoff: Backoff
    retries: int | None = None
    seconds: float | None = None
    """How long to keep trying."""
    retried: Literal["all", "transient"] = "all"
    in_the_end: Literal["refuse", "abort"] = "refuse"
    """With `abort`, a service that stays down ends the run, which leaves its items pending."""


class Retrying(Composite):
    """Writes again what the sink refused. Meanwhile nothing new is taken."""

    def __init__(self, name: str, sink: Sink, persistence: Persistence) -> None:
        super().__init__(sink)
        self._name, self._persistence, self.needs_loop = name, persistence, True
        self._retrying: set[asyncio.Future[Batch]] = set()

    async def write(self, task: Task, batches: list[Batch]) -> Outcome:
        import asyncio

        while self._retrying:
            await asyncio.wait(self._retrying)

        async def finish(refusals: Batch) -> Outcome:
            if not any(map(self._is_worth_retrying, refusals)):
                return refusals
            self._retrying.add(retrying := self.tasks.start(self._retry(task, batches, refusals)))
            retrying.add_done_callback(self._retrying.discard)
            return retrying

        return await self.then([await self.children[0].write(task, batches)], finish)

    def _is_worth_retrying(self, item: Item) -> bool:
        if self._persistence.retried == "transient":
            return isinstance(item.error, Refusal) and item.error.transient
        return item.error is not None and item.error.kind in ("output", "target")

    async def _retry(self, task: Task, batches: list[Batch], refusals: Batch) -> Batch:
        session, sink, failures = task.session, self.children[0], 0
        began, hopeless = session.clock.now(), list[Item]()
        while again := list(filter(self._is_worth_retrying, refusals)):
            hopeless += [item for item in refusals if not self._is_worth_retrying(item)]
            wait = self._wait_after(failures := failures + 1, session.clock.now() - began)
            if wait is None:
                return hopeless + self._given_up(again)
            log("warning", f"{self._name}: {again[0].error}; writing {len(again):,} again in {wait:.1f} s")
            await session.sleep(wait)
            outcome = await sink.write(task, _among(batches, again))
            await sink.flush()
            refusals = await _confirmed([outcome])
        return hopeless + refusals

    def _wait_after(self, failures: int, elapsed: float) -> float | None:
        limits = self._persistence
        wait = limits.backoff.delay(failures)
        too_often = limits.retries is not None and failures > limits.retries
        return None if too_often or (limits.seconds is not None and elapsed + wait > limits.seconds) else wait

    def _given_up(self, items: Batch) -> Batch:
        """Status 500 may be the fault of one item, which must not hold up the rest for ever."""
        outage = next((item.error for item in items if item.error and item.error.status != 500), None)
        if outage is not None and self._persistence.in_the_end == "abort":
            raise Abort(f"{self._name} stays unavailable: {outage}")
        return items


class Processed(Composite):
    """Runs steps on the items, and writes what comes of them. An item is refused if any of that is, or fails."""

    def __init__(
        self,
        steps: Callable[[Task, Batch], Awaitable[list[Batch]]],
        sink: Sink | None,
        waits: bool,
        errors: Literal["refused", "read", "kept"],
    ) -> None:
        """Items that come with `errors` are let in if the steps `read` those, and also out again if they are `kept`."""
        super().__init__(*filter(None, [sink]))
        self._steps, self._keeps_errors = steps, errors == "kept"
        self._passes_failed = self.takes_failed
        self.needs_loop, self.takes_failed = self.needs_loop or waits, self.takes_failed or errors == "read"

    async def write(self, task: Task, batches: list[Batch]) -> Outcome:
        side = side_task(task)
        results = [result for batch in batches for result in await self._steps(side, batch)]
        failed = self._failed(task, batches, results)
        if failed:
            results = _among(results, [item for item in _items(results) if id(item.place) not in failed])

        async def finish(refusals: Batch) -> Batch:
            pass_reply(side, task)
            return _blamed(batches, refusals) if refusals else refusals

        writes = [await sink.write(side, results) for sink in self.children if results]
        return await self.then([list(failed.values()), *writes], finish)

    def _failed(self, task: Task, given: list[Batch], results: list[Batch]) -> dict[int, Item]:
        if self.children and (self._passes_failed or task.session.options.pass_failed):
            return {}
        allowed = {None, *(item.error for item in _items(given) if self._keeps_errors)}
        return {id(item.place): item for item in _items(results) if item.error not in allowed}


def _blamed(given: list[Batch], refusals: Batch) -> Batch:
    """The items that the refused ones were made from, each with an error of its own."""
    originals = {id(item.place): item for item in _items(given)}
    blamed: dict[int, Item] = {}
    for item in refusals:
        assert item.error is not None
        for original in _origins(item.place, originals):
            if original.error is not item.error:
                original = replace(original, error=_again(item.error, original.place))
            blamed.setdefault(id(original.place), original)
    return list(blamed.values())


def _origins(place: Place, originals: dict[int, Item]) -> Iterator[Item]:
    for level in lineage(place):
        if id(level) in originals:
            yield originals[id(level)]
            return
        if level[SITE].kind == "merge":
            for part in level[ELEMENT]:
                yield from _origins(part.place, originals)
            return


def _again(error: ItemError, place: Place) -> ItemError:
    copy = ItemError(error.message)
    vars(copy).update(vars(error), place=place, kind="output")
    return copy

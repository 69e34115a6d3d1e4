"""A sink that runs steps on its items before it writes them."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterator
from typing import Literal

from msgspec.structs import replace

from fanfold.base.errors import ItemError
from fanfold.connectors.routing.composite import Composite, Outcome, among, items_of, pass_reply, side_task
from fanfold.runtime.items import Batch, Item
from fanfold.runtime.places import ELEMENT, SITE, Place, lineage
from fanfold.runtime.ports import Sink
from fanfold.runtime.task import Task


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
            results = among(results, [item for item in items_of(results) if id(item.place) not in failed])

        async def finish(refusals: Batch) -> Batch:
            pass_reply(side, task)
            return _blamed(batches, refusals) if refusals else refusals

        writes = [await sink.write(side, results) for sink in self.children if results]
        return await self.then([list(failed.values()), *writes], finish)

    def _failed(self, task: Task, given: list[Batch], results: list[Batch]) -> dict[int, Item]:
        if self.children and (self._passes_failed or task.session.options.pass_failed):
            return {}
        allowed = {None, *(item.error for item in items_of(given) if self._keeps_errors)}
        return {id(item.place): item for item in items_of(results) if item.error not in allowed}


def _blamed(given: list[Batch], refusals: Batch) -> Batch:
    """The items that the refused ones were made from, each with an error of its own."""
    originals = {id(item.place): item for item in items_of(given)}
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

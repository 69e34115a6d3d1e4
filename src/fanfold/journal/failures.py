"""Puts a task's failures on record: each as the user will see it, and the units that a retry will run."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from itertools import count, islice
from typing import Any

from msgspec import Struct

from fanfold.base.errors import ItemError
from fanfold.base.secrets import MASK, is_secret_header
from fanfold.journal import codec
from fanfold.journal.units import Level, Merged, Restart, StoredPoint, StoredScope, Unit, Waiting
from fanfold.plan.nodes import METADATA
from fanfold.runtime.gather import Gathered
from fanfold.runtime.items import Item
from fanfold.runtime.lineage import (
    ELEMENT,
    INDEX,
    PARENT,
    SITE,
    Lineage,
    ancestry,
    context_of,
    index_path,
    key_of,
    leaves,
)
from fanfold.runtime.outcomes import BlockResult
from fanfold.runtime.tally import cause_of

_CONTEXTS_REMEMBERED = 1000
_STARTS = ("record", "expand", "merge")


class Rows(Struct):
    """Plain data, so that the process in which the items failed can make it and another can store it."""

    values: dict[str, list[tuple[Any, ...]]] = {}
    """For each statement, in the order in which they are to run."""
    records: dict[int, int] = {}
    """The unit of each record that is to be entered again as a whole, by the record's position."""

    def add(self, statement: str, *values: Any) -> None:
        self.values.setdefault(statement, []).append(values)


class FailureLog:
    def __init__(self, version: str, first_id: int) -> None:
        """Units and contexts are numbered from `first_id`."""
        self._version, self._ids, self._rows = version, count(first_id), Rows()
        self._contexts: dict[str, int] = {}
        self._last_parent: tuple[Lineage | None, str] = None, ""

    def rows(self, entry: str, block: BlockResult) -> Rows:
        """They may refer to the rows of earlier tasks."""
        self._rows = Rows()
        units: dict[ItemError, int] = {}
        for item in block.held:
            covered: set[ItemError] = set()
            if (start := self._start_of(item, covered, units)) is not None:
                unit = self._insert(entry, item.lineage, Unit(start), leaves(item.lineage), 0)
                units.update(dict.fromkeys(covered, unit))
            elif item.error is not None:
                self._rows.add(
                    "UPDATE units SET failed = failed + ? WHERE id = ?", leaves(item.lineage), units[item.error.first]
                )
        self._rows.records = self._write_records(entry, block, units)
        for error in block.failures:
            self._write_failure(error, units.get(error))
        return self._rows

    def _insert(self, entry: str, lineage: Lineage, unit: Unit, failed: int, pending: int) -> int:
        statement = "INSERT INTO units (id, entry, position, version, work, failed, pending) VALUES (?,?,?,?,?,?,?)"
        return self._numbered(
            statement, entry, index_path(lineage)[0], self._version, codec.encode(unit), failed, pending
        )

    def _numbered(self, statement: str, *values: Any) -> int:
        number = next(self._ids)
        self._rows.add(statement, number, *values)
        return number

    def _write_failure(self, error: ItemError, unit: int | None) -> None:
        made = next((level for level in ancestry(error.lineage) if level[INDEX] is not None), None)
        span = error.span and error.span.in_file()
        details = {
            "path": index_path(error.lineage),
            "step": error.step,
            "error": str(error),
            "kind": error.kind,
            "status": error.status,
            "attempts": error.attempts,
            "location": span and str(span),
            "item": made and made[ELEMENT],
        }
        values = (unit, cause_of(error), self._version, codec.encode(details), made and self._context(made))
        self._rows.add("INSERT INTO failures VALUES (NULL, ?, ?, ?, NULL, ?, ?, ?)", *values, error.step)

    def _context(self, lineage: Lineage) -> int:
        """Siblings share one row."""
        key = key_of(lineage) if lineage[PARENT] is None else f"{self._key_of_parent(lineage)}/{lineage[SITE].name}"
        if key not in self._contexts:
            if len(self._contexts) > _CONTEXTS_REMEMBERED:
                self._contexts.clear()
            self._contexts[key] = self._insert_context(context_of(lineage))
        return self._contexts[key]

    def _key_of_parent(self, lineage: Lineage) -> str:
        if lineage[PARENT] is not self._last_parent[0]:
            self._last_parent = lineage[PARENT], key_of(lineage[PARENT])
        return self._last_parent[1]

    def _insert_context(self, slots: dict[str, Any]) -> int:
        slots = {name: _without_credentials(value) if name == METADATA else value for name, value in slots.items()}
        return self._numbered("INSERT INTO contexts VALUES (?, ?)", codec.encode(slots))

    # Items that were held back from the output.

    def _start_of(self, item: Item, covered: set[ItemError], units: dict[ItemError, int]) -> Restart | Merged | None:
        """None if another unit already covers it, as for all but the first child of a failed parent."""
        assert item.error is not None
        error = item.error.first
        lineage = _last_common_start(item.lineage, error.lineage or item.lineage)
        own_merge = item.lineage[SITE].kind == "merge" and not _all_inherit(item.lineage[ELEMENT], error)
        if not own_merge and (error in units or error in covered):
            return None
        if own_merge or lineage[SITE].kind == "merge":
            merged = self._merged(item.lineage if own_merge else lineage, covered, units)
            covered.add(error)
            return merged
        covered.add(error)
        return Restart(_levels(lineage), lineage[ELEMENT], self._context(lineage))

    def _merged(self, lineage: Lineage, covered: set[ItemError], units: dict[ItemError, int]) -> Merged:
        parts = [
            Waiting(_levels(part.lineage), part.body, _without_credentials(part.metadata), leaves(part.lineage))
            if part.error is None
            else self._start_of(part, covered, units)
            for part in lineage[ELEMENT]
        ]
        return Merged(lineage[SITE].name, [part for part in parts if part is not None])

    # Records that failed, or whose splits had failures.

    def _write_records(self, entry: str, block: BlockResult, units: dict[ItemError, int]) -> dict[int, int]:
        by_record: dict[int, list[ItemError]] = defaultdict(list)
        for error in block.failures:
            unread = error.kind == "input" and error.span is None  # Only its source could give it again.
            if not (error.held or unread) and error.lineage is not None:
                by_record[index_path(error.lineage)[0]].append(error)
        gathers = {(key_of(gather.origin[PARENT]), gather.origin[SITE].name): gather for gather in block.gathers}
        ends = {key_of(lineage): slots for lineage, slots in block.ends}
        records = {}
        for position, errors in by_record.items():
            routes = [[*ancestry(error.lineage)][::-1] for error in errors]
            root = routes[0][0]
            unit = Unit(Restart(_levels(root), root[ELEMENT], self._context(root)), self._scope(routes, gathers, ends))
            records[position] = self._insert(entry, root, unit, len(errors), sum(error.unfinished for error in errors))
            units.update(dict.fromkeys(errors, records[position]))
        return records

    def _scope(
        self, routes: list[list[Lineage]], gathers: dict[tuple[str, str], Gathered], ends: dict[str, Any]
    ) -> StoredScope:
        """Each route runs from this scope's item down to a failure."""
        key, onward = key_of(routes[0][0]), defaultdict(lambda: defaultdict(list))  # type: ignore[var-annotated]
        for route in routes:
            if len(route) > 1:
                onward[route[1][SITE].name][route[1][INDEX]].append(route[1:])
        scope = StoredScope(ended=self._insert_context(ends[key]) if key in ends else None)
        for name, children in onward.items():
            lineages = {index: found[0][0] for index, found in children.items()}
            first, gather = next(iter(lineages.values())), gathers.get((key, name))
            point = StoredPoint(self._context(first)) if first[SITE].kind == "invoke" else None
            if gather is not None:
                point = _stored_gather(gather, lineages, self._context(first))
            if point is not None:
                inner = ((index, self._scope(found, gathers, ends)) for index, found in children.items())
                point.inner = [(index, stored) for index, stored in inner if stored.points]
                scope.points[name] = point
        return scope


def _stored_gather(gather: Gathered, failing: dict[int, Lineage], context: int) -> StoredPoint | None:
    """None for a stream that was left unread, which only its source could give again."""
    outcomes, elements = gather.outcomes, gather.elements
    if outcomes.cause is not None and type(elements) is not list:
        return None
    failed = {each.index: each.error for each in (*outcomes.failures, *outcomes.timed_out)}
    dropped = {*outcomes.dropped_at, *(failed.keys() - failing.keys() if gather.policy.failures == "drop" else ())}
    results = dict(zip(_indexes(outcomes.size, dropped.union(failed)), _results(gather), strict=False))
    again = {index: lineage[ELEMENT] for index, lineage in failing.items()}
    if type(elements) is list:
        again.update({index: elements[index] for index in _indexes(outcomes.size, dropped.union(results, again))})
    kept = [result for index, result in results.items() if index not in again]
    went_on = outcomes.cause is None and not (outcomes.failures and gather.policy.failures == "raise")
    return StoredPoint(context, outcomes.size, kept, again, sorted(dropped - again.keys()), went_on=went_on)


def _results(gather: Gathered) -> Any:
    """A collector that keeps one result, or none, stands for all those that it was given."""
    outcomes = gather.outcomes
    if type(outcomes.values) is list:
        return outcomes.values
    given = gather.ended - len(outcomes.failures) - len(outcomes.timed_out)
    return [next(islice(outcomes.values, 1), None)] * given


def _indexes(size: int, without: set[int]) -> Iterator[int]:
    return (index for index in range(size) if index not in without)


def _levels(lineage: Lineage) -> list[Level]:
    return [(level[SITE].kind, level[SITE].name, level[INDEX]) for level in ancestry(lineage)][::-1]


def _last_common_start(held: Lineage, failed: Lineage) -> Lineage:
    """The nearest place that both descend from, and from which an item can be run again."""
    same = held[PARENT] is failed[PARENT] and held[INDEX] == failed[INDEX] and held[SITE] is failed[SITE]
    if same and held[SITE].kind in _STARTS:
        return held
    origins = {key_of(level) for level in ancestry(failed)}
    starts = (level for level in ancestry(held) if level[SITE].kind in _STARTS)
    return next(level for level in starts if key_of(level) in origins or level[PARENT] is None)


def _all_inherit(parts: list[Item], error: ItemError) -> bool:
    return all(part.error is not None and part.error.first is error for part in parts)


def _without_credentials(metadata: Any) -> Any:
    return {name: MASK if is_secret_header(name) else value for name, value in (metadata or {}).items()}

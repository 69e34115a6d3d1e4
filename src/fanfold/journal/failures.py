"""Puts a block's failures on record: each as the user will see it, and the units that a retry will run."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator
from itertools import chain, count, islice
from typing import Any

from msgspec import Struct

from fanfold.base.errors import ItemError
from fanfold.base.secrets import mask_for_good
from fanfold.base.typed_values import PythonValue
from fanfold.formats.lazy_array import LazyArray, is_repeatable
from fanfold.journal import encryption
from fanfold.journal.activity import Refusals
from fanfold.journal.units import Merged, Restart, StoredKey, StoredPoint, StoredScope, Unit, Waiting
from fanfold.runtime.gather import ClosedSplit
from fanfold.runtime.items import Item
from fanfold.runtime.lineage import (
    ELEMENT,
    INDEX,
    PARENT,
    SITE,
    STARTS,
    Lineage,
    ancestry,
    context_of,
    from_levels,
    index_path,
    key_of,
    leaves,
    levels_of,
    start_of,
)
from fanfold.runtime.outcomes import Outcomes, is_retriable
from fanfold.runtime.tally import cause_of

_CONTEXTS_REMEMBERED = 1000
_LONGEST_REFUSAL = 500


class Rows(Struct):
    """Plain data, so that the process in which the items failed can make it and another can store it."""

    values: dict[str, list[tuple[Any, ...]]] = {}
    """For each statement, in the order in which they are to run."""
    positions: set[int] = set()
    """Of the records that the failures belong to."""
    calls: list[Any] = []
    """The `call_groups.CallGroup`s that another process has made of those records' calls."""
    unread: list[Iterator[tuple[int, bytes]]] = []
    """Rows of contexts with the rest of a streamed array, which is read as they are stored."""

    def add(self, statement: str, *values: Any) -> None:
        self.values.setdefault(statement, []).append(values)


class FailureLog:
    def __init__(self, version: str, first_id: int, *, keeps_types: bool = False) -> None:
        """Units and contexts are numbered from `first_id`. With `keeps_types`, items may be any Python values."""
        self._version, self._ids, self._rows = version, count(first_id), Rows()
        self._stored: Callable[[Any], Any] = PythonValue if keeps_types else lambda value: value
        self._contexts: dict[str, int] = {}
        self._last_parent: tuple[Lineage | None, str] = None, ""

    def rows(self, outcomes: Outcomes) -> Rows:
        """They may refer to the rows of earlier blocks."""
        self._rows, self._entry, self._seed = Rows(), outcomes.entry, outcomes.seed
        self._released: dict[str, list[StoredKey]] = defaultdict(list)
        for each in outcomes.released:
            stored = StoredKey(each.store, each.key, each.seconds, each.owner, levels_of(each.item))
            self._released[key_of(each.item)].append(stored)
        units: dict[ItemError, int] = {}
        self._merges: dict[int, ItemError] = {}
        sharing: dict[ItemError, list[Item]] = defaultdict(list)
        for item in outcomes.dead_letters:
            if item.error is not None and item.error.first.handled_in:
                sharing[item.error.first].append(item)
        for item in outcomes.dead_letters:
            covered: set[ItemError] = set()
            if (start := self._start_of(item, covered, units)) is not None:
                work = Unit(start, keys=self._keys_above(start), passed_by=_passed_by(item, sharing))
                unit = self._insert(item.lineage, work, leaves(item.lineage), 0)
                units.update(dict.fromkeys(covered, unit))
            elif item.error is not None:
                statement = "UPDATE units SET failed = failed + ? WHERE id = ?"
                self._rows.add(statement, leaves(item.lineage), units[item.error.first])
        self._write_scopes(outcomes, units)
        for error in outcomes.failures:
            self._write_failure(error, units.get(error))
        return self._rows

    def live_rows(self, error: ItemError) -> Rows:
        """The last of them is a failure that has no unit yet, since its record is still open."""
        self._rows = Rows()
        self._write_failure(error, None)
        return self._rows

    def _keys_above(self, start: Restart | Waiting | Merged) -> list[StoredKey]:
        """Those that an item's ancestors had claimed. It claims its own again by itself."""
        if not self._released or isinstance(start, Waiting):
            return []
        if isinstance(start, Merged):
            return list({id(key): key for part in start.parts for key in self._keys_above(part)}.values())
        ancestors = ancestry(from_levels(start.levels, None, {})[PARENT])
        return [key for level in ancestors for key in self._released.get(key_of(level), ())]

    def _insert(self, lineage: Lineage, unit: Unit, failed: int, pending: int) -> int:
        statement = "INSERT INTO units (id, entry, position, version, work, failed, pending) VALUES (?,?,?,?,?,?,?)"
        unit.seed, position = self._seed, index_path(lineage)[0]
        self._rows.positions.add(position)
        return self._numbered(statement, self._entry, position, self._version, encryption.dump(unit), failed, pending)

    def _numbered(self, statement: str, *values: Any) -> int:
        number = next(self._ids)
        self._rows.add(statement, number, *values)
        return number

    def _write_failure(self, error: ItemError, unit: int | None) -> None:
        made = next((level for level in ancestry(error.lineage) if level[INDEX] is not None), None)
        span = error.span and error.span.in_file()
        details: dict[str, Any] = {
            "path": index_path(error.lineage),
            "location": span and str(span),
            "item": made and self._stored(made[ELEMENT]),
        }
        if made and made[SITE].is_hidden:
            details["is_hidden"] = True
        cause, stored = stored_failure(error, details)
        values = (unit, cause, self._version, stored, made and self._context(made))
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
        stored = {slot: self._stored(value) for slot, value in slots.items()}
        return self._numbered("INSERT INTO contexts VALUES (?, ?)", encryption.dump(stored))

    # Items that were dead-lettered.

    def _start_of(self, item: Item, covered: set[ItemError], units: dict[ItemError, int]) -> Restart | Merged | None:
        """None if another unit already covers it, as for all but the first child of a failed parent."""
        assert item.error is not None
        error = item.error.first
        if item.lineage[SITE].kind != "merge" and (error in units or error in covered):
            return None
        start = _start_for(item.lineage, error)
        if start[SITE].kind == "merge":
            if (earlier := self._merges.get(id(start))) is not None:  # A copy or a child of it has failed too.
                if earlier in units:
                    units.setdefault(error, units[earlier])
                covered.add(error)
                return None
            self._merges[id(start)] = error
            merged = self._merged(start, covered, units)
            covered.add(error)
            return merged
        if error in units or error in covered:
            return None
        covered.add(error)
        self._rows.positions.add(index_path(start)[0])
        return self._restart(start)

    def _restart(self, item: Lineage) -> Restart:
        return Restart(levels_of(item), self._stored(item[ELEMENT]), self._context(item))

    def _merged(self, lineage: Lineage, covered: set[ItemError], units: dict[ItemError, int]) -> Merged:
        parts = [
            Waiting(
                levels_of(part.lineage),
                self._stored(part.body),
                self._stored(part.metadata or {}),
                leaves(part.lineage),
            )
            if part.error is None
            else self._start_of(part, covered, units)
            for part in lineage[ELEMENT]
        ]
        return Merged(lineage[SITE].name, [part for part in parts if part is not None])

    # Records, and items in an error boundary, that failed or whose splits had failures.

    def _write_scopes(self, outcomes: Outcomes, units: dict[ItemError, int]) -> None:
        by_root: dict[str, dict[ItemError, list[Lineage]]] = defaultdict(dict)
        for error in outcomes.failures:
            if is_retriable(error) and not error.dead_lettered:
                route = _route_to(error)
                by_root[key_of(route[0])][error] = route
        splits = {(key_of(split.origin[PARENT]), split.origin[SITE].name): split for split in outcomes.closed_splits}
        ends = {key_of(lineage): slots for lineage, slots in outcomes.fork_ends}
        keys: dict[str, list[StoredKey]] = defaultdict(list)
        for key in chain.from_iterable(self._released.values()):
            keys[key_of(start_of(from_levels(key.levels, None, {})))].append(key)
        for name, errors in by_root.items():
            routes = list(errors.values())
            root, scope = routes[0][0], self._scope(routes, splits, ends)
            counted = sum(error.counted[0] for error in errors), sum(error.counted[1] for error in errors)
            start = self._merged(root, set(), units) if root[SITE].kind == "merge" else self._restart(root)
            unit = Unit(start, scope, keys=self._keys_above(start) + keys[name] * bool(scope.points), counted=counted)
            pending = sum(error.unfinished for error in errors)
            units.update(dict.fromkeys(errors, self._insert(root, unit, len(errors), pending)))

    def _scope(
        self, routes: list[list[Lineage]], gathers: dict[tuple[str, str], ClosedSplit], ends: dict[str, Any]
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
                point = _stored_split(gather, lineages, self._context(first), self._stored)
                if point is not None and point.unread:
                    point.chunks = next(self._ids)
                    self._ids = count(point.chunks + point.size)
                    self._rows.unread.append(_unread_chunks(gather.elements, point))
            if point is not None:
                inner = ((index, self._scope(found, gathers, ends)) for index, found in children.items())
                point.inner = [(index, stored) for index, stored in inner if stored.points]
                scope.points[name] = point
        return scope


def _route_to(error: ItemError) -> list[Lineage]:
    """The lineages down to the item that failed, from the one that a retry starts with."""
    levels = [*ancestry(error.lineage)]
    root = start_of(levels[0]) if error.contained_by else levels[-1]
    return levels[next(at for at, level in enumerate(levels) if level is root) :: -1]


def stored_failure(error: ItemError, details: dict[str, Any]) -> tuple[str, bytes]:
    """Gives a failure's cause and details. Its text is masked now, while this process knows the secrets in it."""
    text = mask_for_good(error.message)
    details |= {"step": error.step, "error": text, "kind": error.kind, "status": error.status}
    details |= {"traceback": mask_for_good(error.traceback)} if error.traceback else {}
    details |= {"attempts": error.attempts} | ({} if text == error.message else {"unmasked": error.message})
    return encryption.digest(cause_of(error)), encryption.dump(details)


def first_refusal(error: ItemError, *, is_item: bool) -> Refusals:
    """Gives the record of a new cause for which requests are refused. It is small, since each commit stores it."""
    text, span = mask_for_good(error.message)[:_LONGEST_REFUSAL], error.span and error.span.in_file()
    return Refusals(error.step, encryption.dump({"error": text, "location": span and str(span)}), are_items=is_item)


def _stored_split(
    split: ClosedSplit, failing: dict[int, Lineage], context: int, stored: Callable[[Any], Any]
) -> StoredPoint | None:
    """None for a stream that was left unread, and that only its source could give again."""
    gather, elements = split.gather, split.elements
    if gather.cause is not None and not is_repeatable(elements):
        return None
    failed = {each.index for each in (*gather.failures, *gather.timed_out)}
    dropped = {*gather.dropped_at, *(failed - failing.keys() if split.policy.failures == "drop" else ())}
    late = gather.late or {}
    results = dict(zip(_indexes(gather.size, dropped.union(failed, late)), _results(split), strict=False)) | late
    again = {index: lineage[ELEMENT] for index, lineage in failing.items()}
    known, taken = dropped.union(results, again), gather.size
    if gather.cause is not None and type(elements) is not list:
        taken = max(known | failed) + 1
    if len(known) < taken and is_repeatable(elements):
        again.update((index, element) for index, element in enumerate(islice(elements, taken)) if index not in known)
    kept = [stored(results[index]) for index in sorted(results) if index not in again]
    again = {index: stored(element) for index, element in again.items()}
    point = StoredPoint(context, gather.size, kept, again, sorted(dropped - again.keys()), unread=gather.size - taken)
    point.went_on = gather.error_to_raise(split.policy) is None
    return point


def _unread_chunks(elements: LazyArray, point: StoredPoint) -> Iterator[tuple[int, bytes]]:
    start, taken = 0, point.size - point.unread
    for chunk in elements.chunks():
        if (skipped := max(taken - start, 0)) < len(chunk):
            yield point.chunks + start + skipped, encryption.dump(chunk[skipped:])
        start += len(chunk)


def _results(split: ClosedSplit) -> Any:
    """A collector that keeps one result, or none, stands for all those that it was given."""
    gather = split.gather
    if type(gather.values) is list:
        return gather.values
    late = len(gather.late or ()) + len(gather.dropped_at)
    return [next(islice(gather.values, 1), None)] * (split.ended - len(gather.failures) - late)


def _indexes(size: int, without: set[int]) -> Iterator[int]:
    return (index for index in range(size) if index not in without)


def _start_for(item: Lineage, error: ItemError) -> Lineage:
    """The item's nearest ancestor that had the error or was merged from one that had, and that can be run again."""
    failed = error.lineage or item
    same = item[PARENT] is failed[PARENT] and item[INDEX] == failed[INDEX] and item[SITE] is failed[SITE]
    if same and item[SITE].kind in STARTS:
        return item
    origins = {key_of(level) for level in ancestry(failed)}

    def is_start(level: Lineage) -> bool:
        is_own_merge = level[SITE].kind == "merge" and not _all_inherit(level[ELEMENT], error)
        return is_own_merge or level[PARENT] is None or key_of(level) in origins

    return next(level for level in ancestry(item) if level[SITE].kind in STARTS and is_start(level))


def _passed_by(item: Item, sharing: dict[ItemError, list[Item]]) -> dict[str, bool]:
    """An error may have been caught on some of the items that inherited it. Those have their outcomes."""
    if item.error is None or not (error := item.error.first).handled_in:
        return {}
    passed = dict.fromkeys(map(key_of, error.handled_in), True)
    for failed in sharing[error]:
        for level in ancestry(failed.lineage):
            if level[SITE].kind == "copy":
                passed[key_of(level)] = False
                break
            passed.pop(key_of(level), None)
    return passed if any(passed.values()) else {}


def _all_inherit(parts: list[Item], error: ItemError) -> bool:
    return all(part.error is not None and part.error.first is error for part in parts)

"""The guarantees, as checks on what was observed. Invariants need no other run; comparisons need an unbroken one."""

from __future__ import annotations

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

from simulation.network import Call
from simulation.records import ids_in, is_id, is_within, leaves
from simulation.scenario import Case
from simulation.world import Observed

_UNCOMMITTED_SECONDS = 0.5
"""Commits are made by the clock, so a kill may lose the replies of so long before it."""


class Violation(Exception):
    def __init__(self, rule: str, details: object) -> None:
        super().__init__(f"{rule}: {details}")
        self.rule = rule


def require(holds: object, rule: str, details: object = "") -> None:
    if not holds:
        raise Violation(rule, details)


def check_invariants(case: Case, seen: Observed) -> None:
    for check in (_counts, _nothing_lost, _nothing_doubled, _refusals_on_record, _own_results, _keys, _repeats):
        check(case, case.flow.effects, seen)
    require(not seen.leaks, "the secret is stored in clear or shown", seen.leaks[:1])
    require(not seen.wrong_arguments, "a function got a changed item, or another's parent", seen.wrong_arguments)


def _counts(case: Case, effects: set[str], seen: Observed) -> None:
    for number, summary in ((number, each.summary) for number, each in enumerate(seen.processes) if each.summary):
        require(summary.status != "succeeded" or not summary.counts.failed, "a run with failures succeeded", summary)
        # A run may stop, resumably, for an output that does not answer.
        gave_up = summary.reason and any(call.process == number and call.outcome != "accepted" for call in seen.calls)
        require(summary.status != "failed" or summary.counts.failed or gave_up, "a run broke", summary.reason)
    for run in seen.runs:
        counts = run.state.counts
        require(min(_numbers(counts)) >= 0, "a count is negative", counts)
        if "serves" in effects:  # A server counts the requests that it refuses, and keeps no record of them.
            continue
        require(run.state.complete, "the run did not end", run.state.reason)
        require(bool(counts.failed) == bool(run.failures), "failures are counted and on record", (counts, run.failures))
        require(counts.failed or not counts.pending, "items are pending for no reason", counts)
        require(run.state.status != "succeeded" or not counts.failed, "a run with failures succeeded", counts)
        if not effects & {"splits", "gathers", "groups"} and not case.flow.mentions("multicast"):
            extra = sum(_numbers(counts)) - len(case.records)
            require(extra == 0 or (extra > 0 and "adds" in effects), "counts do not add up to the input", counts)
        require(sum(_numbers(counts)) >= len(case.records), "a record is in no count", counts)
        if not counts.failed and not effects & {"gathers", "discards"}:
            delivered = _delivered(case, seen)
            gone = [each for each in case.records if not any(is_within(item, each["id"]) for item in delivered)]
            require(counts.dropped >= len(gone), "a record without a result is not counted as dropped", (counts, gone))
        if not effects & {"drops", "discards", "dedupes", "splits", "handles"}:
            require(not counts.dropped, "an item is dropped by a flow that drops none", counts)


def _numbers(counts: Any) -> tuple[int, ...]:
    return counts.succeeded, counts.failed, counts.dropped, counts.pending


def _deliveries(seen: Observed) -> dict[str, Counter[str]]:
    """How many lines or accepted requests each id is in, for each step that writes or calls."""
    found: dict[str, Counter[str]] = defaultdict(Counter)
    for name, content in seen.files.items():
        for line in content.decode().splitlines():
            found["file " + re.split("[-.]", name)[0]].update(set(ids_in(line)))
    for call in seen.calls:
        if call.outcome == "accepted":
            found["call " + call.path].update(set(ids_in(call.body)))
    return found


def _record_of(item: str) -> str:
    return "-".join(item.split("-")[:2])


def _is_on_record(item: str, effects: set[str], seen: Observed) -> bool:
    """An item that is gathered waits with its failed relatives. A streamed record that failed is kept in its file."""
    held = {each for run in seen.runs for each in run.held}
    if "gathers" in effects:
        held = set(map(_record_of, held))
    unnamed = any(not ids_in(failure["item"]) for run in seen.runs for failure in run.failures)
    return unnamed or any(is_within(item, each) for each in held)


def _nothing_lost(case: Case, effects: set[str], seen: Observed) -> None:
    if "discards" in effects:
        return
    owed = [case.records[index] for index in seen.acknowledged] if "serves" in effects else case.records
    missing = set(leaves(owed, wanted_only="drops" in effects)) - _delivered(case, seen)
    lost = [item for item in sorted(missing) if not _is_on_record(item, effects, seen)]
    require(not lost, "an item is neither delivered nor on record", lost)


def _delivered(case: Case, seen: Observed) -> set[str]:
    outputs = {"file results"} if case.flow.output else _own_outputs(case)
    return {item for place, ids in _deliveries(seen).items() if place in outputs for item in ids}


def _own_outputs(case: Case) -> set[str]:
    return {f"{kind} {part.name}" for part in case.flow.root.holes[-1][0].walk() for kind in ("file", "call")}


def _nothing_doubled(case: Case, effects: set[str], seen: Observed) -> None:
    if "serves" in effects:  # A request that is sent again is a new item.
        return
    given = Counter(leaves(case.records))
    # With --yes, a step after a gather appends the new result, which holds the finished siblings too.
    appends_again = {"gathers", "appends"} <= effects and any(each.command == "retry" for each in seen.processes)
    # So does a split or a batch after a gather, whose results have no line of their own to replace.
    if any(part.name in seen.repeated_steps and {"flat", "groups"} & {*part.effects} for part in case.flow.root.walk()):
        again = {_record_of(item) for item in seen.retried}
        given = Counter(item for item in given.elements() if _record_of(item) not in again)
    for place, ids in _deliveries(seen).items():
        if appends_again and place != "file results":
            continue
        doubled = [item for item in given if ids[item] > given[item]]
        require(place.startswith("call") or not doubled, "a file has an item twice", (place, doubled))


def _refusals_on_record(case: Case, effects: set[str], seen: Observed) -> None:
    # A duplicate may do the work of an item that failed, and a server's caller is told instead.
    if effects & {"handles", "serves", "dedupes"}:
        return
    accepted = _deliveries(seen)
    last = max((call.process for call in seen.calls), default=0)
    for call in seen.calls:
        undisturbed = all(process.summary and not process.summary.reason for process in seen.processes[call.process :])
        if call.outcome != "accepted" and undisturbed and call.process == last:
            for item in ids_in(call.body)[:1]:
                is_known = item in accepted["call " + call.path] or _is_on_record(item, effects, seen)
                require(is_known, "a call failed, and its item is not on record", call)


def _results(seen: Observed) -> Iterator[tuple[str, Any]]:
    for name, content in seen.files.items():
        for line in () if name.endswith(".csv") else content.splitlines():
            try:
                yield name, json.loads(line)
            except ValueError:
                raise Violation("a file has a broken line", (name, line)) from None


def _own_results(case: Case, effects: set[str], seen: Observed) -> None:
    """Whatever an item holds that has an id, a reply or a child, must be its own. So must its serial numbers."""
    serials: dict[tuple[str, int], str] = {}

    def visit(value: Any, owner: str) -> None:
        if isinstance(value, dict):
            if is_id(value.get("id")):
                require(is_within(value["id"], owner), "a result has met the wrong item", (owner, value))
                owner = value["id"]
                for serial in ((key, number) for key, number in value.items() if key.startswith("serial_")):
                    is_own = serials.setdefault(serial, owner) == owner or "serves" in effects
                    require(is_own, "a counter gave one number twice", serial)
            value = list(value.values())
        for inner in value if isinstance(value, list) else ():
            visit(inner, owner)

    for _, result in _results(seen):
        visit(result, "item")
    for name, content in seen.files.items():
        if name.endswith(".csv"):
            require(not ids_in(content.decode().splitlines()[0]), "a table has no header", content)


def _alike(seen: Observed) -> Iterator[list[Call]]:
    found = defaultdict(list)
    for call in seen.calls:
        if ids_in(call.body):
            found[call.path, call.body].append(call)
    return iter(found.values())


def _keys(case: Case, effects: set[str], seen: Observed) -> None:
    firsts: dict[str, Call] = {}
    for call in (call for call in seen.calls if call.key):
        first = firsts.setdefault(call.key, call)
        # After a kill it is the same call of the same item, even if a reply that it quotes was lost and came anew.
        is_again = seen.processes[first.process].summary is None and first.process < call.process
        is_same = first.body == call.body or (is_again and ids_in(first.body)[:1] == ids_in(call.body)[:1])
        require(first.path == call.path and is_same, "two calls share a key", (first, call))
    if not effects & {"serves", "dedupes"}:  # Otherwise equal requests may be those of different items.
        for calls in _alike(seen):
            for earlier, later in pairwise(calls):
                is_kept = earlier.outcome != "unknown" or earlier.key == later.key
                require(is_kept, "a call of unknown outcome changed its key", (earlier, later))


def _repeats(case: Case, effects: set[str], seen: Observed) -> None:
    for calls in () if effects & {"serves", "dedupes"} else _alike(seen):
        for call in (call for call in calls[:-1] if call.outcome == "accepted"):
            process = seen.processes[call.process]
            was_open = process.summary is None and process.ended - call.ended < _UNCOMMITTED_SECONDS
            # A sibling's failure may cancel a call whose reply is on its way. It then keeps its key.
            was_cancelled = _cancels(case) and call.key == calls[-1].key
            require(was_open or was_cancelled, "a write that had succeeded was made again", calls)


def _cancels(case: Case) -> bool:
    return case.flow.mentions("stop-on-exception: true") or case.flow.mentions("raise")


def check_resumed(case: Case, seen: Observed, unbroken: Observed) -> None:
    """A run that was stopped and resumed equals one that was not."""
    effects = case.flow.effects
    if "serves" in effects or seen.is_fixed or unbroken.is_fixed:  # Otherwise each call had the same fate in both.
        return
    if "races" in effects and (unbroken.calls or case.flow.mentions("sleep") or case.flow.mentions("limit")):
        # Which item comes first to shared state is up to the timing of the calls, in an unbroken run too.
        has_failed = any(run.failures for run in (*seen.runs, *unbroken.runs))
        if not (has_failed or (_cancels(case) and "handles" in effects)):
            _same_deliveries(case, seen, unbroken, "a resume")
        return
    mine, theirs = (_files(each, ordered="appends" not in effects) for each in (seen, unbroken))
    require(mine == theirs, "a resume gave other files", (mine, theirs))
    mine, theirs = (_numbers(each.runs[0].state.counts) for each in (seen, unbroken))
    require(mine == theirs, "a resume gave other counts", (mine, theirs))
    mine, theirs = (sorted(str((f["path"], f["step"])) for f in each.runs[0].failures) for each in (seen, unbroken))
    require(mine == theirs, "a resume gave other failures", (mine, theirs))
    _same_deliveries(case, seen, unbroken, "a resume")


def _files(seen: Observed, *, ordered: bool) -> dict[str, Any]:
    """Steps that append to a file do so in the order in which concurrent items reach them."""
    return seen.files if ordered else {name: sorted(content.splitlines()) for name, content in seen.files.items()}


def check_retried(case: Case, seen: Observed, faultless: Observed) -> None:
    """After a fix and a retry, all has arrived that would have if nothing had been wrong."""
    effects = case.flow.effects
    left = [failure for run in seen.runs for failure in run.failures]
    # The journal holds no streamed record whole. It says so, and the input is kept for another run.
    fails_whole = any(run.state.needs_input for run in seen.runs) and any(len(each["path"]) == 1 for each in left)
    if fails_whole or any(run.failures for run in faultless.runs):
        return
    require(not left, "a retry left failures", left)
    if not effects & {"handles", "discards", "serves"}:  # A failure that the flow has dealt with is not retried.
        _same_deliveries(case, seen, faultless, "a retry")


def _same_deliveries(case: Case, seen: Observed, expected: Observed, what: str) -> None:
    wanted = set(leaves(case.records))
    mine, theirs = (
        {(place, item) for place, ids in _deliveries(each).items() for item in ids if item in wanted}
        for each in (seen, expected)
    )
    require(mine == theirs, f"{what} delivered other items", {"more": mine - theirs, "fewer": theirs - mine})

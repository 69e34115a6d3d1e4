"""Records finished calls, and answers them from the record on a resume or in a retry.

On a resume, each call gets the outcome that it had. In a retry, and on a resume with another flow:

    a read                                         is made again
    a write that succeeded, with the same request  is answered from the record
    a write whose outcome is unknown, likewise     is made again under its idempotency key
    any other                                      is made under a new key

A reply that gave a token, or that could not be stored, never answers a call, on a resume either.
What state has answered an item, and which output has it, are recorded in the same way.

Code that runs between one reply and the next request is several times slower than in a loop, since it has left the
processor's cache each time. So a call that ends is only put in a list, and the rest is done for a whole group.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from functools import cache, reduce
from time import perf_counter
from typing import Any, Literal, get_type_hints

import msgspec
from msgspec import Struct
from xxhash import xxh3_64_intdigest

from fanfold.base.errors import ItemError
from fanfold.base.secrets import credentials_within
from fanfold.base.traits import traits_of
from fanfold.journal import codec, encryption
from fanfold.journal.call_groups import CallGroup, CallId, Families, Recorded, RecordedCalls
from fanfold.journal.keys import CallKeys, index_of
from fanfold.runtime.effects import Call, EffectSite
from fanfold.runtime.lineage import INDEX, PARENT, Lineage, key_of
from fanfold.runtime.recorder import Point

GROUP_SIZE = 60
"""With a pool of open calls, what a crash can repeat stays under two pools."""
GROUP_SECONDS = 0.05
MOST_GROUP_BYTES = 900_000_000
"""SQLite refuses a row of a billion bytes."""
_LARGE_WRITE, _TURNS_TO_COMMIT = 256, 8
"""Notes on so many items wait so many turns of the loop for their block's commit, which makes them needless."""
_MOST_HELD = 256
"""Calls of open items that stay in memory if no resume can need them. Most are never stored."""
_WHOLE_RECORD = 2**62
_CANCELLED = ItemError("it was cancelled", kind="cancelled")
_NO_VERDICT = (None, 502, 504)
"""Statuses with which the service may have acted all the same."""
_NOWHERE: Point = (-_WHOLE_RECORD, 0)
_Finished = tuple[Call, Any, Any]
"""A call, its request and its outcome."""


class Replay(Struct, frozen=True):
    """How a job uses the calls that are on record."""

    kind: Literal["resume", "new flow", "retry"] = "resume"
    fresh: bool | frozenset[str] = False
    """Whether calls that succeeded are made again, or the steps whose calls are."""
    number: int = 0
    """Which of the run's retries it is. One that is started again after an interruption is the same."""
    is_from_format_1: bool = False
    """Such a run forgot the calls of records that had ended, and made its keys in another way."""


class _Note(Struct):
    """Answers of state, or deliveries to an output."""

    entry: str
    seed: str | None
    name: str
    items: list[Lineage]
    answer: Any
    bodies: list[Any] | None
    is_write: bool


class CallLog:
    def __init__(self, recorded: RecordedCalls, replay: Replay, flush: Callable[[], None], *, replayable: bool) -> None:
        """`flush` is asked to store the groups. If the input is not `replayable`, only a retry can need a call."""
        self._recorded, self._replay, self._flush, self._replayable = recorded, replay, flush, replayable
        self._compares = replay.kind != "resume"
        self._looks_up = bool(recorded) or replay.kind == "retry"
        self.keys = CallKeys(numbers_first_turn=replay.is_from_format_1)
        self._followed: dict[CallId, CallId] = {}
        self._found_again: set[CallId] = set()
        self._finished: list[_Finished] = []
        self._oldest_before: dict[str, Point] | None = None
        self._notes: list[_Note] = []
        self._attend_at = 1 if replayable else GROUP_SIZE
        """How many finished calls there may be before something has to be done. It is 1 while no timer is set."""
        self._is_flush_due = False
        self.oldest_open: dict[str, Callable[[], Point]] = {}
        self._latencies, self._waited = defaultdict[str, list[float]](list), defaultdict[str, float](float)
        self.unanswered: list[Lineage] | None = None
        """While this is a list, no call is made, and the item of each that is not on record is added."""
        self.answered = 0
        """Calls that a retry has answered from the record."""

    async def perform(self, call: Call, request: Any) -> Any:
        site = call.site
        if site.repeats:  # A failed attempt does not count as an occurrence, so the next attempt has the same key.
            use = f"{key_of(call.lineage)}/{site.name}"
            occurrences = call.block.occurrences if call.occurrences is None else call.occurrences
            call.occurrence = occurrences.get(use, 0)
        if self._looks_up and (found := self._look_up(call, request)) is not None:
            outcome, call.block.answered_from_record = _restored(found.outcome, site), True
        elif self.unanswered is not None:
            self.unanswered.append(call.lineage)
            outcome = ItemError("the call is not on record")
        else:
            began = perf_counter()
            try:
                outcome = await site.perform(call, request)
            except ItemError as error:
                outcome = error
            except BaseException:
                self._finished.append((call, request, _CANCELLED))
                raise
            self._latencies[site.name].append(perf_counter() - began - call.waited)
            if call.waited:
                self._waited[site.name] += call.waited
            call.block.answered_from_record = False
            self._finished.append((call, request, outcome))
            if len(self._finished) >= self._attend_at:
                self._attend(call)
            # A failure that is lost could succeed on a resume, and the item's next call would differ under one key.
            if site.is_output or isinstance(outcome, ItemError):
                self.flush_soon()
        if isinstance(outcome, ItemError):
            raise outcome
        if site.repeats:
            occurrences[use] = occurrences.get(use, 0) + 1
        return outcome

    def take_times(self) -> Iterator[tuple[str, list[float], float]]:
        """Gives each step whose calls have ended since, with their times and the sum of their waits for a turn."""
        while self._latencies:
            step, latencies = self._latencies.popitem()
            yield step, latencies, self._waited.pop(step, 0.0)

    def _look_up(self, call: Call, request: Any) -> Recorded | None:
        """Gives what answers the call, or else sets the salt of its key."""
        if self._compares:
            return self._compare(call, request)
        untaken = self._recorded.untaken(self.keys.family_of(call), index_of(call))
        while untaken:
            found = untaken.pop(0)
            call.salt = found.salt
            if _gave_token(request, found):
                call.salt = _next_salt([found], 0)
                return None
            if not (_is_unknown(found.outcome) or (call.site.is_output and _was_unavailable(found.outcome))):
                return found
        return None

    def _follow_item(self, call: Call, digest: int) -> None:
        """Finds a write by its request, since a fix may have moved its step, or its item in a later split.

        Each write on record stands for one call, and only among items that all run again.
        """
        own: CallId = self.keys.family_of(call), index_of(call)
        if own not in self._followed:
            scope = call.block.scope_run_afresh(call.lineage)
            if not (earlier := scope and self._recorded.writes_with(digest, scope)):
                return
            found = next((each for each in [own] * (own in earlier) + earlier if each not in self._found_again), None)
            self._followed[own] = found or (self.keys.family(own[0], call.lineage, "once more"), own[1])
            self._found_again.add(self._followed[own])
        call.family, call.index = self._followed[own]

    def _compare(self, call: Call, request: Any) -> Recorded | None:
        digest, is_retry = _digest(request, call), self._replay.kind == "retry"
        if digest:
            self._follow_item(call, digest)
        entries = self._recorded.all(call.family or self.keys.family_of(call), index_of(call))
        if not entries:  # It may have been open when the run was killed, so it keeps its first key if it can.
            call.salt = f"1:{digest:x}" if is_retry and (not digest or self._replay.is_from_format_1) else ""
            return None
        is_own = traits_of(call.site.perform).in_process
        same = [entry for entry in entries if entry.digest in (0, digest) or (is_own and not is_retry)]
        if same and not isinstance(same[-1].outcome, ItemError | codec.Omitted):
            is_made_again = is_retry and (not digest or self._is_fresh(call.site.name))
            if is_own or not (is_made_again or _gave_token(request, same[-1])):
                self.answered += is_retry and not is_own
                return same[-1]
        elif same and getattr(same[-1].outcome, "status", None) in _NO_VERDICT:
            call.salt = same[-1].salt
            return None
        call.salt = _next_salt(entries, digest)
        return None

    def _is_fresh(self, step: str) -> bool:
        fresh = self._replay.fresh
        return fresh if isinstance(fresh, bool) else step in fresh

    # State and deliveries.

    def answer(self, entry: str, seed: str, name: str, item: Lineage, ask: Callable[[], Any], *, lasts: bool) -> Any:
        """What that state answered the item before, or else now. An answer that `lasts` holds in a retry too."""
        if not lasts and self._replay.number:
            name += f" in retry {self._replay.number}"
        if self._recorded and (untaken := self._recorded.untaken(self.keys.family(seed, item, name), item[INDEX] or 0)):
            return untaken.pop(0).outcome
        answer = ask()
        self._notes.append(_Note(entry, seed, name, [item], answer, None, lasts))
        return answer

    def keep_answer(self, call: Call, name: str, answer: Any) -> None:
        block = call.block
        self._notes.append(_Note(block.entry, block.seed, f"{call.step} {name}", [call.lineage], answer, None, True))

    def kept_answers(self, call: Call, name: str) -> list[Any]:
        family = self.keys.family(call.block.seed, call.lineage, f"{call.step} {name}")
        kept = [] if self._is_fresh(call.site.name) else self._recorded.all(family, call.lineage[INDEX] or 0)
        return [entry.outcome for entry in kept]

    def note_delivered(
        self, entry: str, seed: str | None, output: str, items: list[Lineage], bodies: list[Any] | None
    ) -> None:
        self._notes.append(_Note(entry, seed, f"output {output}", items, True, bodies, True))
        if not self._replayable and len(self._notes) >= self._attend_at:
            self._hold_or_flush()

    def has_delivered(self, seed: str | None, output: str, item: Lineage, body: Any) -> bool:
        if not self._recorded:
            return False
        untaken = self._recorded.untaken(
            self.keys.family(seed, item, _with_body(f"output {output}", body)), item[INDEX] or 0
        )
        return bool(untaken and untaken.pop(0))

    # Groups.

    def flush_soon(self) -> None:
        """Once all that ends in this turn of the event loop has."""
        if self._replayable and not self._is_flush_due:
            import asyncio

            self._is_flush_due = True
            is_large = bool(self._notes) and len(self._notes[-1].items) >= _LARGE_WRITE
            asyncio.get_running_loop().call_soon(self._flush_due, _TURNS_TO_COMMIT if is_large else 0)

    def _flush_due(self, turns: int) -> None:
        if turns:
            import asyncio

            asyncio.get_running_loop().call_soon(self._flush_due, turns - 1)
            return
        self._is_flush_due = False
        if self._finished or self._notes:
            self._flush()

    def _attend(self, last: Call) -> None:
        if not self._replayable:
            self._hold_or_flush()
        elif self._attend_at == 1:
            self._attend_at = GROUP_SIZE
            last.session.clock.call_later(GROUP_SECONDS, self._on_timer)
        else:
            self._flush()

    def _on_timer(self) -> None:
        self._attend_at = 1
        if self._finished:
            self._flush()

    def _hold_or_flush(self) -> None:
        self._forget_committed(())
        held = max(len(self._finished), len(self._notes))
        self._attend_at = GROUP_SIZE + held * (held <= _MOST_HELD)
        if held > _MOST_HELD:
            self._flush()

    @property
    def is_flush_needed(self) -> bool:
        """Whether a commit is to take the groups. Without a resume to come, that can wait until there are many."""
        return self._replayable or max(len(self._finished), len(self._notes)) > _MOST_HELD

    def _forget_committed(self, failed: Collection[int]) -> None:
        """What is committed and did not fail will never be asked for."""
        oldest = {entry: oldest_open() for entry, oldest_open in self.oldest_open.items()}
        if self._replayable and oldest == self._oldest_before:
            return
        self._oldest_before = oldest

        def is_needed(entry: str, item: Lineage) -> bool:
            point = point_of(item)
            return point >= oldest.get(entry, _NOWHERE) or point[0] in failed

        self._finished = [
            (call, request, outcome)
            for call, request, outcome in self._finished
            if is_needed(call.block.entry, call.lineage)
            and (self._replayable or not getattr(request, "is_read", False))
        ]
        for note in self._notes:
            if (
                len(note.items) > 1
                and not failed
                and max(map(point_of, (note.items[0], note.items[-1]))) < oldest.get(note.entry, _NOWHERE)
            ):
                note.items = []
            kept = [at for at, item in enumerate(note.items) if is_needed(note.entry, item)]
            note.items, note.bodies = [note.items[at] for at in kept], note.bodies and [note.bodies[at] for at in kept]
        self._notes = [note for note in self._notes if note.items]

    def take_groups(self, failed: Collection[int] = ()) -> Iterator[CallGroup]:
        """`failed` are the positions of records that have just been committed with failures."""
        if not (self._finished or self._notes):
            return
        self._forget_committed(failed)
        by_entry: dict[str, list[_Entry]] = {}
        for call, request, outcome in self._finished:
            family, digest = call.family or self.keys.family_of(call), _digest(request, call)
            entry = (family, call.lineage, index_of(call), outcome, digest, call.salt, digest != 0)
            by_entry.setdefault(call.block.entry, []).append(entry)
        for note in self._notes:
            for at, item in enumerate(note.items):
                family = self.keys.family(
                    note.seed, item, _with_body(note.name, note.bodies[at]) if note.bodies else note.name
                )
                by_entry.setdefault(note.entry, []).append(
                    (family, item, item[INDEX] or 0, note.answer, 0, "", note.is_write)
                )
        self._finished, self._notes = [], []
        for name, entries in by_entry.items():
            yield from _grouped(name, entries)


_Entry = tuple[str, Lineage, int, Any, int, str, bool]
"""A family, an item, its index, the outcome, the digest, the salt, and whether it is a write."""


def _grouped(name: str, entries: list[_Entry]) -> Iterator[CallGroup]:
    families: Families = {}
    for family, item, index, outcome, digest, salt, _ in entries:
        if family not in families:
            families[family] = []
        families[family] += index, outcome, digest, salt, key_of(item) if digest else None
    data = codec.encode(families)
    if len(data) > MOST_GROUP_BYTES and (half := len(entries) // 2):
        yield from _grouped(name, entries[:half])
        yield from _grouped(name, entries[half:])
        return
    points = [point_of(entry[1]) for entry in entries]
    yield CallGroup(name, min(points)[0], max(points), any(entry[6] for entry in entries), encryption.seal(data))


def point_of(item: Lineage) -> Point:
    """The item's record, and its ancestor among the record's children."""
    child, own = None, item[INDEX]
    while (item := item[PARENT]) is not None:
        child, own = own, item[INDEX]
    return own, _WHOLE_RECORD if child is None else child


def _next_salt(entries: list[Recorded], digest: int) -> str:
    return f"{max(int(entry.salt.partition(':')[0] or 0) for entry in entries) + 1}:{digest:x}"


def _gave_token(request: Any, found: Recorded) -> bool:
    if hasattr(request, "gave_token"):
        return bool(request.gave_token(found.outcome))
    return isinstance(found.outcome, dict) and "access_token" in found.outcome  # From the user's own Python.


def _was_unavailable(outcome: Any) -> bool:
    """A run stops for an output that stays so. If its resume got the same answers, it could never go on."""
    return isinstance(outcome, ItemError) and (outcome.status in (None, 408, 429) or (outcome.status or 0) > 500)


def _is_unknown(outcome: Any) -> bool:
    return type(outcome) is codec.Omitted or (isinstance(outcome, ItemError) and outcome.kind == _CANCELLED.kind)


def _digest(request: Any, call: Call) -> int:
    """It is 0 for a read. Credentials do not count, so a request with a rotated one is the same."""
    if getattr(request, "is_read", False):
        return 0
    encoded = codec.encode([call.block.seed, getattr(request, "identity", request)])
    if credentials := credentials_within(encoded):
        encoded = codec.encode(_without(credentials, codec.decode(encoded)))
    return xxh3_64_intdigest(encoded) or 1


def _without(credentials: list[bytes], value: Any) -> Any:
    if isinstance(value, str):
        return _without(credentials, value.encode(errors="surrogatepass"))
    if isinstance(value, bytes):
        return reduce(lambda data, credential: data.replace(credential, b"\0"), credentials, value)
    if isinstance(value, dict):
        return {key: _without(credentials, entry) for key, entry in value.items()}
    return [_without(credentials, entry) for entry in value] if isinstance(value, list) else value


def _with_body(name: str, body: Any) -> str:
    return name if body is None else f"{name} {xxh3_64_intdigest(codec.encode(body)):x}"


def _restored(outcome: Any, site: EffectSite) -> Any:
    if isinstance(outcome, ItemError):
        return outcome
    result_type = _result_type(site.perform)
    return outcome if result_type is None else msgspec.convert(outcome, result_type)


@cache
def _result_type(perform: Callable[..., Any]) -> Any:
    """A Struct is stored as its fields, and rebuilt from the annotation of the function that gave it."""
    annotations = {"return": getattr(perform, "__annotations__", {}).get("return")}
    holder: Any = type("Holder", (), {"__annotations__": annotations})
    try:
        hint = get_type_hints(holder, getattr(perform, "__globals__", {}))["return"]
    except NameError:
        return None
    return hint if isinstance(hint, type) and issubclass(hint, msgspec.Struct) else None

"""A run's failures: by cause, by a search, and one by one. Each answer is a page of a bounded size.

A failure's row is replaced when its record ends, and its number may then go to another. So a cause is known by a
digest, and an item by its path.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import lru_cache
from hashlib import blake2b
from itertools import islice
from typing import Any

from fanfold.base.errors import ItemError, UsageError
from fanfold.base.masked_values import masked, masked_context, redacted
from fanfold.base.secrets import is_revealed, mask
from fanfold.base.sources import python_flow_named
from fanfold.formats.json import parse_json
from fanfold.formats.python_values import as_shown
from fanfold.journal.database import Database
from fanfold.journal.folder import find_run
from fanfold.ui.previews import as_block, as_line, as_text
from fanfold.ui.run_list import Answer

ROWS_ON_A_PAGE = 50
_LINES_AROUND = 3
_LONGEST_TRACEBACK = 20_000
_OPEN = "FROM failures WHERE retried_by IS NULL"
_CAUSES = f"SELECT step, cause, min(id), count(*) {_OPEN} GROUP BY step, cause"


def list_causes(run: str, after: int) -> Answer:
    """The commonest come first. `after` is how many to skip."""
    with _reading(run) as database:
        rows = list(database.rows(f"{_CAUSES} ORDER BY 4 DESC, 3 LIMIT ? OFFSET ?", ROWS_ON_A_PAGE + 1, after))
        causes = []
        for step, cause, first, count in rows[:ROWS_ON_A_PAGE]:
            details = _shown(database.decode(database.value("SELECT details FROM failures WHERE id = ?", first)))
            words = {field: details[field] for field in ("step", "error", "location")}
            causes.append({"key": _key_of(step, cause), "count": count, **words})
    return {"rows": causes, "next": after + ROWS_ON_A_PAGE if rows[ROWS_ON_A_PAGE:] else None}


def _reading(run: str) -> Database:
    """All that is read through it is of one moment, though the run goes on."""
    database = Database(find_run(run))
    database.value("BEGIN")
    return database


def _key_of(step: str | None, cause: str) -> str:
    return blake2b(ascii((step, cause)).encode(), digest_size=8).hexdigest()


def list_failures(run: str, after: int, *, cause: str, step: str, search: str, item: str) -> Answer:
    """Gives those after the one with that number. Each filter that is not empty has to hold."""
    with _reading(run) as database:
        conditions, values = ["id > ?"], list[object]([after])
        if cause:
            known = (row[:2] for row in database.rows(_CAUSES) if _key_of(*row[:2]) == cause)
            conditions.append("step IS ? AND cause = ?")
            values += next(known, (None, None))
        if step:
            conditions.append("step = ?")
            values.append(step)
        query = f"SELECT id, details, context {_OPEN} AND {' AND '.join(conditions)} ORDER BY id"
        rows = _matching(database, database.rows(query, *values), _folded(search), item)
        found = list(islice(rows, ROWS_ON_A_PAGE + 1))
    page = found[:ROWS_ON_A_PAGE]
    return {"rows": page, "next": page[-1]["id"] if found[ROWS_ON_A_PAGE:] else None}


def _matching(database: Database, rows: Iterator[Any], wanted: str, item: str) -> Iterator[Answer]:
    """Only what may be shown is found. Masking is slow, so it is done only for what has the words without it."""
    slots_of: Callable[[int | None], Answer] = lru_cache(1)(lambda context: _slots(database, context))
    parent_has_it = lru_cache(1)(lambda context: wanted in _folded(_own_fields(slots_of(context))))
    hidden = database.read_state().hidden_slots
    for number, stored, context in rows:
        details = database.decode(stored)
        if item and item != _address_of(details):
            continue
        if wanted and not (_has_words(details, wanted) or parent_has_it(context)):
            continue
        details = _shown(details)
        is_found = not wanted or _has_words(details, wanted)
        if is_found or wanted in _folded(_own_fields(masked_context(slots_of(context), hidden))):
            listed = {field: details[field] for field in ("step", "error")}
            yield {"id": number, **_names_of(details), **listed, "item": as_line(details["item"])}


def _has_words(details: Answer, wanted: str) -> bool:
    parts = (_place_of(details), details["step"] or "", details["error"], as_shown(details["item"]))
    return any(wanted in _folded(part) for part in parts)


def _folded(value: Any) -> str:
    """A search ignores case, spaces and quotes, so that a field and its value can be typed as they are shown."""
    text = value.decode(errors="replace") if isinstance(value, bytes) else str(value)
    return text.casefold().replace(" ", "").replace('"', "").replace("'", "")


def _own_fields(value: Any) -> Any:
    """Leaves out a parent's arrays, through which an item would be found by any of its siblings."""
    if not isinstance(value, dict):
        return value
    return {name: _own_fields(entry) for name, entry in value.items() if not isinstance(entry, list)}


def _names_of(details: Answer) -> Answer:
    return {"address": _address_of(details), "place": _place_of(details)}


def _address_of(details: Answer) -> str:
    return ".".join(map(str, details["path"])) or "input"


def _place_of(details: Answer) -> str:
    record, _, ordinals = _address_of(details).partition(".")
    return (
        "the input" if not details["path"] else f"record {record}, item {ordinals}" if ordinals else f"record {record}"
    )


def describe_failure(run: str, number: int) -> Answer:
    query = (
        "SELECT details, context, unit, path, text FROM failures LEFT JOIN versions ON digest = version "
        "WHERE id = ? AND details NOT NULL"
    )
    with _reading(run) as database:
        if (row := next(database.rows(query, number), None)) is None:
            raise UsageError("this failure is no longer recorded")
        stored, context, unit, path, text = row
        details, slots = _shown(database.decode(stored)), _slots(database, context)
        slots = masked_context(slots, database.read_state().hidden_slots)
        text = database.decode(text) if isinstance(text, bytes) else text
        is_live = database.format > 1 and database.value("SELECT 1 FROM live_failures WHERE id = ?", number)
    return details | {
        **_names_of(details),
        "item": as_block(details["item"]),
        "context": [
            (name, as_block(value, is_parent=True)) for name, value in slots.items() if value not in (None, {})
        ],
        "excerpt": text and _excerpt(details["location"], path, mask(text)),
        "traceback": as_text(details.get("traceback") or "", _LONGEST_TRACEBACK),
        "lacks_retry": unit is None and path is not None and not is_live,
    }


def _slots(database: Database, context: int | None) -> Answer:
    stored = database.value("SELECT slots FROM contexts WHERE id = ?", context)
    return {name: _parsed(value) for name, value in as_shown(database.decode(stored) if stored else {}).items()}


def _parsed(value: Any) -> Any:
    """A body that the flow has not changed may be stored as it was read."""
    if isinstance(value, bytes) and value.lstrip().startswith((b"{", b"[")):
        with suppress(ItemError):
            return parse_json(value)
    return value


def _shown(details: Answer) -> Answer:
    item = redacted(details["item"]) if details.pop("is_hidden", False) else _parsed(details["item"])
    item, unmasked = masked(as_shown(item)), details.pop("unmasked", details["error"])
    location = details["location"] and as_text(details["location"])
    error = as_text(unmasked if is_revealed() else details["error"])
    return details | {"error": error, "item": item, "location": location}


def _excerpt(location: str | None, path: str, text: str) -> Answer | None:
    """None if it failed in another file, such as an action's template, whose text is not recorded."""
    file, line, _ = (location or "::").rsplit(":", 2)
    path, _ = python_flow_named(path) or (path, None)
    if not line.isdecimal() or (file != path and not (path.endswith(f"/{file}") or file.endswith(f"/{path}"))):
        return None
    first = max(int(line) - _LINES_AROUND, 1)
    lines = text.rstrip().split("\n")[first - 1 : int(line) + _LINES_AROUND]
    return {"first": first, "line": int(line), "lines": list(map(as_text, lines))}

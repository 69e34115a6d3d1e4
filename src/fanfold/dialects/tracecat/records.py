"""Keeps each action's result and error in slots, and holds the run-time helpers that fill them."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import takewhile
from typing import Any

from fanfold.base.errors import ItemError
from fanfold.base.spans import Span
from fanfold.base.traits import forwards, inline, pure, returns
from fanfold.formats.lazy_array import LazyArray
from fanfold.languages.tracecat.values import describe
from fanfold.plan.build import NULL, TRUE, call, is_
from fanfold.plan.nodes import Cond, Const, DictOf, Expr, Set, Slot, Steps
from fanfold.runtime.block import BlockResult
from fanfold.runtime.gather import Gather
from fanfold.runtime.lineage import INDEX, SITE, Lineage, ancestry

FIELDS = ("result", "result_typename", "error", "error_typename")
_ROOT_STREAM = "<root>:0"


def result_slot(ref: str) -> str:
    return f"{ref}.result"


def error_slot(ref: str) -> str:
    return f"{ref}.error"


def ran_slot(ref: str) -> str:
    return f"{ref}.ran"


def set_record(ref: str, result: Expr, error: Expr = NULL) -> Steps:
    return Set(result_slot(ref), result), Set(error_slot(ref), error), Set(ran_slot(ref), TRUE)


def read_record(field: str | None, result: Expr, error: Expr, ran: Expr) -> Expr:
    """One field, or with None the whole record. All of it is null until the action has run."""
    fields = {
        "result": result,
        "result_typename": Cond(ran, call(_type_name, result), NULL),
        "error": error,
        "error_typename": Cond(is_(error, NULL), NULL, call(_type_name, error)),
    }
    return fields[field] if field else Cond(ran, DictOf(tuple((Const(k), v) for k, v in fields.items())), NULL)


def read_action(ref: str, field: str | None) -> Expr:
    return read_record(field, Slot(result_slot(ref)), Slot(error_slot(ref)), Slot(ran_slot(ref)))


@pure
@returns(str)
def _type_name(value: Any) -> str:
    return type(value).__name__


def blame(error: ItemError, ref: str, span: Span) -> ItemError:
    """The error belongs to the action, wherever in a template or a child workflow it arose."""
    error.step, error.span = ref, error.span or span
    for sibling in error.siblings:
        sibling.step = sibling.step or ref
    return error


def error_type(error: ItemError) -> str:
    return "TimeoutError" if error.kind == "timeout" else "ExecutionError"


def _error_object(error: ItemError, stream_id: str) -> dict[str, Any]:
    return {
        "ref": error.step,
        "message": str(error),
        "type": error_type(error),
        "expr_context": "ACTIONS",
        "attempt": error.attempts,
        "stream_id": stream_id,
        "children": None,
    }


def error_object(error: ItemError, lineage: Lineage) -> dict[str, Any]:
    return _error_object(error, _stream_id(lineage))


class GatherFailure(ItemError):
    """A gather with `error_strategy: raise` had streams that failed."""

    stream_id: str
    scatter: str
    stream_errors: Sequence[tuple[int | None, ItemError]]


def root_error_object(error: ItemError) -> dict[str, Any]:
    """Describes the error that failed a whole run."""
    if not (isinstance(error, GatherFailure) and error.ends_record):
        return _error_object(error, _ROOT_STREAM)
    outer = f"{error.stream_id}/{error.scatter}"
    children = [_error_object(each, f"{outer}:{index}") for index, each in error.stream_errors]
    return _error_object(error, error.stream_id) | {"children": children}


def _stream_id(lineage: Lineage) -> str:
    streams = takewhile(lambda level: level[SITE].kind == "split", ancestry(lineage))
    return "/".join([_ROOT_STREAM, *reversed([f"{level[SITE].name}:{level[INDEX]}" for level in streams])])


class Remembered(dict[str, Any]):
    """A stream's first error, as plain data for the journal. In the run that made it, it also has the original."""

    original: ItemError


def remember(error: ItemError) -> Remembered:
    found = Remembered(step=error.step, message=str(error), kind=error.kind, attempts=error.attempts)
    found.original = error
    return found


def recall(found: dict[str, Any]) -> ItemError:
    if isinstance(found, Remembered):
        return found.original
    error = ItemError(found["message"], kind=found["kind"])
    error.step, error.attempts = found["step"], found["attempts"]
    return error


def record_failure(block: BlockResult, found: dict[str, Any]) -> None:
    """A side branch failed in a stream that still gave its value. The branch counts as an item of its own."""
    block.fail(recall(found))


@forwards
@inline("{0}", list)
def as_collection(value: Any) -> Any:
    if not isinstance(value, list | LazyArray):
        raise ItemError(f"the collection of a scatter must be a list, not {describe(value)}", kind="split")
    return value


def stream_errors(outcomes: Gather, scatter: str, lineage: Lineage) -> list[dict[str, Any]]:
    outer = _stream_id(lineage)
    return [_error_object(failed.error, f"{outer}/{scatter}:{failed.index}") for failed in outcomes.failures]


def with_errors(outcomes: Gather, errors: list[dict[str, Any]]) -> list[Any]:
    """The values, with each error object in its stream's place."""
    merged, taken = [], 0
    for failed, error in zip(outcomes.failures, errors, strict=True):
        merged += [*outcomes.values[taken : failed.position], error]
        taken = failed.position
    return [*merged, *outcomes.values[taken:]]


def run_failure(first: ItemError, scatter: str, gather: str, span: Span, lineage: Lineage) -> ItemError:
    """What a gather with `error_strategy: raise` makes of its streams' errors."""
    count = f"{len(first.siblings):,} items" if len(first.siblings) > 1 else "an item"
    message = f"{count} failed, first at index {first.index} in `{first.step}`: {first.message}"
    error = GatherFailure(message, kind=first.kind, status=first.status)
    error.stream_id, error.scatter = _stream_id(lineage), scatter
    error.stream_errors = [(each.index, each) for each in first.siblings or [first]]
    error.siblings, error.unfinished, error.ends_record = first.siblings, first.unfinished, True
    return blame(error, gather, span)

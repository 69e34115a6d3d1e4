"""Turns whatever generated code caught into an ItemError that knows its item and its line of the flow."""

from __future__ import annotations

from types import TracebackType

from fanfold.base.descriptors import OUT_OF_DESCRIPTORS, is_out_of_descriptors
from fanfold.base.errors import Abort, ItemError
from fanfold.runtime.lineage import Lineage

LINE_MAP = "__line_map__"
"""The global of generated code that maps a line number to a span and a step's name."""


def locate(exception: BaseException, lineage: Lineage | None) -> ItemError:
    error = exception if isinstance(exception, ItemError) else _as_item_error(exception)
    if error.span is None:
        _find_line(error, exception.__traceback__)
    if error.lineage is None:
        error.lineage = lineage
    # A traceback would keep every local of the flow alive for as long as the failure is on record.
    error.__traceback__ = error.__context__ = None
    return error


def caught(exception: BaseException, lineage: Lineage | None) -> ItemError:
    """As `locate`, for a handler, which may not have an error that ends its record."""
    error = locate(exception, lineage)
    if error.ends_record:
        raise error
    return error


def _as_item_error(exception: BaseException) -> ItemError:
    if is_out_of_descriptors(exception):  # That is not the item's fault, so it stays pending.
        raise Abort(OUT_OF_DESCRIPTORS) from None
    if isinstance(exception, RecursionError):
        return ItemError("nested or recursing too deeply")
    if isinstance(exception, KeyError):
        return ItemError(f"no key {exception}")
    return ItemError(str(exception) or type(exception).__name__)


def _find_line(error: ItemError, traceback: TracebackType | None) -> None:
    found = None
    while traceback is not None:
        if line_map := traceback.tb_frame.f_globals.get(LINE_MAP):
            found = line_map(traceback.tb_lineno) or found
        traceback = traceback.tb_next
    if found:
        error.span, error.step = found[0], error.step or found[1]

"""Holds the run-time helpers that flag a message as failed and change its metadata."""

from __future__ import annotations

from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from fanfold.base.errors import ItemError
from fanfold.base.spans import Span
from fanfold.languages.bloblang import ERROR_SOURCE, metadata_text
from fanfold.runtime.items import Batch, Item
from fanfold.runtime.metrics import Series


class Origin(Struct, frozen=True):
    """The processor that an error is blamed on."""

    step: str
    span: Span
    source: dict[str, str]
    """Its `name`, `label` and `path`, as Bloblang reads them."""
    errors: Series | None = None
    statements: tuple[Span, ...] = ()
    """Those of a mapping."""

    def source_of(self, failed_at: Span | None) -> dict[str, Any]:
        if not self.statements:
            return self.source
        statement = self.statements[0]
        if failed_at is not None and failed_at.source is statement.source:
            statement = next((each for each in reversed(self.statements) if each.start <= failed_at.start), statement)
        return self.source | {"line": statement.source.text.count("\n", 0, statement.start) + 1}


def flag(error: ItemError, previous: ItemError | None, origin: Origin) -> ItemError:
    """The message's new error, which remembers the one that it replaces."""
    if not hasattr(error, ERROR_SOURCE):
        setattr(error, ERROR_SOURCE, origin.source_of(error.span))
        error.step, error.span = origin.step, error.span or origin.span
        if origin.errors is not None:
            origin.errors.value += 1
    if previous is not None and previous.first is not error.first:
        error.first.previous = previous
    return error


def failed(item: Item, error: ItemError, origin: Origin) -> Item:
    return replace(item, error=flag(error, item.error, origin))


def all_failed(batch: Batch, cause: ItemError, origin: Origin) -> Batch:
    """Each gets an error of its own, since each is a recorded failure."""
    return [failed(item, ItemError(cause.message, kind=cause.kind, status=cause.status), origin) for item in batch]


def with_metadata(metadata: dict[str, Any], key: str, value: Any) -> dict[str, Any]:
    return {**metadata, key: value}


def as_texts(metadata: dict[str, Any]) -> dict[str, str]:
    return metadata and {name: metadata_text(value) for name, value in metadata.items()}

"""Defines the results and errors that the library returns."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import Any

from msgspec import Struct

from fanfold.base.errors import ItemError
from fanfold.base.secrets import mask
from fanfold.formats.bad_values import bad_values_as_text
from fanfold.formats.json import BodyFormat, copy_plain, parse_json
from fanfold.runtime.items import Item
from fanfold.runtime.lineage import ELEMENT, first_part, index_path


class Failure(Struct, frozen=True):
    """An item that failed."""

    path: tuple[int, ...]
    """The record's position in the input, then the item's index in each split."""
    step: str | None
    error: str
    kind: str
    """`expression`, `input`, `split`, `http`, `target`, `timeout` or `output`."""
    status: int | None = None
    attempts: int = 1
    location: str | None = None
    """`file:line:column` in the flow."""
    item: Any = None
    """The item as it was when it was split."""
    traceback: str | None = None
    """The frames of the user's own Python, if that raised the error."""

    @classmethod
    def of(cls, error: ItemError) -> Failure:
        where = str(error.span) if error.span else None
        item = bad_values_as_text(first_part(error.lineage)[ELEMENT]) if error.lineage else None
        return cls(
            index_path(error.lineage),
            error.step,
            str(error),
            error.kind,
            error.status,
            error.attempts,
            where,
            item,
            error.traceback and mask(error.traceback),
        )

    def __str__(self) -> str:
        item = f"item {'.'.join(map(str, self.path[1:]))}" if len(self.path) > 1 else None
        where = ", ".join(part for part in (self.location, self.step and f"step {self.step}", item) if part)
        return f"{where}: {self.error}" if where else self.error


class RunError(Exception):
    """The run failed: an error reached the top of the flow, or the time ran out."""

    def __init__(self, failure: Failure, failures: Sequence[Failure] = ()) -> None:
        super().__init__(failure, failures)
        self.failure = failure
        self.failures = list(failures) or [failure]
        """Every item that had failed by then."""

    def __str__(self) -> str:
        return str(self.failure)


class Message(Struct, eq=False, gc=False):
    """An item that reached the end of the flow."""

    _item: Item
    _format: BodyFormat

    def json(self) -> Any:
        """The body as plain Python values, which are the caller's own."""
        body = self._item.body
        return parse_json(body) if isinstance(body, bytes) else copy_plain(body)

    def content(self) -> bytes:
        return self._format.encode(self._item.body)

    def text(self) -> str:
        return self.content().decode(errors="replace")

    @property
    def metadata(self) -> dict[str, Any]:
        metadata: dict[str, Any] = copy_plain(dict(self._item.metadata))
        return metadata

    @property
    def error(self) -> Failure | None:
        return None if self._item.error is None else Failure.of(self._item.error)

    def __repr__(self) -> str:
        text = self._format.encode(bad_values_as_text(self._item.body)).decode(errors="replace")
        return f"Message({text!r}{f', error={self.error.error!r}' if self.error else ''})"


class Result:
    def __init__(self, messages: list[Message], failures: list[Failure]) -> None:
        self.messages = messages
        """What reached the end, in order."""
        self.failures = failures

    @cached_property
    def value(self) -> Any:
        """The body of the one message: Helix's final body, or what a Tracecat workflow returns.

        For a pipeline that ends with several messages it is a list of their bodies, and with none it is None.
        """
        values = [_value(message) for message in self.messages]
        return values if len(values) > 1 else next(iter(values), None)

    def __repr__(self) -> str:
        return f"Result({len(self.messages)} messages, {len(self.failures)} failures)"


def _value(message: Message) -> Any:
    try:
        return message.json()
    except ItemError:
        return message.text()

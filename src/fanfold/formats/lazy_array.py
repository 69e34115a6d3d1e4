"""Defines stand-ins for an array or object that is too large to hold, and that the flow only splits."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from itertools import chain
from typing import Any


class LazyArray(ABC):
    """An array that is read a chunk at a time.

    A split accepts one in place of a list, as does a function that is declared with `measures`.
    """

    is_repeatable = False
    """It can be read again from its start, however much of it was taken."""
    decode_chunk: Callable[[bytes], Any] | None = None
    """If it is read from JSON, this may be used to make a sequence of the text of a chunk."""

    @abstractmethod
    def chunks(self) -> Iterator[list[Any]]:
        """The elements, a few at a time. Raises Abort if the input breaks off."""

    async def achunks(self) -> AsyncIterator[list[Any]]:
        """The same, without blocking an event loop that is running."""
        for chunk in self.chunks():
            yield chunk

    @abstractmethod
    def __len__(self) -> int:
        """May take a pass over the input."""

    def __iter__(self) -> Iterator[Any]:
        return chain.from_iterable(self.chunks())

    def __json__(self) -> list[Any]:
        return list(iter(self))


def is_repeatable(elements: object) -> bool:
    """Whether those of a split's elements that it never came to can still be had."""
    return type(elements) is list or (isinstance(elements, LazyArray) and elements.is_repeatable)


class LazyObject:
    """An object that is read a chunk at a time.

    It is passed only to a function that is declared with `lists_entries`.
    """

    def __init__(self, entries: LazyArray) -> None:
        self.entries = entries
        """Each is a key and a value."""


ObjectEntries = Iterable[tuple[str, Any]]


def listed_entries(value: dict[str, Any] | LazyObject, convert: Callable[[ObjectEntries], list[Any]]) -> Any:
    """An array that is as lazy as the object was. `convert` gives an element for each of the entries."""
    return _Converted(value.entries, convert) if isinstance(value, LazyObject) else convert(value.items())


def keys_in(entries: ObjectEntries) -> list[str]:
    return [key for key, _ in entries]


def values_in(entries: ObjectEntries) -> list[Any]:
    return [value for _, value in entries]


def records_in(entries: ObjectEntries) -> list[dict[str, Any]]:
    return [{"key": key, "value": value} for key, value in entries]


class _Converted(LazyArray):
    def __init__(self, entries: LazyArray, convert: Callable[[ObjectEntries], list[Any]]) -> None:
        self._entries, self._convert, self.is_repeatable = entries, convert, entries.is_repeatable

    def chunks(self) -> Iterator[list[Any]]:
        return map(self._convert, self._entries.chunks())

    async def achunks(self) -> AsyncIterator[list[Any]]:
        async for chunk in self._entries.achunks():
            yield self._convert(chunk)

    def __len__(self) -> int:
        return len(self._entries)

    def __bool__(self) -> bool:
        return True

"""Holds the run-time helpers that count and group the elements of a split's array or stream."""

from __future__ import annotations

from collections.abc import AsyncIterator, Iterator
from itertools import islice
from typing import Any

from fanfold.base.traits import forwards, inline, measures
from fanfold.formats.lazy_array import LazyArray
from fanfold.functions.arrays import in_runs
from fanfold.languages.starlang import is_async_stream, is_stream


@forwards
@inline("{0}", (dict, list))
def unless_stream(value: Any) -> Any:
    return None if is_stream(value) else value


@measures
def count(elements: Any) -> int:
    return -1 if is_stream(elements) else len(elements)


@forwards
def in_groups(elements: Any, size: int) -> Any:
    """Runs of up to `size` elements, which are as lazy as the elements were."""
    if isinstance(elements, list):
        return in_runs(elements, size)
    if isinstance(elements, LazyArray):
        return _LazyGroups(elements, size)
    return _AsyncGroups(elements, size) if is_async_stream(elements) else _groups(elements, size)


def _groups(stream: Iterator[Any], size: int) -> Iterator[list[Any]]:
    try:
        while group := list(islice(stream, size)):
            yield group
    finally:
        if hasattr(stream, "close"):
            stream.close()


class _AsyncGroups:
    def __init__(self, stream: Any, size: int) -> None:
        self._stream, self._size = stream, size

    def __aiter__(self) -> _AsyncGroups:
        return self

    async def __anext__(self) -> list[Any]:
        group = []
        async for element in self._stream:
            group.append(element)
            if len(group) == self._size:
                break
        if not group:
            raise StopAsyncIteration
        return group

    async def aclose(self) -> None:
        if hasattr(self._stream, "aclose"):
            await self._stream.aclose()


class _LazyGroups(LazyArray):
    def __init__(self, elements: LazyArray, size: int) -> None:
        self._elements, self._size, self.is_repeatable = elements, size, elements.is_repeatable

    def chunks(self) -> Iterator[list[Any]]:
        held: list[Any] = []
        for chunk in self._elements.chunks():
            if groups := self._whole_groups(held, chunk):
                yield groups
        if held:
            yield [held]

    async def achunks(self) -> AsyncIterator[list[Any]]:
        held: list[Any] = []
        async for chunk in self._elements.achunks():
            if groups := self._whole_groups(held, chunk):
                yield groups
        if held:
            yield [held]

    def _whole_groups(self, held: list[Any], chunk: list[Any]) -> list[Any]:
        """What does not fill a group stays in `held`."""
        held += chunk
        whole = len(held) - len(held) % self._size
        groups = in_runs(held[:whole], self._size)
        del held[:whole]
        return groups

    def __len__(self) -> int:
        return -(-len(self._elements) // self._size)

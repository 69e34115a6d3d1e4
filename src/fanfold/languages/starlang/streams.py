"""Streams are Python iterators or async iterators. One exists only on the way from the body to a script's result."""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable, Iterator
from typing import Any

from fanfold.base.errors import ItemError
from fanfold.base.traits import forwards, inline, pure, returns
from fanfold.formats.lazy_array import LazyArray
from fanfold.languages.starlang.values import array_of, describe, plain_value

Stream = Iterator[Any] | AsyncIterator[Any]
StreamStage = Callable[[Any, int], tuple[Any, ...]]
"""Gives what an element, with its index, becomes: one value or none."""


@pure
@returns(bool)
@inline("False", (dict, list, str))
def is_stream(value: object) -> bool:
    return hasattr(value, "__next__") or hasattr(value, "__anext__")


@pure
@returns(bool)
@inline("False", (dict, list, str))
def is_async_stream(value: object) -> bool:
    return hasattr(value, "__anext__")


@forwards
@inline("{0}", (dict, list))
def collected(value: Any) -> Any:
    """A stream's elements as a list; any other value as it is. An async stream needs `collect_async`."""
    if is_async_stream(value):
        raise ItemError("an async stream cannot be collected here")
    return list(value) if is_stream(value) else value


async def collect_async(value: Any) -> Any:
    return [element async for element in value] if is_async_stream(value) else collected(value)


@forwards
@inline("{0}", list, None)
def split_elements(value: Any, streaming: bool) -> Any:
    """What a split runs over: a list, a `LazyArray`, or with `streaming` a stream."""
    if isinstance(value, list | LazyArray) or (streaming and is_stream(value)):
        return value
    if type(value) is tuple:
        return list(value)
    if is_stream(value):
        raise ItemError("cannot split a stream without `streaming: true`", kind="split")
    hint = ': use split(text, ",")' if isinstance(value, str) else ""
    raise ItemError(f"a split needs an array, found {describe(value)}{hint}", kind="split")


def as_stream(value: Any) -> Any:
    return value if is_stream(value) else iter(array_of(value))


def plain_value_lazily(value: Any) -> Any:
    return staged(value, lambda element, _: (plain_value(element),)) if is_stream(value) else plain_value(value)


def staged(source: Any, stage: StreamStage) -> Stream:
    return _AsyncStaged(source, stage) if is_async_stream(source) else _Staged(source, stage)


class _Staged:
    """Not a generator, since closing one that never started would leave its source open."""

    def __init__(self, source: Any, stage: StreamStage) -> None:
        self._source, self._stage, self._numbered = source, stage, enumerate(source)

    def __iter__(self) -> _Staged:
        return self

    def __next__(self) -> Any:
        for index, element in self._numbered:
            if results := self._stage(element, index):
                return results[0]
        raise StopIteration

    def close(self) -> None:
        if hasattr(self._source, "close"):
            self._source.close()


class _AsyncStaged:
    def __init__(self, source: Any, stage: StreamStage) -> None:
        self._source, self._stage, self._index = source, stage, -1

    def __aiter__(self) -> _AsyncStaged:
        return self

    async def __anext__(self) -> Any:
        while True:
            self._index += 1
            if results := self._stage(await anext(self._source), self._index):
                return results[0]

    async def aclose(self) -> None:
        if hasattr(self._source, "aclose"):
            await self._source.aclose()

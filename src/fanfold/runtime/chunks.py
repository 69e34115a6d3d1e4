"""The elements of an array or a stream, as many at a time as are at hand."""

from __future__ import annotations

from collections.abc import AsyncGenerator
from contextlib import aclosing, closing, nullcontext
from typing import Any

from fanfold.formats.lazy_array import LazyArray


async def chunks_of(elements: Any) -> AsyncGenerator[list[Any]]:
    """A generator that is not read to its end is closed, not drained."""
    if type(elements) is list:
        yield elements
    elif isinstance(elements, LazyArray):
        async for chunk in elements.achunks():
            yield chunk
    elif hasattr(elements, "__aiter__"):
        async with aclosing(elements) if hasattr(elements, "aclose") else nullcontext():
            async for element in elements:
                yield [element]
    else:
        with closing(elements) if hasattr(elements, "close") else nullcontext():
            for element in elements:
                yield [element]


async def multiples_of(elements: Any, size: int) -> AsyncGenerator[list[Any]]:
    """The length of every chunk but the last is a multiple of `size`."""
    held: list[Any] = []
    async with aclosing(chunks_of(elements)) as chunks:
        async for chunk in chunks:
            held += chunk
            if cut := len(held) - len(held) % size:
                yield held[:cut]
                del held[:cut]
    yield held

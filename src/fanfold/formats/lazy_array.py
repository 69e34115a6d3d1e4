"""An array too large to hold, which stands in a document where the flow only splits it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Iterator
from itertools import chain
from typing import Any


class LazyArray(ABC):
    """A split accepts one wherever it accepts a list. Only a function that `measures` it also meets one."""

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

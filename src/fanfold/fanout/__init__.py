"""`fanfold.map` and `fanfold.amap`: a function of the user's over an iterable, with no flow file."""

from __future__ import annotations

from collections.abc import AsyncGenerator, AsyncIterable, Awaitable, Callable, Generator, Iterable, Sized
from contextlib import aclosing
from typing import Any, Generic, TypeVar, Unpack, overload

from fanfold.background import iterate
from fanfold.connectors.python_calls import Outcome, PolicyOptions
from fanfold.fanout.running import Fanout

T = TypeVar("T")
R = TypeVar("R")


class Options(PolicyOptions, Generic[T], total=False):
    journal: str | None
    key: Callable[[T], object] | None
    progress: bool


@overload
def map(
    function: Callable[[T], Awaitable[R]], items: Iterable[T], /, **options: Unpack[Options[T]]
) -> Generator[Outcome[T, R], None, None]: ...
@overload
def map(
    function: Callable[[T], R], items: Iterable[T], /, **options: Unpack[Options[T]]
) -> Generator[Outcome[T, R], None, None]: ...
def map(function: Callable[[Any], Any], items: Iterable[Any], /, **options: Any) -> Generator[Any, None, None]:
    """Calls a function on each item, many at once, and gives an `Outcome` for each: lazily, and in input order.

    A plain function runs in threads, and an async one on a background loop. `items` is pulled in this thread.
    Leaving the loop stops the work. The function may raise `RetryAfter` to pause all calls.

    concurrency: most calls open at once (64).
    rate: most calls started in a second.
    retries: further attempts after an exception of `retry_on` (any). The wait doubles from `backoff` (0.1 s).
    timeout: seconds for each attempt, after which it fails with TimeoutError.
    journal: a name under which results are kept, so that running again calls only what has not succeeded.
    key: gives what identifies an item in the journal, if the item itself cannot.
    progress: draw a bar on standard error.
    """
    if not isinstance(items, Iterable) and isinstance(items, AsyncIterable):
        raise TypeError("`items` is async, so use `async for outcome in fanfold.amap(...)`")
    fanout = Fanout(function, _length(items), **options)
    return iterate(fanout.chunks, items, fanout.size)


@overload
def amap(
    function: Callable[[T], Awaitable[R]], items: Iterable[T] | AsyncIterable[T], /, **options: Unpack[Options[T]]
) -> AsyncGenerator[Outcome[T, R]]: ...
@overload
def amap(
    function: Callable[[T], R], items: Iterable[T] | AsyncIterable[T], /, **options: Unpack[Options[T]]
) -> AsyncGenerator[Outcome[T, R]]: ...
def amap(function: Callable[[Any], Any], items: Any, /, **options: Any) -> AsyncGenerator[Any]:
    """As `map`, on the caller's own event loop. `items` may be async too."""
    return _one_by_one(Fanout(function, _length(items), **options).chunks(items))


async def _one_by_one(chunks: AsyncGenerator[list[T]]) -> AsyncGenerator[T]:
    async with aclosing(chunks):
        async for chunk in chunks:
            for outcome in chunk:
                yield outcome


def _length(items: object) -> int | None:
    try:
        return len(items) if isinstance(items, Sized) else None
    except (OverflowError, TypeError):
        return None

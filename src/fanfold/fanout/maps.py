"""`fanfold.map` and `fanfold.amap`: a function of the user's over an iterable, with no flow file."""

from __future__ import annotations

from collections.abc import AsyncGenerator, AsyncIterable, Awaitable, Callable, Generator, Iterable, Sized
from typing import Any, Generic, TypeVar, Unpack, overload

from fanfold.background import iterate
from fanfold.connectors.python_policy import Outcome, PolicyOptions
from fanfold.fanout.running import Fanout
from fanfold.runtime.ordered import one_by_one

T = TypeVar("T")
R = TypeVar("R")


class Options(PolicyOptions, Generic[T], total=False):
    journal: str | None
    key: Callable[[T], object] | None
    progress: bool
    ordered: bool
    lookahead: int | None
    max_failures: int | None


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
    ordered: False gives each outcome as soon as its call ends.
    lookahead: most items started beyond the last one that was given.
    max_failures: past so many, no further call starts. The outcomes of those under way are given, and then RunError.
    """
    if not isinstance(items, Iterable) and isinstance(items, AsyncIterable):
        raise TypeError("`items` is async, so use `async for outcome in fanfold.amap(...)`")
    fanout = Fanout(function, _length(items), **options)
    return iterate(fanout.outcomes, items, fanout.size, lookahead=fanout.lookahead, loop=fanout.enclosing_loop())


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
    return one_by_one(Fanout(function, _length(items), **options).outcomes(items))


def _length(items: object) -> int | None:
    try:
        return len(items) if isinstance(items, Sized) else None
    except (OverflowError, TypeError):
        return None

"""How a built-in function is declared."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from fanfold.base.declarations import Catalog, DeclaredT, Example
from fanfold.base.traits import pure

_TOPICS = ("exchange", "arrays", "strings", "numbers", "objects", "general")
FUNCTIONS = Catalog("function", "fanfold.languages.starlang.library", _TOPICS)
Callback = Callable[..., Any]
Results = list[Any]
"""A parameter is named for the lambda that the user writes, but may get what that gives for each element."""


def builtin(
    name: str,
    source: str,
    gives: Any,
    *,
    aliases: tuple[str, ...] = (),
    keeps_null: bool = False,
    callback: int | None = None,
    results: int | None = None,
    tests: bool = False,
    computes: bool = False,
    varies: bool = False,
) -> Callable[[DeclaredT], DeclaredT]:
    """Declares a function, with an expression that shows it and what that gives.

    With `keeps_null` it is not called on a null first argument, and gives null. With `callback` its last argument is
    a lambda, which it calls with that many arguments. With `results` it gets, in place of such a lambda, a list of
    what that gives for each element (2) or entry (3), which compiles to a loop; with `tests`, each is a boolean. One
    that `computes` may give a number that is not yet an int or the nearest float. One that `varies` may give another
    result each time.
    """
    options: dict[str, Any] = {"keeps_null": keeps_null, "computes": computes}
    options |= {"callback": callback, "results": results, "tests": tests}

    def declare(function: DeclaredT) -> DeclaredT:
        FUNCTIONS(name, Example(source, gives), aliases=aliases, **options)(function)
        return function if varies or callback is not None else pure(function)

    return declare

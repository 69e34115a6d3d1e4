"""Runs a fold, and makes each step's additions in place where nothing else can see the container."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from fanfold.languages.folds.additions import Pending

FoldStep = Callable[[Any, Any], Any]
"""Takes an element and the accumulator, and gives the next accumulator."""

SMALL = 500
"""An accumulator with no more values than this is copied faster than additions to it are deferred."""
STEPS_BETWEEN_CHECKS = 200


def folded(elements: Iterable[Any], accumulator: Any, step: FoldStep, deferring: FoldStep | None) -> Any:
    """`deferring` is the step as `rewriting` makes it. It takes over once the accumulator is large."""
    remaining, unchecked = iter(elements), STEPS_BETWEEN_CHECKS
    for element in remaining:
        accumulator = step(element, accumulator)
        unchecked -= 1
        if not unchecked and deferring is not None:
            if _is_large(accumulator):
                return _grown(remaining, accumulator, deferring)
            unchecked = STEPS_BETWEEN_CHECKS
    return accumulator


def _is_large(value: Any) -> bool:
    values = [value]
    for inner in values:
        if len(values) + len(_inside(inner)) > SMALL:
            return True
        values += _inside(inner)
    return False


def _inside(value: Any) -> Any:
    return value if type(value) is list else value.values() if type(value) is dict else ()


def _grown(elements: Iterable[Any], accumulator: Any, deferring: FoldStep) -> Any:
    owner = _Owner()
    for element in elements:
        result = deferring(element, accumulator)
        if type(result) is Pending:
            owner.release_shared(result, accumulator)
        accumulator = owner.commit(result, accumulator)
    return accumulator


class _Owner:
    """Knows the containers that this fold has made and that stand in just one place, within the accumulator.

    Whatever holds such a container is one too. Each method takes a part of a step's result, and what stood in the same
    place in the accumulator before that step.
    """

    def __init__(self) -> None:
        self._owned: dict[int, Any] = {}

    def release_shared(self, new: Pending, old: Any) -> None:
        """Gives up the containers that the result has in any place but their own."""
        if new.base is not old:
            self._release(new.base)
        for key, inner in _entries(new):
            if type(inner) is Pending:
                self.release_shared(inner, _at(old, key))

    def commit(self, new: Any, old: Any) -> Any:
        """Makes the additions, and gives the plain value."""
        base = new.base if type(new) is Pending else new
        if base is not old:
            self._owned.pop(id(old), None)
        if type(new) is not Pending or not new.added:
            return base
        added = [(key, self.commit(inner, _at(old, key))) for key, inner in _entries(new)]
        if id(base) not in self._owned:
            base = base.copy()
            self._owned[id(base)] = base
        if type(base) is list:
            base += [inner for _, inner in added]
        else:
            base.update(added)
        return base

    def _release(self, value: Any) -> None:
        """A value that is too large to search, or a function, may hold any of them."""
        values, searched = [value], 0
        while values and self._owned:
            inner = values.pop()
            if self._owned.pop(id(inner), None) is not None:
                values += [part for part in _inside(inner) if id(part) in self._owned]
                continue
            searched += len(_inside(inner))
            if searched > SMALL or callable(inner):
                self._owned.clear()
            else:
                values += _inside(inner)


def _entries(value: Pending) -> Iterable[tuple[Any, Any]]:
    """What is added, each with its index or key."""
    return enumerate(value.added, len(value.base)) if type(value.added) is list else value.added.items()


def _at(container: Any, key: Any) -> Any:
    if type(container) is dict:
        return container.get(key)
    return container[key] if type(container) is list and type(key) is int and key < len(container) else None

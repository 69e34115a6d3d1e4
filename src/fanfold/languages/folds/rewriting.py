"""Rewrites the step of a fold so that it gives its additions as `Pending` values, and makes none of them.

Only what goes straight into the step's result is rewritten. Everything else sees plain values, so the step reads the
accumulator as it was, in whatever order it reads and adds, and an error that it catches leaves no trace.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Mapping
from functools import reduce
from typing import Any

from msgspec.structs import replace

from fanfold.languages.folds import additions
from fanfold.languages.folds.additions import FoldRule
from fanfold.plan.build import NULL, call, distinct, identical
from fanfold.plan.nodes import Call, Cond, Const, DictOf, Do, Expr, For, Lambda, ListOf, Node, Put, Set, Slot
from fanfold.plan.walk import rebuild, slots_read, slots_set, walk

Rules = Mapping[Callable[..., Any], FoldRule]


def deferring(step: Lambda, rules: Rules) -> Expr:
    """The rewritten step, or null if it adds to nothing. It takes an element and the accumulator."""
    derived, carriers = _derived_slots(step, rules), set(_temporaries(step, rules))
    while True:
        rewriter = _Rewriter(rules, derived, carriers)
        body = rewriter.result(step.body)
        if carriers.isdisjoint(rewriter.looked_at):
            return replace(step, body=body) if rewriter.adds else NULL
        carriers -= rewriter.looked_at


def _callbacks(step: Lambda, rules: Rules) -> list[Lambda]:
    """The closures that a rule is given. It calls them with a part of its other arguments."""
    calls = (node for node in walk([step]) if isinstance(node, Call) and node.function in rules)
    return [argument for node in calls for argument in node.arguments if isinstance(argument, Lambda)]


def _temporaries(step: Lambda, rules: Rules) -> list[str]:
    return slots_set([function.body for function in (step, *_callbacks(step, rules))])


def _derived_slots(step: Lambda, rules: Rules) -> set[str]:
    """The slots that may hold a part of the accumulator."""
    feeds: dict[str, list[str]] = defaultdict(list)
    for node in walk([step]):
        if isinstance(node, Set | Put | For) and node.slot is not None:
            for slot in slots_read([node.elements if isinstance(node, For) else node.value]):
                feeds[slot].append(node.slot)
    pending = [step.parameters[1], *(slot for callback in _callbacks(step, rules) for slot in callback.parameters)]
    derived = set()
    while pending:
        derived.add(slot := pending.pop())
        pending += feeds.pop(slot, ())
    return derived


class _Rewriter:
    """`carriers` are the temporaries that are taken only to pass a value on to the result."""

    def __init__(self, rules: Rules, derived: set[str], carriers: set[str]) -> None:
        self._rules, self._derived, self._carriers = rules, derived, carriers & derived
        self.looked_at: set[str] = set()
        """The slots that are read for another purpose, and so cannot be carriers."""
        self.adds = False

    def result(self, node: Expr) -> Expr:
        """Rewrites an expression whose value may be `Pending`."""
        if self._derived.isdisjoint(slots_read([node])):
            return node
        match node:
            case Slot() if node.name in self._carriers:
                return node
            case Cond():
                return Cond(self._plain(node.test), self.result(node.then), self.result(node.otherwise))
            case Do():
                return Do(tuple(map(self._plain, node.steps)), self.result(node.result))
            case ListOf():
                return call(additions.literal, ListOf(tuple(map(self.result, node.elements))))
            case DictOf():
                return self._object(node)
            case Call() if node.function in self._rules:
                self.adds = True
                functions = Const(self._rules[node.function]), Const(node.function)
                return call(additions.applied, *functions, *map(self._argument, node.arguments), span=node.span)
        return call(additions.watched, self._plain(node))

    def _argument(self, node: Expr) -> Expr:
        return replace(node, body=self.result(node.body)) if isinstance(node, Lambda) else self.result(node)

    def _object(self, node: DictOf) -> Expr:
        if all(key is not None for key, _ in node.entries):
            entries = tuple((key and self._plain(key), self.result(value)) for key, value in node.entries)
            return call(additions.literal, DictOf(entries))
        self.adds = True
        parts = [self.result(value if key is None else DictOf(((key, value),))) for key, value in node.entries]
        functions = Const(additions.joined), Const(dict.__or__)
        return reduce(lambda left, right: call(additions.applied, *functions, left, right), [*parts, DictOf(())])

    def _plain(self, node: Any) -> Any:
        """Rewrites a step, or an expression whose value must be plain, for the carriers that it sets."""
        match node:
            case Set() if node.slot in self._carriers:
                return Set(node.slot, self.result(node.value))
            case Put() if node.slot in self._carriers:
                key = NULL if node.key is None else self._plain(node.key)
                return Set(node.slot, call(additions.put, Slot(node.slot), key, self.result(node.value)))
            case Slot():
                self.looked_at.add(node.name)
        return node if _is_identity_test(node) else rebuild(node, self._plain)


def _is_identity_test(node: Node) -> bool:
    """A test for null and the like gives the same for a `Pending` container as for the container."""
    if not isinstance(node, Call) or (node.function is not identical and node.function is not distinct):
        return False
    return isinstance(node.arguments[0], Slot) and isinstance(node.arguments[1], Const)

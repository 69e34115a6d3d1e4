"""Defines the aggregation strategies, which decide how the results of a split become the parent's body."""

from __future__ import annotations

from collections import deque
from typing import Annotated, Any

from fanfold.base.declarations import Catalog, Example
from fanfold.base.diagnostics import flow_error
from fanfold.base.errors import ItemError
from fanfold.base.settings import Doc
from fanfold.base.traits import inline, pure
from fanfold.dialects.helix.exchange import key_text
from fanfold.dialects.helix.lowering import HelixLowering, HelixStep
from fanfold.languages.starlang import describe
from fanfold.plan.build import NULL, call, element
from fanfold.plan.nodes import Const, Expr, If, ListOf

STRATEGIES = Catalog("aggregation strategy", hint="use list, map, merge, first, latest, useOriginal or none")
"""An example's source is the strategy's name, and `given` the items' bodies."""


class Strategy:
    def __init__(self, key: str | None = None) -> None:
        self.key = key

    def collector(self) -> Expr:
        return ListOf(())

    def result(self, at: HelixLowering, index: Expr | None) -> Expr:
        """What is kept of the item, once its steps have run. `index` is None where it is not known yet."""
        return at.body()

    def finish(self, at: HelixLowering, results: Expr) -> None:
        """Gives the exchange its body."""
        raise NotImplementedError


@STRATEGIES("list", Example("list", [1, None, [2]], [1, None, [2]]))
class ListStrategy(Strategy):
    """An array of the items' bodies. Nulls are kept, and nothing is flattened."""

    def finish(self, at: HelixLowering, results: Expr) -> None:
        at.set_body(results)


@STRATEGIES("map", Example("map", {"0": "a", "1": "b"}, ["a", "b"]))
class MapStrategy(Strategy):
    """An object from each item's index, or `aggregation-key`, to its body. On equal keys the higher index wins."""

    def result(self, at: HelixLowering, index: Expr | None) -> Expr:
        key = index if self.key is None else at.value(self.key)
        text = NULL if key is None else at.keep(at.call(key_text, key, Const("aggregation-key")))
        return ListOf((text, at.body()))

    def finish(self, at: HelixLowering, results: Expr) -> None:
        at.set_body(call(_keyed, results))


def _keyed(pairs: list[list[Any]]) -> dict[str, Any]:
    return {str(position) if key is None else key: body for position, (key, body) in enumerate(pairs)}


@STRATEGIES("merge", Example("merge", {"a": 1, "b": 3}, [{"a": 1, "b": 2}, None, {"b": 3}]))
class MergeStrategy(Strategy):
    """The fields of the items' bodies in one object. The higher index wins, and null is skipped."""

    def result(self, at: HelixLowering, index: Expr | None) -> Expr:
        return at.call(_mergeable, at.body())

    def finish(self, at: HelixLowering, results: Expr) -> None:
        at.set_body(call(_merged, results))


@pure
@inline("{0}", dict)
def _mergeable(body: Any) -> Any:
    if body is not None and not isinstance(body, dict):
        raise ItemError(f"the `merge` strategy needs an object or null, found {describe(body)}", kind="split")
    return body


def _merged(bodies: list[dict[str, Any] | None]) -> dict[str, Any]:
    return {name: value for body in bodies if body for name, value in body.items()}


class _One(Strategy):
    """One item's body, which keeps its media type."""

    position: int

    def result(self, at: HelixLowering, index: Expr | None) -> Expr:
        return ListOf((at.body(), at.media_type() if at.tracks_media_type() else NULL))

    def finish(self, at: HelixLowering, results: Expr) -> None:
        with at.branch() as steps:
            chosen = element(results, self.position)
            at.set_body(element(chosen, 0), element(chosen, 1))
        at.emit(If(results, tuple(steps)))


class _FirstOnly(list[Any]):
    def append(self, result: Any) -> None:
        if not self:
            super().append(result)


@STRATEGIES("first", Example("first", "a", ["a", "b"]))
class FirstStrategy(_One):
    """The body of the lowest index. Every item still runs."""

    position = 0

    def collector(self) -> Expr:
        return call(_FirstOnly)


@STRATEGIES("latest", Example("latest", "b", ["a", "b"]))
class LatestStrategy(_One):
    """The body of the highest index, whichever item finished last."""

    position = -1

    def collector(self) -> Expr:
        return call(deque, Const(()), Const(1))


@STRATEGIES("useOriginal", Example("useOriginal", ["a", "b"], ["a", "b"]), aliases=("none",))
class KeepParentStrategy(Strategy):
    """The parent keeps its body."""

    def collector(self) -> Expr:
        return call(deque, Const(()), Const(0))

    def result(self, at: HelixLowering, index: Expr | None) -> Expr:
        return NULL

    def finish(self, at: HelixLowering, results: Expr) -> None:
        return


class Aggregating(HelixStep, frozen=True, kw_only=True):
    aggregation_strategy: Annotated[str, Doc("How the items' bodies become one.")] = "none"
    aggregation_key: Annotated[str | None, Doc("Starlang that gives an item's key, for `map`.")] = None

    def chosen(self) -> Strategy:
        return self.built_in(self.aggregation_strategy)

    def built_in(self, name: str) -> Strategy:
        strategy: Strategy = STRATEGIES.find(name, self.span("aggregation-strategy")).target(self.aggregation_key)
        return strategy

    def strategy(self) -> Strategy:
        strategy = self.chosen()
        if self.aggregation_key is not None and not isinstance(strategy, MapStrategy):
            raise flow_error("`aggregation-key` needs `aggregation-strategy: map`", self.span("aggregation-key"))
        return strategy

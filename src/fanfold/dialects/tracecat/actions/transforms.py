"""Actions that only compute."""

from __future__ import annotations

from typing import Annotated, Any

from fanfold.base.declarations import Example, Usage
from fanfold.base.errors import ItemError
from fanfold.base.settings import Doc
from fanfold.dialects.tracecat.actions.declaring import ACTIONS, Action, Arguments, Exact, LambdaField, Lowered
from fanfold.formats.json import parse_json
from fanfold.functions.arrays import without_nulls
from fanfold.languages.tracecat import has_template
from fanfold.languages.tracecat.path_steps import field
from fanfold.languages.tracecat.paths import compile_path, jsonpath
from fanfold.languages.tracecat.values import as_key
from fanfold.plan.build import NULL, temporary
from fanfold.plan.nodes import BODY, Cached, Call, Const, DictOf, Do, Expr, Put, Set, Slot


def check_paths(written: Any) -> None:
    """Refuses a path, or any in a list of them, that is written out and invalid."""
    for path in written if isinstance(written, list) else [written]:
        if isinstance(path, str) and not has_template(path):
            compile_path(path)


@ACTIONS("core.transform.reshape", Example("value: {total: '${{ TRIGGER.n * 2 }}'}", {"total": 6}, {"n": 3}))
class Reshape(Action, frozen=True, kw_only=True):
    """Gives its value."""

    value: Annotated[Any, Doc("Any value, with templates.")]

    @classmethod
    def lower(cls, arguments: Arguments) -> Lowered:
        value = arguments["value"]
        repeats = arguments.site.contexts.repeats
        return Lowered((), _from_shared_part(value) if repeats and isinstance(value, DictOf) else value)


def _from_shared_part(written: DictOf) -> Expr:
    """Copying the entries that all items share, and setting the others, is quicker than building the object anew."""
    own = [(key, value) for key, value in written.entries if not _is_shared(value)]
    if len(written.entries) - len(own) < 2:
        return written
    shared = DictOf(tuple([(key, value if _is_shared(value) else NULL) for key, value in written.entries]))
    copy = temporary("object")
    start = Set(copy, DictOf(((None, Cached(temporary("shared"), shared)),)))
    return Do((start, *[Put(copy, key, value) for key, value in own]), Slot(copy))


def _is_shared(value: Expr) -> bool:
    """A constant or a plain path into TRIGGER. Neither can fail, so it does not show when they are evaluated."""
    while isinstance(value, Call) and value.function is field:
        value = value.arguments[0]
    return isinstance(value, Const) or (isinstance(value, Slot) and value.name == BODY)


@ACTIONS("core.transform.apply", Example("{value: bolt, python_lambda: 'lambda x: x.upper()'}", "BOLT"))
class ApplyAction(Action, frozen=True, kw_only=True):
    """Gives what the lambda makes of the value."""

    value: Annotated[Any, Doc("The lambda's argument.")]
    python_lambda: Annotated[LambdaField, Doc("A Python lambda of one argument.")]

    def run(self) -> Any:
        return self.python_lambda(self.value)


@ACTIONS("core.transform.map", Example("{items: [1, 2], python_lambda: 'lambda x: x + 1'}", [2, 3]))
class MapItems(Action, frozen=True, kw_only=True):
    """Gives what the lambda makes of each item."""

    items: Annotated[list[Any], Doc("A list.")]
    python_lambda: Annotated[LambdaField, Doc("A Python lambda of one item.")]

    def run(self) -> list[Any]:
        return list(map(self.python_lambda, self.items))


@ACTIONS("core.transform.filter", Example("{items: [1, 2, 3], python_lambda: 'lambda x: x > 1'}", [2, 3]))
class FilterItems(MapItems, frozen=True, kw_only=True):
    """Gives the items for which the lambda is truthy."""

    def run(self) -> list[Any]:
        return list(filter(self.python_lambda, self.items))


@ACTIONS("core.transform.is_in", Example("{items: [3, 1, 3], collection: [2, 3]}", [3, 3]))
class IsIn(Action, frozen=True, kw_only=True):
    """Gives the items that are in the collection."""

    items: Annotated[list[Any], Doc("A list, whose order and repeats are kept.")]
    collection: Annotated[list[Any], Doc("The values to look for.")]
    python_lambda: Annotated[LambdaField, Doc("Gives the key to test in place of the item.")] = None

    def run(self) -> list[Any]:
        return self._items_where(found=True)

    def _items_where(self, *, found: bool) -> list[Any]:
        known = set(map(as_key, self.collection))
        keys = map(self.python_lambda, self.items) if self.python_lambda else self.items
        return [item for item, key in zip(self.items, keys, strict=True) if (as_key(key) in known) is found]


@ACTIONS("core.transform.not_in", Example("{items: [3, 1, 3], collection: [2, 3]}", [1]))
class NotIn(IsIn, frozen=True, kw_only=True):
    """Gives the items that are not in the collection."""

    def run(self) -> list[Any]:
        return self._items_where(found=False)


@ACTIONS("core.transform.drop_nulls", Example("items: [1, null, '']", [1, ""]))
class DropNulls(Action, frozen=True, kw_only=True):
    """Gives the items that are not null."""

    items: Annotated[list[Any], Doc("A list.")]

    def run(self) -> list[Any]:
        return without_nulls(self.items)


@ACTIONS("core.transform.flatten_json", Example("json: {a: {b: [1]}}", {"a.b[0]": 1}))
class FlattenJson(Action, frozen=True, kw_only=True):
    """Gives an object of the leaves, keyed by their paths."""

    json: Annotated[str | dict[str, Any], Doc("An object, or its JSON text.")]

    def run(self) -> Any:
        from fanfold.languages.tracecat.library.collections import flatten_dict

        return flatten_dict(self.json)


@ACTIONS("core.transform.eval_jsonpaths", Example("{json: {a: [1, 2]}, jsonpaths: ['a[-1]']}", {"a[-1]": 2}))
class EvalJsonpaths(Action, frozen=True, kw_only=True):
    """Gives an object of what each path finds."""

    json: Annotated[str | dict[str, Any] | list[Any], Doc("The value to look in, or its JSON text.")]
    jsonpaths: Annotated[list[str], Doc("Paths, in which `$.` is optional.")]

    def run(self) -> dict[str, Any]:
        value = parse_json(self.json) if isinstance(self.json, str) else self.json
        return {path: jsonpath(path, value) for path in self.jsonpaths}

    @classmethod
    def lower(cls, arguments: Arguments) -> Lowered:
        check_paths(arguments.written("jsonpaths"))
        return super().lower(arguments)


@ACTIONS(
    "core.require",
    Example("{conditions: [true, false], raise_error: false}", False),
    simulated=[Usage("[{action: core.require, args: {conditions: '${{ not (<broken>) }}'}}]")],
)
class Require(Action, frozen=True, kw_only=True):
    """Gives true if the conditions are met, and otherwise fails."""

    conditions: Annotated[bool | list[bool], Doc("A boolean, or a list of them."), Exact]
    require_all: Annotated[bool, Doc("If false, one is enough.")] = True
    raise_error: Annotated[bool, Doc("If false, it gives false and does not fail.")] = True

    def run(self) -> bool:
        conditions = self.conditions if isinstance(self.conditions, list) else [self.conditions]
        met = all(conditions) if self.require_all else any(conditions)
        if self.raise_error and not met:
            several = self.require_all and len(conditions) > 1
            raise ItemError(f"condition {conditions.index(False) + 1} is not met" if several else "no condition is met")
        return met

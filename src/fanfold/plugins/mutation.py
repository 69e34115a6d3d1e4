"""Reads a function's source to tell whether it could change its arguments, so that only then are they copied.

The answer errs on the safe side: a function whose source cannot be had, or that hands its values to one that is not
known, may change them.
"""

from __future__ import annotations

import ast
import dataclasses
import re
from collections.abc import Callable
from contextlib import suppress
from copy import deepcopy
from functools import partial
from types import FunctionType, MethodType
from typing import Any

from fanfold.base.exact_floats import ExactFloat
from fanfold.formats.library_values import is_model
from fanfold.plugins.source_code import UNKNOWN, Definition, FunctionBody, definitions_of

_IMMUTABLE = frozenset({type(None), bool, int, float, str, bytes, ExactFloat})
_READING_MODULES = frozenset({
    *("base64", "builtins", "datetime", "decimal", "fractions", "hashlib", "_hashlib", "itertools", "json", "math"),
    *("posixpath", "re", "statistics", "string", "textwrap", "time", "unicodedata", "urllib", "uuid", "zlib"),
})  # fmt: skip
"""Those of the standard library whose functions only read their arguments."""
_WRITING_BUILTINS = (setattr, delattr, exec, eval, locals, vars, getattr)
_READING_METHODS = frozenset({*dir(str), *dir(bytes), *dir(int), *dir(float), *dir(frozenset), *dir(re.Match)}) | {
    *("get", "items", "keys", "values", "match", "search", "fullmatch", "findall", "sub"),
    *("isoformat", "strftime", "timestamp", "hexdigest", "model_dump", "tolist"),
}
_NEW_VALUES = (ast.Constant, ast.JoinedStr, ast.List, ast.Dict, ast.Set, ast.ListComp, ast.DictComp, ast.SetComp)


def may_change_arguments(function: Callable[..., Any]) -> bool:
    return not _only_reads(function, set())


def keys_read(function: Callable[..., Any], position: int) -> frozenset[str] | None:
    """Gives the keys of that parameter, if all that the function does with it is `value["key"]` or `.get("key")`."""
    return _parts_read(function, position, _key_in)


def attributes_read(function: Callable[..., Any], position: int) -> frozenset[str] | None:
    """Gives the attributes of that parameter, if all that the function does with it is `value.name`."""
    return _parts_read(function, position, _attribute_in)


def _key_in(node: ast.AST, name: str) -> str | None:
    match node:
        case ast.Subscript(ast.Name(used), ast.Constant(str(key))) if used == name:
            return key
        case ast.Call(ast.Attribute(ast.Name(used), "get"), [ast.Constant(str(key)), *_]) if used == name:
            return key
    return None


def _attribute_in(node: ast.AST, name: str) -> str | None:
    match node:
        case ast.Attribute(ast.Name(used), attribute, ast.Load()) if used == name:
            return attribute
    return None


def _parts_read(function: Any, position: int, part_in: Callable[[ast.AST, str], str | None]) -> frozenset[str] | None:
    found = definitions_of(function.__code__) if type(function) is FunctionType else []
    if len(found) != 1 or len(parameters := found[0].args.posonlyargs + found[0].args.args) <= position:
        return None
    name, keys, uses = parameters[position].arg, list[str](), 0
    for node in ast.walk(found[0]):
        match node:
            case ast.Name(id="locals" | "vars" | "eval" | "exec"):
                return None
            case ast.Name(id=used) if used == name:
                uses += 1
            case _ if (key := part_in(node, name)) is not None:
                keys.append(key)
    return frozenset(keys) if len(keys) == uses else None


def copied(value: Any) -> Any:
    """Gives a deep copy. What cannot be copied, such as a connection, is shared."""
    kind = type(value)
    if kind is dict:
        return {key: part if type(part) in _IMMUTABLE else copied(part) for key, part in value.items()}
    if kind is list:
        return [part if type(part) in _IMMUTABLE else copied(part) for part in value]
    if kind not in _IMMUTABLE:
        with suppress(Exception):
            return deepcopy(value)
    return value


def undoing(function: Callable[[Any], Any], item: Any) -> Callable[[], Any]:
    """Gives what calls the function on the item itself, and each later time first undoes what it did to the item."""
    is_record = dataclasses.is_dataclass(item) or is_model(item)
    contents = item if isinstance(item, dict | list | set) else getattr(item, "__dict__", None) if is_record else None
    saved: list[Any] = []

    def attempt() -> Any:
        if contents is not None and saved:
            contents.clear()
            (contents.extend if isinstance(contents, list) else contents.update)(copied(saved[0]))
        elif contents is not None:
            saved.append(copied(contents))
        return function(item)

    return attempt


def _only_reads(function: Any, seen: set[object]) -> bool:
    if isinstance(function, partial):
        given = filter(callable, [function.func, *function.args, *function.keywords.values()])
        return all(_only_reads(each, seen) for each in given)
    if isinstance(function, MethodType):
        return _only_reads(function.__func__, seen)
    if isinstance(owner := getattr(function, "__objclass__", None), type):
        return owner.__module__ in _READING_MODULES and function.__name__ in _READING_METHODS
    if str(getattr(function, "__module__", "")).partition(".")[0] in _READING_MODULES:
        return not any(function is each for each in _WRITING_BUILTINS)
    if isinstance(function, type):
        return issubclass(function, BaseException) or _only_stores(function)
    if type(function) is not FunctionType:
        return type(function).__name__ in ("itemgetter", "attrgetter")
    if function in seen:
        return True
    seen.add(function)
    found = definitions_of(function.__code__)
    return bool(found) and all(_Body(function, definition, seen).only_reads() for definition in found)


def _only_stores(kind: type) -> bool:
    """Tells whether the class makes its instances by keeping the values that it is given."""
    if dataclasses.is_dataclass(kind):
        return not hasattr(kind, "__post_init__") and kind.__init__.__code__.co_filename == "<string>"
    return issubclass(kind, tuple) and hasattr(kind, "_fields")


class _Body(FunctionBody):
    def __init__(self, function: FunctionType, definition: Definition, seen: set[object]) -> None:
        super().__init__(function, definition)
        self._seen = seen
        renewed = {id(target) for node in self.nodes for target in _renewed_by(node)}
        self._new = self.locals - self.bound - {node.id for node in self.stored if id(node) not in renewed}
        """The variables that only ever hold something that the function has made itself."""

    def only_reads(self) -> bool:
        return all(map(self._is_harmless, self.nodes))

    def _is_harmless(self, node: ast.AST) -> bool:
        match node:
            case ast.Subscript(ctx=ast.Store() | ast.Del()) | ast.Attribute(ctx=ast.Store() | ast.Del()):
                return self._is_new(node.value)
            case ast.AugAssign():
                return self._is_new(node.target)
            case ast.Call():
                return self._is_harmless_call(node)
        return not isinstance(node, ast.Global | ast.Nonlocal | ast.Import | ast.ImportFrom)

    def _is_new(self, node: ast.expr) -> bool:
        return isinstance(node, ast.Name) and node.id in self._new

    def _is_harmless_call(self, node: ast.Call) -> bool:
        arguments = [*node.args, *(keyword.value for keyword in node.keywords)]
        given = [self.value_of(each) for each in arguments]
        if any(callable(each) and not isinstance(each, type) and not _only_reads(each, self._seen) for each in given):
            return False
        if any(map(self._is_local_method, arguments)) or any(each.arg in ("inplace", "out") for each in node.keywords):
            return False
        function = self.value_of(node.func)
        if isinstance(node.func, ast.Attribute) and type(self.value_of(node.func.value)) in (
            dict,
            list,
            str,
            re.Pattern,
        ):
            function = UNKNOWN
        if function is not UNKNOWN:
            return not any(function is each for each in _WRITING_BUILTINS) and (
                not self._reaches_values(node) or _only_reads(function, self._seen)
            )
        method = node.func
        return isinstance(method, ast.Attribute) and (method.attr in _READING_METHODS or self._is_new(method.value))

    def _reaches_values(self, node: ast.AST) -> bool:
        """Nothing can be changed by way of a text or a number that is made of a value."""
        if isinstance(node, ast.JoinedStr):
            return False
        if isinstance(node, ast.Call) and any(self.value_of(node.func) is each for each in (len, str, int, float)):
            return False
        is_local = isinstance(node, ast.Name) and node.id in self.locals
        return is_local or any(map(self._reaches_values, ast.iter_child_nodes(node)))

    def _is_local_method(self, node: ast.expr) -> bool:
        """As in `map(tags.append, more)`."""
        is_container_method = isinstance(node, ast.Attribute) and any(hasattr(k, node.attr) for k in (list, dict, set))
        return is_container_method and node.attr not in _READING_METHODS  # type: ignore[attr-defined]


def _renewed_by(node: ast.AST) -> list[ast.expr]:
    """The targets to which the statement gives a new value, or whose own it builds on."""
    match node:
        case ast.Assign(targets=targets, value=value) if isinstance(value, _NEW_VALUES):
            return targets
        case ast.Assign([ast.Tuple(targets)], ast.Tuple(values)) if len(targets) == len(values):
            return [target for target, value in zip(targets, values, strict=True) if isinstance(value, _NEW_VALUES)]
        case ast.AnnAssign(target=target, value=value) if isinstance(value, _NEW_VALUES):
            return [target]
        case ast.AugAssign(target=target):
            return [target]
    return []

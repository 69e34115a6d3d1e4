"""Python values as plain data that gives them back with their types, without pickle.

Every value but a scalar becomes a list that starts with the name of its kind. Restoring calls no function that the data
names, and makes instances only of classes that are imported already.
"""

from __future__ import annotations

import copyreg
import dataclasses
import sys
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Iterable
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from fractions import Fraction
from hashlib import blake2b
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network
from pathlib import Path, PurePosixPath
from types import ModuleType
from typing import Any, NoReturn
from uuid import UUID
from zoneinfo import ZoneInfo

import msgspec

from fanfold.base.errors import ItemError
from fanfold.base.exact_floats import ExactFloat
from fanfold.formats import library_values
from fanfold.formats.bad_values import BadValue
from fanfold.formats.json import plain_value
from fanfold.formats.lazy_array import LazyArray

SCRIPTS: list[ModuleType] = []
"""The flow files that were loaded as modules, newest first. Each stands for the `__main__` that it is as a script."""

_DEEPEST = 100
_SCALARS = frozenset({type(None), bool, int, float, str, bytes})
_PLAIN_SCALARS = _SCALARS | {ExactFloat}
_SEQUENCES = (list, tuple, deque)
_SETS = (set, frozenset)
_MAPS = (dict, OrderedDict, Counter)
_MOMENTS = (datetime, date, time)
_NUMBERS = (ExactFloat, Decimal, Fraction, complex)
_TEXTUAL = (*_NUMBERS, UUID, type(Path()), PurePosixPath, IPv4Address, IPv6Address, IPv4Network, IPv6Network)
_KINDS: dict[str, Any] = {
    kind.__name__: kind
    for kind in (*_SEQUENCES, *_SETS, *_MAPS, *_MOMENTS, *_TEXTUAL, timedelta, defaultdict, bytearray, type)
}
_UNSTORED = "unstored"


class NotStorable(TypeError):
    pass


class Unrestored:
    """Stands for a value that could not be stored, or whose class is gone. Any use of it fails the item."""

    def __init__(self, plain: list[Any], cause: str) -> None:
        self._plain, self._cause = plain, cause

    def _refuse(self, *_: Any) -> NoReturn:
        raise ItemError(f"a value cannot be had from the journal: {self._cause}; run the flow afresh")

    __json__ = __getitem__ = __iter__ = __len__ = __str__ = _refuse

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_"):
            raise AttributeError(name)
        self._refuse()


def is_plain(value: Any, depth: int = 0) -> bool:
    """Tells whether it is made only of scalars, lists and dicts."""
    kind = type(value)
    if kind is not dict and kind is not list:
        return kind in _PLAIN_SCALARS
    if depth > _DEEPEST or (kind is dict and not _SCALARS.issuperset(map(type, value))):
        return False
    for part in value.values() if kind is dict else value:
        if type(part) not in _PLAIN_SCALARS and not is_plain(part, depth + 1):
            return False
    return True


def digest(value: Any, *, lenient: bool = False) -> bytes:
    """The same in every process, and different for 1, 1.0 and True, or for a list and a tuple."""
    return blake2b(repr(as_plain(value, restorable=False, lenient=lenient)).encode(), digest_size=20).digest()


def as_plain(value: Any, *, restorable: bool = True, lenient: bool = False, depth: int = 0) -> Any:
    """Raises NotStorable. If `lenient`, an object that cannot be stored is marked in its place instead."""
    kind = type(value)
    if kind in _SCALARS or isinstance(value, BadValue | LazyArray):
        return value
    if kind is Unrestored:
        return value._plain
    try:
        if depth > _DEEPEST:
            raise NotStorable(f"a value that is nested more than {_DEEPEST} deep")
        name, parts = library_values.taken_apart(value) or (_name_of(kind, restorable), _parts(value))
        # Deep inside, the first failure ends it, or a value that holds itself twice would take for ever.
        holds_data = lenient and depth < _DEEPEST // 10
        parts = [as_plain(part, restorable=restorable, lenient=holds_data, depth=depth + 1) for part in parts]
    except NotStorable as error:
        if lenient:
            return [_UNSTORED, f"it held {error}", object.__repr__(value)]
        raise
    return [name, *(sorted(parts, key=repr) if kind in _SETS else parts)]


def _name_of(kind: type, restorable: bool) -> str:
    if kind in _KINDS.values():
        return kind.__name__
    kind = getattr(kind, "__pydantic_generic_metadata__", {}).get("origin") or kind  # `Reply[Label]` has no name.
    module = "__main__" if sys.modules.get(kind.__module__) in SCRIPTS else kind.__module__
    name = f"{module}:{kind.__qualname__}"
    if restorable and not any(found is kind for found in _kinds_called(name)):
        raise NotStorable(f"a `{kind.__name__}`, whose class is not at the top level of its module")
    return name


def _parts(value: Any) -> Iterable[Any]:
    kind = type(value)
    if kind in _SEQUENCES or kind in _SETS:
        return list(value)
    if kind in _MAPS:
        return [part for pair in value.items() for part in pair]
    if kind in _MOMENTS:
        return [str(value), getattr(getattr(value, "tzinfo", None), "key", None)]
    if kind in _TEXTUAL:
        return [str(value)]
    if kind is timedelta:
        return [value.days, value.seconds, value.microseconds]
    if kind is defaultdict:
        return [value.default_factory, dict(value)]
    if kind is bytearray:
        return [bytes(value)]
    if kind is type:
        return [_name_of(value, restorable=True)]
    if isinstance(value, Enum):
        return [value.value]
    if isinstance(value, BaseException):
        return [value.args, vars(value)]
    if (names := _field_names(kind)) is None:
        return _state_of(value)
    if others := getattr(value, "__dict__", {}).keys() - names:
        raise NotStorable(f"a `{kind.__name__}` with the attribute `{min(others)}`, which is not one of its fields")
    return [part for name in names for part in (name, getattr(value, name))]


def _state_of(value: Any) -> list[Any]:
    """An instance that is wholly its attributes, as a pydantic model is, gives the arguments of `__new__` and those."""
    with suppress(TypeError):
        reduced: list[Any] = list(value.__reduce_ex__(4))
        make, (kind, *arguments), state, *entries = reduced + [None] * (len(reduced) == 2)
        if make is copyreg.__newobj__ and kind is not object and not any(entries):  # type: ignore[attr-defined]
            return [arguments, state]
    raise NotStorable(f"a `{type(value).__name__}`")


def _field_names(kind: Any) -> tuple[str, ...] | None:
    if dataclasses.is_dataclass(kind):
        return tuple(field.name for field in dataclasses.fields(kind))
    if issubclass(kind, msgspec.Struct):
        return tuple(kind.__struct_fields__)
    return getattr(kind, "_fields", None) if issubclass(kind, tuple) else None


def restored(plain: Any, *, lenient: bool = False) -> Any:
    """Raises ValueError if a class is gone or has changed.

    If `lenient`, a class may have gained or lost fields, and what cannot be restored is an `Unrestored` in its place.
    """
    if type(plain) is not list:
        return plain
    try:
        if plain[0] == _UNSTORED:
            raise ValueError(plain[1])
        parts = [restored(part, lenient=lenient) for part in plain[1:]]
        if " " in plain[0]:
            return library_values.put_together(plain[0], parts)
        return _made(_kind_called(plain[0]), parts, lenient)
    except (ValueError, TypeError, ImportError) as error:
        if lenient:
            return Unrestored(plain, str(error))
        raise ValueError(str(error)) from None


def _made(kind: Any, parts: list[Any], lenient: bool) -> Any:
    if kind in _SEQUENCES or kind in _SETS:
        return kind(parts)
    if kind in _MOMENTS:
        moment, zone = kind.fromisoformat(parts[0]), parts[1]
        if zone is None:
            return moment
        return moment.astimezone(ZoneInfo(zone)) if kind is datetime else moment.replace(tzinfo=ZoneInfo(zone))
    if kind in _TEXTUAL or kind in (timedelta, defaultdict, bytearray) or issubclass(kind, Enum):
        return kind(*parts)
    if kind is type:
        return _kind_called(parts[0])
    if kind in _MAPS or (parts and type(parts[0]) is str) or not parts:
        entries = dict(zip(parts[::2], parts[1::2], strict=True))
        return kind(entries) if kind in _MAPS else _with_fields(kind, entries, lenient)
    return _with_state(kind, *parts, lenient=lenient)


def _with_fields(kind: Any, fields: dict[str, Any], lenient: bool) -> Any:
    """A dataclass is filled in as it was, since `__post_init__` has already had its effect."""
    if (names := _field_names(kind)) != tuple(fields):
        return _with_changed_fields(kind, names, fields, lenient)
    if not dataclasses.is_dataclass(kind):
        return kind(**fields)
    instance = object.__new__(kind)  # type: ignore[arg-type]
    for name, value in fields.items():
        object.__setattr__(instance, name, value)
    return instance


def _with_changed_fields(kind: Any, names: Iterable[str] | None, fields: dict[str, Any], lenient: bool) -> Any:
    if not lenient or names is None:
        raise ValueError(f"the fields of {kind.__name__} have changed")
    return getattr(kind, "model_construct", kind)(**{name: fields[name] for name in names if name in fields})


def _with_state(kind: Any, arguments: Iterable[Any], state: Any, *, lenient: bool) -> Any:
    if _field_names(kind) is not None:
        raise ValueError(f"the class {kind.__name__} has changed")
    instance = kind.__new__(kind, *arguments)
    if library_values.is_model(instance) and kind.model_fields.keys() != state["__dict__"].keys():
        return _with_changed_fields(kind, kind.model_fields, state["__dict__"], lenient)
    if isinstance(instance, BaseException):
        instance.args = tuple(arguments)
    if hasattr(instance, "__setstate__") and state is not None:
        instance.__setstate__(state)
        return instance
    for attributes in state if type(state) is tuple else [state]:  # A class with slots has two dicts.
        for name, value in (attributes or {}).items():
            object.__setattr__(instance, name, value)
    return instance


def _kind_called(name: str) -> Any:
    if (kind := next((found for found in _kinds_called(name) if isinstance(found, type)), None)) is None:
        raise ValueError(f"there is no class {name}")
    return kind


def _kinds_called(name: str) -> Iterable[Any]:
    module, _, path = name.rpartition(":")
    if not module:
        yield _KINDS.get(name)
    for found in [*(SCRIPTS if module == "__main__" else ()), sys.modules.get(module)]:
        for part in path.split("."):
            found = getattr(found, part, None)
        yield found


def as_shown(value: Any) -> Any:
    """Gives any value as JSON for a report, which can then be masked."""
    if is_plain(value):
        return value
    try:
        return msgspec.to_builtins(value, builtin_types=(bytes, ExactFloat), enc_hook=_shown_part)
    except (TypeError, ValueError, RecursionError):
        return repr(value)


def _shown_part(value: Any) -> Any:
    if type(value) is Unrestored:
        return _shown_without_class(value._plain)
    if isinstance(value, BaseException):
        return str(value)
    if type(value) is BadValue:
        return value.text
    try:
        return plain_value(value)
    except (TypeError, ValueError):
        return getattr(value, "__dict__", None) or repr(value)


def _shown_without_class(plain: list[Any]) -> Any:
    name, *parts = plain[0], *(restored(part, lenient=True) for part in plain[1:])
    if name == _UNSTORED or len(parts) == 1:
        return parts[-1]
    if len(parts) % 2 == 0 and all(type(key) is str for key in parts[::2]):
        return dict(zip(parts[::2], parts[1::2], strict=True))
    return parts[1].get("__dict__", parts[1]) if len(parts) == 2 and type(parts[1]) is dict and parts[1] else parts

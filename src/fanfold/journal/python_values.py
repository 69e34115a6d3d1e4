"""Python values as plain data that gives them back with their types, without pickle.

Every value but a scalar becomes a list that starts with the name of its kind. Restoring imports nothing, and makes
only the kinds listed here.
"""

from __future__ import annotations

import dataclasses
import sys
from collections import Counter, OrderedDict
from collections.abc import Iterable
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from hashlib import blake2b
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network
from pathlib import Path, PurePosixPath
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo

import msgspec

from fanfold.base.exact_floats import ExactFloat

_DEEPEST = 100
_SCALARS = frozenset({type(None), bool, int, float, str, bytes})
_SEQUENCES = (list, tuple)
_SETS = (set, frozenset)
_MAPS = (dict, OrderedDict, Counter)
_MOMENTS = (datetime, date, time)
_TEXTUAL = (ExactFloat, Decimal, UUID, type(Path()), PurePosixPath, IPv4Address, IPv6Address, IPv4Network, IPv6Network)
_KINDS: dict[str, Any] = {
    kind.__name__: kind for kind in (*_SEQUENCES, *_SETS, *_MAPS, *_MOMENTS, *_TEXTUAL, timedelta)
}


class NotStorable(TypeError):
    pass


def digest(value: Any) -> bytes:
    """The same in every process, and different for 1, 1.0 and True, or for a list and a tuple."""
    return blake2b(repr(as_plain(value, restorable=False)).encode(), digest_size=20).digest()


def as_plain(value: Any, *, restorable: bool = True, depth: int = 0) -> Any:
    """Raises NotStorable."""
    if type(value) in _SCALARS:
        return value
    if depth > _DEEPEST:
        raise NotStorable(f"a value that is nested more than {_DEEPEST} deep")
    kind = type(value)
    name = kind.__name__ if _KINDS.get(kind.__name__) is kind else f"{kind.__module__}:{kind.__qualname__}"
    parts = [as_plain(part, restorable=restorable, depth=depth + 1) for part in _parts(value)]
    if restorable and _kind_called(name) is not kind:
        raise NotStorable(f"a `{kind.__name__}`, whose class is not at the top level of its module")
    return [name, *(sorted(parts, key=repr) if kind in _SETS else parts)]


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
    if isinstance(value, Enum):
        return [value.value]
    if (names := _field_names(kind)) is None:
        raise NotStorable(f"a `{kind.__name__}`")
    if others := getattr(value, "__dict__", {}).keys() - names:
        raise NotStorable(f"a `{kind.__name__}` with the attribute `{min(others)}`, which is not one of its fields")
    return [part for name in names for part in (name, getattr(value, name))]


def _field_names(kind: Any) -> tuple[str, ...] | None:
    if dataclasses.is_dataclass(kind):
        return tuple(field.name for field in dataclasses.fields(kind))
    if issubclass(kind, msgspec.Struct):
        return tuple(kind.__struct_fields__)
    return getattr(kind, "_fields", None) if issubclass(kind, tuple) else None


def restored(plain: Any) -> Any:
    """Raises ValueError if a class is gone or has changed."""
    if type(plain) is not list:
        return plain
    kind, parts = _kind_called(plain[0]), [restored(part) for part in plain[1:]]
    if not isinstance(kind, type):
        raise ValueError(f"there is no class {plain[0]}")
    return _made(kind, parts)


def _made(kind: Any, parts: list[Any]) -> Any:
    if kind in _SEQUENCES or kind in _SETS:
        return kind(parts)
    if kind in _MOMENTS:
        moment, zone = kind.fromisoformat(parts[0]), parts[1]
        if zone is None:
            return moment
        return moment.astimezone(ZoneInfo(zone)) if kind is datetime else moment.replace(tzinfo=ZoneInfo(zone))
    if kind in _TEXTUAL or kind is timedelta or issubclass(kind, Enum):
        return kind(*parts)
    entries = dict(zip(parts[::2], parts[1::2], strict=True))
    return kind(entries) if kind in _MAPS else _with_fields(kind, entries)


def _with_fields(kind: Any, fields: dict[str, Any]) -> Any:
    """A dataclass is filled in as it was, since `__post_init__` has already had its effect."""
    if _field_names(kind) != tuple(fields):
        raise ValueError(f"the fields of {kind.__name__} have changed")
    if not dataclasses.is_dataclass(kind):
        return kind(**fields)
    instance = object.__new__(kind)  # type: ignore[arg-type]
    for name, value in fields.items():
        object.__setattr__(instance, name, value)
    return instance


def _kind_called(name: str) -> Any:
    module, _, path = name.rpartition(":")
    found: Any = sys.modules.get(module)
    for part in path.split("."):
        found = getattr(found, part, None)
    return found if module else _KINDS.get(name)

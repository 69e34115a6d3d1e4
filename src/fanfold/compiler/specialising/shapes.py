"""Describes what sample records hold at each path, and makes the msgspec types that decode only what a flow uses."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, reduce
from operator import attrgetter, or_
from types import GenericAlias, NoneType
from typing import Any

import msgspec

from fanfold.base.traits import inline, pure, returns

_SCALARS = (str, int, float, bool, NoneType)
_MOST_KEYS = 256
_DEEPEST = 8
_SAMPLED_ELEMENTS = 16


def is_field_name(key: object) -> bool:
    """Whether a Struct can have a field that is read and written under this key."""
    return isinstance(key, str) and key.isprintable() and key != "" and not {'"', "\\"}.intersection(key)


class Shape:
    """The values that the samples have at one path."""

    def __init__(self) -> None:
        self.kinds: set[type] = set()
        self.fields: dict[str, Shape] = {}
        self.element: Shape | None = None
        self.is_optional = False
        """Some of the objects above it lack its key."""
        self.has_other_keys = False
        """Its objects have keys that `fields` cannot list."""

    def learn(self, value: Any, depth: int = 0) -> bool:
        """Says whether the value showed anything new."""
        kind = float if isinstance(value, float) else type(value)
        is_first, changed = kind not in self.kinds, False
        self.kinds.add(kind)
        if depth == _DEEPEST:
            self.has_other_keys = True
        elif kind is dict:
            changed = self._learn_fields(value, depth, is_first=is_first)
        elif kind is list:
            self.element = self.element or Shape()
            for element in value[:_SAMPLED_ELEMENTS]:
                changed |= self.element.learn(element, depth + 1)
        return is_first or changed

    def _learn_fields(self, value: dict[str, Any], depth: int, *, is_first: bool) -> bool:
        changed = False
        for key, field in self.fields.items():
            if key not in value and not field.is_optional:
                field.is_optional = changed = True
        for key, entry in value.items():
            if key not in self.fields and is_field_name(key) and len(self.fields) < _MOST_KEYS:
                self.fields[key] = Shape()
                self.fields[key].is_optional = not is_first
            if key in self.fields:
                changed |= self.fields[key].learn(entry, depth + 1)
            elif not self.has_other_keys:
                self.has_other_keys = changed = True
        return changed

    @property
    def has_floats(self) -> bool:
        inner = filter(None, [self.element, *self.fields.values()])
        return float in self.kinds or self.has_other_keys or any(shape.has_floats for shape in inner)

    def field(self, key: str) -> Shape:
        if key not in self.fields:
            self.fields[key] = Shape()
            self.fields[key].is_optional = True
        return self.fields[key]

    def attribute(self, key: str) -> str:
        return f"field{list(self.fields).index(key)}"


class Layout:
    """Decides how each shape is decoded, from what the flow has been found to do with it."""

    def __init__(self, *, fits_floats: bool) -> None:
        self._fits_floats = fits_floats
        self.read: set[Shape] = set()
        self.copied: set[Shape] = set()
        """Objects of which every key is passed on, so that one with an unknown key does not fit."""
        self.plain: set[object] = set()
        """Shapes and splits whose values reach a function, which needs them as ordinary dicts and lists."""

    def findings(self) -> int:
        return len(self.read) + len(self.copied) + len(self.plain)

    def has_structs(self, shape: Shape) -> bool:
        """Whether it is decoded as a Struct, or as a list of what this is true of."""
        if shape in self.plain or shape.is_optional:
            return False
        if shape.kinds == {list}:
            return shape.element is not None and self.has_structs(shape.element)
        return shape.kinds == {dict}

    def types(self, shape: Shape) -> tuple[type, ...]:
        """The exact types of a value that is no Struct, if the decoder checks them."""
        kinds = shape.kinds | ({NoneType} if shape.is_optional else set())
        if kinds in ({dict}, {list}):
            return tuple(kinds)
        if kinds <= {NoneType} or not kinds.issubset(_SCALARS) or (float in kinds and not self._fits_floats):
            return ()
        # Where it expects a float and no int, msgspec turns 7 into 7.0.
        return tuple(kind for kind in _SCALARS if kind in kinds or (kind is int and float in kinds))

    def decodes_floats(self, shape: Shape) -> bool:
        """Whether the samples have a float in a part that is decoded."""
        if not self.has_structs(shape) or shape in self.copied:
            return shape.has_floats
        if shape.element is not None:
            return self.decodes_floats(shape.element)
        return any(map(self.decodes_floats, self.read.intersection(shape.fields.values())))

    def annotation(self, shape: Shape) -> Any:
        if not self.has_structs(shape):
            return reduce(or_, self.types(shape) or (Any,))
        if shape.element is not None:
            return GenericAlias(list, self.annotation(shape.element))
        is_copied, fields, names = shape in self.copied, list[Any](), {}
        for key, field in shape.fields.items():
            if is_copied or field in self.read:
                names[shape.attribute(key)] = key
                default = [msgspec.UNSET if is_copied else None] * field.is_optional
                fields.append((shape.attribute(key), self.annotation(field) if field in self.read else Any, *default))
        return msgspec.defstruct("Input", fields, rename=names, kw_only=True, forbid_unknown_fields=is_copied, gc=False)


@cache
def getter(attribute: str, types: tuple[type, ...]) -> Callable[[Any], Any]:
    return pure(inline(f"{{0}}.{attribute}", None, returns=types)(attrgetter(attribute)))


@cache
def output_type(keys: tuple[str, ...]) -> Callable[..., Any]:
    """A Struct that is written as an object with these keys, less those whose value is UNSET."""
    names = {f"field{position}": key for position, key in enumerate(keys)}
    struct = msgspec.defstruct("Output", list(names), rename=names, gc=False)
    return returns(struct)(struct)

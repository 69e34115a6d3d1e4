"""Reads, copies and writes objects that are not held as dicts, and makes the dict where one is needed after all."""

from __future__ import annotations

from typing import Any

from msgspec import UNSET

from fanfold.base.traits import inline, pure
from fanfold.compiler.specialising.shapes import Layout, Shape, getter, is_field_name, output_type
from fanfold.compiler.specialising.states import (
    NOTHING,
    Built,
    Decoded,
    Gathered,
    Known,
    Misfit,
    Path,
    Plain,
    Results,
    constant,
    constant_in,
)
from fanfold.formats.json import KeyOrder
from fanfold.plan.build import NULL, call
from fanfold.plan.nodes import Const, DictOf, Expr

_LOOKUPS = ("{0}.get({1})", "{0}.get({1}, '')")


@pure
@inline("None if {0} is {1} else {0}", None, None)
def _null_if(value: Any, absent: Any) -> Any:
    return None if value is absent else value


def key_in(value: Known) -> str | None:
    key = constant_in(value)
    return str(key.value) if key is not None and is_field_name(key.value) else None


def only_key_in(value: Known) -> str | None:
    """The key of a constant path that has no other."""
    keys = constant_in(value)
    return key_in(constant(keys.value[0])) if keys and type(keys.value) is tuple and len(keys.value) == 1 else None


def has_known_keys(value: Known) -> bool:
    return types_of(value) == (dict,) if isinstance(value, Decoded) else isinstance(value, Built) and not value.base


def types_of(value: Known) -> tuple[type, ...]:
    """Those that it would have in the general code."""
    match value:
        case Plain():
            return value.types
        case Decoded():
            return tuple(value.shape.kinds)
    return (dict,) if isinstance(value, Built) else (list,) if isinstance(value, Results) else (Gathered,)


class Objects:
    """Notes in the layout what each use demands. Code that was written before the last such note is thrown away."""

    def __init__(self, layout: Layout, order: KeyOrder | None) -> None:
        self.layout, self._order = layout, order

    def decoded(self, value: Expr, shape: Shape) -> Known:
        return Decoded(value, shape) if self.layout.has_structs(shape) else Plain(value, self.layout.types(shape))

    def get(self, value: Decoded | Built, key: str, path: Path) -> Known:
        """The entry, or null."""
        if isinstance(value, Decoded):
            self.layout.read.add(field := value.shape.field(key))
            entry, shape = self._entry(value, key), value.shape
        else:
            entry, copy_of = path.entries(value).get(key, NOTHING), value.copy_of
            if copy_of is None or (field := copy_of.fields.get(key)) is None:  # type: ignore[assignment]
                return entry
            shape = copy_of
        if field.is_optional and shape in self.layout.copied and isinstance(entry, Plain):
            return Plain(call(_null_if, entry.expr, Const(UNSET)))
        return entry

    def _entry(self, value: Decoded, key: str) -> Known:
        field, layout = value.shape.fields[key], self.layout
        is_typed = field in layout.read and not (field.is_optional and value.shape in layout.copied)
        types = layout.types(field) if is_typed and not layout.has_structs(field) else ()
        entry = call(getter(value.shape.attribute(key), types), value.expr)
        return self.decoded(entry, field) if is_typed else Plain(entry)

    def copy(self, value: Decoded | Built, path: Path) -> Built:
        if isinstance(value, Built):
            return Built(path.entries(value), value.copy_of, value.base)
        # A decoder does not tell in which order it met the keys.
        can_copy = self._order == "sorted" and not value.shape.has_other_keys
        (self.layout.copied if can_copy else self.layout.plain).add(value.shape)
        return Built({key: self._entry(value, key) for key in value.shape.fields}, value.shape)

    def without(self, value: Decoded | Built, key: str, path: Path) -> Built:
        copy = self.copy(value, path)
        return Built({other: entry for other, entry in copy.entries.items() if other != key}, copy.copy_of)

    def plain(self, value: Known, path: Path) -> Plain:
        """The value as the general code would hold it."""
        match value := path.current(value):
            case Plain():
                return value
            case Decoded():
                self.layout.plain.add(value.shape)
            case Results():
                self.layout.plain.add(value.split)
            case Gathered():
                path.steps.append(Misfit())
            case Built() if path.parent is not None and path.has_inherited(value):
                return self.plain(value, path.parent)
            case Built():
                self.layout.plain.update(filter(None, [value.copy_of]))
                entries = [(Const(key), self.plain(entry, path).expr) for key, entry in path.entries(value).items()]
                spread = [(None, value.base.expr)] if value.base else []
                made = path.objects[value] = path.evaluate(DictOf((*spread, *entries)), (dict,))
                return made
        return Plain(call(_null_if, NULL, NULL))

    def written(self, value: Known, path: Path) -> Expr:
        """The value in the cheapest form that the output writes as it would the general code's."""
        value = path.current(value)
        if self._order is None or isinstance(value, Plain | Gathered):
            return self.plain(value, path).expr
        if isinstance(value, Results):
            return value.expr
        if not has_known_keys(value):
            return self.plain(value, path).expr
        entries = self.copy(value, path).entries
        keys = tuple(sorted(entries) if self._order == "sorted" else entries)
        return call(output_type(keys), *(self.written(entries[key], path) for key in keys))

    def by_template(self, template: str, arguments: list[Known], path: Path) -> Known | None:
        """What a function's inline form gives, if that can be told without running it."""
        first, key = arguments[0], key_in(arguments[1]) if len(arguments) > 1 else None
        if template == "{0}":
            return first
        if template == "{{}}":
            return Built({})
        if isinstance(first, Gathered):
            return {"{0}.values": first.values, "{0}.failures": constant([])}.get(template)
        if isinstance(first, Decoded | Built) and types_of(first) == (dict,):
            if template == "{0}.copy()":
                return self.copy(first, path)
            if template == "{0}.get({1})" and key is not None and has_known_keys(first):
                return self.get(first, key, path)
        if isinstance(first, Built):
            if template in _LOOKUPS and first.base and key in path.entries(first):
                return path.entries(first)[key]
            if template == "{0}.pop({1}[0], None)" and not first.base and (key := only_key_in(arguments[1])):
                entry, path.objects[first] = self.get(first, key, path), self.without(first, key, path).entries
                return entry
        return None

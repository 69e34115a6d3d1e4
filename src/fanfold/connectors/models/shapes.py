"""Says what form an answer must have, and checks that it does. A service's promise to keep a schema is not trusted."""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import cached_property
from typing import Any

from msgspec import Struct

from fanfold.base.errors import ItemError
from fanfold.formats.json import compact_json, parse_json
from fanfold.functions.schemas import schema_validator

_RESULT = "result"
_DEFINITIONS = ("$defs", "definitions")
_MAPS_OF_SCHEMAS = ("properties", *_DEFINITIONS)
_NEVER_STRICT = frozenset({"allOf", "oneOf", "not", "if", "patternProperties", "prefixItems", "uniqueItems", "default"})
"""OpenAI refuses these keywords in strict mode."""


class Shape(Struct, frozen=True, dict=True):
    """The answer is JSON, which fits the schema if there is one."""

    schema: Any = None
    name: str = "answer"
    description: str = ""
    is_wrapped: bool = False
    """The model gives an object, whose only field is the answer."""
    convert: Callable[[Any], Any] | None = None
    """Makes the user's own type of the answer, or raises ItemError. It checks the answer in place of the schema."""
    may_be_bare: bool = False
    """An answer without the object round it is taken too, since the user did not ask for that object."""

    @classmethod
    def of(cls, schema: Any, name: str = "answer", convert: Callable[[Any], Any] | None = None) -> Shape:
        """Services take only the schema of an object, so any other is put in one. Raises ItemError if it is invalid."""
        is_wrapped = schema.get("type", "object" if "properties" in schema else None) != "object"
        if is_wrapped:
            inner = {key: value for key, value in schema.items() if key not in (*_DEFINITIONS, "$schema")}
            outer = {"type": "object", "properties": {_RESULT: inner}, "required": [_RESULT]}
            schema = outer | {"additionalProperties": False} | {key: schema[key] for key in schema if key not in inner}
        shape = cls(schema, re.sub(r"[^\w-]", "_", name, flags=re.ASCII)[:64], "", is_wrapped, convert)
        shape.check()
        return shape

    def check(self) -> None:
        _ = self._validate

    @cached_property
    def _validate(self) -> Callable[[Any], None] | None:
        if self.schema is None or self.convert is not None:
            return None
        return schema_validator(compact_json(self.schema).decode())

    @cached_property
    def response_format(self) -> dict[str, Any]:
        if self.schema is None:
            return {"type": "json_object"}
        described = {"name": self.name, "schema": self.schema, "strict": _may_be_strict(self.schema)}
        if self.description:
            described["description"] = self.description
        return {"type": "json_schema", "json_schema": described}

    def checked(self, text: str) -> str:
        """Gives the answer without a code fence round it, or raises ItemError with its fault."""
        if fenced := re.fullmatch(r"(?is)```(?:json)?(.*)```", text.strip()):
            text = fenced[1].strip()
        value = parse_json(text)
        if self.is_wrapped and self.may_be_bare and not isinstance(value, dict):
            value = {_RESULT: value}
            text = compact_json(value).decode()
        if self._validate is not None:
            self._validate(value)
        if self.convert is not None:
            self.convert(self._unwrapped(value))
        return text

    def value_of(self, text: str) -> Any:
        """Gives the value of an answer that has been checked."""
        value = self._unwrapped(parse_json(text))
        return value if self.convert is None else self.convert(value)

    def text_of(self, value: Any) -> str:
        """Gives what a model would say for that value."""
        if self.is_wrapped:
            value = {_RESULT: value}
        return value if isinstance(value, str) else compact_json(value).decode()

    def correction(self, fault: ItemError) -> str:
        """It spells the schema out, since a service that let the fault through may never have shown it to the model."""
        schema = "" if self.schema is None else f", which fits this JSON Schema: {compact_json(self.schema).decode()}"
        return f"That answer cannot be used: {fault.message}\nAnswer again, with nothing but JSON{schema}"

    def _unwrapped(self, value: Any) -> Any:
        if self.is_wrapped and not (isinstance(value, dict) and _RESULT in value):
            raise ItemError(f"expected an object with the field `{_RESULT}`")
        return value[_RESULT] if self.is_wrapped else value


def _may_be_strict(schema: Any) -> bool:
    """OpenAI enforces a schema only if each object in it requires all its properties and allows no others."""
    if isinstance(schema, list):
        return all(map(_may_be_strict, schema))
    if not isinstance(schema, dict) or not _NEVER_STRICT.isdisjoint(schema):
        return False
    types = schema.get("type", [])
    if not types and schema.keys().isdisjoint(("$ref", "anyOf")):
        return False
    if "object" in types:
        requires_all = set(schema.get("properties", ())) <= set(schema.get("required", ()))
        if schema.get("additionalProperties") is not False or not requires_all:
            return False
    inner = [each for key in _MAPS_OF_SCHEMAS for each in schema.get(key, {}).values()]
    inner += [schema.get("items")] if "array" in types else []
    return _may_be_strict([*inner, *schema.get("anyOf", ())])

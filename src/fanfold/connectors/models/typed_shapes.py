"""Makes the shape of an answer from a Python type: a pydantic model, a dataclass, or anything built from those."""

from __future__ import annotations

import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import msgspec
from msgspec.structs import replace

from fanfold.base.errors import ItemError
from fanfold.connectors.models.shapes import Shape
from fanfold.formats.conversion import convert
from fanfold.formats.json import compact_json

_MOST_FAULTS = 10


def shape_for(answer: Any) -> Shape | None:
    """Text needs none, and a dict is a JSON Schema. Raises TypeError for what has no schema."""
    if answer is str:
        return None
    try:
        if isinstance(answer, dict):
            return replace(Shape.of(answer), may_be_bare=True)
        schema, make = _schema_and_maker(answer)
    except Exception as error:  # Each library has errors of its own for this.
        raise TypeError(f"`answer` must be a pydantic model, a dataclass or a JSON Schema: {error}") from None
    schema, name = _enforceable(_with_root_inlined(schema)), getattr(answer, "__name__", "answer")
    return replace(Shape.of(schema, name, partial(_made, make)), may_be_bare=True)


def _schema_and_maker(kind: Any) -> tuple[dict[str, Any], Callable[[Any], Any]]:
    """pydantic is used only for types that need it, so it is never imported for them."""
    try:
        if not hasattr(kind, "__pydantic_validator__"):
            return msgspec.json.schema(kind), lambda value: convert(value, kind, strict=True)
    except TypeError:
        if "pydantic" not in sys.modules:
            raise
    adapter = sys.modules["pydantic"].TypeAdapter(kind)
    return adapter.json_schema(), lambda value: adapter.validate_json(compact_json(value))


def _made(make: Callable[[Any], Any], value: Any) -> Any:
    """Whatever the user's own validator raises is a fault to tell the model of."""
    try:
        return make(value)
    except Exception as error:
        if not callable(errors := getattr(error, "errors", None)):
            raise ItemError(str(error) or type(error).__name__) from None
        faults = [f"{'.'.join(map(str, each['loc'])) or '(root)'}: {each['msg']}" for each in errors()]
        raise ItemError("; ".join(faults[:_MOST_FAULTS])) from None


def _with_root_inlined(schema: dict[str, Any]) -> dict[str, Any]:
    """Its definition stays only if something else refers to it."""
    if (reference := schema.get("$ref")) is None:
        return schema
    definitions, name = dict(schema["$defs"]), reference.rpartition("/")[2]
    root = definitions[name] if compact_json(reference) in compact_json(definitions) else definitions.pop(name)
    return {**root, "$defs": definitions} if definitions else root


def _enforceable(schema: Any) -> Any:
    """A class has no use for other fields. Saying so, and naming the type of each enum, lets OpenAI enforce it."""
    if isinstance(schema, list):
        return list(map(_enforceable, schema))
    if not isinstance(schema, dict):
        return schema
    result = schema | {key: _enforceable(schema[key]) for key in ("items", "anyOf") if key in schema}
    for key in schema.keys() & {"properties", "$defs"}:
        result[key] = {name: _enforceable(each) for name, each in schema[key].items()}
    if "properties" in schema:
        result.setdefault("additionalProperties", False)
    if (kinds := set(map(type, schema.get("enum", ())))) in ({str}, {int}):
        result.setdefault("type", "string" if str in kinds else "integer")
    return result

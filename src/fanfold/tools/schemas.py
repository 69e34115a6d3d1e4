"""JSON Schemas for editors, from the declarations that flows are read with.

A schema is there to complete and to catch slips. Where it cannot know (a variable, a template), it allows.
"""

from __future__ import annotations

import json
from collections.abc import Callable
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from msgspec import NODEFAULT

from fanfold.base.declarations import Catalog, Declaration
from fanfold.base.settings import Doc, Parsed, Range, Settings, SettingsField, fields_of, is_settings

SchemaObject = dict[str, Any]
_SCALARS: dict[Any, SchemaObject] = {
    str: {"type": ["string", "number", "boolean"]},
    int: {"type": "integer"},
    float: {"type": "number"},
    bool: {"type": "boolean"},
    NoneType: {"type": "null"},
}


def schema_of(name: str) -> SchemaObject:
    """Of a dialect, or of a file of `tests`."""
    writer = _Writer()
    root = _ROOTS[name](writer)
    head = {"$schema": "http://json-schema.org/draft-07/schema#", "title": f"fanfold: {name}"}
    return head | root | {"definitions": dict(sorted(writer.definitions.items()))}


def schema_text(name: str) -> str:
    """A line for each definition: small, and a change shows where it is."""
    schema = schema_of(name)
    definitions = [f"  {json.dumps(key)}: {json.dumps(value)}" for key, value in schema.pop("definitions").items()]
    head = "".join(f" {json.dumps(key)}: {json.dumps(value)},\n" for key, value in schema.items())
    return "{\n" + head + ' "definitions": {\n' + ",\n".join(definitions) + "\n }\n}"


def notes_of(annotation: Any) -> tuple[Any, ...]:
    return get_args(annotation)[1:] if get_origin(annotation) is Annotated else ()


def as_written(annotation: Any) -> Any:
    """The type of what stands in the file, which may be parsed into another."""
    if get_origin(annotation) is not Annotated:
        return annotation
    return next((note.written for note in notes_of(annotation) if isinstance(note, Parsed)), get_args(annotation)[0])


def description_of(field: SettingsField) -> str:
    return next((note.text for note in reversed(notes_of(field.annotation)) if isinstance(note, Doc)), "")


def catalog_in(annotation: Any) -> Catalog | None:
    """The catalog of the component that the field holds."""
    return next((note.catalog for note in notes_of(annotation) if hasattr(note, "catalog")), None)


def takes(declaration: Declaration) -> Any:
    return declaration.options.get("takes") or declaration.target


class _Writer:
    def __init__(self) -> None:
        self.definitions: dict[str, SchemaObject] = {}
        self.placeholder: str | None = None
        """The pattern of text that may stand for a value of any type."""
        self.by_key: dict[str, Callable[[], SchemaObject]] = {}
        """For the fields whose annotation does not tell what they hold."""
        self.beside: Callable[[Catalog], SchemaObject] = lambda _: {}
        """The keys that may stand beside a component's name."""
        self._names: dict[object, str] = {}

    def of(self, annotation: Any) -> SchemaObject:
        origin, arguments = get_origin(annotation), get_args(annotation)
        if catalog := catalog_in(annotation):
            return self.component(catalog)
        if origin is Annotated:
            return self.of(as_written(annotation)) | _bounds(annotation)
        if origin in (Union, UnionType):
            return _any_of(*map(self.of, arguments))
        if is_settings(annotation):
            return self._defined(annotation, annotation.__name__.lstrip("_"), lambda: self.fields(annotation))
        schema = self._plain(annotation, origin, arguments)
        computed = self.placeholder and schema and annotation not in (str, NoneType)
        return _any_of(schema, {"type": "string", "pattern": self.placeholder}) if computed else schema

    def _plain(self, annotation: Any, origin: Any, arguments: tuple[Any, ...]) -> SchemaObject:
        if origin is Literal:
            return {"enum": list(arguments)}
        if origin is list:
            return {"type": "array", "items": self.of(arguments[0])}
        if origin is dict:
            return {"type": "object", "additionalProperties": self.of(arguments[1])}
        return _SCALARS.get(annotation, {})

    def fields(self, settings: type[Settings]) -> SchemaObject:
        fields = fields_of(settings)
        required = [key for key, field in fields.items() if field.default is NODEFAULT]
        return {
            "type": "object" if required else ["object", "null"],
            "properties": {key: self._field(field) for key, field in fields.items()},
            "additionalProperties": settings.ignores(""),
        } | ({"required": required} if required else {})

    def _field(self, field: SettingsField) -> SchemaObject:
        schema = self.by_key[field.key]() if field.key in self.by_key else self.of(field.annotation)
        if field.default is not NODEFAULT:
            schema = _any_of(schema, _SCALARS[NoneType])
        return _described(schema, description_of(field))

    def component(self, catalog: Catalog) -> SchemaObject:
        def define() -> SchemaObject:
            kinds = {name: self._kind(entry) for entry in catalog for name in (entry.name, *entry.aliases)}
            beside = self.beside(catalog)
            size = {"minProperties": 1, "maxProperties": 1 + len(beside)}
            return {"type": "object", "properties": kinds | beside, "additionalProperties": False} | size

        return self._defined(catalog, catalog.kind.replace(" ", "_"), define)

    def _kind(self, declaration: Declaration) -> SchemaObject:
        schema = self.of(takes(declaration))
        if key := declaration.options.get("shorthand"):
            schema = _any_of(schema, self.of(fields_of(declaration.target)[key].annotation))
        return _described(schema, declaration.description)

    def _defined(self, key: object, hint: str, define: Callable[[], SchemaObject]) -> SchemaObject:
        if key not in self._names:
            names = (f"{hint}{number if number > 1 else ''}" for number in range(1, len(self.definitions) + 2))
            name = self._names[key] = next(name for name in names if name not in self.definitions)
            self.definitions[name] = {}
            self.definitions[name] = define()
        return {"$ref": f"#/definitions/{self._names[key]}"}


def _bounds(annotation: Any) -> SchemaObject:
    bounds = next((note for note in notes_of(annotation) if isinstance(note, Range)), Range())
    return {key: value for key, value in (("minimum", bounds.least), ("maximum", bounds.most)) if value is not None}


def _any_of(*schemas: SchemaObject) -> SchemaObject:
    choices = [choice for schema in schemas for choice in (schema["anyOf"] if [*schema] == ["anyOf"] else [schema])]
    if not all(choices):
        return {}
    return {"anyOf": [choice for at, choice in enumerate(choices) if choice not in choices[:at]]}


def _described(schema: SchemaObject, description: str) -> SchemaObject:
    """In this draft, whatever stands beside a `$ref` is ignored."""
    return {"description": description} | ({"allOf": [schema]} if "$ref" in schema else schema)


def _helix(writer: _Writer) -> SchemaObject:
    from fanfold.dialects.helix.lowering import STEPS
    from fanfold.dialects.helix.workflows import HelixFile

    writer.by_key["steps"] = lambda: {"type": "array", "items": writer.component(STEPS), "minItems": 1}
    return writer.fields(HelixFile)


def _pipeline(writer: _Writer) -> SchemaObject:
    from fanfold.dialects.pipeline.config import ExpansoJob
    from fanfold.dialects.pipeline.fields import INPUTS, OUTPUTS, ProcessorField
    from fanfold.tools.flow_tests.cases import FlowTest

    def beside(catalog: Catalog) -> SchemaObject:
        label = {"label": _described(writer.of(str | None), "A name for it, unique in the file.")}
        return label | ({"processors": writer.of(list[ProcessorField] | None)} if catalog in (INPUTS, OUTPUTS) else {})

    writer.placeholder, writer.beside = r"\$\{", beside
    writer.by_key["tests"] = lambda: writer.of(list[FlowTest])
    return writer.fields(ExpansoJob)


def _tracecat(writer: _Writer) -> SchemaObject:
    """Any other name may be that of an action template, so only the arguments of built-in actions are checked."""
    from fanfold.dialects.tracecat import catalogs
    from fanfold.dialects.tracecat.documents import ActionStatement, ActionTemplate, TracecatWorkflow

    actions = list(catalogs()[0])
    workflow, template = writer.of(TracecatWorkflow), writer.of(ActionTemplate)
    wrapped = {"type": "object", "properties": {"definition": _any_of(workflow, template)}, "required": ["definition"]}
    root = _any_of(workflow, wrapped, writer.of(list[ActionStatement]))
    writer.placeholder = r"\$\{\{"
    names = [{"const": action.name, "description": action.description} for action in actions]
    arguments = [
        {
            "if": {"properties": {"action": {"const": action.name}}, "required": ["action"]},
            "then": {"properties": {"args": writer.of(action.target)}},
        }
        for action in actions
    ]
    statement = writer.definitions[ActionStatement.__name__]
    statement["properties"]["action"] = _any_of(*names, {"type": "string"})
    statement["allOf"] = arguments
    return root


def _tests(writer: _Writer) -> SchemaObject:
    from fanfold.tools.flow_tests.cases import TestFile

    return writer.fields(TestFile)


_ROOTS = {"helix": _helix, "pipeline": _pipeline, "tracecat": _tracecat, "tests": _tests}

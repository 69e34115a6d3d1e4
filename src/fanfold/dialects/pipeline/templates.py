"""Templates: components that a file defines by their fields, and by a mapping from those to another component."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Annotated, Any, Literal
from urllib.parse import quote

from msgspec import NODEFAULT, Struct
from msgspec.structs import replace

from fanfold.base.declarations import Catalog, Declaration
from fanfold.base.diagnostics import Diagnostics, flow_error, read_all, suggestion, unknown
from fanfold.base.errors import ItemError
from fanfold.base.exact_floats import dump_json
from fanfold.base.flow_files import matching_files
from fanfold.base.located_yaml import List, Map, plain, read_yaml, span_of
from fanfold.base.settings import Doc, Settings, read, read_as
from fanfold.base.sources import note_credentials, read_source
from fanfold.base.spans import SourceText, Span
from fanfold.dialects.options import LoadOptions
from fanfold.dialects.pipeline.component import Component
from fanfold.dialects.pipeline.fields import CACHES, INPUTS, OUTPUTS, PROCESSORS, RATE_LIMITS
from fanfold.dialects.pipeline.metrics import renaming
from fanfold.dialects.pipeline.steps import alone_function
from fanfold.formats.json import parse_json
from fanfold.languages.bloblang import Bloblang, body_bytes
from fanfold.plan.nodes import Expr
from fanfold.runtime.items import Item

_CATALOGS = {"input": INPUTS, "processor": PROCESSORS, "output": OUTPUTS, "cache": CACHES, "rate_limit": RATE_LIMITS}
_TYPES = {"string": str, "bloblang": str, "int": int, "float": float, "bool": bool, "unknown": Any}

Note = Annotated[str, Doc("For people. It has no effect.")]


class TemplateField(Settings, frozen=True, kw_only=True):
    name: Annotated[str, Doc("The field's key.")]
    type: Annotated[
        Literal["string", "string_enum", "string_annotated_enum", "int", "float", "bool", "bloblang", "unknown"],
        Doc("That of each value. `unknown` takes anything, such as another component."),
    ]
    kind: Annotated[Literal["scalar", "list", "map"], Doc("Whether it holds one value or several.")] = "scalar"
    default: Annotated[Any, Doc("Without one, the field is required.")] = None
    options: Annotated[list[str] | dict[str, str], Doc("The values of an enum, or each with its description.")] = []
    description: Note = ""
    advanced: Annotated[bool, Doc("For people. It has no effect.")] = False

    @property
    def fallback(self) -> Any:
        return plain(self.default) if "default" in self.written else NODEFAULT

    def annotation(self) -> Any:
        """Gives the type by which a value of this field is read."""
        if self.type.endswith("enum") and not self.options:
            raise flow_error("an enum needs `options`", self.span("type"))
        one = _TYPES.get(self.type) or Literal[tuple(map(str, self.options))]
        return {"scalar": one, "list": list[one], "map": dict[str, one]}[self.kind]  # type: ignore[valid-type]


class TemplateTest(Settings, frozen=True, kw_only=True):
    name: Annotated[str, Doc("What it shows.")]
    label: Annotated[str, Doc("The label to give the component.")] = ""
    config: Annotated[Any, Doc("The fields to give it. The result must be a valid component.")] = None
    expected: Annotated[Any, Doc("The result.")] = None


class TemplateFile(Settings, frozen=True, kw_only=True):
    """A template, for `--templates`."""

    name: Annotated[str, Doc("The new component's name.")]
    type: Annotated[Literal["input", "processor", "output", "cache", "rate_limit"], Doc("What it is.")]
    fields: Annotated[list[TemplateField], Doc("What a flow may give it.")] = []
    mapping: Annotated[str, Doc("Bloblang, from the fields and `@label` to a component of that type.")]
    metrics_mapping: Annotated[str, Doc("Bloblang that renames or deletes its metrics. `$label` is its label.")] = ""
    tests: Annotated[list[TemplateTest], Doc("Run by `fanfold test` and `fanfold template lint`.")] = []
    status: Note = ""
    summary: Note = ""
    description: Note = ""
    categories: Annotated[list[str], Doc("For people. They have no effect.")] = []


class _Field(Struct, frozen=True):
    annotation: Any
    default: Any
    is_bloblang: bool


class Template:
    def __init__(self, source: SourceText, options: LoadOptions) -> None:
        self.file = read(TemplateFile, read_yaml(source), source.span(0, 1))
        self.name, self.catalog, self._evaluate = str(self.file.name), _CATALOGS[self.file.type], options.evaluate
        self._bloblang = Bloblang(
            evaluate=options.evaluate,
            environment=options.environment,
            functions=options.plugins.functions,
        )
        self._fields: dict[str, _Field] = {}
        with Diagnostics() as diagnostics:
            with diagnostics.collect():
                read_all(self._add_field, self.file.fields)
            with diagnostics.collect():
                if self.file.metrics_mapping:
                    self._renaming("")
            self._mapping = self._bloblang.query(self.file.mapping).value

    def _add_field(self, field: TemplateField) -> None:
        if field.name in self._fields:
            raise flow_error(f"the field `{field.name}` is defined twice", field.span("name"))
        self._fields[str(field.name)] = _Field(field.annotation(), field.fallback, field.type == "bloblang")

    @cached_property
    def _function(self) -> Callable[[Item], Any]:
        function: Callable[[Item], Any] = self._evaluate(alone_function(self._mapping))
        return function

    def render(self, given: Any, span: Span, label: str) -> dict[str, Any]:
        """Gives the component that these fields stand for, as plain data."""
        fields = self._read_fields(Map.at({}, span) if given is None else read_as(dict[str, Any], given, span))
        try:
            result = self._function(Item(fields, {"label": label}, None, ()))
        except ItemError as error:
            raise flow_error(f"the template `{self.name}` failed: {error}", span, f"see {error.span}") from None
        if not isinstance(result, dict):
            message = f"the template `{self.name}` gave no {self.catalog.kind}"
            raise flow_error(message, span, f"its mapping must make `root` a map; see {self.file.span('mapping')}")
        component: dict[str, Any] = parse_json(body_bytes(result))
        return component

    def _read_fields(self, given: Map) -> dict[str, Any]:
        values = {}
        with Diagnostics() as diagnostics:
            strangers = [key for key in given if key not in self._fields]
            for key in strangers:
                known = f"the fields here are {', '.join(self._fields)}" if self._fields else "it takes no fields"
                diagnostics.add(unknown("field", key, self._fields, span_of(key, given.span), known))
            for name, field in self._fields.items():
                if given.get(name) is not None:
                    with diagnostics.collect():
                        values[name] = self._read_value(field, given[name], given.spans[name])
                elif field.default is not NODEFAULT:
                    values[name] = field.default
                elif not suggestion(name, strangers):
                    diagnostics.add(flow_error(f"`{name}` is required", given.span))
        return values

    def _read_value(self, field: _Field, written: Any, span: Span) -> Any:
        value = read_as(field.annotation, written, span)
        if field.is_bloblang:
            texts = value.values() if isinstance(value, dict) else value if isinstance(value, list) else [value]
            read_all(self._bloblang.query, texts)
        return plain(value)

    def expand(self, written: Map, label: str, parent: Component) -> tuple[Map, Component]:
        """Gives the YAML to use in the place of a component that is this template, and the parent to read it under."""
        given, span = written.get(self.name), written.spans.get(self.name, written.span)
        text = dump_json(self.render(given, span, label), indent=2, ensure_ascii=False)
        source = SourceText(f"{written.span} (template {self.name})", text)
        parent.flow.variables.follow(span, source, _in_json)
        note_credentials(made := read_yaml(source))
        expanded = Map.at(made, written.span, made.spans)
        if label:
            expanded["label"], expanded.spans["label"] = written["label"], written.spans["label"]
        if written.get("processors"):
            expanded["processors"] = self._with_processors(made, written)
        return expanded, self._with_metrics_mapping(parent, label)

    def _with_metrics_mapping(self, parent: Component, label: str) -> Component:
        if not (self.file.metrics_mapping and parent.flow.is_metered):
            return parent
        key = quote(f"{self.file.type}:{self.name}:{label}")
        parent.flow.metrics_mappings[key] = self._evaluate(self._renaming(label))
        return replace(parent, metrics_mappings=(*parent.metrics_mappings, key))

    def _renaming(self, label: str) -> Expr:
        return renaming(self.file.metrics_mapping, self._bloblang, label=label)

    def _with_processors(self, made: Map, written: Map) -> List:
        """The template's own are nearer to its input or its output."""
        first, second = (
            read_as(list[Any], each["processors"], each.spans["processors"])
            if each.get("processors")
            else List.at([], each.span, [])
            for each in ((made, written) if self.catalog is INPUTS else (written, made))
        )
        return List.at(first + second, written.spans["processors"], first.spans + second.spans)


def _in_json(text: str) -> str:
    return dump_json(text, ensure_ascii=False)[1:-1]


def read_templates(patterns: Iterable[str], options: LoadOptions) -> dict[tuple[Catalog, str], Declaration]:
    """Declares each as a component. One may take the name of a built-in component, but not that of another."""
    declared: dict[tuple[Catalog, str], Declaration] = {}

    def declare(path: str) -> None:
        template = Template(read_source(path), options)
        declaration = Declaration(template.name, template, (), (), {"expand": template.expand})
        other = declared.setdefault((template.catalog, template.name), declaration).target
        if other is not template:
            message, hint = f"the template `{template.name}` is defined twice", f"the other is at {other.file.span()}"
            raise flow_error(message, template.file.span("name"), hint)

    read_all(declare, matching_files(patterns))
    return declared

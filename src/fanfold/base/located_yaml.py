"""Reads YAML into strings, lists and maps that remember where they are written, so that errors can point there."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import msgspec
import yaml

from fanfold.base import limits
from fanfold.base.diagnostics import flow_error
from fanfold.base.exact_floats import read_float
from fanfold.base.spans import SourceText, Span, Text

_COLON_HINT = "check the indentation; a value that holds `: ` needs quotes, or `|` and a line of its own"
_ESCAPE_HINT = "write the character itself, or as one escape of eight digits, such as \\U0001F389"
_Loader = yaml.CSafeLoader
_TAG = "tag:yaml.org,2002:"
_CORE_BOOLEANS = re.compile("true|false|True|False|TRUE|FALSE")
_BARE_EXPONENT = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)[eE][-+]?\d+")
_JSON_STRING = r'"(?:[^"\\]++|\\.)*+"'
_OTHER_BASE = re.compile(r"[-+]?(0[\d_]|\d[\d_]*:).*")
"""YAML 1.1 reads these in base 8 or 60, where people mean a postal code or a time."""
_PLAIN_NUMBER = re.compile(r"-?(\d+|\d{1,3}(_\d{3})+)?(\.(0?|\d*[1-9]))?")


class Map(dict[str, Any]):
    """A YAML mapping. Its keys are `Text`."""

    span: Span
    spans: dict[str, Span]
    """Where each value is written."""

    @classmethod
    def at(cls, values: Mapping[str, Any], span: Span, spans: Mapping[str, Span] | None = None) -> Map:
        """Without `spans`, every value stands at `span`."""
        located = cls(values)
        located.span, located.spans = span, dict.fromkeys(values, span) if spans is None else dict(spans)
        return located

    def without(self, key: str) -> Map:
        return Map.at({name: value for name, value in self.items() if name != key}, self.span, self.spans)


class List(list[Any]):
    """A YAML sequence that knows the span of each element."""

    span: Span
    spans: list[Span]

    @classmethod
    def at(cls, values: Iterable[Any], span: Span, spans: list[Span]) -> List:
        located = cls(values)
        located.span, located.spans = span, spans
        return located


def span_of(value: object, otherwise: Span) -> Span:
    """Numbers, booleans and null carry no place of their own."""
    return value.span if isinstance(value, Map | List | Text) else otherwise


def plain(value: Any) -> Any:
    """The value without its places, as data for a run."""
    if isinstance(value, dict):
        return {str(key): plain(entry) for key, entry in value.items()}
    if isinstance(value, list):
        return [plain(entry) for entry in value]
    return str(value) if isinstance(value, str) else value


def read_yaml(source: SourceText, *, yaml_1_1: bool = False, warnings: dict[Span, str] | None = None) -> Any:
    """Reads a file that a person wrote. Dates, `02134` and `1:30` stay text, as does `no` unless `yaml_1_1` is set.

    `warnings` gets one for each scalar that may have been meant as text, and is not read as text.
    """
    return _read(_Builder(source, yaml_1_1, other_bases=False, warnings=warnings))


def read_yaml_data(text: str, *, yaml_1_1: bool = False) -> Any:
    """Reads YAML that a flow is given as data. Its writer may rely on octal numbers, as in a file's mode."""
    return plain(_read(_Builder(SourceText("text", text), yaml_1_1, other_bases=True, warnings=None)))


def _read(builder: _Builder) -> Any:
    source = builder.source
    text = _outline(source.text) if builder.is_json else source.text
    try:
        _check_depth(source, text)
        root = yaml.compose(text, _Loader)
    except yaml.MarkedYAMLError as error:
        at = error.problem_mark.index if error.problem_mark else 0
        cause = " ".join(part for part in (error.problem, error.context) if part)
        tabbed = "\t" in source.text[source.text.rfind("\n", 0, at) + 1 : at + 1]
        hint = "indent with spaces, not tabs" if tabbed else _COLON_HINT if "mapping values" in cause else None
        hint = _ESCAPE_HINT if "Unicode character escape" in cause else hint
        raise flow_error(f"invalid YAML: {cause}", source.span(at, at + 1), hint) from None
    except yaml.reader.ReaderError as error:
        at = len(source.text.encode(errors="replace")[: error.position].decode(errors="ignore"))
        raise flow_error(f"invalid YAML: {error.reason}", source.span(at, at + 1)) from None
    return None if root is None else builder.build(root, 0)


def _is_json(text: str) -> bool:
    try:
        return isinstance(msgspec.json.Decoder(float_hook=float).decode(text), dict | list)
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        return False


def _outline(json: str) -> str:
    """YAML 1.1 refuses or changes some strings of JSON, so it gets the same layout with the strings blanked out."""
    return re.sub(_JSON_STRING, lambda found: '"' + "_" * (len(found[0]) - 2) + '"', json).replace("\t", " ")


def _check_depth(source: SourceText, text: str) -> None:
    """libyaml's composer recurses in C, where too deep a file would crash the process."""
    depth = 0
    for event in yaml.parse(text, _Loader):
        depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
        if depth > limits.FLOW_DEPTH:
            at = event.start_mark.index if event.start_mark else 0
            raise flow_error(f"nested more than {limits.FLOW_DEPTH} levels deep", source.span(at, at + 1))


def _is_plainly_typed(text: str) -> bool:
    """Nothing is lost in reading `true` or `1.5`. But `NO` may be a country, `1.10` a version and `12e3` a code."""
    return bool(_CORE_BOOLEANS.fullmatch(text) or _PLAIN_NUMBER.fullmatch(text))


def _construct_float(node: yaml.ScalarNode) -> float:
    try:
        return read_float(node.value.replace("_", ""))
    except ValueError:  # It is `.inf`, `.nan` or in base 60.
        return yaml.constructor.SafeConstructor().construct_yaml_float(node)


class _Builder:
    def __init__(
        self, source: SourceText, yaml_1_1: bool, *, other_bases: bool, warnings: dict[Span, str] | None
    ) -> None:
        self.source, self.is_json = source, _is_json(source.text)
        self._yaml_1_1 = yaml_1_1 and not self.is_json
        self._other_bases = other_bases
        self._warnings = None if self.is_json else warnings
        self._values = 0
        constructor = yaml.constructor.SafeConstructor()
        self._scalars: dict[str, Callable[[Any], Any]] = {
            "null": constructor.construct_yaml_null,
            "bool": constructor.construct_yaml_bool,
            "int": constructor.construct_yaml_int,
            "float": _construct_float,
        }

    def build(self, node: yaml.Node, depth: int) -> Any:
        self._values += 1
        if self._values > limits.FLOW_VALUES or depth > limits.FLOW_DEPTH:
            raise flow_error("aliases make this file too large or too deep", self._span(node))
        if not node.tag.startswith(_TAG):
            raise flow_error(f"unknown YAML tag `{node.tag}`", self._span(node), "quote a value that starts with `!`")
        if isinstance(node, yaml.MappingNode):
            return self._map(node, depth)
        if isinstance(node, yaml.SequenceNode):
            values = [self.build(entry, depth + 1) for entry in node.value]
            return List.at(values, self._span(node), [self._span(entry) for entry in node.value])
        return self._scalar(node)

    def _span(self, node: yaml.Node) -> Span:
        return Span(self.source, node.start_mark.index, node.end_mark.index)

    def _text(self, node: yaml.ScalarNode) -> str:
        if self.is_json and node.style:
            return msgspec.json.decode(self.source.text[node.start_mark.index : node.end_mark.index], type=str)
        return str(node.value)

    def _scalar(self, node: Any) -> Any:
        kind, text, span = self._kind(node), self._text(node), self._span(node)
        if kind not in self._scalars:
            return Text.at(text, span)
        try:
            value = self._scalars[kind](node)
        except (ValueError, LookupError):
            raise flow_error(f"not a valid {kind}", span, "put it in quotes if it is text") from None
        if self._warnings is not None and kind != "null" and not _is_plainly_typed(text):
            read = str(value).lower()
            self._warnings[span] = f"`{text}` is read as {read}; write {read}, or put it in quotes if it is text"
        return value

    def _kind(self, node: Any) -> str:
        kind, text = str(node.tag).removeprefix(_TAG), node.value
        if not self._other_bases and _OTHER_BASE.fullmatch(text):
            return "str"
        if self._yaml_1_1:
            return kind
        if not node.style and _BARE_EXPONENT.fullmatch(text):
            return "float"
        return "str" if (kind == "bool" and not _CORE_BOOLEANS.fullmatch(text)) or ":" in text else kind

    def _map(self, node: yaml.MappingNode, depth: int) -> Map:
        values = Map.at({}, self._span(node))
        written: set[str] = set()
        for key_node, value_node in node.value:
            value = self.build(value_node, depth + 1)
            if key_node.tag == _TAG + "merge":
                self._merge(values, value, self._span(value_node))
                continue
            if not isinstance(key_node, yaml.ScalarNode):
                raise flow_error("a key must be text", self._span(key_node), "quote a value that starts with `{`")
            key = Text.at(self._text(key_node), self._span(key_node))
            if key in written:
                raise flow_error(f"`{key}` is given twice", key.span, "remove one, or check the indentation")
            written.add(key)
            values[key], values.spans[key] = value, self._span(value_node)
        return values

    @staticmethod
    def _merge(values: Map, merged: object, span: Span) -> None:
        for other in merged if isinstance(merged, list) else [merged]:
            if not isinstance(other, Map):
                raise flow_error("`<<` takes a map or a list of maps", span)
            for key in other:
                if key not in values:
                    values[key], values.spans[key] = other[key], other.spans[key]

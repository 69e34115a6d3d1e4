"""Processors that parse a message's text into a structure."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Sequence
from typing import Annotated, Any, Literal

from fanfold.base.declarations import Example
from fanfold.base.diagnostics import flow_error, unknown
from fanfold.base.errors import ItemError, UsageError
from fanfold.base.located_yaml import span_of
from fanfold.base.settings import Doc, Settings
from fanfold.base.sources import note_file
from fanfold.connectors.files.opening import expand
from fanfold.dialects.pipeline.component import Component
from fanfold.dialects.pipeline.fields import PROCESSORS
from fanfold.dialects.pipeline.steps import per_message
from fanfold.functions.zones import zone_named
from fanfold.languages.bloblang import body_bytes
from fanfold.languages.bloblang.paths import with_path
from fanfold.languages.bloblang.terms import fold
from fanfold.languages.bloblang.values import to_text
from fanfold.plan.build import call
from fanfold.plan.nodes import BODY, Const, Set, Slot, Steps

_TEXT = call(body_bytes, Slot(BODY))
"""It is not `content.CONTENT`, which stands for bytes that are only passed on and so need no decoding."""
_LINE = call(to_text, _TEXT)


@PROCESSORS(
    "xml", Example("operator: to_json", [{"a": {"-n": "1", "b": ["x", "y"]}}], b'<a n="1"><b>x</b><b>y</b></a>')
)
class XmlProcessor(Settings, frozen=True, kw_only=True):
    """Replaces an XML document by the object that Bloblang's `parse_xml` gives."""

    operator: Annotated[Literal["to_json"], Doc("What to do.")]
    cast: Annotated[bool, Doc("Give numbers and bools their types. Otherwise every value is text.")] = False

    def lower(self, component: Component) -> Steps:
        from fanfold.languages.bloblang.library.xml import xml_value

        return per_message(component, Set(BODY, call(xml_value, _TEXT, Const(self.cast), span=component.span)))


@PROCESSORS(
    "grok", Example("expressions: ['%{WORD:name},%{INT:size.n:int}']", [{"name": "tea", "size": {"n": 2}}], b"tea,2")
)
class GrokProcessor(Settings, frozen=True, kw_only=True):
    """Replaces a line by an object of the fields that a Grok expression finds in it. Dotted names are nested."""

    expressions: Annotated[list[str], Doc("Tried in turn, until one gives a value. They have RE2's syntax.")]
    pattern_definitions: Annotated[dict[str, str], Doc("More patterns, by name.")] = {}
    pattern_paths: Annotated[list[str], Doc("Files, folders or globs with a line `NAME PATTERN` for each.")] = []
    named_captures_only: Annotated[bool, Doc("If false, a pattern with no field is kept under its own name.")] = True
    use_default_patterns: Annotated[bool, Doc("Have `WORD`, `IP`, `COMMONAPACHELOG` and Bento's others.")] = True
    remove_empty_values: Annotated[bool, Doc("Leave out a field that is empty.")] = True

    def lower(self, component: Component) -> Steps:
        from fanfold.functions.grok_patterns import PATTERNS

        patterns = (PATTERNS if self.use_default_patterns else {}) | self.pattern_definitions | self._from_files()
        parsers = tuple(self._parser(expression, patterns) for expression in self.expressions)
        return per_message(component, Set(BODY, call(_first_fields, Const(parsers), _LINE, span=component.span)))

    def _parser(self, expression: str, patterns: dict[str, str]) -> Callable[[str], dict[str, Any]]:
        from fanfold.functions.grok import Grok, UnknownPattern

        span, keep_empty = span_of(expression, self.span("expressions")), not self.remove_empty_values
        try:
            return Grok(str(expression), patterns, named_only=self.named_captures_only, keep_empty=keep_empty).parse
        except UnknownPattern as error:
            raise unknown("pattern", error.message, patterns, span, "define it in `pattern_definitions`") from None
        except ItemError as error:
            raise flow_error(error.message, span) from None

    def _from_files(self) -> dict[str, str]:
        globs = [os.path.join(path, "*") if os.path.isdir(path) else path for path in self.pattern_paths]
        try:
            lines = [line.lstrip() for path in expand(globs) for line in _read(path).splitlines()]
        except (OSError, UnicodeError, UsageError) as error:
            raise flow_error(f"cannot read these patterns: {error}", self.span("pattern_paths")) from None
        definitions = [line.split(maxsplit=1) for line in lines if line and not line.startswith("#")]
        if bare := [words[0] for words in definitions if len(words) == 1]:
            raise flow_error(f"`{bare[0]}` has no pattern after it", self.span("pattern_paths"))
        return dict(definitions)


def _read(path: str) -> str:
    note_file(path)
    with open(path, encoding="utf-8-sig") as file:
        return file.read()


def _first_fields(parsers: Sequence[Callable[[str], dict[str, Any]]], line: str) -> dict[str, Any]:
    for parse in parsers:
        if fields := parse(line):
            return _nested(fields) if "." in "".join(fields) else fields
    raise ItemError("no pattern matches found")


def _nested(fields: dict[str, Any]) -> dict[str, Any]:
    nested: dict[str, Any] = {}
    for name, value in fields.items():
        nested = with_path(nested, tuple(name.split(".")), value)
    return nested


@PROCESSORS(
    "parse_log",
    Example(
        "format: syslog_rfc5424",
        [{"facility": 4, "hostname": "db", "message": "up", "priority": 34, "severity": 2, "version": 1}],
        b"<34>1 - db - - - - up",
    ),
)
class ParseLog(Settings, frozen=True, kw_only=True):
    """Replaces a line of syslog by an object of `priority`, `facility`, `severity` and those that it has of `version`,
    `timestamp`, `hostname`, `appname`, `procid`, `msgid`, `structureddata` and `message`."""

    format: Annotated[Literal["syslog_rfc5424", "syslog_rfc3164"], Doc("The kind of line.")]
    best_effort: Annotated[bool, Doc("As in Bento, a line that cannot be read to its end fails either way.")] = True
    allow_rfc3339: Annotated[bool, Doc("For RFC 3164: also take a timestamp in RFC 3339.")] = True
    default_year: Annotated[str, Doc("For RFC 3164: the year of a timestamp, or `current`; empty for 0.")] = "current"
    default_timezone: Annotated[str, Doc("For RFC 3164: the zone of a timestamp, such as `Europe/Rome`.")] = "UTC"
    codec: Annotated[Literal["json", ""], Doc("Deprecated: the result is always an object.")] = "json"

    def lower(self, component: Component) -> Steps:
        from fanfold.functions.syslog import parse_rfc_3164, parse_rfc_5424

        if self.format == "syslog_rfc5424":
            return per_message(component, Set(BODY, call(parse_rfc_5424, _LINE, span=component.span)))
        if self.default_year != "current" and not re.fullmatch("[0-9]{0,4}", self.default_year):
            raise flow_error("give `current` or a year", self.span("default_year"))
        year = Const(None if self.default_year == "current" else int(self.default_year or 0))
        zone = fold(zone_named, self.span("default_timezone"), Const(str(self.default_timezone) or "UTC"))
        parsed = call(parse_rfc_3164, _LINE, year, zone, Const(self.allow_rfc3339), span=component.span)
        return per_message(component, Set(BODY, parsed))

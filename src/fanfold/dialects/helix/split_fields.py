"""Makes a `split` step of the fields of a `fanfold.helix.Split`.

The fields have no file, so they are written out as a call in Python, at which errors can point.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from msgspec import Struct
from msgspec.structs import force_setattr

from fanfold.base import limits
from fanfold.base.diagnostics import flow_error
from fanfold.base.located_yaml import List, Map
from fanfold.base.settings import read
from fanfold.base.spans import SourceText, Span, Text
from fanfold.dialects.helix.python import PythonSplit, PythonStep

_KEYS = {"expression": "starlang", "strategy": "aggregation-strategy", "processor": "steps"}
_Located = tuple[Any, Span]


class SplitFields(Struct, frozen=True):
    """A split's fields at one moment. They hold plain data and functions, and `processor` may hold other splits."""

    values: dict[str, Any]

    def is_same_as(self, other: SplitFields) -> bool:
        """To a step, 1 is neither 1.0 nor True, though they are equal."""
        return self == other and repr(self) == repr(other)

    @property
    def may_await_stream(self) -> bool:
        """A function may give an async iterator, so it needs an event loop even if no step waits."""
        if self.values.get("streaming") and callable(self.values["expression"]):
            return True
        return any(isinstance(step, SplitFields) and step.may_await_stream for step in self.values["processor"])

    def step(self) -> Map:
        """Raises FlowError if a field is wrong."""
        return _Listing().step_of(self)


class _Listing:
    """Writes values out, and gives each with its place in the text."""

    def __init__(self) -> None:
        self._source, self._text = SourceText("<Split>", ""), ""
        self._splits: list[Map] = []

    def step_of(self, fields: SplitFields) -> Map:
        self._split(fields, 0)
        force_setattr(self._source, "text", self._text)
        for step in self._splits:
            step["split"] = read(PythonSplit, step["split"], step.span)
        return self._splits[-1]

    def _write(self, text: str) -> Span:
        self._text += text
        return self._since(len(self._text) - len(text))

    def _since(self, start: int) -> Span:
        return Span(self._source, start, len(self._text))

    def _split(self, fields: SplitFields, depth: int) -> _Located:
        start, options, spans = self._write("Split(").start, dict[str, Any](), dict[str, Span]()
        for name, value in fields.values.items():
            self._next_line(depth + 1)
            key = Text.at(_KEYS.get(name, name.replace("_", "-")), self._write(name))
            self._write("=")
            is_steps = name == "processor"
            located = self._list(value, self._step, depth + 1) if is_steps else self._value(value, depth + 1)
            options[key], spans[key] = located
            self._write(",")
        self._next_line(depth)
        self._write(")")
        span = self._since(start)
        self._splits.append(_as_step("split", Map.at(options, span, spans), span))
        return self._splits[-1], span

    def _step(self, step: Any, depth: int) -> _Located:
        if isinstance(step, SplitFields):
            return self._split(step, depth)
        value, span = self._value(step, depth)
        return _as_step("python", PythonStep(function=step), span) if callable(step) else value, span

    def _value(self, value: Any, depth: int) -> _Located:
        if isinstance(value, dict):
            return self._map(value, depth)
        if isinstance(value, list | tuple):
            return self._list(value, self._value, depth)
        span = self._write(getattr(value, "__name__", "<function>") if callable(value) else repr(value))
        return Text.at(value, span) if isinstance(value, str) else value, span

    def _list(self, values: Any, locate: Callable[[Any, int], _Located], depth: int) -> _Located:
        start, entries = self._write("[").start, []
        for value in values:
            self._next_line(depth + 1)
            entries.append(locate(value, depth + 1))
            self._write(",")
        self._write(("\n" + "  " * depth) * bool(entries) + "]")
        span = self._since(start)
        return List.at([value for value, _ in entries], span, [at for _, at in entries]), span

    def _map(self, values: dict[str, Any], depth: int) -> _Located:
        start, entries, spans = self._write("{").start, {}, {}
        for name, value in values.items():
            self._next_line(depth + 1)
            key, _ = self._value(name, depth)
            self._write(": ")
            entries[key], spans[key] = self._value(value, depth + 1)
            self._write(",")
        self._write(("\n" + "  " * depth) * bool(entries) + "}")
        return Map.at(entries, self._since(start), spans), self._since(start)

    def _next_line(self, depth: int) -> None:
        if depth > limits.FLOW_DEPTH:
            raise flow_error(f"a Split's fields are nested more than {limits.FLOW_DEPTH} levels deep", None)
        self._write("\n" + "  " * depth)


def _as_step(kind: str, settings: Any, span: Span) -> Map:
    return Map.at({Text.at(kind, span): settings}, span)

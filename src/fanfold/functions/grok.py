"""Grok expressions: regular expressions in which `%{PATTERN:field:type}` stands for a named pattern. RE2 runs them."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Mapping
from typing import Any

from fanfold.base import limits
from fanfold.base.errors import ItemError
from fanfold.base.exact_floats import read_float
from fanfold.functions.regexes import compile_regex

_PARTS = re.compile(r"\\.|%\{([\w.-]+)(?::([\w.-]+)(?::([\w.-]+))?)?\}|\(\?P?<([\w.-]+)>", re.DOTALL)
"""An escape, a reference to a pattern, or the start of a named group."""
_INTEGER = re.compile(r"[-+]?[0-9]+")


def _integer(text: str) -> int:
    if not _INTEGER.fullmatch(text):
        raise ValueError(text)
    return int(text)


def _float(text: str) -> float:
    if text.strip("0123456789+-.eE") or not math.isfinite(number := read_float(text)):
        raise ValueError(text)
    return int(number) if number.is_integer() and abs(number) < 1e15 else number


_TYPES: dict[str, Callable[[str], Any]] = {"string": str, "int": _integer, "float": _float}


class UnknownPattern(ItemError):
    """Its message is the name."""


class Grok:
    """One compiled expression. Raises ItemError if it is not valid."""

    def __init__(self, expression: str, patterns: Mapping[str, str], *, named_only: bool, keep_empty: bool) -> None:
        self._patterns, self._named_only, self._keep_empty = patterns, named_only, keep_empty
        self._captures: list[tuple[str, Callable[[str], Any]]] = []
        self._size = 0
        self._regex = compile_regex(self._expanded(expression, ()))
        groups = self._regex.group_names
        self._fields = [(groups[f"g{at}"] - 1, *capture) for at, capture in enumerate(self._captures)]

    def _expanded(self, expression: str, within: tuple[str, ...]) -> str:
        self._size += len(expression) + 1
        if self._size > limits.MIB:
            raise ItemError("its patterns expand to more than 1 MiB")

        def expand(part: re.Match[str]) -> str:
            name, field, kind, group = part.groups()
            if name is None:
                return part[0] if group is None else self._group(group, "string")
            if name not in self._patterns:
                raise UnknownPattern(name)
            if name in within:
                raise ItemError(f"the pattern `{name}` contains itself")
            opening = "(?:" if field is None and self._named_only else self._group(field or name, kind or "string")
            return f"{opening}{self._expanded(self._patterns[name], (*within, name))})"

        return _PARTS.sub(expand, expression)

    def _group(self, field: str, kind: str) -> str:
        """Groups are numbered, since a field may have any name and come more than once."""
        if kind.lower() not in _TYPES:
            raise ItemError(f"the type of `{field}` must be int, float or string; found `{kind}`")
        self._captures.append((field, _TYPES[kind.lower()]))
        return f"(?P<g{len(self._captures) - 1}>"

    def parse(self, text: str) -> dict[str, Any]:
        """Gives the fields of the first match. It gives none if there is no match, or a value does not fit its type."""
        if (texts := self._regex.groups(text)) is None:
            return {}
        values = {}
        try:
            for group, field, convert in self._fields:
                if captured := texts[group]:
                    values[field] = convert(captured)
                elif self._keep_empty:
                    values.setdefault(field, "")
        except ValueError:
            return {}
        return values

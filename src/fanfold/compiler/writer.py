"""Writes Python source: lines with their spans, fresh names, and what is known of each name at this point.

No text from a flow enters the source except through `constant`.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from contextlib import contextmanager
from itertools import count
from math import isfinite
from typing import Any

from msgspec import UNSET, Struct

from fanfold.base.spans import Span

_BUILTINS = (bool, bytes, dict, float, int, list, str, tuple)


class Value(Struct, frozen=True):
    """A Python expression. An atom may be repeated or skipped at no cost."""

    code: str
    atomic: bool = False
    type: type | None = None
    constant: Any = UNSET
    reads: frozenset[str] | None = None
    """If it is pure, the variables that it depends on."""

    @property
    def is_constant(self) -> bool:
        return self.constant is not UNSET


class Frame:
    """A Python function that is being written."""

    def __init__(self, parent: Frame | None, suspends: bool) -> None:
        self.parent, self.suspends = parent, suspends
        self.blocks = 0
        self.borrowed: dict[str, Frame] = {}
        self.lent: set[str] = set()

    def is_inside(self, other: Frame) -> bool:
        return self is other or (self.parent is not None and self.parent.is_inside(other))

    def assigns(self, name: str, owner: Frame) -> None:
        if owner is not self:
            self.borrowed[name] = owner
            owner.lent.add(name)

    def declarations(self) -> list[str]:
        """An annotation makes a variable local at no cost, which `nonlocal` needs."""
        keyword = {name: "nonlocal" if owner.parent else "global" for name, owner in self.borrowed.items()}
        return [f"{keyword[name]} {name}" for name in sorted(keyword)] + [
            f"{name}: object" if self.parent else f"{name} = None" for name in sorted(self.lent)
        ]


class _Changed(Struct):
    """Where a variable is set. Cells that depend on it are cleared here, once all of them are known."""

    name: str
    frame: Frame


class Writer:
    def __init__(self) -> None:
        self.namespace: dict[str, Any] = {}
        self.frame = self.module = Frame(None, suspends=False)
        self.span: Span | None = None
        self._lines: list[tuple[int, str | Frame | _Changed, Span | None]] = [(0, self.module, None)]
        self._depth = 0
        self._numbers = count(1)
        self._owners: dict[str, Frame] = {}
        self._globals: dict[int, str] = {}
        self._cells: dict[Hashable, str] = {}
        self._cells_reading: dict[str, list[str]] = defaultdict(list)
        self._facts: list[dict[str, Value]] = [{}]
        self._facts_reading: dict[str, list[tuple[dict[str, Value], str]]] = defaultdict(list)

    def fresh(self, hint: str, owner: Frame | None = None) -> str:
        """The number keeps it apart from every keyword, builtin and other name."""
        name = f"{re.sub('[^a-zA-Z]+', '_', hint).strip('_')[:30] or 'value'}_{next(self._numbers)}"
        self._owners[name] = owner or self.frame
        return name

    def constant(self, value: Any) -> Value:
        value = str(value) if isinstance(value, str) and type(value).__name__ == "Text" else value
        kind = type(value)
        if value is None or kind is bool or (kind in (str, bytes) and len(value) < 200):
            code = ascii(value)
        elif (kind is int and abs(value) < 2**64) or (kind is float and isfinite(value)):
            code = f"({value!r})" if kind is float or value < 0 else repr(value)
        else:
            code = self.name_for(value)
        return Value(code, True, kind, value, frozenset())

    def name_for(self, value: Any) -> str:
        """The global that holds an object."""
        if any(value is builtin for builtin in _BUILTINS):
            return str(value.__name__)
        if id(value) not in self._globals:
            name = self._globals[id(value)] = self.fresh(getattr(value, "__name__", type(value).__name__), self.module)
            self.namespace[name] = value
        return self._globals[id(value)]

    def line(self, text: str) -> None:
        self._lines.append((self._depth, text, self.span))

    @contextmanager
    def at(self, span: Span | None) -> Iterator[None]:
        outer, self.span = self.span, span or self.span
        yield
        self.span = outer

    def variable(self, name: str) -> Value:
        return self.recall(name) or Value(name, True, reads=frozenset({name}))

    def assign(self, name: str, value: Value) -> None:
        self.line(f"{name} = {value.code}")
        self.changed(name)
        self.remember(name, value if value.is_constant else Value(name, True, value.type, reads=frozenset({name})), ())

    def changed(self, name: str, *, in_place: bool = False) -> None:
        if not in_place:
            self.frame.assigns(name, self._owners[name])
        self._lines.append((self._depth, _Changed(name, self.frame), None))
        for facts, key in self._facts_reading.pop(name, ()):
            facts.pop(key, None)

    def atom(self, value: Value, hint: str = "value") -> Value:
        """Evaluates the value now. A pure one that is at hand is not evaluated again."""
        if value.atomic:
            return value
        if value.reads is not None and (known := self.recall(value.code)):
            return known
        name = self.fresh(hint)
        self.line(f"{name} = {value.code}")
        atom = Value(name, True, value.type, reads=value.reads)
        if value.reads is not None:
            self.remember(value.code, atom, value.reads)
        return atom

    def remember(self, key: str, value: Value, reads: Iterable[str]) -> None:
        """Holds until this block ends, or until `key` or a variable in `reads` changes."""
        self._facts[-1][key] = value
        for name in (key, *reads):
            self._facts_reading[name].append((self._facts[-1], key))

    def recall(self, key: str) -> Value | None:
        return next((facts[key] for facts in reversed(self._facts) if key in facts), None)

    def cell(self, key: str, reads: frozenset[str]) -> str:
        """A variable that is None until it is filled, and again whenever one of `reads` changes."""
        if (key, reads) not in self._cells:
            owner = self.module
            for name in reads:
                owner = self._owners[name] if self._owners[name].is_inside(owner) else owner
            cell = self._cells[key, reads] = self.fresh(key if key.isalpha() else "once", owner)
            for name in reads:
                self._cells_reading[name].append(cell)
        return self._cells[key, reads]

    @contextmanager
    def block(self, header: str) -> Iterator[None]:
        """What was known before a loop or a function may no longer hold inside it."""
        keyword = header.removeprefix("async ").split()[0].rstrip(":")
        cost = {"if": 0, "else": 0, "def": 0, "except": 3}.get(keyword, 1)
        outer, frame = self._facts, self.frame
        self.line(header)
        self._facts = [{}] if keyword in ("for", "while", "def") else [*outer, {}]
        self._depth += 1
        frame.blocks += cost
        start = len(self._lines)
        yield
        if not any(isinstance(line, str) for _, line, _ in self._lines[start : start + 20]):
            self.line("pass")
        frame.blocks -= cost
        self._depth -= 1
        self._facts = outer

    @contextmanager
    def function(self, name: str, hints: Iterable[str], *, suspends: bool) -> Iterator[list[str]]:
        """Opens a function with a parameter for each hint."""
        frame = Frame(self.frame, suspends)
        parameters = [self.fresh(hint, frame) for hint in hints]
        with self.block(f"{'async ' * suspends}def {name}({', '.join(parameters)}):"):
            outer, self.frame = self.frame, frame
            self._lines.append((self._depth, frame, None))
            for parameter in parameters:
                self.changed(parameter)
            yield parameters
            self.frame = outer

    def render(self) -> tuple[str, list[Span | None]]:
        """The source, and the span of each of its lines."""
        cleared = {id(line): self._clear_cells(line) for _, line, _ in self._lines if isinstance(line, _Changed)}
        lines, spans = [], []
        for depth, line, span in self._lines:
            texts = line.declarations() if isinstance(line, Frame) else cleared.get(id(line), [line])
            lines += ["    " * depth + str(text) for text in texts]
            spans += [span] * len(texts)
        return "\n".join(lines) + "\n", spans

    def _clear_cells(self, change: _Changed) -> list[str]:
        cells = [cell for cell in self._cells_reading[change.name] if change.frame.is_inside(self._owners[cell])]
        for cell in cells:
            change.frame.assigns(cell, self._owners[cell])
        return [f"{' = '.join(cells)} = None"] if cells else []

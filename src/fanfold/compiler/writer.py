"""Writes Python source. It keeps each line's span in the flow, hands out fresh names, and tracks known values.

No text from a flow enters the source except through `constant`.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import contextmanager
from itertools import count
from math import isfinite
from typing import Any

from msgspec import UNSET, Struct
from msgspec.structs import replace

from fanfold.base.spans import Span

_END_OF_BLOCK = "pass"
"""Written only where the block turned out to be empty."""
_BUILTINS = (bool, bytes, dict, float, int, list, str, tuple)


class Value(Struct, frozen=True):
    """A Python expression. An atom may be repeated or skipped at no cost."""

    code: str
    atomic: bool = False
    types: tuple[type, ...] = ()
    """The exact types that it may have, if they are known."""
    constant: Any = UNSET
    reads: frozenset[str] | None = None
    """If it is pure, the variables that it depends on."""
    likely: tuple[tuple[type, ...], str] | None = None
    """Types that it is sure to be among if a variable is true, with that variable."""

    @property
    def is_constant(self) -> bool:
        return self.constant is not UNSET


def without_location(value: Any) -> Any:
    """Text that knows its place in the flow's file becomes an ordinary string."""
    return str(value) if isinstance(value, str) and type(value).__name__ == "Text" else value


def types_of_any(alternatives: Iterable[tuple[type, ...]]) -> tuple[type, ...]:
    known = list(alternatives)
    return tuple(dict.fromkeys(kind for types in known for kind in types)) if all(known) else ()


class FunctionFrame:
    """A Python function that is being written."""

    def __init__(self, parent: FunctionFrame | None, suspends: bool) -> None:
        self.parent, self.suspends = parent, suspends
        self.blocks = 0
        self.borrowed: dict[str, FunctionFrame] = {}
        self.lent: set[str] = set()

    def is_inside(self, other: FunctionFrame) -> bool:
        return self is other or (self.parent is not None and self.parent.is_inside(other))

    def assigns(self, name: str, owner: FunctionFrame) -> None:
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
    frame: FunctionFrame


class _Loop(Struct):
    """Where a loop is about to begin."""

    frame: FunctionFrame
    changed: set[str] = set()
    """The variables that are set inside it."""
    cells: list[str] = []
    """Those that are cleared here."""


class _Copy(Struct):
    """A store that is written only if some reader of the variable did not know what it held."""

    name: str
    code: str


_Line = str | FunctionFrame | _Changed | _Loop | _Copy


class Writer:
    """Collects the lines of one generated module, and the objects that they refer to."""

    def __init__(self) -> None:
        self.namespace: dict[str, Any] = {}
        self.frame = self.module = FunctionFrame(None, suspends=False)
        self.span: Span | None = None
        self._lines: list[tuple[int, _Line, Span | None]] = [(0, self.module, None)]
        self._depth = 0
        self._numbers = count(1)
        self._owners: dict[str, FunctionFrame] = {}
        self._globals: dict[int, str] = {}
        self._cells: dict[Hashable, str] = {}
        self._cell_reads: dict[str, frozenset[str]] = {}
        self._cells_reading: dict[str, list[str]] = defaultdict(list)
        self._cell_uses: dict[str, list[list[_Loop]]] = defaultdict(list)
        """For each use of a cell, the loops of the same function that are around it."""
        self._loops: list[_Loop] = []
        self._read_blindly: set[str] = set()
        self._facts: list[dict[str, Value]] = [{}]
        self._facts_reading: dict[str, list[tuple[dict[str, Value], str]]] = defaultdict(list)

    def fresh(self, hint: str, owner: FunctionFrame | None = None) -> str:
        """The number keeps it apart from every keyword, builtin and other name."""
        name = f"{re.sub('[^a-zA-Z]+', '_', hint).strip('_')[:30] or 'value'}_{next(self._numbers)}"
        self._owners[name] = owner or self.frame
        return name

    def constant(self, value: Any) -> Value:
        kind = type(value := without_location(value))
        if value is None or kind is bool or (kind in (str, bytes) and len(value) < 200):
            code = ascii(value)
        elif (kind is int and abs(value) < 2**64) or (kind is float and isfinite(value)):
            code = f"({value!r})" if kind is float or value < 0 else repr(value)
        else:
            code = self.name_for(value)
        return Value(code, True, (kind,), value, frozenset())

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
        """Reads a variable: as the constant or other variable that it is known to equal, if there is one."""
        known = self.recall(name)
        if known is None:
            self._read_blindly.add(name)
        return known or Value(name, True, reads=frozenset({name}))

    def assign(self, name: str, value: Value) -> None:
        depends_on = {value.code, *self._cell_reads.get(value.code, ())}
        is_copy = value.atomic and name not in depends_on
        self._lines.append((self._depth, _Copy(name, value.code) if is_copy else f"{name} = {value.code}", self.span))
        self.changed(name)
        if is_copy:
            self.remember(name, value, depends_on)
        else:
            self.remember(name, Value(name, True, value.types, reads=frozenset({name})), ())

    def changed(self, name: str, *, in_place: bool = False) -> None:
        if not in_place:
            self.frame.assigns(name, self._owners[name])
        self._lines.append((self._depth, _Changed(name, self.frame), None))
        for loop in self._loops:
            loop.changed.add(name)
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
        atom = replace(value, code=name, atomic=True)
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

    def cached(self, key: str, reads: frozenset[str], evaluate: Callable[[], Value]) -> Value:
        """Keeps a value in a cell: a variable that is None until it is filled, and whenever one of `reads` changes."""
        is_first_use = (key, reads) not in self._cells
        cell = self._cell(key, reads)
        if known := self.recall(cell):
            return known
        self._cell_uses[cell].append([loop for loop in self._loops if loop.frame is self.frame])
        if is_first_use and any(map(self.recall, reads)):  # One of them was set on the way here, so it is empty.
            filled = self.atom(evaluate())
            self._lines.append((self._depth, _Copy(cell, filled.code), self.span))
        else:
            self._read_blindly.add(cell)
            with self.indented(f"if {cell} is None:"):
                value = evaluate()
                self.line(f"{cell} = {value.code}")
            filled = Value(cell, True, value.types, reads=reads)
        self.frame.assigns(cell, self._owners[cell])
        self.remember(cell, filled, {*reads, filled.code})
        return filled

    def _cell(self, key: str, reads: frozenset[str]) -> str:
        if (key, reads) not in self._cells:
            owner = self.module
            for name in reads:
                owner = self._owners[name] if self._owners[name].is_inside(owner) else owner
            cell = self._cells[key, reads] = self.fresh(key if key.isalpha() else "once", owner)
            self._cell_reads[cell] = reads
        return self._cells[key, reads]

    @contextmanager
    def indented(self, header: str) -> Iterator[None]:
        """What was known before a loop or a function may no longer hold inside it."""
        keyword = header.removeprefix("async ").split()[0].rstrip(":")
        cost = {"if": 0, "else": 0, "def": 0, "except": 3, "finally": 2}.get(keyword, 1)
        outer, frame, loops = self._facts, self.frame, self._loops
        if keyword in ("for", "while"):
            self._loops = [*loops, _Loop(frame)]
            self._lines.append((self._depth, self._loops[-1], None))
        self.line(header)
        self._facts = [{}] if keyword in ("for", "while", "def") else [*outer, {}]
        self._depth += 1
        frame.blocks += cost
        yield
        self._lines.append((self._depth, _END_OF_BLOCK, None))
        frame.blocks -= cost
        self._depth -= 1
        self._facts, self._loops = outer, loops

    @contextmanager
    def function(self, name: str, hints: Iterable[str], *, suspends: bool) -> Iterator[list[str]]:
        """Opens a function with a parameter for each hint."""
        frame = FunctionFrame(self.frame, suspends)
        parameters = [self.fresh(hint, frame) for hint in hints]
        with self.indented(f"{'async ' * suspends}def {name}({', '.join(parameters)}):"):
            outer, self.frame = self.frame, frame
            self._lines.append((self._depth, frame, None))
            for parameter in parameters:
                self.changed(parameter)
            yield parameters
            self.frame = outer

    def render(self) -> tuple[str, list[Span | None]]:
        """The source, and the span of each of its lines."""
        for cell in self._cell_uses:
            if cell in self._read_blindly:
                self._plan_clearing(cell)
        cleared = {id(line): self._clear_cells(line) for _, line, _ in self._lines if isinstance(line, _Changed)}
        lines, spans = list[str](), list[Span | None]()
        for depth, line, span in self._lines:
            texts = cleared[id(line)] if isinstance(line, _Changed) else self._render_line(line, lines)
            lines += ["    " * depth + text for text in texts]
            spans += [span] * len(texts)
        return "\n".join(lines) + "\n", spans

    def _render_line(self, line: str | FunctionFrame | _Loop | _Copy, before: list[str]) -> list[str]:
        if isinstance(line, _Loop):
            return _clearing(line.cells)
        if isinstance(line, FunctionFrame):
            return line.declarations()
        if isinstance(line, _Copy):
            return [f"{line.name} = {line.code}"] if line.name in self._read_blindly else []
        return [line] if line is not _END_OF_BLOCK or before[-1].endswith(":") else []

    def _plan_clearing(self, cell: str) -> None:
        """A cell that serves one loop is cleared before it, or each step of a flow would clear those of all others."""
        reads, (loops, *other_uses) = self._cell_reads[cell], self._cell_uses[cell]
        steady = [loop for loop in loops if loop.frame is self._owners[cell] and loop.changed.isdisjoint(reads)]
        if steady and not other_uses:
            steady[0].cells.append(cell)
            return
        for name in reads:
            self._cells_reading[name].append(cell)

    def _clear_cells(self, change: _Changed) -> list[str]:
        cells = [cell for cell in self._cells_reading[change.name] if change.frame.is_inside(self._owners[cell])]
        for cell in cells:
            change.frame.assigns(cell, self._owners[cell])
        return _clearing(cells)


def _clearing(cells: list[str]) -> list[str]:
    return [f"{' = '.join(cells)} = None"] if cells else []

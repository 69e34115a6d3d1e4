"""Each component is declared once. Its parsing, checks, schema, reference page and tests derive from that."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from importlib import import_module
from threading import RLock
from typing import Any, TypeVar

from msgspec import Struct

from fanfold.base.diagnostics import unknown
from fanfold.base.spans import Span

DeclaredT = TypeVar("DeclaredT", bound=Callable[..., Any])


class Example(Struct, frozen=True):
    """Shown in the reference and run as a test: `source` (settings or an expression) on `given` gives `gives`."""

    source: str
    gives: Any
    given: Any = None


class Usage(Struct, frozen=True):
    """A piece of a flow that the simulator may draw, for the option `simulated`. See docs/simulation.md."""

    source: str
    """YAML, in which `<name>` is a hole for the simulator to fill and `<a|b>` is a choice."""
    effects: str = ""
    """Words for what it does to items, which tell the simulator what it may expect."""


class Declaration(Struct, frozen=True):
    """Describes one component: its name, its implementation, its documentation and its examples."""

    name: str
    target: Any
    """A `Settings` class or a function. Its docstring is the description."""
    examples: tuple[Example, ...]
    aliases: tuple[str, ...]
    options: dict[str, Any]
    """Whatever else the catalog's owner needs to know of its entries."""

    @property
    def description(self) -> str:
        return " ".join((self.options.get("doc") or self.target.__doc__ or "").split())


class Catalog:
    """The components of one kind. Call it as a decorator to declare one.

    The `modules` of `package` that declare them are imported in turn, and only until a name is found. So a flow does
    not wait for what it does not use, if the common and light ones come first.
    """

    def __init__(self, kind: str, package: str = "", modules: Iterable[str] = (), *, hint: str | None = None) -> None:
        self.kind = kind
        self._hint = hint
        self._entries: dict[str, Declaration] = {}
        self._unread = [f"{package}.{module}" for module in modules]
        self._reading = RLock()  # Another thread must not find an entry of a module that is half imported.

    def __call__(
        self, name: str, *examples: Example, aliases: tuple[str, ...] = (), **options: Any
    ) -> Callable[[DeclaredT], DeclaredT]:
        def declare(target: DeclaredT) -> DeclaredT:
            declaration = Declaration(name, target, examples, aliases, options)
            self._entries.update(dict.fromkeys((name, *aliases), declaration))
            return target

        return declare

    def __contains__(self, name: str) -> bool:
        self._read_until(name)
        return name in self._entries

    def __iter__(self) -> Iterator[Declaration]:
        """In the order of their names."""
        self._read_until(None)
        return (entry for name, entry in sorted(self._entries.items()) if name == entry.name)

    def find(self, name: str, span: Span | None) -> Declaration:
        if name not in self:
            raise unknown(self.kind, name, self._entries, span, self._hint)
        return self._entries[name]

    def _read_until(self, name: str | None) -> None:
        with self._reading:
            while self._unread and name not in self._entries:
                import_module(self._unread[0])
                del self._unread[0]

"""`${NAME}` and `${NAME:default}`, which are replaced in a file's text before it is read as YAML."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping

from msgspec import Struct
from msgspec.structs import replace

from fanfold.base.diagnostics import Diagnostic, FlowError
from fanfold.base.secrets import is_known, keep_named_variable, keep_secret
from fanfold.base.sources import note_variable
from fanfold.base.spans import SourceText, Span, Text

_REFERENCE = re.compile(r"\$\{\{([\w.]+(?::[^}]*)?)\}\}|\$\{([\w.]+)(?::-?((?:\$\{[^}]+\}|[^}])*))?\}", re.ASCII)
_KEPT_WHEN_REPLACED = ("processors", "batching", "policy")


class _Use(Struct, frozen=True):
    name: str
    start: int
    """Of its value, in the new text."""
    end: int
    unset_at: Span | None
    """Where it is written, if it has no value."""


class Variables:
    """The text with its variables replaced. One that is unset leaves a plain word, so that the YAML still parses."""

    def __init__(self, written: SourceText, environment: Mapping[str, str]) -> None:
        self._environment = environment
        self._uses: dict[SourceText, list[_Use]] = {}
        self._unset: dict[SourceText, list[_Use]] = {}
        self.source = self.replaced(written)

    def replaced(self, written: SourceText) -> SourceText:
        """Replaces them in one more file of the flow."""
        uses, growth = list[_Use](), 0

        def replacement(reference: re.Match[str]) -> str:
            nonlocal growth
            escaped, name, default = reference.groups()
            value = f"${{{escaped}}}" if escaped else self._value(name, default)
            text, start = f"__{name}_" if value is None else value, reference.start() + growth
            if not escaped:
                unset_at = written.span(*reference.span()) if value is None else None
                uses.append(_Use(name, start, start + len(text), unset_at))
            growth += len(text) - len(reference[0])
            return text

        source = SourceText(written.name, _REFERENCE.sub(replacement, written.text))
        self._note(source, uses)
        return source

    def follow(self, given: Span, made: SourceText, escape: Callable[[str], str]) -> None:
        """Finds the values that are used in one place again in a text that was made from it."""
        uses = []
        for use in self._uses.get(given.source, ()):
            if given.start <= use.start < min(use.end, given.end):
                value = escape(given.source.text[use.start : use.end])
                places = re.finditer(re.escape(value), made.text)
                uses += [replace(use, start=place.start(), end=place.end()) for place in places]
        self._note(made, uses)

    def _note(self, source: SourceText, uses: list[_Use]) -> None:
        self._uses[source] = uses
        for use in uses:
            note_variable(use.name, source.span(use.start, use.end))
            if use.unset_at is not None:
                self._unset.setdefault(source, []).append(use)

    def _value(self, name: str, default: str | None) -> str | None:
        value = self._environment.get(name)
        if not value and default is not None:
            return default
        if value is None:
            return None
        escaped = value.replace("\n", "\\n")  # A line break would end the YAML scalar.
        keep_named_variable(name, value)
        if escaped != value and is_known(value):
            keep_secret(escaped, name)
        return escaped

    def are_set(self, value: object) -> bool:
        """Whether all that this part of the YAML uses are."""
        return not any(self._unset_in(value, replaced=False))

    def require(self, config: Mapping[str, object], replaced: set[str]) -> None:
        """Raises for those that are unset, except where only a replaced section would have used them."""
        unset = {found for key, value in config.items() for found in self._unset_in(value, key in replaced)}
        diagnostics = [
            Diagnostic(f"the variable `{name}` is not set", span, f"set it, or give a default: `${{{name}:default}}`")
            for name, span in sorted(unset, key=lambda found: (found[1].source.name, found[1].start))
        ]
        if diagnostics:
            raise FlowError(*diagnostics)

    def _unset_in(self, value: object, replaced: bool) -> Iterator[tuple[str, Span]]:
        if not self._unset:
            return
        if isinstance(value, dict):
            for key, entry in value.items():
                yield from self._unset_in([key, entry], replaced and key not in _KEPT_WHEN_REPLACED)
        elif isinstance(value, list):
            for entry in value:
                yield from self._unset_in(entry, replaced)
        elif isinstance(value, Text) and not replaced:
            for use in self._unset.get(value.span.source, ()):
                if use.unset_at is not None and value.span.start <= use.start < value.span.end:
                    yield use.name, use.unset_at

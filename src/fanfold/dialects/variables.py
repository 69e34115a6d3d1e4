"""`${NAME}` and `${NAME:default}`, which are replaced in the file's text before it is read as YAML."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping

from fanfold.base.diagnostics import Diagnostic, FlowError
from fanfold.base.secrets import is_known, keep_named_variable, keep_secret
from fanfold.base.sources import note_variable
from fanfold.base.spans import SourceText, Span, Text

_REFERENCE = re.compile(r"\$\{\{([\w.]+(?::[^}]*)?)\}\}|\$\{([\w.]+)(?::-?((?:\$\{[^}]+\}|[^}])*))?\}", re.ASCII)
_KEPT_WHEN_REPLACED = ("processors", "batching", "policy")


class Variables:
    """The text with its variables replaced. One that is unset leaves a plain word, so that the YAML still parses."""

    def __init__(self, written: SourceText, environment: Mapping[str, str]) -> None:
        self._written, self._environment = written, environment
        self._unset: dict[int, tuple[str, Span]] = {}
        """Each unset variable's name and place, by its offset in the new text."""
        self._growth = 0
        self._uses: list[tuple[str, int, int]] = []
        """Each variable's name, with the start and end of its value in the new text."""
        self.source = SourceText(written.name, _REFERENCE.sub(self._replace, written.text))
        for name, start, end in self._uses:
            note_variable(name, self.source.span(start, end))

    def _replace(self, reference: re.Match[str]) -> str:
        escaped, name, default = reference.groups()
        value = f"${{{escaped}}}" if escaped else self._value(name, default)
        start = reference.start() + self._growth
        if value is None:
            self._unset[start] = (name, self._written.span(*reference.span()))
            value = f"__{name}_"
        if not escaped:
            self._uses.append((name, start, start + len(value)))
        self._growth += len(value) - len(reference[0])
        return value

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
            for name, span in map(self._unset.__getitem__, sorted(unset))
        ]
        if diagnostics:
            raise FlowError(*diagnostics)

    def _unset_in(self, value: object, replaced: bool) -> Iterator[int]:
        if not self._unset:
            return
        if isinstance(value, dict):
            for key, entry in value.items():
                yield from self._unset_in([key, entry], replaced and key not in _KEPT_WHEN_REPLACED)
        elif isinstance(value, list):
            for entry in value:
                yield from self._unset_in(entry, replaced)
        elif isinstance(value, Text) and not replaced:
            yield from (at for at in self._unset if value.span.start <= at < value.span.end)

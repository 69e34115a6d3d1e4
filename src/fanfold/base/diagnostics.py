"""Reports errors that are found while a flow loads. Each diagnostic has a location, a cause and often a hint."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from msgspec import Struct

from fanfold.base.secrets import mask
from fanfold.base.spans import Span

T = TypeVar("T")
R = TypeVar("R")
_EXCERPT_WIDTH = 120


class Diagnostic(Struct, frozen=True):
    """One error in a flow's text."""

    message: str
    span: Span | None = None
    hint: str | None = None
    unknown: tuple[str, str] | None = None
    """The kind and name of what was not found."""
    note: str | None = None

    def __str__(self) -> str:
        lines = [f"{self.span}: {self.message}", excerpt(self.span)] if self.span else [self.message]
        if self.span and "\N{NO-BREAK SPACE}" in lines[-1]:
            lines.append("  help: this line has a no-break space (U+00A0), which looks like a space but is not one")
        if self.hint:
            lines.append(f"  help: {self.hint}")
        if self.note:
            lines.append(f"  note: {self.note}")
        return mask("\n".join(lines))


class FlowError(Exception):
    """The flow is invalid, and nothing ran."""

    def __init__(self, *diagnostics: Diagnostic) -> None:
        super().__init__(*diagnostics)
        self.diagnostics = diagnostics

    def __str__(self) -> str:
        return "\n\n".join(map(str, self.diagnostics))


def flow_error(message: str, span: Span | None, hint: str | None = None) -> FlowError:
    return FlowError(Diagnostic(message, span, hint))


def unknown(kind: str, name: str, known: Iterable[str], span: Span | None, hint: str | None = None) -> FlowError:
    return FlowError(Diagnostic(f"unknown {kind} `{name}`", span, suggestion(name, known) or hint, (kind, str(name))))


def suggestion(name: str, known: Iterable[str]) -> str | None:
    from difflib import get_close_matches

    names = list(known)
    # In a short name, two letters that have changed places fall under the cutoff.
    nearest = get_close_matches(name, names, n=1, cutoff=0.7) or [n for n in names if sorted(n) == sorted(name)]
    return f"did you mean `{nearest[0]}`?" if nearest else None


class Diagnostics:
    """Collects errors so that one pass reports them all. Leaving the `with` block raises them together."""

    def __init__(self) -> None:
        self._found: list[Diagnostic] = []

    def add(self, error: FlowError) -> None:
        self._found.extend(found for found in error.diagnostics if found not in self._found)

    @contextmanager
    def collect(self) -> Iterator[None]:
        try:
            yield
        except FlowError as error:
            self.add(error)

    def __enter__(self) -> Diagnostics:
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        if isinstance(error, FlowError):
            self.add(error)
        elif error is not None:
            return
        if self._found:
            raise FlowError(*self._found) from None


def read_all(read: Callable[[T], R], parts: Iterable[T]) -> list[R]:
    """What `read` makes of each part. It goes on after an error, and raises those of all the parts together."""
    results = []
    with Diagnostics() as diagnostics:
        for part in parts:
            with diagnostics.collect():
                results.append(read(part))
    return results


def excerpt(span: Span) -> str:
    """The span's first line, underlined."""
    span = span.in_file()
    text, column = span.source.text, span.column - 1
    line = text[span.start - column :].partition("\n")[0].rstrip("\r").replace("\t", " ")
    # Masking comes before cutting, which could leave half a secret.
    column, line = min(len(mask(line[:column])), len(mask(line))), mask(line)
    cut = max(0, column - _EXCERPT_WIDTH // 2) if len(line) > _EXCERPT_WIDTH else 0
    line, column = line[cut : cut + _EXCERPT_WIDTH], column - cut
    underline = "^" * max(1, min(span.end - span.start, len(line) - column))
    gutter = f"{span.line:>4}"
    return f"{gutter} | {line}\n{' ' * len(gutter)} | {' ' * column}{underline}"

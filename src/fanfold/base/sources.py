"""Reads the files that make up a flow, and notes all that loading depends on.

Every loader reports here the files, packages and variables that it reads, and the places that hold credentials.
While `recording` is in force these are collected, and a run's manifest is made of them.
"""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from fanfold.base import limits
from fanfold.base.credentials import Credential, assignments_for, credentials_in, without_credentials
from fanfold.base.diagnostics import flow_error
from fanfold.base.located_yaml import read_yaml
from fanfold.base.secrets import Secret, is_known, keep, keep_variable, keep_written_credentials
from fanfold.base.spans import SourceText, Span, Text

NO_FILE = "<session>.py"
"""Stands for the file of a Python flow that was made in a notebook or at a prompt."""


class Reads:
    """What the loading of one flow has read."""

    def __init__(self) -> None:
        self.texts: dict[str, str] = {}
        """The text of each file that is a part of the flow, by its absolute path."""
        self.files: list[tuple[str, Span | None]] = []
        """The other files that it depends on, each with the place that names it."""
        self.modules: set[str] = set()
        """The files of the user's own Python modules that are imported."""
        self.packages: dict[str, str] = {}
        """The version of each installed package that supplies a plug-in."""
        self.variables: dict[str, list[Span]] = {}
        """The places where each variable is used."""
        self.overrides: tuple[str, ...] = ()
        """The fields that the command line sets, as `PATH=VALUE`."""
        self.credentials: list[Credential] = []
        self.secrets: dict[str, str] = {}
        """The value of each secret, by its origin."""
        self.carried: set[str] = set()
        """The origins of those that the flow may put in an item's context."""
        self.hidden_slots: set[str] = set()
        """Those whose values the flow asks not to be shown."""
        self.doubtful_scalars: dict[Span, str] = {}
        """A warning for each scalar that may have been meant as text, unless its field has a type that settles it."""

    def warnings(self, flow: str) -> list[str]:
        """Gives those about this flow file and its parts, and not about files that were only looked into."""
        parts, found = {os.path.abspath(flow), *self.texts}, self.doubtful_scalars.items()
        return list(dict.fromkeys(f"{at}: {text}" for at, text in found if os.path.abspath(at.source.name) in parts))

    def is_credential(self, span: Span | None) -> bool:
        """Tells whether the place is a credential or a part of one."""
        return span is not None and any(credential.span.contains(span) for credential in self.credentials)

    def uses_as_credential(self, name: str, value: str) -> bool:
        """Tells whether the flow uses the variable as a credential. A URL that has one inside it is more than that."""
        places = self.variables.get(name, ())
        if any(map(self.is_credential, places)):
            return True
        touches_one = any(place.overlaps(each.span) for place in places for each in self.credentials)
        return touches_one and without_credentials(value) == value

    def keep_variables(self, environment: Mapping[str, str]) -> None:
        """From now on, those of the flow's variables that are secret, or could be, are masked."""
        for name, places in self.variables.items():
            if value := environment.get(name):
                keep_variable(name, value)
                if (is_credential := self.uses_as_credential(name, value)) or is_known(value):
                    secret = Secret(value, name, origin=name, is_credential=is_credential)
                    self.note_secret(secret, is_carried=any(map(self.is_carried, places)))

    def is_carried(self, span: Span) -> bool:
        """Tells whether what stands at this place may get into an item's context."""
        return all(each.is_carried for each in self.credentials if each.span.overlaps(span))

    def note_secret(self, secret: Secret, *, is_carried: bool) -> None:
        """From now on it is masked, and replaces the one on record that has its origin."""
        keep(secret)
        if secret.origin is not None:
            self.secrets[secret.origin] = secret.value
            self.carried |= {secret.origin} if is_carried else set()

    def written_credentials(self) -> list[Credential]:
        """Gives those that are spelled out, and come from no variable or expression."""
        uses = [place for places in self.variables.values() for place in places]
        written = (each for each in self.credentials if each.text and "{" not in each.text)
        return [each for each in written if not any(map(each.span.overlaps, uses))]


_reads: ContextVar[Reads] = ContextVar("reads")


@contextmanager
def recording(reads: Reads) -> Iterator[None]:
    token = _reads.set(reads)
    try:
        yield
    finally:
        _reads.reset(token)


def current_reads() -> Reads:
    """Outside of `recording`, what is noted is thrown away."""
    return _reads.get(None) or Reads()


def note_source(source: SourceText) -> SourceText:
    current_reads().texts[os.path.abspath(source.name)] = source.text
    return source


def note_file(path: str, span: Span | None = None) -> None:
    current_reads().files.append((os.path.abspath(path), span))


def note_module(path: str) -> None:
    current_reads().modules.add(path)


def note_variable(name: str, span: Span) -> None:
    current_reads().variables.setdefault(str(name), []).append(span)


def note_credential(text: str, span: Span) -> None:
    current_reads().credentials.append(Credential(text, span))


def folder_of(text: str, otherwise: str) -> str:
    """Gives that of the file in which the text is written, unless it comes from none."""
    name = text.span.in_file().source.name if isinstance(text, Text) else ""
    return (os.path.dirname(name) or ".") if os.path.isfile(name) else otherwise


def read_source(path: str | os.PathLike[str], named_at: Span | None = None) -> SourceText:
    """Reads a part of the flow, so a resume is refused if it has changed."""
    return note_source(peek_source(path, named_at))


def python_flow_named(path: str) -> tuple[str, str | None] | None:
    """Gives the file and the name in `FILE.py:NAME` or `FILE.py`, and None for any other path."""
    file, _, name = path.rpartition(":")
    return (file, name) if file.endswith(".py") else (path, None) if path.endswith(".py") else None


def peek_source(path: str | os.PathLike[str], named_at: Span | None = None) -> SourceText:
    """Reads a file that the run does not depend on: one of secrets, or one that may turn out not to be needed."""
    file_name, _ = python_flow_named(os.fspath(path)) or (path, None)
    if os.path.basename(file_name) == NO_FILE:
        return SourceText(os.fspath(path), "")
    try:
        with open(file_name, encoding="utf-8-sig") as file:
            text = file.read(limits.FLOW_FILE_BYTES + 1)
    except OSError as error:
        raise flow_error(f"cannot read {path}: {error.strerror}", named_at) from None
    except UnicodeDecodeError as error:
        raise flow_error(f"{path} is not UTF-8 (byte {error.start})", named_at, "save it as UTF-8") from None
    except ValueError as error:  # The path holds a NUL.
        raise flow_error(f"cannot read {path!r}: {error}", named_at) from None
    if len(text) > limits.FLOW_FILE_BYTES:
        raise flow_error(f"{path} is larger than a flow may be ({limits.FLOW_FILE_BYTES // limits.MIB} MiB)", named_at)
    return SourceText(os.fspath(path), text)


def read_document(source: SourceText, *, yaml_1_1: bool = False) -> Any:
    """The YAML of a flow. From now on, the credentials that it spells out are masked."""
    document = read_yaml(source, yaml_1_1=yaml_1_1, warnings=current_reads().doubtful_scalars)
    note_credentials(document)
    return document


def note_credentials(document: object) -> None:
    keep_written_credentials(document)
    reads, found = current_reads(), list(credentials_in(document))
    reads.credentials += [*found, *assignments_for(found, document)]
    places = Counter(each.place for each in found)
    for each in filter(found.__contains__, reads.written_credentials()):
        parts = each.secrets()
        origin = "/".join(each.place) if places[each.place] == len(parts) == 1 else None
        for part in parts:
            reads.note_secret(Secret(part, origin=origin, is_credential=True), is_carried=each.is_carried)

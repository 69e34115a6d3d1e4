"""A run's manifest: what makes its plan, and every file, package and variable that loading it read.

A resume loads the flow again and compares. What the manifest keeps of a variable depends on its use:

    used as a credential              its name                    it is read afresh
    a URL or DSN with a credential    a keyed hash of the rest    the rest must be the same
    only named like a secret          a keyed hash                it must be the same
    any other, set or not             its value                   the recorded value wins
"""

from __future__ import annotations

import os
from collections.abc import Collection, Iterator, Mapping
from contextlib import AbstractContextManager, suppress
from zlib import adler32, crc32

from msgspec import Struct

from fanfold.base import limits
from fanfold.base.credentials import without_credentials
from fanfold.base.errors import UsageError
from fanfold.base.masking import MASK
from fanfold.base.secrets import is_secret_name, keep_url_passwords, keep_variable
from fanfold.base.sources import Reads, recording
from fanfold.base.spans import SourceText
from fanfold.journal import named_secrets
from fanfold.journal.database import MANIFEST, Database
from fanfold.journal.key import KEY_VARIABLE, key_id, keyed_hash, read_key

_OR_NEW_FLOW = "or carry on with the flow as it is now: --flow FILE"


class Environment(Mapping[str, str]):
    """The process's variables as a flow sees them, together with all that loading the flow has read."""

    def __init__(self, overrides: Mapping[str, str | None] = {}, listed: Collection[str] | None = None) -> None:
        """An override of None unsets its variable. A flow that goes through the names sees only those `listed`."""
        self.overrides, self.reads = overrides, Reads()
        self._values = {name: value for name, value in {**os.environ, **overrides}.items() if value is not None}
        self._listed = [name for name in self._values if listed is None or name in listed]
        self._looked_up: set[str] = set()

    def __getitem__(self, name: str) -> str:
        self._looked_up.add(str(name))
        keep_variable(str(name), self._values[name])
        keep_url_passwords(self._values[name])
        return self._values[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._listed)

    def __len__(self) -> int:
        return len(self._listed)

    def loading(self) -> AbstractContextManager[None]:
        """Notes what is read meanwhile."""
        return recording(self.reads)

    def used(self) -> dict[str, str | None]:
        """Gives each variable that loading has read, or that the flow will read as it runs."""
        return {name: self.peek(name) for name in sorted({*self._looked_up, *self.reads.variables})}

    def peek(self, name: str) -> str | None:
        """Gives a value without counting it as read."""
        return self._values.get(name)

    def is_credential(self, name: str) -> bool:
        return self.reads.uses_as_credential(name, self.peek(name) or "")

    def is_private(self, name: str) -> bool:
        """Tells whether the variable's value may not be stored."""
        value = self.peek(name)
        hides_something = value and (is_secret_name(name) or without_credentials(value) != value)
        return bool(hides_something) or self.is_credential(name)

    def for_workers(self) -> dict[str, str]:
        """Gives what another machine needs to load the same flow, secrets aside."""
        names = (name for name in sorted(self._looked_up) if name in self._values)
        return {name: self._values[name] for name in names if not self.is_private(name)}


class Manifest(Struct, frozen=True, kw_only=True):
    """Plain data, whose field names are part of the stored format."""

    flow: str
    """What makes the plan: the absolute path of a file."""
    files: dict[str, str] = {}
    """A digest of each file, the flow included, by its absolute path. It is empty for one that could not be read."""
    modules: dict[str, str] = {}
    """Likewise for the user's own Python modules. A script may import more of them than loading its flow does."""
    packages: dict[str, str] = {}
    """The version of each installed package that supplies a plug-in."""
    variables: dict[str, str | None] = {}
    """The variables that can be stored. None stands for one that was not set."""
    hashes: dict[str, str] = {}
    """A keyed hash of each variable that cannot be stored and must not change."""
    key: str | None = None
    """The id of the key of those hashes."""
    credentials: list[str] = []
    """The names of the variables that were set and used as credentials."""
    overrides: tuple[str, ...] = ()
    """The fields that the command line set, as `PATH=VALUE`."""
    version: str | None = None
    """All that a run of format 1 knows of its files: the `version_of` its flow."""

    @classmethod
    def of(cls, source: SourceText, environment: Environment) -> Manifest:
        """Describes a flow that has just been loaded in this environment."""
        used = environment.used()
        private = {name: value for name, value in used.items() if environment.is_private(name)}
        credentials = [name for name, value in private.items() if value and environment.is_credential(name)]
        hashed = {name: value for name, value in private.items() if value and name not in credentials}
        key = read_key(create=True) if hashed else b""
        return cls(
            flow=os.path.abspath(source.name),
            files=_digests(source, environment.reads),
            modules={path: _digest_of_file(path) for path in sorted(environment.reads.modules)},
            packages=environment.reads.packages,
            variables={name: value for name, value in used.items() if name not in private},
            hashes={name: _hash(key, name, value) for name, value in hashed.items()},
            key=key_id(key) if hashed else None,
            credentials=credentials,
            overrides=environment.reads.overrides,
        )

    @classmethod
    def of_format_1(cls, flow: str, version: str, environment: Mapping[str, str]) -> Manifest:
        return cls(flow=flow, version=version, variables=dict(environment))

    def write(self, database: Database) -> None:
        database.write_part(MANIFEST, self, holds_data=bool(self.overrides) or any(self.variables.values()))

    def environment(self, *, present_wins: bool) -> Environment:
        """Gives the variables for loading the run's flow again.

        The recorded ones win on a resume. The present ones win on a retry, and on a resume with a new flow.
        """
        if present_wins:
            return Environment({name: value for name, value in self.variables.items() if name not in os.environ})
        known = {*self.variables, *self.hashes, *self.credentials}
        return Environment(self.variables, None if self.version else known)

    def updated(self, source: SourceText, environment: Environment) -> Manifest:
        """Gives the manifest of a run that carries on with a new flow, which has just been loaded."""
        self.check_secrets_are_set(environment)
        return Manifest.of(source, environment)

    def check_unchanged(self, source: SourceText, environment: Environment) -> None:
        """Raises UsageError, with what has changed, unless the flow that was just loaded is the run's own."""
        self.check_secrets_are_set(environment)
        if changed := next(self._changes(source, environment), None):
            raise UsageError(f"{changed} has changed since the run began; restore it, {_OR_NEW_FLOW}")

    def check_secrets_are_set(self, environment: Environment) -> None:
        """Raises UsageError if the flow would silently do without a variable whose value could not be stored."""
        for name, value in environment.used().items():
            if value is None and (name in self.hashes or name in self.credentials):
                raise UsageError(f"the variable {name} was set when the run began, and is not stored; set it again")

    def _changes(self, source: SourceText, environment: Environment) -> Iterator[str]:
        if self.version is not None:
            if version_of(source) != self.version:
                yield f"the flow {self.flow}"
            return
        key = self._read_key() if self.hashes else b""
        for name, recorded in self.hashes.items():
            if _hash(key, name, environment.peek(name) or "") != recorded:
                yield f"the variable {name}"
        for path in _differing(self.files, _digests(source, environment.reads)):
            yield f"the flow {path}" if path == self.flow else f"the file {path}"
        yield from (f"the file {path}" for path, digest in self.modules.items() if _digest_of_file(path) != digest)
        for name in _differing(self.packages, environment.reads.packages):
            yield f"the plug-in package {name} (it was {self.packages.get(name, 'not used')})"

    def _read_key(self) -> bytes:
        key = read_key(create=False)
        if key_id(key) != self.key:
            names = ", ".join(self.hashes)
            raise UsageError(
                f"the run began under another key, so {names} cannot be checked; restore {KEY_VARIABLE}, {_OR_NEW_FLOW}"
            )
        return key


def version_of(source: SourceText) -> str:
    """Names a flow's text as it is stored, so that a secret in it can be changed and cannot be guessed from this."""
    text = named_secrets.starred(source.text).encode(errors="replace")
    return f"{crc32(text):08x}{adler32(text) >> 16:04x}"  # Importing hashlib would add 3% to every start.


def _hash(key: bytes, name: str, value: str) -> str:
    return keyed_hash(key, f"{name}={without_credentials(value)}")


def _differing(then: dict[str, str], now: dict[str, str]) -> list[str]:
    return [name for name in then | now if then.get(name) != now.get(name)]


def _digests(source: SourceText, reads: Reads) -> dict[str, str]:
    """Credentials are left out of the digests, so that one which is written in a file can be rotated."""
    from xxhash import xxh3_128_hexdigest

    texts = {os.path.abspath(source.name): source.text, **reads.texts}
    written = sorted({each.text for each in reads.written_credentials()}, key=lambda text: (-len(text), text))
    digests = {}
    for path, text in texts.items():
        for credential in written:
            text = text.replace(credential, MASK)
        digests[path] = xxh3_128_hexdigest(text.encode(errors="replace"))
    return digests | {path: _digest_of_file(path) for path, place in reads.files if not reads.is_credential(place)}


def _digest_of_file(path: str) -> str:
    from xxhash import xxh3_128

    with suppress(OSError, ValueError):
        if os.path.isfile(path):  # Reading a pipe would take its bytes from the flow.
            digest = xxh3_128()
            with open(path, "rb") as file:
                while chunk := file.read(limits.MIB):
                    digest.update(chunk)
            return digest.hexdigest()
    return ""

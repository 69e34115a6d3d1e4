"""Defines the field types that connectors share: durations, retries, TLS and metadata filters."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property, lru_cache
from typing import Annotated, Any

from fanfold.base.diagnostics import flow_error
from fanfold.base.durations import parse_seconds
from fanfold.base.errors import ItemError
from fanfold.base.settings import Doc, Parsed, Secret, Settings, fields_of
from fanfold.connectors.tls import Pem, Tls
from fanfold.runtime.retries import Backoff, RetryPolicy, any_item_error


class NoEffect:
    """Marks a field that Benthos uses for tuning and that fanfold ignores. Setting it draws a warning."""


def _seconds(text: str) -> float:
    seconds = parse_seconds(text) if text else 0.0
    if seconds < 0:
        raise ValueError("a duration cannot be negative here")
    return seconds


def listed_names(entries: list[str]) -> tuple[str, ...]:
    """An entry may list several, with commas between them."""
    names = tuple(name for entry in entries for name in map(str.strip, entry.split(",")) if name)
    if not names:
        raise ValueError("give at least one")
    return names


def is_switched_on(value: object) -> bool:
    return bool(value.get("enabled", any(value.values())) if isinstance(value, dict) else value)


def _refuse(value: object) -> None:
    if is_switched_on(value):
        raise ValueError("fanfold does not support this setting, and will not run as if it were not there")


Duration = Annotated[float, Parsed(_seconds)]
"""Seconds. The empty string is 0."""
Unsupported = Annotated[Any, Parsed(_refuse, Any), Doc("Not supported: a flow that switches it on is refused.")]
Ignored = Annotated[Any, NoEffect, Doc("Has no effect, and draws a warning.")]


def ignored_fields(settings: Settings) -> Iterator[str]:
    """The keys that are set to no effect, here or in a map of fields below."""
    for key, field in fields_of(type(settings)).items():
        value = getattr(settings, field.attribute)
        if isinstance(value, Settings):
            yield from ignored_fields(value)
        elif value is not field.default and field.annotation is Ignored and is_switched_on(value):
            yield next(written for written in settings.written if written == key)


class RetryWaits(Settings, frozen=True, kw_only=True):
    initial_interval: Annotated[Duration, Doc("The first wait. Each later wait is 1.5 times the one before.")] = 0.5
    max_interval: Annotated[Duration, Doc("The longest wait.")] = 10.0
    max_elapsed_time: Annotated[Duration, Doc("Give up after this long; 0s for never.")] = 60.0

    def policy(self, retries: int | None) -> RetryPolicy:
        backoff = Backoff(self.initial_interval, 1.5, self.max_interval)
        return RetryPolicy(retries=retries, seconds=self.max_elapsed_time or None, backoff=backoff, on=any_item_error)


class WriteWaits(RetryWaits, frozen=True, kw_only=True):
    max_interval: Annotated[Duration, Doc("The longest wait.")] = 3.0
    max_elapsed_time: Annotated[Duration, Doc("Give up after this long; 0s for never.")] = 0.0


def _pattern(text: str) -> Any:
    from fanfold.functions.regexes import compile_regex

    try:
        return compile_regex(str(text))
    except ItemError as error:
        raise ValueError(error.message) from None


def bytes_pattern(text: str) -> Any:
    """Raises ValueError."""
    import re2

    _pattern(text)
    return re2.compile(text.encode())


Pattern = Annotated[Any, Parsed(_pattern)]


class Included(Settings, frozen=True, kw_only=True):
    include_prefixes: Annotated[list[str], Doc("Names that start with one of these.")] = []
    include_patterns: Annotated[list[Pattern], Doc("Names that match one of these regular expressions.")] = []

    @cached_property
    def is_empty(self) -> bool:
        return not self.include_prefixes and not self.include_patterns

    @cached_property
    def _prefixes(self) -> tuple[str, ...]:
        return tuple(self.include_prefixes)

    def select(self, values: dict[str, Any]) -> dict[str, Any]:
        return {} if self.is_empty else {name: values[name] for name in filter(self._includes, values)}

    def spells_out(self, name: str) -> bool:
        written = [*self.include_prefixes, *self.written.get("include_patterns", ())]
        return any(name.lower() in text.lower() for text in written)

    def _includes(self, name: str) -> bool:
        return name.startswith(self._prefixes) or any(pattern.search(name) for pattern in self.include_patterns)


class Excluded(Settings, frozen=True, kw_only=True):
    exclude_prefixes: Annotated[list[str], Doc("Leave out names that start with one of these.")] = []

    def select(self, values: dict[str, Any]) -> dict[str, Any]:
        if not self.exclude_prefixes:
            return values
        return {name: values[name] for name in _names_without(tuple(self.exclude_prefixes), tuple(values))}


@lru_cache(256)
def _names_without(prefixes: tuple[str, ...], names: tuple[str, ...]) -> list[str]:
    """Nearly all of a flow's messages have the same names."""
    return [name for name in names if not name.startswith(prefixes)]


class ClientCertificate(Settings, frozen=True, kw_only=True):
    cert: Annotated[str, Doc("The certificate, as PEM.")] = ""
    key: Annotated[str, Secret, Doc("Its key, as PEM.")] = ""
    cert_file: Annotated[str, Doc("Or the certificate's file.")] = ""
    key_file: Annotated[str, Doc("Or the key's file.")] = ""
    password: Unsupported = None


class TlsSettings(Settings, frozen=True, kw_only=True):
    enabled: Annotated[bool, Doc("Whether these settings apply. Kafka uses TLS only then.")] = False
    skip_cert_verify: Annotated[bool, Doc("Trust any server.")] = False
    root_cas: Annotated[str, Doc("The authorities to trust in place of the system's, as PEM.")] = ""
    root_cas_file: Annotated[str, Doc("Or their file.")] = ""
    client_certs: Annotated[list[ClientCertificate], Doc("At most one certificate to present.")] = []
    enable_renegotiation: Unsupported = None

    def lower(self) -> Tls | None:
        if not self.enabled:
            if self.is_written and "enabled" not in self.written and self != TlsSettings():
                raise flow_error("these TLS settings would not be used", self.span(), "add `enabled: true`")
            return None
        if len(self.client_certs) > 1:
            raise flow_error("only one client certificate can be presented", self.span("client_certs"))
        own = next(iter(self.client_certs), ClientCertificate())
        return Tls(
            verify=not self.skip_cert_verify,
            roots=_pem(self.root_cas, self.root_cas_file),
            certificate=_pem(own.cert, own.cert_file),
            key=_pem(own.key, own.key_file),
        )


def _pem(text: str, file: str) -> Pem | None:
    return Pem(text.replace("\\n", "\n"), str(file)) if text or file else None

"""Looks up SECRETS and VARS, first in what the caller gave and then in the process's environment."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NoReturn

from fanfold.base.diagnostics import flow_error
from fanfold.base.errors import Abort, UsageError
from fanfold.base.masking import LONG, MASK
from fanfold.base.secret_patterns import possible_secrets
from fanfold.base.secrets import Secret, is_secret_name, keep, keep_secret
from fanfold.base.sources import current_reads, note_credential, note_variable
from fanfold.base.spans import Span
from fanfold.connectors.http.urls import query_value
from fanfold.dialects.options import LoadOptions
from fanfold.dialects.tracecat.documents import DEFAULT_ENVIRONMENT
from fanfold.languages.tracecat import Reference, has_template
from fanfold.plan.build import NULL, call
from fanfold.plan.nodes import Const, Expr


class OpaqueValue:
    """Keeps a value out of generated source and printed plans. No method is pure, so none is folded."""

    def __init__(self, value: Any) -> None:
        self._value = value

    def reveal(self) -> Any:
        return self._value

    def __repr__(self) -> str:
        return MASK


class TracecatHost:
    def __init__(self, options: LoadOptions) -> None:
        self._options, self.plugins, self.evaluate = options, options.plugins, options.evaluate
        self.missing: dict[str, str] = {}
        """For each required secret that nobody gave, a message that says how to give it."""
        self.warnings: dict[str, None] = {}

    def secret(self, reference: Reference, environment: str, *, optional: bool) -> str | None:
        note_credential("", reference.span)
        value = self._find(self._options.secrets, "SECRET", reference, environment)
        if value is None and reference.keys[0].endswith("_oauth"):
            value = self._oauth_token(reference, environment)
        name = ".".join(reference.keys)
        if value is not None:
            _keep(str(value), f"SECRETS.{name}@{environment}", reference.span, is_credential=True)
            return str(value)
        if not optional:
            hint = f"set {_variable_name('SECRET', *reference.keys)}, or give it with --secrets FILE"
            self.missing.setdefault(name, f"the secret {name} is missing (read at {reference.span}): {hint}")
        return None

    def _oauth_token(self, reference: Reference, environment: str) -> str | None:
        from fanfold.dialects.tracecat.oauth import placeholder_for

        def find(key: str) -> Any:
            sibling = Reference(reference.context, (name, key), reference.span)
            return self._find(self._options.secrets, "SECRET", sibling, environment)

        name, token_key = reference.keys
        return placeholder_for(name, token_key, find, reference.span)

    def variable(self, reference: Reference, environment: str) -> Expr:
        value = self._find(self._options.variables, "VAR", reference, environment)
        name = ".".join(reference.keys)
        if value is None:
            hint = f"set {_variable_name('VAR', *reference.keys)}, or give it with --vars FILE"
            self.warnings[f"VARS.{name} is not set and reads as null; {hint}"] = None
            return NULL
        if is_credential := current_reads().is_credential(reference.span):
            note_credential(str(value), reference.span)  # So that it can be rotated in the file that gives it.
        private = list(_private_values(name, value, is_credential))
        for path, text in private:
            for variable, places in current_reads().variables.items():
                if reference.span in places and self._options.environment.get(variable) == text:
                    keep(Secret(text, variable))  # It came from the environment, so it is shown by its name there.
            _keep(text, f"VARS.{path}@{environment}", reference.span, is_credential=is_credential)
        return hidden(value) if private else Const(value)

    def _find(self, given: Mapping[str, Any], kind: str, reference: Reference, environment: str) -> Any:
        """A value for the environment wins over one for all, and in each a given one wins."""
        if has_template(environment):
            raise flow_error(
                f"{reference.context} cannot be read in an `environment` that is a template", reference.span
            )
        name, *keys = reference.keys
        choices = [(f"{name}@{environment}", f"{environment}_{kind}"), (name, kind)]
        for qualified, prefix in choices[environment == DEFAULT_ENVIRONMENT :]:
            value = given.get(qualified)
            if keys:
                value = value.get(keys[0]) if isinstance(value, Mapping) else None
            if value is None:
                value = self._from_environment(_variable_name(prefix, name, *keys), reference.span, whole=not keys)
            if value is not None:
                return value
        return None

    def _from_environment(self, name: str, span: Span, *, whole: bool) -> Any:
        variables, prefix = self._options.environment, f"{name}_"
        note_variable(name, span)
        if name in variables or not whole:
            return variables.get(name)
        keys = [key for key in variables if key.startswith(prefix)]
        for key in keys:
            note_variable(key, span)
        return {key.removeprefix(prefix).lower(): variables[key] for key in sorted(keys)} or None


def _variable_name(*parts: str) -> str:
    return re.sub(r"\W", "_", "_".join(("FANFOLD", *parts))).upper()


def _keep(value: str, origin: str, span: Span, *, is_credential: bool) -> None:
    if is_credential or is_secret_name(origin):
        keep_secret(value, origin)
    for part in (value, *possible_secrets(value)):
        keep(Secret(part, origin.partition("@")[0], mask=MASK if origin.startswith("SECRETS.") else None))
    reads = current_reads()
    reads.note_secret(Secret(value, origin=origin, is_credential=is_credential), is_carried=reads.is_carried(span))


def _private_values(name: str, value: Any, is_credential: bool) -> Iterator[tuple[str, str]]:
    if isinstance(value, str) and (is_credential or is_secret_name(name) or any(possible_secrets(value))):
        yield name, value
    elif isinstance(value, Mapping):
        for key, entry in value.items():
            yield from _private_values(f"{name}.{key}", entry, is_credential)


def hidden(value: Any) -> Expr:
    return call(OpaqueValue.reveal, Const(OpaqueValue(value)))


def masked(value: Expr, secrets: Sequence[str]) -> Expr:
    """The value with each of the secrets replaced in its strings. A short one could be a part of any word."""
    spellings = {spelling for secret in secrets if len(secret) >= LONG for spelling in (secret, query_value(secret))}
    return call(_mask, value, hidden(sorted(spellings, key=len, reverse=True))) if spellings else value


def _mask(value: Any, secrets: list[str]) -> Any:
    if isinstance(value, str):
        for secret in secrets:
            value = value.replace(secret, MASK)
        return value
    if isinstance(value, dict):
        return {_mask(key, secrets): _mask(entry, secrets) for key, entry in value.items()}
    return [_mask(entry, secrets) for entry in value] if isinstance(value, list) else value


def refuse_to_start(message: str) -> NoReturn:
    raise UsageError(message)


def abort(message: str) -> NoReturn:
    raise Abort(message)

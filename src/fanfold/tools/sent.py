"""Describes what a call or a write sends, in the one form that a dry run prints and a test checks."""

from __future__ import annotations

import shlex
from typing import Any

from msgspec import Struct, to_builtins

from fanfold.base.masked_values import masked_credential
from fanfold.base.secret_patterns import is_credential_name
from fanfold.base.secrets import is_secret_name, mask
from fanfold.connectors.caches import CacheRequest
from fanfold.connectors.cursors import CursorWrite
from fanfold.connectors.files import STANDARD_STREAM, FileWrite
from fanfold.connectors.files.uploads import ObjectWrite
from fanfold.connectors.kafka.settings import KafkaSend
from fanfold.connectors.models.requests import ChatRequest, EmbeddingRequest
from fanfold.connectors.programs.requests import ProgramRequest
from fanfold.connectors.sql import Statement, Transaction
from fanfold.formats.json import compact_json
from fanfold.testing import Request

_LONGEST_BODY = 2000


class Sent(Struct, frozen=True):
    verb: str
    target: str
    """A URL, a path or a topic."""
    headers: dict[str, str]
    body: bytes

    @classmethod
    def of(cls, request: Any) -> Sent:
        match request:
            case Sent():
                return request
            case Request():
                return cls(request.method, request.url, request.headers, request.body)
            case ChatRequest() | EmbeddingRequest():
                sent = request.as_http()
                return cls(sent.method, sent.url, sent.headers, sent.body or b"")
            case FileWrite():
                path = "standard output" if request.path == STANDARD_STREAM else request.path
                return cls("REPLACE" if request.replace else "WRITE", path, {}, request.content.removesuffix(b"\n"))
            case ObjectWrite():
                return cls("PUT", request.url, {}, request.content)
            case Statement():
                return cls("SQL", request.text, {}, compact_json(_readable(request.values)))
            case Transaction():
                return cls("SQL", "transaction", {}, compact_json(_readable(request.statements)))
            case KafkaSend(message=message):
                headers = message.headers | ({} if message.key is None else {"kafka_key": message.key})
                texts = {name: _text(value) for name, value in headers.items()}
                return cls("PRODUCE", message.topic, texts, message.value or b"")
            case ProgramRequest():
                return cls("RUN", shlex.join(map(mask, request.arguments)), {}, request.body)
            case CursorWrite():
                return cls.of(CacheRequest(request.operation, request.key, request.value))
        fields = to_builtins(request, builtin_types=(bytes,), enc_hook=repr, str_keys=True)
        return cls(
            "CALL", type(request).__name__ if isinstance(request, Struct) else "", {}, compact_json(_readable(fields))
        )

    def __str__(self) -> str:
        """Masking comes before cutting, which could leave half a secret."""
        headers = [f"{name}: {_shown(name, value)}" for name, value in self.headers.items()]
        body = mask(_text(self.body))
        body = body if len(body) <= _LONGEST_BODY else f"{body[:_LONGEST_BODY]}... ({len(self.body):,} bytes)"
        return printable(mask("\n".join([f"{self.verb} {self.target}".rstrip(), *headers, *([body] if body else [])])))


def printable(text: str) -> str:
    """Data must not steer the terminal."""
    return "".join(char if char.isprintable() or char in "\n\t" else repr(char)[1:-1] for char in text)


def _shown(name: str, value: str) -> str:
    is_named = is_secret_name(name) and name.lower() not in ("kafka_key", "idempotency-key")
    return masked_credential(value) if is_named or is_credential_name(name) else value


def _text(value: str | bytes) -> str:
    return value if isinstance(value, str) else value.decode(errors="replace")


def _readable(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _readable(entry) for key, entry in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_readable, value))
    return _text(value) if isinstance(value, bytes) else value

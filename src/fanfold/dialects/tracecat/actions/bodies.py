"""How the arguments of an HTTP action become text and bytes."""

from __future__ import annotations

from base64 import b64decode
from typing import Any

from msgspec import Struct

from fanfold.base.errors import ItemError
from fanfold.formats.json import compact_json


class Body(Struct, frozen=True):
    content: bytes
    content_type: str | None


def as_text(value: Any) -> str:
    if value is None or isinstance(value, str):
        return value or ""
    return compact_json(value).decode()


def pairs(fields: dict[str, Any]) -> list[tuple[str, str]]:
    """A list repeats its key, and a null is left out."""
    return [
        (name, as_text(entry))
        for name, value in fields.items()
        for entry in (value if isinstance(value, list) else [value])
        if entry is not None
    ]


def form_body(fields: dict[str, Any]) -> Body:
    from urllib.parse import urlencode

    return Body(urlencode(pairs(fields)).encode(), "application/x-www-form-urlencoded")


def multipart_body(files: dict[str, Any], fields: dict[str, Any]) -> Body:
    from fanfold.connectors.http.multipart import encode_multipart, form_part

    parts = [form_part(name, text.encode()) for name, text in pairs(fields)]
    parts += [form_part(name, *_file(name, given)) for name, given in files.items()]
    content_type, content = encode_multipart(parts)
    return Body(content, content_type)


def _file(name: str, given: str | dict[str, Any]) -> tuple[bytes, str, str]:
    file = {"content_base64": given} if isinstance(given, str) else given
    try:
        content = b64decode("".join(file["content_base64"].split()), validate=True)
    except (KeyError, AttributeError, ValueError):
        raise ItemError(f"the file `{name}` must be base64 text, or have that as its `content_base64`") from None
    return (
        content,
        as_text(file.get("filename")) or name,
        as_text(file.get("content_type")) or "application/octet-stream",
    )

"""`multipart/*` bodies, in and out."""

from __future__ import annotations

import re
from collections.abc import Iterable
from hashlib import sha256

from msgspec import Struct

from fanfold.base.errors import ItemError
from fanfold.connectors.http.urls import check_header


class MultipartPart(Struct, frozen=True):
    body: bytes
    headers: dict[str, str] = {}


def form_part(name: str, body: bytes, filename: str | None = None, content_type: str | None = None) -> MultipartPart:
    disposition = f'form-data; name="{_quoted(name)}"'
    if filename is not None:
        disposition += f'; filename="{_quoted(filename)}"'
    return MultipartPart(
        body, {"Content-Disposition": disposition} | ({"Content-Type": content_type} if content_type else {})
    )


def _quoted(text: str) -> str:
    return text.replace("\\", "\\\\").replace('"', "%22").replace("\r", "%0D").replace("\n", "%0A")


def encode_multipart(parts: Iterable[MultipartPart]) -> tuple[str, bytes]:
    """Gives the content type and the body. The boundary is their digest, so the same parts make the same request."""
    sections = []
    for part in parts:
        for name, value in part.headers.items():
            check_header(name, value)
        head = "".join(f"{name}: {value}\r\n" for name, value in part.headers.items())
        sections.append(f"\r\n{head}\r\n".encode() + part.body + b"\r\n")
    boundary = sha256(b"".join(sections)).hexdigest()[:32]
    return f"multipart/form-data; boundary={boundary}", f"--{boundary}".encode().join([b"", *sections, b"--\r\n"])


def decode_multipart(content_type: str, body: bytes) -> list[MultipartPart] | None:
    """None if the content type is not multipart. Header names are in lower case."""
    if content_type[:10].lower() != "multipart/":
        return None
    boundary = re.search(r';\s*boundary=(?:"([^"]+)"|([^;\s]+))', content_type, re.IGNORECASE)
    if boundary is None:
        raise ItemError("the multipart content type names no boundary", kind="input")
    delimiter = rb"\r\n--" + re.escape((boundary[1] or boundary[2]).encode())
    content, *epilogue = re.split(delimiter + rb"--[ \t]*(?:\r\n|\Z)", b"\r\n" + body, maxsplit=1)
    if not epilogue:
        raise ItemError("the multipart body ends before its closing boundary", kind="input")
    return [_part(text) for text in re.split(delimiter + rb"[ \t]*(?=\r\n)", content)[1:]]


def _part(text: bytes) -> MultipartPart:
    head, _, body = text.partition(b"\r\n\r\n")
    lines = (line.partition(":") for line in head.decode(errors="replace").split("\r\n") if line)
    return MultipartPart(body, {name.strip().lower(): value.strip() for name, _, value in lines})

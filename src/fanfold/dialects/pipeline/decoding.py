"""Decodes a message as its source declares, if the flow reads it as text. One that only passes keeps its bytes."""

from __future__ import annotations

from collections.abc import Iterable

from fanfold.base.traits import traits_of
from fanfold.formats.text import in_utf8, text_charset
from fanfold.formats.xml_text import declaring_utf8
from fanfold.languages.bloblang.parameters import as_bytes
from fanfold.languages.bloblang.values import as_body, body_bytes, body_value, document, document_or_nothing
from fanfold.plan.nodes import Call, Node
from fanfold.plan.walk import walk

_PARSERS = (body_value, document, document_or_nothing)


class TextDecoding:
    """Every input and call of a flow shares one. Whether it decodes is known once the whole flow is lowered."""

    def __init__(self, *, is_needed: bool) -> None:
        self.is_needed = is_needed

    def needed(self) -> bool:
        return self.is_needed

    def note_reads(self, nodes: Iterable[Node], sent: Node) -> None:
        """`sent` is the expression by which components take the body to send or pack it."""
        self.is_needed = self.is_needed or any(_reads_text(node, sent) for node in walk(nodes))

    def body(self, content: bytes, content_type: str | None) -> bytes:
        charset = text_charset(content_type)
        return declaring_utf8(in_utf8(content, charset)) if charset and self.is_needed else content

    def content_type(self, declared: str) -> str:
        """Gives the type of what `body` gives."""
        return f"{declared.partition(';')[0]}; charset=utf-8" if text_charset(declared) and self.is_needed else declared


def _reads_text(node: Node, sent: Node) -> bool:
    if not isinstance(node, Call) or node.function in (as_body, as_bytes) or traits_of(node.function).bytewise:
        return False
    return node.function in _PARSERS or any(given is not sent and _is_content(given) for given in node.arguments)


def _is_content(node: Node) -> bool:
    if not isinstance(node, Call):
        return False
    return node.function is body_bytes or (node.function is as_bytes and _is_content(node.arguments[0]))

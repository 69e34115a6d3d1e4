"""Reads the lines of a header that hold no expression: `%sl`, `input`, `output` and `import`."""

from __future__ import annotations

import re
from typing import Any

from fanfold.base.diagnostics import flow_error, unknown
from fanfold.base.errors import ItemError
from fanfold.languages.starlang.media import MEDIA_TYPES, checked_options
from fanfold.languages.starlang.syntax import Directive
from fanfold.languages.starlang.tokens import DECLARING, WORD, StarlangTokens

_VERSION = re.compile(r"%\w*[ \t]*[\w.]*")
_MEDIA_TYPE = re.compile(r"\w[\w.+-]*(?:/\w[\w.+-]*)?")
_OPTION_VALUE = re.compile(r""""[^"\n]*"|'[^'\n]*'|\w+""")
_IMPORTED = re.compile(r"(?:[\w\s,*]+?\bfrom\s+)?\w+(?:::\w+)*(?:[ \t]+as[ \t]+\w+)?")


def read_version(tokens: StarlangTokens) -> None:
    start, version = tokens.position, tokens.token(_VERSION) or ""
    if version.split() != ["%sl", "2.0"]:
        raise flow_error(f"unknown version `{version.strip()}`", tokens.since(start), "write `%sl 2.0`")


def read_import(tokens: StarlangTokens) -> None:
    if not tokens.token(_IMPORTED):
        raise tokens.expected("what to import", "write `import * from dw::core::Strings`, or leave the line out")


def read_input(tokens: StarlangTokens) -> Directive:
    start, name = tokens.position, tokens.name()
    if _continues(tokens):
        return _read_format(tokens, name)
    return Directive(tokens.since(start), name, None, {})


def read_output(tokens: StarlangTokens) -> Directive:
    return _read_format(tokens, None)


def _continues(tokens: StarlangTokens) -> bool:
    """Whether the next word belongs to this directive. YAML may have folded the whole header onto one line."""
    return tokens.on_same_line and tokens.next_word not in (None, *DECLARING)


def _read_format(tokens: StarlangTokens, name: str | None) -> Directive:
    start = tokens.position
    written = tokens.token(_MEDIA_TYPE) if tokens.on_same_line else None
    if written is None:
        raise tokens.expected("a format on the same line, such as application/json")
    if written not in MEDIA_TYPES:
        known = "the formats are " + ", ".join(dict.fromkeys(MEDIA_TYPES.values()))
        raise unknown("format", written, MEDIA_TYPES, tokens.since(start), known)
    media_type, options = MEDIA_TYPES[written], dict[str, Any]()
    while _continues(tokens):
        options |= _read_option(tokens, media_type)
        tokens.accept(",")
    return Directive(tokens.since(start), name, media_type, options)


def _read_option(tokens: StarlangTokens, media_type: str) -> dict[str, Any]:
    start, name = tokens.position, tokens.token(WORD) or ""
    tokens.require("=", "a directive's options, such as `header=false`, run to the end of its line")
    written = tokens.token(_OPTION_VALUE)
    if written is None:
        raise tokens.expected("the option's value")
    value = written[1:-1].replace("\\t", "\t") if written[0] in "\"'" else written
    try:
        return checked_options(media_type, {name: value})
    except ItemError as error:
        raise flow_error(error.message, tokens.since(start)) from None

"""`--set PATH=VALUE`, which changes a field of the flow's YAML before it is read."""

from __future__ import annotations

import re
from contextlib import suppress
from typing import Any

from fanfold.base.diagnostics import FlowError, flow_error
from fanfold.base.located_yaml import List, Map, read_yaml
from fanfold.base.secrets import keep_variable
from fanfold.base.sources import note_credentials
from fanfold.base.spans import SourceText, Span, Text

_APPEND = "-"


def apply_override(config: Map, override: str) -> None:
    """The path's keys are divided by dots. In a list a key is an index, or `-` for a new last entry."""
    path, _, text = override.partition("=")
    keys = _keys(path)
    keep_variable("VALUE" if keys[-1] == "key" else keys[-1].upper(), text)  # A cache's key is no credential.
    span = SourceText(f"--set {path}", text, is_argument=True).span()
    value = _value(span)
    note_credentials(_nested(keys, value, span))
    _put(config, keys, value, span)


def _keys(path: str) -> list[Text]:
    """As in Bloblang's paths, `~1` stands for a dot and `~0` for a tilde."""
    source = SourceText("--set", path)
    found = re.finditer(r"(?:^|(?<=\.))[^.]*", path)
    return [Text.at(key[0].replace("~1", ".").replace("~0", "~"), source.span(*key.span())) for key in found]


def _value(span: Span) -> Any:
    """It is YAML where it can be. A password or a mapping often is not, and a `#` in one starts no comment."""
    text = span.source.text
    with suppress(FlowError):
        value = read_yaml(span.source)
        is_plain = isinstance(value, str) and not text.startswith(("'", '"'))
        if not is_plain and (value is not None or text in ("null", "~")):
            return value
    return Text.at(text, span)


def _nested(keys: list[Text], value: Any, span: Span) -> Any:
    for key in reversed(keys):
        value = List.at([value], key.span, [span]) if key == _APPEND else Map.at({key: value}, key.span, {key: span})
        span = key.span
    return value


def _put(parent: Any, keys: list[Text], value: Any, span: Span) -> None:
    key, *rest = keys
    if not isinstance(parent, Map | List):
        raise flow_error(f"`{key}` cannot be set inside a value that is neither a map nor a list", key.span)
    at: Any = _index(parent, key) if isinstance(parent, List) else key
    present = parent[at] if isinstance(parent, List) else parent.get(at)
    if rest and present is not None:
        _put(present, rest, value, span)
    else:
        parent[at], parent.spans[at] = _nested(rest, value, span), rest[0].span if rest else span


def _index(entries: List, key: Text) -> int:
    if key == _APPEND:
        entries.append(None)
        entries.spans.append(key.span)
        return -1
    if re.fullmatch("-?[0-9]{1,9}", key) and -len(entries) <= int(key) < len(entries):
        return int(key)
    hint = "give an index from 0, or `-` to add an entry"
    raise flow_error(f"the list has {len(entries)} entries, and no `{key}`", key.span, hint)

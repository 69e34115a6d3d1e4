"""Methods that take a regular expression, in RE2's syntax."""

from __future__ import annotations

import re
from typing import Any

from fanfold.base.declarations import Example
from fanfold.base.traits import inline
from fanfold.functions.regexes import Regex, compile_regex
from fanfold.languages.bloblang.parameters import TextOrBytes, as_string, converts, method
from fanfold.languages.bloblang.values import to_text


@converts("Regex")
def as_regex(value: Any, what: str) -> Regex:
    return compile_regex(as_string(value, what))


@method("re_match", Example('"ab12".re_match("[0-9]+")', True))
@inline("{1}.engine({0}).search({0}) is not None", None, None)
def re_match(subject: str, pattern: Regex) -> bool:
    """Whether the pattern matches anywhere in the text."""
    return pattern.search(subject) is not None


@method("re_replace_all", Example('"a1".re_replace_all("([0-9])", "<$1>")', "a<1>"), aliases=("re_replace",))
@inline("{1}.replace({0}, {2})", None, None, None)
def re_replace_all(subject: str, pattern: Regex, value: str) -> str:
    """Replaces every match. In the value, `$1` and `$name` stand for groups, and `$$` for a dollar."""
    return pattern.replace(subject, value)


@method("re_find_all", Example('"v1.25".re_find_all("[0-9]+")', ["1", "25"]))
def re_find_all(subject: str, pattern: Regex) -> list[Any]:
    """Every match."""
    return [found[0] for found in pattern.matches(subject)]


def _groups(found: re.Match[str]) -> list[str]:
    return [found[0], *found.groups("")]


@method("re_find_all_submatch", Example('"a=1".re_find_all_submatch("(.)=(.)")', [["a=1", "a", "1"]]))
def re_find_all_submatch(subject: str, pattern: Regex) -> list[Any]:
    """Every match, as an array of the whole match and its groups."""
    return [_groups(found) for found in pattern.matches(subject)]


def _named_groups(found: re.Match[str], pattern: Regex) -> dict[str, Any]:
    groups, keys = found.groupdict(""), pattern.group_keys
    groups["0"] = found[0]
    if len(groups) < len(keys):
        groups.update(zip(keys, _groups(found), strict=True))
    return groups


def _in_bytes(groups: dict[str, str]) -> dict[str, Any]:
    return {key: text.encode() for key, text in groups.items()}


@method("re_find_object", Example('"a=1".re_find_object("(?P<key>.)=")', {"0": "a=", "key": "a"}))
def re_find_object(subject: TextOrBytes, pattern: Regex) -> dict[str, Any]:
    """The first match's groups by name or number, or `{}`. Those of bytes are bytes."""
    if type(subject) is not str:
        return _in_bytes(re_find_object(to_text(subject), pattern))
    found = pattern.engine(subject).search(subject)
    return _named_groups(found, pattern) if found else {}


@method("re_find_all_object", Example('"ab".re_find_all_object(".")', [{"0": "a"}, {"0": "b"}]))
def re_find_all_object(subject: TextOrBytes, pattern: Regex) -> list[Any]:
    """Every match's groups by name or number."""
    if isinstance(subject, bytes):
        return list(map(_in_bytes, re_find_all_object(to_text(subject), pattern)))
    return [_named_groups(found, pattern) for found in pattern.matches(subject)]

"""Checks messages against a test's conditions, and describes each difference."""

from __future__ import annotations

from collections.abc import Iterator
from difflib import unified_diff
from typing import Any

from msgspec import Struct

from fanfold.base.diagnostics import flow_error
from fanfold.base.errors import ItemError
from fanfold.base.exact_floats import dump_json
from fanfold.base.located_yaml import plain, span_of
from fanfold.base.secrets import mask
from fanfold.base.spans import Span
from fanfold.compiler.program import Compiler
from fanfold.formats.json import copy_plain, parse_json
from fanfold.runtime.catching import locate
from fanfold.runtime.items import Item
from fanfold.tools.flow_tests.cases import Conditions, file_beside

_LONGEST_DIFF = 60
_LONGEST_LINE = 300


class Difference(Struct, frozen=True):
    span: Span
    message: str
    detail: str = ""


class Observed(Struct, frozen=True):
    """A message or a request."""

    name: str
    content: bytes
    metadata: dict[str, Any]
    error: ItemError | None = None

    def text(self) -> str:
        return self.content.decode(errors="replace")


def differences(conditions: Conditions, seen: Observed) -> Iterator[Difference]:
    for key in conditions.written:
        if key in Conditions.__struct_fields__ and (detail := _difference(conditions, key, seen)) is not None:
            yield Difference(span_of(key, conditions.span()), f"{seen.name}: `{key}` does not hold", detail)


def _difference(conditions: Conditions, key: str, seen: Observed) -> str | None:
    """None if the condition holds."""
    wanted = getattr(conditions, key)
    match key:
        case "json_equals" | "json_contains":
            return _json_difference(plain(wanted), seen, whole=key == "json_equals")
        case _ if wanted is None:
            raise flow_error(f"`{key}` needs a value", conditions.span(key))
        case "content_equals" | "file_equals":
            content = file_beside(conditions, key) if key == "file_equals" else wanted.encode()
            return None if content == seen.content else diff(content.decode(errors="replace"), seen.text())
        case "file_json_equals" | "file_json_contains":
            return _json_difference(_json_file(conditions, key), seen, whole=key == "file_json_equals")
        case "metadata_equals":
            return value_difference(plain(wanted), {name: copy_plain(seen.metadata.get(name)) for name in wanted})
        case "content_matches":
            return None if _matches(wanted, seen, conditions.span(key)) else f"the content is {clipped(seen.text())}"
        case "bloblang":
            return _bloblang_difference(wanted, seen)
    if seen.error is None:
        return "it did not fail"
    return None if wanted in str(seen.error) else f"the error is: {seen.error}"


def _json_file(conditions: Conditions, key: str) -> Any:
    try:
        return parse_json(file_beside(conditions, key))
    except ItemError as error:
        raise flow_error(f"the file is {error}", conditions.span(key)) from None


def _json_difference(wanted: Any, seen: Observed, *, whole: bool) -> str | None:
    try:
        found = parse_json(seen.content)
    except ItemError:
        return None if wanted == seen.text() else f"the content is not JSON: {clipped(seen.text())}"
    return value_difference(wanted, found if whole else _as_far_as(wanted, found))


def _as_far_as(wanted: Any, found: Any) -> Any:
    """What was found, without the parts that are not asked about."""
    if isinstance(wanted, dict) and isinstance(found, dict):
        return {key: _as_far_as(wanted[key], found[key]) for key in wanted if key in found}
    if isinstance(wanted, list) and isinstance(found, list):
        return list(map(_as_far_as, wanted, found))
    return found


def value_difference(wanted: Any, found: Any) -> str | None:
    """Key order is ignored and 2 equals 2.0, but true is not 1."""
    expected, actual = (
        dump_json(_whole_numbers(value), indent=2, sort_keys=True, ensure_ascii=False, default=repr)
        for value in (wanted, found)
    )
    return None if expected == actual else diff(expected, actual)


def _whole_numbers(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _whole_numbers(entry) for key, entry in value.items()}
    if isinstance(value, list):
        return list(map(_whole_numbers, value))
    return int(value) if isinstance(value, float) and value.is_integer() and int(value) == value else value


def _matches(pattern: str, seen: Observed, span: Span) -> bool:
    from fanfold.functions.regexes import compile_regex

    try:
        return compile_regex(str(pattern)).search(seen.text()) is not None
    except (ItemError, ValueError) as error:
        raise flow_error(str(error), span) from None


def _bloblang_difference(text: str, seen: Observed) -> str | None:
    from fanfold.dialects.pipeline.steps import alone_function
    from fanfold.languages.bloblang import Bloblang

    compiler = Compiler()
    holds = compiler.evaluate(alone_function(Bloblang(evaluate=compiler.evaluate).check(text).value))
    try:
        if holds(Item(seen.content, seen.metadata, seen.error, ())):
            return None
    except ItemError as error:
        return f"it failed: {locate(error, None)}"
    return f"it is false of {clipped(seen.text())}"


def diff(expected: str, actual: str) -> str:
    if expected.split() == actual.split():  # Only quotes can show this.
        expected, actual = repr(expected), repr(actual)
    lines = [*unified_diff(expected.split("\n"), actual.split("\n"), "expected", "actual", lineterm="")]
    lines = [clipped(line) for line in lines[:2] + lines[3:]]  # The first hunk needs no mark.
    rest = len(lines) - _LONGEST_DIFF
    return "\n".join(lines[:_LONGEST_DIFF] + [f"... and {rest:,} more lines"] * (rest > 0))


def clipped(text: str) -> str:
    text = mask(text)
    return text if len(text) <= _LONGEST_LINE else text[:_LONGEST_LINE] + "..."

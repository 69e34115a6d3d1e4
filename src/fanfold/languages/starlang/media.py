"""The formats of `input`, `output`, `read` and `write`, and their options."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import msgspec

from fanfold.base.errors import ItemError
from fanfold.base.traits import forwards, inline, pure
from fanfold.formats.json import compact_json, parse_json
from fanfold.languages.starlang.decimals import NUMBER_TYPES, number_text
from fanfold.languages.starlang.values import array_of, mismatch, object_of, plain_value, text_of, truth
from fanfold.runtime.doubts import warner

JSON, JAVA, TEXT = "application/json", "application/java", "text/plain"
NDJSON, CSV = "application/x-ndjson", "application/csv"
MEDIA_TYPES = {
    **{media_type: media_type for media_type in (JSON, JAVA, TEXT, NDJSON, CSV)},
    "json": JSON,
    "java": JAVA,
    "text": TEXT,
    "ndjson": NDJSON,
    "csv": CSV,
    "text/csv": CSV,
}
MediaOptions = dict[str, Any]


def _places(value: object) -> object:
    if value not in ("objects", "arrays", "everywhere"):
        raise mismatch('"objects", "arrays" or "everywhere"', value)
    return value


def _separator(value: object) -> str:
    if type(value) is not str or len(value) != 1 or value in '"\r\n':
        raise mismatch("one character, other than a quote or a line break", value)
    return value


_OPTIONS: dict[str, dict[str, Callable[[Any], Any]]] = {
    JSON: {"skipNullOn": _places, "indent": truth},
    JAVA: {"skipNullOn": _places},
    TEXT: {},
    NDJSON: {"skipNullOn": _places},
    CSV: {"header": truth, "separator": _separator},
}


def checked_type(name: object) -> str:
    if type(name) is not str or name not in MEDIA_TYPES:
        raise mismatch(f"one of the formats {', '.join(_OPTIONS)}", name)
    return MEDIA_TYPES[name]


def checked_options(media_type: str, options: object) -> MediaOptions:
    checks, given = _OPTIONS[media_type], object_of({} if options is None else options)
    for name in given:
        if name not in checks:
            raise ItemError(f"unknown option `{name}`: {media_type} takes {' and '.join(checks) or 'none'}")
    return {name: checks[name](value) for name, value in given.items()}


@forwards
@inline("{0}", (dict, list), None, None)
def parsed(text: Any, media_type: str, options: MediaOptions) -> Any:
    """What is not text has been parsed already."""
    if type(text) is not str or media_type in (TEXT, JAVA):
        return text
    try:
        return _parse(text, media_type, options)
    except ItemError as error:
        raise ItemError(error.message) from None  # It is the script that fails, not the run's input.


def _parse(text: str, media_type: str, options: MediaOptions) -> Any:
    if media_type == JSON:
        return parse_json(text)
    if media_type == NDJSON:
        return [parse_json(line) for line in text.split("\n") if line.strip()]
    from fanfold.formats.csv import parse_csv

    header = options.get("header", True)
    rows = parse_csv(text, options.get("separator", ","), header=header, warn=warner("read"))
    return rows if header else [{f"column_{index}": cell for index, cell in enumerate(row)} for row in rows]


@pure
def written(value: Any, media_type: str, options: MediaOptions) -> Any:
    """Text, except for application/java."""
    value = without_nulls(value, options.get("skipNullOn"))
    if media_type == JSON:
        return msgspec.json.format(_json(value), indent=2) if options.get("indent", True) else _json(value)
    if media_type == NDJSON:
        return "".join([_json(element) + "\n" for element in (value if type(value) is list else [value])])
    if media_type == CSV:
        return _csv([value] if type(value) is dict else array_of(value), options)
    return text_of(value) if media_type == TEXT else value


@pure
def without_nulls(value: Any, places: str | None) -> Any:
    if places and type(value) is dict:
        keeps = places == "arrays"
        return {key: without_nulls(entry, places) for key, entry in value.items() if keeps or entry is not None}
    if places and type(value) is list:
        return [without_nulls(entry, places) for entry in value if places == "objects" or entry is not None]
    return value


def _json(value: Any) -> str:
    return compact_json(_with_number_texts(value)).decode()


def _with_number_texts(value: Any) -> Any:
    if type(value) is dict:
        return {key: _with_number_texts(entry) for key, entry in value.items()}
    if type(value) is list:
        return [_with_number_texts(entry) for entry in value]
    return msgspec.Raw(number_text(value)) if type(value) in NUMBER_TYPES else plain_value(value)


def _csv(records: list[Any], options: MediaOptions) -> str:
    from fanfold.formats.csv import write_rows

    if not records:
        return ""
    columns = list(object_of(records[0]))
    if not all(map(set(columns).issuperset, map(object_of, records))):
        warner("application/csv")("a key that the first object lacks is left out; --output FILE.csv keeps every key")
    cells = (map(object_of(record).get, columns) for record in records)
    rows = [["" if cell is None else text_of(cell) for cell in row] for row in cells]
    return write_rows([columns, *rows] if options.get("header", True) else rows, options.get("separator", ","))

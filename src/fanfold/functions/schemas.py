"""Validation against a JSON Schema. References are resolved within the schema, and never fetched.

jsonschema-rs passes a valid value quickly. Any other goes to jsonschema, which decides and words the failure.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import lru_cache, partial
from typing import Any

from fanfold.base.errors import ItemError
from fanfold.formats.json import compact_json, parse_json
from fanfold.functions.regexes import compile_regex

_DRAFT_4_BOUND = r'"exclusiveM(ini|axi)mum"\s*:\s*(true|false)'
_JUDGED_IN_PYTHON = ("format", "multipleOf", "pattern", "uniqueItems")
"""The two libraries could differ on these keywords, so both run the check in Python."""
_ONLY_IN_PYTHON = r'"(patternProperties|dependencies|content(Encoding|MediaType)|unevaluated\w+|\$[a-z]+Ref)"'
"""They could differ on these too, which cannot be checked apart from the keywords beside them."""


@lru_cache(64)
def schema_validator(schema_text: str) -> Callable[[Any], None]:
    """Raises ItemError if the schema is invalid, as the validator does for a value that breaks it."""
    from jsonschema import Draft4Validator, Draft7Validator, SchemaError, validators
    from referencing import Registry

    schema = parse_json(schema_text)
    usual = Draft4Validator if re.search(_DRAFT_4_BOUND, schema_text) else Draft7Validator
    dialect: Any = validators.validator_for(schema, usual) if isinstance(schema, dict) else usual
    try:
        dialect.check_schema(schema, format_checker=None)
    except SchemaError as error:
        raise ItemError(f"not a valid JSON Schema: {error.message}") from None
    keywords = {
        "multipleOf": _check_multiple,
        "pattern": _check_pattern,
        "patternProperties": _check_pattern_properties,
        "additionalProperties": partial(_check_other_properties, dialect.VALIDATORS["additionalProperties"]),
    }
    linear = validators.extend(dialect, keywords)  # type: ignore[no-untyped-call]
    if isinstance(schema, dict):  # Otherwise a reference to the root would bring back the library's own keywords.
        schema.pop("$schema", None)
    validator = linear(schema, registry=Registry(), format_checker=dialect.FORMAT_CHECKER)
    is_valid = None if re.search(_ONLY_IN_PYTHON, compact_json(schema).decode()) else _quick_test(dialect, validator)

    def validate(value: Any) -> None:
        try:
            if is_valid and is_valid(value):
                return
        except ValueError:  # It takes no ExactFloat, and no other value of our own.
            pass
        errors = validator.iter_errors(parse_json(compact_json(value)))
        causes = [f"{'.'.join(map(str, error.absolute_path)) or '(root)'}: {error.message[:200]}" for error in errors]
        if causes:
            raise ItemError("; ".join(causes[:10]))

    return validate


def _quick_test(dialect: type, validator: Any) -> Callable[[Any], bool] | None:
    """Gives None for a draft or a schema that jsonschema-rs does not take."""
    import jsonschema_rs

    class Keyword:
        def __init__(self, name: str, schema: Any, setting: Any, _path: Any) -> None:
            self._errors, self._schema = partial(validator.VALIDATORS[name], validator, setting), schema

        def validate(self, value: Any) -> None:
            for error in self._errors(value, self._schema):
                raise error

    keywords: Any = {name: partial(Keyword, name) for name in _JUDGED_IN_PYTHON}
    with suppress(AttributeError, ValueError, jsonschema_rs.ReferencingError):
        quick = getattr(jsonschema_rs, dialect.__name__)(validator.schema, keywords=keywords, offline=True)
        return quick.is_valid  # type: ignore[no-any-return]
    return None


def _check_multiple(validator: Any, step: Any, value: Any, _: Any) -> Iterator[Exception]:
    if validator.is_type(value, "number") and not _is_multiple(value, step):
        from jsonschema import ValidationError

        yield ValidationError(f"{value!r} is not a multiple of {step!r}")


def _is_multiple(value: float, step: float) -> bool:
    """Judges the numbers as they are written. The library divides floats, and so refuses 19.99 for a step of 0.01."""
    from decimal import Decimal

    (_, digits, exponent), (_, step_digits, step_exponent) = (Decimal(str(n)).as_tuple() for n in (value, step))
    if isinstance(exponent, str) or isinstance(step_exponent, str):  # One of them is infinite or NaN.
        return False
    dividend, divisor = int(Decimal((0, digits, 0))), int(Decimal((0, step_digits, 0)))
    shift = exponent - step_exponent  # It can be huge, so its power of ten is never computed in full.
    if shift >= 0:
        return dividend * pow(10, shift, divisor) % divisor == 0
    return bool(dividend % (divisor * 10 ** min(-shift, len(digits))) == 0)


def _check_pattern(_: Any, pattern: str, value: Any, __: Any) -> Iterator[Exception]:
    if isinstance(value, str) and not compile_regex(pattern).search(value):
        from jsonschema import ValidationError

        yield ValidationError(f"{value!r} does not match {pattern!r}")


def _check_pattern_properties(validator: Any, schemas: dict[str, Any], value: Any, _: Any) -> Iterator[Exception]:
    for pattern, schema in schemas.items() if isinstance(value, dict) else ():
        for key in filter(compile_regex(pattern).search, value):
            yield from validator.descend(value[key], schema, path=key, schema_path=pattern)


def _check_other_properties(check: Any, validator: Any, allowed: Any, value: Any, schema: Any) -> Any:
    """The library's own check would run the patterns with `re`, so it is given the keys that they match."""
    if isinstance(value, dict) and "patternProperties" in schema:
        patterns = list(map(compile_regex, schema["patternProperties"]))
        matched = [key for key in value if any(pattern.search(key) for pattern in patterns)]
        schema = {"properties": {*schema.get("properties", ()), *matched}}
    return check(validator, allowed, value, schema)

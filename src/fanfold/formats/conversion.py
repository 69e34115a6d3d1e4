"""Converts JSON values to annotated types, with the digits of each number kept."""

from __future__ import annotations

from typing import Any

import msgspec

from fanfold.base.exact_floats import ExactFloat
from fanfold.formats.json import plain_value
from fanfold.formats.library_values import from_builtin


def convert(value: Any, annotation: Any, *, strict: bool) -> Any:
    """As `msgspec.convert`, which by itself refuses an ExactFloat where a number is wanted."""
    try:
        return msgspec.convert(value, annotation, strict=strict, dec_hook=from_builtin)
    except msgspec.ValidationError:
        rounded = msgspec.to_builtins(value, builtin_types=(bytes,), enc_hook=plain_value)
        return _with_digits(msgspec.convert(rounded, annotation, strict=strict, dec_hook=from_builtin), value)


def _with_digits(converted: Any, original: Any) -> Any:
    """Puts the original's exact numbers in the places of those that were converted from their nearest floats."""
    if type(original) is ExactFloat:
        return _as_type_of(converted, original)
    if type(original) is list and isinstance(converted, list | tuple):
        elements = map(_with_digits, converted, original)
        return getattr(type(converted), "_make", type(converted))(elements)
    if type(original) is dict and isinstance(converted, dict):
        return {key: _with_digits(entry, original.get(key)) for key, entry in converted.items()}
    if type(original) is dict and isinstance(converted, msgspec.Struct):
        for name, key in zip(converted.__struct_fields__, converted.__struct_encode_fields__, strict=True):
            msgspec.structs.force_setattr(converted, name, _with_digits(getattr(converted, name), original.get(key)))
    elif type(original) is dict:
        for name in original.keys() & getattr(converted, "__dataclass_fields__", ()):
            object.__setattr__(converted, name, _with_digits(getattr(converted, name), original[name]))
    return converted


def _as_type_of(converted: Any, number: ExactFloat) -> Any:
    from decimal import Decimal

    if type(converted) is int and int(number) != number:
        raise msgspec.ValidationError("Expected `int`, got `float`")
    if type(converted) is float:
        return number if converted == number else converted  # A `__post_init__` may have changed it.
    if type(converted) is Decimal:
        return number.decimal() if float(converted) == number else converted
    return int(number) if type(converted) is int and converted == float(number) else converted

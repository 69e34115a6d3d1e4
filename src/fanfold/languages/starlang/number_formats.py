"""`value as String {format: "#,##0.00"}`."""

from __future__ import annotations

import re
from functools import lru_cache
from typing import Any

from msgspec import Struct

from fanfold.base.traits import pure, returns
from fanfold.languages.starlang import decimals
from fanfold.languages.starlang.decimals import NUMBER_TYPES
from fanfold.languages.starlang.values import SCALAR_TYPES, Defaultable, mismatch, text_of


class _Format(Struct, frozen=True):
    prefix: str
    fewest_digits: int
    """Before the point. Only a pattern such as #.00 leaves out the zero before a fraction."""
    group_size: int
    fewest_places: int
    most_places: int
    suffix: str
    is_percent: bool


@pure
@returns(str)
def formatted(value: Any, pattern: Any) -> str:
    """The pattern applies only to a number."""
    if type(value) not in NUMBER_TYPES:
        if type(value) not in SCALAR_TYPES:
            raise mismatch("a value that converts to String", value, Defaultable)
        return text_of(value)
    form = _format_of(pattern if type(pattern) is str else text_of(pattern))
    size = decimals.negate(value) if value < 0 else value
    text = decimals.fixed_text(decimals.multiply(size, 100) if form.is_percent else size, form.most_places)
    whole, _, fraction = text.lstrip("-0").partition(".")
    sign = "-" if value < 0 and (whole or fraction.strip("0")) else ""
    whole, fraction = whole.zfill(form.fewest_digits), fraction.rstrip("0").ljust(form.fewest_places, "0")
    if 0 < (step := form.group_size) < len(whole):
        whole = ",".join([whole[max(0, end - step) : end] for end in range(len(whole), 0, -step)][::-1])
    return f"{sign}{form.prefix}{whole}{'.' if fraction else ''}{fraction}{form.suffix}"


@lru_cache(256)
def _format_of(pattern: str) -> _Format:
    found = re.fullmatch(r"([^#0,.]*+)([#,]*+[0,]*+)(?:\.(0*)(#*))?([^#0,.]*)", pattern)
    if not found or not any(found.group(2, 3, 4)):
        raise mismatch("a number format such as #,##0.00", pattern)
    prefix, digits, required, optional, suffix = found.groups("")
    fewest, group = digits.count("0") or int(not required), len(digits.rpartition(",")[2]) * ("," in digits)
    return _Format(prefix, fewest, group, len(required), len(required + optional), suffix, "%" in prefix + suffix)

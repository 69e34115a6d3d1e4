"""The `format` method, with Go's verbs. A value that does not suit its verb is described in the text."""

from __future__ import annotations

import re
from functools import lru_cache
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from fanfold.base.declarations import Example
from fanfold.base.traits import inline, pure, returns
from fanfold.functions.time_layouts import go_layout
from fanfold.functions.timestamps import Timestamp
from fanfold.languages.bloblang.parameters import CallSite, as_string, method
from fanfold.languages.bloblang.quoting import quote
from fanfold.languages.bloblang.terms import Term
from fanfold.languages.bloblang.values import NUMBERS, float_text, or_null, to_bytes, to_text
from fanfold.plan.build import call, joined
from fanfold.plan.nodes import Const, Expr

_DIRECTIVE = r"(?s)([^%]+)|%([-+# 0]*)(?:\[(\d{1,6})\])?(\d{0,6})(?:\.(\d{0,6}))?(?:\[(\d{1,6})\])?(.?)"
_GO_TYPES: dict[type, str] = {
    str: "string",
    int: "int64",
    bool: "bool",
    bytes: "[]uint8",
    list: "[]interface {}",
    dict: "map[string]interface {}",
    Timestamp: "time.Time",
}


class _Verb(Struct, frozen=True):
    letter: str
    flags: str
    width: int
    precision: int | None
    position: int | None
    written: str = ""

    def is_pythons(self, letter: str) -> bool:
        """Whether it has that letter, and Python's `%` reads it as Go does."""
        has_places = self.precision is not None and letter != "f"
        return self.letter == letter and self.flags in ("", "-", "0") and not has_places


@lru_cache(256)
def _parse(template: str) -> list[str | _Verb]:
    pieces: list[str | _Verb] = []
    for found in re.finditer(_DIRECTIVE, template, re.ASCII):
        text, flags, early, width, precision, late, letter = found.groups()
        if text or letter in ("%", ""):
            pieces.append(text or letter or "%!(NOVERB)")
        else:
            places = None if precision is None else int(precision or 0)
            position = int(late or early) - 1 if late or early else None
            pieces.append(_Verb(letter, flags, int(width or 0), places, position, found[0]))
    return pieces


@method("format", Example('"%s: %05.1f".format("a", 2.25)', "a: 002.2"))
def format_(site: CallSite, subject: Term, *values: Expr) -> Term:
    """Fills in `%s`, `%v`, `%d`, `%f` and Go's other verbs."""
    template = subject.expr.value if isinstance(subject.expr, Const) else None
    pieces = _parse(template) if isinstance(template, str) else []
    verbs = [piece for piece in pieces if isinstance(piece, _Verb)]
    if not verbs or len(verbs) != len(values) or any(verb.position is not None for verb in verbs):
        checked = call(as_string, subject.expr, Const("`format`"), span=site.span)
        return Term(call(_formatted, checked, *values, span=site.span), str)
    written = (call(_filled, Const(verb), value, span=site.span) for verb, value in zip(verbs, values, strict=True))
    return Term(joined([Const(piece) if isinstance(piece, str) else next(written) for piece in pieces]), str)


@pure
@returns(str)
@inline("{1}", None, str, when="{0}.written in ('%s', '%v')")
@inline("{0}.written % {1}", None, int, when="{0}.is_pythons('d')")
@inline("{0}.written % {1}", None, float, when=("{0}.is_pythons('f')", "{1}"))
@inline("str({1})", None, int, when="{0}.written == '%v'")
def _filled(verb: _Verb, value: object) -> str:
    return _written(verb, or_null(value))


@pure
@returns(str)
def _formatted(subject: str, *values: object) -> str:
    pieces, position, indexed = [], 0, False
    for verb in _parse(subject):
        if isinstance(verb, str):
            pieces.append(verb)
            continue
        if verb.position is not None:
            position, indexed = verb.position, True
        absent = f"%!{verb.letter}({'MISSING' if verb.position is None else 'BADINDEX'})"
        pieces.append(_written(verb, or_null(values[position])) if 0 <= position < len(values) else absent)
        position += 1
    if position < len(values) and not indexed:
        pieces.append(f"%!(EXTRA {', '.join(map(_described, values[position:]))})")
    return "".join(pieces)


def _described(value: Any) -> str:
    if or_null(value) is None:
        return "<nil>"
    return f"{_GO_TYPES.get(type(value), 'float64')}={_written(_Verb('v', '', 0, None, None), value)}"


def _written(verb: _Verb, value: Any) -> str:
    if type(value) is list or (isinstance(value, bytes) and verb.letter in "vd"):
        return f"[{' '.join(_written(verb, element) for element in value)}]"
    if type(value) is dict:
        return f"map[{' '.join(f'{_written(verb, key)}:{_written(verb, value[key])}' for key in sorted(value))}]"
    text = _number(verb, value) if type(value) in NUMBERS and verb.letter not in "sq" else _other(verb, value)
    if text is None:
        return f"%!{verb.letter}({_described(value)})"
    if "-" in verb.flags:
        return text.ljust(verb.width)
    return text.zfill(verb.width) if "0" in verb.flags else text.rjust(verb.width)


def _other(verb: _Verb, value: Any) -> str | None:
    if value is None:
        return "<nil>" if verb.letter == "v" else None
    if type(value) is bool:
        return to_text(value) if verb.letter in "vt" else None
    if type(value) is Timestamp:
        value = go_layout("2006-01-02 15:04:05.999999999 -0700 MST").write(value)
    if verb.letter in "xX":
        digits = to_bytes(value)[: verb.precision].hex()
        return digits if verb.letter == "x" else digits.upper()
    text = to_text(value)[: verb.precision]
    return quote(text) if verb.letter == "q" else text if verb.letter in "sv" else None


def _number(verb: _Verb, number: Any) -> str | None:
    letter = verb.letter
    if letter == "v":
        return _number(
            replace(verb, letter="d" if type(number) is int else "g", flags=verb.flags.replace("+", "")), number
        )
    if letter in "cU" and type(number) is int:
        valid = 0 <= number < 0xD800 or 0xE000 <= number < 0x110000
        return f"U+{number:04X}" if letter == "U" else chr(number if valid else 0xFFFD)
    if letter in "dxXob" and number % 1 == 0:
        prefix = {"x": "0x", "X": "0X", "o": "0", "b": "0b"}.get(letter, "") if "#" in verb.flags else ""
        digits = prefix + format(abs(int(number)), letter).zfill(verb.precision or 0)
    elif letter in "gG" and verb.precision is None:
        digits = float_text(abs(float(number) if type(number) is int else number)).replace("e", "eE"[letter == "G"])
    elif letter in "eEfFgG":
        digits = format(abs(number), f".{6 if verb.precision is None else verb.precision}{letter}")
    else:
        return None
    return ("-" if number < 0 else "+" if "+" in verb.flags else " " * (" " in verb.flags)) + digits

"""Functions on strings. A number or a boolean is taken as its text."""

from __future__ import annotations

import re
from typing import Any

from fanfold.base.traits import inline, pure, returns
from fanfold.functions.arrays import checked_size
from fanfold.functions.python_regexes import PythonRegex
from fanfold.languages.starlang.library.arrays import clamped
from fanfold.languages.starlang.library.catalog import Callback, builtin
from fanfold.languages.starlang.values import integer_of, regex_of, text_of


@builtin("split", 'split("a,,b,", ",")', ["a", "", "b", ""])
@returns(list)
@inline("{0}.split({1})", str, str, when="{1}")
def split(text: Any, separator: Any) -> list[str]:
    """The pieces between a literal separator, empty ones included. An empty separator gives the characters."""
    whole, mark = text_of(text), text_of(separator)
    return whole.split(mark) if mark else list(whole) or [""]


@builtin("splitBy", r'"a1b22" splitBy /\d+/', ["a", "b"], keeps_null=True)
def split_by(text: Any, separator: Any) -> list[str]:
    """As `split`, at a text or a regex, but without empty pieces at the end."""
    whole = text_of(text)
    pieces = _split_at(whole, separator) if isinstance(separator, PythonRegex) else split(whole, separator)
    while whole and pieces and not pieces[-1]:
        pieces.pop()
    return pieces


def _split_at(text: str, pattern: PythonRegex) -> list[str]:
    """Unlike `re.split`, gives no groups, and no empty piece for an empty match at the start."""
    pieces, start = [], 0
    for found in pattern.engine(text).finditer(text):
        if found.end():
            pieces.append(text[start : found.start()])
            start = found.end()
    return [*pieces, text[start:]]


@builtin("lines", r'lines("a\r\nb\n")', ["a", "b"], keeps_null=True)
def lines(text: Any) -> list[str]:
    """The lines, without their ends."""
    pieces = text_of(text).replace("\r\n", "\n").split("\n")
    return pieces if pieces[-1] else pieces[:-1]


@builtin("upper", 'upper("a")', "A", keeps_null=True)
@inline("{0}.upper()", str)
def upper(text: Any) -> str:
    """In upper case."""
    return text_of(text).upper()


@builtin("lower", 'lower("A")', "a", keeps_null=True)
@inline("{0}.lower()", str)
def lower(text: Any) -> str:
    """In lower case."""
    return text_of(text).lower()


@builtin("trim", 'trim(" a ")', "a", keeps_null=True)
@inline("{0}.strip()", str)
def trim(text: Any) -> str:
    """Without white space at either end."""
    return text_of(text).strip()


@builtin("startsWith", '"abc" startsWith "ab"', True)
@returns(bool)
@inline("{0}.startswith({1})", str, str)
def starts_with(text: Any, prefix: Any) -> bool:
    """Whether it starts so. False on null."""
    return text is not None and text_of(text).startswith(text_of(prefix))


@builtin("endsWith", '"abc" endsWith "ab"', False)
@returns(bool)
@inline("{0}.endswith({1})", str, str)
def ends_with(text: Any, suffix: Any) -> bool:
    """Whether it ends so. False on null."""
    return text is not None and text_of(text).endswith(text_of(suffix))


@builtin("isBlank", 'isBlank(" ")', True)
@returns(bool)
def is_blank(text: Any) -> bool:
    """Whether it is null, empty or only white space."""
    return text is None or not trim(text)


@builtin("substring", 'substring("hello", 1, 3)', "el", keeps_null=True)
@inline("{0}[{1}:{2}]", str, int, int, when="{1} >= 0 <= {2}")
def substring(text: Any, start: Any, until: Any) -> str:
    """The characters from one index up to, but not including, another."""
    return text_of(text)[clamped(start, until)]


def _around(text: Any, separator: Any, *, last: bool = False) -> tuple[str, str]:
    whole, mark = text_of(text), text_of(separator)
    if not mark:  # As in DataWeave, it stands for one character.
        return (whole[:-1], "") if last else ("", whole[1:])
    at = whole.rfind(mark) if last else whole.find(mark)
    return (whole[:at], whole[at + len(mark) :]) if at >= 0 else ("", "")


@builtin("substringBefore", '"a.b.c" substringBefore "."', "a", keeps_null=True)
@inline("{0}.partition({1})[0]", str, str, when="{1} and {1} in {0}")
def substring_before(text: Any, separator: Any) -> str:
    """What comes before the first separator; empty if there is none."""
    return _around(text, separator)[0]


@builtin("substringAfter", '"a.b.c" substringAfter "."', "b.c", keeps_null=True)
@inline("{0}.partition({1})[2]", str, str, when="{1}")
def substring_after(text: Any, separator: Any) -> str:
    """What comes after the first separator; empty if there is none."""
    return _around(text, separator)[1]


@builtin("substringBeforeLast", '"a.b.c" substringBeforeLast "."', "a.b", keeps_null=True)
def substring_before_last(text: Any, separator: Any) -> str:
    """What comes before the last separator; empty if there is none."""
    return _around(text, separator, last=True)[0]


@builtin("substringAfterLast", '"a.b.c" substringAfterLast "."', "c", keeps_null=True)
def substring_after_last(text: Any, separator: Any) -> str | None:
    """What comes after the last separator; empty if there is none."""
    return None if separator == "" else _around(text, separator, last=True)[1]


@builtin("repeat", 'repeat("ab", 2)', "abab", keeps_null=True)
def repeat(text: Any, times: Any) -> str:
    """The text that many times over."""
    piece, count = text_of(text), max(0, checked_size(integer_of(times)))
    checked_size(len(piece) * count)
    return piece * count


def _padding(text: Any, size: Any, pad: Any) -> str:
    return repeat(pad, integer_of(size) - len(text_of(text)))


@builtin("leftPad", 'leftPad(7, 3, "0")', "007", keeps_null=True)
def left_pad(text: Any, size: Any, pad: Any = " ") -> str:
    """The text, with the pad before it once for each character that it lacks to reach the size."""
    return _padding(text, size, pad) + text_of(text)


@builtin("rightPad", 'rightPad("a", 3)', "a  ", keeps_null=True)
def right_pad(text: Any, size: Any, pad: Any = " ") -> str:
    """The text, with the pad after it once for each character that it lacks to reach the size."""
    return text_of(text) + _padding(text, size, pad)


@builtin("capitalize", 'capitalize("orderLine_id")', "Order Line Id", keeps_null=True)
def capitalize(text: Any) -> str:
    """Words with capitals. An underscore, or a capital after a small letter, starts a new word."""
    words = re.sub(r"_|(?<=[a-z0-9])(?=[A-Z])", " ", text_of(text))
    return re.sub(r"\w+", lambda word: word[0].capitalize(), words)


@builtin("camelize", 'camelize("order_line")', "orderLine", keeps_null=True)
def camelize(text: Any) -> str:
    """Without underscores, and with a capital where each was."""
    first, *rest = text_of(text).lstrip("_").split("_")
    return first + "".join([word[:1].upper() + word[1:] for word in rest])


def _groups(found: re.Match[str]) -> list[str | None]:
    return [found[0], *found.groups()]


@builtin("matches", '"abc" matches /a.c/', True)
@returns(bool)
@inline("{1}.engine({0}).fullmatch({0}) is not None", str, PythonRegex)
def matches(text: Any, pattern: Any) -> bool:
    """Whether the regex matches the whole text. False on null."""
    return text is not None and bool(match(text, pattern))


@builtin("match", r'"a-1" match /(\w)-(\d)/', ["a-1", "a", "1"], keeps_null=True)
def match(text: Any, pattern: Any) -> list[str | None]:
    """The whole text and then the groups, if the regex matches all of it; otherwise an empty array."""
    whole = text_of(text)
    found = regex_of(pattern).engine(whole).fullmatch(whole)
    return [whole, *found.groups()] if found else []


@builtin("scan", r'"a1 b2" scan /\w(\d)/', [["a1", "1"], ["b2", "2"]], keeps_null=True)
def scan(text: Any, pattern: Any) -> list[list[str | None]]:
    """For each occurrence, an array of the match and its groups."""
    whole = text_of(text)
    return list(map(_groups, regex_of(pattern).engine(whole).finditer(whole)))


@builtin("replace", r'"a1" replace /\d/ with "<$($[0])>"', "a<1>", keeps_null=True, callback=1)
def replace(text: Any, pattern: Any, replacement: Callback) -> str:
    """Written `s replace p with f`: replaces each occurrence of a text or regex. `$` is the match and its groups."""
    whole, pieces, start = text_of(text), list[str](), 0
    regex = regex_of(pattern if isinstance(pattern, PythonRegex) else re.escape(text_of(pattern)))
    for found in regex.engine(whole).finditer(whole):
        pieces += whole[start : found.start()], text_of(replacement(_groups(found)))
        start = found.end()
    return "".join(pieces) + whole[start:]


@pure
@returns(str)
@inline("{0}.replace({1}, {2})", str, str, str)
@inline("{1}.engine({0}).sub({2}, {0})", str, PythonRegex, str)
def replace_with_text(text: Any, pattern: Any, replacement: str) -> str:
    """For a replacement that is written out, and has no backslash for `sub` to read."""
    return replace(text, pattern, lambda _: replacement)

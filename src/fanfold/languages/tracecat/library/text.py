"""Strings and regular expressions."""

from __future__ import annotations

import re
from typing import Any

from fanfold.base.declarations import Example
from fanfold.base.errors import ItemError
from fanfold.base.traits import inline
from fanfold.functions.python_regexes import python_regex
from fanfold.languages.tracecat.format_strings import check_literal_format, checked_format
from fanfold.languages.tracecat.library.calling import function
from fanfold.languages.tracecat.values import all_of

_ESCAPES = {"\\n": "\n", "\\t": "\t", "\\r": "\r", "\\\\": "\\"}


@function("capitalize", Example("FN.capitalize('pallet JACK')", "Pallet jack"))
@inline("{0}.capitalize()", str)
def capitalize(text: str) -> str:
    """The first character in upper case and the rest in lower case."""
    return text.capitalize()


@function("titleize", Example("FN.titleize('pallet jack')", "Pallet Jack"))
@inline("{0}.title()", str)
def titleize(text: str) -> str:
    """Each word capitalized."""
    return text.title()


@function("uppercase", Example("FN.uppercase('oak')", "OAK"))
@inline("{0}.upper()", str)
def uppercase(text: str) -> str:
    """The text in upper case."""
    return text.upper()


@function("lowercase", Example("FN.lowercase('OAK')", "oak"))
@inline("{0}.lower()", str)
def lowercase(text: str) -> str:
    """The text in lower case."""
    return text.lower()


@function("startswith", Example("FN.startswith('pallet', 'pal')", True))
@inline("{0}.startswith({1})", str, str)
def startswith(text: str, prefix: str) -> bool:
    """Whether the text starts with the prefix."""
    return text.startswith(prefix)


@function("endswith", Example("FN.endswith('orders.csv', '.csv')", True))
@inline("{0}.endswith({1})", str, str)
def endswith(text: str, suffix: str) -> bool:
    """Whether the text ends with the suffix."""
    return text.endswith(suffix)


@function("replace", Example("FN.replace('a.b.c', '.', '/')", "a/b/c"))
@inline("{0}.replace({1}, {2})", str, str, str)
def replace(text: str, old: str, new: str) -> str:
    """The text with every `old` replaced."""
    return text.replace(old, new)


@function("split", Example("FN.split('a,,b', ',')", ["a", "", "b"]))
@inline("{0}.split({1})", str, str, when="{1}")
def split(text: str, separator: str) -> list[str]:
    """The parts between the separators."""
    return text.split(separator)


@function("strip", Example("FN.strip('--x-y=', '-=')", "x-y"))
@inline("{0}.strip({1})", str, str)
def strip(text: str, characters: str) -> str:
    """The text without any of these characters at its ends."""
    return text.strip(characters)


@function("concat", Example("FN.concat('A', '-', '17')", "A-17"))
@inline("{0} + {1}", str, str)
@inline("{0} + {1} + {2}", str, str, str)
def concat(*texts: str) -> str:
    """The strings, one after another."""
    return "".join(texts)


@function("join", Example(r"FN.join(['oak', 'elm'], '\n')", "oak\nelm"))
def join(texts: list[str], separator: str) -> str:
    r"""The strings with a separator between them, in which `\n`, `\t`, `\r` and `\\` stand for those characters."""
    if "\\" in separator:
        separator = re.sub(r"\\[ntr\\]", lambda escape: _ESCAPES[escape[0]], separator)
    try:
        return separator.join(texts)
    except TypeError:
        return separator.join(all_of(str, texts))


@function("format", Example("FN.format('{} x {:.2f}', 7, 2.5)", "7 x 2.50"), check_first=check_literal_format)
def format_text(text: str, *values: Any) -> str:
    """Python's `str.format`. A field cannot have an attribute or an index."""
    try:
        return checked_format(text).format(*values)
    except LookupError:
        raise ItemError("the text has a field for which no value is given") from None


@function("prefix", Example("FN.prefix([1, 2], '#')", ["#1", "#2"]))
@inline("{1} + {0}", str, str)
def add_prefix(value: Any, prefix: str) -> Any:
    """The value as text with the prefix before it. For a list, each element."""
    return [prefix + str(item) for item in value] if isinstance(value, list | tuple) else prefix + str(value)


@function("suffix", Example("FN.suffix(7, 'kg')", "7kg"))
@inline("{0} + {1}", str, str)
def add_suffix(value: Any, suffix: str) -> Any:
    """The value as text with the suffix after it. For a list, each element."""
    return [str(item) + suffix for item in value] if isinstance(value, list | tuple) else str(value) + suffix


@function("slugify", Example("FN.slugify('Crème Brûlée: 1,000!')", "creme-brulee-1000"))
def slugify(text: str) -> str:
    """The letters and digits in lower case and without accents, with a hyphen for whatever is between them."""
    from unicodedata import combining, normalize

    letters = "".join(character for character in normalize("NFKD", text).casefold() if not combining(character))
    return re.sub(r"[\W_]+", "-", re.sub(r"(?<=\d),(?=\d)", "", letters)).strip("-")


@function("regex_match", Example(r"FN.regex_match('\d+', '17 crates')", True))
def regex_match(pattern: str, text: str) -> bool:
    """Whether a Python regular expression matches at the start of the text."""
    return python_regex(pattern).engine(text).match(text) is not None


@function("regex_not_match", Example("FN.regex_not_match('crates', '17 crates')", True))
def regex_not_match(pattern: str, text: str) -> bool:
    """Whether a Python regular expression does not match at the start of the text."""
    return not regex_match(pattern, text)


@function("regex_extract", Example(r"FN.regex_extract('bay (\d+)', 'to bay 17')", "17"))
def regex_extract(pattern: str, text: str) -> str | None:
    """Of the first match anywhere: the first group that took part, else the whole. Null if there is no match."""
    found = python_regex(pattern).engine(text).search(text)
    for group in found.groups() if found else ():
        if group is not None:
            return str(group)
    return found[0] if found else None

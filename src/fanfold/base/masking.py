"""Finds secrets in a text and masks them: those that are known, and whatever stands where a credential does."""

from __future__ import annotations

import re
from collections.abc import Iterable
from functools import lru_cache
from itertools import takewhile

from fanfold.base.secret_patterns import is_credential_name, is_opaque, is_secret_field

MASK = "***"
LONG = 12
"""A secret of this length does not occur by chance."""
SHORTEST_WITHIN_WORDS = 8

# These patterns are compiled on first use, since most runs show nothing.
URL_PASSWORD = r"(://[^/\s:@]*:)([^/\s]+)(?=@)"
_PARAMETER = r"([?&]([\w.-]+)=)((?:\$\{.*?\}+|[^\s&#\"'`,)])*(?:\$\{.*?\}+|[^\s&#\"'`,):]))"
_FIELD = r"""(["']([\w-]+)\\?["']: ?\\?["'])([^"'\\]+)"""
_HEADER = r"""((?<![\w-])([\w-]{6,40}): ["']?)([^\s"',}]{12,})"""
_SCHEME = r"((?i:authorization)[:=] ?(?:Bearer|Basic|Token) )([^\s\"',}]+)"


def replaced(text: str, shown: dict[str, str]) -> str:
    """Gives the text with each key of `shown` replaced by its value."""
    return _pattern(frozenset(shown)).sub(lambda found: shown.get(found[0], found[0]), text) if shown else text


def pieces_in(text: str, secret: str) -> Iterable[str]:
    """Gives what is left of a secret that a library has cut short, as jq does with the values that it quotes."""
    if "://" in secret:
        return
    for found in re.finditer(re.escape(secret[:6]), text):
        pairs = zip(text[found.start() : found.start() + len(secret)], secret, strict=False)
        head = secret[: len(list(takewhile(lambda pair: pair[0] == pair[1], pairs)))]
        after = text[found.start() + len(head) :][:3]
        if after.startswith(("...", "…")) or ((len(head) >= LONG or after[:1] in "`'\"") and is_opaque(secret)):
            yield head
    for found in re.finditer(r"(?:\.\.\.|…)([^\s\"']{6,})", text):
        if secret.endswith(found[1]):
            yield found[1]


@lru_cache(64)
def _pattern(spellings: frozenset[str]) -> re.Pattern[str]:
    """A short secret is masked only as a whole word, and one that contains another is masked whole."""
    word = r"(?:(?<![^\W_])|(?<=\\[nrt])|(?<=%..)){}(?![^\W_])"
    longest_first = sorted(spellings, key=len, reverse=True)
    each = [re.escape(it) if len(it) >= SHORTEST_WITHIN_WORDS else word.format(re.escape(it)) for it in longest_first]
    return re.compile("|".join([*each, r"\$\{\w+\}"]))


def masked_by_place(text: str) -> str:
    """Masks what stands where a credential does, whether or not it is known."""
    if "@" in text:
        text = re.sub(URL_PASSWORD, _masked_ending, text)
    if "uthorization" in text:
        text = re.sub(_SCHEME, _masked_ending, text)
    if ": " in text:
        text = re.sub(_HEADER, lambda found: _masked_ending(found, _is_written_header(found[2], found[3])), text)
    if "=" in text and ("?" in text or "&" in text):
        text = re.sub(_PARAMETER, lambda found: _masked_ending(found, is_credential_name(found[2])), text)
    if '":' in text or "':" in text:
        text = re.sub(_FIELD, lambda found: _masked_ending(found, is_secret_field(found[2])), text)
    return text


def _is_written_header(name: str, value: str) -> bool:
    return (is_secret_field(name) or name.lower() == "password") and is_opaque(value)


def _masked_ending(found: re.Match[str], is_secret: bool = True) -> str:
    is_masked = re.fullmatch(r"(?:\w+ )?\$\{.*", found.groups()[-1])
    return found[1] + MASK if is_secret and not is_masked else found[0]

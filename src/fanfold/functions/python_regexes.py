"""Regular expressions with Python's syntax and meaning, which no text can make run away.

`re` cannot be stopped, so it gets only a text over which its worst case is short. Any other goes to the `regex`
package, which is slower but takes a time limit.
"""

from __future__ import annotations

import re
import warnings
from collections.abc import Callable
from functools import cached_property, lru_cache, partial
from typing import Any

from fanfold.base.errors import ItemError
from fanfold.functions.backtracking import IGNORE_CASE, bound_of, tokens_of

_STEP_BUDGET = 20_000_000
_SECONDS = 1
"""The time limit, which is as much again for each million characters."""

_WORD = r"\p{L}\p{N}_"
_MEMBERS = {r"\w": _WORD, r"\s": r"\s\x1c-\x1f", "[": r"\["}
_SPELLINGS = {
    r"\w": f"[{_WORD}]",
    r"\W": f"[^{_WORD}]",
    r"\s": r"[\s\x1c-\x1f]",
    r"\S": r"[^\s\x1c-\x1f]",
    r"\b": f"(?(?<=[{_WORD}])(?![{_WORD}])|(?=[{_WORD}]))",
    r"\B": f"(?(?<=[{_WORD}])(?=[{_WORD}])|(?![{_WORD}]))",
    "{": r"\{",
}
_PART = r"\\N\{.*?\}|\\.|\{(?![0-9,]+\})|\(\?#[^)]*|\[(\^?+)(.(?<!\\)(?:\\.|[^\]])*+|(?:\\.|[^\]])++)\]"


class PythonRegex:
    def __init__(self, pattern: str) -> None:
        try:
            with warnings.catch_warnings(action="ignore"):  # Python warns of sets that it may read otherwise one day.
                self.quick = re.compile(pattern)
                tokens = [*tokens_of(pattern.removeprefix(IGNORE_CASE)), ("anchor", r"\Z")]  # As `fullmatch` asks.
                self.longest_quick = bound_of(tokens, self.quick.flags, _STEP_BUDGET).longest
        except (re.error, OverflowError, RecursionError) as error:
            raise ItemError(f"not a valid regular expression: {error}") from None

    def engine(self, text: str) -> re.Pattern[str]:
        """What has `search`, `match`, `fullmatch`, `finditer` and `sub` for that text."""
        return self.quick if len(text) <= self.longest_quick else self._timed

    @cached_property
    def _timed(self) -> Any:
        return _Timed(self.quick)


python_regex = lru_cache(512)(PythonRegex)


class _Timed:
    def __init__(self, quick: re.Pattern[str]) -> None:
        import regex

        parts = re.compile(_PART + (r"|#[^\n]*" if quick.flags & re.VERBOSE else ""), re.S)
        same = quick.pattern if quick.flags & re.ASCII else parts.sub(_respelled, quick.pattern)
        self._written, self._pattern = quick.pattern, regex.compile(same, regex.VERSION0)

    def search(self, text: str) -> Any:
        return self._run(self._pattern.search, text)

    def match(self, text: str) -> Any:
        return self._run(self._pattern.match, text)

    def fullmatch(self, text: str) -> Any:
        return self._run(self._pattern.fullmatch, text)

    def finditer(self, text: str) -> Any:
        return self._run(lambda text, timeout: list(self._pattern.finditer(text, timeout=timeout)), text)

    def sub(self, template: str, text: str) -> Any:
        return self._run(partial(self._pattern.sub, template), text)

    def _run(self, method: Callable[..., Any], text: str) -> Any:
        seconds = _SECONDS * (1 + len(text) / 1e6)
        try:
            return method(text, timeout=seconds)
        except TimeoutError:
            cause = f"the regular expression `{self._written[:80]}` took over {seconds:.2g} s"
            raise ItemError(f"{cause} on {len(text):,} characters; anchor it, and avoid repeats that overlap") from None


def _respelled(part: re.Match[str]) -> str:
    """The package has its own idea of words and spaces, and gives `[[:` and `{` meanings that `re` does not."""
    if part[2] is None:
        return _SPELLINGS.get(part[0], part[0])
    members = re.findall(r"\\.|.", part[2], re.S)
    plain = "".join([_MEMBERS.get(member, member) for member in members if member not in (r"\W", r"\S")])
    others = [_SPELLINGS[member] for member in members if member in (r"\W", r"\S")]
    if not others:
        return f"[{part[1]}{plain}]"
    either = "|".join([*others, "[" + re.sub(r"^\^", r"\\^", plain) + "]"] if plain else others)
    return f"(?:(?!{either})(?s:.))" if part[1] else f"(?>{either})"

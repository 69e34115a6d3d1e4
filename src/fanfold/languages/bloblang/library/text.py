"""Methods on strings. Lengths and positions count UTF-8 bytes."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Callable
from typing import Any

from fanfold.base.declarations import Example
from fanfold.base.errors import ItemError
from fanfold.base.traits import inline
from fanfold.languages.bloblang import quoting
from fanfold.languages.bloblang.library.arrays import split_by
from fanfold.languages.bloblang.operators import equal
from fanfold.languages.bloblang.parameters import TextOrBytes, as_string, as_text, method
from fanfold.languages.bloblang.values import NO_BYTES, check_size, to_bytes, to_text

_SIGMA = "\u03a3"  # Python lowers it to another letter at the end of a word.
_DOTTED_I = "\u0130"  # And this to two characters.
_HTML_ESCAPES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;", '"': "&#34;", "'": "&#39;"})


def _like(model: TextOrBytes, text: TextOrBytes) -> Any:
    return to_bytes(text) if isinstance(model, bytes) else to_text(text)


def _edited(subject: TextOrBytes, edit: Callable[[str], str]) -> TextOrBytes:
    """Bytes stay bytes, and those that are not UTF-8 survive."""
    if isinstance(subject, str):
        return edit(subject)
    return edit(subject.decode(errors="surrogateescape")).encode(errors="surrogateescape")


def _or_no_bytes(text: TextOrBytes) -> TextOrBytes:
    return NO_BYTES if isinstance(text, bytes) and not text else text


def _recased(subject: TextOrBytes, change: Callable[[str], str]) -> TextOrBytes:
    """Letter for letter: `ß` does not become `SS`."""

    def edit(text: str) -> str:
        if len(whole := change(text)) == len(text) and _SIGMA not in text:
            return whole
        return "".join([new if len(new := change(old)) == 1 else old for old in text])

    return _edited(subject, edit)


@method("uppercase", Example('"é1".uppercase()', "É1"))
@inline("{0}.upper()", None, when="{0}.isascii()")
def uppercase(subject: TextOrBytes) -> TextOrBytes:
    """The text in capitals."""
    return _recased(subject, str.upper)


@method("lowercase", Example('"AB".lowercase()', "ab"))
@inline("{0}.lower()", None, when="{0}.isascii()")
def lowercase(subject: TextOrBytes) -> TextOrBytes:
    """The text in small letters."""
    return _recased(subject, lambda text: text.replace(_DOTTED_I, "i").lower())


@method("capitalize", Example('"hELLO wORLD".capitalize()', "Hello World"))
def capitalize(subject: TextOrBytes) -> TextOrBytes:
    """Each word with a capital first and small letters after."""
    word = r"[^\W\d_]\w*(?:['\u2019.:][^\W\d_]\w*)*"
    return _edited(subject, lambda text: re.sub(word, lambda found: found[0].capitalize(), text))


@method("trim", Example('[" a ".trim(), "xyax".trim("xy")]', ["a", "a"]))
@inline("{0}.strip({1})", str, None)
def trim(subject: TextOrBytes, cutset: str | None = None) -> TextOrBytes:
    """The text without white space, or without any of the given characters, at either end."""
    return _or_no_bytes(_edited(subject, lambda text: text.strip(cutset)))


@method("trim_prefix", Example('"aab".trim_prefix("a")', "ab"))
@inline("{0}.removeprefix({1})", str, str)
def trim_prefix(subject: TextOrBytes, prefix: str) -> TextOrBytes:
    """The text without that beginning, if it has it."""
    return subject and subject.removeprefix(_like(subject, prefix))


@method("trim_suffix", Example('"abb".trim_suffix("b")', "ab"))
@inline("{0}.removesuffix({1})", str, str)
def trim_suffix(subject: TextOrBytes, suffix: str) -> TextOrBytes:
    """The text without that ending, if it has it."""
    return subject and subject.removesuffix(_like(subject, suffix))


@method("has_prefix", Example('"abc".has_prefix("ab")', True))
@inline("{0}.startswith({1})", str, str)
def has_prefix(subject: TextOrBytes, value: TextOrBytes) -> bool:
    """Whether the text begins so."""
    return to_bytes(subject).startswith(to_bytes(value))


@method("has_suffix", Example('"abc".has_suffix("ab")', False))
@inline("{0}.endswith({1})", str, str)
def has_suffix(subject: TextOrBytes, value: TextOrBytes) -> bool:
    """Whether the text ends so."""
    return to_bytes(subject).endswith(to_bytes(value))


@method("index_of", Example('"héllo".index_of("l")', 3))
def index_of(subject: bytes, value: bytes) -> int:
    """The position, in bytes, where the value first occurs, or -1."""
    return subject.find(value)


@method("split", Example('"a,,b".split(",")', ["a", "", "b"]))
@inline("{0}.split({1})", str, str, None, when=("{1}", "not {2}"))
def split(subject: object, delimiter: Any, empty_as_null: bool = False) -> list[Any]:
    """The parts of a string or array between delimiters. An empty delimiter gives a string's characters."""
    if type(subject) is list:
        return split_by(subject, lambda element: equal(element, delimiter))
    subject, delimiter = as_text(subject, "`split`"), as_text(delimiter, "`delimiter` of `split`")
    parts = subject.split(_like(subject, delimiter)) if delimiter else [_like(subject, one) for one in to_text(subject)]
    return [part or None for part in parts] if empty_as_null else list(parts) if subject else [subject] * len(parts)


@method("join", Example('["a", "b"].join("-")', "a-b"))
def join(subject: list[Any], delimiter: str = "") -> str:
    """An array of strings as one string."""
    try:
        return delimiter.join(subject)
    except TypeError:
        return delimiter.join([as_string(part, "`join`") for part in subject])


@method("replace_all", Example('"a-b-c".replace_all("-", "+")', "a+b+c"), aliases=("replace",))
@inline("{0}.replace({1}, {2})", str, None, None)
def replace_all(subject: TextOrBytes, old: str, new: str) -> TextOrBytes:
    """The text with every `old` replaced by `new`."""
    replaced = _edited(subject, lambda text: text.replace(old, new))
    return replaced if subject else _or_no_bytes(replaced)


@method("replace_all_many", Example('"ab".replace_all_many(["a", "1", "b", "2"])', "12"), aliases=("replace_many",))
def replace_all_many(subject: TextOrBytes, values: list[Any]) -> TextOrBytes:
    """Makes several replacements in turn. The array holds pairs of old and new text."""
    if len(values) % 2:
        raise ItemError("`replace_all_many` needs pairs of old and new text")
    texts = [as_string(value, "`replace_all_many`") for value in values]
    for old, new in zip(texts[::2], texts[1::2], strict=True):
        subject = replace_all(subject, old, new)
    return subject


@method("repeat", Example('"ab".repeat(2)', "abab"))
def repeat(subject: TextOrBytes, count: int) -> TextOrBytes:
    """The text that many times over."""
    check_size(count * max(len(subject), 1))
    return subject * count


@method("reverse", Example('"añb".reverse()', "bña"))
def reverse(subject: TextOrBytes) -> TextOrBytes:
    """The characters in the opposite order."""
    return subject[::-1]


@method("quote", Example('"a\\nb".quote()', '"a\\nb"'))
def quote(subject: str) -> str:
    """The text in double quotes, with escapes."""
    return quoting.quote(subject)


@method("unquote", Example('"\\"a\\"".unquote()', "a"))
def unquote(subject: str) -> str:
    """The text that a quoted string stands for."""
    if re.fullmatch("`[^`]*`", subject):
        return subject[1:-1]
    if not re.fullmatch(r""""(?:[^"\\\n]|\\.)*+"|'(?:[^'\\\n]|\\[^']+)'""", subject):
        raise ItemError("`unquote` needs text in quotes")
    return quoting.unescape(subject[1:-1])


@method("escape_html", Example('"a & b".escape_html()', "a &amp; b"))
def escape_html(subject: str) -> str:
    """The text with `<`, `>`, `&` and quotes as HTML entities."""
    return subject.translate(_HTML_ESCAPES)


@method("unescape_html", Example('"&lt;b&gt;".unescape_html()', "<b>"))
def unescape_html(subject: str) -> str:
    """The text with HTML entities as characters."""
    from html import unescape

    return unescape(subject)


@method("filepath_join", Example('["/a/", "b.txt"].filepath_join()', "/a/b.txt"))
def filepath_join(subject: list[Any]) -> str:
    """An array of parts as one tidy path."""
    path = join([part for part in subject if part != ""], "/")
    return path and posixpath.normpath(re.sub("^/+", "/", path))


@method("filepath_split", Example('"/a/b.txt".filepath_split()', ["/a/", "b.txt"]))
def filepath_split(subject: str) -> list[Any]:
    """A path's folder and file name."""
    folder, slash, name = subject.rpartition("/")
    return [folder + slash, name]

"""Methods on URLs and their parts."""

from __future__ import annotations

import re
from typing import Any

from fanfold.base.declarations import Example
from fanfold.base.errors import ItemError
from fanfold.languages.bloblang.parameters import method
from fanfold.languages.bloblang.values import to_text

_PATH_CHARACTERS = "$&+=:@"


def _escaped(text: str | bytes, safe: str) -> str:
    from urllib.parse import quote

    return quote(text, safe)


@method("escape_url_query", Example('"a & b".escape_url_query()', "a+%26+b"))
def escape_url_query(subject: bytes) -> str:
    """The text made safe as a value in a URL's query."""
    return _escaped(subject, " ").replace(" ", "+")


@method("escape_url_path", Example('"a/b c".escape_url_path()', "a%2Fb%20c"))
def escape_url_path(subject: bytes) -> str:
    """The text made safe as one segment of a URL's path."""
    return _escaped(subject, _PATH_CHARACTERS)


@method("unescape_url_path", Example('"a%20b+".unescape_url_path()', "a b+"))
def unescape_url_path(subject: str) -> str:
    """The text that a segment of a URL's path stands for."""
    from urllib.parse import unquote

    if re.search("%(?![0-9a-fA-F]{2})", subject):
        raise ItemError("a `%` in a URL needs two hexadecimal digits after it")
    return unquote(subject)


@method("unescape_url_query", Example('"a+%26".unescape_url_query()', "a &"))
def unescape_url_query(subject: str) -> str:
    """The text that a value in a URL's query stands for."""
    return unescape_url_path(subject.replace("+", " "))


@method("raw_url", Example('"a/b".raw_url()', "a/b"))
def raw_url(subject: Any) -> str:
    """The value as text. At the end of a `${! }` in a URL, it stops the value from being percent-encoded."""
    return to_text(subject)


@method("parse_form_url_encoded", Example('"a=1&a=2&b=x+y".parse_form_url_encoded()', {"a": ["1", "2"], "b": "x y"}))
def parse_form_url_encoded(subject: str) -> dict[str, Any]:
    """A form or query as an object. A repeated name gives an array."""
    form: dict[str, list[str]] = {}
    for name, _, value in (pair.partition("=") for pair in subject.split("&") if pair):
        form.setdefault(unescape_url_query(name), []).append(unescape_url_query(value))
    return {name: values if len(values) > 1 else values[0] for name, values in form.items()}


@method(
    "parse_url",
    Example(
        '"https://ada@example.com/a?b=1".parse_url().with("host", "user")',
        {"host": "example.com", "user": {"name": "ada"}},
    ),
)
def parse_url(subject: str) -> dict[str, Any]:
    """A URL's `scheme`, `host`, `path`, `raw_query`, `fragment`, `user`, `opaque`, `raw_path` and `raw_fragment`."""
    from urllib.parse import urlsplit

    url = urlsplit(subject)
    host = url.netloc.rpartition("@")[2]
    garbled = re.search(r"[\x00-\x1f\x7f]", subject) or (not url.scheme and re.match("[^/?#]*:", subject))
    if garbled or " " in host or not re.fullmatch(r"(\[.*\]|[^:]*)(:\d*)?", host):
        raise ItemError("not a valid URL")
    opaque = url.path if url.scheme and not url.netloc and not url.path.startswith("/") else ""
    parts: dict[str, Any] = {"scheme": url.scheme, "opaque": opaque, "host": host, "raw_query": url.query}
    parts |= _both_forms("path", "" if opaque else url.path, "/,;") | _both_forms("fragment", url.fragment, "/,;?!()*")
    if url.username is not None:
        user = {"name": url.username, "password": url.password}
        parts["user"] = {key: unescape_url_path(text) for key, text in user.items() if text is not None}
    return parts


def _both_forms(name: str, raw: str, safe: str) -> dict[str, str]:
    """The raw form is given only where escaping the plain one would not bring it back."""
    plain = unescape_url_path(raw)
    return {name: plain, f"raw_{name}": "" if _escaped(plain, _PATH_CHARACTERS + safe) == raw else raw}

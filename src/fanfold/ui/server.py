"""What the inspector serves, and to whom."""

from __future__ import annotations

import re
import secrets
from functools import partial
from importlib.resources import files
from typing import Any

import msgspec
from msgspec.structs import replace

from fanfold.base.addresses import LOOPBACK
from fanfold.base.errors import Abort, UsageError
from fanfold.ui.failures import describe_failure, list_causes, list_failures
from fanfold.ui.peers import is_same_user
from fanfold.ui.run_details import describe_run
from fanfold.ui.run_list import list_runs
from fanfold.watching.pages import Page, PageRequest, PageServer

_OWN_HOST = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d+)?", re.IGNORECASE)  # Any port, for a tunnel.
_TOKEN = re.compile(r"^/[\w-]{22}(?=/)")
_CONTENT_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
    ),
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}
_STATIC = {file.name: file for file in (files("fanfold.ui") / "static").iterdir()}


def open_inspector(port: int) -> tuple[PageServer, str]:
    """Also gives its address, whose path is a token that lets in a caller who is not known to be the same user."""
    token = f"/{secrets.token_urlsafe(16)}"
    server = PageServer(LOOPBACK, port, partial(_admit, token), _HEADERS)
    return server, f"{server.url}{token}/"


def _admit(token: str, asked: PageRequest) -> Page:
    """A page of another site can make its own name point here, but cannot change the `Host` that it sends."""
    if not _OWN_HOST.fullmatch(asked.host):
        return Page(b"the inspector answers only at 127.0.0.1 or localhost\n", status=403)
    has_token = secrets.compare_digest(asked.path[: len(token) + 1].encode(), f"{token}/".encode())
    if has_token or is_same_user(asked.connection):  # The user's tab may have the token of an earlier start.
        return _answer(replace(asked, path=_TOKEN.sub("", asked.path)))
    return Page(b"open the whole address that `fanfold ui` printed; it is a new one each time it starts\n", status=403)


def _answer(asked: PageRequest) -> Page:
    name = asked.path.removeprefix("/") or "index.html"
    if name in _STATIC:
        return Page(_STATIC[name].read_bytes(), f"{_CONTENT_TYPES[name.rpartition('.')[2]]}; charset=utf-8")
    try:
        return Page(msgspec.json.encode(_query(asked)), "application/json")
    except (UsageError, Abort) as error:
        return Page(str(error).encode(errors="replace"), status=404 if isinstance(error, UsageError) else 503)


def _query(asked: PageRequest) -> Any:
    def given(*names: str) -> dict[str, str]:
        return {name: asked.query.get(name, "") for name in names}

    after = _number(asked.query.get("after", "0"))
    match asked.path.split("/")[1:]:
        case ["api", "runs"]:
            return list_runs(skip=after, **given("search", "status", "flow"))
        case ["api", "runs", run]:
            return describe_run(run)
        case ["api", "runs", run, "causes"]:
            return list_causes(run, after)
        case ["api", "runs", run, "failures"]:
            return list_failures(run, after, **given("cause", "step", "search", "item"))
        case ["api", "runs", run, "failures", failure]:
            return describe_failure(run, _number(failure))
    raise UsageError("nothing is served at this path")


def _number(text: str) -> int:
    if not re.fullmatch("[0-9]{1,18}", text):
        raise UsageError("expected a whole number")
    return int(text)

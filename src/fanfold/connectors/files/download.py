"""Reads the body at an HTTP address like a pipe. It blocks, so it cannot use the asynchronous HTTP client."""

from __future__ import annotations

import re
from base64 import b64encode
from http.client import HTTPException
from urllib import request
from urllib.error import HTTPError, URLError
from urllib.parse import quote, unquote_to_bytes, urlsplit

from fanfold.base import limits
from fanfold.base.secrets import keep_url_passwords
from fanfold.formats.text import text_charset


class Download:
    """One open download. Every failure is an OSError."""

    def __init__(self, url: str) -> None:
        try:
            self._reply, self._size = request.urlopen(_request_for(url), timeout=limits.URL_SILENCE_SECONDS), 0
        except HTTPError as error:
            error.close()
            raise OSError(f"the server answered {error.code} {error.reason}") from None
        except URLError as error:
            raise OSError(str(error.reason)) from None
        except (HTTPException, ValueError) as error:
            raise OSError(f"not a usable address or reply ({type(error).__name__})") from None
        self.charset = text_charset(self._reply.headers.get("Content-Type"))

    def read(self, size: int) -> bytes:
        try:
            chunk: bytes = self._reply.read1(size)
            whole = bool(chunk) or not self._reply.length
        except HTTPException:
            whole = False
        if not whole:
            raise OSError(f"the reply is truncated at byte {self._size:,}")
        self._size += len(chunk)
        return chunk

    def __enter__(self) -> Download:
        return self

    def __exit__(self, *_: object) -> None:
        self._reply.close()


def _request_for(url: str) -> request.Request:
    """Takes it as a browser would: with spaces or accents in the path, and with a login that follows no redirect."""
    keep_url_passwords(url)
    parts = urlsplit(url)
    login, _, host = parts.netloc.rpartition("@")
    path, query = (re.sub(r"[^!-~]+", lambda found: quote(found[0]), part) for part in (parts.path, parts.query))
    asked = request.Request(
        parts._replace(netloc=host, path=path, query=query).geturl(), None, {"User-Agent": "fanfold"}
    )
    if login:
        pair = unquote_to_bytes(login if ":" in login else f"{login}:")
        asked.add_unredirected_header("Authorization", f"Basic {b64encode(pair).decode()}")
    return asked

"""The body at an HTTP address, read like a pipe."""

from __future__ import annotations

from http.client import HTTPException
from urllib.error import HTTPError, URLError
from urllib.request import urlopen


class Download:
    """Every failure is an OSError."""

    def __init__(self, url: str, timeout: float) -> None:
        try:
            self._reply, self._size = urlopen(url, timeout=timeout), 0
        except HTTPError as error:
            error.close()
            raise OSError(f"the server answered {error.code} {error.reason}") from None
        except URLError as error:
            raise OSError(str(error.reason)) from None
        except (HTTPException, ValueError) as error:
            raise OSError(f"not a usable address or reply ({type(error).__name__})") from None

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

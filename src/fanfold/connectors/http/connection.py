"""Adds to uvicorn's HTTP/1.1 protocol what a server needs when no proxy stands in front of it.

uvicorn on httptools waits without limit for a request's headers, takes trailers for headers, and loses the body of a
request that offers an upgrade, as Java's client does by default. Only asyncio's and httptools' callbacks are
overridden here, and uvicorn still does all the parsing and writing.
"""

from __future__ import annotations

import asyncio
import re
from typing import Any

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from fanfold.base import limits
from fanfold.base.descriptors import RAISE_LIMIT, descriptors_for_callers
from fanfold.connectors.http.bursts import BurstWriter, DeferredWrites
from fanfold.runtime.log import RepeatedLog

IDLE_SECONDS = 75  # Longer than a load balancer's usual 60, so that it is the one to close.
_MOST_HEADER_BYTES = limits.MIB
_ALWAYS_LET_IN = 4
_BUSY = b"HTTP/1.1 503 Service Unavailable\r\nretry-after: 1\r\nconnection: close\r\ncontent-length: 0\r\n\r\n"
_UPGRADE = b"upgrade:"


class Connections(dict[tuple[Any, Any], "ServerConnection"]):
    """The open connections of a listener, by the `server` and `client` of their requests' ASGI scopes."""

    def __init__(self) -> None:
        self.writer, self.log = BurstWriter(), RepeatedLog(at_once=1)
        self.most_descriptors = descriptors_for_callers()


class ServerConnection(HttpToolsProtocol):
    """One client's connection to the server."""

    def __init__(self, open_: Connections, **options: Any) -> None:
        super().__init__(**options)
        self.cancelled_if_lost: asyncio.Task[Any] | None = None
        self._open = open_
        self._awaits_headers = True
        self._header_bytes = 0
        self._held_back = b""
        self._header_timer: asyncio.TimerHandle | None = None

    def abort(self) -> None:
        self._socket.abort()

    # What asyncio calls.

    def connection_made(self, transport: Any) -> None:
        super().connection_made(DeferredWrites(transport, self._open.writer))  # type: ignore[arg-type]
        self._socket: asyncio.Transport = transport
        self._ends = _address(transport, "sockname"), _address(transport, "peername")
        self._open[self._ends] = self
        self._time_headers()
        if (
            len(self._open) > _ALWAYS_LET_IN
            and transport.get_extra_info("socket").fileno() >= self._open.most_descriptors
        ):
            self._turn_away()

    def _turn_away(self) -> None:
        """The descriptors that are left are for the journal, the outputs and the calls of those who were let in."""
        self._open.log("descriptors", "warning", f"refused a connection, for want of file descriptors; {RAISE_LIMIT}")
        if self.scheme == "http":
            self._socket.write(_BUSY)
        self._socket.close()

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._open.pop(self._ends, None)
        for pending in (self._header_timer, self.cancelled_if_lost):
            if pending is not None:
                pending.cancel()

    def data_received(self, data: bytes) -> None:
        if self._awaits_headers:
            self._header_bytes += len(data)
            data = self._without_upgrade(self._held_back + data)
        HttpToolsProtocol.data_received(self, data)
        if self._header_bytes > _MOST_HEADER_BYTES:
            super().data_received(b"\0")  # No request can hold this, so uvicorn answers 400 and closes the socket.
        elif self._header_bytes:
            self._time_headers()

    def _time_headers(self) -> None:
        if self._header_timer is None:
            self._header_timer = asyncio.get_running_loop().call_later(IDLE_SECONDS, self._socket.close)

    def _without_upgrade(self, data: bytes) -> bytes:
        """Renames an `Upgrade` header, so that the parser sees no offer. What may yet become one is held back."""
        end, self._held_back = (b"\n" + data).find(b"\n\r\n"), b""
        if end < 0:
            end = len(data)
            last_line = data.rpartition(b"\n")[2]
            if last_line and _UPGRADE.startswith(last_line.lower()):
                data, self._held_back = data[: -len(last_line)], last_line
        if _UPGRADE not in data[:end].lower():
            return data
        return re.sub(rb"(?im)^upgrade:", b"Declined-Upgrade:", data[:end]) + data[end:]

    # What httptools calls.

    def on_header(self, name: bytes, value: bytes) -> None:
        if self._awaits_headers:  # Otherwise it is a trailer.
            HttpToolsProtocol.on_header(self, name, value)

    def on_headers_complete(self) -> None:
        self._awaits_headers, self._header_bytes = False, 0
        if self._header_timer is not None:
            self._header_timer.cancel()
            self._header_timer = None
        HttpToolsProtocol.on_headers_complete(self)

    def on_message_complete(self) -> None:
        self._awaits_headers = True
        HttpToolsProtocol.on_message_complete(self)


def _address(transport: asyncio.Transport, end: str) -> tuple[str, int] | None:
    address = transport.get_extra_info(end)
    return address and (address[0], address[1])

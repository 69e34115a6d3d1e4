"""Sends the replies of one turn of the event loop together, each in one piece.

A write to a socket empties the processor's caches, so the Python code of many replies runs much faster if no write
comes between them.
"""

from __future__ import annotations

import asyncio
from functools import partial
from typing import Any

_MOST_DEFERRED_BYTES = 16 * 1024
"""More is written at once, so that the transport can tell its protocol to pause."""


class BurstWriter:
    """Keeps what is to be written to each transport until the next turn of the loop."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._unsent: dict[asyncio.Transport, bytes] = {}

    def write(self, transport: asyncio.Transport, data: bytes) -> None:
        if len(data) > _MOST_DEFERRED_BYTES:
            self.send(transport)
            _write(transport, data)
        elif data:
            if not (unsent := self._unsent):
                self._loop.call_soon(self._send_all)
            unsent[transport] = unsent[transport] + data if transport in unsent else data

    def send(self, transport: asyncio.Transport) -> None:
        _write(transport, self._unsent.pop(transport, b""))

    def _send_all(self) -> None:
        unsent, self._unsent = self._unsent, {}
        for transport, data in unsent.items():
            _write(transport, data)


def _write(transport: asyncio.Transport, data: bytes) -> None:
    if data and not transport.is_closing():
        transport.write(data)


class DeferredWrites:
    """Stands for a transport, and gives its writes to a `BurstWriter`."""

    def __init__(self, transport: asyncio.Transport, writer: BurstWriter) -> None:
        self._transport, self._writer = transport, writer
        self.write, self.is_closing = partial(writer.write, transport), transport.is_closing

    def close(self) -> None:
        self._writer.send(self._transport)
        self._transport.close()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)

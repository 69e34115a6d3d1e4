"""Who is at the other end of a connection on loopback."""

from __future__ import annotations

import os
import socket
import sys
from contextlib import suppress

_ESTABLISHED = "01"


def is_same_user(connection: socket.socket) -> bool:
    """Only Linux tells, in its table of sockets. Elsewhere the answer is no."""
    with suppress(OSError), open("/proc/net/tcp", encoding="ascii") as table:
        wanted = [_as_listed(*connection.getpeername()), _as_listed(*connection.getsockname()), _ESTABLISHED]
        return any(row[1:4] == wanted and int(row[7]) == os.geteuid() for row in map(str.split, table))
    return False


def _as_listed(host: str, port: int) -> str:
    return f"{int.from_bytes(socket.inet_aton(host), sys.byteorder):08X}:{port:04X}"

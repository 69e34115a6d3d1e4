"""Parses the host and port on which a server listens."""

from __future__ import annotations

LOOPBACK = "127.0.0.1"


def parse_address(text: str) -> tuple[str | None, int]:
    """The host, if there is one, and the port of `[HOST:]PORT`. Raises ValueError."""
    host, _, port = text.rpartition(":")
    if not (port.isascii() and port.isdigit() and int(port) < 65536):
        raise ValueError(f"`{text}` is not an address such as 8080 or 0.0.0.0:8080")
    return host.strip("[]") or None, int(port)


def is_ipv6(host: str) -> bool:
    return ":" in host


def url_of(host: str, port: int, scheme: str = "http") -> str:
    return f"{scheme}://[{host}]:{port}" if is_ipv6(host) else f"{scheme}://{host}:{port}"

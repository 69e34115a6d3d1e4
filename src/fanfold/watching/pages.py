"""A small read-only HTTP server on threads, which answers even while a flow keeps the main thread busy."""

from __future__ import annotations

import os
import socket
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from threading import Thread
from typing import Any
from urllib.parse import parse_qsl

from msgspec import Struct

from fanfold.base.addresses import is_ipv6, url_of
from fanfold.base.errors import UsageError


class PageRequest(Struct, frozen=True):
    path: str
    query: dict[str, str]
    host: str
    """The `Host` header."""
    connection: socket.socket


class Page(Struct, frozen=True):
    body: bytes
    content_type: str = "text/plain; charset=utf-8"
    status: int = 200


class PageServer(ThreadingTCPServer):
    daemon_threads = True
    allow_reuse_address = os.name == "posix"  # On Windows it would let two servers share a port.
    request_queue_size = 128

    def __init__(
        self, host: str, port: int, answer: Callable[[PageRequest], Page], headers: Mapping[str, str] | None = None
    ) -> None:
        """Listens at once. `headers` go with every page."""
        self.answer, self.headers = answer, headers or {}
        self.address_family = socket.AF_INET6 if is_ipv6(host) else socket.AF_INET
        try:
            super().__init__((host, port), _Handler)
        except OSError as error:
            raise UsageError(f"cannot listen on {host}:{port}: {error.strerror}") from None
        self.url = url_of(host, self.server_address[1])

    def get_request(self) -> tuple[socket.socket, Any]:
        try:
            return super().get_request()
        except OSError:  # It has no file descriptor left, and would be asked again at once.
            time.sleep(0.1)
            raise

    def serve_aside(self) -> None:
        Thread(target=self.serve_forever, name="fanfold-pages", daemon=True).start()


class _Handler(BaseHTTPRequestHandler):
    server: PageServer
    timeout = 30

    def handle(self) -> None:
        with suppress(ConnectionError):
            super().handle()

    def do_GET(self) -> None:
        path, _, query = self.path.partition("?")
        page = self.server.answer(
            PageRequest(path, dict(parse_qsl(query)), self.headers.get("Host", ""), self.connection)
        )
        self.send_response(page.status)
        own = {"Content-Type": page.content_type, "Content-Length": str(len(page.body))}
        for name, value in {**own, **self.server.headers}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(page.body)

    do_HEAD = do_GET

    def log_message(self, format: str, *arguments: Any) -> None:
        return

"""HTTPS that accepts any certificate, for a flow that asks for it. pyqwest cannot, so this stands in for it.

Each call has a connection of its own, speaks HTTP/1.1 and goes through no proxy.
"""

from __future__ import annotations

import asyncio
import ssl
import tempfile
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

import h11
from pyqwest import Headers, Request, Response

from fanfold.connectors.tls import Tls
from fanfold.runtime.retries import PermanentError

_READ_BYTES = 64 * 1024


class UnverifiedTransport:
    def __init__(self, tls: Tls, proxy: str | None) -> None:
        self._proxy = proxy
        self._context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        self._context.check_hostname, self._context.verify_mode = False, ssl.CERT_NONE
        if tls.certificate and tls.key:
            with tempfile.TemporaryDirectory() as folder:  # `ssl` reads a key only from a file.
                identity = Path(folder, "identity.pem")
                identity.write_bytes(tls.certificate.read() + b"\n" + tls.key.read())
                self._context.load_cert_chain(identity, password="")

    def execute(self, request: Request) -> asyncio.Task[Response]:
        return asyncio.create_task(self._execute(request))

    async def _execute(self, request: Request) -> Response:
        url = urlsplit(request.url)
        if self._proxy or ({"https", "all"} & getproxies().keys() and not proxy_bypass(url.netloc)):
            hint = "trust the server's certificate, or list its host in NO_PROXY"
            raise PermanentError(f"a call without TLS verification cannot go through a proxy; {hint}", kind="target")
        exchange = _Exchange(*await asyncio.open_connection(url.hostname, url.port or 443, ssl=self._context))
        try:
            return await exchange.start(request, url.netloc, url.path + (f"?{url.query}" if url.query else ""))
        except BaseException:
            await exchange.aclose()
            raise


class _Exchange:
    """One request, and then the body of its reply."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader, self._writer = reader, writer
        self._protocol = h11.Connection(h11.CLIENT)

    async def start(self, request: Request, host: str, target: str) -> Response:
        body = request.content if isinstance(request.content, bytes) else b""
        headers = {"host": host, "accept": "*/*"} | {name: value.strip() for name, value in request.headers.items()}
        headers |= {"accept-encoding": "identity", "connection": "close", "content-length": str(len(body))}
        head = h11.Request(method=request.method, target=target, headers=list(headers.items()))
        for event in (head, h11.Data(body), h11.EndOfMessage()):
            self._writer.write(self._protocol.send(event) or b"")
        while not isinstance(reply := await self._next_event(), h11.Response):
            pass
        received = Headers([(name.decode(), value.decode("ascii", "ignore")) for name, value in reply.headers])
        return Response(status=reply.status_code, headers=received, content=self)

    def __aiter__(self) -> _Exchange:
        return self

    def __anext__(self) -> asyncio.Task[bytes]:
        return asyncio.create_task(self._next_chunk())

    async def aclose(self) -> None:
        self._writer.transport.abort()

    def __del__(self) -> None:
        """As with pyqwest, a reader who has the declared length need not ask for the end."""
        self._writer.transport.abort()

    async def _next_chunk(self) -> bytes:
        event = await self._next_event()
        if not isinstance(event, h11.Data):
            raise StopAsyncIteration
        return bytes(event.data)

    async def _next_event(self) -> object:
        try:
            while (event := self._protocol.next_event()) is h11.NEED_DATA:
                self._protocol.receive_data(await self._reader.read(_READ_BYTES))
        except h11.ProtocolError as error:
            raise ConnectionError(error) from None
        return event

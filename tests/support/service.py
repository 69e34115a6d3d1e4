"""An HTTP service on loopback that notes what it is asked. Use the `service` fixture.

/echo...        200 {"method", "path", "query", "body"}
/header/NAME    200 {"value": that request header}
/status/N       N   {"status": N}
/text/X         200 X as text/plain
/delay/MS/X     200 {"value": "X"} after MS milliseconds
/flaky/KEY/N    503 for the first N calls, then 200 {"attempts": calls so far}
/busy/KEY/N     the same, with 429 and Retry-After: 1

A test may set `service.respond` to its own function from a Request to (status, JSON value or bytes[, headers]).
"""

import json
import threading
import time
from collections import Counter
from dataclasses import dataclass
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit


@dataclass
class Request:
    method: str
    path: str
    query: dict
    headers: Message
    body: bytes
    time: float
    attempt: int
    """How often this path has been asked for, this time included."""

    def json(self):
        try:
            return json.loads(self.body) if self.body else None
        except ValueError:
            return self.body.decode(errors="replace")


def respond(request):
    match [unquote(part) for part in request.path.strip("/").split("/")]:
        case ["echo", *_]:
            return 200, {"method": request.method, "path": request.path, "query": request.query, "body": request.json()}
        case ["header", name]:
            return 200, {"value": request.headers.get(name)}
        case ["status", code, *_]:
            return int(code), {"status": int(code)}
        case ["text", text]:
            return 200, text.encode(), {"Content-Type": "text/plain"}
        case ["delay", milliseconds, value]:
            time.sleep(int(milliseconds) / 1000)
            return 200, {"value": value}
        case ["flaky", _, failures] if request.attempt <= int(failures):
            return 503, {"status": 503}
        case ["busy", _, failures] if request.attempt <= int(failures):
            return 429, {"status": 429}, {"Retry-After": "1"}
        case ["flaky" | "busy", _, _]:
            return 200, {"attempts": request.attempt}
    return 404, {"status": 404}


class Service(ThreadingHTTPServer):
    daemon_threads = True
    request_queue_size = 1024

    def __init__(self, port=0):
        super().__init__(("127.0.0.1", port), Handler)
        self.url = f"http://127.0.0.1:{self.server_address[1]}"
        self.respond = respond
        self.lock = threading.Lock()
        self.requests = []
        self.calls = Counter()
        self.open = self.most_open = 0
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        """A cancelled caller drops its connection, which is no fault here."""


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def read_body(self):
        if self.headers.get("Transfer-Encoding", "").lower() != "chunked":
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        body = b""
        while size := int(self.rfile.readline().split(b";")[0], 16):
            body += self.rfile.read(size + 2)[:-2]
        self.rfile.readline()
        return body

    def answer(self):
        server, url, body = self.server, urlsplit(self.path), self.read_body()
        with server.lock:
            server.calls[url.path] += 1
            query, attempt = dict(parse_qsl(url.query)), server.calls[url.path]
            request = Request(self.command, url.path, query, self.headers, body, time.monotonic(), attempt)
            server.requests.append(request)
            server.open += 1
            server.most_open = max(server.most_open, server.open)
        try:
            status, reply, *extra = server.respond(request)
        finally:
            with server.lock:
                server.open -= 1
        payload = b"" if status in (204, 304) else reply if isinstance(reply, bytes) else json.dumps(reply).encode()
        self.send_response(status)
        for name, value in {"Content-Type": "application/json", "Content-Length": len(payload), **dict(*extra)}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(payload)

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = do_HEAD = do_OPTIONS = answer

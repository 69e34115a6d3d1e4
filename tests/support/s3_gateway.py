"""Stands in front of moto, to count requests and to enforce the access policy that moto lacks."""

import threading
from contextlib import closing, suppress
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit


class S3Gateway(ThreadingHTTPServer):
    daemon_threads = True
    request_queue_size = 1024

    def __init__(self, endpoint):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.port, self.behind = self.server_address[1], urlsplit(endpoint).netloc
        self.prefix = ""
        """The policy allows only the keys, and the listings, that start with this."""
        self.may_list = self.may_write = True
        self.refusal = lambda method, key: None
        """Gives a status and an error code in place of moto's answer, or None."""
        self.requests = []
        """The method and the key of each. A listing is `LIST` and its prefix."""

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def allows(self, method, key):
        may = {"LIST": self.may_list, "GET": True, "HEAD": True}.get(method, self.may_write)
        return may and key.startswith(self.prefix)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def handle(self):
        with suppress(OSError):
            super().handle()

    def _answer(self):
        gateway, url = self.server, urlsplit(self.path)
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        method, key = self.command, unquote(url.path[1:].partition("/")[2])
        if not key:
            method, key = "LIST", parse_qs(url.query).get("prefix", [""])[0]
        gateway.requests.append((method, key))
        if refusal := gateway.refusal(method, key):
            return self._refuse(*refusal)
        if not gateway.allows(method, key):
            return self._refuse(403, "AccessDenied")
        with closing(HTTPConnection(gateway.behind)) as connection:
            connection.request(self.command, self.path, body, {k: v for k, v in self.headers.items() if k != "Expect"})
            reply = connection.getresponse()
            content = reply.read()
        if reply.status == 404 and method != "LIST" and (gateway.prefix or not gateway.may_list):
            return self._refuse(403, "AccessDenied")  # Only one who may list all keys is told that a key is missing.
        return self._send(reply.status, [pair for pair in reply.getheaders() if pair[0] != "Connection"], content)

    def _refuse(self, status, code):
        content = f"<Error><Code>{code}</Code><Message>Refused</Message></Error>".encode()
        self._send(status, [("Content-Length", len(content))], b"" if self.command == "HEAD" else content)

    def _send(self, status, headers, content):
        self.send_response_only(status)
        for name, value in headers:
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = _answer

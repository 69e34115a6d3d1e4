"""A reply is freed once it has been dealt with, without the help of the collector of cycles."""

import gc
import gzip
import socketserver
import threading
import tracemalloc

import pytest
from support import pipelines

import fanfold

BODY = b"1" + b" " * 200_000
HEAD = b"HTTP/1.1 200 OK\r\nConnection: close\r\n"
REPLIES = {
    "chunked": HEAD + b"Transfer-Encoding: chunked\r\n\r\n%x\r\n%s\r\n0\r\n\r\n" % (len(BODY), BODY),
    "compressed": HEAD + b"Content-Encoding: gzip\r\n\r\n" + gzip.compress(BODY),
    "cut short": HEAD + b"Content-Length: 900000\r\n\r\n" + BODY,
}
CALLS = 60


@pytest.fixture(params=REPLIES)
def url(request):
    class Handler(socketserver.StreamRequestHandler):
        def handle(self):
            while self.rfile.readline().strip():
                pass
            self.wfile.write(REPLIES[request.param])

    with socketserver.TCPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_address[1]}"
        server.shutdown()


def test_replies_do_not_pile_up(url):
    call = {"http": {"url": url, "verb": "GET", "retries": 0}}
    with fanfold.loads(pipelines.config(pipelines.SPLIT, call, {"catch": []}, {"mapping": "root = 1"})) as flow:
        flow.run([0])
        gc.disable()
        tracemalloc.start()
        try:
            assert len(flow.run(list(range(CALLS))).messages) == CALLS
            _, peak = tracemalloc.get_traced_memory()
        finally:
            tracemalloc.stop()
            gc.enable()
    assert peak < len(BODY) * CALLS / 4

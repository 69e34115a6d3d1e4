import gzip
import os
import threading

import pytest
from support.cli import fanfold
from support.files import ECHO
from support.network import tcp_server, tls_in_front_of

from fanfold.base import limits
from fanfold.connectors.files.download import Download


def test_an_input_url_is_read_only_from_a_server_that_is_trusted(service, certificates, tmp_path):
    (flow := tmp_path / "flow.yaml").write_text(ECHO)
    with tls_in_front_of(service.server_address[1], certificates) as port:
        command = ("run", flow, "-i", f"https://ada:open-sesame@127.0.0.1:{port}/header/Authorization")
        refused = fanfold(*command)
        trusted = fanfold(*command, env=os.environ | {"SSL_CERT_FILE": certificates.authority})
    assert (refused.returncode, "certificate" in refused.stderr) == (2, True)
    assert "open-sesame" not in refused.stderr
    assert (trusted.stdout, len(service.requests)) == ('{"value":"Basic YWRhOm9wZW4tc2VzYW1l"}\n', 1)


def content_of(url):
    with Download(url) as download:
        return b"".join(iter(lambda: download.read(5000), b""))


def test_a_busy_server_is_asked_again_and_a_refusing_one_is_not(service):
    assert content_of(f"{service.url}/flaky/a/1") == b'{"attempts": 2}'
    with pytest.raises(OSError, match="answered 404"):
        content_of(f"{service.url}/status/404")
    assert service.calls["/status/404"] == 1


def test_a_content_coding_is_undone_unless_the_name_gives_it(service):
    content = b"".join(b"%d\n" % number for number in range(500_000))
    packed = gzip.compress(content, 0)
    service.respond = lambda _: (200, packed, {"Content-Encoding": "gzip"})
    assert content_of(f"{service.url}/a.jsonl") == content
    assert content_of(f"{service.url}/a.jsonl.gz?v=1") == packed
    assert service.requests[1].headers["Accept-Encoding"] == "identity"


def test_a_server_that_falls_silent_ends_the_download(monkeypatch):
    def stall(connection):
        connection.recv(4096)
        connection.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\nabc")
        connection.recv(1)

    monkeypatch.setattr(limits, "URL_SILENCE_SECONDS", 0.2)
    with tcp_server(stall) as port, pytest.raises(OSError, match=r"(silent for|timed out after) 0\.2 s"):
        content_of(f"http://127.0.0.1:{port}")


def test_closing_a_download_early_hangs_up():
    hung_up = threading.Event()

    def endless(connection):
        connection.recv(4096)
        try:
            connection.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
            while True:
                connection.sendall(bytes(65536))
        finally:
            hung_up.set()

    with tcp_server(endless) as port:
        with Download(f"http://127.0.0.1:{port}") as download:
            assert download.read(1) == b"\0"
        assert hung_up.wait(30)

"""Certificates, raw TCP servers and jobs in a thread, for tests of the network connectors."""

import select
import socket
import socketserver
import ssl
import subprocess
import threading
from contextlib import contextmanager, suppress
from types import SimpleNamespace

from fanfold.compiler.program import CompiledEntry, Compiler
from fanfold.jobs.job import Job
from fanfold.jobs.preparing import Pipeline, PreparedJob
from fanfold.jobs.request import Request
from fanfold.runtime.session import RunOptions
from support.plans import plan_of


def make_certificates(folder):
    """An authority, and from it one certificate for 127.0.0.1 that serves for both ends."""
    paths = SimpleNamespace(**{name: str(folder / name) for name in ("authority", "authority_key", "leaf", "key")})
    new = ["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1", "-nodes"]
    authority = ["-subj", "/CN=authority", "-keyout", paths.authority_key, "-out", paths.authority]
    leaf = ["-subj", "/CN=leaf", "-keyout", paths.key, "-out", paths.leaf]
    leaf += ["-CA", paths.authority, "-CAkey", paths.authority_key]
    leaf += ["-addext", "subjectAltName=IP:127.0.0.1", "-addext", "basicConstraints=critical,CA:FALSE"]
    for arguments in (authority, leaf):
        subprocess.run([*new, *arguments], check=True, capture_output=True)
    return paths


@contextmanager
def tcp_server(handle):
    """Calls `handle` with each connection, in a thread of its own. Gives the port."""

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            with suppress(OSError):
                handle(self.request)

    class Server(socketserver.ThreadingTCPServer):
        daemon_threads = True
        request_queue_size = 1024

    with Server(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server.server_address[1]
        finally:
            server.shutdown()


def relay(client, port):
    with socket.create_connection(("127.0.0.1", port)) as upstream:
        while True:
            for ready in select.select([client, upstream], [], [])[0]:
                if not (data := ready.recv(1 << 20)):
                    return
                (upstream if ready is client else client).sendall(data)


class Link:
    """Relays connections to a port. While it is cut, it refuses them, and still keeps its own port from others."""

    def __init__(self, port):
        self._target, self._clients, self._lock = port, set(), threading.Lock()
        self.drops = lambda data: False
        """Is given what a client sends. If it says so, the client is dropped between that and the reply."""
        self._forgotten = set()
        self._holder = self._bound(0)
        self.port = self._holder.getsockname()[1]
        self.restore()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.cut()
        self._holder.close()

    def restore(self):
        self._listener = self._bound(self.port)
        self._listener.listen(1024)
        threading.Thread(target=self._accept, args=(self._listener,), daemon=True).start()

    def cut(self):
        with self._lock:
            for each in (self._listener, *self._clients):
                with suppress(OSError):
                    each.shutdown(socket.SHUT_RDWR)
            self._listener.close()

    def forget(self):
        """As a firewall does with idle connections: a client learns of it only when it sends."""
        self._forgotten = set(self._clients)

    @staticmethod
    def _bound(port):
        bound = socket.socket()
        bound.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
        bound.bind(("127.0.0.1", port))
        return bound

    def _accept(self, listener):
        with suppress(OSError):
            while True:
                client = listener.accept()[0]
                with self._lock:
                    if listener.fileno() < 0:
                        return client.close()
                    self._clients.add(client)
                threading.Thread(target=self._relay, args=(client,), daemon=True).start()

    def _relay(self, client):
        with suppress(OSError), client, socket.create_connection(("127.0.0.1", self._target)) as upstream:
            for each in (client, upstream):
                each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while True:
                for ready in select.select([client, upstream], [], [])[0]:
                    if not (data := ready.recv(1 << 20)) or client in self._forgotten:
                        return
                    (upstream if ready is client else client).sendall(data)
                    if ready is client and self.drops(data):
                        upstream.recv(1)
                        return


def tls_in_front_of(port, certificates, *, demands_certificate=False):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificates.leaf, certificates.key)
    if demands_certificate:
        context.load_verify_locations(certificates.authority)
        context.verify_mode = ssl.CERT_REQUIRED

    def handle(connection):
        with context.wrap_socket(connection, server_side=True) as secured:
            relay(secured, port)

    return tcp_server(handle)


def line(source, *steps, sink=None):
    plan = plan_of(*steps)
    return Pipeline(CompiledEntry(Compiler(plan), plan.entries[0]), source, sink)


def job_of(*lines, **options):
    return Job(PreparedJob(Request(flow="test", options=RunOptions(**options)), None, None, plan_of(), list(lines)))


@contextmanager
def running(*lines, recorder=None, **options):
    """Runs a job in a thread, and stops it at the end of the block. Its `summary` is set once it has ended."""
    job = job_of(*lines, **options)
    job.session.recorder = recorder or job.session.recorder
    job.summary = None
    thread = threading.Thread(target=lambda: setattr(job, "summary", job.run()), daemon=True)
    thread.start()
    try:
        yield job
    finally:
        job.stop()
        thread.join(60)
        assert not thread.is_alive()

"""Servers and clients on loopback. Whatever is not being measured runs on another core."""

import os
import re
import socket
import subprocess
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import partial
from http.client import HTTPConnection
from pathlib import Path

from harness.processes import OTHER_CORE, PROGRAMS, Command, Failed, Running, running, tool

HOST = "127.0.0.1"
_CLIENTS = 16


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind((HOST, 0))
        return int(probe.getsockname()[1])


@contextmanager
def serving(command: Command, port: int) -> Iterator[Running]:
    """Its cost is counted from when it listens."""
    with running(command) as server:
        server.wait_until(partial(_is_open, port))
        server.count_from_now()
        yield server


@contextmanager
def nginx(folder: Path) -> Iterator[str]:
    """Gives its base URL."""
    port, settings = free_port(), folder / "nginx.conf"
    settings.write_text((PROGRAMS / "nginx.conf").read_text().replace("PORT", str(port)))
    with serving(Command([tool("nginx"), "-p", folder, "-e", "stderr", "-c", settings], cores=OTHER_CORE), port):
        yield f"http://{HOST}:{port}"


def wrk(port: int, body: Path, seconds: int) -> int:
    """Posts the body over 64 connections, and gives the number of replies."""
    options = ["-t1", "-c64", f"-d{seconds}s", "--timeout", "30s", "-s", PROGRAMS / "post.lua"]
    command = Command([tool("wrk"), *options, f"http://{HOST}:{port}/orders"], {"IN": body}, OTHER_CORE)
    report = subprocess.check_output(command.pinned(), env=command.environment(), text=True)
    replies = re.search(r"([1-9]\d*) requests in", report)
    if not replies or "Non-2xx" in report or "Socket errors" in report:
        raise Failed(f"wrk met errors: {report}")
    return int(replies[1])


def post_all(port: int, bodies: Sequence[bytes]) -> list[bytes]:
    """Posts each body once, and gives the replies in any order."""
    shares = [bodies[client::_CLIENTS] for client in range(_CLIENTS)]
    with ThreadPoolExecutor(_CLIENTS, initializer=os.sched_setaffinity, initargs=(0, OTHER_CORE)) as clients:
        return [reply for replies in clients.map(partial(_post, port), shares) for reply in replies]


def _post(port: int, bodies: Sequence[bytes]) -> list[bytes]:
    replies = []
    with closing(HTTPConnection(HOST, port, timeout=60)) as connection:
        for body in bodies:
            connection.request("POST", "/records", body, {"Content-Type": "application/json"})
            replies.append(connection.getresponse().read())
    return replies


def _is_open(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0

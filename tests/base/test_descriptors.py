"""A run that is short of file descriptors."""

import errno
import socket
from contextlib import ExitStack

import pytest
from support.cli import fanfold, free_port, wait_for_port, wait_until
from support.client import ask

from fanfold.base.errors import Abort
from fanfold.runtime.catching import locate

resource = pytest.importorskip("resource")


def at_most(descriptors):
    return {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (descriptors, descriptors))}


def test_a_server_turns_callers_away_and_serves_those_that_it_has(space, started):
    port = free_port()
    space.flow.write_text("input: {http_server: {path: /in}}")
    server = started("run", space.flow, "--listen", port, "-o", space.output, **at_most(64))
    wait_for_port(port)
    with ExitStack() as crowd:
        callers = [crowd.enter_context(socket.create_connection(("127.0.0.1", port), 60)) for _ in range(150)]
        assert callers[-1].recv(100)[:12] in (b"HTTP/1.1 503", b"")
        callers[0].sendall(b"POST /in HTTP/1.1\r\nhost: x\r\ncontent-length: 1\r\n\r\n1")
        assert callers[0].recv(100).startswith(b"HTTP/1.1 200")

    def is_served():
        try:
            return ask(port, "/in", "2").status == 200
        except ConnectionError:
            return False

    wait_until(is_served)
    server.terminate()
    said = server.communicate()[1]
    assert (server.returncode, space.results()) == (0, [1, 2])
    assert "for want of file descriptors" in said and "Traceback" not in said


def test_calls_wait_for_a_descriptor(space, service):
    service.respond = lambda _: (200, {})
    flow = f"pipeline: {{processors: [{{http: {{url: '{service.url}', retries: 0}}}}]}}"
    done = space.run(flow, range(300), "--concurrency", 200, **at_most(48))
    assert done.returncode == 0, done.stderr
    assert len(space.results()) == 300


@pytest.mark.parametrize("limit", [12, 18, 32])
def test_a_run_with_too_few_says_so_and_loses_nothing(space, limit):
    done = space.run("pipeline: {processors: [{sleep: {duration: 0s}}]}", range(5), **at_most(limit))
    if done.returncode:
        assert done.returncode in (1, 2) and "descriptors" in done.stderr, done.stderr
        assert fanfold("run", space.flow, "-i", space.input, "-o", space.output, "--resume").returncode == 0
    assert space.results() == list(range(5))


def test_an_item_is_not_blamed():
    with pytest.raises(Abort, match="ran out of file descriptors"):
        locate(OSError(errno.EMFILE, "Too many open files"), None)

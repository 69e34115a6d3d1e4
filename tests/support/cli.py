"""Runs the real command, as a user would."""

import json
import socket
import subprocess
import sys
import threading
import time
from contextlib import closing, suppress
from http.client import HTTPConnection

COMMAND = [sys.executable, "-m", "fanfold"]
PATIENT = [
    sys.executable,
    "-c",
    "from fanfold.runtime import services; services._MOST_HELD_SECONDS, services._HELD_POLL_SECONDS = 60, 0.2\n"
    "from fanfold.__main__ import main; main()",
]
"""The command, for a test in which fifty calls must fail in a row, however long a busy machine takes over each."""


def fanfold(*arguments, stdin=None, timeout=120, command=COMMAND, **options):
    """Runs it to its end. The result has `returncode`, and `stdout` and `stderr` as text."""
    data = stdin.encode() if isinstance(stdin, str) else stdin or b""
    done = subprocess.run([*command, *map(str, arguments)], input=data, capture_output=True, timeout=timeout, **options)
    done.stdout, done.stderr = done.stdout.decode(errors="replace"), done.stderr.decode(errors="replace")
    assert "Traceback" not in done.stderr, done.stderr
    return done


def start(*arguments, command=COMMAND, **options):
    """Starts it with text pipes. Prefer the `started` fixture, which also ends it."""
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([*command, *map(str, arguments)], **(pipes | options))


def last_run():
    return json.loads(fanfold("runs", "show", "last", "--json").stdout)


def json_lines(text):
    return [json.loads(line) for line in text.splitlines()]


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_until(condition, timeout=60):
    give_up = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < give_up, "the condition never held"
        time.sleep(0.01)
    return result


def is_open(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def wait_for_port(port):
    wait_until(lambda: is_open(port))


def status_of(port, path, body=None):
    """Gives the status of the reply to a GET, or to a POST if there is a body."""
    with closing(HTTPConnection("127.0.0.1", port, timeout=60)) as connection:
        connection.request("GET" if body is None else "POST", path, None if body is None else json.dumps(body))
        return connection.getresponse().status


class Said:
    """Collects what a started command writes to standard error."""

    def __init__(self, process):
        self.text, self._process = "", process
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def _read(self):
        with suppress(ValueError):  # The test has closed the pipe.
            for line in self._process.stderr:
                self.text += line

    def wait_for(self, words):
        wait_until(lambda: words in self.text or not self._reader.is_alive())
        assert words in self.text, self.text

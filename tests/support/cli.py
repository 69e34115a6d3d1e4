"""Runs the real command, as a user would."""

import json
import socket
import subprocess
import sys
import time

COMMAND = [sys.executable, "-m", "fanfold"]


def fanfold(*arguments, stdin=None, timeout=120, **options):
    """Runs it to its end. The result has `returncode`, and `stdout` and `stderr` as text."""
    data = stdin.encode() if isinstance(stdin, str) else stdin or b""
    done = subprocess.run([*COMMAND, *map(str, arguments)], input=data, capture_output=True, timeout=timeout, **options)
    done.stdout, done.stderr = done.stdout.decode(errors="replace"), done.stderr.decode(errors="replace")
    assert "Traceback" not in done.stderr, done.stderr
    return done


def start(*arguments, **options):
    """Starts it with text pipes. Prefer the `started` fixture, which also ends it."""
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([*COMMAND, *map(str, arguments)], **(pipes | options))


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

"""A real Temporal server on loopback, which keeps its state in memory and asks nobody for anything."""

import os
import subprocess
from contextlib import contextmanager

from support.cli import free_port, wait_for_port, wait_until

_OFFLINE = ["--disable-config-file", "--disable-config-env"]


def temporal(address, *arguments):
    """Runs Temporal's own command against that server."""
    command = ["temporal", *arguments, "--address", address, *_OFFLINE]
    return subprocess.run(command, capture_output=True, text=True, timeout=60)


@contextmanager
def dev_server(settings=()):
    """Gives its address. `settings` are dynamic configuration values, each as `KEY=JSON`."""
    port = free_port()
    command = ["temporal", "server", "start-dev", "--ip", "127.0.0.1", "--headless", "--port", str(port), *_OFFLINE]
    for setting in ("frontend.enableServerVersionCheck=false", *settings):
        command += ["--dynamic-config-value", setting]
    environment = os.environ | {"TEMPORAL_VERSION_CHECK_DISABLED": "1"}
    with subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            address = f"127.0.0.1:{port}"
            wait_for_port(port)
            wait_until(lambda: temporal(address, "workflow", "count").returncode == 0)
            yield address
        finally:
            server.kill()

"""Real servers on loopback, each with a free port and a folder of its own: PostgreSQL, Redis and moto's S3."""

import glob
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlsplit

from support.cli import free_port, is_open, wait_until

PASSWORD = "pg-s3cret/word"
QUIET = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}


class Missing(Exception):
    """A server's program is not installed."""


def find_program(name, *patterns):
    found = [path for pattern in patterns for path in sorted(glob.glob(pattern), reverse=True)]
    if not (path := next(iter(found), None) or shutil.which(name)):
        raise Missing(f"{name} is not installed")
    return path


@contextmanager
def _serving(command, is_ready, ending=signal.SIGKILL, **options):
    with subprocess.Popen(list(map(str, command)), **QUIET, **options) as server:
        try:
            wait_until(lambda: server.poll() is not None or is_ready())
            assert server.poll() is None, f"{command[0]} did not start"
            yield server
        finally:
            server.send_signal(ending)


def _answers(connect, error):
    try:
        connect()
    except error:
        return False
    return True


def _unprivileged_in(folder):
    """PostgreSQL and PgBouncer refuse to run as root."""
    if os.geteuid() != 0:
        return {"cwd": folder}
    shutil.chown(folder, "nobody")
    return {"cwd": folder, "user": "nobody"}


@contextmanager
def postgres_server(*settings):
    """Gives the DSN."""
    import psycopg

    initdb, port = Path(find_program("initdb", "/usr/lib/postgresql/*/bin/initdb")), free_port()
    dsn = f"postgres://fanfold:{PASSWORD.replace('/', '%2F')}@127.0.0.1:{port}/postgres?sslmode=disable"
    with tempfile.TemporaryDirectory() as folder:
        who = _unprivileged_in(folder)
        Path(folder, "password").write_text(PASSWORD)
        login = ["-U", "fanfold", "-A", "password", "--pwfile", "password"]
        subprocess.run([initdb, "-D", "data", "-E", "UTF8", "--no-locale", "-N", *login], check=True, **QUIET, **who)
        command = [initdb.with_name("postgres"), "-D", "data", "-h", "127.0.0.1", "-p", port, "-k", ""]
        command += [f"--{setting}" for setting in settings]

        def is_ready():
            return _answers(lambda: psycopg.connect(dsn).close(), psycopg.OperationalError)

        with _serving(command, is_ready, signal.SIGQUIT, **who):
            yield dsn


@contextmanager
def pgbouncer(dsn):
    """Gives a DSN for the same database, where each transaction may get another of three server connections."""
    import psycopg

    program, port, behind = find_program("pgbouncer", "/usr/sbin/pgbouncer"), free_port(), urlsplit(dsn).port
    pooled = dsn.replace(f":{behind}/", f":{port}/")
    with tempfile.TemporaryDirectory() as folder:
        who = _unprivileged_in(folder)
        Path(folder, "pgbouncer.ini").write_text(
            f"[databases]\npostgres = host=127.0.0.1 port={behind} user=fanfold password={PASSWORD}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\nauth_type = any\n"
            "pool_mode = transaction\ndefault_pool_size = 3\nserver_round_robin = 1\n"
        )

        def is_ready():
            return _answers(lambda: psycopg.connect(pooled).close(), psycopg.OperationalError)

        with _serving([program, "pgbouncer.ini"], is_ready, **who):
            yield pooled


@contextmanager
def redis_server():
    """Gives the URL."""
    import redis

    port = free_port()
    url = f"redis://:redis-s3cret@127.0.0.1:{port}/0"
    command = [find_program("redis-server"), "--bind", "127.0.0.1", "--port", port, "--requirepass", "redis-s3cret"]
    with (
        tempfile.TemporaryDirectory() as folder,
        redis.Redis.from_url(url) as client,
        _serving([*command, "--save", ""], lambda: _answers(client.ping, redis.ConnectionError), cwd=folder),
    ):
        yield url


def aws_environment(endpoint):
    """With these, no AWS library looks anywhere but at the endpoint."""
    return {
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_ACCESS_KEY_ID": "dummy-id",
        "AWS_SECRET_ACCESS_KEY": "dummy-secret",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "NO_PROXY": "127.0.0.1",
    }


@contextmanager
def s3_server():
    """Gives the endpoint."""
    port = free_port()
    endpoint = f"http://127.0.0.1:{port}"

    command = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", port]
    with _serving(command, lambda: is_open(port), env=os.environ | aws_environment(endpoint)):
        yield endpoint

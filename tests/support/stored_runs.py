"""Runs that a release has left unfinished, kept as files that can be put back in any folder.

`PYTHONPATH=RELEASE/src python tests/support/stored_runs.py tests/journal/format-N/runs [NAME...]` has that release run
each scenario, and stores those that the folder lacks. A stored run holds its journal, its working folder, and what the
service had been asked. The folder and the server's address are stored as placeholders.
"""

import base64
import hmac
import json
import os
import signal
import sqlite3
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import closing, suppress
from dataclasses import dataclass, field
from http.client import HTTPConnection
from pathlib import Path
from zlib import crc32

import lz4.block
import msgspec
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

if __name__ == "__main__":
    sys.path[0] = str(Path(__file__).parents[1])

from support.cli import free_port, wait_for_port, wait_until
from support.service import Service

SMALL_LIMITS = {"STREAMED_BYTES": 200, "BLOCK_BYTES": 64}
"""They make a small document stream, and a small input take many blocks."""
_MAIN = f"""
from fanfold.base import limits
vars(limits).update({SMALL_LIMITS})
from fanfold.__main__ import main
main()
"""
_COMPRESSED = 7
_KEY = "3c" * 32
_FILES = ("-i", "in.jsonl", "-o", "out.jsonl")


@dataclass(frozen=True)
class Scenario:
    flow: str
    records: list
    """The lines of `in.jsonl`, or the requests to a server."""
    options: tuple = _FILES
    fix: tuple = ("", "")
    """The text of the flow that makes items fail, and what replaces it."""
    stop: signal.Signals | None = None
    """It is sent once the service holds a call, or a server has answered the records."""
    serves: bool = False
    later: list = field(default_factory=list)
    """The records of a second run of the same flow."""
    script: bool = False
    """The flow is a Python script."""
    overlapping_calls: int = 0
    """An unbroken run has the same result only if that many calls are made before the first is answered."""

    def write(self, site, records, *, fixed):
        flow = self.flow.replace(*self.fix) if fixed else self.flow
        (site.work / "flow.yaml").write_text(flow.replace("http://SERVICE", site.service.url))
        if records is not None:
            (site.work / "in.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))


def service_for(name):
    """A journal holds digests of the flow and of requests, so a scenario's service has the same port every time."""

    def bind():
        with suppress(OSError):  # Another test of the scenario has the port.
            return Service(20_000 + crc32(name.encode()) % 10_000)

    return wait_until(bind)


class Site:
    """A working folder, a journal, and a service that answers with what it is sent.

    While `is_broken`, the service refuses a body that says "refuse", and leaves one that says "hold" unanswered.
    """

    def __init__(self, folder, service):
        self.folder, self.work, self.home = folder, folder / "work", folder / "home"
        self.work.mkdir(parents=True)
        self.service, self.port = service, free_port()
        self.is_broken, self.accepted, self.held, self._released = False, [], [], threading.Event()
        self.overlapping_calls = 0
        self.variables = {"FANFOLD_HOME": str(self.home), "FANFOLD_VAR_SERVICE": service.url}
        self.variables |= {"FANFOLD_KEY": _KEY, "FANFOLD_SECRET_LAB_KEY": "the-key-of-the-lab"}
        self.places = {"/FOLDER": str(folder), "SERVER:PORT": f"127.0.0.1:{self.port}"}
        service.respond = self._respond

    def _respond(self, request):
        call = [request.path, request.body.decode(), request.headers["Idempotency-Key"]]
        if self.is_broken and b"hold" in request.body:
            self.held.append(call)
            self._released.wait(60)
        elif self.is_broken and b"refuse" in request.body:
            return 400, {}
        else:
            self.accepted.append(call)
            wait_until(lambda: len(self.accepted) >= self.overlapping_calls)
        return 200, request.body

    def run(self, scenario, records, stop=None):
        """Runs the command, and gives its exit code."""
        listen = ("--listen", self.places["SERVER:PORT"]) if scenario.serves else ()
        arguments = ("flow.yaml",) if scenario.script else ("-c", _MAIN, "run", "flow.yaml", *scenario.options, *listen)
        environment = os.environ | self.variables
        with subprocess.Popen([sys.executable, *arguments], cwd=self.work, env=environment) as process:
            try:
                if scenario.serves:
                    self._post(records)
                    process.send_signal(stop or signal.SIGTERM)
                elif stop:
                    wait_until(lambda: self.held or process.poll() is not None)
                    time.sleep(1)  # The calls that are not held end, and are recorded.
                    process.send_signal(stop)
                return process.wait(60)
            finally:
                process.kill()
                self._released.set()

    def _post(self, records):
        wait_for_port(self.port)
        for record in records:
            with closing(HTTPConnection("127.0.0.1", self.port, timeout=30)) as connection:
                connection.request("POST", "/in", json.dumps(record), {"Content-Type": "application/json"})
                assert connection.getresponse().status < 300

    def results(self):
        return {path.relative_to(self.work).as_posix(): path.read_text() for path in self._files("work/out*")}

    def _files(self, pattern):
        found = {*self.folder.glob(pattern), *self.folder.glob(f"{pattern}/**/*")}
        return sorted(path for path in found if path.is_file())

    def store(self, target):
        places = {value: name for name, value in self.places.items()}
        databases = {self._name(path): _dump(path, places) for path in self._files("home") if _is_database(path)}
        files = {
            self._name(path): _stored_file(path, places)
            for path in self._files("*")
            if not (_is_database(path) or path.name.endswith((".lock", "-wal", "-shm")))
        }
        stored = {"accepted": self.accepted, "held": self.held, "files": files, "databases": databases}
        target.write_text(json.dumps(stored, separators=(",", ":")) + "\n")

    def _name(self, path):
        return path.relative_to(self.folder).as_posix()

    def restore(self, source):
        stored = json.loads(source.read_text())
        self.accepted, self.held = stored["accepted"], stored["held"]
        for name in [*stored["files"], *stored["databases"]]:
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        for name, file in stored["files"].items():
            text = file.get("text")
            data = base64.b64decode(file["bytes"]) if text is None else _moved(text, self.places).encode()
            (self.folder / name).write_bytes(data.ljust(file.get("size", 0), b"\0"))
            os.utime(self.folder / name, ns=(file["modified"], file["modified"]))
        for name, script in stored["databases"].items():
            with closing(sqlite3.connect(self.folder / name)) as database:
                database.executescript(script)
                _move_rows(database, self.places)


def _is_database(path):
    return path.suffix in (".db", ".sqlite")


def _stored_file(path, places):
    data, modified = path.read_bytes(), path.stat().st_mtime_ns
    if b"\0" in data:
        return {"bytes": base64.b64encode(data.rstrip(b"\0")).decode(), "size": len(data), "modified": modified}
    return {"text": _moved(data.decode(), places), "modified": modified}


def _dump(path, places):
    with closing(sqlite3.connect(path)) as database:
        _move_rows(database, places)
        (version,) = database.execute("PRAGMA user_version").fetchone()
        return "\n".join([f"PRAGMA journal_mode = WAL; PRAGMA user_version = {version};", *database.iterdump()])


def _move_rows(database, places):
    database.create_function("moved", 1, lambda value: _moved(value, places))
    columns = "SELECT t.name, c.name FROM sqlite_schema t, pragma_table_info(t.name) c WHERE t.type = 'table'"
    for table, column in database.execute(columns).fetchall():
        database.execute(f'UPDATE "{table}" SET "{column}" = moved("{column}") WHERE "{column}" != moved("{column}")')
    database.commit()


def _moved(value, places):
    """Replaces the places in every text, also within MessagePack and encrypted values."""
    if isinstance(value, str):
        for old, new in places.items():
            value = value.replace(old, new)
    elif isinstance(value, bytes) and value.startswith(b"\xc1"):
        return _moved_within_encrypted(value, places)
    elif isinstance(value, bytes) and any(place.encode() in value for place in places):
        with suppress(msgspec.DecodeError):
            return msgspec.msgpack.encode(_moved(msgspec.msgpack.decode(value), places))
    elif isinstance(value, msgspec.msgpack.Ext):
        return msgspec.msgpack.Ext(value.code, _moved(value.data, places))
    elif isinstance(value, dict):
        return {_moved(key, places): _moved(inner, places) for key, inner in value.items()}
    elif isinstance(value, list | tuple):
        return type(value)(_moved(inner, places) for inner in value)
    return value


def _moved_within_encrypted(value, places):
    cipher = AESGCM(hmac.digest(bytes.fromhex(_KEY), b"encryption", "sha256"))
    header, nonce, encrypted = value[:9], value[9:21], value[21:]
    secrets, data = msgspec.msgpack.decode(cipher.decrypt(nonce, encrypted, b""))
    outer = msgspec.msgpack.decode(data)
    if isinstance(outer, msgspec.msgpack.Ext) and outer.code == _COMPRESSED:
        data = lz4.block.decompress(outer.data)
    if (moved := _moved([secrets, data], places)) == [secrets, data]:
        return value
    plain = msgspec.msgpack.encode(moved)
    nonce = hmac.digest(nonce, plain, "sha256")[:12]
    return header + nonce + cipher.encrypt(nonce, plain, b"")


def main(target, *names):
    from support.stored_scenarios import SCENARIOS

    Path(target).mkdir(parents=True, exist_ok=True)
    for name in names or SCENARIOS:
        if not (path := Path(target, f"{name}.json")).exists():
            with tempfile.TemporaryDirectory() as folder, service_for(name) as service:
                site, scenario = Site(Path(folder).resolve(), service), SCENARIOS[name]
                site.is_broken = True
                scenario.write(site, scenario.records, fixed=False)
                print(f"{name}: exit code {site.run(scenario, scenario.records, scenario.stop)}", flush=True)
                site.store(path)


if __name__ == "__main__":
    main(*sys.argv[1:])

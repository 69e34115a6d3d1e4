"""Reads and writes files without a flow, and measures the command's memory."""

import os
import subprocess
import sys

from fanfold.base.errors import ItemError
from fanfold.runtime.clock import run_without_loop
from fanfold.runtime.session import RunOptions, Session
from fanfold.runtime.streaming import StreamedPaths
from support.cli import COMMAND

ECHO = "pipeline:\n  processors: []\n"

# A child starts with its parent's peak, so the parent must be small.
_MEASURE = """
import resource, subprocess, sys
code = subprocess.call(sys.argv[1:])
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss, file=sys.stderr)
sys.exit(code)
"""


class Collector:
    """A feed that keeps each body, or for an unreadable record its error."""

    def __init__(self, paths=None):
        self.session, self.streamed_paths = Session(RunOptions()), paths or StreamedPaths()
        self.blocks, self.records = [], []

    async def push(self, records):
        if records.bodies:
            self.blocks.append(records)
        elif records.acknowledge:
            records.acknowledge(None)
        self.records += [records.error] if records.error else records.bodies

    async def drain(self):
        pass

    def read(self, source, cursor=None):
        source.check()
        run_without_loop(source.run(self, cursor))
        return [str(record) if isinstance(record, ItemError) else record for record in self.records]


def cut(data, size):
    return [data[at : at + size] for at in range(0, len(data), size)]


def write(sink, *blocks):
    """Gives what each block had refused."""
    session = Session(RunOptions())
    run_without_loop(sink.open(session))
    sink.begin()
    try:
        return [sink.write_bodies(block) for block in blocks]
    finally:
        run_without_loop(sink.aclose())


def start_measured(*arguments, **options):
    command = [sys.executable, "-c", _MEASURE, *COMMAND, *map(str, arguments)]
    return subprocess.Popen(command, stderr=subprocess.PIPE, **options)


def finish_measured(process):
    """The exit code, the log, and the peak of resident memory in MiB."""
    log, _, peak = process.communicate(timeout=300)[1].decode().rstrip().rpartition("\n")
    assert "Traceback" not in log, log
    return process.returncode, log, int(peak) / (2**20 if os.uname().sysname == "Darwin" else 2**10)

"""Runs the real command with workers, and sees how much of the work they did."""

import re
import subprocess
import sys
from pathlib import Path

from fanfold import runs
from fanfold.formats.json import shown_json

_COUNTING = """
import sys
from fanfold.cli import main
from fanfold.scaling.cores.ranges import Cutter, FileCutter
from fanfold.scaling.cores.site_workers import SiteWorkers
from fanfold.scaling.cores.streams import StreamCutter

for cutter in Cutter, FileCutter, StreamCutter:
    cutter.learn = lambda *given, learn=cutter.learn: print("a range", file=sys.stderr) or learn(*given)

async def ask(*given, ask=SiteWorkers.ask):
    if answer := await ask(*given):
        print("a range", file=sys.stderr)
    return answer

SiteWorkers.ask = ask
main()
"""


def outcome(command, workers, *files):
    """All that a user can see of a run, and the number of ranges or steps that workers finished."""
    for file in files:
        file.unlink(missing_ok=True)
    arguments = [sys.executable, "-c", _COUNTING, *map(str, command), "--workers", str(workers)]
    done = subprocess.run(arguments, capture_output=True, timeout=120)
    said = done.stderr.decode()
    assert "Traceback" not in said, said
    ranges = said.count("a range\n")
    said = re.sub(r"a range\n| in [\d.]+ s|(?<=runs )(resume|retry|failures) \w+|.*--resume carries one on\n", "", said)
    seen = {"exit": done.returncode, "said": said, "stdout": done.stdout, "files": [*map(Path.read_bytes, files)]}
    return seen | ({} if "--no-journal" in command else on_record()), ranges


def on_record():
    run = runs.show("last")
    counts = [run.status, run.succeeded, run.failed, run.dropped, run.pending]
    return {"counts": counts, "failures": shown_json(list(runs.failures("last"))).decode()}


def same_with_workers(command, *files, workers=2, least_ranges=2):
    alone, _ = outcome(command, 1, *files)
    together, ranges = outcome(command, workers, *files)
    assert [name for name in alone if alone[name] != together[name]] == [], together["said"]
    assert ranges >= least_ranges
    return together


def children_of(pid):
    listed = subprocess.run(["ps", "-A", "-o", "pid=,ppid="], capture_output=True, text=True).stdout
    return [int(child) for child, parent in map(str.split, listed.splitlines()) if int(parent) == pid]


def is_running(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True).stdout.strip()
    return state[:1] not in ("", "Z")

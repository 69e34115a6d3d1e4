"""Writes pipelines for tests, from Python values."""

import json

import fanfold
from support import cli

SPLIT = {"unarchive": {"format": "json_array"}}
GATHER = {"archive": {"format": "json_array"}}
FAIL_ON_TWO = {"mapping": 'root = if this == 2 { throw("two") }'}


def config(*processors, **sections):
    return json.dumps({"pipeline": {"processors": processors}, **sections}, indent=1)


def process(body, *processors, **sections):
    """The text of each resulting message, with a `!` before one that failed."""
    with fanfold.loads(config(*processors, **sections)) as flow:
        return ["!" * bool(message.error) + message.text() for message in flow.run(body).messages]


def flow_file(folder, *processors, **sections):
    path = folder / "flow.yaml"
    path.write_text(config(*processors, **sections))
    return path


def run(folder, *processors, stdin="", arguments=(), **sections):
    """Runs the command in the folder."""
    return cli.fanfold("run", flow_file(folder, *processors, **sections), *arguments, stdin=stdin, cwd=folder)


def counts(done):
    """Succeeded, failed, dropped and pending, from the summary."""
    summary = next(line for line in done.stderr.splitlines() if " read = " in line)
    return tuple(int(part.split()[0].replace(",", "")) for part in summary.partition(" = ")[2].split(" + "))

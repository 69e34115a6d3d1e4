"""Times one job that splits, calls and gathers in fanfold, streamable, aiostream and DBOS, and prints Markdown.

    python -m venv peers && peers/bin/pip install streamable aiostream dbos
    python benchmarks/peers.py peers/bin/python

Each measurement is a process of its own on one core, and its output is checked.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from harness import inputs, report
from harness.bench import Bench
from harness.processes import PROGRAMS, Command

_ORDERS = 30_000
_WAYS = {
    "fanfold": ("fanfold", 1),
    "fanfold_unrecorded": ("fanfold, with no journal", 1),
    "streamable_flat": ("streamable, flattened and regrouped", 1 / 5),
    "streamable_nested": ("streamable, with `asyncio.gather` for an order", 1 / 5),
    "aiostream_flat": ("aiostream, flattened and regrouped", 1 / 30),
    "aiostream_nested": ("aiostream, with `asyncio.gather` for an order", 1 / 5),
    "dbos": ("DBOS, on SQLite", 1 / 200),
}
"""Each with its title and its share of the input, so that all take a few seconds."""


def expected(source: Path) -> list[dict[str, Any]]:
    return [
        {
            "order_id": order["order_id"],
            "lines": [{"sku": item["sku"], "total": item["quantity"] * 3} for item in order["items"]],
        }
        for order in map(json.loads, source.read_text().splitlines())
    ]


def microseconds(bench: Bench, python: str, way: str, orders: int) -> list[float]:
    """Gives the CPU time and the wall time for an item."""
    source, target = bench.input(inputs.orders, orders), bench.folder / "output.jsonl"
    target.unlink(missing_ok=True)
    command = Command([python, PROGRAMS / "peers.py", way, source, target], {"FANFOLD_HOME": bench.folder / "home"})
    printed = subprocess.run(command.pinned(), env=command.environment(), stdout=subprocess.PIPE, check=True).stdout
    if list(map(json.loads, target.read_text().splitlines())) != (results := expected(source)):
        sys.exit(f"{way} gave the wrong output")
    items = sum(len(result["lines"]) for result in results)
    return [float(seconds) * 1e6 / items for seconds in printed.split()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("python", help="the Python that has the other libraries")
    parser.add_argument("--scale", type=float, default=1, metavar="F", help="multiplies the size of every input")
    parser.add_argument("--runs", type=int, default=3, metavar="N", help="take the least cost of N runs")
    arguments = parser.parse_args()
    print(f"{report.hardware()}\n")
    costs: dict[str, list[list[float]]] = {way: [] for way in _WAYS}
    with tempfile.TemporaryDirectory(prefix="fanfold-benchmark-") as folder:
        bench = Bench(Path(folder), arguments.scale, arguments.runs)
        for _ in range(bench.runs):  # They take turns, so that the machine's drift affects all alike.
            for way, (_, share) in _WAYS.items():
                python = sys.executable if way.startswith("fanfold") else arguments.python
                costs[way].append(microseconds(bench, python, way, bench.scaled(round(_ORDERS * share))))
    least = {way: [min(each) for each in zip(*runs, strict=True)] for way, runs in costs.items()}
    table = report.Table("Run by", "CPU µs for an item", "Times fanfold's CPU time", "Times its wall time")
    for way, (cpu, wall) in least.items():
        table.row(_WAYS[way][0], *map(report.figure, (cpu, cpu / least["fanfold"][0], wall / least["fanfold"][1])))
    table.finish()


if __name__ == "__main__":
    main()

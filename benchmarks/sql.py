"""The cost of inserting rows into PostgreSQL and SQLite, against a loop on each client's `executemany`.

    python benchmarks/sql.py [ROWS] [--driver NAME]

Each side is a whole process that reads the same JSON lines and fills the table of examples/s3-to-postgres.
The exit code is 1 if fanfold costs over 1.5 times as much, in CPU or in wall time.
"""

import argparse
import json
import os
import resource
import sqlite3
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parents[1]
sys.path[0] = str(ROOT / "tests")

import psycopg  # noqa: E402
import yaml  # noqa: E402
from support.stores import postgres_server  # noqa: E402

MOST = 1.5
ROUNDS = 3
CLIENTS = {
    "postgres": {"client": "psycopg", "mark": "%s", "options": ""},
    "sqlite": {"client": "sqlite3", "mark": "?", "options": "uri=True"},
}
LOOP = """
import itertools, json, os, sys, {client}
INSERT = "INSERT INTO order_lines VALUES ({mark}, {mark}, {mark}, {mark}, {mark}) ON CONFLICT DO NOTHING"
with open(sys.argv[1], "rb") as file, {client}.connect(os.environ["DATABASE_URL"], {options}) as connection:
    rows = ((r["export_id"], r["id"], r["sku"], r["category"], r["total_cents"]) for r in map(json.loads, file))
    while batch := list(itertools.islice(rows, 2000)):
        connection.cursor().executemany(INSERT, batch)
        connection.commit()
"""


def prepare(driver: str, folder: Path, rows: int) -> tuple[str, dict[str, list[object]]]:
    """The statement that makes the table, and each side's arguments."""
    output = yaml.safe_load((ROOT / "examples/s3-to-postgres/flow.yaml").read_text())["output"]
    insert, flow, lines = output["sql_insert"], folder / "flow.yaml", folder / "lines.jsonl"
    insert["args_mapping"] = insert["args_mapping"].replace("@export_id", "this.export_id")
    insert["driver"] = driver
    flow.write_text(yaml.safe_dump({"output": output}))
    with lines.open("w") as file:
        for n in range(rows):
            line = {"export_id": "e", "id": n, "sku": f"BK-{n % 997}", "category": "books", "total_cents": n * 7}
            print(json.dumps(line), file=file)
    sides = {
        "loop": ["-c", LOOP.format(**CLIENTS[driver]), lines],
        "fanfold": ["-m", "fanfold", "run", flow, "-i", lines],
    }
    return insert["init_statement"], sides


def measure(arguments: list[object]) -> tuple[float, float]:
    """Seconds of the client's CPU, and of wall time."""

    def cpu() -> float:
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    before, began = cpu(), time.monotonic()
    subprocess.run([sys.executable, *map(str, arguments)], check=True, capture_output=True)
    return cpu() - before, time.monotonic() - began


def compare(driver: str, dsn: str, db: Any, folder: Path, rows: int) -> bool:
    os.environ.update(DATABASE_URL=dsn, FANFOLD_HOME=str(folder))
    table, sides = prepare(driver, folder, rows)
    costs: dict[str, list[tuple[float, float]]] = {name: [] for name in sides}
    for name in [*sides] * ROUNDS:
        db.execute("DROP TABLE IF EXISTS order_lines")
        db.execute(table)
        costs[name].append(measure(sides[name]))
        assert db.execute("SELECT count(*) FROM order_lines").fetchall() == [(rows,)]
    best = {name: list(map(min, zip(*costs[name], strict=True))) for name in sides}
    ratios = [ours / theirs for ours, theirs in zip(best["fanfold"], best["loop"], strict=True)]
    print(f"{driver}: {rows:,} rows, best of {ROUNDS}\n{'':8} {'CPU s':>7} {'wall s':>7}")
    for name, (cpu, wall) in {**best, "ratio": ratios}.items():
        print(f"{name:8} {cpu:7.2f} {wall:7.2f}")
    return max(ratios) <= MOST


def main(driver: str, rows: int) -> bool:
    with tempfile.TemporaryDirectory() as folder:
        if driver == "sqlite":
            with closing(sqlite3.connect(dsn := f"file:{folder}/shop.db", uri=True)) as db:
                return compare(driver, dsn, db, Path(folder), rows)
        with postgres_server() as dsn, psycopg.connect(dsn, autocommit=True) as db:
            return compare(driver, dsn, db, Path(folder), rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("rows", nargs="?", type=int, default=200_000)
    parser.add_argument("--driver", choices=CLIENTS, help="default: both")
    asked = parser.parse_args()
    verdicts = [main(driver, asked.rows) for driver in ([asked.driver] if asked.driver else CLIENTS)]
    sys.exit(not all(verdicts))

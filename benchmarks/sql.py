"""The cost of inserting rows into PostgreSQL, against psycopg's own batched insert.

    python benchmarks/sql.py [ROWS]

Each side is a whole process that reads the same JSON lines and fills the table of examples/s3-to-postgres.
The exit code is 1 if fanfold costs over 1.5 times as much, in CPU or in wall time.
"""

import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).parents[1]
sys.path[0] = str(ROOT / "tests")

import psycopg  # noqa: E402
import yaml  # noqa: E402
from support.stores import postgres_server  # noqa: E402

MOST = 1.5
ROUNDS = 3
PSYCOPG = """
import itertools, json, os, sys, psycopg
INSERT = "INSERT INTO order_lines VALUES (%s, %s, %s, %s, %s) ON CONFLICT DO NOTHING"
with open(sys.argv[1], "rb") as file, psycopg.connect(os.environ["DATABASE_URL"]) as connection:
    rows = ((r["export_id"], r["id"], r["sku"], r["category"], r["total_cents"]) for r in map(json.loads, file))
    while batch := list(itertools.islice(rows, 2000)):
        connection.cursor().executemany(INSERT, batch)
        connection.commit()
"""


def prepare(folder: Path, rows: int) -> tuple[str, dict[str, list[object]]]:
    """The statement that makes the table, and each side's arguments."""
    output = yaml.safe_load((ROOT / "examples/s3-to-postgres/flow.yaml").read_text())["output"]
    insert, flow, lines = output["sql_insert"], folder / "flow.yaml", folder / "lines.jsonl"
    insert["args_mapping"] = insert["args_mapping"].replace("@export_id", "this.export_id")
    flow.write_text(yaml.safe_dump({"output": output}))
    with lines.open("w") as file:
        for n in range(rows):
            line = {"export_id": "e", "id": n, "sku": f"BK-{n % 997}", "category": "books", "total_cents": n * 7}
            print(json.dumps(line), file=file)
    sides = {"psycopg": ["-c", PSYCOPG, lines], "fanfold": ["-m", "fanfold", "run", flow, "-i", lines]}
    return insert["init_statement"], sides


def measure(arguments: list[object]) -> tuple[float, float]:
    """Seconds of the client's CPU, and of wall time."""

    def cpu() -> float:
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    before, began = cpu(), time.monotonic()
    subprocess.run([sys.executable, *map(str, arguments)], check=True, capture_output=True)
    return cpu() - before, time.monotonic() - began


def main(rows: int) -> bool:
    with tempfile.TemporaryDirectory() as folder, postgres_server() as dsn, psycopg.connect(dsn, autocommit=True) as db:
        os.environ.update(DATABASE_URL=dsn, FANFOLD_HOME=folder)
        table, sides = prepare(Path(folder), rows)
        costs: dict[str, list[tuple[float, float]]] = {name: [] for name in sides}
        for name in [*sides] * ROUNDS:
            db.execute(f"DROP TABLE IF EXISTS order_lines; {table}")
            costs[name].append(measure(sides[name]))
            assert db.execute("SELECT count(*) FROM order_lines").fetchone() == (rows,)
    best = {name: list(map(min, zip(*costs[name], strict=True))) for name in sides}
    ratios = [ours / theirs for ours, theirs in zip(best["fanfold"], best["psycopg"], strict=True)]
    print(f"{rows:,} rows, best of {ROUNDS}\n{'':8} {'CPU s':>7} {'wall s':>7}")
    for name, (cpu, wall) in {**best, "ratio": ratios}.items():
        print(f"{name:8} {cpu:7.2f} {wall:7.2f}")
    return max(ratios) <= MOST


if __name__ == "__main__":
    sys.exit(not main(int(sys.argv[1]) if len(sys.argv) > 1 else 200_000))

"""Measures what metrics, windows and groups cost, as ratios to the same flow without them. It prints Markdown."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

SIZES = (50_000, 500_000)
STEPS = "pipeline: {processors: [mapping: root = this.qty * 2, mapping: root = this + 1]}\n"
ROWS = {
    "Two mappings": ("", []),
    "With `--metrics`": ("", ["--metrics", "0"]),
    "In windows of 1,000": ("buffer: {system_window: {timestamp_mapping: root = this.at, size: 10s}}", []),
    "In groups of 4, with member keys": (
        "buffer: {group: {key: '${! this.order }', size: '4', member_key: '${! this.id }'}}",
        [],
    ),
}


def measure(folder: Path, buffer: str, options: list[str]) -> tuple[float, float]:
    """Gives CPU seconds and MiB."""
    (folder / "flow.yaml").write_text(STEPS + buffer)
    command = [sys.executable, "-m", "fanfold", "run", "flow.yaml", "-i", "in.jsonl", "-o", "out.jsonl", "-q"]
    environment = os.environ | {"FANFOLD_HOME": str(folder / "home"), "FANFOLD_WORKERS": "1"}
    with subprocess.Popen([*command, *options], cwd=folder, env=environment) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"the run with {buffer or options} failed")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def main() -> None:
    print("| Flow | Messages | CPU, times the first row's | MiB |\n|---|---:|---:|---:|")
    with tempfile.TemporaryDirectory() as name:
        for size in map(int, sys.argv[1:] or SIZES):
            with open(Path(name, "in.jsonl"), "w") as lines:
                for n in range(size):
                    print(json.dumps({"id": n, "at": n / 100, "order": n // 4, "qty": 3}), file=lines)
            costs = {row: measure(Path(name), *how) for row, how in ROWS.items()}
            for row, (seconds, memory) in costs.items():
                print(f"| {row} | {size:,} | {seconds / costs['Two mappings'][0]:.1f} | {memory:.0f} |", flush=True)


if __name__ == "__main__":
    main()

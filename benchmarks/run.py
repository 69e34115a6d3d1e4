"""Times fanfold beside a plain loop, jq, DuckDB and Benthos, checks that their outputs agree, and prints Markdown."""

import argparse
import compileall
import sys
import tempfile
from pathlib import Path

from harness import report, wide, workloads
from harness.bench import Bench

import fanfold


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    known = [*workloads.NAMES, "wide", *wide.CASES, "all"]
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"{', '.join(known)} (default: those before wide)")
    parser.add_argument("--scale", type=float, default=1, metavar="F", help="multiplies the size of every input")
    parser.add_argument("--runs", type=int, default=1, metavar="N", help="take the least cost of N runs")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(known):
        parser.error(f"no workload is named {min(unknown)}; choose from {', '.join(known)}")
    if arguments.scale <= 0 or arguments.runs < 1:
        parser.error("--scale and --runs must be above 0")
    return arguments


def main() -> int:
    arguments = parse_arguments()
    asked = set(arguments.names or workloads.NAMES)
    parts = {
        workloads: [name for name in workloads.NAMES if asked & {name, "all"}],
        wide: [name for name in wide.CASES if asked & {name, "wide", "all"}],
    }
    compileall.compile_dir(Path(fanfold.__file__).parent, quiet=2)  # As pip does when it installs a wheel.
    print(f"{report.hardware()} Scale {arguments.scale:g}, runs {arguments.runs}.\n")
    failed = False
    with tempfile.TemporaryDirectory(prefix="fanfold-benchmark-") as folder:
        for part, names in parts.items():
            if names:
                table = part.run(Bench(Path(folder), arguments.scale, arguments.runs), names)
                table.finish()
                failed |= table.failed
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())

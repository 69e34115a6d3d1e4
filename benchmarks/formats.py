"""The cost of reading and writing each file format, against a bare loop on its library, and at ten times the size.

    python benchmarks/formats.py [NAME...] [--scale X] [--runs N]

Each side is a whole process that converts between the format and JSON lines, and their results must agree.
The bare loop reads and writes JSON with msgspec, which leaves little but the format's library. The exit code is 1 if
fanfold costs over 1.5 times its CPU, or if fanfold's memory grows with the input.
"""

import argparse
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from random import Random

from harness import inputs, outputs
from harness.bench import Bench, Job
from harness.processes import Cost, Failed, measure
from harness.report import Table, figure, hardware

MOST_CPU = 1.5
MOST_GROWTH = 1.25
LINES = ".jsonl"


@dataclass(frozen=True)
class Conversion:
    """programs/bare_formats.py has a function for each of the two suffixes."""

    source: str
    target: str
    rows: int
    options: tuple[str, ...] = ()
    may_hold: bool = False
    """The library holds the whole input, so memory is only reported."""


CONVERSIONS = {
    "parquet-in": Conversion(".parquet", LINES, 500_000),
    "parquet-out": Conversion(LINES, ".parquet", 500_000),
    "xlsx-in": Conversion(".xlsx", LINES, 100_000, may_hold=True),
    "xlsx-out": Conversion(LINES, ".xlsx", 20_000),
    "xml-in": Conversion(".xml", LINES, 100_000, ("--record", "sales/sale")),
}


def sales(random: Random, count: int) -> Iterator[inputs.Record]:
    for number in range(count):
        yield {
            "id": number,
            "sku": f"SKU-{random.randrange(5000):05}",
            "customer": f"customer {random.randrange(100_000)}",
            "region": random.choice(["north", "south", "east", "west"]),
            "qty": random.randint(1, 20),
            "price": random.randrange(500) + random.randint(1, 99) / 128,
            "paid": random.random() < 0.8,
        }


def converted(bench: Bench, source: Path, suffix: str) -> Path:
    job = Job(bench, source, suffix)
    measure(job.python("bare_formats.py"))
    return job.target.replace(source.with_suffix(suffix))


def job_for(bench: Bench, conversion: Conversion, rows: int, copies: int = 1) -> Job:
    content, lines = bench.input(sales, rows).read_bytes(), bench.folder / f"copies-{copies}{LINES}"
    with lines.open("wb") as file:
        file.writelines([content] * copies)
    source = lines if conversion.source == LINES else converted(bench, lines, conversion.source)
    return Job(bench, source, conversion.target)


def result(job: Job) -> outputs.Lines:
    return outputs.read(job.target if job.suffix == LINES else converted(job.bench, job.target, LINES))


def compare(bench: Bench, conversion: Conversion) -> tuple[Cost, Cost, Cost]:
    """Gives the costs of the bare loop, of fanfold, and of fanfold at ten times the size."""
    flow, rows = bench.folder / "flow.yaml", bench.scaled(conversion.rows)
    flow.write_text("pipeline: {processors: [{mapping: root = this}]}")
    job = job_for(bench, conversion, rows)
    bare, expected = job.cost(job.python("bare_formats.py")), result(job)
    ours = job.cost(job.redirected(flow, *conversion.options))
    outputs.check(result(job), expected)
    large = job_for(bench, conversion, rows, copies=10)
    return bare, ours, measure(large.redirected(flow, *conversion.options))


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(CONVERSIONS))
    parser.add_argument("--scale", type=float, default=1, help="multiplies the sizes; below 1, nothing is judged")
    parser.add_argument("--runs", type=int, default=3)
    asked = parser.parse_args()
    if unknown := set(asked.names).difference(CONVERSIONS):
        parser.error(f"unknown name {min(unknown)}")
    print(hardware(), end="\n\n")
    table = Table("Conversion", "Rows", "CPU s", "Times the bare loop", "Peak MiB", "At ten times the rows")

    def row(name: str) -> None:
        conversion = CONVERSIONS[name]
        with tempfile.TemporaryDirectory() as folder:
            bare, ours, large = compare(bench := Bench(Path(folder), asked.scale, asked.runs), conversion)
        figures = ours.cpu, ours.cpu / bare.cpu, ours.mib, large.mib
        table.row(name, f"{bench.scaled(conversion.rows):,}", *map(figure, figures))
        if asked.scale >= 1 and ours.cpu > MOST_CPU * bare.cpu:
            raise Failed(f"over {MOST_CPU} times the bare loop's CPU")
        if asked.scale >= 1 and large.mib > MOST_GROWTH * ours.mib and not conversion.may_hold:
            raise Failed("its memory grows with the input")

    for name in asked.names or CONVERSIONS:
        table.attempt(name, lambda name=name: row(name))
    table.finish()
    return not table.failed


if __name__ == "__main__":
    sys.exit(not main())

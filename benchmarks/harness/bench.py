"""What the workloads share: a folder, inputs, commands, and measurements whose output is checked."""

import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from random import Random

from harness import inputs, outputs
from harness.processes import PROGRAMS, Command, Cost, Skipped, measure, tool

FLOWS = Path(__file__).parent.parent / "flows"
Maker = Callable[[Random, int], Iterable[inputs.Record]]

_SMALLEST = 20


@dataclass(frozen=True)
class Bench:
    folder: Path
    scale: float
    runs: int

    def scaled(self, count: int) -> int:
        return max(_SMALLEST, round(count * self.scale))

    def input(self, make: Maker, count: int, suffix: str = ".jsonl") -> Path:
        path = self.folder / f"{make.__name__}-{count}{suffix}"
        if not path.exists():
            inputs.write(path, make(Random(1), count))
        return path

    def least(self, attempt: Callable[[], Cost], repeats: int = 1) -> Cost:
        """`repeats` multiplies the runs of what is short or close."""
        costs = [attempt() for _ in range(self.runs * repeats)]
        return Cost(min(c.cpu for c in costs), min(c.wall for c in costs), min(c.mib for c in costs))


@dataclass(frozen=True)
class Job:
    """An input file and an output file, and the programs that can get from one to the other."""

    bench: Bench
    source: Path
    suffix: str = ".jsonl"
    variables: tuple[tuple[str, object], ...] = ()
    """Every program gets these too."""

    @property
    def target(self) -> Path:
        return self.bench.folder / f"output{self.suffix}"

    def fanfold(self, flow: Path, *options: object, **variables: object) -> Command:
        words = [sys.executable, "-m", "fanfold", "run", flow, *options]
        return Command(words, self._variables(FANFOLD_HOME=self.bench.folder / "home", **variables))

    def redirected(self, flow: Path, *options: object) -> Command:
        """For a flow that has no input and output of its own."""
        return self.fanfold(flow, "--input", self.source, "--output", self.target, *options)

    def benthos(self, flow: Path, **variables: object) -> Command:
        return Command([tool("benthos"), "run", flow], self._variables(**variables))

    def tuned_benthos(self, flow: Path, **variables: object) -> Command:
        tuned = flow.with_stem(f"{flow.stem}-tuned")
        return self.benthos(tuned if tuned.exists() else flow, GOGC=800, **variables)

    def jq(self) -> Command:
        return Command(
            ["sh", "-c", '"$0" -c -f "$1" "$IN" > "$OUT"', tool("jq"), PROGRAMS / "explode.jq"], self._variables()
        )

    def python(self, program: str, *arguments: object) -> Command:
        return Command([sys.executable, PROGRAMS / program, *arguments, self.source, self.target], self._variables())

    def duckdb(self, name: str) -> Command:
        if not find_spec("duckdb"):
            raise Skipped("the package `duckdb` is not installed")
        return self.python("duckdb_jobs.py", name)

    def clear(self) -> None:
        self.target.unlink(missing_ok=True)

    def cost(self, command: Command, repeats: int = 1) -> Cost:
        def attempt() -> Cost:
            self.clear()  # A pipeline's `file` output appends.
            return measure(command)

        return self.bench.least(attempt, repeats)

    def reference(self, command: Command, repeats: int = 1) -> tuple[Cost, outputs.Lines]:
        return self.cost(command, repeats), outputs.read(self.target)

    def checked(self, command: Command, expected: outputs.Lines, repeats: int = 1, **reading: bool) -> Cost:
        """`reading` holds options of `outputs.read`."""
        cost = self.cost(command, repeats)
        outputs.check(outputs.read(self.target, **reading), expected)
        return cost

    def _variables(self, **more: object) -> dict[str, object]:
        return {"IN": self.source, "OUT": self.target, **dict(self.variables), **more}

"""The six headline workloads, in the unit P: the CPU time of `explode_plain.py` on W1's input."""

import gzip
import json
import sys
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from statistics import median

from harness import inputs, network, outputs
from harness.bench import FLOWS, Bench, Job
from harness.processes import CORES, Command, Cost, Failed, Skipped, measure, measure_in_turns, tool
from harness.report import Table, figure

NAMES = ("W1", "W2", "W3", "W4", "W5", "W6", "W7", "W8", "W9", "cores")
EXPLODE, HUGE, INGRESS, FANOUT, ENRICH = (
    FLOWS / f"{name}.yaml" for name in ("explode", "huge", "ingress", "fanout", "enrich")
)
Runners = dict[str, Callable[[], Cost]]

_ORDERS, _CALLS, _SERVING_SECONDS = 100_000, 100_000, 4
_CLOSE, _SHORT = 3, 10  # Repeats, to tell a few percent apart, and of what takes milliseconds.
_PAIRS = 11
_TARGETS = {
    ("W1", "fanfold"): 0.21,
    ("W1", "fanfold, as Helix"): 0.25,
    ("W1", "fanfold, as Tracecat"): 0.25,
    ("W2", "fanfold"): 0.22,
    ("W3", "fanfold"): 15,
    ("W4", "fanfold"): 14,
    ("W5", "fanfold"): 0.65,
    ("W6", "fanfold"): 12,
    ("W7", "fanfold"): 0.45,
    ("W8", "fanfold"): 0.38,
    ("W9", "fanfold"): 0.50,
}
"""The most that a row should cost, in its own unit and at full scale."""
_HEAVY = 10_000


class Workloads:
    def __init__(self, bench: Bench) -> None:
        self._bench, self._orders = bench, bench.scaled(_ORDERS)
        self._job = Job(bench, bench.input(inputs.orders, self._orders))
        self._plain, self._exploded = self._job.reference(self._job.python("explode_plain.py"), _CLOSE)
        # The unit is that of a million items at any scale, so that calls and requests can be given in it.
        self._p_of_million = self._plain.cpu * _ORDERS / self._orders
        print(f"P is {self._plain.cpu:.2f} s, for {self._exploded.total():,} items.\n")
        self.table = Table(
            "Workload", "Run by", "Cost", "Target", "Times DuckDB's speed", "Times Benthos's speed", "Peak MiB", "Note"
        )

    def run(self, name: str) -> None:
        self.table.attempt(name, getattr(self, name.lower()))

    def w1(self) -> None:
        job, check = self._job, partial(self._job.checked, expected=self._exploded)
        runners = {
            "fanfold": lambda: check(job.fanfold(EXPLODE), repeats=_CLOSE),
            "fanfold, as Helix": lambda: check(
                job.redirected(FLOWS / "explode-helix.yaml"), lists=True, repeats=_CLOSE
            ),
            "fanfold, as Tracecat": lambda: check(
                job.redirected(FLOWS / "explode-tracecat.yaml"), lists=True, repeats=_CLOSE
            ),
            "fanfold, in Python": lambda: check(job.fanfold(FLOWS / "explode.py"), repeats=_CLOSE),
            "fanfold, a tenth of ten times the input": self._tenfold,
            "plain loop": lambda: self._plain,
            "jq": lambda: check(job.jq()),
        }
        self._compare("W1 explode", runners | _peers(job, EXPLODE, check), self._plain.cpu, "P")
        self._journal("W1 explode", job, EXPLODE, self._exploded)

    def w2(self) -> None:
        job = Job(self._bench, self._bench.input(inputs.one_order, 10 * self._orders, ".json"))
        plain, expected = job.reference(job.python("explode_plain.py"))
        check = partial(job.checked, expected=expected)
        runners = {
            "fanfold": lambda: check(job.fanfold(HUGE), repeats=_CLOSE),
            "fanfold, as one Tracecat scatter": lambda: check(
                job.redirected(FLOWS / "explode-tracecat.yaml"), lists=True, repeats=_CLOSE
            ),
            "plain loop": lambda: plain,
            "jq": lambda: check(job.jq()),
        }
        self._compare("W2 huge", runners | _peers(job, HUGE, check), self._plain.cpu, "P")

    def w3(self) -> None:
        tool("wrk")
        job, port = self._one_order, network.free_port()
        _, expected = job.reference(job.python("explode_plain.py"))

        def check(command: Command) -> Cost:
            return self._bench.least(lambda: self._per_request(command, port, expected), _CLOSE)

        runners = {"fanfold": lambda: check(job.fanfold(INGRESS, PORT=port))} | _benthos(job, INGRESS, check, PORT=port)
        self._compare("W3 ingress", runners, self._p_of_million / 1e6, "P a million requests")

    def w4(self) -> None:
        calls = self._bench.scaled(_CALLS)
        job = Job(self._bench, self._bench.input(inputs.ids, calls, ".json"))
        replies = [{"id": number, "status": "in_stock", "price": 19.99} for number in range(calls)]
        expected = Counter([outputs.canonical(replies)])
        check = partial(job.checked, expected=expected)
        with network.nginx(self._bench.folder) as url:
            (variables := self._bench.folder / "vars.json").write_text(json.dumps({"service": {"url": url}}))
            scatter = job.redirected(FLOWS / "fanout-tracecat.yaml", "--vars", variables)
            runners = {
                "fanfold": lambda: check(job.fanfold(FANOUT, TARGET=url), repeats=_CLOSE),
                "fanfold, as Tracecat": lambda: check(scatter, repeats=_CLOSE),
            }
            runners |= _benthos(job, FANOUT, check, TARGET=url)
            self._compare("W4 fanout", runners, self._p_of_million * calls / 1e6, "P a million calls")
            self._journal("W4 fanout", job, FANOUT, expected, TARGET=url)

    def w5(self) -> None:
        job, (plain, expected) = self._job, self._enriched
        check = partial(job.checked, expected=expected)
        runners = {"fanfold": lambda: check(job.fanfold(ENRICH), repeats=_CLOSE), "plain loop": lambda: plain}
        self._compare("W5 enrich", runners | _peers(job, ENRICH, check), self._plain.cpu, "P")

    def w6(self) -> None:
        job = self._one_order
        _, expected = job.reference(job.python("explode_plain.py"))
        check = partial(job.checked, expected=expected, repeats=_SHORT)
        empty = self._bench.least(lambda: measure(Command([sys.executable, "-c", "pass"])), _SHORT)
        runners = {
            "fanfold": lambda: check(job.fanfold(EXPLODE)),
            "plain loop": lambda: check(job.python("explode_plain.py")),
            "jq": lambda: check(job.jq()),
            "Benthos": lambda: check(job.benthos(EXPLODE)),
        }
        self._compare("W6 start-up", runners, empty.cpu, f"empty Python starts of {empty.cpu * 1000:.1f} ms")

    def w7(self) -> None:
        self._against_loop("W7", "record", self._bench.input(inputs.tickets, self._orders))

    def w8(self) -> None:
        self._against_loop("W8", "table", self._bench.input(inputs.rows, 10 * self._orders, ".csv"))

    def w9(self) -> None:
        self._against_loop("W9", "shipments", self._bench.input(inputs.shipped_orders, self._orders))

    def cores(self) -> None:
        if len(CORES) < 2:
            raise Skipped("there is only one core")
        job, check = self._job, partial(self._wall_on_two_cores, expected=self._exploded)
        runners = _workers(job, EXPLODE, check) | _benthos(job, EXPLODE, check)
        self._compare("W1 on two cores", runners, self._plain.cpu, "P of wall time")
        check = partial(self._wall_on_two_cores, expected=self._enriched[1])
        self._compare("W5 on two cores", _workers(job, ENRICH, check), self._plain.cpu, "P of wall time")
        self._heavy_map()
        self._undivided_files()
        self._call_and_mapping()

    def _undivided_files(self) -> None:
        packed = Job(self._bench, self._bench.folder / "orders.jsonl.gz")
        packed.source.write_bytes(gzip.compress(self._job.source.read_bytes(), 6))
        self._one_beside_two("W1 from one .gz", packed, EXPLODE)
        self._one_beside_two("W5 from one .gz", packed, ENRICH)
        table = Job(self._bench, self._bench.input(inputs.rows, 10 * self._orders, ".csv"))
        self._one_beside_two("One CSV file to JSON lines", table, FLOWS / "rows.yaml")

    def _call_and_mapping(self) -> None:
        job = Job(self._bench, self._bench.input(inputs.orders, self._bench.scaled(_HEAVY)))
        with network.nginx(self._bench.folder) as url:
            self._one_beside_two("A call and a heavy mapping", job, FLOWS / "score.yaml", TARGET=url)

    def _one_beside_two(self, name: str, job: Job, flow: Path, **variables: object) -> None:
        def check(command: Command) -> Cost:
            cost = job.checked(replace(command, cores=CORES[-2:]), expected)
            return replace(cost, cpu=cost.wall)

        alone = job.fanfold(flow, "--workers", 1, **variables)
        _, expected = job.reference(alone)
        runners: Runners = {
            "fanfold, 1 worker": lambda: check(alone),
            "fanfold, by default": lambda: check(job.fanfold(flow, **variables)),
        }
        self._compare(f"{name} on two cores", runners, self._plain.cpu, "P of wall time")

    def _heavy_map(self) -> None:
        job, flow = Job(self._bench, self._bench.input(inputs.orders, self._bench.scaled(_HEAVY))), FLOWS / "heavy.py"
        _, expected = job.reference(replace(job.fanfold(flow), words=[sys.executable, flow]))
        check = partial(self._wall_on_two_cores, expected=expected)
        runners = _workers(job, flow, check) | {"fanfold, by default": lambda: check(job.fanfold(flow))}
        self._compare("Python `map` on two cores", runners, self._plain.cpu, "P of wall time")

    @cached_property
    def _one_order(self) -> Job:
        return Job(self._bench, self._bench.input(inputs.one_order, 10, ".json"))

    @cached_property
    def _enriched(self) -> tuple[Cost, outputs.Lines]:
        return self._job.reference(self._job.python("loops.py", "enrich"))

    def _against_loop(self, workload: str, name: str, source: Path) -> None:
        job, flow = Job(self._bench, source), FLOWS / f"{name}.yaml"
        plain, expected = job.reference(job.python("loops.py", name), _CLOSE)
        check = partial(job.checked, expected=expected)
        runners = {"fanfold": lambda: check(job.fanfold(flow), repeats=_CLOSE), "plain loop": lambda: plain}
        self._compare(f"{workload} {name}", runners | _peers(job, flow, check), plain.cpu, "of its loop")

    def _tenfold(self) -> Cost:
        self._job.checked(self._job.fanfold(EXPLODE), self._exploded)
        once, job = self._job.target.read_bytes(), Job(self._bench, self._bench.folder / "tenfold.jsonl")
        job.source.write_bytes(self._job.source.read_bytes() * 10)
        cost = job.cost(job.fanfold(EXPLODE), _CLOSE)
        outputs.check_repeats(job.target, once, 10)
        return replace(cost, cpu=cost.cpu / 10)

    def _per_request(self, command: Command, port: int, expected: outputs.Lines) -> Cost:
        job = self._one_order
        job.clear()
        with network.serving(command, port) as server:
            replies = network.wrk(port, job.source, max(1, round(_SERVING_SECONDS * self._bench.scale)))
            cost = server.cost()
        found = outputs.read(job.target)
        outputs.check(Counter(found.keys()), expected)
        if min(found.values()) < replies:  # There may be more, from requests that were open when wrk left.
            raise Failed(f"{replies:,} requests were answered, but only {min(found.values()):,} written")
        return replace(cost, cpu=cost.cpu / replies)

    def _wall_on_two_cores(self, command: Command, expected: outputs.Lines) -> Cost:
        cost = self._job.checked(replace(command, cores=CORES[-2:]), expected)
        return replace(cost, cpu=cost.wall)

    def _journal(self, name: str, job: Job, flow: Path, expected: outputs.Lines, **variables: object) -> None:
        other = replace(job, suffix=f"-no-journal{job.suffix}")
        commands = job.fanfold(flow, **variables), other.fanfold(flow, "--no-journal", **variables)
        shares = []
        for _ in range(_PAIRS * self._bench.runs):
            job.clear()
            other.clear()
            on, off = measure_in_turns(commands)
            shares.append(on.cpu / off.cpu - 1)
            for target in (job.target, other.target):
                outputs.check(outputs.read(target), expected)
        spread = f"The median of {len(shares)} pairs, from {min(shares):+.1%} to {max(shares):+.1%}"
        self.table.row(name, "the journal", f"{median(shares):+.1%} over `--no-journal`", "", "", "", "", spread)

    def _compare(self, name: str, runners: Runners, unit: float, unit_name: str) -> None:
        attempts = {who: self.table.attempt(f"{name} by {who}", runner) for who, runner in runners.items()}
        costs = {who: cost for who, cost in attempts.items() if cost}
        for who, cost in costs.items():
            speeds = (figure(costs[peer].cpu / cost.cpu) if peer in costs else "" for peer in ("DuckDB", "Benthos"))
            target = "" if "two cores" in name else _verdict(_TARGETS.get((name.split()[0], who)), cost.cpu / unit)
            cells = f"{figure(cost.cpu / unit)} {unit_name}", target, *speeds, f"{cost.mib:,.0f}", _note(who, costs)
            self.table.row(name, who, *cells)


def _verdict(target: float | None, cost: float) -> str:
    return "" if target is None else f"{figure(target)}, {'met' if float(figure(cost)) <= target else 'missed'}"


def _peers(job: Job, flow: Path, check: Callable[..., Cost]) -> Runners:
    duckdb = {"DuckDB": lambda: check(job.duckdb(flow.stem), repeats=_CLOSE, padded=True)}
    return duckdb | _benthos(job, flow, check)


def _benthos(job: Job, flow: Path, check: Callable[[Command], Cost], **variables: object) -> Runners:
    return {
        "Benthos": lambda: check(job.benthos(flow, **variables)),
        "Benthos, tuned": lambda: check(job.tuned_benthos(flow, **variables)),
    }


def _workers(job: Job, flow: Path, check: Callable[[Command], Cost]) -> Runners:
    return {
        "fanfold, 1 worker": lambda: check(job.fanfold(flow, "--workers", 1)),
        "fanfold, 2 workers": lambda: check(job.fanfold(flow, "--workers", 2)),
    }


def _note(who: str, costs: dict[str, Cost]) -> str:
    if who in ("fanfold, 2 workers", "fanfold, by default") and "fanfold, 1 worker" in costs:
        return f"{costs['fanfold, 1 worker'].wall / costs[who].wall:.2f} times as fast as one"
    return ""


def run(bench: Bench, names: Iterable[str]) -> Table:
    workloads = Workloads(bench)
    for name in names:
        workloads.run(name)
    return workloads.table

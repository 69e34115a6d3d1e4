"""Everyday flows, each through the command, the library and HTTP, at one size and at ten times that size."""

import sys
from collections.abc import Callable, Iterable
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import yaml

from harness import inputs, network, outputs
from harness.bench import FLOWS, Bench, Job, Maker
from harness.kafka import MockCluster
from harness.processes import PROGRAMS, Command, Cost, running
from harness.report import Table, figure

_SIZES = (1_200, 12_000)
_ROWS_FOR_A_RECORD = 10  # A row is one item, where the other records hold ten.
_RECORDS_FOR_A_REQUEST = 4  # A server needs fewer, since its start-up is not counted.
_PLUGINS = FLOWS / "wide" / "plugins.py"
_TEMPLATE = "--templates", FLOWS / "wide" / "pricing-template.yaml"
_WITHOUT_HTTP = "command", "`run`", "`stream`"
_DROP_FAILED = {"catch": [{"mapping": "root = deleted()"}]}


@dataclass(frozen=True)
class Case:
    """`flows/wide/NAME.yaml` or `NAME.py`, whose plain loop is in `programs/loops.py`."""

    name: str
    records: Maker
    dialect: str = "pipeline"
    reads: str = ".jsonl"
    writes: str = ".jsonl"
    fails: bool = False
    on_kafka: bool = False
    on_benthos: bool = True
    has_plugins: bool = False
    has_service: bool = False
    options: tuple[object, ...] = ()
    ways: tuple[str, ...] = (*_WITHOUT_HTTP, "HTTP")


CASES = {
    case.name: case
    for case in (
        Case("nested", inputs.shipped_orders),
        Case("text", inputs.reports),
        Case("times", inputs.reports),
        Case("csv", inputs.rows, reads=".csv"),
        Case("branch", inputs.reports),
        Case("group_by", inputs.reports),
        Case("switch", inputs.reports),
        Case("dedupe", inputs.reports),
        Case("failing", inputs.reports, fails=True),
        Case("graph", inputs.reports, "tracecat"),
        Case("decimals", inputs.shipped_orders, "helix"),
        Case("sheet", inputs.rows, "helix", reads=".csv", writes=".csv"),
        Case("kafka", inputs.shipped_orders, on_kafka=True),
        Case("jq", inputs.reports),
        Case("jmespath", inputs.reports),
        Case("schema", inputs.orders),
        Case("expression", inputs.orders),
        Case("function", inputs.orders, on_benthos=False, has_plugins=True),
        Case("step", inputs.orders, on_benthos=False, has_plugins=True),
        Case("template", inputs.orders, on_benthos=False, options=_TEMPLATE, ways=("command", "HTTP")),
        Case("grok", inputs.reports),
        Case("xml", inputs.xml_orders, on_benthos=False),
        Case("parquet", inputs.orders, on_benthos=False),
        Case("chunks", inputs.reports, on_benthos=False),
        Case("oauth2", inputs.orders, on_benthos=False, has_service=True),
        Case("windows", inputs.reports, on_benthos=False, ways=("command",)),
        Case("groups", inputs.orders, on_benthos=False, ways=("command",)),
        Case("python", inputs.orders, "python", ways=_WITHOUT_HTTP),
        Case("batches", inputs.reports, "python", ways=("command", "`stream`")),
    )
}


@dataclass(frozen=True)
class Costs:
    ours: Cost
    benthos: Cost | None = None
    loop: Cost | None = None


class Trial:
    """One case at one size, and the ways to run it."""

    def __init__(self, bench: Bench, table: Table, case: Case, size: int, variables: dict[str, object]) -> None:
        self._bench, self._table, self._case = bench, table, case
        self._requests = size // _RECORDS_FOR_A_REQUEST
        self._count = size * _ROWS_FOR_A_RECORD if case.reads == ".csv" else size
        self._flow = FLOWS / "wide" / f"{case.name}.{'py' if case.dialect == 'python' else 'yaml'}"
        self._options = (*case.options, *(("--plugin", _PLUGINS) if case.has_plugins else ()))
        self._variables = variables | ({"PLUGIN": _PLUGINS} if case.has_plugins else {})
        self._loops: dict[Job, tuple[Cost, outputs.Lines]] = {}

    def command(self) -> Costs:
        case = self._case
        job = self._job(self._count, case.reads, case.writes)
        loop, expected = self._loop(job)
        if case.on_kafka:
            return self._relays(job, expected)
        ours = job.fanfold(self._flow, *self._options) if case.dialect == "pipeline" else job.redirected(self._flow)
        cost = job.checked(replace(ours, exit_codes=[3 if case.fails else 0]), expected)
        benthos = self._benthos(lambda: job.checked(job.benthos(self._for_benthos(self._flow)), expected))
        return Costs(cost, benthos, loop)

    def library(self, how: str) -> Costs:
        job = self._job(self._count)
        loop, expected = self._loop(job)
        return Costs(job.checked(job.python("library.py", how, self._served), expected), loop=loop)

    def http(self) -> Costs:
        job, port = self._job(self._requests), network.free_port()

        def cost(command: Command) -> Cost:
            return self._bench.least(lambda: self._post(job, command, port))

        ours = cost(job.fanfold(self._served, "--listen", port, *self._options))
        return Costs(ours, self._benthos(lambda: cost(job.benthos(self._for_benthos(self._served, port)))))

    def _job(self, count: int, reads: str = ".jsonl", writes: str = ".jsonl") -> Job:
        source = self._bench.input(self._case.records, count, reads)
        return Job(self._bench, source, writes, tuple(self._variables.items()))

    def _loop(self, job: Job) -> tuple[Cost, outputs.Lines]:
        if job not in self._loops:
            self._loops[job] = job.reference(job.python("loops.py", self._case.name))
        return self._loops[job]

    def _benthos(self, work: Callable[[], Cost]) -> Cost | None:
        is_portable = self._case.dialect == "pipeline" and self._case.on_benthos
        return self._table.attempt("Benthos", work) if is_portable else None

    def _post(self, job: Job, command: Command, port: int) -> Cost:
        _, expected = self._loop(job)
        job.clear()
        with network.serving(command, port) as server:
            replies = network.post_all(port, job.source.read_bytes().splitlines())
            cost = server.cost()
        if self._case.dialect != "pipeline":
            job.target.write_bytes(b"\n".join(replies))
        outputs.check(outputs.read(job.target), expected)
        return cost

    def _relays(self, job: Job, expected: outputs.Lines) -> Costs:
        """Benthos's Kafka components are a separate product, so only the loop stands beside this."""

        def cost(command_for: Callable[[str], Command]) -> Cost:
            return self._bench.least(lambda: _relay(job, command_for, expected))

        ours = cost(lambda brokers: job.fanfold(self._flow, BROKERS=brokers))
        return Costs(ours, loop=cost(lambda brokers: Command([sys.executable, PROGRAMS / "kafka_loop.py", brokers])))

    @cached_property
    def _served(self) -> Path:
        """The flow, taking its records from HTTP. A pipeline writes to a file, and the others reply."""
        if self._case.dialect == "python":
            return self._flow
        flow = yaml.safe_load(self._flow.read_text())
        if self._case.dialect == "pipeline":
            flow["input"] = {"http_server": {"address": f"{network.HOST}:0", "path": "/records", "timeout": "60s"}}
            flow["output"] = {"file": {"path": "${OUT}", "codec": "lines"}}
        elif self._case.dialect == "helix":
            flow["workflows"][0]["trigger"] = {"uri": f"http://{network.HOST}:0/records"}
        return self._saved("served.yaml", flow)

    def _for_benthos(self, path: Path, port: int | None = None) -> Path:
        flow = yaml.safe_load(path.read_text())
        if port:
            flow["input"]["http_server"]["address"] = f"{network.HOST}:{port}"
        if self._case.fails:  # It would write them as if they were good.
            flow["pipeline"]["processors"].append(_DROP_FAILED)
        return self._saved("benthos.yaml", flow)

    def _saved(self, name: str, flow: Any) -> Path:
        path = self._bench.folder / name
        path.write_text(yaml.safe_dump(flow, sort_keys=False))
        return path


def _relay(job: Job, command_for: Callable[[str], Command], expected: outputs.Lines) -> Cost:
    with closing(MockCluster()) as cluster:
        cluster.produce("orders", job.source.read_bytes().splitlines())
        with running(command_for(cluster.brokers)) as relay:
            relay.wait_until(lambda: cluster.count("bulk") >= expected.total())
            cost = relay.cost()
        job.target.write_bytes(b"\n".join(cluster.values("bulk")))
    outputs.check(outputs.read(job.target), expected)
    return cost


_WAYS: dict[str, Callable[[Trial], Costs]] = {
    "command": Trial.command,
    "`run`": partial(Trial.library, how="run"),
    "`stream`": partial(Trial.library, how="stream"),
    "HTTP": Trial.http,
}


def _cells(costs: Costs) -> list[str]:
    speeds = (figure(peer.cpu / costs.ours.cpu) if peer else "" for peer in (costs.benthos, costs.loop))
    return [figure(costs.ours.cpu), *speeds, f"{costs.ours.mib:,.0f}"]


def run(bench: Bench, names: Iterable[str]) -> Table:
    sizes = sorted({bench.scaled(size) for size in _SIZES})
    records, requests = (" / ".join(f"{size // share:,}" for size in sizes) for share in (1, _RECORDS_FOR_A_REQUEST))
    print(f"Cells are for {records} records of ten items, start-up included; through HTTP, for {requests} requests.\n")
    table = Table("Flow", "Through", "CPU seconds", "Times Benthos's speed", "Times the loop's speed", "Peak MiB")
    for name in names:
        table.attempt(name, partial(_add_rows, bench, table, CASES[name], sizes))
    return table


def _add_rows(bench: Bench, table: Table, case: Case, sizes: list[int]) -> None:
    with ExitStack() as services:
        variables = {"TARGET": services.enter_context(network.nginx(bench.folder))} if case.has_service else {}
        trials = [Trial(bench, table, case, size, variables) for size in sizes]
        for way in case.ways:
            costs = [table.attempt(f"{case.name} through {way}", partial(_WAYS[way], trial)) for trial in trials]
            if all(costs):
                columns = zip(*map(_cells, filter(None, costs)), strict=True)
                table.row(case.name, way, *(" / ".join(filter(None, column)) for column in columns))

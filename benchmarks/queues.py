"""The rate of each queue's input and output, against its bare client, and their memory at ten times the size.

    python benchmarks/queues.py [--scale 0.1] [KIND ...]

Each side is a whole process that moves JSON lines between a file and a real server on loopback. A rate is messages for
a second of the process's CPU time, start-up included. The exit code is 1 if fanfold has under half the bare client's
rate, or if its memory grows by over a quarter.
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path

sys.path.insert(1, str(Path(__file__).parents[1] / "tests"))

from harness.processes import PROGRAMS, Command, Cost, measure, running
from support.queues import KINDS

LEAST_RATE, MOST_GROWTH = 0.5, 1.25
MESSAGES = {"mqtt": 200_000, "amqp_0_9": 50_000, "nats_jetstream": 200_000, "redis_streams": 200_000}
FAST_MESSAGES = 500_000
BURST = 5000
"""A server that keeps nothing is given this many at a time, since it would drop a consumer that is too far behind."""


def bodies(start: int, end: int) -> list[bytes]:
    return [
        b'{"order":"A-%07d","sku":"BK-%03d","qty":3,"note":"leave it at the door"}' % (n, n % 997)
        for n in range(start, end)
    ]


LINE_BYTES = len(bodies(0, 1)[0]) + 1


class Trial:
    """One side's run on a new queue."""

    def __init__(self, queue, side: str, count: int, folder: Path) -> None:
        self.queue, self.side, self.count, self.folder, self.file = queue, side, count, folder, folder / "lines.jsonl"

    def command(self, role: str, flow: dict) -> Command:
        queue = self.queue
        if self.side == "bare":
            arguments = [PROGRAMS / "queue_clients.py", queue.kind, role, queue.server.url(), queue.name, self.file]
        else:
            (self.folder / "flow.yaml").write_text(json.dumps(flow))
            arguments = ["-m", "fanfold", "run", self.folder / "flow.yaml"]
        return Command([sys.executable, *arguments], {"FANFOLD_HOME": self.folder / "home"})

    def publish(self) -> Cost:
        self.file.write_bytes(b"\n".join([*bodies(0, self.count), b""]))
        sends_metadata = self.queue.kind in ("amqp_0_9", "redis_streams")
        output = self.queue.output(**{"metadata": {"exclude_prefixes": [""]}} if sends_metadata else {})
        return measure(self.command("publish", {"input": {"file": {"paths": [str(self.file)]}}, "output": output}))

    def consume(self) -> Cost:
        queue, count = self.queue, self.count
        self.file.write_bytes(b"")
        for start in range(0, count, BURST) if queue.keeps else ():
            queue.put(bodies(start, min(start + BURST, count)))
        flow = {"input": queue.input(), "output": {"file": {"path": str(self.file)}}}
        with running(self.command("consume", flow)) as consumer:
            if not queue.keeps:
                consumer.wait_until(lambda: queue.put(bodies(0, 1)) or self.lines())
                for start in range(0, count, BURST):
                    queue.put(bodies(start, end := min(start + BURST, count)))
                    consumer.wait_until(lambda: self.lines() > end - BURST)
            consumer.wait_until(lambda: self.lines() >= count + (not queue.keeps))
            return consumer.cost()

    def lines(self) -> int:
        return self.file.stat().st_size // LINE_BYTES


def compare(kind: str, role: str, server, count: int) -> bool:
    def cost(side: str, count: int) -> Cost:
        with tempfile.TemporaryDirectory() as folder:
            return getattr(Trial(KINDS[kind](server), side, count, Path(folder)), role)()

    bare, small, ours = cost("bare", count), cost("fanfold", count // 10), cost("fanfold", count)
    cells = [f"`{kind}`", role, f"{count:,}", f"{count / ours.cpu:,.0f}", f"{bare.cpu / ours.cpu:.2f}"]
    cells += [f"{bare.wall / ours.wall:.2f}", f"{small.mib:.0f} / {ours.mib:.0f}"]
    print(f"| {' | '.join(cells)} |", flush=True)
    return bare.cpu / ours.cpu >= LEAST_RATE and ours.mib <= MOST_GROWTH * small.mib


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kinds", nargs="*", default=list(KINDS), metavar="KIND")
    parser.add_argument("--scale", type=float, default=1)
    options = parser.parse_args()
    print("| Queue | Role | Messages | A second | Times the bare client | By wall time | MiB at a tenth / in full |")
    print("|---|---|---|---|---|---|---|")
    verdicts = []
    for kind in options.kinds:
        with KINDS[kind].system.running() as server:
            count = round(MESSAGES.get(kind, FAST_MESSAGES) * options.scale)
            verdicts += [compare(kind, role, server, count) for role in ("consume", "publish")]
    return all(verdicts)


if __name__ == "__main__":
    sys.exit(not main())

"""One large run on Temporal with two workers, beside an activity for each item on the same server.

    python benchmarks/temporal.py [--items 5000000] [--single-items 3000] [--records]

It needs the extra `temporal`, and the `temporal` command on PATH. The server is its own, on loopback.
"""

import argparse
import asyncio
import json
import multiprocessing
import os
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from datetime import timedelta
from pathlib import Path

from temporalio import activity, workflow
from temporalio.client import Client
from temporalio.worker import Worker

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.cli import COMMAND
from support.temporal import dev_server

WORKERS = 2
OPEN_ACTIVITIES = 200
TARGET = 50
FLOW = """
pipeline:
  processors:
    - mapping: |
        meta order = this.order
        root = this.items
    - unarchive: {format: json_array}
    - mapping: 'root = {"order": @order, "sku": this.sku, "total": this.price * this.quantity}'
"""


def item(index: int) -> dict:
    return {"sku": f"sku-{index}", "price": index % 1000, "quantity": index % 7}


def line_for(given: dict) -> dict:
    return {"order": "A", "sku": given["sku"], "total": given["price"] * given["quantity"]}


@activity.defn
async def one_item(given: dict) -> dict:
    return line_for(given)


@workflow.defn(sandboxed=False)
class ActivityForEachItem:
    @workflow.run
    async def run(self, size: int) -> int:
        indexes, lines = iter(range(size)), []

        async def lane() -> None:
            for index in indexes:
                timeout = timedelta(minutes=5)
                lines.append(await workflow.execute_activity(one_item, item(index), start_to_close_timeout=timeout))

        await asyncio.gather(*(lane() for _ in range(OPEN_ACTIVITIES)))
        return len(lines)


def serve_single_items(address: str) -> None:
    async def serve() -> None:
        client = await Client.connect(address)
        await Worker(client, task_queue="single", workflows=[ActivityForEachItem], activities=[one_item]).run()

    asyncio.run(serve())


async def single_item_rate(address: str, size: int) -> float:
    client = await Client.connect(address)
    await client.execute_workflow(ActivityForEachItem.run, 100, id="warm-up", task_queue="single")
    began = time.monotonic()
    done = await client.execute_workflow(ActivityForEachItem.run, size, id="measured", task_queue="single")
    return done / (time.monotonic() - began)


def measure_single_items(address: str, size: int) -> float:
    with ExitStack() as workers:
        for _ in range(WORKERS):
            worker = multiprocessing.get_context("spawn").Process(target=serve_single_items, args=(address,))
            worker.start()
            workers.callback(worker.join)
            workers.callback(worker.kill)
        return asyncio.run(single_item_rate(address, size))


def write_input(path: Path, size: int, per_record: int) -> None:
    with path.open("w") as file:
        for start in range(0, size, per_record):
            file.write('{"order": "A", "items": [')
            indexes = range(start, min(size, start + per_record))
            file.writelines(("," if index > start else "") + json.dumps(item(index)) for index in indexes)
            file.write("]}\n")


def check_output(path: Path, size: int) -> None:
    with path.open() as file:
        if not all(json.loads(line) == line_for(item(index)) for index, line in zip(range(size), file, strict=True)):
            sys.exit("the output is wrong")


@contextmanager
def cpu_of(name: str, seconds: dict[str, float]) -> Iterator[None]:
    """Of the processes that end, and are waited for, in the block."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    yield
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    seconds[name] = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def measure_run(address: str, folder: Path, cpu: dict[str, float]) -> float:
    """The seconds from the command's start to its exit, with the workers already up."""
    place = {"cwd": folder, "env": os.environ | {"FANFOLD_HOME": str(folder / "home")}}
    command = [*COMMAND, "worker", "--temporal", address]
    workers = [subprocess.Popen(command, stderr=subprocess.PIPE, **place) for _ in range(WORKERS)]
    try:
        for worker in workers:
            next(line for line in worker.stderr if b"working on" in line)
        began = time.monotonic()
        with cpu_of("client", cpu):
            arguments = ["run", "flow.yaml", "-i", "in.json", "-o", "out.jsonl", "--temporal", address]
            subprocess.run([*COMMAND, *arguments], check=True, **place)
        return time.monotonic() - began
    finally:
        with cpu_of("workers", cpu):
            for worker in workers:
                worker.kill()
                worker.wait()


async def describe_histories(address: str) -> str:
    client, events, chunks = await Client.connect(address), [], 0
    async for found in client.list_workflows("TaskQueue = 'fanfold'"):
        history = await client.get_workflow_handle(found.id, run_id=found.run_id).fetch_history()
        events.append((len(history.events), sum(event.ByteSize() for event in history.events)))
        chunks += sum(event.HasField("activity_task_scheduled_event_attributes") for event in history.events)
    count, size = map(sum, zip(*events, strict=True))
    return f"{chunks:,} activities, {count:,} events and {size / 1000:,.0f} KB of history in {len(events)} workflows"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--items", type=int, default=5_000_000)
    parser.add_argument("--single-items", type=int, default=3000, help="Temporal ends a workflow at about 15,000.")
    parser.add_argument("--records", action="store_true", help="Records of 10 items, and not one huge document.")
    options, cpu = parser.parse_args(), {}
    with tempfile.TemporaryDirectory() as name, dev_server() as address:
        folder = Path(name)
        (folder / "flow.yaml").write_text(FLOW)
        write_input(folder / "in.json", options.items, 10 if options.records else options.items)
        seconds = measure_run(address, folder, cpu)
        check_output(folder / "out.jsonl", options.items)
        histories = asyncio.run(describe_histories(address))
        single = measure_single_items(address, options.single_items)
    rate = options.items / seconds
    print(f"an activity for each item: {single:>9,.0f} items/s ({options.single_items:,} items)")
    print(f"fanfold:                   {rate:>9,.0f} items/s ({options.items:,} items in {seconds:.1f} s)")
    print(f"ratio:                     {rate / single:>9,.0f} (the target is {TARGET})")
    print("CPU for an item:", ", ".join(f"{who} {spent / options.items * 1e6:.2f} µs" for who, spent in cpu.items()))
    print("Temporal:", histories)
    sys.exit(rate < TARGET * single)


if __name__ == "__main__":
    main()

"""Compares `fanfold.amap` and `fanfold.map` with `asyncio.gather` and a semaphore, on short coroutines.

    python benchmarks/map.py [ITEMS]

Each measurement is a process of its own. It exits with 1 unless `amap` is at least twice as fast.
"""

import asyncio
import json
import resource
import subprocess
import sys
import time

CONCURRENCY = 64
REPEATS = 5
TARGET = 2


async def double(number):
    await asyncio.sleep(0)
    return number * 2


async def with_gather(items):
    slots = asyncio.Semaphore(CONCURRENCY)

    async def capped(item):
        async with slots:
            return await double(item)

    return sum(await asyncio.gather(*map(capped, items), return_exceptions=True))


async def with_amap(amap, items):
    total = 0
    async for outcome in amap(double, items, concurrency=CONCURRENCY):
        total += outcome.value
    return total


def measure(way, count):
    """Prints CPU seconds, without imports, and the peak resident memory in MB."""
    if way != "gather":
        from fanfold import amap
        from fanfold import map as blocking_map
    began = time.process_time()
    if way == "map":
        total = sum(outcome.value for outcome in blocking_map(double, range(count), concurrency=CONCURRENCY))
    else:
        total = asyncio.run(with_gather(range(count)) if way == "gather" else with_amap(amap, range(count)))
    seconds = time.process_time() - began
    assert total == count * (count - 1)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    print(json.dumps([seconds, peak / (2**20 if sys.platform == "darwin" else 2**10)]))


def best(way, count, repeats=REPEATS):
    command = [sys.executable, __file__, str(count), way]
    return min(json.loads(subprocess.run(command, capture_output=True, check=True).stdout) for _ in range(repeats))


def compare(count):
    results = {way: best(way, count) for way in ("gather", "amap", "map")}
    print(f"{count:,} coroutines, {CONCURRENCY} at once, best of {REPEATS}")
    print(f"{'':8}{'CPU s':>8}{'ratio':>8}{'peak MB':>10}{'at 10x':>10}")
    for way, (seconds, peak) in results.items():
        larger = "" if way == "gather" else f"{best(way, 10 * count, 1)[1]:.0f}"
        print(f"{way:8}{seconds:8.2f}{results['gather'][0] / seconds:8.1f}{peak:10.0f}{larger:>10}")
    return results["gather"][0] / results["amap"][0] >= TARGET


if __name__ == "__main__":
    if len(sys.argv) > 2:
        measure(sys.argv[2], int(sys.argv[1]))
    else:
        sys.exit(0 if compare(int(sys.argv[1]) if sys.argv[1:] else 100_000) else 1)

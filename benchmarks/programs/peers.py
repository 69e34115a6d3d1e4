"""One job in each library: split orders, make an async call for each item, 64 at a time, and gather each order.

Usage: python peers.py WAY IN OUT

It prints CPU and wall seconds, which leave out the import of the library and DBOS's launch.
"""

import asyncio
import json
import sys
import time
from functools import partial
from pathlib import Path

CALLS_AT_ONCE = 64
ORDERS_AT_ONCE = 16
"""Enough to keep that many calls open."""


async def price(item):
    await asyncio.sleep(0)
    return {"sku": item["sku"], "total": item["quantity"] * 3}


def priced(lines, order):
    return {"order_id": order["order_id"], "lines": lines}


def with_fanfold(source, target):
    import fanfold

    flow = fanfold.read(source).split("items").call(price, concurrency=CALLS_AT_ONCE).gather(priced).write(target)
    return flow.run


def with_fanfold_unrecorded(source, target):
    return partial(with_fanfold(source, target), journal=False)


# Neither stream library gathers by parent. Either the items are flattened and their results regrouped, or each order
# is one element, whose items go through `asyncio.gather`.


def _pairs(order):
    return [(order, item) for item in order["items"]]


async def _price_pair(pair):
    return pair[0], await price(pair[1])


async def _regrouped(pairs):
    lines = []
    async for order, line in pairs:
        lines.append(line)
        if len(lines) == len(order["items"]):
            yield priced(lines, order)
            lines = []


def _order_pricer(call=price):
    slots = asyncio.Semaphore(CALLS_AT_ONCE)

    async def capped(item):
        async with slots:
            return await call(item)

    async def price_order(order):
        return priced(await asyncio.gather(*map(capped, order["items"])), order)

    return price_order


def _between_files(results_of, source, target):
    async def run():
        with open(source) as lines, open(target, "w") as out:
            async for result in results_of(map(json.loads, lines)):
                out.write(json.dumps(result) + "\n")

    return lambda: asyncio.run(run())


def with_streamable_flat(*files):
    from streamable import stream

    def results(orders):
        return _regrouped(stream(orders).map(_pairs).flatten().map(_price_pair, concurrency=CALLS_AT_ONCE))

    return _between_files(results, *files)


def with_streamable_nested(*files):
    from streamable import stream

    return _between_files(lambda orders: stream(orders).map(_order_pricer(), concurrency=ORDERS_AT_ONCE), *files)


async def _aiostream_map(function, elements, limit):
    from aiostream import stream

    async with stream.map(stream.iterate(elements), function, task_limit=limit).stream() as results:
        async for result in results:
            yield result


def with_aiostream_flat(*files):
    import aiostream  # noqa: F401

    def results(orders):
        pairs = (pair for order in orders for pair in _pairs(order))
        return _regrouped(_aiostream_map(_price_pair, pairs, CALLS_AT_ONCE))

    return _between_files(results, *files)


def with_aiostream_nested(*files):
    import aiostream  # noqa: F401

    return _between_files(lambda orders: _aiostream_map(_order_pricer(), orders, ORDERS_AT_ONCE), *files)


def with_dbos(source, target):
    """A workflow for each order and a step for each item, on SQLite. It opens no port and exports nothing."""
    from dbos import DBOS

    database = f"sqlite:///{Path(target).with_name(f'dbos-{time.time_ns()}.sqlite')}"
    DBOS(config={"name": "peers", "system_database_url": database, "enable_otlp": False, "log_level": "WARNING"})
    step = DBOS.step()(price)

    @DBOS.workflow()
    async def price_order(order):
        return priced(await asyncio.gather(*map(step, order["items"])), order)

    async def results(orders):
        slots = asyncio.Semaphore(CALLS_AT_ONCE // 10)

        async def capped(order):
            async with slots:
                return await price_order(order)

        for result in await asyncio.gather(*map(capped, orders)):
            yield result

    DBOS.launch()
    return _between_files(results, source, target)


if __name__ == "__main__":
    job = globals()[f"with_{sys.argv[1]}"](*sys.argv[2:])
    cpu, wall = time.process_time(), time.perf_counter()
    job()
    print(time.process_time() - cpu, time.perf_counter() - wall)

"""Seeded inputs."""

import csv
import json
from collections.abc import Iterable, Iterator
from datetime import datetime, timedelta, timezone
from pathlib import Path
from random import Random
from typing import Any

Record = dict[str, Any]

_AGENTS = ("Mozilla/5.0 (X11; Linux x86_64) Firefox/128.0", "Mozilla/5.0 (iPhone) Safari/604.1", "curl/8.5", "NewsBot")
_NAMES = ("Okafor, Ada", "Müller, Jörg", "Tanaka, Yui", "O'Neill, Sean", "García, Inés")


def write(path: Path, records: Iterable[Record]) -> None:
    """As CSV or JSON Lines, according to the suffix."""
    with path.open("w", encoding="utf-8", newline="") as file:
        if path.suffix == ".csv":
            table = list(records)
            csv.writer(file).writerows([table[0].keys(), *(row.values() for row in table)])
        else:
            encode = json.JSONEncoder(separators=(",", ":")).encode
            file.writelines(encode(record) + "\n" for record in records)


def orders(rng: Random, count: int) -> Iterator[Record]:
    """Of ten items on average."""
    return (_order(rng, number, rng.randint(1, 19)) for number in range(count))


def one_order(rng: Random, items: int) -> Iterator[Record]:
    yield _order(rng, 0, items)


def ids(_rng: Random, count: int) -> Iterator[Record]:
    yield {"ids": list(range(count))}


def shipped_orders(rng: Random, count: int) -> Iterator[Record]:
    """Of two shipments of five items, on average."""
    for number in range(count):
        shipments = [
            {"id": f"{number}-{at}", "carrier": rng.choice(("dhl", "ups")), "items": _items(rng, rng.randint(1, 9))}
            for at in range(rng.randint(1, 3))
        ]
        yield {"id": f"order-{number:07d}", "region": rng.choice(("eu", "us", "apac")), "shipments": shipments}


def reports(rng: Random, count: int) -> Iterator[Record]:
    """Of ten events on average, of which a quarter were sent before."""
    sent = [_event(rng, 0)]
    for _ in range(count):
        start = len(sent)
        for number in range(start, start + rng.randint(1, 19)):
            sent.append(rng.choice(sent) if rng.random() < 0.25 else _event(rng, number))
        yield {"host": f"web-{rng.randrange(40)}.example.com", "events": sent[start:]}


def tickets(rng: Random, count: int) -> Iterator[Record]:
    """Of about 2 KB."""
    histories = [[_event(rng, number) for number in range(7)] for _ in range(100)]
    for number in range(count):
        yield {
            "id": f"ticket-{number:07d}",
            "account": {"name": rng.choice(_NAMES), "country": rng.choice(("de", "jp", "ng")), "seats": number % 500},
            "items": _items(rng, 4),
            "history": rng.choice(histories),
            "status": rng.choice(("open", "pending", "closed")),
        }


def xml_orders(rng: Random, count: int) -> Iterator[Record]:
    for order in orders(rng, count):
        items = ("".join(f"<{key}>{value}</{key}>" for key, value in item.items()) for item in order["items"])
        yield {"document": f'<order id="{order["order_id"]}"><item>{"</item><item>".join(items)}</item></order>'}


def rows(rng: Random, count: int) -> Iterator[Record]:
    for number, item in enumerate(_items(rng, count)):
        who = {"order": f"order-{number:07d}", "name": rng.choice(_NAMES), "email": f"User{number}@Example.com"}
        yield who | {column: str(cell) for column, cell in item.items()}


def _order(rng: Random, number: int, items: int) -> Record:
    customer = rng.randrange(50_000)
    return {
        "order_id": f"order-{number:07d}",
        "customer": {"customer_id": f"customer-{customer:05d}", "email": f"user{customer}@example.com"},
        "items": _items(rng, items),
    }


def _items(rng: Random, count: int) -> list[Record]:
    return [
        {
            "sku": f"{rng.choice(('WIDGET', 'GADGET', 'GIZMO', 'SPROCKET'))}-{rng.randrange(10_000)}",
            "quantity": rng.randint(1, 9),
            "unit_price": rng.randint(99, 19_999) / 100,
        }
        for _ in range(count)
    ]


def _event(rng: Random, number: int) -> Record:
    zone = timezone(timedelta(minutes=rng.choice((-480, 0, 60, 330))))
    path = rng.choice(("/api/users/{}/orders?page=2", "/api/items/{}", "/img/{}.png")).format(rng.randrange(10**5))
    request = f'"{rng.choice(("GET", "GET", "POST"))} {path}" {rng.choice((200, 200, 404, 503))}'
    return {
        "id": f"event-{number:08d}",
        "type": rng.choice(("view", "view", "click", "purchase", "refund", "heartbeat")),
        "at": datetime.fromtimestamp(1_735_689_600 + rng.randrange(365 * 86_400), zone).isoformat(),
        "user": f"user{rng.randrange(50_000)}@{rng.choice(('example.com', 'example.org'))}",
        "amount": "n/a" if rng.random() < 0.1 else f"{rng.randint(99, 19_999) / 100:.2f}",
        "millis": rng.randrange(1000),
        "line": f'10.{rng.randrange(256)}.{rng.randrange(256)}.{rng.randrange(256)} {request} "{rng.choice(_AGENTS)}"',
    }

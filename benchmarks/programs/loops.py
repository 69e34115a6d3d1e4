"""Each flow as the loop that one would write with the standard library: loops.py NAME IN OUT."""

import csv
import hashlib
import json
import math
import os
import re
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime, timedelta
from decimal import ROUND_HALF_UP, Decimal
from typing import Any
from zoneinfo import ZoneInfo

Record = dict[str, Any]
Records = Iterable[Record]

FAMILY = re.compile(r"^[A-Z]+-")
HIT = re.compile(r'^(?P<ip>\S+) "(?P<verb>[A-Z]+) (?P<url>\S+)" (?P<status>\d{3}) "(?P<agent>[^"]*)"$')
LAST_OCTET, DIGITS, ROBOT = re.compile(r"\.\d+$"), re.compile("[0-9]+"), re.compile("bot|spider|curl")
CENT, DISCOUNT, TAX = Decimal("0.01"), Decimal("0.9"), Decimal("0.0825")


def enrich(orders: Records) -> Iterator[Record]:
    for order in orders:
        for item in order["items"]:
            cents = round(item["unit_price"] * 100) * item["quantity"]
            if cents >= 2000:
                yield _enriched(order, item["sku"], item["quantity"], cents)


def _enriched(order: Record, sku: str, quantity: int, cents: int) -> Record:
    family = sku.split("-")[0].lower()
    percent = 15 if quantity >= 8 else 10 if quantity >= 5 else 5 if cents > 50000 else 0
    net = cents - cents * percent // 100
    line = {
        "order_id": order["order_id"],
        "line_id": f"{order['order_id']}:{sku}",
        "customer": order["customer"]["customer_id"].replace("customer-", "c").upper(),
        "email_domain": order["customer"]["email"].split("@")[1],
        "sku": sku,
        "family": family,
        "model": int(FAMILY.sub("", sku)),
        "warehouse": {"widget": "east", "gadget": "west"}.get(family, "central"),
        "quantity": quantity,
        "discount_percent": percent,
        "net": net / 100,
        "tax": math.floor(net * 0.0825 + 0.5) / 100,
    }
    if net > 100000 and family != "widget":
        line["review"] = True
    return line


def nested(orders: Records) -> Iterator[Record]:
    for order in orders:
        for shipment in order["shipments"]:
            for item in shipment["items"]:
                yield {
                    "order": order["id"],
                    "shipment": shipment["id"],
                    "route": f"{order['region']}/{shipment['carrier']}",
                    "sku": item["sku"],
                    "quantity": item["quantity"],
                }


def shipments(orders: Records) -> Iterator[Record]:
    for order in orders:
        for shipment in order["shipments"]:
            for item in shipment["items"]:
                if item["quantity"] >= 3:
                    yield {
                        "order": order["id"],
                        "route": f"{order['region']}/{shipment['carrier']}".upper(),
                        "family": item["sku"].split("-")[0].lower(),
                        "label": f"{item['quantity']} x {item['sku']}",
                    }


def record(tickets: Records) -> Iterator[Record]:
    for ticket in tickets:
        yield {"id": ticket["id"], "country": ticket["account"]["country"], "status": ticket["status"].upper()}


def table(rows: Records) -> Iterator[Record]:
    for row in rows:
        row["email"] = row["email"].lower()
        row["quantity"], row["unit_price"] = int(row["quantity"]), float(row["unit_price"])
        yield row


def text(reports: Records) -> Iterator[Record]:
    for report in reports:
        for event in report["events"]:
            if hit := HIT.match(event["line"]):
                path = hit["url"].split("?")[0]
                yield {
                    "host": report["host"].removesuffix(".example.com").upper(),
                    "network": LAST_OCTET.sub(".0", hit["ip"]),
                    "route": f"{hit['verb'].lower()} {DIGITS.sub(':id', path)}",
                    "status": int(hit["status"]),
                    "robot": bool(ROBOT.search(hit["agent"].lower())),
                    "api": path.startswith("/api/"),
                }


def times(reports: Records) -> Iterator[Record]:
    zone, month = ZoneInfo("America/New_York"), timedelta(days=30)
    for report in reports:
        for event in report["events"]:
            at = datetime.fromisoformat(event["at"]).astimezone(UTC)
            yield {
                "id": event["id"],
                "unix": int(at.timestamp()),
                "day": at.date().isoformat(),
                "local": at.astimezone(zone).strftime("%d/%m/%Y %H:%M"),
                "expires": (at + month).strftime("%Y-%m-%dT%H:%M:%SZ"),
            }


def csv_lines(rows: Records) -> Iterator[str]:
    for row in rows:
        if (quantity := int(row["quantity"])) >= 2:
            cents = round(float(row["unit_price"]) * 100) * quantity
            yield f'{row["order"]},"{row["name"]}",{row["email"].lower()},{row["sku"]},{cents}'


def sheet(rows: Records) -> Iterator[Record]:
    for row in rows:
        yield {
            "order": row["order"].upper(),
            "surname": row["name"].partition(",")[0],
            "name": row["name"],
            "email": row["email"].lower(),
            "size": "bulk" if int(row["quantity"]) >= 5 else "single",
        }


def branch(reports: Records) -> Iterator[Record]:
    for report in reports:
        for event in report["events"]:
            email = event.pop("user")
            event["account"] = {"domain": email.split("@")[1], "key": hashlib.sha256(email.encode()).hexdigest()[:12]}
            event["billable"] = event["type"] in ("purchase", "refund")
            del event["line"]
            yield event


def group_by(reports: Records) -> Iterator[Record]:
    for report in reports:
        groups = defaultdict(list)
        for event in report["events"]:
            groups[event["type"]].append(event)
        for kind, events in groups.items():
            yield {
                "host": report["host"],
                "type": kind,
                "count": len(events),
                "millis": sum(event["millis"] for event in events),
                "slow": sorted(event["id"] for event in events if event["millis"] > 700),
            }


def switch(reports: Records) -> Iterator[Record]:
    for report in reports:
        for event in report["events"]:
            if event["type"] == "heartbeat":
                continue
            if event["type"] in ("purchase", "refund"):
                amount = 0 if event["amount"] == "n/a" else float(event["amount"])
                yield {"queue": "billing", "id": event["id"], "amount": amount}
            elif event["millis"] > 700:
                yield {"queue": "slow", "id": event["id"], "seconds": event["millis"] / 1000}
            else:
                event["queue"] = "archive"
                del event["line"]
                yield event


def dedupe(reports: Records) -> Iterator[Record]:
    seen = set()
    for report in reports:
        for event in report["events"]:
            if event["id"] not in seen:
                seen.add(event["id"])
                del event["line"]
                yield event


def failing(reports: Records) -> Iterator[Record]:
    for report in reports:
        for event in report["events"]:
            try:
                yield {"id": event["id"], "host": report["host"], "cents": round(float(event["amount"]) * 100)}
            except ValueError as error:
                print(json.dumps({"host": report["host"], "event": event, "error": str(error)}), file=sys.stderr)


def graph(reports: Records) -> Iterator[Record]:
    for report in reports:
        events, findings = report["events"], []
        for event in events:
            if event["millis"] > 700:
                findings.append({"id": event["id"], "verdict": f"slow by {event['millis'] - 700} ms"})
            elif event["type"] != "heartbeat":
                findings.append({"id": event["id"], "verdict": event["type"].upper()})
        types = list(dict.fromkeys(event["type"] for event in events))
        totals = {"millis": sum(event["millis"] for event in events), "types": types}
        yield {"host": report["host"], "findings": findings, "totals": totals}


def decimals(orders: Records) -> Iterator[Record]:
    for order in orders:
        lines, total = [], Decimal(0)
        for shipment in order["shipments"]:
            for item in shipment["items"]:
                gross = Decimal(str(item["unit_price"])) * item["quantity"]
                net = gross * DISCOUNT if item["quantity"] >= 5 else gross
                tax = (net * TAX).quantize(CENT, ROUND_HALF_UP)
                lines.append({"sku": item["sku"], "net": float(net), "tax": float(tax)})
                total += net + tax
        yield {"order": order["id"], "lines": lines, "total": float(total)}


def kafka(orders: Records) -> Iterator[Record]:
    for order in orders:
        for shipment in order["shipments"]:
            for item in shipment["items"]:
                if item["quantity"] >= 7:
                    yield item | {"order": order["id"]}


def jq(reports: Records) -> Iterator[Record]:
    for event in _parts(reports, "events"):
        if event["type"] != "heartbeat":
            yield {"id": event["id"], "domain": event["user"].split("@")[1], "slow": event["millis"] > 500}


def jmespath(reports: Records) -> Iterator[Record]:
    for event in _parts(reports, "events"):
        flags = {"slow": event["millis"] > 500, "internal": event["user"].endswith(".org")}
        yield {"id": event["id"], **flags, "tags": [event["type"], event["amount"]]}


def schema(orders: Records) -> Iterator[Record]:
    sku = re.compile("[A-Z]+-[0-9]+")
    for item in _parts(orders, "items"):
        has_quantity = isinstance(item["quantity"], int) and item["quantity"] >= 1
        if len(item) == 3 and sku.fullmatch(item["sku"]) and has_quantity and isinstance(item["unit_price"], float):
            yield item


def expression(orders: Records) -> Iterator[Record]:
    for item in _parts(orders, "items"):
        yield {"family": item["sku"].split("-")[0], "total": item["quantity"] * item["unit_price"]}


function = step = template = expression


def grok(reports: Records) -> Iterator[Record]:
    for event in _parts(reports, "events"):
        hit = HIT.match(event["line"]).groupdict()
        yield hit | {"status": int(hit["status"])}


def xml(records: Records) -> Iterator[Record]:
    from xml.etree.ElementTree import fromstring

    for order in (fromstring(record["document"]) for record in records):
        for item in order:
            yield {"order": order.get("id"), "sku": item.findtext("sku"), "quantity": int(item.findtext("quantity"))}


def parquet(orders: Records) -> Iterator[Record]:
    import pyarrow as pa
    from pyarrow.parquet import ParquetFile, write_table

    for order in orders:
        write_table(pa.Table.from_pylist(order["items"]), packed := pa.BufferOutputStream())
        yield from ParquetFile(packed.getvalue()).read(use_threads=False).to_pylist()


def chunks(reports: Records) -> Iterator[Record]:
    for report in reports:
        texts: list[str] = []
        for piece in re.split("(\n)", "\n".join(event["line"] for event in report["events"])):
            if texts and len(texts[-1]) + len(piece) <= 200:
                texts[-1] += piece
            else:
                texts.append(piece)
        yield from ({"index": index, "text": text.strip()} for index, text in enumerate(texts))


def oauth2(orders: Records) -> Iterator[Record]:
    from http.client import HTTPConnection

    service = HTTPConnection(os.environ["TARGET"].removeprefix("http://"))
    service.request("POST", "/token", "grant_type=client_credentials")
    headers = {"Authorization": f"Bearer {json.load(service.getresponse())['access_token']}"}
    for item in _parts(orders, "items"):
        service.request("GET", f"/items/{item['quantity']}", headers=headers)
        yield json.load(service.getresponse())


def windows(reports: Records) -> Iterator[Record]:
    days = defaultdict(list)
    for event in _parts(reports, "events"):
        days[math.ceil(datetime.fromisoformat(event["at"]).timestamp() / 86_400)].append(event["millis"])
    for day, millis in sorted(days.items()):
        until = datetime.fromtimestamp(day * 86_400, UTC)
        yield {"until": f"{until:%Y-%m-%dT%H:%M:%SZ}", "events": len(millis), "millis": sum(millis)}


def groups(orders: Records) -> Iterator[Record]:
    waiting = defaultdict(list)
    for order in orders:
        for item in order["items"]:
            waiting[key := order["order_id"]].append(item)
            if len(waiting[key]) == len(order["items"]):
                yield {"order": key, "units": sum(member["quantity"] for member in waiting.pop(key))}


def python(orders: Records) -> Iterator[Record]:
    for order in orders:
        items = (item for item in order["items"] if item["quantity"] > 2)
        lines = [{"line": f"{order['order_id']}:{item['sku']}", "quantity": item["quantity"]} for item in items]
        yield {"order": order["order_id"], "lines": lines}


def batches(reports: Records) -> Iterator[Record]:
    seen = set()
    for event in _parts(reports, "events"):
        if event["id"] not in seen:
            seen.add(event["id"])
            yield {"id": event["id"], "slow": event["millis"] > 500}


def _parts(records: Records, key: str) -> Iterator[Record]:
    return (part for record in records for part in record[key])


def main(name: str, source: str, target: str) -> None:
    loop: Any = csv_lines if name == "csv" else globals()[name]
    with open(source, encoding="utf-8", newline="") as lines, open(target, "w", encoding="utf-8", newline="") as out:
        results = loop(csv.DictReader(lines) if source.endswith(".csv") else map(json.loads, lines))
        if target.endswith(".csv"):
            first = next(results)
            writer = csv.DictWriter(out, list(first))
            writer.writeheader()
            writer.writerow(first)
            writer.writerows(results)
        else:
            for result in results:
                out.write((result if isinstance(result, str) else json.dumps(result)) + "\n")


if __name__ == "__main__":
    main(*sys.argv[1:])

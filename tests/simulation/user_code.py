"""The functions that simulated Python flows use. Some change their arguments, and note any change that they meet."""

from __future__ import annotations

import json
from collections.abc import Awaitable, Callable
from typing import Any

from fanfold.connectors.python_calls import ServiceError
from fanfold.connectors.python_policy import Outcome
from fanfold.testing import Request
from simulation.records import Record, is_id, is_within

service: Any = None
"""Answers a `Request`. Each world sets its own."""
wrong_arguments: list[str] = []
"""They are noted and not raised, since a flow may handle an error."""


def id_of(item: Record) -> str:
    return item["id"]


def children(item: Record) -> list[Record]:
    return item["items"]


def taken_children(item: Record) -> Any:
    yield from item.pop("items")


def rejoined(items: list[Record], parent: Record) -> Record:
    return {**parent, "items": items}


def kept(outcomes: list[Outcome[Any, Record]], parent: Record) -> Record:
    return {**parent, "items": [each.item if each.error else each.value for each in outcomes]}


def as_one_item(items: list[Record]) -> Record:
    """Its id is not one that is traced. Groups are flattened, so that a split gives as many items as went in."""
    items = [inner for item in items for inner in ([item] if is_id(item["id"]) else item["items"])]
    return {"id": "+".join(item["id"] for item in items).upper(), "n": 1, "items": items}


def _stamp(name: str, item: Record, parent: Record | None = None) -> Record:
    """No sibling, later attempt or retry may see the change."""
    for value in (item, parent or {}):
        if name in value:
            wrong_arguments.append(f"{name} has already changed {value['id']}")
        value[name] = 1
    if parent and is_id(item["id"]) and is_id(parent["id"]) and not is_within(item["id"], parent["id"]):
        wrong_arguments.append(f"{name} got {parent['id']} as the parent of {item['id']}")
    return item


def stamping(name: str, has_parent: bool) -> Callable[..., Record]:
    return (lambda item, parent: _stamp(name, item, parent)) if has_parent else lambda item: _stamp(name, item)


async def _send(path: str, body: str, key: str) -> Any:
    reply = await service(Request("POST", f"http://127.0.0.1:1/{path}", {"idempotency-key": key}, body.encode()))
    if reply.status != 200:
        raise ServiceError(f"refused: {reply.body}", reply.status)
    return json.loads(reply.body)


def calling(path: str, has_parent: bool) -> Callable[..., Awaitable[Any]]:
    async def send(item: Any, idempotency_key: str) -> Any:
        return await _send(path, json.dumps(item), idempotency_key)

    async def send_with_parent(item: Record, parent: Record, idempotency_key: str) -> Any:
        return await _send(path, json.dumps({**item, f"{path}_parent": parent["n"]}), idempotency_key)

    return send_with_parent if has_parent else send


def stamping_call(path: str, has_parent: bool) -> Callable[..., Awaitable[Any]]:
    async def send(item: Record, idempotency_key: str) -> Any:
        return await _send(path, json.dumps(_stamp(path, item)), idempotency_key)

    async def send_with_parent(item: Record, parent: Record, idempotency_key: str) -> Any:
        return await _send(path, json.dumps(_stamp(path, item, parent)), idempotency_key)

    return send_with_parent if has_parent else send

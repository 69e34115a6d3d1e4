"""Stands in for the client of every queue, with no socket. The source, the sink and the outbox are the real ones."""

from __future__ import annotations

import asyncio
import json
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import chain
from typing import Any
from unittest.mock import patch

from fanfold.connectors.catalog import SINKS, SOURCES
from fanfold.connectors.queues.client import Confirm, Delivery, Lost, Publisher, Subscriber, Unavailable
from fanfold.connectors.queues.declaring import QueueConnector
from fanfold.connectors.queues.servers import Message
from fanfold.runtime.retries import PermanentError
from simulation.machine import machine
from simulation.network import Clients, Service
from simulation.records import SECRET

_PATIENCE_SECONDS = 60
"""A consumer is stopped after this, since a batch or a group that never fills may hold its last messages."""


class Broker:
    """It is down when the service is, and refuses what the service would. Its queue has the records of the case."""

    service: Service
    clients: Clients

    def check_up(self) -> None:
        machine.check_alive()
        if self.service.is_down:
            raise Unavailable(f"not now for {SECRET}")

    @contextmanager
    def installed(self) -> Iterator[None]:
        with ExitStack() as undo:
            for declared in chain(SOURCES, SINKS):
                if issubclass(declared.target, QueueConnector):
                    undo.enter_context(patch.object(declared.target, "subscriber", _subscriber, create=True))
                    undo.enter_context(patch.object(declared.target, "publisher", _publisher, create=True))
            yield


broker = Broker()


class _Client:
    async def open(self, url: str, lost: Lost) -> None:
        await asyncio.sleep(0.01)
        broker.check_up()

    async def close(self) -> None:
        return


class _Publisher(_Client, Publisher):
    async def publish(self, messages: Sequence[Message], confirm: Confirm) -> None:
        broker.check_up()
        calls = [broker.service.begin(each.destination, each.body.decode(), None) for each in messages]
        await asyncio.sleep(0.02)
        machine.check_alive()
        for index, call in enumerate(calls):
            is_taken = broker.service.status_for(call) == 200
            call.outcome, call.ended = "accepted" if is_taken else "refused", machine.now
            if not broker.service.is_down:
                confirm(index, None if is_taken else PermanentError(f"not for {SECRET}"))
        broker.check_up()


class _Subscriber(_Client, Subscriber):
    """Each connection is given all that is not acknowledged, a few messages at a time."""

    def __init__(self) -> None:
        super().__init__()
        self._seen: set[int] = set()
        asyncio.get_running_loop().call_later(_PATIENCE_SECONDS, lambda: broker.clients.when_done())

    async def fetch(self, most: int) -> None:
        await asyncio.sleep(0.05)
        broker.check_up()
        waiting = broker.clients.waiting()
        for index in [index for index in waiting if index not in self._seen][: min(most, 3)]:
            self._seen.add(index)
            self.receive(Delivery(json.dumps(broker.clients.records[index]).encode(), {}, index))
        if not waiting:
            broker.clients.finish()

    async def acknowledge(self, tags: list[Any]) -> None:
        broker.check_up()
        machine.event(lambda: broker.clients.acknowledged.update(tags))


def _subscriber(_: object) -> Subscriber:
    return _Subscriber()


def _publisher(_: object) -> Publisher:
    return _Publisher()

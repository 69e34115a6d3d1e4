"""The service that simulated flows call, and the clients that call a simulated server. Neither opens a socket."""

from __future__ import annotations

import asyncio
import json
from collections.abc import Callable
from hashlib import blake2b
from typing import Any

from msgspec import Struct

from fanfold.connectors.http.asgi import Caller
from fanfold.connectors.http.routes import ServerRequest
from fanfold.testing import Reply, Request
from simulation.machine import machine
from simulation.records import SECRET, ids_in
from simulation.scenario import Case, History

_SENDS = 3
_CHAT = "/chat/completions"


class Call(Struct):
    process: int
    path: str
    body: str
    key: str | None
    outcome: str = "unknown"
    """Or `accepted` or `refused`, once the caller has been told so."""
    ended: float = 0


def _chance(*facts: object) -> float:
    return int.from_bytes(blake2b(repr(facts).encode(), digest_size=4).digest()) / 2**32


class Service:
    """Echoes each request. Its fate depends on its step and item, and not on when it comes, unless in an outage."""

    def __init__(self, case: Case, history: History) -> None:
        self._case, self._history = case, history
        self.calls: list[Call] = []
        self.process, self.is_fixed = 0, False

    @property
    def is_down(self) -> bool:
        outage = self._history.outage
        return not self.is_fixed and outage is not None and outage[0] <= machine.now < outage[1]

    def begin(self, path: str, body: str, key: str | None) -> Call:
        call = Call(self.process, path, body, key)
        machine.event(lambda: self.calls.append(call))
        return call

    def status_for(self, call: Call) -> int | None:
        """None stands for no answer."""
        subject = self._subject(call)
        fails = not self.is_fixed and _chance("fails", subject) < self._case.failing_share
        return 503 if self.is_down else [400, 400, 500, None][int(_chance("how", subject) * 4)] if fails else 200

    def _subject(self, call: Call) -> tuple[object, ...]:
        return self._case.service_seed, call.path, ids_in(call.body)[:1]

    async def answer(self, request: Request) -> Reply:
        call = self.begin(
            request.url.removesuffix(_CHAT).rpartition("/")[2],
            request.body.decode(),
            request.headers.get("idempotency-key"),
        )
        status, late = self.status_for(call), _chance("late", self._subject(call), self._history.late_seed)
        await asyncio.sleep(1000 if status is None else late * (2 if late > 0.8 else 0.1))
        machine.check_alive()
        call.outcome, call.ended = "accepted" if status == 200 else "refused", machine.now
        if status != 200:
            return Reply({"error": f"not now for {SECRET}"}, status=status or 504)
        if request.url.endswith(_CHAT):
            return Reply({"choices": [{"message": request.json()["messages"][-1], "finish_reason": "stop"}]})
        return Reply(request.body, headers={"content-type": "application/json"})


class Clients:
    """Stands for the server's listener. Each record is sent until it is acknowledged, a few times to each process."""

    url = "http://simulated"

    def __init__(self, case: Case, history: History) -> None:
        self.records, self._seed = case.records, history.late_seed
        self._lingers = "holds" in case.flow.effects
        self.acknowledged: set[int] = set()
        self.when_done: Callable[[], object] = lambda: None

    def waiting(self) -> list[int]:
        return [index for index in range(len(self.records)) if index not in self.acknowledged]

    def add(self, endpoint: Any) -> None:
        self._sending = asyncio.create_task(self._send_all(endpoint))

    async def _send_all(self, endpoint: Any) -> None:
        await asyncio.gather(*(self._send(endpoint, index) for index in self.waiting()))
        self.finish()

    def finish(self) -> None:
        if self._lingers:
            asyncio.get_running_loop().call_later(3, self.when_done)
        else:
            self.when_done()

    async def _send(self, endpoint: Any, index: int) -> None:
        path, body = endpoint.route.path, json.dumps(self.records[index]).encode()

        async def arrives() -> dict[str, Any]:
            return {"body": body}

        for attempt in range(_SENDS):
            await asyncio.sleep(_chance("sent", index, attempt, self._seed) * 0.3)
            request = ServerRequest("POST", path, path, b"", {"Content-Type": "application/json"}, "127.0.0.1")
            reply = await endpoint.answer(request, Caller(asyncio.current_task(), arrives))
            machine.check_alive()
            if reply.status < 300:
                self.acknowledged.add(index)
                return

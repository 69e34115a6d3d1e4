"""Defines what a queue's client has to do. It neither retries nor reconnects, and may raise its library's errors."""

from __future__ import annotations

import asyncio
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

from msgspec import Struct

from fanfold.base.errors import ItemError
from fanfold.connectors.queues.servers import Message
from fanfold.runtime.retries import PermanentError

Lost = Callable[[Exception], None]
"""Reports that a connection has ended, and why. It does nothing once there is a newer one."""
Confirm = Callable[[int, ItemError | None], None]
"""Reports the server's answer to the message at an index. An error that is not permanent means "not now"."""


class Unavailable(Exception):
    """There is no connection, or it has just ended."""


class Unanswered(Unavailable):
    """The server is there but does not do its work, which is no message's fault."""


class Denied(Unavailable):
    """The server refuses this client's credentials or settings, so waiting will not help."""


class Missing(Denied):
    """The queue does not exist. If it did a moment ago, the server may still be recovering it."""


class Rejected(Unavailable):
    """The server has hung up because of one of the messages that it was sent."""

    def __init__(self, refusal: PermanentError) -> None:
        super().__init__(refusal.message)
        self.refusal = refusal


class NotPermitted(PermanentError):
    """The user may not publish this message. If many in a row are refused, the credentials are at fault."""


class Client(ABC):
    """It outlives its connections: after `close`, it may be opened again."""

    heartbeat_seconds = 1.0

    @abstractmethod
    async def open(self, url: str, lost: Lost) -> None:
        """Connects and, if it is a subscriber, subscribes."""

    @abstractmethod
    async def close(self) -> None:
        """Follows every call of `open`, also one that failed."""

    async def heartbeat(self) -> None:
        """Is called at intervals while there is a connection."""
        return

    def explain(self, error: Exception) -> Unavailable:
        """Says what an error of the library means."""
        return Unavailable(str(error) or type(error).__name__)


class Publisher(Client):
    @abstractmethod
    async def publish(self, messages: Sequence[Message], confirm: Confirm) -> None:
        """Sends them in order without waiting in between, and returns once it has confirmed each."""


class Delivery(Struct, gc=False):
    """A message that has been received."""

    body: bytes
    metadata: dict[str, Any]
    tag: Any = None
    """What its client needs in order to acknowledge it. None if the server expects nothing."""
    error: str | None = None
    """Why it cannot be read."""


class Subscriber(Client):
    gives_back = True
    """Whether the server hands on what was received and never taken. Otherwise a run that stops must finish that."""

    def __init__(self) -> None:
        self.received: deque[Delivery] = deque()
        self.changed = asyncio.Event()
        """Set to end a wait for messages."""

    def receive(self, delivery: Delivery) -> None:
        self.received.append(delivery)
        self.changed.set()

    def take(self, most: int) -> list[Delivery]:
        return [self.received.popleft() for _ in range(min(most, len(self.received)))]

    async def fetch(self, most: int) -> None:
        """Waits for messages, and may return without any. One that asks the server returns within a second."""
        await self.changed.wait()

    def origin(self, delivery: Delivery) -> str | None:
        """Tells the message from all others of this server, if the server does. It is the same in a redelivery."""
        return None

    async def acknowledge(self, tags: list[Any]) -> None:
        """The tags come in the order of their messages, and may be those of an earlier connection."""
        return

    async def reject(self, tags: list[Any]) -> None:
        """Tells the server to dead-letter these messages."""
        raise NotImplementedError

    async def unsubscribe(self) -> None:
        """Asks the server to send no more. It may be called twice."""
        return

    async def leave(self) -> None:
        """Gives back what is not acknowledged, and returns once the server has heard all acknowledgements."""
        return

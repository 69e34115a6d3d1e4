"""Writes one object for each item. The object exists, complete, when the call returns."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any, Literal
from weakref import WeakValueDictionary

from msgspec import Struct
from msgspec.structs import replace

from fanfold.base import limits
from fanfold.base.errors import Abort, ItemError, UsageError
from fanfold.connectors.calling import CallingSink
from fanfold.connectors.files.formats import as_named
from fanfold.connectors.files.object_store import ObjectChanged, StoreError
from fanfold.connectors.files.objects import ObjectStore, S3Access, check_name, content_of, store_for
from fanfold.connectors.files.opening import reason
from fanfold.runtime.connections import ConnectionStatus
from fanfold.runtime.retries import RetryPolicy, ServiceRefusal, Unreachable

if TYPE_CHECKING:
    from fanfold.connectors.blocking import Service
    from fanfold.runtime.effects import Call, OnOutage
    from fanfold.runtime.items import Item
    from fanfold.runtime.session import Session

_ONCE = RetryPolicy(retries=0)
"""The store's library makes a few attempts of its own."""

Collision = Literal["overwrite", "append", "error-if-exists", "ignore"]


class ObjectWrite(Struct, frozen=True):
    url: str
    content: bytes
    access: S3Access | None = None
    options: dict[str, Any] = {}
    """The object's content type, metadata and the like, as the store's library names them."""
    collision: Collision = "overwrite"

    @property
    def identity(self) -> list[Any]:
        """What the store would see, without the login."""
        return [self.access.endpoint if self.access else "", self.url, self.content, self.options, self.collision]


async def put_object(call: Call, request: ObjectWrite) -> None:
    """An effect. Writes to one URL keep their order."""
    import asyncio

    check_name(request.url)
    request = replace(request, content=as_named(request.url, request.content))
    store = _store_for(request.url, request.access)
    service = _service_of(call.session, store)
    turns: WeakValueDictionary[str, asyncio.Lock] = call.session.resource(ObjectWrite, WeakValueDictionary)
    async with turns.setdefault(request.url, asyncio.Lock()):
        await service.call(call, _ONCE, partial(service.run, _put, store, service.status, request))


class ObjectSink(CallingSink):
    """Makes sure at the start that the bucket is there. All of its URLs start with the prefix."""

    def __init__(
        self,
        name: str,
        prefix: str,
        request_of: Callable[[Item], ObjectWrite],
        on_outage: OnOutage,
        access: S3Access | None = None,
        most_open: int = limits.CONCURRENCY,
    ) -> None:
        super().__init__(name, put_object, lambda batch: request_of(batch[0]), most_open=most_open, on_outage=on_outage)
        self._prefix, self._access = prefix, access
        self._statuses: list[ConnectionStatus] = []

    def connections(self) -> Sequence[ConnectionStatus]:
        return self._statuses

    async def open(self, session: Session) -> None:
        await super().open(session)
        store = _store_for(self._prefix, self._access)
        service = _service_of(session, store)
        self._statuses = [service.status]

        def probe() -> None:
            with _reporting(service.status, self._prefix):
                store.probe(self._prefix)

        failure = await service.watch(probe, while_up=False)  # Each request is charged for.
        if isinstance(failure, ServiceRefusal):
            raise Abort(failure.message)


def _store_for(url: str, access: S3Access | None) -> ObjectStore:
    try:
        return store_for(url, access)
    except UsageError as error:
        raise Abort(str(error)) from None


def _service_of(session: Session, store: ObjectStore) -> Service:
    from fanfold.connectors.blocking import Service

    return session.resource(store, lambda: Service(session, store.root))


def _put(store: ObjectStore, status: ConnectionStatus, request: ObjectWrite) -> None:
    url, collision = request.url, request.collision
    with _reporting(status, url):
        before = b"".join(content_of(store, url)) if collision == "append" else b""
        try:
            store.put(
                url, before + request.content, request.options, only_new=collision in ("error-if-exists", "ignore")
            )
        except FileExistsError:
            if collision != "ignore":
                raise ItemError(f"{url} exists already", kind="output") from None


@contextmanager
def _reporting(status: ConnectionStatus, url: str) -> Iterator[None]:
    """Turns the store's errors into an item's, and keeps the status up to date."""
    try:
        yield
    except OSError as error:
        message = f"cannot write {url}: {reason(error)}"
        if not isinstance(error, StoreError):
            raise (ItemError if isinstance(error, ObjectChanged) else ServiceRefusal)(message, kind="target") from None
        if isinstance(error.failure, Unreachable | ServiceRefusal):
            status.note_down()
        raise type(error.failure)(message, kind=error.failure.kind, status=error.failure.status) from None
    status.note_up()

"""Writes one object for each item. The object exists, complete, when the call returns."""

from __future__ import annotations

import errno
from typing import TYPE_CHECKING, Any, Literal
from weakref import WeakValueDictionary

from msgspec import Struct
from msgspec.structs import replace

from fanfold.base.errors import Abort, ItemError, UsageError
from fanfold.connectors.files.formats import as_named
from fanfold.connectors.files.objects import ObjectStore, S3Access, check_name, store_for
from fanfold.connectors.files.opening import reason

if TYPE_CHECKING:
    from fanfold.runtime.effects import Call
    from fanfold.runtime.session import Session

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
    try:
        store = store_for(request.url, request.access)
    except UsageError as error:
        raise Abort(str(error)) from None
    turns: WeakValueDictionary[str, asyncio.Lock] = call.session.resource(ObjectWrite, WeakValueDictionary)
    async with turns.setdefault(request.url, asyncio.Lock()):
        await _service_of(call.session, store).run(_put, store, request)


def _service_of(session: Session, store: ObjectStore) -> Any:
    from fanfold.connectors.blocking import Service

    return session.resource(store, lambda: Service(session, store.root))


def _put(store: ObjectStore, request: ObjectWrite) -> None:
    url, collision = request.url, request.collision
    try:
        before = b"".join(store.content(url)) if collision == "append" else b""
        store.put(url, before + request.content, request.options, only_new=collision in ("error-if-exists", "ignore"))
    except FileExistsError:
        if collision != "ignore":
            raise ItemError(f"{url} exists already", kind="output") from None
    except OSError as error:
        kind = "output" if error.errno == errno.EINVAL else "target"
        raise ItemError(f"cannot write {url}: {reason(error)}", kind=kind) from None

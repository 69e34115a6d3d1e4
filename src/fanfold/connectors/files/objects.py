"""Finds the store of an object, such as `s3://bucket/key`, and reads objects through its outages."""

from __future__ import annotations

import re
import time
from collections.abc import Callable, Iterator
from functools import cache, cached_property, partial
from typing import TypeVar

from fanfold.base import limits
from fanfold.base.errors import Interrupted, ItemError
from fanfold.connectors.files.object_store import PART_BYTES, ObjectHeaders, ObjectInfo, ObjectStore, StoreError
from fanfold.connectors.files.s3_store import S3Access, S3Store
from fanfold.runtime.breaker import trouble_of
from fanfold.runtime.log import log
from fanfold.runtime.retries import Backoff
from fanfold.runtime.session import Session

__all__ = [
    "ObjectInfo",
    "ObjectReader",
    "ObjectStore",
    "S3Access",
    "check_name",
    "content_of",
    "store_for",
    "through_outage",
]

T = TypeVar("T")

_LONGEST_KEY_BYTES = 1024
_BETWEEN_PROBES = Backoff(0.25, longest=4)
_STOP_POLL_SECONDS = 0.05


def check_name(url: str) -> None:
    """Libraries and servers would take these for another object's name."""
    key = "/".join(url.split("/")[3:])
    if re.search(r"(^|/)\.\.?(/|$)|//|/$|^$|\?(versionId|generation)=|[\x00-\x1f\ud800-\udfff]", key):
        raise ItemError(f"{key[:200]!r} cannot be the name of an object", kind="output")
    if len(key.encode()) > _LONGEST_KEY_BYTES:
        raise ItemError(f"the name {key[:100]!r}... is over {_LONGEST_KEY_BYTES:,} bytes", kind="output")


@cache
def store_of(root: str, access: S3Access) -> ObjectStore:
    return S3Store(root, access) if root.startswith(("s3://", "s3a://")) else ObjectStore(root)


def store_for(url: str, access: S3Access | None = None) -> ObjectStore:
    """Raises UsageError if a library is missing."""
    return store_of("/".join(url.split("/")[:3]), access or S3Access())


def through_outage(
    session: Session, store: ObjectStore, request: Callable[[], T], stopped: Callable[[], bool] = lambda: False
) -> T:
    """Makes a request that the whole run waits for, again and again while the store is unavailable. It blocks."""
    began, failures = time.monotonic(), 0
    try:
        while True:
            try:
                return request()
            except StoreError as error:
                is_late = not session.endless and time.monotonic() - began > limits.LONGEST_OUTAGE_SECONDS
                if trouble_of(error.failure) != "unavailable" or is_late or not session.options.breaker:
                    raise
                if not failures:
                    log("warning", f"{store.root} is unavailable, so the run waits until it answers: {error}")
                    session.awaited_services.add(store.root)
            failures += 1
            _sleep(_BETWEEN_PROBES.delay(failures), lambda: session.stopping or stopped())
    finally:
        if failures:
            session.awaited_services.discard(store.root)


def _sleep(seconds: float, stopped: Callable[[], bool]) -> None:
    until = time.monotonic() + seconds
    while time.monotonic() < until:
        if stopped():
            raise Interrupted
        time.sleep(_STOP_POLL_SECONDS)


class ObjectReader:
    """Reads one version of an object a part at a time, so that a slow flow holds no connection open."""

    def __init__(
        self,
        session: Session,
        store: ObjectStore,
        url: str,
        stored: ObjectInfo,
        offset: int,
        stopped: Callable[[], bool],
    ) -> None:
        self._session, self._store, self._url, self._stored, self._offset = session, store, url, stored, offset
        self._stopped = stopped
        self._first_part: bytes | None = None

    @cached_property
    def headers(self) -> ObjectHeaders:
        """They come with the first part, so a small object takes one request. Ask before reading."""
        at_end = self._offset >= self._stored.size
        self._first_part, headers = self._part(0 if at_end else self._offset)
        return headers

    def chunks(self) -> Iterator[bytes]:
        for start in range(self._offset, self._stored.size, PART_BYTES):
            part, self._first_part = self._first_part or self._part(start)[0], None
            for at in range(0, len(part), limits.BLOCK_BYTES):
                if self._stopped():
                    raise Interrupted
                yield part[at : at + limits.BLOCK_BYTES]

    def _part(self, start: int) -> tuple[bytes, ObjectHeaders]:
        request = partial(self._store.part, self._url, self._stored, start, min(start + PART_BYTES, self._stored.size))
        return through_outage(self._session, self._store, request, self._stopped)


def content_of(store: ObjectStore, url: str) -> Iterator[bytes]:
    """Gives the parts of an object, or none if there is no such object."""
    if (stored := store.find(url)) is not None:
        for start in range(0, stored.size, PART_BYTES):
            yield store.part(url, stored, start, min(start + PART_BYTES, stored.size))[0]

"""A cache in a folder, with a file for each key."""

from __future__ import annotations

import os
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any
from urllib.parse import quote

from fanfold.base.errors import ItemError
from fanfold.connectors.caches import CacheRequest
from fanfold.connectors.shared_keys import TAKEN_OVER, Holder, OutsideCache, Presence, as_bytes
from fanfold.runtime.claims import Claim
from fanfold.runtime.session import Session


class FolderCache(OutsideCache):
    def __init__(self, name: str, folder: str) -> None:
        super().__init__(name)
        self._folder = folder

    async def ask(self, session: Session, request: CacheRequest) -> Any:
        path = self._path(request.key)
        with self._using():
            match request.operation:
                case "exists":
                    return os.path.exists(path)
                case "get":
                    return _read(path)
                case "delete":
                    return _remove(path)
                case "add" if request.owner:
                    return self._claim(session, path, request.owner)
            return self._write(path, request.value or b"", replace=request.operation == "set")

    async def keep(self, session: Session, claims: list[Claim]) -> None:
        with self._using():
            for claim in claims:
                if _read(path := self._path(claim.key)) is not None:  # The flow may have deleted it since.
                    self._write(path, as_bytes(claim.owner), replace=True)

    async def free(self, session: Session, claims: list[Claim]) -> None:
        with self._using():
            for claim in claims:
                if Holder.read(_read(path := self._path(claim.key)) or b"").is_released_by(claim):
                    _remove(path)

    def _claim(self, session: Session, path: str, owner: str) -> bool | str | None:
        os.makedirs(self._folder, exist_ok=True)
        presence = session.resource((Presence, self._folder), lambda: Presence(self._folder))
        claimant = Holder.pending(owner, session, presence.name)
        while not self._write(path, claimant.value(), replace=False):
            if (found := _read(path)) is None:
                continue
            holder = Holder.read(found)
            if holder.yields_to(claimant) is False:
                return False
            if holder.owner == claimant.owner:
                if holder.process:
                    self._write(path, claimant.value(), replace=True)
                return TAKEN_OVER
            with presence.after(holder.process) as has_gone:
                if not has_gone:
                    return None
                if _read(path) == found:
                    self._write(path, claimant.value(), replace=True)
                    return TAKEN_OVER
        return True

    def _path(self, key: str) -> str:
        """A key is percent-encoded, so that it names a file right in the folder."""
        name = quote(key, safe=" @+=,")
        if not name.strip("."):
            raise ItemError(f"`{name}` cannot be the key of a file", kind="target")
        return os.path.join(self._folder, name)

    def _write(self, path: str, value: bytes, *, replace: bool) -> bool:
        """The file appears with its content, so that neither a crash nor another run finds it half written."""
        os.makedirs(self._folder, exist_ok=True)
        temporary = os.path.join(self._folder, f".fanfold-{os.urandom(8).hex()}.tmp")
        try:
            with open(temporary, "xb") as file:
                file.write(value)
            (os.replace if replace else os.link)(temporary, path)
        except FileExistsError:
            return False
        finally:
            _remove(temporary)
        return True

    @contextmanager
    def _using(self) -> Iterator[None]:
        try:
            yield
        except (OSError, sqlite3.Error) as error:
            cause = getattr(error, "strerror", error)
            raise ItemError(f"cannot use the cache in {self._folder}: {cause}", kind="target") from None


def _read(path: str) -> bytes | None:
    with suppress(FileNotFoundError), open(path, "rb") as file:
        return file.read()
    return None


def _remove(path: str) -> None:
    with suppress(FileNotFoundError):
        os.remove(path)

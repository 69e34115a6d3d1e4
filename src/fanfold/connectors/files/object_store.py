"""A client for any store that fsspec knows. Methods block, and fail with an OSError."""

from __future__ import annotations

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from msgspec import Struct

from fanfold.base import limits
from fanfold.base.errors import ItemError, UsageError
from fanfold.connectors.extras import require_extra
from fanfold.connectors.files.opening import reason

PART_BYTES = 8 * limits.MIB
_MOST_PARTS = 9000
_LIBRARIES = {"s3": ("s3", "s3fs"), "s3a": ("s3", "s3fs"), "gs": ("gcs", "gcsfs"), "gcs": ("gcs", "gcsfs")}
"""The extra and the module of each store in which an upload shows only once it is complete."""

ObjectHeaders = dict[str, Any]
"""All that a store says of an object, in its own words."""


class StoreError(OSError):
    """A request has failed. The type, kind and status of its `failure` tell whose fault that is."""

    def __init__(self, failure: ItemError) -> None:
        super().__init__(failure.message)
        self.failure = failure


class ObjectChanged(OSError):
    def __init__(self, offset: int) -> None:
        super().__init__(f"the object has changed while it was being read, at byte {offset:,}")


class ObjectInfo(Struct, frozen=True):
    """Describes an object as it was at one moment."""

    size: int
    version: str
    modified: float

    @classmethod
    def of(cls, details: dict[str, Any]) -> ObjectInfo:
        moment = next(filter(None, map(details.get, ("LastModified", "mtime", "created"))), 0)
        modified = moment if isinstance(moment, int | float) else moment.timestamp()
        version = next(filter(None, map(details.get, ("ETag", "generation", "etag"))), modified)
        return cls(details["size"], str(version), modified)


class ObjectStore:
    def __init__(self, root: str, **options: Any) -> None:
        self.root, protocol = root, root.partition(":")[0]
        extra, module = _LIBRARIES.get(protocol, ("s3", "fsspec"))
        self._is_atomic = protocol in _LIBRARIES
        require_extra(extra, "fsspec", f"{protocol}://")
        import fsspec

        if protocol not in fsspec.registry:
            require_extra(extra, module, f"{protocol}://")
        try:
            self._files, _ = fsspec.url_to_fs(root, use_listings_cache=False, **options)
        except Exception as error:
            raise UsageError(f"cannot use {root}: {error}") from None

    def probe(self, prefix: str) -> None:
        """Raises if it can tell, without writing, that nothing could be written under the prefix."""

    def find(self, url: str) -> ObjectInfo | None:
        with suppress(FileNotFoundError), self._translating():
            details = self._files.info(url)
            return ObjectInfo.of(details) if details["type"] == "file" else None
        return None

    def matching(self, pattern: str) -> dict[str, ObjectInfo]:
        """In name order. A name that exists is not taken for a glob."""
        if not set("*?[").isdisjoint(pattern):
            return self._glob(pattern)
        if found := self.find(pattern):
            return {pattern: found}
        self.probe(pattern)
        raise FileNotFoundError("there is no such object")

    def _glob(self, pattern: str) -> dict[str, ObjectInfo]:
        if found := self.find(pattern):
            return {pattern: found}
        with self._translating():
            return self._by_url(pattern, self._files.glob(pattern, detail=True))

    def starting_with(self, prefix: str) -> dict[str, ObjectInfo]:
        folder, _, start = prefix.rpartition("/")
        with self._translating():
            found = self._by_url(folder, self._files.find(folder, prefix=start, detail=True))
            if not found:
                self._files.info(self.root)  # A missing bucket is listed as an empty one.
        return {url: stored for url, stored in found.items() if url.startswith(prefix)}

    def _by_url(self, asked: str, listing: dict[str, Any]) -> dict[str, ObjectInfo]:
        start = asked.removesuffix(self._files._strip_protocol(asked))
        names = sorted(name for name in listing if listing[name]["type"] == "file" and not name.endswith("/"))
        return {start + name: ObjectInfo.of(listing[name]) for name in names}

    def part(self, url: str, stored: ObjectInfo, start: int, end: int) -> tuple[bytes, ObjectHeaders]:
        """No byte of another version gets out."""
        try:
            with self._translating():
                content, headers, version = self._get(url, start, end, is_whole=end - start == stored.size)
        except FileNotFoundError:
            raise ObjectChanged(start) from None
        if (version.strip('"'), len(content)) != (stored.version.strip('"'), end - start):
            raise ObjectChanged(start)
        return content, headers

    def _get(self, url: str, start: int, end: int, *, is_whole: bool) -> tuple[bytes, ObjectHeaders, str]:
        """Also gives the version that the bytes are of."""
        content = self._files.cat_file(url, start=start, end=end) if start < end else b""
        details = dict(self._files.info(url))
        return content, details, ObjectInfo.of(details).version

    def put(self, url: str, content: bytes, options: dict[str, Any], *, only_new: bool = False) -> None:
        with self._translating(), self._when_complete(url) as name:
            self._files.pipe_file(name, content, mode="create" if only_new else "overwrite", **options)

    def upload(self, path: str, url: str, **options: Any) -> None:
        if self._is_atomic:
            options["chunksize"] = PART_BYTES * (1 + os.path.getsize(path) // (PART_BYTES * _MOST_PARTS))
        with self._translating(), self._when_complete(url) as name:
            self._files.put_file(path, name, **options)

    def delete(self, url: str, version: str) -> str | None:
        """Gives the version that was there, which is deleted only if it is the one named."""
        found = self.find(url)
        if found is not None and found.version == version:
            with self._translating():
                self._files.rm_file(url)
        return None if found is None else found.version

    @contextmanager
    def _when_complete(self, url: str) -> Iterator[str]:
        """The name to write to. A store that would show a part of it gets another name first."""
        if self._is_atomic:
            yield url
            return
        folder = url.rpartition("/")[0]
        self._files.makedirs(folder, exist_ok=True)
        yield (temporary := f"{folder}/.fanfold-{os.urandom(8).hex()}")
        self._files.mv(temporary, url)

    @contextmanager
    def _translating(self) -> Iterator[None]:
        """Each of fsspec's back ends has errors of its own."""
        try:
            yield
        except FileExistsError:
            raise
        except Exception as error:
            raise self._explained(error) from None

    def _explained(self, error: Exception) -> OSError:
        said = reason(error) or type(error).__name__
        if isinstance(error, FileNotFoundError):
            return FileNotFoundError(f"it was not found ({error})")
        if isinstance(error, PermissionError) or said.startswith("Forbidden"):  # As gcsfs has it.
            return StoreError(ItemError(said, kind="target", status=403))
        is_invalid = isinstance(error, ValueError) or getattr(error, "errno", None) == errno.EINVAL
        return StoreError(ItemError(said, kind="output" if is_invalid else "target"))

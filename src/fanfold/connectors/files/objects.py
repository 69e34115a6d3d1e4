"""Reads and writes objects, such as `s3://bucket/key`, through fsspec. Methods block, and fail with an OSError."""

from __future__ import annotations

import errno
import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any

from msgspec import Struct

from fanfold.base import limits
from fanfold.base.errors import Interrupted, ItemError, UsageError
from fanfold.connectors.extras import require_extra

_PART_BYTES = 8 * limits.MIB
_MOST_PARTS = 9000
_LONGEST_KEY_BYTES = 1024
_LIBRARIES = {"s3": ("s3", "s3fs"), "s3a": ("s3", "s3fs"), "gs": ("gcs", "gcsfs"), "gcs": ("gcs", "gcsfs")}
"""The extra and the module of each store in which an upload shows only once it is complete."""


class S3Access(Struct, frozen=True, kw_only=True):
    """How to reach S3. What is left empty comes from the environment, as it does for every other store."""

    endpoint: str = ""
    region: str = ""
    profile: str = ""
    key: str = ""
    secret: str = ""
    token: str = ""
    path_style: bool = False
    timeout: float = 0

    def options(self) -> dict[str, Any]:
        config = {
            "s3": self.path_style and {"addressing_style": "path"},
            "connect_timeout": self.timeout,
            "read_timeout": self.timeout,
            "max_pool_connections": limits.CONCURRENCY,
        }
        login = {"profile": self.profile, "key": self.key, "secret": self.secret, "token": self.token}
        endpoint = {"endpoint_url": self.endpoint, "client_kwargs": given({"region_name": self.region})}
        return given({**login, **endpoint, "config_kwargs": given(config)})


def given(options: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value}


def check_name(url: str) -> None:
    """Libraries and servers would take these for another object's name."""
    key = "/".join(url.split("/")[3:])
    if re.search(r"(^|/)\.\.?(/|$)|//|/$|^$|\?(versionId|generation)=|[\x00-\x1f\ud800-\udfff]", key):
        raise ItemError(f"{key[:200]!r} cannot be the name of an object", kind="output")
    if len(key.encode()) > _LONGEST_KEY_BYTES:
        raise ItemError(f"the name {key[:100]!r}... is over {_LONGEST_KEY_BYTES:,} bytes", kind="output")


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


@cache
def store_of(root: str, access: S3Access) -> ObjectStore:
    return ObjectStore(root, access)


def store_for(url: str, access: S3Access | None = None) -> ObjectStore:
    """Raises UsageError if a library is missing."""
    return store_of("/".join(url.split("/")[:3]), access or S3Access())


class ObjectStore:
    """A client for one store, such as S3."""

    def __init__(self, root: str, access: S3Access) -> None:
        self.root, protocol = root, root.partition(":")[0]
        extra, module = _LIBRARIES.get(protocol, ("s3", "fsspec"))
        self.is_s3, self._is_atomic = module == "s3fs", protocol in _LIBRARIES
        require_extra(extra, "fsspec", f"{protocol}://")
        import fsspec

        if protocol not in fsspec.registry:
            require_extra(extra, module, f"{protocol}://")
        try:
            options = access.options() if self.is_s3 else {}
            self._files, _ = fsspec.url_to_fs(root, use_listings_cache=False, **options)
        except Exception as error:
            raise UsageError(f"cannot use {root}: {error}") from None

    def find(self, url: str) -> ObjectInfo | None:
        with suppress(FileNotFoundError), _as_os_errors():
            details = self._files.info(url)
            return ObjectInfo.of(details) if details["type"] == "file" else None
        return None

    def matching(self, pattern: str) -> dict[str, ObjectInfo]:
        """In name order. A name that exists is not taken for a glob."""
        if found := self.find(pattern):
            return {pattern: found}
        if set("*?[").isdisjoint(pattern):
            raise FileNotFoundError("there is no such object")
        with _as_os_errors():
            return self._by_url(pattern, self._files.glob(pattern, detail=True))

    def starting_with(self, prefix: str) -> dict[str, ObjectInfo]:
        folder, _, start = prefix.rpartition("/")
        with _as_os_errors():
            found = self._by_url(folder, self._files.find(folder, prefix=start, detail=True))
            if not found:
                self._files.info(self.root)  # A missing bucket is listed as an empty one.
        return {url: stored for url, stored in found.items() if url.startswith(prefix)}

    def _by_url(self, asked: str, listing: dict[str, Any]) -> dict[str, ObjectInfo]:
        start = asked.removesuffix(self._files._strip_protocol(asked))
        names = sorted(name for name in listing if listing[name]["type"] == "file" and not name.endswith("/"))
        return {start + name: ObjectInfo.of(listing[name]) for name in names}

    def headers(self, url: str) -> dict[str, Any]:
        """All that the store says of an object, in its own words."""
        with _as_os_errors():
            if not self.is_s3:
                return dict(self._files.info(url))
            bucket, key, _ = self._files.split_path(url)
            return dict(self._files.call_s3("head_object", Bucket=bucket, Key=key))

    def chunks(self, url: str, stored: ObjectInfo, stopped: Callable[[], bool], offset: int = 0) -> Iterator[bytes]:
        """A part at a time, so that a slow flow holds no connection open. No byte of another version gets out."""
        for start in range(offset, stored.size, _PART_BYTES):
            end = min(start + _PART_BYTES, stored.size)
            with _as_os_errors():
                part = self._files.cat_file(url, start=start, end=end)
            now = self.find(url)
            if now is None or (now.version, len(part)) != (stored.version, end - start):
                raise OSError(f"the object has changed while it was being read, at byte {start:,}")
            for at in range(0, len(part), limits.BLOCK_BYTES):
                if stopped():
                    raise Interrupted
                yield part[at : at + limits.BLOCK_BYTES]

    def content(self, url: str) -> Iterator[bytes]:
        """Nothing, if there is no such object."""
        stored = self.find(url)
        return iter(()) if stored is None else self.chunks(url, stored, lambda: False)

    def put(self, url: str, content: bytes, options: dict[str, Any], *, only_new: bool = False) -> None:
        with _as_os_errors(), self._when_complete(url) as name:
            self._files.pipe_file(name, content, mode="create" if only_new else "overwrite", **options)

    def upload(self, path: str, url: str) -> None:
        part_bytes = _PART_BYTES * (1 + os.path.getsize(path) // (_PART_BYTES * _MOST_PARTS))
        options = given({"chunksize": self._is_atomic and part_bytes, "max_concurrency": self.is_s3 and 2})
        with _as_os_errors(), self._when_complete(url) as name:
            self._files.put_file(path, name, **options)

    def delete(self, url: str) -> None:
        with _as_os_errors():
            self._files.rm_file(url)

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
def _as_os_errors() -> Iterator[None]:
    """Each of fsspec's back ends has errors of its own."""
    try:
        yield
    except FileNotFoundError as error:
        raise FileNotFoundError(f"it was not found ({error})") from None
    except OSError as error:
        if error.errno == errno.EIO and "(Invalid" in str(error):  # s3fs knows only some of S3's refusals.
            error.errno = errno.EINVAL
        raise
    except Exception as error:
        number = errno.EINVAL if isinstance(error, ValueError) else errno.EIO
        raise OSError(number, str(error) or type(error).__name__) from None

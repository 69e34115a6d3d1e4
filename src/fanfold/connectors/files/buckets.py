"""Reads, as an input, every object of a bucket whose key starts with a prefix."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from fanfold.base.errors import UsageError
from fanfold.connectors.files.objects import ObjectReader, S3Access
from fanfold.connectors.files.opening import reason
from fanfold.connectors.files.scanners import Scanner
from fanfold.connectors.files.sources import FileSource
from fanfold.runtime.session import Session

Describe = Callable[[str, str, float, dict[str, Any]], dict[str, Any]]
"""From an object's bucket, key, time of modification and headers to its records' metadata."""


class BucketSource(FileSource):
    def __init__(
        self, prefix: str, access: S3Access | None, scanner: Scanner, describe: Describe, deletes: bool
    ) -> None:
        super().__init__([prefix], scanner, metadata=self._about, delete_on_finish=deletes)
        self._access, self._describe = access, describe

    def _matching(self, pattern: str) -> list[str]:
        try:
            self._objects = self._store(pattern).starting_with(pattern)
        except OSError as error:
            raise UsageError(f"cannot list {pattern}: {reason(error)}") from None
        return list(self._objects)

    def _reader(self, session: Session, url: str, offset: int, stopped: Callable[[], bool]) -> ObjectReader:
        self._latest = super()._reader(session, url, offset, stopped)
        return self._latest

    def _about(self, url: str, modified: float) -> dict[str, Any]:
        """It is asked once the object has been opened."""
        bucket, key = url.split("/", 3)[2:]
        return self._describe(bucket, key, modified, self._latest.headers)

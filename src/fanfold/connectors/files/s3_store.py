"""A client for S3. It lists and reads with requests of its own, since s3fs would ask for more than it needs.

A policy often allows listing only under a prefix, and then S3 answers 403 to a request for a key that is not there.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from msgspec import Struct

from fanfold.base import limits
from fanfold.base.errors import ItemError
from fanfold.connectors.files.object_store import ObjectHeaders, ObjectInfo, ObjectStore, StoreError
from fanfold.runtime.retries import ServiceRefusal, Unreachable

_GONE = ("NoSuchKey", "404", "InvalidRange")
_REFUSALS_OF_ANY_KEY = (
    *("InvalidAccessKeyId", "SignatureDoesNotMatch", "ExpiredToken", "InvalidToken", "TokenRefreshRequired"),
    *("RequestTimeTooSkewed", "AuthorizationHeaderMalformed", "AccountProblem", "AllAccessDisabled"),
    *("InvalidBucketName", "PermanentRedirect"),
)
_PASSING = ("RequestTimeout", "OperationAborted", "ConditionalRequestConflict")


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
            "retries": {"mode": "standard"},
            "max_pool_connections": limits.CONCURRENCY,
        }
        login = {"profile": self.profile, "key": self.key, "secret": self.secret, "token": self.token}
        endpoint = {"endpoint_url": self.endpoint, "client_kwargs": given({"region_name": self.region})}
        return given({**login, **endpoint, "config_kwargs": given(config)})


def given(options: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value}


class S3Store(ObjectStore):
    def __init__(self, root: str, access: S3Access) -> None:
        super().__init__(root, **access.options())
        self._files.retries = 1  # botocore already makes three attempts, and beyond that it is an outage.

    def probe(self, prefix: str) -> None:
        """S3 names a missing bucket or a wrong key even to one who may not list."""
        try:
            self._request("list_objects_v2", prefix, "Prefix", MaxKeys=1)
        except StoreError as error:
            if error.failure.status != 403:
                raise

    def find(self, url: str) -> ObjectInfo | None:
        try:
            headers = self._request("head_object", url, "Key")
        except FileNotFoundError:
            return None
        except StoreError as error:
            if error.failure.status == 403 and next(self._listed(url, MaxKeys=1), [None])[0] != url:
                return None
            raise
        return ObjectInfo.of(headers | {"size": headers["ContentLength"]})

    def _glob(self, pattern: str) -> dict[str, ObjectInfo]:
        from fsspec.utils import glob_translate

        prefix = re.split(r"[*?[]", pattern, maxsplit=1)[0]
        rest = pattern.removeprefix(prefix)
        try:
            found = self.starting_with(prefix, **({} if "/" in rest or "**" in rest else {"Delimiter": "/"}))
        except StoreError as error:
            with suppress(StoreError):
                if error.failure.status == 403 and (stored := self.find(pattern)):
                    return {pattern: stored}
            raise
        if pattern in found:
            return {pattern: found[pattern]}
        matches = re.compile(glob_translate(pattern)).match
        return {url: stored for url, stored in found.items() if matches(url)}

    def starting_with(self, prefix: str, **options: Any) -> dict[str, ObjectInfo]:
        found = dict(self._listed(prefix, **options))
        return {url: found[url] for url in sorted(found) if not url.endswith("/")}

    def _listed(self, prefix: str, **options: Any) -> Iterator[tuple[str, ObjectInfo]]:
        bucket_url = prefix.removesuffix(self._bucket_and_key(prefix)[1])
        while True:
            page = self._request("list_objects_v2", prefix, "Prefix", **options)
            for entry in page.get("Contents", ()):
                yield bucket_url + entry["Key"], ObjectInfo.of(entry | {"size": entry["Size"]})
            if not page.get("IsTruncated"):
                return
            options["ContinuationToken"] = page["NextContinuationToken"]

    def _bucket_and_key(self, url: str) -> tuple[str, str]:
        """s3fs knows where the name of an access point ends, but may drop a slash from the end of the key."""
        bucket: str = self._files.split_path(url)[0]
        return bucket, url.partition("://")[2][len(bucket) + 1 :]

    def _request(self, operation: str, url: str, key_as: str, **options: Any) -> dict[str, Any]:
        bucket, options[key_as] = self._bucket_and_key(url)
        with self._translating():
            return dict(self._files.call_s3(operation, Bucket=bucket, **options))

    def _get(self, url: str, start: int, end: int, *, is_whole: bool) -> tuple[bytes, ObjectHeaders, str]:
        from fsspec.asyn import sync

        bucket, key = self._bucket_and_key(url)
        options = {} if is_whole else {"Range": f"bytes={start}-{end - 1}"}

        async def get() -> tuple[bytes, ObjectHeaders]:
            headers = await self._files._call_s3("get_object", Bucket=bucket, Key=key, **options)
            body = headers.pop("Body")
            try:
                return await body.read() if headers["ContentLength"] == end - start else b"", headers
            finally:
                body.close()

        content, headers = sync(self._files.loop, get)
        return content, headers, ObjectInfo.of(headers | {"size": len(content)}).version

    def upload(self, path: str, url: str, **options: Any) -> None:
        super().upload(path, url, max_concurrency=2)

    def _explained(self, error: Exception) -> OSError:
        from botocore import exceptions

        cause = error if isinstance(error, exceptions.BotoCoreError) else error.__cause__ or error
        match cause:
            case exceptions.ClientError():
                return self._refusal(cause.response, cause.operation_name)
            case exceptions.SSLError():
                return StoreError(ServiceRefusal(str(cause), kind="target"))
            case exceptions.ConnectionError():
                return StoreError(Unreachable(str(cause), kind="target"))
            case exceptions.NoCredentialsError() | exceptions.PartialCredentialsError() | exceptions.ProfileNotFound():
                return StoreError(ServiceRefusal(str(cause), kind="target"))
        return super()._explained(error)

    def _refusal(self, response: dict[str, Any], operation: str) -> OSError:
        code, status = response["Error"].get("Code", ""), response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)
        said = f"S3 answered {operation} with {code}: {response['Error'].get('Message') or ''}".rstrip(": ")
        if code in _GONE:
            return FileNotFoundError(said)
        if code == "NoSuchBucket":
            return StoreError(ServiceRefusal(f"the bucket {self.root} does not exist", kind="target"))
        if code in _REFUSALS_OF_ANY_KEY:
            return StoreError(ServiceRefusal(said, kind="target"))
        if status in (401, 403):
            return StoreError(ItemError(said, kind="target", status=403))
        is_passing = code in _PASSING or status == 429 or (status >= 500 and code != "NotImplemented")
        return StoreError(ItemError(said, kind="target" if is_passing else "output"))

"""Declares the sources and sinks of S3 and Google Cloud Storage."""

from __future__ import annotations

import re
from base64 import b64encode
from collections.abc import Awaitable, Callable
from functools import cached_property, partial
from typing import Annotated, Any
from urllib.parse import quote, urlencode

from fanfold.base.errors import ItemError
from fanfold.base.secret_patterns import is_secret_header
from fanfold.base.settings import Doc, Parsed, Secret, Settings
from fanfold.connectors.catalog import SINKS, SOURCES, Connector, Interpolated, PerItem
from fanfold.connectors.fields import Duration, Excluded, Ignored, Unsupported
from fanfold.connectors.files.buckets import BucketSource
from fanfold.connectors.files.s3_store import S3Access, given
from fanfold.connectors.files.scanners import Scanner
from fanfold.connectors.files.uploads import Collision, ObjectSink, ObjectWrite, put_object
from fanfold.functions.timestamps import SECOND, Timestamp
from fanfold.runtime.effects import Call, OnOutage
from fanfold.runtime.items import Item
from fanfold.runtime.ports import Sink, Source


def _bucket(name: str) -> str:
    if not re.fullmatch(r"[\w.-]+", name, re.ASCII):
        raise ValueError("a bucket's name is letters, digits, dots, dashes and underscores, and is not interpolated")
    return str(name)


Bucket = Annotated[str, Parsed(_bucket), Doc("The bucket's name.")]
OnObject = Annotated[Interpolated, Doc("Set on each object. Interpolated.")]
ObjectKey = Annotated[
    str,
    PerItem("path"),
    Doc("The key. Interpolated. A value holds no slash, unless it starts the key or ends in `raw_url()`."),
]
BucketRegion = Annotated[str, Doc("The AWS region. By default it comes from the environment.")]
EndpointUrl = Annotated[str, Doc("The URL of another service that speaks S3.")]
PathStyle = Annotated[bool, Doc("Name the bucket in the URL's path, and not in its host.")]


class Credentials(Settings, frozen=True, kw_only=True):
    """What is not given comes from the environment, as for any AWS client."""

    profile: Annotated[str, Doc("A profile in `~/.aws`. It can assume a role.")] = ""
    id: Annotated[str, Doc("The access key's id.")] = ""
    secret: Annotated[str, Secret, Doc("The secret key.")] = ""
    token: Annotated[str, Secret, Doc("The session token.")] = ""
    from_ec2_role: Ignored = None
    expiry_window: Ignored = None
    role: Unsupported = None
    role_external_id: Unsupported = None


Login = Annotated[Credentials, Doc("Who to be.")]


def _access(settings: S3Input | S3Output, timeout: float = 0) -> S3Access:
    login = settings.credentials
    return S3Access(
        endpoint=str(settings.endpoint),
        region=str(settings.region),
        profile=str(login.profile),
        key=str(login.id),
        secret=str(login.secret),
        token=str(login.token),
        path_style=settings.force_path_style_urls,
        timeout=timeout,
    )


class BucketInput(Connector, frozen=True, kw_only=True):
    bucket: Bucket
    prefix: Annotated[str, Doc("Read only the objects whose keys start with this.")] = ""
    delete_objects: Annotated[bool, Doc("Delete each object once all of its items are committed.")] = False


def _described(
    start: str, names: dict[str, str], own: str, bucket: str, key: str, modified: float, headers: dict[str, Any]
) -> dict[str, Any]:
    """`names` gives the header for each key of the metadata, and `own` the one that holds the user's."""
    found = {
        "key": key,
        "bucket": bucket,
        "last_modified": Timestamp(int(modified) * SECOND).__json__(),
        "last_modified_unix": int(modified),
        **given({name: headers.get(header) for name, header in names.items()}),
    }
    return {**(headers.get(own) or {}), **{f"{start}_{name}": value for name, value in found.items()}}


@SOURCES("aws_s3", path=("bucket", "prefix"), unsimulated="it needs a real object store")
class S3Input(BucketInput, frozen=True, kw_only=True):
    """Reads the objects of an S3 bucket, in the order of their keys.

    The metadata has the object's own, and `s3_key`, `s3_bucket`, `s3_last_modified`, `s3_last_modified_unix`,
    `s3_content_type`, `s3_content_encoding` and `s3_version_id`.
    """

    region: BucketRegion = ""
    endpoint: EndpointUrl = ""
    credentials: Login = Credentials()
    force_path_style_urls: PathStyle = False
    sqs: Unsupported = None

    def source(self, scanner: Scanner) -> Source:
        names = {"content_type": "ContentType", "content_encoding": "ContentEncoding", "version_id": "VersionId"}
        describe = partial(_described, "s3", names, "Metadata")
        return BucketSource(f"s3://{self.bucket}/{self.prefix}", _access(self), scanner, describe, self.delete_objects)


@SOURCES("gcp_cloud_storage", path=("bucket", "prefix"), unsimulated="it needs a real object store")
class GcsInput(BucketInput, frozen=True, kw_only=True):
    """Reads the objects of a Google Cloud Storage bucket, in the order of their keys.

    The metadata has the object's own, and `gcs_key`, `gcs_bucket`, `gcs_last_modified`, `gcs_last_modified_unix`,
    `gcs_content_type` and `gcs_content_encoding`.
    """

    def source(self, scanner: Scanner) -> Source:
        names = {"content_type": "contentType", "content_encoding": "contentEncoding"}
        describe = partial(_described, "gcs", names, "metadata")
        return BucketSource(f"gs://{self.bucket}/{self.prefix}", None, scanner, describe, self.delete_objects)


class BucketOutput(Connector, frozen=True, kw_only=True):
    bucket: Bucket
    path: ObjectKey
    content_type: OnObject = "application/octet-stream"
    content_encoding: OnObject = ""

    def perform(self, call: Call, request: ObjectWrite) -> Awaitable[None]:
        return put_object(call, request)

    def sink(
        self, name: str, request_of: Callable[[Item], Any], max_in_flight: int, on_outage: OnOutage = "wait"
    ) -> Sink:
        prefix = self._url(re.split(r"\$?\{", self.path)[0].lstrip("/"))
        return ObjectSink(name, prefix, request_of, on_outage, self._login, max_in_flight)

    def _url(self, key: str) -> str:
        raise NotImplementedError

    @cached_property
    def _login(self) -> S3Access | None:
        return None


def _as_headers(metadata: dict[str, str]) -> dict[str, str]:
    """S3 takes text other than plain ASCII in the encoding of RFC 2047."""
    headers = {}
    for name, value in metadata.items():
        if not re.fullmatch(r"[\w!#$%&'*+.^`|~-]+", name, re.ASCII):
            raise ItemError(f"{name[:100]!r} cannot be a header's name; leave it out with `metadata.exclude_prefixes`")
        plain = value.isascii() and value.isprintable()
        headers[name] = value if plain else f"=?UTF-8?B?{b64encode(value.encode()).decode()}?="
    return headers


def _without_secrets(headers: dict[str, str | bytes]) -> dict[str, str]:
    kept = ((name, value) for name, value in headers.items() if not is_secret_header(name))
    return {name: value.decode(errors="replace") if isinstance(value, bytes) else value for name, value in kept}


def _checked(**options: Any) -> dict[str, Any]:
    for name, value in options.items():
        if isinstance(value, str) and not value.isprintable():
            raise ItemError(f"the object's {name} holds a line break or a control character")
    return given(options)


@SINKS("aws_s3", path=("bucket", "path"), unsimulated="it needs a real object store")
class S3Output(BucketOutput, frozen=True, kw_only=True):
    """Uploads each item as an object, with its metadata."""

    tags: Annotated[dict[str, str], PerItem(), Doc("The object's tags. Interpolated.")] = {}
    cache_control: OnObject = ""
    content_disposition: OnObject = ""
    content_language: OnObject = ""
    website_redirect_location: OnObject = ""
    storage_class: OnObject = ""
    metadata: Annotated[Excluded, Doc("The metadata not to store.")] = Excluded()
    kms_key_id: Annotated[Interpolated, Doc("The key to encrypt with. Interpolated.")] = ""
    server_side_encryption: Annotated[str, Doc("Such as `AES256`; with `kms_key_id`, by default `aws:kms`.")] = ""
    checksum_algorithm: Annotated[str, Doc("Such as `CRC32` or `SHA256`.")] = ""
    timeout: Annotated[Duration, Doc("How long the service may stay silent.")] = 5.0
    region: BucketRegion = ""
    endpoint: EndpointUrl = ""
    credentials: Login = Credentials()
    force_path_style_urls: PathStyle = False

    @cached_property
    def _login(self) -> S3Access:
        return _access(self, self.timeout)

    def _url(self, key: str) -> str:
        return f"s3://{self.bucket}/{key}"

    def select_headers(self, metadata: dict[str, Any]) -> dict[str, Any]:
        return self.metadata.select(metadata)

    def request(
        self,
        content: bytes,
        headers: dict[str, Any],
        path: str,
        tags: dict[str, str],
        content_type: str,
        content_encoding: str,
        cache_control: str,
        content_disposition: str,
        content_language: str,
        website_redirect_location: str,
        storage_class: str,
        kms_key_id: str,
    ) -> ObjectWrite:
        options = _checked(
            ContentType=content_type,
            ContentEncoding=content_encoding,
            CacheControl=cache_control,
            ContentDisposition=content_disposition,
            ContentLanguage=content_language,
            WebsiteRedirectLocation=website_redirect_location,
            StorageClass=storage_class,
            SSEKMSKeyId=kms_key_id,
            ServerSideEncryption=str(self.server_side_encryption or (kms_key_id and "aws:kms")),
            ChecksumAlgorithm=str(self.checksum_algorithm),
            Tagging=urlencode(tags, quote_via=quote),
            Metadata=_as_headers(_without_secrets(headers)),
        )
        return ObjectWrite(self._url(path), content, self._login, options)


@SINKS("gcp_cloud_storage", path=("bucket", "path"), unsimulated="it needs a real object store")
class GcsOutput(BucketOutput, frozen=True, kw_only=True):
    """Uploads each item as an object, with its metadata."""

    collision_mode: Annotated[Collision, Doc("What to do if the object exists.")] = "overwrite"
    chunk_size: Ignored = None
    timeout: Ignored = None

    def _url(self, key: str) -> str:
        return f"gs://{self.bucket}/{key}"

    def request(
        self, content: bytes, headers: dict[str, Any], path: str, content_type: str, content_encoding: str
    ) -> ObjectWrite:
        fixed = _checked(content_encoding=content_encoding)
        options = _checked(content_type=content_type, fixed_key_metadata=fixed, metadata=_without_secrets(headers))
        return ObjectWrite(self._url(path), content, None, options, self.collision_mode)

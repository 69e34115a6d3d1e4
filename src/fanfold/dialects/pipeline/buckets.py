"""The `aws_s3` and `gcp_cloud_storage` inputs and outputs: two spellings of one connector."""

from __future__ import annotations

import re
from base64 import b64encode
from functools import partial
from typing import Annotated, Any
from urllib.parse import quote, urlencode

from fanfold.base.errors import ItemError
from fanfold.base.secrets import is_secret_header
from fanfold.base.settings import Doc, Parsed, Range, Secret, Settings
from fanfold.connectors import files
from fanfold.connectors.files.buckets import BucketSource, Describe
from fanfold.connectors.files.objects import Access, given
from fanfold.connectors.files.uploads import Collision, ObjectWrite
from fanfold.dialects.pipeline.batching import Batching, Policy
from fanfold.dialects.pipeline.component import Component
from fanfold.dialects.pipeline.fields import INPUTS, OUTPUTS, Duration, Ignored, Scanner, Unsupported
from fanfold.dialects.pipeline.inputs import Inlet, arrives
from fanfold.dialects.pipeline.network import Excluded
from fanfold.dialects.pipeline.outputs import uploading
from fanfold.dialects.pipeline.processors.content import CONTENT
from fanfold.dialects.pipeline.scanners import Scanned
from fanfold.formats.paths import fill_path
from fanfold.functions.timestamps import SECOND, Timestamp
from fanfold.plan.build import NULL, call
from fanfold.plan.nodes import METADATA, Const, DictOf, Expr, Slot


def _bucket(name: str) -> str:
    if not re.fullmatch(r"[\w.-]+", name, re.ASCII):
        raise ValueError("a bucket's name is letters, digits, dots, dashes and underscores, and is not interpolated")
    return str(name)


Bucket = Annotated[str, Parsed(_bucket), Doc("The bucket's name.")]
Interpolated = Annotated[str, Doc("Set on each object. Interpolated.")]
Region = Annotated[str, Doc("By default that of the environment.")]
Endpoint = Annotated[str, Doc("The URL of another service that speaks S3.")]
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


def _access(settings: S3Input | S3Output, timeout: float = 0) -> Access:
    login = settings.credentials
    return Access(
        endpoint=str(settings.endpoint),
        region=str(settings.region),
        profile=str(login.profile),
        key=str(login.id),
        secret=str(login.secret),
        token=str(login.token),
        path_style=settings.force_path_style_urls,
        timeout=timeout,
    )


class BucketInput(Scanned, frozen=True, kw_only=True):
    bucket: Bucket
    prefix: Annotated[str, Doc("Read only the objects whose keys start with this.")] = ""
    scanner: Annotated[Scanner, Doc("How to cut an object into messages; by default `to_the_end`.")] = None
    delete_objects: Annotated[bool, Doc("Delete each object once all that came of it is settled.")] = False

    def reading(self, component: Component, scheme: str, access: Access | None, describe: Describe) -> Inlet:
        arrives(component, "finite")
        scanner = self.scanning(component) if self.scanner is not None or self.codec else files.ToTheEnd()
        prefix = f"{scheme}://{self.bucket}/{self.prefix}"
        return Inlet(call(partial(BucketSource, prefix, access, scanner, describe, self.delete_objects)))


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


@INPUTS("aws_s3")
class S3Input(BucketInput, frozen=True, kw_only=True):
    """Reads the objects of an S3 bucket, in the order of their keys.

    The metadata has the object's own, and `s3_key`, `s3_bucket`, `s3_last_modified`, `s3_last_modified_unix`,
    `s3_content_type`, `s3_content_encoding` and `s3_version_id`.
    """

    region: Region = ""
    endpoint: Endpoint = ""
    credentials: Login = Credentials()
    force_path_style_urls: PathStyle = False
    sqs: Unsupported = None

    def lower(self, component: Component) -> Inlet:
        names = {"content_type": "ContentType", "content_encoding": "ContentEncoding", "version_id": "VersionId"}
        return self.reading(component, "s3", _access(self), partial(_described, "s3", names, "Metadata"))


@INPUTS("gcp_cloud_storage")
class GcsInput(BucketInput, frozen=True, kw_only=True):
    """Reads the objects of a Google Cloud Storage bucket, in the order of their keys.

    The metadata has the object's own, and `gcs_key`, `gcs_bucket`, `gcs_last_modified`, `gcs_last_modified_unix`,
    `gcs_content_type` and `gcs_content_encoding`.
    """

    def lower(self, component: Component) -> Inlet:
        names = {"content_type": "contentType", "content_encoding": "contentEncoding"}
        return self.reading(component, "gs", None, partial(_described, "gcs", names, "metadata"))


class BucketOutput(Settings, frozen=True, kw_only=True):
    bucket: Bucket
    path: Annotated[
        str, Doc("The key. Interpolated. A value holds no slash, unless it opens the key or ends in `raw_url()`.")
    ] = '${! count("files") }-${! timestamp_unix_nano() }.txt'
    content_type: Interpolated = "application/octet-stream"
    content_encoding: Interpolated = ""
    max_in_flight: Annotated[int, Doc("Most uploads at once."), Range(1)] = 64
    batching: Batching = Policy()

    def url(self, component: Component, scheme: str) -> Expr:
        template, values, free = [f"{scheme}://{self.bucket}/"], [], []
        for position, part in enumerate(component.interpolation(self.path).parts):
            if isinstance(part, str):
                template[-1] += part if position else part.lstrip("/")
            else:
                template.append("")
                values.append(part.value)
                free.append(not position or part.source.rstrip().endswith("raw_url()"))
        return call(_filled, Const(tuple(template)), Const(tuple(free)), *values, span=self.span("path"))


def _filled(template: tuple[str, ...], free: tuple[bool, ...], *values: str) -> str:
    """A value that is free to name folders stands for one value for each of them."""
    pieces, names = [template[0]], []
    for value, is_free, following in zip(values, free, template[1:], strict=True):
        segments = value.lstrip("/").split("/") if is_free else [value]
        names += segments
        pieces += [*["/"] * (len(segments) - 1), following]
    try:
        return fill_path(tuple(pieces), *names)
    except ItemError as error:
        raise ItemError(error.message, kind="output") from None


def _fields(component: Component, **written: str) -> tuple[tuple[Expr | None, Expr], ...]:
    return tuple((Const(name), component.text(text)) for name, text in written.items() if text)


def _as_headers(metadata: dict[str, str]) -> dict[str, str]:
    """S3 takes text other than plain ASCII in the encoding of RFC 2047."""
    headers = {}
    for name, value in metadata.items():
        if not re.fullmatch(r"[\w!#$%&'*+.^`|~-]+", name, re.ASCII):
            raise ItemError(f"{name[:100]!r} cannot be a header's name; leave it out with `metadata.exclude_prefixes`")
        plain = value.isascii() and value.isprintable()
        headers[name] = value if plain else f"=?UTF-8?B?{b64encode(value.encode()).decode()}?="
    return headers


def _without_secrets(metadata: dict[str, str]) -> dict[str, str]:
    return {name: value for name, value in metadata.items() if not is_secret_header(name)}


def _checked(options: dict[str, Any]) -> dict[str, Any]:
    for name, value in options.items():
        if isinstance(value, str) and not value.isprintable():
            raise ItemError(f"the object's {name} holds a line break or a control character")
    return given(options)


@OUTPUTS("aws_s3")
class S3Output(BucketOutput, frozen=True, kw_only=True):
    """Uploads each message as an object, with its metadata. For fewer objects, `archive` in `batching`."""

    tags: Annotated[dict[str, str], Doc("The object's tags. Interpolated.")] = {}
    cache_control: Interpolated = ""
    content_disposition: Interpolated = ""
    content_language: Interpolated = ""
    website_redirect_location: Interpolated = ""
    storage_class: Interpolated = ""
    metadata: Annotated[Excluded, Doc("The metadata not to store.")] = Excluded()
    kms_key_id: Annotated[str, Doc("The key to encrypt with.")] = ""
    server_side_encryption: Annotated[str, Doc("Such as `AES256`; with `kms_key_id`, by default `aws:kms`.")] = ""
    checksum_algorithm: Annotated[str, Doc("Such as `CRC32` or `SHA256`.")] = ""
    timeout: Annotated[Duration, Doc("How long the service may stay silent.")] = 5.0
    region: Region = ""
    endpoint: Endpoint = ""
    credentials: Login = Credentials()
    force_path_style_urls: PathStyle = False

    def lower(self, component: Component) -> Expr:
        access = Const(_access(self, self.timeout))
        request = call(ObjectWrite, self.url(component, "s3"), CONTENT, access, self._options(component))
        return uploading(component, request, self.max_in_flight)

    def _options(self, component: Component) -> Expr:
        fields = _fields(
            component,
            ContentType=self.content_type,
            ContentEncoding=self.content_encoding,
            CacheControl=self.cache_control,
            ContentDisposition=self.content_disposition,
            ContentLanguage=self.content_language,
            WebsiteRedirectLocation=self.website_redirect_location,
            StorageClass=self.storage_class,
            SSEKMSKeyId=self.kms_key_id,
            ServerSideEncryption=self.server_side_encryption or (self.kms_key_id and "aws:kms"),
            ChecksumAlgorithm=self.checksum_algorithm,
        )
        tags = component.texts(self.tags)
        metadata = call(_as_headers, call(_without_secrets, call(self.metadata.select, Slot(METADATA))))
        tagging = call(partial(urlencode, quote_via=quote), tags)
        return call(_checked, DictOf((*fields, (Const("Tagging"), tagging), (Const("Metadata"), metadata))))


@OUTPUTS("gcp_cloud_storage")
class GcsOutput(BucketOutput, frozen=True, kw_only=True):
    """Uploads each message as an object, with its metadata. For fewer objects, `archive` in `batching`."""

    collision_mode: Annotated[Collision, Doc("What to do if the object exists.")] = "overwrite"
    chunk_size: Ignored = None
    timeout: Ignored = None

    def lower(self, component: Component) -> Expr:
        encoding = call(_checked, DictOf(_fields(component, content_encoding=self.content_encoding)))
        metadata = call(_without_secrets, call(Excluded().select, Slot(METADATA)))
        others = (Const("fixed_key_metadata"), encoding), (Const("metadata"), metadata)
        options = call(_checked, DictOf((*_fields(component, content_type=self.content_type), *others)))
        request = call(ObjectWrite, self.url(component, "gs"), CONTENT, NULL, options, Const(self.collision_mode))
        return uploading(component, request, self.max_in_flight)

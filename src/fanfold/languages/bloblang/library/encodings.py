"""Methods that parse, write, encode, hash, compress and encrypt."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

import msgspec

from fanfold.base.declarations import Example
from fanfold.base.errors import Abort, ItemError
from fanfold.base.exact_floats import read_float
from fanfold.base.traits import bytewise, inline
from fanfold.formats import compression
from fanfold.formats.json import parse_json, sorted_json
from fanfold.functions import encodings, hashes
from fanfold.functions.ciphers import AES_MODES, aes
from fanfold.functions.schemas import schema_validator
from fanfold.languages.bloblang.parameters import as_bytes, as_string, converts, method, one_of
from fanfold.languages.bloblang.values import escaped_json, spelled, to_text
from fanfold.runtime.doubts import warner

EncodingName = str
HashAlgorithm = str
Polynomial = str
CompressionName = str
AesMode = str
SchemaValidator = Callable[[Any], None]
_DIGESTS = ("md5", "sha1", "sha256", "sha512", "sha3_256", "sha3_512")
_KEYED = [f"hmac{joint}{name}" for joint in "_-" for name in ("sha1", "sha256", "sha512")]
one_of("EncodingName", encodings.SCHEMES)
one_of("HashAlgorithm", [*_DIGESTS, *_KEYED, "crc32", "fnv32", "xxhash64"])
one_of("Polynomial", hashes.CRC32_POLYNOMIALS)
one_of("CompressionName", compression.ALGORITHMS)
one_of("AesMode", AES_MODES)

_decode_spelled = msgspec.json.Decoder(float_hook=lambda text: spelled(read_float(text))).decode
_UUID_NAMESPACES = {"dns": 0, "url": 1, "oid": 2, "x500": 4}


@method("parse_json", Example('"{\\"a\\": 1.0}".parse_json()', {"a": 1}))
def parse_json_(subject: bytes, use_number: bool = False) -> Any:
    """Reads the first JSON value in the text. Numbers keep their digits, with or without `use_number`."""
    try:
        return parse_json(subject) if use_number else _decode_spelled(subject)
    except (ItemError, ValueError, RecursionError):
        return parse_json(_first_value(subject) or subject)  # It names the cause.


def _first_value(subject: bytes) -> str | None:
    """Its text, if there is one. Only the standard library's decoder says where a value ends."""
    from json import JSONDecoder

    text = to_text(subject).lstrip(" \t\r\n")
    try:
        end = JSONDecoder().raw_decode(text)[1]
    except (ValueError, RecursionError):
        return None
    return None if re.match(r"-?\d+(\.(?!\d)|(\.\d+)?[eE](?![-+]?\d))", text) else text[:end]


@method("format_json", Example('{"b": "<", "a": 1}.format_json(no_indent: true).string()', '{"a":1,"b":"\\u003c"}'))
def format_json(subject: Any, indent: str = "    ", no_indent: bool = False, escape_html: bool = True) -> bytes:
    """Writes JSON with sorted keys."""
    text = escaped_json(subject) if escape_html else escaped_json(subject, "")
    if no_indent or not indent:
        return text
    return re.sub(rb"(?m)^ +", lambda spaces: indent.encode() * len(spaces[0]), msgspec.json.format(text, indent=1))


@method("parse_yaml", Example('"a: [1, x]".parse_yaml()', {"a": [1, "x"]}))
def parse_yaml(subject: str) -> Any:
    """Reads the first YAML document in the text."""
    from fanfold.languages.bloblang.library.yaml_text import read_first_document

    return parse_json_(sorted_json(read_first_document(subject)))


@method("format_yaml", Example('{"a": [1], "b": "2"}.format_yaml().string()', 'a:\n    - 1\nb: "2"\n'))
def format_yaml(subject: Any) -> bytes:
    """Writes YAML with sorted keys."""
    from fanfold.languages.bloblang.library.yaml_text import write_yaml

    return write_yaml(parse_json(sorted_json(subject))).encode()


@method("parse_csv", Example('"a,b\\n1,2".parse_csv()', [{"a": "1", "b": "2"}]))
def parse_csv(
    subject: str, parse_header_row: bool = True, delimiter: str = ",", lazy_quotes: bool = False
) -> list[Any]:
    """Reads CSV as an object for each row, or without a header row as an array for each."""
    from fanfold.formats import csv

    if not subject.strip("\r\n"):
        raise ItemError("the CSV text has no rows")
    if lazy_quotes:
        return csv.parse_csv(subject, delimiter, header=parse_header_row, lazy_quotes=True, warn=warner("parse_csv"))
    return csv.parse_strict_csv(subject, delimiter, header=parse_header_row, warn=warner("parse_csv"))


@method("parse_parquet", Example('"no".parse_parquet().catch([])', []))
@bytewise
def parse_parquet(subject: bytes, byte_array_as_string: bool = False) -> list[Any]:
    """Reads a Parquet file as an object for each row. The parameter has no effect."""
    try:
        from fanfold.formats.parquet.reading import ParquetReader
    except ImportError:
        raise Abort("this flow uses parse_parquet, which needs the extra `parquet`: pip install pyarrow") from None
    return ParquetReader(subject).rows()


@method("parse_logfmt", Example('"a=1 b=\\"x y\\"".parse_logfmt()', {"a": "1", "b": "x y"}))
def parse_logfmt(subject: str) -> dict[str, Any]:
    """Reads `key=value` pairs. A key with no value is true."""
    pairs: dict[str, Any] = {}
    for key, equals, quoted, bare in re.findall(r'([^\s=]++)(=(?:"((?:[^"\\]|\\.)*+)"|(\S*)))?', subject):
        if bare.startswith('"'):
            raise ItemError(f"the quoted value of `{key}` is never closed")
        pairs[key] = bare or re.sub(r'\\["\\/nrtbf]', _json_escape, quoted) if equals else True
    return pairs


def _json_escape(escape: re.Match[str]) -> str:
    return str(parse_json(f'"{escape[0]}"'))


@converts("SchemaValidator")
def as_schema(value: Any, what: str) -> SchemaValidator:
    return schema_validator(as_string(value, what))


@method("json_schema", Example('5.json_schema("""{"type": "string"}""").catch("invalid")', "invalid"))
def json_schema(subject: Any, schema: SchemaValidator) -> Any:
    """The value, which must fit a JSON Schema."""
    schema(subject)
    return subject


@method("encode", Example('"hi".encode("base64")', "aGk="))
@inline("{0}.hex()", None, None, when="{1} == 'hex'")
@bytewise
def encode(subject: bytes, scheme: EncodingName) -> str:
    """Writes bytes as `base64`, `base64url`, `base64rawurl`, `hex`, `ascii85` or `z85`."""
    return encodings.encode(scheme, subject)


@method("decode", Example('"6869".decode("hex").string()', "hi"))
def decode(subject: bytes, scheme: EncodingName) -> bytes:
    """The bytes that `encode` wrote."""
    return encodings.decode(scheme, subject)


@method("hash", Example('"abc".hash("crc32").encode("hex")', "352441c2"))
@bytewise
def hash_(subject: bytes, algorithm: HashAlgorithm, key: bytes = b"", polynomial: Polynomial = "IEEE") -> bytes:
    """A digest: `md5`, `sha1`, `sha256`, `sha512`, `sha3_256`, `sha3_512`, `crc32`, `fnv32`, `xxhash64`, or with a key
    `hmac_sha1`, `hmac_sha256` or `hmac_sha512`."""
    if algorithm in _DIGESTS:
        return hashes.digest(algorithm, subject)
    if algorithm == "crc32":
        return hashes.crc32(subject, polynomial).to_bytes(4)
    if algorithm not in _KEYED:
        return b"%d" % (hashes.fnv32 if algorithm == "fnv32" else hashes.xxhash64)(subject)
    if not key:
        raise ItemError(f"`{algorithm}` needs a key")
    return hashes.hmac_digest(algorithm[len("hmac_") :], key, subject)


@method("uuid_v5", Example('"example.com".uuid_v5("dns")', "cfbff0d1-9375-5685-968c-48ce8b15ae17"))
def uuid_v5(subject: Any, ns: str = "") -> Any:
    """The UUID of a name within a namespace: `dns`, `url`, `oid`, `x500` or a UUID. Null gives null."""
    from uuid import UUID

    if ns.lower() in _UUID_NAMESPACES:
        ns = f"6ba7b81{_UUID_NAMESPACES[ns.lower()]}-9dad-11d1-80b4-00c04fd430c8"
    if subject is None:
        return None
    try:
        name = UUID(ns or "0" * 32).bytes + as_bytes(subject, "`uuid_v5`")
    except ValueError:
        raise ItemError(f"the namespace `{ns}` is neither a UUID nor one of {', '.join(_UUID_NAMESPACES)}") from None
    return str(UUID(bytes=hashes.digest("sha1", name)[:16], version=5))


@method("compress", Example('"hi".compress("gzip").slice(0, 2).encode("hex")', "1f8b"))
@bytewise
def compress(subject: bytes, algorithm: CompressionName, level: int = -1) -> bytes:
    """Compresses with `gzip`, `pgzip`, `zlib`, `flate`, `snappy`, `lz4` or `zstd`."""
    return compression.compress(algorithm, subject, level)


@method("decompress", Example('"hi".compress("zlib").decompress("zlib").string()', "hi"))
@bytewise
def decompress(subject: bytes, algorithm: CompressionName) -> bytes:
    """The bytes that `compress` was given. It also reads `bzip2`."""
    return compression.decompress(algorithm, subject)


@method("encrypt_aes", Example('"hi".encrypt_aes("ctr", bytes(16), bytes(16)).encode("hex")', "0e80"))
@bytewise
def encrypt_aes(subject: bytes, scheme: AesMode, key: bytes, iv: bytes) -> bytes:
    """Encrypts with AES in the mode `ctr`, `gcm`, `ofb` or `cbc`."""
    return aes(scheme, key, iv, subject, encrypt=True)


@method("decrypt_aes", Example('"0e80".decode("hex").decrypt_aes("ctr", bytes(16), bytes(16)).string()', "hi"))
@bytewise
def decrypt_aes(subject: bytes, scheme: AesMode, key: bytes, iv: bytes) -> bytes:
    """The bytes that `encrypt_aes` was given."""
    return aes(scheme, key, iv, subject, encrypt=False)

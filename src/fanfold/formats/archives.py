"""Packs several parts into one archive, and unpacks them. Bad input raises ItemError."""

from __future__ import annotations

import io
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from fanfold.base import limits
from fanfold.base.errors import ItemError
from fanfold.formats.bad_values import BadValue
from fanfold.formats.compression import check_decompressed_size

if TYPE_CHECKING:
    from zipfile import ZipInfo

_ZIP_ENTRY, _ZIP_END = b"PK\3\4", b"PK\5\6"
_ZIP_UTF8_FLAG = 0x800
_ZIP_MOST_COUNTED = 0xFFFF

ArchiveEntry = tuple[str, bytes]
"""A file's name and content."""


def pack_lines(parts: Iterable[bytes]) -> bytes:
    return b"\n".join(parts)


def unpack_lines(data: bytes) -> list[bytes]:
    """Keeps carriage returns, empty lines and a final empty part."""
    return data.split(b"\n")


def unpack_json_documents(data: bytes) -> list[Any]:
    """Values written one after another."""
    from fanfold.formats.json_stream import JsonStream

    stream, documents = JsonStream([data]), []
    while stream.peek():
        documents.append(value := stream.value())
        if type(value) is BadValue:  # The data is no JSON at all.
            value.refuse()
    return documents


def pack_binary(parts: Sequence[bytes]) -> bytes:
    """A count, then each part after its length, as big-endian numbers of four bytes."""
    return len(parts).to_bytes(4) + b"".join([len(part).to_bytes(4) + part for part in parts])


def unpack_binary(data: bytes) -> list[bytes]:
    reader = io.BytesIO(data)

    def take(size: int) -> bytes:
        if size > len(data) - reader.tell():
            raise ItemError(f"not a binary archive: it is truncated at byte {len(data):,}", kind="input")
        return reader.read(size)

    parts = [take(int.from_bytes(take(4))) for _ in range(int.from_bytes(take(4)))]
    if reader.tell() < len(data):
        raise ItemError(f"not a binary archive: more follows its last part, at byte {reader.tell():,}", kind="input")
    return parts


def pack_tar(entries: Iterable[ArchiveEntry]) -> bytes:
    import tarfile
    import time

    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as archive:
        for name, content in entries:
            header = tarfile.TarInfo(name)
            header.size, header.mtime = len(content), int(time.time())
            archive.addfile(header, io.BytesIO(content))
    return packed.getvalue()


def unpack_tar(data: bytes) -> list[ArchiveEntry]:
    entries, size = [], 0
    for entry in read_tar([data]):
        check_decompressed_size(size := size + len(entry[1]))  # Sparse files grow.
        entries.append(entry)
    return entries


def read_tar(chunks: Iterable[bytes]) -> Iterator[ArchiveEntry]:
    """One entry at a time. A folder or a link is an entry with no content."""
    import tarfile

    file: Any = _ChunkFile(chunks)
    try:
        with tarfile.open(fileobj=file, mode="r|") as archive:
            while header := archive.next():
                if header.size > limits.RECORD_BYTES:
                    limit = limits.named("record size", limits.RECORD_BYTES)
                    raise ItemError(f"`{header.name}` in the tar archive is over {limit}", kind="input")
                content = archive.extractfile(header) if header.isfile() else None
                yield header.name + "/" * header.isdir(), content.read() if content else b""
            # tarfile takes any header that it cannot read for the end. Reading on also checks a compressed stream.
            while file.read(limits.BLOCK_BYTES):
                pass
            if file.size < archive.offset + tarfile.BLOCKSIZE:
                raise tarfile.ReadError(f"it is truncated at byte {file.size:,}")
            if file.size_without_padding > archive.offset:
                raise tarfile.ReadError(f"the header at byte {archive.offset:,} is damaged, or more follows the end")
    except tarfile.TarError as error:
        raise ItemError(f"not a valid tar archive: {error}", kind="input") from None


class _ChunkFile:
    def __init__(self, chunks: Iterable[bytes]) -> None:
        self._chunks, self._chunk, self.size = filter(None, chunks), io.BytesIO(), 0
        self.size_without_padding = 0

    def read(self, size: int) -> bytes:
        if not (data := self._chunk.read(size)):
            self._chunk = io.BytesIO(next(self._chunks, b""))
            data = self._chunk.read(size)
        if content := data.rstrip(b"\0"):
            self.size_without_padding = self.size + len(content)
        self.size += len(data)
        return data


def pack_zip(entries: Iterable[ArchiveEntry]) -> bytes:
    import time
    import warnings
    import zipfile

    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive, warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Entries may share a name.
        for name, content in entries:
            header = zipfile.ZipInfo(name, time.localtime()[:6])
            header.external_attr = 0o644 << 16
            archive.writestr(header, content, zipfile.ZIP_DEFLATED)
    return packed.getvalue()


def unpack_zip(data: bytes) -> list[ArchiveEntry]:
    import zipfile

    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            headers = archive.infolist()
            _check_directory(data, headers, len(archive.comment))
            check_decompressed_size(sum(header.file_size for header in headers))
            if any(header.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for header in headers):
                raise ValueError("only stored and deflated entries are read")  # zipfile cannot bound the others.
            return [(_zip_name(header), archive.open(header).read(header.file_size + 1)) for header in headers]
    except ItemError:
        raise
    except Exception as error:  # zipfile lets those of zlib, struct and others through.
        raise ItemError(f"not a valid zip archive: {error}", kind="input") from None


def _check_directory(data: bytes, headers: list[ZipInfo], comment_size: int) -> None:
    """zipfile stops where a damaged directory seems to end, and takes the directory of a zip inside a cut one."""
    end = data.rfind(_ZIP_END, 0, len(data) - comment_size)
    declared = int.from_bytes(data[end + 10 : end + 12], "little")
    if declared not in (_ZIP_MOST_COUNTED, len(headers) & _ZIP_MOST_COUNTED):
        raise ValueError(f"its directory lists {len(headers):,} of its {declared:,} entries")
    if data.startswith(_ZIP_ENTRY) and all(header.header_offset for header in headers):
        raise ValueError("its directory does not list its first entry, so it is truncated or damaged")


def _zip_name(header: ZipInfo) -> str:
    """Many archivers write UTF-8 without setting its flag. A name in code page 437 is hardly ever valid UTF-8."""
    try:
        return header.filename if header.flag_bits & _ZIP_UTF8_FLAG else header.filename.encode("cp437").decode()
    except UnicodeError:
        return header.filename

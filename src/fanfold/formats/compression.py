"""Compression, of whole values and of streams. Each library is imported when its algorithm is first used."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import Any

from fanfold.base import limits
from fanfold.base.errors import ItemError

ALGORITHMS = ("gzip", "pgzip", "zlib", "flate", "snappy", "lz4", "bzip2", "zstd")

_SUFFIXES = {".gz": "gzip", ".zst": "zstd"}
_WINDOW_BITS = {"gzip": 31, "pgzip": 31, "zlib": 15, "flate": -15}
_SNAPPY_HEADER = b"\xff\x06\x00\x00sNaPpY"
_ZSTD_STEP = 256  # zstandard cannot bound its output, which is at most 32,768 times its input.


def split_suffix(path: str) -> tuple[str, str | None]:
    """`a.csv.gz` gives `a.csv` and `gzip`."""
    for suffix, algorithm in _SUFFIXES.items():
        if path.lower().endswith(suffix):
            return path[: -len(suffix)], algorithm
    return path, None


def compress(algorithm: str, data: bytes, level: int = -1) -> bytes:
    """A level of -1 is the algorithm's default."""
    _check_known(algorithm)
    try:
        return _compress(algorithm, data, level)
    except Exception as error:  # Each library has error types of its own.
        raise ItemError(f"cannot compress with {algorithm} at level {level}: {error}") from None


def _compress(algorithm: str, data: bytes, level: int) -> bytes:
    if algorithm in _WINDOW_BITS:
        import zlib

        return zlib.compress(data, level, _WINDOW_BITS[algorithm])
    if algorithm == "zstd":
        import zstandard

        return zstandard.ZstdCompressor(3 if level == -1 else level, write_checksum=True).compress(data)
    if algorithm == "lz4":
        import lz4.frame

        return bytes(lz4.frame.compress(data, max(level, 0), content_checksum=True))
    if algorithm == "bzip2":
        import bz2

        return bz2.compress(data, 9 if level == -1 else level)
    import cramjam

    return bytes(cramjam.snappy.compress_raw(data))


def decompress(algorithm: str, data: bytes) -> bytes:
    if algorithm == "snappy" and not data.startswith(_SNAPPY_HEADER):
        return _decompress_snappy_block(data)
    return _join_measured(lambda: decompress_stream(algorithm, in_blocks(data)))


def in_blocks(data: bytes) -> Iterator[bytes]:
    return (data[at : at + limits.BLOCK_BYTES] for at in range(0, len(data), limits.BLOCK_BYTES))


def _join_measured(chunks: Callable[[], Iterable[bytes]]) -> bytes:
    """A large result is measured before it is held, so that a bomb is refused in little memory."""
    held, size = [], 0
    for chunk in chunks():
        check_decompressed_size(size := size + len(chunk))
        if size <= limits.UNMEASURED_BYTES:
            held.append(chunk)
    return b"".join(held if size <= limits.UNMEASURED_BYTES else chunks())


def check_decompressed_size(size: int) -> None:
    if size > limits.DECOMPRESSED_BYTES:
        raise ItemError(
            f"the data is over {limits.named('decompressed size', limits.DECOMPRESSED_BYTES)}", kind="input"
        )


def decompress_stream(algorithm: str, chunks: Iterable[bytes]) -> Iterator[bytes]:
    """Any number of members, one after another, in bounded memory. Raises ItemError if they are corrupt or cut."""
    _check_known(algorithm)
    member, ended, offset, chunks = None, False, 0, iter(chunks)
    for chunk in chunks:
        offset += len(chunk)
        while member is not None or chunk:
            if member is None and ended and chunk.startswith(b"\0") and algorithm != "flate":  # Tapes pad with zeros.
                if any(rest.strip(b"\0") for rest in chain([chunk], chunks)):
                    raise ItemError(f"not valid {algorithm} data: a stretch of it has turned to zeros", kind="input")
                return
            member = member or _decompressor(algorithm)
            yield from _feed(member, chunk, f"not valid {algorithm} data, at or before compressed byte {offset:,}")
            if not member.eof:
                break
            chunk, member, ended = member.unused_data or b"", None, True
    if not (member.at_boundary if isinstance(member, _SnappyFrames) else ended and member is None):
        raise ItemError(f"the {algorithm} data is truncated at compressed byte {offset:,}", kind="input")


def _feed(member: Any, data: bytes, complaint: str) -> Iterator[bytes]:
    while True:
        try:
            output = member.decompress(data, limits.BLOCK_BYTES)
        except MemoryError:
            raise
        except Exception as error:
            raise ItemError(f"{complaint}: {error}", kind="input") from None
        yield from in_blocks(output)
        if member.eof or member.needs_input:
            return
        data = b""


def _check_known(algorithm: str) -> None:
    if algorithm not in ALGORITHMS:
        raise ItemError(f"unknown compression algorithm `{algorithm}`; use one of {', '.join(ALGORITHMS)}")


def _decompressor(algorithm: str) -> Any:
    """Each has the interface of `bz2.BZ2Decompressor`."""
    if algorithm == "bzip2":
        import bz2

        return bz2.BZ2Decompressor()
    if algorithm == "lz4":
        import lz4.frame

        return lz4.frame.LZ4FrameDecompressor()
    if algorithm in _WINDOW_BITS:
        return _Inflater(_WINDOW_BITS[algorithm])
    return _ZstdFrame() if algorithm == "zstd" else _SnappyFrames()


class _Inflater:
    def __init__(self, window_bits: int) -> None:
        import zlib

        self._zlib = zlib.decompressobj(window_bits)

    def decompress(self, data: bytes, most: int) -> bytes:
        output = self._zlib.decompress(data or self._zlib.unconsumed_tail, most)
        self.eof, self.unused_data, self.needs_input = self._zlib.eof, self._zlib.unused_data, len(output) < most
        return output


class _ZstdFrame:
    def __init__(self) -> None:
        import zstandard

        self._zstd, self._input = zstandard.ZstdDecompressor().decompressobj(), memoryview(b"")

    def decompress(self, data: bytes, most: int) -> bytes:
        rest, output = memoryview(data) if data else self._input, bytearray()
        while rest and len(output) < most and not self._zstd.eof:
            output += self._zstd.decompress(rest[:_ZSTD_STEP])
            rest = rest[_ZSTD_STEP:]
        self._input, self.eof, self.needs_input = rest, self._zstd.eof, not rest
        self.unused_data = self._zstd.unused_data + rest if self.eof else b""
        return bytes(output)


class _SnappyFrames:
    """The framing format: each frame is a type, a length of three bytes, and at most 64 KB of content."""

    eof = False

    def __init__(self) -> None:
        self._input = b""

    @property
    def at_boundary(self) -> bool:
        return not self._input

    def decompress(self, data: bytes, _: int) -> bytes:
        import cramjam

        self._input += data
        end = 4 + int.from_bytes(self._input[1:4], "little")
        self.needs_input = len(self._input) < end
        if self.needs_input:
            return b""
        frame, self._input = self._input[:end], self._input[end:]
        return bytes(cramjam.snappy.decompress(_SNAPPY_HEADER + frame))


def _decompress_snappy_block(data: bytes) -> bytes:
    import cramjam

    try:
        check_decompressed_size(cramjam.snappy.decompress_raw_len(data))
        return bytes(cramjam.snappy.decompress_raw(data))
    except cramjam.DecompressionError as error:
        raise ItemError(f"not valid snappy data: {error}", kind="input") from None

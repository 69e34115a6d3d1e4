"""Undoes the `Content-Encoding` of a reply.

libcurl could, but pycurl's wheels lack zstd, and libcurl takes a gzip stream that is cut short for a whole one.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import chain

from fanfold.base import limits
from fanfold.base.errors import ItemError
from fanfold.formats.compression import decompress_stream

ACCEPTED_CODINGS = "gzip, deflate, br, zstd"
_MOST_CODINGS = 5


def codings_of(headers: dict[str, str]) -> list[str]:
    """Gives them in the order in which they were applied. Others, such as a misplaced `UTF-8`, change nothing."""
    names = (name.strip().removeprefix("x-") for name in headers.get("content-encoding", "").lower().split(","))
    return [name for name in names if name in ("gzip", "deflate", "br", "zstd")]


def decoded(codings: list[str], chunks: Iterable[bytes]) -> Iterator[bytes]:
    """Works in bounded memory. Raises ItemError if the data is corrupt or cut."""
    if len(codings) > _MOST_CODINGS:
        raise ItemError(f"compressed more than {_MOST_CODINGS} times", kind="input")
    for coding in reversed(codings):
        chunks = _undo(coding, iter(chunks))
    yield from chunks


def _undo(coding: str, chunks: Iterator[bytes]) -> Iterator[bytes]:
    head = b""
    while len(head) < 2 and (chunk := next(chunks, None)) is not None:
        head += chunk
    if not head:  # The reply to a HEAD names the coding of a body that it does not have.
        return
    if coding == "deflate":  # It should have zlib's header, which some servers leave out.
        coding = "zlib" if head[0] & 0x0F == 8 and int.from_bytes(head[:2]) % 31 == 0 else "flate"
    whole = chain([head], chunks)
    yield from _undo_brotli(whole) if coding == "br" else decompress_stream(coding, whole)


def _undo_brotli(chunks: Iterator[bytes]) -> Iterator[bytes]:
    import brotli

    decompressor = brotli.Decompressor()
    try:
        for chunk in chunks:
            while output := decompressor.process(chunk, output_buffer_limit=limits.BLOCK_BYTES):
                chunk = b""
                yield output
    except brotli.error:
        raise ItemError("not valid brotli data", kind="input") from None
    if not decompressor.is_finished():
        raise ItemError("the brotli data is truncated", kind="input")

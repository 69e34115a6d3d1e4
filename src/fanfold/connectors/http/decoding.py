"""Decodes a compressed request body as it arrives, in pieces so small that a limit on its size can be kept."""

from __future__ import annotations

import zlib
from collections.abc import AsyncIterator

CODINGS = ("gzip", "x-gzip", "deflate")
_GZIP_OR_ZLIB = 32 + zlib.MAX_WBITS
_PIECE_BYTES = 64 * 1024


async def decoded(chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    """Raises `zlib.error` if the body is damaged or cut short. It may consist of several gzip members."""
    member = None
    async for data in chunks:
        while data:
            member = member or zlib.decompressobj(_GZIP_OR_ZLIB)
            while piece := member.decompress(data, _PIECE_BYTES):
                yield piece
                if member.eof:
                    break
                data = member.unconsumed_tail
            data = member.unused_data
            if member.eof:
                member = None
    if member is not None:
        raise zlib.error("it is cut short")

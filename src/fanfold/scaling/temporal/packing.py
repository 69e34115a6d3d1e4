"""What a block holds, in a form that can be stored, so that a block in another process can absorb it."""

from __future__ import annotations

from typing import Any

from msgspec.structs import asdict, replace

from fanfold.connectors.files import FileSink, appender
from fanfold.formats.json import BodyFormat
from fanfold.runtime.block import BlockResult
from fanfold.runtime.lineage import INDEX, PARENT, SITE, Lineage, Site
from fanfold.runtime.session import Session

Packed = dict[str, Any]


def pack(block: BlockResult) -> Packed:
    """The block starts afresh. Its lines for files are kept by path, and written by the client."""
    holder = block.taken()
    block.error = None
    appends, bare = {}, _BareLineages()
    for sink, (bodies, lineages) in holder.appends.items():
        assert isinstance(sink, FileSink)
        appends[sink.path, sink.encoding.codec] = bodies, [each and bare.of(each) for each in lineages]
    return {name: value for name, value in asdict(holder).items() if name != "session"} | {"appends": appends}


def unpack(packed: Packed, session: Session, bodies: BodyFormat) -> BlockResult:
    appends = {appender(session, path, bodies, codec): lines for (path, codec), lines in packed["appends"].items()}
    block = replace(BlockResult(**packed, session=session), appends=appends)
    block.seed = packed["seed"]
    return block


class _BareLineages:
    """They say which items they are, and hold none of their data."""

    def __init__(self) -> None:
        self._parents: dict[int, Lineage] = {}
        self._sites: dict[int, Site] = {}

    def of(self, lineage: Lineage) -> Lineage:
        parent, site = lineage[PARENT], lineage[SITE]
        if parent is not None and id(parent) not in self._parents:
            self._parents[id(parent)] = self.of(parent)
        if id(site) not in self._sites:
            self._sites[id(site)] = Site(site.kind, site.name)
        return self._parents.get(id(parent)), lineage[INDEX], None, self._sites[id(site)]

"""All that passes through Temporal: a few numbers for each chunk, and no item, variable or text of the flow."""

from __future__ import annotations

from typing import Any

import msgspec
from msgspec import Struct, field
from temporalio.api.common.v1 import Payload
from temporalio.converter import CompositePayloadConverter, DataConverter, EncodingPayloadConverter

from fanfold.plan.nodes import Policy
from fanfold.runtime.tally import Counts

RUN, SHARD, ADVANCE, RUN_CHUNK = "fanfold.run", "fanfold.shard", "fanfold.advance", "fanfold.chunk"
STANDING = "standing"
"""The memo of a workflow, which can be read while no worker is up."""


class RunOrder(Struct, frozen=True):
    run: str
    folder: str | None
    """The client's store, if that is a local folder."""
    max_failures: int | None
    max_failed_share: float | None


class Report(Struct):
    counts: Counts = field(default_factory=Counts)
    fresh: Counts = field(default_factory=Counts)
    """Those that this workflow has run: a resumed run gets a new allowance of failures."""
    taken: int = 0
    """Records or elements."""
    split_failures: int = 0
    """Elements that failed, whatever their split makes of that."""
    ends_split: bool = False
    seconds: float = 0

    def add(self, other: Report) -> None:
        self.counts.add(other.counts)
        self.fresh.add(other.fresh)
        self.taken += other.taken
        self.split_failures += other.split_failures
        self.ends_split |= other.ends_split
        self.seconds += other.seconds


class Stage(Struct, frozen=True):
    """Pieces that can run side by side: records, or the items of one split."""

    name: str
    first: int
    end: int
    size: int
    """The records or elements in them."""
    lanes: int
    """Chunks that run at once. Each has that share of every cap and rate."""
    gathered: bool = False
    """Its record counts the items again when it goes on."""
    policy: Policy = Policy()
    taken_before: int = 0
    failed_before: int = 0


class Advance(Struct, frozen=True):
    """What advancing through the input came to."""

    report: Report = field(default_factory=Report)
    stage: Stage | None = None
    then: int | None = None
    """The piece of the input to advance from next, if any."""
    unread: int = 0
    """Records after this step's."""


class Chunk(Struct, frozen=True):
    stage: Stage
    first: int
    end: int
    stride: int
    failed_before: int
    """At least so many of the split's items before these have failed."""


class RunProgress(Struct, frozen=True):
    counts: Counts
    shards: int = 0
    stage: str = ""
    """Tells the shards of this stage from those of the last."""
    reason: str | None = None
    """Why the run stopped before its end."""


class _StructConverter(EncodingPayloadConverter):
    @property
    def encoding(self) -> str:
        return "json/plain"

    def to_payload(self, value: Any) -> Payload:
        return Payload(metadata={"encoding": self.encoding.encode()}, data=msgspec.json.encode(value))

    def from_payload(self, payload: Payload, type_hint: type | None = None) -> Any:
        return msgspec.json.decode(payload.data, type=type_hint or Any)


class _Payloads(CompositePayloadConverter):
    def __init__(self) -> None:
        super().__init__(_StructConverter())


CONVERTER = DataConverter(payload_converter_class=_Payloads)


def workflow_id(run: str, shard: int | None = None) -> str:
    return f"fanfold-{run}" if shard is None else f"fanfold-{run}-shard-{shard}"

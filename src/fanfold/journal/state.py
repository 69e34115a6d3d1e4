"""What the journal knows of a run as a whole. Field names are part of the stored format."""

from __future__ import annotations

from typing import Any

from msgspec import Struct, field

from fanfold.runtime.ports import Progress
from fanfold.runtime.tally import Counts, Status

MAP = "map"
"""The dialect of a run of `fanfold.map`, whose flow is its journal's name."""


class FileMark(Struct, frozen=True):
    """Enough of an input file to tell that it has changed."""

    path: str
    size: int
    modified: int
    version: str = ""
    """Of a stored object."""


class OutputMark(Struct):
    length: int
    """What belongs to settled records. A resume cuts the file back to this."""
    tail: int
    """A checksum of the bytes before that."""
    sealed: FileMark | None = None
    """The file as the run left it, unless the run crashed."""


class StoredStep(Struct, frozen=True):
    """A `plan.flow.StepInfo`."""

    name: str
    kind: str
    file: str
    line: int
    parent: str | None
    after: tuple[str, ...] | None


class RunState(Struct, kw_only=True):
    id: str
    flow: str
    dialect: str
    version: str
    """A digest of the flow's text as it last ran."""
    started: float
    folder: str
    """The working directory."""
    request: dict[str, Any]
    seed: str
    status: Status = "running"
    updated: float = 0.0
    reason: str | None = None
    complete: bool = False
    """The input was read to its end."""
    unresumable: str | None = None
    """Why the input cannot be read again."""
    endless: bool = False
    environment: dict[str, str] = {}
    """The variables that the flow read, secrets aside. Only a run without a manifest has them here."""
    manifest: dict[str, Any] | None = None
    """A `jobs.manifest.Manifest`."""
    inputs: list[FileMark] = []
    """Only a run without `sources` has them here."""
    sources: list[Any] | None = None
    """What `jobs.inputs.snapshot_inputs` gave when the run began."""
    outputs: dict[str, OutputMark] = {}
    progress: dict[str, Progress] = {}
    settled: Counts = field(default_factory=Counts)
    counts: Counts = field(default_factory=Counts)
    """With the items of records that are still at work."""
    retry_seed: str | None = None
    """Set while a retry is unfinished."""
    rename: tuple[str, str] | None = None
    """A mended output that is ready to take the place of the old one."""
    samples: list[tuple[float, int]] = []
    """Times, each with the number of items that had ended by then."""
    made: dict[str, int] = {}
    """How many items each split made of the settled records, retries aside."""
    calls: dict[str, int] = {}
    """How many calls of each step have ended, well or not."""
    extra: dict[str, Any] = {}
    """What another executor of the run keeps, under its own name."""

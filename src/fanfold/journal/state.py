"""What the journal knows of a run as a whole. Field names are part of the stored format."""

from __future__ import annotations

from typing import Any

from msgspec import Struct, convert, field

from fanfold.runtime.recorder import Progress
from fanfold.runtime.tally import Counts, Status
from fanfold.runtime.tokens import Tokens

PYTHON = "python"
"""The dialect of a flow that is written in Python, whose items may be any Python values."""
MAP = "map"
"""The dialect of a run of `fanfold.map`, whose flow is its journal's name."""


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
    progress: dict[str, Progress] = {}
    committed: Counts = field(default_factory=Counts, name="settled")
    counts: Counts = field(default_factory=Counts)
    """With the items of records that are still open."""
    unwritten: int = 0
    """How many of those successes have not reached the output, so that a crash leaves them pending."""
    holders: list[str] = []
    """The state of each buffer or `aggregate` that has items whose source was acknowledged, by name."""
    needs_input: bool = False
    """Whether a failure cannot be retried without the input that it came from."""
    retrying: bool = False
    """A retry has begun and not ended."""
    retries: int = 0
    """How many have begun."""
    first_format: int = 2
    """That of the journal when the run began."""
    rebuilds_state: bool = False
    """It comes from format 1, which stored no state. A resume makes that again from the committed records."""
    samples: list[tuple[float, int]] = []
    """Times, each with the number of items that had ended by then."""
    made: dict[str, int] = {}
    """How many items each split made of the committed records, retries aside."""
    calls: dict[str, int] = {}
    """How many calls of each step have ended, well or not."""
    hidden_slots: list[str] = []
    """Those whose values some version of the flow asks not to be shown."""
    extra: dict[str, Any] = {}
    """What only some runs have, such as Temporal's state, under a name of its own."""

    @property
    def is_watching(self) -> bool:
        """Its input has no end, and can be read again all the same."""
        return bool(self.request.get("watch"))

    @property
    def is_service(self) -> bool:
        return self.endless or self.is_watching

    @property
    def holds_items(self) -> bool:
        return bool(self.holders)

    @property
    def tokens(self) -> Tokens:
        """Changes to it are stored with the next commit."""
        tokens = self.extra.get("tokens", {})
        if not isinstance(tokens, Tokens):
            tokens = self.extra["tokens"] = convert(tokens, Tokens)
        return tokens

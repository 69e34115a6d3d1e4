"""What the journal knows of a run as a whole. Field names are part of the stored format."""

from __future__ import annotations

import time
from typing import Any

from msgspec import Struct, convert, field

from fanfold.journal.activity import CallTimes, Execution, ExecutionKind, Refusals, latest_executions
from fanfold.runtime.recorder import Progress
from fanfold.runtime.tally import Counts, Status, as_stopped
from fanfold.runtime.tokens import Tokens

PYTHON = "python"
"""The dialect of a flow that is written in Python, whose items may be any Python values."""
MAP = "map"
"""The dialect of a run of `fanfold.map`, whose flow is its journal's name."""
_MOST_SAMPLES = 240


class StoredStep(Struct, frozen=True):
    """A `plan.flow.StepInfo`."""

    name: str
    kind: str
    file: str
    line: int
    parent: str | None
    after: tuple[str, ...] | None
    after_errors: tuple[str, ...] = ()
    port: str | None = None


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
    """Times less `idle`, each with how often an item had ended by then."""
    idle: float = 0.0
    """The seconds between its executions."""
    executions: list[Execution] = []
    rerun: int = 0
    """How many failed items its retries have run again."""
    made: dict[str, int] = {}
    """How many items each split made of the committed records, retries aside."""
    calls: dict[str, int] = {}
    """How many calls of each step have ended, well or not."""
    call_times: dict[str, CallTimes] = {}
    """By step."""
    conditions: bytes = b""
    """The `activity.Conditions`, encrypted, unless there are none."""
    refusals: dict[str, Refusals] = {}
    """By cause."""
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

    def seconds_worked(self, until: float) -> float:
        return max(until - self.started - self.idle, 0)

    def begin_execution(self, kind: ExecutionKind, *, is_beside: bool = False) -> Execution:
        """An earlier one that has no end was killed, unless it is the service that a retry `is_beside`."""
        execution = Execution(kind, time.time(), self.version)
        for earlier in self.executions:
            if earlier.status == "running" and (earlier.kind == "retry" or not is_beside):
                earlier.status = "interrupted"
        self.idle += max(execution.started - self.updated, 0) if self.updated else 0
        self.executions = latest_executions([*self.executions, execution])
        return execution

    def note_progress(self, execution: Execution | None) -> None:
        """Notes the time and the counts. A long run keeps its whole history of those, ever more coarsely."""
        self.updated = time.time()
        if execution is not None:
            execution.seconds = self.updated - execution.started
            execution.counts = as_stopped(self.counts, self.unwritten)
        samples, (now, _) = self.samples, (sample := self.sample_at(self.updated))
        spacing = max(self.seconds_worked(self.updated) / _MOST_SAMPLES, 0.25)
        if not samples or now - samples[-1][0] >= spacing or self.status != "running":
            samples.append(sample)
        if len(samples) > _MOST_SAMPLES:
            del samples[1:-1:2]

    def sample_at(self, moment: float) -> tuple[float, int]:
        return moment - self.idle, self.counts.read - self.counts.pending + self.rerun

    def add_calls(self, step: str, latencies: list[float], waited: float = 0.0) -> None:
        self.calls[step] = self.calls.get(step, 0) + len(latencies)
        times = self.call_times.setdefault(step, CallTimes())
        times.add(latencies)
        times.waited += waited

"""Estimates, in a dry run, the tokens that a real run would be billed."""

from __future__ import annotations

from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from fanfold.connectors.models.chat import complete
from fanfold.connectors.models.embeddings import embed
from fanfold.connectors.models.requests import ChatRequest, ModelRequest
from fanfold.jobs.job import Job
from fanfold.plan.flow import Plan
from fanfold.plan.nodes import Effect
from fanfold.plan.walk import walk

_MOST_CALLS_AND_WRITES = 50_000


class TokenEstimate(Struct):
    calls: int = 0
    read: int = 0
    written: int = 0
    """At most, by the calls that have `max_tokens`."""
    unlimited: int = 0
    """How many answers have no limit."""
    is_cut_short: bool = False
    share: float | None = None
    """How much of the input was read, if it was cut short and that is known."""

    def __str__(self) -> str:
        calls, read, written, unlimited = (
            round(count / (self.share or 1)) for count in (self.calls, self.read, self.written, self.unlimited)
        )
        text = f"estimated tokens: about {read:,} read and at most {written:,} written, in {calls:,} model call"
        text += "s" * (calls != 1)
        if unlimited:
            text += f", plus the answers to {unlimited:,} of them that have no max_tokens"
        if self.share:
            return f"{text} (projected from the first {self.share:.1%} of the input)"
        return f"{text} (for the start of the input only)" if self.is_cut_short else text


def asks_models(plan: Plan) -> bool:
    nodes = walk([*plan.entries, *plan.routines])
    return any(isinstance(node, Effect) and (node.perform is complete or node.perform is embed) for node in nodes)


class TokenEstimator:
    def __init__(self, job: Job) -> None:
        self._job, self._seen = job, 0
        self.estimate = TokenEstimate()

    def count(self, request: Any) -> None:
        if isinstance(request, ModelRequest) and not self.estimate.is_cut_short:
            tokens, estimate = request.estimate(), self.estimate
            estimate.calls += 1
            estimate.read += tokens.read
            estimate.written += tokens.written
            estimate.unlimited += isinstance(request, ChatRequest) and not tokens.written

    def goes_on(self) -> bool:
        """Is asked after each call or write."""
        self._seen += 1
        if not self.estimate.is_cut_short and (self._job.endless or self._seen > _MOST_CALLS_AND_WRITES):
            share = self._job.pipelines[0].source.share_read()
            self.estimate = replace(self.estimate, is_cut_short=True, share=share if share != 1 else None)
        return not self.estimate.is_cut_short

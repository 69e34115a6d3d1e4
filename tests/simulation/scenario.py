"""What a seed stands for: a case (a flow, an input and a service), and a history of what goes wrong with it."""

from __future__ import annotations

from random import Random

from msgspec import Struct

from simulation.flows import Flow, draw_flow
from simulation.records import Record, draw_records

HISTORIES_FOR_A_CASE = 25


class Case(Struct, frozen=True):
    flow: Flow
    records: list[Record]
    service_seed: int
    failing_share: float
    """Of the calls, which the service refuses or never answers until it is fixed."""
    block_bytes: int
    streamed_bytes: int
    concurrency: int | None


class Stop(Struct, frozen=True):
    """Ends a process at one of its events, which are its changes to the disk and its calls."""

    event: int
    how: str
    """Killed `before` or `after` the event or with a write `torn`, or asked to stop by a `signal`."""


class History(Struct, frozen=True):
    stops: tuple[Stop, ...] = ()
    """One for the run, and one for each resume in turn."""
    retries: bool = False
    """The service is fixed, the flow is fixed and the failures are retried."""
    retry_stops: tuple[Stop, ...] = ()
    outage: tuple[float, float] | None = None
    """From and until which second the service is down."""
    late_seed: int = 0
    """Chooses the calls that are answered late."""
    checkpoint_seconds: float = 0.1
    specialises: bool = False
    """The flow is specialised from its first record, which the unbroken run never is."""


def draw_case(number: int) -> Case:
    random = Random(f"case {number}")
    flow = draw_flow(random)
    effects = flow.effects
    one = "reads-document" in effects or (flow.splits > 0 and "serves" not in effects and random.random() < 0.25)
    return Case(
        flow,
        draw_records(random, flow.splits, one=one, duplicates="dedupes" in effects),
        service_seed=random.getrandbits(32),
        failing_share=random.choice([0, 0.1, 0.3, 0.3]),
        block_bytes=random.choice([32, 100, 65536]),
        streamed_bytes=random.choice([64, 64, 2**21]) if one else 2**21,
        concurrency=random.choice([None, None, 2]),
    )


def draw_history(seed: int, events: int) -> History:
    """`events` is how many the unbroken run has."""
    random = Random(f"history {seed}")

    def stops(sizes: list[int]) -> tuple[Stop, ...]:
        hows = ["before", "after", "after", "torn", "signal"]
        return tuple(Stop(random.randint(1, events + 2), random.choice(hows)) for _ in range(random.choice(sizes)))

    began = random.random()
    return History(
        stops=stops([0, 1, 1, 1, 1, 2, 3]),
        retries=random.random() < 0.5,
        retry_stops=stops([0, 0, 1]),
        outage=(began * 0.3, began * 0.3 + random.random()) if random.random() < 0.15 else None,
        late_seed=random.choice([0, seed]),
        checkpoint_seconds=random.choice([-1, -1, 0.02, 0.1]),
        specialises=random.random() < 0.5,
    )

import asyncio

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fanfold.base.errors import Interrupted
from fanfold.runtime.fake_clock import FakeClock
from fanfold.runtime.limiters import RateLimiter, limiters_of
from fanfold.runtime.session import RunOptions, Session


class Traffic:
    def __init__(self, **options):
        self.clock = FakeClock()
        self.session = Session(RunOptions(**options), self.clock)
        self.gates = limiters_of(self.session)
        self.starts = []

    async def call(self, service="a", seconds=0.01, limiter=None, give_up=None):
        if give_up is not None:
            self.clock.call_later(give_up, asyncio.current_task().cancel)
        gate = self.gates[service]
        await gate.enter(limiter)
        try:
            assert gate.open <= self.gates.cap and self.gates.open <= self.gates.most_open
            self.starts.append((service, self.clock.now()))
            await self.session.sleep(seconds)
        finally:
            gate.leave()

    def run(self, coroutines):
        async def run_all():
            return await asyncio.wait_for(asyncio.gather(*coroutines, return_exceptions=True), 30)

        return asyncio.run(run_all())

    def times(self, service="a"):
        return [when for called, when in self.starts if called == service]


seconds = st.sampled_from([0.01, 0.02, 0.5, 3])


@given(
    st.lists(st.tuples(st.sampled_from("abc"), seconds, st.none() | seconds), max_size=30),
    st.integers(1, 3),
    st.integers(1, 4),
    st.sampled_from([None, 2, 5]),
)
def test_limits_hold_and_no_slot_leaks_under_any_schedule(calls, cap, most_open, rate):
    traffic = Traffic(concurrency=cap, rate=rate)
    traffic.gates.most_open = most_open
    ends = traffic.run(traffic.call(service, seconds, give_up=give_up) for service, seconds, give_up in calls)
    for end, (_, _, give_up) in zip(ends, calls, strict=True):
        assert end is None or (give_up and isinstance(end, asyncio.CancelledError))
    assert traffic.gates.open == 0
    for times in map(traffic.times, "abc" if rate else ""):
        assert all(later - earlier > 0.999 for earlier, later in zip(times, times[rate:], strict=False))


@pytest.mark.parametrize("rate", [0.5, 2.5, 450])
def test_the_rate_is_reached_and_spread_evenly(rate):
    traffic = Traffic(rate=rate)
    traffic.run(traffic.call() for _ in range(100))
    assert traffic.times() == pytest.approx([number / rate for number in range(100)], abs=0.002)


def test_a_pause_holds_one_service():
    traffic = Traffic()
    traffic.gates["a"].pause(2)
    traffic.gates["a"].pause(1)
    traffic.run([traffic.call("a"), traffic.call("b")])
    assert traffic.starts == [("b", 0), ("a", 2)]


def test_calls_held_by_a_pause_still_obey_the_flows_own_limit():
    traffic, limiter = Traffic(), RateLimiter(2, 1)
    traffic.gates["a"].pause(5)
    traffic.run(traffic.call(limiter=limiter) for _ in range(5))
    assert traffic.times() == [5, 5, 6, 6, 7]


def test_stopping_ends_every_wait_and_starts_no_call():
    traffic = Traffic(rate=1)

    async def stop():
        traffic.clock.call_later(1.5, traffic.session.stop)

    ends = traffic.run([stop(), *(traffic.call() for _ in range(5))])
    assert traffic.times() == [0, 1] and traffic.clock.now() == 1.5
    assert [type(end) for end in ends[3:]] == [Interrupted] * 3


def test_idle_services_are_forgotten_but_a_paused_one_is_not():
    gates = Traffic().gates
    paused = gates["paused"]
    paused.pause(10)
    for number in range(10_000):
        assert gates[str(number)].open == 0
    assert len(gates) <= gates.most_open and gates["paused"] is paused


def test_a_limiter_gives_turns_in_a_sliding_window():
    limiter = RateLimiter(2, 1)
    assert [limiter.reserve(now) for now in (0, 0.75, 0.75, 1, 10)] == [0, 0, 0.25, 0.75, 0]

"""Items call a model of a service through the real pool, limiter and breaker, on the fake clock."""

import asyncio
import random
from collections import Counter

import pytest

from fanfold.base.errors import Abort
from fanfold.connectors.python_calls import PythonCaller, ServiceError
from fanfold.connectors.python_policy import CallPolicy
from fanfold.runtime.fake_clock import FakeClock
from fanfold.runtime.pool import WorkerPool
from fanfold.runtime.session import RunOptions, Session


class Run:
    def __init__(self, status_of, latency=0.01, **options):
        """`status_of` takes the item and the time."""
        self.clock, self.status_of, self.latency = FakeClock(), status_of, latency
        self.session = Session(RunOptions(**options), self.clock)
        self.calls, self.outcomes, self.open = Counter(), [], 0
        self._random = random.Random(0)

    async def _serve(self, item):
        self.calls[item] += 1
        status = self.status_of(item, self.clock.now())
        self.open += status == 200
        await self.clock.sleep(self.latency * self._random.uniform(0.5, 1.5))
        self.open -= status == 200
        if status != 200:
            raise ServiceError(status=status)

    def run(self, items, at_once=None, gap=0, **policy):
        async def run_all():
            caller = PythonCaller(self.session, self._serve, CallPolicy(**policy), name="it", on_loop=True)
            keep = lambda _, outcome: self.outcomes.append(outcome)  # noqa: E731
            async with WorkerPool(caller.call, keep, at_once or 64, elastic=at_once is None) as pool:
                for some in zip(range(items)) if gap else [range(items)]:
                    await pool.feed(some)
                    await self.clock.sleep(gap)

        asyncio.run(run_all())
        return self

    @property
    def failed(self):
        return [outcome.item for outcome in self.outcomes if outcome.error is not None]


def down(status, start, end):
    return lambda _, now: status if start <= now < end else 200


@pytest.mark.parametrize("status", [None, 429, 502, 503, 504])
@pytest.mark.parametrize(
    "options, policy", [({}, {}), ({}, {"retries": 3}), ({"concurrency": 4}, {}), ({"rate": 100}, {})]
)
def test_an_outage_fails_no_item_and_costs_few_calls(status, options, policy):
    run = Run(down(status, 0.1, 60), **options).run(1000, **policy)
    assert run.failed == []
    assert run.calls.total() < 1500
    assert 60 < run.clock.now() < 80


@pytest.mark.parametrize("at_once", [1, 8])
def test_items_that_cannot_overlap_fail_until_there_are_fifty(at_once):
    assert 0 < len(Run(down(503, 0.1, 60)).run(500, at_once).failed) < 50


@pytest.mark.parametrize("status", [None, 401, 403, 503])
@pytest.mark.parametrize("bad", [{0, 1, 2}, {100, 101, 102}, {197, 198, 199}, set(range(0, 200, 2))])
@pytest.mark.parametrize("at_once", [None, 1])
def test_a_few_items_in_a_row_fail_alone_and_are_called_once(status, bad, at_once):
    run = Run(lambda item, _: status if item in bad else 200).run(200, at_once)
    assert (set(run.failed), run.calls.total()) == (bad, 200)
    assert run.clock.now() < (0.5 if at_once is None else 5)


def test_items_that_come_at_intervals_are_held_once_a_few_have_failed():
    assert len(Run(down(503, 0, 60), latency=0.001).run(200, gap=0.1).failed) < 6


def test_one_bad_item_does_not_keep_the_breaker_open():
    run = Run(lambda item, now: 503 if item == 0 or now < 10 else 200).run(200)
    assert (run.failed, run.clock.now() < 25) == ([0], True)


@pytest.mark.parametrize("status", [400, 404, 500])
def test_other_statuses_are_the_items_fault(status):
    run = Run(lambda *_: status).run(200)
    assert (len(run.failed), run.calls.total()) == (200, 200)


def test_after_five_minutes_a_finite_run_stops_and_no_item_has_failed():
    run = Run(lambda *_: 503)
    with pytest.raises(Abort, match="unavailable for 5 minutes"):
        run.run(200)
    assert (run.outcomes, round(run.clock.now())) == ([], 300)


def test_a_consumer_keeps_waiting():
    run = Run(down(503, 0, 400))
    run.session.endless = True
    assert (run.run(100).failed, run.session.awaited_services) == ([], set())


@pytest.mark.parametrize("status", [401, 403])
def test_refused_credentials_stop_the_run_and_fail_no_item(status):
    run = Run(down(status, 0.1, 999))
    with pytest.raises(Abort, match="refused 50 items in a row"):
        run.run(5000)
    assert run.failed == []


@pytest.mark.parametrize("status", [401, 429, 503])
def test_without_the_breaker_each_call_fails_by_itself(status):
    run = Run(lambda *_: status, breaker=False).run(200)
    assert (len(run.failed), run.calls.total()) == (200, 200)


def test_ten_429s_use_up_no_attempt():
    run = Run(lambda item, _: 429 if item == 0 else 200).run(2000, retries=2)
    assert (run.failed, run.calls[0], run.outcomes[0].attempts) == ([0], 13, 13)
    assert run.clock.now() < 10


def token_bucket(rate, burst):
    tokens, last = burst, 0

    def status_of(_, now):
        nonlocal tokens, last
        tokens, last = min(burst, tokens + (now - last) * rate), now
        if tokens < 1:
            return 429
        tokens -= 1
        return 200

    return status_of


def fixed_window(rate, seconds):
    used = Counter()

    def status_of(_, now):
        used[now // seconds] += 1
        return 200 if used[now // seconds] <= rate * seconds else 429

    return status_of


@pytest.mark.parametrize("latency", [0.002, 0.1])
@pytest.mark.parametrize(
    "limiter, rate, size",
    [
        *((token_bucket, rate, burst) for rate, burst in [(5, 5), (50, 5), (200, 200), (400, 20)]),
        *((fixed_window, rate, seconds) for rate, seconds in [(10, 1), (200, 1), (20, 10)]),
    ],
)
def test_it_finds_most_of_the_rate_that_a_limiter_allows_and_fails_nothing(limiter, rate, size, latency):
    seconds = 15 if rate > 20 else 60
    run = Run(limiter(rate, size), latency).run(rate * seconds)
    assert run.failed == []
    assert seconds / run.clock.now() > 0.8
    assert run.calls.total() < 3 * len(run.outcomes)


def test_a_service_that_limits_open_calls_gets_fewer_at_a_time():
    run = Run(lambda *_: 429 if run.open >= 8 else 200, latency=0.05)
    run.run(3000)
    assert run.failed == []
    assert 3000 * 0.05 / 8 / run.clock.now() > 0.7
    assert run.calls.total() < 4000


def consumer(status_of):
    run = Run(status_of)
    run.session.endless = True
    return run


def test_a_consumer_whose_records_trickle_in_fails_none_of_those_that_are_refused():
    run = consumer(lambda *_: 401)
    with pytest.raises(Abort, match="refused 50 items in a row"):
        run.run(60, gap=0.25)
    assert run.failed == []


def test_a_consumer_whose_records_trickle_in_fails_none_in_an_outage():
    assert consumer(down(503, 0, 15)).run(70, gap=0.25).failed == []


def test_a_consumer_that_takes_one_record_at_a_time_does_not_wait_for_the_next_each_time():
    run = consumer(lambda item, _: 403 if item % 2 else 200).run(100, at_once=1)
    assert (run.failed, run.clock.now() < 10) == (list(range(1, 100, 2)), True)

import asyncio
import time
from email.utils import formatdate

import pytest

from fanfold.base.errors import ItemError
from fanfold.runtime.fake_clock import FakeClock
from fanfold.runtime.retries import (
    Attempts,
    Backoff,
    PermanentError,
    RetryPolicy,
    is_transient,
    retry,
    retry_after_seconds,
)

DOWN = ItemError("down", kind="target")


class Busy(Exception):
    retry_after = 7


def play(policy, *errors):
    """Raises each error in turn, and then succeeds. Gives the outcome and the time of each attempt."""
    clock, left, times = FakeClock(), list(errors), []

    async def attempt():
        times.append(clock.now())
        if left:
            raise left.pop(0)
        return "done"

    try:
        return asyncio.run(retry(attempt, Attempts(policy, clock), clock.sleep)), times
    except Exception as error:
        return error, times


@pytest.mark.parametrize(
    ("error", "transient"),
    [
        (DOWN, True),
        (ItemError("", kind="timeout"), True),
        (ItemError("", kind="http", status=429), True),
        (ItemError("", kind="http", status=503), True),
        (ItemError("", kind="http", status=404), False),
        (ItemError("", kind="expression"), False),
        (PermanentError("", kind="http", status=503), False),
        (ValueError(), False),
    ],
)
def test_only_a_services_trouble_is_transient(error, transient):
    assert is_transient(error) == transient
    assert play(RetryPolicy(), error)[0] == ("done" if transient else error)


def test_attempts_end_with_the_retries_or_the_time():
    assert len(play(RetryPolicy(retries=2), *[DOWN] * 9)[1]) == 3
    outcome, times = play(RetryPolicy(seconds=10, backoff=Backoff(4, factor=1)), *[DOWN] * 9)
    assert outcome is DOWN and len(times) == 3


def test_an_error_that_names_its_wait_uses_up_pauses_before_retries():
    policy = RetryPolicy(retries=1, pauses=2, on=lambda _: True)
    assert play(policy, Busy(), Busy(), Busy()) == ("done", [0, 7, 14, 21])
    assert isinstance(play(policy, *[Busy()] * 4)[0], Busy)


def test_the_wait_may_grow_only_after_some_errors():
    policy = RetryPolicy(backoff=Backoff(1), grows_on=lambda error: error.status == 429)
    assert policy.wait_after(DOWN, 4) < 2 < 8 <= policy.wait_after(ItemError("", status=429), 4)


def test_back_off_grows_to_its_limit_with_jitter():
    for failures, planned in [(1, 1), (2, 2), (3, 4), (5000, 10)]:
        delays = {Backoff(1, longest=10).delay(failures) for _ in range(20)}
        assert len(delays) > 1 and all(planned <= delay <= planned * 1.25 for delay in delays)


def test_retry_after_is_seconds_or_a_date():
    assert retry_after_seconds("120") == 120
    assert retry_after_seconds(formatdate(time.time() + 100, usegmt=True)) == pytest.approx(100, abs=5)
    assert retry_after_seconds("Wed, 21 Oct 2015 07:28:00 GMT") == 0
    assert [retry_after_seconds(text) for text in ("soon", "-1", "", "nan")] == [None] * 4

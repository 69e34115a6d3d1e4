"""The pacer against a simulated service, on a simulated clock."""

import heapq
import random
from itertools import count

import pytest
from support.flows import each
from support.models import Limit

from fanfold.connectors.models.pacing import Pacer


def simulate(
    limit, *, requests=3000, cost=200, charged=1.0, latency=(0.1, 0.1), stalls=0.0, rival=0.0, connecting=0.0, seed=1
):
    """Gives the share of the limit that was used, and the share of requests that were refused.

    The service takes `charged` times our estimate, a `rival` takes that share of the limit, and the service stalls for
    up to `stalls` seconds now and then. 64 requests may be open. One that needs a new connection is up to `connecting`
    seconds late, so others overtake it.
    """
    pacer, chance, order = Pacer(), random.Random(seed), count()
    events, now, waiting, open_, refused, stalled_until, rival_at = [], 0.0, requests, 0, 0, 0.0, 0.0
    connections = 0
    while waiting or open_:
        cost_now = chance.randint(*cost) if isinstance(cost, tuple) else cost
        turn = max(now, pacer.ready_at(cost_now)) if waiting and open_ < 64 else float("inf")
        if not events or turn < events[0][0]:
            now, waiting, open_ = turn, waiting - 1, open_ + 1
            if chance.random() < 0.005:
                stalled_until = now + chance.uniform(0, stalls)
            arrival = max(now + chance.uniform(0.001, 0.03), stalled_until)
            if open_ > connections:
                connections, arrival = open_, arrival + chance.uniform(connecting / 2, connecting)
            heapq.heappush(events, (arrival, next(order), pacer.take(cost_now, now), cost_now, None))
            continue
        now, _, sent, estimate, reply = heapq.heappop(events)
        if reply is not None:
            pacer.observe(reply[0], sent, now, reply[1])
            open_, waiting, refused = open_ - 1, waiting + reply[1], refused + reply[1]
            continue
        limit.wait_for(0, now)
        limit.take(min(limit.level, rival * limit.rate * (now - rival_at)))
        rival_at, amount = now, 1 if limit.name == "requests" else estimate * charged
        if not (is_refused := bool(limit.wait_for(amount, now))):
            limit.take(amount)
        back = now + (0.01 if is_refused else chance.uniform(*latency))
        heapq.heappush(events, (back, next(order), sent, estimate, (limit.headers, is_refused)))
    return limit.share_used, refused / (requests + refused)


def tokens(size=1_200_000, head_start=1, **options):
    return lambda: Limit("tokens", size, head_start, **options)


CASES = {
    "tokens": (tokens(), {}),
    "requests": (lambda: Limit("requests", 6000, 1), {}),
    "a few requests": (lambda: Limit("requests", 20, 5), {"requests": 200}),
    "a full bucket": (tokens(120_000, None), {}),
    "an empty bucket": (tokens(head_start=0), {}),
    "a limit for a second": (tokens(20_000, period=1), {}),
    "a limit for a day": (lambda: Limit("requests", 14_400, 60, period=86_400), {"requests": 300}),
    "slow answers": (tokens(60_000), {"latency": (1, 10)}),
    "requests of all sizes": (tokens(), {"cost": (10, 4000)}),
    "a service that charges more": (tokens(), {"charged": 3, "latency": (0.5, 1)}),
    "a service that charges less": (tokens(120_000), {"charged": 0.2, "latency": (0.5, 1)}),
    "a service that stalls": (tokens(), {"stalls": 0.6}),
    "slow connections": (tokens(), {"connecting": 0.3, "requests": 500}),
    "another client": (tokens(), {"rival": 0.6, "latency": (0.5, 1)}),
}


@each(("limit", "options"), CASES)
@pytest.mark.parametrize("seed", [1, 2])
def test_nine_tenths_of_the_limit_are_used_and_few_requests_are_refused(limit, options, seed):
    used, refused = simulate(limit(), seed=seed, **options)
    assert used >= 0.9 and refused < 0.02


@pytest.mark.parametrize("value", ["-1", "", "many", "nan", "inf"])
def test_a_header_that_states_no_limit_holds_nothing_back(value):
    pacer = Pacer()
    headers = {f"x-ratelimit-{part}-tokens": value for part in ("limit", "remaining", "reset")}
    pacer.observe(headers, pacer.take(100, 0), 1, False)
    assert pacer.ready_at(10**9) < 1


def test_a_request_that_overtakes_others_makes_no_room_for_more():
    """One on an open connection does so while the others still connect."""
    pacer, limit = Pacer(), Limit("requests", 6000, head_start=1)
    pacer.observe(limit.headers, pacer.take(1, 0), 0, False)
    *_, last = [pacer.take(1, 0.001 * number) for number in range(80)]
    limit.wait_for(0, 0), limit.wait_for(0, 0.08), limit.take(1)
    pacer.observe(limit.headers, last, 0.09, False)
    assert pacer.requests.level(0.09) < 40 and pacer.requests.scale > 0.9


def test_a_request_that_can_never_fit_holds_no_other_back():
    pacer, limit = Pacer(), Limit("tokens", 1000)
    pacer.observe(limit.headers, pacer.take(1, 0), 0, False)
    assert pacer.ready_at(5000) <= 0
    pacer.take(5000, 0)
    assert pacer.ready_at(500) <= 0

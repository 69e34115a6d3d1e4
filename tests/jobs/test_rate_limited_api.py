"""Hosts through a flaky, rate-limited API: the limits hold, and every host ends as a result or an error."""

import json
import threading
import time
from bisect import bisect_left

from support.cli import fanfold

HOSTS, CAP, RATE = 1500, 64, 300
FLAKY, MISSING, SILENT, BUSY = set(range(3, HOSTS, 20)), set(range(7, HOSTS, 100)), {10, 50}, 600

FLOW = """
actions:
  - ref: scatter_hosts
    action: core.transform.scatter
    args:
      collection: ${{ TRIGGER.hosts }}
  - ref: check_host
    action: core.http_request
    depends_on: [scatter_hosts]
    retry_policy: {max_attempts: 3, timeout: 2}
    args:
      url: API/hosts/${{ ACTIONS.scatter_hosts.result.id }}
      method: GET
  - ref: gather_results
    action: core.transform.gather
    depends_on: [check_host]
    args:
      items: ${{ ACTIONS.check_host.result.data.id }}
      error_strategy: partition
returns: ${{ ACTIONS.gather_results.result }}
"""


def test_the_api_is_never_pressed_and_nothing_is_lost(service, tmp_path):
    ended, paused = threading.Event(), []

    def respond(request):
        host = int(request.path.rpartition("/")[2])
        if host in SILENT:
            ended.wait(60)
        time.sleep(0.05)
        if host == BUSY and request.attempt == 1:
            paused.append(time.monotonic())
            return 429, {}, {"Retry-After": "2"}
        return 404 if host in MISSING else 503 if host in FLAKY and request.attempt <= 2 else 200, {"id": host}

    service.respond = respond
    (tmp_path / "flow.yaml").write_text(FLOW.replace("API", service.url))
    (tmp_path / "hosts.json").write_text(json.dumps({"hosts": [{"id": host} for host in range(HOSTS)]}))
    done = fanfold("run", "flow.yaml", "-i", "hosts.json", "--concurrency", CAP, "--rate", RATE, cwd=tmp_path)
    ended.set()

    assert done.returncode == 3, done.stderr
    assert json.loads(done.stdout) == [host for host in range(HOSTS) if host not in MISSING | SILENT]
    failures = [json.loads(text) for text in fanfold("runs", "failures", "last").stdout.splitlines()]
    assert [failure["path"][-1] for failure in failures] == sorted(MISSING | SILENT)
    for failure in failures:
        host = failure["path"][-1]
        assert (failure["item"], failure["step"], failure["attempts"]) == ({"id": host}, "check_host", 3)
        assert ("404" if host in MISSING else "timed out") in failure["error"]

    # Arrival times blur on a busy machine, so the bounds are loose here and exact in the tests of the gates.
    times = [request.time for request in service.requests]
    assert len(times) == HOSTS + 2 * len(FLAKY | MISSING | SILENT) + 1
    assert service.most_open <= CAP + 3 * len(SILENT)  # The mock still counts calls that were given up.
    assert max(bisect_left(times, start + 1) - at for at, start in enumerate(times)) <= RATE + CAP
    assert not [when for when in times if 0.8 < when - paused[0] < 2]

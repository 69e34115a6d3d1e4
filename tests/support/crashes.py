"""Kills real runs at seeded random points, resumes them, and compares with an unbroken run.

The tests do this a few times. `python tests/support/crashes.py KILLS` does it for the figure in the docs.
"""

import json
import os
import random
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

if __name__ == "__main__":
    sys.path[0] = str(Path(__file__).parents[1])

from support.cli import fanfold, last_run, start
from support.service import Service

PIPELINE = """
pipeline:
  processors:
    - mapping: |
        meta order = this.order
        root = this.lines
    - unarchive: {format: json_array}
    - %s
    - mapping: |
        root = this
        root.order = @order
        root.check = 100 / (this.n %% 997)
"""
PIPELINE_CALL = """parallel:
        processors:
          - mapping: 'root = this.assign({"token": uuid_v4()})'
          - branch:
              processors: [http: {url: 'SERVICE/lines/${! this.n }/${! this.token }'}]
              result_map: root.price = this.price
          - mapping: root = this.without("token")"""
HELIX = """
steps:
  - set-header: {name: order, starlang: body().order}
  - split:
      starlang: body().lines
      parallel: true
      max-failed-records: 1000
      aggregation-strategy: list
      steps:
        - set-header: {name: n, starlang: body().n}
        - %s
        - transform:
            starlang: 'payload ++ {order: header("order"), check: 100 / (header("n") mod 997)}'
"""
HELIX_CALL = """set-header: {name: token, starlang: uuid()}
        - target: SERVICE/lines/{n}/{token}"""
TRACECAT = """
actions:
  - {ref: lines, action: core.transform.scatter, args: {collection: '${{ TRIGGER.lines }}'}}
  - ref: line
    depends_on: [lines]
    %s
  - ref: all
    action: core.transform.gather
    depends_on: [line]
    args: {items: '${{ [TRIGGER.order, ACTIONS.line.result.data, 100 / (ACTIONS.lines.result.n %% 997)] }}'}
returns: ${{ ACTIONS.all.result }}
"""
TRACECAT_CALL = """action: core.http_request
    args: {method: GET, url: 'SERVICE/lines/${{ ACTIONS.lines.result.n }}/${{ FN.uuid4() }}'}"""
TRACECAT_PURE = """action: core.transform.reshape
    args: {value: {data: '${{ ACTIONS.lines.result }}'}}"""

SCENARIOS = {
    # name: (flow, records, lines in each)
    "pipeline": (PIPELINE % "noop: {}", 60_000, 10),
    "pipeline, one huge document": (PIPELINE % "noop: {}", 1, 700_000),
    "pipeline with calls": (PIPELINE % PIPELINE_CALL, 300, 8),
    "helix": (HELIX % "set-property: {name: p, constant: 1}", 15_000, 10),
    "helix with calls": (HELIX % HELIX_CALL, 300, 8),
    "tracecat": (TRACECAT % TRACECAT_PURE, 50_000, 10),
    "tracecat with calls": (TRACECAT % TRACECAT_CALL, 300, 8),
    "tracecat, one scatter": (TRACECAT % TRACECAT_CALL, 1, 2400),
}
MOST_REPEATED_CALLS = 128


def outcome(folder):
    shown = last_run()
    failures = [json.loads(line)["path"] for line in fanfold("runs", "failures", "last").stdout.splitlines()]
    counts = [shown[name] for name in ("status", "succeeded", "failed", "dropped", "pending")]
    return counts, failures, (folder / "out.jsonl").read_bytes()


def check_scenario(name, folder, service, seed, kills):
    """Gives the number of kills that struck a run in mid-work."""
    flow, records, lines = SCENARIOS[name]
    service.respond = lambda request: (200, {"price": int(request.path.split("/")[2]) * 3})
    (folder / "flow.yaml").write_text(flow.replace("SERVICE", service.url))
    orders = ({"order": r, "lines": [{"n": r * lines + n + 1} for n in range(lines)]} for r in range(records))
    (folder / "in.jsonl").write_text("".join(json.dumps(order) + "\n" for order in orders))
    command = ["run", folder / "flow.yaml", "-i", folder / "in.jsonl", "-o", folder / "out.jsonl"]
    assert fanfold(*command).returncode == 3
    expected, calls = outcome(folder), len(service.requests)

    service.requests.clear()
    (folder / "out.jsonl").unlink()

    def progress():
        written = (folder / "out.jsonl").stat().st_size if (folder / "out.jsonl").exists() else 0
        return len({request.path for request in service.requests}) / calls if calls else written / len(expected[2])

    struck, rng = 0, random.Random(seed)
    for share in sorted(rng.uniform(0.03, 0.85) for _ in range(kills)):
        before = progress()
        with start(*command) as process:
            while (progress() < share or progress() == before) and process.poll() is None:
                time.sleep(0.002)
            time.sleep(rng.uniform(0, 0.01))
            process.kill()
        if not last_run()["resumable"]:
            break
        struck, command = struck + 1, ["runs", "resume", "last"]
    else:
        assert fanfold(*command).returncode == 3
    assert outcome(folder) == expected
    check_calls(service.requests, calls, struck)
    return struck


def check_calls(requests, calls, kills):
    """A repeated call has the random token, and the key, that it had before."""
    assert len({request.path for request in requests}) == calls
    keys = Counter((request.path, request.headers["Idempotency-Key"]) for request in requests)
    assert len(keys) == len({key for _, key in keys}) == calls
    assert len(requests) - calls <= kills * MOST_REPEATED_CALLS


def main(wanted):
    struck = rounds = 0
    while struck < wanted:
        name = list(SCENARIOS)[rounds % len(SCENARIOS)]
        with tempfile.TemporaryDirectory() as folder, Service() as service:
            os.environ["FANFOLD_HOME"] = folder
            struck += check_scenario(name, Path(folder), service, seed=rounds, kills=9)
        rounds += 1
        print(f"{name}: the same as an unbroken run; {struck} kills so far", flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]))

"""`--max-failures` inside one split that makes no calls."""

import json

import pytest
from support.cli import fanfold, last_run

FLOW = """
actions:
  - {ref: n, action: core.transform.scatter, args: {collection: "${{ TRIGGER.numbers }}"}}
  - {ref: part, action: core.transform.reshape, depends_on: [n], args: {value: "${{ 12 / ACTIONS.n.result }}"}}
  - ref: parts
    action: core.transform.gather
    depends_on: [part]
    args: {items: "${{ ACTIONS.part.result }}", error_strategy: STRATEGY}
returns: done
"""


@pytest.mark.parametrize(
    ("strategy", "size", "code", "failed"),
    [("partition", 2000, 1, 20), ("partition", 1000, 3, 10), ("drop", 30_000, 0, 0)],
    ids=["past it", "at it", "dropped items do not count"],
)
def test_the_limit_is_judged_on_the_items_of_a_split(tmp_path, strategy, size, code, failed):
    (tmp_path / "flow.yaml").write_text(FLOW.replace("STRATEGY", strategy))
    (tmp_path / "in.json").write_text(json.dumps({"numbers": [n % 100 for n in range(size)]}))
    done = fanfold("run", "flow.yaml", "-i", "in.json", "--max-failures", 10, cwd=tmp_path)
    assert (done.returncode, last_run()["failed"]) == (code, failed)
    assert not failed or f"{failed} failed in step part" in done.stderr

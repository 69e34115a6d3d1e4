import os

import pytest
from support.cli import fanfold, json_lines
from support.manual import ROOT

EXAMPLES = ROOT / "examples"
FIRST_LINES = {
    "pipeline/split-orders.yaml": ([], {"order_id": "order-1", "sku": "KETTLE", "total_cents": 3450}),
    "helix/price-lines.yaml": ([], {"order": "A-1001", "customer": "Ada", "amount": 99.95}),
    "tracecat/price-orders.yaml": (["-i", "examples/tracecat/orders.jsonl"], {"order_id": "A-1", "total_cents": 180}),
    # These two run here without their services. tests/pipeline and tests/stores run them with.
    "data-routing/order-processing-foundation.yaml": (["--data", '{"order_id": "order-1"}'], {"order_id": "order-1"}),
    "s3-to-postgres/flow.yaml": (
        ["--plugin", "examples/s3-to-postgres/enrich.py", "-i", "examples/s3-to-postgres/export.json", "-o", "-"],
        {"category": "books", "total_cents": 2500},
    ),
}
ALL = {path.relative_to(EXAMPLES).as_posix() for path in EXAMPLES.rglob("*.yaml")}
END_TO_END = {"pipeline/nightly-pull.yaml", "tracecat/ticket-alerts.yaml"}
"""These need a service, and each has a test of its own."""


@pytest.mark.parametrize("name", sorted(ALL - END_TO_END))
def test_the_example_runs(name):
    options, expected = FIRST_LINES[name]
    done = fanfold("run", EXAMPLES / name, *options, cwd=ROOT, env=os.environ | {"PYTHONDONTWRITEBYTECODE": "1"})
    assert done.returncode == 0, done.stderr
    assert json_lines(done.stdout)[0].items() >= expected.items()

import gzip
import json
from pathlib import Path

import pytest
from support.cli import fanfold, wait_until

EXAMPLE = Path(__file__).parents[3] / "examples" / "s3-to-postgres"
COMMAND = ["run", EXAMPLE / "flow.yaml", "--plugin", EXAMPLE / "enrich.py"]
LINES = 40_000


@pytest.fixture(autouse=True)
def variables(bucket, postgres, monkeypatch):
    monkeypatch.setenv("EXPORT_BUCKET", bucket.name)
    monkeypatch.setenv("DATABASE_URL", postgres.dsn)


def test_the_sample_is_loaded(bucket, postgres):
    bucket.put("exports/first.json.gz", gzip.compress((EXAMPLE / "export.json").read_bytes()))
    assert fanfold(*COMMAND).returncode == 0
    found = postgres.rows("SELECT id, category, total_cents FROM order_lines")
    assert found == [(1, "books", 2500), (2, "games", 3999), (3, "other", 30)]


def test_no_row_is_missing_after_a_kill_and_a_resume(space, bucket, postgres, started):
    def count():
        exists = postgres.rows("SELECT to_regclass('order_lines')") != [(None,)]
        return postgres.rows("SELECT count(*) FROM order_lines")[0][0] if exists else 0

    lines = [{"id": n, "sku": "BK-1", "price": "0.01", "quantity": -1 if n == 77 else n} for n in range(LINES)]
    bucket.put("exports/big.json.gz", gzip.compress(json.dumps({"export_id": "e", "lines": lines}).encode()))
    process = started(*COMMAND)
    wait_until(lambda: count() > LINES / 3 or process.poll() is not None)
    process.kill()
    process.wait()
    assert 0 < space.counts()[0] <= count() < LINES - 1

    assert space.resume().returncode == 3
    found = postgres.rows("SELECT export_id, id, category, total_cents FROM order_lines ORDER BY id")
    assert found == [("e", n, "books", n) for n in range(LINES) if n != 77]
    assert space.counts() == (LINES - 1, 1, 0, 0)
    assert [failure["path"] for failure in space.failures()] == [[0, 77]]

"""Runs mypy on good and bad flows. Each bad line has a `type: ignore`, which is an error if it is not needed."""

import pytest

SAMPLE = """
from dataclasses import dataclass
from typing import Any, assert_type
import fanfold
from fanfold import Outcome, PythonFlow

@dataclass
class Line:
    qty: int

@dataclass
class Order:
    id: str
    lines: list[Line]

async def price(line: Line) -> float: ...
def label(line: Line, order: Order) -> str: ...

orders = fanfold.read([Order("a", [])])
lines = orders.split(lambda order: order.lines)
assert_type(lines, PythonFlow[Line, tuple[Order, None]])
assert_type(list(lines.filter(lambda line: line.qty > 0).call(price, retries=2)), list[float])
assert_type(list(lines.map(lambda line, order: order.id)), list[str])
assert_type(list(lines.call(label).dedupe().batch(2)), list[list[str]])
assert_type(lines.call(price).gather(), PythonFlow[list[float], None])
assert_type(list(lines.call(price).gather(lambda prices, order: (order.id, max(prices)))), list[tuple[str, float]])
assert_type(list(lines.call(price).gather(on_error="keep")), list[list[Outcome[Any, float]]])
assert_type(list(orders.batch(2).split()), list[Order])
assert_type(list(orders.outcomes()), list[Outcome[Any, Order]])
assert_type(list(fanfold.read("orders.jsonl").split("items").map(str)), list[str])
assert_type(list(fanfold.read([{"a": 1}]).call(len, into="size")), list[dict[str, Any]])
assert_type(lines.write("out.jsonl").run(resume=True).succeeded, int)

async def main() -> None:
    async for order in orders:
        assert_type(order, Order)
    assert_type((await orders.arun()).failed, int)

orders.call(price)  # type: ignore[arg-type]
lines.map(lambda line: line.quantity)  # type: ignore[attr-defined]
orders.map(label)  # type: ignore[arg-type]
lines.call(price).map(label)  # type: ignore[arg-type]
orders.gather()  # type: ignore[misc]
lines.gather(on_error="ignore")  # type: ignore[call-overload]
lines.call(price, concurency=1)  # type: ignore[call-overload]
orders.run(worker=2)  # type: ignore[call-arg]
"""


def test_types_carry_from_read_to_write(tmp_path):
    api = pytest.importorskip("mypy.api")
    (tmp_path / "sample.py").write_text(SAMPLE.replace(": ...", ": raise OSError"))
    options = ["--strict", "--config-file=", "--follow-imports=silent", f"--cache-dir={tmp_path}"]
    report, _, status = api.run([*options, str(tmp_path / "sample.py")])
    assert status == 0, report

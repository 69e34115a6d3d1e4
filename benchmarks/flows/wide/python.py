"""Splits, filters and gathers each order, in a Python flow."""

import fanfold

flow = (
    fanfold.read("orders.jsonl")
    .split("items")
    .filter(lambda item: item["quantity"] > 2)
    .map(lambda item, order: {"line": f"{order['order_id']}:{item['sku']}", "quantity": item["quantity"]})
    .gather(lambda lines, order: {"order": order["order_id"], "lines": lines})
)

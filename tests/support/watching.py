"""Flows for the tests of progress, metrics and the inspector."""

import re

PIPELINE = """
pipeline:
  processors:
    - mapping: meta order = this.id
    - label: items
      unarchive: {format: json_array, field: items}
    - label: price
      mapping: root = this.qty * 2
"""
HELIX = """
workflows:
  - id: orders
    trigger: {uri: "direct://orders"}
    steps:
      - split:
          starlang: body().items
          aggregation-strategy: list
          steps:
            - transform: {starlang: payload.qty * 2}
"""
TRACECAT = """
title: Orders
actions:
  - {ref: items, action: core.transform.scatter, args: {collection: "${{ TRIGGER.items }}"}}
  - ref: price
    action: core.transform.reshape
    depends_on: [items]
    args: {value: "${{ ACTIONS.items.result.qty - 1 }}"}
  - {ref: lines, action: core.transform.gather, depends_on: [price], args: {items: "${{ ACTIONS.price.result }}"}}
"""


def calling(url):
    """A pipeline that posts each record to the path that it names."""
    return (
        f"pipeline: {{processors: [{{label: ask, http: {{url: '{url}/${{! this.0 }}/${{! this.1 }}', retries: 0}}}}]}}"
    )


def orders(count, bad="two"):
    """Each has three items, of which the last cannot be priced."""
    return [{"id": f"A-{n}", "items": [{"qty": 1}, {"qty": 2}, {"qty": bad}]} for n in range(count)]


def announced(process):
    """The address in the next line of its standard error."""
    line = process.stderr.readline()
    found = re.search(r"http://127\.0\.0\.1:\d+", line)
    assert found, line
    return found[0]

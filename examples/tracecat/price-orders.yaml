# Prices each line of an order with its parent's context. A line that cannot be priced is listed, and stops no other.
#   fanfold run examples/tracecat/price-orders.yaml --input examples/tracecat/orders.jsonl
title: Price orders
actions:
  - ref: lines
    action: core.transform.scatter
    args:
      collection: ${{ TRIGGER.items }}
  - ref: price
    action: core.transform.reshape
    depends_on: [lines]
    run_if: ${{ ACTIONS.lines.result.quantity > 0 }}
    args:
      value:
        line_id: ${{ TRIGGER.order_id }}/${{ ACTIONS.lines.result.sku }}
        customer: ${{ TRIGGER.customer.email }}
        cents: ${{ ACTIONS.lines.result.quantity * int(ACTIONS.lines.result.unit_cents) }}
  - ref: priced
    action: core.transform.gather
    depends_on: [price]
    args:
      items: ${{ ACTIONS.price.result }}
returns:
  order_id: ${{ TRIGGER.order_id }}
  total_cents: ${{ FN.sum(ACTIONS.priced.result[*].cents) }}
  lines: ${{ ACTIONS.priced.result }}
  errors: ${{ ACTIONS.priced.error }}

# Prices the items of each order, and prints the order with its total.
#   fanfold run flow.yaml --input orders.jsonl
title: Orders
actions:
  - ref: items
    action: core.transform.scatter
    args:
      collection: ${{ TRIGGER.items }}
  - ref: price
    action: core.transform.reshape
    depends_on: [items]
    args:
      value:
        line: ${{ TRIGGER.id }}/${{ ACTIONS.items.result.sku }}
        cents: ${{ ACTIONS.items.result.qty * ACTIONS.items.result.cents }}
  - ref: lines
    action: core.transform.gather
    depends_on: [price]
    args:
      items: ${{ ACTIONS.price.result }}
returns:
  order: ${{ TRIGGER.id }}
  total: ${{ FN.sum(ACTIONS.lines.result[*].cents) }}
  lines: ${{ ACTIONS.lines.result }}
  errors: ${{ ACTIONS.lines.error || [] }}  # Without this, a total that lacks an item would look whole.

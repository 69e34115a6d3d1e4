# Prices the items of each order, and prints the order with its total.
#   fanfold run flow.yaml
workflows:
  - id: orders
    trigger: {uri: "file://orders.jsonl"}
    steps:
      # Items inherit their parent's headers, so that is how context reaches them.
      - set-header: {name: order, starlang: body().id}
      - split:
          starlang: body().items
          aggregation-strategy: list
          steps:
            - transform:
                starlang: |
                  {
                    line: header("order") ++ "/" ++ payload.sku,
                    cents: payload.qty * payload.cents
                  }
      - transform:
          starlang: '{order: header("order"), total: payload sumBy $.cents, lines: payload}'
      - target: stdout://

# Prints a priced line for each item of each order, then the order's total.
# From the repository root: fanfold run examples/helix/price-lines.yaml
workflows:
  - id: price-lines
    trigger: {uri: "file://examples/helix/orders.jsonl"}
    steps:
      # Items inherit their parent's headers, so that is how context reaches them.
      - set-header: {name: order, starlang: body().id}
      - set-header: {name: customer, starlang: body().customer}
      - split:
          starlang: body().lines
          aggregation-strategy: list
          steps:
            - filter: {starlang: body().qty > 0}
            - transform:
                starlang: |
                  %sl 2.0
                  output application/json
                  ---
                  {
                    order: header("order"),
                    customer: header("customer"),
                    sku: payload.sku,
                    amount: payload.price * payload.qty
                  }
            - target: stdout://
      - transform:
          starlang: '{order: header("order"), total: payload sumBy $.amount}'
      - target: stdout://

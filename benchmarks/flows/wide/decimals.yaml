# A Helix invoice in exact decimal arithmetic.
workflows:
  - id: invoice
    trigger: {uri: direct://orders}
    steps:
      - set-header: {name: order, starlang: body().id}
      - split:
          starlang: body().shipments flatMap $.items
          aggregation-strategy: list
          steps:
            - transform:
                starlang: |
                  %sl 2.0
                  var gross = payload.unit_price * payload.quantity
                  var net = if (payload.quantity >= 5) gross * 0.9 else gross
                  ---
                  {sku: payload.sku, net: net, tax: round(net * 8.25) / 100}
      - transform:
          starlang: '{order: header("order"), lines: payload, total: payload sumBy ($.net + $.tax)}'

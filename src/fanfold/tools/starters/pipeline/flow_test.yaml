#   fanfold test .
tests:
  - name: each item is priced, and knows its order
    input: {id: A-1, items: [{sku: pen, qty: 2, cents: 150}, {sku: ink, qty: 1, cents: 400}]}
    output:
      - json_equals: {order: A-1, sku: pen, cents: 300}
      - json_equals: {order: A-1, sku: ink, cents: 400}

  - name: an item without a price fails alone
    input: {id: A-3, items: [{sku: pen, qty: 2}, {sku: ink, qty: 1, cents: 400}]}
    output:
      - error_contains: "null"
      - json_contains: {sku: ink}

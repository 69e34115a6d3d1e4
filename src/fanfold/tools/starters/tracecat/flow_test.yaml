#   fanfold test .
tests:
  - name: each item is priced, and knows its order
    input: {id: A-1, items: [{sku: pen, qty: 2, cents: 150}, {sku: ink, qty: 1, cents: 400}]}
    output:
      json_equals:
        order: A-1
        total: 700
        lines: [{line: A-1/pen, cents: 300}, {line: A-1/ink, cents: 400}]
        errors: []

  - name: an item without a price fails alone
    input: {id: A-3, items: [{sku: pen, qty: 2}, {sku: ink, qty: 1, cents: 400}]}
    failed_items: 1
    output:
      json_contains: {total: 400}

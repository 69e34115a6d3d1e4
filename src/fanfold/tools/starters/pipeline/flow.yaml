# Prints a priced line for each item of each order.
#   fanfold run flow.yaml
input:
  file:
    paths: [orders.jsonl]

pipeline:
  processors:
    # Items keep their parent's metadata, so that is how context reaches them.
    - mapping: meta order = this.id
    - unarchive: {format: json_array, field: items}
    - label: price
      mapping: |
        root.order = @order
        root.sku = this.sku
        root.cents = this.qty * this.cents

output:
  stdout: {}

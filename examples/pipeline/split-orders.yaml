# Prints a line for each item of each order, with its order's context.
#
#   fanfold run examples/pipeline/split-orders.yaml     (from the repository's root)
input:
  file:
    paths: [examples/pipeline/orders.jsonl]

pipeline:
  processors:
    # Store what the items need to know of their order.
    - mapping: |
        meta order_id = this.order_id
        meta customer_email = this.customer.email

    # Split.
    - unarchive:
        format: json_array
        field: items

    # Restore it in each item.
    - mapping: |
        root = this
        root.order_id = @order_id
        root.customer_email = @customer_email
        root.total_cents = this.quantity * this.unit_cents

output:
  stdout: {}

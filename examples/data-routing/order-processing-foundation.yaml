# Takes orders over HTTP and prints each with the time at which it came.
#
#   fanfold run examples/data-routing/order-processing-foundation.yaml
#   curl -X POST http://localhost:8080/orders -d '{"order_id": "order-1", "items": []}'
#
# To print a line for each item instead, replace the processors by those of ../pipeline/split-orders.yaml.
name: order-processing-foundation
type: pipeline

config:
  input:
    http_server:
      address: 127.0.0.1:8080
      path: /orders
      allowed_verbs: [POST]

  pipeline:
    processors:
      - mapping: |
          root = this
          root.received_at = now()

  output:
    stdout:
      codec: lines

# One cheap GET for each order, and then a heavy mapping. TARGET is the base URL of programs/nginx.conf.
http: {enabled: false}
logger: {level: WARN}
input:
  file:
    paths: ["${IN}"]
    scanner: {lines: {}}
pipeline:
  processors:
    - branch:
        request_map: root = this.items.0.quantity
        processors:
          - http: {url: "${TARGET}/items/${! content() }", verb: GET}
        result_map: root.price = this.price
    - mapping: |
        let price = this.price
        root.order_id = this.order_id
        root.lines = this.items.map_each(item -> {
          "sku": item.sku.lowercase(),
          "plan": range(1, 361).map_each(month -> (item.unit_price * item.quantity * $price / month).round()).sum()
        })
output:
  file: {path: "${OUT}", codec: lines}

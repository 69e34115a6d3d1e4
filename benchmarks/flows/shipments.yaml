# W9: two nested splits, text work and a filter.
http: {enabled: false}
logger: {level: WARN}
input:
  file:
    paths: ["${IN}"]
    scanner: {lines: {}}
pipeline:
  processors:
    - mapping: |
        meta order = this.id
        meta region = this.region
        root = this.shipments
    - unarchive: {format: json_array}
    - mapping: |
        meta carrier = this.carrier
        root = this.items
    - unarchive: {format: json_array}
    - mapping: root = if this.quantity < 3 { deleted() }
    - mapping: |
        root.order = @order
        root.route = (@region + "/" + @carrier).uppercase()
        root.family = this.sku.split("-").index(0).lowercase()
        root.label = this.quantity.string() + " x " + this.sku
output:
  file: {path: "${OUT}", codec: lines}

# Parses an XML document in each record, and splits its items.
http: {enabled: false}
logger: {level: WARN}
input:
  file:
    paths: ["${IN}"]
    scanner: {lines: {}}
pipeline:
  processors:
    - mapping: root = this.document
    - xml: {operator: to_json, cast: true}
    - mapping: |
        meta order = this.order."-id"
        root = [this.order.item].flatten()
    - unarchive: {format: json_array}
    - mapping: 'root = {"order": @order, "sku": this.sku, "quantity": this.quantity}'
output:
  file: {path: "${OUT}", codec: lines}

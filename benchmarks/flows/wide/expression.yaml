# The work of `function`, `step` and `template`, as a mapping.
http: {enabled: false}
logger: {level: WARN}
input:
  file:
    paths: ["${IN}"]
    scanner: {lines: {}}
pipeline:
  processors:
    - mapping: root = this.items
    - unarchive: {format: json_array}
    - mapping: |
        root.family = this.sku.split("-").index(0)
        root.total = this.quantity * this.unit_price
output:
  file: {path: "${OUT}", codec: lines}

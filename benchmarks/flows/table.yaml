# W8: the rows of a CSV file as JSON lines, with numbers for their numeric cells.
http: {enabled: false}
logger: {level: WARN}
input:
  file:
    paths: ["${IN}"]
    scanner: {csv: {}}
pipeline:
  processors:
    - mapping: |
        root.order = this.order
        root.name = this.name
        root.email = this.email.lowercase()
        root.sku = this.sku
        root.quantity = this.quantity.number()
        root.unit_price = this.unit_price.number()
output:
  file: {path: "${OUT}", codec: lines}

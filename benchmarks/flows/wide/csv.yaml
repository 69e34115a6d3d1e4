# Filters the rows of a CSV file, and writes CSV lines.
http: {enabled: false}
logger: {level: WARN}
input:
  file:
    paths: ["${IN}"]
    scanner: {csv: {}}
pipeline:
  processors:
    - mapping: |
        let quantity = this.quantity.number()
        let cents = (this.unit_price.number() * 100).round() * $quantity
        root = if $quantity < 2 { deleted() } else {
          [this.order, "\"" + this.name + "\"", this.email.lowercase(), this.sku, $cents.string()].join(",")
        }
output:
  file: {path: "${OUT}", codec: lines}

# Calls two plug-in functions, with a field and with the whole item.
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
        root.family = family(this.sku)
        root.total = total(this)
output:
  file: {path: "${OUT}", codec: lines}

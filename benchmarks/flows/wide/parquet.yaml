# Packs each order's items as a Parquet file, and unpacks them.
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
    - parquet_encode:
        schema: [{name: sku, type: UTF8}, {name: quantity, type: INT64}, {name: unit_price, type: DOUBLE}]
    - parquet_decode: {}
output:
  file: {path: "${OUT}", codec: lines}

# Joins the items of each order again.
http: {enabled: false}
logger: {level: WARN}
input:
  file:
    paths: ["${IN}"]
    scanner: {lines: {}}
  processors:
    - mapping: |
        meta order = this.order_id
        meta size = this.items.length()
        root = this.items
    - unarchive: {format: json_array}
buffer:
  group: {key: '${! @order }', size: '${! @size }'}
pipeline:
  processors:
    - archive: {format: json_array}
    - mapping: 'root = {"order": @group_key, "units": this.map_each(item -> item.quantity).sum()}'
output:
  file: {path: "${OUT}", codec: lines}

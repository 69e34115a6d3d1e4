# Orders to shipments to items, with context from both levels.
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
        meta shipment = this.id
        meta carrier = this.carrier
        root = this.items
    - unarchive: {format: json_array}
    - mapping: |
        root.order = @order
        root.shipment = @shipment
        root.route = @region + "/" + @carrier
        root.sku = this.sku
        root.quantity = this.quantity
output:
  file: {path: "${OUT}", codec: lines}

# Reads orders from one topic, and writes their bulk items to another.
http: {enabled: false}
logger: {level: WARN}
input:
  kafka: {addresses: ["${BROKERS}"], topics: [orders], consumer_group: bulk}
pipeline:
  processors:
    - mapping: |
        meta order = this.id
        root = this.shipments.map_each(shipment -> shipment.items).flatten()
    - unarchive: {format: json_array}
    - mapping: |
        root = if this.quantity < 7 { deleted() } else { this.merge({"order": @order}) }
output:
  kafka:
    addresses: ["${BROKERS}"]
    topic: bulk
    key: ${! @order }
    metadata: {exclude_prefixes: [kafka_, order]}

pipeline:
  processors:
    - mapping: |
        meta order = this.order
        root = this.items
    - unarchive: {format: json_array}
    - mapping: root = [@order, this, 12 % this]
    - archive: {format: json_array}

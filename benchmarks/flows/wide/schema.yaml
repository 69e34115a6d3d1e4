# Validates each item against a JSON Schema.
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
    - json_schema:
        schema: |
          {"type": "object", "required": ["sku", "quantity", "unit_price"], "additionalProperties": false,
           "properties": {"sku": {"type": "string", "pattern": "^[A-Z]+-[0-9]+$"},
                          "quantity": {"type": "integer", "minimum": 1}, "unit_price": {"type": "number"}}}
output:
  file: {path: "${OUT}", codec: lines}

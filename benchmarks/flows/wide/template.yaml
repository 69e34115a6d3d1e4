# Uses a processor that a template defines.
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
    - pricing: {separator: '-'}
output:
  file: {path: "${OUT}", codec: lines}

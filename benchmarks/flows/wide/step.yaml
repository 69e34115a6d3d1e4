# Calls a plug-in step, which runs in threads and is journalled.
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
    - priced: {}
output:
  file: {path: "${OUT}", codec: lines}

# Drops the events that were delivered before, about one in four.
http: {enabled: false}
logger: {level: WARN}
input:
  file:
    paths: ["${IN}"]
    scanner: {lines: {}}
pipeline:
  processors:
    - mapping: root = this.events
    - unarchive: {format: json_array}
    - dedupe:
        cache: seen
        key: ${! this.id }
    - mapping: root = this.without("line")
output:
  file: {path: "${OUT}", codec: lines}
cache_resources:
  - label: seen
    memory: {default_ttl: 1h}

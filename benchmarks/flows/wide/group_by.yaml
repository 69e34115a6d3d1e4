# Groups each host's events by type, and sums up each group.
http: {enabled: false}
logger: {level: WARN}
input:
  file:
    paths: ["${IN}"]
    scanner: {lines: {}}
pipeline:
  processors:
    - mapping: |
        meta host = this.host
        root = this.events
    - unarchive: {format: json_array}
    - group_by_value:
        value: ${! this.type }
    - archive: {format: json_array}
    - mapping: |
        root.host = @host
        root.type = this.index(0).type
        root.count = this.length()
        root.millis = this.map_each(event -> event.millis).sum()
        root.slow = this.filter(event -> event.millis > 700).map_each(event -> event.id).sort()
output:
  file: {path: "${OUT}", codec: lines}

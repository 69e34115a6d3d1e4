# Counts the events of each day.
http: {enabled: false}
logger: {level: WARN}
input:
  file:
    paths: ["${IN}"]
    scanner: {lines: {}}
  processors:
    - mapping: root = this.events
    - unarchive: {format: json_array}
buffer:
  system_window: {timestamp_mapping: root = this.at, size: 24h}
pipeline:
  processors:
    - archive: {format: json_array}
    - mapping: 'root = {"until": @window_end_timestamp, "events": this.length(), "millis": this.map_each(e -> e.millis).sum()}'
output:
  file: {path: "${OUT}", codec: lines}

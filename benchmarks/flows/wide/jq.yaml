# Filters and reshapes each event with jq.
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
    - jq:
        query: 'select(.type != "heartbeat") | {id, domain: (.user | split("@")[1]), slow: (.millis > 500)}'
output:
  file: {path: "${OUT}", codec: lines}

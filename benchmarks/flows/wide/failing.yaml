# One amount in ten is no number, and fails its item.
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
    - mapping: |
        root.id = this.id
        root.host = @host
        root.cents = (this.amount.number() * 100).round()
output:
  file: {path: "${OUT}", codec: lines}

# Treats each event according to its type.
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
    - switch:
        - check: this.type == "heartbeat"
          processors:
            - mapping: root = deleted()
        - check: this.type == "purchase" || this.type == "refund"
          processors:
            - mapping: 'root = {"queue": "billing", "id": this.id, "amount": this.amount.number(0)}'
        - check: this.millis > 700
          processors:
            - mapping: 'root = {"queue": "slow", "id": this.id, "seconds": this.millis / 1000}'
        - processors:
            - mutation: |
                root.queue = "archive"
                root.line = deleted()
output:
  file: {path: "${OUT}", codec: lines}

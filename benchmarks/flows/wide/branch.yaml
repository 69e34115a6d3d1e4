# Works on a part of each event in a branch, and merges the result back.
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
    - branch:
        request_map: |
          root.email = this.user
          root.kind = this.type
        processors:
          - mapping: |
              root.domain = this.email.split("@").index(1)
              root.key = this.email.hash("sha256").encode("hex").slice(0, 12)
              root.billable = ["purchase", "refund"].contains(this.kind)
        result_map: |
          root.account.domain = this.domain
          root.account.key = this.key
          root.billable = this.billable
    - mapping: root = this.without("user", "line")
output:
  file: {path: "${OUT}", codec: lines}

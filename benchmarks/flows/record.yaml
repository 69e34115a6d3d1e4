# W7: records of 2 KB, of which three fields are read.
http: {enabled: false}
logger: {level: WARN}
input:
  file:
    paths: ["${IN}"]
    scanner: {lines: {}}
pipeline:
  processors:
    - mapping: |
        root.id = this.id
        root.country = this.account.country
        root.status = this.status.uppercase()
output:
  file: {path: "${OUT}", codec: lines}

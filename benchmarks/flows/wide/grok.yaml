# Parses each event's line of an access log.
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
    - mapping: root = this.line
    - grok:
        expressions: ['%{IPV4:ip} "%{WORD:verb} %{NOTSPACE:url}" %{INT:status:int} "%{DATA:agent}"']
output:
  file: {path: "${OUT}", codec: lines}

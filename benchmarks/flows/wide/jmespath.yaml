# Reshapes each event with JMESPath.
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
    - jmespath:
        query: "{id: id, slow: millis > `500`, internal: ends_with(user, '.org'), tags: [type, amount]}"
output:
  file: {path: "${OUT}", codec: lines}

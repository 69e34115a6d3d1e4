# Parses times, moves them to another zone, and formats them.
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
    - mapping: |
        let at = this.at.ts_parse("2006-01-02T15:04:05Z07:00")
        root.id = this.id
        root.unix = $at.ts_unix()
        root.day = $at.ts_format("2006-01-02", "UTC")
        root.local = $at.ts_strftime("%d/%m/%Y %H:%M", "America/New_York")
        root.expires = ($at.ts_unix() + 86400 * 30).ts_format("2006-01-02T15:04:05Z07:00", "UTC")
output:
  file: {path: "${OUT}", codec: lines}

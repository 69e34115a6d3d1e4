# The rows of a CSV file as JSON lines.
http: {enabled: false}
logger: {level: WARN}
input:
  file:
    paths: ["${IN}"]
    scanner: {csv: {}}
output:
  file: {path: "${OUT}", codec: lines}

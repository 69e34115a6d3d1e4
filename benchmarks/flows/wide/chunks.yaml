# Cuts the log of each report into chunks of whole lines.
http: {enabled: false}
logger: {level: WARN}
input:
  file:
    paths: ["${IN}"]
    scanner: {lines: {}}
pipeline:
  processors:
    - mapping: root = this.events.map_each(event -> event.line).join("\n")
    - text_chunker: {chunk_size: 200, chunk_overlap: 0}
    - mapping: 'root = {"index": @chunk_index, "text": content().string().trim()}'
output:
  file: {path: "${OUT}", codec: lines}

# W4: {"ids": [...]} -> one GET per id, 64 in flight -> one array in id order.
# TARGET is the base URL of programs/nginx.conf.
http:
  enabled: false
logger:
  level: WARN
input:
  file:
    paths: ["${IN}"]
    scanner:
      to_the_end: {}
pipeline:
  processors:
    - mapping: root = this.ids
    - unarchive:
        format: json_array
    - parallel:
        cap: 64
        processors:
          - http:
              url: "${TARGET}/items/${! content() }"
              verb: GET
    - archive:
        format: json_array
output:
  file:
    path: "${OUT}"
    codec: lines

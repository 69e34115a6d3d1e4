# Looks up each item's stock, under a token. TARGET is the base URL of programs/nginx.conf.
http: {enabled: false}
logger: {level: WARN}
input:
  file:
    paths: ["${IN}"]
    scanner: {lines: {}}
pipeline:
  processors:
    - mapping: root = this.items
    - unarchive: {format: json_array}
    - http:
        url: "${TARGET}/items/${! this.quantity }"
        verb: GET
        parallel: true
        oauth2: {enabled: true, client_key: bench, client_secret: "${SECRET:for-loopback-only}", token_url: "${TARGET}/token"}
output:
  file: {path: "${OUT}", codec: lines}

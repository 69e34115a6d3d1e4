# Parses access-log lines with regular expressions, and masks what is private.
http: {enabled: false}
logger: {level: WARN}
input:
  file:
    paths: ["${IN}"]
    scanner: {lines: {}}
pipeline:
  processors:
    - mapping: |
        meta host = this.host
        root = this.events
    - unarchive: {format: json_array}
    - mapping: |
        let hit = this.line.re_find_object("""^(?P<ip>\S+) "(?P<verb>[A-Z]+) (?P<url>\S+)" (?P<status>\d{3}) "(?P<agent>[^"]*)"$""")
        let path = $hit.url.split("?").index(0)
        root.host = @host.trim_suffix(".example.com").uppercase()
        root.network = $hit.ip.re_replace_all("""\.\d+$""", ".0")
        root.route = "%s %s".format($hit.verb.lowercase(), $path.re_replace_all("[0-9]+", ":id"))
        root.status = $hit.status.number()
        root.robot = $hit.agent.lowercase().re_match("bot|spider|curl")
        root.api = $path.has_prefix("/api/")
output:
  file: {path: "${OUT}", codec: lines}

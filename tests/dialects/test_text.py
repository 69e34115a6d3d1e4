"""Text is decoded as its source declares, in every dialect, and bytes that only pass are kept."""

import hashlib
import json

import pytest
from support import client
from support.cli import fanfold, free_port, wait_for_port

DOCUMENT = '{"name": "Zoë"}'
DECLARED = {
    "a charset": (DOCUMENT.encode("cp1252"), 'application/json; Charset="windows-1252"'),
    "a wide charset": (DOCUMENT.encode("utf-16-be"), "application/json;charset=UTF-16BE"),
    "a mark": (DOCUMENT.encode("utf-16"), "application/json"),
    "a mark against a charset": (DOCUMENT.encode("utf-8-sig"), "application/json; charset=iso-8859-1"),
    "an unknown charset": (DOCUMENT.encode(), "application/json; charset=binary"),
}
NAME = "pipeline: {processors: [mapping: 'root = [this.name]']}\n"
CALLS = {
    "pipeline": "pipeline: {processors: [http: {url: URL}, mapping: 'root = [this.name]']}",
    "helix": "steps: [target: URL, set-body: {starlang: '[body().name]'}]",
    "tracecat": "actions: [{ref: a, action: core.http_request, args: {url: URL, method: GET}}]\n"
    "returns: ['${{ ACTIONS.a.result.data.name }}']",
}
SERVERS = {
    "pipeline": NAME + "input: {http_server: {path: /}}\noutput: {sync_response: {}}",
    "helix": "workflows: [{id: w, trigger: 'http://127.0.0.1:1/', steps: [set-body: {starlang: '[body().name]'}]}]",
    "helix, streamed": "workflows: [{id: w, trigger: 'http://127.0.0.1:1/?stream=true&format=jsonl', "
    "steps: [set-body: {starlang: body().name}]}]",
    "tracecat": "actions: [{ref: a, action: core.transform.reshape, args: {value: 1}}]\n"
    "returns: ['${{ TRIGGER.name }}']",
}


@pytest.fixture
def run(tmp_path, service):
    def run_flow(flow, *options):
        (tmp_path / "flow.yaml").write_text(flow.replace("URL", service.url))
        return fanfold("run", "flow.yaml", *options, cwd=tmp_path)

    return run_flow


@pytest.mark.parametrize("dialect", CALLS)
def test_a_reply(run, service, dialect, tmp_path):
    replies = iter(DECLARED.values())
    service.respond = lambda _: (200, (reply := next(replies))[0], {"Content-Type": reply[1]})
    (tmp_path / "in.jsonl").write_text("{}\n" * len(DECLARED))
    done = run(CALLS[dialect], "-i", "in.jsonl", "--concurrency", "1")
    assert done.stdout == '["Zoë"]\n' * len(DECLARED), done.stderr


@pytest.mark.parametrize("dialect", SERVERS)
def test_a_request(tmp_path, started, dialect):
    (tmp_path / "flow.yaml").write_text(SERVERS[dialect])
    started("run", tmp_path / "flow.yaml", "--listen", port := free_port())
    wait_for_port(port)
    for body, content_type in DECLARED.values():
        assert client.ask(port, "/", body, "POST", {"Content-Type": content_type}).text == '["Zoë"]'
    cut = client.ask(port, "/", b"{\0}", "POST", {"Content-Type": "application/json; charset=utf-16le"})
    assert (cut.status, "not UTF-16-LE text" in cut.text) == (400, True)


@pytest.mark.parametrize(
    ("flow", "options"),
    [
        (NAME, ["-i", "URL"]),
        (NAME + "input: {http_client: {url: URL, stream: {enabled: true, reconnect: false}}}", []),
    ],
)
def test_a_download(run, service, flow, options):
    body, content_type = DECLARED["a charset"]
    service.respond = lambda _: (200, body, {"Content-Type": content_type})
    assert run(flow, *(option.replace("URL", service.url) for option in options)).stdout == '["Zoë"]\n'


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-32"])
@pytest.mark.parametrize(
    ("scanner", "step"),
    [
        ("lines: {}", "mapping: root = content().string()"),
        ("to_the_end: {}", "unarchive: {format: lines}"),
        ("to_the_end: {}", "mapping: root = content().string()"),
    ],
)
def test_a_file_with_a_byte_order_mark(run, tmp_path, encoding, scanner, step):
    (tmp_path / "in.txt").write_text("Zoë\nAl", encoding)
    flow = f"input: {{file: {{paths: [in.txt], scanner: {{{scanner}}}}}}}\npipeline: {{processors: [{step}]}}"
    assert run(flow).stdout == "Zoë\nAl\n"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_that_only_passes_keeps_its_bytes(run, tmp_path, encoding):
    (tmp_path / "in.txt").write_bytes(content := "Zoë".encode(encoding))
    run("""
input: {file: {paths: [in.txt], scanner: {to_the_end: {}}}}
output: {file: {path: '${! content().hash("md5").encode("hex") }', codec: all-bytes}}""")
    assert (tmp_path / hashlib.md5(content).hexdigest()).read_bytes() == content


@pytest.mark.parametrize(
    ("content_type", "step"), [("text/plain", "noop: {}"), ("image/png", "mapping: meta n = this | 1")]
)
def test_a_reply_that_is_not_read_as_text_keeps_its_bytes(run, service, tmp_path, content_type, step):
    service.respond = lambda _: (200, b"Zo\xeb", {"Content-Type": f"{content_type}; charset=latin1"})
    run(f"pipeline: {{processors: [http: {{url: URL}}, {step}]}}", "--data", "1", "-o", "out")
    assert (tmp_path / "out").read_bytes() == b"Zo\xeb\n"


@pytest.mark.parametrize("flow", ["output: {file: {path: '${! this.a }.avro'}}", "steps: [target: 'file://a.xls']"])
def test_a_flow_writes_no_lines_to_a_binary_format(flow, run):
    done = run(flow, "--data", "1")
    assert (done.returncode, "would write lines of text" in done.stderr) == (2, True)


def test_a_flow_reads_no_lines_from_a_binary_format(run, tmp_path):
    (tmp_path / "a.xlsx").write_text("PK")
    done = run("input: {csv: {paths: [a.xlsx]}}")
    assert (done.returncode, "which a .xlsx file is not" in done.stderr) == (2, True)


def test_starlang_says_when_a_table_leaves_out_a_key(run):
    flow = json.dumps({"steps": [{"set-body": {"starlang": 'write(body(), "application/csv")'}}]})
    assert "a key that the first object lacks is left out" in run(flow, "--data", '[{"a": 1}, {"b": 2}]').stderr

import base64
import json
import os
import pickle
import re
import ssl
import time
from bisect import bisect_left

import pytest
from support.cli import fanfold, free_port, json_lines, wait_until
from support.network import make_certificates, relay, tcp_server
from support.spread_flows import CALLING_PIPELINE, CALLING_TRACECAT, PIPELINE, answer_with_id, order
from support.temporal import temporal

SECRET = "hunter2-s3cr3t"
WITH_SECRET = """
pipeline:
  processors:
    - mapping: |
        meta token = "${API_TOKEN}"
        root = this.items
    - unarchive: {format: json_array}
    - http: {url: 'API_URL/items/${! this.id }', verb: GET, retries: 0, headers: {X-Token: '${! @token }'}}
"""


@pytest.fixture
def run(service, tmp_path):
    def run_flow(flow, size, *options):
        (tmp_path / "flow.yaml").write_text(re.sub(r"API(_URL)?(?=/)", service.url, flow))
        return fanfold("run", tmp_path / "flow.yaml", "--data", json.dumps(order(size)), *options)

    return run_flow


def slowly(request):
    time.sleep(0.03)
    return answer_with_id(request)


def test_the_cap_and_the_rate_hold_over_all_workers(cluster, run, service):
    service.respond = slowly
    done = run(CALLING_TRACECAT, 300, *cluster, "--concurrency", 8, "--rate", 100)
    assert json.loads(done.stdout) == list(range(300)), done.stderr
    assert 1 < service.most_open <= 8
    times = [request.time for request in service.requests]
    assert max(bisect_left(times, start + 1) - at for at, start in enumerate(times)) <= 100 + 8


@pytest.mark.parametrize("cap", [1, 3])
def test_the_flows_own_cap_holds(cluster, run, service, cap):
    service.respond = slowly
    done = run(CALLING_PIPELINE.replace("parallel:", f"parallel:\n        cap: {cap}"), 60, *cluster)
    assert json_lines(done.stdout) == [{"id": index} for index in range(60)], done.stderr
    assert service.most_open <= cap


def test_a_rate_limit_that_the_flow_declares_holds(cluster, run, service):
    service.respond = answer_with_id
    limit = "rate_limit_resources: [{label: api, local: {count: 40, interval: 1s}}]"
    done = run(CALLING_PIPELINE.replace("retries: 0", "rate_limit: api") + limit, 80, *cluster)
    assert len(json_lines(done.stdout)) == 80, done.stderr
    times = [request.time for request in service.requests]
    assert max(bisect_left(times, start + 0.5) - at for at, start in enumerate(times)) <= 40


def test_retry_after_pauses_every_chunk_of_the_worker(queue, run, service):
    paused = []

    def respond(request):
        if request.path == "/items/100":
            paused.append(time.monotonic())
            return 429, {}, {"Retry-After": "2"}
        return slowly(request)

    service.respond = respond
    queue.start_worker()
    assert run(CALLING_PIPELINE, 400, *queue.options, "--concurrency", 8).returncode == 3
    after = [request.time - paused[0] for request in service.requests]
    assert max(after) > 2
    assert not [when for when in after if 0.8 < when < 2]


def test_secrets_are_the_workers_and_stay_out_of_history_and_store(queue, service, started, tmp_path):
    service.respond = lambda request: (400 if request.path == "/items/9" else 200, {"saw": request.headers["X-Token"]})
    (tmp_path / "flow.yaml").write_text(WITH_SECRET.replace("API_URL", service.url))
    store = ("--store", f"dir::file://{tmp_path}/store")
    client = started("run", tmp_path / "flow.yaml", "--data", json.dumps(order(40)), *queue.options, *store)
    run = next(found[1] for line in client.stderr if (found := re.match(r"run (\w+) is on Temporal", line)))
    client.kill()
    queue.start_worker(*store, API_TOKEN=SECRET)
    wait_until(lambda: "have finished" in fanfold("runs", "show", run).stdout)

    assert {request.headers["X-Token"] for request in service.requests} == {SECRET}
    stored = [path.read_bytes() for path in (tmp_path / "store").rglob("*") if path.is_file()]
    assert stored and not any(re.search(f"{SECRET}|price|unarchive".encode(), data) for data in stored)
    for name in (f"fanfold-{run}", f"fanfold-{run}-shard-0"):
        history = temporal(queue.address, "workflow", "show", "-w", name, "-o", "json").stdout
        payloads = b"".join(map(base64.b64decode, re.findall(r'"data":\s*"([^"]*)"', history)))
        assert b"counts" in payloads
        assert not re.search(f"{SECRET}|price|unarchive", history + payloads.decode())
    assert [failure["path"] for failure in json_lines(fanfold("runs", "failures", run).stdout)] == [[0, 9]]
    resumed = fanfold("runs", "resume", run)
    assert resumed.returncode == 3
    assert json_lines(resumed.stdout) == [{"saw": SECRET}] * 39
    assert SECRET not in resumed.stderr + fanfold("runs", "failures", run).stdout

    service.respond = answer_with_id
    retried = fanfold("runs", "retry", run)
    assert (retried.returncode, json_lines(retried.stdout)) == (0, [{"id": 9}]), retried.stderr
    assert (len(service.requests), service.requests[-1].headers["X-Token"]) == (41, SECRET)
    assert not any(path.is_file() for path in (tmp_path / "store").rglob("*"))


def submitted(queue, started, tmp_path):
    """Gives the id of a run that is in the store, and that no worker has begun."""
    (tmp_path / "flow.yaml").write_text(PIPELINE)
    client = started("run", tmp_path / "flow.yaml", "--data", json.dumps(order(2)), *queue.options)
    run = next(found[1] for line in client.stderr if (found := re.match(r"run (\w+) is on Temporal", line)))
    return run, client


@pytest.mark.parametrize("key", ["", "9d" * 32], ids=["no key", "another key"])
def test_a_worker_whose_key_does_not_fit_says_so_and_destroys_nothing(queue, started, tmp_path, key):
    run, client = submitted(queue, started, tmp_path)
    worker = queue.start_worker(FANFOLD_KEY=key)
    assert (client.wait(60), "FANFOLD_KEY" in client.stderr.read()) == (1, True)
    worker.terminate()
    worker.wait()
    queue.start_worker()
    assert len(json_lines(fanfold("runs", "resume", run).stdout)) == 2


class Planted:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


@pytest.mark.parametrize("change", ["replaced", "one bit", "swapped"])
def test_a_worker_runs_nothing_from_a_store_that_was_tampered_with(queue, started, tmp_path, fanfold_home, change):
    run, client = submitted(queue, started, tmp_path)
    piece, manifest = fanfold_home / "store" / run / "input/0", fanfold_home / "store" / run / "manifest"
    changed = {
        "replaced": pickle.dumps(Planted(tmp_path / "unpickled")),
        "one bit": piece.read_bytes()[:-1] + bytes([piece.read_bytes()[-1] ^ 1]),
        "swapped": manifest.read_bytes(),
    }
    piece.write_bytes(changed[change])
    queue.start_worker()
    assert (client.wait(60), "tampered with" in client.stderr.read()) == (1, True)
    assert not (tmp_path / "unpickled").exists()


WITH_TOKEN = """
pipeline:
  processors:
    - branch:
        processors: [{http: {url: API_URL/token, retries: 0}}]
        result_map: meta token = this.access_token
    - mapping: root = this.items
    - unarchive: {format: json_array}
    - http: {url: 'API_URL/items/${! this.id }', retries: 0, headers: {X-Token: '${! @token }'}}
"""


def test_a_retry_on_the_workers_fetches_a_new_token(cluster, run, service):
    def issuing(token, broken=None):
        def respond(request):
            if request.path == "/token":
                return 200, {"access_token": token}
            return (400 if request.headers["X-Token"] != token or request.path == broken else 200), {}

        return respond

    service.respond = issuing(SECRET, broken="/items/9")
    assert run(WITH_TOKEN, 20, *cluster).returncode == 3
    assert SECRET not in fanfold("runs", "failures").stdout
    service.respond = issuing(SECRET[::-1])
    assert (fanfold("runs", "retry", "last").returncode, service.calls["/token"]) == (0, 2)


def test_a_token_that_has_expired_in_the_store_is_fetched_again(cluster, run, service):
    def respond(request):
        if request.path == "/token":
            return 200, {"access_token": "expires-at-once" if request.attempt == 1 else SECRET}
        return (200 if request.headers["X-Token"] == SECRET else 401), {}

    service.respond = respond
    assert run(WITH_TOKEN, 40, *cluster).returncode == 0


def test_a_worker_without_the_secret_says_so(cluster, run):
    done = run(WITH_SECRET, 1, *cluster)
    assert done.returncode == 1
    assert "the variable `API_TOKEN` is not set" in done.stderr


REFUSED = {
    "its items share state (cache seen)": """
        cache_resources: [{label: seen, memory: {}}]
        pipeline: {processors: [{dedupe: {cache: seen, key: '${! this.id }'}}]}""",
    "its items share state (a counter": "pipeline: {processors: [{mapping: root = counter()}]}",
    "aggregates exchanges in groups": """
        steps: [{aggregate: {correlation: body().id, completion-size: 2, steps: [{log: done}]}}]""",
}


@pytest.mark.parametrize(("reason", "flow"), REFUSED.items(), ids=list(REFUSED))
def test_what_cannot_be_distributed_is_refused_before_anything_is_touched(run, tmp_path, reason, flow):
    done = run(flow, 1, "--temporal", f"127.0.0.1:{free_port()}", "-o", tmp_path / "out.jsonl")
    assert (done.returncode, reason in done.stderr) == (2, True), done.stderr
    assert not (tmp_path / "out.jsonl").exists()


def test_a_server_is_refused(tmp_path):
    (tmp_path / "flow.yaml").write_text("input: {http_server: {}}")
    done = fanfold("run", tmp_path / "flow.yaml", "--temporal", f"127.0.0.1:{free_port()}")
    assert (done.returncode, "its input never ends" in done.stderr) == (2, True), done.stderr


def test_tls_with_a_client_certificate_and_an_api_key(cluster, run, tmp_path, fanfold_home):
    certificates, context = make_certificates(tmp_path), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificates.leaf, certificates.key)
    context.load_verify_locations(certificates.authority)
    context.set_alpn_protocols(["h2"])
    context.verify_mode = ssl.CERT_REQUIRED

    def handle(connection):
        with context.wrap_socket(connection, server_side=True) as secured:
            relay(secured, int(cluster[1].rpartition(":")[2]))

    with tcp_server(handle) as port:
        options = [*cluster, "--temporal", f"127.0.0.1:{port}", "--tls-ca", certificates.authority, "--api-key", SECRET]
        assert run(PIPELINE, 1, *options).returncode == 1
        done = run(PIPELINE, 1, *options, "--tls-cert", certificates.leaf, "--tls-key", certificates.key)
    assert json_lines(done.stdout) == [{"id": 0, "order": "A", "total": 1}], done.stderr
    assert not any(SECRET.encode() in path.read_bytes() for path in fanfold_home.rglob("*.db"))


def test_mistakes_in_reaching_temporal_are_named(address, run):
    for options, code, message in [
        (["--temporal", f"127.0.0.1:{free_port()}"], 1, "cannot use Temporal at 127.0.0.1"),
        (["--temporal", address, "--namespace", "nowhere"], 1, "nowhere is not found"),
        (["--temporal", address, "--api-key", SECRET], 1, "cannot use Temporal"),  # It asks for TLS.
        (["--temporal", address, "--store", "nosuch://x"], 2, "cannot use the store"),
        (["--temporal", "localhost"], 2, "give a host and a port"),
        (["--task-queue", "q"], 2, "--task-queue goes with --temporal"),
    ]:
        done = run(CALLING_PIPELINE, 1, *options)
        assert (done.returncode, message in done.stderr, SECRET in done.stderr) == (code, True, False), done.stderr


def test_workers_get_resources_templates_overrides_and_env_files(cluster, service, tmp_path):
    call = "{label: call, http: {url: '${SERVICE}/header/X-Token', headers: {X-Token: '${MY_TOKEN}'}}}"
    files = {
        "flow.yaml": "pipeline: {processors: [resource: call, pick: {field: nothing}]}",
        "more.yaml": f"processor_resources: [{call}]",
        "pick.yaml": "{name: pick, type: processor, fields: [{name: field, type: string}], "
        """mapping: 'root.mapping = "root = this." + this.field'}""",
        ".env": f"SERVICE={service.url}\nMY_TOKEN={SECRET}\n",
    }
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    options = ["-r", "more.yaml", "-t", "pick.yaml", "-e", ".env", "-s", "pipeline.processors.1.pick.field=value"]
    done = fanfold("run", "flow.yaml", "--data", "1", *options, *cluster, cwd=tmp_path)
    assert done.stdout == f"{SECRET}\n", done.stderr

"""S3 as it is in production: under an access policy, charged by the request, and now and then down."""

import json

import pytest
from support.cli import PATIENT, Said, fanfold, free_port, json_lines, status_of, wait_for_port, wait_until
from support.files import ECHO
from support.flows import each, helix, rows


def run(space, flow, *options):
    space.flow.write_text(flow if isinstance(flow, str) else json.dumps(flow))
    return fanfold("run", space.flow, *options)


def to_bucket(name, **fields):
    return {"aws_s3": {"bucket": name, "path": "ours/${! this.id }", **fields}}


@pytest.mark.parametrize(
    ("pattern", "found"),
    [("a.json", [1]), ("*.json", [1, 2]), ("*/*.json", [3]), ("**/*.json", [1, 2, 3]), ("b[1].json", [2])],
)
def test_objects_are_found_under_a_policy_for_one_prefix(space, bucket, gateway, pattern, found):
    gateway.prefix = "ours/"
    for number, key in enumerate(["theirs.json", "ours/a.json", "ours/b[1].json", "ours/deep/c.json", "ours/d.txt"]):
        bucket.put(key, str(number).encode())
    done = run(space, ECHO, "-i", f"{bucket.url}/ours/{pattern}")
    assert (done.returncode, json_lines(done.stdout)) == (0, found), done.stderr


def test_that_policy_tells_what_is_missing_from_what_is_denied(space, bucket, gateway):
    gateway.prefix = "ours/"
    assert "no such object" in run(space, ECHO, "-i", f"{bucket.url}/ours/none").stderr
    assert "AccessDenied" in run(space, ECHO, "-i", f"{bucket.url}/theirs/*").stderr
    source = {"aws_s3": {"bucket": bucket.name, "prefix": "ours/"}}
    assert run(space, {"input": source}).returncode == 0
    appending = {"output": {"file": {"path": f"{bucket.url}/ours/new"}}}
    assert (run(space, appending, "--data", "1").returncode, bucket.get("ours/new")) == (0, b"1\n")


def test_one_who_may_not_list_can_read_a_key_and_write(space, bucket, gateway):
    gateway.may_list = False
    bucket.put("in[1].json", b'{"id": 7}')
    assert run(space, ECHO, "-i", f"{bucket.url}/in[1].json", "-o", f"{bucket.url}/all").returncode == 0
    assert run(space, {"output": to_bucket(bucket.name)}, "-i", f"{bucket.url}/all").returncode == 0
    assert bucket.get("ours/7") == b'{"id":7}'


def test_a_small_object_takes_one_request(space, bucket, gateway):
    contents = {"in/a": b"1", "in/b": b"", "in/c": b"3"}
    for key, content in contents.items():
        bucket.put(key, content, ContentType=f"text/{key[-1]}")
    flow = {
        "input": {"aws_s3": {"bucket": bucket.name, "prefix": "in/"}},
        "pipeline": {"processors": [{"mapping": "root = [@s3_content_type, content().string()]"}]},
    }
    found = json_lines(run(space, flow).stdout)
    assert (found[0], found[-1]) == (["text/a", "1"], ["text/c", "3"])
    assert gateway.requests == [("LIST", "in/"), *(("GET", key) for key in contents)]
    gateway.requests.clear()
    assert json_lines(run(space, ECHO, "-i", f"{bucket.url}/in/*").stdout) == [1, 3]
    assert gateway.requests == [("LIST", "in/"), ("GET", "in/a"), ("GET", "in/c")]


MISSING = {
    "--output": ({}, "-o", "s3://missing/all.jsonl"),
    "aws_s3": ({"output": to_bucket("missing")},),
    "file": ({"output": {"file": {"path": "s3://missing/all.jsonl"}}},),
    "file for each": ({"output": {"file": {"path": "s3://missing/${! this.id }", "codec": "all-bytes"}}},),
    "--input": ({}, "-i", "s3://missing/key"),
    "a glob": ({}, "-i", "s3://missing/*"),
}


@each("case", MISSING)
def test_a_missing_bucket_is_found_before_any_work(space, bucket, service, case):
    flow, *options = case
    flow = {**flow, "pipeline": {"processors": [{"http": {"url": service.url}}]}}
    done = run(space, flow, *options, *([] if "-i" in options else ["--data", "{}"]))
    assert done.returncode in (1, 2) and "the bucket s3://missing does not exist" in done.stderr
    assert not service.requests


def test_a_key_that_the_policy_refuses_fails_alone(space, bucket, gateway):
    gateway.refusal = lambda method, key: key == "ours/3" and (403, "AccessDenied")
    done = fanfold(*space.prepare(json.dumps({"output": to_bucket(bucket.name)}), rows(9))[:4])
    assert (done.returncode, space.counts()) == (3, (8, 1, 0, 0)) and "AccessDenied" in done.stderr


@pytest.mark.parametrize("refusal", [(403, "AccessDenied"), (400, "ExpiredToken")], ids=["denied", "expired"])
def test_a_login_that_stops_working_leaves_the_items_pending(space, bucket, gateway, refusal):
    gateway.refusal = lambda method, key: method == "PUT" and refusal
    done = fanfold(*space.prepare(json.dumps({"output": to_bucket(bucket.name)}), rows(60))[:4], command=PATIENT)
    assert (done.returncode, space.counts()[:3]) == (1, (0, 0, 0)) and refusal[1] in done.stderr
    gateway.refusal = lambda method, key: None
    assert (space.resume().returncode, len(bucket.keys())) == (0, 60)


NAMED = {"set-property": {"name": "id", "starlang": "body().id"}}
WRITERS = {
    "aws_s3": json.dumps({"output": to_bucket("BUCKET", max_in_flight=2)}),
    "helix": helix(NAMED, {"target": "s3://BUCKET/ours/{id}?mode=overwrite"}),
}


@each("flow", WRITERS)
def test_writes_wait_for_a_store_that_has_gone(space, bucket, gateway, started, flow):
    arguments = space.prepare(flow.replace("BUCKET", bucket.name), rows(70))[:4]
    if "aws_s3" in flow:  # Too few writes are open to fail in a row, but the store has answered before.
        gateway.refusal = lambda method, key: gateway.link.cut() if key == "ours/5" else None
    else:
        gateway.link.cut()
    said = Said(process := started(*arguments, command=PATIENT))
    said.wait_for("is unavailable")
    gateway.refusal = lambda method, key: None
    gateway.link.restore()
    assert (process.wait(120), len(bucket.keys())) == (0, 70), said.text


@pytest.mark.parametrize("method", ["GET", "DELETE", "PUT"])
def test_a_read_a_deletion_and_the_last_upload_wait_too(space, bucket, gateway, method):
    refusals = [(503, "SlowDown"), (500, "InternalError")]
    gateway.refusal = lambda asked, key: asked == method and refusals and refusals.pop()
    bucket.put("in/a", b"1")
    flow = {"input": {"aws_s3": {"bucket": bucket.name, "prefix": "in/", "delete_objects": method == "DELETE"}}}
    done = run(space, flow, "-o", f"{bucket.url}/out" if method == "PUT" else space.output)
    assert (done.returncode, refusals, space.counts()) == (0, [], (1, 0, 0, 0)), done.stderr


def test_without_the_breaker_a_read_does_not_wait(space, bucket, gateway):
    gateway.refusal = lambda method, key: method == "GET" and (503, "SlowDown")
    bucket.put("in", b"1")
    done = run(space, ECHO, "-i", f"{bucket.url}/in", "--no-breaker")
    assert done.returncode == 1 and "SlowDown" in done.stderr


def test_a_server_is_ready_only_once_its_bucket_answers(space, bucket, gateway, started):
    gateway.link.cut()
    space.flow.write_text(json.dumps({"input": {"http_server": {}}, "output": to_bucket(bucket.name)}))
    started("run", space.flow, "--listen", port := free_port())
    wait_for_port(port)
    assert status_of(port, "/ready") == 503
    gateway.link.restore()
    wait_until(lambda: status_of(port, "/ready") == 200)

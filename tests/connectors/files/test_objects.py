import gzip
import json
import os

import fsspec
import pytest
from fsspec.implementations.memory import MemoryFileSystem
from support.cli import fanfold, json_lines, wait_until
from support.files import ECHO, finish_measured, start_measured

import fanfold as api
from fanfold.connectors.files.objects import content_of, store_for, store_of
from fanfold.jobs.request import Request
from fanfold.jobs.starting import start

DIVIDE = "pipeline:\n  processors:\n    - mapping: 'root = this.assign({\"share\": 6 / this.n})'\n"
SPLIT = "pipeline:\n  processors:\n    - mapping: root = this.items\n    - unarchive: {format: json_array}\n"


def lines(*records):
    return "".join(json.dumps(record, separators=(",", ":")) + "\n" for record in records).encode()


def run(space, flow, *options, **how):
    space.flow.write_text(flow if isinstance(flow, str) else json.dumps(flow))
    return fanfold("run", space.flow, *options, **how)


def test_a_glob_of_objects_becomes_a_compressed_table(space, bucket):
    bucket.put("in/b.jsonl.gz", gzip.compress(lines({"n": 2, "late": "x"})))
    bucket.put("in/a.jsonl.gz", gzip.compress(lines({"n": 1})))
    bucket.put("in/other.txt", b"no")
    bucket.put("out.csv.gz", b"old")
    assert run(space, ECHO, "-i", f"{bucket.url}/in/*.gz", "-o", f"{bucket.url}/out.csv.gz").returncode == 0
    assert gzip.decompress(bucket.get("out.csv.gz")).decode("utf-8-sig") == "n,late\r\n1,\r\n2,x\r\n"


@pytest.mark.parametrize(
    ("key", "said"), [("none", "no such object"), ("none*", "no object matches"), ("out", "both read and written")]
)
def test_an_input_that_cannot_be_used_is_refused(space, bucket, key, said):
    bucket.put("out", b"1\n")
    done = run(space, ECHO, "-i", f"{bucket.url}/{key}", "-o", f"{bucket.url}/out")
    assert done.returncode == 2 and said in done.stderr and bucket.get("out") == b"1\n"


@pytest.mark.parametrize("end", ["", "/", "/folder/"])
def test_an_output_needs_a_key(space, end, bucket):
    done = run(space, ECHO, "--data", "1", "-o", bucket.url + end)
    assert done.returncode == 2 and "cannot be the name of an object" in done.stderr


def test_a_killed_run_shows_no_object_and_resumes_only_on_the_same_input(space, bucket, started, service, fanfold_home):
    content = lines(*({"n": n} for n in range(600)))
    bucket.put("in.jsonl", content)
    call = {"branch": {"processors": [{"http": {"url": f"{service.url}/delay/100/${{! this.n }}"}}]}}
    space.flow.write_text(json.dumps({"pipeline": {"processors": [call]}}))
    process = started("run", space.flow, "-i", f"{bucket.url}/in.jsonl", "-o", f"{bucket.url}/out.jsonl")
    wait_until(lambda: len(service.requests) > 300)
    process.kill()
    process.wait()
    assert bucket.keys() == ["in.jsonl"]

    bucket.put("in.jsonl", content.replace(b"599", b"999"))
    refused = space.resume()
    assert refused.returncode == 2 and "in.jsonl has changed" in refused.stderr
    bucket.put("in.jsonl", content)
    assert space.resume().returncode == 0
    assert bucket.get("out.jsonl") == content and len(service.requests) <= 600 + 128
    assert not list(fanfold_home.rglob("*.drafts"))


def test_a_failed_upload_is_resumed_and_a_retry_adds_to_the_object(space, bucket, gateway):
    gateway.may_write = False
    arguments = space.prepare(DIVIDE, [{"n": 1}, {"n": 0}, {"n": 2}])[:4]
    done = fanfold(*arguments, "-o", f"{bucket.url}/out.jsonl")
    assert done.returncode == 1 and "cannot write s3://" in done.stderr
    gateway.may_write = True
    assert space.resume().returncode == 3
    space.edit("6 /", "6 +")
    assert space.retry().returncode == 0
    assert [result["n"] for result in json_lines(bucket.get("out.jsonl"))] == [1, 2, 0]


def test_an_object_that_changes_under_the_reader_gives_no_mixed_bytes(bucket):
    url = f"{bucket.url}/big"
    bucket.put("big", b"a" * 9_000_000)
    chunks = content_of(store_for(url), url)
    seen = set(next(chunks))
    bucket.put("big", b"b" * 9_000_000)
    with pytest.raises(OSError, match="has changed"):
        for chunk in chunks:
            seen.add(chunk[0])
    assert seen == set(b"a")


def test_a_flow_that_aggregates_cannot_write_over_the_object_that_it_reads(space, bucket):
    url, flow = f"{bucket.url}/both.jsonl", {"steps": [{"aggregate": {"completion-size": 2, "steps": [{"log": "x"}]}}]}
    bucket.put("both.jsonl", lines(1, 2))
    done = run(space, flow, "-i", url, "-o", url)
    assert (done.returncode, "is both read and written" in done.stderr) == (2, True), done.stderr
    assert bucket.get("both.jsonl") == lines(1, 2)


def test_a_huge_document_streams_from_store_to_store_in_flat_memory(space, bucket):
    space.flow.write_text(SPLIT)
    peaks, item = [], json.dumps({"text": "x" * 988}, separators=(",", ":")).encode()
    for count in (30_000, 100_000):
        bucket.put("in.json", b'{"items": [' + b",".join([item] * count) + b"]}")
        process = start_measured("run", space.flow, "-i", f"{bucket.url}/in.json", "-o", f"{bucket.url}/out.jsonl")
        code, log, peak = finish_measured(process)
        size = bucket.client.head_object(Bucket=bucket.name, Key="out.jsonl")["ContentLength"]
        assert (code, size) == (0, count * (len(item) + 1)), log
        peaks.append(peak)
    assert peaks[1] < peaks[0] + 35, peaks


def test_the_s3_spellings_copy_objects_with_their_metadata(space, bucket):
    bucket.put("in/a b/é.json", b'{"n": 1}', ContentType="application/json", Metadata={"origin": "till"})
    bucket.put("in2.json", b'{"n": 2}', ContentType="text/plain")
    bucket.put("other", b"no")
    login = {"id": os.environ["AWS_ACCESS_KEY_ID"], "secret": os.environ["AWS_SECRET_ACCESS_KEY"]}
    where = {"bucket": bucket.name, "endpoint": bucket.endpoint, "force_path_style_urls": True, "credentials": login}
    output = {
        "path": "out/${! @s3_key.raw_url() }",
        "content_type": "${! @s3_content_type }",
        "tags": {"n": "${! this.n } +="},
    }
    flow = {"input": {"aws_s3": where | {"prefix": "in", "delete_objects": True}}, "output": {"aws_s3": where | output}}
    done = run(space, flow)
    assert done.returncode == 0, done.stderr
    assert bucket.keys() == ["other", "out/in/a b/é.json", "out/in2.json"]
    copy = {"Bucket": bucket.name, "Key": "out/in/a b/é.json"}
    found = bucket.client.get_object(**copy)
    assert (found["Body"].read(), found["ContentType"]) == (b'{"n": 1}', "application/json")
    assert found["Metadata"]["origin"] == "till"
    assert bucket.client.get_object_tagging(**copy)["TagSet"] == [{"Key": "n", "Value": "1 +="}]


def test_a_source_is_kept_until_its_object_exists(space, bucket):
    bucket.put("in", b"1")
    source = {"aws_s3": {"bucket": bucket.name, "delete_objects": True}}
    done = run(space, {"input": source, "output": {"aws_s3": {"bucket": "no-such-bucket"}}})
    assert (done.returncode, bucket.keys()) == (1, ["in"])
    done = run(space, {"input": source}, "-o", f"{bucket.url}/all.jsonl")
    assert (done.returncode, bucket.keys()) == (2, ["in"]) and "only when the run ends" in done.stderr


def test_data_cannot_lead_a_key_elsewhere(space, bucket):
    flow = {"output": {"aws_s3": {"bucket": bucket.name, "path": "${! this.folder }/x/${! this.name }"}}}
    names = [("a/b", "c"), ("a", "b/c"), ("a/..", "c"), ("a", ".."), ("a", "c?versionId=1"), ("a", "c" * 2000)]
    records = [{"folder": folder, "name": name} for folder, name in names]
    assert fanfold(*space.prepare(json.dumps(flow), records)[:4]).returncode == 3
    assert (bucket.keys(), space.counts()) == (["a/b/x/c"], (1, 5, 0, 0))


def test_the_file_components_take_urls(space, bucket):
    bucket.put("in.jsonl", lines({"n": 1}, {"n": 2}))
    bucket.put("all.jsonl", lines({"n": 0}))
    each = {"file": {"path": f"{bucket.url}/each/${{! this.n }}", "codec": "all-bytes"}}
    outputs = [{"file": {"path": f"{bucket.url}/all.jsonl"}}, each]
    flow = {"input": {"file": {"paths": [f"{bucket.url}/in.jsonl"]}}, "output": {"broker": {"outputs": outputs}}}
    shown = run(space, flow, "--dry-run").stdout
    assert f"WRITE {bucket.url}/all.jsonl" in shown and len(bucket.keys()) == 2
    assert run(space, flow).returncode == 0
    assert (bucket.get("all.jsonl"), bucket.get("each/2")) == (lines({"n": 0}, {"n": 1}, {"n": 2}), b'{"n":2}')


def test_a_dry_run_shows_an_upload_and_makes_none(space, bucket):
    done = run(space, {"output": {"aws_s3": {"bucket": bucket.name, "path": "k"}}}, "--data", "1", "--dry-run")
    assert f"PUT {bucket.url}/k\n1" in done.stdout and bucket.keys() == []


def test_helix_uris_name_objects(space, bucket):
    bucket.put("in.jsonl", lines({"n": 1}, {"n": 2}))
    name = {"set-property": {"name": "n", "starlang": "body().n"}}
    targets = [{"target": f"{bucket.url}/each/{{n}}.json?mode=overwrite"}, {"target": f"file://{bucket.url}/all.jsonl"}]
    done = run(space, {"workflows": [{"id": "w", "trigger": f"{bucket.url}/in.jsonl", "steps": [name, *targets]}]})
    assert done.returncode == 0, done.stderr
    assert (bucket.get("all.jsonl"), bucket.get("each/2.json")) == (bucket.get("in.jsonl"), lines({"n": 2}))


@pytest.mark.parametrize(
    ("flow", "error"),
    [
        ({"output": {"file": {"path": "s3://b/${! this.n }"}}}, "all-bytes"),
        ({"output": {"file": {"path": "s3://${! this.n }/k", "codec": "all-bytes"}}}, "choose the bucket"),
        ({"output": {"aws_s3": {"bucket": "${! this.n }"}}}, "not interpolated"),
        ({"input": {"aws_s3": {"bucket": "b", "sqs": {"url": "http://127.0.0.1/queue"}}}}, "does not support"),
        ({"steps": [{"target": "s3://b/{n}"}]}, "mode=overwrite"),
    ],
)
def test_what_a_store_cannot_do_is_refused_at_load(flow, error):
    with pytest.raises(api.FlowError, match=error):
        api.loads(json.dumps(flow))


def test_a_store_that_would_show_a_part_gets_the_whole_under_another_name_first(space, tmp_path):
    done = run(space, ECHO, "--data", "1", "-o", f"file://{tmp_path}/new/out.jsonl", "--no-journal")
    assert done.returncode == 0 and [path.read_text() for path in (tmp_path / "new").iterdir()] == ["1\n"]


class GoogleInMemory(MemoryFileSystem):
    """Stands in for gcsfs, which no test loads."""

    protocol, store, pseudo_dirs = "gs", {}, [""]

    @classmethod
    def _strip_protocol(cls, path):
        return super()._strip_protocol(path.removeprefix("gs://"))

    def pipe_file(self, path, value, mode="overwrite", **options):
        super().pipe_file(path, value, mode=mode)


@pytest.mark.parametrize(
    ("mode", "status", "content"),
    [
        ("overwrite", "succeeded", b"b/in/2"),
        ("append", "succeeded", b"b/in/1b/in/2"),
        ("ignore", "succeeded", b"b/in/1"),
        ("error-if-exists", "finished_with_failures", b"b/in/1"),
    ],
)
def test_the_google_spellings_in_memory(space, mode, status, content):
    fsspec.register_implementation("gs", GoogleInMemory, clobber=True)
    GoogleInMemory.store.clear()
    store_of.cache_clear()
    files = GoogleInMemory()
    files.pipe({"b/in/1": b"x", "b/in/2": b"y", "b/other": b"z"})
    flow = {
        "input": {"gcp_cloud_storage": {"bucket": "b", "prefix": "in/"}},
        "pipeline": {"processors": [{"mapping": 'root = @gcs_bucket + "/" + @gcs_key'}]},
        "output": {"gcp_cloud_storage": {"bucket": "b", "path": "out", "collision_mode": mode}},
    }
    space.flow.write_text(json.dumps(flow))
    summary = start(Request(flow=str(space.flow)), journal=False).run()
    assert summary.status == status, summary.reason
    assert files.cat_file("b/out") == content


def test_objects_are_deleted_by_version_and_across_a_resume(space, bucket, service):
    def respond(request):
        if request.body == b"3":
            bucket.put("in/c", b"33")
        return (400, {}) if request.body == b"2" else (200, int(request.body))

    service.respond = respond
    for name, content in (("a", b"1"), ("b", b"2"), ("c", b"3"), ("d", b"4")):
        bucket.put(f"in/{name}", content)
    flow = {
        "input": {"aws_s3": {"bucket": bucket.name, "prefix": "in/", "delete_objects": True}},
        "pipeline": {"processors": [{"http": {"url": service.url, "retries": 0}}]},
    }
    assert run(space, flow, "-o", space.output, "--max-failures", 0).returncode == 1
    bucket.put("in/0", b"0")
    assert (space.resume().returncode, space.results()) == (3, [1, 3, 4])
    assert bucket.keys() == ["in/0", "in/c"]

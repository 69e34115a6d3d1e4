"""A gzipped export with one huge nested array goes through store, split, restore as written."""

import gzip
import json
import re
import subprocess
import time

import pytest
from support.cli import COMMAND, fanfold
from support.files import finish_measured, start_measured

from fanfold.formats.compression import compress

FIRST_ID = 9_000_000_000_000_000_001
ITEMS = 40_000
PADDING = "x" * 200
FLOW = """\
pipeline:
  processors:
    - mapping: |
        meta export_id = this.export_id
        meta region = {region}
        root = {array}
    - unarchive:
        format: json_array
    - mapping: |
        root = this
        root.export_id = meta("export_id")
        root.region = meta("region")
"""


def export(items):
    yield b'{"export_id": "e-1", "data": {"items": ['
    for start in range(0, items, 1000):
        rows = (f'{{"id": {FIRST_ID + number}, "note": "{PADDING}"}}' for number in range(start, start + 1000))
        yield b", " * bool(start) + ", ".join(rows).encode()
    yield b']}, "region": "eu"}\n'


def save(path, items=ITEMS):
    algorithm = {".gz": "gzip", ".zst": "zstd"}.get(path.suffix)
    with path.open("wb") as file:
        file.writelines(compress(algorithm, part, 1) if algorithm else part for part in export(items))
    return path


@pytest.fixture
def flow(tmp_path):
    def write(region="this.region", array="this.data.items", before="", after=""):
        (tmp_path / "flow.yaml").write_text(before + FLOW.format(region=region, array=array) + after)
        return tmp_path / "flow.yaml"

    return write


def assert_complete(lines, items=ITEMS):
    count = 0
    for count, line in enumerate(lines, 1):
        assert json.loads(line) == {"id": FIRST_ID + count - 1, "note": PADDING, "export_id": "e-1", "region": "eu"}
    assert count == items


@pytest.mark.parametrize("region", ["this.region", '"eu"'])
@pytest.mark.parametrize("name", ["e.json", "e.json.gz", "e.json.zst", "piped", "piped.gz"])
def test_every_element_comes_out_once_and_a_second_pass_is_announced(flow, tmp_path, name, region):
    path = save(tmp_path / name)
    piped = name.startswith("piped")
    done = fanfold("run", flow(region), "-i", "-" if piped else path, stdin=path.read_bytes() if piped else None)
    assert done.returncode == 0
    assert_complete(done.stdout.splitlines())
    assert ("second pass" in done.stderr) == (region == "this.region")


@pytest.mark.parametrize("scanner", ["to_the_end", "lines", "json_documents"])
def test_the_flows_own_input_streams_too(flow, tmp_path, scanner):
    path = save(tmp_path / "e.json.gz")
    own = {"file": {"paths": [str(path)], "scanner": {"decompress": {"algorithm": "gzip", "into": {scanner: {}}}}}}
    done = fanfold("run", flow(before=f"input: {json.dumps(own)}\n"), "-o", "-")
    assert (done.returncode, "second pass" in done.stderr) == (0, True)
    assert_complete(done.stdout.splitlines())


@pytest.mark.parametrize("piped", [False, True])
def test_memory_is_flat_at_ten_times_the_size_with_a_stalled_output(flow, tmp_path, piped):
    peaks = []
    for items in (ITEMS, 10 * ITEMS):
        path = save(tmp_path / "e.json.gz", items)
        with path.open("rb") as file:
            process = start_measured("run", flow(), "-i", "-" if piped else path, stdin=file, stdout=subprocess.PIPE)
        process.stdout.peek()
        time.sleep(0.5)
        assert sum(1 for _ in process.stdout) == items
        code, _, peak = finish_measured(process)
        assert code == 0
        peaks.append(peak)
    assert peaks[1] < min(100, 1.1 * peaks[0])


def test_the_first_line_appears_before_the_input_has_ended(flow, tmp_path, started):
    with (tmp_path / "out").open("w") as out:
        process = started("run", flow('"eu"'), "-i", "-", stdin=subprocess.PIPE, stdout=out, text=False)
    *most, last = export(ITEMS)
    process.stdin.writelines(most)
    process.stdin.flush()
    assert (tmp_path / "out").stat().st_size > 0
    process.communicate(last)
    assert_complete((tmp_path / "out").read_text().splitlines())


def test_the_line_that_needs_the_whole_array_is_named(flow, tmp_path):
    done = fanfold("run", flow(array="this.data.items.sort_by(i -> i.id)"), "-i", save(tmp_path / "e.json"))
    assert re.search(r"flow\.yaml:6:\d+: .*cannot be streamed", done.stderr)
    assert_complete(done.stdout.splitlines())


@pytest.mark.parametrize("name", ["e.json", "e.json.gz"])
def test_a_truncated_file_gives_the_offset_and_the_count_delivered(flow, tmp_path, name):
    whole = b"".join(export(ITEMS))
    whole = gzip.compress(whole, 1) if name.endswith("gz") else whole
    (path := tmp_path / name).write_bytes(whole[: (size := len(whole) * 2 // 3)])
    done = fanfold("run", flow('"eu"'), "-i", path)
    delivered = len(done.stdout.splitlines())
    assert done.returncode == 1 and ITEMS // 2 < delivered < ITEMS
    assert re.search(f"truncated at (compressed )?byte {size:,}", done.stderr)
    assert f"{delivered:,} succeeded" in done.stderr


@pytest.mark.parametrize(("array", "found"), [("this.data", "object"), ("this.data.item", "null")])
def test_a_path_that_names_no_array_fails_once(flow, tmp_path, array, found):
    done = fanfold("run", flow(array=array), "-i", save(tmp_path / "e.json.gz"))
    assert (done.returncode, done.stdout) == (3, "")
    assert "1 failed" in done.stderr and found in done.stderr
    assert "not on record" in fanfold("runs", "retry", "last", "--flow", flow()).stderr


def test_the_other_dialects_stream_too(tmp_path):
    split = {"starlang": "payload.data.items", "steps": [{"target": {"uri": "stdout://"}}]}
    helix = {"workflows": [{"id": "main", "trigger": {"uri": "direct://main"}, "steps": [{"split": split}]}]}
    scatter = {"ref": "s", "action": "core.transform.scatter", "args": {"collection": "${{ TRIGGER.data.items }}"}}
    gather = {"ref": "g", "action": "core.transform.gather", "depends_on": ["s"], "args": {"items": "${{ 1 }}"}}
    helix["workflows"][0]["steps"].append({"set-body": {"starlang": "payload.region"}})
    path = save(tmp_path / "e.json")
    for flow in helix, {"actions": [scatter, gather], "returns": "${{ TRIGGER.region }}"}:
        (tmp_path / "flow.yaml").write_text(json.dumps(flow))
        done = fanfold("run", tmp_path / "flow.yaml", "-i", path, "-o", "-")
        assert "second pass" in done.stderr and f"{ITEMS:,} succeeded" in done.stderr


def test_head_ends_it_quietly(flow, tmp_path):
    command = [*COMMAND, "run", flow('"eu"'), "-i", save(tmp_path / "e.json.gz")]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert_complete([process.stdout.readline()], 1)
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 0)


@pytest.mark.parametrize("name", ["out.jsonl.gz", "out.csv"])
def test_a_killed_run_resumes_into_the_same_output(flow, tmp_path, started, name):
    path, whole, out = save(tmp_path / "e.json", 2 * ITEMS), tmp_path / f"whole-{name}", tmp_path / name
    assert fanfold("run", flow(), "-i", path, "-o", whole).returncode == 0
    process = started("run", flow(), "-i", path, "-o", out)
    while process.poll() is None and not (out.exists() and out.stat().st_size > whole.stat().st_size // 3):
        time.sleep(0.002)
    process.kill()
    if process.wait() != 0:
        assert fanfold("runs", "resume", "last").returncode == 0
    read = gzip.decompress if name.endswith("gz") else bytes
    same = read(out.read_bytes()) == read(whole.read_bytes())
    assert same

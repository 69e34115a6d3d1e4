import asyncio
import gzip
import json
import os
import re
from itertools import chain, repeat

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.cli import fanfold, free_port
from support.files import ECHO, Collector, cut
from support.service import Service

from fanfold.base import limits
from fanfold.base.errors import Abort, ItemError, UsageError
from fanfold.connectors import files
from fanfold.formats.archives import pack_tar
from fanfold.formats.compression import compress
from fanfold.formats.json import BodyFormat
from fanfold.formats.lazy_array import LazyArray
from fanfold.runtime.streaming import StreamedPaths

TWO = [{"id": 12345678901234567890123}, {"id": "Zoë"}]

DEEP = pytest.param("[" * 200_000 + "]" * 200_000, id="deeper than any Python reads")


@pytest.fixture
def read(tmp_path):
    def read_file(name, content, format=None, encoding=None, paths=None):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return Collector(paths).read(files.input_source([str(tmp_path / name)], format, encoding, str.upper))

    return read_file


def scan(scanner, data, size=1 << 16):
    return [body for block in scanner.read(cut(data, size), "test") for body in block.bodies]


@pytest.mark.parametrize("name", ["a.json", "a.jsonl", "a.json.gz", "a.jsonl.zst"])
@pytest.mark.parametrize(("between", "indent"), [("\n", None), ("\r\n\r\n \n", None), ("", None), ("\r", 2), ("\n", 2)])
@pytest.mark.parametrize("mark", ["", "\ufeff"])
def test_the_layout_of_json_changes_nothing(read, name, between, indent, mark):
    data = (mark + between.join(json.dumps(value, indent=indent, ensure_ascii=False) for value in TWO)).encode()
    algorithm = {"gz": "gzip", "zst": "zstd"}.get(name.rpartition(".")[2])
    assert read(name, compress(algorithm, data) if algorithm else data) == TWO


@pytest.mark.parametrize("bad", ['{"a":', "oops", '{"a":1},', "2024-01-01 started", '"open', DEEP])
@pytest.mark.parametrize("at", range(3))
def test_a_bad_line_fails_alone(read, bad, at):
    lines = [json.dumps(value) for value in TWO]
    lines.insert(at, bad)
    records = read("a.json", "\n".join(lines) + "\n")
    assert f"a.json, line {at + 1}: " in records.pop(at)
    assert records == TWO


def test_in_json_lines_a_bare_brace_fails_alone(read):
    first, bad, last = read("a.jsonl", '"a"\n{\n"b"\n')
    assert (first, "line 2" in bad, last) == ("a", True, "b")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.jsonl", '{"a":1}\n{"a":', "truncated at byte 13, on line 2"),
        ("a.json", '{\n "a": [\n  1,\n', "truncated at byte 15"),
        ("a.json", '[\n{"a":1},\n{"a":?},\n{"a":2}\n]', "invalid character at byte 16"),
        ("a.json", "id,name\n1,a\n", "--format"),
        ("a.json", "{}".encode("utf-16")[:-1], "it is not utf-16"),
        ("a.jsonl.gz", gzip.compress(b"{}\n" * 99, mtime=0)[:-9], "gzip data is truncated at compressed byte"),
        ("a.jsonl.gz", b"", "truncated"),
        ("a.csv", "a,b\n1,2\n".encode("utf-16le"), "--encoding utf-16le"),
        ("a.csv", 'a,b\n1,2\n3,"x', "row 3: the table is truncated"),
        ("a.csv", "a,b,c\n1,2,3\n4,5", "row 3: the table is truncated"),
        ("a.csv", "a,b\n1,Zoë\n".encode("cp1252"), "byte 8 is not UTF-8.*--encoding.*cp1252"),
    ],
)
def test_a_broken_file_ends_the_run_with_its_position(read, name, content, message):
    with pytest.raises(Abort, match=message):
        read(name, content)


def test_format_and_encoding(read):
    assert read("a.txt", "a\tb\nZoë\t2\n".encode("utf-16"), "tsv", "utf-16") == [{"a": "Zoë", "b": "2"}]
    assert read("a.txt", "é\r\n\r\nb".encode("cp1252"), "lines", "cp1252") == ["É", "", "B"]
    assert read("a", gzip.compress(b"[1]")) == [[1]]
    with pytest.raises(UsageError, match="unknown encoding"):
        read("a", "", encoding="klingon")


@pytest.mark.parametrize(("name", "message"), [("a.json", "No such file"), ("*.json", "no file"), ("", "directory")])
def test_a_missing_file_fails_at_once(tmp_path, name, message):
    with pytest.raises(UsageError, match=message):
        files.FileSource([str(tmp_path / name)], files.Lines()).check()


def test_a_url(service):
    service.respond = lambda request: (200, gzip.compress(b"a\n1\n")) if "csv" in request.path else (404, {})
    assert Collector().read(files.input_source([f"{service.url}/t.csv.gz?s=1"], None, None, str)) == [{"a": "1"}]
    assert len(service.requests) == 1
    with pytest.raises(UsageError, match="404"):
        files.input_source([f"{service.url}/gone"], None, None, str).check()


def test_a_login_in_a_url_is_sent_but_follows_no_redirect(service):
    with Service() as other:
        service.respond = lambda _: (302, b"", {"Location": f"{other.url}/echo"})
        url = service.url.replace("//", "//ada:p%40ssword@") + "/Zoë's list.json"
        assert Collector().read(files.input_source([url], None, None, str))[0]["path"] == "/echo"
    (first,), (second,) = service.requests, other.requests
    assert (first.path, first.headers["Authorization"]) == ("/Zo%C3%AB's%20list.json", "Basic YWRhOnBAc3N3b3Jk")
    assert "Authorization" not in second.headers


def test_a_url_is_read_through_the_proxy_of_the_environment(service, tmp_path):
    (tmp_path / "flow.yaml").write_text(ECHO)
    proxied = os.environ | {"http_proxy": service.url, "no_proxy": "", "NO_PROXY": ""}
    done = fanfold("run", tmp_path / "flow.yaml", "-i", f"http://127.0.0.1:{free_port()}/echo", env=proxied)
    assert json.loads(done.stdout)["path"] == "/echo"


def test_a_reply_that_breaks_off(service):
    service.respond = lambda _: (200, b"{}\n", {"Content-Length": 99, "Connection": "close"})
    with pytest.raises(Abort, match="truncated at byte 3"):
        Collector().read(files.input_source([service.url], None, None, str))


@pytest.mark.parametrize("scanner", [files.Lines(), files.JsonDocuments(), files.CsvRows()])
def test_reading_starts_again_at_any_cursor(tmp_path, scanner):
    for name in "ba":
        (tmp_path / name).write_text("\ufeff" + "".join(f"[{number}]\r\n" for number in range(20_000)))
    source, whole = files.FileSource([f"{tmp_path}/*"], scanner), Collector()
    records, position = whole.read(source), 0
    assert sum(block.cursor is not None for block in whole.blocks) >= 2
    for block in whole.blocks:
        if block.cursor is not None:
            assert Collector().read(source, block.cursor) == records[position:]
        position += len(block.bodies)


def test_metadata_and_deletion(tmp_path):
    (path := tmp_path / "a.tar").write_bytes(pack_tar([("x", b"1")]))
    source = files.FileSource(
        [str(path)], files.TarEntries(), metadata=lambda path, _: {"path": path}, delete_on_finish=True
    )
    assert (feed := Collector()).read(source) == [b"1"]
    assert feed.blocks[0].metadata == {"path": str(path), "tar_name": "x"}
    assert not path.exists()


def test_given_values_resume():
    assert Collector().read(files.ValuesSource(range(600)), 256) == list(range(256, 600))


@pytest.mark.parametrize("size", [1, 3, 100])
@pytest.mark.parametrize(
    ("scanner", "data", "bodies"),
    [
        (files.Lines(), b"\xef\xbb\xbfa\r\n\nb\n", [b"a", b"", b"b"]),
        (files.Lines(b"--", omit_empty=True), b"a----b-c", [b"a", b"b-c"]),
        (files.Lines(max_bytes=2), b"ab\r\ncd", [b"ab", b"cd"]),
        (files.ToTheEnd(bytes.decode), b"a\nb", ["a\nb"]),
        (files.JsonArray(), b' [1, {"a": [2]}]', [1, {"a": [2]}]),
        (files.CsvRows(";", header=False), b"a;b\n;\nc;d\n;\n", [["a", "b"], ["", ""], ["c", "d"]]),
        (files.InBatches(files.CsvRows(), 2), b"a\n1\n2\n3", [{"a": "1"}, {"a": "2"}, {"a": "3"}]),
        (files.Chunker(2), b"abcde", [b"ab", b"cd", b"e"]),
        (files.Matches(re.compile(rb"\d\d:")), b"x 01:a\n02:b", [b"x ", b"01:a\n", b"02:b"]),
        (files.Decompress("gzip", files.SkipBom(files.Chunker(9))), gzip.compress(b"\xef\xbb\xbfa", mtime=0), [b"a"]),
    ],
)
def test_scanners(scanner, data, bodies, size):
    assert scan(scanner, data, size) == bodies


def test_a_stream_of_lines():
    assert list(*scan(files.LineStream(files.JsonDocuments(lines=True)), b"1\n2\n")) == [1, 2]


@given(st.text("ab-", max_size=60), st.integers(1, 9), st.sampled_from(["-", "--", "-a-"]))
def test_long_lines_end_where_short_ones_do(text, size, delimiter):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(limits, "STREAMED_BYTES", 4)
        lines = scan(files.Lines(delimiter.encode(), omit_empty=True), text.encode(), size)
    assert lines == [line.encode() for line in text.split(delimiter) if line]


@pytest.mark.parametrize("scanner", [files.Lines(), files.ToTheEnd(), files.JsonDocuments()])
def test_a_record_over_the_limit_is_refused_by_name(scanner, monkeypatch):
    monkeypatch.setattr(limits, "RECORD_BYTES", 3 * limits.MIB)
    with pytest.raises(ItemError, match="record size limit of 3 MiB"):
        list(scanner.read(chain([b"["], repeat(b"1," * 9999)), "endless"))


@pytest.mark.parametrize("scanner", [files.Lines(), files.JsonDocuments(), files.CsvRows(header=False)])
def test_a_slow_pipe_holds_up_neither_its_lines_nor_the_loop(tmp_path, scanner):
    os.mkfifo(path := tmp_path / "pipe")

    async def main():
        feed, pipe = Collector(), os.open(path, os.O_RDWR)
        reading = asyncio.create_task(files.FileSource([str(path)], scanner).run(feed, None))
        for count in (1, 2):
            os.write(pipe, b"1\n")
            while len(feed.records) < count:
                await asyncio.sleep(0.001)
        os.close(pipe)
        await reading
        return len(feed.records)

    assert asyncio.run(asyncio.wait_for(main(), 60)) == 2


class TestLargeDocuments:
    ITEMS = tuple({"n": number} for number in range(30_000))
    DOCUMENT = json.dumps({"id": 1, "noise": {"a": [ITEMS] * 2}, "data": {"items": ITEMS}, "late": 2}).encode()

    @pytest.fixture(autouse=True)
    def small_threshold(self, monkeypatch):
        monkeypatch.setattr(limits, "STREAMED_BYTES", 100_000)

    def blocks(self, scanner, data, *read):
        paths = StreamedPaths(frozenset({("data", "items")}), frozenset((name,) for name in read))
        return scanner.scan(files.opening.ByteInput("test", iter(cut(data, 30_000)), paths=paths))

    @pytest.mark.parametrize("scanner", [files.Lines(), files.JsonDocuments()])
    @pytest.mark.parametrize("field", ["id", "late"])
    @pytest.mark.parametrize("measured", [False, True])
    def test_each_becomes_a_skeleton(self, scanner, field, measured):
        seen = 0
        for block in self.blocks(scanner, self.DOCUMENT + b"\r\n" + self.DOCUMENT + b"\n", field):
            (skeleton,) = block.bodies
            items = skeleton["data"]["items"]
            assert block.lazy and isinstance(items, LazyArray) and field in skeleton
            assert isinstance(skeleton["noise"], LazyArray)
            assert not measured or len(items) == len(self.ITEMS)
            assert tuple(iter(items)) == self.ITEMS
            seen += 1
        assert seen == 2

    def test_an_array_that_is_left_half_read(self):
        blocks = self.blocks(files.JsonDocuments(), self.DOCUMENT + b"7", "id")
        windows = next(blocks).bodies[0]["data"]["items"].chunks()
        assert next(windows)[0] == {"n": 0}
        windows.close()
        assert [block.bodies for block in blocks] == [[7]]

    @pytest.mark.parametrize(("tail", "message"), [(b', "id": 3}', "`id` comes again"), (b"} x", "trailing")])
    def test_what_follows_the_array_is_still_checked(self, tail, message):
        with pytest.raises(ItemError, match=message):
            list(self.blocks(files.ToTheEnd(), self.DOCUMENT[:-1] + tail, "id"))


@pytest.mark.parametrize("name", ["a.avro", "a.XLS", "a.yaml.gz", "a.csv.bz2", "a.tar.gz"])
def test_a_name_of_another_format_is_refused(tmp_path, name):
    (tmp_path / name).write_text("{}")
    with pytest.raises(UsageError, match="--input does not read"):
        files.input_source([f"{tmp_path}/*"], None, None, str).check()
    with pytest.raises(UsageError, match="--output does not write"):
        files.output_sink(name, BodyFormat())


def test_format_overrides_such_a_name(read):
    assert read("a.xml", "<a/>", "lines") == ["<A/>"]

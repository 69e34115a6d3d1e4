import gzip
import json

import pytest
from support import cli, pipelines
from support.files import Collector

import fanfold
from fanfold.base.errors import Abort, UsageError
from fanfold.connectors import files

CATALOG = '<?xml version="1.0" encoding="%s"?>\n<shop><catalog><book id="1">お茶</book>\n<book/></catalog></shop>'
BOOKS = [{"-id": "1", "#text": "お茶"}, ""]


@pytest.fixture
def read(tmp_path):
    def read_file(content, record="shop/catalog/book", name="a.xml", format=None, encoding=None):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return Collector().read(files.input_source([str(tmp_path / name)], format, encoding, str, record=record))

    return read_file


@pytest.mark.parametrize("name", ["a.xml", "a.XML.gz", "feed"])
@pytest.mark.parametrize("codec", ["utf-8", "utf-8-sig", "Shift_JIS", "utf-16", "utf-16-le", "utf-32-be"])
def test_the_encoding_and_compression_change_nothing(read, name, codec):
    content = (CATALOG % codec.removesuffix("-sig")).encode(codec)
    assert read(gzip.compress(content) if name.endswith("gz") else content, name=name) == BOOKS


def test_the_options_win_over_the_name_and_the_declaration(read):
    assert read((CATALOG % "utf-8").encode("euc-jp"), name="a.json", format="xml", encoding="euc-jp") == BOOKS


@pytest.mark.parametrize("record", ["/shop/catalog/book", "*/*/book", "s:shop/catalog/*"])
def test_ways_to_write_the_path(read, record):
    assert read(CATALOG % "utf-8", record) == BOOKS


@pytest.mark.parametrize("record", [None, "", "//book", "book[1]"])
def test_without_a_path_the_message_suggests_one(read, record):
    with pytest.raises(UsageError, match=r"such as --record shop/catalog/book$"):
        read(CATALOG % "utf-8", record)


@pytest.mark.parametrize(
    ("record", "hint"),
    [("book", "it has shop/catalog/book"), ("shop/catalog/bok", "did you mean `shop/catalog/book`"), ("x/y", "it has")],
)
def test_a_path_that_matches_nothing_fails_the_file(read, record, hint):
    (error,) = read(CATALOG % "utf-8", record)
    assert f"a.xml: no element matches --record {record}; {hint}" in error


def test_an_empty_export_has_no_records(read):
    assert read("<shop><catalog/></shop>") == []


def test_a_bad_element_fails_alone_and_a_cut_file_stops_the_run(read):
    first, bad, last = read(b"<c><b>1</b>\n<b>Zo\xeb</b><b>3</b></c>", "c/b")
    assert (first, last) == ("1", "3")
    assert "a.xml, line 2: not valid XML: a byte that is not UTF-8" in bad
    with pytest.raises(Abort, match=r"a\.xml: the XML is truncated on line 2"):
        read("<c><b>1</b>\n<b>", "c/b")


def test_a_stopped_run_resumes_with_each_element_once(tmp_path):
    (tmp_path / "a.xml").write_text("".join(["<c>", *(f"<b><n>{n}</n></b>" for n in range(20_000)), "</c>"]))
    flow = pipelines.flow_file(tmp_path, {"mapping": 'root = if this.n == "9000" { throw("no") } else { this.n }'})
    stopped = fanfold.runs.start(flow, input=tmp_path / "a.xml", record="c/b", output=tmp_path / "out", max_failures=0)
    assert stopped.counts.failed == 1 and stopped.counts.succeeded < 19_999
    assert cli.fanfold("runs", "resume", "last").returncode == 3
    assert (tmp_path / "out").read_text().split() == [str(n) for n in range(20_000) if n != 9000]


@pytest.mark.parametrize("codec", ["cp1252", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "processor", [{"xml": {"operator": "to_json"}}, {"mapping": "root = content().string().parse_xml()"}]
)
def test_a_flow_decodes_a_file_once(tmp_path, codec, processor):
    (tmp_path / "a.xml").write_bytes('<?xml version="1.0" encoding="ISO-8859-1"?><a>Zoë</a>'.encode(codec))
    done = pipelines.run(tmp_path, processor, input={"file": {"paths": ["a.xml"], "scanner": {"to_the_end": {}}}})
    assert json.loads(done.stdout) == {"a": "Zoë"}

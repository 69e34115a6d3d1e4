"""A table is read in the one way that it can be. Otherwise the run is refused, or the row fails, with the cure."""

import csv
import gzip
import io
import json
import os
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.cli import fanfold
from support.files import ECHO, Collector, cut

from fanfold.base import limits
from fanfold.base.errors import Abort, ItemError
from fanfold.connectors import files
from fanfold.connectors.files.opening import ByteInput
from fanfold.connectors.files.sheets import scan_sheet
from fanfold.formats.csv import SheetOptions, parse_csv

ROWS = [{"id": "007", "name": "Zoë", "note": "a,b"}, {"id": "8", "name": "Al", "note": ""}]


@pytest.fixture
def read(tmp_path):
    """Gives each row, or the error of one that failed. The bytes must give the same a few at a time, as on a pipe."""

    def read_file(name, text, format=None, **options):
        (tmp_path / name).write_bytes(text.encode())
        sheet = SheetOptions(**options)
        rows = Collector().read(files.input_source([str(tmp_path / name)], format, None, str, sheet))
        pipe = ByteInput(str(tmp_path / name), iter(cut(text.encode(), 3)))
        blocks = scan_sheet(pipe, "\t" if name.endswith("tsv") else ",", sheet, is_csv=format == "csv")
        assert [row for block in blocks for row in ([str(block.error)] if block.error else block.bodies)] == rows
        return [row.partition(", ")[2] if isinstance(row, str) else row for row in rows]

    return read_file


def cells(rows):
    return ["|".join(row.values()) if isinstance(row, dict) else row.partition(";")[0] for row in rows]


@pytest.mark.parametrize(
    "text",
    [
        'id,name,note\n007,Zoë,"a,b"\n8,Al,',
        "\ufeffid;name;note\r\n007;Zoë;a,b\r\n\r\n8;Al;\r\n;;\r\n;;\r\n",
        "id\tname\tnote\r007\tZoë\ta,b\r8\tAl\t\r",
        "People, 2024\n\nid;name;note\n007;Zoë;a,b\n8;Al;\n",
        "People;;\nMade by;Kim;\n;;\nid;name;note\n007;Zoë;a,b\n8;Al;\n",
        'id, name, note\n007, Zoë, "a,b"\n8, Al, \n',
        "sep=|\nid|name|note\n007|Zoë|a,b\n8|Al|\n",
        ' id ,"name",note,,\n007,Zoë,"a,b",,\n8,Al,,,\n',
    ],
)
def test_the_habits_of_spreadsheets_change_nothing(read, text):
    assert read("a.csv", text) == ROWS


@pytest.mark.parametrize(
    ("text", "rows"),
    [
        ("host\na\nb;c\nd\n", [{"host": "a"}, {"host": "b;c"}, {"host": "d"}]),
        ("a;b\n1,5;2,5\n3,5;4,5\n", [{"a": "1,5", "b": "2,5"}, {"a": "3,5", "b": "4,5"}]),
        (",a,a\n0,1,2\n", [{"column_1": "0", "a": "1", "a_2": "2"}]),
        (",a\n0,1\n1,2\n", [{"column_1": "0", "a": "1"}, {"column_1": "1", "a": "2"}]),
        ("a,b\n", []),
        ("", []),
    ],
)
def test_odd_tables_lose_nothing(read, text, rows):
    assert read("a.csv", text) == rows


@pytest.mark.parametrize(
    "title",
    [
        "Staff\n",
        "Staff\n\n",
        "Staff,,\n",
        "Staff,,\n,,\n",
        "Who works where\n",
        "Staff, March\n\n",
        "# made by hand\n# on a Monday, in the rain, by a, b and c\n",
        "Staff\nOslo office\n\n",
    ],
)
def test_a_plain_title_above_a_table_of_words(read, title):
    assert read("a.csv", title + "name,city,team\nAl,Oslo,red\nBo,Rome,blue\n")[1]["team"] == "blue"


@pytest.mark.parametrize(
    ("text", "rows"),
    [
        ("id,tags\n1,a;b;c\n2,d;e;f\n", ["1|a;b;c", "2|d;e;f"]),
        ('id,"a;b"\n1,"c;d"\n', ["1|c;d"]),
        ("Sales, March\nitem;price\nTea;3,10\nMug;6,00\n", ["Tea|3,10", "Mug|6,00"]),
        ("name,2023,2024-01,1/22/20\nAl,1,2,3\n", ["Al|1|2|3"]),
        ("Sales\nitem,Q1\nTea,1\n", ["Tea|1"]),
        ("sql\nbegin;\ncommit;\n", ["begin;", "commit;"]),
        ("a,b\n1,x,\n2,y,\n", ["1|x", "2|y"]),
        ("n,\n1,\n\n2,late\n", ["1", "2|late"]),
        ("a,b,c\n1,2,3\n\n4,5,6\n", ["1|2|3", "4|5|6"]),
        ('word\n""\nb\n', ["", "b"]),
        ("What pets eat\nanimal,food\ncat,fish\n", ["cat|fish"]),
        ("word\ntotal\nsum\n", ["total", "sum"]),
        ("name,qty\nTotal Wine,7\nAl,n/a\n", ["Total Wine|7", "Al|n/a"]),
        ("name,qty,price\n,-,(blank)\nAl,1,2\n", ["|-|(blank)", "Al|1|2"]),
        ("name,qty,price\nCy,many,cheap\nAl,1,2\n", ["Cy|many|cheap", "Al|1|2"]),
        ('size,n\n2" nail,1\n3" nail,2\n', ['2" nail|1', '3" nail|2']),
    ],
)
def test_a_table_that_reads_one_way_needs_no_option(read, text, rows):
    assert cells(read("a.csv", text)) == rows


@pytest.mark.parametrize(
    ("text", "options", "rows"),
    [
        ("a;b,c\n1;2,5\n", {"delimiter": ";"}, ["1|2,5"]),
        ("tags\nred|blue\nred|green\n", {"delimiter": ","}, ["red|blue", "red|green"]),
        ("Name of the owner\nOtt, Al\nNg, Bo\n", {"delimiter": ";"}, ["Ott, Al", "Ng, Bo"]),
        ("place\n59.9,10.7\n41.9,12.5\n", {"delimiter": "\t"}, ["59.9,10.7", "41.9,12.5"]),
        ("Pets\nanimal,food\ncat,fish\n", {"header_row": 2}, ["cat|fish"]),
        ("Name of the owner\nOtt,Al\nNg,Bo\n", {"delimiter": ";"}, ["Ott,Al", "Ng,Bo"]),
        ("who,,\nAl,x,y\nBo,z,w\n", {"header_row": 1}, ["Al|x|y", "Bo|z|w"]),
        ("name,,\nAl,,\n\nBo,x,y\nCy,z,w\n", {"header_row": 1}, ["Al", "Bo|x|y", "Cy|z|w"]),
        ("Report,March\nDate,Amount\n2024-01-01,5\n", {"header_row": 2}, ["2024-01-01|5"]),
        ("Hosts\n\nname\nalpha\nbeta\n", {"header_row": 3}, ["alpha", "beta"]),
        ("#TYPE Host\nname\nalpha\n", {"header_row": 2}, ["alpha"]),
        ("Who,What,\nname,qty,price\nAl,1,2\n", {"header_row": 2}, ["Al|1|2"]),
        ("name,What,\n,qty,price\nAl,1,2\n", {"header_row": 2}, ["Al|1|2"]),
        ("name,city,\nAl,Oslo,\n\nBo,Rome,new\n", {"header_row": 1}, ["Al|Oslo", "Bo|Rome|new"]),
        ("a,n\nx,1\ny,2\n\nb,m,k\nz,3,4\nw,5,6\nv,7,8\n", {"header_row": 5}, ["z|3|4", "w|5|6", "v|7|8"]),
        ("size,10,20\nS,1,2\n", {"header_row": 1}, ["S|1|2"]),
        ("7,Al\n", {"no_header": True}, ["7|Al"]),
        ("2024-01-05,Bus\n2024-01-06,Tram\n", {"no_header": True}, ["2024-01-05|Bus", "2024-01-06|Tram"]),
        ("al@a.test\nbo@b.test\n", {"no_header": True}, ["al@a.test", "bo@b.test"]),
        ("web1\nweb22\n", {"no_header": True}, ["web1", "web22"]),
        ("Sales,\n,\n1,2\n3,4\n", {"header_row": 3, "no_header": True}, ["1|2", "3|4"]),
    ],
)
def test_a_table_that_reads_two_ways_is_refused_with_the_option_that_settles_it(read, text, options, rows):
    with pytest.raises(Abort, match="--" + next(iter(options)).replace("_", "-")):
        read("a.csv", text)
    assert cells(read("a.csv", text, **options)) == rows


def test_columns_without_a_name_are_numbered(read):
    assert read("a.txt", "1:2\n", delimiter=":", no_header=True) == [{"column_1": "1", "column_2": "2"}]
    assert read("a.csv", "n,,\n1,,x\n") == [{"n": "1", "column_3": "x"}]


def test_the_lines_of_a_long_cell_are_not_taken_for_rows(read):
    text = "x;y\n" * 300
    assert read("a.csv", f'note\n"{text}"\n') == [{"note": text}]


def test_a_table_far_down_is_not_taken_for_an_empty_one(read):
    with pytest.raises(Abort, match="rows are empty"):
        read("a.csv", "\n" * 200 + "a,b\n1,2\n")


def test_a_header_row_past_the_end_is_refused(read):
    with pytest.raises(Abort, match="row 9, which --header-row names"):
        read("a.csv", "a,b\n1,2\n", header_row=9)


@pytest.mark.parametrize(
    ("row", "at", "cause", "options"),
    [
        ("Total,7,", 2, "it looks like totals", {"footer_rows": 0}),
        (",Grand Total:,12.50 EUR", 1, "it looks like totals", {"footer_rows": 0}),
        (",(boxes),USD", 0, "it looks like units or more names", {"header_row": 1}),
        (",net,gross", 0, "it looks like units or more names", {"header_row": 1}),
        ("name,qty,price", 1, "it repeats the header", None),
        ('\ufeff"name",qty,price', 2, "it repeats the header", None),
        ("Ott, Cy,5,", 1, "it has 4 cells, and the table has 3 columns", None),
    ],
)
def test_a_row_that_may_be_no_data_fails_alone(read, row, at, cause, options):
    lines = ["Al,3,1.50", "Bo,4,0.25"]
    text = "\n".join(["name,qty,price", *lines[:at], row, *lines[at:], ""])
    rows = cells(read("a.csv", text))
    assert (rows.pop(at), rows) == (f"row {at + 2}: {cause}", ["Al|3|1.50", "Bo|4|0.25"])
    assert options is None or cells(read("a.csv", text, **options))[at] == row.replace(",", "|")


@pytest.mark.parametrize(("footer", "count"), [("Total,3\n,\n\n", 1), ('\nTotal,3\nFrom "the books', 3), ("", 0)])
def test_footer_rows_are_left_out(read, footer, count):
    assert cells(read("a.csv", f"name,n\nAl,1\nBo,2\n{footer}", footer_rows=count)) == ["Al|1", "Bo|2"]


def test_a_bad_row_fails_alone_with_the_number_that_the_spreadsheet_shows(read):
    assert cells(read("a.csv", 'Title\na,b\n"1\n1",2\n\n3,4,5\n"6"x,7\n8,9\n')) == [
        "1\n1|2",
        "row 5: it has 3 cells, and the table has 2 columns",
        "row 6: text follows a closing quote",
        "8|9",
    ]


@pytest.mark.parametrize(
    ("below", "rows"),
    [
        ("2,b\n3,c\n", ["2|b", "3|c"]),
        ('2,b\n3,"c"\n4,d\n', ["2|b", "3|c", "4|d"]),
        ('2,""\n3,"c\nd"\n', ["2|", "3|c\nd"]),
        ('2,b"c\n3,d\n', ["row 3: it has a stray quote, which may close that of a row above", "3|d"]),
    ],
)
def test_an_open_quote_costs_only_its_row(read, below, rows):
    assert cells(read("a.csv", f'n,text\n1,"a\n{below}')) == ["row 2: a quote is never closed", *rows]


def test_an_open_quote_in_a_long_table_costs_only_its_row(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "ROW_CHARACTERS", 200_000)
    monkeypatch.setattr(limits, "CELL_CHARACTERS", 150_000)
    (tmp_path / "a.csv.gz").write_bytes(gzip.compress(b'n,text\n1,"a\n' + b"2,b\n" * 100_000))
    limit = csv.field_size_limit(0)
    try:
        bad, *rows = Collector().read(files.input_source([str(tmp_path / "a.csv.gz")], None, None, str))
    finally:
        csv.field_size_limit(limit)
    assert "never closed" in bad and rows == [{"n": "2", "text": "b"}] * 100_000


def test_two_stray_quotes_merge_no_rows(read):
    text = 'n\ttext\n1\t"So\n2\tb\n3\t5"\n'
    first, second, third = read("a.tsv", text)
    assert ("--no-quotes" in first, second, "stray quote" in third) == (True, {"n": "2", "text": "b"}, True)
    assert cells(read("a.tsv", text, no_quotes=True)) == ['1|"So', "2|b", '3|5"']
    assert cells(read("a.tsv", text, "csv")) == ["1|So\n2\tb\n3\t5"]
    assert cells(read("a.tsv", 'n\ttext\n1\t"two\nlines"\n')) == ["1|two\nlines"]
    assert cells(read("a.csv", 'a,b,c\n1,"x,2\n3,y,4\n5,z,6"\n'))[1] == "3|y|4"


@given(st.lists(st.lists(st.text('a,"\r\n é'), min_size=2, max_size=2), max_size=8), st.integers(1, 20))
def test_sound_rows_are_the_same_however_they_arrive(rows, size):
    csv.writer(text := io.StringIO()).writerows(rows := [*rows, ["a", "a"]])
    blocks = files.CsvRows(header=False).read(cut(text.getvalue().encode(), size), "test")
    assert [row for block in blocks for row in block.bodies] == rows


def test_lazy_quotes_are_text_and_merge_no_rows():
    rows = parse_csv('n,text\n1,"open\n2,"say "hi" twice"\n3,"a"b\n4,"c,""d"""', lazy_quotes=True)
    assert [row["text"] for row in rows] == ['"open', 'say "hi" twice', '"a"b', 'c,"d"']
    with pytest.raises(ItemError, match="row 2: a quote is never closed"):
        parse_csv('n,text\n1,"open\n2,b\n')


def test_a_plain_table_on_a_slow_pipe_flows_at_once(tmp_path):
    os.mkfifo(path := tmp_path / "pipe.csv")
    feed, arrived, pipe = Collector(), threading.Event(), os.open(path, os.O_RDWR)

    async def push(_):
        arrived.set()

    feed.push = push
    with ThreadPoolExecutor() as pool:
        pool.submit(feed.read, files.input_source([str(path)], None, None, str))
        os.write(pipe, b"name,city\nAl,Oslo\n")
        flowed = arrived.wait(60)
        os.close(pipe)
    assert flowed


@pytest.mark.parametrize(
    ("data", "doubt"),
    [
        (b"a;b\n1;2\n", "looks like ';'"),
        (b"T,\na,b\n1,2\n", "row 2"),
        (b"a,a\n1,2\n", "share a name"),
        (b"a, b\n1, 2\n", "a space follows"),
        (b"a,b\n,kg\nx,1\n", "may hold units"),
        (b"1,2\n3,4\n", "row 1 looks like data"),
        (b"a,b\nx,1\nTotal,1\n", "row 3: it looks like totals, but is read as data"),
        (b"a,b\nx,1\na,b\n", "row 3: it repeats the header, but is read as data"),
    ],
)
def test_a_flows_own_reader_keeps_every_row_and_warns(data, doubt, caplog):
    assert sum(len(block.bodies) for block in files.CsvRows().read([data], "test")) == data.count(b"\n") - 1
    assert doubt in caplog.text


def run(tmp_path, flow, text, *options):
    (tmp_path / "flow.yaml").write_text(flow)
    (tmp_path / "in.csv").write_text(text)
    return fanfold("run", "flow.yaml", *options, cwd=tmp_path)


def mapping(text):
    return f"pipeline: {{processors: [mapping: '{text}']}}"


@pytest.mark.parametrize(
    ("flow", "is_refused"),
    [
        (mapping("root.n = this.customer_id"), True),
        (mapping("root.n = this.customer_id | 0"), False),
        (mapping("root.n = this.customer_id.number(0)"), False),
        (mapping('root.n = if this.exists("customer_id") { this.customer_id }'), False),
        (mapping("root.n = this.line2"), False),
        ("steps: [set-body: {starlang: payload.customer_id default 0}]", False),
        (
            "actions: [{ref: a, action: core.transform.reshape, args: {value: '${{ TRIGGER.customer_id || 0 }}'}}]",
            False,
        ),
    ],
)
def test_a_column_that_looks_misspelt_ends_the_run_unless_it_has_a_fallback(tmp_path, flow, is_refused):
    done = run(tmp_path, flow, "Customer ID,line1\n1,2\n", "-i", "in.csv")
    assert (done.returncode, "`Customer ID`" in done.stderr) == (int(is_refused), True)


@pytest.mark.parametrize("step", ["unarchive: {format: csv}", "mapping: root = content().parse_csv()"])
def test_a_step_warns_once_of_another_delimiter(tmp_path, step):
    flow = f"pipeline: {{processors: [mapping: root = this, {step}]}}"
    (tmp_path / "in.jsonl").write_text('"a|b\\n1|2"\n' * 2)
    assert run(tmp_path, flow, "", "-i", "in.jsonl").stderr.count("the delimiter looks like '|'") == 1


def test_the_csv_input_lists_its_columns(tmp_path):
    flow = "input: {csv: {paths: [in.csv], batch_count: 2}}\n" + mapping("root = @header")
    assert run(tmp_path, flow, "b,a\n1,2\n").stdout == '["b","a"]\n'


def test_a_failed_row_is_on_record_with_its_text(tmp_path):
    assert run(tmp_path, ECHO, 'a,b\r\n1,"x"y\r\n2,z\r\n', "-i", "in.csv").returncode == 3
    assert json.loads(fanfold("runs", "failures", "last").stdout)["item"] == '1,"x"y'


def test_a_resume_keeps_the_options(tmp_path):
    flow = mapping("root = [this.column_1.number(), this.column_2]")
    options = (
        "-i",
        "in.csv",
        "-o",
        "out.jsonl",
        "--max-failures",
        "0",
        "--no-header",
        "--no-quotes",
        "--delimiter",
        "tab",
    )
    text = "x\t\n" + '1\t"a\n' * 5000 + "end\n"
    assert run(tmp_path, flow, text, *options, "--footer-rows", "1").returncode == 1
    assert fanfold("runs", "resume", "last", cwd=tmp_path).returncode == 3
    assert (tmp_path / "out.jsonl").read_text() == '[1,"\\"a"]\n' * 5000


@pytest.mark.parametrize("options", [["-i", "in.csv", "--delimiter", "ab"], ["--data", "1", "--no-header"]])
def test_options_that_cannot_apply_are_refused(tmp_path, options):
    assert run(tmp_path, ECHO, "", *options).returncode == 2

"""Workbooks in and out: a sheet is read by the rules of a table, and what is written stays what it was."""

import csv
import datetime
import zipfile
from decimal import Decimal
from pathlib import Path

import openpyxl
import pytest
import xlsxwriter
from support.cli import fanfold, json_lines
from support.files import ECHO, Collector, write

from fanfold import runs
from fanfold.base import limits
from fanfold.base.errors import Abort, UsageError
from fanfold.base.exact_floats import ExactFloat
from fanfold.connectors import files
from fanfold.formats.cells import as_texts
from fanfold.formats.csv import SheetOptions
from fanfold.formats.json import BodyFormat
from fanfold.formats.xlsx import writing
from fanfold.runtime.log import send_logs_to

HEADER, DATA = ["sku", "name", "qty"], [["007", "Zoë", 3], ["8", None, 2.5]]
ROWS = [dict(zip(HEADER, row, strict=True)) for row in DATA]


@pytest.fixture(autouse=True)
def in_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def save(rows, prepare=lambda sheet: None):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    prepare(book.active)
    book.save("a.xlsx")


def read(path="a.xlsx", **options):
    """Gives each row, or the error of one that failed."""
    rows = Collector().read(files.input_source([path], None, None, str, SheetOptions(**options)))
    return [row.partition(", ")[2] if isinstance(row, str) else row for row in rows]


def indented(rows, columns=2):
    return [[None] * columns + row for row in rows]


def formatted_far_away(sheet):
    sheet["XFD1048576"].number_format = "0.00"


HABITS = {
    "clean": ([HEADER, *DATA], None),
    "a merged title": ([["Stock at the end of March"], [], HEADER, *DATA], lambda sheet: sheet.merge_cells("A1:C1")),
    "a margin": ([[], [], *indented([HEADER, *DATA])], None),
    "a title in the margin": ([["Stock at the end of March"], [], *indented([HEADER, *DATA])], None),
    "empty rows": ([HEADER, [], DATA[0], [" "], DATA[1], []], None),
    "padded names": ([[" sku", "name ", "qty"], *DATA], None),
    "a formatted cell far away": ([HEADER, *DATA], formatted_far_away),
}


@pytest.mark.parametrize(("rows", "prepare"), HABITS.values(), ids=HABITS)
def test_the_habits_of_people_change_nothing(rows, prepare):
    save(rows, prepare or (lambda _: None))
    assert repr(read()) == repr(ROWS)


TABLES = {
    "totals": ([HEADER, *DATA, ["Total", None, 5.5]], [{}, {"footer_rows": 1}, {"footer_rows": 0}]),
    "units": ([HEADER, [None, None, "kg"], *DATA], [{}, {"header_row": 1}]),
    "a repeated header": ([HEADER, DATA[0], HEADER, DATA[1]], [{}, {"no_header": True}]),
    "no header": ([[1, 2.5], [3, 4.5], [5, 6.5]], [{}, {"no_header": True}, {"header_row": 2}, {"header_row": 9}]),
    "no header, with a margin": ([[], *indented([[1, 2.5], [3, 4.5]])], [{"no_header": True}]),
    "two headers": ([["id", "first"], ["code", "name", "qty"], ["a", "b", 1], ["c", "d", 2]], [{}, {"header_row": 2}]),
    "repeated and missing names": ([["id", "id", None, "n"], [1, 2, 3, 4], [5, 6, 7, 8]], [{}]),
    "a note beside a row": ([HEADER, [*DATA[0], None, "check"], DATA[1]], [{}]),
    "years": ([["town", 2030, 2031], ["Ely", 4, 5], ["Ayr", 6, 7]], [{}]),
}


@pytest.mark.parametrize(("rows", "options"), TABLES.values(), ids=TABLES)
def test_a_sheet_is_read_as_its_csv_would_be(rows, options):
    def outcome(path, options):
        try:
            found = read(path, **options)
        except Abort as refusal:
            return str(refusal).removeprefix(path)
        return [row if isinstance(row, str) else dict(zip(row, as_texts(row.values()), strict=True)) for row in found]

    save(rows)
    with open("a.csv", "w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows(row + [None] * (max(map(len, rows)) - len(row)) for row in rows)
    assert [outcome("a.xlsx", each) for each in options] == [outcome("a.csv", each) for each in options]


@pytest.mark.parametrize("from_1904", [False, True])
def test_cells_keep_their_types(from_1904):
    cells = {
        "2031-03-09": datetime.date(2031, 3, 9),
        "2031-03-09T14:05:30": datetime.datetime(2031, 3, 9, 14, 5, 30),
        "14:05:00": datetime.time(14, 5),
        "PT36H5M": datetime.timedelta(hours=36, minutes=5),
        "#DIV/0!": "#DIV/0!",
        "two\nlines ": "two\nlines ",
        True: True,
        -3: -3.0,
        1e20: 1e20,
    }

    def set_epoch(sheet):
        sheet.parent.epoch = datetime.datetime(1904, 1, 1) if from_1904 else sheet.parent.epoch

    save([list("abcdefghi"), list(cells.values())], set_epoch)
    assert repr(list(read(header_row=1)[0].values())) == repr(list(cells))


def test_a_formula_gives_its_result():
    with xlsxwriter.Workbook("a.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_row(0, 0, ["id", "twice", "ratio", "note"])
        sheet.write_number(1, 0, 2)
        sheet.write_formula(1, 1, "=A2*2", None, 4)
        sheet.write_formula(1, 2, "=1/0", None, "#DIV/0!")
    assert read() == [{"id": 2, "twice": 4, "ratio": "#DIV/0!", "note": None}]


def test_a_formula_that_was_never_calculated_fails_its_row():
    save([["id", "twice"], [1, 2], [2, "=A3*2"], [3, None], ["=SUM(A2:A4)"]])
    cure = "has no stored result; open the workbook in a spreadsheet program and save it"
    assert read() == [
        {"id": 1, "twice": 2},
        f"row 3: the formula in B3 {cure}",
        {"id": 3, "twice": None},
        f"row 5: the formula in A5 {cure}",
    ]


def test_the_first_sheet_that_shows_data_is_read_unless_another_is_named():
    def add_sheets(first):
        first.title, first.sheet_state = "Hidden", "hidden"
        first.parent.create_sheet("Empty")
        stock = first.parent.create_sheet("Stock")
        for row in HEADER, *DATA:
            stock.append(row)

    save([["secret"], ["x"]], add_sheets)
    assert (read(), read(sheet="Hidden"), read(sheet="Empty")) == (ROWS, [{"secret": "x"}], [])
    with pytest.raises(Abort, match="no sheet `stock`; did you mean `Stock`"):
        read(sheet="stock")


def test_a_first_sheet_that_may_be_a_cover_is_refused_and_any_other_draws_a_warning():
    def add_stock(first):
        stock = first.parent.create_sheet("Stock")
        for row in HEADER, *DATA:
            stock.append(row)

    save([["Exported from the shop"], ["on Monday"]], add_stock)
    with pytest.raises(Abort, match="`Sheet` or `Stock`; say which with --sheet"):
        read()
    save([HEADER, DATA[0]], add_stock)
    send_logs_to(lambda level, message, _: said.append((level, message)))
    said = []
    assert read() == ROWS[:1]
    assert said == [("warning", "a.xlsx: the sheet `Sheet` is read, and not `Stock`; say which with --sheet")]


@pytest.mark.parametrize(
    "flow",
    [
        "input: {file: {paths: [a.xlsx], scanner: {xlsx: {sheet: Sheet, footer_rows: 1}}}}",
        "workflows: [{id: a, trigger: 'file://a.xlsx?footer-rows=1', steps: [transform: {starlang: body()}]}]",
    ],
)
def test_a_flow_s_own_input_takes_the_options(flow):
    save([HEADER, *DATA, ["Total", None, 5.5]])
    Path("flow.yaml").write_text(flow)
    assert runs.start("flow.yaml", output="out.jsonl").status == "succeeded"
    assert json_lines(Path("out.jsonl").read_text()) == ROWS


def rewrite_sheet(change):
    with zipfile.ZipFile("a.xlsx") as old:
        parts = {name: old.read(name) for name in old.namelist()}
    with zipfile.ZipFile("a.xlsx", "w") as new:
        for name, content in parts.items():
            new.writestr(name, change(content) if "worksheets" in name else content)


DAMAGE = {
    "truncated": lambda: Path("a.xlsx").write_bytes(Path("a.xlsx").read_bytes()[:-100]),
    "a sheet cut short": lambda: rewrite_sheet(lambda xml: xml[: xml.rindex(b"<row")]),
    "a changed byte": lambda: (
        rewrite_sheet(bytes),
        Path("a.xlsx").write_bytes(Path("a.xlsx").read_bytes().replace(b"<v>2.5<", b"<v>2.6<")),
    ),
    "text": lambda: Path("a.xlsx").write_text("a,b\n1,2\n"),
    "empty": lambda: Path("a.xlsx").write_text(""),
    "another archive": lambda: zipfile.ZipFile("a.xlsx", "w").close(),
}


@pytest.mark.parametrize("damage", DAMAGE.values(), ids=DAMAGE)
def test_a_damaged_workbook_is_an_error(damage):
    save([HEADER, *DATA])
    damage()
    with pytest.raises(Abort, match=r"not an \.xlsx workbook, or it is damaged"):
        read()


def test_a_stray_cell_in_the_far_corner_is_refused_before_it_takes_all_memory():
    save([HEADER, *DATA], lambda sheet: sheet.cell(1_048_576, 16_384, "x"))
    with pytest.raises(Abort, match=r"too many cells.*stray cell"):
        read()


def test_a_workbook_that_unpacks_to_too_much_is_refused(monkeypatch):
    save([HEADER, *DATA])
    monkeypatch.setattr(limits, "WORKBOOK_BYTES", 1000)
    with pytest.raises(Abort, match="workbook size limit"):
        read()


def written(*blocks, sink=None):
    """Gives the sheet's rows, and the cause of each refusal."""
    refused = write(sink or files.output_sink("a.xlsx", BodyFormat()), *blocks)
    return list(openpyxl.load_workbook("a.xlsx").active.values), [str(error) for each in refused for _, error in each]


CELLS = {
    "a formula": ("=1+1", "=1+1"),
    "an array formula": ("{=A1}", "{=A1}"),
    "a link": ("http://example.com", "http://example.com"),
    "markup": ("<r>a & b</r>", "<r>a & b</r>"),
    "spaces": (" a\n", " a\n"),
    "fifteen digits": (999_999_999_999_999, 999_999_999_999_999),
    "sixteen digits": (4_111_111_111_111_111, "4111111111111111"),
    "a float of 17 digits": (0.1 + 0.2, 0.1 + 0.2),
    "a long decimal": (ExactFloat("12345678901234567.89"), "12345678901234567.89"),
    "a short decimal": (Decimal("19.90"), 19.9),
    "a boolean": (False, False),
    "an object": ({"a": [ExactFloat("1.00000000000000000001")]}, '{"a":[1.00000000000000000001]}'),
    "the longest text": ("x" * 32_767, "x" * 32_767),
}


@pytest.mark.parametrize(("value", "cell"), CELLS.values(), ids=CELLS)
def test_a_cell_holds_its_value_exactly(value, cell):
    assert repr(written([{"=a": value}])) == repr(([("=a",), (cell,)], []))
    assert "f" not in {each.data_type for each in openpyxl.load_workbook("a.xlsx").active["A"]}
    assert read(header_row=1) == [{"=a": cell}]


def test_control_characters_survive():
    written([{"a": (text := "\0\r\x1b_x0041_")}])
    assert read(header_row=1) == [{"a": text}]


@pytest.mark.parametrize(
    ("bad", "cause"),
    [("x" * 32_768, "32,767"), ("😀" * 16_384, "32,767"), (["x"] * 9000, "32,767"), (float("inf"), "no cell can hold")],
    ids=["text", "emoji", "an array", "infinity"],
)
def test_what_no_cell_holds_fails_alone(bad, cause):
    rows, [refusal] = written([{"a": 1}, {"new": 2, "a": bad}, {"a": 3}], [{"late": True}])
    assert cause in refusal
    assert rows == [("a", "late"), (1, None), (3, None), (None, True)]


def test_rows_beyond_the_last_fail(monkeypatch):
    monkeypatch.setattr(writing, "MOST_ROWS", 3)
    rows, refused = written([{"a": number} for number in range(4)])
    assert (rows, len(refused), "the sheet is full" in refused[0]) == ([("a",), (0,), (1,)], 2, True)


def test_rows_are_added_only_to_a_workbook_that_no_other_program_has_saved():
    written([{"a": "007", "b": 1e15}])
    rows, _ = written([{"c": 2}], sink=files.file_sink("a.xlsx", BodyFormat()))
    assert rows == [("a", "b", "c"), ("007", 1e15, None), (None, None, 2)]
    openpyxl.load_workbook("a.xlsx").save("a.xlsx")
    with pytest.raises(UsageError, match="another program has saved"):
        written([{"c": 3}], sink=files.file_sink("a.xlsx", BodyFormat()))


def test_csv_for_programs_has_no_apostrophe_after_a_retry_too():
    Path("flow.yaml").write_text("pipeline: {processors: [mutation: root.n = 6 / this.n]}")
    Path("in.jsonl").write_text('{"@a": "=1", "n": 1}\n{"@a": "+44 20", "n": 0}\n')
    assert fanfold("run", "flow.yaml", "-i", "in.jsonl", "-o", "out.csv", "--no-apostrophe").returncode == 3
    Path("flow.yaml").write_text(ECHO)
    runs.retry("last")
    assert Path("out.csv").read_text("utf-8-sig").splitlines() == ["@a,n", "=1,6", "+44 20,0"]

"""A CSV saved from a spreadsheet leads to one call for each row, and to a CSV of the results."""

import csv
import io
from urllib.parse import unquote

import pytest
from support.cli import fanfold

HEADER = ["Customer ID", "Name", "Team", "Note"]
ROWS = [[f"{number:05}", "Zoë", "A/B & C", f'said "hi"\nline {number}'] for number in range(2000)]
BAD, REFUSED = 700, "01500"
FLOW = """\
pipeline:
  processors:
    - branch:
        processors:
          - http:
              url: SERVICE/teams/${! this.Team }/${! this."Customer ID" }
              retries: 0
        result_map: root.result = this.score
    - catch:
        - mutation: root.error = error()
"""


@pytest.fixture
def run(tmp_path, service):
    service.respond = lambda request: (404, {}) if request.path.endswith(REFUSED) else (200, {"score": "=1+1"})

    def run_sheet(*options, rows=ROWS, delimiter=";", title=(), encoding="utf-8-sig", flow=FLOW):
        rows = [[*row, "stray"] if number == BAD else row for number, row in enumerate(rows)]
        with (tmp_path / "in.csv").open("w", encoding=encoding, newline="") as file:
            csv.writer(file, delimiter=delimiter).writerows([*title, HEADER, *rows, [""] * 4, [""] * 4])
        (tmp_path / "flow.yaml").write_text(flow.replace("SERVICE", service.url))
        return fanfold("run", "flow.yaml", "-i", "in.csv", "-o", "out.csv", *options, cwd=tmp_path)

    return run_sheet


def calls(service):
    return sorted(([*map(unquote, request.path.split("/"))], request.json()) for request in service.requests)


def expected_calls(rows):
    return [(["", "teams", "A/B & C", row[0]], dict(zip(HEADER, row, strict=True))) for row in rows]


def results(tmp_path):
    text = (tmp_path / "out.csv").read_bytes().decode()
    assert text.startswith("\ufeff")
    return list(csv.reader(io.StringIO(text[1:], "")))


def test_each_sound_row_is_one_call_and_one_row_of_results(run, service, tmp_path):
    done, sound = run(), ROWS[:BAD] + ROWS[BAD + 1 :]
    assert done.returncode == 3 and f"row {BAD + 2}: it has 5 cells" in done.stderr
    assert calls(service) == expected_calls(sound)
    header, *rows = results(tmp_path)
    assert header == [*HEADER, "result", "error"]
    assert [row[:4] for row in rows] == sound
    assert all(row[4:] == ["'=1+1", ""] for row in rows if row[0] != REFUSED)
    assert [(row[4], "404" in row[5]) for row in rows if row[0] == REFUSED] == [("", True)]


@pytest.mark.parametrize("saved", [{"delimiter": ","}, {"delimiter": "\t"}, {"title": [["Customers", "", "", ""], []]}])
def test_other_ways_to_save_it_give_the_same_calls(run, service, saved):
    assert run(rows=ROWS[:20], **saved).returncode == 0
    assert calls(service) == expected_calls(ROWS[:20])


def test_a_dry_run_prints_the_first_three_requests_and_sends_none(run, service, tmp_path, fanfold_home):
    done = run("--dry-run")
    requests = [line for line in done.stdout.splitlines() if line.startswith(("POST", "WRITE"))]
    assert requests == [f"POST {service.url}/teams/A%2FB%20%26%20C/{row[0]}" for row in ROWS[:3]]
    assert (done.returncode, done.stdout.count("Zoë"), service.requests) == (0, 3, [])
    assert not (tmp_path / "out.csv").exists() and not fanfold_home.exists()


@pytest.mark.parametrize("options", [[], ["--dry-run"]])
def test_a_misspelt_column_gives_one_message_with_the_cure(run, service, options):
    done = run(*options, flow=FLOW.replace("Customer ID", "Costumer ID"))
    assert (done.returncode, done.stderr.count("did you mean `Customer ID`?"), service.requests) == (1, 1, [])


def test_a_windows_1252_file_gives_one_message_with_the_cure(run, service):
    done = run(encoding="cp1252")
    assert (done.returncode, done.stderr.count("--encoding"), service.requests) == (1, 1, [])
    assert run("--encoding", "cp1252", encoding="cp1252", rows=ROWS[:20]).returncode == 0
    assert calls(service) == expected_calls(ROWS[:20])


def test_a_retry_adds_its_rows_and_their_new_columns(run, service, tmp_path):
    assert run(rows=ROWS[1499:1502], flow=FLOW.partition("    - catch")[0]).returncode == 3
    (tmp_path / "flow.yaml").write_text(FLOW.replace("SERVICE", service.url))
    assert fanfold("runs", "retry", "last", cwd=tmp_path).returncode == 0
    header, *rows = results(tmp_path)
    assert header == [*HEADER, "result", "error"]
    assert [(row[0], bool(row[5])) for row in rows] == [("01499", False), ("01501", False), (REFUSED, True)]

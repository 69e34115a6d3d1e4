"""`window` and `group` in a Python flow."""

import json
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path

import pytest
from support.cli import fanfold as command
from support.cli import json_lines, wait_until

import fanfold
from fanfold.base.diagnostics import FlowError

EVENTS = [{"id": id, "at": at} for id, at in enumerate([10, 70, 50, 125])]
PARTS = [
    {"order": order, "part": part, "of": of} for order, part, of in [(7, 1, 2), (8, 0, 2), (7, 1, 2), (7, 0, None)]
]


@pytest.fixture(autouse=True)
def in_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def ids(window):
    return window["end"][14:19], [item["id"] for item in window["items"]]


def counts(summary):
    return summary.succeeded, summary.failed, summary.dropped, summary.pending


def written():
    return json_lines(Path("out.jsonl").read_text())


@pytest.mark.parametrize(
    "time", ["at", lambda event: datetime.fromtimestamp(event["at"], UTC)], ids=["path", "function"]
)
def test_windows_tumble(time):
    assert list(fanfold.read(EVENTS).window(60, time).map(ids)) == [("01:00", [0, 2]), ("02:00", [1]), ("03:00", [3])]


def test_windows_slide_over_what_the_steps_before_leave():
    flow = fanfold.read(EVENTS).filter(lambda event: event["id"] < 3).window(60, "at", slide=30).map(ids)
    assert list(flow) == [("00:30", [0]), ("01:00", [0, 2]), ("01:30", [1, 2]), ("02:00", [1])]


def test_an_iterator_is_gathered_by_the_time_of_arrival():
    assert [item for window in fanfold.read(iter(range(500))).window(3600) for item in window["items"]] == [*range(500)]


def test_parts_rejoin_and_a_repeat_is_dropped():
    summary = fanfold.read(PARTS).group("order", "of", member="part").write("out.jsonl").run()
    assert written() == [
        {"key": "7", "complete": True, "items": [PARTS[0], PARTS[3]]},
        {"key": "8", "complete": False, "items": [PARTS[1]]},
    ]
    assert counts(summary) == (3, 0, 1, 0)


def test_a_group_can_be_split_again_and_keeps_its_values():
    values = [Decimal("1.10"), {1, 2}, datetime(2020, 1, 1), b"x"]
    flow = fanfold.read(values).group(lambda _: "all", 4).split("items").map(lambda item, group: (group["key"], item))
    assert list(flow) == [("all", value) for value in values]


@pytest.mark.parametrize("broken", ["before", "after"])
def test_a_failure_on_either_side_can_be_retried(broken):
    faults = {broken}

    def check(side, id):
        if side in faults and id == 1:
            raise ValueError("not now")

    flow = (
        fanfold.read(EVENTS)
        .call(lambda event: check("before", event["id"]) or event)
        .window(60, "at")
        .call(lambda window: check("after", window["items"][0]["id"]) or ids(window))
    )
    summary = flow.write("out.jsonl").run()
    assert (counts(summary), len(written())) == ((3, 1, 0, 0), 2)
    faults.clear()
    assert fanfold.runs.retry(summary.run).status == "succeeded"
    assert sorted(written()) == [["01:00", [0, 2]], ["02:00", [1]], ["03:00", [3]]]


@pytest.mark.parametrize("at", [None, "soon", 1.7e15, datetime(2020, 1, 1)], ids=str)
def test_an_item_without_a_time_fails_alone(at):
    summary = fanfold.read([*EVENTS, {"id": 9, "at": at}]).window(60, "at").write("out.jsonl").run()
    assert counts(summary) == (4, 1, 0, 0)


def test_an_open_group_survives_a_crash_with_its_types(started):
    Path("flow.py").write_text(
        "import decimal, fanfold\n"
        "flow = fanfold.read('in*.jsonl').map(decimal.Decimal).group(lambda _: 1, 2).map(repr).write('out.jsonl')"
    )
    Path("in1.jsonl").write_text("1\n")
    first = started("run", "flow.py", "--watch")
    wait_until(lambda: [run.pending for run in fanfold.runs.history()] == [1])
    first.kill()
    first.wait()
    Path("in2.jsonl").write_text("2\n")
    started("run", "flow.py", "--watch")
    wait_until(lambda: Path("out.jsonl").exists() and Path("out.jsonl").read_text().endswith("\n"))
    assert "[Decimal('1'), Decimal('2')]" in Path("out.jsonl").read_text()


def test_the_tools_know_them():
    Path("flow.py").write_text("import fanfold\nflow = fanfold.read([1]).map(abs).group(str, 1)")
    assert [command(tool, "flow.py").returncode for tool in ("check", "explain")] == [0, 0]
    expected = {"key": "2", "complete": True, "items": [2]}
    assert json.loads(command("run", "flow.py", "--data", "-2", "-o", "-").stdout) == expected
    assert fanfold.load("flow.py").run(-2).value == expected


@pytest.mark.parametrize(
    "build",
    [
        lambda flow: flow.split().window(1),
        lambda flow: flow.split().window(1).gather(),
        lambda flow: flow.batch(2).group("a", 2),
        lambda flow: flow.window(1).group("end", 2),
        lambda flow: flow.window(1).batch(2),
    ],
)
def test_a_buffer_in_the_wrong_place_is_refused(build):
    with pytest.raises(FlowError, match=r"whole records|only one|by itself"):
        list(build(fanfold.read([])))


@pytest.mark.parametrize(
    "build",
    [
        lambda flow: flow.window(0),
        lambda flow: flow.window("1m"),
        lambda flow: flow.window(1, slide=2),
        lambda flow: flow.window(1, lateness=-1),
        lambda flow: flow.group("a"),
        lambda flow: flow.group("a", 0),
    ],
)
def test_options_that_cannot_work_are_refused(build):
    with pytest.raises((TypeError, ValueError)):
        build(fanfold.read([]))

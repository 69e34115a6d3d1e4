import json
import random
from decimal import Decimal

import pytest
from support.cli import free_port, json_lines, wait_for_port
from support.client import ask

from fanfold import runs
from fanfold.base.errors import ItemError
from fanfold.runtime import rejoining

STEPS = """
    steps:
      - aggregate:
          correlation: body().order
          completion-size: {starlang: body().of}
          member-key: {starlang: body().part}
          steps:
            - transform: {starlang: '[property("HelixAggregatedKey"), payload map $.part]'}
            - target: file://groups.jsonl
"""


def part(order, number, of, **more):
    return {"order": order, "part": number, "of": of, **more}


@pytest.fixture
def groups(space, monkeypatch):
    monkeypatch.chdir(space.folder)
    return lambda: [(key, parts) for key, parts in json_lines((space.folder / "groups.jsonl").read_text())]


def rejoin(space, parts):
    space.prepare("workflows:\n  - id: w\n    trigger: {uri: 'direct://w'}" + STEPS, parts)
    return runs.start(space.flow, input=space.input, output=space.output)


def test_parts_rejoin_in_any_order_however_often_they_come(space, groups):
    draw = random.Random(7)
    sizes = {f"o{order}": draw.randint(1, 5) for order in range(40)}
    parts = [part(order, n, of) for order, of in sizes.items() for n in range(of) for _ in range(draw.randint(1, 3))]
    draw.shuffle(parts)
    assert rejoin(space, parts).status == "succeeded"
    assert sorted((key, sorted(found)) for key, found in groups()) == sorted((k, [*range(n)]) for k, n in sizes.items())


def test_it_is_enough_if_one_member_knows_the_size(space, groups):
    rejoin(space, [part("A", 0, None), part("A", 2, "3"), part("A", 1, None), part("A", 3, None)])
    assert groups() == [("A", [0, 2, 1]), ("A", [3])]


def test_keys_may_be_used_again_for_other_content(space, groups):
    rejoin(space, [part("A", 0, 1, day=1), part("A", 0, 1, day=1), part("A", 0, 1, day=2)])
    assert groups() == [("A", [0]), ("A", [0])]


def test_only_so_many_members_are_remembered(space, groups, monkeypatch):
    monkeypatch.setattr(rejoining, "MEMBERS_REMEMBERED", 1)
    rejoin(space, [part(order, 0, 1) for order in "AABA"])
    assert [key for key, _ in groups()] == ["A", "B", "A"]


@pytest.mark.parametrize(
    "size", [0, -1, 1.5, True, "two", "", [2], float("inf"), float("nan"), "9" * 5000], ids=lambda v: str(v)[:5]
)
def test_a_size_that_is_no_count_is_refused(size):
    with pytest.raises(ItemError, match="`size` must give a whole number"):
        rejoining.group_size(size, "size")


def test_a_size_may_be_any_kind_of_number():
    assert {rejoining.group_size(size, "size") for size in (2, 2.0, Decimal(2), "2")} == {2}


@pytest.mark.parametrize("stop", ["kill", "terminate"])
def test_a_restarted_server_knows_its_open_groups_and_its_past_members(space, groups, started, stop):
    port = free_port()
    space.flow.write_text("workflows:\n  - id: w\n    trigger: {uri: 'http://127.0.0.1:1/in'}" + STEPS)
    for parts in [part("A", 0, 2), part("B", 0, 1)], [part("A", 0, 2), part("B", 0, 1), part("A", 1, None)]:
        server = started("run", space.flow, "--listen", port)
        wait_for_port(port)
        assert all(
            ask(port, "/in", json.dumps(each), headers={"content-type": "application/json"}).status < 300
            for each in parts
        )
        getattr(server, stop)()
        server.wait()
    assert groups() == [("B", [0]), ("A", [0, 1])]


def test_past_members_keep_a_run_going_only_for_a_flow_that_has_their_step(space, groups, started):
    port, said = free_port(), []
    for steps in STEPS, STEPS, "\n    steps: [{transform: {starlang: '1'}}]":
        space.flow.write_text("workflows:\n  - id: w\n    trigger: {uri: 'http://127.0.0.1:1/in'}" + steps)
        server = started("run", space.flow, "--listen", port)
        wait_for_port(port)
        assert ask(port, "/in", json.dumps(part("B", 0, 1)), headers={"content-type": "application/json"}).status < 300
        server.terminate()
        said.append(server.communicate()[1])
    assert ["carrying on" in each for each in said] == [False, True, False]
    assert "open groups" not in said[1]

"""`sql_raw` with several statements for each item."""

import json

import pytest
from support.cli import fanfold

import fanfold as library

REPLACE = [
    {"query": "DELETE FROM t WHERE id = $1", "args_mapping": "[this.id]"},
    {"query": "INSERT INTO t VALUES ($1, $2)", "args_mapping": "[this.id, this.v]"},
]
RECORDS = [{"id": 1, "v": "old"}, {"id": 2, "v": "kept"}, {"id": 1, "v": "new"}, {"id": 2, "v": None}]
TABLE = "CREATE TABLE IF NOT EXISTS t (id int PRIMARY KEY, v text NOT NULL)"


@pytest.fixture(params=["sqlite", "postgres"])
def on(request, tmp_path):
    dsn = f"file:{tmp_path}/shop.db" if request.param == "sqlite" else request.getfixturevalue("linked").dsn
    return {"driver": request.param, "dsn": dsn, "init_statement": TABLE}


def processor(fields):
    return json.dumps({"pipeline": {"processors": [{"sql_raw": fields}]}})


def table(space, on):
    space.flow.write_text(processor(on | {"query": "SELECT id, v FROM t ORDER BY id"}))
    return [(row["id"], row["v"]) for row in library.load(space.flow).run({}).value]


@pytest.mark.parametrize("role", ["output", "processor"])
def test_an_items_statements_commit_together_and_in_order(space, on, role):
    fields = on | {"queries": REPLACE}
    space.prepare(json.dumps({"output": {"sql_raw": fields}}) if role == "output" else processor(fields), RECORDS)
    summary = library.runs.start(space.flow, input=space.input, concurrency=1)
    assert (summary.succeeded, summary.failed, table(space, on)) == (3, 1, [(1, "new"), (2, "kept")])


@pytest.mark.parametrize(("exec_only", "expected"), [(False, [{"v": "old"}]), (True, RECORDS[0])])
def test_query_comes_first_and_the_last_statement_gives_the_rows(space, on, exec_only, expected):
    space.flow.write_text(
        processor(on | REPLACE[1] | {"queries": [{"query": "SELECT v FROM t", "exec_only": exec_only}]})
    )
    assert library.load(space.flow).run(RECORDS[0]).value == expected


def test_a_python_flow_names_the_values_by_their_paths(space, on):
    queries = [each | {"args_mapping": paths} for each, paths in zip(REPLACE, ["id", "id,v"], strict=True)]
    assert library.read(RECORDS).write("sql_raw://", queries=queries, **on).run().failed == 1
    assert table(space, on) == [(1, "new"), (2, "kept")]


def test_a_dry_run_shows_the_transaction(space):
    space.flow.write_text(json.dumps({"output": {"sql_raw": {"driver": "sqlite", "dsn": "x", "queries": REPLACE}}}))
    assert '[1,"old"]' in fanfold("run", space.flow, "--dry-run", "--data", json.dumps(RECORDS[0])).stdout


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({}, "give `query` or `queries`"),
        ({"queries": [{"query": "SELECT ${! this }"}]}, "not interpolated"),
        ({"queries": REPLACE, "args_mapping": "[1]"}, "goes with a `query`"),
        ({"queries": [REPLACE[0] | {"exec_only": False}, REPLACE[1]]}, "only the last"),
    ],
)
def test_statements_that_cannot_work_are_refused(space, fields, words):
    space.flow.write_text(processor({"driver": "sqlite", "dsn": ":memory:"} | fields))
    done = fanfold("check", space.flow)
    assert done.returncode and words in done.stdout + done.stderr

import json
import subprocess
import sys
from decimal import Decimal

import pytest
from support.cli import fanfold, free_port, json_lines
from support.json_values import LONG, exact_lines
from support.stores import PASSWORD

import fanfold as api
from fanfold.connectors.sql import with_named_values, with_positional_values

TABLE = "CREATE TABLE t (id bigint PRIMARY KEY, name text NOT NULL)"
ROW = {"table": "t", "columns": ["id", "name"], "args_mapping": "[this.id, this.name]"}
HOSTILE = "x'); DROP TABLE t; -- $1 ? %s \\ Zoë"


def on(database, **fields):
    return {"driver": database.driver, "dsn": database.dsn, **fields}


def processors(*listed):
    return json.dumps({"pipeline": {"processors": listed}})


def run(space, flow, records, *options):
    return fanfold(*space.prepare(json.dumps(flow), records)[:4], *options)


def helix(database, *steps):
    return json.dumps({"steps": steps}).replace("DSN", database.dsn.replace("%", "%25").replace("?", "%3F"))


@pytest.mark.parametrize("place", ["output", "processor"])
def test_one_refused_row_fails_alone_and_can_be_retried(space, database, place):
    insert = {"sql_insert": on(database, **ROW, init_statement=TABLE.replace("TABLE", "TABLE IF NOT EXISTS"))}
    flow = {"output": insert} if place == "output" else {"pipeline": {"processors": [insert]}}
    records = [{"id": 2**62 + n, "name": None if n in (7, 800) else HOSTILE} for n in range(1000)]
    assert run(space, flow, [*records, records[0], {"id": 2**70, "name": ""}]).returncode == 3
    assert database.rows("SELECT * FROM t ORDER BY id") == [(r["id"], HOSTILE) for r in records if r["name"]]
    assert [failure["path"] for failure in space.failures()] == [[7], [800], [1000], [1001]]
    space.edit("this.name", "this.name.or('none')".replace("'", '\\"'))
    assert space.retry().returncode == 3
    assert database.rows("SELECT count(*) FROM t") == [(1000,)]


@pytest.mark.parametrize("place", ["output", "processor"])
def test_rows_share_transactions(space, postgres, place):
    postgres.rows(TABLE)
    insert = {"sql_insert": on(postgres, **ROW)}
    flow = {"output": insert} if place == "output" else {"pipeline": {"processors": [insert]}}
    assert run(space, flow, [{"id": n, "name": "a"} for n in range(2000)]).returncode == 0
    ((rows, transactions),) = postgres.rows("SELECT count(*), count(DISTINCT xmin::text) FROM t")
    assert rows == 2000 and transactions <= 100


def test_with_one_write_in_flight_each_batch_is_its_own_transaction(space, postgres):
    postgres.rows(TABLE)
    insert = on(postgres, **ROW, max_in_flight=1, batching={"count": 50})
    assert run(space, {"output": {"sql_insert": insert}}, [{"id": n, "name": "a"} for n in range(2000)]).returncode == 0
    assert postgres.rows("SELECT count(*), count(DISTINCT xmin::text) FROM t") == [(2000, 40)]


def test_upserts_of_one_key_keep_their_order(space, database):
    database.rows(TABLE)
    upsert = on(database, **ROW, suffix="ON CONFLICT (id) DO UPDATE SET name = excluded.name")
    records = [{"id": n % 2, "name": str(n)} for n in range(500)]
    assert run(space, {"output": {"sql_insert": upsert}}, records).returncode == 0
    assert database.rows("SELECT * FROM t ORDER BY id") == [(0, "498"), (1, "499")]


def test_a_missing_table_leaves_the_items_pending_for_a_resume(space, database):
    done = run(space, {"output": {"sql_insert": on(database, **ROW)}}, [{"id": n, "name": "a"} for n in range(9)])
    assert done.returncode == 1 and ("no such table" in done.stderr or "does not exist" in done.stderr)
    database.rows(TABLE)
    assert space.resume().returncode == 0
    assert database.rows("SELECT count(*) FROM t") == [(9,)]


def test_a_table_streams_into_another_of_the_same_database(space, database):
    database.rows(TABLE)
    database.rows("CREATE TABLE copy (id bigint, name text)")
    numbers = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 9000)"
    database.rows(f"{numbers} INSERT INTO t SELECT i, 'why?' FROM n")
    where = {"where": "id > ? AND name = 'why?'", "args_mapping": "[ 10 ]", "suffix": "ORDER BY id"}
    marks = "$1, $2" if database.driver == "postgres" else "?, ?"
    raw = on(database, query=f"INSERT INTO copy VALUES ({marks});", args_mapping="[this.id, this.name]")
    flow = {"input": {"sql_select": on(database, table="t", columns=["*"], **where)}, "output": {"sql_raw": raw}}
    space.flow.write_text(json.dumps(flow))
    assert fanfold("run", space.flow).returncode == 0
    assert database.rows("SELECT * FROM copy") == [(n, "why?") for n in range(11, 9001)]


def test_a_query_is_read_only_as_fast_as_it_is_taken(space, postgres, started):
    endless = "SELECT generate_series(1, 1000000000000) AS n"
    space.flow.write_text(json.dumps({"input": {"sql_raw": on(postgres, query=endless)}}))
    process = started("run", space.flow)
    assert json.loads(process.stdout.readline()) == {"n": 1}
    process.stdout.close()
    process.wait(30)
    assert "Traceback" not in process.stderr.read()


def test_a_query_that_breaks_off_fails_the_run(space, postgres):
    query = "SELECT 1 / (1200 - generate_series(1, 2000)) AS n"
    space.flow.write_text(json.dumps({"input": {"sql_raw": on(postgres, query=query)}}))
    done = fanfold("run", space.flow)
    assert done.returncode == 1 and "after 1,000 rows: PostgreSQL: division by zero" in done.stderr


def test_a_look_up_gives_an_array_of_rows(database):
    database.rows(TABLE)
    database.rows("INSERT INTO t VALUES (1, 'a'), (2, '7')")
    select = on(database, table="t", columns=["id"], where="name = ?", args_mapping="[ this.name ]")
    with api.loads(processors({"sql_select": select})) as flow:
        found = [flow.run({"name": name}).messages[0].json() for name in ("a", 7, "' OR '1'='1")]
    assert found == [[{"id": 1}], [{"id": 2}], []]


def test_values_become_what_their_columns_hold(postgres):
    postgres.rows(
        "CREATE TABLE v (a int, b numeric, c jsonb, d text, e bytea, f timestamptz, g bool, h float8, i uuid)"
    )
    uuid = "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"
    moment = '"2024-01-02T03:04:05Z".ts_parse("2006-01-02T15:04:05Z07:00")'
    values = f'[3.0, this.big, {{"k": [1]}}, content(), "a\\\\b".bytes(), {moment}, true, 0.1, "{uuid}"]'
    query = "INSERT INTO v VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9) RETURNING *"
    with api.loads(processors({"sql_raw": on(postgres, query=query, args_mapping=values)})) as flow:
        (row,) = flow.run(content := '{"big": 123456789012345678901234567890}').messages[0].json()
    big = "123456789012345678901234567890"
    assert list(row.values()) == [3, big, '{"k": [1]}', content, "a\\b", "2024-01-02T03:04:05Z", True, 0.1, uuid]


@pytest.mark.parametrize(("values", "cause"), [("this", "must give an array"), ("[1]", "2"), ("[1, 2, 3]", "2")])
def test_the_wrong_number_of_values_fails_the_item(database, values, cause):
    database.rows(TABLE)
    with api.loads(processors({"sql_insert": on(database, **ROW | {"args_mapping": values})})) as flow:
        assert cause in str(flow.run({}).messages[0].error)


def test_of_several_statements_the_one_with_rows_answers(postgres):
    with api.loads(processors({"sql_raw": on(postgres, query=f"{TABLE}; SELECT count(*) FROM t")})) as flow:
        assert flow.run({}).messages[0].json() == [{"count": 0}]


def test_a_dropped_connection_is_replaced(postgres):
    with api.loads(processors({"sql_raw": on(postgres, query="SELECT pg_backend_pid() AS pid")})) as flow:
        ((first,),) = (message.json() for message in flow.run({}).messages)
        postgres.rows(f"SELECT pg_terminate_backend({first['pid']}, 5000)")
        assert flow.run({}).messages[0].json()[0]["pid"] != first["pid"]


def test_a_unit_of_work_is_one_transaction(space, database):
    database.rows("CREATE TABLE orders (id int)")
    database.rows("CREATE TABLE lines (n int CHECK (n > 0))")
    uri = "sql://?dsn=DSN&transacted=true"
    line = {"target": {"uri": uri, "query": "INSERT INTO lines VALUES (:n)", "parameters": "{n: body()}"}}
    split = {"split": {"starlang": "body().lines", "share-unit-of-work": True, "steps": [line]}}
    flow = helix(database, {"target": {"uri": uri, "query": "INSERT INTO orders VALUES (:id)"}}, split)
    orders = [{"id": 1, "lines": [1, 2]}, {"id": 2, "lines": [3, -1, 4]}, {"id": 3, "lines": [5]}]
    assert space.run(flow, orders).returncode == 3
    assert database.rows("SELECT id FROM orders ORDER BY id") == [(1,), (3,)]
    assert database.rows("SELECT n FROM lines ORDER BY n") == [(1,), (2,), (5,)]


def test_a_helix_query_replaces_the_body_only_with_rows(database, monkeypatch):
    database.rows(TABLE)
    monkeypatch.setenv("SQL_SHOP_DSN", database.dsn)
    insert = {"target": {"uri": "sql://shop", "query": "INSERT INTO t VALUES (:id, :name)"}}
    select = {"target": {"uri": "sql://shop", "query": "SELECT name, ':id' AS mark FROM t WHERE id = :id"}}
    with api.loads(helix(database, insert, select)) as flow:
        assert flow.run({"id": 1, "name": HOSTILE}).value == [{"name": HOSTILE, "mark": ":id"}]
        with pytest.raises(api.RunError, match="`:name`"):
            flow.run({"id": 2})


def test_only_placeholders_are_rewritten():
    text = "SELECT '?', \"?\", $$?$$, E'\\'?', a ?? b, ? -- ?\n, ? /* ? */"
    assert with_positional_values("postgres", text) == "SELECT '?', \"?\", $$?$$, E'\\'?', a ? b, $1 -- ?\n, $2 /* ? */"
    assert with_named_values("postgres", ":a::int, ':b', x[i:j], :a") == ("$1::int, ':b', x[i:j], $2", ("a", "a"))


@pytest.mark.parametrize(
    ("fields", "error"),
    [
        ({"driver": "mysql"}, "not one of sqlite, postgres"),
        ({"unsafe_dynamic_query": True}, "does not support"),
        ({"query": "SELECT ${! this.a }"}, "not interpolated"),
        ({"init_files": ["missing.sql"]}, "cannot read"),
    ],
)
def test_what_is_not_built_is_refused_at_load(fields, error):
    with pytest.raises(api.FlowError, match=error):
        api.loads(processors({"sql_raw": {"driver": "sqlite", "dsn": ":memory:", "query": "SELECT 1"} | fields}))


def test_a_mock_stands_in_for_the_database():
    step = {"label": "find", "sql_raw": {"driver": "sqlite", "dsn": "file:/no/where", "query": "SELECT ?"}}
    step["sql_raw"]["args_mapping"] = "[this.id]"
    with api.loads(processors(step), mocks={"find": lambda request: [{"got": request.values}]}) as flow:
        assert flow.run({"id": 4}).messages[0].json() == [{"got": [4]}]


def test_a_dry_run_shows_the_statement_and_runs_none(space, sqlite):
    flow = {"output": {"sql_insert": on(sqlite, **ROW, init_statement=TABLE)}}
    done = run(space, flow, [{"id": 1, "name": "a"}], "--dry-run")
    assert 'SQL INSERT INTO t (id, name) VALUES (?, ?)\n[1,"a"]' in done.stdout
    assert sqlite.rows("SELECT * FROM sqlite_master") == []


@pytest.mark.parametrize(
    "form", ["postgres://u:{}@127.0.0.1:{}/d", "password='{}' host=127.0.0.1 port={}", "{1} password={0}"]
)
@pytest.mark.parametrize("in_variable", [False, True])
def test_a_password_is_neither_shown_nor_stored(space, fanfold_home, monkeypatch, form, in_variable):
    monkeypatch.setenv("SHOP", dsn := form.format("hunter22", free_port()))
    step = {"sql_raw": {"driver": "postgres", "dsn": "${SHOP}" if in_variable else dsn, "query": "SELECT 1"}}
    done = space.run(processors(step), [{}, {}])
    assert done.returncode == 3 and ("cannot connect" in done.stderr or "the DSN is not" in done.stderr)
    stored = b"".join(path.read_bytes() for path in fanfold_home.rglob("*") if path.is_file())
    assert b"hunter22" not in stored + done.stderr.encode()


def test_tls_is_required_unless_the_dsn_says_otherwise(space, postgres):
    step = {"sql_raw": on(postgres, dsn=postgres.dsn.partition("?")[0], query="SELECT 1")}
    done = space.run(processors(step), [{}])
    assert "add `sslmode=disable`" in done.stderr and PASSWORD not in done.stderr


@pytest.mark.parametrize(
    ("module", "extra", "flow"),
    [
        ("psycopg", "sql", {"output": {"sql_insert": {"driver": "postgres", "dsn": "host=127.0.0.1", **ROW}}}),
        ("s3fs", "s3", {"output": {"file": {"path": "s3://bucket/key"}}}),
        ("fsspec", "s3", {"output": {"aws_s3": {"bucket": "bucket"}}}),
        ("gcsfs", "gcs", {"output": {"gcp_cloud_storage": {"bucket": "bucket"}}}),
        (
            "redis",
            "redis",
            {
                "pipeline": {"processors": [{"dedupe": {"cache": "c", "key": "k"}}]},
                "cache_resources": [{"label": "c", "redis": {"url": "redis://127.0.0.1"}}],
            },
        ),
    ],
)
def test_a_missing_extra_is_named(space, module, extra, flow):
    without = f"import sys; sys.modules[{module!r}] = None; from fanfold.cli import main; main()"
    arguments = space.prepare(json.dumps(flow), [{"id": 1, "name": "a"}])[:4]
    done = subprocess.run([sys.executable, "-c", without, *arguments], capture_output=True, text=True)
    assert done.returncode in (1, 2) and f"the extra `{extra}`: pip install '" in done.stderr
    assert "fanfold[" not in done.stderr
    assert "Traceback" not in done.stderr and not json_lines(done.stdout)


def test_a_numeric_column_keeps_every_digit_both_ways(space, postgres):
    postgres.rows("CREATE TABLE t (id int, amount numeric, whole jsonb)")
    insert = on(postgres, table="t", columns=["id", "amount", "whole"], args_mapping="[this.id, this.amount, this]")
    arguments = space.prepare(json.dumps({"output": {"sql_insert": insert}}), [])[:4]
    space.input.write_text("".join(f'{{"id": {at}, "amount": {text}}}\n' for at, text in enumerate(LONG)))
    assert fanfold(*arguments).returncode == 0
    wanted = list(map(Decimal, LONG))
    stored = postgres.rows("SELECT amount, (whole->>'amount')::numeric FROM t ORDER BY id")
    assert stored == [(number, number) for number in wanted]

    select = on(postgres, query="SELECT amount, 'NaN'::float8 AS ratio FROM t ORDER BY id")
    mapping = {"mutation": "root.number = this.amount.number()"}
    space.flow.write_text(json.dumps({"input": {"sql_raw": select}, "pipeline": {"processors": [mapping]}}))
    rows = exact_lines(fanfold("run", space.flow).stdout)
    assert [(Decimal(row["amount"]), row["number"], row["ratio"]) for row in rows] == [(n, n, "NaN") for n in wanted]


def test_sqlite_is_given_a_long_decimal_as_text(space, sqlite):
    sqlite.rows(TABLE)
    arguments = space.prepare(json.dumps({"output": {"sql_insert": on(sqlite, **ROW)}}), [])[:4]
    space.input.write_text(f'{{"id": 1, "name": {LONG[1]}}}')
    assert fanfold(*arguments).returncode == 0 and sqlite.rows("SELECT name FROM t") == [(LONG[1],)]


def test_a_repeated_column_name_is_numbered(database):
    with api.loads(processors({"sql_raw": on(database, query="SELECT 1 AS id, 2 AS id, 3 AS id_2")})) as flow:
        assert flow.run({}).messages[0].json() == [{"id": 1, "id_3": 2, "id_2": 3}]


@pytest.mark.parametrize(
    ("columns", "row"),
    [
        ("$2 AS a, $1 AS b, $2 AS c", {"a": 2, "b": 1, "c": 2}),
        ("?2 AS a, :1 AS b, '$1' AS c", {"a": 2, "b": 1, "c": "$1"}),
        (":y AS a, @x AS [$1], :y AS c$1", {"a": 1, "$1": 2, "c$1": 1}),
        ("$1 AS a, ? AS b", {"a": 1, "b": 2}),
    ],
)
def test_sqlite_binds_a_numbered_placeholder_to_the_value_of_that_number(sqlite, columns, row):
    with api.loads(processors({"sql_raw": on(sqlite, query=f"SELECT {columns}", args_mapping="[1, 2]")})) as flow:
        assert flow.run({}).messages[0].json() == [row]


def test_sqlite_text_that_is_not_utf8_stays_bytes(space, sqlite):
    query = "SELECT CAST(x'5a6feb' AS TEXT) AS name UNION ALL SELECT 'Zoë'"
    mapping = {"mapping": 'root = [this.name.encode("hex")]'}
    space.flow.write_text(
        json.dumps({"input": {"sql_raw": on(sqlite, query=query)}, "pipeline": {"processors": [mapping]}})
    )
    assert json_lines(fanfold("run", space.flow).stdout) == [["5a6feb"], ["5a6fc3ab"]]


def test_every_transacted_sql_target_joins_the_transaction(space, database):
    uri = "sql://?dsn=DSN&transacted=true&init-statement=CREATE TABLE t (n int CHECK (n > 0))"
    insert = f"sql_insert://t?driver={database.driver}&dsn=DSN&columns=n&args-mapping=[body().b]&transacted=true"
    flow = helix(database, {"target": {"uri": uri, "query": "INSERT INTO t VALUES (:a)"}}, {"target": insert})
    assert space.run(flow, [{"a": 1, "b": 2}, {"a": 3, "b": -4}]).returncode == 3
    assert database.rows("SELECT n FROM t ORDER BY n") == [(1,), (2,)]

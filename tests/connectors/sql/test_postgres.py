"""What is PostgreSQL's own: poolers, policies, triggers and values that Python has no type for."""

import json

import pytest
from support.cli import fanfold, json_lines
from support.flows import each, rows


def on(database, **fields):
    return {"driver": "postgres", "dsn": database.dsn, **fields}


def insert(space, database, count, **fields):
    output = on(database, **{"table": "t", "columns": ["id"], "args_mapping": "[this.id]"} | fields)
    return fanfold(*space.prepare(json.dumps({"output": {"sql_insert": output}}), rows(count))[:4])


def selected(space, database, query):
    space.flow.write_text(json.dumps({"input": {"sql_raw": on(database, query=query)}}))
    done = fanfold("run", space.flow)
    assert done.returncode == 0, done.stderr
    return json_lines(done.stdout)


def test_all_of_it_works_through_a_transaction_pooler(space, pooled):
    pooled.rows("CREATE TABLE t (id int PRIMARY KEY, data bytea); CREATE TABLE copy (LIKE t INCLUDING ALL)")
    pooled.rows("INSERT INTO t SELECT n, 'x' FROM generate_series(1, 400) n")
    look_up = on(pooled, table="t", columns=["*"], where="id = ?", args_mapping="[this.id]")
    other = on(pooled, query="SELECT $1::int AS id, $2::bytea AS data", args_mapping="[this.0.id, this.0.data]")
    upsert = on(pooled, table="copy", columns=["id", "data"], args_mapping="[this.0.id, this.0.data]")
    flow = {
        "input": {"sql_raw": on(pooled, query="SELECT id FROM t WHERE id > $1", args_mapping="[0]")},
        "pipeline": {"processors": [{"sql_select": look_up}, {"sql_raw": other}]},
        "output": {"sql_insert": upsert | {"suffix": "ON CONFLICT (id) DO UPDATE SET data = excluded.data"}},
    }
    space.flow.write_text(json.dumps(flow))
    done = fanfold("run", space.flow)
    assert done.returncode == 0, done.stderr
    assert pooled.rows("SELECT * FROM copy ORDER BY id") == [(n, b"x") for n in range(1, 401)]


def trigger(action):
    return (
        f"CREATE FUNCTION f() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN IF NEW.id = 300 THEN {action}; END IF;"
        " RETURN NEW; END $$; CREATE TRIGGER f BEFORE INSERT ON t FOR EACH ROW EXECUTE FUNCTION f()"
    )


REFUSALS = {
    "policy": (
        "ALTER TABLE t ENABLE ROW LEVEL SECURITY; CREATE POLICY p ON t USING (id <> 300)",
        'new row violates row-level security policy for table "t"',
    ),
    "check": (
        "ALTER TABLE t ADD CONSTRAINT c CHECK (id <> 300)",
        'new row for relation "t" violates check constraint "c"',
    ),
    "deferred key": (
        "ALTER TABLE t ADD CONSTRAINT u UNIQUE (id) INITIALLY DEFERRED; INSERT INTO t VALUES (300)",
        'duplicate key value violates unique constraint "u". Key (id)=(300) already exists.',
    ),
    "trigger": (trigger("RAISE 'not yours' USING ERRCODE = 'insufficient_privilege'"), "not yours"),
    "trigger with a server's code": (trigger("RAISE 'over quota' USING ERRCODE = 'disk_full'"), "over quota"),
    "trigger without its table": (trigger("INSERT INTO gone VALUES (1)"), 'relation "gone" does not exist'),
}


@pytest.fixture
def clerk(postgres, monkeypatch):
    """Flows act as a role to which policies and privileges apply."""
    postgres.rows("DO $$ BEGIN CREATE ROLE clerk; EXCEPTION WHEN duplicate_object THEN END $$")
    postgres.rows("CREATE TABLE t (id int); GRANT USAGE ON SCHEMA public TO clerk; GRANT ALL ON t TO clerk")
    monkeypatch.setenv("PGOPTIONS", "-c role=clerk")


@each("refusal", REFUSALS)
def test_a_refused_row_fails_alone_and_is_logged_once_in_plain_words(space, postgres, clerk, refusal):
    postgres.rows(refusal[0])
    done = insert(space, postgres, 600)
    assert (done.returncode, postgres.rows("SELECT count(*) FROM t WHERE id <> 300")) == (3, [(599,)]), done.stderr
    (failure,) = space.failures()
    assert failure["path"] == [300] and json.dumps(f"PostgreSQL: {refusal[1]}") in json.dumps(failure)
    assert not any(noise in done.stderr for noise in ("psycopg", "pipeline aborted", "Failing row"))


def test_a_missing_privilege_is_no_fault_of_the_rows(space, postgres, clerk):
    postgres.rows("REVOKE INSERT ON t FROM clerk")
    done = insert(space, postgres, 9)
    assert (done.returncode, space.counts()[1]) == (1, 0) and "permission denied for table t" in done.stderr


def test_a_value_of_the_wrong_type_is_named_by_its_place(space, postgres):
    postgres.rows("CREATE TABLE t (id int, n int)")
    done = insert(space, postgres, 1, columns=["id", "n"], args_mapping="[this.id, this.key]")
    assert 'invalid input syntax for type integer: "k0", in the value $2' in done.stderr


CELLS = {
    "'infinity'::timestamptz": "infinity",
    "'-infinity'::timestamp": "-infinity",
    "'infinity'::date": "infinity",
    "'0044-03-15 BC'::timestamp": "0044-03-15 00:00:00 BC",
    "'12020-01-01'::timestamp": "12020-01-01 00:00:00",
    "'2020-01-02 03:04:05.5'::timestamp": "2020-01-02T03:04:05.500000Z",
    "'2020-01-02 03:04:05Z'::timestamptz": "2020-01-02T08:34:05+05:30",
    "'2020-01-02'::date": "2020-01-02",
    "'24:00'::time": "24:00:00",
    "'178000000 years'::interval": "178000000 years",
    "'NaN'::numeric": "NaN",
    "'NaN'::float4": "NaN",
    "'-Infinity'::float8": "-Infinity",
    "ARRAY['infinity'::timestamp]": "{infinity}",
    "tsrange('2020-01-01', 'infinity')": '["2020-01-01 00:00:00",infinity)',
    "ROW(1, 'infinity'::date)": "(1,infinity)",
}


@pytest.mark.parametrize("style", ["ISO", "German"])
def test_every_cell_can_be_read(space, postgres, monkeypatch, style):
    monkeypatch.setenv("PGOPTIONS", f"-c TimeZone=Asia/Kolkata -c DateStyle={style}")
    columns = ", ".join(f'{cell} AS "{cell}"' for cell in CELLS)
    assert selected(space, postgres, f"SELECT {columns}") == [CELLS]

"""A database's trouble is not the item's fault."""

import json

import pytest
from support import tracecat
from support.cli import PATIENT, Said, fanfold, free_port, status_of, wait_for_port, wait_until
from support.flows import each, helix, rows, to_file

import fanfold as api

ON = {"driver": "postgres", "dsn": "${SQL_SHOP_DSN}"}
INSERT = {"sql_insert": ON | {"table": "t", "columns": ["id"], "args_mapping": "[this.id]"}}
RAW = {"sql_raw": ON | {"query": "INSERT INTO t VALUES ($1) RETURNING id", "args_mapping": "[this.id]"}}
NAMED = "INSERT INTO t VALUES (:id)"
ACTION = INSERT["sql_insert"] | {"dsn": "${{ SECRETS.shop.DSN }}", "args_mapping": ["${{ TRIGGER.id }}"]}
WRITERS = {
    "output": json.dumps({"output": INSERT}),
    "insert": json.dumps({"pipeline": {"processors": [INSERT]}}),
    "query": json.dumps({"pipeline": {"processors": [RAW]}}),
    "helix": helix({"target": {"uri": "sql://shop", "query": NAMED}}),
    "helix, transacted": helix({"target": {"uri": "sql://shop?transacted=true", "query": NAMED}}),
    "tracecat": tracecat.workflow(tracecat.action("save", "fanfold.sql_insert", "", ACTION), returns=1),
}
SERVERS = {
    "output": {"input": {"http_server": {"path": "/in"}}, "output": INSERT},
    "query": {"input": {"http_server": {"path": "/in"}}, "pipeline": {"processors": [RAW]}, "output": {"drop": {}}},
}


@pytest.fixture
def shop(linked, monkeypatch):
    linked.rows("CREATE TABLE t (id int, turn serial)")
    monkeypatch.setenv("SQL_SHOP_DSN", linked.dsn)
    monkeypatch.setenv("FANFOLD_SECRET_SHOP_DSN", linked.dsn)
    return linked


def command(space, flow, records):
    return space.prepare(flow, records)[: 4 if '"output"' in flow else None]


def ids(shop):
    return [number for (number,) in shop.rows("SELECT id FROM t ORDER BY turn")]


@each("flow", WRITERS)
def test_a_run_waits_for_a_database_that_is_down_at_its_start(space, shop, started, flow):
    shop.link.cut()
    said = Said(process := started(*command(space, flow, rows(120)), command=PATIENT))
    said.wait_for("is unavailable")
    shop.link.restore()
    assert (process.wait(120), sorted(ids(shop))) == (0, list(range(120))), said.text


@each("flow", {name: WRITERS[name] for name in ("output", "insert", "query")})
def test_an_outage_costs_no_item_however_few_come(space, shop, started, flow):
    """Those that are written in batches also keep their order."""
    source = {"generate": {"count": 40, "interval": "5ms", "mapping": "root.id = counter()"}}
    space.flow.write_text(json.dumps(json.loads(flow) | {"input": source}))
    shop.rows("BEGIN; LOCK t")
    said = Said(process := started("run", space.flow, command=PATIENT))
    wait_until(lambda: shop.rows("SELECT 1 FROM pg_locks WHERE NOT granted"))
    shop.link.cut()
    said.wait_for("is unavailable")
    shop.rows("SELECT pg_terminate_backend(pid, 60000) FROM pg_stat_get_activity(NULL) WHERE wait_event_type = 'Lock'")
    shop.rows("COMMIT")
    shop.link.restore()
    assert process.wait(120) == 0, said.text
    assert (sorted(set(ids(shop))) if "RETURNING" in flow else list(dict.fromkeys(ids(shop)))) == list(range(1, 41))


@each("flow", {name: WRITERS[name] for name in ("output", "insert", "helix")})
@pytest.mark.parametrize("fault", ["password", "table"])
def test_what_refuses_every_item_stops_the_run_with_them_pending(space, shop, monkeypatch, flow, fault):
    if fault == "password":
        monkeypatch.setenv("SQL_SHOP_DSN", shop.dsn.replace("s3cret", "expired"))
    else:
        shop.rows("ALTER TABLE t RENAME TO away")
    done = fanfold(*command(space, flow, rows(120)), command=PATIENT)
    assert (done.returncode, space.counts()[:3]) == (1, (0, 0, 0)), done.stderr
    assert ("authentication failed" if fault == "password" else '"t" does not exist') in done.stderr
    monkeypatch.setenv("SQL_SHOP_DSN", shop.dsn)
    shop.rows("ALTER TABLE IF EXISTS away RENAME TO t")
    assert (space.resume().returncode, sorted(ids(shop))) == (0, list(range(120)))


def test_an_unlimited_retry_keeps_the_order_too(space, shop, started):
    shop.link.cut()
    source = {"generate": {"count": 40, "interval": "1ms", "mapping": "root.id = counter()"}}
    space.flow.write_text(json.dumps({"input": source, "output": {"retry": {"output": INSERT}}}))
    said = Said(process := started("run", space.flow))
    wait_until(lambda: said.text.count("tried again") > 1)
    shop.link.restore()
    assert (process.wait(120), ids(shop)) == (0, list(range(1, 41))), said.text


def test_a_few_rows_for_a_database_that_never_answered_stay_pending(space, shop):
    shop.link.cut()
    done = fanfold(*command(space, WRITERS["output"], rows(3)))
    assert (done.returncode, space.counts()[:3]) == (1, (0, 0, 0)) and "cannot connect" in done.stderr


def test_nothing_waits_where_the_flow_has_another_way_or_the_breaker_is_off(space, shop):
    shop.link.cut()
    falling_back = json.dumps({"output": {"fallback": [INSERT, to_file(str(space.output))]}})
    assert (fanfold(*command(space, falling_back, rows(120))).returncode, len(space.results())) == (0, 120)
    caught = json.dumps({"pipeline": {"processors": [INSERT, {"catch": [{"mapping": "root = 0"}]}]}})
    assert (space.run(caught, rows(120)).returncode, space.results()) == (0, [0] * 120)
    assert (space.run(WRITERS["query"], rows(120), "--no-breaker").returncode, space.counts()) == (3, (0, 120, 0, 0))


@pytest.mark.parametrize("name", SERVERS)
def test_a_server_answers_503_in_an_outage_and_recovers_by_itself(space, shop, started, name):
    space.flow.write_text(json.dumps(SERVERS[name]))
    said = Said(started("run", space.flow, "--listen", port := free_port()))
    wait_for_port(port)
    assert (status_of(port, "/ready"), status_of(port, "/in", {"id": 1})) == (200, 200)
    shop.link.cut()
    if name == "output":
        wait_until(lambda: status_of(port, "/ready") == 503)
    assert [status_of(port, "/in", {"id": 2}) for _ in range(3)] == [503] * 3, said.text
    shop.link.restore()
    wait_until(lambda: status_of(port, "/ready") == 200)
    wait_until(lambda: status_of(port, "/in", {"id": 3}) == 200)
    assert ids(shop) == [1, 3]


def test_a_consumer_waits_for_its_table(space, shop, started):
    shop.rows("ALTER TABLE t RENAME TO away")
    source = {"generate": {"interval": "5ms", "mapping": "root.id = counter()"}}
    space.flow.write_text(json.dumps({"input": source, "output": INSERT}))
    Said(started("run", space.flow)).wait_for('"t" does not exist')
    shop.rows("ALTER TABLE away RENAME TO t")
    wait_until(lambda: len(ids(shop)) >= 20)
    assert ids(shop)[:20] == list(range(1, 21))


@each("step", {"insert": INSERT, "query": RAW})
@pytest.mark.parametrize("ended_by", ["server", "firewall"])
def test_a_connection_that_went_stale_costs_no_item(shop, monkeypatch, step, ended_by):
    with api.loads(json.dumps({"pipeline": {"processors": [step]}})) as flow:
        flow.run({"id": 1})
        if ended_by == "server":
            others = "backend_type = 'client backend' AND pid <> pg_backend_pid()"
            shop.rows(f"SELECT pg_terminate_backend(pid, 60000) FROM pg_stat_activity WHERE {others}")
        else:
            shop.link.forget()
            monkeypatch.setattr("fanfold.connectors.sql.postgres._TRUSTED_IDLE_SECONDS", 0)
        assert flow.run({"id": 2}).messages[0].error is None
    assert ids(shop) == [1, 2]


def test_a_call_that_may_have_been_committed_is_not_made_again_but_a_read_is(shop):
    drops = []
    shop.link.drops = lambda data: b"424242" in data and drops and drops.pop()
    select = {"sql_raw": ON | {"query": "SELECT 424242 AS n"}}
    for step, is_repeated in ((RAW, False), (select, True)):
        with api.loads(json.dumps({"pipeline": {"processors": [step]}})) as flow:
            drops.append(True)
            assert (flow.run({"id": 424242}).messages[0].error is None, drops) == (is_repeated, [])
    assert wait_until(lambda: ids(shop)) == [424242]


def test_a_batch_that_outlasts_the_statement_timeout_is_written_in_parts(space, shop, monkeypatch):
    shop.rows(
        "CREATE FUNCTION slow() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN"
        " PERFORM pg_sleep(600) FROM added HAVING count(*) > 100; RETURN NULL; END $$;"
        "CREATE TRIGGER slow AFTER INSERT ON t REFERENCING NEW TABLE AS added EXECUTE FUNCTION slow()"
    )
    monkeypatch.setenv("PGOPTIONS", "-c statement_timeout=500")
    assert (fanfold(*command(space, WRITERS["output"], rows(260))).returncode, ids(shop)) == (0, list(range(260)))


def test_an_init_statement_that_fails_draws_a_warning_and_one_that_is_cut_off_runs_again(space, shop):
    sent = []
    shop.link.drops = lambda data: b"IF EXISTS" in data and not sent.append(data) and len(sent) == 1
    for statement, warns in (("DROP TABLE IF EXISTS old", False), ("CREATE TABLE t ()", True)):
        flow = json.dumps({"output": {"sql_insert": INSERT["sql_insert"] | {"init_statement": statement}}})
        done = fanfold(*command(space, flow, rows(1)))
        assert (done.returncode, "prepares the database failed" in done.stderr, len(sent)) == (0, warns, 2)

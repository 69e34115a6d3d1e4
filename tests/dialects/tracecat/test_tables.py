"""The `core.table.*` actions."""

import json
import os

import pytest
from support.cli import fanfold, json_lines
from support.tracecat import action, gather, run, scatter, text, value, workflow, write

from fanfold import FlowError, RunError
from fanfold.dialects.tracecat.tables import database

COLUMNS = [
    {"name": "Host", "type": "TEXT", "nullable": False},
    {"name": "hits", "type": "INTEGER"},
    {"name": "owner", "type": "TEXT", "default": "nobody"},
]


@pytest.fixture(autouse=True)
def no_tables_in_the_process():
    database._database_of_process.cache_clear()


def on(ref, kind, after="", /, **args):
    return action(ref, f"core.table.{kind}", after, args)


def do(kind, /, **args):
    return run(workflow(on("it", kind, **args), returns="<<ACTIONS.it.result>>")).value


def hosts(kind, /, **args):
    return do(kind, table="hosts", **args)


def cells(rows):
    return [list(row.values())[3:] for row in rows]


def contents():
    return cells(do("download", name="hosts"))[::-1]


@pytest.fixture
def filled():
    do("create_table", name="Hosts", columns=COLUMNS)
    hosts("update_column", column="host", update={"is_index": True})
    assert hosts("insert_rows", rows_data=[{"host": "web", "hits": 1}, {"HOST": "db", "owner": "Zoë"}]) == 2


FILLED = [["web", 1, "nobody"], ["db", None, "Zoë"]]


@pytest.mark.parametrize(
    ("kind", "stored", "same", "refused"),
    [
        ("TEXT", "[1, None]", [[1, None]], []),
        ("JSONB", {"a": 1, "b": [None]}, [{"b": [None], "a": 1}], []),
        ("INTEGER", -3, ["-3", -3.0], [1.5, True, "3 apples", 2**63, "1e999999999", [1]]),
        ("NUMERIC", 10**30 + 1, [str(10**30 + 1)], ["NaN", "inf", "1_0", False]),
        ("NUMERIC", 2.5, ["2.50", "25e-1"], []),
        ("BOOLEAN", False, [0, "0", "FALSE"], [2, "no", []]),
        ("DATE", "2031-03-09", ["2031-03-09T14:05:30"], ["9 March", 5]),
        ("TIMESTAMPTZ", "1970-01-01T01:00:00Z", [3600, "1970-01-01 01:00", "1970-01-01T03:00+02:00"], ["soon", 1e30]),
        ("SELECT", "a", [], ["c", ["a"]]),
        ("MULTI_SELECT", ["b", "a"], [], ["a", ["a", "c"]]),
    ],
)
def test_a_value_is_converted_to_its_columns_type_for_a_write_and_a_lookup(kind, stored, same, refused):
    do(
        "create_table",
        name="hosts",
        columns=[{"name": "x", "type": kind, "options": ["a", "b"] if "SELECT" in kind else None}],
    )
    given = [stored, *same]
    hosts("insert_rows", rows_data=[{"x": each} for each in [*given, None]])
    assert cells(hosts("lookup_many", column="x", value=given[-1])) == [[stored]] * len(given)
    assert cells(hosts("lookup_many", column="x", value=None)) == [[None]]
    for each in refused:
        with pytest.raises(RunError, match="the column `x` takes"):
            hosts("insert_row", row_data={"x": each})


def test_a_row_is_found_changed_and_deleted(filled):
    row = hosts("lookup", column="host", value="web")
    assert (hosts("lookup", column="id", value=row["id"]), hosts("is_in", column="host", value="WEB")) == (row, False)
    changed = hosts("update_row", row_id=row["id"], row_data={"host": "www"})
    assert changed == row | {"host": "www", "updated_at": changed["updated_at"]} != row | {"host": "www"}
    assert [hosts("is_in", column="host", value=name) for name in ("web", "www")] == [False, True]
    assert [hosts("delete_row", row_id=row["id"]) for _ in range(2)] == [None, None]
    assert (hosts("lookup", column="host", value="www"), contents()) == (None, FILLED[1:])


def test_a_null_overwrites_in_one_upsert_and_not_in_a_batch(filled):
    before = hosts("lookup", column="host", value="web")
    assert hosts("insert_row", row_data={"host": "web", "hits": None}, upsert=True)["id"] == before["id"]
    assert hosts("insert_rows", rows_data=[{"host": "db", "hits": 5, "owner": None}, {"host": "new"}], upsert=True) == 2
    assert contents() == [["web", None, "nobody"], ["db", 5, "Zoë"], ["new", None, "nobody"]]


@pytest.mark.parametrize(
    ("kind", "args", "cause"),
    [
        ("insert_row", {"row_data": {"host": "web"}}, "same value in the unique column"),
        ("insert_row", {"row_data": {"hits": 1}}, "cannot be null"),
        ("insert_row", {"row_data": {"hits": 1}, "upsert": True}, "needs a value for the unique column"),
        ("insert_row", {"row_data": {"hots": "a"}}, "no column `hots`; did you mean `host`"),
        ("insert_row", {"row_data": {"host": "a", "id": "1"}}, "cannot be changed"),
        ("insert_rows", {"rows_data": [{"host": "a"}, {"host": "db"}]}, "same value"),
        ("insert_rows", {"rows_data": [{"host": "a"}, {"host": "a"}], "upsert": True}, "same value"),
        ("insert_rows", {"rows_data": "<<FN.zip_map.map([['host']], [['a']]) * 1001>>"}, "at most 1,000"),
        ("update_row", {"row_id": "7", "row_data": {}}, "no row with the id"),
        ("update_column", {"column": "hits", "update": {"is_index": True}}, "only one unique column"),
        ("update_column", {"column": "hits", "update": {"nullable": False}}, "cannot be null"),
        ("update_column", {"column": "owner", "update": {"type": "INTEGER", "default": None}}, "takes INTEGER"),
        ("update_column", {"column": "owner", "update": {"name": "hits"}}, "already has a column"),
        ("create_column", {"column": {"name": "x", "type": "SELECT"}}, "needs `options`"),
        ("create_column", {"column": {"name": "x", "type": "TEXT", "options": ["a"]}}, "cannot have `options`"),
        ("create_column", {"column": {"name": "1x", "type": "TEXT"}}, "not a valid name"),
        ("create_column", {"column": {"name": "x", "type": "BLOB"}}, "not a type of column"),
        ("delete_column", {"column": "created_at"}, "cannot be changed"),
        ("search_rows", {"cursor": "next"}, "`cursor` must be"),
    ],
)
def test_an_action_that_fails_changes_nothing(filled, kind, args, cause):
    before = do("get_table_metadata", name="hosts")
    with pytest.raises(RunError, match=cause):
        hosts(kind, **args)
    assert (contents(), do("get_table_metadata", name="hosts")) == (FILLED, before)


def test_rows_follow_the_changes_of_their_columns(filled):
    hosts("create_column", column={"name": "up", "type": "BOOLEAN", "default": "true"})
    hosts("update_column", column="hits", update={"name": "seen", "type": "TEXT"})
    hosts("update_column", column="host", update={"is_index": False})
    with pytest.raises(RunError, match="same value"):
        hosts("update_column", column="up", update={"is_index": True})
    with pytest.raises(RunError, match="needs a unique column"):
        hosts("insert_row", row_data={"host": "web"}, upsert=True)
    assert [column["name"] for column in hosts("delete_column", column="owner")["columns"]] == ["host", "seen", "up"]
    assert contents() == [["web", "1", True], ["db", None, True]]
    assert hosts("lookup", column="seen", value=1)["host"] == "web"


def test_a_table_is_created_once_and_can_be_renamed(filled):
    with pytest.raises(RunError, match="already a table"):
        do("create_table", name="hosts")
    assert do("list_tables") == [do("create_table", name="hosts", raise_on_duplicate=False)]
    assert do("update_table", name="hosts", new_name="Machines")["name"] == "machines"
    assert do("is_in", table="machines", column="host", value="db") is True
    with pytest.raises(RunError, match="there is no table `hosts`"):
        contents()


def test_a_search_tests_text_and_times(filled):
    def found(**tests):
        return [row["host"] for row in hosts("search_rows", **tests)]

    assert [found(search_term=term) for term in ("", "ZOË", "n_b%y", "1")] == [["db", "web"], ["db"], ["web"], []]
    web = hosts("insert_row", row_data={"host": "web"}, upsert=True)
    assert found(updated_after=web["updated_at"], end_time=web["created_at"]) == ["web"]
    assert found(start_time="2999-01-01") == found(updated_before=0) == []


def test_a_search_goes_forth_and_back_by_pages(filled):
    hosts("insert_rows", rows_data=[{"host": f"h{n}"} for n in range(450)])
    pages = [hosts("search_rows", search_term="h", limit=200, paginate=True)]
    while pages[-1]["has_more"]:
        pages.append(hosts("search_rows", search_term="h", limit=200, paginate=True, cursor=pages[-1]["next_cursor"]))
    assert [row["host"] for page in pages for row in page["items"]] == [f"h{n}" for n in reversed(range(450))]
    assert [page["has_previous"] for page in pages] == [False, True, True]
    assert hosts("search_rows", search_term="h", limit=200, cursor=pages[2]["prev_cursor"]) == pages[1]["items"]


def test_a_download_can_be_text(filled):
    rows = do("download", name="hosts")
    assert json.loads(do("download", name="hosts", format="json")) == rows
    assert json_lines(do("download", name="hosts", format="ndjson", limit=1)) == rows[:1]
    assert do("download", name="hosts", format="csv").startswith("created_at,hits,host,id,owner,updated_at\r\n")


def declare(folder, *columns):
    return write(
        folder / "actions" / "hosts.yml", text({"type": "table", "name": "hosts", "columns": list(columns)})
    ).parent


def test_a_file_that_declares_a_table_is_checked_only_if_it_is_used(tmp_path):
    folder = declare(tmp_path, {"name": "host", "type": "word"})
    assert run(workflow(on("it", "create_table", name="other")), actions=folder).value
    with pytest.raises(FlowError, match="`WORD` is not a type"):
        run(workflow(on("it", "download", name="hosts")), actions=folder)


# With a journal.

DIES_ONCE = """
import os, signal, fanfold

@fanfold.function
def dies_once(at, host):
    if host == at and not os.path.exists("died"):
        open("died", "w").close()
        os.kill(os.getpid(), signal.SIGKILL)
"""


class Command:
    """Runs flows in a folder that declares the table `hosts`."""

    def __init__(self, folder, *, unique):
        self.folder = folder
        declare(folder, {"name": "host", "type": "text", "unique": unique})
        write(folder / "dying.py", DIES_ONCE)

    def __call__(self, *arguments, **options):
        return fanfold(*arguments, cwd=self.folder, **options)

    def run(self, flow, *arguments, **options):
        path = write(self.folder / f"flow-{len(flow)}.yaml", flow)
        return self("run", path, "--actions", "actions", "--plugin", "dying.py", *arguments, **options)

    def hosts(self):
        flow = workflow(on("it", "download", name="hosts"), returns="<<ACTIONS.it.result[*].host>>")
        return sorted(json.loads(self.run(flow).stdout))


def noting_then_calling(service, dies_at=None):
    """For each host that the table lacks, it writes the row first and then makes the call."""
    host = "<<ACTIONS.host.result>>"
    return workflow(
        scatter("host", "<<TRIGGER>>"),
        on("known", "is_in", "host", table="hosts", column="host", value=host),
        on("note", "insert_row", "known", table="hosts", row_data={"host": host})
        | {"run_if": "<<not ACTIONS.known.result>>"},
        value("die", f"<<FN.dies_once({dies_at!r}, ACTIONS.host.result)>>", "note"),
        action("call", "core.http_request", "die", {"method": "POST", "url": f"{service.url}/{host}"}),
        gather("all", "<<ACTIONS.note.result.host>>", "call"),
        returns="<<ACTIONS.all.result>>",
    )


@pytest.mark.parametrize("options", [[], ["--no-idempotency-key"]])
def test_a_resume_repeats_no_write_and_sees_what_the_run_saw(tmp_path, service, options):
    command, names = Command(tmp_path, unique=False), [f"h{n}" for n in range(6)]
    service.respond = lambda _: (200, {})
    assert command.run(noting_then_calling(service, "h3"), "--data", json.dumps(names), *options).returncode < 0
    assert json.loads(command("runs", "resume", "last").stdout) == names
    assert command.hosts() == names == sorted(path[1:] for path in service.calls)


def test_a_retry_repeats_no_write_and_does_not_take_the_items_own_row_for_done(tmp_path, service):
    command = Command(tmp_path, unique=True)
    service.respond = lambda request: (400 if request.path == "/b" and request.attempt < 3 else 200, {})
    assert command.run(noting_then_calling(service), "--data", '["a", "b"]').returncode == 3
    assert command("runs", "retry", "last").returncode == 3
    assert json.loads(command("runs", "retry", "last").stdout) == ["a", "b"]
    assert (command.hosts(), service.calls) == (["a", "b"], {"/a": 1, "/b": 3})


def test_a_retry_reads_again_if_its_item_wrote_nothing(tmp_path):
    command = Command(tmp_path, unique=True)
    known = on("known", "is_in", table="hosts", column="host", value="web")
    failed = command.run(
        workflow(known, action("need", "core.require", "known", {"conditions": "<<ACTIONS.known.result>>"}))
    )
    run_id = json.loads(command("runs", "show", "last", "--json").stdout)["id"]
    command.run(workflow(on("it", "insert_row", table="hosts", row_data={"host": "web"})))
    assert (failed.returncode, command("runs", "retry", run_id).returncode) == (1, 0)


def test_rows_are_encrypted_and_a_dry_run_adds_none(tmp_path, fanfold_home):
    command = Command(tmp_path, unique=True)
    flow = workflow(on("it", "insert_row", table="hosts", row_data="<<TRIGGER>>"))
    assert '"host":"rehearsed"' in command.run(flow, "--data", '{"host": "rehearsed"}', "--dry-run").stdout
    command.run(flow, "--data", '{"host": "a-private-name"}')
    assert command.hosts() == ["a-private-name"]
    assert not any(b"a-private-name" in path.read_bytes() for path in fanfold_home.glob("tables*"))
    other_key = command.run(flow, "--data", '{"host": "b"}', env=os.environ | {"FANFOLD_KEY": "1" * 64})
    assert (other_key.returncode, "cannot use the tables" in other_key.stderr) == (1, True)

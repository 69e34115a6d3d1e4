import json
import os
import stat

import msgspec
import pytest

from fanfold.base import secrets
from fanfold.base.errors import UsageError
from fanfold.base.sources import read_source
from fanfold.jobs.manifest import Environment, Manifest, version_of
from fanfold.jobs.request import Request

URL = "http://127.0.0.1:1/"


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("FANFOLD_KEY", raising=False)


def write(name, content):
    os.makedirs(os.path.dirname(name) or ".", exist_ok=True)
    with open(name, "w") as file:
        file.write(content if isinstance(content, str) else json.dumps(content))


def load(environment, **options):
    secrets._known.__init__()  # As in a new process.
    source = read_source("flow.yaml")
    Request(flow="flow.yaml", data="1", **options).plan(source, environment)
    return source, environment


def begin(flow, **options):
    write("flow.yaml", flow)
    stored = msgspec.to_builtins(Manifest.of(*load(Environment(), **options)))
    return msgspec.convert(json.loads(json.dumps(stored)), Manifest)


def resume(manifest, **options):
    source, environment = load(manifest.environment(present_wins=False), **options)
    manifest.check_unchanged(source, environment)
    return environment


def pipeline(*processors):
    return {"pipeline": {"processors": processors}}


def http(**fields):
    return pipeline({"http": {"url": URL, **fields}})


def tracecat(action="core.http_request", **args):
    return [{"ref": "a", "action": action, "args": args}]


def test_recorded_variables_win_on_a_resume_and_present_ones_on_a_retry(monkeypatch):
    monkeypatch.setenv("SITE", "oslo")
    monkeypatch.setenv("LATE", "first")
    manifest = begin(pipeline({"mapping": 'root = ["${SITE}", "${UNIT:kg}", env("LATE"), env("NONE")]'}))
    assert manifest.variables == {"SITE": "oslo", "UNIT": None, "LATE": "first", "NONE": None}
    monkeypatch.delenv("SITE")
    for name in ("UNIT", "LATE", "NONE"):
        monkeypatch.setenv(name, "new")
    assert resume(manifest).used() == manifest.variables
    retried = load(manifest.environment(present_wins=True))[1]
    assert retried.used() == {"SITE": "oslo", "UNIT": "new", "LATE": "new", "NONE": "new"}


def test_a_group_of_variables_gains_no_member_on_a_resume(monkeypatch):
    monkeypatch.setenv("FANFOLD_VAR_SITE_CITY", "oslo")
    manifest = begin(tracecat("core.transform.reshape", value="${{ VARS.site }}"))
    monkeypatch.setenv("FANFOLD_VAR_SITE_CITY", "bergen")
    monkeypatch.setenv("FANFOLD_VAR_SITE_STREET", "quay")
    assert resume(manifest).used() == {"FANFOLD_VAR_SITE": None, "FANFOLD_VAR_SITE_CITY": "oslo"}


@pytest.mark.parametrize(
    ("name", "flow"),
    [
        ("PAT", http(headers={"Authorization": "Bearer ${PAT}"})),
        ("PAT", http(headers={"X-Api-Key": '${! env("PAT") }'})),
        ("PAT", http(url=URL + "?page=1&access_token=${PAT}")),
        ("PAT", http(url="http://me:${PAT}@127.0.0.1:1/")),
        ("API_TOKEN", http(basic_auth={"enabled": True, "username": "me", "password": "${API_TOKEN}"})),
        ("PAT", pipeline({"mutation": 'root.a = 1\nmeta Authorization = "Bearer " + env("PAT")'})),
        ("PAT", pipeline({"mutation": 'meta url = "/find?api_key=" + env("PAT")'})),
        ("FANFOLD_SECRET_A_B", tracecat("core.transform.reshape", value="${{ SECRETS.a.B }}")),
        ("FANFOLD_VAR_A_B", tracecat(url=URL, method="GET", params={"apikey": "${{ VARS.a.b }}"})),
    ],
)
def test_a_credential_is_known_by_its_use_and_read_afresh(name, flow, monkeypatch, fanfold_home):
    monkeypatch.setenv(name, "first-value")
    manifest = begin(flow)
    assert (manifest.credentials, manifest.hashes, name in manifest.variables) == ([name], {}, False)
    assert secrets.mask("sent first-value") in (f"sent ${{{name}}}", "sent ${VARS.a.b}", "sent ***")
    assert not (fanfold_home / "key").exists()
    monkeypatch.setenv(name, "second-value")
    assert resume(manifest)[name] == "second-value"


def test_what_stands_beside_a_credential_is_recorded(monkeypatch):
    for name in ("HOST", "TENANT", "PAT"):
        monkeypatch.setenv(name, "localhost")
    flow = http(url="http://${HOST}:1/?token=${PAT}x&tenant=${TENANT}&sort_key=${ORDER:up}")
    manifest = begin(flow)
    assert (manifest.credentials, {*manifest.variables, *manifest.hashes}) == (["PAT"], {"HOST", "TENANT", "ORDER"})


def test_a_credential_that_is_gone_is_not_replaced_by_its_default(monkeypatch):
    monkeypatch.setenv("PAT", "first-value")
    manifest = begin(http(headers={"Cookie": "${PAT:none}"}))
    monkeypatch.delenv("PAT")
    with pytest.raises(UsageError, match="variable PAT was set"):
        resume(manifest)


@pytest.mark.parametrize(
    ("name", "flow"),
    [
        ("BASE", http(url="${BASE}")),
        ("SQL_SHOP_DSN", {"steps": [{"target": {"uri": "sql://shop", "query": "select 1"}}]}),
    ],
)
def test_only_the_password_in_a_url_may_change(name, flow, monkeypatch):
    scheme = "http" if name == "BASE" else "postgres"
    monkeypatch.setenv(name, f"{scheme}://me:first-value@127.0.0.1:1/a")
    manifest = begin(flow)
    assert "first-value" not in repr(manifest)
    monkeypatch.setenv(name, f"{scheme}://me:second-value@127.0.0.1:1/a")
    assert "second-value" in resume(manifest)[name]
    monkeypatch.setenv(name, f"{scheme}://me:first-value@127.0.0.1:1/b")
    with pytest.raises(UsageError, match=f"variable {name} has changed"):
        resume(manifest)


def test_a_variable_that_is_only_named_like_a_secret_is_hashed(monkeypatch, fanfold_home):
    monkeypatch.setenv("GROUP_KEY", "surname")
    manifest = begin(pipeline({"mapping": 'root = "${GROUP_KEY:id}"'}))
    assert "surname" not in repr(manifest)
    assert stat.S_IMODE((fanfold_home / "key").stat().st_mode) == 0o600
    assert resume(manifest)["GROUP_KEY"] == "surname"
    for key, problem in (("ab" * 32, "another key"), ("short", "64 hex digits")):
        monkeypatch.setenv("FANFOLD_KEY", key)
        with pytest.raises(UsageError, match=problem):
            resume(manifest)
    monkeypatch.setenv("FANFOLD_KEY", (fanfold_home / "key").read_text())
    monkeypatch.setenv("GROUP_KEY", "age")
    with pytest.raises(UsageError, match="GROUP_KEY has changed"):
        resume(manifest)
    monkeypatch.delenv("GROUP_KEY")
    with pytest.raises(UsageError, match="GROUP_KEY was set"):
        resume(manifest)


PLUGIN = "import fanfold, manifest_rates\n@fanfold.function\ndef rate(): return manifest_rates.RATE\n"
CHILD = {"title": "child", "actions": tracecat("core.transform.reshape", value=1)}


@pytest.mark.parametrize(
    ("flow", "files", "options"),
    [
        (pipeline({"mapping": 'from "a.blobl"'}), {"a.blobl": 'import "b.blobl"', "b.blobl": "map m { root = 1 }"}, {}),
        (pipeline({"mapping": 'root = file("rates.txt")'}), {"rates.txt": "1"}, {}),
        (pipeline({"json_schema": {"schema_path": "file://schema.json"}}), {"schema.json": "{}"}, {}),
        (
            pipeline({"mapping": "root = rate()"}),
            {"plugin.py": PLUGIN, "manifest_rates.py": "RATE = 1"},
            {"plugin_files": ("plugin.py",)},
        ),
        (
            tracecat("core.workflow.execute", workflow_alias="child"),
            {"actions/child.yaml": CHILD, "vars.yaml": "{}"},
            {"action_folders": ("actions",), "variables_file": "vars.yaml"},
        ),
    ],
)
def test_each_file_that_loading_read_must_stay_the_same(flow, files, options):
    for name, content in files.items():
        write(name, content)
    manifest = begin(flow, **options)
    write("actions/unused.yaml", CHILD)
    resume(manifest, **options)
    for name in [*files, "flow.yaml"]:
        with open(name, "a") as file:
            file.write("\n")
        with pytest.raises(UsageError, match="has changed") as refusal:
            resume(manifest, **options)
        assert name in str(refusal.value)
        os.truncate(name, os.path.getsize(name) - 1)


def test_a_credential_in_a_file_can_be_rotated():
    write("token.txt", "first-value")
    headers = {"Cookie": "id=first-value", "Authorization": 'Bearer ${! file("token.txt") }'}
    manifest = begin(http(headers=headers))
    write("token.txt", "second-value")
    write("flow.yaml", http(headers=headers | {"Cookie": "id=second-value"}))
    resume(manifest)
    assert list(manifest.files) == [manifest.flow]


def test_a_run_of_format_1_is_checked_by_the_version_of_its_flow():
    write("flow.yaml", pipeline({"mapping": 'root = "${SITE}"'}))
    manifest = Manifest.of_format_1("flow.yaml", version_of(read_source("flow.yaml")), {"SITE": "oslo"})
    assert resume(manifest)["SITE"] == "oslo"
    write("flow.yaml", pipeline({"mapping": "root = 1"}))
    with pytest.raises(UsageError, match=r"the flow flow\.yaml has changed"):
        resume(manifest)

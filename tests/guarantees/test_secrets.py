"""Secrets stay secret, and masking never touches data."""

import json
import os
from base64 import b64decode
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path

import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from support.cli import fanfold as command
from support.flows import SERVICE

import fanfold
from fanfold import runs
from fanfold.base import secrets
from fanfold.base.errors import Abort, UsageError
from fanfold.jobs import starting
from fanfold.jobs.request import Request

OLD, NEW = "Zk83hTq0Lw5Xv9Rb27NcYd", "p4Hs/9Gm+E1uVa60JtWq=="
EACH = "{unarchive: {format: json_array}}"


def pipeline(*steps):
    return f"pipeline: {{processors: [{', '.join(steps)}]}}"


def http(path="", more=""):
    return f"{{http: {{url: '{SERVICE}/{path}', retries: 0, {more}}}}}"


def helix(before, headers):
    target = f"{{target: {{uri: '{SERVICE}/use', headers: {{{headers}}}}}}}"
    return f"steps: [{before}, {{split: {{starlang: 'body()', steps: [{target}]}}}}]"


def tracecat(before, arguments):
    return f"""
actions:
  - {{ref: before, {before}}}
  - {{ref: each, action: core.transform.scatter, depends_on: [before], args: {{collection: '${{{{ TRIGGER }}}}'}}}}
  - ref: use
    action: core.http_request
    depends_on: [each]
    args: {{method: POST, url: '{SERVICE}/use', payload: {{row: '${{{{ ACTIONS.each.result }}}}'}}, {arguments}}}
  - {{ref: all, action: core.transform.gather, depends_on: [use], args: {{items: '${{{{ ACTIONS.use.result }}}}'}}}}
returns: ${{{{ ACTIONS.all.result }}}}"""


def as_a_new_process():
    secrets._known.__init__()


def retry(user):
    as_a_new_process()
    user.fix()
    return runs.retry("last", repeat_effects=True)


def shows(text, secret=OLD):
    return any(secret[at : at + 8] in text for at in range(len(secret) - 7))


def stored():
    paths = Path(os.environ["FANFOLD_HOME"]).rglob("*")
    return "".join(path.read_bytes().decode("latin-1") for path in paths if path.is_file())


def failures(**options):
    as_a_new_process()
    return repr(list(runs.failures("last", **options)))


def said(*arguments):
    done = command(*arguments)
    return done.stdout + done.stderr


# What is stored

PASSWORDS = ["admin", "a@b", 'q"\\', OLD, NEW, "2024"]
TEXTS = st.lists(st.sampled_from([*PASSWORDS, "***", "${PASSWORD}"]) | st.text(max_size=4), max_size=3).map("".join)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | TEXTS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXTS, inner, max_size=3),
    max_leaves=8,
)
KEEPING = {
    "pipeline": """# ${PASSWORD}
pipeline:
  processors:
    - mapping: meta parent = [this.parent]
    - mapping: root = this.rows
    - unarchive: {format: json_array}
    - mapping: 'root = if "BROKEN" == "" { [this.value, @parent.index(0)] } else { throw("not yet") }'
""",
    "helix": """# ${PASSWORD}
steps:
  - set-header: {name: parent, starlang: '{is: body().parent}'}
  - split:
      starlang: body().rows
      aggregation-strategy: list
      steps: [{transform: {starlang: 'if ("BROKEN" == "") [body().value, header("parent").is] else fail("no")'}}]
""",
}


@pytest.mark.parametrize("dialect", KEEPING)
@settings(max_examples=25, phases=[Phase.generate], suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(value=VALUES, parent=VALUES, old=st.sampled_from(PASSWORDS), new=st.sampled_from(PASSWORDS))
def test_any_value_survives_a_retry_whatever_secrets_are_set_and_rotated(
    dialect, value, parent, old, new, user, monkeypatch
):
    records, mended = [{"parent": parent, "rows": [{"value": value}]}], KEEPING[dialect].replace("BROKEN", "")
    as_a_new_process()
    monkeypatch.setenv("PASSWORD", old)
    assert user.run(KEEPING[dialect], records).counts.failed == 1
    monkeypatch.setenv("PASSWORD", new)
    user.write(mended)
    assert retry(user).status == "succeeded"
    (result,) = map(json.loads, Path("out.jsonl").read_bytes().splitlines())
    assert result == ([[value, parent]] if dialect == "helix" else [value, parent])


HOLDING = {
    "an item and its error": pipeline(EACH, "{mapping: 'root = throw(this.card)'}"),
    "a cache": "cache_resources: [{label: seen, memory: {}}]\n"
    + pipeline(EACH, "{dedupe: {cache: seen, key: '${! this.card }'}}", "{mapping: 'root = this.card / 2'}"),
    "a call": pipeline(EACH, http(), "{mapping: 'root = throw(\"no\")'}"),
    "the flow's text": pipeline(EACH, f"{{mapping: 'root = throw(\"{OLD}\")'}}"),
    "a variable": pipeline("{mapping: 'root = throw(\"${COLOUR}\")'}"),
}


@pytest.mark.parametrize("place", HOLDING)
def test_a_runs_files_reveal_nothing_that_it_held(place, user, monkeypatch):
    monkeypatch.setenv("COLOUR", OLD)
    assert user.run(HOLDING[place], [[{"card": OLD}]]).counts.failed
    assert not shows(stored())


def test_nor_its_inline_record_or_why_it_stopped(user):
    user.write(pipeline(EACH, "{mapping: 'root = throw(this)'}"))
    assert runs.start("flow.yaml", data=[OLD] * 3, max_failures=0).status == "failed"
    assert not shows(stored())


@pytest.mark.parametrize("fault", ["another", "missing", "malformed"])
def test_a_key_that_does_not_fit_is_named_and_destroys_nothing(fault, user, monkeypatch):
    user.interrupt(pipeline(http()), ["refuse", "a", "hold", *["b"] * 200], concurrency=1)
    key, before = Path(os.environ["FANFOLD_HOME"], "key"), (user.outputs(), user.counts())
    kept = key.read_text()
    key.unlink()
    if fault != "missing":
        monkeypatch.setenv("FANFOLD_KEY", "0f" * 32 if fault == "another" else "xyz")
    for carry_on in (runs.resume, runs.retry, lambda run: list(runs.failures(run))):
        with pytest.raises(UsageError, match="FANFOLD_KEY"):
            carry_on("last")
    assert "FANFOLD_KEY" in said("run", "flow.yaml", "-i", "in.jsonl", "-o", "out.jsonl", "--resume")
    assert (user.outputs(), user.counts(), key.exists()) == (*before, False)
    monkeypatch.setenv("FANFOLD_KEY", kept)
    runs.resume("last")
    assert (retry(user).status, len(user.results())) == ("succeeded", 203)


def test_a_map_stores_nothing_in_clear_and_needs_its_key(user, monkeypatch):
    def look_up(item):
        return OLD if item else int(os.environ["DB_LOGIN"])

    monkeypatch.setenv("DB_LOGIN", NEW)
    assert [outcome.error is None for outcome in fanfold.map(look_up, [0, 1], journal="rows")] == [False, True]
    assert not shows(stored()) and not shows(stored(), NEW)
    assert "${DB_LOGIN}" in failures()
    monkeypatch.setenv("FANFOLD_KEY", "0f" * 32)
    with pytest.raises((UsageError, Abort), match="another key"):
        list(fanfold.map(look_up, [1], journal="rows"))
    assert user.counts() == (1, 1, 0, 0)


# What is shown

CALLING_A_HOOK = {
    "pipeline": pipeline("{http: {url: '${NOTIFY}', retries: 0}}"),
    "helix": "steps: [{target: {uri: ${NOTIFY}}}]",
    "tracecat": "[{ref: a, action: core.http_request, args: {method: POST, url: '${{ VARS.notify }}', payload: {}}}]",
}


@pytest.mark.parametrize("dialect", CALLING_A_HOOK)
def test_a_variable_that_could_be_a_secret_is_shown_by_its_name_unless_revealed(dialect, user, monkeypatch):
    name = "FANFOLD_VAR_NOTIFY" if dialect == "tracecat" else "NOTIFY"
    monkeypatch.setenv(name, f"{user.service.url}/hooks/{OLD}")
    user.service.respond = lambda request: (404, {"unknown": request.path})
    user.write(CALLING_A_HOOK[dialect])
    run = ("run", "flow.yaml", "--data", "1")
    for arguments in ((*run, "--dry-run"), (*run, "--log-format", "json"), run):
        text = said(*arguments)
        assert f"${{{name}}}" in text and not shows(text)
    assert not shows(said("explain", "flow.yaml", "--python"))
    assert shows(said(*run, "--reveal"))
    monkeypatch.delenv(name)
    assert f"${{{name}}}" in failures() and not shows(failures())
    assert shows(said("runs", "failures", "--reveal"))


def test_a_secret_is_masked_in_a_value_that_could_not_be_read(user, monkeypatch):
    monkeypatch.setenv("API_TOKEN", OLD)
    Path("in.jsonl").write_text(f'[{{"note": "{OLD} \\ud83d"}}]')
    user.run("# ${API_TOKEN}\n" + pipeline(EACH), None)
    for text in (failures(), said("runs", "failures")):
        assert "${API_TOKEN}" in text and not shows(text)


def test_workers_mask_what_only_they_have_read(user, monkeypatch):
    monkeypatch.setenv("LOGIN_1", OLD)
    user.write(pipeline("{mapping: 'root = throw(env(\"LOGIN_\" + this.string()))'}"), [1] * 50)
    text = said("run", "flow.yaml", "-i", "in.jsonl", "--workers", 2)
    assert "${LOGIN_1}" in text and not shows(text + failures())


def test_a_plugin_may_quote_any_variable(user, monkeypatch):
    monkeypatch.setenv("DB_LOGIN", OLD)
    Path("own.py").write_text(
        "import os, fanfold\n@fanfold.step\ndef own(item): raise ValueError(os.environ['DB_LOGIN'][:15])"
    )
    user.write(pipeline("{own: {}}"))
    text = said("run", "flow.yaml", "--data", 1, "--plugin", "own.py")
    assert "${DB_LOGIN}" in text and not shows(text + failures())


@pytest.mark.parametrize(("secret", "result"), [("elevenchars", "elevenchars"), ("twelve-chars", "***")])
def test_tracecat_masks_only_long_secrets_in_results(secret, result):
    flow = "[{ref: a, action: core.transform.reshape, args: {value: '${{ SECRETS.s.V }}'}}]"
    flow = f"{{actions: {flow}, returns: '${{{{ ACTIONS.a.result }}}}'}}"
    assert fanfold.loads(flow, secrets={"s": {"V": secret}}).run({}).value == result


def test_a_result_with_mask_output_is_used_as_it_is_and_shown_redacted(user):
    before = "action: core.transform.reshape, mask_output: true, args: {value: [4711, 'twelve-chars']}"
    user.refuses = lambda _: True
    user.run(tracecat(before, "headers: {X-Note: '${{ ACTIONS.before.result[1] }}'}"), [[1]])
    assert user.service.requests[0].headers["X-Note"] == "twelve-chars"
    assert "['[REDACTED]', '[REDACTED]']" in failures() and "4711" in failures(reveal=True)
    assert "x-note: [REDACTED]" in said("run", "flow.yaml", "-i", "in.jsonl", "--dry-run")


# A caller's credentials

RELAYS = {
    "helix": f"workflows: [{{id: a, trigger: 'http://127.0.0.1:1/in', steps: [STEP {{target: '{SERVICE}/on'}}]}}]",
    "pipeline": "input: {http_server: {path: /in}}\noutput: {drop: {}}\n"
    + pipeline("STEP " + http("on", "metadata: {include_patterns: ['^[^h]']}")),
}
PASSING_ON = {
    "helix": "{set-header: {name: X-Api-Key, starlang: 'header(\"X-Api-Key\")'}},",
    "pipeline": '{mapping: \'meta "X-Api-Key" = metadata("X-Api-Key")\'},',
}


def post_with_credentials(user):
    headers = {"X-Api-Key": f"1{OLD}", "Authorization": f"Bearer 2{OLD}", "Cookie": f"sid=3{OLD}", "X-Shop": "7"}
    with closing(HTTPConnection("127.0.0.1", user._port, timeout=30)) as connection:
        connection.request("POST", f"/in?access_token=4{OLD}", "{}", headers | {"Idempotency-Key": OLD})
        return connection.getresponse().read().decode()


@pytest.mark.parametrize("dialect", RELAYS)
@pytest.mark.parametrize("says_so", [False, True])
def test_a_callers_credentials_go_on_only_if_the_flow_says_so(dialect, says_so, user):
    with user.serving_in_process(RELAYS[dialect].replace("STEP", PASSING_ON[dialect] * says_so)):
        post_with_credentials(user)
    (request,) = user.service.requests
    assert request.headers["X-Shop"] == "7"
    assert [name.lower() for name, value in request.headers.items() if shows(value)] == ["x-api-key"] * says_so


def test_a_callers_credentials_are_not_shown_where_the_flow_has_put_them(user):
    flow = "input: {http_server: {path: /in}}\nbuffer: {memory: {}}\noutput: {drop: {}}\n"
    with user.serving_in_process(flow + pipeline("{mapping: 'root = throw(@.without(\"Idempotency-Key\").string())'}")):
        post_with_credentials(user)
    text = failures().replace(f"'Idempotency-Key': '{OLD}'", "")
    assert "X-Shop" in text and not shows(text)


def test_nor_is_a_checksum_from_which_one_could_be_guessed(user):
    split = "{split: {starlang: '[1]', max-failed-records: 2, steps: [{transform: {starlang: 'fail(\"no\")'}}]}},"
    with user.serving_in_process(RELAYS["helix"].replace("STEP", split)):
        post_with_credentials(user)
    (failure,) = runs.failures("last")
    assert failure.context["metadata"]["HelixCallerCredentials"] == {"x-api-key": "***", "access_token": "***"}


# Rotation and expiry

CARRYING = {
    "pipeline": pipeline(
        "{mapping: 'meta Authorization = \"Bearer VALUE\"'}",
        EACH,
        http("use", "headers: {Authorization: '${! @Authorization }'}"),
    ),
    "helix": helix("{set-header: {name: Authorization, constant: 'Bearer VALUE'}}", "Authorization: '{Authorization}'"),
}


@pytest.mark.parametrize("dialect", CARRYING)
@pytest.mark.parametrize("written", [False, True], ids=["variable", "written"])
@pytest.mark.parametrize("old", [OLD, "admin"])
def test_a_credential_in_an_items_context_is_sent_as_it_is_now(dialect, written, old, user, monkeypatch):
    monkeypatch.setenv("PAT", old)
    user.run(CARRYING[dialect].replace("VALUE", old if written else "${PAT}"), [[{"refuse": old}]])
    monkeypatch.setenv("PAT", NEW)
    user.write(CARRYING[dialect].replace("VALUE", NEW if written else "${PAT}"))
    assert retry(user).status == "succeeded"
    assert [(each.headers["Authorization"], each.json()) for each in user.accepted] == [
        (f"Bearer {NEW}", {"refuse": old})
    ]


RELAYING = {
    "metadata": pipeline(
        "{mapping: 'meta NAME = \"${THING}\"'}", EACH, http("use", "headers: {X-Api-Key: '${! @NAME }'}")
    ),
    "a function": pipeline(
        "{mapping: 'meta NAME = env(\"THING\")'}", EACH, http("use", "headers: {X-Api-Key: '${! meta(\"NAME\") }'}")
    ),
    "a header": helix("{set-header: {name: NAME, constant: '${THING}'}}", "X-Api-Key: '{NAME}'"),
}


@pytest.mark.parametrize("way", RELAYING)
@pytest.mark.parametrize("name", ["mine", "auth"])
def test_a_variable_that_reaches_a_credential_under_another_name_is_one(way, name, user, monkeypatch):
    monkeypatch.setenv("THING", "hunter2")
    user.run(RELAYING[way].replace("NAME", name), [[{"refuse": 1}]])
    assert "${THING}" in failures() and "hunter2" not in failures()
    monkeypatch.setenv("THING", "hunter3")
    assert retry(user).status == "succeeded"
    assert [each.headers["X-Api-Key"] for each in user.accepted] == ["hunter3"]


def test_a_written_password_is_renewed_from_its_own_place_only(user):
    def flow(password):
        login = f"action: core.transform.reshape, args: {{value: {{username: ann, password: {password}}}}}"
        return tracecat(login, "auth: '${{ ACTIONS.before.result }}'")

    other = "  - {ref: other, action: core.transform.reshape, args: {value: {password: not-this}}}\n  - {ref: before"
    user.run(flow("first"), [["refuse"]])
    user.write(flow("second").replace("  - {ref: before", other))
    retry(user)
    assert [b64decode(each.headers["Authorization"][6:]) for each in user.accepted] == [b"ann:second"]


def test_an_items_own_password_is_not_taken_for_the_flows(user, monkeypatch):
    flow = pipeline(
        http("own", "headers: {X-Api-Key: '${PAT}'}"), EACH, http("theirs", "headers: {X-Api-Key: '${! this.key }'}")
    )
    monkeypatch.setenv("PAT", "admin")
    user.refuses = lambda request: request.path == "/theirs"
    user.run(flow, [[{"key": "admin"}]])
    monkeypatch.setenv("PAT", NEW)
    retry(user)
    assert (user.accepted[-1].path, user.accepted[-1].headers["X-Api-Key"]) == ("/theirs", "admin")


@pytest.mark.parametrize("old", [OLD, "admin"])
def test_a_write_that_succeeded_is_not_repeated_for_a_rotation(old, user, monkeypatch):
    flow = pipeline(http("first?api_key=${PAT}", "headers: {X-Api-Key: '${PAT}'}"), http("second"))
    monkeypatch.setenv("PAT", old)
    user.refuses = lambda request: request.path == "/second"
    user.run(flow, [{"note": old}])
    monkeypatch.setenv("PAT", NEW)
    assert (retry(user).answered, user.service.calls["/first"]) == (1, 1)


FETCHING = {
    "pipeline": pipeline(
        '{branch: {request_map: \'root = {"client_secret": "${CLIENT_SECRET}"}\', '
        f"processors: [{http('PATH')}], result_map: 'meta got = this.FIELD'}}}}",
        EACH,
        http("use", "headers: {Authorization: 'Bearer ${! @got }'}"),
    ),
    "helix": helix(
        "{set-property: {name: rows, starlang: body()}}, "
        "{transform: {starlang: '{client_secret: \"${CLIENT_SECRET}\"}'}}, "
        f"{{target: '{SERVICE}/PATH'}}, {{set-header: {{name: got, starlang: body().FIELD}}}}, "
        "{transform: {starlang: 'property(\"rows\")'}}",
        "Authorization: 'Bearer {got}'",
    ),
    "tracecat": tracecat(
        f"action: core.http_request, args: {{method: POST, url: '{SERVICE}/PATH', "
        "form_data: {client_secret: '${{ SECRETS.app.SECRET }}'}}",
        "headers: {Authorization: 'Bearer ${{ ACTIONS.before.result.data.FIELD }}'}",
    ),
}


class Issuer:
    """Takes only the latest client secret, and the token that it gives for that."""

    def __init__(self, user, monkeypatch, field):
        self._monkeypatch, self._field, self._use = monkeypatch, field, user.service.respond
        user.service.respond = self._respond
        self.rotate("first-client-secret", OLD)

    def rotate(self, secret, token):
        self._secret, self._token = secret, token
        for name in ("CLIENT_SECRET", "FANFOLD_SECRET_APP_SECRET"):
            self._monkeypatch.setenv(name, secret)

    def _respond(self, request):
        if request.path != "/use":
            return (200, {self._field: self._token}) if self._secret.encode() in request.body else (401, {})
        return self._use(request) if request.headers["Authorization"] == f"Bearer {self._token}" else (401, {})


@pytest.mark.parametrize("dialect", FETCHING)
@pytest.mark.parametrize(("path", "field"), [("oauth", "access_token"), ("login", "jwt"), ("start", "token")])
@pytest.mark.parametrize("recovery", ["retry", "resume"])
def test_a_token_is_fetched_again_once_with_the_present_secret(dialect, path, field, recovery, user, monkeypatch):
    issuer, flow = Issuer(user, monkeypatch, field), FETCHING[dialect].replace("PATH", path).replace("FIELD", field)
    if recovery == "retry":
        assert user.run(flow, [[["a"], *[["refuse"]] * 5]]).counts.failed
        assert not shows(failures())
    else:
        user.interrupt(flow, [[[word] for word in ("a", "hold", *"bcdefgh")]], concurrency=1)
    assert not shows(stored())
    issuer.rotate("the/second+secret" if dialect != "tracecat" else "second-secret", NEW)
    as_a_new_process()
    summary = retry(user) if recovery == "retry" else runs.resume("last")
    assert (summary.status, user.service.calls[f"/{path}"]) == ("succeeded", 2)


def test_a_call_that_may_do_more_than_give_a_token_is_not_repeated_while_that_works(user, monkeypatch):
    Issuer(user, monkeypatch, "token")
    user.run(FETCHING["pipeline"].replace("PATH", "accounts").replace("FIELD", "token"), [["refuse"]])
    assert (retry(user).status, user.service.calls["/accounts"]) == ("succeeded", 1)


# Names of files, and the library


def test_a_path_that_holds_the_text_of_a_secret_is_recorded_as_it_is(user, monkeypatch):
    monkeypatch.setenv("PASSWORD", "results")
    user.run(pipeline(http("", "headers: {X-Api-Key: '${PASSWORD}'}")), ["refuse"], output="results.jsonl")
    retry(user)
    assert user.results("results.jsonl") == ["refuse"]


def test_the_address_of_an_input_is_not_stored(user):
    user.service.respond = lambda _: (200, [0])
    user.write(pipeline("{mapping: 'root = throw(\"no\")'}"))
    assert runs.start("flow.yaml", input=f"{user.service.url}/{OLD}/rows.json?sig={OLD}").counts.failed
    assert not shows(stored())


@pytest.mark.parametrize("dialect", ["pipeline", "helix"])
def test_the_library_masks_its_errors(dialect, user, monkeypatch):
    monkeypatch.setenv("NOTIFY", f"{user.service.url}/hooks/{OLD}")
    with fanfold.loads(CALLING_A_HOOK[dialect]) as flow:
        try:
            text = repr(flow.run(["refuse"]).failures)
        except fanfold.RunError as error:
            text = f"{error} {error!r} {error.failure!r}"
    assert "${NOTIFY}" in text and not shows(text)


@pytest.mark.parametrize("written", [f"X-Api-Key: {OLD}", f"Authorization: Bearer {OLD}", "X-Api-Key: ${PIN_CODE}"])
@pytest.mark.parametrize("mistake", ["timout: 1s", "timeout: [1s"], ids=["unknown field", "not YAML"])
def test_an_excerpt_of_a_flow_with_a_mistake_is_masked(written, mistake, user, monkeypatch):
    monkeypatch.setenv("PIN_CODE", OLD)
    user.write(pipeline(http("", f"headers: {{{written}}}, {mistake}")))
    text = said("check", "flow.yaml")
    assert "flow.yaml:1" in text and not shows(text)


def test_a_token_from_a_plugin_is_not_replayed_on_a_resume(user, monkeypatch):
    Path("own.py").write_text(
        "import os, fanfold\n@fanfold.step\nasync def log_in(item): return {'access_token': os.environ['ISSUED']}"
    )
    log_in = "{branch: {processors: [{log_in: {}}], result_map: 'meta got = this.access_token'}}"
    user.write(pipeline(log_in, EACH, http("", "headers: {X-Token: '${! @got }'}")), [["a", "hold", *"bcdefgh"]])
    monkeypatch.setenv("ISSUED", OLD)
    request = Request(flow="flow.yaml", input="in.jsonl", output="out.jsonl", plugin_files=("own.py",))
    job = starting.start(request, journal=True)
    user.on_hold = job.stop
    assert job.run().resumable
    user.fix()
    monkeypatch.setenv("ISSUED", NEW)
    runs.resume("last")
    assert user.accepted[-1].headers["X-Token"] == NEW


def test_an_output_sends_a_failed_item_with_a_new_token(user, monkeypatch):
    issuer = Issuer(user, monkeypatch, "access_token")
    fetch = FETCHING["pipeline"].replace("PATH", "oauth").replace("FIELD", "access_token").partition(", {http: {url")[0]
    output = f"{{url: '{SERVICE}/use', retries: 0, headers: {{Authorization: 'Bearer ${{! @got }}'}}}}"
    assert user.run(f'{fetch}]}}\n"output": {{http_client: {output}}}', [["refuse"]]).counts.failed
    issuer.rotate("second-secret", NEW)
    assert (retry(user).status, user.service.calls["/oauth"]) == ("succeeded", 2)

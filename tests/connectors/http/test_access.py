"""TLS, basic authentication, CORS and compressed bodies, as each dialect spells them."""

import gzip
import hashlib
import http.client
import json
import ssl
from base64 import b64encode
from contextlib import closing

import bcrypt
import pytest
import yaml
from support.cli import fanfold, free_port, wait_for_port
from support.client import ask

from fanfold.connectors.http.urls import basic_auth

PASSWORD, ORIGIN = "open: sesame", "https://app.example.com"
LOGIN = {"Authorization": basic_auth("ali", PASSWORD)}
ECHO = {"output": {"sync_response": {}}}
WORKFLOW = {"actions": [{"ref": "a", "action": "core.transform.reshape", "args": {"value": 1}}]}


def pipeline(port, access):
    return {"http": {"address": f"127.0.0.1:{port}", **access}, "input": {"http_server": {"path": "/in"}}, **ECHO}


def helix(port, access):
    query = f"cert-file={access['cert_file']}&key-file={access['key_file']}&allowed-origins={ORIGIN}"
    uri = f"https://localhost:{port}/in?{query}&username=ali&password=open:%20sesame"
    return {"workflows": [{"id": "echo", "trigger": {"uri": uri}, "steps": [{"log": {"message": "got one"}}]}]}


def tracecat(_port, access):
    login = access["basic_auth"] | {"password": "${{ SECRETS.hook.PASSWORD }}"}
    trigger = {"type": "webhook", "ref": "hook", "args": access | {"basic_auth": login, "stored": True}}
    return {**WORKFLOW, "triggers": [trigger], "returns": "${{ TRIGGER }}"}


@pytest.fixture
def serve(started, tmp_path):
    def start(flow, port):
        (tmp_path / "flow.yaml").write_text(yaml.safe_dump(flow))
        started("run", tmp_path / "flow.yaml", "--listen", port)
        wait_for_port(port)

    return start


@pytest.mark.parametrize("dialect", [pipeline, helix, tracecat])
def test_a_server_with_every_guard(dialect, serve, certificates, monkeypatch):
    monkeypatch.setenv("FANFOLD_SECRET_HOOK_PASSWORD", PASSWORD)
    port, context = free_port(), ssl.create_default_context(cafile=certificates.authority)
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    access = {
        "cert_file": certificates.leaf,
        "key_file": certificates.key,
        "basic_auth": {"enabled": True, "username": "ali", "password": PASSWORD},
        "cors": {"enabled": True, "allowed_origins": [ORIGIN]},
    }
    serve(dialect(port, access), port)

    def call(headers, method="POST", path="/in", body=b"[1]"):
        with closing(http.client.HTTPSConnection("127.0.0.1", port, timeout=60, context=context)) as client:
            client.request(method, path, body, {"Content-Type": "application/json", **headers})
            reply = client.getresponse()
            return reply.status, reply.headers, reply.read()

    status, headers, body = call(LOGIN | {"Origin": ORIGIN})
    assert (status, json.loads(body), headers["Access-Control-Allow-Origin"]) == (200, [1], ORIGIN)
    assert "Access-Control-Allow-Origin" not in call(LOGIN | {"Origin": f"{ORIGIN}.org"})[1]

    for wrong in ("", "Basic ???", "Bearer x", basic_auth("ali", "guess"), basic_auth("baba", PASSWORD)):
        status, headers, _ = call({"Authorization": wrong})
        assert (status, headers["WWW-Authenticate"]) == (401, 'Basic realm="restricted", charset="UTF-8"')
    assert call({}, "GET", "/ping")[0] == 401

    asked = {"Origin": ORIGIN, "Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": "x-id"}
    status, headers, _ = call(asked, "OPTIONS", body=None)
    assert (status, headers["Access-Control-Allow-Origin"]) == (200, ORIGIN)
    assert "POST" in headers["Access-Control-Allow-Methods"] and headers["Access-Control-Allow-Headers"] == "x-id"

    zipped = gzip.compress(b"[2]")
    body = call(LOGIN | {"Content-Encoding": "gzip"}, body=zipped)[2]
    assert body == zipped if dialect is pipeline else json.loads(body) == [2]
    with pytest.raises((ConnectionError, http.client.HTTPException)):
        ask(port, "/in", b"[1]", headers=LOGIN)


HASHES = {
    "md5": lambda password: hashlib.md5(password).digest(),
    "sha256": lambda password: hashlib.sha256(password).digest(),
    "bcrypt": lambda password: bcrypt.hashpw(password, bcrypt.gensalt(4)),
    "scrypt": lambda password: hashlib.scrypt(password, salt=b"salt", n=32768, r=8, p=1, maxmem=2**26, dklen=32),
}


@pytest.mark.parametrize("algorithm", HASHES)
def test_a_password_may_be_given_as_its_hash(algorithm, serve):
    port, hashed = free_port(), b64encode(HASHES[algorithm](PASSWORD.encode())).decode()
    login = {"enabled": True, "username": "ali", "password_hash": hashed, "algorithm": algorithm, "salt": "c2FsdA=="}
    serve(pipeline(port, {"basic_auth": login}) | {"metrics": {"prometheus": {}}}, port)
    wrong = {"Authorization": basic_auth("ali", "x" * 100)}
    assert [ask(port, "/in", b"1", headers=each).status for each in (wrong, LOGIN, wrong, LOGIN)] == [401, 200] * 2
    assert [ask(port, "/metrics", None, "GET", each).status for each in ({}, LOGIN)] == [401, 200]


def test_any_origin_may_be_allowed_on_an_input_with_its_own_address(serve):
    port = free_port()
    server = {"address": f":{port}", "path": "/in", "cors": {"enabled": True, "allowed_origins": ["*"]}}
    serve({"input": {"http_server": server}, **ECHO}, port)
    assert ask(port, "/in", b"1", headers={"Origin": ORIGIN}).headers["Access-Control-Allow-Origin"] == "*"


def webhook(**arguments):
    return {**WORKFLOW, "triggers": [{"type": "webhook", "args": arguments}]}


@pytest.mark.parametrize(
    ("flow", "message"),
    [
        (pipeline(0, {"cert_file": "absent.pem", "key_file": "absent.key"}), "absent.key: No such file"),
        (pipeline(0, {"cert_file": "flow.yaml", "key_file": "flow.yaml"}), "not a certificate and its key"),
        (pipeline(0, {"basic_auth": {"username": "a", "password": "b"}}), "add `enabled: true`"),
        (pipeline(0, {"basic_auth": {"enabled": True, "username": "a", "password": ""}}), "either a `password`"),
        (pipeline(0, {"basic_auth": {"enabled": True, "username": "a", "password_hash": "YQ=="}}), "not a sha256"),
        (pipeline(0, {"cors": {"enabled": True}}), "at least one origin"),
        (webhook(basic_auht={"enabled": True}), "basic_auth"),
        (webhook(basic_auth={"enabled": True, "username": "a", "password": "${{ SECRETS.a.B }}"}), "a.B is missing"),
        (webhook(basic_auth={"enabled": True, "username": "a", "password": "${{ VARS.a }}"}), "only template"),
    ],
)
def test_a_guard_that_cannot_work_keeps_the_server_from_starting(flow, message, tmp_path):
    (tmp_path / "flow.yaml").write_text(yaml.safe_dump(flow))
    done = fanfold("run", "flow.yaml", "--listen", 0, cwd=tmp_path)
    assert done.returncode == 2 and message in done.stderr

"""OAuth2, JWT and digest authentication, in every dialect."""

import asyncio
import base64
import hashlib
import json
import re
from urllib.parse import parse_qsl

import jwt
import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ed25519, rsa
from support import cli, pipelines, tracecat
from support.calls import failure, fetch, outcomes, request, with_caller
from support.service import Service

import fanfold
from fanfold.connectors.http.auth import OAuth2

SECRET = "the/client's secret"
DIALECTS = ["pipeline", "helix", "tracecat"]


class Provider(Service):
    """Issues tokens at /token, each refresh token for one use. Any other path gives its body for the newest token."""

    def __init__(self):
        super().__init__()
        self.respond, self.forms, self.tokens, self.takes_basic = self._answer, [], [], True
        self.refresh_tokens, self.extra = ["first-refresh-token"], {"expires_in": "3600"}
        self.settings = {"token_url": f"{self.url}/token", "client_key": "job", "client_secret": SECRET}
        self.client = OAuth2(token_url=f"{self.url}/token", client_id="job", client_secret=SECRET)

    def revoke(self):
        self.tokens.append("revoked")

    def _answer(self, seen):
        if seen.path == "/token":
            return self._issue(seen)
        if seen.headers["Authorization"] != f"Bearer {self.tokens[-1]}":
            return 401, {"unknown": seen.headers["Authorization"]}
        return 200, seen.body or {"token": self.tokens[-1]}

    def _issue(self, seen):
        form = dict(parse_qsl(seen.body.decode()))
        login = base64.b64decode(seen.headers.get("Authorization", "")[6:]).decode()
        given = dict(parse_qsl(login.replace(":", "="))).get("job") if self.takes_basic else None
        if SECRET not in (given, form.get("client_secret")):
            return 401, {"error": "invalid_client"}
        reply = dict(self.extra)
        if form["grant_type"] == "refresh_token":
            if form["refresh_token"] != self.refresh_tokens[-1]:
                return 400, {"error": "invalid_grant"}
            self.refresh_tokens.append(f"later-refresh-token-{len(self.forms)}")
            reply["refresh_token"] = self.refresh_tokens[-1]
        self.forms.append(form)
        self.tokens.append(f"access+token/number-{len(self.forms)}")
        return 200, reply | {"access_token": self.tokens[-1]}


@pytest.fixture
def provider():
    with Provider() as running:
        yield running


def flow_text(dialect, url, **auth):
    """It posts its input, and gives the reply."""
    if dialect == "pipeline":
        return pipelines.config({"http": {"url": url, "retries": 0, **auth}}, {"mapping": "root = this"})
    if dialect == "helix":
        return json.dumps({"steps": [{"target": {"uri": url, **auth}}]})
    arguments = {"method": "POST", "payload": "<<TRIGGER>>", **auth}
    return tracecat.workflow(tracecat.get("ask", url, args=arguments), returns="<<ACTIONS.ask.result.data>>")


@pytest.mark.parametrize("dialect", DIALECTS)
def test_one_token_serves_all_calls_until_it_is_refused(provider, dialect):
    settings = provider.settings | {"scopes": ["a", "b"], "endpoint_params": {"audience": ["orders"]}}
    with fanfold.loads(flow_text(dialect, provider.url, oauth2=settings)) as flow:
        assert [flow.run({"n": n}).value for n in range(3)] == [{"n": n} for n in range(3)]
        assert provider.forms == [{"grant_type": "client_credentials", "scope": "a b", "audience": "orders"}]
        provider.revoke()
        assert flow.run({"n": 3}).value == {"n": 3}
    assert (len(provider.forms), provider.calls["/"]) == (2, 5)


def test_calls_that_are_open_together_share_each_fetch(provider):
    async def scenario(caller, _):
        for _ in range(2):
            await asyncio.gather(*(caller.send(request(provider.url, auth=provider.client)) for _ in range(20)))
            provider.revoke()

    with_caller(scenario, concurrency=8)
    assert len(provider.forms) == 2


def test_a_token_is_renewed_before_it_ends_and_kept_if_that_fails(provider):
    async def scenario(caller, session):
        async def no_wait(_):
            pass

        now, answer, used = [0], provider.respond, []
        session.clock.now, session.sleep = lambda: now[0], no_wait
        for now[0], is_down in ((0, False), (3500, False), (3550, True), (3560, False)):
            provider.respond = lambda seen, down=is_down: (503, 0) if down and seen.path == "/token" else answer(seen)
            used.append((await caller.send(request(provider.url, auth=provider.client)))["body"][-3:-2])
        return used

    assert with_caller(scenario) == [b"1", b"1", b"1", b"2"]
    assert provider.calls["/"] == 4


def test_a_call_that_is_refused_twice_fails_and_its_token_is_masked(provider):
    answer = provider.respond
    provider.respond = lambda seen: answer(seen) if seen.path == "/token" else (401, provider.tokens[-1])
    error = failure(provider.url, auth=provider.client)
    assert (error.status, error.attempts, provider.calls["/"]) == (401, 1, 2)
    assert provider.tokens[-1] not in str(error)


def test_the_secret_goes_in_the_form_if_basic_authentication_is_refused(provider):
    provider.takes_basic = False
    assert fetch(provider.url, auth=provider.client)["status"] == 200
    assert provider.forms[0]["client_id"] == "job"


def test_a_refused_client_is_named_and_the_provider_is_not_asked_for_each_call(provider):
    wrong = OAuth2(token_url=provider.client.token_url, client_id="job", client_secret="not the secret")
    errors = outcomes(*[request(provider.url, auth=wrong)] * 30, concurrency=1)
    assert {(error.status, str(error).rpartition(": ")[2]) for error in errors} == {(401, "invalid_client")}
    assert len(set(map(id, errors))) == 30 and provider.calls["/token"] < 30 and not provider.calls["/"]


def test_a_token_follows_no_redirect_to_another_service(provider, service):
    answer, hops = provider.respond, {"/": "/here", "/here": f"{service.url}/echo"}
    provider.respond = lambda seen: (307, 0, {"Location": hops[seen.path]}) if seen.path in hops else answer(seen)
    fetch(provider.url, auth=provider.client, redirects=2)
    assert provider.requests[-1].headers["Authorization"] == f"Bearer {provider.tokens[0]}"
    assert service.requests[0].headers["Authorization"] is None


def test_the_http_client_input_and_output_authenticate(provider, tmp_path):
    client = {"url": provider.url, "oauth2": provider.settings}
    source = {"http_client": {**client, "stream": {"enabled": True, "reconnect": False}}}
    done = pipelines.run(tmp_path, {"mapping": "root = 7"}, input=source, output={"http_client": client})
    assert done.returncode == 0, done.stderr
    assert [(seen.path, seen.body) for seen in provider.requests[1:]] == [("/", b""), ("/", b"7")]


def test_a_new_refresh_token_is_kept_encrypted_until_the_flows_own_changes(provider, tmp_path, monkeypatch):
    monkeypatch.setenv("FANFOLD_HOME", str(tmp_path / "home"))
    settings = provider.settings | {"endpoint_params": {"grant_type": ["refresh_token"], "refresh_token": ["${RT}"]}}
    (flow := tmp_path / "flow.yaml").write_text(flow_text("pipeline", provider.url, oauth2=settings))
    for own in ("first-refresh-token", "first-refresh-token", "given-by-a-new-login"):
        monkeypatch.setenv("RT", own)
        provider.refresh_tokens += [own] * (own not in provider.refresh_tokens)
        done = cli.fanfold("run", flow, "--data", "1")
        assert (done.returncode, done.stdout) == (0, "1\n"), done.stderr
    used = [form["refresh_token"] for form in provider.forms]
    assert used == ["first-refresh-token", "later-refresh-token-0", "given-by-a-new-login"]
    stored = b"".join(path.read_bytes() for path in (tmp_path / "home").rglob("*") if path.is_file())
    assert not re.search(rb"-refresh-token|access.token|client's secret", stored)


def test_a_dry_run_fetches_no_token(provider, tmp_path):
    (flow := tmp_path / "flow.yaml").write_text(flow_text("helix", provider.url, oauth2=provider.settings))
    shown = cli.fanfold("run", flow, "--data", "1", "--dry-run").stdout + cli.fanfold("explain", flow).stdout
    assert "authorization: " in shown and SECRET not in shown and not provider.requests


@pytest.mark.parametrize(
    ("auth", "message"),
    [
        ({"oauth2": {"enabled": True, "client_key": "job"}}, "`oauth2` needs `token_url`"),
        ({"jwt": {"signing_method": "RS256"}}, "`jwt` needs `private_key_file`"),
        ({"jwt": {"private_key_file": "a", "signing_method": "RS256"}, "digest_auth": {"username": "b"}}, "together"),
    ],
)
@pytest.mark.parametrize("dialect", DIALECTS)
def test_settings_that_cannot_work_are_refused(service, tmp_path, dialect, auth, message):
    """Tracecat's arguments may be templates, so there it is the action that fails."""
    (flow := tmp_path / "flow.yaml").write_text(flow_text(dialect, service.url, **auth))
    done = cli.fanfold("run", flow, "--data", "{}")
    assert (done.returncode, message in done.stderr) == (1 if dialect == "tracecat" else 2, True)
    assert not service.requests


def test_settings_that_are_switched_off_send_nothing(service):
    off = {"oauth2": {"enabled": False, "token_url": service.url}, "jwt": {"claims": {}}}
    with fanfold.loads(flow_text("pipeline", f"{service.url}/header/Authorization", **off)) as flow:
        assert flow.run({}).value == {"value": None}


@pytest.mark.parametrize(("dialect", "method"), [("pipeline", "RS256"), ("helix", "EdDSA"), ("tracecat", "EdDSA")])
def test_a_jwt_is_signed_with_the_key(service, tmp_path, dialect, method):
    key = rsa.generate_private_key(65537, 2048) if method == "RS256" else ed25519.Ed25519PrivateKey.generate()
    form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    (file := tmp_path / "key.pem").write_bytes(key.private_bytes(*form))
    settings = {"private_key_file": str(file), "signing_method": method, "claims": {"sub": "job", "n": [1]}}
    with fanfold.loads(flow_text(dialect, f"{service.url}/echo", jwt=settings | {"headers": {"kid": "k1"}})) as flow:
        flow.run({})
    token = service.requests[0].headers["Authorization"].removeprefix("Bearer ")
    assert jwt.decode(token, key.public_key(), [method]) == settings["claims"]
    assert jwt.get_unverified_header(token)["kid"] == "k1"


def test_a_key_that_cannot_sign_ends_the_run(service, tmp_path):
    (file := tmp_path / "key.pem").write_text("nonsense")
    call = {"url": service.url, "jwt": {"private_key_file": str(file), "signing_method": "RS256"}}
    done = pipelines.run(tmp_path, {"http": call}, stdin="1\n")
    assert (done.returncode, "cannot sign a JWT" in done.stderr, service.requests) == (1, True, [])


@pytest.mark.parametrize("dialect", DIALECTS)
def test_a_digest_challenge_is_answered(service, dialect):
    def md5(*parts):
        return hashlib.md5(":".join(parts).encode()).hexdigest()

    def respond(seen):
        got = dict(re.findall(r'(\w+)="?([^",]+)', seen.headers.get("Authorization", "")))
        login, asked = md5("ada", "shop", "pass:word"), md5("POST", "/in")
        if got and got["response"] == md5(login, "n1", got["nc"], got["cnonce"], "auth", asked):
            return 200, seen.body
        return 401, {}, {"WWW-Authenticate": 'Digest realm="shop", nonce="n1", qop="auth"'}

    service.respond, login = respond, {"username": "ada", "password": "pass:word"}
    with fanfold.loads(flow_text(dialect, f"{service.url}/in", digest_auth=login)) as flow:
        assert [flow.run({"n": n}).value for n in range(2)] == [{"n": 0}, {"n": 1}]
    assert all(seen.body for seen in service.requests)


# Tracecat's OAuth secrets.

TOKEN = "<<SECRETS.shop_oauth.SHOP_SERVICE_TOKEN>>"


def secret_of(provider, **more):
    return {"shop_oauth": {"token_url": f"{provider.url}/token", "client_id": "job", "client_secret": SECRET, **more}}


def asking(url, **arguments):
    return tracecat.workflow(tracecat.get("ask", url, args=arguments), returns="<<ACTIONS.ask.result.data>>")


def test_a_secrets_token_is_renewed_and_masked_in_the_result(provider):
    flow = asking(provider.url, headers={"Authorization": f"Bearer {TOKEN}"})
    with fanfold.loads(flow, secrets=secret_of(provider)) as loaded:
        assert not provider.requests
        for _ in range(2):
            assert loaded.run({}).value == {"token": "***"}
            provider.revoke()
    assert len(provider.forms) == 2


def test_a_secrets_token_is_encoded_for_its_place(provider, service):
    arguments = {"method": "POST", "params": {"t": TOKEN}, "auth": {"username": "x", "password": TOKEN}}
    tracecat.run(asking(f"{service.url}/echo", form_data={"t": TOKEN}, **arguments), secrets=secret_of(provider))
    (seen,), (token,) = service.requests, provider.tokens
    assert seen.query == dict(parse_qsl(seen.body.decode())) == {"t": token}
    assert base64.b64decode(seen.headers["Authorization"][6:]).decode() == f"x:{token}"


def test_a_refresh_token_gives_the_user_token_and_not_the_other(provider, tmp_path, monkeypatch):
    for key, value in secret_of(provider, refresh_token="first-refresh-token", scopes="a b")["shop_oauth"].items():
        monkeypatch.setenv(f"FANFOLD_SECRET_SHOP_OAUTH_{key.upper()}", value)
    tracecat.run(asking(provider.url, headers={"Authorization": f"Bearer {TOKEN.replace('SERVICE', 'USER')}"}))
    assert (provider.forms[0]["grant_type"], provider.forms[0]["scope"]) == ("refresh_token", "a b")
    done = cli.fanfold("run", tracecat.write(tmp_path / "flow.yaml", asking(provider.url, payload=TOKEN)))
    assert (done.returncode, "SHOP_SERVICE_TOKEN is missing" in done.stderr) == (2, True)


def test_a_retry_after_the_secret_was_rotated_fetches_a_token_with_the_new_one(provider, tmp_path):
    flow = tracecat.write(tmp_path / "flow.yaml", asking(provider.url, headers={"Authorization": f"Bearer {TOKEN}"}))
    secrets = secret_of(provider, scopes=["a"], endpoint_params={"audience": "shop"})
    file = tracecat.write(tmp_path / "secrets.json", json.dumps(secrets).replace(SECRET, "an outdated secret"))
    (tmp_path / "in.jsonl").write_text("{}\n{}\n")
    done = cli.fanfold("run", flow, "-i", tmp_path / "in.jsonl", "--secrets", file)
    assert (done.returncode, "invalid_client" in done.stderr) == (3, True)
    file.write_text(json.dumps(secrets))
    done = cli.fanfold("runs", "retry", "last")
    assert done.returncode == 0, done.stderr
    assert provider.forms == [{"grant_type": "client_credentials", "scope": "a", "audience": "shop"}]

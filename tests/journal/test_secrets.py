import pytest
from support.cli import fanfold

FLOWS = {
    "tracecat": """
- ref: call
  action: core.http_request
  args:
    method: GET
    url: SERVICE/status/404
    headers: {Authorization: Bearer hidden-1, Cookie: id=hidden-2}
    auth: {username: me, password: hidden-3}
""",
    "helix": """
steps:
  - set-header: {name: Cookie, constant: id=hidden-1}
  - target: {uri: SERVICE/status/404, headers: {Authorization: Bearer hidden-2}}
""",
    "pipeline": """
pipeline:
  processors:
    - http:
        {url: SERVICE/status/404, retries: 0, headers: {Authorization: Bearer hidden-1},
         basic_auth: {enabled: true, username: me, password: hidden-2}}
""",
}


@pytest.mark.parametrize("dialect", FLOWS)
def test_credentials_written_in_a_flow_are_neither_stored_nor_shown(dialect, space, service, fanfold_home):
    service.respond = lambda request: (404, {"got": request.headers["Authorization"].split()[1]})
    said = space.run(FLOWS[dialect].replace("SERVICE", service.url), [{}, {}]).stderr
    said += fanfold("runs", "failures", "last").stdout
    assert len(service.requests) == 2 and "answered 404" in said
    assert "hidden-" not in said
    assert not any(b"hidden-" in file.read_bytes() for file in fanfold_home.rglob("*.db*"))

    service.respond = lambda _: (200, {})
    assert space.retry().returncode == 0
    assert service.requests[-1].headers["Authorization"] == service.requests[0].headers["Authorization"]


def test_a_key_that_is_spelled_like_a_secret_is_itself_again_in_a_retry(space, monkeypatch, fanfold_home):
    monkeypatch.setenv("SORT_KEY", "surname")
    flow = "pipeline: {processors: [mapping: 'root = [this.get(\"${SORT_KEY}\"), 12 / this.n]']}"
    assert space.run(flow, [{"surname": "Zoë", "é": {"surname": 1}, "n": 0}]).returncode == 3
    assert not any(b"surname" in file.read_bytes() for file in fanfold_home.rglob("*.db*"))
    assert space.failures()[0]["item"] == {"surname": "Zoë", "é": {"surname": 1}, "n": 0}
    space.flow.write_text(flow.replace("12 / ", ""))
    assert space.retry().returncode == 0
    assert space.results() == [["Zoë", 0]]

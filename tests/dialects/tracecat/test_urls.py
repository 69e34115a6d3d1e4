"""Values in URLs: computed paths, nulls and the links of pages."""

from contextlib import suppress
from urllib.parse import unquote, urlsplit

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.cli import fanfold
from support.tracecat import action, get, text, value, workflow, write

from fanfold import RunError, loads

BASE = "https://lab.test/api"


def requester(flow, mocks=(), **options):
    """Gives a function from the TRIGGER's `base` and `x` to the URL that the step `call` asks for."""
    loaded = loads(flow, mocks={"call": lambda request: {"url": request.url}, **dict(mocks)}, **options)
    return lambda x, base=BASE: loaded.run({"base": base, "x": x}).value


def in_workflow(url):
    return requester(workflow(get("call", url), returns="<<ACTIONS.call.result.data.url>>"))


def with_template(folder, url):
    steps = [
        action(
            "script", "core.script.run_python", args={"script": "def main(x): return x", "inputs": "<<inputs.all>>"}
        ),
        value("plain", "<<inputs.all.x>>"),
        get("call", url),
    ]
    definition = {"namespace": "lab", "name": "find", "steps": steps, "returns": "<<steps.call.result.data.url>>"}
    write(folder / "find.yaml", text({"type": "action", "definition": definition}))
    arguments = {"base": "<<TRIGGER.base>>", "all": {"x": "<<TRIGGER.x>>"}}
    return workflow(action("find", "lab.find", args=arguments), returns="<<ACTIONS.find.result>>")


after_base = in_workflow("<<TRIGGER.base>><<TRIGGER.x>>")


@pytest.mark.parametrize(
    ("base", "x", "url"),
    [
        (BASE, "/a%2Fb/c:d@e;f=*", f"{BASE}/a%2Fb/c:d@e;f=*"),
        (BASE, "/50% é\\?#", f"{BASE}/50%25%20%C3%A9%5C%3F%23"),
        ("http://[::1]:81", "//other.test/", "http://[::1]:81//other.test/"),
        (f"{BASE}/", "a/b", f"{BASE}/a%2Fb"),
        (f"{BASE}?next=", "/a/b", f"{BASE}?next=%2Fa%2Fb"),
    ],
)
def test_a_value_right_after_the_base_is_a_path_if_it_starts_with_a_slash(base, x, url):
    assert after_base(x, base) == url


@pytest.mark.parametrize("x", ["/..", "/a/./b", "/%2e%2E/b", "/.%2e"])
def test_a_path_cannot_climb(x):
    with pytest.raises(RunError, match="cannot be placed in the path"):
        after_base(x)


@given(st.lists(st.sampled_from([*"/.\\?#@:% \t\nae2", "%2e", "%2F", ".."])).map("".join))
def test_no_value_leaves_the_host_or_the_path_of_the_base(x):
    for base in ("https://lab.test", "https://lab.test/api/"):
        with suppress(RunError):
            url = urlsplit(after_base(x, base))
            assert (url.netloc, url.query, url.fragment) == ("lab.test", "", "")
            assert url.path.startswith(urlsplit(base).path)
            assert not {".", ".."} & set(map(unquote, url.path.split("/")))


@pytest.mark.parametrize(
    ("url", "x"),
    [("<<TRIGGER.base>><<FN.url_encode(TRIGGER.x)>>", ".b.test"), ("http://a/<<FN.url_encode('..')>>", "")],
)
def test_nor_does_an_encoded_one(url, x):
    with pytest.raises(RunError, match=r"would change its host|cannot be placed"):
        in_workflow(url)(x, "http://a")


@pytest.mark.parametrize(
    ("url", "path"),
    [
        ("/<<steps.script.result>>", "/a-*/_search"),
        ("/<<steps.plain.result>>", "/a-%2A%2F_search"),
        ("/<<steps.script.result || 1>>", "/a-%2A%2F_search"),
        ("/<<steps.script.result>>/more", "/a-%2A%2F_search/more"),
        ("/v1/<<steps.script.result>>", "/v1/a-%2A%2F_search"),
    ],
)
def test_only_a_scripts_result_is_a_path_after_a_slash(tmp_path, url, path):
    flow = with_template(tmp_path, f"<<inputs.base>>{url}")
    assert requester(flow, {"script": "a-*/_search"}, actions=tmp_path)("a-*/_search") == BASE + path


@pytest.mark.parametrize(
    "url",
    [
        "http://a/<<TRIGGER.x>>",
        "http://<<TRIGGER.x>>/a",
        "http://a/<<FN.url_encode(TRIGGER.x)>>",
        "http://a/<<FN.raw_url(TRIGGER.x)>>",
        "<<TRIGGER.base>><<TRIGGER.x>>",
        "<<TRIGGER.x>>/a",
    ],
)
def test_a_null_outside_the_query_fails(url):
    with pytest.raises(RunError, match="of the URL is null"):
        in_workflow(url)(None)


def test_a_null_in_the_query_and_the_word_none_are_sent():
    assert in_workflow("http://a/<<TRIGGER.base>>?x=<<TRIGGER.x>>")(None, "None") == "http://a/None?x=None"


def test_explain_and_a_dry_run_name_a_path_that_a_script_makes(tmp_path):
    flow = write(tmp_path / "flow.yaml", with_template(tmp_path / "actions", "<<inputs.base>>/<<steps.script.result>>"))
    assert "steps.script.result }}, as a path" in fanfold("explain", flow, "--actions", tmp_path / "actions").stdout
    done = fanfold("run", flow, "--actions", tmp_path / "actions", "--data", '{"base": "http://a"}', "--dry-run")
    assert (done.returncode, "GET" in done.stdout) == (0, False)
    assert "the script of `script` (" in done.stderr
    assert "could not go past" in done.stderr


def test_paging_adds_only_the_params_that_the_next_url_lacks():
    changes = [{"url": "http://a/?n=5&p=2"}, {"headers": {}}, {"url": "http://a/?p=3"}, {"params": {"p": 4}}, None]
    asked = []
    args = {"method": "GET", "url": "http://a/", "params": {"n": 1, "q": "x"}}
    args |= {"stop_condition": "lambda r: r['data'][0] is None", "next_request": "lambda r: r['data'][0]"}
    mocks = {"all": lambda request: asked.append(urlsplit(request.url).query) or [changes[len(asked) - 1]]}
    loads(workflow(action("all", "core.http_paginate", args=args)), mocks=mocks).run({})
    assert asked == ["n=1&q=x", "n=5&p=2&q=x", "n=5&p=2&q=x", "p=3&n=1&q=x", "p=3&p=4"]

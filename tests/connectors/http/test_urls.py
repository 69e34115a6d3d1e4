from urllib.parse import parse_qsl, unquote, urlsplit

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.plans import flow_of

from fanfold import FlowError, RunError, loads
from fanfold.base.errors import ItemError
from fanfold.connectors.http.multipart import MultipartPart, decode_multipart, encode_multipart, form_part
from fanfold.connectors.http.urls import UrlValue, url_expression, with_query
from fanfold.plan.build import element
from fanfold.plan.nodes import BODY, ListOf, Set, Slot


def builder(template, form="data"):
    """`@@` stands for a value."""
    first, *rest = template.split("@@")
    parts = [first]
    for index, literal in enumerate(rest):
        parts += [UrlValue(element(Slot(BODY), index), form), literal]
    flow = flow_of(Set(BODY, ListOf((url_expression(parts),))))
    return lambda *values: flow.run(list(values)).value[0]


@pytest.mark.parametrize(
    ("template", "values", "url"),
    [
        ("http://h/a", [], "http://h/a"),
        ("http://h/@@", ["A/B & C"], "http://h/A%2FB%20%26%20C"),
        ("http://h/@@/@@/@@", [-7, b"12", "Zoë"], "http://h/-7/12/Zo%C3%AB"),
        ("http://h/@@", [b"\xff/"], "http://h/%FF%2F"),
        ("http://h/@@", ["%2e%2e"], "http://h/%252e%252e"),
        ("http://h/@@.@@", ["a", "json"], "http://h/a.json"),
        ("http://h?q=@@&@@=1", ["a&b=c#d", "x=y"], "http://h?q=a%26b%3Dc%23d&x%3Dy=1"),
        ("http://h/?q=@@", [".."], "http://h/?q=.."),
        ("http://@@/a", ["db-1.test:8080"], "http://db-1.test:8080/a"),
        ("http://@@:@@/a", ["[::1]", 80], "http://[::1]:80/a"),
        ("http://me:@@@h/", ["p@ss/"], "http://me:p%40ss%2F@h/"),
        ("@@", ["http://h/a?b=c"], "http://h/a?b=c"),
        ("@@/x/@@", ["http://h/v1", "a/b"], "http://h/v1/x/a%2Fb"),
        ("@@@@", ["http://h/", "a/b"], "http://h/a%2Fb"),
        ("@@:@@/a", ["http://h", 81], "http://h:81/a"),
        ("@@://@@/a", ["https", "h"], "https://h/a"),
    ],
)
def test_each_value_is_written_for_its_place(template, values, url):
    assert builder(template)(*values) == url


@pytest.mark.parametrize(
    ("template", "values", "cause"),
    [
        ("http://h/@@", [".."], "cannot be placed in the path"),
        ("http://h/@@/b", [b"."], "cannot be placed in the path"),
        ("http://h/a/@@.@@/b", ["", ""], "cannot be placed in the path"),
        ("http://@@/a", ["h/other"], "not a host"),
        ("http://@@.test/a", ["other.test#"], "not a host"),
        ("http://h:@@/a", ["1@other.test"], "not a host"),
        ("@@@@", ["http://h", ".other.test"], "would change its host"),
    ],
)
def test_a_value_that_would_reshape_the_url_fails(template, values, cause):
    with pytest.raises(RunError, match=cause):
        builder(template)(*values)


def test_encoded_and_raw_values_are_left_alone():
    assert builder("http://h/@@?q=@@", "encoded")("a%20b", "c+d") == "http://h/a%20b?q=c+d"
    assert builder("http://h@@", "raw")("/a/../b?c") == "http://h/a/../b?c"
    with pytest.raises(RunError, match="cannot be placed"):
        builder("http://h/@@", "encoded")("..")


@pytest.mark.parametrize("query", ["this.id", "this.id.raw_url()", 'meta("id")', "if false { 1 }"])
def test_a_pipeline_fails_on_a_null_in_the_path_and_sends_one_in_the_query(query):
    def run(url):
        flow = f"pipeline: {{processors: [{{label: call, http: {{url: '{url}${{! {query} }}'}}}}]}}"
        return loads(flow, mocks={"call": lambda request: [request.url]}).run({})

    assert run("http://h/?id=").value == ["http://h/?id=null"]
    assert "of the URL is null" in run("http://h/").failures[0].error


def test_a_value_in_the_scheme_is_refused_at_load():
    with pytest.raises(FlowError, match="scheme"):
        builder("http@@://h")


any_url = builder("http://h/a/@@/b?q=@@&r=1")


@given(st.text().filter(lambda text: text not in (".", "..")))
def test_any_text_comes_back_from_its_place(text):
    url = urlsplit(any_url(text, text))
    assert [unquote(segment) for segment in url.path.split("/")] == ["", "a", text, "b"]
    assert parse_qsl(url.query, keep_blank_values=True) == [("q", text), ("r", "1")]


def test_parameters_follow_those_that_the_url_has():
    assert with_query("http://h/?a=1#top", [("b c", "&")]) == "http://h/?a=1&b%20c=%26"
    assert with_query("http://h/", [("a", "1"), ("a", "2")]) == "http://h/?a=1&a=2"


@given(st.lists(st.binary() | st.sampled_from([b"\r\n", b"\r\n\r\n--"])))
def test_multipart_bodies_survive(bodies):
    assert decode_multipart(*encode_multipart(map(MultipartPart, bodies))) == [MultipartPart(body) for body in bodies]


def test_a_file_name_cannot_add_a_header_and_a_cut_body_fails():
    content_type, body = encode_multipart([form_part("f", b"x", 'a"\r\nX: y')])
    (part,) = decode_multipart(content_type, body)
    assert part.headers == {"content-disposition": 'form-data; name="f"; filename="a%22%0D%0AX: y"'}
    with pytest.raises(ItemError, match="closing boundary"):
        decode_multipart(content_type, body[:-10])

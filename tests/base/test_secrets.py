import json
import re
from base64 import b64encode, urlsafe_b64encode
from urllib.parse import quote

import pytest

from fanfold.base import secrets
from fanfold.base.masked_values import masked

SECRET = 'pa??~~w"ö/rd \\9'


@pytest.mark.parametrize(
    "encode", [quote, repr, lambda text: json.dumps(text, ensure_ascii=False), lambda text: text.encode().hex()]
)
def test_an_escaped_secret_is_masked(encode):
    secrets.keep_secret(SECRET)
    assert secrets.mask(encode(SECRET)).strip("'\"") == "***"


@pytest.mark.parametrize("encode", [b64encode, urlsafe_b64encode])
@pytest.mark.parametrize("around", ["{}", "al:{}", "ada:{}", "kate:{}", "{}:x"])
def test_a_secret_within_base64_is_masked(encode, around):
    secrets.keep_secret(SECRET)
    encoded = encode(around.format(SECRET).encode())
    assert len(secrets.mask(encoded.decode()).replace("***", "").rstrip("=")) <= 2 * (len(around) - 2)


def test_a_short_secret_is_masked_where_it_is_a_word():
    secrets.keep_variable("PASSWORD", "cat")
    secrets.keep_variable("SORT_KEY", "sku")
    assert secrets.mask("pin=cat: no category for this sku") == "pin=${PASSWORD}: no category for this sku"


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("DB_PASS", "tiger"),
        ("api_token", "words-only-here"),
        ("X", "3f9c1e0ab7d24c55"),
        ("X", "kqzjwhxbtrvmnpld"),
        ("X", "wJalr/K7MDENG/bPxRfiCY+"),
        ("X", "/services/T024/B8x1/Zq81LmPw04Tt"),
        ("X", "https://chat.test/hooks/general"),
        ("X", "Summer-2031!-blue"),
    ],
)
def test_a_variable_that_could_be_a_secret_is_shown_by_its_name(name, value):
    secrets.keep_variable(name, value)
    assert secrets.mask(f"got {value}.") == f"got ${{{name}}}."


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("PARTITION_KEY", "region"),
        ("MAX_TOKENS", "4096"),
        ("X", "orders-eu-west-1-production"),
        ("X", "Quarterly report, second draft"),
        ("X", "b1x9.kafka.test:9092,b2x9.kafka.test:9092"),
        ("X", "https://a1b2c3d4e5.api.test/"),
        ("X", "/tmp/run-8f3a9c2e71/in"),
        ("X", "exports/8f3a9c2e71d0.jsonl"),
        ("X", "2031-01-02T03:04:05Z"),
    ],
)
def test_a_setting_a_host_a_path_or_words_are_shown_as_they_are(name, value):
    secrets.keep_variable(name, value)
    assert secrets.mask(value) == value


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("GET /a?page=2&api_key=abc answered", "GET /a?page=2&api_key=*** answered"),
        ("GET /a?sort_key=id&page_token=7", "GET /a?sort_key=id&page_token=7"),
        ('{"access_token": "abc", "key": "id"}', '{"access_token": "***", "key": "id"}'),
        ("Authorization: Bearer abc", "Authorization: Bearer ***"),
        ("db://me:abc@host", "db://me:***@host"),
    ],
)
def test_what_stands_where_a_credential_does_is_masked_though_it_is_not_known(text, shown):
    assert secrets.mask(text) == shown


@pytest.mark.parametrize("cut", ['("Zk83hTq0L...)', "`Zk83hTq0`", "Zk83hTq0Lw5Xv9 was", "'Zk83hT...Rb27NcYd'"])
def test_a_secret_that_was_cut_short_is_masked(cut):
    secrets.keep_variable("X", "Zk83hTq0Lw5Xv9Rb27NcYd")
    assert not re.search("Zk8|NcY", secrets.mask(cut))


def test_a_callers_short_cookie_is_masked_under_its_own_name_too():
    metadata = {"Cookie": "sid=a1; lang=en", "sid": "a1", "page": "a1"}
    assert masked({"metadata": metadata}) == {"metadata": {"Cookie": "***", "sid": "***", "page": "a1"}}


def test_many_callers_crowd_out_no_token_and_memory_stays_bounded():
    secrets.keep(secrets.Secret("the-one-token", is_credential=True, is_passing=True))
    for caller in range(1000):
        secrets.keep_passing_credential("X-Api-Key", f"caller-{caller:04}")
    assert secrets.mask("the-one-token caller-0999 caller-0000") == "*** *** caller-0000"

import json
from base64 import b64encode, urlsafe_b64encode
from urllib.parse import quote

import pytest

from fanfold.base import secrets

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

import json
import time

import jwt
import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from hypothesis import given
from hypothesis import strategies as st
from support.bloblang import evaluate, mapping_of

from fanfold.base.diagnostics import FlowError
from fanfold.base.errors import ItemError
from fanfold.languages.bloblang import method
from fanfold.languages.bloblang.library import fakes
from fanfold.runtime.seeds import seeded


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ('["aé:b"[4:], "aéb"[1], "aéb"[::-1], [1, 2, 3][ -2 : ][0], [1, 2][5:]]', ["b", "é", "béa", 2, []]),
        ('[1, {"a": 1}, 2, {"a": 1}].split({"a": 1})', [[1], [2], []]),
        ('["".split_by(c -> true), [].split_by(c -> true), "a,".split_by(c -> c == ",")]', [[""], [[]], ["a", ""]]),
        ('{"a": [1]}.set("a.0", 4 / 2).set("x", deleted())', {"a": [2]}),
        ('"Gaufre & l\'Eau _ 影師 😀".slug("fr")', "gaufre-et-leau-_-ying-shi"),
        ('"<p title=x>it\'s &lt; <i lang=y>b</i><style>c</style>".strip_html(["I"])', "it&#39;s &lt; <i>b</i>"),
        ('"A b.\\n\\n...\\nC".unicode_segments("sentence")', ["A b.\n", "\n", "...\n", "C"]),
        ('"it\'s 3.5!".unicode_segments("word")', ["it's", " ", "3.5", "!"]),
        ('"e\u0301🇫🇷".unicode_segments("grapheme")', ["e\u0301", "🇫🇷"]),
        (
            '{"a": [{"n": null}]}.(v -> [v.json_path("$.a[0].n"), v.json_path("$..n"), v.json_path("$..x")])',
            [None, [None], []],
        ),
        ('["ff".decode("hex").parse_big_decimal(2), "00".decode("hex").parse_big_decimal(0)]', ["-0.01", "0"]),
        ('"0100000000000000000000000000".decode("hex").parse_big_decimal(1)', "2028240960365167042394725128601.6"),
        ('"8101cb4000000000000000".decode("hex").parse_msgpack()', {"1": 2}),
        ('"2024-01-01T00:00:00.5Z".timestamp().format_msgpack().parse_msgpack()', "2024-01-01T00:00:00.5Z"),
        ("[[1, 2].diff([2, 1]), [1, 2].diff([2])]", [[], [{"From": 1, "Path": ["0"], "To": None, "Type": "delete"}]]),
        (
            '"<a><n>007</n><n>12345678901234567890</n><n>1e999</n><n>F</n></a>".parse_xml(true).a.n',
            [7, 12345678901234567890, "1e999", False],
        ),
        (
            '{"b": [1, 2], "a": {"-n": 1, "#text": "x"}}.format_xml(" ").string()',
            '<doc>\n <a n="1">x</a>\n <b>1</b>\n <b>2</b>\n</doc>',
        ),
        ('{"a": 1}.format_xml(no_indent: true, root_tag: "r").string()', "<r><a>1</a></r>"),
    ],
)
def test_values(query, expected):
    assert evaluate(query) == expected


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ("[1][1]", "out of range"),
        ("[1][::0]", "cannot be zero"),
        ('{}.json_path("$.a")', "unknown key"),
        ('"c1".decode("hex").parse_msgpack()', "not valid MessagePack"),
        ("18446744073709551616.format_msgpack()", "64 bits"),
        ('"".parse_big_decimal(1)', "needs from 1"),
        ("cosine_similarity([1], [1, 2])", "same length"),
        ("cosine_similarity([0], [1])", "all zeros"),
        ('"a".compare_bcrypt("$2y$10$short")', "not a bcrypt hash"),
        ('"a".compare_argon2("$argon2id$v=19$m=4000000000,t=1,p=1$c2FsdHNhbHQ$c2FsdHNhbHQ")', "memory limit"),
        ('[1].patch([{"Type": "update", "Path": ["3"], "To": 1}])', "no such place"),
        ('{}.patch([{"Path": []}])', "needs a `Type`"),
        ('"a.b".parse_jwt_hs256("k")', "malformed"),
        ('{}.sign_jwt_hs256("k").parse_jwt_hs256("other")', "signature is invalid"),
        ('{}.sign_jwt_hs512("k").parse_jwt_hs256("k")', "incorrect signing method: HS512"),
        ('{"exp": 1}.sign_jwt_hs256("k").parse_jwt_hs256("k")', "token is expired"),
        ('{"nbf": 99999999999}.sign_jwt_hs256("k").parse_jwt_hs256("k")', "not valid yet"),
    ],
)
def test_failures(query, message):
    with pytest.raises(ItemError, match=message):
        evaluate(query)


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ('fake("nope")', "invalid faker function"),
        ('ulid("octal")', "crockford or hex"),
        ("snowflake_id(1024)", "from 0 to 1023"),
        ('this.json_path("$[")', "not a valid JSONPath"),
        ('cache_get("a", "b")', "only a mapping in a pipeline"),
    ],
)
def test_errors_at_load(query, message):
    with pytest.raises(FlowError, match=message):
        mapping_of(query)


@pytest.mark.parametrize("name", ["compare_bcrypt", "compare_argon2"])
def test_another_password_does_not_match(name):

    (example,) = method.find(name, None).examples
    assert evaluate(example.source.replace("tea", "jam" * 30, 1)) is False


def _pems(key):
    form = serialization.Encoding.PEM
    private = key.private_bytes(form, serialization.PrivateFormat.TraditionalOpenSSL, serialization.NoEncryption())
    return private.decode(), key.public_key().public_bytes(
        form, serialization.PublicFormat.SubjectPublicKeyInfo
    ).decode()


@pytest.mark.parametrize("bits", [256, 384, 512])
@pytest.mark.parametrize("family", ["hs", "rs", "es"])
def test_tokens_agree_with_pyjwt_and_repeat(family, bits):
    curve = {256: ec.SECP256R1(), 384: ec.SECP384R1(), 512: ec.SECP521R1()}[bits]
    key = ec.generate_private_key(curve) if family == "es" else rsa.generate_private_key(65537, 2048)
    private, public = ("k" * 64,) * 2 if family == "hs" else _pems(key)
    name, claims = f"{family}{bits}", {"sub": "Zoë", "n": 2**70}
    body = {"claims": claims, "private": private, "public": public, "theirs": jwt.encode(claims, private, name.upper())}
    signing = f'this.claims.sign_jwt_{name}(this.private, {{"kid": "1", "alg": "none"}})'
    token = evaluate(signing, body)
    assert (jwt.decode(token, public, [name.upper()]), evaluate(signing, body)) == (claims, token)
    assert jwt.get_unverified_header(token) == {"alg": name.upper(), "typ": "JWT", "kid": "1"}
    assert evaluate(f"this.theirs.parse_jwt_{name}(this.public)", body) == claims


def test_fakes_depend_only_on_the_seed():
    def made(seed):
        with seeded(seed):
            return [fakes.fake(name) for name in fakes._MAKERS]

    assert made("a") == made("a") != made("b")
    assert all(type(value) in (str, int, float) and value != "" for value in made("c"))


def test_ids_hold_their_time_and_do_not_repeat():
    before = time.time_ns() // 10**6
    ulid, *flakes = evaluate('[ulid("hex")].concat(range(0, 5000).map_each(_ -> snowflake_id(7)))')
    numbers, after = list(map(int, flakes)), time.time_ns() // 10**6
    assert numbers == sorted(set(numbers)) and {number >> 12 & 1023 for number in numbers} == {7}
    assert before <= int(ulid[:12], 16) <= (numbers[0] >> 22) + 1_288_834_974_657 <= after


def _unordered(value):
    if isinstance(value, list):
        return sorted(map(_unordered, value), key=repr)
    return (
        tuple(sorted((key, _unordered(each)) for key, each in value.items()))
        if isinstance(value, dict)
        else repr(value)
    )


VALUES = st.recursive(
    st.sampled_from([None, True, 1, 2, "a"]),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.sampled_from("ab0"), inner),
    max_leaves=10,
)
ROUND_TRIP = mapping_of("root.is = this.a.patch(this.a.diff(this.b))")


@given(VALUES, VALUES)
def test_a_patch_of_the_diff_gives_the_other_value(old, new):
    body = {"a": [old], "b": [new]}
    unchanged = json.dumps(body)
    assert _unordered(ROUND_TRIP(body)[0]["is"]) == _unordered([new])
    assert json.dumps(body) == unchanged

import pytest
from support.bloblang import evaluate

from fanfold.base.errors import ItemError
from fanfold.base.secrets import mask
from fanfold.functions import randomness
from fanfold.languages.bloblang import catalogs, usage

DECLARATIONS = [declaration for catalog in catalogs() for declaration in catalog]


@pytest.mark.parametrize("declaration", DECLARATIONS, ids=usage)
def test_examples(declaration):
    assert declaration.description and (declaration.examples or declaration.options["needs_flow"])
    for example in declaration.examples:
        result = evaluate(example.source, b"" if example.given is None else example.given)
        assert repr(result) == repr(example.gives)


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ('"straße".uppercase()', "STRAßE"),
        ('"éab".slice(2)', "ab"),
        ("0.49999999999999994.round()", 0),
        ("(5000000 / 2).string()", "2.5e+06"),
        ('{"n": 2500000.5}.n.string()', "2500000.5"),
        ('"017".int64()', 15),
        ('"%5s|%-5d|%05d|%x|%+.1e|%c".format("a", 1, -2, 255, 1234.5, 233)', "    a|1    |-0002|ff|+1.2e+03|é"),
        ('"%d %s".format("7")', "%!d(string=7) %!s(MISSING)"),
        ('"%d".format(1.5, 2)', "%!d(float64=1.5)%!(EXTRA int64=2)"),
        ('{"a": [1]}.format_json("\\t").string()', '{\n\t"a": [\n\t\t1\n\t]\n}'),
        ('{"a": [{"b": 1, "c": [2]}]}.format_yaml().string()', "a:\n    - b: 1\n      c:\n        - 2\n"),
        ('"864fd26fb559f75b".decode("hex").encode("z85")', "HelloWorld"),
        ('"HelloWorld".decode("z85").encode("hex")', "864fd26fb559f75b"),
        ('"hello world".hash("xxhash64").string()', "5020219685658847592"),
        ('"a".hash("fnv32").string()', str(0x050C5D7E)),
        ('"123456789".hash(algorithm: "crc32", polynomial: "Castagnoli").encode("hex")', "e3069283"),
        ('"2024-01-31T00:00:00Z".ts_add_iso8601("P1M")', "2024-03-02T00:00:00Z"),
        ('"2024-03-09T17:00:00Z".ts_tz("America/New_York").ts_add_iso8601("P1D")', "2024-03-10T12:00:00-04:00"),
        ('0.ts_format("Z07:00 -07 -0700 -07:00:00 MST", "Asia/Kolkata")', "+05:30 +05 +0530 +05:30:00 IST"),
        ('"2024 060 12:05:06.25 am".ts_parse("2006 002 03:04:05 pm")', "2024-02-29T00:05:06.25Z"),
        ('"10:30".ts_parse("15:04")', "0000-01-01T10:30:00Z"),
        ('0.ts_strftime("%F %T %-d %e %s %u %%", "UTC")', "1970-01-01 00:00:00 1  1 0 4 %"),
        ('"mailto:a@b.c".parse_url().opaque', "a@b.c"),
        ('"http://h/a%2Fb".parse_url().with("path", "raw_path")', {"path": "/a/b", "raw_path": "/a%2Fb"}),
        ('[1, "x"].any(n -> n > 0)', True),
        ('{"a": 1, "b": 2}.map_each(e -> if e.key == "a" { deleted() })', {"b": 2}),
        ("[1].append(4 / 2, deleted())", [1, 2, None]),
    ],
)
def test_values(query, expected):
    assert repr(evaluate(query)) == repr(expected)


@pytest.mark.parametrize("mode", ["ctr", "gcm", "ofb", "cbc"])
def test_aes_round_trip(mode):
    arguments = f'("{mode}", "0123456789abcdef", "fedcba9876543210")'
    assert evaluate(f"content().encrypt_aes{arguments}", b"sixteen letters!") != b"sixteen letters!"
    assert evaluate(f"content().encrypt_aes{arguments}.decrypt_aes{arguments}", b"x" * 16) == b"x" * 16


@pytest.mark.parametrize(
    ("query", "cause"),
    [
        ("this.a", r"content\(\) reads a message as it is"),
        ('" 1".number()', "cannot read"),
        ("true.abs()", "`abs` needs a number, found bool"),
        ("range(0, 9999999999)", "record size"),
        ('"ab".repeat(9999999999)', "record size"),
        ('"1e999".number() + 1', "JSON cannot hold"),
        ('1.bloblang("root = env(\\"HOME\\")")', "may not read files"),
        ('1.bloblang("root = ")', "is invalid"),
        ('1.json_schema("""{"type": "string"}""")', "not of type"),
    ],
)
def test_failures(query, cause):
    with pytest.raises(ItemError, match=cause):
        evaluate(query, b"text")


def test_a_secret_from_the_environment_is_masked():
    assert evaluate('env("SHOP_TOKEN")', environment={"SHOP_TOKEN": "bloblang-secret"}) == "bloblang-secret"
    assert mask("a bloblang-secret") == "a ${SHOP_TOKEN}"


def test_a_seeded_generator_repeats_every_random_value():
    from random import Random

    def draw():
        token = randomness.SEEDED.set(Random(1))
        try:
            return evaluate("[uuid_v4(), nanoid(), random_int(), uuid_v7(0)]")
        finally:
            randomness.SEEDED.reset(token)

    assert draw() == draw()
    assert evaluate("uuid_v4()") != evaluate("uuid_v4()")


def test_plugin_functions():
    assert repr(evaluate("[half(4)]", functions={"half": lambda number: number / 2})) == "[2]"

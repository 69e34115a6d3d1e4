import pytest
from support.tracecat_expressions import evaluate, failure

from fanfold.languages.tracecat import catalogs

(FUNCTIONS,) = catalogs()


@pytest.mark.parametrize("declaration", sorted(FUNCTIONS, key=lambda entry: entry.name), ids=lambda entry: entry.name)
def test_examples_hold_under_every_name(declaration):
    assert declaration.description
    assert declaration.examples
    for example in declaration.examples:
        assert f"FN.{declaration.name}" in example.source
        for name in (declaration.name, *declaration.aliases):
            source = example.source.replace(f"FN.{declaration.name}", f"FN.{name}")
            assert repr(evaluate(source, example.given)) == repr(example.gives)


def test_there_are_tracecats_149_names_and_raw_url():
    assert sum(1 + len(entry.aliases) for entry in FUNCTIONS) == 150


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("FN.slice([1, 2, 3], -2, 2)", [2, 3]),
        ("FN.slice('abc', 1, 9)", "bc"),
        (r"FN.join(['a', 'b'], '\\n\t')", "a\\n\tb"),
        ("FN.regex_extract('(x)|(b)', 'ab')", "b"),
        ("FN.regex_extract('(x)?b', 'ab')", "b"),
        ("FN.unique([{'a': 1, 'b': 2}, {'b': 2, 'a': 1}, [], {}])", [{"a": 1, "b": 2}, [], {}]),
        ("FN.intersection([[1], 3, 2, 3], [2, 3, [1]])", [[1], 3, 2]),
        ("FN.range(3, 0, -1)", [3, 2, 1]),
        ("FN.flatten_dict({'a': {}, 'b': [[], {'c': 1}]}, 2)", {"b[1].c": 1}),
        ("FN.flatten_dict([[1]])", {"[0][0]": 1}),
        ("FN.pow(2, 70)", 2**70),
        ("FN.pow(-1, 99999999999)", -1),
        ("FN.serialize_json([FN.pow(2, 70)])", f"[{2**70}]"),
        ("FN.deserialize_yaml('')", None),
        ("FN.to_markdown_table([{'a': 'x|y'}])", "|a|\n|-|\n|x\\|y|"),
        ("FN.set_timezone('2031-07-01T12:00:00', 'Europe/London')", "2031-07-01T13:00:00+01:00"),
        ("FN.to_timestamp('2031-03-09T14:05:30.123Z', 'ms')", 1930831530123),
        ("FN.from_timestamp(1930831530123, 'ms')", "2031-03-09T14:05:30.123000Z"),
        ("FN.is_working_hours.map(['2031-03-10T06:00', '2031-03-10T06:01'], '22:00', '06:00')", [True, False]),
        ("FN.extract_domains('a.example.org:80 https://b.example.org c.example.org/x me@d.org')", ["d.org"]),
        ("FN.extract_domains('a dot org, b(.)org, c[dot]org', True)", ["a.org", "b.org", "c.org"]),
        (
            "FN.extract_urls('hxxp[:]//a[.]org/ udp://b.org:53 http://host', False, True)",
            ["http://a.org", "udp://b.org:53"],
        ),
        ("FN.extract_urls('[x](https://a.org/b_(c))')", ["https://a.org/b_(c)"]),
        (
            "FN.extract_ipv6('12:30:45 a :: b ip:fe80::1: ::ffff:192.0.2.1 2001:db8::.')",
            ["fe80::1", "::ffff:192.0.2.1", "2001:db8::"],
        ),
    ],
)
def test_value(expression, expected):
    assert evaluate(expression) == expected


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("FN.concat('a', 'b', 'c', None)", "FN.concat: `texts` must be text, not null"),
        ("FN.uppercase.map(['a', 1])", "must be text, not a whole number"),
        ("FN.length(1)", "must be text, a list or an object"),
        ("FN.merge([{}, None])", "element 1 must be an object, not null"),
        ("FN.split('a', '')", "empty separator"),
        ("FN.format('{0' + '.real}', 1)", "is not supported"),
        ("FN.format('{} {}', 1)", "no value is given"),
        ("FN.regex_match('(', '')", "not a valid regular expression"),
        ("FN.range(0, 10000000000)", "would have more than"),
        ("FN.pow(10, 10000000000)", "would have more than"),
        ("FN.pow(-8, 0.5)", "no fractional power"),
        ("FN.from_base64('!')", "not valid base64"),
        ("FN.deserialize_yaml('!!python/name:os.getcwd [')", "invalid YAML"),
        ("FN.tabulate([{'a><b': 1}], 'xml')", "cannot be the name of an XML element"),
        ("FN.set_timezone('2031-03-09', 'Mars/Olympus')", "unknown time zone"),
        ("FN.to_datetime(1.5)", "not a decimal number"),
        ("FN.ipv4_in_subnet('192.0.2.7', '192.0.2.1/24')", "host bits"),
    ],
)
def test_failure(expression, message):
    assert message in failure(expression)


def test_extraction_gets_through_long_text_with_nothing_in_it():
    text = " ".join(piece * 20_000 for piece in ("a", "a.", "a-", "1.", "f:", "."))
    calls = ", ".join(f"FN.extract_{kind}(TRIGGER)" for kind in ("domains", "emails", "urls", "mac"))
    assert evaluate(f"[{calls}]", text) == [[]] * 4

import ipaddress
import json
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.pipelines import config, process

import fanfold
from fanfold.base.diagnostics import FlowError
from fanfold.functions.grok import Grok
from fanfold.functions.grok_patterns import PATTERNS
from fanfold.testing import Reply


def parsed(line, kind, **fields):
    (text,) = process(line.encode(), {kind: fields})
    return None if text == f"!{line}" else json.loads(text)


def grok(line, *expressions, **fields):
    return parsed(line, "grok", expressions=expressions, **fields)


def test_a_web_servers_line():
    line = '::1 - ada [03/Feb/2024:22:58:32 +0200] "GET /a?b=1 HTTP/1.1" 404 - "-" "a \\"b\\""'
    assert grok(line, "%{COMBINEDAPACHELOG}") == {
        "clientip": "::1",
        "ident": "-",
        "auth": "ada",
        "timestamp": "03/Feb/2024:22:58:32 +0200",
        "verb": "GET",
        "request": "/a?b=1",
        "httpversion": "1.1",
        "response": "404",
        "referrer": '"-"',
        "agent": '"a \\"b\\""',
    }


@pytest.mark.parametrize(
    ("pattern", "text"),
    [
        ("TIMESTAMP_ISO8601", "2024-12-31T23:59:60.5+05:30"),
        ("DATESTAMP_RFC2822", "Tue, 5 Mar 2024 07:08:09 -0500"),
        ("DATE_EU", "31.12.2024"),
        ("SYSLOGTIMESTAMP", "Dec  2 16:49:23"),
        ("URI", "https://ada:pw@example.com:8080/a/b.txt?q=1&r=[2]"),
        ("EMAILADDRESS", "ada.l+x@mail.example.com"),
        ("MAC", "00:1a:2B:3c:4d:5e"),
        ("PATH", "/var/log/a.log"),
        ("LOGLEVEL", "WARNING"),
        ("NUMBER", "-1.50"),
        ("IP", "::ffff:192.0.2.255"),
    ],
)
def test_a_pattern_takes_all_of_its_text(pattern, text):
    assert grok(f"= {text} =", f"%{{{pattern}:found}}")["found"] == text


def test_every_pattern_compiles():
    assert all(Grok(f"%{{{name}:a}}", PATTERNS, named_only=True, keep_empty=False) for name in PATTERNS)


IPV6 = Grok("%{IPV6:ip}", PATTERNS, named_only=True, keep_empty=False)


@given(st.lists(st.sampled_from(["0", "0", "1", "abcd"]), min_size=8, max_size=8))
def test_an_ipv6_address_is_taken_whole(pieces):
    address = str(ipaddress.ip_address(":".join(pieces)))
    assert IPV6.parse(f"from {address} on") == {"ip": address}


def test_the_first_expression_whose_values_fit_wins():
    expressions = "%{NOTSPACE:a.n:int} %{WORD:a.unit}", "%{NOTSPACE:n:float} (?P<unit>k?g)", "%{INT:n}!|#%{INT:n}"
    lines = "2 kg", "2.5 g", "7!", "none"
    expected = [{"a": {"n": 2, "unit": "kg"}}, {"n": 2.5, "unit": "g"}, {"n": "7"}, None]
    assert [grok(line, *expressions) for line in lines] == expected


def test_the_switches_and_files_of_patterns(tmp_path):
    (tmp_path / "own").write_bytes(b"# Sizes\r\n\r\nSIZE %{DIGITS}(?<unit>k?)\r\n")
    fields = {
        "pattern_paths": [str(tmp_path)],
        "pattern_definitions": {"DIGITS": r"\d+"},
        "use_default_patterns": False,
    }
    found = grok("12", "%{SIZE}", named_captures_only=False, remove_empty_values=False, **fields)
    assert found == {"SIZE": "12", "DIGITS": "12", "unit": ""}


@pytest.mark.parametrize(
    ("expression", "fields", "message"),
    [
        ("%{WROD:a}", {}, "did you mean `WORD`"),
        ("%{WORD:a}", {"use_default_patterns": False}, "unknown pattern"),
        ("%{WORD:a:bool}", {}, "int, float or string"),
        ("%{A}", {"pattern_definitions": {"A": "%{A}"}}, "contains itself"),
        ("(?<!a)b", {}, "not a valid RE2"),
        ("a", {"pattern_paths": ["no-such-file"]}, "cannot read these patterns"),
    ],
)
def test_an_expression_that_cannot_work_is_refused_at_load(expression, fields, message):
    with pytest.raises(FlowError, match=message):
        grok("", expression, **fields)


PRIORITY = {"priority": 165, "facility": 20, "severity": 5}


def test_rfc_5424():
    line = '<165>1 2003-10-11T22:14:15.300-07:00 db app - ID47 [a@1 x="\\"\\]\\n" y=""][b] \ufeffIt [ran]'
    assert parsed(line, "parse_log", format="syslog_rfc5424") == PRIORITY | {
        "version": 1,
        "timestamp": "2003-10-11T22:14:15.3-07:00",
        "hostname": "db",
        "appname": "app",
        "msgid": "ID47",
        "structureddata": {"a@1": {"x": '"]\\n', "y": ""}, "b": {}},
        "message": "It [ran]",
    }


@pytest.mark.parametrize(
    ("stamp", "fields", "timestamp"),
    [
        ("Dec  2 16:49:23", {"default_year": "2020"}, "2020-12-02T16:49:23Z"),
        ("Jul 12 16:49:23", {"default_year": "2020", "default_timezone": "Europe/Rome"}, "2020-07-12T16:49:23+02:00"),
        ("Feb 29 00:00:00", {"default_year": ""}, "0000-02-29T00:00:00Z"),
        ("2021-01-02T03:04:05+01:00", {}, "2021-01-02T03:04:05+01:00"),
    ],
)
def test_rfc_3164(stamp, fields, timestamp):
    found = parsed(f"<165>{stamp} db app[12]: It: ran", "parse_log", format="syslog_rfc3164", **fields)
    assert found == PRIORITY | {
        "timestamp": timestamp,
        "hostname": "db",
        "appname": "app",
        "procid": "12",
        "message": "It: ran",
    }


def test_rfc_3164_needs_no_tag_and_has_the_current_year():
    year = time.gmtime().tm_year
    found = parsed("<165>Dec  2 16:49:23 db just text", "parse_log", format="syslog_rfc3164")
    assert (found["message"], "appname" in found) == ("just text", False)
    assert year <= int(found["timestamp"][:4]) <= time.gmtime().tm_year


@pytest.mark.parametrize(
    ("line", "fields"),
    [
        ("plain text", {"format": "syslog_rfc5424"}),
        ("<192>1 - - - - - -", {"format": "syslog_rfc5424"}),
        ("<1>1 yesterday - - - - -", {"format": "syslog_rfc5424"}),
        ('<1>1 - - - - - [a x="1] text', {"format": "syslog_rfc5424"}),
        ("<1>Dez  2 16:49:23 db text", {"format": "syslog_rfc3164"}),
        ("<1>2021-01-02T03:04:05Z db text", {"format": "syslog_rfc3164", "allow_rfc3339": False}),
    ],
)
def test_a_line_that_is_not_syslog_fails_and_stays(line, fields):
    assert parsed(line, "parse_log", **fields) is None


def test_xml_whose_server_names_its_charset_is_decoded_once():
    document = '<?xml version="1.0" encoding="Shift_JIS"?><a>お茶</a>'.encode("shift_jis")
    fetch = {"label": "fetch", "http": {"url": "http://127.0.0.1/a", "verb": "GET"}}
    reply = Reply(document, headers={"Content-Type": "text/xml; charset=Shift_JIS"})
    with fanfold.loads(config(fetch, {"xml": {"operator": "to_json"}}), mocks={"fetch": reply}) as flow:
        assert flow.run({}).value == {"a": "お茶"}

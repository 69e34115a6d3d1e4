"""Compiled layouts and remembered zones give what `datetime` gives."""

import pickle
from datetime import UTC, datetime, timedelta, timezone
from random import Random
from zoneinfo import ZoneInfo

import pytest

from fanfold.base.errors import ItemError
from fanfold.functions.memos import Memo
from fanfold.functions.time_layouts import go_layout, parse_rfc_3339, percent_layout
from fanfold.functions.timestamps import SECOND, Timestamp
from fanfold.functions.zones import zone_named
from fanfold.languages.tracecat.datetime_layouts import reader_of, writer_of

ZONES = ["UTC", "America/New_York", "Asia/Kolkata", "Australia/Lord_Howe", "Pacific/Apia", "Africa/Casablanca"]
LITERALS = [" ", "-", "/", ":", "T", "", "{", "}", "'", '"', "\\", "é", "%%"]
GO_LAYOUTS = {
    "2006-01-02T15:04:05-0700": "%Y-%m-%dT%H:%M:%S%z",
    "Mon Jan 02 03:04:05 PM -0700 2006": "%a %b %d %I:%M:%S %p %z %Y",
    "Monday, 02 January 2006 15.04 05 -0700": "%A, %d %B %Y %H.%M %S %z",
    "2006 002 150405-0700": "%Y %j %H%M%S%z",
}


def some_layout(random, codes):
    return "".join(f"%{code}{random.choice(LITERALS)}" for code in random.sample(codes, random.randint(1, 7)))


def outcome(function, *arguments):
    try:
        return str(function(*arguments))
    except ValueError:
        return "refused"


def test_any_layout_is_written_as_datetime_writes_it():
    random = Random(0)
    for _ in range(2000):
        seconds, zone = random.randrange(10**8, 4 * 10**9), random.choice(ZONES)
        layout, expected = some_layout(random, "YymdjHIMSpaAbBzZfVuU"), datetime.fromtimestamp(seconds, ZoneInfo(zone))
        moment = Timestamp.in_zone(seconds * SECOND, zone)
        assert percent_layout(layout).write(moment) == expected.strftime(layout)
        assert moment.__json__() == expected.isoformat().replace("+00:00", "Z")
        assert parse_rfc_3339(expected.isoformat()) == moment


@pytest.mark.parametrize(("go", "percent"), GO_LAYOUTS.items())
def test_what_datetime_writes_is_read(go, percent):
    random = Random(0)
    for _ in range(500):
        seconds = random.randrange(10**8, 4 * 10**9)
        text = datetime.fromtimestamp(seconds, ZoneInfo(random.choice(ZONES))).strftime(percent)
        for layout in (go_layout(go), percent_layout(percent)):
            assert layout.read(text).nanoseconds == seconds * SECOND
            assert layout.write(layout.read(text)) == text


def test_the_parts_of_a_layout_may_come_in_any_order():
    random = Random(0)
    for _ in range(500):
        parts = ["2006", random.choice(["01", "Jan"]), "_2", "Mon", "03", "PM", "04", "05", ".000", "Z07:00"]
        layout = go_layout("".join(part + random.choice("/;|") for part in random.sample(parts, len(parts))))
        moment = Timestamp.in_zone(random.randrange(10**11, 4 * 10**12) * 10**6, random.choice(ZONES[:3]))
        assert layout.read(layout.write(moment)) == moment


@pytest.mark.parametrize("name", ZONES)
def test_a_zone_is_right_on_the_days_when_its_clocks_change(name):
    zone = pickle.loads(pickle.dumps(zone_named(name)))
    for seconds in range(1_293_840_000, 1_330_000_000, 1800):
        there = datetime.fromtimestamp(seconds, ZoneInfo(name))
        assert zone.rule(seconds) == (there.utcoffset().total_seconds(), there.tzname())


@pytest.mark.parametrize("text", ["2023-02-29T00:00:00Z", "2024-01-01T24:00:00Z", "2024-01-01T00:00:60Z"])
def test_an_impossible_time_is_refused(text):
    with pytest.raises(ItemError, match="no such time"):
        parse_rfc_3339(text)


def test_only_a_leap_year_has_a_day_366():
    assert go_layout("2006 002").read("2024 366").__json__() == "2024-12-31T00:00:00Z"
    with pytest.raises(ItemError, match="no such time"):
        go_layout("2006 002").read("2023 366")


@pytest.mark.parametrize("zone", ["UTC", "Local", "Asia/Tokyo"])
def test_a_year_beyond_those_of_datetime_is_written(zone):
    assert Timestamp.in_zone(10**13 * SECOND, zone).__json__().startswith("318857-05-2")


def test_tracecats_layouts_are_pythons():
    random = Random(0)
    for _ in range(3000):
        layout, zone = some_layout(random, "YmdHMSfz" + "bI" * (random.random() < 0.2)), random.choice([0, 330, -480])
        moment = datetime(1, 1, 2, tzinfo=UTC) + timedelta(random.uniform(0, 10**6))
        moment = moment.astimezone(timezone(timedelta(minutes=zone)))
        text = writer_of(layout)(moment)
        assert text == moment.strftime(layout)
        at = random.randrange(len(text))
        for given in (text, text[:at] + random.choice(["", "0", "6", "24", " ", "Z"]) + text[at + 1 :]):
            assert outcome(reader_of(layout), given) == outcome(datetime.strptime, given, layout), (given, layout)


def test_a_memo_stays_small():
    memo = Memo(str)
    assert [memo[number] for number in range(50_000)] == list(map(str, range(50_000)))
    assert len(memo) < 20_000

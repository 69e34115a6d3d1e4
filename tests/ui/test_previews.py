import json

import pytest

from fanfold.ui.previews import as_block, as_line


@pytest.mark.parametrize(
    ("value", "shown"),
    [
        (b"plain \xc3\xa9", "plain é"),
        (b"\x00\x01", "binary, 2 bytes: 00 01"),
        (b"\xff", "binary, 1 byte: ff"),
        ("a\x00b\ud800", r"a\x00b\ud800"),
        (b"", '""'),
        (" ", '" "'),
        ({"image": b"\x89PNG"}, '{"image":"binary, 4 bytes: 89 50 4e 47"}'),
    ],
    ids=["text", "controls", "not UTF-8", "escapes", "empty", "blank", "nested"],
)
def test_nothing_is_shown_as_a_blank(value, shown):
    assert as_line(value) == shown


def test_a_large_field_does_not_crowd_out_those_after_it():
    lines = [{"parts": [[*range(60)]] * 60}] * 100
    shown = json.loads(as_block({"lines": lines, "customer": {"name": "Ada"}, "id": 7}))
    assert (shown["customer"], shown["id"], shown["lines"][-1]) == ({"name": "Ada"}, 7, "… 50 more")
    assert len(json.dumps(shown)) < 10_000


def test_a_parents_own_fields_come_before_its_arrays():
    shown = json.loads(as_block({"lines": [*range(100)], "id": 7}, is_parent=True))
    assert list(shown.items()) == [("id", 7), ("lines", [0, 1, "… 98 more"])]

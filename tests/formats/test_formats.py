import gzip
import io
import json
import zipfile

import cramjam
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.files import cut

from fanfold.base import limits
from fanfold.base.errors import ItemError
from fanfold.formats import archives
from fanfold.formats.compression import ALGORITHMS, compress, decompress, decompress_stream
from fanfold.formats.csv import parse_csv, parse_rows, write_rows
from fanfold.formats.json_stream import BrokenJson, JsonStream
from fanfold.formats.paths import fill_path

TEXT = b"".join(b"line %d\n" % number for number in range(50_000))
TRICKY = st.text('a,"[]{}:\\ \né', max_size=6)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | TRICKY,
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(TRICKY, inner, max_size=3),
    max_leaves=12,
)


def streamed(algorithm, data):
    return bytes(cramjam.snappy.compress(data)) if algorithm == "snappy" else compress(algorithm, data)


@pytest.mark.parametrize("algorithm", ALGORITHMS)
class TestCompression:
    @pytest.mark.parametrize("data", [b"", TEXT, bytes(limits.BLOCK_BYTES * 3)], ids=len)
    def test_round_trip(self, algorithm, data):
        assert decompress(algorithm, compress(algorithm, data)) == data

    @pytest.mark.parametrize("size", [7, 100_000])
    def test_members_follow_each_other(self, algorithm, size):
        chunks = cut(streamed(algorithm, TEXT) + streamed(algorithm, b"end"), size)
        assert b"".join(decompress_stream(algorithm, chunks)) == TEXT + b"end"

    def test_a_cut_stream_is_refused(self, algorithm):
        with pytest.raises(ItemError, match="truncated at compressed byte"):
            list(decompress_stream(algorithm, [streamed(algorithm, TEXT)[:-3]]))

    def test_other_bytes_are_refused(self, algorithm):
        with pytest.raises(ItemError, match=algorithm):
            decompress(algorithm, b"\x07 not compressed at all")

    def test_a_bomb_is_refused_by_name(self, algorithm, monkeypatch):
        monkeypatch.setattr(limits, "DECOMPRESSED_BYTES", limits.MIB)
        with pytest.raises(ItemError, match="decompressed size limit of 1 MiB"):
            decompress(algorithm, compress(algorithm, bytes(2 * limits.MIB)))


def test_gzip_is_what_others_read_and_write():
    assert gzip.decompress(compress("gzip", TEXT)) == TEXT
    assert decompress("gzip", gzip.compress(TEXT) + bytes(512)) == TEXT


@pytest.mark.parametrize("kind", ["tar", "zip"])
def test_named_archives(kind, monkeypatch):
    entries = [("a.txt", b"one"), ("d/é.json", TEXT), ("a.txt", b"")]
    packed, unpack = getattr(archives, f"pack_{kind}")(entries), getattr(archives, f"unpack_{kind}")
    assert unpack(packed) == entries
    for broken in (packed[:1100], packed[: len(packed) // 2], b"plain text"):
        with pytest.raises(ItemError, match=f"not a valid {kind} archive"):
            unpack(broken)
    monkeypatch.setattr(limits, "DECOMPRESSED_BYTES", 1000)
    with pytest.raises(ItemError, match="decompressed size limit"):
        unpack(packed)


def test_plain_archives():
    assert archives.pack_binary([b"a", b"bc"]).hex() == "000000020000000161000000026263"
    assert archives.unpack_binary(archives.pack_binary([b"a", b""])) == [b"a", b""]
    assert archives.unpack_json_documents(b'{"a":1}[2] 3 "x"\n4') == [{"a": 1}, [2], 3, "x", 4]
    with pytest.raises(ItemError, match="truncated"):
        archives.unpack_binary(b"\xff\xff\xff\xff")


@given(st.lists(st.lists(st.text('a,;"\r\n é'), min_size=3, max_size=3)), st.sampled_from(",;"))
def test_csv_round_trip(rows, delimiter):
    assert parse_rows(write_rows(rows, delimiter), delimiter) == rows


def test_csv_cells_stay_text_and_a_ragged_row_fails_all():
    assert parse_csv(b"\xef\xbb\xbfa,b\r\n\r\n007,1e3\r\n") == [{"a": "007", "b": "1e3"}]
    with pytest.raises(ItemError, match="row 3 has 1 cells"):
        parse_csv("a,b\n1,2\n3")


@given(st.lists(VALUES, max_size=12), st.integers(1, 40), st.sampled_from([None, 1]))
def test_an_array_is_the_same_however_it_arrives(array, size, indent):
    stream = JsonStream(cut(json.dumps({"a": array, "b": array, "c": 1}, indent=indent).encode(), size))
    keys = stream.keys()
    assert (next(keys), [element for chunk in stream.chunks() for element in chunk]) == ("a", array)
    assert (next(keys), stream.skip(), next(keys), stream.value(), list(keys)) == ("b", None, "c", 1, [])


@given(st.lists(st.tuples(TRICKY, VALUES), max_size=12), st.integers(1, 40), st.sampled_from(["", " \n"]))
def test_an_object_gives_the_same_entries_however_it_arrives(entries, size, space):
    text = ",".join(space.join(["", json.dumps(key), ":", json.dumps(value)]) for key, value in entries)
    stream = JsonStream(cut(f"{{{text}}}".encode(), size))
    assert [entry for chunk in stream.entry_chunks() for entry in chunk] == entries


@pytest.mark.parametrize("value", [1, "a:b", {"n": 1, "inner": {"n": 2}}, [{"a": '":['}]])
def test_a_long_object_keeps_each_entry_of_a_repeated_key(value):
    entries = [("again" if number % 9000 < 2 else f"k:{number}", value) for number in range(30_000)]
    text = ("{" + ",".join(f'"{key}":{json.dumps(value)}' for key, value in entries) + "}").encode()
    chunks = list(JsonStream(cut(text, 65536)).entry_chunks())
    assert [entry for chunk in chunks for entry in chunk] == entries
    assert sum(map(len, JsonStream(cut(text, 50_000)).entry_chunks(skipping=True))) == len(entries)
    assert max(map(len, chunks)) < 10_000


@pytest.mark.parametrize(
    "text", [b'{"a":1,}', b'{"a":1,2:3}', b'{"a":1,"b"}', b'{"a":1,"b":}', b'{"a":1 "b":2}', b'{"a":1,"b']
)
def test_a_malformed_object_is_refused(text):
    with pytest.raises(BrokenJson):
        list(JsonStream([text]).entry_chunks())


def test_elements_that_look_like_their_own_children():
    array = [{"id": n, "children": [{"id": 1}, {"id": 2}], "text": ',{"id"'} for n in range(20_000)]
    chunks = list(JsonStream(cut(json.dumps(array, separators=",:").encode(), 65536)).chunks())
    assert [element for chunk in chunks for element in chunk] == array
    assert max(map(len, chunks)) < 3000


def test_every_truncation_gives_its_offset():
    text = b'[{"a":-1.5e+3,"b":"\\u00e9\\""},true,null,-12.5e-3,[[]]]'
    for size in range(1, len(text)):
        with pytest.raises(BrokenJson, match=f"truncated at byte {size}$"):
            list(JsonStream(cut(text[:size], 5)).chunks())


@pytest.mark.parametrize("text", [b"[1,]", b"[1,,2]", b"[,1]", b"[1 2]", b"[1,2,,3,4]", b"[1, ,2,3]", b"[{a:1}]"])
def test_a_malformed_array_is_refused(text):
    with pytest.raises(BrokenJson, match="not valid JSON"):
        list(JsonStream([text]).chunks())


def test_data_names_a_file():
    assert fill_path(("out/", "-", ".json"), "a b", "..") == "out/a b-...json"


@pytest.mark.parametrize("values", [("..", ""), (".", "."), ("", ""), ("a/b", ""), ("a\\b", ""), ("\0", "")])
def test_data_cannot_reshape_a_path(values):
    with pytest.raises(ItemError):
        fill_path(("", "", "/file"), *values)


ENTRIES = [(name, name.encode() * 300) for name in ("one", "two", "three")]


def is_refused_or_whole(unpack, data):
    try:
        return [content for _, content in unpack(data)] == [content for _, content in ENTRIES]
    except ItemError:
        return True


@pytest.mark.parametrize("damage", [b"?", bytes(512)], ids=["a wrong byte", "zeros"])
@pytest.mark.parametrize("header", [0, 1536, 3072])
def test_a_damaged_tar_header_is_not_taken_for_the_end(header, damage):
    packed = bytearray(archives.pack_tar(ENTRIES))
    packed[header : header + len(damage)] = damage
    with pytest.raises(ItemError, match="not a valid tar archive"):
        list(archives.read_tar(cut(bytes(packed), 700)))


@pytest.mark.parametrize("size", [0, 1536, 3072])
def test_a_tar_that_is_cut_between_entries_is_refused(size):
    with pytest.raises(ItemError, match="not a valid tar archive"):
        archives.unpack_tar(archives.pack_tar(ENTRIES)[:size])


def test_the_checksum_of_a_compressed_tar_is_reached():
    packed = gzip.compress(archives.pack_tar(ENTRIES) + bytes(200_000))
    with pytest.raises(ItemError, match="not valid gzip data"):
        list(archives.read_tar(decompress_stream("gzip", cut(packed[:-8] + bytes(8), 50))))


def test_no_wrong_byte_and_no_cut_makes_a_zip_shorter():
    packed = archives.pack_zip(ENTRIES)
    for at in range(len(packed)):
        assert is_refused_or_whole(archives.unpack_zip, packed[:at]), at
        for byte in (b"\0", b"\xff"):
            assert is_refused_or_whole(archives.unpack_zip, packed[:at] + byte + packed[at + 1 :]), at


def test_a_cut_zip_is_not_taken_for_the_one_inside_it():
    with zipfile.ZipFile(outer := io.BytesIO(), "w") as archive:
        archive.writestr("inner.zip", archives.pack_zip(ENTRIES))
        cut_short = outer.getvalue()
    with pytest.raises(ItemError, match="truncated or damaged"):
        archives.unpack_zip(cut_short)


@pytest.mark.parametrize("written", ["été".encode(), "été".encode("cp437")])
def test_a_zip_name_without_the_flag_is_utf8_if_it_can_be(written):
    stand_in = "#" * len(written)
    packed = archives.pack_zip([(stand_in, b"")]).replace(stand_in.encode(), written)
    assert archives.unpack_zip(packed) == [("été", b"")]


def test_a_binary_archive_with_too_small_a_count_is_refused():
    with pytest.raises(ItemError, match="more follows its last part"):
        archives.unpack_binary(b"\0\0\0\1" + archives.pack_binary([b"a", b"b"])[4:])


@pytest.mark.parametrize("size", [1, 1000])
def test_a_member_that_has_turned_to_zeros_is_no_padding(size):
    member = compress("gzip", b"text")
    with pytest.raises(ItemError, match="turned to zeros"):
        list(decompress_stream("gzip", cut(member + bytes(len(member)) + member, size)))
